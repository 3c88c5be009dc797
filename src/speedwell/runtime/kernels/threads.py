"""Sharing a loop among Numba's threads, only where that is safe and pays."""

import functools
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..guards.environment import needs_numba
from .compiling import njit
from .numba_on_demand import numba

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
def start_thread_pool() -> None:
    """Numba sets OpenMP's thread count for the thread that starts its pool, and PyTorch goes by that count.

    It also settles multiprocessing's start method, which the program may still want to choose.
    """
    method = multiprocessing.get_start_method(allow_none=True)
    with ThreadPoolExecutor(1) as starter:
        starter.submit(numba.get_num_threads).result()
    multiprocessing.set_start_method(method, force=True)


def usable_threads() -> int:
    """Numba's thread pools survive neither a fork nor two callers at once, so those callers get one thread."""
    needs_numba()
    start_thread_pool()  # A cached kernel links to it, however many threads it uses.
    in_worker = os.getpid() != STARTED_IN or multiprocessing.parent_process()
    if in_worker or threading.current_thread() is not threading.main_thread() or MACHINE_IS_BUSY:
        return 1
    return int(numba.get_num_threads())


@njit
def share_of(first: Any, end: Any, share: Any, shares: Any) -> Any:
    """Rounded up, so that the thread which answers signals is not the first to run out of trips."""
    return first - (first - end) * share // shares, first - (first - end) * (share + 1) // shares


@njit
def small_shares(trips: Any, threads: Any) -> Any:
    """How many. Few trips are dealt out one by one, or the same thread could get all the larger shares."""
    return trips if trips < 128 * threads else 16 * threads
