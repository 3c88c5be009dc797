"""What each name in the user's code stands for: a variable, a box that closures share, or something outside."""

import ast
import types
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from speedwell.compiler.heap.draft import Draft, Known, Unsupported, reserved_names, unused
from speedwell.runtime.guards.dispatch import UNBOUND
from speedwell.runtime.guards.stamps import names_bound
from speedwell.runtime.heap.lending import CHANGING_TYPES
from speedwell.runtime.heap.links import description_of, is_closure, is_librarys_module
from speedwell.runtime.native.expressions import OUTSIDE, SHARED


@dataclass(eq=False)
class Frame:
    """One function of the kernel."""

    draft: Draft
    path: str
    namespace: dict[str, Any]
    class_name: str = ""
    owner: type | None = None
    """The class in whose body it is, if it uses `super`."""
    first_parameter: str = ""
    parent: "Frame | None" = None
    names: set[str] = field(default_factory=set)
    mentions: set[str] = field(default_factory=set)
    captured: dict["Variable", str] = field(default_factory=dict)

    inner_functions: dict[str, str] = field(default_factory=dict)
    """By a variable that only one `def` assigns, and that is called with keywords: the kernel's function."""

    def inner(self) -> "Frame":
        return Frame(self.draft, self.path, self.namespace, self.class_name, parent=self)

    def fresh(self, name: str) -> str:
        self.names.add(found := unused(name.lstrip("_") or "_", self.names | self.mentions | reserved_names()))
        return found

    def mention(self, name: str) -> ast.Name:
        """For something of the library's or the kernel's."""
        if name in self.names:
            raise Unsupported(f"a kernel needs the name `{name}` for itself")
        self.mentions.add(name)
        self.draft.uses.add(name)
        return ast.Name(name)

    def call(self, name: str, *arguments: ast.expr) -> ast.Call:
        return ast.Call(self.mention(name), list(arguments), [])

    def mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and self.class_name.strip("_")
        return f"_{self.class_name.lstrip('_')}{name}" if is_private else name

    def box_of(self, variable: "Variable") -> str:
        """Its name here. Every function between its own and this one has to pass it on."""
        if variable.frame is self:
            return variable.name
        assert self.parent
        self.parent.box_of(variable)
        if variable not in self.captured:
            self.captured[variable] = self.fresh(variable.name)
        return self.captured[variable]


@dataclass(frozen=True, eq=False)
class Variable:
    frame: Frame
    name: str
    key: tuple[str, int, str]

    @property
    def is_boxed(self) -> bool:
        return self.key in self.frame.draft.learned


@dataclass(eq=False)
class Scope:
    """Of a function or a comprehension."""

    frame: Frame
    parent: "Scope | None" = None
    is_comprehension: bool = False
    meanings: dict[str, Variable | Known | None] = field(default_factory=dict)
    """None for a name that is declared global."""

    def declare(self, node: object, names: Iterable[str], as_they_are: bool = False) -> list[Variable]:
        """Parameters keep their names, since callers use them."""
        variables = []
        for name in names:
            own = name if as_they_are and name not in (OUTSIDE, SHARED) else self.frame.fresh(name)
            self.frame.names.add(own)
            variables.append(Variable(self.frame, own, ("boxed", id(node), name)))
            self.meanings[name] = variables[-1]
        return variables

    def lookup(self, name: str) -> Variable | Known | None:
        return self.meanings.get(name) if name in self.meanings or not self.parent else self.parent.lookup(name)

    def resolve(self, name: str, is_store: bool = False) -> ast.expr | Known:
        found, frame = self.lookup(name), self.frame
        if found is None:
            return outside_name(frame, frame.draft.home(frame.namespace) + frame.mangled(name), is_store)
        if isinstance(found, Known):
            if is_store:
                raise Unsupported(f"`{name}` is assigned")
            return found
        if found.frame is not frame:
            frame.draft.learned.add(found.key)
        return ast.Attribute(ast.Name(SHARED), frame.box_of(found)) if found.is_boxed else ast.Name(found.name)


def outside_name(frame: Frame, path: str, is_store: bool) -> ast.expr | Known:
    draft = frame.draft
    draft.learned.add(("named outside", path))
    if is_store:
        draft.learned.add(("assigned", path))
    if ("assigned", path) not in draft.learned and is_fixed(draft.at(path), draft.module):
        return draft.link(path)
    return draft.variable(path)


def is_fixed(thing: object, module: dict[str, Any]) -> bool:
    """Whether its description says all about it."""
    if thing is NotImplemented:
        return True
    if type(getattr(thing, "__self__", None)) in CHANGING_TYPES:
        return False
    if thing is UNBOUND or description_of(thing, module, ()).startswith("?"):
        return False
    if type(thing) is types.FunctionType and not is_librarys_module(thing.__globals__.get("__name__")):
        return not is_closure(thing)
    is_plain = isinstance(
        thing, type | types.ModuleType | types.FunctionType | types.MethodType | types.BuiltinFunctionType
    )
    home = thing.__module__ if "cython" in type(thing).__name__ else type(thing).__module__
    return is_plain or (is_librarys_module(home) and type(thing).__name__ in _LIBRARY_FUNCTIONS)


_LIBRARY_FUNCTIONS = ("method_descriptor", "ufunc", "_ArrayFunctionDispatcher", "cython_function_or_method")


def read_before_assigned(body: Sequence[ast.stmt], assigned: frozenset[str] = frozenset()) -> set[str]:
    """It may name too many."""
    found: set[str] = set()

    def reads(*nodes: ast.AST) -> set[str]:
        parts = (part for node in nodes for part in ast.walk(node))
        return {
            part.id for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Store)
        } - assigned

    for node in body:
        match node:
            case ast.For(target, head, inner, orelse):
                found |= reads(target, head) | read_before_assigned(inner, assigned | names_bound([target]))
                found |= read_before_assigned(orelse, assigned)
            case ast.If(head, inner, orelse) | ast.While(head, inner, orelse):
                found |= reads(head) | read_before_assigned(inner, assigned) | read_before_assigned(orelse, assigned)
            case ast.Assign(targets):
                found |= reads(node)
                assigned |= names_bound([each for each in targets if ast.NamedExpr not in map(type, ast.walk(each))])
            case _:
                updated = (part.target for part in ast.walk(node) if isinstance(part, ast.AugAssign))
                found |= reads(node) | (names_bound(list(updated)) - assigned)
    return found
