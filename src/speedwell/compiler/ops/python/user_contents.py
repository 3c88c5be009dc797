"""The inside of the user's containers, as columns that the prologue makes and the epilogue writes back.

A population is all the objects that one path reaches, such as `bodies[*].position[*]`. Numbers and strings become an
array with an element for each. Any other object is a `Member`: its population, and its index there. Everything is
made when it is first needed, so what a region never touches costs nothing and may be of any type.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Literal, NoReturn, TypeVar, cast

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import Expr, Load, Var
from speedwell.compiler.ir.types import INT, Array, Type
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import Index, Shape
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.loops import UNROLL_LIMIT
from speedwell.compiler.stage.outside import adopt, outside
from speedwell.compiler.stage.values import Form, Outside, Value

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


@dataclass
class Findings:
    """What each function under `once` has found for each population."""

    known: dict[tuple[object, Population], Any] = field(default_factory=dict)


def once(find: Callable[[Builder, Population], Found]) -> Callable[[Builder, Population], Found]:
    @wraps(find)
    def remembered(s: Builder, population: Population) -> Found:
        known = s.notes(Findings).known
        if (find, population) not in known:
            known[find, population] = find(s, population)
        return cast(Found, known[find, population])

    return remembered


def root_member(container: Outside) -> Member:
    return Member(Population(None, "root", (container.name, container.identity)), ())


@once
def samples(s: Builder, population: Population) -> list[Any]:
    prologue, parent = s.prologue, population.parent
    name, identity = population.root.key
    is_known = name in prologue.taken and id(prologue.example(f"globals().get({name!r})")) == identity
    if population.name in prologue.taken or not is_known:
        s.refuse(f"`{population.label}` is reached by routes that cannot be told apart")
    prologue.taken.add(population.name)
    if parent:
        class_of(s, parent)
    source = _GATHERERS[population.step].format(parent.name, population.key) if parent else f"[{population.key[0]}]"
    try:
        prologue.run(f"{population.name} = {source}")
    except (AttributeError, LookupError):
        s.refuse(f"`{population.label}` does not exist for every item")
    return list(prologue.example(population.name))


@once
def class_of(s: Builder, population: Population) -> type:
    """The one class of its objects: a library's, or `Own`."""
    classes = set(map(type, samples(s, population)))
    if len(classes) != 1:
        give_way(s, population, "holds things of different types")
    [cls], name, changed = classes, population.name, f"the type of `{population.label}` has changed"
    if cls in (list, tuple, dict, set, frozenset, str):
        if population.parent:
            s.prologue.require(f"all_of_class({name}, {cls.__name__})", changed)
        return cls
    s.prologue.require(f"all_of_class({name}, type({name}[0]))", changed)
    return outside(s, f"{name}[0]", population.label).cls


def give_way(s: Builder, population: Population, problem: str) -> NoReturn:
    """Spells out the items of the container, if that is still to be tried."""
    name, identity = population.root.key
    remedies = [("items", identity)] if len(s.prologue.example(name)) <= UNROLL_LIMIT else []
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


def is_looked_into(s: Builder, population: Population) -> bool:
    """Whether the region has asked for the length or an item of one of these sequences."""
    return (cast(Any, width_of).__wrapped__, population) in s.notes(Findings).known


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


@once
def _starts(s: Builder, population: Population) -> Var:
    source = f"start_positions({population.name})"
    return s.prologue.input(source, f"{population.name}_starts", Array(INT, 1), private=True)


def span_of(s: Builder, member: Member) -> tuple[Expr, Expr]:
    starts, at = _starts(s, member.population), flat_position(s, member)
    start = s.bind(Load(starts, (at,)))
    return start, s.bind(minus(Load(starts, (plus(at, 1),)), start))


def inside(s: Builder, member: Member) -> tuple[Expr, Callable[[Expr], Index]]:
    """A sequence's length, and for a position in it, the index in the population of items."""
    if width := width_of(s, member.population):
        return width, lambda at: (*member.index, at)
    start, length = span_of(s, member)
    return length, lambda at: (s.let(plus(start, at)),)
