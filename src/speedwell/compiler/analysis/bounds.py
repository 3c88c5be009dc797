"""Whether statements may run where the original would not have run them, away from the checks that came before."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from speedwell.compiler.analysis.effects import may_fail
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Build,
    Call,
    Check,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Program,
    Reduce,
    Reshape,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import assigned, blocks, children, statements, variables


class Bounds:
    """Its proofs may add guards to `ranges`, which the program then has to take over."""

    def __init__(self, program: Program) -> None:
        self.ranges, self.counts = ranges_of(program), Counter(assigned(program.body))
        self._shapes: dict[Var, tuple[Expr, ...]] = {}
        for stmt in statements(program.body):
            if isinstance(stmt, Assign) and isinstance(stmt.value, Build | Alloc | View | Reshape):
                shape = _extents(stmt.value)
                if all(map(self.is_settled, (stmt.target, *shape))):
                    self._shapes[stmt.target] = shape

    def is_settled(self, expr: Expr) -> bool:
        """None of its variables is assigned twice."""
        return all(self.counts[var] <= 1 for var in variables(expr))

    def shape(self, array: Var) -> tuple[Expr, ...]:
        assert isinstance(array.type, Array)
        return self._shapes.get(array) or tuple(Dim(array, axis) for axis in range(array.type.rank))

    @contextmanager
    def inside(self, node: Stmt | Expr) -> Iterator[None]:
        """Knows the ranges of the counters that this node binds."""
        with self.ranges.scope():
            if isinstance(node, For) and self.is_settled(node.start) and self.is_settled(node.stop):
                self.ranges.learn_range(node.var, node.start, node.stop, node.step)
            for axis in node.axes if isinstance(node, Build | Reduce | Fill) else ():
                if self.is_settled(axis.extent):
                    self.ranges.learn_range(axis.var, make.ZERO, axis.extent, 1)
            yield

    def are_harmless(self, block: Block) -> bool:
        """They end, cannot fail, and stay within their arrays."""
        return not any(map(may_fail, statements(block))) and all(map(self._is_harmless, block))

    def _is_harmless(self, node: Stmt | Expr) -> bool:
        needs: list[Expr] = []
        match node:
            case Call() | View() | Reshape() | While() | Map("pick"):
                return False
            case Load(array, index) | Store(array, index) | Fill(array, _, index):
                if not isinstance(array.type, Array) or self.counts[array] > 1:
                    return False
                for at, extent in zip(index, self.shape(array), strict=True):
                    needs += [make.at_most(0, at), make.below(at, extent)]
            case Map("wrap", (at, extent)):
                needs += [make.at_most(minus(0, extent), at), make.below(at, plus(extent, extent))]
        sizes = _extents(node) if isinstance(node, Build | Alloc) else ()
        if not all(self.ranges.holds(make.at_most(0, size), guarding=True) for size in sizes):
            return False
        inner = [stmt for block in blocks(node) for stmt in block] if isinstance(node, Stmt) else []
        with self.inside(node):
            is_within = all(self.ranges.holds(need, guarding=True) for need in needs)
            return is_within and all(map(self._is_harmless, children(node))) and all(map(self._is_harmless, inner))


def may_cover_an_index(stmt: Stmt) -> bool:
    """Whether an index after it may be in range only because it gives up otherwise."""
    if isinstance(stmt, If):
        return any(isinstance(each, Check) and each.condition == make.FALSE for each in statements([stmt]))
    return isinstance(stmt, Check) and not all(var.type.holds_floats for var in variables(stmt))


def _extents(made: Build | Alloc | View | Reshape) -> tuple[Expr, ...]:
    return tuple(axis.extent for axis in made.axes) if isinstance(made, Build) else made.shape
