"""Calls of the inner loops of NumPy's ufuncs, which give NumPy's own results to the last bit.

A loop is read from the ufunc's `PyUFuncObject`, and called as a `PyUFuncGenericFunction`. Both are in NumPy's C API.
A kernel knows one by the address of two words: the function, and the data that it is to get.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from ..guards.environment import requirement
from .c_calls import c_call, in_kernels, words_at
from .compiling import intrinsic
from .numba_on_demand import numba


@cache
def loop_words(name: str) -> Any:
    """For the loop on doubles."""
    ufunc, start = getattr(np, name), id(getattr(np, name)) + object.__basicsize__
    counts, tables = (ctypes.c_int32 * 9).from_address(start), (ctypes.c_int64 * 2).from_address(start + 16)
    if type(ufunc) is not np.ufunc or [*counts[:3], counts[8]] != [ufunc.nin, 1, ufunc.nargs, ufunc.ntypes]:
        raise TypeError("a ufunc has another layout")
    at = ufunc.types.index("d" * ufunc.nin + "->d")
    words = (ctypes.c_int64 * 2)(*(table and ctypes.c_int64.from_address(table + 8 * at).value for table in tables))
    if not words[0]:
        raise TypeError("a ufunc has no table of loops")
    return words


def loop_address(name: str) -> int:
    return ctypes.addressof(loop_words(name))


def run_loop_on(name: str, arrays: list[Any], sizes: list[int], steps: list[int]) -> None:
    tables = [np.array(each, np.int64) for each in ([array.ctypes.data for array in arrays], sizes, steps)]
    c_call(loop_words(name)[0], 0, (*(table.ctypes.data for table in tables), loop_words(name)[1]))


@requirement
def needs_same_loop(name: str) -> str:
    """Called as a kernel calls it, the loop gives the bits that the ufunc gives for a whole array."""
    ufunc, given, got = getattr(np, name), np.linspace(0.01, 1.9, 64), np.zeros(72)
    with np.errstate(all="ignore"):
        if name == "matmul":
            square, wanted = given.reshape(8, 8), np.matmul(given.reshape(8, 8), given.reshape(8, 8)).ravel()
            run_loop_on(name, [square, square, got], [1, 8, 8, 8], [0, 0, 0, *[64, 8] * 3])
        else:
            others = [np.array(1.3)] * (ufunc.nin - 1)
            wanted = ufunc(given, *others)
            for at in range(64):
                run_loop_on(name, [given[at:], *others, got[at:]], [1], [8, *[0] * len(others), 8])
    return "" if np.array_equal(got[:64], wanted, equal_nan=True) else f"this NumPy's `{name}` has another inner loop"


@intrinsic
def on_stack(context: Any, words: Any) -> Any:
    """The address of a copy of a tuple, which lasts until the calling function returns."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        slot = numba.core.cgutils.alloca_once_value(builder, operands[0])
        return builder.ptrtoint(slot, context.get_value_type(numba.int64))

    return numba.int64(words), generate


def compiled_run_loop(loop: Any, pointers: Any, sizes: Any, steps: Any) -> Any:
    return c_call(words_at(loop)[0], 0, (on_stack(pointers), on_stack(sizes), on_stack(steps), words_at(loop)[1]))


@in_kernels(compiled_run_loop)
def run_loop(loop: Any, pointers: Any, sizes: Any, steps: Any) -> Any:
    raise NotImplementedError("only a kernel has a stack to pass these on")


def compiled_loop_of_one(loop: Any, x: Any) -> Any:
    # With a gap, since NumPy takes another path for operands that seem to overlap.
    space = on_stack((np.float64(x), 0.0, 0.0, 0.0))
    run_loop(loop, (space, space + 24), (1,), (8, 8))
    return np.int64(words_at(space)[3]).view(np.float64)


@in_kernels(compiled_loop_of_one)
def loop_of_one(loop: Any, x: Any) -> Any:
    raise NotImplementedError("outside a kernel, the ufunc itself serves")


def compiled_loop_of_two(loop: Any, x: Any, y: Any) -> Any:
    space = on_stack((np.float64(x), np.float64(y), 0.0, 0.0, 0.0))
    run_loop(loop, (space, space + 8, space + 32), (1,), (8, 0, 8))
    return np.int64(words_at(space)[4]).view(np.float64)


@in_kernels(compiled_loop_of_two)
def loop_of_two(loop: Any, x: Any, y: Any) -> Any:
    raise NotImplementedError("outside a kernel, the ufunc itself serves")


def compiled_vector_product(loop: Any, a: Any, b: Any) -> Any:
    total = on_stack((0.0,))
    pointers = np.int64(a.ctypes.data), np.int64(b.ctypes.data), total
    run_loop(loop, pointers, (1, 1, len(a), 1), (0, 0, 0, 0, a.strides[0], b.strides[0], 0, 0, 0))
    return np.int64(words_at(total)[0]).view(np.float64)


@in_kernels(compiled_vector_product)
def vector_product(loop: Any, a: Any, b: Any) -> Any:
    return a @ b


def compiled_matrix_product(loop: Any, a: Any, b: Any) -> Any:
    """A vector has extent 1 and step 0 on the axis that it lacks."""
    has_rows, has_columns = a.ndim - 1, b.ndim - 1
    rows, columns = a.shape[0] if has_rows else 1, b.shape[-1] if has_columns else 1
    flat = np.empty(rows * columns)
    pointers = np.int64(a.ctypes.data), np.int64(b.ctypes.data), np.int64(flat.ctypes.data)
    steps = a.strides[0] * has_rows, a.strides[-1], b.strides[0], b.strides[-1] * has_columns
    steps = (0, 0, 0) + steps + (8 * columns * has_rows, 8 * has_columns)  # type: ignore[assignment]  # noqa: RUF005
    run_loop(loop, pointers, (1, rows, b.shape[0], columns), steps)
    return flat


@in_kernels(compiled_matrix_product, allocates=True)
def matrix_product(loop: Any, a: Any, b: Any) -> Any:
    """With its rows end to end."""
    return (a @ b).ravel()
