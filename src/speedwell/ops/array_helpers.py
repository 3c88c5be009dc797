"""NumPy's convenience functions, in terms of the array operations that have rules of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from speedwell.ops.small_arrays import in_kernels
from speedwell.stage.functions import defined_as
from speedwell.stage.values import Cell, NdArray, Tuple

_WIDE = ("float64", "int64")

is_scalar: Callable[[Any], bool] = np.isscalar
"""The same function, without the annotation from which a type checker would conclude too much."""


@defined_as(np.fill_diagonal, on=NdArray)
def _fill_diagonal(a: Any, val: Any) -> None:
    rows, columns = a.shape
    assert is_scalar(val) or val.shape == (min(rows, columns),)
    values = val if is_scalar(val) else val.copy()
    for at in range(min(rows, columns)):
        a[at, at] = values if is_scalar(val) else values[at]


@defined_as(np.atleast_2d, on=NdArray)
def _at_least_2d(a: Any, /) -> Any:
    return a if a.ndim > 1 else a[None]


@defined_as(np.rot90, on=NdArray)
def _turned(m: Any) -> Any:
    return m[:, ::-1].swapaxes(0, 1)


@defined_as(np.dstack, on=(Tuple, Cell))
def _depth_stack(tup: Any) -> Any:
    return np.concatenate([a if a.ndim > 2 else np.atleast_2d(a)[:, :, None] for a in tup], axis=2)


@defined_as(np.fix)
def _towards_zero(x: Any) -> Any:
    return np.trunc(x)


@defined_as(np.select, on=(Tuple, Cell))
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    assert len(condlist) == len(choicelist) > 0
    for choice in (*choicelist, default):  # among these, the order of promotion makes no difference
        assert isinstance(choice, (int, float)) or choice.dtype == np.float64 or choice.dtype == np.int64
    result = default
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):  # noqa: B905
        assert condition.dtype == bool
        result = np.where(condition, choice, result)
    return np.ascontiguousarray(result)


@defined_as(np.putmask, on=NdArray)
def _put_where(a: Any, /, mask: Any, values: Any) -> None:
    assert is_scalar(values)
    assert mask.dtype == bool
    assert mask.shape == a.shape
    a[mask] = values


def _define_methods_of(ufunc: np.ufunc, reduction: Any) -> None:

    defined_as(ufunc.reduce, on=NdArray, first=(reduction,))(_reduce)
    defined_as(ufunc.reduce, on=(Tuple, Cell), first=(reduction,))(_reduce_list)
    if ufunc in (np.maximum, np.minimum):
        defined_as(ufunc.accumulate, on=NdArray, first=(ufunc,))(_accumulate)
        defined_as(ufunc.at, on=NdArray, first=(ufunc,))(_update_at)


def _reduce(reduction: Any, array: Any, /, axis: Any = 0) -> Any:
    return reduction(array, axis=axis)


def _reduce_list(reduction: Any, arrays: Any, /) -> Any:
    return reduction(np.array(arrays), axis=0)


def _accumulate(ufunc: Any, array: Any, /) -> Any:
    running = np.copy(array)
    for at in range(1, len(running)):
        running[at] = ufunc(running[at - 1], running[at])
    return running


def _update_at(ufunc: Any, a: Any, indices: Any, b: Any, /) -> None:
    assert indices.dtype == np.int64
    assert a.ndim == indices.ndim == 1
    places, amounts = indices.copy(), np.zeros(len(indices), a.dtype)
    amounts += b
    assert is_scalar(b) or b.dtype == a.dtype
    for at in range(len(places)):
        a[places[at]] = ufunc(a[places[at]], amounts[at])


for _ufunc, _reduction in (
    (np.add, np.sum), (np.multiply, np.prod), (np.maximum, np.max), (np.minimum, np.min),
    (np.logical_or, np.any), (np.logical_and, np.all),
):  # fmt: skip
    _define_methods_of(_ufunc, _reduction)


def _extreme_without_nan(a: Any, reduction: Any, worst: float) -> Any:
    assert not np.isnan(a).all()
    return reduction(np.where(np.isnan(a), worst, a))


@in_kernels(np.nanmax, ranks=((1, 2, 3),), types=("float",))
def _max_without_nan(a: Any) -> Any:
    return _extreme_without_nan(a, np.max, -np.inf)


@in_kernels(np.nanmin, ranks=((1, 2, 3),), types=("float",))
def _min_without_nan(a: Any) -> Any:
    return _extreme_without_nan(a, np.min, np.inf)


@in_kernels(np.nanstd, ranks=((1, 2, 3),), types=("float64",))
def _spread_without_nan(a: Any) -> Any:
    assert not np.isnan(a).all()
    return a[~np.isnan(a)].std()


@in_kernels(np.trapezoid, ranks=((1,), (1,)), types=_WIDE)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    return ((dx if x is None else np.diff(x)) * (y[1:] + y[:-1]) / 2.0).sum()


@in_kernels(np.gradient, ranks=((1,), (0,)), types=("float64",))
def _gradient(f: Any, step: Any = 1.0) -> Any:
    slopes = np.empty(len(f))
    slopes[1:-1] = (f[2:] - f[:-2]) / (2.0 * step)
    slopes[0], slopes[-1] = (f[1] - f[0]) / step, (f[-1] - f[-2]) / step
    return slopes


@in_kernels(np.digitize, ranks=((0, 1), (1,)), types=_WIDE)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    assert (bins[:-1] <= bins[1:]).all()
    return np.searchsorted(bins, x, side="left" if right else "right")


@in_kernels(np.histogram, ranks=((1, 2),), types=("float64",), limit=5000)
def _histogram(a: Any, bins: Any = 10, range: Any = None) -> Any:
    if is_scalar(bins):
        low, high = (a.min(), a.max()) if range is None else range
        assert np.isfinite(high - low)
        edges = np.linspace(float(low), float(high), bins + 1)
    else:
        edges = bins
    assert len(edges) > 1
    assert (edges[:-1] < edges[1:]).all()
    counts = np.zeros(len(edges) - 1, np.int64)
    for value in a.ravel():
        if edges[0] <= value <= edges[-1]:
            counts[min(int(np.searchsorted(edges, value, side="right")), len(counts)) - 1] += 1
    return counts, edges


@in_kernels(np.isin, ranks=((1,), (1,)), types=_WIDE, limit=256)
def _is_in(element: Any, test_elements: Any) -> Any:
    return (element[:, None] == test_elements).any(axis=1)
