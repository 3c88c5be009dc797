"""Compares and searches square roots by their operands, and takes one only in the branch that uses it.

A rounded root never falls as its operand grows, so each bound on it is an exact bound on the operand.

Example: `compare_under_roots`, given a=np.random.rand(3000), reach=0.5

    total = 0.0
    for i in range(len(a)):
        distance = np.sqrt(a[i])
        if distance < reach:
            total += distance
    return total

Result:

      total = 0.0
      total2 = 49
    + square_limit = pure last_with_root_within(reach, False)
      for i in range(0, a.shape[0], 1):
          t1 = a[i]
    -     distance = sqrt(t1)
    -     t2 = less(distance, reach)
    +     square = t1
    +     t2 = bitwise_and(less_equal(0.0, square), less_equal(square, square_limit))
          if t2:
    +         distance = sqrt(square)
              total3 = add(total, distance)
              total4 = total3
"""

from collections import Counter
from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.effects import may_fail, reads
from speedwell.compiler.analysis.sizes import ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Build,
    Expr,
    For,
    If,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Var,
    While,
)
from speedwell.compiler.ir.types import BOOL, FLOAT
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    children,
    expressions,
    map_blocks,
    map_children,
    map_operands,
    statements,
    variables,
)

_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}
_LEAST_TESTS, _ZERO = 2000, make.const(0, FLOAT)


def under_root(expr: Expr) -> Expr | None:
    return expr.args[0] if isinstance(expr, Map) and expr.op == "sqrt" and expr.type == FLOAT else None


def compare_under_roots(program: Program) -> Program:
    if not any(map(under_root, expressions(program.body))):
        return program
    return replace(program, body=_Roots(program).block(program.body))


def search_under_roots(program: Program) -> Program:
    """The least of some roots is the root of the least. An array of roots that is only searched holds their operands.

    Example: `search_under_roots`, given a=np.random.rand(9)

        return np.sqrt(a).min()

    Result:

          guard greater_equal(a.shape[0], 1)
        - t1 = min(sqrt(a[k]) for k < a.shape[0])
        + t1 = sqrt(min(a[k] for k < a.shape[0]))
          return t1
    """
    if not any(map(under_root, expressions(program.body))):
        return program
    counts, mentions = Counter(assigned(program.body)), Counter(expressions(program.body))
    folds = (expr for expr in expressions(program.body) if isinstance(expr, Reduce) and expr.op in ("min", "argmin"))
    searched = Counter(fold.body.array for fold in folds if isinstance(fold.body, Load))
    squares = {
        stmt.target
        for stmt in statements(program.body)
        if isinstance(stmt, Assign) and isinstance(stmt.value, Build) and under_root(stmt.value.body)
        if counts[stmt.target] == 1 and searched[stmt.target] == mentions[stmt.target]
    }

    def expression(expr: Expr) -> Expr:
        expr = map_children(expr, expression)
        if isinstance(expr, Load) and expr.array in squares:
            return make.apply("sqrt", expr)
        if isinstance(expr, Reduce) and expr.op == "min" and (square := under_root(expr.body)):
            return make.apply("sqrt", replace(expr, body=square))
        return expr

    def statement(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Assign) and stmt.target in squares and isinstance(stmt.value, Build):
            stmt = Assign(stmt.target, Build(stmt.value.axes, children(stmt.value.body)[0]))
        return map_blocks(map_operands(stmt, expression), lambda block: map(statement, block))

    return replace(program, body=tuple(map(statement, program.body)))


class _Roots:
    def __init__(self, program: Program) -> None:
        self.ranges, self.names = ranges_of(program), Names(program)
        self.counts, self.mentions = Counter(assigned(program.body)), Counter(expressions(program.body))
        self.varying: set[Var] = set()
        self.limits: dict[Expr, Var] = {}
        """For the loop in hand, the calls that go before it."""

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, For | While):
                self.varying, self.limits = set(assigned([stmt])), {}
                [stmt] = self.inside((stmt,), 1)
                result += [Assign(limit, call) for call, limit in self.limits.items()]
            result.append(map_blocks(stmt, self.block))
        return tuple(result)

    def inside(self, block: Block, tests: int) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            times = tests * (trips(stmt, self.ranges) if isinstance(stmt, For | While) else 1)
            result.append(map_blocks(stmt, partial(self.inside, tests=times)))
        if tests < _LEAST_TESTS:
            return tuple(result)
        for root in [stmt for stmt in result if isinstance(stmt, Assign) and under_root(stmt.value)]:
            result = self.without(root, result) if root in result else result
        return tuple(map_operands(stmt, partial(self.compared, roots={})) for stmt in result)

    def without(self, root: Assign, block: list[Stmt]) -> list[Stmt]:
        """The block as it is, unless it only compares this root, and perhaps uses it in one arm of a branch."""
        assert isinstance(root.value, Map)
        position, name, limits = block.index(root), root.target, dict(self.limits)
        rest, operand = block[position + 1 :], self.names.fresh(FLOAT, "square")
        if self.counts[name] > 1 or sum(expr == name for expr in expressions(rest)) != self.mentions[name]:
            return block
        changed = [map_operands(stmt, partial(self.compared, roots={name: operand})) for stmt in rest]
        users = [at for at, stmt in enumerate(changed) if name in expressions([stmt])]
        match [changed[at] for at in users]:
            case [If(condition, then, otherwise)] if name not in variables(condition) and name not in expressions(
                otherwise
            ):
                changed[users[0]] = If(condition, (Assign(name, make.apply("sqrt", operand)), *then), otherwise)
            case [_, *_]:
                changed = rest
        if operand in (var for stmt in changed for var in variables(stmt)):
            return [*block[:position], Assign(operand, root.value.args[0]), *changed]
        self.limits = limits
        return block

    def compared(self, expr: Expr, roots: dict[Expr, Expr]) -> Expr:
        """Of the `roots` that have names, or if there are none, of those that are written in place."""
        expr = map_children(expr, partial(self.compared, roots=roots))
        if not (isinstance(expr, Map) and expr.op in _MIRRORED):
            return expr
        for op, (root, bound) in ((expr.op, expr.args), (_MIRRORED[expr.op], expr.args[::-1])):
            operand = roots.get(root) if roots else under_root(root)
            is_fixed = not (variables(bound) & self.varying or reads(bound) or may_fail(If(bound, ())))
            if operand and is_fixed:
                limit = self.limit(bound, inclusive=op in ("less_equal", "greater"))
                is_within = make.apply("bitwise_and", make.at_most(_ZERO, operand), make.at_most(operand, limit))
                return make.below(limit, operand) if op.startswith("greater") else is_within
        return expr

    def limit(self, bound: Expr, inclusive: bool) -> Expr:
        call = make.call("last_with_root_within", bound, make.const(inclusive, BOOL), fails=False, of=FLOAT)
        if call not in self.limits:
            self.limits[call] = self.names.fresh(FLOAT, "square_limit")
        return self.limits[call]
