"""A kernel while it is being gathered: its functions, and all that they refer to outside themselves."""

import ast
import builtins
import keyword
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from speedwell.candidate import Inlined
from speedwell.compiler.heap.library import library
from speedwell.runtime.heap.entry import HeapKernel
from speedwell.runtime.heap.links import member_at, owner_and_name
from speedwell.runtime.native.expressions import OUTSIDE, SHARED
from speedwell.runtime.native.language import CATCHABLE, FIRST_CLASS

_MOST_ERRORS = 50


@dataclass
class Unsupported(Exception):
    reason: str
    node: ast.AST | None = None


@dataclass(frozen=True)
class Exit:
    """A statement that is left to the original."""

    path: str
    statement: ast.stmt
    problem: Unsupported


@dataclass(frozen=True)
class Known:
    """A module, a class or a function that a name is taken to stand for."""

    path: str
    thing: Any


@dataclass
class Draft:
    module: dict[str, Any]
    learned: set[Any]
    """What an earlier attempt found out too late, such as that a global is assigned. It is shared between attempts."""
    functions: dict[str, ast.FunctionDef | None] = field(default_factory=dict)
    names: dict[object, str] = field(default_factory=dict)
    pending: list[Callable[[], None]] = field(default_factory=list)
    links: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """The name of each path."""
    only_tested: set[str] = field(default_factory=set)
    """The paths of classes that only `isinstance` gets, which need no constructor."""
    attributes: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    """The attributes that are assigned on anything but `self`."""
    classes: dict[type, str] = field(default_factory=dict)
    callables: dict[str | type, tuple[str, bool]] = field(default_factory=dict)
    errors: dict[type, str] = field(default_factory=dict)
    supers: set[tuple[type, str]] = field(default_factory=set)
    uses: set[str] = field(default_factory=set)
    """The names of the library's that the kernel mentions."""
    inlined: dict[Inlined, None] = field(default_factory=dict)
    exits: dict[ast.stmt, Exit] = field(default_factory=dict)
    """By the statement that stands in its place."""
    closed_over: dict[str, bool] = field(default_factory=dict)
    """The free variables of closures that were made before the region, and whether one assigns it."""

    @property
    def has_sets(self) -> bool:
        return not self.uses.isdisjoint({"new_set", "constant_set", "builtin_set", "builtin_frozenset"})

    @property
    def raised(self) -> list[type]:
        """The classes of error that only the program itself raises."""
        found = [fact[1] for fact in self.learned if type(fact) is tuple and fact[0] == "raised"]
        return sorted(found, key=lambda kind: (kind.__module__, kind.__qualname__))

    def error_name(self, kind: type) -> str:
        if kind in CATCHABLE:
            return kind.__name__
        if kind not in self.errors:
            if len(self.errors) == _MOST_ERRORS:
                raise Unsupported("it catches too many kinds of error")
            self.errors[kind] = self.new_name(f"{kind.__name__}_kind")
        return self.errors[kind]

    def at(self, path: str) -> Any:
        return member_at(*owner_and_name(self.module, path))

    def home(self, namespace: dict[str, Any]) -> str:
        if namespace is self.module:
            return ""
        if getattr(sys.modules.get(name := namespace.get("__name__", "")), "__dict__", None) is not namespace:
            raise Unsupported("it calls code from a module that was not imported in the usual way")
        return f"{name}:"

    def link(self, path: str) -> Known:
        self.links[path] = self.at(path)
        return Known(path, self.links[path])

    def variable(self, path: str) -> ast.Attribute:
        if path not in self.variables:
            words = [word.strip("_") for word in re.findall(r"\w+", path.rpartition(":")[2])]
            self.variables[path] = unused("_".join(filter(None, words)) or "value", {*self.variables.values()})
        return ast.Attribute(ast.Name(OUTSIDE), self.variables[path])

    def function(self, key: object, title: str, write: Callable[[str], ast.FunctionDef]) -> str:
        """Its name. It is written once, later."""
        if key not in self.names:
            name = self.names[key] = self.new_name(title)
            self.pending.append(lambda: self.functions.update({name: write(name)}))
        return self.names[key]

    def new_name(self, title: str) -> str:
        words = (word.strip("_") for word in re.findall(r"\w+", title.replace("<locals>", "")))
        taken = {
            *self.functions,
            *reserved_names(),
            *dir(HeapKernel),
            *dir(builtins),
            *map(self.tag_name, self.classes),
        }
        self.functions[name := unused("_".join(filter(None, words)) or "function", taken)] = None
        return name

    def tag_of(self, cls: type) -> int:
        return FIRST_CLASS + list(self.classes).index(cls)

    def tag_name(self, cls: type) -> str:
        return f"{cls.__name__.strip('_').upper()}_{self.tag_of(cls)}"


def reserved_names() -> set[str]:
    return {*library().names, OUTSIDE, SHARED}


def unused(name: str, taken: set[str]) -> str:
    name = f"_{name}" if name[0].isdigit() else name
    options = (name + suffix for suffix in ("", "_", *(f"_{number}" for number in range(2, len(taken) + 3))))
    return next(option for option in options if option not in taken and not keyword.iskeyword(option))
