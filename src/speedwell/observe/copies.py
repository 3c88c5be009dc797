"""Copies of large arrays that take no memory: they lie in unnamed temporary files, and are read a piece at a time."""

import contextlib
import itertools
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

LARGE_BYTES = 2**24
_PIECE_ELEMENTS = 2**20
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def is_large(array: np.ndarray) -> bool:
    return array.nbytes >= LARGE_BYTES and not array.dtype.hasobject


def copy_to_keep(array: np.ndarray) -> np.ndarray:
    """Not to be written to. Read it by `pieces`, or all of it comes into memory."""
    with contextlib.suppress(OSError):
        # The program may need the disk too.
        if is_large(array) and shutil.disk_usage(tempfile.gettempdir()).free > 3 * array.nbytes:
            return _on_disk(array)
    return array.copy(order="K")


def _on_disk(array: np.ndarray) -> np.ndarray:
    axes = _outermost_first(array)
    with tempfile.TemporaryFile() as file:
        for at in pieces(array):
            file.write(np.ascontiguousarray(array[at].transpose(axes)).view(np.uint8).data)
        file.flush()
        _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    shape = [array.shape[axis] for axis in axes]
    return np.frombuffer(mapping, array.dtype).reshape(shape).transpose(np.argsort(axes))


def _outermost_first(array: np.ndarray) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def pieces(array: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Indices that cover the array in the order of its memory, and keep its rank. A small array is one piece."""
    if not is_large(array):
        yield (...,)
        return
    steps, room = {}, _PIECE_ELEMENTS
    for axis in reversed(axes := _outermost_first(array)):
        steps[axis] = min(room, array.shape[axis])
        room //= steps[axis]
    for starts in itertools.product(*(range(0, array.shape[axis], steps[axis]) for axis in axes)):
        first = dict(zip(axes, starts, strict=True))
        try:
            yield tuple(slice(first[axis], first[axis] + steps[axis]) for axis in range(array.ndim))
        finally:
            for mapping in list(_mappings) if hasattr(mmap, "MADV_DONTNEED") else ():
                mapping.madvise(mmap.MADV_DONTNEED)


def same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    if first.itemsize in (1, 2, 4, 8) and not first.dtype.hasobject:
        bits = f"u{first.itemsize}"
        return all(np.array_equal(first[at].view(bits), second[at].view(bits)) for at in pieces(first))
    return all(first[at].tobytes() == second[at].tobytes() for at in pieces(first))
