"""Guesses at what vector instructions can do. They steer choices and never decide what is legal."""

from speedwell.compiler.analysis.effects import may_fail
from speedwell.compiler.ir.nodes import (
    Const,
    For,
    Map,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.walk import (
    expressions,
    statements,
)

_CALL = 8
"""An operation that costs this much is a call, unless it is one of these."""
_IN_VECTORS = ("vector.", "complex_divide")


def is_a_call(operation: Map) -> bool:
    match operation:
        case Map("floor_divide" | "remainder", (_, Const(value=divisor))) if divisor > 0:
            return bool(divisor & (divisor - 1))
        case Map("math.pow", (_, Const(value=exponent))):
            return not (exponent == 0.5 or (exponent == int(exponent) and 1 <= abs(exponent) <= 12))
        case Map("absolute", (value,)):
            return value.scalar.is_complex
    return PRIMITIVES[operation.op].cost >= _CALL and not operation.op.startswith(_IN_VECTORS)


def vectorises(loop: For | While) -> bool:
    """Whether LLVM is likely to manage that by itself."""
    inside, operations = list(statements(loop.body)), [e for e in expressions(loop.body) if isinstance(e, Map)]
    is_free = isinstance(loop, For) and (loop.any_order or any(each.op == "unordered_add" for each in operations))
    calls = any(is_a_call(each) or each.op in ("math.pow", "compare_abs") for each in operations)
    return is_free and not calls and not any(isinstance(each, For | While) or may_fail(each) for each in inside)
