"""How the objects of a population are held while kernels run, and how changes to them are committed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from types import NoneType
from typing import Any, NoReturn, cast

import numpy as np

from speedwell.compiler.analysis.effects import reads, written_inputs
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Alloc, Append, Dim, For, Load, Store, Var
from speedwell.compiler.ir.types import INT, SCALAR_NAMES, Array, List, Scalar
from speedwell.compiler.ir.walk import statements
from speedwell.compiler.ops.core.arrays import Index, narrowed, row_of
from speedwell.compiler.ops.core.indexing import unravelled
from speedwell.compiler.ops.python.objects import note_container
from speedwell.compiler.ops.python.user_contents import (
    Member,
    Population,
    class_of,
    flat_position,
    give_way,
    once,
    samples,
    shape_of,
    span_of,
)
from speedwell.compiler.stage.builder import Builder, Restart
from speedwell.compiler.stage.forms import ChoiceForm, NumberForm, display, materialised
from speedwell.compiler.stage.identity import note_collected
from speedwell.compiler.stage.outside import adopt
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.values import (
    NONE,
    Choice,
    Form,
    Kind,
    NdArray,
    Static,
    Tuple,
    Value,
    as_number,
    kind_of,
    whole,
)

VOCABULARY_LIMIT = 32
_TUPLE_WIDTH_LIMIT = 8


@dataclass
class Columns:
    homes: dict[Population, set[int]] = field(default_factory=dict)
    """The `id` of each object in the populations that others may refer to."""
    stored: set[Population] = field(default_factory=set)
    """The populations that the epilogue writes back."""


def _column(s: Builder, population: Population, source: str, of: Scalar, stem: str) -> Var:
    shape = shape_of(s, population)
    if len(shape) > 1:
        source += f".reshape({', '.join(cast(Var, extent).name for extent in shape)})"
    column = s.prologue.input(source, f"{population.name}_{stem}", Array(of, len(shape)), private=True)
    s.controllers[column] = ("items", population.root.key[1])
    s.copies.columns.add(column.name)
    return column


class Cells:
    """How a population's objects are held."""

    def read(self, s: Builder, index: Index) -> Value:
        raise NotImplementedError

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        """Tells whether it could."""
        return False

    def source(self, results: Results) -> str:
        """Python for a list of the objects, as the kernels have left them."""
        raise NotImplementedError


CLAIMS: list[Callable[[Builder, Population], Cells | None]] = []
"""For the classes of an optional library."""


def _widen(s: Builder, demand: tuple[str, Hashable], wider: Any) -> NoReturn:
    s.demands[demand] = wider
    raise Restart


@dataclass(frozen=True)
class Leaves(Cells):
    population: Population
    form: NumberForm | ChoiceForm
    columns: tuple[Var, ...]

    def read(self, s: Builder, index: Index) -> Value:
        return self.form.value(iter([s.bind(Load(column, index)) for column in self.columns]))

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        wanted: Form | None = None
        if found := as_number(value):
            wanted = None if any(kind.zero_dimensional for kind in found.kinds) else NumberForm(found.kinds)
        elif isinstance(self.form, ChoiceForm):
            options = value.options if isinstance(value, Choice) else (value,)
            are_words = all(isinstance(o, Static) and type(o.value) is str for o in (*options, *self.form.options))
            wanted = ChoiceForm(options) if are_words or all(each in self.form.options for each in options) else None
        if not (both := wanted and self.form.union(s, wanted)):
            return False
        if both != self.form:
            _widen(s, ("form", self.population), both)
        for column, leaf in zip(self.columns, self.form.leaves(s, value), strict=True):
            s.emit(Store(column, index, leaf))
        return True

    def source(self, results: Results) -> str:
        flat = f"{self.columns[0].name}.ravel()"
        if isinstance(self.form, ChoiceForm):
            return f"[{self.form.source(iter(['_code']))} for _code in {flat}.tolist()]"
        if len(self.columns) > 1:
            return f"numbers_of({', '.join(column.name for column in self.columns)})"
        return f"{flat}.tolist()" if next(iter(self.form.kinds)).weak else f"list({flat})"


def _numbers(s: Builder, population: Population, kinds: frozenset[Kind]) -> Cells:
    form = s.demands.get(("form", population)) or NumberForm(kinds).union(s, NumberForm(kinds))
    if not isinstance(form, NumberForm):
        give_way(s, population, "holds numbers that no one type can hold")
    ordered, name = sorted(form.kinds, key=lambda kind: kind.code), population.name
    classes = ", ".join(kind.source for kind in ordered)
    try:
        source = f"number_column({name}, {{{classes}}}, np.{form.storage.name})"
        columns = [_column(s, population, source, form.storage, "column")]
    except OverflowError:
        s.refuse(f"`{population.label}` holds an integer that needs more than 64 bits")
    if len(ordered) > 1:
        codes = ", ".join(f"{kind.source}: {kind.code}" for kind in ordered)
        columns.append(_column(s, population, f"code_column(map(type, {name}), {{{codes}}})", INT, "classes"))
    return Leaves(population, form, tuple(columns))


def expect(s: Builder, population: Population, form: Form | None) -> None:
    """The region puts items of this form among the population's, so the next call has to accept them too."""
    if isinstance(form, NumberForm) and not any(kind.zero_dimensional for kind in form.kinds):
        if {kind_of(each) for each in samples(s, population)} <= form.kinds:
            s.demands["form", population] = form


def _members(s: Builder, population: Population) -> Cells | None:
    """Of an enumeration."""
    members = s.prologue.bind(f"list(type({population.name}[0]))", f"{population.name}_members")
    count = s.prologue.ask(f"len({members})", f"`{population.label}` is of another enumeration")
    if count > VOCABULARY_LIMIT:
        return None
    form = ChoiceForm(tuple(adopt(s, f"{members}[{at}]", f"{members}_{at}") for at in range(count)))
    column = _column(s, population, f"reference_column({population.name}, {members})", INT, "codes")
    return Leaves(population, form, (column,))


def _words(s: Builder, population: Population, vocabulary: list[str]) -> Cells:
    form = s.demands.get(("form", population)) or ChoiceForm(tuple(map(Static, vocabulary)))
    codes = {s.static(word, "a string"): code for code, word in enumerate(form.options)}
    return Leaves(
        population, form, (_column(s, population, f"code_column({population.name}, {codes!r})", INT, "codes"),)
    )


@dataclass(frozen=True)
class Fields(Cells):
    """Short tuples."""

    parts: tuple[Cells, ...]

    def read(self, s: Builder, index: Index) -> Value:
        return Tuple(tuple(part.read(s, index) for part in self.parts))

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        if not isinstance(value, Tuple) or value.is_list or len(value.items) != len(self.parts):
            return False
        pairs = zip(self.parts, value.items, strict=True)
        return all(not isinstance(part, Arrays) and part.write(s, index, item) for part, item in pairs)

    def source(self, results: Results) -> str:
        return f"list(zip(*{display([part.source(results) for part in self.parts])}))"


@dataclass(frozen=True)
class Arrays(Cells):
    population: Population
    copy: Var
    stacked: bool

    def read(self, s: Builder, index: Index) -> NdArray:
        member = Member(self.population, index)
        if self.stacked:
            return row_of(whole(self.copy), flat_position(s, member))
        return narrowed(whole(self.copy), 0, *span_of(s, member))

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        """`body.position += step` ends by storing the array where it already is."""
        if self.stacked and value != self.read(s, index) and isinstance(value, NdArray):
            _widen(s, ("rebound", self.population), True)
        return self.stacked and isinstance(value, NdArray)


@dataclass(frozen=True)
class ReboundArrays(Cells):
    """Arrays that are replaced by others. `held` starts as the rows of their copy."""

    population: Population
    held: Var

    def read(self, s: Builder, index: Index) -> Value:
        return whole(s.bind(Load(self.held, (flat_position(s, Member(self.population, index)),))))

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        if not isinstance(value, NdArray) or List((array := materialised(s, value)).type) != self.held.type:
            return False
        note_collected(s, value, [array])
        s.emit(Store(self.held, (flat_position(s, Member(self.population, index)),), array))
        return True

    def source(self, results: Results) -> str:
        return results.leaf(self.held)


def _rebound(s: Builder, population: Population, copy: Var) -> Cells:
    with s.at_start():
        with s.nested() as body:
            row = materialised(s, row_of(whole(copy), position := s.names.fresh(INT)))
        held = s.bind(Alloc((), of=List(row.type)))
        s.emit(For(position, make.ZERO, Dim(copy, 0), 1, (*body, Append(held, row))))
    return ReboundArrays(population, held)


def _arrays(s: Builder, population: Population, arrays: list[Any]) -> Cells:
    first, name = arrays[0], population.name
    is_short = len(arrays) <= _TUPLE_WIDTH_LIMIT and population.parent == population.root
    is_short &= ("items", population.root.key[1]) not in s.demands  # or else it could not be spelled out
    alike = len({(each.dtype, each.ndim, each.shape[1:], each.ndim == 1 or each.flags.c_contiguous) for each in arrays})
    if is_short or alike > 1 or first.dtype.name not in SCALAR_NAMES or not first.ndim:
        give_way(s, population, "holds arrays that are not alike")
    stacked = len(set(map(len, arrays))) == 1
    source = f"array_column({name}, np.{first.dtype.name}, {first.ndim}, {stacked})"
    copy = s.prologue.input(source, f"{name}_column", Array(Scalar(first.dtype.name), first.ndim + stacked), True)
    if stacked and len(shape := shape_of(s, population)) == 1:
        s.assume(make.equal(Dim(copy, 0), shape[0]))
    write_back_if_changed(s, copy, name)
    s.copies.arrays[copy] = name
    s.copies.of_containers.add(copy)
    return _rebound(s, population, copy) if ("rebound", population) in s.demands else Arrays(population, copy, stacked)


def write_back_if_changed(s: Builder, copy: Var, arrays: str) -> None:
    def commit(results: Results) -> None:
        if written_inputs((*s.preamble, *s.block), [copy]):
            s.prologue.require(f"all(map(writable_alone, {arrays}))", "an array in a container is read-only")
            results.commits.append(f"store_arrays({arrays}, {copy.name})")

    s.finishers.append(commit)


@dataclass(frozen=True)
class Objects(Cells):
    """Each is a member of `home`: at its own index, or at the position that `references` holds."""

    population: Population
    home: Population
    references: Var | None = None

    def read(self, s: Builder, index: Index) -> Value:
        if class_of(s, self.population) is NoneType:
            return NONE
        if self.references:
            index = tuple(map(s.let, unravelled(s.bind(Load(self.references, index)), shape_of(s, self.home))))
        return Member(self.home, index)

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        if not isinstance(value, Member) or value.population != self.home:
            return False
        if not self.references:
            _widen(s, ("references", self.population), True)
        s.emit(Store(self.references, index, flat_position(s, value)))
        return True

    def source(self, results: Results) -> str:
        assert self.references
        return f"[{self.home.name}[_position] for _position in {self.references.name}.ravel().tolist()]"


def _objects(s: Builder, population: Population, objects: list[Any]) -> Cells:
    """An object that is reached twice, as the ends of springs are, has one home, so that a write is seen by both."""
    homes = s.notes(Columns).homes
    identities = set(map(id, objects))
    immutable = all(isinstance(each, tuple | str | None) for each in objects)
    home = next((home for home, known in homes.items() if identities <= known), None)
    if not home:
        repeats = len(identities) < len(objects) and not immutable
        home = population.child("distinct") if repeats or ("references", population) in s.demands else population
        if not immutable:
            homes[home] = identities
            note_container(s, f"*{home.name}")
    if home == population:
        return Objects(population, home)
    samples(s, home)
    source = f"reference_column({population.name}, {home.name})"
    return Objects(population, home, _column(s, population, source, INT, "references"))


class Nothing(Cells):
    def read(self, s: Builder, index: Index) -> Value:
        s.give_up("an item is read from a container that was empty")


@once
def cells_of(s: Builder, population: Population) -> Cells:
    objects = samples(s, population)
    examples = list({type(each): each for each in objects}.values())
    if not examples and isinstance(expected := s.demands.get(("form", population)), NumberForm):
        return _numbers(s, population, expected.kinds)
    if not examples:
        s.prologue.require(f"not {population.name}", f"`{population.label}` is no longer empty")
        return Nothing()
    if None not in (kinds := frozenset(map(kind_of, examples))):
        return _numbers(s, population, cast(frozenset[Kind], kinds))
    cls = class_of(s, population)
    if cls is str and len(vocabulary := sorted(set(objects))) <= VOCABULARY_LIMIT:
        return _words(s, population, vocabulary)
    if isinstance(examples[0], Enum) and (members := _members(s, population)):
        return members
    if claimed := next(filter(None, (claim(s, population) for claim in CLAIMS)), None):
        return claimed
    if cls is np.ndarray:
        return _arrays(s, population, objects)
    if (
        cls is tuple
        and len(widths := set(map(len, objects))) == 1
        and 0 < (width := widths.pop()) <= _TUPLE_WIDTH_LIMIT
    ):
        s.prologue.require(f"common_length({population.name}) in (0, {width})", "tuples have another length")
        return Fields(tuple(cells_of(s, population.child("entry", at)) for at in range(width)))
    if callable(examples[0]) and population.parent == population.root:
        give_way(s, population, "holds functions")
    return _objects(s, population, objects)


def _columns_of(cells: Cells) -> tuple[Var, ...]:
    """All that holds them, or nothing if that is more than columns of numbers."""
    if isinstance(cells, Fields):
        parts = list(map(_columns_of, cells.parts))
        return sum(parts, ()) if all(parts) else ()
    return cells.columns if isinstance(cells, Leaves) else ()


def may_repeat_an_object(s: Builder, population: Population) -> bool:
    """Whether what the region stores can put one list or array in two of these places."""
    if population not in s.notes(Columns).stored:
        return False
    cells = cells_of(s, population)
    return s.sharing.repeats_arrays if isinstance(cells, ReboundArrays) else isinstance(cells, Objects)


def store(s: Builder, population: Population, index: Index, value: Value) -> bool:
    """Tells whether the population can hold the value."""
    cells, parent = cells_of(s, population), population.parent
    assert parent
    if not cells.write(s, index, value.ready(s)):
        return False
    if not isinstance(cells, Arrays) and population not in s.notes(Columns).stored:
        s.notes(Columns).stored.add(population)

        def commit(results: Results) -> None:
            values = results.named(cells.source(results), f"{population.name}_now")
            columns = _columns_of(cells)
            is_read = not columns or any(reads(stmt) & set(columns) for stmt in statements((*s.preamble, *s.block)))
            if is_read or (population.step in ("items", "values") and parent.parent):
                key = "" if population.key is None else f", {population.key!r}"
                results.commits.append(f"store_{population.step}({parent.name}, {values}{key})")
                return
            pairs = [
                f"({each.name}, {s.prologue.bind(f'{each.name}.copy()', f'{each.name}_before')})" for each in columns
            ]
            places = f"places_of({parent.name}, {population.step!r}, {population.key!r})"
            results.commit_blindly(f"store_changed({places}, {values}, {', '.join(pairs)})")

        s.finishers.append(commit)
    return True
