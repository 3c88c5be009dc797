"""Computes once, before a loop, what is the same on all its trips. What depends on inner counters goes into a table.

A value is *steady* if it follows from the inner counters and from what the loop leaves alone. It may be a number or an
array, and take loops and calls to make. The statements that make it are copied to before the loop, which is legal if
they are harmless, or if the first trip would have run them all anyway. Only in that case do their checks move too.

Example: `tabulate`, given a=np.random.rand(9, 20)

    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            a[i, k] = math.cos(k)

Result:

    + guard greater_equal(a.shape[0], 1)
    + guard greater_equal(a.shape[1], 1)
    + cos_table = alloc(a.shape[1])
    + for k in range(0, a.shape[1], 1):
    +     t1 = math.cos(float64(k))
    +     check isfinite(t1)
    +     cos_table[k] = t1
      for i in range(0, a.shape[0], 1):
          for k2 in range(0, a.shape[1], 1):
    -         t2 = math.cos(float64(k2))
    -         check isfinite(t2)
    -         a[i, k2] = t2
    +         a[i, k2] = cos_table[k2]
      return
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from speedwell.compiler.analysis.bounds import Bounds, may_cover_an_index
from speedwell.compiler.analysis.effects import Aliases, breaks_out, is_host, is_memory, reads
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.sizes import cost, estimate, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, product
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Axis,
    Block,
    Break,
    Call,
    Check,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Length,
    Load,
    Map,
    Program,
    Return,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import INT, Array, Opaque
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    map_blocks,
    map_children,
    map_operands,
    rename,
    statements,
    subexpressions,
    variables,
)
from speedwell.compiler.passes.dead_code import pruned, without_dead_code

_LEAST_COST, _LEAST_TRIPS, _CALL_COST = 20, 3, 10**9
_LARGEST_TABLE = 100_000
"""On the captured inputs. One that could dwarf the original's arrays or work makes the kernel give up beyond
`_TABLE_LIMIT`."""
_TABLE_LIMIT = 2**25


def tabulate(program: Program) -> Program:
    bounds, names, aliases, called = Bounds(program), Names(program), Aliases(program.body), set[Var]()

    def tabulated(block: Block, around: tuple[For, ...]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, For | While) and trips(stmt, bounds.ranges) >= _LEAST_TRIPS:
                tables = _Tables(stmt, around, bounds, names, aliases)
                stmt = replace(stmt, body=tables.walk(stmt.body, {}, tables.start))
                result += tables.made(called)
            with bounds.inside(stmt):
                loops = (*around, stmt) if isinstance(stmt, For) else around
                result.append(map_blocks(stmt, lambda inner: tabulated(inner, loops)))  # noqa: B023
        return tuple(result)

    if (body := tabulated(program.body, ())) == program.body:
        return program
    return without_dead_code(replace(program, body=body, guards=bounds.ranges.guards), made_earlier=called)


Counters = frozenset[Var]


@dataclass(frozen=True)
class _Path:
    """The way from the start of a trip to some statement."""

    steps: tuple[tuple[Stmt, Counters], ...] = ()
    """The steady statements on it, each with the counters that it depends on."""
    spans: tuple[For, ...] = ()
    """For each steady counter, an empty loop over all its values."""
    taken_if: Expr = make.TRUE
    """Under this condition the first trip comes here, with each of those values."""
    checks: tuple[Counters | None, ...] = ()
    """The counters of the checks on integers, or None where one is not steady. An index may rely on them."""

    def given(self, condition: Expr) -> "_Path":
        return replace(self, taken_if=make.every([self.taken_if, condition]))


@dataclass(eq=False)
class _Steady:
    counters: Counters
    cost: int
    """Of the work that depends on all those counters."""
    path: _Path
    table: Var | None = None


@dataclass(frozen=True)
class _Nest:
    """Fills the tables of some values, which have the same counters."""

    values: dict[Var, _Steady]
    last: _Steady
    stores: Block
    loops: Block


class _Tables:
    """For one loop."""

    def __init__(self, loop: For | While, around: tuple[For, ...], bounds: Bounds, names: Names, aliases: Aliases):
        self.bounds, self.ranges, self.names, self.aliases = bounds, bounds.ranges, names, aliases
        self.counts, self.written = Counter(assigned([loop])), aliases.changed_by([loop])
        self.readers = Counter(var for stmt in statements([loop]) for var in variables(stmt))
        self.start = _Path(taken_if=_has_trips(loop))
        self.loops = [*around, *(stmt for stmt in statements([loop]) if isinstance(stmt, For))]
        self.allocations: list[Stmt] = []
        self.nests: list[_Nest] = []

    def made(self, called: set[Var]) -> list[Stmt]:
        """What goes before the loop. `called` gets the results of the calls in it."""
        result = list(self.allocations)
        for nest in self.nests:
            tables = {value.table for value in nest.values.values()}
            result += rename(nest.loops, {v: self.names.like(v) for v in assigned(nest.loops) if v not in tables})
            called.update(filter(self.bounds.is_settled, assigned(filter(_call_in, statements(nest.loops)))))
        return result

    def varying(self, node: Stmt | Expr) -> set[Var]:
        """The operands that the loop changes. Writing an array leaves its shape alone."""
        found = {var for var in variables(node) if self.counts[var] or var in self.written}
        parts = subexpressions(node) if found & self.written else ()
        sizes = Counter(part.array for part in parts if isinstance(part, Dim))
        return {var for var in found if self.counts[var] or not sizes[var] or parts.count(var) > sizes[var]}

    def is_fixed(self, expr: Expr) -> bool:
        return not (self.varying(expr) or reads(expr))

    def changes(self, stmt: Stmt) -> set[Var]:
        return self.aliases.changed_by([stmt]).union(assigned([stmt]))

    def own_changes(self, stmt: Stmt) -> set[Var]:
        return set() if blocks(stmt) else self.changes(stmt)

    def walk(self, block: Block, steady: dict[Var, _Steady], path: _Path) -> Block:
        """The block as it reads from the tables."""
        result: list[Stmt] = []
        for stmt in block:
            changed, (part, kept) = self.changes(stmt), self.steady_part(stmt, set(steady))
            counters = None
            if part:
                operands = {var for each in statements([part]) for var in variables(each)} & set(steady)
                counters = frozenset[Var]().union(*(steady[var].counters for var in operands))
                work = sum(steady[var].cost for var in operands if steady[var].counters == counters)
                work += _CALL_COST if any(map(_call_in, statements([part]))) else cost(part, self.ranges)
                checks = (*path.checks, None) if _loses_a_check(stmt, part) else path.checks
                value = _Steady(counters, work, replace(path, steps=(*path.steps, (part, counters)), checks=checks))
            is_moved = isinstance(part, Check) and work >= _LEAST_COST and self.fill(value, {}, (), steady)
            if not is_moved:
                own = counters if part is stmt and not isinstance(stmt, Check) else None
                result.append(self.within(self.reading(stmt, steady, own), stmt, steady, path))
            path = value.path if part else path
            steady = {var: each for var, each in steady.items() if var not in changed}
            steady |= {var: replace(value) for var in kept & changed} if part else {}
            if may_cover_an_index(stmt):
                path = replace(path, checks=(*path.checks, counters if part is stmt else None))
            path = path.given(make.FALSE) if breaks_out([stmt]) else path
        return tuple(result)

    def within(self, stmt: Stmt, original: Stmt, steady: dict[Var, _Steady], path: _Path) -> Stmt:
        if isinstance(original, For | While):
            changed = self.changes(original)
            steady = {var: each for var, each in steady.items() if var not in changed}
        if isinstance(original, For):
            exact = replace(original, start=self.ranges.normal(original.start), stop=self.ranges.normal(original.stop))
            is_whole = self.is_fixed(exact.start) and self.is_fixed(exact.stop) and not breaks_out(exact.body)
            path = path.given(_has_trips(exact) if is_whole else make.FALSE)
            if span := self.span(exact):
                path = replace(path, spans=(*path.spans, span))
                steady[span.var] = _Steady(frozenset([span.var]), 0, path)
        path = path.given(make.FALSE) if isinstance(original, If) else path
        return map_blocks(stmt, lambda block: self.walk(block, steady, path))

    def span(self, loop: For) -> For | None:
        """Where its bounds vary, as in a triangle, they are widened to zero and to the end of a loop around it."""
        if abs(loop.step) != 1 or self.bounds.counts[loop.var] != 1:
            return None
        low, high = (loop.start, loop.stop) if loop.step > 0 else (plus(loop.stop, 1), plus(loop.start, 1))
        around = [each for each in self.loops if each.var in variables(low) | variables(high)]
        with self.ranges.scope():
            for each in around:
                if self.bounds.is_settled(each.start) and self.bounds.is_settled(each.stop):
                    self.ranges.learn_range(each.var, each.start, each.stop, each.step)
            starts = [at for at in (low, make.ZERO) if self.is_fixed(at) and self.ranges.holds(make.at_most(at, low))]
            ends = (high, *(self.ranges.normal(each.stop) for each in around))
            stops = [at for at in ends if self.is_fixed(at) and self.ranges.holds(make.at_most(high, at))]
        return For(loop.var, starts[0], stops[0], 1, ()) if starts and stops else None

    def steady_part(self, stmt: Stmt, known: set[Var]) -> tuple[Stmt | None, set[Var]]:
        """What can be repeated of a statement, and the variables that are steady after it."""
        if not blocks(stmt):
            is_steady = self.is_steady(stmt, known) and not isinstance(stmt, Break)
            return (stmt, known.union(assigned([stmt]))) if is_steady else (None, set())
        inside = Counter(assigned([stmt]))
        known = known | ({v for v in inside if inside[v] == self.counts[v]} - Liveness((stmt,)).at_start)

        def only_steady(block: Block) -> Iterable[Stmt]:
            for each in block:
                is_loop = isinstance(each, For | While)
                if self.is_steady(each, known) and not (is_loop and any(map(is_left_unsteadily, blocks(each)))):
                    yield map_blocks(each, only_steady)
                else:
                    known.difference_update(self.changes(each))

        def is_left_unsteadily(block: Block) -> bool:
            branches = (each for each in block if isinstance(each, If) and breaks_out([each]))
            return any(not self.is_steady(b, known) or any(map(is_left_unsteadily, blocks(b))) for b in branches)

        size, part = -1, list[Stmt]()
        while size != len(known) and not breaks_out([stmt]):
            size, part = len(known), list(only_steady((stmt,)))
        lasting = known - (inside.keys() - self.read_outside(stmt))
        part = [*pruned(tuple(part), lambda each: isinstance(each, Break | Check), lasting, self.own_changes)]
        return (part[0], lasting) if part else (None, set())

    def read_outside(self, stmt: Stmt) -> set[Var]:
        return set(self.readers - Counter(var for each in statements([stmt]) for var in variables(each)))

    def is_steady(self, stmt: Stmt, known: set[Var]) -> bool:
        if (call := _call_in(stmt)) and call.kind == "effect":  # Only one that works on arrays of the trip's own.
            return bool(call.args) and all(isinstance(arg.type, Array) and arg in known for arg in call.args)
        return self.varying(stmt) <= known

    def reading(self, stmt: Stmt, steady: dict[Var, _Steady], own: Counters | None) -> Stmt:
        """A steady statement has its `own` counters. What has the same is left to go into a table along with it."""
        call, changed = _call_in(stmt), self.aliases.changed_by([stmt])
        is_lent = call is not None and call.kind != "effect"

        def looked_up(var: Var, as_a_whole: bool = False) -> tuple[Var, tuple[Expr, ...]] | None:
            value = steady.get(var)
            if not value or value.counters == own or var in changed or (as_a_whole and value.counters):
                return None
            return (table, _place(value)) if (table := value.table or self.table(var, value, steady)) else None

        def read(expr: Expr) -> Expr:
            match expr:
                case Load(array, index) if not is_memory(expr) and (found := looked_up(array)):
                    return Load(found[0], (*found[1], *map(read, index)))
                case Dim(array) | Length(array) if found := looked_up(array, as_a_whole=True):
                    return Dim(found[0], expr.axis) if isinstance(expr, Dim) else Length(found[0])
                case Var() if not is_memory(expr) and (found := looked_up(expr)):
                    return Load(*found) if found[1] else found[0]
                case Var(of=Array() | Opaque()) if is_lent and (found := looked_up(expr, as_a_whole=True)):
                    return found[0]
            return map_children(expr, read)

        return map_operands(stmt, read) if variables(stmt) & steady.keys() and not isinstance(stmt, For) else stmt

    def table(self, var: Var, value: _Steady, steady: dict[Var, _Steady]) -> Var | None:
        shape = tuple(map(self.ranges.normal, self.bounds.shape(var))) if isinstance(var.type, Array) else ()
        each = prod(estimate(extent, self.ranges) for extent in shape)
        if value.cost < _LEAST_COST * max(each, 1):
            return None
        if not value.counters:
            table = self.names.fresh(var.type, var.stem)
            value.table = table if self.fill(value, {var: value}, (Assign(table, var),), steady) else None
            return value.table
        lengths = [minus(span.stop, span.start) for span in _spans(value)]
        is_small = each * prod(estimate(length, self.ranges) for length in lengths) <= _LARGEST_TABLE
        if not (is_small and all(map(self.is_fixed, shape)) and (shape or not is_memory(var))):
            return None
        sizes = tuple(
            size if self.ranges.holds(make.at_most(0, size)) else make.apply("maximum", size, 0)
            for size in (*lengths, *shape)
        )
        table = self.names.fresh(Array(var.scalar, len(sizes)), f"{_subject(var, value.path)}_table")
        axes = tuple(Axis(self.names.fresh(INT, "k"), extent) for extent in shape)
        index = tuple(axis.var for axis in axes)
        place = (*_place(value), *index)
        store = Fill(table, axes, place, Load(var, index), make.TRUE) if axes else Store(table, place, var)
        if self.fill(value, {var: value}, (store,), steady):
            # A loop that is left early, or never reached, may have any limit at all.
            first = 1 if value.path.taken_if == make.FALSE and not _follows_shapes(lengths[0]) else 2
            fits = [make.at_most(product(sizes[:rank]), _TABLE_LIMIT) for rank in range(first, len(sizes) + 1)]
            self.allocations += [Check(each, "a table would be too large") for each in fits]
            self.allocations.append(Assign(table, Alloc(sizes, of=table.type)))
            value.table = table
        return value.table

    def fill(self, last: _Steady, values: dict[Var, _Steady], stores: Block, steady: dict[Var, _Steady]) -> bool:
        """Arranges for the stores, in a nest that is there if possible. With none, it is for a check."""
        for position, nest in enumerate(self.nests):
            first, second = sorted((nest.last, last), key=lambda value: len(value.path.steps))
            is_on_the_way = all(a is b for a, b in zip(first.path.steps, second.path.steps, strict=False))
            are_current = all(steady.get(var) is value for var, value in nest.values.items())
            if first.counters == second.counters and is_on_the_way and are_current:
                has_checks = not stores or any(isinstance(stmt, Check) for stmt in statements(nest.loops))
                both = nest.values | values
                if loops := self.nest(second, both, nest.stores + stores, has_checks):
                    self.nests[position] = _Nest(both, second, nest.stores + stores, loops)
                    return True
        if loops := self.nest(last, values, stores, with_checks=not stores):
            self.nests.append(_Nest(values, last, stores, loops))
        return bool(loops)

    def nest(self, last: _Steady, values: Iterable[Var], stores: Block, with_checks: bool) -> Block | None:
        path, wanted = last.path, set(values)
        steps = [step for step, counters in path.steps if counters <= last.counters]

        def looped(body: Block) -> Block:
            for span in reversed(_spans(last)):
                body = (replace(span, body=body),)
            return body

        body = self.needed(steps, wanted, with_checks=False)
        if with_checks or not self.bounds.are_harmless(looped(body)):
            body = self.needed(steps, wanted, with_checks=True)
            if not all(counters is not None and counters <= last.counters for counters in path.checks):
                own = (s for s in body if not (isinstance(s, Check) or is_host(s)))
                if not self.bounds.are_harmless(looped(tuple(own))):
                    return None
            if not self.ranges.holds(path.taken_if, guarding=True):
                return None
        is_closed = not any(self.counts[var] for var in Liveness(looped((*body, *stores))).at_start)
        return looped((*body, *stores)) if is_closed else None

    def needed(self, steps: list[Stmt], wanted: set[Var], with_checks: bool) -> Block:
        kept: list[Stmt] = []
        read = set(wanted)
        for step in reversed(steps):
            if self.changes(step) & read or (with_checks and isinstance(step, Check)):
                kept.insert(0, step)
                read.update(*map(variables, statements([step])))
        return pruned(
            (*kept, Return(tuple(wanted))),
            lambda stmt: isinstance(stmt, Break | Return) or (with_checks and isinstance(stmt, Check)),
            changes=self.own_changes,
        )[:-1]


def _call_in(stmt: Stmt) -> Call | None:
    return stmt.value if isinstance(stmt, Assign) and isinstance(stmt.value, Call) else None


def _loses_a_check(stmt: Stmt, part: Stmt) -> bool:
    """Whether the steady part of a loop or a branch lacks a check on which one of its indices may rely."""
    return not set(filter(may_cover_an_index, statements([stmt]))) <= set(statements([part]))


def _follows_shapes(length: Expr) -> bool:
    return all(map(is_memory, variables(length)))


def _has_trips(loop: For | While) -> Expr:
    if isinstance(loop, While):
        return make.TRUE
    return make.below(loop.start, loop.stop) if loop.step > 0 else make.below(loop.stop, loop.start)


def _spans(value: _Steady) -> list[For]:
    return [span for span in value.path.spans if span.var in value.counters]


def _place(value: _Steady) -> tuple[Expr, ...]:
    return tuple(minus(span.var, span.start) for span in _spans(value))


def _subject(var: Var, path: _Path) -> str:
    operations = (part.op for part in subexpressions(path.steps[-1][0]) if isinstance(part, Map))
    return var.stem or next((op for op in operations if PRIMITIVES[op].cost > 4), "value").rpartition(".")[2]
