"""Writes cheap loads and arithmetic where they are used, so that they need no name. LLVM shares them again.

Example: `inline_cheap`, given a=np.random.rand(9)

    for i in range(1, len(a)):
        a[i] = a[i - 1] * a[i - 1] + a[i - 1]

Result:

      for i in range(1, a.shape[0], 1):
    -     t1 = subtract(i, 1)
    -     t2 = a[t1]
    -     t3 = multiply(t2, t2)
    -     t4 = add(t3, t2)
    +     t4 = add(multiply(a[subtract(i, 1)], a[subtract(i, 1)]), a[subtract(i, 1)])
          a[i] = t4
      return
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.effects import Aliases, is_memory, reads
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Const,
    Dim,
    Expr,
    For,
    If,
    Length,
    Load,
    Map,
    Program,
    Return,
    Stmt,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import assigned, blocks, map_blocks, map_operands, subexpressions, substitute, variables
from speedwell.compiler.kernels.passes.registers import TINY_EXTENT

_OFFSETS = ("add", "subtract", "multiply")
_LONGEST_INDEX, _HIGHEST_COST = 5, 4


def inline_cheap(program: Program) -> Program:
    counts, aliases = Counter(assigned(program.body)), Aliases(program.body)
    wanted = {var for var, count in counts.items() if count == 1 and not var.stem and not is_memory(var)}
    stuck: set[Var] = set()

    def surviving(values: dict[Var, Expr], stmt: Stmt) -> dict[Var, Expr]:
        changed, written = set(assigned([stmt])), aliases.changed_by([stmt])
        return {
            var: value for var, value in values.items() if not (variables(value) & changed or reads(value) & written)
        }

    def inlined(block: Block, values: dict[Var, Expr], is_apart: bool = False) -> Iterator[Stmt]:
        for stmt in block:
            stuck.update(variables(stmt) & wanted - (set() if isinstance(stmt, Return) else set(values)))
            stmt = map_operands(stmt, partial(substitute, values=values))
            before, values = values, surviving(values, stmt)
            inside = before if isinstance(stmt, If) else values
            if isinstance(stmt, Assign) and stmt.target in wanted and _is_cheap(stmt.value):
                values[stmt.target] = stmt.value
                continue
            within = is_apart or (isinstance(stmt, For) and stmt.threads is not None)
            if isinstance(stmt, For | While) and not _is_tiny(stmt):
                # LLVM takes a load out of a loop again only if it knows that the loop cannot change it.
                inside = {v: e for v, e in values.items() if not reads(e) or (within and _is_fixed_element(e))}
            yield map_blocks(stmt, partial(inlined, values=inside, is_apart=within))

    while True:
        body = tuple(inlined(program.body, {}))
        if not (missing := stuck - set(assigned(body))):
            return replace(program, body=body)
        wanted -= missing
        stuck.clear()


def _is_tiny(loop: For | While) -> bool:
    if not isinstance(loop, For) or any(map(blocks, loop.body)):
        return False
    return loop.start == make.ZERO and isinstance(loop.stop, Const) and loop.stop.value <= TINY_EXTENT


def _is_fixed_element(expr: Expr) -> bool:
    return isinstance(expr, Load) and all(isinstance(at, Const) for at in expr.index)


def _is_cheap(expr: Expr) -> bool:
    """At most one quick operation."""
    if isinstance(expr, Map) and not _is_leaf(expr):
        row = PRIMITIVES[expr.op]
        is_quick = 0 < row.cost <= _HIGHEST_COST and not row.fails and len(expr.args) <= 2
        return is_quick and expr.type != BOOL and all(map(_is_leaf, expr.args))
    return _is_leaf(expr)


def _is_leaf(expr: Expr) -> bool:
    match expr:
        case Load(_, index):
            return all(_is_leaf(at) and not reads(at) for at in index)
        case Map("cast", (value,)):
            return _is_leaf(value)
        case Map(op, args) if op in _OFFSETS and expr.type == INT:
            size = sum(not isinstance(part, Dim) for part in subexpressions(expr))
            return size <= _LONGEST_INDEX and all(map(_is_leaf, args))
    return isinstance(expr, Var | Const | Dim | Length)
