"""Lists, deques and tuples. Taking the first item moves the row's start, so it costs no more than taking the last."""

from ..guards.failures import Fallback
from ..native.language import (
    FLOAT,
    INT,
    TEXT,
    TUPLE,
    Slots,
    Struct,
    Value,
    address_of,
    bits_of,
    depth_left,
    first_of,
    float_in,
    getter_of,
    has_method,
    inline,
    is_among,
    is_within,
    likely,
    method_of,
    move_bytes,
    native,
    outlined,
    replaces,
    size_of,
    tag_of,
)
from .cells import (
    DEQUE,
    LIST,
    RANGE,
    SINCE_INDEXED,
    SINCE_TAKEN,
    ListCell,
    has_tag_between,
    is_absent,
    is_list,
    is_of_users_class,
    is_tuple,
    row_of,
    value_of,
)
from .comparing import is_same_item
from .dicts import dict_setdefault, entry_for, new_dict
from .making import (
    MOST_ITEMS,
    check_range,
    grow_list,
    list_of_row,
    new_list,
    new_tuple,
    push,
    push_row,
    steps_in,
    tuple_of_row,
)
from .memory import allocate
from .state import PROGRESS, check_depth, spend

LEAST_INDEXED = 16
SEARCHES_BEFORE_INDEXING = 16


class ListIndex(Struct):
    """For a list that is searched again and again, with nothing but `append` in between."""

    searches: int
    covered: int
    """How many of the list's items are in `first_places`. It stops at one that might equal others in its own way."""
    first_places: Value


@inline
def items_to_change(cell: ListCell) -> Slots:
    """Whatever changes a list, other than by appending, has to get its items here."""
    cell.unchanged = 0
    return cell.items


@inline
def position_in(index: int, length: int) -> int:
    if likely(is_within(index, length)):
        return index
    if not is_within(index + length, length):
        raise IndexError("an index is out of range")
    return index + length


@inline
def clamped(index: int, length: int) -> int:
    index += length if index < 0 else 0
    return 0 if index < 0 else length if index > length else index


@inline
def slice_of(length: int, start: Value, stop: Value, step: Value) -> tuple[int, int, int]:
    """The first position, the step and the count."""
    if step is None:
        first = 0 if start is None else clamped(int(start), length)
        end = length if stop is None else clamped(int(stop), length)
        return first, 1, end - first if end > first else 0
    stride = int(step)
    check_range(0, 0, stride)
    if stride > 0:
        first = 0 if start is None else clamped(int(start), length)
        return first, stride, steps_in(first, length if stop is None else clamped(int(stop), length), stride)
    first = length - 1 if start is None else clamped_backwards(int(start), length)
    return first, stride, steps_in(first, -1 if stop is None else clamped_backwards(int(stop), length), stride)


@inline
def clamped_backwards(index: int, length: int) -> int:
    index += length if index < 0 else 0
    return -1 if index < 0 else length - 1 if index >= length else index


@native
def sequence_slice(sequence: Value, first: int, step: int, count: int) -> Value:
    made = new_list(count) if is_list(sequence) else new_tuple(count)
    (items, _), (target, _) = row_of(sequence), row_of(made)
    if step == 1:
        move_bytes(target, items + first, 16 * count)
    else:
        for at in range(count):
            target[at] = items[first + at * step]
    if is_list(made):
        ListCell(made).length = count
    return made


@native
def replace_row(cell: ListCell, first: int, count: int, others: Slots, other_count: int) -> None:
    """`others` is no part of the list."""
    length = cell.length - count + other_count
    if length > cell.capacity:
        grow_list(cell, length)
    items = items_to_change(cell)
    if count != other_count:
        move_bytes(items + (first + other_count), items + (first + count), 16 * (cell.length - first - count))
        spend(cell.length >> 6)
    move_bytes(items + first, others, 16 * other_count)
    cell.length = length


@native
def set_list_slice(cell: ListCell, start: Value, stop: Value, step: Value, new: Value) -> None:
    length = cell.length
    others, other_count = row_of(new if is_row(new) and bits_of(new) != address_of(cell) else list(new))
    if length != cell.length:
        raise Fallback("a list changes while a slice of it is assigned")
    first, stride, count = slice_of(length, start, stop, step)
    if stride == 1:
        replace_row(cell, first, count, others, other_count)
        return
    if count != other_count:
        raise ValueError("a slice with a step is given another number of items")
    for at in range(count):
        items_to_change(cell)[first + at * stride] = others[at]


@native
def delete_list_slice(cell: ListCell, start: Value, stop: Value, step: Value) -> None:
    first, stride, count = slice_of(cell.length, start, stop, step)
    if stride < 0:
        first, stride = first + (count - 1) * stride, -stride
    if stride == 1 or not count:
        replace_row(cell, first if count else 0, count, cell.items, 0)
        return
    items, kept = items_to_change(cell), first
    for at in range(first, cell.length):
        if (at - first) % stride or at - first >= count * stride:
            items[kept], kept = items[at], kept + 1
    cell.length = kept


@inline
def is_row(value: Value) -> bool:
    return has_tag_between(value, TUPLE, DEQUE)


@inline
@method_of(LIST, name="append")
def list_append(cell: ListCell, item: Value, /) -> None:
    push(cell, item)


@native
@method_of(LIST, name="extend")
def list_extend(cell: ListCell, items: Value, /) -> None:
    if is_row(items):
        row, count = row_of(items)
        push_row(cell, row, count)
    else:
        for item in items:
            push(cell, item)


@native
@replaces("builtins.list")
def builtin_list(items: Value = (), /) -> Value:
    list_extend(made := new_list(len(items) if has_tag_between(items, TEXT, RANGE) else 0), items)
    return made


@native
@replaces("builtins.tuple")
def builtin_tuple(items: Value = (), /) -> Value:
    if tag_of(items) == TUPLE:
        return items
    row, count = row_of(items if is_row(items) else builtin_list(items))
    return tuple_of_row(row, count)


@inline
@method_of(LIST, name="copy")
def list_copy(cell: ListCell, /) -> Value:
    return list_of_row(cell.items, cell.length)


@inline
@method_of(DEQUE, name="popleft")
def pop_first(cell: ListCell, /) -> Value:
    if not cell.length:
        raise IndexError("an item is taken from an empty list")
    items = items_to_change(cell)
    cell.items, cell.length, cell.capacity = items + 1, cell.length - 1, cell.capacity - 1
    cell.room_before += 1
    return items[0]


@inline
@method_of(DEQUE, name="pop")
def pop_last(cell: ListCell, /) -> Value:
    if not cell.length:
        raise IndexError("an item is taken from an empty list")
    cell.length -= 1
    return items_to_change(cell)[cell.length]


@inline
@method_of(LIST, name="pop")
def list_pop(cell: ListCell, index: int = -1, /) -> Value:
    if index == -1 or index == 0:
        return pop_last(cell) if index else pop_first(cell)
    item = cell.items[at := position_in(index, cell.length)]
    replace_row(cell, at, 1, cell.items, 0)
    return item


@native
def push_first(cell: ListCell, item: Value) -> None:
    if not cell.room_before or not cell.capacity:  # a row of no items may lie just past its cell
        room = cell.length // 2 + 4
        items = Slots(allocate(16 * (2 * room + cell.length))) + room
        move_bytes(items, cell.items, 16 * cell.length)
        cell.items, cell.capacity, cell.room_before = items, room + cell.length, room
    cell.items, cell.length, cell.capacity = items_to_change(cell) + -1, cell.length + 1, cell.capacity + 1
    cell.room_before -= 1
    cell.items[0] = item


@native
@method_of(LIST, name="insert")
def list_insert(cell: ListCell, index: int, item: Value, /) -> None:
    at = clamped(index, cell.length)
    if at == 0 and cell.length > 8:
        push_first(cell, item)
    else:
        push(cell, item)
        move_bytes(items_to_change(cell) + (at + 1), cell.items + at, 16 * (cell.length - 1 - at))
        cell.items[at] = item
        spend(cell.length >> 6)


@native
@method_of(LIST, DEQUE, name="clear")
def list_clear(cell: ListCell, /) -> None:
    replace_row(cell, 0, cell.length, cell.items, 0)


@native
@method_of(LIST, DEQUE, name="reverse")
def list_reverse(cell: ListCell, /) -> None:
    items, last = items_to_change(cell), cell.length - 1
    for at in range(cell.length >> 1):
        items[at], items[last - at] = items[last - at], items[at]


@native
def is_plain_key(value: Value) -> bool:
    """Whether it equals just what hashes alike, with no code of the user's."""
    if tag_of(value) == TUPLE:
        check_depth(depth_left())
        return is_absent(first_of(True for item in value if not is_plain_key(item)))
    if is_of_users_class(value):
        return not (
            has_method(value, "__eq__")
            or has_method(value, "__hash__")
            or is_tuple(value)
            or is_among(value, "unhashable")
        )
    return (
        tag_of(value) <= INT or tag_of(value) == TEXT or (tag_of(value) == FLOAT and float_in(value) == float_in(value))
    )


@outlined
def look_in_index(cell: ListCell, item: Value) -> tuple[int, bool]:
    """The item's position, or else the position from which it has still to be searched for."""
    if not cell.unchanged & SINCE_INDEXED:
        cell.unchanged |= SINCE_INDEXED
        cell.extra = address_of(allocate(size_of(ListIndex)))
    index = ListIndex(cell.extra)
    index.searches += 1
    if index.searches <= SEARCHES_BEFORE_INDEXING or not is_plain_key(item):
        return 0, False
    if is_absent(index.first_places):
        index.first_places = new_dict()
    while index.covered < cell.length and is_plain_key(cell.items[index.covered]):
        dict_setdefault(index.first_places, cell.items[index.covered], index.covered)
        index.covered += 1
    PROGRESS.longest_indexed = index.covered if index.covered > PROGRESS.longest_indexed else PROGRESS.longest_indexed
    entry = entry_for(index.first_places, item)
    return (bits_of(entry.value), True) if entry else (index.covered, False)


@inline
def search(sequence: Value, item: Value, at: int = 0) -> int:
    """The first position of the item, or -1."""
    if tag_of(sequence) == LIST and not at and ListCell(sequence).length >= LEAST_INDEXED:
        at, is_found = look_in_index(sequence, item)
        if is_found:
            return at
        spend(ListCell(sequence).length - at >> 3)
    while True:
        items, count = row_of(sequence)
        if at >= count:
            return -1
        if is_same_item(items[at], item):
            return at
        at += 1


@inline
@method_of(LIST, DEQUE, TUPLE, name="index")
def sequence_index(sequence: Value, item: Value, start: int = 0, stop: int = MOST_ITEMS, /) -> int:
    at = search(sequence, item, clamped(start, len(sequence)) if start else 0)
    if at < 0 or (stop != MOST_ITEMS and at >= clamped(stop, len(sequence))):
        raise ValueError("an item is not in its list")
    return at


@native
@method_of(LIST, DEQUE, name="remove")
def list_remove(sequence: Value, item: Value, /) -> None:
    at, cell = sequence_index(sequence, item), ListCell(sequence)
    if at < cell.length:
        list_pop(cell, at)


@native
@method_of(LIST, DEQUE, TUPLE, name="count")
def sequence_count(sequence: Value, item: Value, /) -> int:
    count = 0
    for each in sequence:
        count += is_same_item(each, item)
    return count


@native
def concatenated(left: Value, right: Value) -> Value:
    (lefts, left_count), (rights, right_count) = row_of(left), row_of(right)
    made = new_list(left_count + right_count) if is_list(left) else new_tuple(left_count + right_count)
    target, _ = row_of(made)
    move_bytes(target, lefts, 16 * left_count)
    move_bytes(target + left_count, rights, 16 * right_count)
    if is_list(made):
        ListCell(made).length = left_count + right_count
    return made


@native
def repeated(sequence: Value, times: int) -> Value:
    items, count = row_of(sequence)
    if times >= MOST_ITEMS:
        raise Fallback("a list is too long for a kernel")
    made = new_list(count * times if times > 0 else 0)
    for _ in range(times if count else 0):
        for at in range(count):
            push(made, items[at])
    return made if is_list(sequence) else builtin_tuple(made)


@inline
@method_of(DEQUE, name="append")
def deque_append(cell: ListCell, item: Value, /) -> None:
    push(cell, item)
    cell.unchanged &= SINCE_TAKEN
    if cell.length == cell.extra:
        pop_first(cell)


@inline
@method_of(DEQUE, name="appendleft")
def deque_appendleft(cell: ListCell, item: Value, /) -> None:
    push_first(cell, item)
    if cell.length == cell.extra:
        pop_last(cell)


@native
@method_of(DEQUE, name="extend")
def deque_extend(cell: ListCell, items: Value, /) -> None:
    for item in builtin_list(items) if is_row(items) else items:
        deque_append(cell, item)


@native
@method_of(DEQUE, name="extendleft")
def deque_extendleft(cell: ListCell, items: Value, /) -> None:
    for item in builtin_list(items) if is_row(items) else items:
        deque_appendleft(cell, item)


@native
@method_of(DEQUE, name="rotate")
def deque_rotate(cell: ListCell, steps: int = 1, /) -> None:
    for _ in range(steps % cell.length if cell.length > 1 and steps > 0 else 0):
        push_first(cell, pop_last(cell))
    for _ in range(-(steps % cell.length) if cell.length > 1 and steps < 0 else 0):
        push(cell, pop_first(cell))


@native
@replaces("collections.deque")
def collections_deque(iterable: Value = (), maxlen: Value = None) -> Value:
    cell = ListCell(new_list(0))
    if maxlen is not None:
        if tag_of(maxlen) != INT or not is_within(bits_of(maxlen), MOST_ITEMS):
            raise Fallback("a deque's `maxlen` is not a count")
        cell.extra = bits_of(maxlen) + 1
    deque_extend(cell, iterable)
    return value_of(DEQUE, cell)


@inline
@getter_of(DEQUE, name="maxlen")
def deque_maxlen(cell: ListCell, /) -> Value:
    return cell.extra - 1 if cell.extra else None


@inline
@method_of(DEQUE, name="copy")
def deque_copy(queue: Value, /) -> Value:
    return collections_deque(queue, deque_maxlen(queue))
