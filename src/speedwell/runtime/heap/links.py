"""What a kernel takes the program's names to stand for, in words that mean the same in another process.

A *path* is `name.attribute...`, from the region's own module, or `module:name.attribute...`.
"""

import builtins
import functools
import hashlib
import os
import sys
import types
from collections.abc import Collection
from typing import Any

from ..guards.dispatch import UNBOUND
from ..guards.failures import is_called_library, package_of
from ..guards.library_objects import origin_of
from ..guards.stamps import stamp_of

IGNORED_MEMBERS = frozenset({
    "__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__qualname__", "__firstlineno__",
    "__static_attributes__", "__slotnames__", "__abstractmethods__", "__orig_bases__", "__parameters__",
    "__dataclass_fields__", "__dataclass_params__", "__getnewargs__", "__replace__", "__getstate__", "__setstate__",
})  # fmt: skip


WRAPPED_PARTS: dict[type, tuple[str, ...]] = {
    staticmethod: ("__func__",), classmethod: ("__func__",), property: ("fget", "fset"),
    functools.cached_property: ("func",),
}  # fmt: skip
NAMING_MEMBERS = ("__name__", "_fields", "_member_names_", "__match_args__")


def owner_and_name(module: dict[str, Any], path: str) -> tuple[Any, str]:
    """The owner is a namespace, a class, or an object that is only read from."""
    home, _, dotted = path.rpartition(":")
    owner: Any = vars(sys.modules[home]) if home else module
    *steps, name = dotted.split(".")
    for step in steps:
        owner = member_at(owner, step)
    return owner, name


def member_at(owner: Any, name: str) -> Any:
    if type(owner) is dict:
        return owner.get(name, vars(builtins).get(name, UNBOUND))
    return owner[int(name)] if type(owner) is tuple else getattr(owner, name, UNBOUND)


def is_simple_default(value: object) -> bool:
    """Such a default is written into the kernel. Any other is one of its variables."""
    return value is None or type(value) in (bool, int, float, str)


def home_of(function: Any, module: dict[str, Any]) -> str:
    name = function.__globals__.get("__name__")
    is_imported = getattr(sys.modules.get(name), "__dict__", None) is function.__globals__
    return "" if function.__globals__ is module else f"{name}:" if is_imported else "?:"


def is_librarys_module(name: object) -> bool:
    """A kernel takes in no installed code, unless it has itself been installed as a part of that package."""
    path = getattr(sys.modules.get(package := package_of(name)), "__file__", None) or ""
    return is_called_library(name) or (f"-packages{os.sep}" in path and package != package_of(__name__))


def description_of(thing: Any, module: dict[str, Any], attributes: Collection[str]) -> str:
    """Of a class, only the `attributes` that the kernel names count, and the methods that Python calls by itself."""
    if type(thing) is types.FunctionType and not is_librarys_module(thing.__globals__.get("__name__")):
        defaults = [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        shown = ", ".join(
            repr(each) if is_simple_default(each) and not is_closure(thing) else "..." for each in defaults
        )
        return home_of(thing, module) + stamp_of(thing) + f"({shown})" * bool(shown)
    if isinstance(thing, type) and not is_librarys_module(thing.__module__):
        members = [
            (
                base.__qualname__,
                name,
                member_description(member, module) if member is not None or name[:2] == "__" else "data",
            )
            for base in thing.__mro__
            for name, member in sorted(vars(base).items() if not is_librarys_module(base.__module__) else [("", None)])
            if name in attributes or not name or (name.startswith("__") and name not in IGNORED_MEMBERS)
        ]
        facts = [members, [getattr(thing, name, None) for name in NAMING_MEMBERS], *dataclass_facts(thing)]
        return f"class {thing.__qualname__}:{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}"
    if type(thing) is types.ModuleType:
        return thing.__name__ if sys.modules.get(thing.__name__) is thing else "?"
    if type(thing) is types.MethodDescriptorType:
        return f"{origin_of(thing.__objclass__)}.{thing.__name__}"
    owner = getattr(thing, "__self__", None)
    is_method = type(thing) in (types.MethodType, types.BuiltinMethodType) and owner is not None
    if is_method and type(owner) is not types.ModuleType:
        cls = owner if isinstance(owner, type) else type(owner)
        return f"{origin_of(cls)}.{thing.__name__}" if is_librarys_module(cls.__module__) else "?"
    origin = origin_of(thing) if callable(thing) else "?"
    is_namesake = origin.startswith("numpy.") and not is_numpys_own(thing)
    return f"{origin} of {getattr(thing, '__module__', None)}" if is_namesake else origin


def is_numpys_own(function: Any) -> bool:
    """`np.ma`, `np.emath` and SciPy have other functions of the same names."""
    name = getattr(function, "__name__", "")
    homes = (vars(sys.modules[home]) for home in ("numpy", "numpy.linalg", "numpy.random") if home in sys.modules)
    return function is next((home[name] for home in homes if name in home), None)


def is_closure(function: Any) -> bool:
    """Or may be: many functions can share its code."""
    code = function.__code__
    return bool(set(code.co_freevars) - {"__class__"}) or "<" in code.co_qualname


def dataclass_facts(cls: type) -> list[object]:
    fields = getattr(cls, "__dataclass_fields__", {}).values()
    options = getattr(cls, "__dataclass_params__", None)
    return [
        *((each.name, each.init, each.compare, each.hash, each.repr, each.kw_only) for each in fields),
        *(getattr(options, name, None) for name in ("eq", "order", "frozen", "unsafe_hash")),
    ]


def member_description(member: Any, module: dict[str, Any]) -> object:
    if type(member) is types.FunctionType:
        is_generated = member.__code__.co_filename == "<string>" or is_librarys_module(
            member.__globals__.get("__name__")
        )
        return "generated" if is_generated else "closure" if is_closure(member) else description_of(member, module, ())
    if type(member) in WRAPPED_PARTS:
        parts = [getattr(member, name) for name in WRAPPED_PARTS[type(member)]]
        return type(member).__name__, [member_description(part, module) for part in parts]
    if type(member) is types.WrapperDescriptorType:
        return member.__qualname__
    return type(member).__name__ if hasattr(type(member), "__get__") else "None" if member is None else "data"


def functions_within(member: Any) -> list[Any]:
    parts = (getattr(member, name) for name in WRAPPED_PARTS.get(type(member), ()))
    return [each for each in (member, *parts) if type(each) is types.FunctionType]
