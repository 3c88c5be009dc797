"""Calls of a library's C functions. An address differs between processes, so a cached kernel gets it as an argument."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from .compiling import intrinsic
from .numba_on_demand import numba


def in_kernels(version: Any, allocates: bool = False) -> Callable[[Any], Any]:
    """Kernels that call the decorated function get this version of it. Python gets the function, and compiles nothing.

    Unless it `allocates`, it counts no references to its arguments, which would cost more than a random draw does.
    """

    def register(function: Any) -> Any:
        options = {"error_model": "numpy", "_nrt": allocates, "no_cfunc_wrapper": True}
        numba.once_imported(
            lambda: numba.extending.overload(function, jit_options=options, strict=False)(lambda *types: version)
        )
        return function

    return register


def also_in_kernels(function: Any) -> Any:
    return in_kernels(function)(function)


@intrinsic
def call_instruction(context: Any, address: Any, like: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = numba.core.cgutils.unpack_tuple(builder, operands[2])
        shape = numba.core.cgutils.ir.FunctionType(operands[1].type, [value.type for value in values])
        return builder.call(builder.inttoptr(operands[0], shape.as_pointer()), values)

    return like(numba.int64, like, arguments), generate


@intrinsic
def words_at(context: Any, address: Any) -> Any:
    """The int64s from an address on. Unlike an array, it has no references to count."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[0], operands[0].type.as_pointer())

    return numba.types.CPointer(numba.int64)(numba.int64), generate


def compiled_c_call(address: Any, like: Any, arguments: Any) -> Any:
    return call_instruction(address, like, arguments)


@in_kernels(compiled_c_call)
def c_call(address: Any, like: Any, arguments: Any) -> Any:
    """The result has the type of `like`. A float stands for a double, and an int for a pointer or a C integer."""
    types = [ctypes.c_double if isinstance(value, float) else ctypes.c_int64 for value in (like, *arguments)]
    return ctypes.CFUNCTYPE(*types)(int(address))(*arguments)


@cache
def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """With a prototype of our own, since those of `ctypes.pythonapi` are shared with the whole program."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def capsule_name(capsule: Any) -> bytes:
    name: bytes = python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    return name


def capsule_address(capsule: Any) -> int:
    pointer_in = python_api("PyCapsule_GetPointer", ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    return int(pointer_in(capsule, capsule_name(capsule)))
