"""Splits the ends off an innermost loop, so that in the middle no index wraps and no boundary is tested.

`checks` then removes the tests from the middle, and what is left is a loop that LLVM vectorises. A loop that only wraps
indices stays whole, since the kernel's shorthand can split that one (`emit/wording.py`).

Example: `peel`, given a=np.random.rand(20)

    return np.pad(a, 1) * 2

Result:

      guard greater_equal(a.shape[0], 1)
      t1 = alloc(add(a.shape[0], 2))
    - for k in range(0, add(a.shape[0], 2), 1) in any order:
    + for k in range(1, add(a.shape[0], 1), 1) in any order:
          t1[k] = multiply(select(or(less(subtract(k, 1), 0), less_equal(a.shape[0], subtract(k, 1))), 0.0,
                  a[subtract(k, 1)]), 2.0)
    + for edge in range(0, minimum(add(a.shape[0], 2), 2), 1):
    +     k2 = add(select(less(edge, 1), 0, maximum(a.shape[0], 0)), edge)
    +     t1[k2] = multiply(select(or(less(subtract(k2, 1), 0), less_equal(a.shape[0], subtract(k2, 1))), 0.0,
    +             a[subtract(k2, 1)]), 2.0)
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
            if isinstance(stmt, For) and (margin := margin_of(stmt, ranges, with_wraps=False)):
                result += split(stmt, max(margin, margin_of(stmt, ranges)))
            else:
                result.append(map_blocks(stmt, peeled))
        return tuple(result)

    return replace(program, body=peeled(program.body))


def wrap_tests(wrap: Map) -> list[Expr]:
    return [make.at_most(0, wrap.args[0]), make.below(*wrap.args)]


def may_vectorise(loop: For, ranges: Ranges) -> bool:
    innermost = not any(isinstance(each, For | While) for each in statements(loop.body))
    return innermost and loop.any_order and loop.step == 1 and trips(loop, ranges) >= 12


def margin_of(loop: For, ranges: Ranges, with_wraps: bool = True) -> int:
    """The narrowest margin that settles all the tests that any margin does. 0 unless the loop could then vectorise."""
    if not may_vectorise(loop, ranges):
        return 0
    tests: list[Expr] = []
    for expr in expressions(loop.body):
        if isinstance(expr, Map) and expr.args[0].type == INT and _moves(expr, loop.var, ranges):
            if expr.op == "wrap" and with_wraps:
                tests += wrap_tests(expr)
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
