"""Where `scalarise` and `pairwise_sums` write their loops."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir.nodes import Axis, Expr, Fill, Reduce, Stmt, Var
from speedwell.compiler.ir.walk import Names


@dataclass
class Scope:
    """A block being written, and the expressions whose values it holds."""

    parent: "Scope | None" = None
    var: Var | None = None
    """The loop variable, or None for the arm of a branch, out of which nothing may move."""
    block: list[Stmt] = field(default_factory=list)
    known: dict[Expr, Expr] = field(default_factory=dict)

    def inner(self, var: Var | None = None) -> "Scope":
        return Scope(self, var)

    def find(self, expr: Expr) -> Expr | None:
        return self.known.get(expr) or (self.parent.find(expr) if self.parent else None)

    def home(self, needs: set[Var]) -> "Scope":
        """The outermost scope in which all these are defined."""
        movable = self.parent and self.var and self.var not in needs
        return self.parent.home(needs) if self.parent and movable else self


class LoopWriter(Protocol):
    """What `scalarise` does for the sums that it leaves to `pairwise_sums`."""

    names: Names
    ranges: Ranges

    def nest(
        self, axes: tuple[Axis, ...], scope: Scope, any_order: bool, body: Callable[[Scope, dict[Var, Expr]], None]
    ) -> None: ...

    def fill(self, fill: Fill, scope: Scope) -> None: ...

    def root(self, expr: Expr, scope: Scope) -> Expr: ...

    def reduction(self, fold: Reduce, scope: Scope) -> Expr: ...
