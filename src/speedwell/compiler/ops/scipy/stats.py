"""The parts of `scipy.stats` that people call once for each item, window or resample."""

import math
from typing import Any

import numpy as np

from speedwell.compiler.ops.core.prelude import bundle
from speedwell.compiler.ops.numpy.array_helpers import is_scalar
from speedwell.compiler.ops.scipy.per_item_calls import defines, doubles, vector
from speedwell.compiler.ops.scipy.special import special

_ROOT_OF_TWO_PI = math.sqrt(2 * math.pi)


def _standardised(x: Any, loc: Any, scale: Any) -> Any:
    assert scale > 0 if is_scalar(scale) else (scale > 0).all()
    return (doubles(x) - doubles(loc)) / doubles(scale)


@defines("scipy.stats.norm.pdf")
def _density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.exp(-(_standardised(x, loc, scale) ** 2) / 2.0) / _ROOT_OF_TWO_PI / scale


@defines("scipy.stats.norm.logpdf")
def _log_density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return -(_standardised(x, loc, scale) ** 2) / 2.0 - math.log(_ROOT_OF_TWO_PI) - np.log(scale)


@defines("scipy.stats.norm.cdf", is_exact=True)
def _below(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return special("ndtr", _standardised(x, loc, scale))


@defines("scipy.stats.norm.sf", is_exact=True)
def _above(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return special("ndtr", -_standardised(x, loc, scale))


@defines("scipy.stats.norm.ppf", is_exact=True)
def _quantile(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    assert scale > 0 if is_scalar(scale) else (scale > 0).all()
    return special("ndtri", doubles(q)) * doubles(scale) + doubles(loc)


@defines("scipy.stats.norm.rvs", is_exact=True)
def _draws(loc: Any = 0, scale: Any = 1, size: Any = None) -> Any:
    assert is_scalar(loc) and is_scalar(scale) and scale > 0
    return doubles(np.random.standard_normal(size)) * doubles(scale) + doubles(loc)


@defines("scipy.stats.norm")
def _frozen(loc: Any = 0, scale: Any = 1) -> Any:
    assert is_scalar(loc) and is_scalar(scale)
    methods: dict[str, Any] = {
        "pdf": lambda x: _density(x, loc, scale),
        "logpdf": lambda x: _log_density(x, loc, scale),
        "cdf": lambda x: _below(x, loc, scale),
        "sf": lambda x: _above(x, loc, scale),
        "ppf": lambda q: _quantile(q, loc, scale),
        "rvs": lambda size=None: _draws(loc, scale, size),
    }
    return bundle(None, methods)


def _centred(x: Any) -> Any:
    """SciPy warns of, and treats apart, values that are nearly all the same."""
    values = vector(x)
    centred = values - values.mean()
    assert (centred**2).mean() > 1e-8 * values.mean() ** 2
    return centred


@defines("scipy.stats.zscore")
def _scores(a: Any, *, ddof: Any = 0) -> Any:
    return _centred(a) / vector(a).std(ddof=ddof)


@defines("scipy.stats.skew")
def _skew(a: Any) -> Any:
    centred = _centred(a)
    return (centred * centred * centred).mean() / (centred**2).mean() ** 1.5


@defines("scipy.stats.kurtosis")
def _kurtosis(a: Any, *, fisher: Any = True) -> Any:
    squares = _centred(a) ** 2
    return (squares**2).mean() / squares.mean() ** 2 - (3.0 if fisher else 0.0)


@defines("scipy.stats.entropy")
def _entropy(pk: Any, *, base: Any = None) -> Any:
    weights = vector(pk)
    assert (weights >= 0).all() and weights.sum() > 0 and (base is None or base > 1)
    shares = weights / weights.sum()
    total = np.where(shares > 0, -shares * np.log(shares), 0.0).sum()
    return total if base is None else total / math.log(base)


def _two_tails(t: Any, freedom: Any) -> Any:
    """The chance that Student's t lies further from 0."""
    return 2.0 * special("stdtr", float(freedom), -abs(t))


def _correlation(x: Any, y: Any) -> Any:
    """With its p-value. Near a perfect fit, that would magnify the rounding of the correlation."""
    assert len(x) == len(y) > 2
    r = (x * y).sum() / np.sqrt((x * x).sum() * (y * y).sum())
    assert abs(r) < 0.9999
    return r, _two_tails(r * np.sqrt((len(x) - 2) / ((1.0 - r) * (1.0 + r))), len(x) - 2)


@defines("scipy.stats.pearsonr")
def _pearson(x: Any, y: Any) -> Any:
    r, chance = _correlation(_centred(x), _centred(y))
    return bundle((r, chance), {"statistic": r, "correlation": r, "pvalue": chance})


@defines("scipy.stats.linregress")
def _regression(x: Any, y: Any) -> Any:
    across, up = _centred(x), _centred(y)
    (r, chance), spread = _correlation(across, up), (across**2).sum()
    slope, error = (across * up).sum() / spread, np.sqrt((1 - r**2) * (up**2).sum() / spread / (len(up) - 2))
    level = vector(y).mean() - slope * vector(x).mean()
    fields = {"slope": slope, "intercept": level, "rvalue": r, "pvalue": chance, "stderr": error}
    return bundle((slope, level, r, chance, error), fields)


@defines("scipy.stats.ttest_ind")
def _two_samples(a: Any, b: Any, *, equal_var: Any = True) -> Any:
    first, second = _centred(a), _centred(b)
    m, n = len(first), len(second)
    if equal_var:
        freedom = float(m + n - 2)
        variance = ((first**2).sum() + (second**2).sum()) / freedom * (1 / m + 1 / n)
    else:
        one, other = (first**2).sum() / (m * (m - 1)), (second**2).sum() / (n * (n - 1))
        variance = one + other
        freedom = float(variance**2 / (one**2 / (m - 1) + other**2 / (n - 1)))
    t = (vector(a).mean() - vector(b).mean()) / np.sqrt(variance)
    chance = _two_tails(t, freedom)
    return bundle((t, chance), {"statistic": t, "pvalue": chance})
