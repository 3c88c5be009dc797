"""The first and the last few of a sorted order, without the sort. As in NumPy, NaN comes last."""

from typing import Any

import numpy as np

from .compiling import njit
from .small_algorithms import in_rows


@njit(_nrt=False)
def sorts_before(one: Any, other: Any) -> Any:
    return not one >= other and one == one


@njit(_nrt=False)
def lies_farther(values: Any, one: Any, other: Any, from_back: Any) -> Any:
    """Whether a stable sort puts one position farther from the wanted end than the other."""
    is_later = not sorts_before(values[one], values[other]) if one > other else sorts_before(values[other], values[one])
    return is_later != from_back


@njit(_nrt=False)
def sink_in_heap(values: Any, heap: Any, size: Any, new: Any, from_back: Any) -> None:
    """Puts a position in place of the heap's top, which is the one that lies farthest."""
    at = 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = right if lies_farther(values, heap[right], heap[left], from_back) else left
        if not lies_farther(values, heap[child], new, from_back):
            break
        heap[at] = heap[child]
        at = child
    heap[at] = new


@njit(_nrt=False)
def order_at_end(values: Any, heap: Any, from_back: Any) -> None:
    """Fills `heap` with the positions that a stable sort puts at one end, from the outside in."""
    size, last = len(heap), len(values) - 1
    for count in range(size):
        new, at = last - count if from_back else count, count
        while at > 0 and lies_farther(values, new, heap[(at - 1) // 2], from_back):
            heap[at] = heap[(at - 1) // 2]
            at = (at - 1) // 2
        heap[at] = new
    worst = values[heap[0]]
    for count in range(size, last + 1):
        new = last - count if from_back else count
        value = values[np.uint64(new)]
        if sorts_before(worst, value) if from_back else sorts_before(value, worst):
            sink_in_heap(values, heap, size, new, from_back)
            worst = values[heap[0]]
    for count in range(size - 1, 0, -1):
        new, heap[count] = heap[count], heap[0]
        sink_in_heap(values, heap, count, new, from_back)


@njit
def order_at_ends(values: Any, front: Any, back: Any) -> Any:
    """Like a stable `argsort` of each row, but only so many at its front and at its back are filled in."""
    order, size = np.empty(values.shape, np.int64), values.shape[-1]
    rows, orders = in_rows(values), in_rows(order)
    for row in range(len(rows)):
        for count, from_back in ((min(front, size), False), (min(back, size), True)):
            if count > 0:
                order_at_end(rows[row], orders[row, ::-1][:count] if from_back else orders[row, :count], from_back)
    return order


@njit
def sorted_at_ends(values: Any, front: Any, back: Any) -> Any:
    """The same for `sort`."""
    result, size = np.empty(values.shape, values.dtype), values.shape[-1]
    rows, orders, results = in_rows(values), in_rows(order_at_ends(values, front, back)), in_rows(result)
    for row in range(len(rows)):
        for start, stop in ((0, min(front, size)), (max(size - back, 0), size)):
            for at in range(start, stop):
                results[row, at] = rows[row, orders[row, at]]
    return result
