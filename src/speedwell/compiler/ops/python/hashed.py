"""Dicts, sets and counters that a region fills: lists of keys and values in order of arrival, and a hash table."""

import collections
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Alloc, Append, Expr
from speedwell.compiler.ir.types import FLOAT, INT, List, Type
from speedwell.compiler.ops.core.sequences import has_items
from speedwell.compiler.ops.python.lists import growing_list
from speedwell.compiler.ops.python.objects import note_container
from speedwell.compiler.ops.python.records import is_constant, keys_of
from speedwell.compiler.ops.python.user_columns import cells_of, expect
from speedwell.compiler.ops.python.user_contents import Member, inside, root_member
from speedwell.compiler.ops.python.user_lists import refuse_if_kept, sequence_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import ListForm, NumberForm
from speedwell.compiler.stage.functions import defined_as, inline_prelude
from speedwell.compiler.stage.identity import lists_in
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.outside import ADOPTERS, adopt, outside
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    PY_INT,
    Choice,
    Dictionary,
    Form,
    GrowingList,
    Indexed,
    Outside,
    Site,
    Static,
    Tuple,
    Value,
    as_number,
)

_FIRST_SLOTS = 16
_SPELLINGS: dict[type, str] = {
    dict: "dict", set: "set", collections.Counter: "collections.Counter",
    collections.defaultdict: "collections.defaultdict",
}  # fmt: skip
_ZEROS = (int, float, bool)


@dataclass
class LabelHashes:
    """A number for each string that has been a key, and for None."""

    codes: dict[str | None, int] = field(default_factory=dict)


@dataclass
class ChangedTables:
    sites: set[Site] = field(default_factory=set)
    """Those of their keys."""


@dataclass(frozen=True)
class Hashed(Value):
    """Each slot holds a position in `keys`, or -1."""

    cls: type
    factory: Value
    keys: GrowingList
    values: GrowingList
    slots: GrowingList

    def describe(self) -> str:
        return f"a {self.cls.__name__}"

    def form(self) -> Form:
        lists = (self.keys, self.values, self.slots)
        return HashedForm(type(self), self.cls, self.factory, tuple(ListForm(x.item_form, x.sites) for x in lists))


class HashedDict(Hashed):
    pass


class HashedSet(Hashed):
    """It cannot be looped over, since Python's order depends on its own hashes."""


@dataclass(frozen=True)
class HashedForm(Form):
    family: type[Hashed]
    cls: type
    factory: Value
    lists: tuple[ListForm, ...]

    def types(self) -> list[Type]:
        return [leaf for form in self.lists for leaf in form.types()]

    def leaves(self, s: Builder, value: Hashed) -> list[Expr]:
        return [*value.keys.columns, *value.values.columns, *value.slots.columns]

    def value(self, leaves: Iterator[Expr]) -> Value:
        return self.family(self.cls, self.factory, *(cast(GrowingList, form.value(leaves)) for form in self.lists))

    def contents(self, leaves: Iterator[str]) -> str | None:
        keys, values, _ = (form.source(leaves) for form in self.lists)
        return keys if self.cls is set else keys and values and f"dict(zip({keys}, {values}))"

    def source(self, leaves: Iterator[str]) -> str | None:
        contents, factory = self.contents(leaves), getattr(self.factory, "value", "")
        if not contents or factory not in (None, list, *_ZEROS):
            return None
        arguments = f"{factory.__name__}, {contents}" if isinstance(factory, type) else contents
        return contents if self.cls is dict else f"{_SPELLINGS[self.cls]}({arguments})"

    def union(self, s: Builder, other: Form) -> Form | None:
        if not isinstance(other, HashedForm) or (self.cls, self.factory) != (other.cls, other.factory):
            return None
        lists = (cast(ListForm, mine.union(s, theirs)) for mine, theirs in zip(self.lists, other.lists, strict=True))
        return replace(self, lists=tuple(lists))


@dataclass(frozen=True)
class ConstantSet(Value):
    """As in `if state in {1, 2}`, until something is added to it."""

    members: Tuple
    site: Site

    def describe(self) -> str:
        return "a set"


rule(operator.contains, on=ConstantSet)(lambda s, found, key: apply(s, operator.contains, found.members, key))


@rule(".add()", len, on=ConstantSet, raw=True)
def _first_addition(s: Builder, found: ConstantSet, key: Value = NONE) -> Value:
    s.demand(("fill", found.site), otherwise="a set cannot be changed here")


def _new(s: Builder, cls: type, site: Site, factory: Value = NONE) -> Hashed:
    slots = s.bind(Alloc((), of=List(INT)))
    for _ in range(_FIRST_SLOTS):
        s.emit(Append(slots, make.const(-1)))
    table = GrowingList(NumberForm(frozenset({PY_INT})), (slots,), frozenset())
    keys, values = (growing_list(s, (site, part)) for part in ("keys", "values"))
    return (HashedSet if cls is set else HashedDict)(cls, factory, keys, values, table)


for _part in ("keys", "values", "slots", "factory"):
    rule(f"._{_part}", on=Hashed)(lambda s, table, part=_part: getattr(table, part))
rule(type, on=Hashed)(lambda s, table: Static(table.cls))
rule(len, on=Hashed)(lambda s, table: apply(s, len, table.keys))
rule(bool, on=Hashed)(has_items)


def _parts(s: Builder, key: Value) -> list[Expr]:
    key = key.ready(s)
    if isinstance(key, Tuple) and not key.is_list:
        return [part for item in key.items for part in _parts(s, item)]
    options = key.options if isinstance(key, Choice) else (key,)
    if all(map(_is_label, options)):
        known = s.notes(LabelHashes).codes
        codes = [known.setdefault(s.static(option, "a key"), len(known)) for option in options]
        return [make.apply("pick", key.tag if isinstance(key, Choice) else 0, *codes)]
    found = as_number(key)
    if not found or found.expr.scalar.is_complex or any(kind.zero_dimensional for kind in found.kinds):
        s.refuse(f"a key is {key.describe()}")
    if not found.expr.scalar.is_float:
        return [make.cast(found.expr, INT)]
    if found.expr.type != FLOAT:
        s.refuse(f"a key is a {found.expr.scalar.name}")
    # A whole float has to get the same hash as the integer that it equals.
    s.check(make.below(make.apply("absolute", found.expr), make.const(2**53, FLOAT)), "a key is NaN or very large")
    whole = s.let(make.cast(found.expr, INT))
    fraction = make.apply("subtract", found.expr, make.cast(whole, FLOAT))
    scaled = make.apply("multiply", fraction, make.const(2**52, FLOAT))
    return [make.apply("wrapping_add", whole, make.cast(scaled, INT))]


def _is_label(key: Value) -> bool:
    return key == NONE or (isinstance(key, Static) and type(key.value) in (str, np.str_))


@rule("._hash()", on=Hashed, raw=True)
def _hash(s: Builder, table: Hashed, keys: Tuple) -> Value:
    """The key comes inside a tuple, so that a string that varies is not split into cases."""
    mixed: Expr = make.ZERO
    for part in _parts(s, keys):
        mixed = make.apply("wrapping_multiply", make.apply("wrapping_add", mixed, part), 0x9E3779B97F4A7C15 - 2**64)
    return integer(s.let(make.apply("bitwise_and", make.apply("right_shift", mixed, 32), 2**31 - 1)))


@rule("._note_change()", on=Hashed)
def _note_change(s: Builder, table: Hashed) -> Value:
    s.notes(ChangedTables).sites |= table.keys.sites
    return NONE


def _slot(table: Any, key: Any) -> Any:
    """The slot that has the key, or the free one where it would go."""
    slots = table._slots
    at = table._hash((key,)) & (len(slots) - 1)
    while slots[at] >= 0 and table._keys[slots[at]] != key:
        at = (at + 1) & (len(slots) - 1)
    return at


def _insert(table: Any, at: Any, key: Any) -> None:
    table._note_change()
    slots = table._slots
    slots[at] = len(table._keys)
    table._keys.append(key)
    if 2 * len(table._keys) > len(slots):
        for old in range(len(slots)):
            slots[old] = -1
            slots.append(-1)
        for position, each in enumerate(table._keys):
            free = table._hash((each,)) & (len(slots) - 1)
            while slots[free] >= 0:
                free = (free + 1) & (len(slots) - 1)
            slots[free] = position


@defined_as(operator.contains, on=Hashed)
def _contains(table: Any, key: Any) -> Any:
    return table._slots[_slot(table, key)] >= 0


@defined_as(".add()", on=HashedSet)
def _add(table: Any, key: Any) -> None:
    at = _slot(table, key)
    if table._slots[at] < 0:
        _insert(table, at, key)


@defined_as(".most_common()", on=HashedDict)
def _most_common(table: Any, n: Any = None) -> Any:
    assert type(table) is collections.Counter
    assert n is None or n >= 0
    return sorted(table.items(), key=lambda entry: entry[1], reverse=True)[:n]


@defined_as(sorted, on=HashedSet)
def _sorted(table: Any) -> Any:
    return sorted(table._keys)


@defined_as(operator.setitem, on=HashedDict)
def _set(table: Any, key: Any, value: Any) -> None:
    at = _slot(table, key)
    if table._slots[at] < 0:
        table._values.append(value)
        _insert(table, at, key)
    else:
        table._note_change()
        table._values[table._slots[at]] = value


@defined_as(".get()", on=HashedDict)
def _get(table: Any, key: Any, default: Any = None) -> Any:
    position = table._slots[_slot(table, key)]
    return default if position < 0 else table._values[position]


def _get_or_make(table: Any, key: Any, make_value: Any) -> Any:
    at = _slot(table, key)
    position = table._slots[at]
    if position < 0:
        position = len(table._keys)
        table._values.append(make_value())
        assert position == len(table._keys)
        _insert(table, at, key)
    return table._values[position]


@defined_as(".setdefault()", on=HashedDict)
def _set_default(table: Any, key: Any, default: Any) -> Any:
    return _get_or_make(table, key, lambda: default)


@defined_as(operator.getitem, on=HashedDict)
def _item(table: Any, key: Any) -> Any:
    if table._factory is not None:
        return _get_or_make(table, key, table._factory)
    if type(table) is collections.Counter:
        return _get(table, key, 0)
    position = table._slots[_slot(table, key)]
    assert position >= 0
    return table._values[position]


# Without these, a key that is one of several strings would get a copy of the definition for each.
defined_as(operator.contains, on=Hashed, among=Choice)(_contains)
defined_as(".add()", on=HashedSet, among=Choice)(_add)
for _operation, _definition in ((operator.getitem, _item), (operator.setitem, _set), (".get()", _get)):
    defined_as(_operation, on=HashedDict, among=Choice)(_definition)


def _zero(cls: type, s: Builder) -> Value:
    return Static(cls())


for _number in _ZEROS:
    rule(_number)(partial(_zero, _number))
rule(iter, on=HashedDict)(lambda s, table: apply(s, iter, table.keys))
rule(".keys()", on=HashedDict)(keys_of)
rule(".values()", on=HashedDict)(lambda s, table: apply(s, iter, table.values))
rule(".items()", on=HashedDict)(lambda s, table: apply(s, zip, table.keys, table.values))


def _fill(table: Any, items: Any) -> Any:
    for item in items:
        if type(table) is set:
            table.add(item)
        elif type(table) is collections.Counter:
            table[item] += 1
        else:
            key, value = item
            table[key] = value
    return table


@defined_as(".copy()", dict, on=HashedDict)
def _copy(table: Any) -> Any:
    assert type(table) is dict
    return {key: value for key, value in table.items()}


def _made(cls: type, s: Builder, items: Value | None = None, /) -> Value | None:
    is_display = isinstance(items, Tuple) and items.items and is_constant(items)
    if cls is set and ("fill", s.site) not in s.demands and is_display:
        return ConstantSet(cast(Tuple, items), s.site)
    # Given a mapping these copy it, and a set is copied in its own order.
    mapping = isinstance(items, Hashed | Dictionary) or (
        isinstance(items, Outside | Member) and not sequence_of(s, items)
    )
    if mapping:
        return None
    table = _new(s, cls, s.site)
    return table if items is None else inline_prelude(s, _fill, table, items)


for _cls in (dict, set, collections.Counter):
    rule(_cls)(partial(_made, _cls))


@rule(collections.defaultdict)
def _default_dict(s: Builder, factory: Value, /) -> Value | None:
    return None if factory == NONE else _new(s, collections.defaultdict, s.site, factory)


def _copy_in(table: Any, entries: Any) -> None:
    for key, value in entries:
        if type(table) is not set:
            table._values.append(value)
        _insert(table, _slot(table, key), key)


def _fill_from(s: Builder, table: Hashed, original: Outside) -> None:
    member, place = root_member(original), (s.state, s.site)
    keys, values = (member.population.child(step) for step in ("items", "values"))
    length, _ = inside(s, member)
    expect(s, keys, table.keys.item_form)
    if table.cls is not set:
        expect(s, values, table.values.item_form)

    def entry(at: Expr) -> Value:
        value = NONE if table.cls is set else cells_of(s, values).read(s, (at,))
        return Tuple((cells_of(s, keys).read(s, (at,)), value))

    s.state, s.site = dict(s.state), table.keys.sites
    try:
        inline_prelude(s, _copy_in, table, Indexed(length, entry))
    finally:
        s.state, s.site = place
    s.notes(ChangedTables).sites -= table.keys.sites


def _adopt(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    """One of the user's is copied when the region starts. Plain dicts and sets are first tried in cheaper ways."""
    cls, identity = type(sample), id(sample)
    if cls not in _SPELLINGS:
        return None
    is_plain = (cls is dict and (sample or ("table", identity) not in s.demands)) or (cls is set and sample)
    if is_plain and ("rebuild", identity) not in s.demands:
        return None
    original = outside(s, name, label)
    factory = adopt(s, f"{name}.default_factory", f"{label}_factory") if cls is collections.defaultdict else NONE
    with s.at_start():
        table = _new(s, cls, ("the user's table", identity), factory)
        if sample:
            _fill_from(s, table, original)
        else:
            s.prologue.require(f"not {name}", f"`{label}` is no longer empty")
    s.adopted.originals[table] = original
    note_container(s, name)

    def commit(results: Results) -> None:
        refuse_if_kept(s, results, table.slots, name)
        if not table.keys.sites <= s.notes(ChangedTables).sites:
            return
        form = cast(HashedForm, table.form())
        results.lists += lists_in(table.values.item_form)
        if (contents := form.contents(map(results.leaf, form.leaves(s, table)))) is None:
            s.refuse(f"`{label}` holds something afterwards that a kernel cannot hand back")
        update = "set.update" if cls is set else "dict.update"  # A counter's own would add.
        results.commits.append(f"{update}({name}, {results.named(contents, f'{name}_now')})")

    s.finishers.append(commit)
    return table


ADOPTERS.append(_adopt)


@rule(getattr, on=Outside)
def _first_addition_to_users(s: Builder, members: Outside, name: Static) -> None:
    if members.cls is set and name.value == "add":
        s.demand(("rebuild", members.identity), otherwise="a set cannot be changed here")
