"""Lets a call into a kernel's machine code only if the arguments have the very types that it was compiled for.

Numba's dispatcher would see to that, and its machine code checks nothing. A gate is a built-in function that goes down
a table of probes. Each reads a word at some offset from what an earlier one read, and compares some of its bits.
"""

import ctypes
from typing import Any

import numpy as np

from ..guards.failures import SUPPORT

# NumPy's `NPY_ARRAY_C_CONTIGUOUS`, `_F_CONTIGUOUS`, `_ALIGNED` and `_WRITEABLE`.
ARRAY_PACKED, ARRAY_BY_COLUMNS, ARRAY_ALIGNED, ARRAY_WRITABLE = 0x1, 0x2, 0x100, 0x400
CLASS_OFFSET, LENGTH_OFFSET = 8, 16
DTYPE_LETTERS_OFFSET = 24
"""Of a dtype's `kind`, `char` and `byteorder`."""
NUMBER_CODES = "?bBhHiIlLqQfdFD"
SIMPLE_CLASSES = frozenset({type(None), bool, int, float, complex, str, *(np.dtype(c).type for c in NUMBER_CODES)})

GATE_TEXT = """
%probe = type {i64, i64, i64, i64, i64}  ; which probe's word, the offset from it, a mask, what is wanted, its own word
%table = type {ptr, ptr, i64, [0 x %probe]}  ; Numba's wrapper, the constants, how many probes, and those
@gate_table = external global %table
@name = private constant [7 x i8] c"kernel\\00"
@method = private global {ptr, ptr, i32, ptr} {ptr @name, ptr @gate, i32 1, ptr null}  ; METH_VARARGS

declare ptr @PyCFunction_NewEx(ptr, ptr, ptr)
declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyObject_GetItem(ptr, ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare void @Py_DecRef(ptr)

define ptr @new_gate(ptr %otherwise) {
  %made = call ptr @PyCFunction_NewEx(ptr @method, ptr %otherwise, ptr null)
  ret ptr %made
}

define private ptr @gate(ptr %otherwise, ptr %arguments) {
start:
  %count = load i64, ptr getelementptr (%table, ptr @gate_table, i32 0, i32 2)
  store ptr %arguments, ptr getelementptr (%table, ptr @gate_table, i32 0, i32 3, i64 0, i32 4)
  br label %next
next:
  %last = phi i64 [0, %start], [%at, %check]
  %at = add i64 %last, 1
  %is_done = icmp eq i64 %at, %count
  br i1 %is_done, label %enter, label %check
check:
  %row = getelementptr %table, ptr @gate_table, i32 0, i32 3, i64 %at
  %fields = load %probe, ptr %row
  %earlier = extractvalue %probe %fields, 0
  %offset = extractvalue %probe %fields, 1
  %mask = extractvalue %probe %fields, 2
  %wanted = extractvalue %probe %fields, 3
  %source = getelementptr %table, ptr @gate_table, i32 0, i32 3, i64 %earlier, i32 4
  %object = load ptr, ptr %source
  %place = getelementptr i8, ptr %object, i64 %offset
  %word = load i64, ptr %place
  %target = getelementptr %probe, ptr %row, i32 0, i32 4
  store i64 %word, ptr %target
  %bits = and i64 %word, %mask
  %fits = icmp eq i64 %bits, %wanted
  br i1 %fits, label %next, label %pass_on
enter:
  %wrapper = load ptr, ptr @gate_table
  %result = call ptr %wrapper(ptr null, ptr %arguments, ptr null)
  ret ptr %result
pass_on:
  %answer = call ptr @PyObject_Call(ptr %otherwise, ptr %arguments, ptr null)
  ret ptr %answer
}

; Numba's own would import Numba. One in Python, behind ctypes, would swallow Ctrl-C.
define ptr @numba_unpickle(ptr %data, i32 %size, ptr %checksum) {
  %length = sext i32 %size to i64
  %key = call ptr @PyBytes_FromStringAndSize(ptr %data, i64 %length)
  %failed = icmp eq ptr %key, null
  br i1 %failed, label %give_up, label %look_up
give_up:
  ret ptr null
look_up:
  %constants = load ptr, ptr getelementptr (%table, ptr @gate_table, i32 0, i32 1)
  %found = call ptr @PyObject_GetItem(ptr %constants, ptr %key)
  call void @Py_DecRef(ptr %key)
  ret ptr %found
}
"""


class ArrayRecord(ctypes.Structure):
    """NumPy's `PyArrayObject`."""

    _fields_ = (
        ("references", ctypes.c_int64),
        ("head", ctypes.c_char * (object.__basicsize__ - 8)),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


class GateProbes:
    """Those that admit arguments like these, whose `types` are the same in any process. It may raise a `TypeError`."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.rows = [(0, 0, 0, 0, id(arguments))]
        self.types = self.admit(arguments, 0)

    def probe(self, earlier: int, offset: int, wanted: int, mask: int = -1) -> int:
        word = ctypes.c_int64.from_address(self.rows[earlier][-1] + offset).value
        if word & mask != wanted & mask:
            raise TypeError("an object is laid out in another way")
        self.rows.append((earlier, offset, mask, wanted & mask, word))
        return len(self.rows) - 1

    def follow(self, earlier: int, offset: int, thing: Any) -> int:
        """A probe that finds an object, and takes any."""
        at = self.probe(earlier, offset, id(thing))
        self.rows[at] = earlier, offset, 0, 0, id(thing)
        return at

    def admit(self, value: Any, at: int) -> Any:
        self.probe(at, CLASS_OFFSET, id(cls := type(value)))
        if cls is tuple:
            self.probe(at, LENGTH_OFFSET, len(value))
            items = enumerate(value, tuple.__basicsize__ // 8)
            return [self.admit(item, self.follow(at, 8 * word, item)) for word, item in items]
        if cls is np.ndarray or (issubclass(cls, np.ndarray) and cls.__module__.startswith(SUPPORT)):
            return self.admit_array(value, at)
        if cls not in SIMPLE_CLASSES or (cls is int and not -(2**63) < value < 2**63):
            raise TypeError(f"a gate cannot tell the type of this {cls.__name__}")
        return f"{cls.__module__}.{cls.__name__}"

    def admit_array(self, array: Any, at: int) -> Any:
        dtype, flags = array.dtype, array.flags.num
        if dtype.char not in NUMBER_CODES or not dtype.isnative:
            raise TypeError(f"a gate cannot tell an array of {dtype}")
        letters = int.from_bytes(f"{dtype.kind}{dtype.char}{dtype.byteorder}".encode(), "little")
        self.probe(self.follow(at, ArrayRecord.dtype.offset, dtype), DTYPE_LETTERS_OFFSET, letters, 0xFFFFFF)
        self.probe(at, ArrayRecord.rank.offset, array.ndim, 0xFFFFFFFF)
        telling = ARRAY_PACKED | ARRAY_ALIGNED | ARRAY_WRITABLE | (0 if flags & ARRAY_PACKED else ARRAY_BY_COLUMNS)
        self.probe(at, ArrayRecord.flags.offset, flags, telling)
        return dtype.str, array.ndim, flags & telling

    def table(self, constants: Any) -> Any:
        """`gate_table`. Its first word is left for the address of Numba's wrapper."""
        words = [0, id(constants), len(self.rows), *(word for row in self.rows for word in row)]
        return (ctypes.c_int64 * len(words))(*words)
