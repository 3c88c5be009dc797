"""Sums, extremes and ranks of windows that overlap, in less than a window's length for each.

Nothing is ever subtracted, so a result depends on the terms of its own window alone. It does not drift, and a NaN or a
huge term leaves no trace once it has passed.
"""

from typing import Any

import numpy as np

from .arrays import large_array
from .compiling import njit
from .small_algorithms import between, middle_of, select_pair, zero_of_rank
from .summation import LONGEST_RUN

LONGEST_SLIDING_RUN = LONGEST_RUN
SUMS, MINIMA, MAXIMA = range(3)
"""The kinds of fold."""


@njit(_nrt=False)
def folded_pair(kind: Any, earlier: Any, later: Any) -> Any:
    """Of two extremes, NaN wins. So does the earlier of two that are equal."""
    if kind == SUMS:
        return earlier + later
    stays = earlier <= later if kind == MINIMA else earlier >= later
    return earlier if stays | (earlier != earlier) else later


@njit
def running_folds(kind: Any, empty: Any, terms: Any) -> Any:
    """Of no terms, the first, the first two, and so on."""
    results = large_array(len(terms) + 1, terms.dtype)
    results[0] = total = empty
    for at in range(len(terms)):
        results[at + 1] = total = folded_pair(kind, total, terms[at])
    return results


@njit
def running_sums(terms: Any) -> Any:
    """The same for sums. What rounding loses is carried along, so they are no worse than sums in pairs."""
    results = large_array(len(terms) + 1, terms.dtype)
    results[0] = total = lost = 0.0
    for at in range(len(terms)):
        before, total = total, total + terms[at]
        added = total - before
        lost += (before - (total - added)) + (terms[at] - added)
        results[at + 1] = total + lost if np.isfinite(lost) else total
    return results


@njit
def sliding_folds(kind: Any, empty: Any, terms: Any, width: Any) -> Any:
    """By where the window starts. Among blocks of its width, it is the end of one and the start of the next."""
    width, count = max(width, 0), max(len(terms) - max(width, 0) + 1, 0)
    results = large_array(len(terms) + 1, terms.dtype)
    for first in range(0, count, max(width, 1)):
        results[first] = total = empty
        for at in range(first + width - 1, first - 1, -1):
            results[np.uint64(at)] = total = folded_pair(kind, terms[np.uint64(at)], total)
        total = empty
        for at in range(first + 1, min(first + width, count)):
            total = folded_pair(kind, total, terms[np.uint64(at + width - 1)])
            results[np.uint64(at)] = folded_pair(kind, results[np.uint64(at)], total)
    return results[:count]


@njit(_nrt=False)
def add_shifted(totals: Any, terms: Any, shift: Any, count: Any) -> None:
    for at in range(count):
        totals[at] += terms[np.uint64(at + shift)]


@njit
def pairwise_windows(terms: Any, width: Any, totals: Any) -> None:
    """Adds each window's sum to its total, in the order of `summation.py`, and so with NumPy's bits.

    That order halves a window until the pieces are short. The pieces have only a few lengths, and what one window has
    as its first piece another has as its second. So each length gets a row, with the sum from every start.
    """
    lengths, rows, wanted = np.empty(256, np.int64), 0, np.zeros(width + 1, np.bool_)
    wanted[width] = True
    for length in range(width, 0, -1):
        if wanted[length]:
            lengths[rows], rows = length, rows + 1
            if length > 128:
                wanted[length // 16 * 8] = wanted[length - length // 16 * 8] = True
    stretch = max(1024, width)
    sums, lanes = np.empty((rows, stretch + width), terms.dtype), np.empty(stretch + width + 8, terms.dtype)
    for first in range(0, len(totals), stretch):
        count = min(stretch, len(totals) - first)
        size, in_lanes = count + width - 1, 0
        for at in range(len(lanes)):
            lanes[at] = 0
        for row in range(rows - 1, -1, -1):
            length, own = lengths[row], sums[row]
            starts = size - length + 1
            while in_lanes + 8 <= length <= 128:
                add_shifted(lanes, terms, first + in_lanes, size - in_lanes)
                in_lanes += 8
            if length <= 128:
                for at in range(starts):
                    left = (lanes[at] + lanes[at + 1]) + (lanes[at + 2] + lanes[at + 3])
                    own[at] = left + ((lanes[at + 4] + lanes[at + 5]) + (lanes[at + 6] + lanes[at + 7]))
                for late in range(in_lanes, length):
                    add_shifted(own, terms, first + late, starts)
                continue
            half = length // 16 * 8
            for at in range(starts):
                own[at] = 0
            for part in range(row + 1, rows):
                for shift, piece in ((0, half), (half, length - half)):
                    if lengths[part] == piece:
                        add_shifted(own, sums[part], shift, starts)
        add_shifted(totals[first:], sums[0], np.int64(0), count)


@njit
def sliding_sums(terms: Any, width: Any, run: Any) -> Any:
    """By where the window starts, as `np.sum` would give them. It takes at most a `run` of terms at a time."""
    totals = large_array(max(len(terms) - max(width, 0) + 1, 0), terms.dtype)
    for at in range(len(totals)):
        totals[at] = 0
    for done in range(0, width if len(totals) else 0, run):
        pairwise_windows(terms[done:], min(run, width - done), totals)
    return totals


@njit
def ordered_window(series: Any) -> Any:
    """The series, its count of NaNs up to each point, and room for a part of it in order. Last comes a record of that
    part's ends, those of the latest window, and how many windows in a row have crept forward."""
    nans = np.zeros(len(series) + 1, np.int64)
    for at in range(len(series)):
        nans[at + 1] = nans[at] + np.isnan(series[at])
    return series.copy(), nans, np.empty(len(series), series.dtype), np.zeros(5, np.int64)


@njit(_nrt=False)
def count_below(ordered: Any, count: Any, value: Any) -> Any:
    """Bisects without a branch that depends on the data."""
    low = 0
    while count > 1:
        half = count // 2
        low, count = low + half * (ordered[np.uint64(low + half - 1)] < value), count - half
    return low + (count > 0 and ordered[np.uint64(low)] < value)


@njit(_nrt=False)
def move_window(series: Any, ordered: Any, ends: Any, start: Any, stop: Any) -> None:
    first, last = (ends[0], ends[1]) if ends[0] <= start <= ends[1] <= stop else (start, start)
    count = last - first
    for old in range(first, start):
        place, count = count_below(ordered, count, series[old]), count - 1
        while np.signbit(ordered[place]) != np.signbit(series[old]):  # The zeros are equal, but not the same.
            place += 1
        for at in range(place, count):
            ordered[np.uint64(at)] = ordered[np.uint64(at + 1)]
    for new in range(last, stop):
        place = count_below(ordered, count, series[new])
        for at in range(count, place, -1):
            ordered[np.uint64(at)] = ordered[np.uint64(at - 1)]
        ordered[place], count = series[new], count + 1
    ends[0], ends[1] = start, stop


@njit(_nrt=False)
def distance_of_rank(ordered: Any, count: Any, rank: Any, centre: Any) -> Any:
    """The values nearest to a centre lie side by side. Bisection finds the first of them."""
    low, high = 0, count - rank - 1
    while low < high:
        middle = (low + high) // 2
        is_later = centre - ordered[np.uint64(middle)] > ordered[np.uint64(middle + rank + 1)] - centre
        low, high = middle + 1 if is_later else low, high if is_later else middle
    return max(abs(ordered[low] - centre), abs(ordered[low + rank] - centre))


@njit(_nrt=False)
def window_pair(window: Any, start: Any, stop: Any, rank: Any, wants_next: Any, centre: Any) -> Any:
    """As `select_pair`, for a part of the series, or for its distances from a centre.

    A window that keeps creeping forward is kept in order. For one that jumps about, selecting takes less.
    """
    series, nans, ordered, ends = window
    count, is_clean = stop - start, nans[start] == nans[stop]
    if centre is not None:
        is_clean &= np.isfinite(centre)
    if is_clean and (start != ends[2] or stop != ends[3]):
        has_crept = 0 <= start - ends[2] <= 16 and 0 <= stop - ends[3] <= 16
        ends[2], ends[3], ends[4] = start, stop, (ends[4] + 1) * has_crept
        if ends[4] >= 8:
            move_window(series, ordered, ends, start, stop)
    if not is_clean or start != ends[0] or stop != ends[1]:
        ends[0] = ends[1] = -1
        for at in range(count):
            ordered[at] = series[start + at] if centre is None else abs(series[start + at] - centre)
        return select_pair(ordered[:count], rank, wants_next)
    following = min(rank + wants_next, count - 1)
    if centre is None:
        return ordered[rank], ordered[following]
    low = distance_of_rank(ordered, count, rank, centre)
    return low, distance_of_rank(ordered, count, following, centre) if wants_next else low


@njit(_nrt=False)
def window_rank(window: Any, start: Any, stop: Any, rank: Any, centre: Any = None) -> Any:
    found = window_pair(window, start, stop, rank, np.bool_(False), centre)[0]
    return zero_of_rank(window[0][start:stop], rank) if found == 0 and centre is None else found


@njit(_nrt=False)
def window_median(window: Any, start: Any, stop: Any, centre: Any = None) -> Any:
    is_even = (stop - start) % 2 == 0
    low, high = window_pair(window, start, stop, (stop - start - 1) // 2, is_even, centre)
    return window[0].dtype.type(middle_of(low, high, is_even))


@njit(_nrt=False)
def window_quantile(window: Any, start: Any, stop: Any, share: Any, centre: Any = None) -> Any:
    position = (stop - start - 1) * share
    low, high = window_pair(window, start, stop, int(position), np.bool_(True), centre)
    return between(low, high, position - int(position))
