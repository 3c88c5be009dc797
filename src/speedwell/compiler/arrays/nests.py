"""A nest of loops without its order: what it changes, each change as one expression of the loop counters.

A load in such an expression means the element as it was before the nest began.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import Append, Check, Dim, Expr, Length, Load, Map, Stmt, Store, Var
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import variables


class CannotBatch(Exception):
    """Its message is for the user."""


@dataclass(frozen=True)
class Range:
    """A counter that goes up by one. Its bounds are the same for all trips of the loops around it."""

    var: Var
    start: Expr
    stop: Expr

    @property
    def extent(self) -> Expr:
        return minus(self.stop, self.start)


Domain = tuple[Range | Expr, ...]
"""A set of trips: the loops and the conditions that lead to a statement, outermost first."""


@dataclass(frozen=True)
class AddAt(Stmt):
    """`array[index] += value`, where many trips may meet."""

    array: Var
    index: tuple[Expr, ...]
    value: Expr
    checked: bool
    """The elements are Python's ints, which must not wrap around."""


@dataclass(frozen=True)
class Effect:
    domain: Domain
    change: Check | Store | AddAt | Append

    @property
    def operands(self) -> tuple[Expr, ...]:
        match self.change:
            case Check(condition):
                return (*parts_of(self.domain), condition)
            case Append(_, value):
                return (*parts_of(self.domain), value)
        return (*parts_of(self.domain), *self.change.index, self.change.value)


@dataclass(frozen=True)
class Recurrence:
    """An inner loop that stays a loop, and steps all trips of the outer ones at once."""

    range: Range
    variables: tuple[Var, ...]
    firsts: tuple[Expr, ...]
    nexts: tuple[Expr, ...]

    def result(self, var: Var) -> Expr:
        """What a variable ends as. It is spelt as a `Map`, so that `ir.walk` looks inside."""
        loop = self.range
        parts = (var, loop.var, loop.start, loop.stop, *self.variables, *self.firsts, *self.nexts)
        return Map("recurrence", parts, of=var.type)

    @staticmethod
    def behind(result: Map) -> "tuple[Recurrence, int]":
        """The loop, and the position of the variable that is wanted."""
        wanted, counter, start, stop, *rest = result.args
        count = len(rest) // 3
        names = tuple(var for var in rest[:count] if isinstance(var, Var))
        assert isinstance(counter, Var)
        loop = Recurrence(Range(counter, start, stop), names, tuple(rest[count:-count]), tuple(rest[-count:]))
        return loop, rest.index(wanted)


def parts_of(domain: Domain) -> list[Expr]:
    return [part for step in domain for part in ((step.start, step.stop) if isinstance(step, Range) else (step,))]


def counters(domain: Domain) -> list[Var]:
    return [step.var for step in domain if isinstance(step, Range)]


def mentions(exprs: Iterable[Expr], among: Iterable[Var]) -> set[Var]:
    return set[Var]().union(*map(variables, exprs)) & set(among)


def extent_of(array: Var, axis: int) -> Expr:
    return Dim(array, axis) if isinstance(array.type, Array) else Length(array)


class Prover:
    """What follows from the guards, the sizes of the region's own arrays and the loops that are being printed."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.sizes: dict[Expr, Expr] = {}

    def size(self, array: Var, axis: int) -> Expr:
        return self.ranges.normal(self.sizes.get(extent := extent_of(array, axis), extent))

    def holds(self, condition: Expr, domain: Domain = ()) -> bool:
        with self.ranges.scope():
            for step in domain:
                if isinstance(step, Range):
                    self.ranges.learn_range(step.var, step.start, step.stop, 1)
                else:
                    self.ranges.learn(step)
            return self.ranges.holds(condition)

    def in_range(self, load: Load, axis: int, domain: Domain) -> bool:
        index = load.index[axis]
        return self.holds(make.every([make.at_most(0, index), make.below(index, self.size(load.array, axis))]), domain)

    def is_safe(self, load: Load, domain: Domain) -> bool:
        return all(self.in_range(load, axis, domain) for axis in range(len(load.index)))
