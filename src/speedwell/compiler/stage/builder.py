"""The state of one attempt at staging a region, and the emitting of its statements."""

import ast
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NoReturn, TypeVar, cast

from speedwell.candidate import Inlined, Lines
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Axis, Build, Check, Const, Dim, Expr, Load, Stmt, Var
from speedwell.compiler.ir.origins import Origins, Place
from speedwell.compiler.ir.types import INT, Scalar
from speedwell.compiler.ir.walk import Names, variables
from speedwell.compiler.stage.notes import Adopted, Copies, Sharing
from speedwell.compiler.stage.prologue import Prologue
from speedwell.compiler.stage.values import (
    UNSET,
    Cell,
    Demand,
    GrowingList,
    Maybe,
    NdArray,
    Number,
    Site,
    Slice,
    Static,
    Tuple,
    Value,
    whole,
)  # fmt: skip
from speedwell.compiler.stage.wording import no_compiled_form

Notes = TypeVar("Notes")
Slot = Hashable
"""Something that holds a value: a variable of a frame, a global, an object's attribute, a `Cell`."""


@dataclass
class Unsupported(Exception):
    """Code that cannot be modelled. In a branch that the captured run may never take, it becomes a check."""

    path: str
    line: int
    reason: str
    fatal: bool = False
    statement: int | None = None
    node: ast.stmt | ast.expr | None = None
    rest: Lines | None = None
    """From the statement that led there to the end of its block."""


class Restart(Exception):
    """`Builder.demands` has changed."""


class Diverged(Exception):
    """The path being staged goes no further: it has jumped, or it gives up."""


@dataclass
class Arms:
    """What became of the arms of the user's `if` statements, each under the demand to leave it to the original."""

    refused: dict[Demand, Unsupported] = field(default_factory=dict)
    staged: set[Demand] = field(default_factory=set)
    demanding: tuple[Demand, Lines] | None = None
    """The innermost one in which staging had to start over."""

    @property
    def hopeless(self) -> dict[Demand, Unsupported]:
        """One arm may be staged several times, as a loop's types settle."""
        return {leave: problem for leave, problem in self.refused.items() if leave not in self.staged}


@dataclass(frozen=True)
class External:
    """How a slot that lives outside the region is read when the region starts, and written when it ends."""

    load: Callable[[], Value]
    target: str | None = None


@dataclass
class Builder:
    prologue: Prologue
    demands: dict[Demand, Any]
    """Outlives a restart."""
    path: str = ""
    line: int = 0
    node: ast.stmt | ast.expr | None = None
    """The user's expression or statement in hand, which a refusal quotes."""
    site: Site = ()
    statement: int | None = None
    """Which of the region's own statements is being staged."""
    loops: list[Site] = field(default_factory=list)
    """The real loops around what is being staged."""
    fuel: int = 60_000
    names: Names = field(default_factory=Names)
    identities: Iterator[int] = field(default_factory=lambda: count(1))
    block: list[Stmt] = field(default_factory=list)
    preamble: list[Stmt] = field(default_factory=list)
    lead_in: list[Callable[[], list[Stmt]]] = field(default_factory=list)
    """Each gives some of what runs before `block` first does, outermost first."""
    state: dict[Slot, Value] = field(default_factory=dict)
    externals: dict[Slot, External] = field(default_factory=dict)
    initial: dict[Slot, Value] = field(default_factory=dict)
    """For each slot that was read before being assigned, what it held then."""
    stems: dict[Var, str] = field(default_factory=dict)
    controllers: dict[Var, Demand] = field(default_factory=dict)
    """What would make each variable static."""
    side_exits: dict[str, Unsupported] = field(default_factory=dict)
    arms: Arms = field(default_factory=Arms)
    in_try: bool = False
    handlers: dict[Lines, None] = field(default_factory=dict)
    """The `except` clauses, which only the original runs."""
    doubts: set[str] = field(default_factory=set)
    """The checks that `has_failed` was asked about."""
    origins: Origins = field(default_factory=Origins)
    caveats: set[str] = field(default_factory=set)
    finishers: list[Callable[[Any], None]] = field(default_factory=list)
    """Called with the `Results` once the region is staged, to add to the epilogue."""
    decisions: list[Expr] = field(default_factory=list)
    """The conditions that the user's code tests inside loops."""
    adopted: Adopted = field(default_factory=Adopted)
    copies: Copies = field(default_factory=Copies)
    sharing: Sharing = field(default_factory=Sharing)
    inlined: dict[Inlined, None] = field(default_factory=dict)
    assigned_shared_names: frozenset[str] = frozenset()
    """The variables that the region assigns, and that a function defined outside it closes over."""
    innermost_filter: Site = None
    """The `if` of a comprehension that was staged last."""
    sum_steps: set[Var] = field(default_factory=set)
    first_print: Unsupported | None = None
    _notes: dict[type, Any] = field(default_factory=dict)
    calls: list[Any] = field(default_factory=list)
    """The frames being staged, innermost last."""

    def __post_init__(self) -> None:
        self.ranges = Ranges(self.prologue.samples)

    def notes(self, owner: type[Notes]) -> Notes:
        """This attempt's one object of a class, in which a family of rules keeps what it has to remember."""
        if owner not in self._notes:
            self._notes[owner] = owner()
        return cast(Notes, self._notes[owner])

    def refuse(self, reason: str, fatal: bool = False) -> NoReturn:
        raise Unsupported(self.path, self.line, reason, fatal, self.statement, self.node)

    def lacks_rule(self, *operands: str) -> NoReturn:
        """Refuses the operation in hand, which it names in the user's spelling."""
        self.refuse(no_compiled_form(self.node, operands))

    def demand(self, *demands: Demand, otherwise: str) -> NoReturn:
        """Starts over with the first of these that is not yet in force."""
        for demand in demands:
            if demand not in self.demands:
                self.demands[demand] = otherwise if demand[0] == "unroll" else None
                raise Restart
        self.refuse(otherwise)

    def emit(self, stmt: Stmt) -> None:
        self.fuel -= 1
        if self.fuel < 0:
            self.refuse("it unrolls to too much code", fatal=True)
        self.block.append(stmt)

    @contextmanager
    def nested(self) -> Iterator[list[Stmt]]:
        """Collects what is emitted inside."""
        outer, self.block = self.block, []
        self.lead_in.append(lambda: outer)
        try:
            with self.ranges.scope():
                yield self.block
        finally:
            self.lead_in.pop()
            self.block = outer

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """What is emitted inside goes before the whole region. It may depend on nothing but inputs."""
        outer, self.block = self.block, self.preamble
        try:
            yield
        finally:
            self.block = outer

    @property
    def jitted(self) -> bool:
        """Whether the code in hand is `@njit` code, which follows Numba's rules."""
        return bool(self.calls) and self.calls[-1][1].jitted

    @property
    def in_users_code(self) -> bool:
        """Not in one of speedwell's own definitions of a library function."""
        return not self.calls or bool(self.calls[-1][1].path)

    @property
    def rounding(self) -> set[str]:
        """The reasons for which the floats that the line in hand computes may differ in their last bits."""
        return self.origins.rounding.setdefault(Place(self.path, self.line), set())

    def bind(self, value: Expr) -> Var:
        target = self.names.fresh(value.type)
        self.origins.places[target.number] = Place(self.path, self.line)
        if self.jitted:
            self.rounding.add("code that Numba compiled before is compiled anew")
        self.emit(Assign(target, value))
        if isinstance(value.type, Scalar):
            self.ranges.define(target, value)
        elif not isinstance(value, Var | Load):
            self.sharing.made_in[target] = tuple(self.loops)
        return target

    def let(self, value: Expr) -> Expr:
        """The value as it is now, in a form that is cheap to repeat and that no later store changes."""
        return value if isinstance(value, Var | Const | Dim) else self.bind(value)

    def axes(self, shape: tuple[Expr, ...]) -> tuple[Axis, ...]:
        stems = "ijk" if len(shape) > 1 else "k"
        return tuple(Axis(self.names.fresh(INT, stems[at % len(stems)]), extent) for at, extent in enumerate(shape))

    def build(
        self, shape: tuple[Expr, ...], element: Callable[[tuple[Expr, ...]], Expr], order: tuple[int, ...] | None = None
    ) -> NdArray:
        """A new array, laid out in memory in `order`."""
        axes = self.axes(tuple(map(self.ranges.normal, shape)))
        body = element(tuple(axis.var for axis in axes))
        stored = tuple(axes[axis] for axis in order or range(len(shape)))
        return whole(self.bind(Build(stored, body)), tuple(axis.extent for axis in stored), order)

    def located(self, reason: str) -> str:
        return f"{os.path.basename(self.path)}:{self.line}: {reason}"

    def check(self, condition: Expr, reason: str) -> None:
        if condition == make.FALSE:
            self.give_up(reason)
        if condition != make.TRUE:
            self.emit(Check(condition, self.located(reason)))
            self.ranges.learn(condition)

    def has_failed(self, reason: str) -> bool:
        """Whether a trial run gave up at this line for this reason. A rule that asks has a slower, surer way."""
        self.doubts.add(reason := self.located(reason))
        return ("failed", reason) in self.demands

    def assume(self, condition: Expr) -> bool:
        """Whether the condition can be relied on, if need be under a guard."""
        return self.ranges.holds(condition, guarding=True)

    def require(self, condition: Expr, reason: str) -> None:
        if not self.assume(condition):
            self.check(condition, reason)

    def give_up(self, reason: str) -> NoReturn:
        self.side_exit(Unsupported(self.path, self.line, reason, statement=self.statement, node=self.node))
        raise Diverged

    def side_exit(self, problem: Unsupported) -> None:
        reason = f"{os.path.basename(problem.path)}:{problem.line}: {problem.reason}"
        self.side_exits.setdefault(reason, problem)
        self.emit(Check(make.FALSE, reason))

    def starting_value(self, slot: Slot) -> Value:
        if slot not in self.initial:
            self.initial[slot] = self.externals[slot].load() if slot in self.externals else UNSET
        return self.initial[slot]

    def name(self, value: Value, stem: str) -> None:
        """Lets the generated code call a value what the user calls it."""
        held = value.expr if isinstance(value, Number) else getattr(value, "base", None)
        held = value.columns[0] if isinstance(value, GrowingList) and value.columns else held
        if isinstance(held, Var) and not held.stem:
            self.stems.setdefault(held, stem)
        elif isinstance(held, Var):
            self.origins.later_names.setdefault(held.number, stem)

    def fixed(self, expr: Expr, purpose: str) -> Any:
        """The value of an expression that staging cannot go on without, with a guard that it stays so."""
        expr = self.ranges.normal(expr) if expr.type == INT else expr
        if (value := self.ranges.sample(expr)) is not None:
            self.require(make.equal(expr, make.const(value, expr.scalar)), f"{purpose} has changed")
            return value
        self.demand(*self.remedies(expr), otherwise=f"{purpose} depends on the data")

    def remedies(self, expr: Expr) -> list[Demand]:
        """What may make an expression a constant, if staging starts over."""
        pending, seen = [expr], set[Var]()
        while pending:
            fresh = variables(pending.pop()) - seen
            seen |= fresh
            pending += [self.ranges.definitions[var] for var in fresh if var in self.ranges.definitions]
        return [self.controllers[var] for var in sorted(seen, key=lambda var: var.name) if var in self.controllers]

    def static(self, value: Value, purpose: str) -> Any:
        """The Python object that a value stands for."""
        match value.ready(self) if isinstance(value, Maybe) else value:
            case Static(known):
                return known
            case Number(expr, kinds, tag):
                code = self.fixed(tag, f"the type of {purpose}")
                return next(kind for kind in kinds if kind.code == code).convert(self.fixed(expr, purpose))
            case Tuple(items, is_list):
                return (list if is_list else tuple)(self.static(item, purpose) for item in items)
            case Cell():
                return self.static((self.state.get(value) or self.starting_value(value)).ready(self), purpose)
            case Slice(start, stop, step):
                return slice(*(self.static(part, purpose) for part in (start, stop, step)))
        if (ready := value.ready(self)) is not value:
            return self.static(ready, purpose)
        self.lacks_rule(value.describe())
