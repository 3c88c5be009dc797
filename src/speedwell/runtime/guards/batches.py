"""Runs a loop's trips through its fast path in batches, and leaves to the original each trip that needs Python.

A batch is done whole or not at all. If one of its trips fails, the trips before that one become the batch, and the
loop's own body takes the next. Batches are short, so that output appears and little work is ever repeated.
"""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

from .dispatch import records_beside
from .failures import Committed, Fallback
from .rivalry import Rivalry
from .trips import MOST_TRIPS, first_trips, trips_in

BATCH_SECONDS = 0.04
MOST_GROWTH = 256
TRIP_IN_HAND = (ctypes.c_int64 * 1)()
"""How far into its batch a kernel has got. Only a hint: any shorter batch is as right as any other."""


class Pace:
    """Chooses the length of each batch of one loop."""

    def __init__(self) -> None:
        self.trip = 0
        """How many trips there have been, in either way."""
        self.size, self.seconds = 1, BATCH_SECONDS
        self.last = 0, 0.0
        self.fails_before = 0
        self.failure = -1, ""
        """The next trip that is known to need Python, and why."""
        self.rhythms: dict[str, tuple[int, int]] = {}
        """By the reason: the last trip that needed Python, and how long after the one before."""

    def next_count(self) -> int:
        """A batch ends where a failure is due, as after `if step % 100 == 0`, and that trip is tried alone."""
        count = self.size if self.trip >= self.fails_before else (self.fails_before - self.trip + 1) // 2
        for last, gap in self.rhythms.values():
            if gap:
                count = min(count, (last - self.trip) % gap or 1)
        return count

    def failed(self, count: int, reached: int, reason: str) -> int:
        """Gives the count to try instead."""
        if count > 1 and not 0 <= reached < count:
            self.fails_before = self.trip + count
            return count // 2
        count = reached if count > 1 else 0
        self.failure = self.trip + count, reason
        return count

    def handed_over(self) -> Fallback:
        reason = self.failure[1]
        if reason in self.rhythms or len(self.rhythms) < 8:
            self.rhythms[reason] = self.trip, self.trip - self.rhythms.get(reason, (self.trip, 0))[0]
        self.trip, self.fails_before = self.trip + 1, 0
        return Fallback(reason)

    def succeeded(self, count: int, seconds: float) -> None:
        for reason, (last, gap) in list(self.rhythms.items()):
            if gap and (last - self.trip) % gap == 0:
                self.rhythms[reason] = last, 0
        self.trip += count
        (few, short), (many, long) = sorted([self.last, (count, seconds)])
        if 0 < 2 * few <= many and long < short * (many / few) ** 0.25:
            # The time goes to getting in and out, as when a long list is copied, and shorter batches would not help.
            self.seconds = max(self.seconds, 4 * min(short, long))
        fitting = int(count * min(self.seconds / max(seconds, 1e-7), MOST_GROWTH))
        if not self.last[0]:
            self.size = 2  # the first call loaded the kernel
        elif fitting > self.size or seconds > 2 * self.seconds:
            self.size = min(max(fitting, 1), MOST_TRIPS)
        self.last = count, seconds


def in_batches(endless: bool = False, may_end: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For an entry whose first input is what lies ahead. Its guard passes a `trips_over`, unless the loop is `endless`.

    If it `may_end` the loop, its first result is the number of trips that it then began, or else 0.
    """

    def decorate(entry: Callable[..., Any]) -> Callable[..., Any]:
        pace, rivalry, records = Pace(), Rivalry(), records_beside(entry)

        @functools.wraps(entry)
        def batch(module: dict[str, Any], *inputs: Any) -> Any:
            if rivalry.to_run and (left := rivalry.trips_for_python()):
                record = records[entry.__name__]
                pace.trip, record.rest, record.streak = pace.trip + left, left - 1, 0
                raise Fallback("entering the fast path after each hand-over may cost more than it saves")
            if pace.failure[0] == pace.trip:
                rivalry.handed_over()
                raise pace.handed_over()
            trips, inputs = (None, inputs) if endless else (inputs[0], inputs[1:])
            ahead = trips.ahead() if trips else range(MOST_TRIPS)
            count = min(pace.next_count(), trips_in(ahead))
            while count:
                TRIP_IN_HAND[0], start = -1, time.perf_counter()
                try:
                    results = entry(module, first_trips(ahead, count), *inputs)
                    break
                except Fallback as error:
                    rivalry.seconds += time.perf_counter() - start
                    count = pace.failed(count, TRIP_IN_HAND[0], str(error))
                except Exception:
                    pace.size = count // 4 + 1
                    raise
            else:
                rivalry.handed_over()
                raise pace.handed_over()
            count = (may_end and results[0]) or count
            pace.succeeded(count, seconds := time.perf_counter() - start)
            rivalry.trips, rivalry.seconds = rivalry.trips + count, rivalry.seconds + seconds
            records[entry.__name__].hits += count - 1
            if trips:
                # They are taken after the guard has assigned the results, which an interrupt must not come between.
                trips.owed = count - 1
                if may_end and results[0]:
                    try:
                        trips.settle()
                    except Exception as error:  # from a bar that cannot be drawn
                        raise Committed from error
            return results

        return batch

    return decorate
