"""Sums that are taken side by side keep every bit, however they are spelled."""

import re

import numpy as np
import pytest
from harness import agrees, check, load, staged

from speedwell.compiler.ir.printer import show
from speedwell.compiler.kernels.passes import abreast, blocks
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule

rng = np.random.default_rng(0)
HEAD = "def f(a, b):\n    n, m, d = len(a), len(b), a.shape[1]\n    out = np.ones((n, m), a.dtype)\n"
PAIRS = "for i in range(n):\n    for j in range(m):\n"


@pytest.fixture(autouse=True)
def small_sums_count(monkeypatch):
    monkeypatch.setattr(abreast, "_LEAST_TERMS", 0)


def function(body):
    if body.startswith(" "):
        body = PAIRS + "\n".join("       " + line for line in body.replace("\n", "\n ").split("\n"))
    return load(HEAD + "".join(f"    {line}\n" for line in body.split("\n")) + "    return out\n").f


def operands(n=9, m=10, d=5, dtype=np.float64):
    return tuple((rng.normal(size=(rows, d)) * 10.0 ** rng.integers(-3, 3, d)).astype(dtype) for rows in (n, m))


TAKEN = [
    "out = ((a[:, None] - b) ** 2).sum(axis=2)",
    "out = np.linalg.norm(a[:, None] - b, axis=-1).argmin(axis=1)",
    "out = np.einsum('ik,jk->ij', a, b)",
    "for i in range(n):\n    out[i] = np.abs(b - a[i]).sum(axis=1)",
    " out[i, j] = np.mean(a[i] * b[j])",
    " for k in range(d):\n    out[i, j] += a[i, k] * b[j, k]",
    " out[i, j] = j\nfor k in range(d - 1, 0, -1):\n    out[i, j] -= a[i, k] / b[j, k - 1]",
    " out[i, j] = sum(x * y for x, y in zip(a[i], b[j]))",
    " s, t = a[i, 0], 0.0\nfor k in range(d):\n    s += b[j, k]\n    t = abs(b[j, k]) + t\nout[i, j] = s / t",
    " s = 0.0\nfor k in range(d):\n    for h in range(d):\n        s += a[i, h] * b[j, k]\nout[i, j] = s",
    "for i in range(n):\n    for j in range(i + 1, m):\n        out[i, j] = np.sum((b[i] - b[j]) ** 2)",
    "for k in range(m):\n    out[0] += b[:, 0] * b[k, 0]",
    "for i in range(n):\n    for k in range(n):\n        for j in range(m):\n            out[i, j] -= a[k, 0] * (j + k)",
    " for k in range(d):\n    out[i, 0] += a[i, k] * b[j, k]",
]
LEFT = [
    "for k in range(m):\n    out += out[:, ::-1] * b[k, 0]",
    "for k in range(m):\n    for j in range(m):\n        out[0, j // 2] += b[k, 0] * j",
    "for k in range(m):\n    for j in range(k):\n        out[0, j] += b[k, 0] * j",
    "for k in range(n):\n    out[k] += a[k, 0]",
    " out[i, j] = np.sum(a[i] * b[j])\nb[(j + 1) % m, 0] = 1",
    " for k in range(d):\n    out[i, j] += out[i, 0] * b[j, k]",
    " for k in range(d):\n    out[i, j // 2] += a[i, k] * b[j, k]",
    " out[i, j] *= 2\nx = a[i, 0] + 1\nfor k in range(d):\n    out[i, j] += x * b[j, k]\nx = 0\na[i, 0] = 1",
    " old = out[i, j]\nfor k in range(d):\n    out[i, j] = old + b[j, k]",
    " s = 0.0\nfor k in range(d):\n    s += s * b[j, k] + 1\nout[i, j] = s",
    " s = 0.0\nfor k in range(d):\n    s = b[j, k] - s\nout[i, j] = s",
    " s = t = 0.0\nfor k in range(d):\n    s += b[j, k]\n    t += s\nout[i, j] = t",
    " s = 0.0\nfor k in range(min(j, d)):\n    s += b[j, k]\nout[i, j] = s",
    "s = 0.0\nfor j in range(m):\n    for k in range(d):\n        s += b[j, k]\n    out[0, j] = s",
]


@pytest.mark.parametrize("body", TAKEN + LEFT)
def test_spellings_and_near_misses(body):
    code = check(function(body), *operands(), numba=False, rtol=1e-9 if "einsum" in body else 0.0)
    assert ("sums_abreast" in code) == (body in TAKEN)


@pytest.mark.parametrize(("body", "dtype"), [(TAKEN[0], np.float64), (TAKEN[3], np.float32), (TAKEN[6], np.float64)])
def test_the_vector_code_at_every_length(body, dtype):
    f = function(body)
    run = check(f, *operands(dtype=dtype))
    assert "sums_abreast" in run.code
    for m in (1, 7, 8, 15, 16, 17, 41, 70):
        for d in (2, 7, 8, 9, 23, 128, 129, 257, 1000):
            a, b = operands(2, m, d, dtype)
            b[0, -1], b[-1, 0] = np.nan, np.inf
            assert agrees(f, run, (a, b), rtol=0.0)
    for sizes in ((0, 9, 5), (3, 0, 5), (3, 9, 0), (3, 9, 1), (1, 9, 20_000)):
        agrees(f, run, operands(*sizes, dtype), rtol=0.0, may_give_up=True)


def test_a_filter_over_bytes():
    def f(x, h):
        y = np.zeros(len(x))
        for n in range(len(h), len(x)):
            for k in range(len(h)):
                y[n] += h[k] * x[n - k]
        return y

    run = check(f, rng.integers(0, 256, 50).astype(np.uint8), rng.random(5), rtol=0.0)
    assert "sums_abreast" in run.code


@pytest.mark.parametrize("then", ["pass", "p[i, 0] = 2"])
def test_an_operand_is_turned_only_while_nothing_writes_it(then):
    source = f"""
        def f(p):
            out = np.zeros((len(p), len(p)))
            for i in range(len(p)):
                for j in range(len(p)):
                    out[i, j] = p[j, 0] - p[j, 1]
                {then}
            return out
    """
    assert ("p_turned" in check(load(source).f, rng.random((20, 2)), numba=False)) == (then == "pass")


@pytest.mark.parametrize("body", [TAKEN[0], TAKEN[8]])
def test_rows_in_blocks(body, monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_CACHE", 0)
    run = check(f := function(body), *operands(17, 9, 16), rtol=0.0)
    assert "block_sums" in run.code
    for n, m in ((1, 3), (15, 8), (16, 20), (33, 40)):
        assert agrees(f, run, operands(n, m, 9), rtol=0.0)


def test_blocks_are_shared_among_threads():
    program = Optimiser(staged(function(TAKEN[0]), *operands(99, 400, 30)).program).under(Schedule(threads=True))
    assert re.search(r"for block.* threads", show(program))


@pytest.mark.parametrize(("search", "dtype"), [("argmin", np.float64), ("argmax", np.float32)])
def test_a_search_finds_the_first_extreme_or_nan(search, dtype):
    f = load(f"def f(a):\n    return (-a).{search}(axis=1)").f
    run = check(f, rng.random((100, 20)).astype(dtype))
    assert "est_position" in run.code
    for length in (1, 2, 7, 8, 9, 16, 31, 70):
        for pool in ([0.0, -0.0, 1, -1], [np.inf], [-np.inf, np.inf, 3], [*range(length), np.nan]):
            assert agrees(f, run, (rng.choice(pool, (40, length)).astype(dtype),))
