"""Runs neighbouring sums in one loop. Each addition waits for the one before it, so two sums take the time of one.

Example: `interleave`, given a=np.random.rand(20)

    s = q = 0.0
    for i in range(len(a)):
        s += a[i]
    for j in range(len(a)):
        q += a[j] * a[j]
    return float(s / q)

Result:

      s = 0.0
    + q = 0.0
      for i in range(0, a.shape[0], 1):
          t1 = a[i]
          s2 = add(s, t1)
          s = s2
    - q = 0.0
    - for j in range(0, a.shape[0], 1):
    -     t2 = a[j]
    +     t2 = a[i]
          t3 = multiply(t2, t2)
          q2 = add(q, t3)
"""

from dataclasses import replace

from speedwell.compiler.analysis.effects import is_memory, may_fail
from speedwell.compiler.ir.nodes import Assign, Block, Call, For, Map, Program, Stmt, Var
from speedwell.compiler.ir.walk import assigned, expressions, map_blocks, rename, statements, variables

_BODY_LIMIT = 100


def interleave(program: Program) -> Program:
    return replace(program, body=_interleaved(program.body))


def _interleaved(block: Block) -> Block:
    result: list[Stmt] = []
    for stmt in (map_blocks(stmt, _interleaved) for stmt in block):
        place = len(result) - 1
        while isinstance(stmt, For) and place > 0 and _only_computes(result[place]):
            place -= 1
        if result and (joined := _joined(result[place], tuple(result[place + 1 :]), stmt)):
            result[place:] = joined
        else:
            result.append(stmt)
    return tuple(result)


def _only_computes(stmt: Stmt) -> bool:
    plain = isinstance(stmt, Assign) and not is_memory(stmt.target) and not isinstance(stmt.value, Call)
    return plain and not may_fail(stmt)


def _is_serial_sum(loop: For) -> bool:
    """One that is free to vectorise is better left alone."""
    operations = [expr for expr in expressions(loop.body) if isinstance(expr, Map)]
    carried = {var for at, stmt in enumerate(loop.body) for var in variables(stmt) & set(assigned(loop.body[at:]))}
    in_order = not loop.any_order and all(expr.op != "unordered_add" for expr in operations)
    return in_order and all(map(_only_computes, loop.body)) and any(var.scalar.is_inexact for var in carried)


def _clash(one: Block, other: Block) -> bool:
    def mentioned(block: Block) -> set[Var]:
        return {var for stmt in statements(block) for var in variables(stmt)}.union(assigned(block))

    return not (mentioned(one).isdisjoint(assigned(other)) and mentioned(other).isdisjoint(assigned(one)))


def _joined(first: Stmt, between: Block, second: Stmt) -> Block | None:
    if not (isinstance(second, For) and isinstance(first, For) and _is_serial_sum(first) and _is_serial_sum(second)):
        return None
    if (first.start, first.stop, first.step) != (second.start, second.stop, second.step):
        return None
    before: Block = ()
    after: Block = ()
    for stmt in between:
        before, after = (before, (*after, stmt)) if _clash((first, *after), (stmt,)) else ((*before, stmt), after)
    body = (*first.body, *rename(second.body, {second.var: first.var}))
    if _clash((first, *after), (second,)) or sum(1 for _ in expressions(body)) > _BODY_LIMIT:
        return None
    return (*before, replace(first, body=body), *after)
