"""Objects of the user's classes that a region makes, such as vectors. Only their fields ever exist."""

import inspect
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ops.core.ufuncs import IN_PLACE, OPERATOR_UFUNCS
from speedwell.compiler.ops.python.lists import append, changeable, item_of
from speedwell.compiler.ops.python.objects import set_property
from speedwell.compiler.ops.python.user_contents import Member, class_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import read
from speedwell.compiler.stage.forms import COULD_MIX, MIX, Same, TupleForm, one_object
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.outside import adopt, library_path, member_kind, outside
from speedwell.compiler.stage.results import Results, new_serial
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    UNSET,
    Form,
    GrowingList,
    Indexed,
    Outside,
    Own,
    Partial,
    Site,
    Static,
    Stream,
    Tuple,
    Value,
    as_number,
)


@dataclass(frozen=True)
class Instance(Value):
    """One whose fields were all set while it was made.

    A later change demands that its `sites` make a `Changing`. Where that fails, the field becomes a `Box`.
    """

    cls: Outside
    names: tuple[str, ...]
    fields: tuple[Value, ...]
    serial: Value
    """`NONE` for an immutable one."""
    sites: frozenset[Site]

    @property
    def items(self) -> tuple[Value, ...]:
        return (*self.fields, self.serial)

    def describe(self) -> str:
        return f"an object of {self.cls.describe()}"

    def form(self) -> Form:
        return InstanceForm(tuple(map(Same, self.items)), False, self.sites, self.cls, self.names)

    def handed_back(self, results: Results, label: str) -> str:
        return _construction(self.cls, self.names, [results.source(item, label) for item in self.items])


@dataclass(frozen=True)
class Changing(Value):
    """One whose fields are slots. It cannot meet another at a join."""

    cls: Outside
    identity: int
    serial: Value

    def describe(self) -> str:
        return f"an object of {self.cls.describe()}"

    def frozen(self, s: Builder, sites: frozenset[Site]) -> Instance:
        slots = [slot for slot in s.state if isinstance(slot, tuple) and slot[0] == self]
        names, fields = tuple(slot[1] for slot in slots), tuple(read(s, slot) for slot in slots)
        return Instance(self.cls, names, fields, self.serial, sites)

    def handed_back(self, results: Results, label: str) -> str:
        return self.frozen(results.s, frozenset()).handed_back(results, label)


@dataclass(frozen=True)
class Box(Value):
    """A field as the one item of a list, so that a store is seen wherever the object's fields have been copied to."""

    items: tuple[GrowingList]

    def form(self) -> Form:
        return BoxForm((Same(self.items[0]),))


@dataclass(frozen=True)
class BoxForm(TupleForm):
    def value(self, leaves: Iterator[Expr]) -> Value:
        return Box((cast(GrowingList, self.items[0].value(leaves)),))

    def source(self, leaves: Iterator[str]) -> str | None:
        held = self.items[0].source(leaves)
        return held and f"{held}[0]"

    def union(self, s: Builder, other: Form) -> Form | None:
        return self.merged(s, other) if isinstance(other, BoxForm) else None


def _box_site(cls: Outside, name: str) -> Site:
    """One for the whole class, so that any two of its objects can meet."""
    return "a field", cls.identity, name


def _boxed(s: Builder, instance: Instance) -> Instance:
    def held(name: str, value: Value) -> Value:
        if ("grow", site := _box_site(instance.cls, name)) not in s.demands:
            return value
        append(s, items := cast(GrowingList, changeable(s, site)), value)
        return Box((items,))

    return replace(instance, fields=tuple(map(held, instance.names, instance.fields)))


@dataclass(frozen=True)
class InstanceForm(TupleForm):
    cls: Any = None
    names: tuple[str, ...] = ()

    def value(self, leaves: Iterator[Expr]) -> Value:
        *fields, serial = (item.value(leaves) for item in self.items)
        return Instance(self.cls, self.names, tuple(fields), serial, self.sites)

    def source(self, leaves: Iterator[str]) -> str | None:
        parts = [item.source(leaves) for item in self.items]
        return None if None in parts else _construction(self.cls, self.names, parts)

    def revive(self, s: Builder) -> None:
        source = f"module[{self.cls.name!r}]"
        if id(s.prologue.example("module").get(self.cls.name)) == self.cls.identity:
            adopt(s, source, self.cls.name)

    def union(self, s: Builder, other: Form) -> Form | None:
        is_alike = isinstance(other, InstanceForm) and (self.cls, self.names) == (other.cls, other.names)
        return self.merged(s, cast(InstanceForm, other)) if is_alike else None


def _construction(cls: Outside, names: tuple[str, ...], parts: list[Any]) -> str:
    fields = ", ".join(f"{name!r}: {part}" for name, part in zip(names, parts[:-1], strict=True))
    source = f"with_fields({cls.name}, {{{fields}}})"
    return source if parts[-1] == "None" else one_object(parts[-1], source)


def _is_immutable(s: Builder, cls: Outside) -> bool:
    return bool(s.prologue.ask(f"is_immutable_class({cls.name})", f"{cls.describe()} has changed"))


def _is_tuple(s: Builder, cls: Outside) -> bool:
    return bool(s.prologue.ask(f"issubclass({cls.name}, tuple)", f"{cls.describe()} has changed"))


def _generated(
    s: Builder, cls: Outside, maker: str, args: tuple[Value, ...], keywords: dict[str, Value]
) -> dict[str, Value]:
    """The fields that a dataclass's `__init__` or a named tuple's `__new__` would set."""
    function = f"{cls.name}.{maker}"
    _, *parameters = inspect.signature(s.prologue.example(function)).parameters.values()
    names = [parameter.name for parameter in parameters]
    if s.prologue.ask(f"generated_fields({cls.name})", f"the fields of {cls.describe()} have changed") != names:
        s.refuse(f"the arguments of {cls.describe()} are not its fields")
    try:
        given = inspect.Signature(parameters).bind(*args, **keywords).arguments
    except TypeError:
        s.give_up("a class gets the wrong arguments")
    missing = {
        name: f"{function}.__defaults__[{at - len(names)}]" for at, name in enumerate(names) if name not in given
    }
    if any(p.kind is p.KEYWORD_ONLY or "factory" in repr(p.default) for p in parameters if p.name in missing):
        s.refuse(f"{cls.describe()} makes a default value")
    return {name: adopt(s, missing[name], name) if name in missing else given[name].kept(s) for name in names}


@rule(operator.call, on=Outside)
def _construct(s: Builder, cls: Outside, /, *args: Value, **keywords: Value) -> Value | None:
    if not cls.is_a(type):
        return None
    s.prologue.require(f"is_plain_class({cls.name})", f"{cls.describe()} has its own way of making objects")
    site, made = s.site, Changing(cls, next(s.identities), NONE if _is_immutable(s, cls) else new_serial(s))
    if member_kind(s, cls.name, "__init__") == "function":
        call(s, adopt(s, f"{cls.name}.__init__", f"{cls.name}_init"), made, *args, **keywords)
    elif s.prologue.ask(f"generated_fields({cls.name})", f"the fields of {cls.describe()} have changed"):
        fields = _generated(s, cls, "__new__" if _is_tuple(s, cls) else "__init__", args, keywords)
        s.state |= {(made, name): value for name, value in fields.items()}
        calls_hook = f"'__post_init__' in {cls.name}.__init__.__code__.co_names"
        if not _is_tuple(s, cls) and s.prologue.ask(calls_hook, f"{cls.describe()} has changed"):
            call(s, _attribute(s, made, Static("__post_init__")))
    else:
        return None
    if ("change", site) in s.demands:
        return made
    instance = made.frozen(s, frozenset({site}))
    for name in instance.names:
        del s.state[made, name]
    return _boxed(s, instance)


@rule(getattr, on=(Instance, Changing))
def _attribute(s: Builder, owner: Instance | Changing, key: Value) -> Value:
    name, cls = s.static(key, "the name of an attribute"), owner.cls
    if s.adopted.by_identity.get(cls.identity, ("",))[0] != cls.name:
        s.refuse(f"{owner.describe()} is taken from a list before the code that makes one")
    member = member_kind(s, cls.name, name)
    if member == "property":
        return call(s, adopt(s, f"{cls.name}.{name}.fget", name), owner)
    own = (
        read(s, (owner, name))
        if isinstance(owner, Changing)
        else dict(zip(owner.names, owner.fields, strict=True)).get(name, UNSET)
    )
    if own != UNSET:
        return item_of(s, own.items[0], make.ZERO) if isinstance(own, Box) else own
    if name == "__class__":
        return cls
    found = f"getattr({cls.name}, {name!r}, UNBOUND)"
    is_unset = f"{found} is UNBOUND or (hasattr(member_of({cls.name}, {name!r}), '__get__') and not callable({found}))"
    if member != "function" and s.prologue.ask(is_unset, f"a class has another `{name}`"):
        s.give_up(f"there is no attribute `{name}`")
    value = adopt(s, f"{cls.name}.{name}", name)
    return Partial(value, (owner,)) if member.endswith("function") else value


@rule(setattr, on=(Instance, Changing), raw=True)
def _set_attribute(s: Builder, owner: Instance | Changing, key: Value, value: Value) -> Value | None:
    name = s.static(key, "the name of an attribute")
    if owner.serial != NONE and member_kind(s, owner.cls.name, name) == "property":
        return set_property(s, owner.cls.name, name, owner, value)
    if owner.serial == NONE or not s.prologue.ask(
        f"takes_field({owner.cls.name}, {name!r})", f"a class has another `{name}`"
    ):
        return None
    if isinstance(owner, Instance):
        held = dict(zip(owner.names, owner.fields, strict=True)).get(name)
        if isinstance(held, Box):
            return apply(s, operator.setitem, held.items[0], Static(0), value)
        s.demands[COULD_MIX] = None
        if held and MIX in s.demands:
            # What lists were found to hold has to be found again, now with boxes.
            s.demands |= {demand: None for demand in s.demands if demand[0] == "grow"}
            s.demand(("grow", _box_site(owner.cls, name)), otherwise=f"{owner.describe()} is changed after a join")
        s.demand(*(("change", site) for site in owner.sites), otherwise=f"{owner.describe()} is changed after a join")
    s.state[owner, name] = value.kept(s)
    s.name(value, name)
    return NONE


@dataclass(frozen=True)
class Inherited(Value):
    """What `super()` gives for an object that the region made. `after` spells the class whose method called it."""

    owner: Instance | Changing
    after: str


@rule(super)
def _super(s: Builder, cls: Value | None = None, owner: Value | None = None) -> Value | None:
    frame = s.calls[-1][1] if s.calls else None
    owner = owner if cls else frame and frame.first_argument
    if not isinstance(owner, Instance | Changing):
        return None
    if cls or not frame or not isinstance(frame.function, Outside):
        return Inherited(owner, cls.name) if isinstance(cls, Outside) else None
    cell = frame.free_names.index("__class__")
    return Inherited(owner, f"{frame.function.name}.__closure__[{cell}].cell_contents")


def _does_nothing(owner: Any) -> None:
    pass


@rule(getattr, on=Inherited)
def _inherited(s: Builder, parent: Inherited, key: Static) -> Value | None:
    member = f"member_after({parent.owner.cls.name}, {parent.after}, {key.value!r})"
    if s.prologue.ask(f"{member} is object.__init__", f"a class has another `{key.value}`"):
        return Partial(Static(_does_nothing), (parent.owner,))
    is_function = s.prologue.ask(f"type({member}) is FunctionType", f"a class has another `{key.value}`")
    return Partial(adopt(s, member, key.value.strip("_")), (parent.owner,)) if is_function else None


def own_class(value: Value) -> str | None:
    """Python for the class of an object, if it is one of the user's."""
    if isinstance(value, Instance | Changing):
        return value.cls.name
    return f"type({value.name})" if isinstance(value, Outside) and value.cls is Own else None


def _special(s: Builder, owner: Value, name: str, /, *args: Value, **keywords: Value) -> Value | None:
    """Calls a special method, if the object's class has one that the user wrote."""
    cls = own_class(owner)
    if not cls or member_kind(s, cls, name) != "function":
        return None
    result = call(s, adopt(s, f"{cls}.{name}", name.strip("_")), owner, *args, **keywords)
    return None if result == Static(NotImplemented) else result


def _operator(function: Any, s: Builder, /, *operands: Value) -> Value | None:
    name, classes = function.__name__.strip("_"), list(map(own_class, operands))
    if len(classes) == 2 and all(classes) and classes[0] != classes[1]:
        derives = f"{classes[1]} is not {classes[0]} and issubclass({classes[1]}, {classes[0]})"
        if s.prologue.ask(derives, "an object is of another class"):
            s.refuse("an operator's right operand is of a subclass, whose own method may come first")
    if (found := _special(s, operands[0], f"__{name}__", *operands[1:])) or len(operands) != 2:
        return found
    left, right = as_number(operands[0]), operands[1]
    if function in IN_PLACE or not left or not left.kind:
        return None
    if left.kind.weak:
        return _special(s, right, f"__r{name}__", left)
    # NumPy takes an object for one element, unless it looks like a sequence, and hands it a Python number.
    hooks = ("__getitem__", "__array__", "__array_ufunc__", "__array_priority__")
    cls = own_class(right)
    if not cls or s.prologue.ask(f"any(hasattr({cls}, hook) for hook in {hooks})", "a class has changed"):
        return None
    return _special(s, right, f"__r{name}__", apply(s, ".item()", left))


def _protocol(function: Any, s: Builder, owner: Value, /, *args: Value, **keywords: Value) -> Value | None:
    return _special(s, owner, f"__{function.__name__}__", *args, **keywords)


def _as_tuple(function: Any, s: Builder, owner: Instance, /, *args: Value) -> Value | None:
    own = member_kind(s, owner.cls.name, f"__{function.__name__}__") == "function"
    return apply(s, function, Tuple(owner.fields), *args) if _is_tuple(s, owner.cls) and not own else None


for _function in (*OPERATOR_UFUNCS, *IN_PLACE, operator.matmul):
    rule(_function, among=(Instance, Changing, Outside))(partial(_operator, _function))
for _function in (operator.call, operator.getitem, operator.setitem, len):
    rule(_function, on=(Instance, Changing, Outside))(partial(_protocol, _function))
for _function in (iter, operator.getitem, len):
    rule(_function, on=Instance)(partial(_as_tuple, _function))


@rule(operator.contains, on=(Instance, Changing, Outside))
def _contains(s: Builder, owner: Value, item: Value) -> Value | None:
    found = _special(s, owner, "__contains__", item)
    return found and apply(s, bool, found)


@rule(iter, on=(Instance, Changing, Outside))
def _iterate(s: Builder, owner: Value) -> Value | None:
    found = _special(s, owner, "__iter__")
    return found if isinstance(found, Indexed | Stream) else None


@rule(operator.is_, among=(Instance, Changing))
def _is(s: Builder, left: Value, right: Value) -> Value | None:
    serials = [side.serial for side in (left, right) if isinstance(side, Instance | Changing)]
    if len(serials) == 1:
        return Static(False) if any(isinstance(side, Outside | Member) for side in (left, right)) else None
    return None if NONE in serials else apply(s, operator.eq, *serials)


@rule(bool, on=(Instance, Changing))
def _truth(s: Builder, owner: Instance | Changing) -> Value | None:
    plain = all(member_kind(s, owner.cls.name, name) == "NoneType" for name in ("__bool__", "__len__"))
    return Static(True) if plain else None


@rule(isinstance, among=(Instance, Changing, Outside))
def _is_instance(s: Builder, value: Value, classes: Value) -> Value | None:
    options = classes.items if isinstance(classes, Tuple) else (classes,)
    if isinstance(value, Member):
        class_of(s, value.population)
        value = outside(s, f"{value.population.name}[0]", value.population.label)
    if isinstance(value, Instance | Changing | Outside):
        own = value.cls.name if not isinstance(value, Outside) else f"type({value.name})"
        sources = [o.name if isinstance(o, Outside) else _class_source(s, o) for o in options]
        test = f"issubclass({own}, ({', '.join(sources)},))"
        return Static(s.prologue.ask(test, "an object is of another class"))
    if isinstance(classes, Outside):
        is_plain = s.prologue.ask(
            f"type({classes.name}) is type and is_plain_class({classes.name})", f"{classes.describe()} has changed"
        )
        return Static(False) if is_plain and not _is_tuple(s, classes) else None
    return None


def _class_source(s: Builder, cls: Value) -> str:
    path = library_path(s.static(cls, "a class")) or s.refuse("a class has no public name")
    return f"sys.modules[{path[0]!r}].{path[1]}"
