"""Makes a kernel count its work, and let Python answer signals every few milliseconds.

A short loop stays as it is, and is charged beforehand. A long one is `polled`: if its trips are short it runs in
strips, with a poll after each, so that it still vectorises. Any other is charged at the end of each trip.

    for i in polled(range(n), work=4):
        total += i * x
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from speedwell.compiler.analysis.effects import breaks_out, may_fail
from speedwell.compiler.analysis.sizes import cost, estimate, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.callbacks import callback_of
from speedwell.compiler.ir.formulas import Applied, Method, Support
from speedwell.compiler.ir.linear import Linear, linear, minus, plus, product, single, times
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Break,
    Call,
    Const,
    Dim,
    Expr,
    For,
    If,
    Length,
    Load,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import INT, Array, List
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    children,
    expressions,
    map_blocks,
    statements,
    subexpressions,
    variables,
)
from speedwell.compiler.kernels.emit.wording import word
from speedwell.runtime.kernels.polls import POLL_WORK

POLLING = Var("POLLING", of=INT)

_SHORT = 50_000
"""Work, on the captured inputs, that would have to grow a thousandfold to keep a signal waiting."""
_SLIGHT = 500
"""Work that may be charged though it is skipped, without polls becoming frequent."""
_LIBRARY_CALL = 2000
_WORK_PER_ELEMENT = {
    "eliminate": 30, "extended": 1, "plus_gathered": 1, "select_rank": 10, "stable_order": 100, "true_positions": 1,
}  # fmt: skip
"""The support functions that go through the whole of an array."""


@dataclass(frozen=True)
class _Work:
    amount: Expr
    """At most, in terms of the variables before the code in question."""
    captured: int

    def __add__(self, other: "_Work") -> "_Work":
        return _Work(plus(self.amount, other.amount), self.captured + other.captured)


def with_polls(program: Program) -> Program:
    body = tuple(_Poller(program).outermost(program.body))
    if program.must_be_brief and POLLING in expressions(body):
        program = replace(program, prologue=(*program.prologue, f"{POLLING.name} = brief_polling()"))
    return replace(program, body=body, inputs=(*program.inputs, POLLING))


def _loops_in(block: Block) -> list[For | While]:
    return [stmt for stmt in statements(block) if isinstance(stmt, For | While) and not _runs_once(stmt)]


def _runs_once(loop: For | While) -> bool:
    """A `while` that stands for a block with an early exit."""

    def breaks(block: Block) -> bool:
        return any(isinstance(s, Break) or (isinstance(s, If) and all(map(breaks, blocks(s)))) for s in block[-1:])

    return isinstance(loop, While) and breaks(loop.body)


def _accesses(block: Block) -> list[Load | Store]:
    return [node for node in (*statements(block), *expressions(block)) if isinstance(node, Load | Store)]


def _fixed(amount: int) -> _Work:
    return _Work(make.const(amount), amount)


class _Poller:
    def __init__(self, program: Program) -> None:
        self.ranges, self.names = ranges_of(program), Names(program)
        self.known: dict[int, _Work | None] = {}

    def outermost(self, block: Block) -> Iterator[Stmt]:
        """Those of the kernel, or of a function that a library calls."""
        for stmt in block:
            if not isinstance(stmt, For | While) or _runs_once(stmt) or (isinstance(stmt, While) and callback_of(stmt)):
                yield map_blocks(stmt, self.outermost)
            elif self.short_work(stmt) and isinstance(stmt, For) and self.is_bounded(stmt):
                yield stmt
            else:
                yield from self.polled(stmt, is_outermost=True)

    def charged(self, block: Block) -> Iterator[Stmt]:
        """All but the straight-line code, which the trip around it is charged for."""
        for stmt in block:
            work = self.short_work(stmt) if blocks(stmt) else self.work_of(stmt)
            if work and isinstance(work.amount, Const) and not _loops_in((stmt,)):
                yield stmt
            elif work and (isinstance(stmt, For) or not blocks(stmt)):
                yield from (_word("count_work", work.amount), stmt)
            elif isinstance(stmt, While) and callback_of(stmt):
                yield _word("count_work", make.const(min(cost(stmt, self.ranges), POLL_WORK)))
                yield from self.outermost((stmt,))
            elif isinstance(stmt, For | While) and not _runs_once(stmt):
                yield from self.polled(stmt)
            else:
                yield map_blocks(stmt, self.charged)

    def polled(self, loop: For | While, is_outermost: bool = False) -> Iterator[Stmt]:
        if isinstance(loop, For) and not breaks_out(loop.body) and (trip := self.trip_work(loop)):
            inner = _loops_in(loop.body)
            is_long = loop.threads or is_outermost or not inner or self.is_foreseen(loop)
            is_sweep = loop.threads and any(isinstance(each, For) and self.is_bounded(each) for each in inner)
            if is_long and trip.captured < (POLL_WORK // 4 if is_sweep else _SHORT):
                yield replace(loop, body=(_word("polled", trip.amount), *loop.body))
                return
        own = sum(map(self.own_cost, statements(loop.body))) + 1
        body, ahead = self.without_steady_charges(tuple(self.charged(loop.body)), loop)
        is_search = not is_outermost and not _loops_in(loop.body) and own * trips(loop, self.ranges) < _SHORT
        each = plus(ahead, own)
        if is_search and isinstance(loop, While) and (index := self.walking_index(loop)):
            yield from (Assign(start := self.names.fresh(INT, "start"), index), replace(loop, body=body))
            yield _word("count_work", times(make.apply("absolute", minus(index, start)), each))
        elif is_search and isinstance(loop, For) and self.is_bounded(loop):
            yield replace(loop, body=(*body, _word("count_work", each)))
        elif isinstance(loop, For):
            yield replace(loop, body=(_word("polled", each), *body))
        else:
            yield replace(loop, body=(*body, _word("poll", each)))

    def without_steady_charges(self, block: Block, loop: For | While) -> tuple[Block, Expr]:
        """The charges that are the same on every trip can be added up, and made at its end."""
        amounts: list[Expr] = []

        def kept(inner: Block, limit: float) -> Iterator[Stmt]:
            for stmt in inner:
                match stmt:
                    case Assign(_, Call(Applied(Support("count_work")), (amount, _))) if self.stays(amount, loop):
                        is_taken = estimate(amount, self.ranges) < limit
                        amounts.extend([amount] * is_taken)
                        yield from [stmt] * (not is_taken)
                    case If():
                        yield map_blocks(stmt, partial(kept, limit=_SLIGHT))
                    case _:
                        yield stmt

        rest = tuple(kept(block, math.inf))
        return rest, plus(*amounts)

    def own_cost(self, stmt: Stmt) -> int:
        own = sum(cost(expr, self.ranges) for expr in children(stmt))
        return own + isinstance(stmt, Store) + 20 * (isinstance(stmt, Assign) and isinstance(stmt.target.type, Array))

    def short_work(self, stmt: Stmt) -> _Work | None:
        return work if (work := self.work_of(stmt)) and work.captured < _SHORT else None

    def work_of(self, stmt: Stmt) -> _Work | None:
        """None unless it is known before the statement runs."""
        if id(stmt) not in self.known:
            self.known[id(stmt)] = self.worked_out(stmt)
        return self.known[id(stmt)]

    def worked_out(self, stmt: Stmt) -> _Work | None:
        own = _fixed(self.own_cost(stmt))
        if isinstance(stmt, Assign) and isinstance(stmt.value, Call):
            extra = self.ranges.normal(_work_in(stmt.value))
            return own + _Work(extra, estimate(extra, self.ranges))
        if (isinstance(stmt, While) and not _runs_once(stmt)) or not (trip := self.trip_work(stmt)):
            return None
        if not isinstance(stmt, For):
            return own + trip if trip.captured < _SLIGHT or not _loops_in((stmt,)) else None
        length, captured = self.length(stmt), trips(stmt, self.ranges) * trip.captured
        if breaks_out(stmt.body):
            is_known = self.is_bounded(stmt) and captured < _SLIGHT
        else:
            is_known = self.is_foreseen(stmt) or self.is_bounded(stmt)
        return own + _Work(times(length, trip.amount), captured) if is_known else None

    def trip_work(self, stmt: Stmt) -> _Work | None:
        """Of the blocks in a statement, each run once."""
        total = _fixed(len(blocks(stmt)[:1]))
        for inner in (inner for block in blocks(stmt) for inner in block):
            if not (work := self.work_of(inner)) or not self.stays(work.amount, stmt):
                return None
            total += work
        return total

    def stays(self, expr: Expr, stmt: Stmt) -> bool:
        """Whether it can be evaluated before the statement, and is the same all through it."""
        if isinstance(expr, Const):
            return True
        reads_memory = any(isinstance(part, Load | Length) for part in subexpressions(expr))
        return not (reads_memory or may_fail(If(expr, ())) or variables(expr) & set(assigned([stmt])))

    def length(self, loop: For) -> Expr:
        span = self.ranges.normal(minus(loop.stop, loop.start) if loop.step > 0 else minus(loop.start, loop.stop))
        span = span if self.ranges.holds(make.at_most(0, span)) else make.apply("maximum", span, 0)
        return make.apply("floor_divide", plus(span, abs(loop.step) - 1), abs(loop.step))

    def is_foreseen(self, loop: For) -> bool:
        return self.ranges.sample(self.length(loop)) is not None

    def is_bounded(self, loop: For) -> bool:
        """Whether its length is fixed, or it is one pass over an array, such as NumPy makes without a poll too."""
        if not all(isinstance(inner, For) and self.is_fixed(inner) for inner in _loops_in(loop.body)):
            return False
        return self.is_fixed(loop) or self.is_index(loop.var, loop.body)

    def walking_index(self, loop: While) -> Var | None:
        """One that each trip moves by the same step, so that the loop ends with the array."""
        counts, values = Counter(assigned(loop.body)), dict[Var, Expr]()
        for stmt in loop.body:
            if isinstance(stmt, Assign) and stmt.target.type == INT and counts[stmt.target] == 1:
                values[stmt.target] = values.get(stmt.value, stmt.value) if isinstance(stmt.value, Var) else stmt.value
        steps = ((var, self.ranges.form(value) - single(var)) for var, value in values.items())
        moving = (var for var, step in steps if step.constant and not step.terms)
        return next((var for var in moving if self.is_index(var, loop.body)), None)

    def is_index(self, var: Var, block: Block) -> bool:
        indices = (at for access in _accesses(block) for at in access.index)
        unwrapped = (at.args[0] if isinstance(at, Map) and at.op == "wrap" else at for at in indices)
        return any(var in self.ranges.form(at).terms for at in unwrapped)

    def is_fixed(self, loop: For) -> bool:
        return self.ranges.holds(make.at_most(self.length(loop), 8)) or isinstance(self.length(loop), Const)


def _work_in(call: Call) -> Expr:
    arrays = [(arg, arg.type.rank) for arg in call.args if isinstance(arg, Var) and isinstance(arg.type, Array)]
    match call.callee, call.args:
        case Support("plus_runs"), (_, _, _, count, *_):
            return count
        case Support(name), _ if name in _WORK_PER_ELEMENT:
            sizes = (product(Dim(array, axis) for axis in range(rank)) for array, rank in arrays)
            return times(plus(*sizes), _WORK_PER_ELEMENT[name])
        case Support(name), _ if name.startswith("lapack_") and arrays:
            return times(product(Dim(arrays[0][0], axis) for axis in range(arrays[0][1])), 30)
        case Method(), (Var() as items, _, *_) if isinstance(items.type, List):
            return make.apply("floor_divide", Length(items), 8)
    return make.const(_LIBRARY_CALL if call.kind == "library" else 0)


def _word(name: str, work: Expr) -> Stmt:
    """Of `5 * rows + 80 * rows * columns`, the first term is not worth writing."""
    form = linear(work)
    factors = {part for term in form.terms if isinstance(term, Map) and term.op == "multiply" for part in term.args}
    if all(factor > 0 for factor in (*form.terms.values(), form.constant)):
        work = Linear({term: form.terms[term] for term in form.terms if term not in factors}, form.constant).expr()
    return word(name, work, hidden=(POLLING,))
