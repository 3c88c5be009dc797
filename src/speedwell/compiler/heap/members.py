"""Which of the user's classes a kernel can hold, and what their attributes are."""

import abc
import argparse
import ast
import dis
import enum
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any

from speedwell.compiler.heap.draft import Draft, Unsupported
from speedwell.runtime.guards.dispatch import UNBOUND
from speedwell.runtime.guards.stamps import definition_of
from speedwell.runtime.heap.links import functions_within, is_librarys_module

OF_CLASS = "_of_its_class_"
"""Before the name of an attribute that is looked up on an object's class."""
REPLACING = "_with_fields_replaced"
"""The method that stands for `dataclasses.replace`."""

NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
"""A library's classes whose objects are nothing but their attributes."""

_KNOWN_BASES = (object, abc.ABC, typing.Generic, enum.Enum, tuple)
_HOOKS = ("__getattr__", "__getattribute__", "__setattr__", "__del__", "__get__", "__rmod__", "__class__", "__array__")


def is_users_class(thing: object) -> bool:
    return isinstance(thing, type) and not is_librarys_module(thing.__module__) and bool(thing.__flags__ & 1 << 9)


def is_users_function(thing: Any) -> bool:
    is_written = type(thing) is types.FunctionType and thing.__code__.co_filename != "<string>"
    return is_written and not is_librarys_module(thing.__globals__.get("__name__"))


def is_frozen(cls: type) -> bool:
    return issubclass(cls, tuple | enum.Enum) or getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)


def definer_of(cls: type, name: str, after: type | None = None) -> type | None:
    bases = cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]
    return next((base for base in bases if name in vars(base)), None)


def member_of_class(cls: type, name: str) -> Any:
    return vars(definer)[name] if (definer := definer_of(cls, name)) else UNBOUND


def functions_in(cls: type) -> Iterator[types.FunctionType]:
    for member in (each for base in cls.__mro__ for each in vars(base).values()):
        yield from filter(is_users_function, functions_within(member))


def attributes_stored_by(cls: type) -> list[str]:
    steps = (step for function in functions_in(cls) for step in dis.get_instructions(function))
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def _stores(function: Any) -> bool:
    """By its source, since its code may have probes in it."""
    source = definition_of(function.__code__)
    return source is None or any(
        isinstance(node, ast.Global | ast.Nonlocal)
        or (isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load))
        for node in ast.walk(source)
    )


def objection_to(cls: type) -> str:
    """Why its objects can only be passed around, as the end of a sentence about it."""
    if cls in NAMESPACES:
        return ""
    if type(cls) not in (type, abc.ABCMeta, enum.EnumType):
        return "has a metaclass"
    for base in cls.__mro__:
        if not is_users_class(base) and base not in _KNOWN_BASES:
            return f"derives from `{base.__name__}`"
    if issubclass(cls, tuple) and (cls.__dictoffset__ or not hasattr(cls, "_fields")):
        return "derives from `tuple`"
    for name in _HOOKS:
        is_generated = name == "__setattr__" and is_frozen(cls)
        if is_users_class(definer_of(cls, name)) and not is_generated:
            return f"defines `{name}`"
    for name in ("__hash__", "__eq__"):
        if is_users_function(member := member_of_class(cls, name)):
            if _stores(member):
                return f"has a `{name}` that changes something"
    return ""


def path_of_class(draft: Draft, cls: type) -> str:
    namespace = vars(sys.modules[cls.__module__]) if cls.__module__ in sys.modules else {}
    for each in (draft.module, namespace):
        for name in (cls.__qualname__, *(name for name, value in each.items() if value is cls)):
            if each and "<" not in name and name.partition(".")[0] in each and draft.at(draft.home(each) + name) is cls:
                return draft.link(draft.home(each) + name).path
    raise Unsupported(f"the class `{cls.__name__}` is not defined at the top of a module")


def enrol(draft: Draft, cls: type) -> str:
    """Gives it a tag, and tells that tag's name."""
    if cls not in draft.classes:
        if objection := objection_to(cls):
            raise Unsupported(f"the class `{cls.__name__}` {objection}")
        draft.classes[cls] = path_of_class(draft, cls)
    return draft.tag_name(cls)
