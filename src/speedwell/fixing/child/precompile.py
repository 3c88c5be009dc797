"""Compiles candidates on the idle cores. Each forked child fills Numba's cache on disk, where the parent finds it."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Sequence

_POLL_SECONDS = 0.02
_MOST_KILOBYTES = 350_000


def spare_cores() -> int:
    """Only Linux can fork a process that has used its libraries, and tell how many cores it may use."""
    if sys.platform != "linux":
        return 0
    import resource

    # Each child makes a whole call, and so may need as much memory as the program did.
    is_small = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < _MOST_KILOBYTES
    return len(os.sched_getaffinity(0)) - 1 if is_small else 0


def run_together(own: Callable[[], object], others: Sequence[Callable[[], object]], patience: float) -> list[float]:
    """Runs `own` here and each of the others in a child. Gives the processor time of each.

    What goes wrong in a child is ignored: the parent makes the same call afterwards, under watch.
    """
    children = [_forked(work) for work in others]
    start = time.perf_counter()
    try:
        own()
    finally:
        seconds = time.perf_counter() - start
        deadline = start + patience
        spent = [_reaped(child, deadline) for child in children]
    return [seconds, *spent]


def _forked(work: Callable[[], object]) -> int:
    with warnings.catch_warnings(action="ignore"):  # about the program's threads, which the child does not need
        child = os.fork()
    if not child:
        try:
            work()
        finally:
            os._exit(0)
    return child


def _reaped(child: int, deadline: float) -> float:
    while not (status := os.wait4(child, os.WNOHANG))[0]:
        if time.perf_counter() > deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
    return status[2].ru_utime + status[2].ru_stime
