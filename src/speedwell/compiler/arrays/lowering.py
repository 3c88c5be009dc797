"""Runs one trip of a loop symbolically, to find what the whole nest does.

An element that a trip stores to is treated as a variable, until the loop that its index depends on ends.
If trips meet in an array, a second attempt lets them, provided that all they do there is add.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from speedwell.compiler.analysis.effects import Aliases, reads, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.arrays.dependence import Access, are_independent
from speedwell.compiler.arrays.folds import Choice, Sum, folds_of, needs_earlier_trip, term_of
from speedwell.compiler.arrays.nests import (
    AddAt,
    CannotBatch,
    Domain,
    Effect,
    Prover,
    Range,
    Recurrence,
    counters,
    mentions,
)
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import linear, minus, plus, times
from speedwell.compiler.ir.nodes import (
    Append,
    Assign,
    Block,
    Build,
    Check,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Length,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Scalar
from speedwell.compiler.ir.walk import Names, assigned, map_children, statements, subexpressions, substitute, variables

_LARGEST_EXPRESSION = 3000
_MOST_ATTEMPTS = 30
State = dict[Var | Load, Expr]


@dataclass(frozen=True)
class Nest:
    loop: Range
    effects: list[Effect]
    folds: list[Sum | Choice]
    sources: dict[Expr, Var]
    """The variable that first held each value, for its name and its line."""


class Analyses:
    """What all nests of a program share."""

    def __init__(self, program: Program, prover: Prover) -> None:
        self.prover, self.names = prover, Names(program)
        self.liveness, self.aliases = Liveness(program.body), Aliases(program.body)
        self.known: dict[Var, Expr] = {}
        """Integers from before the nest, in terms of the inputs."""


@dataclass
class _Plan:
    """What earlier attempts have found out."""

    added_to: set[Var] = field(default_factory=set)
    held: dict[Var, dict[Load, None]] = field(default_factory=dict)
    """By a loop's counter, the elements that all its trips store to."""
    names: dict[tuple[Var, object], Var] = field(default_factory=dict)
    """For what each inner loop carries. Every attempt uses the same."""


class _Again(Exception):
    pass


def lower(loop: For, analyses: Analyses) -> Nest:
    plan = _Plan()
    for _ in range(_MOST_ATTEMPTS):
        with suppress(_Again):
            return _Lowering(loop, analyses, plan).nest()
    raise CannotBatch("its body is too long")


class _Lowering:
    def __init__(self, loop: For, analyses: Analyses, plan: _Plan) -> None:
        self.outermost, self.analyses, self.prover, self.plan = loop, analyses, analyses.prover, plan
        self.written = {var for stmt in statements(loop.body) for var in writes(stmt)}
        self.state: State = dict(analyses.known.items())
        self.domain: Domain = ()
        self.effects: list[Effect] = []
        self.accesses: list[Access] = []
        self.sources: dict[Expr, Var] = {}
        self.carried: set[Var] = set()
        self.versions = Counter[Var]()
        """How often each array that is added to may have changed so far. A load from it names the version."""

    def nest(self) -> Nest:
        loop = self.outermost
        carried = self.carried_by(loop)
        self.carried.update(carried)
        self.state.update(zip(carried, carried, strict=True))
        outer, _ = self.enter(loop)
        self.block(loop.body)
        self.flush(list(self.elements()))
        nexts = {var: self.state[var] for var in carried}
        operands = [operand for effect in self.effects for operand in effect.operands]
        self.check_memory([*operands, *nexts.values()])
        if found := mentions(operands, carried):
            raise needs_earlier_trip(found)
        if found := mentions((outer.start, outer.stop), carried):
            raise CannotBatch(f"it changes `{found.pop().stem}`, which also sets its length")
        return Nest(outer, self.effects, folds_of(outer, nexts), self.sources)

    def check_memory(self, exprs: list[Expr]) -> None:
        parts = {part for expr in exprs for part in subexpressions(expr)}
        lists = Counter(effect.change.list for effect in self.effects if isinstance(effect.change, Append))
        reached = {access.element.array for access in self.accesses} | self.written
        for array in sorted(self.written, key=lambda var: var.name):
            name = f"`{array.stem}`" if array.stem else "a list"
            own = [access for access in self.accesses if access.element.array == array]
            stores = [stmt for stmt in statements(self.outermost.body) if array in writes(stmt)]
            if self.analyses.aliases.changed_by(stores) & reached != {array}:
                raise CannotBatch(f"{name} is written, and may share memory with another array in the loop")
            if array in lists and (lists[array] > 1 or own or Length(array) in parts or array in self.plan.added_to):
                raise CannotBatch("a list is appended to in several places, or is used while it grows")
            if array in self.plan.added_to:
                if any(self.version_of(array, number) in parts for number in range(self.versions[array] + 1)):
                    raise _clash(array)
            elif own and not are_independent(own, self.prover):
                raise self.only_adding_to(array)

    def only_adding_to(self, array: Var) -> _Again:
        self.plan.added_to.add(array)
        for elements in self.plan.held.values():
            for element in [each for each in elements if each.array == array]:
                del elements[element]
        return _Again()

    @staticmethod
    def version_of(array: Var, number: int) -> Var:
        return Var(f"{number}@{array.name}", of=array.type)

    def name(self, counter: Var, what: object, of: Scalar, stem: str) -> Var:
        return self.plan.names.setdefault((counter, what), self.analyses.names.fresh(of, stem))

    def note(self, element: Load, stored: Expr | None = None) -> None:
        """A condition on what is carried says nothing about two different trips."""
        domain = tuple(step for step in self.domain if isinstance(step, Range) or not mentions([step], self.carried))
        self.accesses.append(Access(element, domain, stored))

    def elements(self) -> Iterator[Load]:
        return (place for place in self.state if isinstance(place, Load))

    def carried_by(self, loop: For) -> list[Var]:
        live = self.analyses.liveness.between_trips(loop)
        found = [var for var in dict.fromkeys(assigned(loop.body)) if var in live]
        if arrays := {var for var in found if not isinstance(var.type, Scalar)}:
            raise needs_earlier_trip(arrays)
        return found

    def value(self, expr: Expr) -> Expr:
        match expr:
            case Var():
                return self.state.get(expr, expr)
            case Dim(array, axis) if isinstance(made := self.state.get(array), Build):
                return made.axes[axis].extent
            case Load():
                return self.load(self.element(expr.array, expr.index))
            case Build(axes) | Reduce(_, axes):
                outside = self.domain
                self.domain += tuple(Range(axis.var, make.ZERO, self.value(axis.extent)) for axis in axes)
                expr, self.domain = map_children(expr, self.value), outside
                return expr
            case Map() | Dim() | Length() | Const():
                return map_children(expr, self.value)
        raise cannot_spell(expr)

    def element(self, array: Var, index: Iterable[Expr]) -> Load:
        return Load(array, tuple(linear(self.value(each)).expr() for each in index))

    def load(self, element: Load) -> Expr:
        array = element.array
        if isinstance(made := self.state.get(array), Build):
            return substitute(made.body, {axis.var: at for axis, at in zip(made.axes, element.index, strict=True)})
        if array in self.plan.added_to:
            return Load(self.version_of(array, self.versions[array]), element.index)
        self.note(element)
        return self.state.get(element, element)

    def store(self, element: Load, value: Expr) -> None:
        array = element.array
        if array in self.state or not isinstance(element.type, Scalar):
            raise CannotBatch("each trip fills an array or a list of its own")
        if array in self.plan.added_to:
            if not (added := term_of(value, self.load(element))):
                raise _clash(array)
            self.effects.append(Effect(self.domain, AddAt(array, element.index, *added)))
            self.versions[array] += 1
        elif found := mentions(element.index, self.carried):
            raise needs_earlier_trip(found)
        else:
            self.note(element, value)
            self.state[element] = value

    def block(self, block: Block) -> None:
        for stmt in block:
            self.statement(stmt)

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Assign(target, value) if isinstance(target.type, Scalar) or isinstance(value, Build):
                value = self.truncated(self.value(value), target)
                if len(subexpressions(value)) > _LARGEST_EXPRESSION:
                    raise CannotBatch("its body is too long")
                self.state[target] = value
                if not (value in self.sources and self.sources[value].stem):
                    self.sources[value] = target
            case Check(condition, reason):
                match condition := self.value(condition):
                    case Map("isfinite", (Map("math.sin" | "math.cos", (angle,)),)) if _largest(angle) < 1e300:
                        return
                self.effects.append(Effect(self.domain, Check(condition, reason)))
            case Store(array, index, value):
                self.store(self.element(array, index), self.value(value))
            case Append(items, value) if items not in self.state and isinstance(value.type, Scalar):
                self.effects.append(Effect(self.domain, Append(items, self.value(value))))
            case Fill(array, axes, index, value, where, scatter=False):
                outside, before = self.domain, set(self.elements())
                self.domain += tuple(Range(axis.var, make.ZERO, self.uniform(axis.extent)) for axis in axes)
                self.domain += () if where == make.TRUE else (self.value(where),)
                self.store(self.element(array, index), self.value(value))
                if any(array == element.array for element in before):
                    raise self.only_adding_to(array)
                self.flush([element for element in self.elements() if element not in before])
                self.domain = outside
            case If():
                self.branch(stmt)
            case For():
                self.inner_loop(stmt)
            case _:
                raise cannot_spell(stmt.value if isinstance(stmt, Assign) else stmt)

    def truncated(self, value: Expr, target: Var) -> Expr:
        """`int(x)` raises in just the trips that reach it, so its check stays here."""
        if isinstance(value, Map) and value.op == "checked_truncate":
            fits = make.below(make.apply("absolute", value.args[0]), value.args[1])
            self.effects.append(Effect(self.domain, Check(fits, "a float is NaN, or too large for an integer")))
            self.sources.setdefault(value.args[0], target)
            return make.cast(value.args[0], INT)
        return value

    def branch(self, stmt: If) -> None:
        condition, outside, before = self.value(stmt.condition), self.domain, self.state
        ends, appends = [], []
        for arm, when in ((stmt.then, condition), (stmt.otherwise, make.negate(condition))):
            self.state, self.domain, first = dict(before), (*outside, when), len(self.effects)
            self.block(arm)
            ends.append(self.state)
            own = (effect for effect in self.effects[first:] if effect.domain == self.domain)
            appends.append({each.change.list: each for each in own if isinstance(each.change, Append)})
        self.state, self.domain = {}, outside
        for place in ends[0] | ends[1]:
            values = [end.get(place, place) for end in ends if place in end or isinstance(place, Load)]
            self.state[place] = self.joined(place, condition, values[0], values[-1])
        for items in (items for items in appends[0] if items in appends[1]):
            pair = [arm[items] for arm in appends]
            for effect in pair:
                self.effects.remove(effect)
            self.effects.append(Effect(outside, Append(items, make.select(condition, *(e.operands[-1] for e in pair)))))

    def joined(self, place: Var | Load, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        if then == otherwise:
            return then
        if not isinstance(place.type, Scalar):
            raise CannotBatch("a branch chooses between arrays")
        if isinstance(place, Load) or mentions((then, otherwise), self.carried):
            value: Expr = Map("select", (condition, then, otherwise), of=place.type)  # to be taken apart again
        else:
            value = make.select(condition, then, otherwise)
        self.sources.setdefault(value, place if isinstance(place, Var) else Var("", of=place.type))
        return value

    def uniform(self, expr: Expr) -> Expr:
        if self.varies(expr := self.value(expr)):
            raise CannotBatch("the length of an inner loop or a slice depends on the data")
        return expr

    def varies(self, expr: Expr) -> bool:
        return bool(mentions([expr], {*counters(self.domain), *self.carried}) or reads(expr) & self.written)

    def enter(self, loop: For) -> tuple[Range, Expr]:
        """Where bounds differ between the outer trips, a range that covers them all, and who takes part in it."""
        start, stop, counter = self.value(loop.start), self.value(loop.stop), loop.var
        offset = Var(f"{counter.stem}_offset.{counter.number}", of=INT)
        at: Expr = counter
        if loop.step != 1:
            span, step = minus(stop, start) if loop.step > 0 else minus(start, stop), abs(loop.step)
            steps = Range(offset, make.ZERO, make.apply("floor_divide", plus(span, step - 1), step))
            at, inside = plus(start, times(offset, loop.step)), make.TRUE
            self.sources.setdefault(steps.stop, Var("steps", of=INT))
            if self.domain and self.varies(steps.stop):
                raise CannotBatch("an inner loop has a step, and a length that depends on the outer one")
        elif not self.domain or not (self.varies(start) or self.varies(stop)):
            steps, inside = Range(counter, start, stop), make.TRUE
        else:
            lows, highs = _options(start, "maximum"), _options(stop, "minimum")
            widths = ((low, self.prover.ranges.normal(minus(high, low))) for low in lows for high in highs)
            if window := next((each for each in widths if self.varies(each[0]) and not self.varies(each[1])), None):
                steps, at = Range(offset, make.ZERO, window[1]), plus(window[0], offset)
            else:
                steps = Range(counter, self.extreme(start, highest=False), self.extreme(stop, highest=True))
            bounds = [*(make.at_most(low, at) for low in lows), *(make.below(at, high) for high in highs)]
            inside = make.every(each for each in bounds if not self.prover.holds(each, (*self.domain, steps)))
        self.state[counter] = at
        self.sources.setdefault(at, counter)
        self.domain += (steps,) if inside == make.TRUE else (steps, inside)
        self.versions.update(self.plan.added_to)
        return steps, inside

    def extreme(self, expr: Expr, highest: bool) -> Expr:
        """A bound over all trips of the loops around."""
        form, around = self.prover.ranges.form(expr), {s.var: s for s in self.domain if isinstance(s, Range)}
        parts: list[Expr | int] = [form.constant]
        for atom, factor in form.terms.items():
            upwards = highest == (factor > 0)
            if isinstance(atom, Var) and atom in around:
                atom = minus(around[atom].stop, 1) if upwards else around[atom].start
            elif isinstance(atom, Map) and atom.op in ("minimum", "maximum"):
                atom = make.apply(atom.op, *(self.extreme(arg, upwards) for arg in atom.args))
            elif self.varies(atom):
                raise CannotBatch("the length of an inner loop depends on the data")
            parts.append(times(atom, factor))
        return plus(*parts)

    def inner_loop(self, loop: For) -> None:
        held, outside, first_effect = self.plan.held.setdefault(loop.var, {}), self.domain, len(self.effects)
        places: list[Var | Load] = [*self.carried_by(loop), *held]
        firsts = [self.state.get(place, place if isinstance(place, Load) else None) for place in places]
        olds = [
            self.name(loop.var, p, p.scalar, p.stem if isinstance(p, Var) else f"new_{p.array.stem}") for p in places
        ]
        for element, old in zip(held, olds[len(olds) - len(held) :], strict=True):
            # It is written back even if the loop leaves it alone.
            if element in subexpressions(self.state.get(element, element)):
                if not self.prover.is_safe(element, outside):
                    raise self.only_adding_to(element.array)
            self.note(element)
            self.note(element, old)
        steps, inside = self.enter(loop)
        self.carried.update(olds)
        self.state.update(zip(places, olds, strict=True))
        before = dict(self.state)
        self.block(loop.body)
        changed = [each for each in self.elements() if each not in held and self.state[each] != before.get(each)]
        if staying := [each for each in changed if not mentions(each.index, [steps.var])]:
            held.update(dict.fromkeys(staying))
            raise _Again
        self.flush(changed)
        nexts = [self.state[place] for place in places]
        if inside != make.TRUE:
            nexts = [self.joined(old, inside, following, old) for following, old in zip(nexts, olds, strict=True)]
        steps_of = {
            old: (first or make.const(0, old.scalar), following)
            for old, first, following in zip(olds, firsts, nexts, strict=True)
        }
        flags = self.checks_as_flags(loop.var, first_effect, len(outside) + 1, steps_of)
        self.domain, self.carried = outside, self.carried - set(olds)
        results = _results(steps, steps_of)
        self.state.update((place, results[old]) for place, old in zip(places, olds, strict=True))
        self.effects += [Effect(outside, Check(results[flag], reason)) for flag, reason in flags.items()]

    def checks_as_flags(
        self, counter: Var, first: int, depth: int, steps_of: dict[Var, tuple[Expr, Expr]]
    ) -> dict[Var, str]:
        """A check on what an inner loop carries is carried too, and made once the loop has ended."""
        flags: dict[Var, str] = {}
        for effect in self.effects[first:]:
            if found := mentions(effect.operands, steps_of):
                conditions = [step for step in effect.domain[depth:] if not isinstance(step, Range)]
                if not isinstance(effect.change, Check) or counters(effect.domain[depth:]):
                    raise needs_earlier_trip(found)
                flag = self.name(counter, len(flags), BOOL, "valid")
                passes = make.some([make.negate(make.every(conditions)), effect.change.condition])
                steps_of[flag], flags[flag] = (make.TRUE, make.apply("and", flag, passes)), effect.change.reason
                self.effects.remove(effect)
        return flags

    def flush(self, elements: list[Load]) -> None:
        for element in elements:
            for domain, value in _stores(self.state.pop(element), element, self.domain):
                self.effects.append(Effect(domain, Store(element.array, element.index, value)))


def _stores(value: Expr, old: Load, domain: Domain) -> list[tuple[Domain, Expr]]:
    """One store for all trips, or if some leave the element alone, one for each branch that does not."""
    if value == old:
        return []
    if isinstance(value, Map) and value.op == "select":
        condition, then, otherwise = value.args
        arms = (*domain, condition), (*domain, make.negate(condition))
        found = _stores(then, old, arms[0]) + _stores(otherwise, old, arms[1])
        if tuple(each for each, _ in found) != arms:
            return found
    return [(domain, value)]


def _results(loop: Range, steps_of: dict[Var, tuple[Expr, Expr]]) -> dict[Var, Expr]:
    """Variables that have nothing to do with each other get a loop each."""
    groups = {var: {var} for var in steps_of}
    for var, (_, following) in steps_of.items():
        united = set[Var]().union(*(groups[other] for other in {var, *variables(following)} if other in groups))
        groups.update(dict.fromkeys(united, united))
    results = {}
    for var, (first, following) in steps_of.items():
        group = tuple(other for other in steps_of if other in groups[var])
        firsts, nexts = zip(*(steps_of[other] for other in group), strict=True)
        results[var] = first if following == var else Recurrence(loop, group, firsts, nexts).result(var)
    return results


def _largest(number: Expr) -> float:
    """A bound on the size of a float that is made of integers and constants."""
    match number:
        case Const(value):
            return float(abs(value))
        case Map("cast", (whole,)) if whole.scalar.is_integer and number.type == FLOAT:
            return 2.0**64
        case Map("add" | "subtract", (left, right)) if number.type == FLOAT:
            return _largest(left) + _largest(right)
        case Map("multiply", (left, right)) if number.type == FLOAT:
            return _largest(left) * _largest(right)
        case Map("divide", (left, Const(value))) if abs(value) >= 1:
            return _largest(left)
    return math.inf


def _options(bound: Expr, op: str) -> list[Expr]:
    return list(bound.args) if isinstance(bound, Map) and bound.op == op else [bound]


def _clash(array: Var) -> CannotBatch:
    return CannotBatch(
        f"one trip may write an item of {f'`{array.stem}`' if array.stem else 'a list'} that another uses"
    )


def cannot_spell(node: Expr | Stmt) -> CannotBatch:
    kinds = {
        "While": "a loop goes on for as long as its data says",
        "Break": "a loop ends early",
        "Call": f"it needs `{getattr(getattr(node, 'callee', None), 'name', 'a call')}`, which is not batched",
        "Fill": "it stores through an array of indices",
    }
    return CannotBatch(kinds.get(type(node).__name__, "it makes a view, or a list or an array in each trip"))
