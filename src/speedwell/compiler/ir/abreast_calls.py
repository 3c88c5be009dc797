"""The parts of a call of `runtime.kernels.abreast`."""

from dataclasses import dataclass

from speedwell.compiler.ir.formulas import Applied, Constant, Items, Support, X, operands
from speedwell.compiler.ir.nodes import Assign, Call, Expr, Stmt, Var
from speedwell.compiler.ir.types import FLOAT
from speedwell.runtime.kernels.abreast import operand_names

IN_TURN, PAIRWISE = Support("sums_abreast"), Support("pairwise_sums_abreast")


@dataclass(frozen=True)
class AbreastCall:
    callee: Support
    sums: Var
    start: str
    term: str
    counts: tuple[Expr, ...]
    operands: dict[str, Expr]

    @staticmethod
    def of(node: Stmt | Expr) -> "AbreastCall | None":
        match node.value if isinstance(node, Assign) else node:
            case Call(
                Applied(Support() as callee, (_, Constant(start), Constant(term), Items(counts), *_)),
                (Var() as sums, *args),
            ) if callee in (IN_TURN, PAIRWISE):
                given = dict(zip(operand_names(start, term), args[len(counts) :], strict=True))
                return AbreastCall(callee, sums, start, term, tuple(args[: len(counts)]), given)
        return None

    @property
    def extents(self) -> tuple[Expr, ...]:
        """Their product is the number of terms."""
        return self.counts[:-1] if self.callee == PAIRWISE else self.counts

    def written(self) -> Call:
        counts, given = operands(len(self.counts), 1), operands(len(self.operands), 1 + len(self.counts))
        args = (self.sums, *self.counts, *self.operands.values())
        return Call(self.callee(X, self.start, self.term, counts, *given), args, "effect", fails=False, of=FLOAT)
