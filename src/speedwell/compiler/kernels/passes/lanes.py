"""Runs the trips of an independent loop side by side in vector registers, where LLVM could not vectorise it.

That is a loop with a sequential one inside, or with checks, or with a sine, a cosine or a power. The pass only marks
it, and `runtime/kernels/lane_shorthand.py` does the rest.

Example: `run_in_lanes`, given a=np.random.rand(200)

    for i in range(len(a)):
        x = a[i]
        while x < 50:
            x = x * x + 0.3
        a[i] = x

Result:

    - for i in range(0, a.shape[0], 1) on 1 threads:
    + for i in range(0, a.shape[0], 1) on 1 threads in 16 lanes:
          x = a[i]
          x2 = x
"""

from dataclasses import replace
from functools import cached_property
from math import ceil

from speedwell.compiler.analysis.decisions import Flow
from speedwell.compiler.analysis.effects import Aliases, is_memory
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.loops import is_independent
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import cost, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Break,
    Check,
    Const,
    Dim,
    Expr,
    For,
    If,
    Load,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import FLOAT, Array
from speedwell.compiler.ir.walk import (
    map_blocks,
    map_children,
    map_expressions,
    statements,
    subexpressions,
)
from speedwell.compiler.kernels.passes.lane_timing import NARROW, WIDE, Timing
from speedwell.compiler.kernels.passes.vectorising import is_a_call, vectorises

_LEAST_GAIN, _LEAST_WORK, _LEAST_TRIP = 1.75, 20_000, 16
_SMALL_BODY, _LARGEST_BODY = 120, 1200
"""In operations. A larger one than the first is kept busy by few lanes. The second takes seconds to compile."""


def run_in_lanes(program: Program, may_round: bool = True) -> Program:
    """With `may_round`, a function becomes one that vectorises wherever its value reaches no decision."""
    facts = _Facts(program)

    def in_lanes(loop: For) -> For | None:
        if loop.step != 1 or not all(map(_can_be_spelled, statements(loop.body))) or not facts.is_worth_a_look(loop):
            return None
        body = map_expressions(loop.body, facts.vectorised) if may_round else loop.body
        before, after = (Timing(each, facts.ranges, facts.liveness) for each in (loop, replace(loop, body=body)))
        count, is_small = trips(loop, facts.ranges), after.operations <= _SMALL_BODY
        width = WIDE if is_small and count >= 4 * WIDE and not after.gathers else NARROW
        gain = before.alone(loop.body) / max(after.in_lanes(body), 1) * count / (ceil(count / width) * width)
        suits = gain >= _LEAST_GAIN and after.operations <= _LARGEST_BODY and after.has_steady_arrays
        return replace(loop, body=body, lanes=width) if suits and facts.is_independent(loop) else None

    def marked(stmt: Stmt, is_apart: bool) -> Stmt:
        is_apart |= isinstance(stmt, For) and stmt.threads is not None
        inside = map_blocks(stmt, lambda block: (marked(each, is_apart) for each in block))
        if isinstance(stmt, For) and inside == stmt and (loop := in_lanes(stmt)):
            # Nothing is logged for undoing within a loop that is compiled apart.
            return loop if is_apart else replace(loop, threads=make.ONE)
        return inside

    return replace(program, body=tuple(marked(stmt, False) for stmt in program.body))


def _can_be_spelled(stmt: Stmt) -> bool:
    match stmt:
        case Assign(Var(of=Array()), Alloc() | Var()):
            return True
        case For(threads=None) | While() | If() | Check() | Break() | Assign() | Store(Var(of=Array())):
            return all(map(_is_plain, subexpressions(stmt))) and not (
                isinstance(stmt, Assign) and is_memory(stmt.target)
            )
    return False


def _is_plain(expr: Expr) -> bool:
    if isinstance(expr, Map):
        return expr.op != "pick"
    return isinstance(expr, Const | Var | Dim) or (isinstance(expr, Load) and isinstance(expr.array.type, Array))


class _Facts:
    """Most programs have no loop that needs them all."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def ranges(self) -> Ranges:
        return ranges_of(self.program)

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.program.body)

    @cached_property
    def deciding(self) -> set[Expr]:
        return Flow(self.program).deciding({})

    def is_independent(self, loop: For) -> bool:
        return is_independent(loop, Aliases(self.program.body), self.liveness, self.ranges)

    def is_worth_a_look(self, loop: For) -> bool:
        count, work = trips(loop, self.ranges), cost(loop, self.ranges)
        is_called_often = count >= WIDE and not any(loop is stmt for stmt in self.program.body)
        is_long = count > 1 and (work >= _LEAST_WORK or is_called_often) and work >= _LEAST_TRIP * count
        return is_long and loop.any_order and not vectorises(loop)

    def vectorised(self, expr: Expr) -> Expr:
        changed = map_children(expr, self.vectorised)
        if not isinstance(changed, Map) or not expr.scalar.is_float:
            return changed
        name = "power" if changed.op == "math.pow" else changed.op.removeprefix("math.")
        if (other := f"vector.{name}") not in PRIMITIVES or not is_a_call(changed) or expr in self.deciding:
            return changed
        return make.cast(make.apply(other, *(make.cast(arg, FLOAT) for arg in changed.args)), expr.scalar)
