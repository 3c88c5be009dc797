"""Sharing a loop among Numba's threads, only where that is safe and pays."""

import functools
import os
import sys
import threading
import time
from typing import Any

from .arrays import arguments_do_not_overlap, hidden_one
from .compiling import njit, prange
from .numba_extensions import default_thread_count, start_numbas_pool
from .numba_on_demand import numba
from .polls import after_failed_threads, fails_among_threads

__all__ = ["after_failed_threads", "arguments_do_not_overlap", "fails_among_threads", "hidden_one", "prange"]

STARTED_IN = os.getpid()


class BusyMachine:
    """Threads wait for each other after every loop, so when other programs take their cores one thread is faster."""

    def __init__(self) -> None:
        self.checked = self.avoid_until = 0.0
        self.preemptions = self.count()
        self.strikes = 0

    def count(self) -> int:
        return 0 if sys.platform == "win32" else int(__import__("resource").getrusage(0).ru_nivcsw)

    def __bool__(self) -> bool:
        now = time.perf_counter()
        if now - self.checked > 0.05:
            preemptions = self.count()
            if now > self.avoid_until:
                crowded = preemptions - self.preemptions > 120 * (now - self.checked)
                self.strikes = min(self.strikes + 1, 6) if crowded else 0
                self.avoid_until = now + 0.05 * 2**self.strikes if self.strikes > 1 else 0.0
            self.checked, self.preemptions = now, preemptions
        return now < self.avoid_until - 0.06  # The last of a rest is a trial, so that the next check means something.


MACHINE_IS_BUSY = BusyMachine()


@functools.cache
def expect_threads() -> None:
    """A kernel links to the pool, however many threads it uses. Numba must not start it in the program's thread."""
    numba.once_imported(start_numbas_pool)


def usable_threads() -> int:
    """Numba's thread pools survive neither a fork nor two callers at once, so those callers get one thread."""
    expect_threads()
    processes = sys.modules.get("multiprocessing.process")
    in_worker = os.getpid() != STARTED_IN or (processes and processes.parent_process())
    if in_worker or threading.current_thread() is not threading.main_thread() or MACHINE_IS_BUSY:
        return 1
    return int(numba.get_num_threads()) if "numba" in sys.modules else default_thread_count()


def among_threads(trips: range, threads: int) -> range:
    """An `independent` loop that so many threads share. Trips that differ in length are dealt out in small shares."""
    return trips


@njit
def share_of(first: Any, end: Any, share: Any, shares: Any) -> Any:
    """Rounded up, so that the thread which answers signals is not the first to run out of trips."""
    return first - (first - end) * share // shares, first - (first - end) * (share + 1) // shares


@njit
def small_shares(trips: Any, threads: Any) -> Any:
    """How many. Few trips are dealt out one by one, or the same thread could get all the larger shares."""
    return trips if trips < 128 * threads else 16 * threads
