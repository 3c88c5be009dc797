"""Loops of the kinds that people ask about, and some that only look like them."""

import ast
import builtins
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from harness import GAVE_UP, agrees, fresh, load, propose, runnable, staged

from speedwell.candidate import Grade, Refusal
from speedwell.compiler.arrays.propose import propose as propose_numpy
from speedwell.compiler.arrays.propose import propose_plain


def function_of(body, parameters="x, p, k"):
    """`;` starts a line, and each `>` at its start indents it."""
    lines = [line.strip() for line in body.split(";")]
    text = "".join(f"    {'    ' * (len(line) - len(line.lstrip('>')))}{line.lstrip('>')}\n" for line in lines)
    return load(f"def f({parameters}):\n    n = len({parameters[0]})\n{text}").f


def arguments(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=n), rng.random((n, 3)), rng.integers(0, max(n, 1), n)


def batched(function, *args, proposer=propose_numpy):
    found = propose(function, *args, proposer=proposer)
    assert not isinstance(found, Refusal), found.reason
    [candidate] = found
    return candidate, runnable(candidate.code, function, standalone=False)


# What the code should contain, and the loop.
EXACT = {
    "branches": ("np.where(", "o = np.empty(n); for i in range(n):; >if x[i] > 0:; >>o[i] = math.sqrt(x[i]); >else:; >>o[i] = -x[i]; return o"),
    "masked store": ("x[x < 0.0] =", "for i in range(n):; >if x[i] < 0:; >>x[i] = 0"),
    "guarded neighbour": ("np.clip(", "o = np.zeros(n); for i in range(n):; >o[i] = x[i - 1] if i > 0 else 5.0; return o"),
    "guarded division": ("np.where(", "o = np.zeros(n); for i in range(n):; >o[i] = 1 / int(k[i]) if k[i] else 0.0; return o"),
    "guarded int": ("astype(", "o = np.zeros(n, int); for i in range(n):; >if not math.isnan(x[i]):; >>o[i] = int(x[i]); return o"),
    "stencil": ("p[:-2, 1:-1]", "o = np.zeros(p.shape); for i in range(1, len(p) - 1):; >for j in range(1, p.shape[1] - 1):; >>o[i, j] = p[i - 1, j] + p[i + 1, j] - p[i, j + 1]; return o"),
    "periodic": ("%", "o = np.zeros(n); for i in range(n):; >o[i] = x[(i + 1) % n] - x[i - 1]; return o"),
    "transpose": ("np.", "o = np.zeros((3, n)); for i in range(n):; >for j in range(3):; >>o[j, i] = p[i, j] * j; return o"),
    "outer": ("[:, None]", "o = np.zeros((n, n)); for i in range(n):; >for j in range(n):; >>o[i, j] = abs(x[i] - x[j]); return o"),
    "symmetric": ("np.nonzero(", "o = np.zeros((n, n)); for i in range(n):; >for j in range(i, n):; >>o[i, j] = o[j, i] = x[i] * x[j]; return o"),
    "pair energy": (".cumsum()", "e = 0; for i in range(n):; >for j in range(i + 1, n):; >>e += 1 / abs(x[i] - x[j]); return e"),
    "product": ("for c in", "o = np.zeros((n, n)); for i in range(n):; >for j in range(n):; >>for c in range(1, p.shape[1] + 1):; >>>o[i, j] += p[i, c - 1] * p[j, c - 1]; return o"),
    "histogram": ("np.add.at(", "h = np.zeros(n, np.int32); for v in k:; >h[v] += 1; return h"),
    "list histogram": ("np.add.at(", "h = [0] * n; for v in k:; >h[v] += 1; return h"),
    "weights": ("np.add.at(", "for i in range(n):; >p[k[i], i % 3] -= x[i]"),
    "marks": ("] = True", "seen = np.zeros(n, bool); for i in range(len(k)):; >seen[k[i]] = True; return seen"),
    "filter": (".extend(", "o = []; for v in x:; >if v > 0:; >>o.append(2 * v); return o"),
    "either append": (".extend(", "o = []; for i in range(n):; >if x[i] > 0:; >>o.append(i); >else:; >>o.append(-i); return o"),
    "clamped window": ("for j_offset in", "o = np.zeros(n); for i in range(n):; >s = 0.0; >for j in range(max(0, i - 2), min(n, i + 3)):; >>s += x[j]; >o[i] = s; return o"),
    "window maximum": (".max(axis=-1)", "o = np.zeros(n); for i in range(n - 3):; >o[i] = x[i:i + 4].max(); return o"),
    "first least": (".argmin()", "best, at = math.inf, -1; for i in range(n):; >if k[i] * 1.0 < best:; >>best, at = k[i] * 1.0, i; return best, at"),
    "last greatest": (".argmax()", "best, at = -9.0, -1; for i in range(n):; >if k[i] * 1.0 >= best:; >>best, at = k[i] * 1.0, i; return best, at"),
    "closest pair": (".argmin()", "best, pair = 9.0, (-1, -1); for i in range(n):; >for j in range(i):; >>d = abs(x[i] - x[j]); >>if d < best:; >>>best, pair = d, (i, j); return best, pair"),
    "nearest": ("for j in", "o = np.zeros(n, int); for i in range(n):; >best = 99.0; >at = 0; >for j in range(n):; >>d = abs(p[i, 0] - x[j]); >>if d < best:; >>>best, at = d, j; >o[i] = at; return o"),
    "count and flag": ("np.count_nonzero(", "c, found = 0, False; for v in x:; >if v > 0.5:; >>c += 1; >>found = True; return c, found"),
    "swap": (".copy()", "for i in range(n):; >x[i], p[i, 0] = p[i, 0], x[i]"),
    "rows": ("p[", "for i in range(n):; >p[i] = p[i] * x[i]"),
    "steps": (":2]", "for i in range(0, n - 1, 2):; >x[i], x[i + 1] = x[i + 1], x[i]"),
    "time steps": ("for t in range(20)", "y = np.zeros(n); for t in range(20):; >for i in range(1, n - 1):; >>y[i] = (x[i - 1] + x[i + 1]) / 2; >x, y = y, x; return x"),
}  # fmt: skip
ROUNDED = {
    "distances": ("np.sqrt(", "o = np.zeros((n, n)); for i in range(n):; >for j in range(n):; >>o[i, j] = np.sqrt(((p[i] - p[j]) ** 2).sum()); return o"),
    "forces": ("np.add.at(", "f = np.zeros((n, 3)); for i in range(n):; >for j in range(i + 1, n):; >>d = p[i] - p[j]; >>f[i] += d; >>f[j] -= d; return f"),
    "moving mean": (".sum(axis=-1)", "o = np.zeros(n); for i in range(n - 4):; >o[i] = x[i:i + 5].mean(); return o"),
    "sines": ("np.sin(", "return [math.sin(v) for v in p[:, 0]]"),
}  # fmt: skip


@pytest.mark.parametrize("name", [*EXACT, *ROUNDED])
def test_loop(name):
    idiom, body = (EXACT | ROUNDED)[name]
    function = function_of(body)
    candidate, run = batched(function, *arguments(20))
    assert idiom in candidate.code
    assert (candidate.grade, candidate.needs) == (Grade.IDENTICAL if name in EXACT else Grade.ROUNDING, ())
    with_nan = arguments(9, 1)
    with_nan[0][[0, 4]] = np.nan
    for args in (*(arguments(n) for n in (0, 1, 2, 5, 20)), with_nan):
        agrees(function, run, args, rtol=0.0 if name in EXACT else 1e-12)


REFUSED = {
    "recurrence": ("`x`", "for i in range(1, n):; >x[i] = x[i - 1] + 1"),
    "reads ahead": ("`x`", "for i in range(n - 1):; >x[i + 1] = x[i] * 2"),
    "running total": ("`s`", "s = 0.0; for i in range(n):; >s += x[i]; >x[i] = s"),
    "decay": ("`s`", "s = 0.0; for v in x:; >s = 0.9 * s + v; return s"),
    "overlapping stores": ("`x`", "for i in range(n - 1):; >x[i] = i; >x[i + 1] = -i"),
    "scatter": ("`x`", "for i in range(n):; >x[k[i]] = i"),
    "stale addition": ("`x`", "for i in range(n):; >a, b = x[k[i]], x[i]; >x[k[i]] = a + 1; >x[i] = b + 1"),
    "reads its histogram": ("`x`", "for i in range(n):; >x[k[i]] += 1; >p[i, 0] = x[k[i]]"),
    "counted records": ("`best`", "best, c = -9.0, 0; for v in x:; >if v > best:; >>best = v; >>c += 1; return best, c"),
    "packing": ("`c`", "c = 0; for i in range(n):; >if x[i] > 0:; >>p[c, 0] = x[i]; >>c += 1; return c"),
    "two appends": ("list", "o = []; for v in x:; >o.append(v); >o.append(-v); return o"),
    "break": ("ends early", "for i in range(n):; >if x[i] > 9:; >>break; >x[i] = 0"),
    "no loop": ("no `for` loop", "return x * 2 + 1"),
}  # fmt: skip


@pytest.mark.parametrize("name", REFUSED)
def test_near_miss(name):
    mention, body = REFUSED[name]
    found = propose(function_of(body), *arguments(20), proposer=propose_numpy)
    assert isinstance(found, Refusal)
    assert mention in found.reason


@pytest.mark.parametrize(
    ("body", "spoil"),
    [
        ("for i in range(n):; >x[i] = 1 / float(p[i, 0])", lambda x, p, k: p.put(30, 0.0)),
        ("for i in range(n):; >x[i] = math.log(p[i, 0])", lambda x, p, k: p.put(30, -1.0)),
        ("for i in range(n):; >x[k[i]] += 1", lambda x, p, k: k.put(10, 20)),
        ("for i in range(n):; >k[i] = int(x[i])", lambda x, p, k: x.put(10, np.inf)),
        ("s = 0; for v in k:; >s += int(v); return s", lambda x, p, k: k.fill(2**60)),
        ("for i in range(n):; >x[i] = int(k[i]) * int(k[i])", lambda x, p, k: k.put(10, 2**40)),
        ("for t in range(9):; >for i in range(n):; >>x[i] = math.sqrt(p[i, 0] + 9 - t); >p[0, 0] -= 0.01", lambda x, p, k: p.put(30, -5.0)),
    ],
)  # fmt: skip
def test_it_changes_nothing_where_the_original_raises_or_outgrows_64_bits(body, spoil):
    function = function_of(body)
    _, run = batched(function, *(args := arguments(20)))
    assert agrees(function, run, args)
    spoil(*args)
    assert not agrees(function, run, args, may_give_up=True)


def test_arrays_that_overlap_are_declined():
    function = function_of("for i in range(n):; >y[i] = x[i] + 1", "x, y")
    _, run = batched(function, np.zeros(9), np.zeros(9))
    both = np.zeros(10)
    assert run(both[:-1], both[1:]) is GAVE_UP


def test_skipped_trips_give_no_warning(recwarn):
    function = function_of("for i in range(n):; >x[i] = np.log(x[i]) if x[i] > 0 else 0.0")
    _, run = batched(function, *arguments(20))
    assert run(*arguments(20)) is None
    assert not recwarn.list


def test_a_large_nest_runs_in_blocks():
    function = function_of("c = 0; for i in range(n):; >for j in range(n):; >>if x[i] < x[j]:; >>>c += 1; return c")
    _, run = batched(function, *arguments(20))
    args = arguments(3000)
    tracemalloc.start()
    count, peak = run(*args), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000 * 2999 // 2
    assert peak < 2**21


def test_a_decision_on_a_rounded_value_is_a_caveat():
    candidate, _ = batched(function_of("return [i for i in range(n) if math.exp(x[i]) > 1]"), *arguments(20))
    assert "could decide the other way" in candidate.caveats[0]


@pytest.mark.parametrize("name", ["branches", "stencil", "pair energy", "histogram", "filter", "first least"])
def test_plain_code_needs_only_numpy(name):
    function, args = function_of(EXACT[name][1]), arguments(20)
    candidate, run = batched(function, *args, proposer=propose_plain)
    body = ast.parse(candidate.code).body[0].body[len(staged(function, *fresh(args)).program.prologue) :]
    names = [node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    assert {node.id for node in names} <= {*own, *vars(builtins), "np", "require", "x", "p", "k"}
    assert all(agrees(function, run, arguments(n)) for n in (0, 1, 20))


def test_it_does_not_import_pytorch():
    code = "import sys, speedwell.compiler.arrays.propose; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
