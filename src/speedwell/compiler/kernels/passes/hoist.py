"""Moves arithmetic that is the same on every trip to before the loop.

Only what reads no memory and cannot fail moves, so it does no harm if the loop, or its branch, never runs.

Example: `hoist`, given a=np.random.rand(9), w=2.0

    for i in range(len(a)):
        a[i] = w * w

Result:

    + t1 = multiply(w, w)
      for i in range(0, a.shape[0], 1):
    -     t1 = multiply(w, w)
          a[i] = t1
      return
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import is_memory, may_fail, reads
from speedwell.compiler.ir.nodes import Assign, Block, Call, For, If, Program, Stmt, Var, While
from speedwell.compiler.ir.walk import assigned, map_blocks, variables


def hoist(program: Program) -> Program:
    counts = Counter(assigned(program.body))

    def without_invariants(block: Block, varying: set[Var], before: list[Stmt]) -> Block:
        kept: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, If):
                kept.append(map_blocks(stmt, lambda arm: without_invariants(arm, varying, before)))
            elif (
                isinstance(stmt, Assign)
                and counts[stmt.target] == 1
                and is_pure(stmt)
                and not variables(stmt) & varying
            ):
                before.append(stmt)
                varying.remove(stmt.target)
            else:
                kept.append(stmt)
        return tuple(kept)

    def hoisted(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in (map_blocks(stmt, hoisted) for stmt in block):
            if isinstance(stmt, For | While):
                stmt = replace(stmt, body=without_invariants(stmt.body, set(assigned([stmt])), result))
            result.append(stmt)
        return tuple(result)

    return replace(program, body=hoisted(program.body))


def is_pure(stmt: Assign) -> bool:
    """A scalar that depends on variables alone, and is safe to compute whether or not it is needed."""
    return not (is_memory(stmt.target) or isinstance(stmt.value, Call) or reads(stmt) or may_fail(stmt))
