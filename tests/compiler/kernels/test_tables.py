"""Work that is shared, hoisted or tabulated, and the near misses that must stay as they are."""

import numpy as np
import pytest
from harness import GAVE_UP, agrees, check, fresh, interpreted, load, staged

from speedwell.compiler.ir.nodes import For, While
from speedwell.compiler.ir.printer import show
from speedwell.compiler.ir.walk import statements
from speedwell.compiler.kernels.passes import lookups, memos
from speedwell.compiler.kernels.passes.pipeline import Schedule, passes
from speedwell.compiler.kernels.passes.tabulate import tabulate

rng = np.random.default_rng(0)
HEAD = "def f(a, b, n):\n    out = np.zeros(a.shape)\n    carried = 1.0\n    for i in range(len(a)):\n"


def function(body):
    return load(HEAD + "".join(f"        {line}\n" for line in body.split("\n")) + "    return out\n").f


def operands(rows=5, columns=30, n=7):
    return rng.random((rows, columns)) + 0.1, rng.random(columns) + 0.1, n


def tabulated(f, args):
    result = staged(f, *fresh(args))
    program = result.program
    for step in passes(Schedule()):
        program = step(program)
        if step is tabulate:
            return result, program


def last_loop(program):
    """The text of the loop over `i`, which comes after the tables."""
    loop = [stmt for stmt in statements(program.body) if isinstance(stmt, For | While) and stmt in program.body][-1]
    return show(type(program)((), (), (), (loop,), (), {}))


MOVED = [
    "out[i] = a[i] * np.exp(-b)",
    "w = np.exp(-b)\nw /= w.sum()\nout[i] = a[i] * w",
    "out[i] = a[i] * np.sort(np.exp(b))",
    "w = [math.exp(-k) for k in range(n)]\nfor k in range(n):\n    out[i, 0] += w[k] * a[i, 0]",
    "for j in range(len(b)):\n    out[i, j] = a[i, j] * math.exp(b[j])",
    "for j in range(len(b) - 1, -1, -1):\n    out[i, j] = a[i, j] * np.exp(b[j])",
    "for j in range(i + 1, len(b)):\n    out[i, j] = a[i, j] * np.exp(b[j])",
    "for j in range(i):\n    out[i, 0] += a[j, 0] * np.exp(-j)",
    "for j in range(len(b)):\n    if a[i, j] > 0.5:\n        out[i, j] = math.exp(b[j])",
    "for j in range(n):\n    out[i] += a[i] * np.exp(-j * b)",
    "for j in range(-n, n):\n    for k in range(n):\n        out[i, 0] += a[i, 0] * math.exp(j * k / 50)",
    "for j in range(n):\n    s = t = 0.0\n    for k in range(len(b)):\n        s += np.exp(j * b[k])\n"
    "        t += a[i, k]\n    out[i, 0] += t / s",
]
KEPT = [
    "out[i] = a[i] * np.exp(-b)\nb[i] = 2.0",
    "view = b[:]\nout[i] = a[i] * np.exp(-b)\nview *= 0.5",
    "w = b * 2\nw[0] = i\nout[i] = np.exp(w)",
    "w = b * 2\nview = w[1:]\nview += a[i, 0]\nout[i] = np.exp(w)",
    "for j in range(len(b)):\n    out[i, j] = np.exp(carried * j)\ncarried /= 2",
    "s = 0.0\nfor j in range(len(b)):\n    if a[i, j] > 0.9:\n        break\n    s += b[j]\nout[i] = np.exp(s * b)",
    "s = 0.0\nif a[i, 0] > 0.5:\n    s = 1.0\nout[i] = np.exp(s * b)",
    "for j in range(len(b)):\n    if b[j] > 0.5:\n        carried = b[j]\nout[i] = np.exp(carried * b)\ncarried = i * 1.0",
]
UNREACHED = [
    "for j in range(len(b)):\n    if a[i, j] > 5:\n        out[i, j] = math.exp(1e4 * b[j])",
    "for j in range(len(b)):\n    if a[i, j] > 5:\n        out[i, j] = np.exp(b[j + 1000])",
    "for j in range(1000):\n    if j >= len(b):\n        break\n    out[i, j] = math.exp(b[j])",
    "for j in range(i + 1, len(b)):\n    out[i, j] = math.log(j)",
    "if a[i, 0] > 5:\n    out[i, 0] = np.linalg.inv(np.zeros((n, n))).sum()",
    "for j in range(n - 7):\n    out[i, 0] += math.log(-b.sum())",
]


@pytest.mark.parametrize("body", MOVED + KEPT + UNREACHED)
def test_tables_keep_the_results_and_fail_nowhere_new(body):
    f = function(body)
    check(f, *(args := operands()), numba=False)
    result, program = tabulated(f, args)
    if body not in UNREACHED:
        assert ("exp(" in last_loop(program)) == (body in KEPT)
    for others in (operands(0), operands(1, 1, 1), operands(3, 0, 0), operands(4, 9, -2), operands(6, 40, 2)):
        run = lambda *given: interpreted(program, result.parameters, f, given)  # noqa: E731
        agrees(f, run, others, may_give_up=True)


def test_a_check_that_moves_still_gives_up():
    f = function("for j in range(len(b)):\n    out[i, j] = a[i, j] * math.log(b[j])")
    result, program = tabulated(f, operands())
    a, b, n = operands()
    b[-1] = -1
    assert "check" not in last_loop(program)
    assert interpreted(program, result.parameters, f, (a, b, n)) is GAVE_UP


def test_a_loop_does_not_move_without_the_check_that_covers_its_index():
    f = load(
        """
        def f(a, reach):
            width, total = int(reach), 0.0
            for i in range(5):
                s = t = 0.0
                for k in range(width):
                    t += a[i + k]
                    s += np.exp(a[k])
                total += t / s
            return total
        """
    ).f
    result, program = tabulated(f, (np.ones(40), 20.0))
    assert interpreted(program, result.parameters, f, (np.ones(30), 100.0)) is GAVE_UP


def test_a_loop_that_is_left_early_gets_no_vast_table():
    f = function("for k in range(n):\n    out[i, 0] += np.exp(-k)\n    if k > a[i, 0]:\n        break")
    result, program = tabulated(f, operands())
    assert "exp(" not in last_loop(program)
    assert "a table would be too large" in show(program)
    assert interpreted(program, result.parameters, f, operands(n=2**30)) is GAVE_UP


def test_each_components_inverse_is_made_once():
    def f(points, covariances):
        out = np.zeros((len(points), len(covariances)))
        for i in range(len(points)):
            for c in range(len(covariances)):
                out[i, c] = points[i] @ np.linalg.inv(covariances[c]) @ points[i]
        return out

    args = rng.random((6, 4)), rng.random((3, 4, 4)) + 4 * np.eye(4)
    check(f, *args, numba=False)
    assert "eliminate" not in last_loop(tabulated(f, args)[1])


@pytest.mark.parametrize(
    ("body", "sums"),
    [
        ("out[i, 0] = a[i].mean() / a[i].std() + np.var(a[i])", 2),
        ("s = a[i].sum()\na[i, 0] = 3\nout[i, 0] = s + a[i].sum()", 2),
        ("x = a[i] + 1\ny = a[i] + 1\ns = x.sum()\ny[0] = 0\nout[i, 0] = s + y.sum() + x.sum()", 2),
        ("x = np.exp(a[i])\ns = x.sum()\nx[0] = 0\nout[i, 0] = s + np.exp(a[i]).sum() + x[0]", 2),
        ("out[i] = (a * i).mean(axis=0) / (a * i + 1).std(axis=0) + (a * i + 1).var(axis=0)", 3),
    ],
)
def test_equal_sums_are_taken_once(body, sums):
    check(f := function(body), *(args := operands()), numba=False)
    assert show(tabulated(f, args)[1]).count("sum(") == sums


def test_equal_results_stay_two_arrays():
    def f(a):
        return np.exp(a), np.exp(a)

    result, program = tabulated(f, (rng.random(9),))
    assert not np.shares_memory(*interpreted(program, result.parameters, f, (rng.random(9),)))


@pytest.mark.parametrize(
    ("value", "is_looked_up"),
    [
        ("(a[i] / 255) ** w", True),
        ("np.exp(float(np.int8(a[i])) * w)", True),
        ("math.cos(i * 7 % len(a) * w)", True),
        ("math.log(min(max(int(a[i]) - 100, 1), 50))", True),
        ("np.exp(-(i & 7) * out[0])", False),
        ("np.exp(-w * a[i] - w * a[i - 1])", False),
        ("np.exp(-w * i)", False),
    ],
)
def test_a_function_of_one_small_integer_is_looked_up(value, is_looked_up, monkeypatch):
    monkeypatch.setattr(lookups, "_LEAST_USES", 0)
    f = load(f"def f(a, w):\n out = np.ones(len(a))\n for i in range(len(a)):\n  out[i] = {value}\n return out").f
    assert ("lookup" in check(f, np.array([0, 1, 127, 128, 255], np.uint8), 0.3, numba=False)) == is_looked_up


def test_a_table_has_entries_for_keys_that_a_check_would_stop(monkeypatch):
    def f(a, w):
        out = np.zeros(len(a))
        for i in range(len(a)):
            out[i] = np.exp((w, 0.5, 2.0)[a[i]])
        return out

    monkeypatch.setattr(lookups, "_LEAST_USES", 0)
    assert "lookup" in check(f, np.array([0, 2, 1], np.uint8), 0.3).code


def test_a_remembered_value_is_that_of_its_own_argument(monkeypatch):
    def f(a, w):
        out, n = np.zeros(len(a)), 0
        for i in range(len(a)):
            out[n] = np.sin(a[i] * w)
            n += 1  # noqa: SIM113  (this makes the loop sequential)
        return out

    monkeypatch.setattr(memos, "_LEAST_USES", 0)
    run = check(f, rng.choice([-1.0, 1.0], 20), 0.5)
    assert "memo" in run.code
    values = rng.choice([0.0, -0.0, np.nan, *rng.random(600)], 5000)
    assert agrees(f, run, (values, 2.0))
    assert np.signbit(run(np.array([0.0, -0.0, 0.0]), 1.0)).tolist() == [False, True, False]
