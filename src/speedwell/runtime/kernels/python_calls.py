"""Calls of Python functions from a kernel, and the checks that their results are what the kernel was compiled for.

A function gets read-only views of the kernel's arrays, so it cannot change them, and a view of one gives itself away.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from ..guards.failures import Fallback, is_called_library, pass_on_programs_error, require
from ..guards.inputs import is_strided
from .compiling import intrinsic
from .numba_on_demand import numba


def kept_object(api: Any, builder: Any, constant: Any) -> Any:
    """A Python object for a constant, made on first use and kept."""
    tools = numba.core.cgutils
    slot = tools.add_global_variable(builder.module, api.pyobj, builder.module.get_unique_name("kept"))
    slot.linkage, slot.initializer = "internal", api.get_null_object()
    with builder.if_then(tools.is_null(builder, builder.load(slot)), likely=False):
        builder.store(api.unserialize(api.serialize_object(constant)), slot)
    return builder.load(slot)


def python_operand(context: Any, builder: Any, of: Any, value: Any) -> Any:
    """A new reference. An array of rank 0 is a `Held`, which stays the object that it is."""
    api = context.get_python_api(builder)
    if not isinstance(of, numba.types.Array):
        return api.from_native_value(of, value)
    array = context.make_array(of)(context, builder, value)
    if not of.ndim:
        api.incref(array.parent)
        return array.parent
    array.parent = api.get_null_object()
    dtype = kept_object(api, builder, numba.np.numpy_support.as_dtype(of.dtype))
    # Numba would look up the class `ndarray` anew each time, which takes longer than all the rest.
    cls = kept_object(api, builder, np.ndarray)
    api.unserialize = lambda _: cls
    return api.nrt_adapt_ndarray_to_python(of.copy(readonly=True), array._getvalue(), dtype)


@intrinsic
def cross_to_python(typing: Any, address: Any, gives: Any, arguments: Any) -> Any:
    """Calls the Python function that has this `id`. `gives` spells the Numba type of its result."""
    if not isinstance(gives, numba.types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        tools, api = numba.core.cgutils, context.get_python_api(builder)
        lock = api.gil_ensure()
        values = zip(signature.args[2], tools.unpack_tuple(builder, operands[2], len(arguments)), strict=True)
        objects = [python_operand(context, builder, of, value) for of, value in values]
        slot = tools.alloca_once(builder, api.pyobj)
        builder.store(api.get_null_object(), slot)
        with builder.if_then(builder.not_(api.c_api_error()), likely=True):
            builder.store(api.call_function_objargs(builder.inttoptr(operands[0], api.pyobj), objects), slot)
        for each in objects:
            api.decref(each)

        def leave_if(has_failed: Any) -> None:
            with builder.if_then(has_failed, likely=False):
                api.gil_release(lock)
                context.call_conv.return_exc(builder)

        leave_if(tools.is_null(builder, result := builder.load(slot)))
        native = api.to_native_value(signature.return_type, result)
        api.decref(result)
        leave_if(native.is_error)
        api.gil_release(lock)
        return native.value

    result = eval(gives.literal_value, {}, vars(numba.types))
    return result(numba.int64, gives, numba.types.unliteral(arguments)), generate


def library_fallback(error: Exception) -> Fallback:
    """For what a library raised, which the original then raises by itself."""
    pass_on_programs_error(error)
    return error if isinstance(error, Fallback) else Fallback(f"a library raises {type(error).__name__}")


def for_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that a kernel calls, which gives up if a library raises."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise library_fallback(error) from None

    return call


class Held(np.ndarray):
    """Carries a library's object through a kernel, which takes it for an array of rank 0 and so keeps it alive."""

    thing: Any

    def __deepcopy__(self, memo: Any) -> "Held":
        return self


def hold_object(thing: Any) -> Held:
    holder = Held((), np.uint8)
    holder.thing = thing
    return holder


def things_held_by(thing: Any, depth: int = 3) -> list[Any]:
    """What a library's object holds in its attributes, and they in theirs.

    A tree keeps its `data` out of sight, and a partial function its `func`.
    """
    if type(thing) in (tuple, list, dict):
        parts = list(islice(thing.values() if type(thing) is dict else thing, 16))
    else:
        parts = [*getattr(thing, "__dict__", {}).values(), getattr(thing, "data", None), getattr(thing, "func", None)]
        parts += [getattr(thing, name, None) for name in getattr(type(thing), "__slots__", ()) if name[:2] != "__"]
    parts = [part for part in parts if part is not None and type(part) not in (bool, int, float, str)]
    inner = (part for part in parts if depth > 1 and not isinstance(part, np.ndarray | type))
    return parts + [each for part in inner for each in things_held_by(part, depth - 1)]


def arrays_held_by(thing: Any) -> list[Any]:
    return [part for part in things_held_by(thing) if isinstance(part, np.ndarray)]


def holds_none_of(thing: Any, *others: Any) -> bool:
    """These are arrays or containers."""
    parts = things_held_by(thing)
    arrays, others_arrays = ([each for each in group if isinstance(each, np.ndarray)] for group in (parts, others))
    is_shared = any(np.may_share_memory(own, other) for own in arrays for other in others_arrays)
    return not is_shared and set(map(id, parts)).isdisjoint(map(id, others))


def holds_only_library_code(thing: Any) -> bool:
    homes = {getattr(part, "__module__", None) for part in things_held_by(thing, 2) if callable(part)}
    return all(is_called_library(home) for home in homes if home)


def expect_array(result: Any, dtype: type, rank: int, order: Any = None) -> Any:
    """A new array. `order` has its axes from the slowest in memory to the fastest, as the kernel gets them."""
    if type(result) is np.ndarray and result.ndim == rank:
        result = result.transpose(order) if order else result
        flags = result.flags
        if flags.carray and result.dtype == dtype:
            return result
        if flags.writeable and is_strided(result, dtype, rank):
            return result.copy()
    raise Fallback("a library gave another kind of array")


def expect_view(result: Any, dtype: type, rank: int, order: Any = None) -> Any:
    """A copy of an array that may share its memory."""
    require(type(result) is np.ndarray, "a library gave no array")
    return expect_array(result.copy("K"), dtype, rank, order)


def expect_number(result: Any, kind: Any) -> Any:
    if type(result) is not kind or (kind is int and not -(2**63) <= result < 2**63):
        raise Fallback("a library gave another kind of number")
    return result


def expect_rank_zero(result: Any, kind: type) -> Any:
    require(type(result) is np.ndarray, "a library gave no array")
    return expect_number(result[()], kind)


def expect_list(result: Any, kind: type) -> Any:
    require(type(result) is list and set(map(type, result)) <= {kind}, "a library gave another kind of list")
    return np.array(result, kind)


def expect_object(result: Any, name: str) -> Held:
    require(type(result).__name__ == name, "a library gave another kind of object")
    return hold_object(result)


def expect_items(result: Any, name: str, extra: tuple[str, ...], *checks: Any) -> tuple[Any, ...]:
    """The items, and then the `extra` attributes. Each check is one of these functions, and its further arguments."""
    require(type(result).__name__ == name and len(result) + len(extra) == len(checks), "a library gave other parts")
    parts = [*result, *[getattr(result, each) for each in extra]] if extra else result
    return tuple([check[0](part, *check[1:]) for check, part in zip(checks, parts, strict=True)])
