"""Takes the sums of all a loop's trips ahead of it and side by side, so that it is the outer axis that vectorises.

That covers tables of distances, contractions, windows and convolutions, whether they are written as loops or as
broadcasts. No sum changes its order, so it also serves a value that reaches a branch or an `argmin`.
`runtime.kernels.abreast` does the adding.

Example: `add_abreast`, given a=np.random.rand(50, 12), b=np.random.rand(40, 12)

    return np.abs(a[:, None] - b).sum(axis=2)

Result:

      guard equal(b.shape[1], a.shape[1])
    - t1 = [sum(absolute(subtract(a[i2, k], b[j, k])) for k < a.shape[1]) for i2 < a.shape[0], j < b.shape[0]]
    + t1 = alloc(a.shape[0], b.shape[0])
    + b_turned2 = alloc(b.shape[1], b.shape[0])
    + for k2 in range(0, b.shape[0], 1) in any order:
    +     for k3 in range(0, b.shape[1], 1) in any order:
    +         b_turned2[k3, k2] = b[k2, k3]
    + for i2 in range(0, a.shape[0], 1) in any order:
    +     sums = alloc(b.shape[0])
    +     t2 = effect pairwise_sums_abreast(sums, '0.0', 'abs(a[i, step] - b_turned[step, lane])', (b.shape[0],
    +             a.shape[1], LONGEST_RUN), a, i2, b_turned2)
    +     t1[i2, j] = sums[j] for j < b.shape[0] where True
      return t1
"""

import ast
import itertools
import keyword
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from speedwell.compiler.analysis.bounds import may_cover_an_index
from speedwell.compiler.analysis.effects import breaks_out, is_memory, may_fail, reads
from speedwell.compiler.analysis.loops import accesses, own_slices
from speedwell.compiler.analysis.sizes import estimate
from speedwell.compiler.ir import make
from speedwell.compiler.ir.abreast_calls import IN_TURN, PAIRWISE, AbreastCall
from speedwell.compiler.ir.linear import Linear, linear, minus, plus
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Axis,
    Block,
    Build,
    Call,
    Const,
    Expr,
    Fill,
    For,
    Load,
    Map,
    Pairwise,
    Program,
    Reduce,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import FLOAT, INT, Array
from speedwell.compiler.ir.walk import (
    assigned,
    blocks,
    expressions,
    map_children,
    map_operands,
    rename,
    statements,
    subexpressions,
    substitute,
    variables,
)
from speedwell.compiler.kernels.passes.pairwise_sums import longest_run, with_longest_run
from speedwell.compiler.kernels.passes.transposing import Transposer
from speedwell.compiler.passes.dead_code import without_dead_code
from speedwell.runtime.kernels.abreast import operand_names, step_names

_OPERATIONS = {"add", "subtract", "multiply", "divide", "square", "sqrt", "absolute", "negative"}
_LEAST_LANES, _LEAST_TERMS, _MOST_NODES = 8, 20_000, 80
_FEW_SWEEPS, _FITS_THE_CACHE = 6, 65_536
FEW_STREAMS = 16
"""So many rows of an operand can be fetched side by side at full speed."""


@dataclass(frozen=True)
class _Sum:
    start: Expr
    axes: tuple[Axis, ...]
    term: Expr
    is_serial: bool
    """Left to itself, it would not vectorise."""
    pairwise: Pairwise | None = None


def add_abreast(program: Program) -> Program:
    if not any(_is_fold(expr) or _is_addition(expr) for expr in expressions(program.body)):
        return program
    transposer, readers = Transposer(program), _readers(program.body)

    def changed(stmt: Stmt) -> Block:
        if isinstance(stmt, For):
            found = _Lanes(transposer, readers, stmt.var, stmt.start, stmt.stop).of_loop(stmt)
            return found if found[1:] else from_inside(stmt) or found
        if blocks(stmt) or not any(map(_is_fold, subexpressions(stmt))):
            return (stmt,)
        ahead: list[Stmt] = []

        def across(expr: Expr) -> Expr:
            if isinstance(expr, Build | Reduce) and len(expr.axes) == 1:
                lanes = _Lanes(transposer, readers, expr.axes[0].var, make.ZERO, expr.axes[0].extent)
                body = lanes.expression(expr.body)
                ahead.extend(lanes.ahead)
                return replace(expr, body=body)
            return expr if is_lazy(expr) else map_children(expr, across)

        if isinstance(stmt, Fill) and len(stmt.axes) == 1 and stmt.where == make.TRUE:
            row = across(Build(stmt.axes, stmt.value))
            assert isinstance(row, Build)
            stmt = replace(stmt, value=row.body)
        elif not isinstance(stmt, Fill):
            stmt = map_operands(stmt, across)
        return (*ahead, stmt)

    def from_inside(loop: For) -> Block | None:
        """Elements that are added to again and again then stay in registers."""
        if not loop.body or not (turned := _turned_inside_out(loop)):
            return None
        axes, across = turned

        def taken(stmt: Stmt) -> Block:
            if stmt is not across:
                return (stmt,)
            return _Lanes(transposer, readers, across.var, across.start, across.stop, is_vectorised=True).of_loop(
                across
            )

        nest = transposer.walk((_nested(axes, across),), taken)
        return nest if loop.var not in assigned(nest) else None

    def by_rows(stmt: Stmt) -> Block:
        """A new array's leading axes become loops, if that lets its sums be taken abreast."""
        if (found := changed(stmt))[1:] or not (isinstance(stmt, Assign) and isinstance(stmt.value, Build)):
            return found
        if stmt.target not in variables(stmt.value) and any(map(_is_fold, subexpressions(stmt))):
            for whole_axes in (1, 0):
                if _calls(rows := transposer.walk(as_loops(stmt.target, stmt.value, whole_axes), changed)):
                    return rows
        return (stmt,)

    body = transposer.walk(program.body, by_rows)
    if _calls(body) == _calls(program.body):
        return program
    return with_longest_run(without_dead_code(replace(program, body=body, guards=transposer.ranges.guards)))


def as_loops(array: Var, build: Build, whole_axes: int) -> Block:
    """The array is made by loops over all but so many of its last axes. It must not be one of its own operands."""
    index, looped = tuple(axis.var for axis in build.axes), len(build.axes) - whole_axes
    fill = Fill(array, build.axes[looped:], index, build.body, make.TRUE)
    made = Alloc(tuple(axis.extent for axis in build.axes), of=build.type)
    return Assign(array, made), _nested(build.axes[:looped], fill if whole_axes else Store(array, index, build.body))


def _nested(axes: tuple[Axis, ...], stmt: Stmt) -> Stmt:
    for axis in reversed(axes):
        stmt = For(axis.var, make.ZERO, axis.extent, 1, (stmt,), any_order=True)
    return stmt


def _turned_inside_out(loop: For) -> tuple[tuple[Axis, ...], For] | None:
    """For loops that add to a whole array on every trip: its other axes, and a loop over its last with them inside.

    That is the same only if they turn out to do nothing but add to each element.
    """
    *steps, last = loop.body
    if not all(isinstance(step, Assign) and _is_number(step) for step in steps):
        return None
    match last:
        case Fill(array, (*axes, axis), index, value, make.TRUE, False):
            across = For(axis.var, make.ZERO, axis.extent, 1, (Store(array, index, value),))
            found = tuple(axes), across
        case For(body=(*_, Store())):
            found = (), last
        case For(body=(*_, _)) if inner := _turned_inside_out(last):
            found = inner
        case _:
            return None
    bounds = (found[1].start, found[1].stop, *(axis.extent for axis in found[0]))
    if any(reads(bound) or variables(bound) & set(assigned([loop])) for bound in bounds):
        return None
    return found[0], replace(found[1], body=(replace(loop, body=(*steps, *found[1].body)),))


def _readers(block: Block) -> Counter[Var]:
    return Counter(var for stmt in statements(block) for var in variables(stmt))


def _calls(block: Block) -> int:
    return sum(isinstance(expr, Call) for expr in expressions(block))


def _is_fold(expr: Expr) -> bool:
    return isinstance(expr, Reduce)


def is_lazy(expr: Expr) -> bool:
    """Not all of it may be evaluated where it stands."""
    return isinstance(expr, Build | Reduce) or (isinstance(expr, Map) and expr.op in ("select", "and", "or", "pick"))


def _is_addition(expr: Expr) -> bool:
    return isinstance(expr, Map) and expr.op in ("add", "unordered_add", "subtract") and expr.scalar.is_float


class _Lanes:
    """The trips of one loop, or the points of one axis."""

    def __init__(
        self,
        transposer: Transposer,
        readers: Counter[Var],
        counter: Var,
        start: Expr,
        stop: Expr,
        is_vectorised: bool = False,
    ) -> None:
        self.transposer, self.ranges, self.names = transposer, transposer.ranges, transposer.names
        self.readers, self.counter, self.first, self.count = readers, counter, start, minus(stop, start)
        self.is_vectorised = is_vectorised
        """As it is written, this is the innermost loop."""
        self.ahead: list[Stmt] = []
        self.changing: set[Var] = set()
        self.values: dict[Var, Expr] = {}
        """The trip's numbers so far, in terms of the counter and of what is there before the loop."""
        self.taken: dict[Expr, Expr] = {}

    @cached_property
    def size(self) -> Expr:
        return self.count if self.ranges.holds(make.at_most(0, self.count)) else make.apply("maximum", self.count, 0)

    def of_loop(self, loop: For) -> Block:
        has_sums = any(isinstance(stmt, For) for stmt in loop.body)
        has_sums |= any(isinstance(expr, Reduce) for stmt in loop.body for expr in subexpressions(stmt))
        if not has_sums or loop.step != 1 or breaks_out(loop.body) or reads(loop) or may_fail(loop):
            return (loop,)
        self.changing = self.transposer.changes(loop) - {loop.var}
        if variables(loop) & self.changing or loop.var in assigned(loop.body):
            return (loop,)
        body, stored = list[Stmt](), dict[Load, Expr]()
        for position, stmt in enumerate(loop.body):
            if may_cover_an_index(stmt):
                body += loop.body[position:]
                break
            if isinstance(stmt, For):
                steps = self.in_place_of(stmt, loop, tuple(body), stored) or (stmt,)
            else:
                steps = (stmt if isinstance(stmt, Fill) else map_operands(stmt, self.expression),)
            for step in steps:
                _note(step, self.values)
            is_store = isinstance(stmt, Store)
            stored = {self.cell(stmt, self.values): stmt.value} if is_store and isinstance(stmt, Store) else {}
            body += steps
        return (*self.ahead, replace(loop, body=tuple(body))) if self.ahead else (loop,)

    def cell(self, store: Store, values: dict[Var, Expr]) -> Load:
        return Load(store.array, tuple(substitute(at, values) for at in store.index))

    def expression(self, expr: Expr) -> Expr:
        if not (isinstance(expr, Reduce) and expr.op == "sum" and expr.scalar.is_float):
            return expr if is_lazy(expr) else map_children(expr, self.expression)
        pairwise = expr.order if isinstance(expr.order, Pairwise) else None
        if expr not in self.taken and not (pairwise and (expr.axes[1:] or pairwise.where != make.TRUE)):
            axes = tuple(Axis(axis.var, substitute(axis.extent, self.values)) for axis in expr.axes)
            term = substitute(self.inner(expr), self.values)
            total = _Sum(make.const(0, expr.scalar), axes, term, expr.order == "in turn", pairwise)
            self.taken[expr] = (self.take([total]) or [expr])[0]
        return self.taken.get(expr, expr)

    def inner(self, fold: Reduce) -> Expr:
        """Its term, with the sums that are the same at every step taken first: the mean inside a variance."""

        def first(expr: Expr) -> Expr:
            if isinstance(expr, Reduce) and variables(expr).isdisjoint(axis.var for axis in fold.axes):
                return self.expression(expr)
            return expr if is_lazy(expr) else map_children(expr, first)

        return first(fold.body)

    def in_place_of(self, inner: For, loop: For, earlier: Block, stored: dict[Load, Expr]) -> Block | None:
        """What stands for an inner loop that only adds up, into variables or into elements."""
        sums = self.sums_of(inner, self.values)
        if not sums:
            return None
        for cell, total in sums.items():
            start = self.values.get(cell, cell) if isinstance(cell, Var) else cell
            if isinstance(cell, Load):
                has_steps = make.every(make.below(0, axis.extent) for axis in total.axes)
                is_placed = not any(variables(at) & self.changing for at in cell.index)
                if not (is_placed and isinstance(cell.array.type, Array) and self.ranges.holds(has_steps, True)):
                    return None
                if cell in stored:
                    start = substitute(stored[cell], self.values)
                elif not self.is_as_before_the_loop(cell.array, loop, earlier):
                    return None
            if (isinstance(cell, Var) or cell in stored) and variables(start) & self.changing:
                return None
            sums[cell] = replace(total, start=start)
        copies: list[Stmt] = []
        for cell, total in sums.items():
            if isinstance(cell, Load) and total.start == cell:  # As an operand, the array would tie up outer trips.
                starts, place = self.names.fresh(Array(cell.scalar, 1), "starts"), (minus(self.counter, self.first),)
                copying = replace(loop, body=(Store(starts, place, cell),), any_order=True)
                copies.append(Assign(starts, Alloc((self.size,), of=starts.type)))
                copies += rename([copying], {loop.var: self.names.like(loop.var)})
                sums[cell] = replace(total, start=Load(starts, place))
        if not (results := self.take(list(sums.values()), copies)):
            return None
        return tuple(
            Assign(cell, result) if isinstance(cell, Var) else Store(cell.array, cell.index, result)
            for cell, result in zip(sums, results, strict=True)
        )

    def is_as_before_the_loop(self, array: Var, loop: For, earlier: Block) -> bool:
        """Whether each trip has its own elements, and this one has not yet written them."""
        aliases, touched, inside = self.transposer.aliases, accesses(loop.body), set(assigned(loop.body))
        if array in inside or array in aliases.changed_by(earlier) or aliases.ever_with(array) & set(touched):
            return False
        return own_slices(touched[array], loop.var, inside, self.ranges)

    def sums_of(self, loop: For, values: dict[Var, Expr]) -> dict[Var | Load, _Sum] | None:
        """Each starts from its own variable or element, as that is before the loop."""
        counts, inside = self.transposer.bounds.counts, Counter(assigned([loop]))
        read_outside = self.readers - _readers((loop,))
        carried = [var for var in inside if counts[var] > inside[var] or var in read_outside]
        first, stop = (self.ranges.normal(substitute(bound, values)) for bound in (loop.start, loop.stop))
        if abs(loop.step) != 1 or loop.var in carried or inside[loop.var] > 1 or may_fail(loop):
            return None
        step = self.names.like(loop.var)
        axis = Axis(step, minus(stop, first) if loop.step > 0 else minus(first, stop))
        # Inside, a variable that is carried stands for its value at the start of the trip.
        before = {var: self.names.like(var) for var in carried}
        self.changing |= set(before.values())
        known = {v: value for v, value in values.items() if v not in inside and not reads(value) & self.changing}
        known |= before
        known[loop.var] = plus(first, step) if loop.step > 0 else minus(first, step)
        nested: dict[Expr, _Sum] = {}
        ends: dict[Var | Load, Expr] = {}
        for stmt in loop.body:
            if isinstance(stmt, For) and (found := self.sums_of(stmt, known)):
                for cell, total in found.items():
                    result = self.names.fresh(cell.type)
                    self.changing.add(result)
                    nested[result] = replace(total, start=known.get(cell, cell) if isinstance(cell, Var) else cell)
                    if cell in ends:
                        return None
                    ends |= {cell: result} if isinstance(cell, Load) else {}
                    known |= {cell: result} if isinstance(cell, Var) else {}
            elif isinstance(stmt, Store) and not may_fail(stmt) and self.cell(stmt, known) not in ends:
                ends[self.cell(stmt, known)] = substitute(stmt.value, known)
            elif isinstance(stmt, Assign) and _is_number(stmt):
                _note(stmt, known)
            else:
                return None
        arrays = [cell.array for cell in ends if isinstance(cell, Load)]
        if any(step in variables(cell) for cell in ends) or any(len(self.family(a) & {*arrays}) > 1 for a in arrays):
            return None
        if len(set(arrays)) < len(arrays):
            return None
        sums: dict[Var | Load, _Sum] = {}
        for cell, end in (ends | {var: known.get(var, var) for var in carried}).items():
            old = before[cell] if isinstance(cell, Var) else cell
            if end in nested and nested[end].start == old:
                sums[cell] = replace(nested[end], axes=(axis, *nested[end].axes))
            elif isinstance(end, Map) and _is_addition(end) and old in end.args[: 1 + (end.op != "subtract")]:
                term = end.args[end.args[0] == old]
                term = make.apply("negative", term) if end.op == "subtract" else term
                sums[cell] = _Sum(old, (axis,), term, end.op != "unordered_add" and not self.is_vectorised)
            else:
                return None
        return sums

    def family(self, array: Var) -> set[Var]:
        return {array, *self.transposer.aliases.ever_with(array)}

    def take(self, sums: list[_Sum], first: Iterable[Stmt] = ()) -> list[Expr] | None:
        """Each one's value in the trip, unless one of them cannot be taken or would gain nothing."""
        arrays = [self.names.fresh(Array(total.term.scalar, 1), "sums") for total in sums]
        calls = [call for array, total in zip(arrays, sums, strict=True) if (call := self.call(array, total))]
        if len(calls) < len(sums):
            return None
        self.ahead += first
        for array, call in zip(arrays, calls, strict=True):
            self.ahead += [Assign(array, Alloc((self.size,), of=array.type)), Assign(self.names.fresh(FLOAT), call)]
        return [Load(array, (minus(self.counter, self.first),)) for array in arrays]

    def stays_in_the_cache(self, total: _Sum, lanes: int, depth: int) -> bool:
        """It is small, or windows overlap, or `add_in_blocks` will let several trips of the loop around share it."""
        loads = [part for part in subexpressions(total.term) if isinstance(part, Load)]
        own = {self.counter, *(axis.var for axis in total.axes)}
        moving = (variables(at) & own for load in loads for at in load.index if self.counter in variables(at))
        slides = all(len(counters) > 1 for counters in moving)
        operands = variables(total.start) | variables(total.term)
        return lanes * depth <= _FITS_THE_CACHE or slides or self.transposer.only_counter_moves(operands - own)

    def call(self, array: Var, total: _Sum) -> Call | None:
        counts, steps = [axis.extent for axis in total.axes], [axis.var for axis in total.axes]
        lanes, depth = estimate(self.count, self.ranges), math.prod(estimate(count, self.ranges) for count in counts)
        if (
            lanes < _LEAST_LANES
            or depth < (_FEW_SWEEPS if self.is_vectorised else 2)
            or lanes * depth * self.transposer.repeats() < _LEAST_TERMS
        ):
            return None
        if not (total.is_serial or depth <= FEW_STREAMS or self.stays_in_the_cache(total, lanes, depth)):
            return None
        moving = {self.counter, *steps, *self.changing}
        if any(variables(count) & moving or reads(count) or _fails(count) for count in counts):
            return None
        if variables(total.term) & self.changing or self.counter not in variables(total.term):
            return None
        lane = self.names.fresh(INT, "lane")
        in_lane = {self.counter: plus(self.first, lane)}

        def placed(load: Load) -> Load | None:
            """To fetch each lane's element by itself pays only if the sum would not vectorise otherwise."""
            found = self.transposer.along(load, lane, lanes * depth) if lane in variables(load) else load
            return found or (load if total.is_serial or variables(load).isdisjoint(steps) else None)

        text = _Text({lane: "lane", **dict(zip(steps, step_names(len(steps)), strict=True))}, placed)
        try:
            start, term = (text.of(substitute(e, in_lane)) for e in (total.start, total.term))
        except _NoVectorForm:
            return None
        counts = [self.size, *(linear(count).expr() for count in counts)]
        counts += [longest_run(total.pairwise)] if total.pairwise else []
        named = {name: value for value, name in text.operands.items()}
        return AbreastCall(PAIRWISE if total.pairwise else IN_TURN, array, start, term, tuple(counts), named).written()


def _fails(expr: Expr) -> bool:
    return any(isinstance(part, Map) and PRIMITIVES[part.op].fails for part in subexpressions(expr))


def _is_number(stmt: Assign) -> bool:
    return not (is_memory(stmt.target) or isinstance(stmt.value, Call) or may_fail(stmt))


def _note(stmt: Stmt, values: dict[Var, Expr]) -> None:
    value = substitute(stmt.value, values) if isinstance(stmt, Assign) and _is_number(stmt) else None
    for var in assigned([stmt]):
        values.pop(var, None)
        if value and len(subexpressions(value)) <= _MOST_NODES:
            values[var] = value


class _NoVectorForm(Exception):
    pass


class _Text:
    """Writes expressions as the runtime reads them, and collects their operands."""

    def __init__(self, counters: dict[Var, str], placed: Callable[[Load], Load | None]) -> None:
        self.counters, self.placed = counters, placed
        self.operands: dict[Expr, str] = {}

    def of(self, expr: Expr) -> str:
        if len(subexpressions(expr)) > _MOST_NODES or _fails(expr):
            raise _NoVectorForm
        return ast.unparse(ast.parse(self.number(expr)))

    def operand(self, expr: Expr) -> str:
        stem = expr.stem if isinstance(expr, Var) else ""
        if not (stem.isascii() and operand_names(stem, "")) or keyword.iskeyword(stem):
            stem = "at" if expr.type == INT else "value"
        names = (f"{stem}{at}" if at > 1 else stem for at in itertools.count(1))
        return self.operands.setdefault(expr, next(name for name in names if name not in self.operands.values()))

    def is_fixed(self, expr: Expr) -> bool:
        return (
            variables(expr).isdisjoint(self.counters)
            and not reads(expr)
            and not any(map(_is_fold, subexpressions(expr)))
        )

    def number(self, expr: Expr) -> str:
        match expr:
            case Const(value) if expr.type == FLOAT and math.isfinite(value):
                return f"({value!r})"
            case Map("cast", (Load() as load,)) if expr.type == FLOAT and load.scalar.is_integer:
                return f"np.float64({self.element(load)})"
            case _ if not expr.scalar.is_float:
                raise _NoVectorForm
            case _ if self.is_fixed(expr):
                return self.operand(expr)
            case Load():
                return self.element(expr)
            case Map("cast", (whole,)) if (expr.type, whole.type) == (FLOAT, INT):
                return f"np.double({self.index(whole)})"
            case Map("cast", (narrow,)) if expr.type == FLOAT:
                return f"np.float64({self.number(narrow)})"
            case Map(op, args) if op in _OPERATIONS:
                return f"({PRIMITIVES[op].source.format(*map(self.number, args))})"
        raise _NoVectorForm

    def element(self, load: Load) -> str:
        if not isinstance(load.array.type, Array) or not (found := self.placed(load)):
            raise _NoVectorForm
        return f"{self.operand(found.array)}[{', '.join(map(self.index, found.index))}]"

    def index(self, at: Expr) -> str:
        """The lane comes first, by which the runtime knows neighbours."""
        form = linear(at)
        moving = {counter: form.terms[counter] for counter in self.counters if counter in form.terms}
        rest = Linear({atom: factor for atom, factor in form.terms.items() if atom not in moving}, form.constant).expr()
        if not self.is_fixed(rest):
            raise _NoVectorForm
        parts = [f"{factor} * {self.counters[counter]}" for counter, factor in moving.items()]
        parts += [str(rest.value) if isinstance(rest, Const) else self.operand(rest)] * (rest != make.ZERO or not parts)
        return re.sub(r"\b1 \* ", "", " + ".join(parts)).replace("+ -", "- ")
