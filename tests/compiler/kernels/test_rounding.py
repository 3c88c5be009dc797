"""Rounding must not reach a decision: sums keep the original's order, and what cannot is named."""

import math
import sys

import numpy as np
import pytest
from harness import GAVE_UP, assert_same, check, expected, load, propose, runnable, staged

from speedwell.candidate import Grade
from speedwell.runtime.kernels import summation
from speedwell.runtime.kernels.arithmetic import libm_pow
from speedwell.runtime.kernels.compiling import njit

rng = np.random.default_rng(0)
FLAT = np.repeat(rng.normal(20, 3, (200, 1)).round(1), 20, axis=1)


def scattered(shape, dtype=float):
    """Magnitudes so far apart that any other order of additions shows."""
    values = rng.normal(size=shape) * 10 ** rng.uniform(-3, 3, shape)
    return (values + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def compiled(source, *args):
    """The function `f`, its first candidate, and that as a function."""
    function = load(source).f
    candidate = propose(function, *args)[0]
    return function, candidate, runnable(candidate.code, function, standalone=False)


LENGTHS = [(50,), (0,), (3,), (7,), (8,), (21,), (128,), (129,), (300,), (8193,), (30001,)]
TABLES = [(20, 30), (3, 3), (30, 3), (300, 101), (3, 10001), (5, 5001), (9000, 3), (1, 40)]
CUBES = [(5, 12, 20), (3, 3, 3), (31, 31, 31), (4, 131, 131), (6, 71, 71), (3, 3, 9000), (2, 5000, 3)]


@pytest.mark.parametrize(
    ("shapes", "dtype", "sums"),
    [
        (LENGTHS, "float64", "a.sum(), a[::-2].mean(), a.std(ddof=1), np.sum(a[a > 0]), (a / 30).prod()"),
        (LENGTHS, "float32", "a.sum(), a.var(), a.mean(dtype=float), np.linalg.norm(a, 1)"),
        (LENGTHS, "complex128", "a.sum(), (a + a)[::2].sum()"),
        (
            TABLES,
            "float64",
            "((a - a[-1]) ** 2).sum(1), a.sum(0), a.T.std(0), a[:, 1:].sum(), np.sum(a.T[a.T > 0]), np.linalg.norm(a, axis=1)",
        ),
        (CUBES, "float64", "a.sum((0, 2)), a[1:, 1:, 1:].sum(), a[:, 1:, ::2].sum((1, 2)), a[:, 1:].mean()"),
        ([(400, 301), *TABLES], "float64", "(a * a).sum(), np.roll(a, 1, 1).sum(dtype=np.float32)"),
        ([(60_000,), *LENGTHS], "complex64", "(a + a).sum()"),
    ],
)
def test_sums_have_numpys_bits(shapes, dtype, sums):
    function, _, run = compiled(f"def f(a):\n return {sums}", scattered(shapes[0], dtype))
    for shape in shapes:
        for values in (scattered(shape, dtype), np.full(shape, 20.1, dtype)):
            assert_same(expected(function, [values])[0], run(values), path=str(shape))


def test_each_pass_keeps_the_order():
    source = "def f(a):\n return a.sum(), a.std(1), a.mean(0), a[:, 1:].sum(), np.sum(a[a > 0]), np.nanvar(a)"
    check(load(source).f, scattered((9, 13)), rtol=0, numba=False)


def test_windows_are_added_up_row_by_row():
    source = "def f(a):\n return np.lib.stride_tricks.sliding_window_view(a, (3, 4))[::2].mean(axis=(2, 3))"
    check(load(source).f, scattered((9, 13)), rtol=0, numba=False)


@pytest.mark.parametrize(
    "array",
    ["np.lib.stride_tricks.sliding_window_view(a[0], 9).T", "a.T.reshape(13, 3, 3) * 2", "np.stack([a.T, a.T], 1)"],
)
def test_a_layout_that_is_not_modelled_is_not_called_identical(array):
    assert staged(load(f"def f(a):\n return ({array}).sum(0)").f, scattered((9, 13))).program.rounding


def test_sums_down_a_table_that_may_have_one_column():
    source = "def f(a):\n return [a[:, :width].sum(0) for width in range(1, 4)]"
    check(load(source).f, scattered((40, 3)), rtol=0)


def test_sums_of_strided_inputs():
    function, _, run = compiled("def f(a):\n return a.sum() + 1, a.sum(0) * 2", scattered((30, 40))[:, 1:])
    for values in (scattered((300, 101))[:, 1:], scattered((300, 102))[:, ::2], scattered((300, 101))[::-1]):
        assert_same(function(values), run(values))


def test_series_sum_as_in_pandas():
    pandas = pytest.importorskip("pandas")
    source = """
    def f(table):
        found = []
        for shop in range(3):
            prices = table.price[table.shop == shop]
            found.append((prices.sum(), prices.mean(), prices.std()))
        return found
    """
    prices = np.where(rng.random(300) < 0.2, np.nan, scattered(300))
    table = pandas.DataFrame({"price": prices, "shop": rng.integers(0, 3, 300)})
    function, candidate, run = compiled(source, table)
    assert candidate.grade is Grade.IDENTICAL
    assert_same(function(table), run(table))


@pytest.mark.parametrize(
    "body",
    [
        "return sum(1 for row in a if np.std(row) == 0)",
        "return [row.var() for row in a]",
        "return [int(sum(row) / len(row) * 10) for row in a]",
        "kept = np.zeros(len(a))\n for i in range(len(a)): kept[i] = sum(a[i])\n return kept[1:] >= a[1:, 0] * 20",
        "last, hits = 0.0, 0\n for row in a:\n  hits += last == row[0] * 20\n  last = sum(row)\n return hits",
        "return [row[0] - sum(row) / len(row) for row in a]",
        "return [np.isnan(np.sqrt(x**3 - 8000)) for x in a[:, 0]]",
        "return [math.floor(x**3 * 1000) for x in a[:, 0]]",
        "out = np.zeros(len(a))\n for i in range(len(a)): out[i] = math.log(a[i, 0])\n return out.argmax(), out",
    ],
)
def test_what_decides_is_not_relaxed(body):
    flat = np.repeat(FLAT, 2, axis=0)[::-1].copy()
    function = load(f"def f(a):\n {body}").f
    candidate = propose(function, flat)[0]
    assert (candidate.grade, candidate.caveats) == (Grade.IDENTICAL, ())
    check(function, flat[::10].copy(), rtol=0, numba="std" in body)


def test_numbas_sums_keep_their_order_where_they_decide():
    source = """
    import numba
    @numba.njit
    def is_flat(row):
        return row.sum() / len(row) == row[0]
    def f(a):
        return [is_flat(row) for row in a]
    """
    function, _, run = compiled(source, FLAT)
    assert run(FLAT) == function(FLAT)


def test_a_sum_that_decides_nothing_is_reordered_and_named():
    [candidate, *_] = propose(load("def f(a):\n return [max(sum(row, row[1]), row[0]) for row in a]").f, FLAT)
    [caveat] = candidate.caveats
    assert candidate.grade is Grade.ROUNDING
    assert "`sum` adds in another order at" in caveat and ".py:4." in caveat


def test_the_line_that_could_flip_is_named():
    source = """
    def f(a, w):
        scores, hits = [], 0
        for row in a:
            if row[0] > 20:
                scores.append(row @ w)
        for score in scores:
            hits += max(score, w[0]) > 400
        return hits
    """
    [caveat] = propose(load(source).f, FLAT, np.ones(20))[0].caveats
    place, _, origin = caveat.partition("comes from")
    assert ".py:10 could decide the other way" in place
    assert ".py:8: BLAS" in origin


@pytest.mark.parametrize(
    ("value", "is_named"),
    [
        ("np.isnan(np.arccos(u @ u))", True),
        ("math.acos(u @ u)", True),
        ("math.sqrt(2 - 2 * (u @ u))", True),
        ("math.sqrt(u @ u)", False),
        ("np.isnan(u @ u)", False),
    ],
)
def test_the_end_of_a_domain_is_a_decision(value, is_named):
    function = load(f"def f(a):\n return [{value} for u in a]").f
    assert bool(propose(function, np.full((50, 3), 0.1))[0].caveats) == is_named


def test_no_line_is_named_where_rounding_reaches_no_decision():
    source = "def f(a):\n t = 0.0\n for row in a:\n  if row[0] > 20:\n   t += row @ row\n return t"
    [candidate, *_] = propose(load(source).f, FLAT)
    assert (candidate.grade, candidate.caveats) == (Grade.ROUNDING, ())


def test_close_distances_are_compared_with_the_librarys_power():
    source = "def f(x, y, limits):\n return [x[i] ** 2 + y[i] ** 2 <= limits[i] for i in range(len(x))]"
    x, y = rng.random((2, 20_000))
    limits = np.array([a**2 + b**2 for a, b in zip(x, y, strict=True)])
    assert (x * x + y * y > limits).any() or sys.platform != "linux"
    limits[::2] = rng.choice([0.5, np.nan, np.inf, 0.0], 10_000)
    function, candidate, run = compiled(source, x, y, limits)
    assert candidate.grade is Grade.IDENTICAL
    assert run(x, y, limits) == function(x, y, limits)


def test_small_powers_have_the_librarys_bits():
    powers = njit(lambda bases, exponent: [libm_pow(base, exponent) for base in bases])
    bases = np.concatenate([abs(scattered(30_000)), np.arange(1, 3000) / 10, [1e-25, 1e25]])
    for exponent in (2.0, 0.5, 1.0, 3.0, 7.0, 12.0, -1.0, -2.0, -6.0, 2.5):
        signed = bases if exponent % 1 else bases * rng.choice([-1, 1], len(bases))
        assert powers(signed, exponent) == [math.pow(base, exponent) for base in signed]


def test_neighbouring_sums_share_a_loop():
    source = "def f(a, b):\n first = sum(a) / 3\n second = sum(b[: len(a)]) / first\n return first > second, second"
    run = check(load(source).f, scattered(40), scattered(40), rtol=0)
    assert run.code.count(" in range(") == 1


BUILTIN_SUMS = """
def f(values, count):
    mixed = (x if at % 3 else at for at, x in enumerate(values))
    ends_early = (np.float64(x) if at == count else x for at, x in enumerate(values))
    sums = sum(values), sum(values, 0.5), sum(mixed), sum(ends_early), sum([values[0], values[1], -values[0]])
    return [(total, total > 0) for total in sums]
"""


def test_the_builtin_sum_has_this_pythons_bits():
    values = scattered(60).tolist()
    function, candidate, run = compiled(BUILTIN_SUMS, values, 30)
    assert candidate.grade is Grade.IDENTICAL
    for each in (*(scattered(60).tolist() for _ in range(9)), [0.1] * 60, [1e308, 1e308, 1.0], [-0.0, -0.0]):
        assert_same(expected(function, [each, 30])[0], run(each, 30))


@pytest.mark.parametrize(
    ("expression", "disguise", "warning"),
    [
        ("sum(a.tolist())", ("sum", int(sys.version_info < (3, 12))), "`sum` rounds in another"),
        ("(a * a).sum()", ("plain_tree_sum", 0.0), "NumPy adds up in another order"),
    ],
)
def test_an_environment_that_adds_differently_is_declined(expression, disguise, warning, capsys, monkeypatch, request):
    function = load(f"def f(a):\n return {expression} > 0").f
    run = runnable(propose(function, FLAT[0])[0].code, function)
    monkeypatch.setattr(summation, disguise[0], lambda terms: disguise[1], raising=False)
    for requirement in (summation.needs_builtin_sum, summation.needs_pairwise_sums):
        requirement.problem.cache_clear()
        request.addfinalizer(requirement.problem.cache_clear)
    assert run(FLAT[0]) is GAVE_UP and run(FLAT[0]) is GAVE_UP
    assert capsys.readouterr().err.count(warning) == 1
