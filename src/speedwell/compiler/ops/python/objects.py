"""Attributes, identity and type tests, and the user's own objects and dicts."""

import builtins
import contextlib
import functools
import keyword
import operator
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.types import BOOL
from speedwell.compiler.ops.python.settings import SETTINGS, Setting
from speedwell.compiler.stage.builder import Builder, External, Slot
from speedwell.compiler.stage.control import branch, read
from speedwell.compiler.stage.evaluate import Closure, boolean, lifted, truth
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.guards import named
from speedwell.compiler.stage.outside import ADOPTERS, adopt, global_slot, library_attribute, member_kind, namespace_of
from speedwell.compiler.stage.prologue import users_code
from speedwell.compiler.stage.rules import ENTER, apply, attempt, rule, rules_for
from speedwell.compiler.stage.values import (
    NONE,
    PY_BOOL,
    UNSET,
    Cell,
    GrowingList,
    Maybe,
    Method,
    NdArray,
    Number,
    Outside,
    Own,
    Partial,
    Range,
    Slice,
    Static,
    Tuple,
    Value,
    as_number,
)  # fmt: skip


def _adopt_callable(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if type(sample) is MethodType and (users_code(sample.__func__)):
        if known := s.adopted.by_identity.get(id(sample.__self__)):
            s.prologue.expect("expect_methods", (known[0],), named(name))
            return Partial(adopt(s, f"{name}.__func__", label), (known[1],))
        s.prologue.expect("expect_type", ("MethodType",), named(name))
        return Partial(adopt(s, f"{name}.__func__", label), (adopt(s, f"{name}.__self__", f"{label}_self"),))
    if type(sample) is functools.partial:
        shape = f"len({name}.args) == {len(sample.args)} and list({name}.keywords) == {list(sample.keywords)!r}"
        s.prologue.require(f"type({name}) is functools.partial and {shape}", f"`{label}` has changed")
        args = tuple(adopt(s, f"{name}.args[{at}]", f"{label}_{at}") for at in range(len(sample.args)))
        keywords = tuple((key, adopt(s, f"{name}.keywords[{key!r}]", key)) for key in sample.keywords)
        return Partial(adopt(s, f"{name}.func", label), args, keywords)
    if type(sample) is slice:
        s.prologue.require(f"type({name}) is slice", f"`{label}` is no longer a slice")
        return Slice(*(adopt(s, f"{name}.{part}", f"{label}_{part}") for part in ("start", "stop", "step")))
    if type(sample) is range:
        s.prologue.require(f"type({name}) is range and {name}.step == {sample.step}", f"`{label}` has changed")
        ends = (adopt(s, f"{name}.{part}", f"{label}_{part}") for part in ("start", "stop"))
        return apply(s, range, *ends, Static(sample.step))
    return None


ADOPTERS.append(_adopt_callable)


@rule(functools.partial)
def _partial(s: Builder, function: Value, /, *args: Value, **keywords: Value) -> Value:
    return Partial(function, args, tuple(keywords.items()))


@rule(getattr)
def _attribute(s: Builder, owner: Value, key: Value) -> Value:
    name = s.static(key, "the name of an attribute")
    if (found := attempt(s, f".{name}", owner)) is not None:
        return found
    if isinstance(owner, Static) and not isinstance(owner.value, np.generic):
        return _constant_attribute(s, owner, name)
    if any(not entry.on or isinstance(owner, entry.on) for entry in rules_for(f".{name}()")):
        if not isinstance(owner, Outside) or owner.cls is dict:
            return Method(owner, name)
    if isinstance(owner, Outside):
        return attribute_of(s, owner, name)
    if isinstance(owner, NdArray) and callable(getattr(np.ndarray, name, None)):
        return Method(owner, name)
    s.refuse(f"`.{name}` of {owner.describe()} has no compiled form")


def _constant_attribute(s: Builder, owner: Static, name: str) -> Value:
    if not hasattr(owner.value, name):
        s.give_up(f"{owner.describe()} has no attribute `{name}`")
    value = getattr(owner.value, name)
    if isinstance(owner.value, ModuleType):
        module, path = owner.value.__name__, name
    elif id(owner.value) in s.adopted.library_paths and type(owner.value) not in (int, float, str):
        module, path, _ = s.adopted.library_paths[id(owner.value)]
        path += f".{name}"
    else:
        module = path = ""
    if f"{module}.{path}" in SETTINGS:
        return Setting(f"sys.modules[{module!r}].{path}", f"{module}.{path}")
    if isinstance(value, np.ndarray | dict | list | set) or (module == "sys" and name.startswith("std")):
        s.refuse(f"`{name}` is a library's own {'stream' if name.startswith('std') else type(value).__name__}")
    found = library_attribute(s, module, path) if module and s.in_users_code else Static(value)
    return lifted(s, value) if isinstance(found, Static) else found


def note_container(s: Builder, name: str) -> None:
    """Staging takes different containers to be different objects. If any is written, that gets a guard."""
    s.adopted.containers[name] = None


def _attribute_slot(s: Builder, owner: Outside, name: str) -> Slot:
    if owner.is_a(ModuleType):
        if hasattr(builtins, name) and not s.prologue.ask(f"{name!r} in vars({owner.name})", f"`{name}` has changed"):
            s.refuse(f"a module has no `{name}` yet")
        return global_slot(s, namespace_of(s, f"vars({owner.name})"), name)
    if "tqdm" in owner.description and s.prologue.ask(f"kind_of_outlet({owner.name})", "a progress bar has changed"):
        s.refuse(f"it uses `.{name}` of a progress bar, which moves only after the kernel")
    source = f"{owner.name}.{name}"
    if not name.isidentifier() or keyword.iskeyword(name):
        s.refuse(f"the attribute {name!r} is no identifier")
    s.prologue.expect("expect_fields", (owner.name,), (repr(name),))
    note_container(s, owner.name)

    def load() -> Value:
        if hasattr(s.prologue.example(owner.name), name):
            return adopt(s, source, name)
        s.prologue.require(f"not hasattr({owner.name}, {name!r})", f"`{source}` exists already")
        return UNSET

    slot = ("attribute", owner.name, name)
    s.externals.setdefault(slot, External(load, source))
    return slot


def _is_field(s: Builder, owner: Outside, name: str) -> bool:
    return s.prologue.passes("expect_fields", (owner.name,), (repr(name),)) or s.prologue.ask(
        f"is_plain_attribute({owner.name}, {name!r})", f"`{owner.name}.{name}` has changed"
    )


def attribute_of(s: Builder, owner: Outside, name: str) -> Value:
    if not _is_field(s, owner, name):
        if owner.cls is Own and member_kind(s, f"type({owner.name})", name) == "property":
            return call(s, adopt(s, f"member_of(type({owner.name}), {name!r}).fget", name), owner)
        if owner.cls is not Own:
            s.refuse(f"`.{name}` of {owner.describe()} has no compiled form")
    value = read(s, _attribute_slot(s, owner, name))
    return s.give_up(f"there is no attribute `{name}`") if value == UNSET else value


def set_property(s: Builder, cls: str, name: str, owner: Value, value: Value) -> Value:
    """`cls` spells the owner's class."""
    s.prologue.require(f"{cls}.__setattr__ is object.__setattr__", f"assigning `{name}` runs other code")
    call(s, adopt(s, f"member_of({cls}, {name!r}).fset", f"set_{name}"), owner, value)
    return NONE


@rule(setattr, on=Outside, raw=True)
def _set_attribute(s: Builder, owner: Outside, key: Value, value: Value) -> Value:
    name = s.static(key, "the name of an attribute")
    if owner.is_a(type):
        s.refuse(f"it assigns `{name}` on a class")
    if owner.cls.__module__ == "logging":
        s.refuse(f"it assigns `.{name}` of {owner.describe()}, which may switch a log on")
    if owner.cls is Own and not _is_field(s, owner, name):
        if member_kind(s, cls := f"type({owner.name})", name) == "property":
            return set_property(s, cls, name, owner, value)
    slot = _attribute_slot(s, owner, name)
    if not owner.is_a(ModuleType):
        s.prologue.expect("expect_settable", (owner.name,), (repr(name),))
    s.state[slot] = value.kept(s)
    s.name(value, name)
    return NONE


class Parent(Value):
    """What `super()` gives."""

    def __init__(self, source: str) -> None:
        self.source = source


@rule(super)
def _super(s: Builder) -> Value | None:
    frame = s.calls[-1][1] if s.calls else None
    if not frame or not isinstance(frame.first_argument, Outside) or not isinstance(frame.function, Outside):
        return None
    cell = frame.free_names.index("__class__")
    return Parent(f"super({frame.function.name}.__closure__[{cell}].cell_contents, {frame.first_argument.name})")


@rule(super, on=Outside)
def _super_of(s: Builder, cls: Outside, instance: Value) -> Value | None:
    return Parent(f"super({cls.name}, {instance.name})") if isinstance(instance, Outside) else None


@rule(getattr, on=Parent)
def _inherited(s: Builder, parent: Parent, key: Static) -> Value | None:
    method = adopt(s, f"{parent.source}.{key.value}", key.value)
    return method if isinstance(method, Partial) else None


def is_constant_key(key: Value) -> TypeGuard[Static]:
    return isinstance(key, Static) and type(key.value) in (str, np.str_, int)


def has_key(s: Builder, table: Outside, key: Static) -> bool:
    return bool(s.prologue.ask(f"{key.value!r} in {table.name}", f"the keys of `{table.name}` have changed"))


def _entry_slot(s: Builder, table: Outside, key: Value) -> Slot | None:
    if table.cls is not dict or not is_constant_key(key):
        return None
    source = f"{table.name}[{key.value!r}]"
    s.prologue.require(
        f"{key.value!r} in {table.name}", f"the dict `{table.name}` starts without the key {key.value!r}"
    )
    note_container(s, table.name)
    slot = ("entry", table.name, key.value)
    s.externals.setdefault(slot, External(lambda: adopt(s, source, str(key.value)), source))
    return slot


@rule(operator.getitem, on=Outside)
def _entry(s: Builder, table: Outside, key: Value) -> Value | None:
    if table.cls is dict and is_constant_key(key) and not has_key(s, table, key):
        s.give_up("a key is missing")
    slot = _entry_slot(s, table, key)
    return read(s, slot) if slot else None


@rule(operator.setitem, on=Outside)
def _set_entry(s: Builder, table: Outside, key: Value, value: Value) -> Value | None:
    if table.cls is dict and is_constant_key(key) and not has_key(s, table, key):
        return None
    if slot := _entry_slot(s, table, key):
        s.state[slot] = value
    return NONE if slot else None


@rule(operator.is_, raw=True)
def _is(s: Builder, left: Value, right: Value) -> Value | None:
    left, right = (right.kept(s), left) if left == NONE else (left.kept(s), right.kept(s))
    if right == NONE:
        return boolean(make.negate(left.present)) if isinstance(left, Maybe) else Static(left == NONE)
    if isinstance(left, Static) and isinstance(right, Static):
        small = all(not isinstance(side.value, int | float | str) or type(side.value) is bool for side in (left, right))
        return Static(left.value is right.value) if small else None
    if isinstance(left, Number) and isinstance(right, Static) and type(right.value) is bool:
        is_bool, holds = make.equal(left.tag, PY_BOOL.code), make.cast(left.expr, BOOL)
        return boolean(s.let(make.every([is_bool, holds if right.value else make.negate(holds)])))
    if isinstance(right, Static) and type(right.value) is bool:
        if isinstance(left, Maybe):
            return branch(s, left.present, lambda: apply(s, operator.is_, left.value, right), lambda: Static(False))
        if isinstance(left, NdArray | Tuple | Cell | GrowingList | Outside):
            return Static(False)
    if isinstance(left, Outside) and isinstance(right, Outside):
        return Static(s.prologue.ask(f"{left.name} is {right.name}", "two objects are or were the same"))
    return None


@rule(bool, raw=True, on=Maybe)
def _truth_of_maybe(s: Builder, value: Maybe) -> Value:
    return branch(s, value.present, lambda: apply(s, bool, value.value), lambda: Static(False))


@rule(bool, on=(Static, Closure, Partial))
def _truth_of_constant(s: Builder, value: Value) -> Value:
    return Static(bool(value.value) if isinstance(value, Static) else True)


@rule(operator.not_)
def _not(s: Builder, value: Value) -> Value:
    return apply(s, operator.eq, apply(s, bool, value), Static(False))


def _never_equal(answer: bool) -> Callable[..., Value | None]:
    def stage(s: Builder, left: Value, right: Value) -> Value | None:
        other = right if isinstance(left, Number) else left
        unlike = isinstance(other, Static) and (other == NONE or isinstance(other.value, str))
        return Static(answer) if unlike else None

    return stage


rule(operator.eq, among=Number)(_never_equal(False))
rule(operator.ne, among=Number)(_never_equal(True))


def _compared_if_present(function: Any, s: Builder, left: Value, right: Value) -> Value:
    """`best == None` is no error where `best` is None."""
    held = left if isinstance(left, Maybe) else right
    assert isinstance(held, Maybe)

    def with_value(value: Value) -> Callable[[], Value]:
        return lambda: apply(s, function, *((value, right) if held is left else (left, value)))

    return branch(s, held.present, with_value(held.value), with_value(NONE))


for _function in (operator.eq, operator.ne):
    rule(_function, among=Maybe, raw=True)(functools.partial(_compared_if_present, _function))

_CLASSES: dict[type[Value], type] = {
    NdArray: np.ndarray, Cell: list, GrowingList: list, Slice: slice, Range: range,
    Closure: FunctionType,
}  # fmt: skip


@rule(type)
def _type(s: Builder, value: Value) -> Value | None:
    if isinstance(value, Static):
        return Static(type(value.value))
    if isinstance(value, Tuple):
        return Static(list if value.is_list else tuple)
    if isinstance(value, Number) and not s.jitted:
        code = s.fixed(value.tag, "the type of a number")
        kind = next(kind for kind in value.kinds if kind.code == code)
        return Static(np.ndarray if kind.zero_dimensional else type(kind.convert(0)))
    return Static(_CLASSES[type(value)]) if type(value) in _CLASSES else None


@rule(isinstance)
def _is_instance(s: Builder, value: Value, classes: Value) -> Value | None:
    own = attempt(s, type, value)
    return Static(issubclass(own.value, s.static(classes, "a class"))) if isinstance(own, Static) else None


@rule(hasattr)
def _has_attribute(s: Builder, owner: Value, key: Value) -> Value | None:
    name = s.static(key, "the name of an attribute")
    if isinstance(owner, Outside) and owner.cls is Own:
        slot = _attribute_slot(s, owner, name)
        now = s.state.get(slot, UNSET)
        assigned = now.present if isinstance(now, Maybe) and now.absent == UNSET else make.const(now != UNSET, BOOL)
        return Static(True) if s.starting_value(slot) != UNSET else boolean(assigned)
    cls = attempt(s, type, owner)
    is_data = as_number(owner) or isinstance(owner, NdArray) or cls in (Static(list), Static(tuple))
    return Static(name in dir(cls.value)) if is_data and isinstance(cls, Static) else None


@rule(getattr)
def _attribute_or_default(s: Builder, owner: Value, key: Value, default: Value) -> Value:
    return branch(s, truth(s, apply(s, hasattr, owner, key)), lambda: apply(s, getattr, owner, key), lambda: default)


@rule(np.isscalar)
def _is_scalar(s: Builder, value: Value) -> Value | None:
    if found := as_number(value):
        return Static(not any(kind.zero_dimensional for kind in found.kinds))
    return Static(False) if isinstance(value, NdArray | Tuple) else None


@rule(np.errstate)
def _error_state(s: Builder, **settings: Value) -> Value | None:
    quiet = all(s.static(setting, "an error mode") in ("ignore", "warn") for setting in settings.values())
    return Static(contextlib.nullcontext()) if quiet else None


@rule(ENTER, on=Static)
def _enter(s: Builder, manager: Static, body: Static) -> Value | None:
    if not isinstance(manager.value, contextlib.nullcontext):
        return None
    body.value()
    return NONE
