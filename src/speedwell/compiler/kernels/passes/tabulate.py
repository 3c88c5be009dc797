"""Computes once, into a table, what an inner loop would compute again on every trip of the loops around it.

Example: `tabulate`, given a=np.random.rand(9, 20)

    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            a[i, k] = math.cos(k)

Result:

    + cos_table = alloc(maximum(a.shape[1], 0))
    + for k in range(0, a.shape[1], 1):
    +     t1 = math.cos(float64(k))
    +     cos_table[k] = t1
      for i in range(0, a.shape[0], 1):
          for k2 in range(0, a.shape[1], 1):
    -         t2 = math.cos(float64(k2))
    +         t2 = cos_table[k2]
              check isfinite(t2)
              a[i, k2] = t2
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.sizes import cost, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Expr, For, If, Load, Map, Program, Stmt, Store, Var, While
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, rename, variables
from speedwell.compiler.kernels.passes.hoist import is_pure

_LEAST_COST, _LARGEST_TABLE = 20, 100_000


def tabulate(program: Program) -> Program:
    ranges, names, counts = ranges_of(program), Names(program), Counter(assigned(program.body))

    def steps_of(block: Block, known: set[Var]) -> list[Assign]:
        """The assignments that need only what is `known`, which they add to. They are safe to run in any case."""
        found: list[Assign] = []
        for stmt in block:
            if isinstance(stmt, If):
                found += steps_of(stmt.then + stmt.otherwise, known)
            elif isinstance(stmt, Assign) and counts[stmt.target] == 1 and variables(stmt) <= known:
                if is_pure(stmt):
                    found.append(stmt)
                    known.add(stmt.target)
        return found

    def with_tables(loop: For, fixed: set[Var], before: list[Stmt]) -> For:
        steps = steps_of(loop.body, fixed | {loop.var})
        costly = [step for step in steps if cost(step, ranges) >= _LEAST_COST]
        if not costly:
            return loop
        place, length = minus(loop.var, loop.start), make.apply("maximum", minus(loop.stop, loop.start), 0)
        tables = {step.target: names.fresh(Array(step.target.scalar, 1), f"{_subject(step)}_table") for step in costly}
        filling = replace(loop, body=(*steps, *(Store(table, (place,), var) for var, table in tables.items())))
        before += [Assign(table, Alloc((length,), of=table.type)) for table in tables.values()]
        before += rename([filling], {var: names.like(var) for var in assigned([filling])})
        looked_up: dict[Var, Expr] = {var: Load(table, (place,)) for var, table in tables.items()}

        def reading(stmt: Stmt) -> Stmt:
            if isinstance(stmt, Assign) and stmt.target in looked_up:
                return Assign(stmt.target, looked_up[stmt.target])
            return map_blocks(stmt, lambda inner: map(reading, inner))

        return replace(loop, body=tuple(map(reading, loop.body)))

    def inside(stmt: Stmt, fixed: set[Var], before: list[Stmt]) -> Stmt:
        if (
            isinstance(stmt, For)
            and stmt.step == 1
            and variables(stmt) <= fixed
            and trips(stmt, ranges) <= _LARGEST_TABLE
        ):
            stmt = with_tables(stmt, fixed, before)
        return map_blocks(stmt, lambda block: (inside(inner, fixed, before) for inner in block))

    body: list[Stmt] = []
    fixed = set(program.inputs)
    for stmt in program.body:
        if isinstance(stmt, For | While):
            early: list[Stmt] = []
            stmt = map_blocks(stmt, lambda block: (inside(inner, fixed, early) for inner in block))  # noqa: B023
            body += early
        body.append(stmt)
        fixed |= {stmt.target} if isinstance(stmt, Assign) and counts[stmt.target] == 1 else set()
    return replace(program, body=tuple(body))


def _subject(step: Assign) -> str:
    return step.target.stem or (step.value.op.rpartition(".")[2] if isinstance(step.value, Map) else "value")
