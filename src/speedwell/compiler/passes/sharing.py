"""Makes an array, a fold or a call once, where the program would make it again from the same operands.

So the mean, the variance and the standard deviation of one window share their sums.

Example: `share_repeats`, given a=np.random.rand(9)

    return a.mean() / a.sum()

Result:

      t1 = float64(a.shape[0])
      t2 = divide(t3, t1)
    - t4 = sum(a[k] for k < a.shape[0])
    - t5 = divide(t2, t4)
    + t5 = divide(t2, t3)
      return t5
"""

from dataclasses import replace

from speedwell.compiler.analysis.effects import is_memory, memory_behind, reads
from speedwell.compiler.ir.nodes import (
    Append,
    Assign,
    Axis,
    Block,
    Build,
    Call,
    Expr,
    Map,
    Program,
    Reduce,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import INT, Array, Scalar
from speedwell.compiler.ir.walk import children, map_children, statements, subexpressions, substitute, variables
from speedwell.compiler.passes.dead_code import without_dead_code
from speedwell.compiler.passes.simplify import Facts, Propagation

_COSTLY = 20


def share_repeats(program: Program) -> Program:
    return without_dead_code(replace(program, body=_Sharing(program).block(program.body, {})))


class _Sharing(Propagation):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.written, self.handed_on = self.aliases.changed_by(program.body), set(children(program.body[-1]))
        for stmt in statements(program.body):
            if isinstance(stmt, Assign | Store | Append) and is_memory(stmt.value):
                self.handed_on.update(memory_behind(stmt.value))
        self.shared: set[Expr] = set()
        self.twins: dict[Var, Expr] = {}
        """For an array that is made again, the first. It is cheap to fuse, or someone could tell the two apart."""

    def statement(self, stmt: Stmt, original: Stmt, facts: Facts) -> Block:
        if not (isinstance(stmt, Assign) and self.can_share(stmt)):
            return super().statement(stmt, original, facts)
        target, key = stmt.target, _with_numbered_axes(substitute(stmt.value, self.twins))
        if key not in facts:
            result = super().statement(stmt, original, facts)
            facts[key] = target, variables(key), reads(key)
            return result
        first = facts[key][0]
        is_worth_it = not _is_cheap(stmt.value) or set() < reads(stmt.value) <= self.shared
        if is_memory(target) and (not is_worth_it or {first, target} & self.handed_on):
            self.twins[target] = first
            return super().statement(stmt, original, facts)
        self.shared.add(first)
        return super().statement(Assign(target, first), original, facts)

    def can_share(self, stmt: Assign) -> bool:
        target, value = stmt.target, stmt.value
        if self.counts[target] > 1 or target.type != value.type or target in self.written:
            return False
        if isinstance(value, Call):
            return value.kind != "effect" and isinstance(target.type, Scalar | Array)
        return any(isinstance(part, Build | Reduce) for part in subexpressions(value))


def _is_cheap(value: Expr) -> bool:
    return not any(
        isinstance(part, Call | Reduce) or (isinstance(part, Map) and PRIMITIVES[part.op].cost >= _COSTLY)
        for part in subexpressions(value)
    )


def _with_numbered_axes(expr: Expr, depth: int = 0) -> Expr:
    """Equal for expressions that differ only in the names of their axes."""
    if isinstance(expr, Build | Reduce):
        numbered = {axis.var: Var(f"axis.-{depth + at + 1}", of=INT) for at, axis in enumerate(expr.axes)}
        renamed = substitute(expr, numbered)
        assert isinstance(renamed, Build | Reduce)
        expr = replace(renamed, axes=tuple(Axis(numbered[axis.var], axis.extent) for axis in renamed.axes))
        depth += len(numbered)
    return map_children(expr, lambda child: _with_numbered_axes(child, depth))
