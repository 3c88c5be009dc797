"""Sorting, selection and elimination for arrays too small to be worth a call into NumPy. Most take no NaN."""

from typing import Any

import numpy as np

from ..guards.failures import Fallback
from .arithmetic import running_minimum
from .compiling import njit


@njit
def stable_order(values: Any) -> Any:
    count, width = len(values), 8
    order, merged = np.empty(count, np.int64), np.empty(count, np.int64)
    for new in range(count):
        at = new
        while at % width and values[new] < values[order[at - 1]]:
            order[at], at = order[at - 1], at - 1
        order[at] = new
    while width < count:
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for at in range(start, end):
                from_right = left == middle or (right < end and values[order[right]] < values[order[left]])
                merged[at] = order[right if from_right else left]
                left, right = left + (not from_right), right + from_right
        order, merged, width = merged, order, 2 * width
    return order


@njit
def sorted_copy(values: Any) -> Any:
    order, result = stable_order(values), np.empty(len(values), values.dtype)
    for at in range(len(values)):
        result[at] = values[order[at]]
    return result


@njit(_nrt=False)
def select_rank(values: Any, rank: Any) -> Any:
    """Moves the value of this rank to its place, with no smaller one after it. No branch depends on the data."""
    low, high = 0, len(values)
    while high - low > 1:
        first, middle, last = values[low], values[(low + high) // 2], values[high - 1]
        pivot, smaller = max(min(first, middle), min(max(first, middle), last)), low
        for at in range(low, high):
            value = values[np.uint64(at)]
            values[np.uint64(at)], values[np.uint64(smaller)] = values[np.uint64(smaller)], value
            smaller += value < pivot
        if rank < smaller:
            high = smaller
            continue
        if smaller == low:
            for at in range(low, high):
                value = values[np.uint64(at)]
                values[np.uint64(at)], values[np.uint64(smaller)] = values[np.uint64(smaller)], value
                smaller += value <= pivot
            if rank < smaller:
                break
        low = smaller
    return values[rank]


@njit(_nrt=False)
def zero_of_rank(values: Any, rank: Any) -> Any:
    """Which of 0.0 and -0.0 a stable sort puts there."""
    for at in range(len(values)):
        rank -= values[at] < 0
    for at in range(len(values)):
        rank -= values[at] == 0
        if rank < 0:
            break
    return values[at]


@njit
def value_of_rank(values: Any, rank: Any) -> Any:
    """`sorted_copy(values)[rank]`."""
    found = select_rank(values.copy(), rank)
    return found if found else zero_of_rank(values, rank)


@njit(_nrt=False)
def select_pair(values: Any, rank: Any, wants_next: Any) -> Any:
    """The floats of this rank and, if it is wanted and there is one, of the next. With any NaN about, both are NaN."""
    has_nan = False
    for at in range(len(values)):
        has_nan |= np.isnan(values[at])
    if has_nan:
        return values.dtype.type(np.nan), values.dtype.type(np.nan)
    low = select_rank(values, rank)
    high = values[-1] if wants_next else low
    for at in range(rank + 1, len(values) if wants_next else 0):
        high = running_minimum(high, values[np.uint64(at)])
    return low, high


@njit(_nrt=False)
def between(low: Any, high: Any, share: Any) -> Any:
    """From the nearer end, as NumPy's quantiles are."""
    return high - (high - low) * (1 - share) if share >= 0.5 else low + (high - low) * share


@njit(_nrt=False)
def middle_of(low: Any, high: Any, is_even: Any) -> Any:
    """NumPy takes a mean, whose sum starts from 0.0 and so is never -0.0."""
    return (low + high + 0.0) / 2 if is_even else low + 0.0


@njit(_nrt=False)
def median_in_place(values: Any) -> Any:
    is_even = len(values) % 2 == 0
    low, high = select_pair(values, (len(values) - 1) // 2, is_even)
    return values.dtype.type(middle_of(low, high, is_even))


@njit(_nrt=False)
def quantile_in_place(values: Any, share: Any) -> Any:
    position = (len(values) - 1) * share
    low, high = select_pair(values, int(position), np.bool_(True))
    return between(low, high, position - int(position))


@njit
def has_ties(values: Any, order: Any, front: Any, back: Any) -> Any:
    """Whether so many values at the front of each row's order, or at its back, fail to rise. NaN ties with anything."""
    rows, orders, size = in_rows(values), in_rows(order), values.shape[-1]
    for row in range(len(rows)):
        for start, stop in ((0, min(front, size)), (max(size - back, 0), size)):
            for at in range(start + 1, stop):
                if not rows[row, orders[row, at - 1]] < rows[row, orders[row, at]]:
                    return True
    return False


@njit
def in_rows(values: Any) -> Any:
    return values[None, :] if values.ndim == 1 else values


@njit(error_model="numpy", _nrt=False)
def eliminate(rows: Any) -> Any:
    """Turns [A | B] into [I | X] where A X = B, and gives the determinant of A."""
    count, width = rows.shape
    determinant, largest = 1.0, 0.0
    for row in range(count):
        for column in range(count):
            largest = max(largest, abs(rows[row, column]))
    for step in range(count):
        best = step
        for row in range(step + 1, count):
            best = row if abs(rows[row, step]) > abs(rows[best, step]) else best
        pivot = rows[best, step]
        if not abs(pivot) > 1e-9 * largest:
            raise Fallback("a matrix is so nearly singular that the method would matter")
        determinant *= pivot if best == step else -pivot
        for column in range(step, width):
            rows[best, column], rows[step, column] = rows[step, column], rows[best, column] / pivot
        for row in range(count):
            factor = rows[row, step]
            for column in range(step, width if row != step else 0):
                rows[row, column] -= factor * rows[step, column]
    return determinant
