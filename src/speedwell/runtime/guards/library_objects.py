"""Whose an object is, in words that mean the same in another process and under another release of a library."""

import functools
import sys
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .failures import is_called_library, package_of

_ORIGINALS: dict[tuple[str, ...], tuple[Any, Any]] = {}


def origin_of(thing: Any) -> str:
    """A constant's value, or else a package and a name. A wrapper copies neither its globals nor its class."""
    if thing is None or type(thing) in (bool, int, float, complex, str, tuple):
        return repr(thing)
    thing = getattr(thing, "__func__", thing) if callable(thing) else thing
    kind, name = type(thing), getattr(thing, "__name__", None)
    if kind is ModuleType:
        return str(name)
    if kind is FunctionType:
        home = thing.__globals__.get("__name__")
    elif kind is BuiltinFunctionType or issubclass(kind, type) or "cython" in kind.__name__:
        home = thing.__module__ or type(getattr(thing, "__self__", None)).__module__
    else:
        home, name = kind.__module__, None if hasattr(thing, "pyfunc") else name
    return f"{package_of(home).lstrip('_')}.{name if type(name) is str else kind.__name__}"


def library_member(module: str, path: str) -> str:
    """`path=origin`, or only the path where that says it all."""
    origin = origin_of(attrgetter(path)(sys.modules[module]))
    return path if origin == f"{package_of(module).lstrip('_')}.{path}" else f"{path}={origin}"


def not_replaced(*module_and_members: str) -> bool:
    """Whether no mock or wrapper stands in for one of these members, as `library_member` describes them."""
    known = _ORIGINALS.get(module_and_members)
    if known and known[0](sys.modules[module_and_members[0]]) == known[1]:
        return True
    module, *members = module_and_members
    paths = [member.partition("=")[0] for member in members]
    if list(map(library_member, [module] * len(paths), paths)) != members:
        return False
    _ORIGINALS[module_and_members] = (getter := attrgetter(*paths)), getter(sys.modules[module])
    return True


def library_bases(cls: type) -> list[type]:
    """The class itself if it is a library's, and otherwise the nearest such classes that it derives from."""
    bases: list[type] = []
    for base in cls.__mro__:
        if is_called_library(base.__module__) and not any(base in known.__mro__ for known in bases):
            bases.append(base)
    return bases


@functools.lru_cache(256)
def lineage(cls: type) -> str:
    bases = library_bases(cls)
    names = ", ".join(map(origin_of, bases))
    return names if bases[0] is cls else f"own({names})"


def member_of(cls: type, name: str) -> Any:
    """What the class or one of its bases holds under this name. No descriptor runs."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def member_after(cls: type, after: type, name: str) -> Any:
    """The same, as `super(after, an object of cls)` finds it."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after in cls.__mro__ else ()
    return next((base.__dict__[name] for base in bases if name in base.__dict__), None)


def kind_of_member(cls: type, name: str) -> str:
    """`function` is for one that somebody wrote outside the libraries."""
    member = member_of(cls, name)
    if type(member) is FunctionType:
        is_generated = member.__code__.co_filename.startswith("<")
        if is_generated or is_called_library(member.__globals__.get("__name__")):
            return "library function"
    return type(member).__name__
