"""Drops the checks that cannot fail or were made already, and joins neighbours that have one reason.

Example: `fewer_checks`, given x=2.0

    return 1 / (1 + x * x) + 2 / x + 3 / x

Result:

    - check not_equal(add(1.0, multiply(x, x)), 0.0)
      check not_equal(x, 0.0)
      t1 = add(add(divide(1.0, add(1.0, multiply(x, x))), divide(2.0, x)), divide(3.0, x))
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.effects import Aliases, reads
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Block, Check, Const, Expr, For, Map, Program, Stmt, Var
from speedwell.compiler.ir.types import FLOAT, INT
from speedwell.compiler.ir.walk import assigned, map_blocks, map_children, statements, subexpressions, variables
from speedwell.compiler.passes.dead_code import without_dead_code
from speedwell.compiler.passes.simplify import folded

_LONGEST_CHECK = 24
_NEVER_NEGATIVE = ("square", "absolute", "sqrt", "exp", "math.exp", "vector.exp")


def fewer_checks(program: Program) -> Program:
    aliases, signs = Aliases(program.body), _Signs(program.body)

    def checked(block: Block, passed: list[Expr]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if not isinstance(stmt, Check):
                changed, written = set(assigned([stmt])), aliases.changed_by([stmt])
                passed = [each for each in passed if not (variables(each) & changed or reads(each) & written)]
                result.append(map_blocks(stmt, partial(checked, passed=passed)))
            elif stmt.condition == make.FALSE or not (stmt.condition in passed or signs.prove(stmt.condition)):
                passed = [*passed, stmt.condition]
                result[-1:] = _joined(result[-1], stmt) if result else [stmt]
        return tuple(result)

    return without_dead_code(replace(program, body=checked(program.body, [])))


def _joined(first: Stmt, second: Check) -> list[Stmt]:
    if isinstance(first, Check) and first.reason == second.reason:
        both = Check(make.every([first.condition, second.condition]), first.reason)
        if len(subexpressions(both)) <= _LONGEST_CHECK:
            return [both]
    return [first, second]


def _is_true(condition: Expr, tag: Var, value: Expr) -> bool:
    def known(expr: Expr) -> Expr:
        return value if expr == tag else folded(map_children(expr, known))

    return isinstance(value, Const) and known(condition) == make.TRUE


class _Signs:
    """What is known of the signs of floats, which may also be NaN, and of tags that are only ever given constants."""

    def __init__(self, block: Block) -> None:
        self.values: dict[Expr, list[Expr]] = defaultdict(list)
        for stmt in statements(block):
            if isinstance(stmt, Assign):
                self.values[stmt.target].append(stmt.value)
            elif isinstance(stmt, For):
                self.values[stmt.var].append(stmt.var)

    def prove(self, condition: Expr) -> bool:
        match condition:
            case Map("not_equal", (value, Const(value=0))) if value.type == FLOAT:
                return self.is_positive(value)
            case Map("not", (Map("less", (value, Const(value=0))),)) if value.type == FLOAT:
                return self.is_never_negative(value, set())
        tags = (var for var in variables(condition) if var.type == INT and var in self.values)
        return any(all(_is_true(condition, tag, value) for value in self.values[tag]) for tag in tags)

    def is_positive(self, value: Expr) -> bool:
        match self.values[value][0] if len(self.values.get(value, ())) == 1 else value:
            case Const(value=number):
                return bool(number > 0)
            case Map("sqrt", (square,)):
                return self.is_positive(square)
            case Map("add", terms):
                return all(self.is_never_negative(term, set()) for term in terms) and any(map(self.is_positive, terms))
        return False

    def is_never_negative(self, value: Expr, assumed: set[Expr]) -> bool:
        """A running total is `assumed` to be so while its steps are examined."""
        match value:
            case Const(value=number):
                return bool(number >= 0)
            case Var() if value.type == FLOAT and value in self.values and value not in assumed:
                assumed.add(value)
                return all(self.is_never_negative(each, assumed) for each in self.values[value])
            case Map("multiply", (left, right)) if left == right:
                return True
            case Map("add" | "unordered_add" | "multiply", args):
                return all(self.is_never_negative(arg, assumed) for arg in args)
            case Map(op):
                return op in _NEVER_NEGATIVE
        return value in assumed
