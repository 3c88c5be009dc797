"""Spells whole-array operations out as loops over scalars.

Example: `scalarise`, given a=np.random.rand(9, 5)

    return a.max(axis=1) * 2

Result:

      guard greater_equal(a.shape[1], 1)
    - t1 = [multiply(max(a[k, k2] for k2 < a.shape[1]), 2.0) for k < a.shape[0]]
    + t1 = alloc(a.shape[0])
    + for k3 in range(0, a.shape[0], 1) in any order:
    +     highest = -inf
    +     for k4 in range(0, a.shape[1], 1) in any order:
    +         highest = nan_maximum(highest, a[k3, k4])
    +     t2 = highest
    +     t1[k3] = multiply(t2, 2.0)
      return t1
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import prod

import numpy as np

from speedwell.compiler.analysis.effects import Aliases, reads
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import LARGE_ARRAY, cost, elements, estimate, ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import flat_position
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Axis,
    Block,
    Build,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Pairwise,
    Program,
    Reduce,
    Stmt,
    Store,
    Var,
)  # fmt: skip
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import INT, Array, Scalar
from speedwell.compiler.ir.walk import (
    Names,
    children,
    map_blocks,
    map_children,
    map_operands,
    subexpressions,
    substitute,
    variables,
)
from speedwell.compiler.kernels.passes.pairwise_sums import TreeSum, is_tree, with_longest_run
from speedwell.compiler.kernels.passes.scopes import Scope

FOLD_STEMS = ("total", "lowest", "highest", "place", "found", "all_true")
"""What a fold's variables are called if the user has no name for its result."""
_WORTH_LANES, _CHEAP_VALUE = 8, 12
_MOST_TERMS, _CHEAP_TERM = 19, 4


def scalarise(program: Program) -> Program:
    lowering = Lowering(program)
    body = lowering.block(program.body)
    origins = replace(program.origins, places=lowering.places)
    program = replace(program, body=body, sum_steps=program.sum_steps | lowering.sum_steps, origins=origins)
    program = with_longest_run(program)
    if lowering.adds_as_numpy and (line := "needs_pairwise_sums()") not in program.prologue:
        return replace(program, prologue=(*program.prologue, line))
    return program


def folds_outer_axis(build: Build, ranges: Ranges) -> Reduce | None:
    """The reduction of a build such as `a.sum(axis=0)`, whose loops are better turned inside out."""
    body = build.body.args[0] if isinstance(build.body, Map) and build.body.op == "cast" else build.body
    if not isinstance(body, Reduce) or body.op.startswith("arg") or is_tree(body, ranges):
        return None
    last = [variables(expr.index[-1]) for expr in subexpressions(body) if isinstance(expr, Load)]
    kept, folded = (sum(axes[-1].var in used for used in last) for axes in (build.axes, body.axes))
    wide = estimate(build.axes[-1].extent, ranges) >= 8 or elements(body, ranges) > 1000
    return body if kept and kept >= folded and wide else None


class Lowering:
    def __init__(self, program: Program) -> None:
        self.names, self.ranges, self.aliases = Names(program), ranges_of(program), Aliases(program.body)
        self.sum_steps: set[Var] = set()
        self.repeats: Counter[Expr] = Counter()
        self.places, self.stems = dict(program.origins.places), dict[Expr, str]()
        self.overwritten: set[Var] = set()
        self.adds_as_numpy = False

    def block(self, block: Block) -> Block:
        made = {stmt.target for stmt in block if isinstance(stmt, Assign) and isinstance(stmt.value, Build)}
        outer, filled = self.overwritten, {stmt.array for stmt in block if isinstance(stmt, Fill) and self.covers(stmt)}
        self.overwritten = outer | made | filled
        result = tuple(each for stmt in block for each in self.statement(stmt))
        self.overwritten = outer
        return result

    def statement(self, stmt: Stmt) -> list[Stmt]:
        scope = Scope()
        if isinstance(stmt, Assign) and isinstance(stmt.value, Reduce):
            self.stems[stmt.value] = stmt.target.stem
        match stmt:
            case Assign(target, Build() as build):
                self.build(target, build, scope)
            case Fill() if self.overlaps(stmt):
                return list(self.block(self.buffered(stmt)))
            case Fill():
                self.fill(self.unmasked(stmt), scope)
            case _ if any(isinstance(expr, Reduce) for expr in subexpressions(stmt)):
                scope.block.append(map_blocks(map_operands(stmt, lambda expr: self.root(expr, scope)), self.block))
            case _:
                return [map_blocks(stmt, self.block)]
        if isinstance(stmt, Assign) and (place := self.places.get(stmt.target.number)):
            self.places |= {each.var.number: place for each in scope.block if isinstance(each, For)}
        return scope.block

    def unmasked(self, fill: Fill) -> Fill:
        """Stores the old element where a mask does not hold, which is quicker than a branch or a masked store.

        Another thread may own those elements, unless the program stores in all of them anyway.
        """
        is_row = fill.axes and fill.axes[-1].var in variables(fill.where) and not fill.scatter
        if not is_row or fill.array not in self.overwritten or cost(fill.value, self.ranges) > _CHEAP_VALUE:
            return fill
        return replace(fill, value=make.select(fill.where, fill.value, Load(fill.array, fill.index)), where=make.TRUE)

    def covers(self, fill: Fill) -> bool:
        whole = [self.ranges.normal(Dim(fill.array, axis)) for axis in range(len(fill.index))]
        is_plain = fill.where == make.TRUE and fill.index == tuple(axis.var for axis in fill.axes)
        return is_plain and whole == [self.ranges.normal(axis.extent) for axis in fill.axes]

    def overlaps(self, fill: Fill) -> bool:
        """Whether one point may read what another writes."""
        changed, own = self.aliases.changed_by([fill]), {axis.var for axis in fill.axes}

        def apart(written: Expr, read: Expr) -> bool:
            mine, gap = self.ranges.form(written), self.ranges.form(written) - self.ranges.form(read)
            moving = [factor for atom, factor in mine.terms.items() if variables(atom) & own]
            return (
                not gap.terms
                and gap.constant != 0
                and (not moving or (len(moving) == 1 and gap.constant % moving[0] != 0))
            )

        def harmless(load: Load) -> bool:
            if load.array != fill.array or fill.scatter:
                return False
            same = list(map(self.ranges.normal, load.index)) == list(map(self.ranges.normal, fill.index))
            return same or any(map(apart, fill.index, load.index))

        return any(isinstance(e, Load) and e.array in changed and not harmless(e) for e in subexpressions(fill))

    def buffered(self, fill: Fill) -> Block:
        before: list[Stmt] = []
        changed = self.aliases.changed_by([fill])

        def saved(expr: Expr, when: Expr = make.TRUE) -> Expr:
            if not any(isinstance(part, Load) and part.array in changed for part in subexpressions(expr)):
                return expr
            buffer = self.names.fresh(Array(expr.scalar, len(fill.axes)), "updated")
            before.append(Assign(buffer, Build(fill.axes, make.select(when, expr, make.const(0, expr.scalar)))))
            return Load(buffer, tuple(axis.var for axis in fill.axes))

        where = saved(fill.where)
        last = replace(fill, index=tuple(map(saved, fill.index)), value=saved(fill.value, where), where=where)
        return (*before, last)

    def nest(
        self, axes: tuple[Axis, ...], scope: Scope, any_order: bool, body: Callable[[Scope, dict[Var, Expr]], None],
        index: dict[Var, Expr] | None = None,
    ) -> None:  # fmt: skip
        index = index or {}
        if not axes:
            return body(scope, index)
        if axes[0].extent == make.ONE:
            return self.nest(axes[1:], scope, any_order, body, index | {axes[0].var: make.ZERO})
        var = self.names.like(axes[0].var)
        inner = scope.inner(var)
        self.nest(axes[1:], inner, any_order, body, index | {axes[0].var: var})
        return scope.block.append(For(var, make.ZERO, axes[0].extent, 1, tuple(inner.block), any_order))

    def build(self, target: Var, build: Build, scope: Scope) -> None:
        index = tuple(axis.var for axis in build.axes)
        shape = tuple(axis.extent for axis in build.axes)
        scope.block.append(Assign(target, Alloc(shape, elements(build, self.ranges) >= LARGE_ARRAY, of=build.type)))
        if not (fold := folds_outer_axis(build, self.ranges)):
            return self.fill(Fill(target, build.axes, index, build.body, make.TRUE), scope)
        totals = target if fold == build.body else self.names.fresh(Array(fold.scalar, len(shape)), "totals")
        if totals != target:
            scope.block.append(Assign(totals, Alloc(shape, of=totals.type)))
        self.fill(Fill(totals, build.axes, index, _neutral(fold.op, fold.scalar), make.TRUE), scope)

        def accumulate(inner: Scope, at: dict[Var, Expr]) -> None:
            place = tuple(at[var] for var in index)
            term = self.root(substitute(fold.body, at), inner)
            inner.block.append(Store(totals, place, _combined(fold.op, Load(totals, place), term, unordered=False)))

        def across(inner: Scope, at: dict[Var, Expr]) -> None:
            self.nest(
                fold.axes, inner, False, lambda row, at: self.nest(build.axes[-1:], row, True, accumulate, at), at
            )

        self.nest(build.axes[:-1], scope, True, across)
        if totals != target:
            self.fill(Fill(target, build.axes, index, make.cast(Load(totals, index), build.scalar), make.TRUE), scope)
        return None

    def fill(self, fill: Fill, scope: Scope) -> None:
        tested = max((at + 1 for at, axis in enumerate(fill.axes) if axis.var in variables(fill.where)), default=0)
        tested = tested or len(fill.axes)

        def store(inner: Scope, at: dict[Var, Expr]) -> None:
            value = self.root(substitute(fill.value, at), inner)
            index = tuple(self.root(substitute(each, at), inner) for each in fill.index)
            inner.block.append(Store(fill.array, index, value))

        def point(inner: Scope, at: dict[Var, Expr]) -> None:
            condition = self.root(substitute(fill.where, at), inner)
            arm = inner if condition == make.TRUE else inner.inner()
            self.nest(fill.axes[tested:], arm, not fill.scatter, store, at)
            if arm is not inner:
                inner.block.append(If(condition, tuple(arm.block)))

        self.nest(fill.axes[:tested], scope, not fill.scatter, point)

    def root(self, expr: Expr, scope: Scope) -> Expr:
        pending = [expr]
        while pending:
            self.repeats[part := pending.pop()] += 1
            pending += children(part) if self.repeats[part] == 1 and not isinstance(part, Reduce) else ()
        return self.value(expr, scope)

    def value(self, expr: Expr, scope: Scope) -> Expr:
        """Emits, as far out as it can go, whatever is repeated or does not change from trip to trip."""
        if isinstance(expr, Var | Const | Dim):
            return expr
        if found := scope.find(expr):
            return found
        is_offset = isinstance(expr, Map) and expr.type == INT and expr.op in ("add", "subtract", "multiply")
        home = scope if is_offset else scope.home(variables(expr))
        if isinstance(expr, Reduce) and home.parent and (terms := _few_terms(expr, self.ranges)):
            self.adds_as_numpy = True
            result = self.root(_in_lanes(terms), home)
        elif isinstance(expr, Reduce):
            result = TreeSum(self, expr).value(home) if is_tree(expr, self.ranges) else self.reduction(expr, home)
        elif isinstance(expr, Map) and (plain := _without_branches(expr)):
            result = map_children(plain, lambda child: self.value(child, home))
        elif isinstance(expr, Map) and expr.op in ("select", "and", "or") and _is_guarded(expr):
            result = self.choice(expr, home)
        else:
            result = map_children(expr, lambda child: self.value(child, home))
        if isinstance(result, Var) or (not is_offset and (home is not scope or self.repeats[expr] > 1)):
            home.known[expr] = result = self.named(result, home)
        return result

    def named(self, value: Expr, scope: Scope) -> Var:
        if isinstance(value, Var):
            return value
        scope.block.append(Assign(var := self.names.fresh(value.type), value))
        return var

    def choice(self, expr: Map, scope: Scope) -> Expr:
        """Only the arm that is chosen may run: the other could read out of range."""
        condition, *arms = expr.args
        arms = {"and": [*arms, make.FALSE], "or": [make.TRUE, *arms]}.get(expr.op, arms)
        condition, scopes = self.value(condition, scope), [scope.inner(), scope.inner()]
        values = list(map(self.value, arms, scopes))
        if not any(arm.block for arm in scopes):
            return make.select(condition, *values)
        result = self.names.fresh(expr.type)
        scope.block.append(
            If(condition, *((*arm.block, Assign(result, v)) for arm, v in zip(scopes, values, strict=True)))
        )
        return result

    def reduction(self, fold: Reduce, scope: Scope) -> Expr:
        of, op = fold.body.scalar, fold.op.removeprefix("arg")
        stem = {"sum": "total", "prod": "total", "any": "found", "all": "all_true", "min": "lowest"}.get(op, "highest")
        total = self.names.fresh(of, self.stems.get(fold) or stem if op == fold.op else stem)
        place = self.names.fresh(INT, self.stems.get(fold) or "place")
        extents = [axis.extent for axis in fold.axes]
        short = (
            all(isinstance(e, Const) for e in extents)
            and prod(e.value for e in extents if isinstance(e, Const)) < _WORTH_LANES
        )
        if fold.order == "in turn if it decides" and of.is_float:
            self.sum_steps.add(total)

        def step(inner: Scope, at: dict[Var, Expr]) -> None:
            term = self.root(substitute(fold.body, at), inner)
            if op == fold.op:
                unordered = fold.order == "any" and elements(fold, self.ranges) >= _WORTH_LANES
                return inner.block.append(Assign(total, _combined(op, total, term, unordered)))
            term = self.named(term, inner)
            # The first NaN wins, and nothing beats it.
            wins = make.negate(make.apply("less_equal" if op == "min" else "greater_equal", total, term))
            wins = make.every([wins, make.equal(total, total)]) if of.is_float else wins
            position = flat_position((at[axis.var] for axis in fold.axes), extents)
            return inner.block.append(If(wins, (Assign(total, term), Assign(place, position))))

        # Anything that the loops move out lands before the accumulator, which is harmless.
        scope.block += [Assign(total, _neutral(op, of)), *([Assign(place, make.ZERO)] if op != fold.op else [])]
        self.nest(fold.axes, scope, op == fold.op and fold.order == "any" and not (short and of.is_inexact), step)
        result = self.names.fresh(fold.type)
        scope.block.append(Assign(result, total if op == fold.op else place))
        return result


def _few_terms(fold: Reduce, ranges: Ranges) -> list[Expr]:
    """Of a sum in NumPy's order that is too short to be worth a call, such as one over the directions of a lattice."""
    match fold:
        case Reduce("sum", (Axis(var, Const(count)),), body, Pairwise(where=make.TRUE)) if fold.scalar.is_float:
            is_flat = not any(isinstance(part, Reduce) for part in subexpressions(body))
            if is_tree(fold, ranges) and is_flat and count <= _MOST_TERMS and cost(body, ranges) <= _CHEAP_TERM:
                return [substitute(body, {var: make.const(k)}) for k in range(count)]
    return []


def _in_lanes(terms: list[Expr]) -> Expr:
    """The order that `runtime.kernels.summation` describes."""
    add, whole = partial(make.apply, "add"), len(terms) // 8 * 8
    sums = [reduce(add, terms[lane:whole:8]) for lane in range(8)]
    while sums[1:]:
        sums = list(map(add, sums[::2], sums[1::2]))
    return add(make.const(0, terms[0].scalar), reduce(add, terms[whole:], sums[0]))


def _without_branches(expr: Map) -> Expr | None:
    """The same in fewer instructions: `&` for an `and` between masks, and `min` for a limit that is no NaN and no 0."""
    match expr.op, expr.args:
        case (("and" | "or"), (left, right)) if reads(left) and _is_about_data(left) and _is_about_data(right):
            return make.apply(f"bitwise_{expr.op}", left, right)
        case (("nan_minimum" | "nan_maximum"), ((value, Const() as limit) | (Const() as limit, value))):
            if abs(limit.value) > 0 and not limit.scalar.is_complex:
                return make.apply(expr.op.replace("nan", "python"), value, limit)
    return None


def _is_about_data(test: Expr) -> bool:
    """Whether it is cheap, tests elements only, and so neither keeps an index in range nor relies on such a test."""
    match test:
        case Load(_, index):
            return not any(map(reads, index))
        case Map(op, args) if PRIMITIVES[op].cost <= 2 and not PRIMITIVES[op].fails and op != "select":
            return all(map(_is_about_data, args))
    return isinstance(test, Const) or (isinstance(test, Var) and test.scalar.is_inexact)


def _is_guarded(choice: Map) -> bool:
    """Whether the condition is about indices. A `where` on data has two arms that are safe to compute."""
    tests = [part for part in subexpressions(choice.args[0]) if isinstance(part, Map) and part.args[0].type == INT]
    return bool(tests) or any(
        isinstance(part, Map) and part.op.startswith("checked") for part in subexpressions(choice)
    )


def _neutral(op: str, of: Scalar) -> Expr:
    if op in ("min", "max"):
        low, high = (-np.inf, np.inf) if of.is_float else (np.iinfo(of.name).min, np.iinfo(of.name).max)
        return make.const(high if op == "min" else low, of)
    return make.const(int(op in ("prod", "all")), of)


def _combined(op: str, total: Expr, term: Expr, unordered: bool) -> Expr:
    of = total.scalar
    names = {
        "sum": "wrapping_add" if of == INT else "unordered_add" if of.is_float and unordered else "add",
        "prod": "wrapping_multiply" if of == INT else "multiply",
        "any": "bitwise_or",
        "all": "bitwise_and",
    }
    extreme = f"{op}imum" if not of.is_float else f"running_{op}imum" if unordered else f"nan_{op}imum"
    return make.apply(names.get(op, extreme), total, term)
