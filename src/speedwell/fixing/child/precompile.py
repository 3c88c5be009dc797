"""Compiles candidates on the idle cores. Each forked child fills the cache on disk, where the parent finds it."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable
from functools import cache

_POLL_SECONDS = 0.02
_MOST_KILOBYTES = 350_000


@cache
def spare_cores() -> int:
    """Only Linux can fork a process that has used its libraries, and tell how many cores it may use.

    A child makes a whole call, and so may need as much memory as the program did. Ask before the compiler adds to that.
    """
    if sys.platform != "linux":
        return 0
    import resource

    is_small = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < _MOST_KILOBYTES
    return len(os.sched_getaffinity(0)) - 1 if is_small else 0


class FirstCall:
    """Is made in a child. What goes wrong there is ignored: the parent makes the same call afterwards, under watch."""

    def __init__(self, call: Callable[[], object], patience: float) -> None:
        self._deadline = time.perf_counter() + patience
        with warnings.catch_warnings(action="ignore"):  # about the program's threads, which the child does not need
            self._child = os.fork()
        if not self._child:
            try:
                call()
            finally:
                os._exit(0)

    def wait(self) -> float:
        """Gives the child's processor time."""
        while not (status := os.wait4(self._child, os.WNOHANG))[0]:
            if time.perf_counter() > self._deadline:
                os.kill(self._child, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
        return status[2].ru_utime + status[2].ru_stime
