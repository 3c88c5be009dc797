"""NumPy's convenience functions, in terms of the array operations that have rules of their own."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from speedwell.compiler.ops.numpy.inner_loop_calls import DOUBLE, REAL, in_kernels
from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.values import Cell, NdArray, Number, Tuple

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
def _turned(m: Any, k: Any = 1) -> Any:
    if k % 2:
        return m[:, ::-1].swapaxes(0, 1) if k % 4 == 1 else m.swapaxes(0, 1)[:, ::-1]
    return m[::-1, ::-1] if k % 4 else m[:]


@defined_as(np.atleast_1d, on=Number)
def _one_element(x: Any, /) -> Any:
    return np.array([x])


@defined_as(np.atleast_2d, on=Number)
def _one_by_one(x: Any, /) -> Any:
    return np.array([[x]])


@defined_as(np.triu_indices)
def _upper_positions(n: Any, k: Any = 0) -> Any:
    return np.nonzero(np.arange(len(range(n)))[:, None] + k <= np.arange(n))


@defined_as(np.tril_indices)
def _lower_positions(n: Any, k: Any = 0) -> Any:
    return np.nonzero(np.arange(len(range(n)))[:, None] + k >= np.arange(n))


@defined_as(np.ix_)
def _open_mesh(rows: Any, columns: Any, /) -> Any:
    down, across = np.asarray(rows), np.asarray(columns)
    assert down.ndim == across.ndim == 1
    assert down.dtype == across.dtype == np.int64
    return down[:, None], across[None, :]


@defined_as(np.argwhere, on=NdArray)
def _coordinates(a: Any) -> Any:
    return np.array(np.nonzero(a)).T


@defined_as(np.diagonal, ".diagonal()", on=NdArray)
def _diagonal(a: Any, offset: Any = 0) -> Any:
    assert a.ndim == 2
    return np.diag(a[:, offset:] if offset >= 0 else a[-offset:])


@defined_as(np.diag)
def _other_diagonal(v: Any, k: Any) -> Any:
    values = np.asarray(v)
    if values.ndim != 1:
        return _diagonal(values, k)
    square = np.zeros((len(values) + abs(k),) * 2, values.dtype)
    for at, value in enumerate(values):
        square[at + max(-k, 0), at + max(k, 0)] = value
    return square


@defined_as(np.diag_indices)
def _diagonal_positions(n: Any) -> Any:
    return (np.arange(n),) * 2


@defined_as(np.diag_indices_from, on=NdArray)
def _diagonal_positions_of(arr: Any) -> Any:
    assert arr.shape == (len(arr),) * 2
    return _diagonal_positions(len(arr))


@defined_as(np.array_split, on=NdArray)
def _nearly_equal_parts(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    rows, cuts = ary.swapaxes(0, axis), indices_or_sections
    if not is_scalar(cuts):
        ends = [0, *cuts, len(rows)]
        return [rows[ends[at] : ends[at + 1]].swapaxes(0, axis) for at in range(len(cuts) + 1)]
    assert cuts > 0
    size, longer = divmod(len(rows), cuts)
    return [
        rows[at * size + min(at, longer) : (at + 1) * size + min(at + 1, longer)].swapaxes(0, axis)
        for at in range(cuts)
    ]


@defined_as(np.split, on=NdArray)
def _equal_parts(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    assert not is_scalar(indices_or_sections) or ary.shape[axis] % indices_or_sections == 0
    return _nearly_equal_parts(ary, indices_or_sections, axis)


@in_kernels(np.delete, ranks=((1, 2), (0,)))
def _without(arr: Any, obj: Any, axis: Any = None) -> Any:
    assert axis == 0 or (axis is None and arr.ndim == 1) or (axis == 1 and arr.ndim == 2)
    count = arr.shape[axis or 0]
    assert -count <= obj < count
    if axis:
        return np.concatenate((arr[:, :obj], arr[:, obj % count + 1 :]), 1)
    return np.concatenate((arr[:obj], arr[obj % count + 1 :]))


@in_kernels(np.delete, ranks=((1, 2), (1, 2)), types=(*REAL, "bool"))
def _without_several(arr: Any, obj: Any, axis: Any = None) -> Any:
    assert axis == 0 or (axis is None and arr.ndim == 1)
    assert obj.dtype == np.int64 or (obj.dtype == bool and obj.ndim == 1)
    stays = np.ones(len(arr), bool)
    stays[obj] = False
    return np.copy(arr[stays])


@in_kernels(np.insert, ranks=((1,), (0,), (0,)))
def _with(arr: Any, obj: Any, values: Any) -> Any:
    assert -len(arr) <= obj <= len(arr)
    return np.concatenate((arr[:obj], np.array([values], arr.dtype), arr[obj:]))


@defined_as(np.fromfunction)
def _from_coordinates(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*np.indices(shape).astype(dtype))


@defined_as(operator.contains, on=NdArray)
def _holds(array: Any, wanted: Any) -> Any:
    return bool((array == wanted).any())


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
    return np.sqrt(variance_without_nan(a))


@in_kernels(np.nanvar, ranks=((1, 2, 3),), types=("float64",))
def variance_without_nan(a: Any, *, ddof: Any = 0) -> Any:
    """The zeros that stand in for NaN keep their places in the sums, as in NumPy and pandas."""
    missing = np.isnan(a)
    count = a.size - missing.sum()
    assert count > ddof
    centred = np.where(missing, 0, a - np.where(missing, 0, a).sum() / count)
    return (centred * centred).sum() / (count - ddof)


@in_kernels(np.nanargmax, ranks=((1, 2, 3),), types=("float",))
def _argmax_without_nan(a: Any) -> Any:
    return _extreme_without_nan(a, np.argmax, -np.inf)


@in_kernels(np.nanargmin, ranks=((1, 2, 3),), types=("float",))
def _argmin_without_nan(a: Any) -> Any:
    return _extreme_without_nan(a, np.argmin, np.inf)


@in_kernels(np.trapezoid, ranks=((1,), (1,)), types=(*DOUBLE, "complex128"))
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    return ((dx if x is None else np.diff(x)) * (y[1:] + y[:-1]) / 2.0).sum()


def _slopes(f: Any, step: Any, axis: Any) -> Any:
    assert is_scalar(step)
    slopes = np.empty_like(f, float)
    heights, rows = np.asarray(f, float).swapaxes(0, axis), slopes.swapaxes(0, axis)
    rows[1:-1] = (heights[2:] - heights[:-2]) / (2.0 * step)
    rows[0], rows[-1] = (heights[1] - heights[0]) / step, (heights[-1] - heights[-2]) / step
    return slopes


@in_kernels(np.gradient, ranks=((1, 2, 3), (0,), (0,)), types=DOUBLE)
def _gradient(f: Any, step: Any = 1.0, second_step: Any = None, *, axis: Any = None) -> Any:
    assert second_step is None or (f.ndim == 2 and axis is None)
    if axis is not None or f.ndim == 1:
        return _slopes(f, step, axis or 0)
    return tuple([_slopes(f, second_step if at and second_step is not None else step, at) for at in range(f.ndim)])


@in_kernels(np.digitize, ranks=((0, 1), (1,)), types=DOUBLE)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    assert (bins[:-1] <= bins[1:]).all()
    return np.searchsorted(bins, x, side="left" if right else "right")


@in_kernels(np.histogram, ranks=((1, 2),), types=("float64", "int"), limit=5000)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None) -> Any:
    if is_scalar(bins):
        low, high = (a.min(), a.max()) if range is None else range
        assert np.isfinite(float(high) - float(low))
        edges = np.linspace(float(low), float(high), bins + 1)
    else:
        edges = bins
    assert len(edges) > 1
    assert (edges[:-1] < edges[1:]).all()
    counts = np.zeros(len(edges) - 1, np.int64)
    for value in a.ravel():
        if edges[0] <= value <= edges[-1]:
            counts[min(int(np.searchsorted(edges, value, side="right")), len(counts)) - 1] += 1
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


@in_kernels(np.isin, ranks=((0, 1, 2), (1,)), types=DOUBLE, limit=256)
def _is_in(element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    if is_scalar(element):
        return np.asarray((test_elements == element).any() != bool(invert))
    return (element.copy()[..., None] == test_elements).any(axis=-1) != bool(invert)


@in_kernels(np.setdiff1d, ranks=((1,), (1,)), types=("int64",), limit=256)
def _difference(ar1: Any, ar2: Any) -> Any:
    distinct = np.unique(ar1)
    return distinct[_is_in(distinct, ar2, invert=True)]


@defined_as(np.ravel_multi_index, on=(Tuple, Cell))
def _flat_position(multi_index: Any, dims: Any) -> Any:
    assert len(multi_index) == len(dims) > 0
    position = np.int64(0)
    for at, extent in zip(multi_index, dims):  # noqa: B905
        assert np.asarray(at).dtype == np.asarray(extent).dtype == np.int64
        assert np.all((at >= 0) & (at < extent))
        position = position * extent + at
    return position
