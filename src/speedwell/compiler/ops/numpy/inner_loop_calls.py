"""What people call on small arrays inside loops. A large array, or one outside any loop, is left to the library."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from speedwell.compiler.analysis.sizes import estimate
from speedwell.compiler.ir import make
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Array
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import TO_ARRAY
from speedwell.compiler.ops.core.indexing import KnownPositions
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import materialised
from speedwell.compiler.stage.functions import arguments_for, defined_as, inline_prelude
from speedwell.compiler.stage.rules import attempt, rule
from speedwell.compiler.stage.values import NONE, TO_THE_BIT, NdArray, Static, Value, as_number, number, whole
from speedwell.runtime.kernels.small_algorithms import (
    has_ties,
    median_in_place,
    quantile_in_place,
    sorted_copy,
    stable_order,
)

_TINY = 256
_SORTED_IN_KERNELS = 400
REAL, DOUBLE = ("float64", "float32", "int"), ("float64", "int64")


@rule(stable_order)
def _order(s: Builder, values: NdArray) -> Value:
    made = s.bind(make.call("stable_order", materialised(s, values), fails=False, of=Array(INT, 1)))
    order = whole(made, values.shape)
    s.notes(KnownPositions).extents[order] = s.ranges.normal(values.shape[0])
    return order


@rule(sorted_copy)
def _sorted_copy(s: Builder, values: NdArray) -> Value:
    made = make.call("sorted_copy", materialised(s, values), fails=False, of=Array(values.scalar, 1))
    return whole(s.bind(made), values.shape)


@rule(has_ties)
def _ties(s: Builder, values: NdArray, order: NdArray, front: Value, back: Value) -> Value:
    args = materialised(s, values), materialised(s, order), index_of(s, front), index_of(s, back)
    return number(s.bind(make.call("has_ties", *args, fails=False, of=BOOL)))


@rule(median_in_place)
def _select_median(s: Builder, values: NdArray) -> Value:
    found = make.call("median_in_place", materialised(s, values), kind="effect", fails=False, of=values.scalar)
    return number(s.bind(found))


@rule(quantile_in_place)
def _select_quantile(s: Builder, values: NdArray, share: Value) -> Value:
    found = as_number(share)
    assert found
    args = materialised(s, values), make.cast(found.expr, FLOAT)
    return number(s.bind(make.call("quantile_in_place", *args, kind="effect", fails=False, of=FLOAT)))


def in_kernels(
    *keys: Any,
    ranks: tuple[tuple[int, ...], ...] = ((1,),),
    types: tuple[str, ...] = REAL,
    limit: float = math.inf,
    rounding: str = "",
) -> Callable[[Any], Any]:
    """As `defined_as`, for the calls whose first arguments have these ranks and types, and at most `limit` elements."""

    def register(function: Any) -> Any:
        def stage(s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
            if (given := arguments_for(function, *args, **keywords)) is None:
                return None
            for name, allowed in zip(inspect.signature(function).parameters, ranks, strict=False):
                if name in given and not (found := suitable(s, given[name], allowed, types, limit)):
                    return None
                given |= {name: found} if name in given else {}
            if s.has_failed("an assertion fails") or (rounding and TO_THE_BIT in s.demands):
                return None
            s.rounding.update({rounding} - {""})
            return inline_prelude(s, function, **given)

        for key in keys:
            rule(key, on=NdArray if isinstance(key, str) else None)(stage)
        return function

    return register


def suitable(s: Builder, value: Value, ranks: tuple[int, ...], types: tuple[str, ...], limit: float) -> Value | None:
    if s.jitted or (isinstance(value, Static) and not as_number(value)):
        return None
    if found := as_number(value):
        return value if 0 in ranks and any(name in found.expr.scalar.name for name in types) else None
    array = value if isinstance(value, NdArray) else attempt(s, TO_ARRAY, value, NONE)
    if not isinstance(array, NdArray) or array.rank not in ranks or not any(t in array.scalar.name for t in types):
        return None
    if not s.loops and any(s.ranges.sample(extent) is None for extent in array.shape):
        return None
    size = math.prod(estimate(extent, s.ranges) for extent in array.shape)
    return array if size <= min(limit, math.inf if s.loops else _TINY) and "uint64" not in array.scalar.name else None


@in_kernels(np.sort, limit=_SORTED_IN_KERNELS)
def _sort(a: Any) -> Any:
    assert (a == a).all()
    return sorted_copy(a.copy())


@defined_as(".sort()", on=NdArray)
def _sort_in_place(a: Any) -> None:
    a[...] = np.sort(a)


@in_kernels(np.argsort, ".argsort()", limit=_SORTED_IN_KERNELS)
def _argsort(a: Any, *, kind: Any = None) -> Any:
    assert (a == a).all()
    order = stable_order(values := a.copy())
    # The order in which NumPy's default sort leaves ties depends on the processor.
    assert kind in ("stable", "mergesort") or not has_ties(values, order, len(a), 0)
    return order.copy()


@in_kernels(np.unique, ranks=((1, 2),), limit=_SORTED_IN_KERNELS)
def _unique(ar: Any, *, return_counts: Any = False) -> Any:
    if ar.dtype == np.int64 and ar.size and int(ar.max()) - int(ar.min()) < 4 * ar.size:
        tally = _bin_count((ar - ar.min()).flatten())
        present = np.flatnonzero(tally)
        return (present + ar.min(), tally[present]) if return_counts else present + ar.min()
    values, is_first = _sort(ar.flatten()), np.ones(ar.size, bool)
    is_first[1:] = values[1:] != values[:-1]
    if not return_counts:
        return values[is_first]
    counts, run = np.zeros(int(is_first.sum()), np.int64), -1
    for starts_a_run in is_first:
        run += int(starts_a_run)
        counts[run] += 1
    return values[is_first], counts


@in_kernels(np.median, ranks=((1, 2, 3),), limit=5000)
def _median(a: Any) -> Any:
    values = a.flatten() if a.dtype == np.float32 else a.flatten().astype(np.float64)
    assert len(values)
    return median_in_place(values)


@in_kernels(np.nanmedian, ranks=((1, 2, 3),), types=("float",), limit=5000)
def _median_without_nan(a: Any) -> Any:
    return _median(a[~np.isnan(a)])


def _one_quantile(values: Any, share: Any) -> Any:
    assert 0 <= share <= 1
    return quantile_in_place(values, np.float64(share))


def _quantiles(a: Any, q: Any) -> Any:
    values = a.flatten().astype(np.float64)
    assert len(values)
    return _one_quantile(values, q) if np.isscalar(q) else np.array([_one_quantile(values, share) for share in q])


@in_kernels(np.quantile, ranks=((1, 2, 3), (0, 1)), types=("float64",), limit=5000)
def _quantile(a: Any, q: Any) -> Any:
    return _quantiles(a, q)


@in_kernels(np.percentile, ranks=((1, 2, 3), (0, 1)), types=DOUBLE, limit=5000)
def _percentile(a: Any, q: Any) -> Any:
    return _quantiles(a, q / 100)


def _running(a: Any, combine: Any) -> Any:
    totals = a.astype(a[:0].sum().dtype)
    for at in range(1, len(totals)):
        totals[at] = combine(totals[at - 1], totals[at])
    return totals


@in_kernels(np.cumsum, ".cumsum()", types=(*REAL, "bool", "complex"))
def _running_sum(a: Any) -> Any:
    return _running(a, operator.add)


@in_kernels(np.cumprod, ".cumprod()")
def _running_product(a: Any) -> Any:
    return _running(a, operator.mul)


def _along(function: Any, a: Any, axis: Any) -> Any:
    """One number for each row or column, or for each position on the last axis if both others are named."""
    if a.ndim == 3:
        assert axis == (0, 1)
        return np.array([function(a[:, :, at]) for at in range(a.shape[2])])
    assert -a.ndim <= axis < a.ndim
    return function(a) if a.ndim == 1 else np.array([function(row) for row in (a if axis % 2 else a.T)])


@in_kernels(np.median, ranks=((1, 2, 3),), limit=5000)
def _medians(a: Any, axis: Any) -> Any:
    return _median(a) if axis is None else _along(_median, a, axis)


@in_kernels(np.percentile, ranks=((1, 2), (0,)), types=DOUBLE, limit=5000)
def _percentiles(a: Any, q: Any, axis: Any) -> Any:
    return _percentile(a, q) if axis is None else _along(lambda row: _percentile(row, q), a, axis)


def _rewritten(function: Any, a: Any, axis: Any) -> Any:
    """Each row or column, changed by a function that keeps its length."""
    if axis is None:
        return function(a.flatten())
    assert -a.ndim <= axis < a.ndim
    if a.ndim == 1:
        return function(a)
    result = a.astype(function(a.flatten()[:0]).dtype)
    for row in result if axis % 2 else result.T:
        row[:] = function(row)
    return result


@in_kernels(np.sort, ranks=((1, 2),), limit=_SORTED_IN_KERNELS)
def _sort_rows(a: Any, axis: Any = -1) -> Any:
    return _rewritten(_sort, a, axis)


@in_kernels(np.argsort, ".argsort()", ranks=((1, 2),), limit=_SORTED_IN_KERNELS)
def _argsort_rows(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    assert axis is not None
    assert -a.ndim <= axis < a.ndim
    if a.ndim == 1:
        return _argsort(a, kind=kind)
    orders = np.empty(a.shape, np.int64)
    for order, row in zip(*((orders, a) if axis % 2 else (orders.T, a.T))):  # noqa: B905
        order[:] = _argsort(row, kind=kind)
    return orders


@in_kernels(np.cumsum, ".cumsum()", ranks=((1, 2),), limit=5000)
def _running_sums(a: Any, axis: Any = None) -> Any:
    return _rewritten(_running_sum, a, axis)


def _insertion_point(a: Any, v: Any, side: Any) -> Any:
    low, high = 0, len(a)
    assert v == v
    while low < high:
        middle = low + (high - low) // 2
        if a[middle] < v if side == "left" else a[middle] <= v:
            low = middle + 1
        else:
            high = middle
    return np.int64(low)


def _each(function: Any, x: Any, dtype: Any) -> Any:
    if np.isscalar(x):
        return function(x)
    results = np.empty(len(x), dtype)
    for at in range(len(x)):
        results[at] = function(x[at])
    return results


@in_kernels(np.searchsorted, ".searchsorted()", ranks=((1,), (0, 1)), types=DOUBLE)
def _search(a: Any, v: Any, side: Any = "left") -> Any:
    assert side in ("left", "right")
    return _each(lambda one: _insertion_point(a, one, side), v, np.int64)


def _interpolated(x: Any, xp: Any, fp: Any) -> Any:
    at = _insertion_point(xp, x, "right") - 1
    if at < 0 or at == len(xp) - 1 or xp[at] == x:
        return fp[max(at, 0)]
    value = (fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at]) * (x - xp[at]) + fp[at]
    assert value == value
    return value


@in_kernels(np.interp, ranks=((0, 1), (1,), (1,)), types=DOUBLE, limit=5000)
def _interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    knots, values = np.asarray(xp, np.float64), np.asarray(fp, np.float64)
    assert len(knots) == len(values) > 0
    assert (knots[:-1] <= knots[1:]).all()

    def at(one: Any) -> Any:
        if left is not None and one < knots[0]:
            return np.float64(left)
        return np.float64(right) if right is not None and one > knots[-1] else _interpolated(one, knots, values)

    return _each(lambda one: at(np.float64(one)), x, np.float64)


@in_kernels(np.bincount, ranks=((1,), (1,)))
def _bin_count(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    assert minlength >= 0
    totals = np.zeros(max(int(x.max()) + 1 if len(x) else 0, minlength), np.int64 if weights is None else np.float64)
    assert weights is None or len(weights) == len(x) > 0
    for at, position in enumerate(x):
        assert position >= 0
        totals[position] += 1 if weights is None else weights[at]
    return totals


@in_kernels(np.polyval, ranks=((1,), (0, 1, 2)), types=DOUBLE)
def _polynomial(p: Any, x: Any) -> Any:
    assert len(p)
    value = np.multiply(0, x) * x + p[0]
    for coefficient in p[1:]:
        value = value * x + coefficient
    return value


@in_kernels(np.convolve, ranks=((1,), (1,)), types=DOUBLE, limit=2000, rounding="the order of a convolution's sums")
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    shorter, longer = min(len(a), len(v)), max(len(a), len(v))
    assert shorter > 0
    first, count = {
        "full": (0, longer + shorter - 1),
        "same": ((shorter - 1) // 2, longer),
        "valid": (shorter - 1, longer - shorter + 1),
    }[mode]
    totals = np.zeros(longer + shorter - 1, (a[:0] * v[:0]).dtype)
    for at in range(len(v)):
        totals[at : at + len(a)] += a * v[at]
    return totals[first : first + count].copy()


@in_kernels(np.correlate, ranks=((1,), (1,)), types=DOUBLE, limit=2000, rounding="the order of a convolution's sums")
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    assert len(a) >= len(v)
    return _convolve(a, v[::-1], mode)


@in_kernels(np.average, ranks=((2,),), types=DOUBLE)
def _average_row(a: Any, axis: Any, weights: Any) -> Any:
    return _along(lambda row: _average(row, weights=_vector(np.asarray(weights))), a, axis)


def _vector(values: Any) -> Any:
    assert values.ndim == 1
    return values


@in_kernels(np.average, ranks=((1,), (1,)), types=DOUBLE)
def _average(a: Any, *, weights: Any = None) -> Any:
    if weights is None:
        return a.mean()
    total = weights.astype(np.float64).sum()
    assert len(a) == len(weights)
    assert total != 0
    return (a.astype(np.float64) * weights).sum() / total


@in_kernels(np.average, ranks=((1, 2, 3),))
def _plain_average(a: Any, axis: Any = None) -> Any:
    return a.mean(axis)


@in_kernels(np.nansum, ranks=((1, 2, 3),), types=("float",))
def _sum_without_nan(a: Any, axis: Any = None) -> Any:
    return np.where(np.isnan(a), 0, a).sum(axis=axis)


@in_kernels(np.nanmean, ranks=((1, 2, 3),), types=("float64",))
def _mean_without_nan(a: Any, axis: Any = None) -> Any:
    return _sum_without_nan(a, axis) / (~np.isnan(a)).sum(axis=axis)


_ANY_PAIR = ((0, 1, 2, 3),) * 2


@in_kernels(np.isclose, ranks=_ANY_PAIR, types=DOUBLE)
def _is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (np.abs(a - b * 1.0) <= atol + rtol * np.abs(b * 1.0)) & np.isfinite(b * 1.0) | np.equal(a, b * 1.0)


@in_kernels(np.allclose, ranks=_ANY_PAIR, types=DOUBLE)
def _all_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    close = _is_close(a, b, rtol, atol)
    return bool(close if np.isscalar(close) else close.all())


@in_kernels(np.array_equal, ranks=((1, 2, 3),) * 2, types=(*REAL, "bool"))
def _array_equal(a1: Any, a2: Any) -> Any:
    return a1.ndim == a2.ndim and a1.shape == a2.shape and bool((a1 == a2).all())
