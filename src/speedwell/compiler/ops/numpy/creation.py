"""Making arrays, and asking them about themselves."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, product, times
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import COMPLEX, FLOAT, INT, SCALAR_NAMES, Scalar
from speedwell.compiler.ops.core.arithmetic import index_of, numbers
from speedwell.compiler.ops.core.arrays import (
    Index,
    Shape,
    allocate,
    as_array,
    axis_of,
    copy_of,
    elements_for,
    fill,
    one_of,
    operand,
    scalar_type,
    shape_of,
    sizes,
    with_axis,
)  # fmt: skip
from speedwell.compiler.ops.core.maths import reals, stored_as
from speedwell.compiler.ops.core.ufuncs import converted
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import NEW_LIST
from speedwell.compiler.stage.forms import is_contiguous
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.loops import at_least_zero, indexed, integer
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    Cell,
    GrowingList,
    Indexed,
    Kind,
    NdArray,
    Number,
    Slice,
    Static,
    Tuple,
    Value,
    as_number,
    number,
)


def _extents(s: Builder, shape: Value) -> Shape:
    extents = shape_of(s, shape)
    if not extents:
        s.refuse("a 0-D array is made")
    for extent in extents:
        s.require(make.at_most(0, extent), "an extent is negative")
    return extents


def _new(s: Builder, shape: Shape, of: Scalar, value: Value | None, order: tuple[int, ...] | None = None) -> NdArray:
    return s.build(shape, elements_for(s, value, of, shape), order) if value else allocate(s, shape, of, order)


def _filled(value: Value | None, s: Builder, shape: Value, dtype: Value = NONE, order: Value | None = None) -> Value:
    extents = _extents(s, shape)
    reverse = order is not None and s.static(order, "the memory order") == "F"
    return _new(s, extents, scalar_type(s, dtype), value, tuple(range(len(extents)))[:: -1 if reverse else 1])


def _filled_like(value: Value | None, s: Builder, a: Value, dtype: Value = NONE) -> Value | None:
    if as_number(a):
        return _as_array(s, value, apply(s, ".dtype", apply(s, np.asarray, a, dtype))) if value else None
    model = as_array(s, a)
    return _new(s, model.shape, model.scalar if dtype == NONE else scalar_type(s, dtype), value, model.order)


for _name, _value in (("zeros", Static(0)), ("ones", Static(1)), ("empty", None)):
    rule(getattr(np, _name))(partial(_filled, _value))
    rule(getattr(np, f"{_name}_like"))(partial(_filled_like, _value))
rule(np.ndarray)(lambda s, shape, dtype=NONE: _filled(None, s, shape, dtype))


@rule(np.full)
def _full(s: Builder, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    return _filled(
        fill_value, s, shape, Static(as_array(s, Tuple((fill_value,))).scalar.dtype) if dtype == NONE else dtype
    )


@rule(np.full_like)
def _full_like(s: Builder, a: Value, fill_value: Value, dtype: Value = NONE) -> Value | None:
    return _filled_like(fill_value, s, a, dtype)


@rule(".fill()", on=NdArray)
def _fill(s: Builder, array: NdArray, value: Value) -> Value | None:
    if not as_number(value):
        return None
    fill(s, array, elements_for(s, value, array.scalar, array.shape))
    return NONE


@rule(np.copyto, on=NdArray)
def _copy_to(s: Builder, dst: NdArray, src: Value) -> Value | None:
    same = isinstance(src, NdArray) and src.scalar == dst.scalar
    return apply(s, operator.setitem, dst, Static(...), src) if same else None


@rule(np.asarray, np.asanyarray)
def _as_array(s: Builder, a: Value, dtype: Value = NONE) -> Value | None:
    return _of_rank_zero(s, found, dtype, copies=False) if (found := as_number(a)) else as_array(s, a, dtype)


def _of_rank_zero(s: Builder, found: Number, dtype: Value, copies: bool) -> Value | None:
    if s.jitted or (dtype == NONE and len({kind.scalar for kind in found.kinds}) > 1):
        return None
    of = found.expr.scalar if dtype == NONE else scalar_type(s, dtype)
    borrowed = not copies and any(kind.borrowed and kind.scalar == of for kind in found.kinds)
    return number(s.let(stored_as(s, found, of)), Kind(of, zero_dimensional=True, borrowed=borrowed))


@rule(np.array, np.copy)
def _array(s: Builder, object: Value, dtype: Value = NONE, copy: Value | None = None) -> Value | None:
    if copy not in (None, Static(True)):
        return None
    if found := as_number(object):
        return _of_rank_zero(s, found, dtype, copies=True)
    array = as_array(s, object, dtype)
    return copy_of(s, array) if array is object else array


@rule(np.array)
def _array_of_rank(s: Builder, object: Value, dtype: Value = NONE, *, ndmin: Value) -> Value | None:
    rank = s.static(ndmin, "ndmin")
    made = _array(s, Tuple((object,)) if rank > 0 and as_number(object) else object, dtype)
    while isinstance(made, NdArray) and made.rank < rank:
        made = with_axis(made, 0)
    return made


def _converted_to(dtype: np.dtype[Any], s: Builder, values: Value) -> Value:
    return as_array(s, values, Static(dtype))


for _name in sorted(SCALAR_NAMES):
    rule(np.dtype(_name).type, on=(NdArray, Tuple, Cell, GrowingList))(partial(_converted_to, np.dtype(_name)))


@rule(".copy()", on=NdArray)
def _copy(s: Builder, array: NdArray, order: Value | None = None) -> Value | None:
    return copy_of(s, array, order=tuple(range(array.rank))) if order in (None, Static("C")) else None


@rule(np.ascontiguousarray, on=NdArray)
def _contiguous(s: Builder, a: NdArray) -> Value | None:
    return a if is_contiguous(s, a) else None


@rule(np.atleast_1d, on=NdArray)
def _at_least_1d(s: Builder, array: NdArray) -> Value:
    return array


@rule(np.arange)
def _arange(
    s: Builder, first: Value, last: Value | None = None, step: Value | None = None, dtype: Value = NONE
) -> Value | None:
    bounds = [*((first, last) if last else (Static(0), first)), step or Static(1)]
    found = numbers(*bounds)
    if not found or not all(bound.kind and bound.expr.type in (INT, FLOAT) for bound in found):
        return None
    if all(bound.expr.type == INT for bound in found):
        start, stride, length = found[0].expr, found[2].expr, indexed(s, apply(s, range, *bounds)).length
        of = INT if dtype == NONE else scalar_type(s, dtype)
        if of not in (INT, FLOAT):
            s.require(
                make.every([make.at_most(0, start), make.below(0, stride), make.below(found[1].expr, 2**24)]),
                "a range is long",
            )
        if of.dtype.itemsize < 4:
            return None
        return s.build((length,), lambda at: make.cast(plus(start, times(at[0], stride)), of))
    if dtype != NONE and scalar_type(s, dtype) != FLOAT:
        return None
    start, stop, stride = (make.cast(bound.expr, FLOAT) for bound in found)
    count = make.apply("ceil", make.apply("divide", make.apply("subtract", stop, start), stride))
    length = at_least_zero(s, s.let(converted(count, INT)))
    delta = s.let(make.apply("subtract", make.apply("add", start, stride), start))  # NumPy steps by this.
    return s.build(
        (length,), lambda at: make.apply("add", start, make.apply("multiply", make.cast(at[0], FLOAT), delta))
    )


@rule(np.arange)
def _arange_by_name(
    s: Builder, start: Value | None = None, stop: Value | None = None, step: Value | None = None, dtype: Value = NONE
) -> Value | None:
    return _arange(s, start or Static(0), stop, step, dtype) if stop else None


@rule(np.linspace)
def _linspace(
    s: Builder,
    start: Value,
    stop: Value,
    num: Value | None = None,
    endpoint: Value | None = None,
    retstep: Value | None = None,
    dtype: Value = NONE,
) -> Value | None:
    if scalar_type(s, dtype) != FLOAT or s.has_failed("linspace makes fewer than two points"):
        return None
    ends, count = reals(start, stop), index_of(s, num or Static(50))
    if not ends or any(bound.expr.type not in (INT, FLOAT) for bound in numbers(start, stop) or ()):
        return None
    closed = not endpoint or s.static(endpoint, "endpoint")
    s.require(make.at_most(2, count), "linspace makes fewer than two points")
    last = minus(count, 1)
    step = s.let(
        make.apply("divide", make.apply("subtract", ends[1], ends[0]), make.cast(last if closed else count, FLOAT))
    )

    def point(at: Index) -> Expr:
        value = make.apply("add", make.apply("multiply", make.cast(at[0], FLOAT), step), ends[0])
        return make.select(make.equal(at[0], last), ends[1], value) if closed else value

    points = s.build((count,), point)
    return Tuple((points, number(step))) if retstep and s.static(retstep, "retstep") else points


@rule(np.eye)
def _eye(s: Builder, N: Value, M: Value = NONE, k: Value | None = None, dtype: Value = NONE) -> Value:
    of, offset = scalar_type(s, dtype), index_of(s, k or Static(0))
    shape = _extents(s, Tuple((N, N if M == NONE else M)))
    return s.build(shape, lambda at: make.cast(make.equal(plus(at[0], offset), at[1]), of))


rule(np.identity)(lambda s, n, dtype=NONE: _eye(s, n, dtype=dtype))


def _grid_of(s: Builder, lines: list[NdArray], axes: list[int], sparse: bool) -> list[NdArray]:
    shape = tuple(lines[axes.index(axis)].shape[0] for axis in range(len(lines)))

    def spread(line: NdArray, axis: int) -> NdArray:
        own = tuple(extent if not sparse or at == axis else make.ONE for at, extent in enumerate(shape))
        return s.build(own, lambda at: line.at((at[axis],)))

    return list(map(spread, lines, axes))


@rule(np.meshgrid)
def _meshgrid(s: Builder, *xi: Value, indexing: Value | None = None, sparse: Value | None = None) -> Value | None:
    lines, axes = [as_array(s, line) for line in xi], list(range(len(xi)))
    if any(line.rank != 1 for line in lines):
        return None
    if len(axes) > 1 and (not indexing or s.static(indexing, "indexing") == "xy"):
        axes[:2] = 1, 0
    return Tuple(tuple(_grid_of(s, lines, axes, bool(sparse and s.static(sparse, "sparse")))))


def _stacked_grid(s: Builder, lines: list[NdArray]) -> NdArray:
    shape = (make.const(len(lines)), *(line.shape[0] for line in lines))
    return s.build(shape, lambda at: one_of(at[0], [line.at((at[k + 1],)) for k, line in enumerate(lines)]))


@rule(np.indices)
def _indices(s: Builder, dimensions: Value, *, sparse: Value | None = None) -> Value:
    lines = [s.build((extent,), lambda at: at[0]) for extent in _extents(s, dimensions)]
    if sparse and s.static(sparse, "sparse"):
        return Tuple(tuple(_grid_of(s, lines, list(range(len(lines))), True)))
    return _stacked_grid(s, lines)


def _grid_line(start: Any, stop: Any, step: Any) -> Any:
    """An imaginary step is a number of points, the last of which is `stop`."""
    if isinstance(step, complex):
        count = int(abs(step))
        assert count > 1
        return np.arange(count) * (float(stop - start) / (count - 1)) + start
    count = math.ceil((stop - start) / step)
    assert count >= 0
    return np.arange(count) * float(step) + start


@rule(operator.getitem, on=Static)
def _grid(s: Builder, maker: Static, key: Value) -> Value | None:
    if (maker.value is not np.mgrid and maker.value is not np.ogrid) or not isinstance(key, Tuple):
        return None
    pieces = [piece for piece in key.items if isinstance(piece, Slice)]
    bounds = [
        numbers(Static(0) if p.start == NONE else p.start, p.stop, Static(1) if p.step == NONE else p.step) or []
        for p in pieces
    ]
    if len(pieces) < len(key.items) or not all(bounds):
        return None
    if all(bound.expr.type == INT for each in bounds for bound in each):
        lines = [as_array(s, apply(s, np.arange, *(integer(index_of(s, bound)) for bound in each))) for each in bounds]
    elif all(bound.kind and bound.expr.type in (INT, FLOAT, COMPLEX) for each in bounds for bound in each):
        lines = [as_array(s, inline_prelude(s, _grid_line, *each)) for each in bounds]
    else:
        return None
    return (
        _stacked_grid(s, lines)
        if maker.value is np.mgrid
        else Tuple(tuple(_grid_of(s, lines, list(range(len(lines))), True)))
    )


@rule(".shape", on=NdArray)
@rule(np.shape)
def _shape(s: Builder, a: Value) -> Value:
    found = operand(s, a)
    return sizes(tuple(map(s.ranges.normal, found.shape)) if isinstance(found, NdArray) else ())


@rule(".ndim", on=NdArray)
@rule(np.ndim)
def _rank(s: Builder, a: Value) -> Value:
    return Static(getattr(operand(s, a), "rank", 0))


@rule(".size", on=NdArray)
@rule(np.size)
def _size(s: Builder, a: Value, axis: Value = NONE) -> Value:
    shape = getattr(operand(s, a), "shape", ())
    return integer(s.ranges.normal(product(shape) if axis == NONE else shape[axis_of(s, axis, len(shape))]))


@rule(".dtype", on=(NdArray, Number))
def _dtype(s: Builder, value: NdArray | Number) -> Value | None:
    if isinstance(value, NdArray):
        return Static(value.scalar.dtype)
    return Static(value.kind.scalar.dtype) if value.kind and not value.kind.weak else None


@rule(".tolist()", on=NdArray)
def _to_list(s: Builder, array: NdArray) -> Value:
    convert = ".tolist()" if array.rank > 1 else ".item()"
    walk = indexed(s, array)
    return apply(s, NEW_LIST, Indexed(walk.length, lambda at: apply(s, convert, walk.item(at))))
