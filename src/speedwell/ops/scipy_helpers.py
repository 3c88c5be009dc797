"""SciPy functions that people call once for each item, where checking the arguments costs more than the sums."""

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from speedwell.ops.array_helpers import is_scalar, trapezoid
from speedwell.stage.builder import Builder
from speedwell.stage.functions import inline_prelude
from speedwell.stage.outside import ADOPTERS, library_path
from speedwell.stage.rules import OTHER_FUNCTION, rule
from speedwell.stage.values import Static, Value

DEFINITIONS: dict[str, Any] = {}
"""By public name. SciPy is the user's own and is never imported here, so these cannot be keyed by identity."""

_LEAST_RTOL = 4 * sys.float_info.epsilon
_ROOT_OF_TWO_PI = math.sqrt(2 * math.pi)


def _defines(name: str) -> Callable[[Any], Any]:
    return lambda function: DEFINITIONS.setdefault(name, function)


def _normal_distribution() -> Any:
    return getattr(sys.modules.get("scipy.stats"), "norm", None)


def _adopt_normal(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if sample is not _normal_distribution():
        return None
    s.prologue.require(f"{name} is sys.modules['scipy.stats'].norm", f"`{label}` has changed")
    return Static(sample)


ADOPTERS.append(_adopt_normal)


def _public_name(function: Any) -> str:
    if (owner := getattr(function, "__self__", None)) is not None and owner is _normal_distribution():
        return f"scipy.stats.norm.{function.__name__}"
    home, name = library_path(function) or ("", "")
    return f"{home.partition('._')[0]}.{name}"


@rule(OTHER_FUNCTION, on=Static)
def _call(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    if not (definition := DEFINITIONS.get(name := _public_name(function.value))):
        return None
    try:
        inspect.signature(definition).bind(*args, **keywords)
    except TypeError:
        return None
    s.rounding.add(f"another version of {name}")
    return inline_prelude(s, definition, *args, **keywords)


def _doubles(x: Any) -> Any:
    """SciPy computes in float32 for some narrower inputs, and not for others."""
    values = x if is_scalar(x) else np.asarray(x)
    assert isinstance(x, (int, float)) or values.dtype == np.float64 or values.dtype == np.int64
    return np.float64(x) if is_scalar(x) else np.asarray(values, np.float64)


def _standardised(x: Any, loc: Any, scale: Any) -> Any:
    assert scale > 0 if is_scalar(scale) else (scale > 0).all()
    return (_doubles(x) - _doubles(loc)) / _doubles(scale)


@_defines("scipy.stats.norm.pdf")
def _density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.exp(-(_standardised(x, loc, scale) ** 2) / 2.0) / _ROOT_OF_TWO_PI / scale


@_defines("scipy.stats.norm.logpdf")
def _log_density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return -(_standardised(x, loc, scale) ** 2) / 2.0 - math.log(_ROOT_OF_TWO_PI) - np.log(scale)


def _share_below(z: Any) -> Any:
    if is_scalar(z):
        return np.float64(0.5 * math.erfc(-z * math.sqrt(0.5)))
    return np.vectorize(_share_below, otypes=(float,))(z)


@_defines("scipy.stats.norm.cdf")
def _below(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _share_below(_standardised(x, loc, scale))


@_defines("scipy.stats.norm.sf")
def _above(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _share_below(-_standardised(x, loc, scale))


def _vector(u: Any) -> Any:
    values = _doubles(u)
    assert values.ndim == 1
    assert np.isfinite(values).all()
    return values


@_defines("scipy.spatial.distance.euclidean")
def _euclidean(u: Any, v: Any) -> Any:
    return math.sqrt(((_vector(u) - _vector(v)) ** 2).sum())


@_defines("scipy.spatial.distance.sqeuclidean")
def _squared_euclidean(u: Any, v: Any) -> Any:
    return ((_vector(u) - _vector(v)) ** 2).sum()


@_defines("scipy.spatial.distance.cityblock")
def _city_block(u: Any, v: Any) -> Any:
    assert np.asarray(u).dtype == np.float64
    return abs(_vector(u) - _vector(v)).sum()


@_defines("scipy.spatial.distance.cosine")
def _cosine(u: Any, v: Any) -> Any:
    first, second = _vector(u), _vector(v)
    distance = 1.0 - np.dot(first, second) / math.sqrt(np.dot(first, first) * np.dot(second, second))
    return np.minimum(np.maximum(distance, 0.0), 2.0)


@_defines("scipy.special.logsumexp")
def _log_sum_exp(a: Any) -> Any:
    values = _vector(a)
    top = values.argmax()
    rest = np.exp(values - values[top])
    rest[top] = 0.0
    return np.log1p(rest.sum()) + values[top]


@_defines("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(_doubles(x) - np.max(x, axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


@_defines("scipy.integrate.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    return trapezoid(_vector(y), None if x is None else _vector(x), dx)


def _height(f: Any, x: Any, args: Any) -> Any:
    height = float(f(x, *(args if isinstance(args, tuple) else (args,))))
    assert height == height
    return height


@_defines("scipy.optimize.bisect")
def _bisection(
    f: Any, a: Any, b: Any, args: Any = (), xtol: Any = 2e-12, rtol: Any = _LEAST_RTOL, maxiter: Any = 100
) -> Any:
    assert xtol > 0
    assert rtol >= _LEAST_RTOL
    low, width = float(a), float(b) - float(a)
    at_start, at_end = _height(f, low, args), _height(f, float(b), args)
    if at_start == 0 or at_end == 0:
        return low if at_start == 0 else float(b)
    assert (at_start < 0) != (at_end < 0)
    for _ in range(maxiter):
        width *= 0.5
        middle = low + width
        height = _height(f, middle, args)
        if height == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle
        if (height < 0) == (at_start < 0):
            low = middle
    raise RuntimeError


@_defines("scipy.optimize.brentq")
def _brent(
    f: Any, a: Any, b: Any, args: Any = (), xtol: Any = 2e-12, rtol: Any = _LEAST_RTOL, maxiter: Any = 100
) -> Any:
    """Brent's method with SciPy's steps, so that it stops at the same point. The root is between `x` and `far`."""
    assert xtol > 0
    assert rtol >= _LEAST_RTOL
    last, x = float(a), float(b)
    f_last, f_x = _height(f, last, args), _height(f, x, args)
    if f_last == 0 or f_x == 0:
        return last if f_last == 0 else x
    assert (f_last < 0) != (f_x < 0)
    far = f_far = earlier_step = step = 0.0
    for _ in range(maxiter):
        if f_last != 0 and f_x != 0 and (f_last < 0) != (f_x < 0):
            far, f_far = last, f_last
            earlier_step = step = x - last
        if abs(f_far) < abs(f_x):
            last, x, far, f_last, f_x, f_far = x, far, x, f_x, f_far, f_x
        least, halving = float(xtol + rtol * abs(x)) / 2, (far - x) / 2
        if f_x == 0 or abs(halving) < least:
            return x
        guess = math.inf
        if abs(earlier_step) > least and abs(f_x) < abs(f_last):
            if last == far:
                guess = -f_x * (x - last) / (f_x - f_last)
            else:
                near_slope, far_slope = (f_last - f_x) / (last - x), (f_far - f_x) / (far - x)
                guess = -f_x * (f_far * far_slope - f_last * near_slope) / (far_slope * near_slope * (f_far - f_last))
        is_short = 2 * abs(guess) < min(abs(earlier_step), 3 * abs(halving) - least)
        earlier_step, step = (step, guess) if is_short else (halving, halving)
        last, f_last = x, f_x
        x += step if abs(step) > least else least if halving > 0 else -least
        f_x = _height(f, x, args)
    raise RuntimeError


@_defines("scipy.ndimage.generic_filter")
def _filter_windows(
    input: Any, function: Any, size: Any = None, footprint: Any = None, *, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    rows, columns = input.shape
    assert input.dtype == np.float64
    if footprint is None:
        chosen = np.ones((size, size) if is_scalar(size) else size, bool)
    else:
        chosen = np.asarray(footprint) != 0
    height, width = chosen.shape
    assert height < rows
    assert width < columns
    margins = (height // 2, (height - 1) // 2), (width // 2, (width - 1) // 2)
    if mode == "constant":
        padded = np.pad(input, margins, constant_values=cval)
    else:
        padded = np.pad(input, margins, mode=_padding_for(mode))
    down, across = np.nonzero(chosen)
    assert len(down)
    result, window = np.empty((rows, columns)), np.empty(len(down))
    for row in range(rows):
        for column in range(columns):
            for at in range(len(window)):
                window[at] = padded[row + down[at], column + across[at]]
            result[row, column] = float(function(window))
    return result


def _padding_for(mode: Any) -> Any:
    return {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect", "wrap": "wrap"}[mode]
