"""Library functions that are defined in plain Python give what the real ones give, with no call left in the loop."""

import numpy as np
import pytest
from harness import agrees, check, load, refusal

from speedwell.compiler.analysis.effects import is_host
from speedwell.compiler.ir.walk import statements

HEADER = """
import cmath, copy, functools, itertools, math, operator, statistics
import numpy as np
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.spatial import distance
from scipy.stats import norm

CURVE = interpolate.interp1d([-4.0, 0.0, 1.0, 4.0], [1.0, 3.0, 2.0, 8.0])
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
    "found = optimize.brenth(lambda t: t ** 3 - x, -5, 5), optimize.ridder(lambda t: t ** 3 - x, -5, 5)",
    "found = optimize.bisect(lambda t: t ** 3 - x, -5, 5, xtol=0.001)",
    "found = integrate.trapezoid(r, n)",
    "found = ndimage.generic_filter(m, lambda w: w.max() - w[1], size=3)",
    "found = ndimage.generic_filter(m, lambda w: w @ np.arange(4), size=(2, 2), mode='constant', cval=2)",
    "found = ndimage.generic_filter(m, np.median, footprint=np.array([[1, 0, 1], [1, 1, 0]]), mode='mirror')",
    "found = ndimage.generic_filter(m, np.std, size=3, mode='nearest'), ndimage.generic_filter(m, np.sum, size=3, mode='wrap')",
    "found = np.rot90(m, 2), np.rot90(m, -1), np.rot90(m, 4), np.atleast_1d(x)",
    "m[np.ix_(n[:2] % 4, [0, 3])] += m[:2, :2] * 2\nfound = m, m[np.ix_([1, 2], n % 4)]",
    "found = np.argwhere(m > 0), np.argwhere(r > 0)",
    "found = m.diagonal().copy(), np.diagonal(m, 1).sum(), np.diag(m, -2).sum(), np.diag(m, k=1).sum()",
    "found = [p.sum() for p in np.array_split(r, 4)], [p.max() for p in np.split(m, 2)]",
    "found = np.delete(r, k), np.delete(r, -1), np.delete(m, k % 4, axis=0), np.insert(r, k, 7), np.insert(n, -1, 2)",
    "found = np.fromfunction(lambda i, j: i * x + j, (2, 3)), 2 in n, 9.5 in m",
    "np.add.at(m, (n % 4, n % 3), r)\nnp.add.at(r, n % 4, 1)\nfound = m, r",
    "found = np.nanvar(np.sqrt(r)), np.nanargmax(np.sqrt(r)), np.nanargmin(np.sqrt(r)), np.nanmedian(np.sqrt(r))",
    "found = np.nansum(np.sqrt(m), axis=0), np.nanmean(np.sqrt(m), axis=1)",
    "found = np.gradient(m), np.gradient(m, 0.5, 2.0), np.gradient(m, axis=1), np.gradient(m.T, 3), np.gradient(n)",
    "found = np.histogram(n, bins=3), np.histogram(r, 4, density=True)[0], bool(np.isin(k, n[1:]))",
    "found = np.asarray(x), np.array(k, float) / 2, m.T.copy(order='C'), np.round(n[0])",
    "found = np.eye(3, k=1), np.eye(2, 4, -1, int), np.identity(2, int)",
    "found = math.factorial(k + 3), math.comb(k + 6, 3), math.comb(2, k + 3), math.modf(x * 3)",
    "found = math.isclose(x, x + 1e-12), math.isclose(x, 0, abs_tol=0.6), math.dist(r[:3], (1, 2, 3))",
    "found = np.stack([m, m * 2]) @ m, np.dot(np.stack([m, m]), r[:4]), np.einsum('...i,...i->...', m, m)",
    "found = r[r > 5].max(initial=0), np.min(n, initial=1), np.linalg.norm(r, 3), np.linalg.norm(m, 1.5, axis=1)",
    "found = np.median(m, axis=0), np.median(np.dstack([m, -m]), axis=(0, 1)), np.percentile(m, 30, axis=-1)",
    "found = np.sort(m), np.sort(m, axis=0), np.sort(m, axis=None), np.cumsum(m, axis=1), m.T.cumsum(0), np.cumsum(m)",
    "found = np.unique(m), np.unique(n - 3), np.unique(n * 1000, return_counts=True)",
    "found = np.interp(r, [-1, 0, 1], [3, 4, 9], left=0, right=-1), np.correlate(r, r[:3]), np.correlate(r, r, 'full')",
    "found = np.average(m, axis=0, weights=[1, 2, 3, 4]), np.polyval(r[:3], m), np.roll(m, 3)",
    "found = np.diff(r, prepend=0), np.diff(n, append=r[:2]), np.r_[x, r, 1], np.c_[r, n]",
    "found = np.cov(r[:9].reshape(3, 3)), np.cov(m, rowvar=False, bias=True), np.corrcoef(np.stack([r, r * r, n]))",
    "found = np.linalg.cholesky(m @ m.T + np.eye(4)), np.linalg.matrix_power(m, 3), np.kron(m[:2], m.T[:, :2])",
    "found = np.polyfit(r, np.sin(r), 2), np.polyfit(np.arange(11), r, 3)",
    "parts = [r[:i] for i in range(k + 9)]\nfound = np.concatenate(parts), np.hstack(parts)",
    "rows = [r * i for i in range(k + 9)]\nfound = np.vstack(rows), np.column_stack(rows)",
    "found = np.vstack([m * i for i in range(k + 9)])",
    "found = list(itertools.chain.from_iterable((row for row in m))), list(itertools.islice((v for v in r), k + 1))",
    "found = sum(itertools.islice(itertools.count(2), k + 1)), list(itertools.islice(itertools.count(), 5))",
    "found = [a * b for a, b in itertools.combinations_with_replacement(r, 2)]",
    "found = max(enumerate(r), key=operator.itemgetter(1)), operator.attrgetter('size')(r)",
    "found = distance.chebyshev(r, n), linalg.norm(r), special.logsumexp(m, axis=0)",
    "found = optimize.newton(lambda t: t * t - 2 - x * x, 2, lambda t: 2 * t)",
    "found = stats.zscore(r), stats.zscore(n, ddof=1), stats.skew(r), stats.kurtosis(r), stats.entropy(n, base=2)",
    "found = tuple(stats.pearsonr(r, n)), stats.pearsonr(r, r + np.sin(r * 5)).pvalue, stats.pearsonr(r, r * r)[0]",
    "found = tuple(stats.linregress(n, r)), stats.linregress(r, r * r).slope",
    "found = tuple(stats.ttest_ind(r, n)), stats.ttest_ind(r[:5], r[5:], equal_var=False).pvalue",
    "found = norm(x, 2).pdf(r), stats.norm(loc=1).cdf(x)",
    "found = CURVE(x), CURVE(r)",
]


def on_each_row(call):
    names = "n, m, x = (abs(r) * 3).astype(int), np.outer(r[:4], r[4:8]), r[0]\nk = int(n[0])"
    body = f"{names}\n{call}\nout.append(found)".replace("\n", "\n  ")
    return load(f"def f(a):\n out = []\n for r in a:\n  {body}\n return out", HEADER).f


@pytest.mark.parametrize("call", CALLS)
def test_it_gives_what_the_library_gives(call, same):
    assert not any(map(is_host, statements(same(on_each_row(call), GRID).body)))


@pytest.mark.parametrize(
    "call",
    [
        "found = ndimage.laplace(m).max(), ndimage.gaussian_filter(m, 1.0)[0, 0], ndimage.convolve(m, m[:2, :2]).max()",
        "found = signal.convolve2d(m, m, mode='same').max(), distance.cdist(m, m)[1].sum()",
        "found = len(np.setdiff1d(n, n[:2])), np.intersect1d(n, n + 1).sum(), np.union1d(n, n + 1).size",
    ],
)
def test_a_list_grows_on_both_sides_of_a_library_call(call):
    check(on_each_row(call), GRID)


@pytest.mark.parametrize("call", ["ndimage.laplace(m * 2, m)", "ndimage.laplace(m * 2, output=m)"])
def test_a_library_call_that_writes_its_argument_is_refused(call):
    assert "laplace" in refusal(on_each_row(f"{call}\nfound = m.sum()"), GRID).reason


def test_a_root_that_is_not_bracketed_is_left_to_scipy():
    function = on_each_row("found = optimize.brentq(lambda t: norm.cdf(t) - norm.cdf(x), -3, 3)")
    run = check(function, GRID, rtol=1e-10)
    assert not agrees(function, run, [GRID + 5], may_give_up=True)


def test_a_sum_that_cancels_too_far_is_left_to_fsum():
    function = on_each_row("found = math.fsum(r)")
    run = check(function, GRID)
    assert not agrees(function, run, [np.array([[1.0, 1e100, 1.0, -1e100] * 2])], may_give_up=True)
