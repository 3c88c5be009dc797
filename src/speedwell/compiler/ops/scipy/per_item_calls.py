"""SciPy functions that people call once for each item, where checking the arguments costs more than the sums."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from speedwell.compiler.ops.numpy.array_helpers import is_scalar, trapezoid
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import arguments_for, inline_prelude
from speedwell.compiler.stage.outside import ADOPTERS, adopt, library_attribute, public_path
from speedwell.compiler.stage.rules import OTHER_FUNCTION, rule
from speedwell.compiler.stage.values import Partial, Static, Value

DEFINITIONS: dict[str, Any] = {}
"""By public name. SciPy is the user's own and is never imported here, so these cannot be keyed by identity."""
_EXACT: set[str] = set()
_POINTS = {"knots": "x", "values": "y"}


def defines(name: str, is_exact: bool = False) -> Callable[[Any], Any]:
    _EXACT.update([name] * is_exact)
    return lambda function: DEFINITIONS.setdefault(name, function)


def _normal_distribution() -> Any:
    return getattr(sys.modules.get("scipy.stats"), "norm", None)


def _line_through(x: Any, knots: Any, values: Any) -> Any:
    assert np.all((knots[0] <= x) & (x <= knots[-1]))
    return np.asarray(np.interp(x, knots, values))


def _adopt_interpolant(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    """A linear `interp1d` of float64, which hands its points to `np.interp` and then mends those outside the knots."""
    is_linear = f"{name}._call is sys.modules['scipy.interpolate'].interp1d._call_linear_np"
    if public_path(type(sample)) != ("scipy.interpolate", "interp1d") or not s.prologue.ask(
        f"type({name}).__name__ == 'interp1d' and {is_linear}", f"`{label}` has changed"
    ):
        return None
    points = tuple((key, adopt(s, f"{name}.{part}", f"{label}_{key}")) for key, part in _POINTS.items())
    return Partial(Static(_line_through), (), points)


def _adopt_normal(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if sample is not _normal_distribution():
        return None
    s.prologue.require(f"{name} is sys.modules['scipy.stats'].norm", f"`{label}` has changed")
    return library_attribute(s, "scipy.stats", "norm")


ADOPTERS.extend([_adopt_interpolant, _adopt_normal])


def _public_name(function: Any) -> str:
    if (owner := getattr(function, "__self__", None)) is not None and owner is _normal_distribution():
        return f"scipy.stats.norm.{function.__name__}"
    return ".".join(public_path(function) or ()) if function is not _normal_distribution() else "scipy.stats.norm"


@rule(OTHER_FUNCTION, on=Static)
def _call(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    definition = DEFINITIONS.get(name := _public_name(function.value))
    if not definition or arguments_for(definition, *args, **keywords) is None:
        return None
    if name not in _EXACT:
        s.rounding.add(f"another version of {name}")
    if name.endswith(".rvs"):
        is_shared = "sys.modules['scipy.stats'].norm.random_state is np.random.standard_normal.__self__"
        s.prologue.require(is_shared, "`norm` has a generator of its own")
    return inline_prelude(s, definition, *args, **keywords)


def doubles(x: Any) -> Any:
    """SciPy computes in float32 for some narrower inputs, and not for others."""
    values = x if is_scalar(x) else np.asarray(x)
    assert isinstance(x, (int, float)) or values.dtype == np.float64 or values.dtype == np.int64
    return np.float64(x) if is_scalar(x) else np.asarray(values, np.float64)


def vector(u: Any) -> Any:
    values = doubles(u)
    assert values.ndim == 1
    assert np.isfinite(values).all()
    return values


@defines("scipy.spatial.distance.euclidean")
def _euclidean(u: Any, v: Any) -> Any:
    return math.sqrt(((vector(u) - vector(v)) ** 2).sum())


@defines("scipy.spatial.distance.sqeuclidean")
def _squared_euclidean(u: Any, v: Any) -> Any:
    return ((vector(u) - vector(v)) ** 2).sum()


@defines("scipy.spatial.distance.cityblock")
def _city_block(u: Any, v: Any) -> Any:
    assert np.asarray(u).dtype == np.float64
    return abs(vector(u) - vector(v)).sum()


@defines("scipy.spatial.distance.cosine")
def _cosine(u: Any, v: Any) -> Any:
    first, second = vector(u), vector(v)
    distance = 1.0 - np.dot(first, second) / math.sqrt(np.dot(first, first) * np.dot(second, second))
    return np.minimum(np.maximum(distance, 0.0), 2.0)


@defines("scipy.spatial.distance.chebyshev")
def _chebyshev(u: Any, v: Any) -> Any:
    assert np.asarray(u).dtype == np.float64
    return abs(vector(u) - vector(v)).max()


@defines("scipy.linalg.norm")
def _length(a: Any) -> Any:
    return math.sqrt((vector(a) ** 2).sum())


@defines("scipy.special.logsumexp")
def _log_sum_exp(a: Any, axis: Any = None) -> Any:
    if axis is not None and np.ndim(a) == 2:
        assert -2 <= axis < 2
        return np.array([_log_sum_exp(row) for row in (np.asarray(a) if axis % 2 else np.asarray(a).T)])
    assert axis in (None, 0, -1)
    values = vector(a)
    top = values.argmax()
    rest = np.exp(values - values[top])
    rest[top] = 0.0
    return np.log1p(rest.sum()) + values[top]


@defines("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(doubles(x) - np.max(x, axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


@defines("scipy.integrate.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    return trapezoid(vector(y), None if x is None else vector(x), dx)


@defines("scipy.ndimage.generic_filter")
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


def _with_neighbours(combine: Any, image: Any) -> Any:
    """Each element combined with those beside it along every axis. Beyond the edge, all is false."""
    values = np.ascontiguousarray(image)
    assert values.dtype.kind != "c"
    result = values.astype(bool)
    padded = np.pad(result, 1)
    for axis in range(result.ndim):
        for shifted in (slice(None, -2), slice(2, None)):
            result = combine(
                result, padded[tuple([shifted if at == axis else slice(1, -1) for at in range(result.ndim)])]
            )
    return result


@defines("scipy.ndimage.binary_erosion", is_exact=True)
def _eroded(input: Any) -> Any:
    return _with_neighbours(operator.and_, input)


@defines("scipy.ndimage.binary_dilation", is_exact=True)
def _dilated(input: Any) -> Any:
    return _with_neighbours(operator.or_, input)


def _padding_for(mode: Any) -> Any:
    return {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect", "wrap": "wrap"}[mode]
