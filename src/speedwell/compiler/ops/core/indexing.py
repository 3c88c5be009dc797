"""Subscripts of arrays: elements, slices, masks, gathers and scatters."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import linear, minus, plus, product
from speedwell.compiler.ir.nodes import Const, Expr, Fill, Map
from speedwell.compiler.ir.types import BOOL, INT, Array
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.core.arrays import (
    ArrayWrites,
    Index,
    Masked,
    Shape,
    as_array,
    broadcast,
    broadcast_shape,
    copy_of,
    elements_for,
    fill,
    layout_of,
    narrowed,
    note_write,
    require_same_shape,
    row_of,
    store,
    with_axis,
)  # fmt: skip
from speedwell.compiler.ops.core.elementwise import everywhere
from speedwell.compiler.ops.core.maths import result
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import materialised
from speedwell.compiler.stage.loops import at_least_zero, integer
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    GrowingList,
    Indexed,
    NdArray,
    Number,
    Slice,
    Static,
    Tuple,
    Value,
    as_number,
    number,
    whole,
)  # fmt: skip

_ALL = Slice(NONE, NONE, NONE)


@dataclass
class KnownPositions:
    """The arrays of positions that are certain to lie below an extent, so that a gather needs no check."""

    extents: dict[NdArray, Expr] = field(default_factory=dict)


def sliced(s: Builder, piece: Slice, extent: Expr) -> tuple[Expr, Expr, int]:
    """A slice's start, length and step, as `slice.indices` has them."""
    step = 1 if piece.step == NONE else s.fixed(index_of(s, piece.step), "the step of a slice")
    if not step:
        s.give_up("a slice has a step of zero")
    low, high = (make.ZERO, extent) if step > 0 else (make.const(-1), minus(extent, 1))

    def end(bound: Value, default: Expr) -> Expr:
        if bound == NONE:
            return default
        at = s.ranges.normal(index_of(s, bound, "the end of a slice"))
        if s.assume(make.at_most(0, at)):
            may_overshoot = bound is piece.stop and isinstance(piece.start, Number) and _ends_a_chunk(s, at)
            fits = s.ranges.holds(make.at_most(at, high), guarding=not may_overshoot)
            return at if fits else s.ranges.normal(make.apply("minimum", at, high))
        back = plus(at, extent)
        if s.assume(make.below(at, 0)):
            return back if s.assume(make.at_most(low, back)) else s.ranges.normal(make.apply("maximum", back, low))
        clipped = make.select(make.below(at, 0), make.apply("maximum", back, low), make.apply("minimum", at, high))
        return s.let(clipped)

    start, stop = (
        (end(piece.start, low), end(piece.stop, high)) if step > 0 else (end(piece.start, high), end(piece.stop, low))
    )
    distance = minus(stop, start) if step > 0 else minus(start, stop)
    return start, at_least_zero(s, make.apply("floor_divide", plus(distance, abs(step) - 1), abs(step))), step


def _ends_a_chunk(s: Builder, stop: Expr) -> bool:
    """As in `x[first:first + size]` or `x[k * size:(k + 1) * size]`. That the last chunk was full is mere chance."""
    is_strided = any(isinstance(atom, Map) and atom.op == "multiply" for atom in linear(stop).terms)
    return is_strided or (s.ranges.is_input(stop) and not isinstance(stop, Const))


@dataclass(frozen=True)
class Gather:
    """Advanced indexing: for each index of the result, the index into `source`."""

    source: NdArray
    shape: Shape
    order: tuple[int, ...]
    index: Callable[[Index], Index]


def _keys(s: Builder, array: NdArray, key: Value) -> list[Value]:
    """One key for each axis and each new axis, with masks turned into positions."""
    parts = list(key.items) if isinstance(key, Tuple) and not key.is_list else [key]
    parts = [p if isinstance(p, Static | Slice) or as_number(p.ready(s)) else _converted_key(s, p) for p in parts]
    width = sum(p.rank if isinstance(p, NdArray) and p.scalar == BOOL else p not in (NONE, Static(...)) for p in parts)
    if width > array.rank or parts.count(Static(...)) > 1:
        s.give_up("an array has too many indices")
    keys: list[Value] = []
    for part in parts if Static(...) in parts else [*parts, Static(...)]:
        axis = sum(each != NONE for each in keys)
        if isinstance(part, NdArray) and part.scalar == BOOL:
            require_same_shape(s, array.shape[axis : axis + part.rank], part.shape)
            keys += _nonzero(s, part).items
        else:
            keys += [_ALL] * (array.rank - width) if part == Static(...) else [part]
    return keys


def _converted_key(s: Builder, value: Value) -> Value:
    return attempt(s, operator.index, value) or _index_array(s, value)


def _index_array(s: Builder, value: Value) -> NdArray:
    found = contents(s, value)
    may_be_empty = isinstance(value, GrowingList) and layout_of(s, value.item_form) == ([INT], 0)
    array = as_array(s, value, Static(np.int64) if may_be_empty or (found and not found.items) else NONE)
    if array.scalar.is_inexact or array.scalar.name == "uint64":
        s.refuse(f"an index is an array of {array.scalar.name}")
    return array


def _select(s: Builder, array: NdArray, key: Value) -> NdArray | Gather:
    """A view of rank 0 stands for one element."""
    keys = _keys(s, array, key)
    advanced = [at for at, part in enumerate(keys) if part != NONE and not isinstance(part, Slice)]
    lookups: dict[int, NdArray] = {}
    axis, place = 0, None
    for at, part in enumerate(keys):
        place = axis if advanced and at == advanced[0] else place
        if part == NONE:
            array = with_axis(array, axis)
        elif isinstance(part, Slice):
            array = narrowed(array, axis, *sliced(s, part, array.shape[axis]))
        elif isinstance(part, NdArray):
            lookups[axis] = part
        else:
            if (found := as_number(part.ready(s))) and any(kind.scalar == BOOL for kind in found.kinds):
                s.refuse("an index is a truth value")
            array = row_of(array, position_in(s, index_of(s, part), array.shape[axis]), axis)
            continue
        axis += 1
    if not lookups:
        return array
    together = advanced == list(range(advanced[0], advanced[-1] + 1))
    if together and isinstance(key, Tuple) and Static(...) in key.items[1:-1] and len(advanced) > 1:
        s.refuse("an ellipsis stands among array indices")
    return _gather(s, array, lookups, place or 0 if together else 0)


def _gather(s: Builder, array: NdArray, lookups: dict[int, NdArray], place: int) -> Gather:
    points = broadcast_shape(s, [lookup.shape for lookup in lookups.values()])
    positions: dict[int, Callable[[Index], Expr]] = {}
    for axis, lookup in lookups.items():
        extent, spread = array.shape[axis], broadcast(s, lookup, points)
        if s.notes(KnownPositions).extents.get(lookup) == s.ranges.normal(extent):
            positions[axis] = spread.at
            continue

        def within(index: Expr, extent: Expr = extent) -> Expr:
            index = make.cast(index, INT)
            return make.apply("bitwise_and", make.at_most(minus(0, extent), index), make.below(index, extent))

        s.check(everywhere(s, lookup, within), "an index is out of range")
        positions[axis] = partial(
            lambda at, of, n: make.apply("wrap", make.cast(of.at(at), INT), n), of=spread, n=extent
        )
    rest = [axis for axis in range(array.rank) if axis not in lookups]
    shape = [array.shape[axis] for axis in rest]
    shape[place:place] = points
    new_axes = list(range(place, place + len(points)))
    old_axes = [axis for axis in range(len(shape)) if axis not in new_axes]

    def index(at: Index) -> Index:
        point = tuple(at[axis] for axis in new_axes)
        return tuple(positions[a](point) if a in lookups else at[old_axes[rest.index(a)]] for a in range(array.rank))

    order = (*new_axes, *(old_axes[rest.index(axis)] for axis in array.order if axis in rest))
    return Gather(array, tuple(shape), order, index)


def _mask_key(s: Builder, mask: NdArray) -> object:
    return mask, s.notes(ArrayWrites).latest


def _is_full_mask(array: NdArray, key: Value) -> bool:
    return isinstance(key, NdArray) and key.scalar == BOOL and key.rank == array.rank


@rule(operator.getitem, on=NdArray)
def _get(s: Builder, array: NdArray, key: Value) -> Value:
    if isinstance(key, NdArray) and _is_full_mask(array, key):
        require_same_shape(s, array.shape, key.shape)
        return Masked(copy_of(s, array), copy_of(s, key), _mask_key(s, key))
    found = _select(s, array, key)
    if isinstance(found, Gather):
        return s.build(found.shape, lambda at: found.source.at(found.index(at)), found.order)
    if not found.rank and isinstance(key, Tuple) and Static(...) in key.items:
        s.refuse("a subscript gives a 0-D array")
    return found if found.rank else result(s, found.at(()))


@rule(operator.setitem, on=NdArray, raw=True)
def _set_under_mask(s: Builder, array: NdArray, key: Value, value: Value) -> Value | None:
    if not isinstance(key, NdArray) or not _is_full_mask(array, key):
        return None
    if isinstance(value, Masked) and value.key == _mask_key(s, key):
        value = value.array
    elif not as_number(value):
        return None
    require_same_shape(s, array.shape, key.shape)
    fill(s, array, elements_for(s, value, array.scalar, array.shape), key.at)
    return NONE


@rule(operator.setitem, on=NdArray)
def _set(s: Builder, array: NdArray, key: Value, value: Value) -> Value:
    found = _select(s, array, key)
    if isinstance(found, Gather):
        element, axes = elements_for(s, value, array.scalar, found.shape), s.axes(found.shape)
        at = tuple(axis.var for axis in axes)
        note_write(s, array)
        s.emit(Fill(array.base, axes, found.source.position(found.index(at)), element(at), make.TRUE, scatter=True))
    elif not found.rank:
        store(s, found, (), value)
    elif not _same_view(s, found, value):  # `a[i] += b` ends by storing a view in itself.
        if isinstance(value, NdArray) and found.rank == value.rank == 1:
            _refuse_unbuffered_overlap(s, found, value)
        fill(s, found, elements_for(s, value, array.scalar, found.shape))
    return NONE


def _refuse_unbuffered_overlap(s: Builder, target: NdArray, source: NdArray) -> None:
    """NumPy copies between overlapping 1-D views without a buffer, so with unequal steps it reads its own writes."""
    steps = [[getattr(pick, "step", 0) for pick in view.picks] for view in (target, source)]
    if target.base == source.base and target.base.type == Array(target.scalar, 1) and steps[0][0] * steps[1][0] > 0:
        if steps[0] != steps[1]:
            s.refuse("a view is assigned to an overlapping one with another step")


def _same_view(s: Builder, view: NdArray, other: Value) -> bool:
    if not isinstance(other, NdArray) or (other.base, other.rank) != (view.base, view.rank):
        return False
    at = tuple(axis.var for axis in s.axes(view.shape))
    mine, theirs = (tuple(map(s.ranges.normal, (*each.position(at), *each.shape))) for each in (view, other))
    return mine == theirs


@rule(iter, on=NdArray)
def _rows(s: Builder, array: NdArray) -> Value:
    return Indexed(array.shape[0], lambda at: row_of(array, at) if array.rank > 1 else result(s, array.at((at,))))


@rule(len, on=NdArray)
def _length(s: Builder, array: NdArray) -> Value:
    return integer(s.ranges.normal(array.shape[0]))


def _only_element(key: object, s: Builder, array: NdArray) -> Value:
    s.check(make.equal(product(array.shape), 1), "an array of several elements is used as one value")
    return apply(s, key, number(s.let(array.at((make.ZERO,) * array.rank))))


for _key in (bool, ".item()"):
    rule(_key, on=NdArray)(partial(_only_element, _key))


def unravelled(position: Expr, shape: Shape) -> Index:
    index = []
    for axis, extent in enumerate(shape):
        part = make.apply("floor_divide", position, product(shape[axis + 1 :]))
        index.append(make.apply("remainder", part, extent) if axis else part)
    return tuple(index)


@rule(np.flatnonzero)
def _flat_nonzero(s: Builder, a: Value) -> NdArray:
    array = as_array(s, a)
    mask = materialised(s, s.build(array.shape, lambda at: make.cast(array.at(at), BOOL)))
    return whole(s.bind(make.call("true_positions", mask, of=Array(INT, 1))))


@rule(np.nonzero, np.where, ".nonzero()")
def _nonzero_for_user(s: Builder, a: Value) -> Value:
    positions = _nonzero(s, as_array(s, a))
    s.notes(KnownPositions).extents = {}  # The user's code could write to them.
    return positions


def _nonzero(s: Builder, mask: NdArray) -> Tuple:
    flat = _flat_nonzero(s, mask)

    def along(axis: int) -> NdArray:
        positions = s.build(flat.shape, lambda at: unravelled(flat.at(at), mask.shape)[axis])
        s.notes(KnownPositions).extents[positions] = s.ranges.normal(mask.shape[axis])
        return positions

    return Tuple(tuple(map(along, range(mask.rank))))


@rule(np.unravel_index)
def _unravel(s: Builder, indices: Value, shape: Value) -> Value | None:
    found = contents(s, shape)
    if not as_number(indices) or not found:
        return None
    extents, position = tuple(index_of(s, extent) for extent in found.items), index_of(s, indices)
    s.check(make.every([make.at_most(0, position), make.below(position, product(extents))]), "an index is out of range")
    return Tuple(tuple(result(s, part) for part in unravelled(position, extents)))


@rule(np.take, ".take()")
def _take(s: Builder, a: Value, indices: Value, axis: Value = NONE) -> Value | None:
    array = as_array(s, a if axis != NONE else apply(s, np.ravel, a))
    if not as_number(indices) and as_array(s, indices).scalar == BOOL:
        return None
    leading = (_ALL,) * (0 if axis == NONE else s.static(axis, "an axis") % array.rank)
    taken = _get(s, array, Tuple((*leading, indices)))
    return copy_of(s, taken, order=tuple(range(taken.rank))) if isinstance(taken, NdArray) else taken


@rule(operator.getitem, on=Static)
def _index_expression(s: Builder, maker: Static, key: Value) -> Value | None:
    if maker.value is np.index_exp and not isinstance(key, Tuple):
        return Tuple((key,))
    if maker.value is np.s_ or maker.value is np.index_exp:
        return key
    if not isinstance(maker.value, str) or isinstance(key, Number):
        return None
    return Static(maker.value[s.static(key, "a position in a string")])
