"""A log of what a kernel overwrites in large arrays, so that being able to undo costs no more than the writing.

A kernel sees it as the address of a page of words: how many are in use, the `id` of the function that takes a full
page, and then the entries. An entry is the old bytes, their address and their number, so it is read from its end.
"""

import ctypes
from types import TracebackType
from typing import Any

import numpy as np

from ..guards.concurrency import has_other_threads
from ..guards.failures import require
from .c_calls import words_at
from .callbacks import python_call
from .compiling import intrinsic, njit
from .numba_on_demand import numba

LOG_USED, LOG_TURNER, LOG_START = range(3)
LOG_FULL, LOG_ENTRY_BYTES = 3500, 4096
log_page = ctypes.c_int64 * (LOG_FULL + LOG_ENTRY_BYTES // 8 + 2)


class logged_for_undoing:
    """Once the log is a quarter of the arrays' size, it copies them and stops: `LOG_USED` is then 0."""

    def __init__(self, *arrays: Any) -> None:
        require(not has_other_threads(), "another thread could write to an array that may have to be put back")
        self.arrays, self.page = arrays, log_page(LOG_START)
        self.full_pages: list[Any] = []
        self.copies: list[tuple[Any, Any]] = []

    def __enter__(self) -> int:
        self.turner = self.turn_page
        self.page[LOG_TURNER] = id(self.turner)
        undo_page(address := ctypes.addressof(self.page))  # It is empty. Compiling this later would be too late.
        return address

    def turn_page(self) -> None:
        self.full_pages.append(log_page.from_buffer_copy(self.page))
        is_long = 4 * len(self.full_pages) * ctypes.sizeof(log_page) > sum(array.nbytes for array in self.arrays)
        if is_long:
            self.copies = [(array, array.copy()) for array in self.arrays]
        self.page[LOG_USED] = 0 if is_long else LOG_START

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        del self.turner
        if error is not None:
            for array, contents in self.copies:
                array[...] = contents
            for page in (self.page, *reversed(self.full_pages)):
                undo_page(ctypes.addressof(page))


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        tools = numba.core.cgutils
        tools.raw_memcpy(builder, *(builder.inttoptr(at, tools.voidptr_t) for at in operands[:2]), operands[2], 1)
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@njit(cache=True)
def undo_page(log: Any) -> None:
    words = words_at(log)
    end = words[LOG_USED]
    while end > LOG_START:
        address, count = words[end - 2], words[end - 1]
        end -= 2 + (count + 7 >> 3)
        copy_bytes(address, log + 8 * end, count)


@njit(_nrt=False)
def log_bytes(log: Any, address: Any, count: Any) -> None:
    words = words_at(log)
    while count > 0 and words[LOG_USED]:
        taken = min(count, LOG_ENTRY_BYTES)
        copy_bytes(log + 8 * words[LOG_USED], address, taken)
        end = words[LOG_USED] + (taken + 7 >> 3) + 2
        words[end - 2], words[end - 1], words[LOG_USED] = address, taken, end
        address, count = address + taken, count - taken
        if end > LOG_FULL:
            python_call(words[LOG_TURNER], ())


@njit(_nrt=False, forceinline=True)
def log_element(log: Any, array: Any, index: Any) -> int:
    if words_at(log)[LOG_USED]:
        address = np.int64(array.ctypes.data)
        for axis in range(len(index)):
            address += index[axis] * array.strides[axis]
        log_bytes(log, address, array.itemsize)
    return 0


@njit(_nrt=False, error_model="numpy")
def log_box(log: Any, array: Any, lows: Any, highs: Any) -> int:
    """Logs the part of the box that is inside the array, a row at a time if rows lie in one piece."""
    outer = len(lows) - (array.strides[-1] == array.itemsize)
    corner, pieces, count = np.int64(array.ctypes.data), 1, array.itemsize
    for axis in range(len(lows)):
        low, high = max(lows[axis], 0), min(highs[axis], array.shape[axis] - 1)
        if high < low:
            return 0
        corner += low * array.strides[axis]
        pieces, count = (pieces * (high - low + 1), count) if axis < outer else (pieces, count * (high - low + 1))
    for piece in range(pieces):
        if not words_at(log)[LOG_USED]:
            break
        address, rest = corner, piece
        for axis in range(outer - 1, -1, -1):
            rest, at = divmod(rest, min(highs[axis], array.shape[axis] - 1) - max(lows[axis], 0) + 1)
            address += at * array.strides[axis]
        log_bytes(log, address, count)
    return 0
