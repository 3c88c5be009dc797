"""The part of NumPy's C interface that the library uses, and what it takes for granted about the installed NumPy."""

import ctypes
import functools
import math
import struct
import sys
from typing import Annotated, Any

import numpy as np

from ..guards.environment import release_of, requirement
from ..native.language import Bytes, Struct, Words, assembly, byte, inline, int32, python
from .cells import Py

BOOL_NUMBER, INT_NUMBER, FLOAT_NUMBER = (np.dtype(each).num for each in (np.bool, np.int64, np.float64))
LAST_NUMBER_TYPE, HALF_NUMBER = np.dtype(np.clongdouble).num, np.dtype(np.float16).num
OWNS_DATA, IS_ALIGNED, IS_WRITABLE = 0x4, 0x100, 0x400
OWN_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
"""Each has all its state inside the object."""


class PyScalar(Struct):
    head: Annotated[Words, 2]
    bits: int


class PyDtype(Struct):
    head: Annotated[Words, 3]
    letters: Annotated[Bytes, 2]
    byte_order: byte
    number: int32
    flags: int
    width: int
    alignment: int
    metadata: Py


class PyArray(Struct):
    head: Annotated[Words, 2]
    data: Bytes
    rank: int32
    extents: Words
    strides: Words
    base: Py
    dtype: PyDtype
    flags: int32


class PyUfunc(Struct):
    head: Annotated[Words, 4]
    loops: Words
    loop_data: Words
    loop_count: int32
    reserved: int32
    name: Bytes
    types: Bytes
    """For each loop, the numbers of its operands' types and then of its result's."""


class EntryPoints(Struct):
    """Inside a `bytes`."""

    head: Annotated[Words, 4]
    new_array: int
    set_base: int
    uniform: int
    normal: int
    exponential: int
    bounded: int
    interval: int


def address_in_capsule(capsule: Any, name: bytes | None) -> int:
    shape = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    return shape(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


@functools.cache
def packed_entry_points() -> bytes:
    table = address_in_capsule(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
    names = ("uniform", "normal", "exponential", "bounded_uint64", "interval")
    return struct.pack(
        "7q",
        *(ctypes.c_int64.from_address(table + 8 * number).value for number in (93, 282)),
        *(ctypes.cast(library[f"random_{name}"], ctypes.c_void_p).value for name in names),
    )


@inline
def entry_points() -> EntryPoints:
    return EntryPoints(python(packed_entry_points()))


@assembly(
    "inttoptr i64 $0 to ptr",
    "trunc i64 $2 to i32",
    "trunc i64 $4 to i32",
    "trunc i64 $7 to i32",
    "call ptr $a(ptr $1, i32 $b, ptr $3, i32 $c, ptr $5, ptr $6, i32 0, i32 $d, ptr null) nounwind",
)
def call_new_array(
    code: int, cls: Py, rank: int, extents: Words, number: int, strides: Words, data: Bytes, flags: int
) -> Py: ...


@assembly("inttoptr i64 $0 to ptr", "call i32 $a(ptr $1, ptr $2) nounwind", "icmp ne i32 $b, 0")
def fails_to_set_base(code: int, array: Py, base: Py) -> bool: ...


@assembly("inttoptr i64 $0 to ptr", "call void $a(ptr $1, ptr $2, ptr $3, i64 $4) nounwind")
def call_inner_loop(code: int, pointers: Words, extents: Words, steps: Words, data: int) -> None: ...


@functools.cache
def spare_normal_offset() -> int:
    """Of the flag and the number that a `RandomState` keeps. It is 0 unless its normals are by the polar method."""
    theirs, ours, expected = np.random.RandomState(1), np.random.RandomState(1), list[float]()
    while len(expected) < 32:
        x, y = 2.0 * ours.random() - 1.0, 2.0 * ours.random() - 1.0
        if (square := x * x + y * y) < 1.0:
            expected += [math.sqrt(-2.0 * math.log(square) / square) * each for each in (y, x)]
    is_polar = theirs.normal(0.3, 1.7, 31).tolist() == [0.3 + 1.7 * each for each in expected[:31]]
    memory = ctypes.string_at(id(theirs), type(theirs).__basicsize__)
    at = memory.find(struct.pack("d", expected[31])) - 8
    return at if is_polar and at > 0 and memory[at : at + 4] == b"\1\0\0\0" else 0


def places_of_state(generator: Any) -> bytes | None:
    """The address of its `bitgen_t`, then the address and the length of its bits, and the address of its spare."""
    bits, start = generator._bit_generator, np.random.BitGenerator.__basicsize__
    spare = spare_normal_offset() if type(generator) is np.random.RandomState else None
    if spare == 0 or not any(type(bits) is getattr(np.random, name) for name in OWN_BIT_GENERATORS):
        return None
    bitgen, length = address_in_capsule(bits.capsule, b"BitGenerator"), type(bits).__basicsize__ - start
    return struct.pack("4q", bitgen, id(bits) + start, length, id(generator) + spare if spare else 0)


def picks_as_expected(make: Any, integers: str) -> bool:
    """`choice` is not part of the C interface, and a `Generator` may change its ways."""
    theirs, ours, edges = make(1), make(1), np.cumsum([0.25, 0.125, 0.625])
    found = [(theirs.choice(7), theirs.choice(3, p=[0.25, 0.125, 0.625])) for _ in range(8)]
    expected = [(int(getattr(ours, integers)(7)), int((edges <= ours.random()).sum())) for _ in range(8)]
    return repr(found) == repr(expected)


@requirement
def needs_known_numpy() -> str:
    if release_of(np.__version__)[0] != 2:
        return f"NumPy {np.__version__} is not of version 2"
    try:
        packed_entry_points()
    except OSError as error:
        return f"NumPy's random numbers have no C interface ({error})"
    counts = (ctypes.c_int32 * 9).from_address(id(np.add) + object.__basicsize__)
    if [*counts[:3], counts[8]] != [2, 1, 3, np.add.ntypes]:
        return "NumPy's ufuncs have another layout"
    is_same = picks_as_expected(np.random.RandomState, "randint") and picks_as_expected(
        np.random.default_rng, "integers"
    )
    return "" if is_same else "this NumPy's `choice` draws other numbers"
