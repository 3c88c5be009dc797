"""Rearranging arrays. Each operation is a view, or a new array that reads the old through an index map."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, product, times
from speedwell.compiler.ir.nodes import Expr, Reshape, Stride
from speedwell.compiler.ir.types import BOOL, Array
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import (
    Index,
    Shape,
    as_array,
    axes_of,
    axis_of,
    broadcast,
    copy_of,
    narrowed,
    replaced,
    row_of,
    shape_of,
    sizes,
    with_axis,
    with_doubtful_layout,
)  # fmt: skip
from speedwell.compiler.ops.core.indexing import unravelled
from speedwell.compiler.ops.core.maths import stored_as
from speedwell.compiler.ops.numpy.joining import concatenated, raised
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import is_contiguous, materialised
from speedwell.compiler.stage.loops import at_least_zero, items_of
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import NONE, Demand, NdArray, Static, Tuple, Value, as_number, whole

_FIRST, _LAST = Static(0), Static(-1)
_CHECK_COPIES: Demand = ("check", "that flattening an array copies it")


@rule(np.transpose, ".transpose()", ".T", on=NdArray)
def _transpose(s: Builder, array: NdArray, *given: Value, axes: Value = NONE) -> Value:
    wanted = Tuple(given) if len(given) > 1 else given[0] if given else axes
    order = axes_of(s, wanted, array.rank)[:: -1 if wanted == NONE else 1]
    return array.transposed(order) if len(order) == array.rank else s.give_up("the axes do not match the array")


@rule(np.swapaxes, ".swapaxes()", on=NdArray)
def _swap_axes(s: Builder, array: NdArray, axis1: Value, axis2: Value) -> Value:
    first, second = axis_of(s, axis1, array.rank), axis_of(s, axis2, array.rank)
    return array.transposed(replaced(replaced(range(array.rank), first, second), second, first))


@rule(np.moveaxis, on=NdArray)
def _move_axis(s: Builder, array: NdArray, source: Value, destination: Value) -> Value:
    order = list(range(array.rank))
    order.insert(axis_of(s, destination, array.rank), order.pop(axis_of(s, source, array.rank)))
    return array.transposed(tuple(order))


@rule(np.expand_dims, on=NdArray)
def _expand(s: Builder, a: NdArray, axis: Value) -> Value:
    return with_axis(a, axis_of(s, axis, a.rank + 1))


@rule(np.squeeze, ".squeeze()", on=NdArray)
def _squeeze(s: Builder, a: NdArray, axis: Value = NONE) -> Value | None:
    for at in sorted(axes_of(s, axis, a.rank), reverse=True):
        is_one = make.equal(a.shape[at], 1)
        if axis != NONE:
            s.require(is_one, "a squeezed axis is longer than 1")
        if axis != NONE or s.fixed(is_one, "whether an extent is 1"):
            a = row_of(a, make.ZERO, at)
    return a if a.rank else None


@rule(np.broadcast_to, on=NdArray)
def _broadcast_to(s: Builder, array: NdArray, shape: Value) -> Value:
    made = copy_of(s, broadcast(s, array, shape_of(s, shape)))
    s.copies.views.append((made.base, array.base))
    return made


@rule(np.flip, on=NdArray)
def _flip(s: Builder, m: NdArray, axis: Value = NONE) -> Value:
    for at in axes_of(s, axis, m.rank):
        m = narrowed(m, at, minus(m.shape[at], 1), m.shape[at], -1)
    return m


rule(np.flipud, on=NdArray)(lambda s, m: _flip(s, m, Static(0)))
rule(np.fliplr, on=NdArray)(lambda s, m: _flip(s, m, Static(1)))


def _resolved(s: Builder, array: NdArray, shape: Shape) -> Shape:
    size = s.ranges.normal(product(array.shape))
    if make.const(-1) in shape:
        at = shape.index(make.const(-1))
        left, known = list(map(s.ranges.normal, array.shape)), []
        for extent in (*shape[:at], *shape[at + 1 :]):
            s.require(make.below(0, extent), "an extent is not positive")
            left.remove(extent) if extent in left else known.append(extent)
        shape = replaced(shape, at, s.ranges.normal(make.apply("floor_divide", product(left), product(known))))
    for extent in shape:
        s.require(make.at_most(0, extent), "an extent is negative")
    s.require(make.equal(product(shape), size), "a reshape changes the size")
    return shape


@rule(np.reshape, ".reshape()", on=NdArray)
def reshape(s: Builder, array: NdArray, *extents: Value) -> Value | None:
    shape = _resolved(s, array, shape_of(s, extents[0] if len(extents) == 1 else Tuple(extents)))
    long_axes = [[at for at, e in enumerate(each) if s.ranges.normal(e) != make.ONE] for each in (array.shape, shape)]
    if not shape:
        return None
    if [s.ranges.normal(array.shape[at]) for at in long_axes[0]] == [s.ranges.normal(shape[at]) for at in long_axes[1]]:
        moved = dict(zip(*long_axes, strict=True))
        picks = (
            (replace(pick, axis=moved[pick.axis]) if pick.axis in moved else pick.start)
            if isinstance(pick, Stride)
            else pick
            for pick in array.picks
        )
        return NdArray(array.base, tuple(picks), shape, array.base_shape)
    if is_contiguous(s, array):
        return whole(s.bind(Reshape(materialised(s, array), shape)), shape)
    return _reshaped_copy(s, array, shape, maybe_view=True)


def _has_gaps(rows: NdArray) -> Expr:
    """Whether no one stride walks all the elements, so that NumPy has to copy them to flatten them."""
    strides = {
        pick.axis: times(product(rows.base_shape[at + 1 :]), pick.step)
        for at, pick in enumerate(rows.picks)
        if isinstance(pick, Stride)
    }
    if len(strides) < 2:
        return make.FALSE
    uneven = make.negate(make.equal(strides[0], times(strides[1], rows.shape[1])))
    return make.every([uneven, *(make.below(1, extent) for extent in rows.shape)])


def _reshaped_copy(s: Builder, array: NdArray, shape: Shape, maybe_view: bool) -> NdArray:
    copy = copy_of(s, array, order=tuple(range(array.rank)))
    assert isinstance(array.base.type, Array)
    can_tell = array.rank == 2 and array.base.type.contiguous and all(extent == make.ONE for extent in shape[1:])
    if maybe_view and can_tell and _CHECK_COPIES in s.demands:
        s.require(_has_gaps(array), "a flattened array is a view")
    elif maybe_view:
        s.copies.views.append((copy.base, array.base))
        s.copies.true_views += [_CHECK_COPIES] * can_tell
    made = copy if copy.rank == len(shape) == 1 else whole(s.bind(Reshape(copy.base, shape)), shape)
    return with_doubtful_layout(s, made, maybe_view and array.order != copy.order and len(shape) >= array.rank)


@rule(np.ravel, ".ravel()")
def _ravel(s: Builder, a: Value) -> Value | None:
    if as_number(a):
        return as_array(s, Tuple((a,)))
    array = as_array(s, a)
    flat = (s.ranges.normal(product(array.shape)),)
    return reshape(s, array, _LAST) if is_contiguous(s, array) else _reshaped_copy(s, array, flat, maybe_view=True)


@rule(".flatten()", on=NdArray)
def _flatten(s: Builder, array: NdArray) -> Value:
    return _reshaped_copy(s, array, (s.ranges.normal(product(array.shape)),), maybe_view=False)


def _remapped(s: Builder, array: NdArray, axis: int, extent: Expr, position: Callable[[Expr], Expr]) -> NdArray:
    shape = replaced(array.shape, axis, extent)
    return s.build(shape, lambda at: array.at(replaced(at, axis, position(at[axis]))), array.order)


@rule(np.roll)
def _roll(s: Builder, a: Value, shift: Value, axis: Value = NONE) -> Value | None:
    array = as_array(s, a)
    if axis == NONE and array.rank > 1:
        flat = _roll(s, _flatten(s, array), shift)
        return flat and apply(s, np.reshape, flat, sizes(array.shape))
    shifts, axes = ([v] if as_number(v) else items_of(s, v) for v in (shift, _FIRST if axis == NONE else axis))
    shifts, axes = (each * max(len(shifts), len(axes)) if len(each) == 1 else each for each in (shifts, axes))
    for amount, along in zip(shifts, axes, strict=False):
        at, by = axis_of(s, along, array.rank), s.ranges.normal(index_of(s, amount, "a shift"))
        extent = array.shape[at]
        if not s.assume(make.every([make.at_most(by, extent), make.at_most(minus(0, extent), by)])):
            by = s.let(make.apply("remainder", by, make.apply("maximum", extent, 1)))
        array = _remapped(
            s, array, at, extent, partial(lambda k, by, n: make.apply("wrap", minus(k, by), n), by=by, n=extent)
        )
    return array if len(shifts) == len(axes) else None


def _padded(s: Builder, array: NdArray, axis: int, before: Expr, after: Expr, mode: str, filler: Expr) -> NdArray:
    extent = array.shape[axis]
    reach = {"constant": None, "edge": None, "wrap": extent, "symmetric": extent, "reflect": minus(extent, 1)}[mode]
    for width in (before, after):
        s.require(make.every([make.at_most(0, width), make.at_most(width, reach or width)]), "a pad is too wide")
    s.require(make.below(0, extent), "an empty array is padded")

    def element(at: Index) -> Expr:
        k = minus(at[axis], before)
        low, high, shift = make.below(k, 0), make.at_most(extent, k), int(mode == "symmetric")
        if mode == "constant":
            return make.select(make.some([low, high]), filler, array.at(replaced(at, axis, k)))
        outside = {
            "edge": (make.ZERO, minus(extent, 1)),
            "wrap": (plus(k, extent), minus(k, extent)),
        }.get(mode, (minus(-shift, k), minus(plus(extent, extent, shift - 2), k)))
        return array.at(replaced(at, axis, make.select(low, outside[0], make.select(high, outside[1], k))))

    fortran = (
        array.rank > 1
        and array.order == tuple(range(array.rank))[::-1]
        and is_contiguous(s, array.transposed(array.order))
    )
    return s.build(replaced(array.shape, axis, plus(extent, before, after)), element, array.order if fortran else None)


@rule(np.pad)
def _pad(
    s: Builder, array: Value, pad_width: Value, mode: Value | None = None, constant_values: Value = _FIRST
) -> Value | None:
    padded, how, filler = (
        as_array(s, array),
        s.static(mode, "the mode") if mode else "constant",
        as_number(constant_values),
    )
    if how not in ("constant", "edge", "wrap", "reflect", "symmetric") or not filler:
        return None
    rows = [pad_width] if as_number(pad_width) else items_of(s, pad_width)
    pairs = [rows] if as_number(rows[0]) else [items_of(s, row) for row in rows]
    pairs *= padded.rank if len(pairs) == 1 else 1
    if len(pairs) != padded.rank or any(len(pair) not in (1, 2) for pair in pairs):
        return None
    value = s.let(stored_as(s, filler, padded.scalar))
    for axis, pair in enumerate(pairs):
        padded = _padded(s, padded, axis, index_of(s, pair[0]), index_of(s, pair[-1]), how, value)
    return padded


@rule(np.diff)
def _diff(
    s: Builder, a: Value, n: Value | None = None, axis: Value = _LAST, prepend: Value = NONE, append: Value = NONE
) -> Value | None:
    array = as_array(s, a)
    if (prepend, append) != (NONE, NONE):
        if array.rank > 1 or n:
            return None
        array = concatenated(s, [raised(s, part, 1) for part in (prepend, array, append) if part != NONE], 0)
    at = axis_of(s, axis, array.rank)
    for _ in range(s.static(n, "the order of a difference") if n else 1):
        length = at_least_zero(s, minus(array.shape[at], 1))
        later, earlier = (narrowed(array, at, start, length) for start in (make.ONE, make.ZERO))
        array = as_array(s, apply(s, np.not_equal if array.scalar == BOOL else np.subtract, later, earlier))
    return array


@rule(np.tile)
def _tile(s: Builder, a: Value, reps: Value) -> Value:
    counts = shape_of(s, reps)
    array = raised(s, a, len(counts))
    counts = (make.ONE,) * (array.rank - len(counts)) + counts
    for count in counts:
        s.require(make.at_most(0, count), "a count is negative")

    def source(at: Expr, count: Expr, extent: Expr) -> Expr:
        return at if count == make.ONE else make.ZERO if extent == make.ONE else make.apply("remainder", at, extent)

    return s.build(
        tuple(map(times, array.shape, counts)), lambda at: array.at(tuple(map(source, at, counts, array.shape)))
    )


@rule(np.repeat, ".repeat()")
def _repeat(s: Builder, a: Value, repeats: Value, axis: Value = NONE) -> Value | None:
    if not as_number(repeats):
        return None
    array, count = raised(s, a, 1), index_of(s, repeats)
    s.require(make.below(0, count), "a count is not positive")
    if axis == NONE:
        size = product(array.shape)
        return s.build(
            (times(size, count),),
            lambda at: array.at(unravelled(make.apply("floor_divide", at[0], count), array.shape)),
        )
    along = axis_of(s, axis, array.rank)
    shape = replaced(array.shape, along, times(array.shape[along], count))
    return s.build(shape, lambda at: array.at(replaced(at, along, make.apply("floor_divide", at[along], count))))


@rule(np.diag)
def _diagonal(s: Builder, v: Value) -> Value | None:
    array = as_array(s, v)
    if array.rank == 1:
        zero = make.const(0, array.scalar)
        return s.build(array.shape * 2, lambda at: make.select(make.equal(*at), array.at(at[:1]), zero))
    made = diagonal_of(s, array) if array.rank == 2 else None
    s.copies.views.extend([(made.base, array.base)] if made else [])
    return made


def diagonal_of(s: Builder, matrix: NdArray) -> NdArray:
    rows, columns = matrix.shape
    return s.build(
        (rows if s.assume(make.at_most(rows, columns)) else make.apply("minimum", rows, columns),),
        lambda at: matrix.at(at * 2),
    )


def _triangle(compare: str, s: Builder, m: Value, k: Value = _FIRST) -> Value | None:
    array, offset = as_array(s, m), index_of(s, k)
    zero = make.const(0, array.scalar)

    def kept(at: Index) -> Expr:
        return make.apply(compare, plus(at[-2], offset), at[-1])

    return s.build(array.shape, lambda at: make.select(kept(at), array.at(at), zero)) if array.rank > 1 else None


rule(np.triu)(partial(_triangle, "less_equal"))
rule(np.tril)(partial(_triangle, "greater_equal"))
