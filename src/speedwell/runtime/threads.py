"""Sharing a loop among Numba's threads, only where that is safe and pays."""

import os
import sys
import threading
import time
from typing import Any

from speedwell.runtime.dispatch import njit, numba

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


def usable_threads() -> int:
    """Numba's thread pools survive neither a fork nor two callers at once, so those callers get one thread."""
    in_worker = os.getpid() != STARTED_IN or getattr(sys.modules.get("multiprocessing"), "parent_process", bool)()
    threads = int(numba.get_num_threads()) if numba else 1  # This also loads the pool, which a cached kernel links to.
    return 1 if in_worker or threading.current_thread() is not threading.main_thread() or MACHINE_IS_BUSY else threads


@njit
def share_of(first: Any, end: Any, share: Any, shares: Any) -> Any:
    return first + (end - first) * share // shares, first + (end - first) * (share + 1) // shares
