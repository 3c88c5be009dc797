"""An array as a container: subscripts, views, its shape, and loops over it."""

import copy
import operator

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    INT,
    TEXT,
    TUPLE,
    Bytes,
    Value,
    address_of,
    bits_of,
    getter_of,
    inline,
    likely,
    method_of,
    native,
    outlined,
    python,
    tag_of,
)
from .array_objects import ask_numpy
from .arrays import (
    MOST_AXES,
    ArrayCell,
    as_array_if_simple,
    as_pythons,
    before_writing,
    copy_as,
    counterpart,
    element_at,
    ends_alike,
    is_any_number,
    is_line,
    kind_in,
    measured,
    new_view,
    read_element,
    set_element_at,
    span_in_memory,
    write_element,
)
from .cells import (
    ARRAY,
    DEQUE,
    NUMPY_FLOAT,
    NUMPY_INT,
    SLICE,
    DictCell,
    TupleCell,
    has_tag_between,
    is_absent,
    is_tuple,
)
from .copying import copy_copy, deep_copy_of_cell
from .dicts import add_entry, find_entry
from .elementwise import operand_at
from .lists import position_in, slice_of
from .making import new_tuple
from .operators import builtin_len, other_in, other_item, set_value_item, value_item
from .walking import backwards, builtin_reversed, next_item, walkable


@inline
def is_array_index(key: Value) -> bool:
    """A bool would be a mask."""
    return tag_of(key) == INT or tag_of(key) == NUMPY_INT


@inline
def offset_along(array: ArrayCell, axis: int, index: Value) -> int:
    return position_in(bits_of(index), array.axes[axis]) * array.axes[array.rank + axis]


@inline
def is_pair(key: Value) -> bool:
    return tag_of(key) == TUPLE and TupleCell(key).length == 2


@inline
def place_of_element(array: ArrayCell, key: Value) -> Bytes:
    """Null unless the key is one int for one axis, or two for two."""
    if is_array_index(key) and array.rank == 1 and array.kind:
        return array.data + offset_along(array, 0, key)
    if is_pair(key) and array.rank == 2 and array.kind:
        row, column = TupleCell(key).items[0], TupleCell(key).items[1]
        if is_array_index(row) and is_array_index(column):
            return array.data + (offset_along(array, 0, row) + offset_along(array, 1, column))
    return Bytes(0)


@inline
def made_afresh(key: Value) -> Value:
    """For the rare path, so that LLVM can drop the pair on the usual one."""
    return (TupleCell(key).items[0], TupleCell(key).items[1]) if is_pair(key) else key


@native
def view_for(array: ArrayCell, key: Value) -> Value:
    """By ints, slices and None, and else `ABSENT`. An element is a view with no axes."""
    keys = TupleCell(key if is_tuple(key) else (key,))
    indices = slices = 0
    for at in range(keys.length):
        indices, slices = indices + is_array_index(keys.items[at]), slices + (tag_of(keys.items[at]) == SLICE)
        if not is_array_index(keys.items[at]) and tag_of(keys.items[at]) != SLICE and keys.items[at] is not None:
            return ABSENT
    rank = array.rank + keys.length - 2 * indices - slices
    if indices + slices > array.rank or rank > MOST_AXES or not array.size:
        return ABSENT
    made, axis, filled = new_view(array, rank), 0, 0
    for at in range(keys.length):
        if is_array_index(part := keys.items[at]):
            made.data, axis = made.data + offset_along(array, axis, part), axis + 1
        elif tag_of(part) == SLICE:
            bounds, stride = TupleCell(part).items, array.axes[array.rank + axis]
            first, step, count = slice_of(array.axes[axis], bounds[0], bounds[1], bounds[2])
            made.data = made.data + (first * stride if count else 0)
            made.axes[filled], made.axes[rank + filled] = count, stride * step if count else stride
            axis, filled = axis + 1, filled + 1
        else:
            made.axes[filled], filled = 1, filled + 1
    for at in range(rank - filled):
        made.axes[filled + at], made.axes[rank + filled + at] = (
            array.axes[axis + at],
            array.axes[array.rank + axis + at],
        )
    return measured(made)


@outlined
def row_of_array(array: ArrayCell, index: Value) -> Value:
    made = new_view(array, rank := array.rank - 1)
    made.data = made.data + (offset_along(array, 0, index))
    for axis in range(rank):
        made.axes[axis], made.axes[rank + axis] = array.axes[axis + 1], array.axes[rank + axis + 2]
    return measured(made)


@inline
def as_sequence_key(owner: Value, key: Value) -> Value:
    return counterpart(key) if tag_of(key) == NUMPY_INT and has_tag_between(owner, TEXT, DEQUE) else key


@inline
def numpy_item(owner: Value, key: Value) -> Value:
    if tag_of(owner) != ARRAY:
        return value_item(owner, as_sequence_key(owner, key))
    if place := place_of_element(owner, key):
        return read_element(ArrayCell(owner).kind, place)
    if is_array_index(key) and ArrayCell(owner).rank > 1:
        return row_of_array(owner, key)
    return other_item(owner, made_afresh(key))


@outlined
def numpy_other_item(owner: Value, key: Value) -> Value:
    if tag_of(owner) != ARRAY:
        return other_item(owner, key)
    view = view_for(owner, key)
    if is_absent(view) or not (ArrayCell(view).rank or ArrayCell(view).kind):
        return ask_numpy(python(operator.getitem), (owner, key))
    return view if ArrayCell(view).rank else element_at(view, 0)


@inline
def is_storable(kind: int, new: Value) -> bool:
    """To cut a float down to an int may raise or warn."""
    return kind_in(new) != 0 and (kind != NUMPY_INT or kind_in(new) != NUMPY_FLOAT)


@inline
def set_numpy_item(owner: Value, key: Value, new: Value) -> None:
    if tag_of(owner) != ARRAY:
        set_value_item(owner, as_sequence_key(owner, key), new)
    elif is_any_number(new) and is_storable(ArrayCell(owner).kind, new) and (place := place_of_element(owner, key)):
        before_writing(owner, place)
        write_element(ArrayCell(owner).kind, place, new)
    else:
        set_part_of_array(owner, made_afresh(key), new)


@outlined
def set_part_of_array(array: Value, key: Value, new: Value) -> None:
    if ArrayCell(array).is_read_only:
        raise Fallback("an array is changed that is read-only")
    view, source = view_for(array, key), as_array_if_simple(new)
    if is_line(view) and is_storable(kind_in(view), source) and is_simple_source(view, source):
        before_writing(view, Bytes(0))
        for at in range(ArrayCell(view).size):
            set_element_at(view, at, operand_at(source, at))
    else:
        before_writing(array if is_absent(view) else view, Bytes(0))
        ask_numpy(python(operator.setitem), (array, key, new))


@inline
def is_simple_source(target: ArrayCell, source: Value) -> bool:
    """NumPy has its own ways with arrays that overlap in part."""
    if tag_of(source) != ARRAY:
        return True
    line = ArrayCell(source)
    if not ends_alike(target, line):
        return False
    if target.data == line.data and target.step == line.step and target.size == line.size and target.kind == line.kind:
        return True
    (start, count), (other_start, other_count) = span_in_memory(target), span_in_memory(line)
    return not -other_count < address_of(other_start) - address_of(start) < count


@inline
def numpy_len(value: Value) -> int:
    return ArrayCell(value).axes[0] if tag_of(value) == ARRAY and ArrayCell(value).rank else builtin_len(value)


@inline
def numpy_walkable(value: Value) -> Value:
    return value if tag_of(value) == ARRAY and likely(ArrayCell(value).rank > 0) else walkable(value)


@inline
def numpy_next_item(source: Value, position: int) -> tuple[Value, int]:
    if tag_of(source) != ARRAY:
        return next_item(source, position)
    if position >= ArrayCell(source).axes[0]:
        return ABSENT, position
    if ArrayCell(source).rank == 1 and ArrayCell(source).step:
        return element_at(source, position), position + 1
    return row_of_array(source, position) if ArrayCell(source).rank > 1 else other_item(source, position), position + 1


@native
def numpy_reversed(items: Value) -> Value:
    return backwards(items, len(items)) if tag_of(items) == ARRAY else builtin_reversed(items)


@native
def numpy_in(item: Value, owner: Value) -> bool:
    return (
        bool(ask_numpy(python(operator.contains), (owner, item))) if tag_of(owner) == ARRAY else other_in(item, owner)
    )


@inline
@getter_of(ARRAY, name="shape")
def array_shape(array: ArrayCell, /) -> Value:
    made = new_tuple(array.rank)
    for axis in range(array.rank):
        TupleCell(made).items[axis] = array.axes[axis]
    return made


@inline
@getter_of(ARRAY, name="size")
def array_size(array: ArrayCell, /) -> int:
    return array.size


@native
@method_of(ARRAY, name="tolist")
def array_tolist(array: Value, /) -> Value:
    if is_line(array) and ArrayCell(array).rank == 1:
        return [as_pythons(element_at(array, at)) for at in range(ArrayCell(array).size)]
    return ask_numpy(python(operator.methodcaller("tolist")), (array,))


@native
def numpy_copy_copy(x: Value) -> Value:
    if tag_of(x) != ARRAY:
        return copy_copy(x)
    return copy_as(x, kind_in(x)) if is_line(x) else ask_numpy(python(copy.copy), (x,))


@native
def numpy_deep_copy(value: Value, copies: DictCell) -> Value:
    if tag_of(value) != ARRAY:
        return deep_copy_of_cell(value, copies)
    if entry := find_entry(copies, bits_of(value), bits_of(value)):
        return entry.value
    add_entry(copies, bits_of(value), bits_of(value), made := copy_copy(value))
    return made


CONTAINER_EXTENSIONS = {
    value_item: numpy_item, other_item: numpy_other_item, set_value_item: set_numpy_item, builtin_len: numpy_len,
    walkable: numpy_walkable, next_item: numpy_next_item, builtin_reversed: numpy_reversed, other_in: numpy_in,
    copy_copy: numpy_copy_copy, deep_copy_of_cell: numpy_deep_copy,
}  # fmt: skip
