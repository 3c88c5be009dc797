"""Arrays made of others: `concatenate`, the stacks, `append`, `np.r_` and `np.c_`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus
from speedwell.compiler.ir.nodes import Dim, Expr
from speedwell.compiler.ir.types import FLOAT, INT, Array
from speedwell.compiler.ops.core.arrays import (
    Index,
    as_array,
    axis_of,
    common_type,
    copy_of,
    memory_order,
    replaced,
    require_same_shape,
    with_axis,
    with_doubtful_layout,
)
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import ArrayForm, is_contiguous, materialised
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.loops import items_of
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import NONE, GrowingList, NdArray, Static, Tuple, Value, as_number, whole

_FIRST = Static(0)


def concatenated(s: Builder, arrays: Sequence[NdArray], axis: int) -> NdArray:
    of, first = common_type(s, arrays, weak=False), arrays[0]
    for other in arrays[1:]:
        if other.rank != first.rank:
            s.give_up("arrays differ in rank")
        require_same_shape(s, replaced(first.shape, axis, make.ONE), replaced(other.shape, axis, make.ONE))
    shape = replaced(first.shape, axis, s.ranges.normal(plus(*(array.shape[axis] for array in arrays))))
    grows = s.controllers.get(first.base, ("", ""))[1] in s.loops and first.shape[0] == Dim(first.base, 0)
    if grows and axis == 0 and len(arrays) == 2 and of == first.scalar and is_contiguous(s, first):
        # Kept as a call, so that `kernels.passes.growth` can make a loop of these linear.
        more = copy_of(s, arrays[1], of, tuple(range(first.rank))).base
        return whole(s.bind(make.call("extended", materialised(s, first), more, of=Array(of, first.rank))), shape)

    def element(at: Index, rest: Sequence[NdArray] = arrays, start: Expr = make.ZERO) -> Expr:
        here, end = (
            make.cast(rest[0].at(replaced(at, axis, minus(at[axis], start))), of),
            plus(start, rest[0].shape[axis]),
        )
        return make.select(make.below(at[axis], end), here, element(at, rest[1:], end)) if rest[1:] else here

    return s.build(shape, element, memory_order(first.rank, arrays))


def raised(s: Builder, value: Value, rank: int, trailing: bool = False) -> NdArray:
    array = as_array(s, Tuple((value,)) if as_number(value) else value)
    while array.rank < rank:
        array = with_axis(array, array.rank if trailing else 0)
    return array


def _rank_of_items(arrays: Value) -> int:
    """For a list that grows and holds arrays in C order, and otherwise 0."""
    form = arrays.item_form if isinstance(arrays, GrowingList) else None
    return form.type.rank if isinstance(form, ArrayForm) and form.order == tuple(sorted(form.order)) else 0


def _end_to_end(arrays: Any) -> Any:
    joined, used = np.empty((sum([len(part) for part in arrays]), *arrays[0].shape[1:]), arrays[0].dtype), 0
    for part in arrays:
        assert part.shape[1:] == joined.shape[1:]
        joined[used : used + len(part)] = part
        used += len(part)
    return joined


@rule(np.concatenate)
def _concatenate(s: Builder, arrays: Value, axis: Value = _FIRST) -> Value | None:
    if _rank_of_items(arrays) and axis == _FIRST:
        return inline_prelude(s, _end_to_end, arrays)
    if axis == NONE:
        return _concatenate(s, Tuple(tuple(apply(s, np.ravel, part) for part in items_of(s, arrays))))
    parts = [as_array(s, part) for part in items_of(s, arrays)]
    return concatenated(s, parts, axis_of(s, axis, parts[0].rank)) if parts else None


@rule(np.stack)
def _stack(s: Builder, arrays: Value, axis: Value = _FIRST) -> Value | None:
    if isinstance(arrays, GrowingList) and axis == _FIRST:
        return as_array(s, arrays)
    items = items_of(s, arrays)
    if all(map(as_number, items)):
        return as_array(s, Tuple(tuple(items))) if items else None
    parts = [as_array(s, item) for item in items]
    at = axis_of(s, axis, parts[0].rank + 1)
    made = concatenated(s, [with_axis(part, at) for part in parts], at)
    return with_doubtful_layout(s, made, any(part.order != tuple(sorted(part.order)) for part in parts))


@rule(np.vstack)
def _vstack(s: Builder, tup: Value) -> Value:
    if rank := _rank_of_items(tup):
        return as_array(s, tup) if rank == 1 else inline_prelude(s, _end_to_end, tup)
    return concatenated(s, [raised(s, part, 2) for part in items_of(s, tup)], 0)


@rule(np.hstack)
def _hstack(s: Builder, tup: Value) -> Value:
    if _rank_of_items(tup) == 1:
        return inline_prelude(s, _end_to_end, tup)
    parts = [raised(s, part, 1) for part in items_of(s, tup)]
    return concatenated(s, parts, int(parts[0].rank > 1))


@rule(np.column_stack)
def _column_stack(s: Builder, tup: Value) -> Value:
    if _rank_of_items(tup) == 1:
        return copy_of(s, as_array(s, tup).transposed((1, 0)), order=(0, 1))
    return concatenated(s, [raised(s, part, 2, trailing=True) for part in items_of(s, tup)], 1)


@rule(np.block)
def _block(s: Builder, arrays: Value) -> Value | None:
    """For rows of blocks that have at most two axes, in C order."""
    rows = [contents(s, row) for row in found.items] if (found := contents(s, arrays)) and found.is_list else []
    blocks = [row.items for row in rows if row and row.is_list and row.items]
    if not rows or len(blocks) < len(rows):
        return None
    for block in (block for row in blocks for block in row):
        if not as_number(block) and not (isinstance(block, NdArray) and block.order in ((0,), (0, 1))):
            return None
    return concatenated(s, [concatenated(s, [raised(s, block, 2) for block in row], 1) for row in blocks], 0)


@rule(np.append)
def _append(s: Builder, arr: Value, values: Value, axis: Value = NONE) -> Value | None:
    if axis != NONE:
        return _concatenate(s, Tuple((arr, values)), axis)
    parts = [raised(s, part, 1) for part in (arr, values)]
    return concatenated(s, [part if part.rank == 1 else as_array(s, apply(s, np.ravel, part)) for part in parts], 0)


@rule(operator.getitem, on=Static)
def _joined(s: Builder, maker: Static, key: Value) -> Value | None:
    """`np.r_` and `np.c_`, of floats and arrays of them. With other types they promote by rules of their own."""
    if not isinstance(key, Tuple) or not (maker.value is np.r_ or maker.value is np.c_):
        return None
    if not all(isinstance(item, NdArray) or as_number(item) or contents(s, item) for item in key.items):
        return None
    parts = [raised(s, item, 1) for item in key.items]
    if any(part.scalar not in (FLOAT, INT) or part.rank > 2 for part in parts):
        return None
    return concatenated(s, parts, 0) if maker.value is np.r_ else _column_stack(s, Tuple(tuple(parts)))
