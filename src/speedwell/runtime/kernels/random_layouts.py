"""Where the usual generators keep their state, so that it can be copied as bytes. Their own methods take up to 50 µs.

Nothing here is documented, so each place is found by trial, on a generator of our own. None means that it was not.
"""

import ctypes
import functools
import random
import struct
import sys
from typing import Any

import numpy as np


def bytes_of(thing: Any) -> memoryview:
    """An object's own memory. Whoever keeps this has to keep the object."""
    return memoryview((ctypes.c_char * type(thing).__basicsize__).from_address(id(thing))).cast("B")


@functools.cache
def bits_layout(kind: Any) -> slice | None:
    """The bytes of a bit generator that change with its state."""
    if kind.__name__ not in ("MT19937", "PCG64", "PCG64DXSM"):
        return None
    probe, other, snapshots = kind(0), kind(9), []
    for seed in range(1, 9):
        probe.state = kind(seed).state
        np.random.Generator(probe).random(seed, np.float32)
        snapshots.append(np.frombuffer(bytes(bytes_of(probe)), np.uint32))
    start = np.random.BitGenerator.__basicsize__
    changed = np.flatnonzero(np.ptp(snapshots, axis=0)[start // 4 :]) * 4 + start
    span = slice(int(changed[0]), int(changed[-1]) + 4)
    words = np.frombuffer(bytes(bytes_of(probe)), np.uintp)[span.start // 8 : (span.stop + 7) // 8]
    if any(id(probe) <= word < id(probe) + kind.__basicsize__ for word in words.tolist()):
        return None
    np.random.Generator(probe).random(1, np.float32)
    bytes_of(other)[span] = bytes_of(probe)[span]
    with np.printoptions(threshold=sys.maxsize):
        return span if repr(other.state) == repr(probe.state) else None


@functools.cache
def spare_layout() -> tuple[slice, slice] | None:
    """Of a `RandomState`: the C int that says whether it has a spare normal, and that normal."""
    probe = np.random.RandomState(1)
    probe.standard_normal()
    at = bytes(bytes_of(probe)).find(struct.pack("d", probe.get_state(legacy=False)["gauss"]))
    with_spare = bytes(bytes_of(probe)[at - 8 : at - 4])
    probe.standard_normal()
    is_found = at >= 8 and (with_spare, bytes(bytes_of(probe)[at - 8 : at - 4])) == (b"\1\0\0\0", bytes(4))
    return (slice(at - 8, at - 4), slice(at, at + 8)) if is_found else None


@functools.cache
def python_twister_layout() -> tuple[slice, slice] | None:
    """Of a `random.Random`: its key, and its position in that."""
    probe = random.Random(1)
    probe.getrandbits(32 * 77)
    *key, position = probe.getstate()[1]
    at = bytes(bytes_of(probe)).find(struct.pack("i624I", position, *key))
    return (slice(at + 4, at + 4 + 4 * 624), slice(at, at + 4)) if at >= 0 else None
