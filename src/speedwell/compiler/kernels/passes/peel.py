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
from collections.abc import Iterator
from dataclasses import replace

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.analysis.intervals import ANY_INT, Intervals
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import ranges_of, trips, work
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, single
from speedwell.compiler.ir.nodes import Assign, Block, Const, Expr, For, If, Map, Program, Stmt, Var, While
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    expressions,
    map_blocks,
    map_children,
    map_expressions,
    rename,
    statements,
    variables,
)
from speedwell.compiler.passes.simplify import folded

_WIDEST_MARGIN = 4
_ORDERINGS = COMPARISONS - {"equal", "not_equal"}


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
            elif isinstance(stmt, For) and (turn := _turning_point(stmt, ranges)) and _fits(turn[1], program):
                test, place, holds_before = turn
                before = replace(stmt, stop=make.apply("minimum", stmt.stop, place))
                after = replace(stmt, start=make.apply("maximum", stmt.start, place))
                own = {var: names.like(var) for var in assigned([stmt]) if counts[var] == 1}
                result += [
                    _knowing(before, test, holds_before),
                    *rename([_knowing(after, test, not holds_before)], own),
                ]
            else:
                result.append(map_blocks(stmt, peeled))
        return tuple(result)

    return replace(program, body=peeled(program.body))


def _turning_point(loop: For, ranges: Ranges) -> tuple[Map, Expr, bool] | None:
    """A loop's only test of its counter, the trip at which the outcome turns, and the outcome until then.

    That is the edge of a triangle, or the seam between two arrays that were joined.
    """
    if not may_vectorise(loop, ranges) or variables(loop) & (inside := set(assigned([loop]))):
        return None
    tests = {
        expr
        for expr in expressions(loop.body)
        if isinstance(expr, Map) and expr.op in _ORDERINGS and expr.args[0].type == INT and not reads(expr)
        if _moves(expr, loop.var, ranges)
    }
    if len(tests) != 1 or not _saves_work(loop, test := tests.pop(), ranges):
        return None
    low, high = test.args if test.op.startswith("less") else test.args[::-1]
    slack = ranges.form(high) - ranges.form(low) - (not test.op.endswith("equal"))
    factor = slack.terms.get(loop.var, 0)
    rest = slack - single(loop.var) * factor
    if abs(factor) != 1 or variables(rest.expr()) & inside:
        return None
    return test, (rest * -1 if factor == 1 else rest + 1).expr(), factor == -1


def _fits(place: Expr, program: Program) -> bool:
    """The turn after `k <= limit` is at `limit + 1`, which overflows if the limit is `sys.maxsize`."""
    return isinstance(place, Var) or Intervals(program).of(place) != ANY_INT


def _saves_work(loop: For, test: Map, ranges: Ranges) -> bool:
    """Whether one of the two loops would have little left to do, so that hardly any code is repeated."""
    return 3 * min(work(_knowing(loop, test, each).body, ranges) for each in (True, False)) <= work(loop.body, ranges)


def _knowing(loop: For, test: Map, outcome: bool) -> For:
    def settled(expr: Expr) -> Expr:
        return make.const(outcome, BOOL) if expr == test else folded(map_children(expr, settled))

    def taken(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, If) and isinstance(stmt.condition, Const):
                yield from taken(stmt.then if stmt.condition.value else stmt.otherwise)
            else:
                yield map_blocks(stmt, taken)

    return replace(loop, body=tuple(taken(map_expressions(loop.body, settled))))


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
