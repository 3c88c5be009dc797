"""Splits the ends off an innermost loop, so that in the middle no index wraps and no boundary is tested.

`checks` then removes the tests from the middle, and what is left is a loop that LLVM vectorises.

Example: `peel`, given a=np.random.rand(20)

    return np.roll(a, 1) * 2

Result:

      guard greater_equal(a.shape[0], 1)
      t1 = alloc(a.shape[0])
    - for k in range(0, a.shape[0], 1) in any order:
    + for k in range(1, subtract(a.shape[0], 1), 1) in any order:
          t1[k] = multiply(a[wrap(subtract(k, 1), a.shape[0])], 2.0)
    + for edge in range(0, minimum(a.shape[0], 2), 1):
    +     k2 = add(select(less(edge, 1), 0, maximum(subtract(a.shape[0], 2), 0)), edge)
    +     t1[k2] = multiply(a[wrap(subtract(k2, 1), a.shape[0])], 2.0)
      return t1
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus
from speedwell.compiler.ir.nodes import Assign, Block, Expr, For, Map, Program, Stmt, Var, While
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ir.walk import Names, assigned, expressions, map_blocks, rename, statements, variables

_WIDEST_MARGIN = 4


def peel(program: Program) -> Program:
    ranges, names, counts = ranges_of(program), Names(program), Counter(assigned(program.body))

    def split(loop: For, margin: int) -> Block:
        length, ends = minus(loop.stop, loop.start), 2 * margin
        edge = names.fresh(INT, "edge")
        skipped = make.apply("maximum", minus(length, ends), 0)
        position = plus(loop.start, edge, make.select(make.below(edge, margin), 0, skipped))
        own = {var: names.like(var) for var in assigned([loop]) if counts[var] == 1}
        at_ends = rename((Assign(loop.var, position), *loop.body), own)
        middle = replace(loop, start=plus(loop.start, margin), stop=minus(loop.stop, margin))
        return middle, For(edge, make.ZERO, make.apply("minimum", length, ends), 1, at_ends)

    def peeled(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            innermost = isinstance(stmt, For) and not any(
                isinstance(each, For | While) for each in statements(stmt.body)
            )
            wide = (
                isinstance(stmt, For) and innermost and stmt.any_order and stmt.step == 1 and trips(stmt, ranges) >= 12
            )
            margin = _margin(stmt, ranges) if wide and isinstance(stmt, For) else 0
            result += split(stmt, margin) if margin and isinstance(stmt, For) else [map_blocks(stmt, peeled)]
        return tuple(result)

    return replace(program, body=peeled(program.body))


def _margin(loop: For, ranges: Ranges) -> int:
    """The narrowest margin that settles all the tests that any margin does."""
    tests: list[Expr] = []
    for expr in expressions(loop.body):
        if isinstance(expr, Map) and expr.args[0].type == INT and _moves(expr, loop.var, ranges):
            if expr.op == "wrap":
                tests += [make.at_most(0, expr.args[0]), make.below(*expr.args)]
            elif expr.op in COMPARISONS or expr.op in ("minimum", "maximum"):
                tests.append(expr if expr.op in COMPARISONS else make.at_most(*expr.args))
    settled = []
    for margin in range(_WIDEST_MARGIN + 1):
        with ranges.scope():
            ranges.learn_range(loop.var, plus(loop.start, margin), minus(loop.stop, margin), 1)
            settled.append(sum(ranges.holds(test) or ranges.holds(make.negate(test)) for test in dict.fromkeys(tests)))
    return settled.index(max(settled))


def _moves(expr: Map, var: Var, ranges: Ranges) -> bool:
    return any(var in variables(ranges.normal(arg)) for arg in expr.args if arg.type == INT)
