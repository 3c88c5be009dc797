"""What one trip of a loop over whole arrays does to a single element, for `per_element`.

An array becomes the number at that element's place. So does a selection `a[mask]`, which is computed whether or not
the mask has the element: nothing here can fail, and only a store under the same mask makes any use of it.
"""

from dataclasses import dataclass, replace

from speedwell.compiler.analysis.effects import is_memory, may_fail
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Applied, Support
from speedwell.compiler.ir.nodes import (
    Assign,
    Axis,
    Block,
    Break,
    Build,
    Call,
    Check,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Reduce,
    Stmt,
    Var,
    While,
)
from speedwell.compiler.ir.types import BOOL, INT, Array
from speedwell.compiler.ir.walk import Names, assigned, map_children, statements, subexpressions, variables
from speedwell.compiler.passes.simplify import folded

State = dict[Var, Expr]
"""The value of each variable that outlives a trip. An array's is its element."""

_RANK, _FLAT = Var("rank in a selection", of=INT), Var("flat position", of=INT)
_COUNT, _SOME = "count of", "some of"
"""Stand-ins for operations on a whole mask. Like the two variables above, they must be gone in the end."""


class NotElementwise(Exception):
    pass


@dataclass
class _Cell:
    """An array, under all its names."""

    value: Expr
    among: Expr = make.TRUE
    """The mask of a selection."""
    is_writable: bool = True


@dataclass(frozen=True)
class Exit:
    position: int
    """Among the steps."""
    condition: Expr
    state: State
    flag: Var | None = None
    value: Expr = make.FALSE
    """The element leaves if its flag has this value, whatever else the condition says."""


class ElementTrip:
    def __init__(
        self,
        loop: For | While,
        shape: tuple[Expr, ...],
        carried: list[Var],
        updated: list[Var],
        names: Names,
        ranges: Ranges,
    ) -> None:
        """`carried` has what a trip assigns for the next, and `updated` the older arrays that it fills."""
        self.shape, self.names, self.ranges = shape, names, ranges
        self.place = tuple(names.fresh(INT, stem) for stem in ("k" if len(shape) == 1 else "ijkmpqrs")[: len(shape)])
        self.counters, self.changing = [loop.var] if isinstance(loop, For) else [], set(assigned(loop.body))
        if len(self.place) != len(shape) or not all(_is_element(var) for var in (*carried, *updated)):
            raise NotElementwise
        self.start = {var: names.fresh(var.scalar, var.stem) for var in (*carried, *updated)}
        self.cells = {var: _Cell(new, is_writable=var in updated) for var, new in self.start.items() if is_memory(var)}
        self.scalars: State = {var: new for var, new in self.start.items() if not is_memory(var)}
        self.timed: set[Expr] = {*self.counters, *self.scalars.values()}
        """The numbers that change from trip to trip, and are the same for all elements."""
        self.computed: dict[Expr, Var] = {}
        self.common: list[Stmt] = []
        """The statements that concern no element."""
        self.exit: Exit | None = None
        self.stale: set[Var] = set()
        self.unguarded: list[Load] = []
        """The loads that are now made though their branch is not taken."""
        self.marks: dict[Var, tuple[int, State]] = {}
        """For each truth value of the element's, how far the trip has come once it is known."""
        for stmt in loop.body:
            self.statement(stmt)
            self.mark()
        self.end = self.state()
        self.steps = [Assign(var, value) for value, var in self.computed.items()]
        self.stops_by_mask = bool(self.exit and self.exit.flag)
        needed = {var for stmt in statements(self.common) for var in variables(stmt)} - set(assigned(self.common))
        if not self.stops_by_mask and needed & {*self.changing, *updated}:
            raise NotElementwise
        self.has_checks = any(isinstance(stmt, Check) for stmt in self.common)

    def value_of(self, var: Expr) -> Expr | None:
        return next((value for value, each in self.computed.items() if each == var), None)

    def ends_as_a_new_array(self, var: Var) -> bool:
        """And under no other name that outlives the trip."""
        return var not in self.stale

    def mark(self) -> None:
        if all(self.cells[var].among == make.TRUE for var in self.start if is_memory(var)):
            now = {var: self.cells[var].value if is_memory(var) else self.scalars[var] for var in self.start}
            for flag in self.computed.values():
                if flag.type == BOOL and flag not in self.timed and not any(map(_has_stand_in, now.values())):
                    self.marks.setdefault(flag, (len(self.computed), now))

    def state(self) -> State:
        cells = {var: self.cells[var] for var in self.start if is_memory(var)}
        for var, cell in cells.items():
            others = [other for other, each in cells.items() if each is cell and other != var]
            self.stale |= {var} if others or not (cell.is_writable or cell.value == self.start[var]) else set()
            if cell.among != make.TRUE or any(other not in self.changing for other in others):
                raise NotElementwise
        return {var: _checked(cells[var].value if var in cells else self.scalars[var]) for var in self.start}

    def named(self, value: Expr, stem: str = "") -> Expr:
        if isinstance(value, Var | Const) or _has_stand_in(value):
            return value
        if value not in self.computed:
            self.computed[value] = self.names.fresh(value.type, stem)
            self.timed |= {self.computed[value]} if self.is_common(value) else set()
        return self.computed[value]

    def is_common(self, value: Expr) -> bool:
        own = {*self.place, *self.start.values(), *self.computed.values()}
        return not _has_stand_in(value) and variables(value) & own <= self.timed

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Assign(target, Build(axes, body)) if not may_fail(stmt):
                bound, among = self.domain(axes)
                self.cells[target] = _Cell(self.named(self.element(body, bound, among), target.stem), among)
            case Assign(target, Var() as other) if other in self.cells:
                self.cells[target] = self.cells[other]
            case Assign(target, Call(Applied(Support("true_positions")), (Var() as mask,))) if mask in self.cells:
                if self.cells[mask].among != make.TRUE:
                    raise NotElementwise
                position = _FLAT if self.shape[1:] else self.place[0]
                self.cells[target] = _Cell(position, _checked(self.cells[mask].value))
            case Assign(target, value) if not is_memory(target):
                self.scalars[target] = self.named(self.element(value, {}, make.TRUE), target.stem)
                self.common += [stmt] * self.is_common(self.scalars[target])
            case Fill(array, axes, index, value, where) if array in self.cells and not may_fail(stmt):
                (bound, among), cell = self.domain(axes), self.cells[array]
                old, new, taken = (self.element(each, bound, among) for each in (Load(array, index), value, where))
                taken = self.named(taken if among == cell.among else make.every([among, taken]))
                if not cell.is_writable or new.type != old.type:
                    raise NotElementwise
                cell.value = self.named(make.select(taken, new, old), array.stem)
            case Check(condition) if self.is_common(test := self.element(condition, {}, make.TRUE)):
                self.common += [stmt] * (test != make.TRUE)
            case If(condition, (*copies, Break()), ()) if not self.exit:
                self.leave(stmt, self.element(condition, {}, make.TRUE), tuple(copies))
            case If(condition, then, otherwise) if all(map(_is_a_test, then + otherwise)):
                self.either(stmt, self.element(condition, {}, make.TRUE))
            case _:
                raise NotElementwise

    def leave(self, stmt: If, condition: Expr, copies: Block) -> None:
        if not all(isinstance(each, Assign) and isinstance(each.value, Var | Const) for each in copies):
            raise NotElementwise
        outer, self.common = (self.cells, self.scalars, self.common), []
        self.cells, self.scalars = dict(self.cells), dict(self.scalars)
        for each in copies:
            self.statement(each)
        state, common = self.state(), self.common
        self.cells, self.scalars, self.common = outer
        masks = [part.args[0] for part in subexpressions(condition) if isinstance(part, Map) and part.op == _SOME]
        flag, value = self.without_negations(masks[0]) if masks else (None, make.FALSE)
        if masks[1:] or not isinstance(flag, Var | None):
            raise NotElementwise
        self.exit = Exit(len(self.computed), self.for_one(condition), state, flag, value)
        self.common.append(replace(stmt, then=(*common, Break())))

    def without_negations(self, mask: Expr) -> tuple[Expr, Expr]:
        """A truth value, and what it is where the mask is false."""
        if isinstance(negation := self.value_of(mask), Map) and negation.op == "not":
            flag, value = self.without_negations(self.named(negation.args[0]))
            return flag, make.negate(value)
        return mask, make.FALSE

    def for_one(self, condition: Expr) -> Expr:
        """The condition on which this element leaves, where all of them do once no element has some mask."""
        match condition:
            case Map("not", (Map("some of", (mask,)),)):
                flag, value = self.without_negations(mask)
                return flag if value == make.TRUE else make.negate(flag)
            case Map("not", (Map("and", parts),)):
                return make.some(self.for_one(make.negate(part)) for part in parts)
            case Map("or", parts):
                return make.some(map(self.for_one, parts))
        if not self.is_common(condition):
            raise NotElementwise
        return condition

    def either(self, stmt: If, condition: Expr) -> None:
        """The branch that `and` or `or` makes. Both arms are computed."""
        before, common, ends = (self.cells, self.scalars), list(self.common), []
        known = len(self.computed)
        for arm in (stmt.then, stmt.otherwise):
            self.cells, self.scalars = dict(before[0]), dict(before[1])
            for each in arm:
                self.statement(each)
            ends.append(self.scalars)
        if any(is_memory(var) and var in self.start for var in assigned([stmt])):
            raise NotElementwise
        values = [*list(self.computed)[known:], *(value for end in ends for value in end.values())]
        self.unguarded += (part for value in values for part in subexpressions(value) if isinstance(part, Load))
        self.cells, self.scalars = before
        joined = [var for var in dict.fromkeys(assigned([stmt])) if var in ends[0] and var in ends[1]]
        self.scalars |= {var: self.named(make.select(condition, ends[0][var], ends[1][var])) for var in joined}
        is_common = self.is_common(condition) and not any(map(is_memory, assigned([stmt])))
        self.common = [*common, *[stmt] * (is_common and all(self.is_common(self.scalars[var]) for var in joined))]

    def domain(self, axes: tuple[Axis, ...]) -> tuple[State, Expr]:
        """What the axes stand for, and the mask if they are a selection's."""
        if tuple(self.ranges.normal(axis.extent) for axis in axes) == self.shape:
            return {axis.var: at for axis, at in zip(axes, self.place, strict=True)}, make.TRUE
        match [self.element(axis.extent, {}, make.TRUE) for axis in axes]:
            case [Map("count of", (mask,))]:
                return {axes[0].var: _RANK}, mask
        raise NotElementwise

    def element(self, expr: Expr, bound: State, among: Expr) -> Expr:
        match expr:
            case Var() if expr in bound or expr in self.scalars:
                return bound.get(expr) or self.scalars[expr]
            case Const() | Var() if expr not in self.changing:
                return expr
            case Dim(array) if array not in self.changing:
                return expr
            case Dim(array) if array in self.cells and self.cells[array].among != make.TRUE:
                return Map(_COUNT, (self.cells[array].among,), of=INT)
            case Load(array, index):
                return self.loaded(array, tuple(self.element(at, bound, among) for at in index), among)
            case Reduce(op, axes, body) if not bound and not may_fail(Assign(_RANK, body)):
                inner, mask = self.domain(axes)
                return self.of_all(op, self.element(body, inner, mask), mask)
            case Map():
                return self.simplified(map_children(expr, lambda child: self.element(child, bound, among)))
        raise NotElementwise

    def loaded(self, array: Var, index: tuple[Expr, ...], among: Expr) -> Expr:
        if cell := self.cells.get(array):
            if index == self.place if cell.among == make.TRUE else (index, among) == ((_RANK,), cell.among):
                return cell.value
        elif array not in self.changing and isinstance(array.type, Array):
            if all(at in self.place or self.is_common(at) for at in index):
                return Load(array, index)
        raise NotElementwise

    def of_all(self, op: str, value: Expr, among: Expr) -> Expr:
        match op, self.value_of(value) or value:
            case "any", _ if value.type == BOOL:
                return Map(_SOME, (self.named(make.every([among, value])),), of=BOOL)
            case "all", _ if value.type == BOOL:
                return make.negate(self.of_all("any", self.named(make.negate(value)), among))
            case "sum", Map("cast", (mask,)) if mask.type == BOOL and value.type == INT:
                return Map(_COUNT, (self.named(make.every([among, mask])),), of=INT)
        raise NotElementwise

    def simplified(self, expr: Expr) -> Expr:
        match expr:
            case Map("floor_divide" | "remainder" as op, (flat, extent)) if flat == _FLAT and len(self.shape) == 2:
                if self.ranges.normal(extent) == self.shape[1]:
                    return self.place[op == "remainder"]
            case Map("equal", (Map("count of") as one, other)) if one == other:
                return make.TRUE
            case Map("greater" | "not_equal", (Map("count of", mask), Const(value=0))):
                return Map(_SOME, mask, of=BOOL)
            case Map("equal" | "less_equal", (Map("count of", mask), Const(value=0))):
                return make.negate(Map(_SOME, mask, of=BOOL))
        return folded(expr)


def _is_element(var: Var) -> bool:
    return isinstance(var.type, Array) or not is_memory(var)


def _is_a_test(stmt: Stmt) -> bool:
    """It may be computed though its branch is not taken."""
    if not isinstance(stmt, Assign) or may_fail(stmt):
        return False
    return isinstance(stmt.value, Build | Reduce) or not any(isinstance(part, Load) for part in subexpressions(stmt))


def _has_stand_in(expr: Expr) -> bool:
    parts = subexpressions(expr)
    return (
        _RANK in parts or _FLAT in parts or any(isinstance(part, Map) and part.op in (_COUNT, _SOME) for part in parts)
    )


def _checked(expr: Expr) -> Expr:
    if _has_stand_in(expr):
        raise NotElementwise
    return expr
