"""What the array rules share: conversion to an array, broadcasting, axes, and storing into a view."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from speedwell.compiler.analysis.sizes import LARGE_ARRAY, estimate
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Alloc, Const, Expr, Fill, Store, Stride, Var
from speedwell.compiler.ir.types import BOOL, FLOAT, SCALAR_NAMES, Array, Scalar
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.maths import stored_as
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.core.ufuncs import converted, real_part
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import Target, branch, jump, labelled
from speedwell.compiler.stage.evaluate import truth
from speedwell.compiler.stage.forms import ArrayForm, EitherForm, ListForm, MaybeForm, NumberForm, TupleForm
from speedwell.compiler.stage.loops import each, indexed, integer, items_of
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    Form,
    GrowingList,
    NdArray,
    Number,
    Range,
    Static,
    Tuple,
    Value,
    as_number,
    number,
    whole,
)  # fmt: skip

Shape = tuple[Expr, ...]
Index = tuple[Expr, ...]

TO_ARRAY = "conversion to an array"
"""Its rules get a sequence that is no array, and the `Static` dtype wanted or `NONE`. They make a new array."""
OTHER_DTYPE = "a list is empty, or numbers that may be floats are all integers, so their array has another dtype"
_NO_BROADCAST = "shapes do not broadcast"


@dataclass
class ArrayWrites:
    latest: int = 0
    """Changes with each store that may change a mask, after which equal masks no longer pick the same elements."""


@dataclass(frozen=True)
class Masked(Value):
    """`array[mask]`, left in place. Element-wise work, a reduction or a store under the same mask never compacts it."""

    array: NdArray
    mask: NdArray
    key: object
    """Equal for two selections by the same mask with the same contents."""

    def kept(self, s: Builder) -> Value:
        return apply(s, operator.getitem, self.array, Tuple((self.mask,)))

    def describe(self) -> str:
        return "a masked selection"


def scalar_type(s: Builder, dtype: Value) -> Scalar:
    found = np.dtype(s.static(dtype, "a dtype"))
    if found.name not in SCALAR_NAMES or not found.isnative:
        s.refuse(f"arrays of {found} have no compiled form")
    return Scalar(found.name)


def shape_of(s: Builder, value: Value) -> Shape:
    """A shape argument, which may hold -1."""
    parts = [value] if as_number(value.ready(s)) else items_of(s, value)
    return tuple(s.ranges.normal(index_of(s, part, "an extent")) for part in parts)


def axis_of(s: Builder, value: Value | int, rank: int) -> int:
    axis = int(s.static(value, "an axis")) if isinstance(value, Value) else value
    if not -rank <= axis < rank:
        s.give_up("an axis is out of range")
    return axis % rank


def axes_of(s: Builder, value: Value, rank: int) -> tuple[int, ...]:
    if value == NONE:
        return tuple(range(rank))
    axes = tuple(axis_of(s, part, rank) for part in ([value] if as_number(value) else items_of(s, value)))
    return axes if len(set(axes)) == len(axes) else s.give_up("an axis is repeated")


def replaced(parts: Sequence[Any], at: int, part: Any) -> tuple[Any, ...]:
    return (*parts[:at], part, *parts[at + 1 :])


def allocate(s: Builder, shape: Shape, of: Scalar, order: tuple[int, ...] | None = None) -> NdArray:
    stored = tuple(s.ranges.normal(shape[axis]) for axis in order or range(len(shape)))
    large = prod(estimate(extent, s.ranges) for extent in stored) >= LARGE_ARRAY
    return whole(s.bind(Alloc(stored, large, of=Array(of, len(shape)))), stored, order)


def copy_of(s: Builder, array: NdArray, to: Scalar | None = None, order: tuple[int, ...] | None = None) -> NdArray:
    return s.build(array.shape, lambda at: converted(array.at(at), to or array.scalar), order or array.order)


def as_array(s: Builder, value: Value, dtype: Value = NONE) -> NdArray:
    """As `np.asarray`, for anything but a number."""
    value = value.ready(s)
    if isinstance(value, NdArray):
        to = value.scalar if dtype == NONE else scalar_type(s, dtype)
        return value if to == value.scalar else copy_of(s, value, to)
    found = attempt(s, TO_ARRAY, value, dtype)
    if not isinstance(found, NdArray):
        s.refuse(f"{value.describe()} is used as an array")
    return found


def operand(s: Builder, value: Value) -> NdArray | Number:
    return as_number(value.ready(s)) or as_array(s, value)


def common_type(s: Builder, parts: Sequence[NdArray | Number], weak: bool) -> Scalar:
    """NumPy's type for values put together. Python numbers give way only if `weak`."""

    def of(part: NdArray | Number, narrowest: bool) -> Any:
        if isinstance(part, NdArray):
            return part.scalar.dtype
        kind = (min if narrowest else max)(part.kinds, key=lambda k: ("buifc".index(k.scalar.dtype.kind), not k.weak))
        return kind.convert(0) if weak else kind.scalar.dtype

    narrow, wide = (np.result_type(*(of(part, narrowest) for part in parts)) for narrowest in (True, False))
    if narrow != wide:
        mixed = [part for part in parts if isinstance(part, Number) and not part.kind]
        widest = [
            make.equal(p.tag, k.code)
            for p in mixed
            for k in p.kinds
            if k.scalar.dtype == wide and not (weak and k.weak)
        ]
        s.check(make.some(widest), OTHER_DTYPE)
    return Scalar(wide.name)


@rule(TO_ARRAY)
def _from_literal(s: Builder, value: Value, dtype: Value) -> Value | None:
    found = contents(s, value)
    if not found:
        return None
    parts = [operand(s, item) if dtype == NONE or as_number(item) else as_array(s, item, dtype) for item in found.items]
    of = scalar_type(s, dtype) if dtype != NONE else common_type(s, parts, weak=False) if parts else FLOAT
    rows = [part for part in parts if isinstance(part, NdArray)]
    if rows and (len(rows) < len(parts) or len({row.rank for row in rows}) > 1):
        s.give_up("an array is made of items of different shapes")
    for row in rows[1:]:
        require_same_shape(s, rows[0].shape, row.shape)
    values = [s.let(stored_as(s, part, of)) for part in parts if isinstance(part, Number)]

    def element(at: Index) -> Expr:
        options = values or [make.cast(row.at(at[1:]), of) for row in rows] or [make.const(0, of)]
        return one_of(at[0], options, lazily=bool(rows))

    return s.build((make.const(len(parts)), *(rows[0].shape if rows else ())), element)


def one_of(position: Expr, options: Sequence[Expr], lazily: bool = True) -> Expr:
    if not lazily:
        return make.apply("pick", position, *options)
    numbered = list(enumerate(options))[-2::-1]
    return reduce(
        lambda rest, option: make.select(make.equal(position, option[0]), option[1], rest), numbered, options[-1]
    )


@rule(TO_ARRAY, on=Range)
def _from_range(s: Builder, span: Range, dtype: Value) -> Value:
    return as_array(s, apply(s, np.arange, integer(span.start), integer(span.stop), Static(span.step)), dtype)


def layout_of(s: Builder, form: Form | None) -> tuple[list[Scalar], int]:
    """The types of the numbers in a list's items, and the items' rank."""
    match form:
        case NumberForm(kinds):
            return [kind.scalar for kind in kinds], 0
        case ArrayForm(of):
            return [of.element], of.rank
        case EitherForm(options):
            layouts = [layout_of(s, option) for option in options]
            rank = max(rank for _, rank in layouts)  # The others are place-holders, such as the zeros of `[0] * n`.
            return [scalar for scalars, own in layouts if own == rank for scalar in scalars], rank
        case MaybeForm(inner):
            return layout_of(s, inner)
        case TupleForm(items) if items:
            layouts = [layout_of(s, item) for item in items]
            return [scalar for scalars, _ in layouts for scalar in scalars], 1 + layouts[0][1]
        case ListForm(item):
            scalars, rank = layout_of(s, item)
            return scalars, rank + 1
        case None:
            return [FLOAT], 0
    s.refuse("a list that holds more than numbers is used as an array")


def holds_type(s: Builder, value: Value, of: Scalar) -> Expr:
    """Whether any number in it, however deep, has this type."""
    if found := as_number(value):
        return make.some(make.equal(found.tag, kind.code) for kind in found.kinds if kind.scalar == of)
    if isinstance(value, NdArray):
        return make.const(value.scalar == of, BOOL)

    def search(end: Target) -> Value:
        each(
            s, value, lambda item: branch(s, holds_type(s, item, of), lambda: jump(s, end, Static(True)), lambda: None)
        )
        return Static(False)

    return truth(s, labelled(s, search))


@rule(TO_ARRAY, on=GrowingList)
def _from_list(s: Builder, items: GrowingList, dtype: Value) -> Value:
    scalars, rank = layout_of(s, items.item_form)
    of = Scalar(np.result_type(*(each.name for each in scalars)).name) if dtype == NONE else scalar_type(s, dtype)
    walk, site = indexed(s, items), s.site
    wanted = Static(of.dtype)
    if rank or (dtype == NONE and of != FLOAT):
        s.check(make.below(0, walk.length), OTHER_DTYPE)
    if dtype == NONE and len(set(scalars)) > 1:
        # Which type NumPy picks depends on the items that are there.
        s.site = (site, "type")
        s.check(holds_type(s, items, of), OTHER_DTYPE)
    s.site = (site, "first")
    result = allocate(s, (walk.length, *(as_array(s, walk.item(make.ZERO), wanted).shape if rank else ())), of)

    def copy(position: Value) -> None:
        at = index_of(s, position)
        if not rank:
            return store(s, result, (at,), walk.item(at))
        s.site = (site, "row")
        row = as_array(s, walk.item(at), wanted)
        require_same_shape(s, result.shape[1:], row.shape)
        return fill(s, row_of(result, at), row.at)

    s.site = (site, "rows")
    each(s, Range(make.ZERO, walk.length, 1), copy)
    return result


def require_same_shape(s: Builder, first: Shape, second: Shape) -> None:
    if len(first) != len(second):
        s.give_up("arrays differ in rank")
    for a, b in zip(first, second, strict=True):
        s.require(make.equal(a, b), "arrays differ in shape")


def _is_one(s: Builder, extent: Expr, other: Expr) -> bool:
    """Whether `extent` is to be stretched to `other`."""
    extent, other = s.ranges.normal(extent), s.ranges.normal(other)
    if extent == other or isinstance(extent, Const):
        return extent == make.ONE and other != make.ONE
    if s.ranges.sample(extent) == 1 and s.ranges.sample(other) != 1:
        s.require(make.equal(extent, 1), "an extent is no longer 1")
        return True
    # As in `values[keys == key]`, used for its one element.
    if s.ranges.sample(extent) is None and s.ranges.sample(other) not in (None, 1) and s.has_failed(_NO_BROADCAST):
        s.check(make.equal(extent, 1), "a selection has several elements, or none")
        return True
    return False


def broadcast_shape(s: Builder, shapes: Sequence[Shape]) -> Shape:
    result: list[Expr] = [make.ONE] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            mine, extent = result[axis], s.ranges.normal(shape[axis])
            if _is_one(s, mine, extent) or (isinstance(extent, Const) and extent != make.ONE):
                result[axis] = extent
    return tuple(result)


def broadcast(s: Builder, array: NdArray, shape: Shape) -> NdArray:
    added = len(shape) - array.rank
    stretched = {
        axis for axis, extent in enumerate(array.shape) if axis + added < 0 or _is_one(s, extent, shape[axis + added])
    }
    for axis, extent in enumerate(array.shape):
        wanted = make.ONE if axis in stretched else shape[axis + added]
        s.require(make.equal(extent, wanted), _NO_BROADCAST)
    picks = (
        (pick.start if pick.axis in stretched else Stride(pick.axis + added, pick.start, pick.step))
        if isinstance(pick, Stride) else pick
        for pick in array.picks
    )  # fmt: skip
    return NdArray(array.base, tuple(picks), shape, array.base_shape)


def memory_order(rank: int, arrays: Sequence[NdArray]) -> tuple[int, ...]:
    """How NumPy lays out a result: an axis moves outward past another only if all operands that walk both agree."""
    walks = [[pick.axis for pick in array.picks if isinstance(pick, Stride)] for array in arrays]
    inner_first: list[int] = []
    for axis in reversed(range(rank)):
        place = len(inner_first)
        for at in reversed(range(len(inner_first))):
            votes = [
                walk.index(axis) > walk.index(inner_first[at]) for walk in walks if {axis, inner_first[at]} <= {*walk}
            ]
            if votes and not all(votes):
                break
            place = at if votes else place
        inner_first.insert(place, axis)
    return tuple(reversed(inner_first))


def mapped(s: Builder, operands: Sequence[NdArray | Expr], function: Callable[..., Expr]) -> NdArray:
    """A new array of `function` applied to the operands' elements, broadcast together."""
    shape = broadcast_shape(s, [each.shape for each in operands if isinstance(each, NdArray)])
    spread = [broadcast(s, each, shape) if isinstance(each, NdArray) else s.let(each) for each in operands]
    order = memory_order(len(shape), [each for each in spread if isinstance(each, NdArray)])
    made = s.build(
        shape, lambda at: function(*(each.at(at) if isinstance(each, NdArray) else each for each in spread)), order
    )
    return with_doubtful_layout(s, made, any(has_doubtful_layout(s, e) for e in operands if isinstance(e, NdArray)))


@dataclass
class Layouts:
    doubtful: set[Var] = field(default_factory=set)
    sliding: dict[Var, list[int]] = field(default_factory=dict)
    """For each copy of sliding windows, the axis of the original that each of its axes walks."""


def with_doubtful_layout(s: Builder, array: NdArray, doubtful: bool) -> NdArray:
    """Notes that NumPy's array may have its axes in another order in memory, on which the rounding of sums depends."""
    if doubtful:
        s.notes(Layouts).doubtful.add(array.base)
    return array


def has_doubtful_layout(s: Builder, array: NdArray) -> bool:
    """Sliding windows have equal strides, so turning or thinning them can give another order than their copy's."""
    if array.rank < 2:
        return False
    if windows := s.notes(Layouts).sliding.get(array.base):
        walks = [(at, pick) for at, pick in zip(windows, array.picks, strict=True) if isinstance(pick, Stride)]
        by_stride = sorted(walks, key=lambda walk: (walk[0], -abs(walk[1].step), walk[1].axis))
        return by_stride != walks
    return array.base in s.notes(Layouts).doubtful


def narrowed(array: NdArray, axis: int, start: Expr, length: Expr, step: int = 1) -> NdArray:
    """A slice along one axis, known to be in range."""
    corner = array.position(replaced([make.ZERO] * array.rank, axis, start))
    picks = (
        Stride(axis, at, pick.step * step) if isinstance(pick, Stride) and pick.axis == axis else pick
        for pick, at in zip(array.picks, corner, strict=True)
    )
    return NdArray(array.base, tuple(picks), replaced(array.shape, axis, length), array.base_shape)


def row_of(array: NdArray, position: Expr, axis: int = 0) -> NdArray:
    """The view at one position of an axis, which it no longer has."""
    picks = (
        (pick.start if pick.axis == axis else Stride(pick.axis - (pick.axis > axis), pick.start, pick.step))
        if isinstance(pick, Stride) else pick
        for pick in narrowed(array, axis, position, make.ONE).picks
    )  # fmt: skip
    return NdArray(array.base, tuple(picks), array.shape[:axis] + array.shape[axis + 1 :], array.base_shape)


def with_axis(array: NdArray, axis: int) -> NdArray:
    picks = (Stride(p.axis + (p.axis >= axis), p.start, p.step) if isinstance(p, Stride) else p for p in array.picks)
    return NdArray(array.base, tuple(picks), (*array.shape[:axis], make.ONE, *array.shape[axis:]), array.base_shape)


def note_write(s: Builder, array: NdArray) -> None:
    """Masks that were equal before this write may not be equal after it."""
    if array.base in s.copies.read_only:
        s.refuse("a read-only array is written")
    if array.scalar.name == "bool":
        s.notes(ArrayWrites).latest = next(s.identities)


def fill(
    s: Builder, target: NdArray, element: Callable[[Index], Expr], where: Callable[[Index], Expr] | None = None
) -> None:
    note_write(s, target)
    axes = s.axes(tuple(map(s.ranges.normal, target.shape)))
    at = tuple(axis.var for axis in axes)
    stored = tuple(axes[axis] for axis in target.order)
    s.emit(Fill(target.base, stored, target.position(at), element(at), where(at) if where else make.TRUE))


def elements_for(s: Builder, value: Value, of: Scalar, shape: Shape) -> Callable[[Index], Expr]:
    """What assigning `value` to a part of an array with this type and shape puts at each index."""
    if found := as_number(value.ready(s)):
        expr = s.let(stored_as(s, found, of))
        return lambda _: expr
    source = broadcast(s, value if isinstance(value, NdArray) else as_array(s, value, Static(of.dtype)), shape)
    if source.scalar.is_complex and not of.is_complex and (s.jitted or not of.is_float):
        s.refuse(f"complex numbers are stored as {of.name}")
    return lambda at: converted(source.at(at), of)


def store(s: Builder, array: NdArray, index: Index, value: Value) -> None:
    found = as_number(value.ready(s))
    if not found:
        s.refuse(f"{value.describe()} is stored in a single element")
    if found.kind and found.expr.scalar.is_complex and not found.kind.weak and array.scalar.is_float and not s.jitted:
        found = number(real_part(found.expr, "real"))  # NumPy only warns, unless the number is Python's own.
    note_write(s, array)
    s.emit(Store(array.base, array.position(index), stored_as(s, found, array.scalar)))


def sizes(shape: Shape) -> Tuple:
    return Tuple(tuple(map(integer, shape)))
