"""Making and growing arrays inside kernels."""

import sys
from typing import Any

import numpy as np

from .arithmetic import llvm_ir
from .compiling import intrinsic, njit
from .numba_on_demand import numba


@intrinsic
def ask_for_huge_pages(context: Any, address: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        ir = llvm_ir()
        if sys.platform == "linux":
            shape = ir.FunctionType(ir.IntType(32), [ir.IntType(64), ir.IntType(64), ir.IntType(32)])
            madvise = builder.module.globals.get("madvise") or ir.Function(builder.module, shape, "madvise")
            builder.call(madvise, [*operands, ir.IntType(32)(14)])  # MADV_HUGEPAGE
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64), generate


@intrinsic
def arguments_do_not_overlap(context: Any) -> Any:
    """Tells LLVM that what this function writes it reaches by one argument only, so that it can vectorise freely."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        arguments = builder.function.args
        is_pointer = [isinstance(argument.type, llvm_ir().PointerType) for argument in arguments]
        for at in range(6, len(arguments)):
            # An array arrives as its owner, its Python object, two sizes, and then its data.
            if is_pointer[at - 4 : at + 1] == [True, True, False, False, True]:
                arguments[at].add_attribute("noalias")
        return context.get_dummy_value()

    return numba.void(), generate


@intrinsic
def hidden_one(context: Any) -> Any:
    """1, passed through an empty line of assembly so that LLVM cannot tell."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        ir = llvm_ir()
        word = ir.IntType(64)
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [word(1)], side_effect=False)

    return numba.int64(), generate


@njit
def large_array(shape: Any, dtype: Any) -> Any:
    """As NumPy allocates. With small pages, first touching a large array costs more than most kernels do."""
    array = np.empty(shape, dtype)
    if array.nbytes >= 1 << 22:
        ask_for_huge_pages((np.int64(array.ctypes.data) + 4095) & -4096, array.nbytes - 4096)
    return array


@njit
def backward_stop(stop: Any, extent: Any) -> Any:
    """The end of a backward slice, where -1 means before the first element and not the last."""
    return stop if stop >= 0 else -extent - 1


@njit
def true_positions(mask: Any) -> Any:
    flat, count = mask.reshape(mask.size), 0
    for position in range(flat.size):
        count += flat[position]
    positions, found = np.empty(count + 1, np.int64), np.uint64(0)
    for position in range(flat.size):
        positions[found] = position
        found += np.uint64(flat[position])
    return positions[:count]


@njit
def copy_elements(target: Any, start: Any, source: Any) -> None:
    flat_target, flat_source = target.reshape(target.size), source.reshape(source.size)
    for position in range(source.size):
        flat_target[np.uint64(start + position)] = flat_source[position]


@njit
def extended(array: Any, more: Any) -> Any:
    both = np.empty((len(array) + len(more),) + array.shape[1:], array.dtype)  # noqa: RUF005
    copy_elements(both, 0, array)
    copy_elements(both, array.size, more)
    return both


@njit
def with_room(room: Any, used: Any, array: Any, more: Any) -> Any:
    """A buffer that starts with `array` and `more`. It is `room` if `array` is all that `room` holds so far."""
    is_latest = room.ctypes.data == array.ctypes.data and used == len(array) and room.shape[1:] == array.shape[1:]
    if not is_latest or used + len(more) > len(room):
        room = np.empty((2 * (len(array) + len(more)),) + array.shape[1:], array.dtype)  # noqa: RUF005
        copy_elements(room, 0, array)
    copy_elements(room, array.size, more)
    return room
