"""Library functions that are defined in plain Python give what the real ones give, with no call left in the loop."""

import numpy as np
import pytest
from harness import agrees, check, load

from speedwell.analysis.effects import is_host
from speedwell.ir.walk import statements

HEADER = """
import cmath, copy, functools, itertools, math, operator, statistics
import numpy as np
from scipy import integrate, ndimage, optimize, special, stats
from scipy.spatial import distance
from scipy.stats import norm
"""
GRID = np.random.default_rng(0).normal(size=(4, 11))
CALLS = [
    "found = np.unique(n, return_counts=True)",
    "found = np.histogram(r, bins=4, range=(-1, 1)), np.histogram(m)",
    "found = np.histogram(r, bins=np.linspace(-3, 3, 5))[0]",
    "found = np.nanmax(np.sqrt(r)), np.nanmin(np.sqrt(r)), np.nanstd(np.sqrt(r))",
    "found = np.maximum.accumulate(r), np.minimum.accumulate(m)",
    "found = np.add.reduce(r), np.maximum.reduce([r, r * 2]), np.multiply.reduce(m, axis=1)",
    "found = np.logical_or.reduce([r > 0, r < -1])",
    "np.fill_diagonal(m, 0)\nfound = m",
    "np.fill_diagonal(m, m[1])\nfound = m",
    "found = np.isin(n, [1, 2])",
    "found = np.dstack([m, m]), np.dstack((r, r)), np.atleast_2d(r), np.rot90(m)",
    "found = sum((m[i] for i in np.ndindex(m.shape))), sum((m[i, j] for i, j in np.ndindex(4, k % 4)))",
    "found = sum((v * i[0] for i, v in np.ndenumerate(m)))",
    "found = sum((v for v in m.T.flat))",
    "found = np.trapezoid(r), np.trapezoid(r, n), np.trapezoid(n, dx=2)",
    "found = np.gradient(r), np.gradient(r, 0.5)",
    "found = np.select([r < 0, r > 1], [r * 2, n], 7), np.select([r < 0], [1])",
    "found = np.digitize(x, [-1, 0, 1]), np.digitize(n, np.arange(3.0), right=True)",
    "np.putmask(m, m > 0, 0)\nfound = m",
    "found = np.fix(r)",
    "np.maximum.at(r, n % 4, r * 2)\nfound = r",
    "found = math.isqrt(k + 8), math.cbrt(x), math.lcm(k, 6)",
    "found = math.fsum(r), math.fsum((v * v for v in r))",
    "found = cmath.phase(x + 1j), cmath.rect(2, x), cmath.polar(x + 1j)",
    "found = statistics.mean(r.tolist()), statistics.mean(r), statistics.fmean(n)",
    "found = statistics.median(r.tolist()), statistics.median(n[1:].tolist())",
    "found = statistics.stdev(r.tolist()), statistics.pstdev(r.tolist())",
    "found = list(itertools.accumulate(r)), list(itertools.accumulate(r, max, initial=0.0))",
    "found = [b - a for a, b in itertools.pairwise(r)]",
    "found = sum(itertools.chain(r, [1.0, 2.0]))",
    "for i in itertools.count():\n    if i > k:\n        break\nfound = i",
    "found = functools.reduce(lambda a, b: a * b, r), functools.reduce(operator.add, r, 0)",
    "found = list(filter(lambda v: v > 0, r)), list(filter(None, n))",
    "found = next((i for i, v in enumerate(r) if v > 1), -1), next((v for v in r if v > -1))",
    "found = max((v for v in r if v > 1), default=0), min(r, default=1, key=abs)",
    "found = k.bit_length(), (k + 5).bit_count(), float(x).is_integer(), (k / 1).is_integer()",
    "found = copy.copy(r), copy.deepcopy(m.T), copy.copy([x, 1.0])",
    "found = stats.norm.pdf(x), stats.norm.pdf(r, 1, 2)",
    "found = stats.norm.cdf(x), norm.sf(r, scale=2), stats.norm.logpdf(r, loc=1, scale=2)",
    "found = distance.euclidean(r, r * 2), distance.euclidean((x, 1), [2, 3])",
    "found = distance.cosine(r, r + 1), distance.cityblock(r, n), distance.sqeuclidean(r, n)",
    "found = special.logsumexp(r), special.softmax(r), special.softmax(m, axis=1)",
    "found = optimize.brentq(lambda t, c: math.exp(t) - c * c - 0.1, -5, 5, args=(x,), xtol=0.001), optimize.brentq(lambda t: t ** 3 - x, -5, 5)",
    "found = optimize.bisect(lambda t: t ** 3 - x, -5, 5, xtol=0.001)",
    "found = integrate.trapezoid(r, n)",
    "found = ndimage.generic_filter(m, lambda w: w.max() - w[1], size=3)",
    "found = ndimage.generic_filter(m, lambda w: w @ np.arange(4), size=(2, 2), mode='constant', cval=2)",
    "found = ndimage.generic_filter(m, np.median, footprint=np.array([[1, 0, 1], [1, 1, 0]]), mode='mirror')",
    "found = ndimage.generic_filter(m, np.std, size=3, mode='nearest'), ndimage.generic_filter(m, np.sum, size=3, mode='wrap')",
]


def on_each_row(call):
    names = "n, m, x = (abs(r) * 3).astype(int), np.outer(r[:4], r[4:8]), r[0]\nk = int(n[0])"
    body = f"{names}\n{call}\nout.append(found)".replace("\n", "\n  ")
    return load(f"def f(a):\n out = []\n for r in a:\n  {body}\n return out", HEADER).f


@pytest.mark.parametrize("call", CALLS)
def test_it_gives_what_the_library_gives(call, same):
    assert not any(map(is_host, statements(same(on_each_row(call), GRID).body)))


def test_a_root_that_is_not_bracketed_is_left_to_scipy():
    function = on_each_row("found = optimize.brentq(lambda t: norm.cdf(t) - norm.cdf(x), -3, 3)")
    run = check(function, GRID, rtol=1e-10)
    assert not agrees(function, run, [GRID + 5], may_give_up=True)


def test_a_sum_that_cancels_too_far_is_left_to_fsum():
    function = on_each_row("found = math.fsum(r)")
    run = check(function, GRID)
    assert not agrees(function, run, [np.array([[1.0, 1e100, 1.0, -1e100] * 2])], may_give_up=True)
