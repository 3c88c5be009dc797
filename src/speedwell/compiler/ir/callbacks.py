"""Loops whose trips a library asks for, as `quad` asks for its integrand at one point after another.

    while asked_by(caller, work, entry):         ->    with_callback(caller, (work, entry), trip, (work, ...))
        work[VALUE] = f(work[POINT])

To every pass this is a `While` like any other. Only what runs it tells it apart, and makes its body a function.
"""

from dataclasses import dataclass

from speedwell.compiler.ir.formulas import Applied, Support, X, Y
from speedwell.compiler.ir.nodes import Assign, Block, Break, Call, Expr, If, Var, While
from speedwell.compiler.ir.types import BOOL

POINT, VALUE = 0, 1
"""Where in `work` a trip finds its argument, and leaves its result."""


@dataclass(frozen=True)
class Callback:
    caller: str
    """The runtime's function that calls the library. With `_in_python` added, it does so for a Python function."""
    work: Var
    entry: Expr
    """By which `caller` reaches the library."""
    body: Block

    @property
    def arguments(self) -> tuple[Expr, ...]:
        return self.work, self.entry


def question(caller: str, work: Var, entry: Expr) -> Call:
    """The condition of such a loop."""
    return Call(Support("asked_by")(Support(caller), X, Y), (work, entry), "effect", of=BOOL)


def callback_of(loop: While) -> Callback | None:
    match loop.body:
        case (Assign(_, Call(formula, (Var() as work, entry))), If(_, (Break(),), ()), *body):
            match formula:
                case Applied(Support("asked_by"), (Support(caller), *_)):
                    return Callback(caller, work, entry, tuple(body))
    return None
