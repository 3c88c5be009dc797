"""The inside of the user's containers, as columns that the prologue makes and the epilogue writes back.

A population is all the objects that one path reaches, such as `bodies[*].position[*]`. Numbers and strings become an
array with an element for each. Any other object is a `Member`: its population, and its index there. Everything is
made when it is first needed, so what a region never touches costs nothing and may be of any type.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, NoReturn, TypeVar, cast

import numpy as np

from speedwell.analysis.effects import written_inputs
from speedwell.ir import make
from speedwell.ir.linear import minus, plus, times
from speedwell.ir.nodes import Dim, Expr, Load, Store, Var
from speedwell.ir.types import INT, SCALAR_NAMES, Array, Scalar, Type
from speedwell.ops.arithmetic import index_of
from speedwell.ops.arrays import Index, Shape, narrowed, row_of
from speedwell.ops.indexing import unravelled
from speedwell.ops.objects import note_container
from speedwell.stage.builder import Builder, Restart
from speedwell.stage.forms import ChoiceForm, Form, NumberForm, display
from speedwell.stage.loops import UNROLL_LIMIT
from speedwell.stage.outside import adopt
from speedwell.stage.prologue import RUNTIME_MODULES
from speedwell.stage.results import Results
from speedwell.stage.values import Choice, Kind, NdArray, Outside, Static, Tuple, Value, as_number, kind_of, whole

RUNTIME_MODULES.append("containers")

VOCABULARY_LIMIT = 32
_TUPLE_WIDTH_LIMIT = 8

Step = Literal["root", "items", "values", "entry", "attribute", "distinct"]
_GATHERERS = {
    "items": "items_of_each({0})",
    "values": "values_of_each({0})",
    "entry": "entry_of_each({0}, {1!r})",
    "attribute": "attribute_of_each({0}, {1!r})",
    "distinct": "distinct_objects({0})",
}


@dataclass(frozen=True)
class Population:
    """Only a path, so that a form may mention it after a restart. A root's key is its name and its `id`."""

    parent: "Population | None"
    step: Step
    key: Any = None

    def child(self, step: Step, key: Any = None) -> "Population":
        return Population(self, step, key)

    @property
    def root(self) -> "Population":
        return self.parent.root if self.parent else self

    @property
    def name(self) -> str:
        """The prologue's variable for the list of its objects."""
        if not self.parent:
            return f"{self.key[0]}__all"
        word = (
            self.step if self.key is None else f"{self.step[0]}_{self.key if type(self.key) is str else f'{self.key}_'}"
        )
        return self.parent.name.removesuffix("__all") + "__" + re.sub(r"\W", lambda odd: f"_{ord(odd[0]):x}", word)

    @property
    def label(self) -> str:
        if not self.parent:
            return str(self.key[0])
        steps = {"attribute": f".{self.key}", "entry": f"[{self.key!r}]", "distinct": ""}
        return self.parent.label + steps.get(self.step, "[...]")


@dataclass(frozen=True)
class Member(Value):
    population: Population
    index: Index

    def describe(self) -> str:
        return f"`{self.population.label}`"

    def form(self) -> Form:
        return MemberForm(self.population, len(self.index))


@dataclass(frozen=True)
class MemberForm(Form):
    """Its leaves are the position in the population's list, and then the index."""

    population: Population
    rank: int

    def types(self) -> list[Type]:
        return [INT] * (1 + self.rank)

    def leaves(self, s: Builder, value: Member) -> list[Expr]:
        return [flat_position(s, value), *value.index]

    def value(self, leaves: Iterator[Expr]) -> Value:
        return Member(self.population, tuple(next(leaves) for _ in self.types())[1:])

    def source(self, leaves: Iterator[str]) -> str:
        position, *_ = (next(leaves) for _ in self.types())
        return f"{self.population.name}[{position}]"

    def union(self, s: Builder, other: Form) -> Form | None:
        return self if self == other else None


Found = TypeVar("Found")


def once(find: Callable[[Builder, Population], Found]) -> Callable[[Builder, Population], Found]:
    @wraps(find)
    def remembered(s: Builder, population: Population) -> Found:
        if (find, population) not in s.memo:
            s.memo[find, population] = find(s, population)
        return cast(Found, s.memo[find, population])

    return remembered


def root_member(container: Outside) -> Member:
    return Member(Population(None, "root", (container.name, id(container.sample))), ())


@once
def samples(s: Builder, population: Population) -> list[Any]:
    prologue, parent = s.prologue, population.parent
    if population.name in prologue.taken or not (
        parent or id(prologue.namespace.get(population.key[0])) == population.key[1]
    ):
        s.refuse(f"`{population.label}` is reached by routes that cannot be told apart")
    prologue.taken.add(population.name)
    if parent:
        class_of(s, parent)
    source = _GATHERERS[population.step].format(parent.name, population.key) if parent else f"[{population.key[0]}]"
    try:
        prologue.run(f"{population.name} = {source}")
    except (AttributeError, LookupError):
        s.refuse(f"`{population.label}` does not exist for every item")
    return list(prologue.namespace[population.name])


@once
def class_of(s: Builder, population: Population) -> type:
    """The one class of its objects. A class of the user's is guarded by what is looked up in it."""
    classes = set(map(type, samples(s, population)))
    if len(classes) != 1:
        give_way(s, population, "holds things of different types")
    [cls], name = classes, population.name
    spelling = cls.__name__ if cls in (list, tuple, dict, str) else f"type({name}[0])"
    s.prologue.require(f"all_of_class({name}, {spelling})", f"the type of `{population.label}` has changed")
    return cls


def give_way(s: Builder, population: Population, problem: str) -> NoReturn:
    """Spells out the items of the container, if that is still to be tried."""
    name, identity = population.root.key
    remedies = [("items", identity)] if len(s.prologue.namespace[name]) <= UNROLL_LIMIT else []
    s.demand(*remedies, otherwise=f"`{population.label}` {problem}")


def _size(s: Builder, source: str, population: Population) -> Expr:
    size = index_of(s, adopt(s, source, f"{population.name.removesuffix('__all')}_size"))
    s.assume(make.at_most(0, size))
    return size


@once
def width_of(s: Builder, population: Population) -> Expr | None:
    """The length of each sequence, if they all have the same."""
    class_of(s, population)
    is_rectangular = len(set(map(len, samples(s, population)))) == 1
    return _size(s, f"common_length({population.name})", population) if is_rectangular else None


@once
def shape_of(s: Builder, population: Population) -> Shape:
    samples(s, population)
    if not (parent := population.parent):
        return ()
    if population.step in ("entry", "attribute"):
        return shape_of(s, parent)
    if population.step != "distinct" and (width := width_of(s, parent)):
        return (*shape_of(s, parent), width)
    return (_size(s, f"len({population.name})", population),)


def flat_position(s: Builder, member: Member) -> Expr:
    position: Expr = make.ZERO
    for at, extent in zip(member.index, shape_of(s, member.population), strict=True):
        position = plus(times(position, extent), at)
    return position


def _column(s: Builder, population: Population, source: str, of: Scalar, stem: str) -> Var:
    shape = shape_of(s, population)
    if len(shape) > 1:
        source += f".reshape({', '.join(cast(Var, extent).name for extent in shape)})"
    column = s.prologue.input(source, f"{population.name}_{stem}", Array(of, len(shape)), private=True)
    s.controllers[column] = ("items", population.root.key[1])
    return column


@once
def _starts(s: Builder, population: Population) -> Var:
    source = f"start_positions({population.name})"
    return s.prologue.input(source, f"{population.name}_starts", Array(INT, 1), private=True)


def _span(s: Builder, member: Member) -> tuple[Expr, Expr]:
    starts, at = _starts(s, member.population), flat_position(s, member)
    start = s.bind(Load(starts, (at,)))
    return start, s.bind(minus(Load(starts, (plus(at, 1),)), start))


def inside(s: Builder, member: Member) -> tuple[Expr, Callable[[Expr], Index]]:
    """A sequence's length, and for a position in it, the index in the population of items."""
    if width := width_of(s, member.population):
        return width, lambda at: (*member.index, at)
    start, length = _span(s, member)
    return length, lambda at: (s.let(plus(start, at)),)


class Cells:
    """How a population's objects are held."""

    def read(self, s: Builder, index: Index) -> Value:
        raise NotImplementedError

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        """Tells whether it could."""
        return False

    def source(self) -> str:
        """Python for a list of the objects, as the kernels have left them."""
        raise NotImplementedError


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
        elif all(isinstance(each, Static) and type(each.value) is str for each in getattr(value, "options", [value])):
            wanted = ChoiceForm(value.options if isinstance(value, Choice) else (value,))
        if not (both := wanted and self.form.union(s, wanted)):
            return False
        if both != self.form:
            _widen(s, ("form", self.population), both)
        for column, leaf in zip(self.columns, self.form.leaves(s, value), strict=True):
            s.emit(Store(column, index, leaf))
        return True

    def source(self) -> str:
        flat = f"{self.columns[0].name}.ravel()"
        if isinstance(self.form, ChoiceForm):
            return f"[{self.form.source(iter(['_code']))} for _code in {flat}.tolist()]"
        if len(self.columns) > 1:
            return f"numbers_of({', '.join(column.name for column in self.columns)})"
        return f"{flat}.tolist()" if next(iter(self.form.kinds)).weak else f"list({flat})"


def _numbers(s: Builder, population: Population, kinds: frozenset[Kind]) -> Cells:
    form = s.demands.get(("form", population)) or NumberForm(kinds).union(s, NumberForm(kinds))
    if not form:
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

    def source(self) -> str:
        return f"list(zip(*{display([part.source() for part in self.parts])}))"


@dataclass(frozen=True)
class Arrays(Cells):
    population: Population
    copy: Var
    stacked: bool

    def read(self, s: Builder, index: Index) -> NdArray:
        member = Member(self.population, index)
        if self.stacked:
            return row_of(whole(self.copy), flat_position(s, member))
        return narrowed(whole(self.copy), 0, *_span(s, member))

    def write(self, s: Builder, index: Index, value: Value) -> bool:
        """`body.position += step` ends by storing the array where it already is."""
        return self.stacked and value == self.read(s, index)


def _arrays(s: Builder, population: Population, arrays: list[Any]) -> Cells:
    first, name = arrays[0], population.name
    is_short = len(arrays) <= _TUPLE_WIDTH_LIMIT and population.parent == population.root
    alike = len({(each.dtype, each.ndim, each.shape[1:], each.ndim == 1 or each.flags.c_contiguous) for each in arrays})
    if is_short or alike > 1 or first.dtype.name not in SCALAR_NAMES or not first.ndim:
        give_way(s, population, "holds arrays that are not alike")
    stacked = len(set(map(len, arrays))) == 1
    source = f"array_column({name}, np.{first.dtype.name}, {first.ndim}, {stacked})"
    copy = s.prologue.input(source, f"{name}_column", Array(Scalar(first.dtype.name), first.ndim + stacked), True)
    s.memo.setdefault("copied arrays", {})[copy] = name
    if stacked and len(shape := shape_of(s, population)) == 1:
        s.assume(make.equal(Dim(copy, 0), shape[0]))
    write_back_if_changed(s, copy, name)
    return Arrays(population, copy, stacked)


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

    def source(self) -> str:
        assert self.references
        return f"[{self.home.name}[_position] for _position in {self.references.name}.ravel().tolist()]"


def _objects(s: Builder, population: Population, objects: list[Any]) -> Cells:
    """An object that is reached twice, as the ends of springs are, has one home, so that a write is seen by both."""
    homes: dict[Population, set[int]] = s.memo.setdefault("homes", {})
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
    if not examples:
        s.prologue.require(f"not {population.name}", f"`{population.label}` is no longer empty")
        return Nothing()
    if None not in (kinds := frozenset(map(kind_of, examples))):
        return _numbers(s, population, cast(frozenset[Kind], kinds))
    cls = class_of(s, population)
    if cls is str and len(vocabulary := sorted(set(objects))) <= VOCABULARY_LIMIT:
        return _words(s, population, vocabulary)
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


def store(s: Builder, population: Population, index: Index, value: Value) -> bool:
    """Tells whether the population can hold the value."""
    cells, parent = cells_of(s, population), population.parent
    assert parent
    if not cells.write(s, index, value.ready(s)):
        return False
    if not isinstance(cells, Arrays) and ("stored", population) not in s.memo:
        s.memo["stored", population] = True

        def commit(results: Results) -> None:
            values = results.named(cells.source(), f"{population.name}_now")
            key = "" if population.key is None else f", {population.key!r}"
            results.commits.append(f"store_{population.step}({parent.name}, {values}{key})")

        s.finishers.append(commit)
    return True
