"""How the language's types lie in registers and in memory."""

import functools
import sys
import types
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from .language import Items, Struct, Value


class Operand(NamedTuple):
    of: Any
    words: tuple[str, ...]
    """LLVM's names for them. A `Value` has two: its tag and its bits."""
    tags: tuple[int, ...] | None = None
    """All that it can have, if that is known."""


def type_named(annotation: Any, namespace: dict[str, Any]) -> Any:
    """A tuple of types stands for itself, and any pointer at all is a `Struct`."""
    of = eval(annotation, namespace) if type(annotation) is str else annotation
    if get_origin(of) is tuple:
        return tuple(type_named(part, namespace) for part in get_args(of))
    return Struct if isinstance(of, types.UnionType) or str(of).startswith("typing.Union") else of


def in_registers(of: Any) -> Any:
    return get_args(of)[0] if get_origin(of) is Annotated else of


def is_pointer(of: Any) -> bool:
    return get_origin(of) is Items or (isinstance(of, type) and issubclass(of, Struct))


def words_of(of: Any) -> list[str]:
    if type(of) is tuple:
        return [word for part in of for word in words_of(part)]
    known = {None: [], Value: ["i64", "i64"], int: ["i64"], float: ["double"], bool: ["i1"]}
    return ["ptr"] if is_pointer(in_registers(of)) else known[in_registers(of)]


def narrow_form(of: Any) -> tuple[str, str] | None:
    """LLVM's type and the instruction that widens it, for `int32` and its like."""
    return get_args(of)[1:] if get_origin(of) is Annotated and get_args(of)[0] is int else None


def is_in_place(of: Any) -> bool:
    return get_origin(of) is Annotated and not narrow_form(of)


def bytes_in(of: Any) -> int:
    if narrow := narrow_form(of):
        return int(narrow[0][1:]) // 8
    if is_in_place(of):
        row, count = get_args(of)
        return int(count * stride_of(row))
    return 16 if of is Value else 8


def stride_of(row: Any) -> int:
    """Structs lie in a row whole, and not as pointers."""
    item: Any = get_args(row)[0]
    return struct_layout(item)[1] if is_pointer(item) else bytes_in(item)


@functools.cache
def struct_layout(struct: type) -> tuple[dict[str, tuple[int, Any, str]], int]:
    """Each field's offset, its type and the class that declares it, and then the size."""
    fields, size = {}, 0
    for base in reversed(struct.__mro__):
        for name, annotation in vars(base).get("__annotations__", {}).items():
            of = type_named(annotation, vars(sys.modules[base.__module__]))
            size += -size % (bytes_in(of) if narrow_form(of) else 8)
            fields[name] = size, of, base.__name__
            size += bytes_in(of)
    return fields, size + -size % 8
