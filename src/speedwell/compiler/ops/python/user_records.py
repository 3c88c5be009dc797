"""The user's dicts, and the objects inside the user's containers."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NoReturn

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Support, X, operands
from speedwell.compiler.ir.nodes import Call, Expr
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.sequences import has_items
from speedwell.compiler.ops.python.instances import Changing, Instance, own_class
from speedwell.compiler.ops.python.objects import has_key, is_constant_key, note_container
from speedwell.compiler.ops.python.records import keys_of
from speedwell.compiler.ops.python.user_columns import Columns, cells_of, store
from speedwell.compiler.ops.python.user_contents import (
    Member,
    Population,
    class_of,
    flat_position,
    give_way,
    inside,
    root_member,
    samples,
)  # fmt: skip
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch
from speedwell.compiler.stage.evaluate import boolean, truth
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.loops import UNROLL_LIMIT, integer
from speedwell.compiler.stage.outside import ADOPTERS, adopt, member_kind, outside
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    Indexed,
    Method,
    Number,
    Outside,
    Own,
    Partial,
    Static,
    Tuple,
    Value,
    as_number,
)

_FEW_KEYS = 8
_FEW_SHARED_KEYS = 16


@dataclass
class DictUses:
    uses: dict[Population, set[str]] = field(default_factory=dict)


def _in_class(s: Builder, population: Population, name: str) -> str:
    is_own = class_of(s, population) is Own
    return member_kind(s, f"type({population.name}[0])", name) if is_own else "NoneType"


def _from_class(s: Builder, population: Population, name: str, part: str = "") -> Value:
    """A function of the members' class, which no member hides."""
    s.prologue.require(f"not count_owning({population.name}, {name!r})", f"an object has a `{name}` of its own")
    return adopt(s, f"member_of(type({population.name}[0]), {name!r}){part}", name.strip("_"))


def _field(s: Builder, population: Population, name: str) -> Population:
    if not s.prologue.ask(f"is_plain_attribute({population.name}[0], {name!r})", f"`{name}` is computed by code"):
        give_way(s, population, f"computes its `{name}` by code")
    return population.child("attribute", name)


@rule(getattr, on=Member)
def _attribute(s: Builder, owner: Member, key: Static) -> Value | None:
    population, name = owner.population, key.value
    cls, found = class_of(s, population), _in_class(s, population, name)
    if cls in (list, tuple, dict):
        return Method(owner, name) if cls is dict and hasattr(dict, name) else None
    if found == "function":
        return Partial(_from_class(s, population, name), (owner,))
    if found == "staticmethod":
        return _from_class(s, population, name, ".__func__")
    if found == "property":
        return call(s, _from_class(s, population, name, ".fget"), owner)
    if not all(hasattr(each, name) for each in samples(s, population)):
        give_way(s, population, f"has no `{name}` yet")
    return cells_of(s, _field(s, population, name)).read(s, owner.index)


@rule(setattr, on=Member)
def _set_attribute(s: Builder, owner: Member, key: Static, value: Value) -> Value:
    population, name = owner.population, key.value
    objects, has_slot = population.name, _in_class(s, population, name) == "member_descriptor"
    # Every member is written back, so each has to have the attribute already.
    owned = "" if has_slot else f" and count_owning({objects}, {name!r}) == len({objects})"
    if not s.prologue.ask(f"is_settable({objects}[0], {name!r}){owned}", f"assigning `{name}` runs code, or adds it"):
        give_way(s, population, f"has no plain `{name}` to assign yet")
    if not store(s, _field(s, population, name), owner.index, value):
        give_way(s, population, f"cannot take {value.describe()} as its `{name}`")
    return NONE


def _special_method(name: str, s: Builder, owner: Member, /, *args: Value) -> Value | None:
    if _in_class(s, owner.population, name) == "function":
        return call(s, _from_class(s, owner.population, name), owner, *args)
    return None


for _function, _name in ((operator.call, "__call__"), (operator.getitem, "__getitem__"), (len, "__len__")):
    rule(_function, on=Member)(partial(_special_method, _name))


def _named_fields(s: Builder, owner: Member | Outside) -> Value | None:
    """A named tuple, as a plain one."""
    if isinstance(owner, Member) and class_of(s, owner.population) is Own:
        owner_type = outside(s, f"{owner.population.name}[0]", owner.population.label)
    elif isinstance(owner, Outside):
        owner_type = owner
    else:
        return None
    if owner_type.cls is tuple or not owner_type.is_a(tuple):
        return None
    names = s.prologue.ask(f"tuple_fields(type({owner_type.name}))", "a named tuple has other fields")
    return Tuple(tuple(apply(s, getattr, owner, Static(name)) for name in names)) if names else None


def _as_tuple(key: Any, s: Builder, owner: Member | Outside, /, *args: Value) -> Value | None:
    fields = _named_fields(s, owner)
    return fields and apply(s, key, fields, *args)


for _reader in (iter, len, operator.getitem):
    rule(_reader, on=(Member, Outside))(partial(_as_tuple, _reader))


@rule(operator.is_, among=Member)
def _is(s: Builder, left: Value, right: Value) -> Value | None:
    one, other = (left, right) if isinstance(left, Member) else (right, left)
    assert isinstance(one, Member)
    objects = one.population.name
    if isinstance(other, Member) and other.population == one.population and one.population in s.notes(Columns).homes:
        position = flat_position(s, other)
    elif isinstance(other, Outside) and one.population in s.notes(Columns).homes:
        position = index_of(s, adopt(s, f"position_among({objects}, {other.name})", f"{other.name}_position"))
    else:
        return None
    s.prologue.require(f"all_distinct(*{objects})", f"an object is in `{one.population.label}` twice")
    return boolean(s.let(make.equal(flat_position(s, one), position)))


def _class_source(s: Builder, value: Value) -> str | None:
    if isinstance(value, Member):
        class_of(s, value.population)
        return f"type({value.population.name}[0])"
    return f"type({value.name})" if isinstance(value, Outside) else own_class(value)


def _compared_by_identity(equal: bool, s: Builder, left: Value, right: Value) -> Value | None:
    if any(isinstance(side, Outside) and side.cls in (list, tuple, dict, set, str) for side in (left, right)):
        return None
    classes = [_class_source(s, side) for side in (left, right)]
    plain = [f"{cls}.{method} is object.{method}" for cls in classes for method in ("__eq__", "__ne__")]
    if None in classes or not s.prologue.ask(" and ".join(dict.fromkeys(plain)), "a class has another `==`"):
        return None
    same = attempt(s, operator.is_, left, right)
    return same if equal or not same else apply(s, operator.not_, same)


rule(operator.eq, among=(Member, Outside, Instance, Changing))(partial(_compared_by_identity, True))
rule(operator.ne, among=(Member, Outside, Instance, Changing))(partial(_compared_by_identity, False))


def _is_dict(s: Builder, table: Member) -> bool:
    return class_of(s, table.population) is dict


def _is_whole(key: Any) -> bool:
    return all(type(part) in (int, np.int64) for part in (key if type(key) is tuple else (key,)))


def _may_be_whole(key: Value) -> bool:
    found = map(as_number, key.items if isinstance(key, Tuple) else (key,))
    return all(part and not part.expr.scalar.is_inexact for part in found)


def _rebuild(s: Builder, table: Member, problem: str) -> NoReturn:
    """Leaves the dict or the set to `hashed`, which takes any key and lets it grow."""
    s.demand(("rebuild", table.population.root.key[1]), otherwise=f"{table.describe()} {problem}")


def _note_use(s: Builder, table: Member, use: str) -> None:
    """A region that stores into a dict, and does not take for granted that a key is there, is likely to add keys."""
    uses = s.notes(DictUses).uses.setdefault(table.population, set())
    uses.add(use)
    if uses == {"store", "test"} and not table.population.parent:
        _rebuild(s, table, "gets new keys")


def _shared_keys(s: Builder, tables: Population) -> list[Any]:
    keys: list[Any] | None = s.prologue.ask(
        f"shared_keys({tables.name}, {_FEW_SHARED_KEYS})", f"the keys of `{tables.label}` have changed"
    )
    return keys or give_way(s, tables, "is a dict inside a container, whose keys are many or differ from the others'")


def _for_each_key(operation: Any, s: Builder, table: Member, key: Value, /, *rest: Value) -> Value | None:
    """In a dict inside a container, each key's values are a population, so a key that varies is split into cases."""
    if not table.index or not isinstance(key, Number) or not _is_dict(s, table):
        return None
    keys = _shared_keys(s, table.population)
    absent = next(each for each in count() if each not in keys)

    def from_position(at: int) -> Value:
        if at == len(keys):
            if operation is operator.setitem:
                s.give_up("a key is added to a dict")
            return apply(s, operation, table, Static(absent), *rest)
        is_it, same = truth(s, apply(s, operator.eq, key, Static(keys[at]))), Static(keys[at])
        return branch(s, is_it, lambda: apply(s, operation, table, same, *rest), lambda: from_position(at + 1))

    return from_position(0)


for _operation in (operator.getitem, operator.setitem, operator.contains, ".get()"):
    rule(_operation, on=Member)(partial(_for_each_key, _operation))


def _key_position(s: Builder, table: Member, key: Value) -> Expr:
    """Where the key is in a dict of the user's own whose keys are integers or tuples of them. Negative if nowhere."""
    if table.index:
        give_way(s, table.population, f"is a dict inside a container, and is looked up by {key.describe()}")
    keys = table.population.child("items")
    if not all(map(_is_whole, samples(s, keys))) or not _may_be_whole(key):
        _rebuild(s, table, "has keys that are not integers")
    first = next(iter(samples(s, keys)), None)
    parts = key.items if isinstance(key, Tuple) and not key.is_list else (key,)
    width = len(first) if type(first) is tuple else 0
    if first is None or width != len(parts) * isinstance(key, Tuple):
        s.refuse(f"`{table.population.label}` has no key like the one that is looked up")
    index = s.prologue.input(f"key_index({keys.name}, {width})", f"{keys.name}_index", Array(INT, 2), private=True)
    found = Support("key_position")(X, operands(len(parts), 1))
    return s.bind(Call(found, (index, *(index_of(s, part, "a key") for part in parts)), fails=False, of=INT))


def _place(s: Builder, table: Member, key: Value) -> tuple[Expr, Callable[[], tuple[Population, tuple[Expr, ...]]]]:
    """Whether the dict has the key, and where its value is if so."""
    if table.index and is_constant_key(key):
        name = str(key.value) if isinstance(key.value, str) else key.value
        if not any(name in each for each in samples(s, table.population)):
            s.prologue.require(f"{name!r} not in items_of_each({table.population.name})", "a dict has a new key")
            return make.FALSE, lambda: s.give_up("a key is missing")
        entries = table.population.child("entry", name)
        samples(s, entries)
        return make.TRUE, lambda: (entries, table.index)
    position = _key_position(s, table, key)
    return make.at_most(0, position), lambda: (table.population.child("values"), (position,))


def _look_up(s: Builder, table: Member, key: Value, default: Value | None = None) -> Value | None:
    if not _is_dict(s, table):
        return None
    present, place = _place(s, table, key)

    def found() -> Value:
        population, index = place()
        return cells_of(s, population).read(s, index)

    if default is None:
        s.check(present, "a key is missing")
        return found()
    _note_use(s, table, "test")
    return branch(s, present, found, lambda: default)


rule(operator.getitem, on=Member)(_look_up)
rule(".get()", on=Member)(lambda s, table, key, default=NONE: _look_up(s, table, key, default))


@rule(operator.contains, on=Member)
def _has_key(s: Builder, table: Member, key: Value) -> Value | None:
    if not _is_dict(s, table):
        return None
    _note_use(s, table, "test")
    return boolean(s.let(_place(s, table, key)[0]))


@rule(operator.setitem, on=Member)
def _set_entry(s: Builder, table: Member, key: Value, value: Value) -> Value | None:
    if not _is_dict(s, table):
        return None
    _note_use(s, table, "store")
    present, place = _place(s, table, key)
    s.check(present, "a key is added to a dict")
    if not store(s, *place(), value):
        if not table.index:
            _rebuild(s, table, f"cannot take {value.describe()} as a value")
        give_way(s, table.population, f"cannot take {value.describe()} as a value")
    return NONE


def _viewed(view: str, key: Callable[[], Value], value: Callable[[], Value]) -> Value:
    return key() if view == "keys" else value() if view == "values" else Tuple((key(), value()))


def _table_view(view: str, s: Builder, table: Member) -> Value | None:
    if not _is_dict(s, table):
        return None
    if table.index:
        return _spelled_view(s, view, table, _shared_keys(s, table.population))
    keys, values = (table.population.child(step) for step in ("items", "values"))

    def item(at: Expr) -> Value:
        return _viewed(view, lambda: cells_of(s, keys).read(s, (at,)), lambda: cells_of(s, values).read(s, (at,)))

    return Indexed(inside(s, table)[0], item)


@rule(len, on=Member)
def _table_size(s: Builder, table: Member) -> Value | None:
    return integer(inside(s, table)[0]) if _is_dict(s, table) else None


@rule(bool, on=(Member, Outside))
def _has_entries(s: Builder, table: Member | Outside) -> Value | None:
    return has_items(s, table) if _keys(s, table) else None


def _adopt_table(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if type(sample) is not dict or not sample or ("table", id(sample)) not in s.demands:
        return None
    note_container(s, name)
    return root_member(outside(s, name, label))


ADOPTERS.append(_adopt_table)


def _by_constant_key(s: Builder, table: Outside, key: Value) -> bool:
    """Whether the dict has the key. A key that varies demands that the dict become columns."""
    if not is_constant_key(key):
        s.demand(("table", table.identity), otherwise=f"a dict is looked up by {key.describe()}")
    return has_key(s, table, key)


@rule(operator.getitem, operator.setitem, on=Outside)
def _by_varying_key(s: Builder, table: Outside, key: Value, value: Value | None = None) -> None:
    if table.cls is dict:
        if not _by_constant_key(s, table, key) and value:
            s.demand(("rebuild", table.identity), otherwise="a key is added to a dict")


@rule(operator.contains, on=Outside)
def _contains(s: Builder, table: Outside, key: Value) -> Value | None:
    if table.cls in (set, frozenset):
        note_container(s, table.name)
        return boolean(s.let(make.at_most(0, _key_position(s, root_member(table), key))))
    return Static(_by_constant_key(s, table, key)) if table.cls is dict else None


@rule(".get()", on=Outside)
def _get(s: Builder, table: Outside, key: Value, default: Value = NONE) -> Value | None:
    if table.cls is not dict:
        return None
    return apply(s, operator.getitem, table, key) if _by_constant_key(s, table, key) else default


def _known_keys(s: Builder, table: Outside) -> list[Any]:
    keys = list(s.prologue.example(table.name))
    classes = set(map(type, keys))
    if not (classes <= {str} and len(keys) <= UNROLL_LIMIT) and not (classes == {int} and len(keys) <= _FEW_KEYS):
        s.demand(("table", table.identity), otherwise="a dict has too many keys")
    same = f"repr(list({table.name})) == {repr(keys)!r}"
    s.prologue.require(same, f"the keys of `{table.name}` have changed")
    return keys


def _view(view: str, s: Builder, table: Outside) -> Value | None:
    return _spelled_view(s, view, table, _known_keys(s, table)) if table.cls is dict else None


def _spelled_view(s: Builder, view: str, table: Member | Outside, keys: list[Any]) -> Value:
    def item(at: Expr) -> Value:
        key = Static(keys[s.fixed(at, "a position in a dict")])
        return _viewed(view, lambda: key, lambda: apply(s, operator.getitem, table, key))

    return Indexed(make.const(len(keys)), item, unrolled=True)


for _key, _name in ((iter, "keys"), (".values()", "values"), (".items()", "items")):
    rule(_key, on=Member)(partial(_table_view, _name))
    rule(_key, on=Outside)(partial(_view, _name))


@rule(len, on=Outside)
def _size(s: Builder, table: Outside) -> Value | None:
    return Static(len(_known_keys(s, table))) if table.cls is dict else None


@rule(".keys()", on=(Member, Outside))
def _keys(s: Builder, table: Member | Outside) -> Value | None:
    return keys_of(s, table) if (_is_dict(s, table) if isinstance(table, Member) else table.cls is dict) else None
