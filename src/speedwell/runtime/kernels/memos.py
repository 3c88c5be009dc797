"""Where a kernel remembers a function's value for some argument."""

from typing import Any

import numpy as np

from .c_calls import in_kernels

MEMO_SLOTS = 256


def compiled_memo_slot(argument: Any) -> Any:
    bits = np.float64(argument).view(np.uint64)
    return np.int64((bits * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(56))


@in_kernels(compiled_memo_slot)
def memo_slot(argument: float) -> int:
    """0.0 and -0.0, which compare equal, get different ones."""
    with np.errstate(over="ignore"):
        return int(compiled_memo_slot(argument))
