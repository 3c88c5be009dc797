"""Dicts with known keys that a region makes, such as `{"step": k, "loss": loss}`. Only their values ever exist.

One that is stored into demands "change", and a key that varies demands "fill", which leaves the dict to `hashed`.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch
from speedwell.compiler.stage.evaluate import lifted, truth
from speedwell.compiler.stage.forms import Same, TupleForm, one_object
from speedwell.compiler.stage.results import Results, new_serial
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import NONE, Dictionary, Form, Method, Site, Static, Tuple, Value


@dataclass(frozen=True)
class Record(Dictionary):
    serial: Value
    sites: frozenset[Site]

    @property
    def items(self) -> tuple[Value, ...]:
        return (*self.values, self.serial)

    def form(self) -> Form:
        return RecordForm(tuple(map(Same, self.items)), False, self.sites, self.keys)

    def handed_back(self, results: Results, label: str) -> str:
        return _display(self.keys, [results.source(item, label) for item in self.items])


@dataclass(frozen=True)
class RecordForm(TupleForm):
    keys: tuple[Any, ...] = ()

    def value(self, leaves: Iterator[Expr]) -> Value:
        *values, serial = (item.value(leaves) for item in self.items)
        return Record(self.keys, tuple(values), serial, self.sites)

    def source(self, leaves: Iterator[str]) -> str | None:
        parts = [item.source(leaves) for item in self.items]
        return None if None in parts else _display(self.keys, parts)

    def union(self, s: Builder, other: Form) -> Form | None:
        return self.merged(s, other) if isinstance(other, RecordForm) and repr(self.keys) == repr(other.keys) else None


def _display(keys: tuple[Any, ...], parts: Sequence[Any]) -> str:
    entries = (f"{key!r}: {part}" for key, part in zip(keys, parts[:-1], strict=True))
    return one_object(parts[-1], f"{{{', '.join(entries)}}}")


@dataclass(frozen=True)
class ChangingRecord(Value):
    """Its contents are the `Record` at `state[self]`. Once they are copied out, they may no longer change."""

    identity: int
    site: Site

    def describe(self) -> str:
        return "a dict"

    def now(self, s: Builder) -> Record:
        if not isinstance(found := s.state.get(self), Record):
            s.demand(("fill", self.site), otherwise="the keys of a dict depend on the path taken")
        return found

    def ready(self, s: Builder) -> Value:
        s.state[self, "copied"] = Static(True)
        return self.now(s)

    collected = ready

    def handed_back(self, results: Results, label: str) -> str:
        return self.now(results.s).handed_back(results, label)


def is_constant(key: Value) -> bool:
    return isinstance(key, Static) or (isinstance(key, Tuple) and not key.is_list and all(map(is_constant, key.items)))


def _new(s: Builder, entries: dict[Any, Value]) -> Value:
    made = Record(tuple(entries), tuple(entries.values()), new_serial(s), frozenset({s.site}))
    if ("change", s.site) not in s.demands:
        return made
    changing = ChangingRecord(next(s.identities), s.site)
    s.state |= {changing: made, (changing, "copied"): Static(False)}
    return changing


@rule(dict)
def _from_pairs(s: Builder, pairs: Value | None = None, /, **named: Value) -> Value | None:
    pairs = _pairs(s, pairs) if isinstance(pairs, Dictionary) else pairs or Tuple(())
    if not isinstance(pairs, Tuple) or ("fill", s.site) in s.demands:
        return None
    entries = {}
    for pair in pairs.items:
        if not isinstance(pair, Tuple) or len(pair.items) != 2 or not is_constant(pair.items[0]):
            return None
        entries[s.static(pair.items[0], "a key")] = pair.items[1]
    return _new(s, entries | named)


rule(".copy()", on=Dictionary)(lambda s, table: _from_pairs(s, table))


@rule(operator.setitem, ".setdefault()", on=Record, raw=True)
def _first_store(s: Builder, record: Record, key: Value, value: Value) -> Value:
    remedies = ("change", "fill") if isinstance(key, Static) else ("fill",)
    s.demand(*((name, site) for name in remedies for site in record.sites), otherwise="a dict cannot be changed here")


@rule(operator.setitem, on=ChangingRecord, raw=True)
def _store(s: Builder, record: ChangingRecord, key: Value, value: Value) -> Value:
    if not isinstance(key, Static) or s.state[record, "copied"] != Static(False):
        s.demand(("fill", record.site), otherwise="a dict cannot be changed here")
    old = record.now(s)
    entries = dict(zip(old.keys, old.values, strict=True)) | {key.value: value.kept(s)}
    s.state[record] = replace(old, keys=tuple(entries), values=tuple(entries.values()))
    return NONE


def _read(key: Any, s: Builder, record: ChangingRecord, /, *args: Value, **keywords: Value) -> Value:
    return apply(s, key, record.now(s), *args, **keywords)


for _key in (operator.getitem, operator.contains, len, bool, dict, ".get()", ".copy()"):
    rule(_key, on=ChangingRecord, raw=True)(partial(_read, _key))


@rule(getattr, on=ChangingRecord, raw=True)
def _method(s: Builder, record: ChangingRecord, name: Static) -> Value | None:
    return Method(record, name.value) if name.value in ("get", "copy", "keys") else None


@rule(len, on=Dictionary)
def _size(s: Builder, table: Dictionary) -> Value:
    return Static(len(table.keys))


@dataclass(frozen=True)
class Keys(Value):
    """`table.keys()`, which is searched, measured and looped over as the dict is."""

    table: Value

    def describe(self) -> str:
        return "the keys of a dict"


@rule(".keys()", on=Dictionary)
def keys_of(s: Builder, table: Value) -> Value:
    return Keys(table)


def _as_for_the_dict(key: Any, s: Builder, keys: Keys, /, *args: Value) -> Value:
    return apply(s, key, keys.table, *args)


for _reader in (iter, len, bool, operator.contains):
    rule(_reader, on=Keys)(partial(_as_for_the_dict, _reader))


@rule(iter, on=Dictionary)
def _keys(s: Builder, table: Dictionary) -> Value:
    return apply(s, iter, lifted(s, table.keys))


@rule(".values()", on=Dictionary)
def _values(s: Builder, table: Dictionary) -> Value:
    return apply(s, iter, Tuple(table.values))


def _pairs(s: Builder, table: Dictionary) -> Value:
    return Tuple(tuple(Tuple((lifted(s, key), value)) for key, value in zip(table.keys, table.values, strict=True)))


rule(".items()", on=Dictionary)(lambda s, table: apply(s, iter, _pairs(s, table)))
rule(type, on=Dictionary)(lambda s, table: Static(dict))


def _look_up(s: Builder, table: Dictionary, key: Value, missing: Callable[[], Value], at: int = 0) -> Value:
    if at == len(table.keys):
        return missing()
    found = truth(s, apply(s, operator.eq, key, lifted(s, table.keys[at])))
    return branch(s, found, lambda: table.values[at].kept(s), lambda: _look_up(s, table, key, missing, at + 1))


@rule(operator.getitem, on=Dictionary)
def _entry(s: Builder, table: Dictionary, key: Value) -> Value:
    return _look_up(s, table, key, lambda: s.give_up("a key is missing"))


@rule(".get()", on=Dictionary)
def _get(s: Builder, table: Dictionary, key: Value, default: Value = NONE) -> Value:
    return _look_up(s, table, key, lambda: default)


rule(".keys()", on=ChangingRecord, raw=True)(keys_of)
