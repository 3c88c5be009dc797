"""Folds nameless temporaries back into the expressions that use them, so that a kernel reads like its source.

Example: `tidy`, given a=np.random.rand(9)

    for i in range(len(a)):
        a[i] = a[i] * 2 + 1

Result:

      for i in range(0, a.shape[0], 1) in any order:
    -     t1 = add(multiply(a[i], 2.0), 1.0)
    -     a[i] = t1
    +     a[i] = add(multiply(a[i], 2.0), 1.0)
      return
"""

import math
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
    Const,
    Expr,
    If,
    Map,
    Program,
    Return,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Array, Scalar
from speedwell.compiler.ir.walk import (
    assigned,
    expressions,
    map_blocks,
    map_children,
    map_expressions,
    map_operands,
    statements,
    subexpressions,
    substitute,
    variables,
)
from speedwell.compiler.kernels.passes.scalarise import FOLD_STEMS
from speedwell.compiler.passes.dead_code import without_dead_code

_NODE_LIMIT = 45


def tidy(program: Program) -> Program:
    program = without_dead_code(program, overwritten_copies=True)
    while (body := _folded_back(program)) != program.body:
        program = replace(program, body=body)
    # A flag may rule out a path on which a variable has no value, but neither Numba nor a call can know that.
    undefined = sorted(Liveness(body).at_start - set(program.inputs), key=lambda var: var.name)
    return replace(program, body=(*(Assign(var, _nothing(var)) for var in undefined), *body))


def _folded_back(program: Program) -> Block:
    counts = Counter(assigned(program.body))
    mentions = Counter(expr for expr in expressions(program.body) if isinstance(expr, Var))

    def tidied(block: Block) -> Block:
        result: list[Stmt] = []
        waiting: dict[Var, int] = {}
        """The values that could still move down to here, by where they are."""
        moved: set[int] = set()
        for stmt in (_as_expression(map_blocks(stmt, tidied), counts) for stmt in block):
            for var in [var for var in waiting if var in variables(stmt)][::-1]:
                earlier = result[at := waiting.pop(var)]
                assert isinstance(earlier, Assign)
                if _fits(earlier.value, stmt) and _loses_no_name(var, stmt):
                    stmt = map_operands(stmt, lambda expr: substitute(expr, {var: earlier.value}))  # noqa: B023
                    moved.add(at)
            changed, writing = set(assigned([stmt])), any(map(writes, statements([stmt])))
            waiting = {
                var: at
                for var, at in waiting.items()
                if not (variables(result[at]) & changed or (writing and reads(result[at])))
            }
            if isinstance(stmt, Assign) and counts[stmt.target] == mentions[stmt.target] == 1:
                if not is_memory(stmt.target) and not isinstance(stmt.value, Call):
                    waiting[stmt.target] = len(result)
            result.append(stmt)
        return tuple(stmt for at, stmt in enumerate(result) if at not in moved)

    return map_expressions(tidied(program.body), _plainer)


def _loses_no_name(var: Var, user: Stmt) -> bool:
    """It has none of the user's, or the statement that takes it in goes by the same."""
    if isinstance(user, Assign) and user.value == var:
        return not var.stem
    same = user.array.stem if isinstance(user, Store) else user.target.stem if isinstance(user, Assign) else ""
    return var.stem in ("", same, *FOLD_STEMS)


def _plainer(expr: Expr) -> Expr:
    """Without what a fold starts from, and without choices between truth values."""
    match expr := map_children(expr, _plainer):
        case Map("select", (condition, Const(value=False), other)) if expr.type == BOOL:
            return make.every([make.negate(condition), other])
        case Map("select", (condition, other, Const(value=True))) if expr.type == BOOL:
            return make.some([make.negate(condition), other])
        case Map("select", (Map("less" | "greater" as test, (new, old)), *arms)) if arms == [new, old]:
            if old.type in (INT, FLOAT):
                return make.apply(
                    "python_" * (old.type == FLOAT) + ("minimum" if test == "less" else "maximum"), old, new
                )
        case Map("bitwise_and" | "bitwise_or" as op, (Const(value=start), other)) if start is (op == "bitwise_and"):
            return other
        case Map("nan_minimum" | "nan_maximum" as op, (Const(value=start), other)):
            return other if start == (math.inf if op == "nan_minimum" else -math.inf) else expr
        case Map("add", (Const(value=0), Map("square" | "absolute") as other)) if expr.scalar.is_float:
            return other  # Any other term could be -0.0, which the addition makes 0.0.
    return expr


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
