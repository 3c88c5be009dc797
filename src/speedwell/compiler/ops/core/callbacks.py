"""The condition of a loop whose trips a library asks for. See `ir.callbacks`."""

from speedwell.compiler.ir.callbacks import question
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import BOOL
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.values import Kind, NdArray, Value, number


def asked_by(s: Builder, caller: str, work: NdArray, entry: Expr) -> Value:
    return number(s.bind(question(caller, work.base, entry)), Kind(BOOL, weak=True))
