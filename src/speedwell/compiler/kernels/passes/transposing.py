"""Copies an array once with its axes in another order, so that a loop finds its elements side by side.

Example: `transpose_operands`, given p=np.random.rand(200, 2)

    near = np.zeros((len(p), len(p)))
    for i in range(len(p)):
        for j in range(len(p)):
            near[i, j] = (p[i, 0] - p[j, 0]) / (p[i, 1] + p[j, 1])
    return near

Result:

          for j in range(0, p.shape[0], 1) in any order:
              near[i, j] = 0.0
    + p_turned = alloc(p.shape[1], p.shape[0])
    + for k in range(0, p.shape[0], 1) in any order:
    +     for k2 in range(0, p.shape[1], 1) in any order:
    +         p_turned[k2, k] = p[k, k2]
      for i2 in range(0, p.shape[0], 1) in any order:
          for j2 in range(0, p.shape[0], 1) in any order:
              t1 = p[i2, 0]
    -         t2 = p[j2, 0]
    +         t2 = p_turned[0, j2]
              t3 = subtract(t1, t2)
              t4 = p[i2, 1]
    -         t5 = p[j2, 1]
    +         t5 = p_turned[1, j2]
              t6 = add(t4, t5)
              t7 = divide(t3, t6)
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from math import prod

from speedwell.compiler.analysis.bounds import Bounds
from speedwell.compiler.analysis.effects import Aliases, breaks_out, may_fail
from speedwell.compiler.analysis.sizes import estimate, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import linear
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Call,
    Expr,
    For,
    Load,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    expressions,
    map_blocks,
    map_children,
    map_expressions,
    statements,
    substitute,
    variables,
)

_LEAST_READS, _LEAST_TRIPS = 8, 16
"""How often each element has to be read, and how long the loop has to be."""


@dataclass
class _Loop:
    counter: Var | None
    changed: set[Var]
    trips: int
    before: list[Stmt] = field(default_factory=list)
    copies: dict[tuple[Var, int], Var] = field(default_factory=dict)


class Transposer:
    """Walks a program from the outside in, and makes the copies that are asked of it on the way."""

    def __init__(self, program: Program) -> None:
        self.bounds, self.names, self.aliases = Bounds(program), Names(program), Aliases(program.body)
        self.ranges = self.bounds.ranges
        self._around: list[_Loop] = []

    def walk(self, block: Block, change: Callable[[Stmt], Iterable[Stmt]]) -> Block:
        result: list[Stmt] = []
        for stmt in chain.from_iterable(map(change, block)):
            if not isinstance(stmt, For | While):
                result.append(map_blocks(stmt, lambda inner: self.walk(inner, change)))
                continue
            counter = stmt.var if isinstance(stmt, For) and stmt.step == 1 and not breaks_out(stmt.body) else None
            self._around.append(_Loop(counter, self.changes(stmt), trips(stmt, self.ranges)))
            with self.bounds.inside(stmt):
                stmt = replace(stmt, body=self.walk(stmt.body, change))
            result += [*self._around.pop().before, stmt]
        return tuple(result)

    def changes(self, stmt: Stmt) -> set[Var]:
        return self.aliases.changed_by([stmt]).union(assigned([stmt]))

    def repeats(self) -> int:
        """How often the statement in hand runs."""
        return prod(loop.trips for loop in self._around)

    def only_counter_moves(self, operands: set[Var]) -> bool:
        """Whether, of these, the innermost loop changes its own counter and nothing else."""
        return any(operands & loop.changed == {loop.counter} for loop in self._around[-1:])

    def along(self, load: Load, counter: Var, reads: int) -> Load | None:
        """The same element, from an array in which the counter's next one is its neighbour.

        The statement in hand makes so many `reads`. A copy that ends up unused is dead code.
        """
        array, moving = load.array, [axis for axis, at in enumerate(load.index) if counter in variables(at)]
        if not isinstance(array.type, Array) or len(moving) != 1:
            return None
        [axis], rest = moving, linear(load.index[moving[0]]) - linear(counter)
        if counter in variables(rest.expr()):
            return None
        if axis == array.type.rank - 1 and array.type.contiguous:
            return load
        loops = [loop for loop in self._around if array not in loop.changed]
        size = prod(estimate(extent, self.ranges) for extent in self.bounds.shape(array))
        if not loops or reads * prod(loop.trips for loop in loops) < _LEAST_READS * size:
            return None
        order = [*(other for other in range(array.type.rank) if other != axis), axis]
        if (array, axis) not in loops[0].copies:
            loops[0].copies[array, axis] = self._copy(array, order, loops[0].before)
        return Load(loops[0].copies[array, axis], tuple(load.index[each] for each in order))

    def _copy(self, array: Var, order: list[int], into: list[Stmt]) -> Var:
        copy = self.names.fresh(Array(array.scalar, len(order)), f"{array.stem or 'values'}_turned")
        shape, index = self.bounds.shape(array), [self.names.fresh(INT, "k") for _ in order]
        nest: Stmt = Store(copy, tuple(index[axis] for axis in order), Load(array, tuple(index)))
        for counter, extent in reversed(list(zip(index, shape, strict=True))):
            nest = For(counter, make.ZERO, extent, 1, (nest,), any_order=True)
        into += [Assign(copy, Alloc(tuple(shape[axis] for axis in order), of=copy.type)), nest]
        return copy


def transpose_operands(program: Program) -> Program:
    """For the innermost loops that can vectorise."""
    transposer = Transposer(program)

    def turned(stmt: Stmt) -> Block:
        if not (isinstance(stmt, For) and stmt.step == 1 and _vectorises(stmt)):
            return (stmt,)
        count, changed = trips(stmt, transposer.ranges), transposer.changes(stmt)
        offsets = {s.target: s.value for s in stmt.body if isinstance(s, Assign) and _is_offset(s, transposer.bounds)}
        loads = [expr for expr in dict.fromkeys(expressions(stmt.body)) if isinstance(expr, Load)]

        def read(expr: Expr) -> Expr:
            if not isinstance(expr, Load) or expr.array in changed:
                return map_children(expr, read)
            load = Load(expr.array, tuple(substitute(at, offsets) for at in expr.index))
            reads = count * sum(other.array == expr.array for other in loads)
            found = variables(load) & changed == {stmt.var} and transposer.along(load, stmt.var, reads)
            return found if found and found != load else expr

        return (replace(stmt, body=map_expressions(stmt.body, read)) if count >= _LEAST_TRIPS else stmt,)

    return replace(program, body=transposer.walk(program.body, turned))


def _is_offset(step: Assign, bounds: Bounds) -> bool:
    is_sum = isinstance(step.value, Map) and step.value.op == "add" and step.value.type == INT
    return is_sum and bounds.is_settled(step.target) and bounds.is_settled(step.value)


def _vectorises(loop: For) -> bool:
    operations = [expr.op for expr in expressions(loop.body) if isinstance(expr, Map)]
    is_plain = not any(isinstance(stmt, For | While) or may_fail(stmt) for stmt in statements(loop.body))
    has_calls = any(isinstance(expr, Call) for expr in expressions(loop.body))
    has_calls |= any(PRIMITIVES[op].cost >= 20 and not op.startswith("vector.") for op in operations)
    return is_plain and not has_calls and (loop.any_order or "unordered_add" in operations)
