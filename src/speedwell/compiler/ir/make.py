"""Constructors for scalar expressions, which fold what is already known."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from speedwell.compiler.ir.formulas import Support, operands
from speedwell.compiler.ir.nodes import Call, CallKind, Const, Expr, Map
from speedwell.compiler.ir.primitives import COMPARISONS, PRIMITIVES
from speedwell.compiler.ir.types import BOOL, INT, Scalar, Type

_PREDICATES = COMPARISONS | {"isnan", "isinf", "isfinite", "signbit"}
_OPPOSITE = {"less": "greater_equal", "less_equal": "greater", "equal": "not_equal"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}


def const(value: Any, of: Scalar = INT) -> Const:
    with np.errstate(all="ignore"):
        return Const(np.asarray(value).astype(of.name).item(), of=of)


TRUE: Expr = const(True, BOOL)
FALSE: Expr = const(False, BOOL)
ZERO: Expr = const(0)
ONE: Expr = const(1)


def lift(value: Expr | int) -> Expr:
    return Const(value, of=INT) if isinstance(value, int) else value


def apply(op: str, *operands: Expr | int, of: Scalar | None = None) -> Expr:
    """The result has the type of the last operand unless it is a truth value or `of` says otherwise."""
    args = tuple(map(lift, operands))
    of = of or (BOOL if op in _PREDICATES else args[-1].scalar)
    if (simpler := _identity(op, args, of)) is not None:
        return simpler
    if all(isinstance(arg, Const) for arg in args):
        values = [arg.scalar.dtype.type(arg.value) for arg in args if isinstance(arg, Const)]
        try:
            with np.errstate(all="ignore"):
                return const(PRIMITIVES[op].meaning(*values), of)
        except (OverflowError, ValueError):
            pass  # It fails when it runs, if it ever does.
    return Map(op, args, of=of)


def _identity(op: str, args: tuple[Expr, ...], of: Scalar) -> Expr | None:
    match op, args:
        case "cast", (value,) if value.type == of:
            return value
        case "cast", (Map("cast", (value,)) as wide,) if value.type == of and np.can_cast(of.name, wide.scalar.name):
            return value if of.is_inexact or not wide.scalar.is_inexact else None
        case "select", (Const(value=chosen), then, otherwise):
            return then if chosen else otherwise
        case "select", (condition, then, otherwise):
            if then == otherwise:
                return then
            if of == BOOL and otherwise == FALSE:
                return apply("and", condition, then)
            if of == BOOL and then == TRUE:
                return apply("or", condition, otherwise)
        case "pick", (Const(value=position), *options) if 0 <= position < len(options):
            return options[int(position)]
        case "pick", (_, first, *others) if all(other == first for other in others):
            return first
        case (("and" | "or"), ((Const(value=known), other) | (other, Const(value=known)))):
            return other if known == (op == "and") else const(known, BOOL)
        case "not", (Map("not", (inner,)),):
            return inner
        case "not", (Map(inner_op, (left, right)),) if inner_op in _OPPOSITE:
            # With NaN about, `not a < b` is not `a >= b`.
            if not left.scalar.is_inexact or inner_op in ("equal", "not_equal"):
                return Map(_OPPOSITE[inner_op], (left, right), of=BOOL)
        case "multiply", ((Const(value=1), other) | (other, Const(value=1))) if not of.is_complex:
            return other
        case "add", ((Const(value=0), other) | (other, Const(value=0))) if of.is_integer:
            return other
        case ("subtract", (other, Const(value=0))) | ("floor_divide", (other, Const(value=1))) if of.is_integer:
            return other
    return None


def cast(value: Expr, to: Scalar) -> Expr:
    if to == BOOL and value.type != BOOL:
        return apply("not_equal", value, const(0, value.scalar))
    return apply("cast", value, of=to)


def select(condition: Expr, then: Expr | int, otherwise: Expr | int) -> Expr:
    return apply("select", condition, then, otherwise)


def negate(condition: Expr) -> Expr:
    return apply("not", condition)


def every(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda left, right: apply("and", left, right), conditions, TRUE)


def some(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda left, right: apply("or", left, right), conditions, FALSE)


def at_most(left: Expr | int, right: Expr | int) -> Expr:
    return apply("less_equal", left, right)


def below(left: Expr | int, right: Expr | int) -> Expr:
    return apply("less", left, right)


def equal(left: Expr | int, right: Expr | int) -> Expr:
    return apply("equal", left, right)


def call(function: str, *args: Expr, kind: CallKind = "pure", fails: bool = True, of: Type) -> Call:
    """A function of the runtime, which gets these operands in order."""
    return Call(Support(function)(*operands(len(args))), args, kind, fails, of=of)
