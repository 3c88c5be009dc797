"""The condition of a loop whose trips a library asks for. See `ir.callbacks`."""

from speedwell.ir.callbacks import question
from speedwell.ir.nodes import Expr
from speedwell.ir.types import BOOL
from speedwell.stage.builder import Builder
from speedwell.stage.prologue import RUNTIME_MODULES
from speedwell.stage.values import Kind, NdArray, Value, number

RUNTIME_MODULES += ["callbacks", "scipy_calls"]


def asked_by(s: Builder, caller: str, work: NdArray, entry: Expr) -> Value:
    return number(s.bind(question(caller, work.base, entry)), Kind(BOOL, weak=True))
