"""Vectorises the costly part of a sequential loop by computing it ahead, for a strip of trips at a time.

Every operation gets the same operands as before, and those that depend on each other keep their order.

Example: `compute_ahead`, given a=np.random.rand(200)

    level = a[0]
    for j in range(len(a)):
        level = level / 2 + np.exp(a[j])
    return level

Result:

      level = a[0]
      level2 = level
    - for j in range(0, a.shape[0], 1):
    -     t1 = divide(level2, 2.0)
    -     t2 = a[j]
    -     t3 = exp(t2)
    -     level3 = add(t1, t3)
    -     level2 = level3
    + value_ahead = alloc(128)
    + for strip in range(0, a.shape[0], 128):
    +     for offset in range(0, minimum(subtract(a.shape[0], strip), 128), 1) in any order:
    +         j2 = add(offset, strip)
    +         t4 = a[j2]
    +         t5 = exp(t4)
    +         value_ahead[offset] = t5
    +     for offset2 in range(0, minimum(subtract(a.shape[0], strip), 128), 1):
    +         j = add(offset2, strip)
    +         t2 = a[j]
    +         t3 = value_ahead[offset2]
    +         t1 = divide(level2, 2.0)
    +         level3 = add(t1, t3)
    +         level2 = level3
      return level2
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases, breaks_out, is_host, is_memory, may_fail, reads
from speedwell.compiler.analysis.sizes import cost, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Call, For, Load, Map, Program, Stmt, Store, Var, While
from speedwell.compiler.ir.primitives import BRANCH_FREE, PRIMITIVES
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, rename, statements, subexpressions, variables

STRIP = 128
_LEAST_TRIPS, _LEAST_COST = 48, 14


def compute_ahead(program: Program) -> Program:
    aliases, ranges, names = Aliases(program.body), ranges_of(program), Names(program)
    counts = Counter(assigned(program.body))

    def early_part(loop: For) -> list[Assign]:
        """The assignments that need nothing from an earlier trip, and that are safe on a trip that never comes."""
        waiting, written = set(assigned(loop.body)), aliases.changed_by(loop.body)
        early, unchecked = [], True
        for stmt in loop.body:
            if isinstance(stmt, Assign) and counts[stmt.target] == 1 and _vectorises(stmt):
                if not variables(stmt) & waiting and not reads(stmt) & written and (unchecked or not reads(stmt)):
                    early.append(stmt)
                    waiting.remove(stmt.target)
            unchecked &= not any(map(may_fail, statements([stmt])))
        return early

    def in_strips(loop: For) -> Block:
        early = early_part(loop)
        late = tuple(stmt for stmt in loop.body if stmt not in early)
        needed = {var for stmt in statements(late) for var in variables(stmt)}
        # What is cheaper to compute again than to store stays in both loops.
        again = [stmt for stmt in early if variables(stmt).isdisjoint(assigned(early)) and cost(stmt, ranges) <= 1]
        passed = [stmt.target for stmt in early if stmt.target in needed and stmt not in again]
        if not passed or sum(cost(stmt, ranges) for stmt in early) < _LEAST_COST + 2 * len(passed):
            return (loop,)
        strip, offset = names.fresh(INT, "strip"), names.fresh(INT, "offset")
        scratch = {var: names.fresh(Array(var.scalar, 1), f"{var.stem or 'value'}_ahead") for var in passed}
        position = Assign(loop.var, plus(strip, offset))
        ahead = (position, *early, *(Store(array, (offset,), var) for var, array in scratch.items()))
        behind = (position, *again, *(Assign(var, Load(array, (offset,))) for var, array in scratch.items()), *late)
        length = make.apply("minimum", minus(loop.stop, strip), STRIP)
        first = For(offset, make.ZERO, length, 1, ahead, any_order=True)
        own: dict[Var, Var] = {var: names.like(var) for var in assigned([first])}
        both = (*rename([first], own), For(offset, make.ZERO, length, 1, behind))
        buffers = (Assign(array, Alloc((make.const(STRIP),), of=array.type)) for array in scratch.values())
        return (*buffers, For(strip, loop.start, loop.stop, STRIP, both))

    def suits(loop: For) -> bool:
        inside = list(statements(loop.body))
        plain = not any(isinstance(stmt, For | While) or is_host(stmt) for stmt in inside) and not breaks_out(loop.body)
        steady = not variables(loop) & set(assigned(loop.body)) and not reads(loop)
        return plain and steady and not loop.any_order and loop.step == 1 and trips(loop, ranges) >= _LEAST_TRIPS

    def rewritten(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            result += in_strips(stmt) if isinstance(stmt, For) and suits(stmt) else [map_blocks(stmt, rewritten)]
        return tuple(result)

    return replace(program, body=rewritten(program.body))


def _vectorises(stmt: Assign) -> bool:
    operations = [expr.op.removeprefix("math.") for expr in subexpressions(stmt) if isinstance(expr, Map)]
    costly = [
        op for op in operations if op in PRIMITIVES and PRIMITIVES[op].cost > 6 and f"vector.{op}" not in BRANCH_FREE
    ]
    calls_library = costly or any(op not in PRIMITIVES for op in operations)
    return not (calls_library or is_memory(stmt.target) or isinstance(stmt.value, Call) or may_fail(stmt))
