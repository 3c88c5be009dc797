"""The guards that a fast path puts on what it reads, and the undoing of what it writes."""

import abc
import dataclasses
import functools  # noqa: F401  (for prologues)
import sys
import warnings
from types import FunctionType, MemberDescriptorType, MethodType, TracebackType
from typing import Any

import numpy as np

from .concurrency import has_other_threads
from .failures import Fallback
from .library_objects import member_of
from .stamps import same_code

ERROR_SETTINGS = getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", None)
_LAST_QUIET: list[Any] = [None, None]
_FIRST_SEEN: dict[tuple[int, str], Any] = {}


def errors_are_quiet() -> bool:
    """A kernel neither warns nor raises on overflow, so it must not run where NumPy would raise."""
    # NumPy makes a new settings object on every change, so one that was quiet stays quiet.
    settings = ERROR_SETTINGS.get() if ERROR_SETTINGS else object()
    if settings is _LAST_QUIET[0] and warnings.filters == _LAST_QUIET[1]:
        return True
    raising = any(action == "error" and issubclass(RuntimeWarning, kind) for action, _, kind, _, _ in warnings.filters)
    if raising or not {"ignore", "warn"}.issuperset(np.geterr().values()):
        return False
    _LAST_QUIET[:] = settings, list(warnings.filters)
    return True


def same_constant(value: object, expected: object) -> bool:
    return type(value) is type(expected) and value == expected


def same_function(function: object, stamp: str) -> bool:
    return type(function) is FunctionType and same_code(function, stamp)


def never_changed(namespace: dict[str, Any], name: str) -> bool:
    """Numba freezes a global when it compiles, so its value now is right only if it always had that value."""
    key = id(namespace), name
    if key not in _FIRST_SEEN:
        _FIRST_SEEN[key] = np.array(namespace[name])
    return np.array_equal(_FIRST_SEEN[key], namespace[name])


def names_its_types(dispatcher: Any) -> bool:
    """Whether an `@njit` function narrows its locals or its arguments."""
    is_fixed = not getattr(dispatcher, "_can_compile", False)
    return bool(dispatcher.locals) or (is_fixed and "32" in str(dispatcher.signatures))


def is_array(array: Any, dtype: type, rank: int) -> bool:
    """Of this type and rank, and small enough that no index arithmetic overflows."""
    return type(array) is np.ndarray and array.dtype == dtype and array.ndim == rank and array.size < 2**31


def is_strided(array: Any, dtype: type, rank: int) -> bool:
    if not is_array(array, dtype, rank):
        return False
    steps = [abs(step) for step, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
    return steps == sorted(steps, reverse=True)


def writable_alone(written: Any, *others: Any) -> bool:
    flags = written.flags
    for other in others:
        if flags.owndata and type(other) is np.ndarray and other.flags.owndata and other is not written:
            continue
        if np.may_share_memory(written, other) and overlap_exactly(written, other):
            return False
    return bool(flags.writeable and (flags.c_contiguous or 0 not in written.strides))


def overlap_exactly(first: Any, second: Any) -> bool:
    """Tells apart views that interleave, such as two columns of one table."""
    try:
        return bool(np.shares_memory(first, second, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def all_apart(*arrays: Any) -> bool:
    spans = sorted(np.lib.array_utils.byte_bounds(array) for array in arrays if array.size)
    return all(spans[at][1] <= spans[at + 1][0] for at in range(len(spans) - 1))


def all_distinct(*objects: object) -> bool:
    return len(set(map(id, objects))) == len(objects)


def all_separate(*owners: object) -> bool:
    """Two objects can share the dict of their attributes, and the program can hold that dict too."""
    return all_distinct(*(vars(o) if type(o).__dictoffset__ and not isinstance(o, type) else o for o in owners))


def is_plain_attribute(owner: object, name: str) -> bool:
    """Whether reading it runs none of the user's code, so that one read when the region starts will do."""
    if isinstance(owner, type):
        return not isinstance(getattr(type(owner), name, None), property)
    member = getattr(type(owner), name, None)
    hooked = type(owner).__getattribute__.__class__ is FunctionType or hasattr(type(owner), "__getattr__")
    runs_code = hasattr(member, "__get__") and not isinstance(member, FunctionType | MethodType | MemberDescriptorType)
    return not hooked and (not runs_code or (isinstance(owner, tuple) and not isinstance(member, property)))


def takes_field(cls: type, name: str) -> bool:
    """Whether its objects can be given this attribute, with no descriptor to see the value."""
    member = member_of(cls, name)
    return type(member) is MemberDescriptorType or (not hasattr(type(member), "__set__") and cls.__dictoffset__ != 0)


def is_settable(owner: object, name: str) -> bool:
    plain = type(owner).__setattr__.__class__ is not FunctionType and not isinstance(owner, tuple)
    return plain and takes_field(type(owner), name)


class restored_on_failure:
    """Puts arrays back if a kernel gives up after changing them."""

    __slots__ = ("copies", "written")

    def __init__(self, *written: Any) -> None:
        if has_other_threads():
            raise Fallback("another thread could write to an array that may have to be put back")
        self.written, self.copies = written, list(map(np.ndarray.copy, written))

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is not None:
            for array, contents in zip(self.written, self.copies, strict=True):
                array[...] = contents


def parts_of(array: Any, *boxes: list[tuple[int, int]]) -> list[Any]:
    """Views of what lies within these lowest and highest indices, or the array if that is no more to copy."""
    parts, size = [], 0
    for box in boxes:
        index = [slice(low if low > 0 else 0, high + 1 if high >= 0 else 0) for low, high in box]
        parts.append(part := array[tuple(index)])
        size += part.size
    return parts if size < array.size else [array]


def is_plain_class(cls: Any) -> bool:
    """Whether making its objects, and using their fields, runs none of the user's code but `__init__`."""
    hooks = ("__getattr__", "__getattribute__", "__del__", *(() if is_immutable_class(cls) else ("__setattr__",)))
    known_base = cls.__new__ is object.__new__ or bool(issubclass(cls, tuple) and generated_fields(cls))
    is_concrete = type(cls) is type or (type(cls) is abc.ABCMeta and not cls.__abstractmethods__)
    return is_concrete and known_base and not any(type(getattr(cls, h, None)) is FunctionType for h in hooks)


def is_immutable_class(cls: Any) -> bool:
    return issubclass(cls, tuple) or getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)


def generated_fields(cls: Any) -> list[str] | None:
    """The fields of a named tuple or a dataclass, if the function that sets them is generated and only stores them."""
    maker = getattr(cls.__new__ if issubclass(cls, tuple) else cls.__init__, "__code__", None)
    if not maker or maker.co_filename != "<string>":
        return None
    if issubclass(cls, tuple):
        return list(cls._fields)
    names = [each.name for each in dataclasses.fields(cls)]
    return names if all(takes_field(cls, name) for name in names) else None
