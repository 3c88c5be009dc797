"""Sharing a loop among Numba's threads, only where that is safe."""

import os
import threading
from typing import Any

from speedwell.runtime.dispatch import njit, numba

STARTED_IN = os.getpid()


def usable_threads() -> int:
    """Numba's thread pools survive neither a fork nor two callers at once, so those callers get one thread."""
    if numba is None or os.getpid() != STARTED_IN or threading.current_thread() is not threading.main_thread():
        return 1
    return int(numba.get_num_threads())


@njit
def share_of(first: Any, end: Any, share: Any, shares: Any) -> Any:
    return first + (end - first) * share // shares, first + (end - first) * (share + 1) // shares
