"""Sorting, heaps and bisection.

Every stable sort gives the same result where the keys have a consistent order, so a kernel sorts only such keys. A
heap's layout is seen by the program, and so follows the steps that `heapq` documents.
"""

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    FLOAT,
    INT,
    TEXT,
    TUPLE,
    Slots,
    Value,
    bits_of,
    code_of,
    float_in,
    has_method,
    inline,
    is_among,
    method_of,
    move_bytes,
    native,
    outlined,
    replaces,
    tag_of,
)
from .cells import COUNTER, LIST, RANGE, ListCell, TupleCell, has_tag_between, is_tuple, row_of
from .comparing import first_unlike
from .dicts import dict_items
from .lending import is_immutable
from .lists import builtin_list, items_to_change, list_insert, pop_last, position_in
from .making import new_function, push
from .memory import allocate
from .state import spend

SHORT_RUN = 8


@inline
def comes_before(left: Value, right: Value) -> bool:
    if tag_of(left) == INT and tag_of(right) == INT:
        return bits_of(left) < bits_of(right)
    if (
        tag_of(left) == FLOAT
        and tag_of(right) == FLOAT
        and float_in(left) + float_in(right) == float_in(left) + float_in(right)
    ):
        return float_in(left) < float_in(right)
    return other_comes_before(left, right)


@outlined
def other_comes_before(left: Value, right: Value) -> bool:
    if is_immutable(left) and is_immutable(right):
        if left != left or right != right:
            raise Fallback("a NaN is among the keys of a sort")
        return bool(left < right)
    if has_method(left, "__sort_key__") and tag_of(left) == tag_of(right):
        return comes_before(left.__sort_key__(), right.__sort_key__())
    are_tuples = (
        is_tuple(left) and is_tuple(right) and not has_method(left, "__lt__") and not has_method(right, "__lt__")
    )
    if not are_tuples and not tag_of(left) == tag_of(right) == LIST:
        raise Fallback("a sort compares {} with {}, whose order may not be consistent", left, right)
    at = first_unlike(left, right)
    (lefts, left_count), (rights, right_count) = row_of(left), row_of(right)
    if at >= left_count or at >= right_count:
        return left_count < right_count
    if has_method(lefts[at], "__eq__") and not is_among(lefts[at], "ordered_by_fields"):
        raise Fallback("a sort compares {} with {}, whose order may not be consistent", lefts[at], rights[at])
    if comes_before(lefts[at], rights[at]):
        return True
    is_last = at + 1 == left_count == right_count
    if not is_last and not is_immutable(lefts[at]) and not comes_before(rights[at], lefts[at]):
        # They tie without being equal, so what follows them counts for some pairs and not for others.
        raise Fallback("a sort compares {} with {}, whose order may not be consistent", lefts[at], rights[at])
    return False


@native
def sort_rows(keys: Slots, spare: Slots, count: int, width: int) -> None:
    """Each row is a key, or a key and its item. `spare` has room for half of them."""
    if count <= SHORT_RUN:
        for end in range(1, count):
            key, item, at = keys[end * width], keys[end * width + width - 1], end
            while at and comes_before(key, keys[(at - 1) * width]):
                move_row(keys + at * width, keys + (at - 1) * width, width)
                at -= 1
            keys[at * width + width - 1], keys[at * width] = item, key
        return
    half = count >> 1
    right, end_of_right = keys + half * width, keys + count * width
    sort_rows(keys, spare, half, width)
    sort_rows(right, spare, count - half, width)
    spend(count >> 2)
    if comes_before(right[0], right[-width]):
        move_bytes(spare, keys, 16 * half * width)
        left, target = spare, keys
        while target != right:
            if right != end_of_right and comes_before(right[0], left[0]):
                move_row(target, right, width)
                right += width
            else:
                move_row(target, left, width)
                left += width
            target += width


@inline
def move_row(target: Slots, source: Slots, width: int) -> None:
    target[0] = source[0]
    if width > 1:
        target[1] = source[1]


@native
@method_of(LIST, name="sort")
def list_sort(cell: ListCell, /, *, key: Value = None, reverse: int = 0) -> None:
    """Python shows the list empty meanwhile, and keeps equal items in their order also in reverse."""
    items, count, capacity = items_to_change(cell), cell.length, cell.capacity
    width = 1 if key is None else 2
    rows = Slots(allocate(16 * width * (count + (count >> 1))))
    cell.length = cell.capacity = 0
    try:
        for at in range(count):
            row = rows + (count - 1 - at if reverse else at) * width
            row[0] = items[at] if key is None else key(items[at])
            row[width - 1] = items[at]
        sort_rows(rows, rows + count * width, count, width)
    except Exception:
        raise Fallback("a sort fails midway") from None
    if cell.capacity:
        raise Fallback("a list changes while it is sorted")
    for at in range(count):
        items[at] = rows[(count - 1 - at if reverse else at) * width + width - 1]
    cell.length, cell.capacity = count, capacity


@inline
@replaces("builtins.sorted")
def builtin_sorted(items: Value, /, *, key: Value = None, reverse: int = 0) -> Value:
    list_sort(made := builtin_list(items), key=key, reverse=reverse)
    return made


@inline
def is_less(left: Value, right: Value) -> bool:
    """`<`, with a short way for tuples that differ in a first number."""
    if tag_of(left) == TUPLE and tag_of(right) == TUPLE and TupleCell(left).length and TupleCell(right).length:
        first, second = TupleCell(left).items[0], TupleCell(right).items[0]
        if tag_of(first) == tag_of(second) and bits_of(first) != bits_of(second):
            if tag_of(first) == INT:
                return bits_of(first) < bits_of(second)
            if tag_of(first) == FLOAT and float_in(first) != float_in(second):
                return float_in(first) < float_in(second)
    return bool(left < right)


@inline
def heap_items(heap: Value) -> ListCell:
    if tag_of(heap) != LIST:
        raise Fallback("a heap is {}", heap)
    return ListCell(heap)


@inline
def is_less_within(heap: ListCell, first: int, second: int) -> bool:
    length = heap.length
    found = is_less(heap.items[first], heap.items[second])
    if heap.length != length:
        raise Fallback("a heap changes while its items are compared")
    return found


@native
def rise(heap: ListCell, top: int, at: int) -> None:
    while at > top and is_less_within(heap, at, at - 1 >> 1):
        items, parent = items_to_change(heap), at - 1 >> 1
        items[at], items[parent], at = items[parent], items[at], parent


@native
def sink(heap: ListCell, top: int) -> None:
    """All the way down along the smaller children, and then up again."""
    at = top
    while (child := 2 * at + 1) < heap.length:
        child += child + 1 < heap.length and not is_less_within(heap, child, child + 1)
        items = items_to_change(heap)
        items[at], items[child], at = items[child], items[at], child
    rise(heap, top, at)


@inline
@replaces("heapq.heappush")
def heapq_heappush(heap: Value, item: Value, /) -> None:
    push(cell := heap_items(heap), item)
    rise(cell, 0, cell.length - 1)


@native
@replaces("heapq.heapreplace")
def heapq_heapreplace(heap: Value, item: Value, /) -> Value:
    cell = heap_items(heap)
    smallest = cell.items[position_in(0, cell.length)]
    items_to_change(cell)[0] = item
    sink(cell, 0)
    return smallest


@inline
@replaces("heapq.heappop")
def heapq_heappop(heap: Value, /) -> Value:
    last = pop_last(heap_items(heap))
    return heapq_heapreplace(heap, last) if ListCell(heap).length else last


@native
@replaces("heapq.heappushpop")
def heapq_heappushpop(heap: Value, item: Value, /) -> Value:
    return heapq_heapreplace(heap, item) if heap_items(heap).length and heap[0] < item else item


@native
@replaces("heapq.heapify")
def heapq_heapify(heap: Value, /) -> None:
    for at in range((heap_items(heap).length >> 1) - 1, -1, -1):
        sink(heap, at)


@native
@replaces("heapq.nsmallest")
def heapq_nsmallest(n: int, iterable: Value, key: Value = None) -> Value:
    return foremost(n, iterable, key, 1)


@native
@replaces("heapq.nlargest")
def heapq_nlargest(n: int, iterable: Value, key: Value = None) -> Value:
    return foremost(n, iterable, key, -1)


@native
def foremost(count: int, items: Value, key: Value, direction: int) -> Value:
    """Python breaks a tie by position only if the keys are also equal, as in a tuple."""
    if count <= 0:
        return []
    rows = [(item if key is None else key(item), direction * int(at), item) for at, item in enumerate(items)]
    if count == 1 or (has_tag_between(items, TEXT, RANGE) and count >= len(rows)):
        list_sort(rows, key=new_function(code_of(first_part, False), ABSENT), reverse=direction < 0)
    else:
        list_sort(rows, reverse=direction < 0)
    return [row[2] for row in rows[:count]]


@inline
def first_part(row: Value) -> Value:
    return row[0]


@inline
def second_of(pair: Value) -> Value:
    return pair[1]


@native
@method_of(COUNTER, name="most_common")
def counter_most_common(counts: Value, /, n: Value = None) -> Value:
    ranked = builtin_sorted(dict_items(counts), key=new_function(code_of(second_of, False), ABSENT), reverse=1)
    return ranked if n is None else ranked[:n] if int(n) > 0 else []


@native
def bisected(items: Value, item: Value, low: int, end: Value, key: Value, is_right: bool) -> int:
    high = len(items) if end is None else int(end)
    if low < 0 or high < 0:
        raise Fallback("`bisect` is given a negative bound")
    while low < high:
        middle = low + high >> 1
        other = items[middle] if key is None else key(items[middle])
        if is_less(item, other) if is_right else not is_less(other, item):
            high = middle
        else:
            low = middle + 1
    return low


@inline
@replaces("bisect.bisect_right")
def bisection_right(a: Value, x: Value, lo: int = 0, hi: Value = None, *, key: Value = None) -> int:
    return bisected(a, x, lo, hi, key, True)


@inline
@replaces("bisect.bisect_left")
def bisection_left(a: Value, x: Value, lo: int = 0, hi: Value = None, *, key: Value = None) -> int:
    return bisected(a, x, lo, hi, key, False)


@native
@replaces("bisect.insort_right")
def insort_right(a: Value, x: Value, *, key: Value = None) -> None:
    list_insert(heap_items(a), bisected(a, x if key is None else key(x), 0, None, key, True), x)


@native
@replaces("bisect.insort_left")
def insort_left(a: Value, x: Value, *, key: Value = None) -> None:
    list_insert(heap_items(a), bisected(a, x if key is None else key(x), 0, None, key, False), x)
