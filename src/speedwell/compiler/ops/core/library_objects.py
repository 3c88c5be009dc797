"""Splines, trees, sparse matrices, distributions and the like, whose methods a kernel has Python call."""

import inspect
import operator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from speedwell.compiler.analysis.effects import written_inputs
from speedwell.compiler.ir import formulas
from speedwell.compiler.ir.formulas import Attribute, Operator
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ops.core.library_calls import AS_LIBRARY_OBJECT, Target, through_python
from speedwell.compiler.ops.core.library_results import HANDLE
from speedwell.compiler.ops.core.library_trials import LibraryObject
from speedwell.compiler.pure_packages import is_pure_class
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.outside import ADOPTERS, adopt
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import Outside, Static, Value
from speedwell.runtime.guards.library_objects import library_bases

_OBJECTS = (Outside, LibraryObject)
_ENTRIES = frozenset({"data", "indices", "indptr", "coords"})
"""Of a sparse matrix. Many of its methods first sort these and add up duplicates, in place."""


@dataclass(frozen=True)
class BoundMethod(Value):
    owner: LibraryObject
    name: str

    def describe(self) -> str:
        return f"`{self.name}`"


@dataclass
class _Asked:
    """The program's own objects that the region hands to calls, by the prologue's name."""

    objects: dict[str, LibraryObject] = field(default_factory=dict)
    opened: set[str] = field(default_factory=set)
    """Those whose arrays the kernel also reads by itself."""


def _is_library_object(value: Value) -> bool:
    return isinstance(value, LibraryObject) or (isinstance(value, Outside) and is_pure_class(value.cls))


def _class_of(value: Outside | LibraryObject) -> type:
    return value.cls if isinstance(value, Outside) else type(value.sample)


@rule(AS_LIBRARY_OBJECT, on=_OBJECTS)
def _as_object(s: Builder, value: Outside | LibraryObject) -> LibraryObject | None:
    if isinstance(value, LibraryObject) or not _is_library_object(value):
        return value if isinstance(value, LibraryObject) else None
    name, asked = value.name, s.notes(_Asked).objects
    if name not in asked:
        if not s.prologue.ask(f"holds_only_library_code({name})", f"`{name}` holds other code"):
            s.refuse(f"{value.describe()} holds a function of the program's own")
        handle = s.prologue.input(f"hold_object({name})", f"{name}_held", HANDLE, private=True)
        asked[name] = LibraryObject(handle, s.prologue.samples[handle.name].thing)
        s.finishers.append(lambda results: _keep_unchanged(s, value))
    return asked[name]


def _keep_unchanged(s: Builder, thing: Outside) -> None:
    """No pass knows that a call reads the object's arrays, and an attribute is assigned only when the region ends."""
    if any(isinstance(slot, tuple) and slot[:2] == ("attribute", thing.name) for slot in s.state):
        s.refuse(f"it assigns an attribute of {thing.describe()}, whose methods it calls")
    if thing.name in s.notes(_Asked).opened and hasattr(thing.cls, "sum_duplicates"):
        is_settled = f"getattr({thing.name}, 'has_canonical_format', True)"
        s.prologue.require(is_settled, f"a call may sort the entries of {thing.describe()}, which it also reads")
    written = written_inputs((*s.preamble, *s.block), s.prologue.inputs)
    arrays = sorted(var.name for var in written if isinstance(var.type, Array) and var.name not in s.prologue.private)
    lists = [f"*{items}" for var, items in s.copies.arrays.items() if var in written]
    containers = [name for name in s.adopted.containers if name != thing.name and name not in s.notes(_Asked).objects]
    if others := [*arrays, *lists, *containers]:
        condition = f"holds_none_of({', '.join([thing.name, *others])})"
        s.prologue.require(condition, f"it may change an array or a container that {thing.describe()} holds")


@rule(getattr, on=_OBJECTS)
def _member(s: Builder, owner: Outside | LibraryObject, key: Value) -> Value | None:
    if not _is_library_object(owner):
        return None
    name = s.static(key, "the name of an attribute")
    cls = _class_of(owner)
    is_method = inspect.isroutine(getattr(cls, name, None)) and callable(getattr(cls, name))
    if isinstance(owner, Outside):
        if s.prologue.ask(f"kind_of_member(type({owner.name}), {name!r}) == 'function'", f"`{name}` was replaced"):
            s.refuse(f"`{cls.__name__}.{name}` was replaced")
        if not is_method and s.prologue.ask(f"is_plain_attribute({owner.name}, {name!r})", f"`{name}` has changed"):
            if name in _ENTRIES:
                s.notes(_Asked).opened.add(owner.name)
            return None
    if not name.isidentifier() or (name.startswith("_") and name != "__call__"):
        return None
    thing = _as_object(s, owner)
    assert thing
    return BoundMethod(thing, name) if is_method else through_python(s, Target(name, Attribute(name)), [thing], {})


@rule(operator.call, on=BoundMethod)
def _call_method(s: Builder, method: BoundMethod, /, *args: Value, **keywords: Value) -> Value:
    owner, name = method.owner, method.name
    if "copy" in keywords:
        s.refuse(f"`{name}` may change {owner.describe()}, with `copy=`")
    target = Target(name, formulas.Method(name), getattr(type(owner.sample), name))
    return through_python(s, target, [owner, *args], keywords)


@rule(operator.call, on=_OBJECTS)
def _call_object(s: Builder, callee: Outside | LibraryObject, /, *args: Value, **keywords: Value) -> Value | None:
    if not _is_library_object(callee):
        return None
    method = _member(s, callee, Static("__call__"))
    return _call_method(s, method, *args, **keywords) if isinstance(method, BoundMethod) else None


def _operate(name: str, s: Builder, /, *args: Value) -> Value | None:
    if not any(map(_is_library_object, args)):
        return None
    return through_python(s, Target(name, Operator(name)), args, {})


for _name in ("add", "sub", "mul", "truediv", "pow", "matmul", "neg", "getitem"):
    rule(getattr(operator, _name), among=_OBJECTS, raw=True)(partial(_operate, _name))


def _update(name: str, s: Builder, left: Outside | LibraryObject, right: Value) -> None:
    """`a += b` is `a = a + b` only if the class has no method for it, or one that just declines."""
    method = getattr(_class_of(left), f"__{name}__", None) if _is_library_object(left) else None
    if method and getattr(getattr(method, "__code__", None), "co_names", ()) != ("NotImplemented",):
        s.refuse(f"it changes {left.describe()} in place")


for _name in ("iadd", "isub", "imul", "itruediv", "ipow", "imatmul"):
    rule(getattr(operator, _name), on=_OBJECTS, raw=True)(partial(_update, _name))


def _adopt_method(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    """As in `solve = splu(matrix).solve`."""
    cls = type(getattr(sample, "__self__", None))
    if not inspect.isroutine(sample) or not is_pure_class(cls) or library_bases(cls)[0] is not cls:
        return None
    s.prologue.require(f"{name} == {name}.__self__.{sample.__name__}", f"`{label}` has changed")
    return apply(s, getattr, adopt(s, f"{name}.__self__", f"{label}_owner"), Static(sample.__name__))


ADOPTERS.append(_adopt_method)
