"""Guesses how long a trip takes by itself, and as one of several lanes."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from speedwell.compiler.analysis.effects import breaks_out, influenced, is_memory
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.loops import private_arrays
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import elements, trips
from speedwell.compiler.ir.linear import linear
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Expr,
    For,
    If,
    Load,
    Map,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import BOOL
from speedwell.compiler.ir.walk import (
    assigned,
    blocks,
    children,
    expressions,
    statements,
    subexpressions,
    variables,
)
from speedwell.compiler.kernels.passes.vectorising import is_a_call, vectorises

NARROW, WIDE = 8, 16
_MOST_OWN = 1 << 20
"""Elements in the arrays of one trip."""

# What an addition, or an access to memory, takes for one trip, roughly in cycles.
_WAITING, _CALLING, _FLOWING, _IN_A_VECTOR = 2.5, 0.5, 0.4, 0.13
_GATHER, _MISPREDICTION, _RARE_CALL = 1.3, 2.0, 5.0
_IDLING = 1.4
"""How much longer a loop takes for waiting until its last lane has left."""


@dataclass
class Timing:
    """Guesses how long one trip of a loop takes."""

    loop: For
    ranges: Ranges
    liveness: Liveness

    @cached_property
    def own_arrays(self) -> set[Var]:
        return private_arrays(self.loop.body)

    @cached_property
    def varying(self) -> set[Var]:
        """Counters are left out, since the lanes of a loop mostly start together."""
        counters = {stmt.var for stmt in statements(self.loop.body) if isinstance(stmt, For)}
        return influenced([self.loop.var, *self.own_arrays], self.loop.body) - counters

    @cached_property
    def operations(self) -> int:
        return len({expr for expr in expressions(self.loop.body) if isinstance(expr, Map) and self.varies(expr)})

    @cached_property
    def gathers(self) -> bool:
        inner = (stmt for stmt in self.loop.body if isinstance(stmt, For | While))
        return any(self.is_scattered(each) for stmt in statements(inner) for each in _accesses(stmt))

    @cached_property
    def has_steady_arrays(self) -> bool:
        """Each trip makes its own, all of one size, and so small that one for each lane does no harm."""
        made = [stmt for stmt in statements(self.loop.body) if isinstance(stmt, Assign) and is_memory(stmt.target)]
        sizes = {var for stmt in made for var in variables(stmt) if not is_memory(var)}
        differing = influenced([self.loop.var], self.loop.body)
        loaded = any(isinstance(part, Load) for stmt in made for part in subexpressions(stmt))
        size = sum(elements(stmt.value, self.ranges) for stmt in made if isinstance(stmt.value, Alloc))
        return set(assigned(made)) <= self.own_arrays and not loaded and not sizes & differing and size <= _MOST_OWN

    def varies(self, node: Expr | Stmt) -> bool:
        return not self.varying.isdisjoint(variables(node))

    def is_scattered(self, access: Load | Store) -> bool:
        if not any(map(self.varies, access.index)):
            return False
        *row, last = access.index
        moving = {term: factor for term, factor in linear(last).terms.items() if self.varies(term)}
        is_run = moving == {self.loop.var: 1} and not any(map(self.varies, row)) and access.array not in self.own_arrays
        return not is_run or access.array.scalar.is_complex

    def time_in_calls(self, operation: Map, is_alone: bool) -> float:
        """Beyond its `_work_of`. A small power needs a call at times, and LLVM gets a sine and a cosine from one."""
        if not is_a_call(operation):
            return _RARE_CALL * (operation.op == "math.pow")
        other = operation.op.replace("sin", "cos") if "sin" in operation.op else operation.op.replace("cos", "sin")
        is_shared = is_alone and other != operation.op and replace(operation, op=other) in expressions(self.loop.body)
        return 0 if is_shared else _work_of(operation) * _CALLING + (not is_alone)

    def alone(self, block: Block, pace: float = _FLOWING) -> float:
        """As it is. `pace` is the time of an addition that need not wait for another."""
        total = 0.0
        for stmt in block:
            total += sum(_work_of(each) * pace + self.time_in_calls(each, True) for each in _operations(stmt))
            total += pace * len(_accesses(stmt))
            if isinstance(stmt, If):
                total += _MISPREDICTION * (self.varies(stmt) and not breaks_out([stmt]))
                total += self.alone(stmt.then + stmt.otherwise, pace)
            elif isinstance(stmt, For | While):
                count = trips(stmt, self.ranges)
                is_vectorised = vectorises(stmt) and count >= NARROW
                flowing = self.alone(stmt.body, _IN_A_VECTOR if is_vectorised else _FLOWING)
                total += count * (flowing if is_vectorised else max(flowing, self.longest_chain(stmt)))
        return total

    def longest_chain(self, loop: For | While) -> float:
        """Of operations that wait for each other, from one trip to the next."""
        stored = {stmt.array for stmt in statements(loop.body) if isinstance(stmt, Store)}
        carried = set(assigned(loop.body)) & self.liveness.between_trips(loop)
        if not (isinstance(loop, For) and loop.any_order):
            carried |= stored
        ready: dict[Expr, float] = dict.fromkeys(carried, 0.0)

        def time_of(expr: Expr) -> float:
            before = max(map(time_of, children(expr)), default=ready.get(expr, -inf))
            if isinstance(expr, Map):
                return before + _work_of(expr) * (_WAITING if expr.args[-1].scalar.is_inexact else 1)
            return before + _WAITING * isinstance(expr, Load)

        def latest_in(block: Block, decided: float) -> float:
            """`decided` is when it is known that the block runs."""
            latest = 0.0
            for stmt in block:
                if isinstance(stmt, Assign):
                    ready[stmt.target] = max(time_of(stmt.value), decided)
                    latest = max(latest, ready[stmt.target] if stmt.target in carried else 0)
                elif isinstance(stmt, Store) and stmt.array in carried:
                    latest = max(latest, time_of(stmt.value))
                is_choice = isinstance(stmt, If) and not breaks_out([stmt])
                start = max(decided, time_of(children(stmt)[0])) if is_choice else decided
                latest = max([latest, *(latest_in(inner, start) for inner in blocks(stmt))])
            return latest

        return latest_in(loop.body, -inf)

    def in_lanes(self, block: Block, idling: float = 1.0) -> float:
        total = 0.0
        for stmt in block:
            for each in _operations(stmt):
                uses_masks = (each.type == BOOL or each.op == "select") + 4 * PRIMITIVES[each.op].fails
                if not self.varies(each):
                    total += (_work_of(each) * _FLOWING + self.time_in_calls(each, True)) / NARROW
                else:
                    pace = _FLOWING if is_a_call(each) else _IN_A_VECTOR * idling
                    total += (_work_of(each) + uses_masks) * pace + self.time_in_calls(each, False)
            total += sum(_GATHER if self.is_scattered(each) else _IN_A_VECTOR for each in _accesses(stmt)) * idling
            if isinstance(stmt, If):
                total += self.in_lanes(stmt.then + stmt.otherwise, idling)
            elif isinstance(stmt, For | While):
                is_uneven = self.varies(stmt) or any(breaks_out([each]) and self.varies(each) for each in stmt.body)
                total += trips(stmt, self.ranges) * self.in_lanes(stmt.body, idling * _IDLING**is_uneven)
        return total


def _operations(stmt: Stmt) -> list[Map]:
    return [expr for expr in dict.fromkeys(subexpressions(stmt)) if isinstance(expr, Map)]


def _accesses(stmt: Stmt) -> list[Load | Store]:
    return [node for node in dict.fromkeys((stmt, *subexpressions(stmt))) if isinstance(node, Load | Store)]


def _work_of(operation: Map) -> int:
    """In additions."""
    if operation.op in ("math.pow", "floor_divide", "remainder") and not is_a_call(operation):
        return 6 if operation.op == "math.pow" else 1
    if operation.op == "absolute" and is_a_call(operation):
        return PRIMITIVES["hypot"].cost
    return PRIMITIVES[operation.op].cost * (3 if operation.scalar.is_complex else 1)
