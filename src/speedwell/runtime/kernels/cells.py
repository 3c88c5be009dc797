"""Finds the points that have a label, or lie in a box, without looking at all the others.

A point has one to three keys. Each key's range is cut into equal parts, and the points are sorted by the cell that they
then lie in. A larger key never has an earlier part, whatever the rounding, so the cells of a box hold all its points.
"""

from typing import Any

import numpy as np

from .arithmetic import llvm_ir
from .compiling import intrinsic, njit
from .numba_on_demand import numba


@intrinsic
def lowest_set_bit(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.cttz(operands[0], llvm_ir().IntType(1)(1))

    return numba.int64(numba.int64), generate


@njit(_nrt=False)
def part_of(key: Any, origin: Any, scale: Any, parts: Any) -> Any:
    place = (np.float64(key) - origin) * scale
    return int(min(place, parts - 1.0)) if place > 0 else 0


@njit(error_model="numpy")
def into_cells(keys: Any, lowest: Any = -np.inf, highest: Any = np.inf) -> Any:
    """For a tuple of like arrays, which hold one key each. A point is a position in C order.

    No search will go beyond the `lowest` and the `highest` first key, so an image's background is left out at once.
    """
    values, count = keys[0].ravel(), 0
    wanted = np.empty(len(values), np.int64)
    for point in range(len(values)):
        wanted[np.uint64(count)] = point
        count += (lowest <= values[point]) & (values[point] <= highest)
    parts = min(count // 16, 1 << 16) + 1 if len(keys) == 1 else int((count / 4) ** (1 / len(keys))) + 1
    cell_of, scales, cells = np.zeros(count, np.int64), np.empty((len(keys), 2)), 1
    for axis in range(len(keys)):
        values, low, high = keys[axis].ravel(), np.inf, -np.inf
        for at in range(count):
            value = np.float64(values[np.uint64(wanted[at])])
            if not low <= value <= high and abs(value) < np.inf:
                low, high = min(low, value), max(high, value)
        scale = parts / (high - low)
        scales[axis, 0], scales[axis, 1] = low, scale
        for at in range(count):
            cell_of[at] += cells * part_of(values[np.uint64(wanted[at])], low, scale, parts)
        cells *= parts
    starts, points = np.zeros(cells + 1, np.int64), np.empty(count, np.int64)
    in_order = np.empty((len(keys), count), values.dtype)
    for at in range(count):
        starts[np.uint64(cell_of[at])] += 1
    for cell in range(cells):
        starts[cell + 1] += starts[cell]
    for at in range(count - 1, -1, -1):
        starts[np.uint64(cell_of[at])] -= 1
        points[np.uint64(starts[np.uint64(cell_of[at])])] = wanted[at]
    for axis in range(len(keys)):
        values = keys[axis].ravel()
        for at in range(count):
            in_order[axis, at] = values[np.uint64(points[at])]
    return points, in_order, starts, scales, parts, len(values)


@njit(_nrt=False)
def parts_between(scales: Any, parts: Any, axis: Any, lows: Any, highs: Any) -> Any:
    if axis >= len(lows):
        return 0, 1
    origin, scale = scales[axis, 0], scales[axis, 1]
    return part_of(lows[axis], origin, scale, parts), part_of(highs[axis], origin, scale, parts) + 1


@njit
def positions_within(cells: Any, lows: Any, highs: Any) -> Any:
    """The points each of whose keys is at least its low and at most its high, in their first order."""
    points, keys, starts, scales, parts, limit = cells
    left, right = parts_between(scales, parts, np.int64(0), lows, highs)
    front, back = parts_between(scales, parts, np.int64(1), lows, highs)
    bottom, top = parts_between(scales, parts, np.int64(2), lows, highs)
    most = count = 0
    for layer in range(bottom, top):
        for row in range(layer * parts + front, layer * parts + back):
            most += max(starts[row * parts + right] - starts[row * parts + left], 0)
    found = np.empty(most, np.int64)
    for layer in range(bottom, top):
        for row in range(layer * parts + front, layer * parts + back):
            for at in range(starts[row * parts + left], starts[row * parts + right]):
                inside = True
                for axis in range(len(lows)):
                    inside &= (lows[axis] <= keys[axis, np.uint64(at)]) & (keys[axis, np.uint64(at)] <= highs[axis])
                found[np.uint64(count)] = points[np.uint64(at)]
                count += inside
    if (right - left) * (back - front) * (top - bottom) > 1:
        sort_positions(found[:count], limit)
    return found[:count]


@njit
def sort_positions(positions: Any, limit: Any) -> None:
    """They are distinct, and below the limit. A few are inserted one by one, and more are marked in a row of bits."""
    if len(positions) ** 2 < limit // 8:
        for new in range(1, len(positions)):
            position, place = positions[new], new
            while place > 0 and positions[place - 1] > position:
                positions[place] = positions[place - 1]
                place -= 1
            positions[place] = position
        return
    marks, count = np.zeros(limit // 64 + 1, np.int64), 0
    for at in range(len(positions)):
        marks[np.uint64(positions[at] >> 6)] |= 1 << (positions[at] & 63)
    for at in range(len(marks)):
        word = marks[at]
        while word:
            bit = lowest_set_bit(word)
            positions[np.uint64(count)] = 64 * at + bit
            word ^= np.int64(1) << bit
            count += 1


@njit
def positions_that_pass(positions: Any, passes: Any) -> Any:
    kept, count = np.empty(len(positions), np.int64), 0
    for at in range(len(positions)):
        kept[np.uint64(count)] = positions[at]
        count += passes[at]
    return kept[:count]


@njit(_nrt=False)
def just_below(end: Any) -> Any:
    """The highest float that is less. If there is none, it is NaN, which no key passes."""
    return np.nextafter(end, type(end)(-np.inf)) if end > -np.inf else type(end)(np.nan)


@njit(_nrt=False)
def just_above(end: Any) -> Any:
    return -just_below(-end)


@njit(_nrt=False)
def reach_up(centre: Any, radius: Any) -> Any:
    """No key above this seems to lie within the radius, even in single precision. NaN sets no limit."""
    end = centre + (radius * 1.0001 + 1e-18)
    return end if end == end else np.inf


@njit(_nrt=False)
def reach_down(centre: Any, radius: Any) -> Any:
    return -reach_up(-centre, radius)
