"""Removes the checks that cannot fail, and moves to the start those that depend on the inputs alone.

Example: `remove_checks`, given a=np.random.rand(9), n=9

    for i in range(1, n):
        a[i - 1] = 0.0

Result:

    + guard greater_equal(a.shape[0], subtract(n, 1))
      for i in range(1, n, 1):
    -     t1 = checked_subtract(i, 1)
    -     check less(t1, a.shape[0])
    +     t1 = subtract(i, 1)
          a[t1] = 0.0
      return
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.analysis.intervals import Intervals
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus
from speedwell.compiler.ir.nodes import (
    Assign,
    Block,
    Break,
    Build,
    Check,
    Const,
    Expr,
    Fill,
    For,
    If,
    Map,
    Program,
    Reduce,
    Stmt,
    Var,
    While,
)  # fmt: skip
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Scalar
from speedwell.compiler.ir.walk import assigned, map_children, map_operands, subexpressions, substitute, variables


def remove_checks(program: Program) -> Program:
    remover = _Remover(program)
    body = remover.block(program.body)
    return replace(program, guards=remover.ranges.guards, body=(*remover.at_start.values(), *body))


class _Remover:
    def __init__(self, program: Program) -> None:
        self.ranges = Ranges(program.samples, program.guards)
        self.intervals = Intervals(program)
        self.ranges.limits = dict(self.intervals.of_variable)
        self.counts = Counter(assigned(program.body))
        self.at_start: dict[Expr, Check] = {}

    def decided(self, condition: Expr) -> Expr:
        if self.ranges.holds(condition):
            return make.TRUE
        return make.FALSE if self.ranges.holds(make.negate(condition)) else condition

    def expression(self, expr: Expr) -> Expr:
        if isinstance(expr, Build | Reduce):
            return expr
        expr = map_children(expr, self.expression)
        if not isinstance(expr, Map):
            return expr
        holds, op, args = self.ranges.holds, expr.op, expr.args
        kind, _, plain = op.partition("_")
        if kind in ("checked", "wrapping") and plain in ("add", "subtract", "multiply"):
            return make.apply(plain, *args) if self.intervals.fits(plain, args) else expr
        if op == "exact_float":
            return make.cast(args[0], FLOAT) if max(map(abs, self.intervals.of(args[0]))) <= 2**53 else expr
        if args[0].type == INT and op in COMPARISONS:
            return self.decided(expr)
        if expr.type == INT and op in ("minimum", "maximum"):
            for low, high in (args, args[::-1]):
                if holds(make.at_most(low, high)):
                    return low if op == "minimum" else high
        if expr.type == INT and op in ("wrap", "remainder"):
            index, extent = args
            # An index was checked against the end already, so only its sign is in doubt.
            if holds(make.below(index, extent)) and holds(make.at_most(0, index), guarding=op == "wrap"):
                return index
            near = make.every([make.at_most(minus(0, extent), index), make.below(index, plus(extent, extent))])
            if op == "remainder" and not isinstance(extent, Const) and holds(near, guarding=True):
                return make.apply("wrap", index, extent)
        return make.apply(op, *args, of=expr.scalar)

    def in_inputs(self, expr: Expr) -> Expr:
        for _ in range(8):
            known = {var: self.ranges.definitions[var] for var in variables(expr) if var in self.ranges.definitions}
            if known and sum(1 for _ in subexpressions(expr)) < 30:
                expr = substitute(expr, known)
        return expr

    def check(self, stmt: Check) -> Block:
        condition = stmt.condition
        if self.ranges.holds(condition, guarding=True):
            return ()
        whole = self.in_inputs(condition)
        hoisted = not reads(whole) and self.ranges.is_input(whole) and self.ranges.sample(whole)
        if hoisted:
            self.at_start.setdefault(whole, Check(whole, stmt.reason))
        result = () if hoisted else (Check(self.expression(condition), stmt.reason),)
        self.ranges.learn(condition)
        return result

    def arm(self, block: Block, condition: Expr) -> Block:
        with self.ranges.scope():
            self.ranges.learn(condition)
            return self.block(block)

    def block(self, block: Block) -> Block:
        return tuple(each for stmt in block for each in self.statement(stmt))

    def changes(self, block: Block) -> None:
        if changed := {var for var in assigned(block) if self.counts[var] > 1}:
            self.ranges.forget(changed)

    def statement(self, stmt: Stmt) -> Block:
        if isinstance(stmt, Check):
            return self.check(stmt)
        if not isinstance(stmt, Fill):
            stmt = map_operands(stmt, self.expression)
        match stmt:
            case Assign(target, value):
                self.changes((stmt,))
                if self.counts[target] == 1 and isinstance(target.type, Scalar):
                    self.ranges.define(target, value)
            case If(condition, then, otherwise):
                if isinstance(known := self.decided(condition), Const):
                    return self.block(then if known.value else otherwise)
                stmt = If(condition, self.arm(then, condition), self.arm(otherwise, make.negate(condition)))
                self.changes(tuple(each for arm in (then, otherwise) if arm[-1:] != (Break(),) for each in arm))
                if then[-1:] == (Break(),):
                    self.ranges.learn(make.negate(condition))
                self.note_conjunction(stmt)
            case For() | While():
                self.changes((stmt,))
                with self.ranges.scope():
                    if isinstance(stmt, For) and not variables(stmt) & set(assigned(stmt.body)):
                        self.ranges.learn_range(stmt.var, stmt.start, stmt.stop, stmt.step)
                    stmt = replace(stmt, body=self.block(stmt.body))
        return (stmt,)

    def note_conjunction(self, branch: If) -> None:
        """`a and b` is staged as `if a: c = b else: c = False`, and whoever tests `c` should learn both."""
        match branch.then[-1:], branch.otherwise:
            case (Assign(target, value),), (Assign(other, Const(value=False)),) if target == other:
                changed = {var for var in assigned(branch.then[:-1]) if self.counts[var] > 1 and var.type != BOOL}
                if self.counts[target] == 2 and isinstance(value, Var) and not changed:
                    self.ranges.imply(target, make.every([branch.condition, value]))
