"""What the passes have in common that prepare a table before a loop, so that each of its trips has less to do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from speedwell.compiler.analysis.effects import Aliases, is_memory, may_fail, reads
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import linear, minus, plus, times
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Build,
    Check,
    Const,
    Dim,
    Expr,
    For,
    If,
    Length,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Var,
)  # fmt: skip
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import List, Scalar
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, map_children, statements, subexpressions, variables
from speedwell.compiler.passes.simplify import folded

_LARGEST = 400
"""How many operations an expression may grow to, as definitions take the place of variables."""


def put_in(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    """With these numbers' values in place of their names, and the formulas of these arrays in place of elements."""
    if isinstance(expr, Var):
        return expr if is_memory(expr) else values.get(expr, expr)
    expr = folded(map_children(expr, lambda child: put_in(child, values)))
    match expr:
        case Load(array, index) if isinstance(build := values.get(array), Build):
            return put_in(build.body, {axis.var: at for axis, at in zip(build.axes, index, strict=True)})
    return expr


def conjuncts(condition: Expr) -> list[Expr]:
    match condition:
        case Map("and", parts):
            return list(dict.fromkeys(test for part in parts for test in conjuncts(part)))
        case Map("not", (Map("or", parts),)):
            return conjuncts(make.every(map(make.negate, parts)))
    return [] if condition == make.TRUE else [condition]


def neutral(op: str, of: Scalar) -> Expr:
    """What a fold gives for no terms."""
    if op not in ("min", "max"):
        return make.const(op in ("prod", "all"), of)
    ends = (-np.inf, np.inf) if of.is_float else (np.iinfo(of.name).min, np.iinfo(of.name).max)
    return make.const(ends[op == "min"], of)


def _is_formula(stmt: Assign) -> bool:
    is_plain = isinstance(stmt.value, Build) or (
        isinstance(stmt.value, Const | Var | Dim | Map | Load | Reduce) and not is_memory(stmt.target)
    )
    return is_plain and not may_fail(stmt)


@dataclass
class Known:
    """What holds at one point of a trip, from the statements of that trip alone."""

    numbers: dict[Var, Expr] = field(default_factory=dict)
    arrays: dict[Var, Expr] = field(default_factory=dict)
    results: dict[Expr, Var] = field(default_factory=dict)
    """For a pass to note what it has had computed."""
    around: tuple[Stmt, ...] = ()
    """The branches and inner loops that the point lies in."""

    def inside(self, stmt: Stmt) -> "Known":
        return Known(dict(self.numbers), dict(self.arrays), dict(self.results), (*self.around, stmt))

    def forget(self, stmt: Stmt, aliases: Aliases) -> None:
        named, written = set(assigned([stmt])), aliases.changed_by([stmt])

        def lasts(var: Var, value: Expr) -> bool:
            return not (var in named or var in written or variables(value) & named or reads(value) & written)

        self.numbers = {var: value for var, value in self.numbers.items() if lasts(var, value)}
        self.arrays = {var: value for var, value in self.arrays.items() if lasts(var, value)}
        self.results = {value: var for value, var in self.results.items() if lasts(var, value)}

    def learn(self, stmt: Stmt) -> None:
        if not isinstance(stmt, Assign) or not _is_formula(stmt) or isinstance(stmt.value, Reduce):
            return
        read = (self.arrays.get(part.array) for part in subexpressions(stmt) if isinstance(part, Load))
        if sum(len(subexpressions(formula)) for formula in read if formula) <= _LARGEST:
            value = self.elements(stmt.value) if is_memory(stmt.target) else self.expanded(stmt.value)
            if stmt.target not in variables(value) and len(subexpressions(value)) <= _LARGEST:
                (self.arrays if is_memory(stmt.target) else self.numbers)[stmt.target] = value

    def elements(self, expr: Expr) -> Expr:
        """Without reading the arrays that this trip has built."""
        return put_in(expr, self.arrays)

    def expanded(self, expr: Expr) -> Expr:
        """Without the numbers that it has computed either."""
        return put_in(self.elements(expr), self.numbers)


@dataclass
class Trip:
    """One trip of a loop, in terms of the values with which it starts. Past an effect, it may be out of date."""

    values: dict[Var, Expr] = field(default_factory=dict)
    effects: list[tuple[Stmt, Expr]] = field(default_factory=list)
    """Each statement that does more than compute a value, and the condition on which it runs."""

    def run(self, block: Block, written: set[Var], when: Expr = make.TRUE) -> "Trip":
        for stmt in block:
            if isinstance(stmt, If):
                test = put_in(stmt.condition, self.values)
                then, otherwise = (
                    Trip(dict(self.values), self.effects).run(arm, written, make.every([when, taken])).values
                    for arm, taken in ((stmt.then, test), (stmt.otherwise, make.negate(test)))
                )
                if may_fail(stmt):
                    self.effects.append((stmt, when))
                for var in dict.fromkeys(assigned([stmt])):
                    values = then.get(var, var), otherwise.get(var, var)
                    self._assign(stmt, var, None if is_memory(var) else make.select(test, *values), when)
            elif isinstance(stmt, Assign) and _is_formula(stmt) and stmt.target not in written:
                self._assign(stmt, stmt.target, put_in(stmt.value, self.values), when)
            elif isinstance(stmt, Check):
                self.effects.append((Check(put_in(stmt.condition, self.values), stmt.reason), when))
            else:
                self.effects.append((stmt, when))
                for var in assigned([stmt]):
                    self.values.pop(var, None)
        return self

    def _assign(self, stmt: Stmt, var: Var, value: Expr | None, when: Expr) -> None:
        self.values.pop(var, None)
        if value and len(subexpressions(value)) <= _LARGEST:
            self.values[var] = value
        elif value:
            self.effects.append((stmt, when))


def span_of(loop: For) -> tuple[Expr, Expr]:
    """The least and the greatest value that its counter can have."""
    return (loop.start, minus(loop.stop, 1)) if loop.step > 0 else (plus(loop.stop, 1), loop.start)


def bound_of(index: Expr, spans: Mapping[Var, tuple[Expr, Expr]], upper: bool) -> Expr | None:
    """What an integer never passes while these variables lie between their first and last values."""
    form = linear(index)
    parts = {atom: _bound_of_atom(atom, spans, upper == (factor > 0)) for atom, factor in form.terms.items()}
    found = [times(part, form.terms[atom]) for atom, part in parts.items() if part]
    return plus(form.constant, *found) if len(found) == len(parts) else None


def _bound_of_atom(atom: Expr, spans: Mapping[Var, tuple[Expr, Expr]], upper: bool) -> Expr | None:
    outermost = "maximum" if upper else "minimum"
    match atom:
        case _ if variables(atom).isdisjoint(spans):
            return atom
        case Var():
            return bound_of(spans[atom][upper], spans, upper)
        case Map("minimum" | "maximum" | "select" | "floor_divide" as op, (*_, left, right)):
            if op == "floor_divide" and not (isinstance(right, Const) and right.value > 0):
                return None
            first, second = bound_of(left, spans, upper), bound_of(right, spans, upper)
            return first and second and make.apply(outermost if op == "select" else op, first, second)
        case Map("multiply", args):
            scale, moving = sorted(args, key=lambda arg: not variables(arg).isdisjoint(spans))
            low, high = (bound_of(moving, spans, end) for end in (False, True))
            if low and high and variables(scale).isdisjoint(spans):
                return make.apply(outermost, times(low, scale), times(high, scale))
    return None


def harmless(expr: Expr) -> Expr:
    """The same wherever the original computes it, and elsewhere it reads nothing out of range."""
    match expr := map_children(expr, harmless):
        case Map("wrap", (at, extent)):  # Later passes take a wrapped index to be in range, and would drop its tests.
            within = make.select(make.below(at, extent), at, minus(at, extent))
            return make.select(make.below(at, 0), plus(at, extent), within)
        case Map("pick", (at, *options)):
            return make.apply("pick", make.apply("minimum", make.apply("maximum", at, 0), len(options) - 1), *options)
    if not isinstance(expr, Load):
        return expr
    is_list = isinstance(expr.array.type, List)
    ends = [Length(expr.array) if is_list else Dim(expr.array, axis) for axis in range(len(expr.index))]
    tests = [
        test for at, end in zip(expr.index, ends, strict=True) for test in (make.at_most(0, at), make.below(at, end))
    ]
    return make.select(make.every(tests), expr, make.const(0, expr.scalar))


class Facts:
    """About the whole program, as it was before the pass. Each is worked out when it is first needed."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def names(self) -> Names:
        return Names(self.program)

    @cached_property
    def ranges(self) -> Ranges:
        return ranges_of(self.program)

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.program.body)

    @cached_property
    def assignments(self) -> Counter[Var]:
        return Counter(assigned(self.program.body))

    @cached_property
    def mentions(self) -> Counter[Expr]:
        return Counter(
            part for stmt in statements(self.program.body) for part in subexpressions(stmt) if isinstance(part, Var)
        )

    @cached_property
    def carried(self) -> dict[Var, set[Var]]:
        """By a loop's counter: what a trip assigns, and a later trip or the code after the loop may read."""
        liveness, found = Liveness(self.program.body), defaultdict[Var, set[Var]](set)
        for loop in (stmt for stmt in statements(self.program.body) if isinstance(stmt, For)):
            found[loop.var] |= liveness.between_trips(loop) & set(assigned([loop]))
        return dict(found)


class LoopRewriter:
    """Goes through the body of one loop. A subclass replaces statements, and adds to what comes `before` the loop."""

    def __init__(self, facts: Facts, loop: For) -> None:
        self.facts, self.loop, self.before = facts, loop, list[Stmt]()
        self.varying, self.written = set(assigned([loop])), facts.aliases.changed_by(loop.body)

    def replacement(self, stmt: Stmt, known: Known, steps: list[Stmt]) -> Stmt | None:
        """Gives the statement, another, or none. What has to run first is added to `steps`."""
        raise NotImplementedError

    def is_promising(self) -> bool:
        """A quick look, which spares most loops the walk."""
        raise NotImplementedError

    def block(self, block: Block, known: Known) -> Iterator[Stmt]:
        for stmt in block:
            steps: list[Stmt] = []
            new = self.replacement(stmt, known, steps)
            yield from steps
            if isinstance(new, If):
                new = map_blocks(new, lambda arm: self.block(arm, known.inside(stmt)))  # noqa: B023
            known.forget(stmt, self.facts.aliases)
            if new and not isinstance(new, If):
                new = map_blocks(new, lambda body: self.block(body, known.inside(stmt)))  # noqa: B023
            if new:
                known.learn(new)
                yield new

    def is_fixed(self, expr: Expr, *apart_from: Var) -> bool:
        """Whether it has the same value throughout the loop, and cannot fail."""
        fails = any(isinstance(part, Map) and PRIMITIVES[part.op].fails for part in subexpressions(expr))
        return not (fails or (variables(expr) - set(apart_from)) & self.varying or reads(expr) & self.written)

    def limit(self, index: Expr, upper: bool, inner: tuple[Stmt, ...] = ()) -> Expr | None:
        """A bound on an integer over all trips, and those of these inner loops, that can be computed beforehand."""
        spans = {each.var: span_of(each) for each in (self.loop, *inner) if isinstance(each, For)}
        found = bound_of(index, spans, upper)
        return found if found and self.is_fixed(found) and not reads(found) else None

    def bind(self, value: Expr, stem: str, steps: list[Stmt]) -> Var:
        steps.append(Assign(var := self.facts.names.fresh(value.type, stem), value))
        return var

    def rewritten(self) -> Block:
        body = tuple(self.block(self.loop.body, Known())) if self.is_promising() else ()
        return (*self.before, replace(self.loop, body=body)) if self.before else (self.loop,)


def each_loop(block: Block, rewriter: Callable[[For], LoopRewriter]) -> tuple[Stmt, ...]:
    """The outer loops come first, so that a table is made as seldom as it can be."""
    outer = (each for stmt in block for each in (rewriter(stmt).rewritten() if isinstance(stmt, For) else (stmt,)))
    return tuple(map_blocks(stmt, lambda inner: each_loop(inner, rewriter)) for stmt in outer)


def subject_of(expr: Expr) -> str:
    """A name for a table of these values."""
    return next((part.array.stem for part in subexpressions(expr) if isinstance(part, Load)), "") or "value"
