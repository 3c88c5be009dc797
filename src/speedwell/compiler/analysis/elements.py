"""Which arrays still hold what their `Build` says, so that a pass can look through them."""

from collections import Counter
from collections.abc import Callable

from speedwell.compiler.analysis.effects import Aliases
from speedwell.compiler.ir.nodes import Assign, Build, Expr, Load, Stmt, Var
from speedwell.compiler.ir.walk import assigned, map_children, subexpressions, substitute, variables

_LARGEST = 600


class KnownElements:
    """Follows one block, statement by statement. `counts` tells how often the program assigns each variable."""

    def __init__(self, aliases: Aliases, counts: Counter[Var]) -> None:
        self.aliases, self.counts = aliases, counts
        self.builds: dict[Var, Build] = {}

    def step_over(self, stmt: Stmt) -> set[Var]:
        """Gives the earlier variables and arrays that the statement changes."""
        changed = self.aliases.changed_by([stmt]) | {var for var in assigned([stmt]) if self.counts[var] > 1}
        if changed:
            self.builds = {a: b for a, b in self.builds.items() if a not in changed and not variables(b) & changed}
        if isinstance(stmt, Assign) and isinstance(stmt.value, Build) and self.counts[stmt.target] <= 1:
            self.builds[stmt.target] = stmt.value
        return changed

    def formula(self, expr: Expr) -> Expr:
        """That of an element of such an array. Any other expression stays."""
        if not isinstance(expr, Load) or not (build := self.builds.get(expr.array)):
            return expr
        return substitute(build.body, {axis.var: at for axis, at in zip(build.axes, expr.index, strict=True)})

    def seen_through(self, expr: Expr, is_wanted: Callable[[Var], bool]) -> Expr:
        """With formulas for the elements of the arrays that are wanted, until it gets large."""

        def deeper(part: Expr) -> Expr:
            part = map_children(part, deeper)
            is_known = isinstance(part, Load) and part.array in self.builds and is_wanted(part.array)
            return self.formula(part) if is_known else part

        while len(subexpressions(expr)) < _LARGEST and (longer := deeper(expr)) != expr:
            expr = longer
        return expr
