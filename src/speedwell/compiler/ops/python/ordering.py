"""Sorting, bisection and heaps on Python's lists, in plain Python."""

import bisect
import heapq
from typing import Any

import numpy as np

from speedwell.compiler.ir.nodes import Load
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ops.python.lists import LISTS, length_of, new_list
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import NumberForm
from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.loops import indexed
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import NONE, GrowingList, Indexed, NdArray, Value
from speedwell.runtime.kernels.small_algorithms import sorted_copy, stable_order

_as_published: Any = object()
_as_array: Any = object()
_picked: Any = object()
_relisted: Any = object()
"""Steps of the definitions below that only a rule can take."""


@rule(_as_array)
def _numbers_as_array(s: Builder, items: Value) -> Value:
    """None, unless it is a list of real numbers of one class."""
    if s.jitted or not isinstance(items, GrowingList) or not isinstance(form := items.item_form, NumberForm):
        return NONE
    [kind, *others], column = form.kinds, items.columns[0]
    if others or kind.zero_dimensional or not (kind.scalar.is_float or kind.scalar == INT):
        return NONE
    return s.build((length_of(s, items),), lambda at: Load(column, at))


@rule(_picked)
def _items_at(s: Builder, items: Value, order: NdArray) -> Value:
    """The positions need no check."""
    walk = indexed(s, items)
    return new_list(s, Indexed(order.shape[0], lambda at: walk.item(s.let(order.at((at,))))))


@rule(_relisted)
def _list_like(s: Builder, items: GrowingList, values: NdArray) -> Value:
    form = items.item_form
    assert form
    return new_list(s, Indexed(values.shape[0], lambda at: form.value(iter([s.let(values.at((at,)))]))))


def _turned(values: Any, reverse: Any) -> Any:
    """With the opposite order, and the same ties."""
    if not reverse:
        return values
    return ~values if values.dtype == np.int64 else -values


def _stable_order(keys: Any, reverse: Any) -> Any:
    """A merge sort. Any stable sort gives Python's order as long as no key is NaN."""
    count = len(keys)
    for key in keys:
        assert key == key
    order, merged, width = np.arange(count), np.empty(count, np.int64), 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for at in range(start, end):
                from_right = left == middle
                if left < middle and right < end:
                    first, second = keys[order[left]], keys[order[right]]
                    from_right = bool(first < second if reverse else second < first)
                merged[at] = order[right if from_right else left]
                left, right = left + (not from_right), right + from_right
        order, merged, width = merged, order, 2 * width
    return order


@defined_as(sorted)
def _sorted(iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    numbers = _as_array(keys)
    if numbers is None:
        order = _stable_order(keys, reverse)
        return [items[order[at]] for at in range(len(items))]
    assert (numbers == numbers).all()
    if key is None:
        return _relisted(items, _turned(sorted_copy(_turned(numbers, reverse).copy()), reverse))
    return _picked(items, stable_order(_turned(numbers, reverse)))


@defined_as(".sort()", on=LISTS)
def _sort(items: Any, *, key: Any = None, reverse: Any = False) -> None:
    for at, item in enumerate(_sorted(items, key=key, reverse=reverse)):
        items[at] = item


@defined_as(".reverse()", on=LISTS)
def _reverse(items: Any) -> None:
    for at in range(len(items) // 2):
        items[at], items[-1 - at] = items[-1 - at], items[at]


@defined_as(".remove()", on=LISTS)
def _remove(items: Any, wanted: Any) -> None:
    items.pop(items.index(wanted))


@defined_as(".clear()", on=LISTS)
def _clear(items: Any) -> None:
    while items:
        items.pop()


@defined_as(".insert()", on=GrowingList)
def _insert(items: Any, position: Any, item: Any) -> None:
    place = min(position, len(items)) if position >= 0 else max(position + len(items), 0)
    items.append(item)
    for at in range(len(items) - 1, place, -1):
        items[at] = items[at - 1]
    items[place] = item


def _bisect(items: Any, wanted: Any, low: Any, high: Any, after_equals: bool) -> Any:
    assert low >= 0
    end = len(items) if high is None else high
    while low < end:
        middle = (low + end) // 2
        if wanted < items[middle] if after_equals else not items[middle] < wanted:
            end = middle
        else:
            low = middle + 1
    return int(low)


@defined_as(bisect.bisect_right)
def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None) -> Any:
    return _bisect(a, x, lo, hi, True)


@defined_as(bisect.bisect_left)
def _bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None) -> Any:
    return _bisect(a, x, lo, hi, False)


@defined_as(bisect.insort_right)
def _insort(a: Any, x: Any) -> None:
    a.insert(bisect_right(a, x), x)


@rule(_as_published)
def _guard_heaps(s: Builder) -> Value:
    s.prologue.run("needs_known_heaps()")
    return NONE


def _rise(heap: Any, at: Any, item: Any) -> None:
    _as_published()
    while at and item < heap[(at - 1) // 2]:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = item


@defined_as(heapq.heappush)
def _push(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, item)


@defined_as(heapq.heapreplace)
def _replace(heap: Any, item: Any) -> Any:
    """Floyd's bottom-up way: the gap goes down to a leaf and the item rises, which decides where ties go."""
    smallest, at = heap[0], 0
    while (child := 2 * at + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[at] = heap[child]
        at = child
    _rise(heap, at, item)
    return smallest


@defined_as(heapq.heappop)
def _pop(heap: Any) -> Any:
    last = heap.pop()
    return _replace(heap, last) if heap else last
