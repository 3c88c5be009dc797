"""Making and growing arrays inside kernels."""

import ctypes
import functools
import mmap
import os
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


@functools.cache
def keep_freed_memory() -> None:
    """Has glibc keep up to 256 MB of freed arrays for the next ones, unless the environment has settings for it.

    It would hand them back to the system, and each call would then pay for fresh pages. This holds for the process.
    """
    is_tuned = "GLIBC_TUNABLES" in os.environ or any(name.startswith("MALLOC_") for name in os.environ)
    if sys.platform == "linux" and not is_tuned and hasattr(library := ctypes.CDLL(None), "gnu_get_libc_version"):
        if library.mallopt(-3, 32 << 20):  # M_MMAP_THRESHOLD, at the most to which glibc raises it by itself
            library.mallopt(-1, 256 << 20)  # M_TRIM_THRESHOLD


def map_pages(array: Any) -> None:
    """Has Linux give an array its memory. A masked store is many times slower on a page that was never written.

    No element changes. Pages that NumPy does not own may be a file's, and are left alone.
    """
    owner = array if array.base is None else array.base
    if sys.platform == "linux" and type(owner) is np.ndarray and owner.flags.owndata and array.nbytes >= 1 << 18:
        start = array.ctypes.data & -mmap.PAGESIZE
        length = ctypes.c_size_t(array.ctypes.data + array.nbytes - start)
        ctypes.pythonapi.madvise(ctypes.c_void_p(start), length, 23)  # MADV_POPULATE_WRITE; older kernels refuse it


def independent(trips: range) -> range:
    """No trip of this loop needs another. It is compiled apart, where LLVM knows that its arrays do not overlap."""
    return trips


def between_wraps(trips: range) -> range:
    """This loop is cut wherever an index wraps around. Within a piece none has to be tested, so it can vectorise."""
    return trips


def tuned_for(*sizes: bool, in_registers: Any = ()) -> None:
    """The rest of the kernel is compiled once more, for these sizes. The arrays are as long as the first of them."""


def reused_array(shape: Any, dtype: Any, apart_from: Any = ()) -> Any:
    """Like `np.empty`, but it is the array of an earlier trip if that fits, and is none of those still in use."""
    return np.empty(shape, dtype)


@intrinsic
def on_the_stack(context: Any, array: Any, size: Any) -> Any:
    """A copy of a contiguous array of this constant length. It must not outlive the kernel."""
    if not isinstance(size, numba.types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        tools, struct, element = numba.core.cgutils, context.make_array(array), context.get_data_type(array.dtype)
        made, length, width = (
            struct(context, builder),
            tools.intp_t(size.literal_value),
            context.get_abi_sizeof(element),
        )
        memory = tools.alloca_once(builder, element, size.literal_value)
        context.populate_array(
            made, data=memory, shape=[length], strides=[tools.intp_t(width)], itemsize=width, meminfo=None
        )
        tools.memcpy(builder, memory, struct(context, builder, operands[0]).data, length)
        return made._getvalue()

    return array(array, size), generate


@intrinsic
def arguments_do_not_overlap(context: Any) -> Any:
    """Tells LLVM that what this function writes it reaches by one argument only, so that it can vectorise freely."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        builder.function.attributes.add("noinline")
        arguments = builder.function.args
        is_pointer = [isinstance(argument.type, llvm_ir().PointerType) for argument in arguments]
        for at in range(6, len(arguments)):
            # An array arrives as its owner, its Python object, two sizes, and then its data.
            if is_pointer[at - 4 : at + 1] == [True, True, False, False, True]:
                arguments[at].add_attribute("noalias")
        return context.get_dummy_value()

    return numba.void(), generate


@intrinsic
def unshared(context: Any, array: Any) -> Any:
    """The same new array. LLVM cannot see through Numba's allocator, and is told here that it overlaps no other."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        ir, byte_pointer = llvm_ir(), numba.core.cgutils.voidptr_t
        shape = ir.FunctionType(byte_pointer, [byte_pointer])
        if not (same := builder.module.globals.get("unshared_pointer")):
            same = ir.Function(builder.module, shape, "unshared_pointer")
            same.linkage = "internal"
            same.attributes.add("noinline")
            same.return_value.add_attribute("noalias")
            inside = ir.IRBuilder(same.append_basic_block())
            inside.ret(inside.asm(shape, "", "=r,0", same.args, side_effect=True))
        made = context.make_array(array)(context, builder, operands[0])
        made.data = builder.bitcast(builder.call(same, [builder.bitcast(made.data, byte_pointer)]), made.data.type)
        context.nrt.incref(builder, array, operands[0])
        return made._getvalue()

    return array(array), generate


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
def large_full(shape: Any, value: Any, dtype: Any) -> Any:
    array = large_array(shape, dtype)
    flat = array.reshape(array.size)
    for position in range(flat.size):
        flat[position] = value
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
