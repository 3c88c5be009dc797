"""Chooses identifiers. Variables that are never needed at the same time share the name that the user gave them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import cast

from speedwell.compiler.analysis.effects import is_memory
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir.nodes import Append, Assign, Expr, For, Program, Store, Var
from speedwell.compiler.ir.types import BOOL
from speedwell.compiler.ir.walk import assigned, children, expressions, rename, statements
from speedwell.compiler.kernels.emit.descriptions import described
from speedwell.compiler.kernels.passes.scalarise import FOLD_STEMS
from speedwell.compiler.stage.prologue import unused_name

_COUNTERS = "ijkmpqrs"
_LOOK_LIKE_DIGITS = ("l", "I", "O")
_ORDINALS = ("first", "second", "third", "fourth")
_QUALIFIERS = ("new", "next", "other", "third")


@dataclass(eq=False)
class _Group:
    """Variables that get one name."""

    members: list[Var]
    clashes: set[Var]

    def suits(self, other: "_Group") -> bool:
        apart = self.clashes.isdisjoint(other.members) and other.clashes.isdisjoint(self.members)
        return apart and self.members[0].type == other.members[0].type

    def take_in(self, other: "_Group") -> None:
        self.members += other.members
        self.clashes |= other.clashes


def with_identifiers(program: Program, taken: Iterable[str]) -> Program:
    """Some copies are then from a variable to itself. The Python around the kernel uses the names that are `taken`."""
    return replace(program, body=rename(program.body, _Namer(program, set(taken)).chosen()))


class _Namer:
    def __init__(self, program: Program, taken: set[str]) -> None:
        self.program, self.taken, self.liveness = program, taken, Liveness(program.body)
        self.values: dict[Var, list[Expr]] = defaultdict(list)
        """What is assigned to each variable, or stored in it."""
        self.groups = {var: _Group([var], set()) for var in (*program.inputs, *assigned(program.body))}
        self.counters = {stmt.var for stmt in statements(program.body) if isinstance(stmt, For)}
        self.mentioned = set(expressions(program.body))
        self.results = [var for var in expressions(program.body[-1:]) if isinstance(var, Var)]
        self.names: dict[Var, Var] = {}
        self.holders: dict[str, _Group] = {}
        for stmt in statements(program.body):
            if isinstance(stmt, Assign):
                self.groups[stmt.target].clashes |= self.liveness.after(stmt) - {stmt.value, stmt.target}
            elif isinstance(stmt, For):
                self.groups[stmt.var].clashes |= self.liveness.between_trips(stmt) | set(assigned(stmt.body))
            if isinstance(stmt, Assign | Store | Append):
                self.values[stmt.target if isinstance(stmt, Assign) else cast(Var, children(stmt)[0])].append(
                    stmt.value
                )

    def chosen(self) -> dict[Var, Var]:
        still_used = set(re.findall(r"\w+", " ".join(self.program.epilogue)))
        for var in self.program.inputs:
            self.holders[var.name], self.names[var] = self.groups[var], var
            if var.name in still_used or var not in self.mentioned:
                self.groups[var].clashes |= set(self.groups)
        for stmt in statements(self.program.body):
            if isinstance(stmt, Assign) and isinstance(stmt.value, Var) and stmt.value not in self.program.inputs:
                self.unite(self.groups[stmt.target], self.groups[stmt.value])
        for group in sorted(dict.fromkeys(self.groups.values()), key=self.precedence):
            if group.members[0] not in self.names:
                self.christen(group)
        return self.names

    def unite(self, one: _Group, other: _Group) -> None:
        stems = {self.stem_of(one), self.stem_of(other)} - {"", *FOLD_STEMS}
        if one is not other and len(stems) <= 1 and one.suits(other):
            one.take_in(other)
            self.groups.update(dict.fromkeys(other.members, one))

    def stem_of(self, group: _Group) -> str:
        later = self.program.origins.later_names
        stems = (later.get(var.number, var.stem) if var.stem == "total" else var.stem for var in group.members)
        return min(filter(None, stems), key=lambda stem: stem in FOLD_STEMS, default="")

    def precedence(self, group: _Group) -> tuple[bool, ...]:
        stem, first = self.stem_of(group), group.members[0]
        is_axis = first in self.counters and first.number not in self.program.origins.places
        return is_axis or not stem or stem in FOLD_STEMS, first.type == BOOL, not is_memory(first)

    def christen(self, group: _Group) -> None:
        first = group.members[0]
        if self.mentioned.isdisjoint(group.members):
            self.names |= {var: Var("_", of=var.type) for var in group.members}
            return
        for wish in self.wishes(group):
            name = unused_name(wish, set()) + "_" * (wish in _LOOK_LIKE_DIGITS)
            if holder := self.holders.get(name):
                is_input = holder.members[0] in self.program.inputs
                if not holder.suits(group) or (
                    self.stem_of(holder) != self.stem_of(group) and first not in self.counters
                ):
                    continue
                if is_input and wish != self.stem_of(group):
                    continue
                holder.take_in(group)
            elif name in self.taken and set(self.results).intersection(group.members):
                continue
            self.holders.setdefault(name, group)
            self.names |= {var: Var(name, of=var.type) for var in group.members}
            return

    def wishes(self, group: _Group) -> Iterator[str]:
        """Names for it, the best first, and without end."""
        stem, first = self.stem_of(group), group.members[0]
        values = [value for var in group.members for value in self.values[var] if value not in group.members]
        if first in self.counters and len(stem.strip("_")) <= 1:
            yield from [stem] * stem.isalpha() + list(_COUNTERS)
        description = described(first, values, self.names)
        if places := [at for at, var in enumerate(self.results) if var in group.members]:
            description = f"{_ORDINALS[places[0]]}_result" if 1 < len(self.results) <= len(_ORDINALS) else "result"
        if stem in FOLD_STEMS:
            yield from (stem, description)
        elif stem:
            yield stem
            if (holder := self.holders.get(stem)) and holder.members[0].type != first.type:
                yield f"has_{stem}" if first.type == BOOL else f"{stem}_array" if is_memory(first) else f"{stem}_value"
        else:
            yield description
        yield from (f"{qualifier}_{stem or description}" for qualifier in _QUALIFIERS)
        yield from (f"{stem or description}_{number}" for number in count(2))
