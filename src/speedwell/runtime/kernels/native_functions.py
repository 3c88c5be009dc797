"""Makes a kernel one of Python's built-in functions, so that a library calls it with no Python in between.

Numba's own way in costs more than a small function does. This one is made for the arguments of one call, and has only
to see that those of a later call are alike. Any other call, and one on which the kernel gives up, goes to Python.
"""

import ctypes
from typing import Any

import numpy as np

from ..guards.environment import requirement
from .arithmetic import llvm_ir
from .c_calls import python_api
from .callbacks import call_compiled
from .compiling import intrinsic
from .gates import ARRAY_ALIGNED, ARRAY_PACKED, ARRAY_WRITABLE, ArrayRecord
from .numba_on_demand import numba

FRAME_WORDS = 1024
TAKES_TUPLE_AND_DICT = 0x1 | 0x2  # METH_VARARGS | METH_KEYWORDS
PLAIN_CALL = ctypes.cast(ctypes.pythonapi.PyObject_Call, ctypes.c_void_p).value
DOUBLE = np.dtype(np.float64)


class MethodRecord(ctypes.Structure):
    """Python's `PyMethodDef`, and then the frame in which `native_function` keeps what its function needs."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
        ("answered", ctypes.c_int64),
        ("frame", ctypes.c_int64 * FRAME_WORDS),
    )


@requirement
def needs_known_arrays() -> str:
    array, flags = np.zeros((3, 5)), ARRAY_PACKED | ARRAY_ALIGNED | ARRAY_WRITABLE
    seen = ArrayRecord.from_address(id(array))
    found = seen.data, seen.rank, seen.dtype, seen.flags & flags
    is_known = found == (array.ctypes.data, 2, id(DOUBLE), flags) and seen.shape[:2] + seen.strides[:2] == [3, 5, 40, 8]
    return "" if is_known else "this NumPy lays its arrays out in another way"


def point_kind(value: Any) -> int | str | None:
    """For an argument that may change from call to call: the rank of packed doubles, `strided`, or a number's class."""
    if type(value) is not np.ndarray:
        return "float" if type(value) is float else "float64" if type(value) is np.float64 else None
    if value.dtype is not DOUBLE or not (flags := value.flags).aligned or not value.ndim or value.size >= 2**31:
        return None
    return value.ndim if flags.c_contiguous else "strided" if value.ndim == 1 else None


class Switch(int):
    """The `self` of a built-in function, which runs a kernel while one is connected, and otherwise calls this object.

    Its value is the address of its `MethodRecord`.
    """

    record: MethodRecord
    kept: Any

    def __new__(cls, *unused: Any) -> Any:
        record = MethodRecord(b"compiled", PLAIN_CALL, TAKES_TUPLE_AND_DICT)
        switch = super().__new__(cls, ctypes.addressof(record))
        switch.record, switch.kept = record, None
        return switch

    def as_builtin(self) -> Any:
        make = python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        return make(int(self), self, None)

    def connect(self, maker: Any, points: tuple[Any, ...], same: tuple[Any, ...], held: Any, finish: Any) -> None:
        """From now on, a call with arguments like `points` and then the very objects `same` runs the kernel.

        `maker` is a kernel around `native_function`. The result is `finish` of the kernel's, or else its only one.
        """
        spare = [np.empty(0)]
        tools = 0 if finish is None else id(finish), id(np.empty), id(DOUBLE), id(spare)
        marks = *tools, *map(id, map(type, points)), *map(id, same)
        self.record.function = maker(int(self), marks, *points, *held)
        self.kept = same, held, finish, spare

    def disconnect(self) -> None:
        self.record.function, self.kept = PLAIN_CALL, None


class NativeWriter:
    """Writes `PyObject *function(PyObject *switch, PyObject *arguments, PyObject *keywords)`."""

    def __init__(self, context: Any, module: Any) -> None:
        self.tools, self.ir, self.context = numba.core.cgutils, llvm_ir(), context
        self.word, self.pointer = self.ir.IntType(64), self.tools.voidptr_t
        shape = self.ir.FunctionType(self.pointer, [self.pointer] * 3)
        self.function = self.ir.Function(module, shape, module.get_unique_name("native"))
        self.function.linkage = "internal"
        self.builder = self.ir.IRBuilder(self.function.append_basic_block())
        self.api, self.null = context.get_python_api(self.builder), self.pointer(None)
        self.in_python = self.function.append_basic_block()
        with self.builder.goto_block(self.in_python):
            self.builder.ret(self.c("PyObject_Call", self.pointer, *self.function.args))

    def c(self, name: str, result: Any, *arguments: Any) -> Any:
        shape = self.ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(self.tools.get_or_insert_function(self.builder.module, shape, name), arguments)

    def field(self, owner: Any, offset: int, of: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(owner, [self.word(offset)]), of.as_pointer())

    def of_array(self, array: Any, name: str, of: Any) -> Any:
        return self.builder.load(self.field(array, getattr(ArrayRecord, name).offset, of))

    def expect(self, found: Any, wanted: Any, otherwise: Any = None) -> None:
        onward = self.function.append_basic_block()
        self.builder.cbranch(self.builder.icmp_unsigned("==", found, wanted), onward, otherwise or self.in_python)
        self.builder.position_at_end(onward)

    def expect_like(self, given: Any, array: Any, dtype: Any, flags: int, otherwise: Any = None) -> None:
        """That NumPy's array `given` has the shape of Numba's, the dtype and these flags."""
        builder, small = self.builder, self.ir.IntType(32)
        extents = self.tools.unpack_tuple(builder, array.shape)
        self.expect(self.of_array(given, "dtype", self.pointer), dtype, otherwise)
        self.expect(self.of_array(given, "rank", small), small(len(extents)), otherwise)
        self.expect(builder.and_(self.of_array(given, "flags", small), small(flags)), small(flags), otherwise)
        for axis, extent in enumerate(extents):
            found = builder.load(self.field(self.of_array(given, "shape", self.pointer), 8 * axis, self.word))
            self.expect(found, extent, otherwise)

    def made(self, result: Any) -> Any:
        """What Python's API gave, unless it raised."""
        with self.builder.if_then(self.tools.is_null(self.builder, result), likely=False):
            self.builder.ret(self.null)
        return result

    def unboxed(self, given: Any, of: Any, first: Any, dtype: Any) -> Any:
        """The number in `given`, or the array `first` over the memory of `given`."""
        if not isinstance(of, numba.types.Array):
            return self.api.float_as_double(given)
        array = self.context.make_array(of)(self.context, self.builder, first)
        flags = ARRAY_ALIGNED | ARRAY_PACKED * (of.layout == "C") | ARRAY_WRITABLE * of.mutable
        self.expect_like(given, array, dtype, flags)
        array.data, array.parent = self.of_array(given, "data", array.data.type), given
        if of.layout != "C":
            array.strides = self.builder.load(self.of_array(given, "strides", array.strides.type.as_pointer()))
        return array._getvalue()

    def boxed(self, value: Any, of: Any, empty: Any, dtype: Any, spare: Any) -> Any:
        """An array goes into the one that was made last, unless anything but the list `spare` still holds that."""
        api, builder = self.api, self.builder
        if not isinstance(of, numba.types.Array):
            return self.made(api.from_native_value(of, value))
        assert of.dtype == numba.float64 and of.layout == "C"
        array = self.context.make_array(of)(self.context, builder, value)
        anew, ready = self.function.append_basic_block(), self.function.append_basic_block()
        with builder.goto_block(anew):
            shape = self.made(api.from_native_value(numba.types.UniTuple(numba.int64, of.ndim), array.shape))
            made = api.call_function_objargs(empty, [shape])
            api.decref(shape)
            api.list_setitem(spare, self.word(0), self.made(made))
            builder.branch(ready)
        last = api.list_getitem(spare, 0)
        self.expect(self.of_array(last, "references", self.word), self.word(1), anew)
        self.expect_like(last, array, dtype, ARRAY_ALIGNED | ARRAY_PACKED | ARRAY_WRITABLE, anew)
        builder.branch(ready)
        builder.position_at_end(ready)
        api.incref(result := api.list_getitem(spare, 0))
        self.tools.raw_memcpy(builder, self.of_array(result, "data", array.data.type), array.data, array.nitems, 8)
        self.context.nrt.decref(builder, of, value)
        return result

    def write(self, kernel: Any, signature: Any, frame_type: Any, points: int) -> None:
        api, builder, tools, small = self.api, self.builder, self.tools, self.ir.IntType(32)
        switch, arguments, keywords = self.function.args
        # A solver that is written in C would otherwise never see Ctrl-C.
        with builder.if_then(tools.is_not_null(builder, self.c("PyErr_CheckSignals", small)), likely=False):
            builder.ret(self.null)
        record = self.c("PyLong_AsVoidPtr", self.pointer, switch)
        frame = builder.load(self.field(record, MethodRecord.frame.offset, frame_type))
        words, *values = tools.unpack_tuple(builder, frame)
        finish, empty, dtype, spare, *marks = (
            builder.inttoptr(w, self.pointer) for w in tools.unpack_tuple(builder, words)
        )
        with builder.if_then(tools.is_not_null(builder, keywords)):
            self.expect(self.c("PyDict_Size", self.word, keywords), self.word(0))
        self.expect(api.tuple_size(arguments), self.word(len(marks)))
        for at, mark in enumerate(marks):
            given = api.tuple_getitem(arguments, at)
            self.expect(api.get_type(given) if at < points else given, mark)
            if at < points:
                values[at] = self.unboxed(given, signature.args[at], values[at], dtype)
        status, results = call_compiled(self.context, builder, kernel, signature, values)
        with builder.if_then(status.is_python_exc, likely=False):
            is_error = self.c("PyErr_ExceptionMatches", small, api.get_c_object("PyExc_Exception"))
            with builder.if_then(tools.is_null(builder, is_error)):
                builder.ret(self.null)
            api.err_clear()
        self.expect(status.is_error, tools.false_bit)
        answered = self.field(record, MethodRecord.answered.offset, self.word)
        builder.store(builder.add(builder.load(answered), self.word(1)), answered)
        pairs = zip(
            tools.unpack_tuple(builder, results, len(signature.return_type)), signature.return_type, strict=True
        )
        objects = [self.boxed(value, of, empty, dtype, spare) for value, of in pairs]
        if len(objects) == 1:
            with builder.if_then(tools.is_null(builder, finish)):
                builder.ret(objects[0])
        result = api.call_function_objargs(finish, objects)
        for each in objects:
            api.decref(each)
        builder.ret(result)


def borrowed(context: Any, builder: Any, value: Any, of: Any) -> Any:
    """An array without the owner that Numba gave it, which lasts for one call only. `Switch` keeps the memory."""
    if not isinstance(of, numba.types.Array):
        assert isinstance(of, numba.types.Number | numba.types.Boolean)
        return value
    array = context.make_array(of)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


@intrinsic
def native_function(typing: Any, kernel: Any, record: Any, marks: Any, points: Any, held: Any) -> Any:
    """The address of a C function around `kernel(*points, *held)`, which gives a tuple of numbers and packed doubles.

    `record` and `marks` are as `Switch.connect` gives them.
    """
    inner = kernel.get_call_type(typing, (*points, *held), {})

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        tools = numba.core.cgutils
        given = [*tools.unpack_tuple(builder, operands[3], len(points))]
        given += tools.unpack_tuple(builder, operands[4], len(held))
        values = [borrowed(context, builder, value, of) for value, of in zip(given, inner.args, strict=True)]
        frame = tools.make_anonymous_struct(builder, [operands[2], *values])
        assert context.get_abi_sizeof(frame.type) <= 8 * FRAME_WORDS
        address = builder.add(operands[1], operands[1].type(MethodRecord.frame.offset))
        builder.store(frame, builder.inttoptr(address, frame.type.as_pointer()))
        writer = NativeWriter(context, builder.module)
        writer.write(kernel, inner, frame.type, len(points))
        return builder.ptrtoint(writer.function, tools.intp_t)

    return numba.int64(kernel, numba.int64, marks, points, held), generate
