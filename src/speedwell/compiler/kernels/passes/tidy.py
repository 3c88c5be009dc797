"""Folds nameless temporaries back into the expressions that use them, so that a kernel reads like its source.

Example: `tidy`, given a=np.random.rand(9)

    for i in range(len(a)):
        a[i] = a[i] * 2 + 1

Result:

      for i in range(0, a.shape[0], 1) in any order:
    -     t1 = a[i]
    -     t2 = multiply(t1, 2.0)
    -     t3 = add(t2, 1.0)
    -     a[i] = t3
    +     a[i] = add(multiply(a[i], 2.0), 1.0)
      return
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import is_memory, reads, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Build,
    Call,
    Expr,
    If,
    Map,
    Program,
    Return,
    Stmt,
    Var,
)
from speedwell.compiler.ir.types import BOOL, Array, Scalar
from speedwell.compiler.ir.walk import (
    assigned,
    expressions,
    map_blocks,
    map_operands,
    statements,
    subexpressions,
    substitute,
    variables,
)
from speedwell.compiler.passes.dead_code import without_dead_code

_NODE_LIMIT = 45


def tidy(program: Program) -> Program:
    program = without_dead_code(program, overwritten_copies=True)
    counts = Counter(assigned(program.body))
    mentions = Counter(expr for expr in expressions(program.body) if isinstance(expr, Var))

    def tidied(block: Block) -> Block:
        result: list[Stmt] = []
        waiting: dict[Var, int] = {}
        """The temporaries that could still move down to here, by where they are."""
        moved: set[int] = set()
        for stmt in (_as_expression(map_blocks(stmt, tidied), counts) for stmt in block):
            for var in [var for var in waiting if var in variables(stmt)][::-1]:
                earlier = result[at := waiting.pop(var)]
                assert isinstance(earlier, Assign)
                if _fits(earlier.value, stmt):
                    stmt = map_operands(stmt, lambda expr: substitute(expr, {var: earlier.value}))  # noqa: B023
                    moved.add(at)
            changed, writing = set(assigned([stmt])), any(map(writes, statements([stmt])))
            waiting = {
                var: at
                for var, at in waiting.items()
                if not (variables(result[at]) & changed or (writing and reads(result[at])))
            }
            if isinstance(stmt, Assign) and counts[stmt.target] == mentions[stmt.target] == 1:
                if not stmt.target.stem and not is_memory(stmt.target) and not isinstance(stmt.value, Call):
                    waiting[stmt.target] = len(result)
            result.append(stmt)
        return tuple(stmt for at, stmt in enumerate(result) if at not in moved)

    body = tidied(program.body)
    # A flag may rule out a path on which a variable has no value, but neither Numba nor a call can know that.
    undefined = sorted(Liveness(body).at_start - set(program.inputs), key=lambda var: var.name)
    return replace(program, body=(*(Assign(var, _nothing(var)) for var in undefined), *body))


def _as_expression(stmt: Stmt, counts: Counter[Var]) -> Stmt:
    """Turns `if a: t = b else: t = False` back into `t = a and b`."""
    match stmt:
        case If(condition, (Assign(target, then),), (Assign(other, otherwise),)) if target == other:
            if target.type == BOOL and not any(isinstance(value, Call) for value in (then, otherwise)):
                counts[target] -= 1
                return Assign(target, make.select(condition, then, otherwise))
    return stmt


def _nothing(var: Var) -> Expr:
    if isinstance(var.type, Scalar):
        return make.const(0, var.type)
    return Alloc((make.ZERO,) * var.type.rank if isinstance(var.type, Array) else (), of=var.type)


def _fits(value: Expr, stmt: Stmt) -> bool:
    if isinstance(stmt, Return) or (isinstance(stmt, Assign) and isinstance(stmt.value, Build | Call)):
        return False
    parts = list(subexpressions(value))
    lazy = any(isinstance(part, Map) and part.op in ("select", "and", "or") for part in subexpressions(stmt))
    if lazy and any(isinstance(part, Map) and part.op == "checked_truncate" for part in parts):
        return False
    return len(parts) + sum(1 for _ in subexpressions(stmt)) <= _NODE_LIMIT
