"""Operators on numbers, by Python's rules when both operands are Python's and by NumPy's otherwise."""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Const, Expr
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import BOOL, COMPLEX, FLOAT, INT, Scalar
from speedwell.compiler.ops.core.ufuncs import IN_PLACE, OPERATOR_UFUNCS, element, fits, loop_types
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch
from speedwell.compiler.stage.evaluate import as_jitted
from speedwell.compiler.stage.forms import NumberForm, widened
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import PY_COMPLEX, PY_FLOAT, PY_INT, Kind, Number, Static, Value, as_number, number

Plan = TypeVar("Plan", bound=Hashable)


def numbers(*values: Value) -> list[Number] | None:
    found = [as_number(value) for value in values]
    return None if None in found else [each for each in found if each]


def only(value: Number, kinds: frozenset[Kind]) -> Number:
    """The number, where it is known to be of one of these kinds."""
    form = NumberForm(kinds)
    expr = value.expr
    if expr.scalar.is_complex and not form.storage.is_complex:
        expr = make.apply("real", expr, of=Scalar(np.finfo(expr.scalar.name).dtype.name))
    found = form.value(iter([make.cast(expr, form.storage), value.tag]))
    assert isinstance(found, Number)
    return found


def by_kind(
    s: Builder,
    operands: Sequence[Number],
    plan: Callable[[tuple[Kind, ...]], Plan],
    stage: Callable[[Sequence[Number], Plan], Value],
) -> Value:
    """Stages an operation once if the operands' kinds all lead to one plan, and otherwise branches on a tag."""
    plans = {plan(kinds) for kinds in product(*(operand.kinds for operand in operands))}
    if len(plans) == 1:
        return stage(operands, plans.pop())
    at, mixed = next((at, operand) for at, operand in enumerate(operands) if not operand.kind)
    first = min(mixed.kinds, key=lambda kind: kind.code)

    def arm(kinds: frozenset[Kind]) -> Callable[[], Value]:
        return lambda: by_kind(s, [*operands[:at], only(mixed, kinds), *operands[at + 1 :]], plan, stage)

    return branch(s, make.equal(mixed.tag, first.code), arm(frozenset({first})), arm(mixed.kinds - {first}))


def tagged(s: Builder, expr: Expr, operands: Sequence[Number], kind: Callable[[tuple[Kind, ...]], Kind]) -> Value:
    """A result whose kind follows from the operands' kinds."""

    def tag(chosen: tuple[Kind, ...]) -> Expr:
        if len(chosen) == len(operands):
            return make.const(kind(chosen).code)
        operand = operands[len(chosen)]
        last, *others = sorted(operand.kinds, key=lambda each: each.code)
        result = tag((*chosen, last))
        for other in others:
            result = make.select(make.equal(operand.tag, other.code), tag((*chosen, other)), result)
        return result

    kinds = frozenset(map(kind, product(*(operand.kinds for operand in operands))))
    if isinstance(expr, Const) and len(kinds) == 1:
        return Static(next(iter(kinds)).convert(expr.value))
    return Number(s.let(expr), kinds, s.let(tag(())))


def operand_as(s: Builder, value: Number, to: Scalar) -> Expr:
    """A number as an operand of a ufunc that computes in `to`. NumPy raises on a Python int that does not fit."""
    if PY_INT in value.kinds and to.is_integer and value.expr.type == INT:
        s.check(fits(value.expr, to), f"an integer is out of range for {to.name}")
    return make.cast(value.expr, to)


def refuse_narrow_when_jitted(s: Builder, scalars: Sequence[Scalar]) -> None:
    if s.jitted and not {BOOL, INT, FLOAT, COMPLEX}.issuperset(scalars):
        s.refuse("@njit code computes in a type narrower than 64 bits, where Numba's promotion differs")


def scalar_ufunc(s: Builder, ufunc: np.ufunc, operands: Sequence[Number], is_operator: bool) -> Value:
    name = ufunc.__name__
    refuse_narrow_when_jitted(s, [operand.expr.scalar for operand in operands])

    if is_operator and PY_COMPLEX in operands[0].kinds and Kind(FLOAT) in operands[-1].kinds:
        # np.float64 is a subclass of float, and a Python complex on the left takes it for one.
        if not operands[0].kind or not operands[-1].kind:
            s.refuse("a number that may be complex meets one that may be NumPy's")
        operands = [operands[0], number(operands[1].expr, PY_FLOAT)]

    if is_operator and name == "power" and not s.jitted and _may_give_a_float(s, *operands):
        base, exponent = operands

        def reciprocal() -> Value:
            return scalar_ufunc(s, ufunc, [number(s.let(widened(base.expr, FLOAT)), PY_FLOAT), exponent], True)

        return branch(s, make.below(exponent.expr, 0), reciprocal, lambda: _whole_power(s, base, exponent))

    def is_python(kinds: tuple[Kind, ...]) -> bool:
        return is_operator and all(kind.weak for kind in kinds)

    def plan(kinds: tuple[Kind, ...]) -> tuple[Scalar, Scalar] | None:
        narrow = any(kind.scalar not in (BOOL, INT, FLOAT) for operand in operands for kind in operand.kinds)
        if name in COMPARISONS and not narrow and any(operand.expr.type == FLOAT for operand in operands):
            return FLOAT, BOOL
        return _python_types(name, kinds, operands[-1].expr) if is_python(kinds) else loop_types(ufunc, kinds)

    def stage(given: Sequence[Number], types: tuple[Scalar, Scalar] | None) -> Value:
        if types is None:
            s.lacks_rule(*(value.expr.scalar.name for value in given))
        computed, result = types
        if is_operator and all(any(kind.weak for kind in value.kinds) for value in given):
            # Python's checks also serve for NumPy operands, which at worst give up where they need not.
            exact = name in COMPARISONS or all(not value.expr.scalar.is_inexact for value in given)
            args = [widened(value.expr, computed) if exact else make.cast(value.expr, computed) for value in given]
            expr = _python_operation(s, ufunc, args, result)
        else:
            args = [operand_as(s, value, computed) for value in given]
            if name == "power" and computed.is_integer:
                s.check(make.at_most(make.const(0, computed), args[1]), "an integer has a negative power")
            in_array = not is_operator or any(kind.zero_dimensional for value in given for kind in value.kinds)
            expr = element(s, ufunc, args, result, in_array)
        return tagged(s, expr, given, lambda kinds: Kind(result, is_python(kinds)))

    return by_kind(s, operands, plan, stage)


def _may_give_a_float(s: Builder, base: Number, exponent: Number) -> bool:
    """Python's `int ** int` does for a negative exponent."""
    are_ints = base.kind == exponent.kind == PY_INT and not isinstance(exponent.expr, Const)
    return are_ints and s.has_failed("an integer has a negative power")


def _whole_power(s: Builder, base: Number, exponent: Number) -> Value:
    return number(s.let(_python_operation(s, np.power, [base.expr, exponent.expr], INT)), PY_INT)


def _python_types(name: str, kinds: tuple[Kind, ...], last: Expr) -> tuple[Scalar, Scalar] | None:
    widest = max((kind.scalar for kind in kinds), key=(BOOL, INT, FLOAT, COMPLEX).index)
    bitwise = name.startswith("bitwise")
    if widest.is_inexact and (bitwise or "shift" in name or name == "invert"):
        return None
    if widest == COMPLEX and name not in ("add", "subtract", "multiply", "divide", "power", "negative", "absolute"):
        return (COMPLEX, BOOL) if name in ("equal", "not_equal") else None
    if widest == BOOL and not bitwise:
        widest = INT
    if widest == INT and (name == "divide" or (name == "power" and isinstance(last, Const) and last.value < 0)):
        widest = FLOAT
    return widest, BOOL if name in COMPARISONS else FLOAT if (name, widest) == ("absolute", COMPLEX) else widest


def _python_operation(s: Builder, ufunc: np.ufunc, args: list[Expr], result: Scalar) -> Expr:
    name, of, x, y = ufunc.__name__, args[0].scalar, args[0], args[-1]
    if (name, of) == ("power", COMPLEX) and not (isinstance(y, Const) and y.value.real > 0 and not y.value.imag):
        s.check(make.apply("not_equal", x, make.const(0, of)), "zero is raised to a complex power")
    if name in ("divide", "floor_divide", "remainder"):
        s.check(make.apply("not_equal", y, make.const(0, of)), "a division by zero")
    if of == INT:
        match name:
            case "add" | "subtract" | "multiply":
                return make.apply(f"checked_{name}", x, y)
            case "negative":
                return make.apply("checked_subtract", 0, x)
            case "absolute":
                return make.apply("maximum", x, make.apply("checked_subtract", 0, x))
            case "floor_divide":
                overflows = make.every([make.equal(y, -1), make.equal(x, -(2**63))])
                s.check(make.negate(overflows), "an integer needs more than 64 bits")
            case "power":
                s.check(make.at_most(0, y), "an integer has a negative power")
                return make.apply("checked_multiply", x, x) if y == make.const(2) else make.apply("checked_power", x, y)
            case "left_shift":
                s.check(make.every([make.at_most(0, y), make.below(y, 63)]), "a shift is negative or too long")
                return make.apply("checked_multiply", x, make.apply("left_shift", 1, y))
            case "right_shift":
                s.check(make.at_most(0, y), "a shift is negative")
                return make.apply("right_shift", x, make.apply("minimum", y, 63))
    value = element(s, ufunc, args, result, in_array=False)
    if name == "power" or (name, of) == ("absolute", COMPLEX):
        if s.jitted and isinstance(y, Const) and y.value < 0 and not isinstance(x, Const) and x.scalar == INT:
            s.refuse("@njit code takes an integer to a negative power")
        value = s.let(value)
        s.check(make.apply("isfinite", value) if not s.jitted else make.TRUE, "a power overflows or is complex")
    return value


def _operator(function: Any, s: Builder, /, *operands: Value) -> Value | None:
    if all(isinstance(operand, Static) for operand in operands) and not (s.jitted and function in (operator.pow, pow)):
        return _folded(s, function, [operand.value for operand in operands if isinstance(operand, Static)])
    found = numbers(*(map(as_jitted, operands) if s.jitted else operands))
    ufunc = OPERATOR_UFUNCS[function]
    return scalar_ufunc(s, ufunc, found, is_operator=True) if found and len(found) == ufunc.nin else None


def _folded(s: Builder, function: Any, values: list[Any]) -> Value:
    try:
        with np.errstate(all="ignore"):
            return Static(function(*values))
    except (ArithmeticError, TypeError, ValueError) as error:
        s.give_up(f"the code raises {type(error).__name__}")


def _in_place(function: Any, s: Builder, left: Value, right: Value) -> Value:
    if isinstance(left, Number) and any(kind.zero_dimensional for kind in left.kinds):
        s.refuse("a 0-D array is updated in place")
    return apply(s, function, left, right)


for _function in OPERATOR_UFUNCS:
    rule(_function)(partial(_operator, _function))
for _updating, _function in IN_PLACE.items():
    rule(_updating)(partial(_in_place, _function))


def index_of(s: Builder, value: Value, purpose: str = "an index") -> Expr:
    """An integer as `operator.index` takes it."""
    found = as_number(value := value.ready(s)) or as_number(attempt(s, operator.index, value) or value)
    whole = (
        frozenset(kind for kind in found.kinds if kind.scalar.is_integer or (kind.weak and kind.scalar == BOOL))
        if found
        else ()
    )
    if not found or not whole:
        s.refuse(f"{purpose} is {value.describe()}, and no integer")
    if whole != found.kinds:
        s.check(make.some(make.equal(found.tag, kind.code) for kind in whole), f"{purpose} is no integer")
    expr = s.let(make.cast(found.expr, INT))
    if found.expr.scalar.name == "uint64":
        s.check(make.at_most(0, expr), f"{purpose} is too large")
    return expr


def position_in(s: Builder, index: Expr, extent: Expr) -> Expr:
    """Where a possibly negative index points, once it is checked."""
    known = s.ranges.normal(index)
    if isinstance(known, Const) and known.value < 0:
        s.check(make.at_most(-known.value, extent), "an index is out of range")
        return make.apply("subtract", extent, -known.value)
    s.check(make.below(index, extent), "an index is out of range")
    if s.ranges.holds(make.at_most(0, index)):
        return known if isinstance(known, Const) else index
    s.check(make.at_most(make.apply("subtract", 0, extent), index), "an index is out of range")
    return s.let(make.apply("wrap", index, extent))
