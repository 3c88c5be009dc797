"""NumPy's ufuncs on single elements. NumPy itself says which types each one computes in."""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Const, Expr, Map
from speedwell.compiler.ir.primitives import COMPARISONS, INNER_LOOPS, TRANSCENDENTAL
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, SCALAR_NAMES, Scalar
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.values import PY_INT, TO_THE_BIT, Kind

_DIRECT = (
    *TRANSCENDENTAL, *sorted(COMPARISONS), "sqrt", "cbrt", "hypot", "logaddexp", "floor", "ceil", "trunc", "rint",
    "sign", "copysign", "signbit", "conjugate", "isnan", "isinf", "isfinite", "fmin", "fmax", "gcd",
    "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "negative", "absolute",
)  # fmt: skip
_COMPOSED = (
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power", "float_power", "square",
    "positive", "fabs", "reciprocal", "minimum", "maximum", "left_shift", "right_shift", "logical_and", "logical_or",
    "logical_xor", "logical_not", "deg2rad", "radians", "rad2deg", "degrees", "heaviside",
)  # fmt: skip
_ON_COMPLEX = {
    "add", "subtract", "multiply", "divide", "negative", "positive", "absolute", "conjugate", "square", "power", "exp",
    "log", "sqrt", "sin", "cos", "equal", "not_equal", "isnan", "isfinite",
}  # fmt: skip

UFUNCS = tuple(getattr(np, name) for name in (*_DIRECT, *_COMPOSED))

OPERATOR_UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power, pow: np.power,
    operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor, operator.neg: np.negative, operator.pos: np.positive,
    operator.invert: np.invert, abs: np.absolute, operator.lt: np.less, operator.le: np.less_equal,
    operator.gt: np.greater, operator.ge: np.greater_equal, operator.eq: np.equal, operator.ne: np.not_equal,
}  # fmt: skip

IN_PLACE: dict[Any, Any] = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
}


@cache
def loop_types(ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> tuple[Scalar, Scalar] | None:
    """The type that the operands are converted to, and the result's."""
    name = ufunc.__name__
    if name in COMPARISONS and PY_INT in kinds and all(np.can_cast(kind.scalar.name, "int64") for kind in kinds):
        return INT, BOOL  # A Python int is compared exactly, even if the other's type could not hold it.
    given = [type(kind.convert(0)) if kind.weak and kind.scalar != BOOL else kind.scalar.dtype for kind in kinds]
    try:
        *operands, result = (dtype.name for dtype in ufunc.resolve_dtypes((*given, None)))
    except TypeError:
        return None
    if len(set(operands)) > 1 or not {*operands, result} <= SCALAR_NAMES:
        return None
    return None if "complex" in operands[0] and name not in _ON_COMPLEX else (Scalar(operands[0]), Scalar(result))


def fits(value: Expr, to: Scalar) -> Expr:
    """Whether an int64 is within another integer type's range."""
    limits = np.iinfo(to.name)
    low = make.at_most(int(limits.min), value) if to != INT else make.TRUE
    return make.every([low, make.at_most(value, int(limits.max)) if limits.max < 2**63 - 1 else make.TRUE])


def converted(value: Expr, to: Scalar) -> Expr:
    """As `astype` converts. It gives up on a float that no integer matches, where the result depends on the CPU."""
    if value.scalar.is_complex and not to.is_complex and to != BOOL:
        value = real_part(value, "real")
    if value.scalar.is_float and to.is_integer:
        limit = 2.0**31 if to.dtype.itemsize < 4 or to.name == "int32" else 2.0**63
        value = make.apply("checked_truncate", make.cast(value, FLOAT), make.const(limit, FLOAT), of=INT)
    return make.cast(value, to)


def real_part(value: Expr, part: str) -> Expr:
    if not value.scalar.is_complex:
        return value if part == "real" else make.const(0, value.scalar)
    return make.apply(part, value, of=Scalar(np.finfo(value.scalar.name).dtype.name))


def inner_loop(s: Builder, name: str) -> Expr:
    """The address of NumPy's own loop on doubles."""
    s.prologue.run(f"needs_same_loop({name!r})")
    return s.prologue.input(f"loop_address({name!r})", f"{name}_loop", INT)


def element(s: Builder, ufunc: np.ufunc, args: Sequence[Expr], result: Scalar, in_array: bool) -> Expr:
    """One element of the result, from operands of the loop's type. Scalars and arrays take `power` differently."""
    value = _element(s, ufunc, args, result, in_array)
    if TO_THE_BIT not in s.demands or s.jitted or not isinstance(value, Map) or value.op not in INNER_LOOPS:
        return value
    # NumPy has shortcuts for an exponent that is one number, and an array of exponents may or may not be.
    is_doubtful = value.op == "power" and bool(reads(args[1]))
    if value.type != FLOAT or is_doubtful or ufunc.__name__ != value.op:
        return value
    return make.apply(f"numpy.{value.op}", inner_loop(s, value.op), *value.args, of=FLOAT)


def _element(s: Builder, ufunc: np.ufunc, args: Sequence[Expr], result: Scalar, in_array: bool) -> Expr:
    name, of = ufunc.__name__, args[0].scalar
    x, y, zero, one = args[0], args[-1], make.const(0, of), make.const(1, of)
    if of.is_complex and name not in ("add", "subtract", "negative", "conjugate", "equal", "not_equal"):
        s.rounding.add("complex arithmetic")
    match name:
        case "add" | "maximum" | "fmax" | "bitwise_or" | "logical_or" if of == BOOL or name == "logical_or":
            return make.some(make.cast(arg, BOOL) for arg in args)
        case "multiply" | "minimum" | "fmin" | "bitwise_and" | "logical_and" if of == BOOL or name == "logical_and":
            return make.every(make.cast(arg, BOOL) for arg in args)
        case "bitwise_xor" | "logical_xor" if of == BOOL or name == "logical_xor":
            return make.apply("not_equal", *(make.cast(arg, BOOL) for arg in args))
        case "invert" | "logical_not" if of == BOOL or name == "logical_not":
            return make.negate(make.cast(x, BOOL))
        case "add" | "subtract" | "multiply":
            return make.apply(f"wrapping_{name}" if of == INT else name, x, y)
        case "negative" if of == INT:
            return make.apply("wrapping_subtract", zero, x)
        case "positive":
            return x
        case "floor" | "ceil" | "trunc" | "conjugate" if not of.is_inexact:
            return x
        case "sign" if of.dtype.kind == "u":  # Numba takes the top bit for a sign.
            return make.select(make.equal(x, zero), zero, one)
        case "absolute" if of.dtype.kind in "bu":
            return x
        case "isnan" | "isinf" | "isfinite" if not of.is_inexact:
            return make.const(name == "isfinite", BOOL)
        case "square":
            return make.apply("wrapping_multiply", x, x) if of == INT else make.apply("square", x)
        case "fabs":
            return make.apply("absolute", x)
        case "divide":
            return make.apply("complex_divide" if of.is_complex else "divide", x, y)
        case "reciprocal" if of.is_float:
            return make.apply("divide", one, x)
        case "floor_divide" | "remainder":
            return make.apply(f"float_{name}" if of.is_float else name, x, y)
        case "minimum" | "maximum":
            return make.apply(f"nan_{name}" if of.is_float else name, x, y)
        case "fmin" | "fmax" if of.is_integer:
            return make.apply(f"{name[1:]}imum", x, y)
        case "left_shift" | "right_shift":
            beyond = zero if name == "left_shift" else make.select(make.below(x, zero), make.const(-1, of), zero)
            within = make.every([make.at_most(zero, y), make.below(y, make.const(of.dtype.itemsize * 8, of))])
            return make.select(within, make.apply(name, x, y), beyond)
        case "deg2rad" | "radians" | "rad2deg" | "degrees":
            return make.apply("multiply", x, make.const(ufunc(of.dtype.type(1)), of))
        case "heaviside":
            step = make.select(make.below(x, zero), zero, make.select(make.below(zero, x), one, x))
            return make.select(make.equal(x, zero), y, step)
        case "power" | "float_power":
            return _power(x, y, in_array and name == "power")
        case "fmod" if of.is_float:
            return make.apply(name, x, y)
    if name not in _DIRECT:
        s.lacks_rule(of.name)
    return make.apply(name, *args, of=result)


def _power(base: Expr, exponent: Expr, in_array: bool) -> Expr:
    of, known = base.scalar, exponent.value if isinstance(exponent, Const) else None
    if of.is_integer:
        return (
            make.apply("wrapping_multiply" if of == INT else "multiply", base, base)
            if known == 2
            else make.apply("integer_power", base, exponent)
        )
    if known == 2 and (in_array or of.is_complex):
        return make.apply("square", base)
    if of.is_complex and known in range(3, 17):  # NumPy and Python multiply these out too.
        count = int(complex(known or 0).real)
        if count % 2:
            return make.apply("multiply", base, _power(base, make.const(count - 1, of), in_array))
        return make.apply("square", _power(base, make.const(count // 2, of), in_array))
    if in_array and of.is_float and known in (0.5, 1, -1):  # NumPy has these shortcuts too.
        reciprocal = make.apply("divide", make.const(1, of), base)
        return make.apply("sqrt", base) if known == 0.5 else base if known == 1 else reciprocal
    return make.apply("math.pow" if of == FLOAT and not in_array else "power", base, exponent)
