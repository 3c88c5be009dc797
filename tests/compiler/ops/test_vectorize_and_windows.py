"""Functions that hide a loop, and those that people call on small arrays inside one."""

import numpy as np
import pytest
from harness import agrees, check, load

from speedwell.compiler.analysis.effects import is_host
from speedwell.compiler.ir.walk import statements

HEADER = "import math\nimport numpy as np\nfrom scipy import special\n"
GRID = np.random.default_rng(0).normal(size=(4, 11))

HIDDEN = [
    "np.vectorize(lambda x, y: x / 2 if x > y else y)(a, 0.25)",
    "np.vectorize(lambda x, y: (x + y, x > 0))(a.T, y=a[:, 0])",
    "np.vectorize(lambda x: x * 3, otypes=[int])(a)",
    "np.vectorize(lambda x: x * 0.1)(a.astype(np.float32))",
    "np.vectorize(lambda x: x + 1)(a[0, 0])",
    "np.apply_along_axis(lambda row, k: row.max() - k, 0, a, 2)",
    "np.apply_along_axis(lambda row: row[:2] * 2, 1, a.reshape(2, 2, 11))",
    "np.fromiter((x * x for x in a[0]), float, count=11)",
    "np.lib.stride_tricks.sliding_window_view(a[0], 3).std(axis=1)",
    "np.lib.stride_tricks.sliding_window_view(a, (2, 3)).max(axis=(2, 3))",
    "[np.median(window) for window in np.lib.stride_tricks.sliding_window_view(a[0], 4)]",
]
ON_A_ROW = [
    "np.sort(r), np.argsort(r), n.argsort(kind='stable'), np.unique(n)",
    "np.median(r), np.median(n[1:]), np.median(r[1:].astype(np.float32)), np.median(np.sqrt(r))",
    "np.percentile(r, 37), np.percentile(n, [0, 55.5, 100]), np.quantile(r, 0.95)",
    "r.cumsum(), np.cumsum(r > 0), np.cumprod(n.astype(np.int8))",
    "np.searchsorted(np.sort(r), 0.1), np.sort(n).searchsorted(n, side='right')",
    "np.interp(r, [-1, 0, 0.5], r[:3]), np.interp(2, np.arange(11), r)",
    "np.bincount(n), np.bincount(n, weights=r, minlength=9)",
    "np.polyval(r, 0.5), np.polyval([1, 2, 3], n), np.average(r, weights=n), np.nanmean(np.sqrt(r))",
    "np.convolve(r, r[:4]), np.convolve(r[:4], r, 'same'), np.convolve(n, [1, 2], mode='valid')",
    "np.isclose(r, r[0]), np.isclose(r[0], 1), np.allclose(r, r + 1e-9), np.array_equal(r, n), np.array_equal(n, n)",
    "np.linalg.solve(r[:9].reshape(3, 3), r[:3]), np.linalg.inv(a[:, :4]), np.linalg.det(r[:4].reshape(2, 2))",
    "np.cov(r, n), np.corrcoef(r, n), np.polyfit(n, r, 1)",
    "math.factorial(n[0] + 9), math.comb(20, n[1]), math.dist(r[:3], (1, 2, 3)), math.isclose(r[0], 1, abs_tol=1)",
    "special.erf(r), special.expit(r[0]), special.gammaln(n + 1), special.ndtr(r[1])",
]


def on_each_row(expression):
    body = f"out = []\n for r in a:\n  n = (abs(r) * 3).astype(int)\n  out.append(({expression}))\n return out"
    return load(f"def f(a):\n {body}", HEADER).f


@pytest.mark.parametrize("expression", HIDDEN)
def test_hidden_loops(expression, same):
    same(load(f"def f(a):\n    return {expression}", HEADER).f, GRID)


@pytest.mark.parametrize("expression", ON_A_ROW)
def test_small_arrays_stay_in_the_kernel(expression, same):
    assert not any(map(is_host, statements(same(on_each_row(expression), GRID).body)))


def test_a_first_result_that_is_an_integer_is_left_to_numpy():
    module = load("""
        @np.vectorize
        def ramp(x):
            return 0 if x < 0 else x
        def f(a):
            return ramp(a)
    """)
    run = check(module.f, np.array([1.5, -1.0, 2.5]))
    assert not agrees(module.f, run, [np.array([-1.0, 2.5])], may_give_up=True)


def test_selection_with_ties_and_the_ties_of_an_unstable_sort():
    function = on_each_row("np.median(n), np.argsort(r)")
    run = check(function, GRID)
    assert agrees(function, run, [np.random.default_rng(1).normal(size=(300, 40))])
    assert not agrees(function, run, [GRID.round()], may_give_up=True)
