"""The `math` module, and the builtins that take numbers."""

import cmath
import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Const, Expr
from speedwell.compiler.ir.primitives import TRANSCENDENTAL
from speedwell.compiler.ir.types import BOOL, COMPLEX, FLOAT, INT, SCALAR_NAMES, Scalar
from speedwell.compiler.ops.core.arithmetic import by_kind, numbers, tagged
from speedwell.compiler.ops.core.ufuncs import converted, fits, real_part
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch
from speedwell.compiler.stage.evaluate import boolean, truth
from speedwell.compiler.stage.forms import NumberForm
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    PY_COMPLEX,
    PY_FLOAT,
    PY_INT,
    Kind,
    Number,
    Static,
    Tuple,
    Value,
    as_number,
    number,
)  # fmt: skip


def result(s: Builder, expr: Expr, kind: Kind | None = None) -> Value:
    """A number as it is now."""
    kind = kind or Kind(expr.scalar)
    return Static(kind.convert(expr.value)) if isinstance(expr, Const) else number(s.let(expr), kind)


def reals(*values: Value) -> list[Expr] | None:
    found = numbers(*values)
    if not found or any(value.expr.scalar.is_complex for value in found):
        return None
    return [make.cast(value.expr, FLOAT) for value in found]


_MATH = {
    getattr(math, name): f"math.{name}" for name in (*TRANSCENDENTAL.values(), "erf", "erfc", "gamma", "lgamma", "pow")
}
_MATH |= {math.sqrt: "sqrt", math.fabs: "absolute", math.copysign: "copysign", math.fmod: "fmod", math.hypot: "hypot"}
_NEVER_RAISE = {"math.atan", "math.atan2", "math.tanh", "math.asinh", "math.erf", "math.erfc", "absolute", "copysign"}
_BINARY = {"math.atan2", "math.pow", "copysign", "fmod", "hypot"}


def _math(op: str, s: Builder, /, *values: Value) -> Value | None:
    args = reals(*values)
    if args and op == "math.log" and len(args) == 2:
        return apply(s, operator.truediv, *(apply(s, math.log, value) for value in values))
    if args and op == "hypot" and len(args) > 2:
        return reduce(lambda left, right: apply(s, math.hypot, left, right), values)
    if not args or len(args) != 1 + (op in _BINARY):
        return None
    if s.jitted:
        return result(s, make.apply(op, *args), PY_FLOAT)
    if op == "sqrt":
        s.check(make.negate(make.below(args[0], make.const(0, FLOAT))), "math.sqrt gets a negative number")
    if op in ("math.gamma", "math.lgamma"):
        s.check(make.below(make.const(0, FLOAT), args[0]), f"{op} gets a number that is not positive")
    value = s.let(make.apply(op, *args))
    if op not in _NEVER_RAISE and op != "sqrt":
        s.check(make.apply("isfinite", value), f"math.{op.removeprefix('math.')} is out of range")
    return result(s, value, PY_FLOAT)


def _predicate(op: str, s: Builder, value: Value) -> Value | None:
    args = reals(value)
    return boolean(s.let(make.apply(op, *args))) if args else None


def _scaled(factor: float, s: Builder, value: Value) -> Value | None:
    args = reals(value)
    return result(s, make.apply("multiply", args[0], make.const(factor, FLOAT)), PY_FLOAT) if args else None


def _to_integer(op: str | None, s: Builder, value: Value) -> Value | None:
    found = as_number(value)
    if not found or found.expr.scalar.is_complex:
        return None
    if op in ("floor", "ceil") and any(kind.scalar.is_integer and not kind.weak for kind in found.kinds):
        size = make.apply("absolute", make.cast(found.expr, FLOAT))  # `math` takes NumPy's integers for floats.
        s.check(make.below(size, make.const(2**53, FLOAT)), "an integer is too large for a float to hold exactly")
    expr = make.apply(op, found.expr) if op and found.expr.scalar.is_float else found.expr
    expr = s.let(converted(expr, INT))
    if found.expr.scalar.name == "uint64":
        s.check(make.at_most(0, expr), "an integer needs more than 64 bits")
    return result(s, expr, PY_INT)


def _complex_function(op: str, s: Builder, value: Value) -> Value | None:
    if not (found := as_number(value)):
        return None
    s.rounding.add("complex arithmetic")
    expr = s.let(make.apply(op, make.cast(found.expr, COMPLEX)))
    s.check(make.apply("isfinite", expr), f"cmath.{op} is out of range")
    return result(s, expr, PY_COMPLEX)


for _function, _op in _MATH.items():
    rule(_function)(partial(_math, _op))
for _op in ("isnan", "isinf", "isfinite"):
    rule(getattr(math, _op))(partial(_predicate, _op))
for _op in ("exp", "sqrt", "log", "sin", "cos"):
    rule(getattr(cmath, _op))(partial(_complex_function, _op))
for _scale in (math.radians, math.degrees):
    rule(_scale)(partial(_scaled, _scale(1.0)))
rule(int, math.trunc)(partial(_to_integer, None))
rule(math.floor)(partial(_to_integer, "floor"))
rule(math.ceil)(partial(_to_integer, "ceil"))
rule(round)(partial(_to_integer, "rint"))


@rule(round)
def _round_to_digits(s: Builder, value: Value, ndigits: Value) -> Value | None:
    found = as_number(value)
    if ndigits == NONE:
        return apply(s, round, value)
    if not found or s.jitted:
        return None
    if not found.kind:
        return by_kind(s, [found], lambda kinds: kinds, lambda given, _: apply(s, round, given[0], ndigits))
    if not found.kind.weak:
        return apply(s, np.round, value, ndigits)
    digits = s.static(ndigits, "the number of digits")
    if found.kind == PY_INT and type(digits) is int and digits >= 0:
        return value
    if found.kind != PY_FLOAT or not 0 <= digits <= 15:
        return None
    scale = make.const(10.0**digits, FLOAT)
    return result(s, s.bind(make.call("round_decimal", found.expr, scale, of=FLOAT)), PY_FLOAT)


@rule(float)
def _float(s: Builder, value: Value) -> Value | None:
    args = reals(value)
    return result(s, args[0], PY_FLOAT) if args else None


@rule(complex)
def _complex(s: Builder, real: Value, imag: Value | None = None) -> Value | None:
    if imag is None and (found := as_number(real)):
        return result(s, make.cast(found.expr, COMPLEX), PY_COMPLEX)
    args = reals(real, imag or NONE)
    return result(s, make.apply("complex", *args, of=COMPLEX), PY_COMPLEX) if args else None


@rule(bool, operator.truth, on=Number)
def _truth(s: Builder, value: Number) -> Value:
    return boolean(s.let(make.cast(value.expr, BOOL)))


def stored_as(s: Builder, value: Number, to: Scalar) -> Expr:
    """A number as an array of this type takes it in. NumPy raises on some that do not fit, so all are checked."""
    expr = value.expr
    if expr.scalar.is_complex and not to.is_complex:
        s.refuse(f"a complex number is stored as {to.name}")
    if to.is_integer and not np.can_cast(expr.scalar.name, to.name):
        expr = s.let(converted(expr, INT))
        s.check(
            fits(expr, INT if value.expr.scalar.name == "uint64" and to == INT else to),
            f"a value does not fit {to.name}",
        )
        if value.expr.scalar.name == "uint64":
            s.check(make.at_most(0, expr), f"a value does not fit {to.name}")
    return make.cast(expr, to)


def _numpy_scalar(to: Scalar, s: Builder, value: Value) -> Value | None:
    if not (found := as_number(value)):
        return None
    checked = any(kind.weak for kind in found.kinds) or found.expr.scalar.is_inexact
    return result(s, stored_as(s, found, to) if checked else converted(found.expr, to))


for _name in sorted(SCALAR_NAMES):
    rule(np.dtype(_name).type)(partial(_numpy_scalar, Scalar(_name)))


def _part(part: str, s: Builder, value: Value) -> Value | None:
    found = as_number(value)
    if not found or any(kind.scalar == BOOL for kind in found.kinds):
        return None

    def stage(given: Sequence[Number], _: Scalar) -> Value:
        expr = real_part(given[0].expr, part)
        return tagged(s, expr, given, lambda kinds: Kind(expr.scalar, kinds[0].weak))

    return by_kind(s, [found], lambda kinds: kinds[0].scalar, stage)


rule(".real", np.real)(partial(_part, "real"))
rule(".imag", np.imag)(partial(_part, "imag"))


@rule(".conjugate()", ".conj()", on=Number)
def _conjugate(s: Builder, value: Number) -> Value | None:
    return (
        result(s, make.apply("conjugate", value.expr), value.kind)
        if value.kind and value.expr.scalar.is_complex
        else None
    )


@rule(".item()", ".tolist()", on=Number)
def _item(s: Builder, value: Number) -> Value | None:
    if any(kind.weak for kind in value.kinds) or len({kind.scalar.dtype.kind for kind in value.kinds}) > 1:
        return None
    return apply(s, type(next(iter(value.kinds)).convert(0).item()), value)


@rule(divmod)
def _divmod(s: Builder, left: Value, right: Value) -> Value:
    return Tuple((apply(s, operator.floordiv, left, right), apply(s, operator.mod, left, right)))


@rule(math.gcd)
def _gcd(s: Builder, left: Value, right: Value) -> Value | None:
    found = numbers(apply(s, abs, left), apply(s, abs, right))
    if not found or any(value.expr.type != INT for value in found):
        return None
    return result(s, make.apply("gcd", *(value.expr for value in found)), PY_INT)


def chosen(s: Builder, condition: Expr, then: Value, otherwise: Value) -> Value:
    """One of two values that both exist already."""
    pair = numbers(then, otherwise)
    form = pair and NumberForm(pair[0].kinds).union(s, NumberForm(pair[1].kinds))
    if not form or isinstance(condition, Const):
        return branch(s, condition, lambda: then, lambda: otherwise)
    leaves = zip(form.leaves(s, then), form.leaves(s, otherwise), strict=True)
    return form.value(iter([s.let(make.select(condition, left, right)) for left, right in leaves]))


def _extreme(compare: Any, s: Builder, /, first: Value, second: Value, *others: Value) -> Value:
    """Keeps the first unless a later one beats it, which decides ties and NaN."""

    def better(best: Value, other: Value) -> Value:
        pair: Sequence[Number] = numbers(best, other) or ()
        if pair and pair[0].kind == pair[1].kind == PY_INT:
            expr = make.apply("minimum" if compare is operator.lt else "maximum", pair[0].expr, pair[1].expr)
            return tagged(s, expr, (), lambda _: PY_INT)
        return chosen(s, truth(s, apply(s, compare, other, best)), other, best)

    return reduce(better, (second, *others), first)


rule(min)(partial(_extreme, operator.lt))
rule(max)(partial(_extreme, operator.gt))
