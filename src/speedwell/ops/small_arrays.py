"""What people call on small arrays inside loops. A large array, or one outside any loop, is left to the library."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from speedwell.analysis.sizes import estimate
from speedwell.ir import make
from speedwell.ir.nodes import Call, Expr
from speedwell.ir.types import FLOAT, INT, Array
from speedwell.ops.arithmetic import index_of
from speedwell.ops.arrays import TO_ARRAY, mapped
from speedwell.ops.elementwise import everywhere
from speedwell.runtime.small_arrays import eliminate, select_rank, stable_order
from speedwell.stage.builder import Builder
from speedwell.stage.forms import materialised
from speedwell.stage.functions import defined_as, inline_prelude
from speedwell.stage.outside import library_path
from speedwell.stage.prologue import RUNTIME_MODULES
from speedwell.stage.rules import OTHER_FUNCTION, attempt, rule
from speedwell.stage.values import NONE, NdArray, Number, Static, Value, as_number, number, whole

RUNTIME_MODULES.append("small_arrays")

_TINY = 256
_SORTED_IN_KERNELS = 400
_REAL, _DOUBLE = ("float64", "float32", "int"), ("float64", "int64")


@rule(stable_order)
def _order(s: Builder, values: NdArray) -> Value:
    made = s.bind(Call("stable_order({0})", (materialised(s, values),), fails=False, of=Array(INT, 1)))
    return whole(made, values.shape)


@rule(select_rank)
def _select(s: Builder, values: NdArray, rank: Value) -> Value:
    args = materialised(s, values), index_of(s, rank)
    return number(s.bind(Call("select_rank({0}, {1})", args, "effect", fails=False, of=values.scalar)))


@rule(eliminate)
def _eliminate(s: Builder, rows: NdArray) -> Value:
    return number(s.bind(Call("eliminate({0})", (materialised(s, rows),), "effect", of=FLOAT)))


def in_kernels(
    *keys: Any,
    ranks: tuple[tuple[int, ...], ...] = ((1,),),
    types: tuple[str, ...] = _REAL,
    limit: float = math.inf,
    rounding: str = "",
) -> Callable[[Any], Any]:
    """As `defined_as`, for the calls whose first arguments have these ranks and types, and at most `limit` elements."""

    def register(function: Any) -> Any:
        signature = inspect.signature(function)

        def stage(s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
            try:
                given = signature.bind(*args, **keywords).arguments
            except TypeError:
                return None
            for name, allowed in zip(signature.parameters, ranks, strict=False):
                if name in given and not (found := _suitable(s, given[name], allowed, types, limit)):
                    return None
                given |= {name: found} if name in given else {}
            s.rounding |= {rounding} - {""}
            return inline_prelude(s, function, **given)

        for key in keys:
            rule(key, on=NdArray if isinstance(key, str) else None)(stage)
        return function

    return register


def _suitable(s: Builder, value: Value, ranks: tuple[int, ...], types: tuple[str, ...], limit: float) -> Value | None:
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


def _ordered(a: Any) -> Any:
    assert (a == a).all()
    return stable_order(a.copy())


@in_kernels(np.sort, limit=_SORTED_IN_KERNELS)
def _sort(a: Any) -> Any:
    return a[_ordered(a)]


@defined_as(".sort()", on=NdArray)
def _sort_in_place(a: Any) -> None:
    a[...] = np.sort(a)


@in_kernels(np.argsort, ".argsort()", limit=_SORTED_IN_KERNELS)
def _argsort(a: Any, *, kind: Any = None) -> Any:
    order = _ordered(a)
    # The order in which NumPy's default sort leaves ties depends on the processor.
    assert kind in ("stable", "mergesort") or (a[order][1:] != a[order][:-1]).all()
    return order


@in_kernels(np.unique, limit=_SORTED_IN_KERNELS)
def _unique(ar: Any, *, return_counts: Any = False) -> Any:
    values, is_first = _sort(ar), np.ones(len(ar), bool)
    is_first[1:] = values[1:] != values[:-1]
    if not return_counts:
        return values[is_first]
    counts, run = np.zeros(int(is_first.sum()), np.int64), -1
    for starts_a_run in is_first:
        run += int(starts_a_run)
        counts[run] += 1
    return values[is_first], counts


def _at_and_after(values: Any, rank: Any) -> Any:
    """The value of this rank and that of the next, if there is one."""
    found = select_rank(values, rank)
    return found, values[rank + 1 :].min() if rank + 1 < len(values) else found


@in_kernels(np.median, ranks=((1, 2, 3),), limit=5000)
def _median(a: Any) -> Any:
    values = a.flatten() if a.dtype == np.float32 else a.flatten().astype(np.float64)
    assert len(values)
    if np.isnan(values).any():
        return values.max()
    if len(values) % 2:
        return select_rank(values, len(values) // 2)
    low, high = _at_and_after(values, len(values) // 2 - 1)
    return (low + high) / 2


def _one_quantile(values: Any, share: Any) -> Any:
    assert 0 <= share <= 1
    position = (len(values) - 1) * float(share)
    rank = math.floor(position)
    (low, high), beyond = _at_and_after(values, rank), position - rank
    return high - (high - low) * (1 - beyond) if beyond >= 0.5 else low + (high - low) * beyond


def _quantiles(a: Any, q: Any) -> Any:
    values = a.flatten().astype(np.float64)
    assert len(values)
    if np.isnan(values).any():
        assert np.all((q >= 0) & (q <= 1))
        return q * np.float64(np.nan)
    return _one_quantile(values, q) if np.isscalar(q) else np.array([_one_quantile(values, share) for share in q])


@in_kernels(np.quantile, ranks=((1, 2, 3), (0, 1)), types=("float64",), limit=5000)
def _quantile(a: Any, q: Any) -> Any:
    return _quantiles(a, q)


@in_kernels(np.percentile, ranks=((1, 2, 3), (0, 1)), types=_DOUBLE, limit=5000)
def _percentile(a: Any, q: Any) -> Any:
    return _quantiles(a, q / 100)


def _running(a: Any, combine: Any) -> Any:
    totals = a.astype(a[:0].sum().dtype)
    for at in range(1, len(totals)):
        totals[at] = combine(totals[at - 1], totals[at])
    return totals


@in_kernels(np.cumsum, ".cumsum()", types=(*_REAL, "bool"))
def _running_sum(a: Any) -> Any:
    return _running(a, operator.add)


@in_kernels(np.cumprod, ".cumprod()")
def _running_product(a: Any) -> Any:
    return _running(a, operator.mul)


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


@in_kernels(np.searchsorted, ".searchsorted()", ranks=((1,), (0, 1)), types=_DOUBLE)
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


@in_kernels(np.interp, ranks=((0, 1), (1,), (1,)), types=_DOUBLE, limit=5000)
def _interpolate(x: Any, xp: Any, fp: Any) -> Any:
    knots, values = np.asarray(xp, np.float64), np.asarray(fp, np.float64)
    assert len(knots) == len(values) > 0
    assert (knots[:-1] <= knots[1:]).all()
    return _each(lambda one: _interpolated(np.float64(one), knots, values), x, np.float64)


@in_kernels(np.bincount, ranks=((1,), (1,)))
def _bin_count(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    assert minlength >= 0
    totals = np.zeros(max(int(x.max()) + 1 if len(x) else 0, minlength), np.int64 if weights is None else np.float64)
    assert weights is None or len(weights) == len(x) > 0
    for at, position in enumerate(x):
        assert position >= 0
        totals[position] += 1 if weights is None else weights[at]
    return totals


@in_kernels(np.polyval, ranks=((1,), (0, 1, 2)), types=_DOUBLE)
def _polynomial(p: Any, x: Any) -> Any:
    assert len(p)
    value = np.multiply(0, x) * x + p[0]
    for coefficient in p[1:]:
        value = value * x + coefficient
    return value


@in_kernels(np.convolve, ranks=((1,), (1,)), types=_DOUBLE, limit=2000, rounding="the order of a convolution's sums")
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


@in_kernels(np.average, ranks=((1,), (1,)), types=_DOUBLE)
def _average(a: Any, *, weights: Any = None) -> Any:
    if weights is None:
        return a.mean()
    total = weights.astype(np.float64).sum()
    assert len(a) == len(weights)
    assert total != 0
    return (a.astype(np.float64) * weights).sum() / total


@in_kernels(np.nansum, ranks=((1, 2, 3),), types=("float",))
def _sum_without_nan(a: Any) -> Any:
    return np.where(np.isnan(a), 0, a).sum()


@in_kernels(np.nanmean, ranks=((1, 2, 3),), types=("float64",))
def _mean_without_nan(a: Any) -> Any:
    return _sum_without_nan(a) / (~np.isnan(a)).sum()


_ANY_PAIR = ((0, 1, 2, 3),) * 2


@in_kernels(np.isclose, ranks=_ANY_PAIR, types=_DOUBLE)
def _is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (np.abs(a - b * 1.0) <= atol + rtol * np.abs(b * 1.0)) & np.isfinite(b * 1.0) | np.equal(a, b * 1.0)


@in_kernels(np.allclose, ranks=_ANY_PAIR, types=_DOUBLE)
def _all_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    close = _is_close(a, b, rtol, atol)
    return bool(close if np.isscalar(close) else close.all())


@in_kernels(np.array_equal, ranks=((1, 2, 3),) * 2, types=(*_REAL, "bool"))
def _array_equal(a1: Any, a2: Any) -> Any:
    return a1.ndim == a2.ndim and a1.shape == a2.shape and bool((a1 == a2).all())


def _solved(a: Any, b: Any) -> Any:
    """The determinant of `a`, and the solution for each column of `b`."""
    count = len(a)
    assert a.shape[1] == count == len(b)
    rows = np.empty((count, count + b.shape[1]))
    rows[:, :count], rows[:, count:] = a, b
    assert np.isfinite(rows).all()
    return eliminate(rows), rows[:, count:].copy()


_small_matrices = partial(in_kernels, types=_DOUBLE, limit=99, rounding="another elimination than LAPACK's")


@_small_matrices(np.linalg.solve, ranks=((2,), (1, 2)))
def _solve(a: Any, b: Any) -> Any:
    return _solved(a, b)[1] if b.ndim == 2 else _solved(a, b[:, None])[1][:, 0].copy()


@_small_matrices(np.linalg.inv, ranks=((2,),))
def _inverse(a: Any) -> Any:
    return _solved(a, np.eye(len(a)))[1]


@_small_matrices(np.linalg.det, ranks=((2,),))
def _determinant(a: Any) -> Any:
    return _solved(a, a[:, :0])[0]


_of_two_series = partial(in_kernels, ranks=((1,), (1,)), types=_DOUBLE, rounding="the order of a covariance's sums")


@_of_two_series(np.cov)
def _covariance(m: Any, y: Any, *, ddof: Any = 1) -> Any:
    assert len(m) == len(y) > ddof
    first, second = m - m.mean(), y - y.mean()
    both = (first * second).sum()
    return np.array([[(first * first).sum(), both], [both, (second * second).sum()]]) * (1 / (len(m) - ddof))


@_of_two_series(np.corrcoef)
def _correlation(x: Any, y: Any) -> Any:
    moments = _covariance(x, y)
    spread = np.sqrt(np.array([moments[0, 0], moments[1, 1]]))
    return np.clip(moments / spread[:, None] / spread[None, :], -1, 1)


@rule(np.polyfit)
def _fit(s: Builder, x: Value, y: Value, deg: Value) -> Value | None:
    series = [_suitable(s, each, (1,), _DOUBLE, math.inf) for each in (x, y)] if deg == Static(1) else [None]
    if None in series:
        return None
    s.rounding.add("a line is fitted by its formula")
    return inline_prelude(s, _fitted_line, *filter(None, series))


def _fitted_line(x: Any, y: Any) -> Any:
    assert len(x) == len(y) > 1
    centre, level = x.mean(), y.mean()
    spread = ((x - centre) ** 2).sum()
    assert spread > 1e-8 * len(x) * centre * centre
    slope = ((x - centre) * (y - level)).sum() / spread
    assert np.isfinite(slope)
    return np.array([slope, level - slope * centre])


@defined_as(math.factorial, on=Number)
def _factorial(n: Any) -> Any:
    assert n >= 0
    return math.prod(range(1, n + 1))


@defined_as(math.comb, among=Number)
def _combinations(n: Any, k: Any) -> Any:
    assert min(n, k) >= 0
    ways = int(k <= n)
    for chosen in range(min(k, n - k)):
        ways = ways * (int(n) - chosen) // (chosen + 1)
    return ways


@defined_as(math.isclose, among=Number)
def _numbers_are_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y = float(a), float(b)
    assert min(rel_tol, abs_tol) >= 0
    tolerance = max(float(rel_tol) * max(abs(x), abs(y)), float(abs_tol))
    return x == y or (math.isfinite(x) and math.isfinite(y) and abs(x - y) <= tolerance)


@defined_as(math.dist)
def _distance(p: Any, q: Any) -> Any:
    distance = 0.0
    for x, y in zip(p, q, strict=True):
        distance = math.hypot(distance, float(x) - float(y))
    return distance


def _is_positive(x: Expr) -> Expr:
    return make.below(make.const(0, x.scalar), x)


def _logistic(x: Expr) -> Expr:
    one = make.const(1, FLOAT)
    return make.apply("divide", one, make.apply("add", one, make.apply("exp", make.apply("negative", x))))


def _normal_share(x: Expr) -> Expr:
    tail = make.apply("math.erfc", make.apply("multiply", x, make.const(-math.sqrt(0.5), FLOAT)))
    return make.apply("multiply", tail, make.const(0.5, FLOAT))


_SPECIAL: dict[str, Callable[[Expr], Expr]] = {
    "erf": partial(make.apply, "math.erf"),
    "erfc": partial(make.apply, "math.erfc"),
    "gamma": partial(make.apply, "math.gamma"),
    "gammaln": partial(make.apply, "math.lgamma"),
    "expit": _logistic,
    "ndtr": _normal_share,
}


@rule(OTHER_FUNCTION, on=Static)
def _special(s: Builder, function: Static, x: Value) -> Value | None:
    home, name = library_path(function.value) or ("", "")
    if home != "scipy.special" or name not in _SPECIAL or not (found := _suitable(s, x, (0, 1, 2), _DOUBLE, 5000)):
        return None
    operand = as_number(found) or found
    assert isinstance(operand, NdArray | Number)
    if name.startswith("gamma"):
        holds = everywhere(s, operand, _is_positive) if isinstance(operand, NdArray) else _is_positive(operand.expr)
        s.check(holds, f"`{name}` gets a number that is not positive")
    if isinstance(operand, NdArray):
        return mapped(s, [operand], lambda value: _SPECIAL[name](make.cast(value, FLOAT)))
    s.rounding.add(f"another version of {name}")
    return number(s.let(_SPECIAL[name](make.cast(operand.expr, FLOAT))))
