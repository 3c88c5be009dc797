"""Propagates constants and copies, reuses what is computed already, and drops what nothing needs.

Example: `simplify`, given x=1.5

    b = x * 2
    c = x * 2
    unused = b + c
    return c

Result:

      b = multiply(x, 2.0)
    - c = multiply(x, 2.0)
    - unused = add(b, c)
    - return c
    + return b
"""

from collections import Counter
from dataclasses import replace
from functools import lru_cache

from speedwell.compiler.analysis.effects import Aliases, is_memory, may_fail, reads
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import linear
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Break,
    Build,
    Check,
    Const,
    Dim,
    Expr,
    For,
    If,
    Load,
    Map,
    Program,
    Reduce,
    Reshape,
    Return,
    Stmt,
    Var,
    View,
    While,
)  # fmt: skip
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import (
    assigned,
    blocks,
    map_blocks,
    map_children,
    map_operands,
    subexpressions,
    variables,
)
from speedwell.compiler.passes.dead_code import without_dead_code

Facts = dict[Expr, tuple[Expr, set[Var], set[Var]]]
"""A simpler expression for each, with the variables that the two depend on and the memory that they read."""


def simplify(program: Program) -> Program:
    return without_dead_code(replace(program, body=Propagation(program).block(program.body, {})))


def folded(expr: Expr) -> Expr:
    """One level of constant folding."""
    if not isinstance(expr, Map):
        return expr
    if expr.type == INT and expr.op in ("add", "subtract", "multiply"):
        return _normal_form(expr)
    simpler = make.apply(expr.op, *expr.args, of=expr.scalar)
    return expr if simpler == expr else simpler


@lru_cache(maxsize=4096)
def _normal_form(index: Expr) -> Expr:
    return linear(index).expr()


class Propagation:
    def __init__(self, program: Program) -> None:
        self.aliases = Aliases(program.body)
        self.counts = Counter(assigned(program.body))
        ranges = Ranges(program.samples, program.guards)
        self.tied = {size: ranges.normal(size) for size in ranges.equals}

    def expression(self, expr: Expr, facts: Facts) -> Expr:
        if isinstance(expr, Const):
            return expr
        if not isinstance(expr, Var):
            expr = folded(map_children(expr, lambda child: self.expression(child, facts)))
        if isinstance(expr, Var | Dim):
            return facts[expr][0] if expr in facts else self.tied.get(expr, expr)
        return expr

    def forget(self, facts: Facts, block: Block) -> None:
        changed = {var for var in assigned(block) if self.counts[var] > 1}
        written = self.aliases.changed_by(block)
        if changed or written:
            for key in [key for key, (_, needs, memory) in facts.items() if needs & changed or memory & written]:
                del facts[key]

    def block(self, block: Block, facts: Facts) -> Block:
        result: list[Stmt] = []
        for original in block:
            result += self.statement(map_operands(original, lambda expr: self.expression(expr, facts)), original, facts)
            if result and (
                result[-1] == Break() or (isinstance(result[-1], Check) and result[-1].condition == make.FALSE)
            ):
                if not isinstance(block[-1], Return):
                    break
        return tuple(result)

    def statement(self, stmt: Stmt, original: Stmt, facts: Facts) -> Block:
        def note(key: Expr, value: Expr) -> None:
            facts[key] = value, variables(key) | variables(value), reads(key)

        match stmt:
            case Assign(target, value):
                value = facts[value][0] if isinstance(value, Map | Load) and value in facts else value
                self.forget(facts, (original,))
                if target in variables(value):
                    return () if value == target else (Assign(target, value),)
                if isinstance(value, Const) or (isinstance(value, Var) and self.is_as_good(value, target)):
                    note(target, value)
                elif isinstance(value, Map | Load) and self.counts[target] == 1 and not is_memory(value):
                    note(value, target)
                elif isinstance(value, Build | Alloc | View | Reshape):
                    for axis, extent in enumerate(
                        [a.extent for a in value.axes] if isinstance(value, Build) else value.shape
                    ):
                        note(Dim(target, axis), extent)
                return (Assign(target, value),)
            case Check(condition):
                if condition == make.TRUE:
                    return ()
                if isinstance(condition, Var):
                    note(condition, make.TRUE)
            case If(Const(value=taken), then, otherwise):
                return self.block(then if taken else otherwise, facts)
            case If(condition, then, otherwise):
                known: list[Facts] = [
                    {condition: (value, {*variables(condition)}, set())} for value in (make.TRUE, make.FALSE)
                ]
                first, second = known if isinstance(condition, Var) else ({}, {})
                stmt = If(condition, self.block(then, facts | first), self.block(otherwise, facts | second))
                self.forget(facts, (original,))
                return _as_selects(stmt, self.counts)
            case For() | While():
                self.forget(facts, (original,))
                return (map_blocks(stmt, lambda body: self.block(body, dict(facts))),)
        self.forget(facts, (original,))
        return (stmt,)

    def is_as_good(self, source: Var, target: Var) -> bool:
        """An array that is assigned again and again keeps its own name, so that the later passes see one variable."""
        return source.type == target.type and not (isinstance(target.type, Array) and self.counts[target] > 1)


def _as_selects(branch: If, counts: Counter[Var]) -> Block:
    """`if c: x = a else: x = b` as an expression, when the arms are a few harmless scalar steps."""
    if (
        branch.then
        and branch.otherwise == ()
        and isinstance(branch.then[0], Check)
        and branch.then[0].condition == make.FALSE
    ):
        return (Check(make.negate(branch.condition), branch.then[0].reason),)
    if not branch.then:
        return (If(make.negate(branch.condition), branch.otherwise),) if branch.otherwise else ()
    arms = [[stmt for stmt in arm if isinstance(stmt, Assign) and _is_harmless(stmt)] for arm in blocks(branch)]
    if list(map(len, arms)) != list(map(len, blocks(branch))) or not all(0 < len(arm) <= 4 for arm in arms):
        return (branch,)
    (*first, then), (*second, otherwise) = arms
    if then.target != otherwise.target or any(counts[stmt.target] > 1 for stmt in first + second):
        return (branch,)
    return (*first, *second, Assign(then.target, make.select(branch.condition, then.value, otherwise.value)))


def _is_harmless(stmt: Assign) -> bool:
    cheap = all(PRIMITIVES[expr.op].cost <= 2 for expr in subexpressions(stmt) if isinstance(expr, Map))
    return cheap and not (is_memory(stmt.target) or reads(stmt) or may_fail(stmt) or isinstance(stmt.value, Reduce))
