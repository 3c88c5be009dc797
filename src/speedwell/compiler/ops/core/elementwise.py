"""Ufuncs, operators and their kin on arrays."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, Part, Reduce
from speedwell.compiler.ir.types import BOOL, FLOAT, Scalar
from speedwell.compiler.ops.core.arithmetic import by_kind, numbers, operand_as, refuse_narrow_when_jitted, scalar_ufunc
from speedwell.compiler.ops.core.arrays import (
    Masked,
    as_array,
    broadcast,
    common_type,
    copy_of,
    fill,
    mapped,
    operand,
    scalar_type,
    with_axis,
)  # fmt: skip
from speedwell.compiler.ops.core.maths import result
from speedwell.compiler.ops.core.ufuncs import (
    IN_PLACE,
    OPERATOR_UFUNCS,
    UFUNCS,
    converted,
    element,
    loop_types,
    real_part,
)
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import NONE, Demand, Kind, NdArray, Number, Static, Value, as_number, number


def everywhere(s: Builder, array: NdArray, test: Callable[[Expr], Expr]) -> Expr:
    axes = s.axes(array.shape)
    return Reduce("all", axes, test(array.at(tuple(axis.var for axis in axes))))


def ufunc_call(s: Builder, ufunc: np.ufunc, values: Sequence[Value], is_operator: bool = False) -> Value:
    operands = [operand(s, value) for value in values]
    scalars = [each for each in operands if isinstance(each, Number)]
    if len(scalars) == len(operands):
        return scalar_ufunc(s, ufunc, scalars, is_operator)
    refuse_narrow_when_jitted(s, [each.scalar for each in operands if isinstance(each, NdArray)])

    def merged(parts: Sequence[Any], of_array: Callable[[NdArray], Any]) -> list[Any]:
        rest = iter(parts)
        return [of_array(each) if isinstance(each, NdArray) else next(rest) for each in operands]

    def plan(kinds: tuple[Kind, ...]) -> tuple[Scalar, Scalar] | None:
        return loop_types(ufunc, tuple(merged(kinds, lambda array: Kind(array.scalar))))

    def stage(given: Sequence[Number], types: tuple[Scalar, Scalar] | None) -> Value:
        if types is None:
            s.lacks_rule(*(each.describe() for each in operands))
        computed, of = types
        args = merged([operand_as(s, value, computed) for value in given], lambda array: array)
        if ufunc is np.power and computed.is_integer:

            def natural(power: Expr) -> Expr:
                return make.at_most(make.const(0, computed), make.cast(power, computed))

            holds = everywhere(s, args[1], natural) if isinstance(args[1], NdArray) else natural(args[1])
            s.check(holds, "an integer has a negative power")
        if ufunc is np.power and is_operator and isinstance(args[0], NdArray) and args[0].scalar == BOOL:
            s.refuse("a bool array is raised to a power")
        return mapped(s, args, lambda *parts: element(s, ufunc, [make.cast(p, computed) for p in parts], of, True))

    return by_kind(s, scalars, plan, stage)


def write_into(s: Builder, target: NdArray, value: Value, where: Value | None = None) -> NdArray:
    """Stores a ufunc's result in its `out`."""
    source = operand(s, value)
    of = source.scalar if isinstance(source, NdArray) else source.expr.scalar
    if not np.can_cast(of.name, target.scalar.name, "same_kind"):
        s.give_up(f"a {of.name} result goes into a {target.scalar.name} array")
    if isinstance(source, NdArray) and source.rank > target.rank:
        s.give_up("shapes do not broadcast")
    spread = broadcast(s, source, target.shape) if isinstance(source, NdArray) else source
    mask = broadcast(s, as_array(s, where), target.shape) if where else None
    if mask and mask.scalar != BOOL:
        s.refuse("`where` is no bool array")
    fill(
        s, target,
        lambda at: make.cast(spread.at(at) if isinstance(spread, NdArray) else spread.expr, target.scalar),
        mask.at if mask else None,
    )  # fmt: skip
    return target


def _ufunc(
    ufunc: np.ufunc, s: Builder, /, *values: Value, out: Value = NONE, where: Value | None = None, dtype: Value = NONE
) -> Value | None:
    if dtype != NONE:
        if scalar_type(s, dtype) != FLOAT or "d" * ufunc.nin + "->d" not in ufunc.types:
            return None
        given = [operand(s, value) for value in values[: ufunc.nin]]
        if any(_type_of(each).is_complex for each in given):
            return None
        values = (*(apply(s, np.float64, each) for each in given), *values[ufunc.nin :])
    if len(values) == ufunc.nin + 1 and out == NONE:
        values, out = values[:-1], values[-1]
    if len(values) != ufunc.nin or not (isinstance(out, NdArray) or (out == NONE and not where)):
        return None
    value = ufunc_call(s, ufunc, values)
    return write_into(s, out, value, where) if isinstance(out, NdArray) else value


def _operator(ufunc: np.ufunc, s: Builder, /, *values: Value) -> Value | None:
    return ufunc_call(s, ufunc, values, is_operator=True) if len(values) == ufunc.nin else None


def _in_place(ufunc: np.ufunc, s: Builder, target: NdArray, value: Value) -> Value:
    return write_into(s, target, ufunc_call(s, ufunc, (target, value), is_operator=True))


def _is_sequence(s: Builder, value: Value) -> bool:
    if isinstance(value, Static | Number | NdArray):
        return False
    return attempt(s, type, value) in (Static(list), Static(tuple))


def _with_sequence(ufunc: np.ufunc, s: Builder, left: Value, right: Value) -> Value | None:
    """NumPy's operand goes first, even in `items += array`, and makes an array of the list."""
    for own, other in ((left, right), (right, left)):
        # A scalar leaves `*` to the list, which repeats itself.
        is_scalar = ufunc is not np.multiply and is_numpys(own)
        if (is_scalar or isinstance(own, NdArray)) and _is_sequence(s, other):
            require_numpys(s, own)
            return ufunc_call(s, ufunc, (left, right), is_operator=True)
    return None


def is_numpys(value: Value) -> bool:
    """Whether it is a number that may be one of NumPy's."""
    return bool((found := as_number(value)) and not all(kind.weak for kind in found.kinds))


def require_numpys(s: Builder, value: Value) -> None:
    if (found := as_number(value)) and any(kind.weak for kind in found.kinds):
        own = sorted(kind.code for kind in found.kinds if not kind.weak)
        s.check(make.some(make.equal(found.tag, code) for code in own), "a number is Python's, and not NumPy's")


def _outer(ufunc: np.ufunc, s: Builder, left: Value, right: Value) -> Value:
    first, second = as_array(s, left), as_array(s, right)
    for _ in range(second.rank):
        first = with_axis(first, first.rank)
    return ufunc_call(s, ufunc, (first, second))


def _under_mask(key: Any, s: Builder, /, *values: Value) -> Value | None:
    selections = [value for value in values if isinstance(value, Masked)]
    alike = all((isinstance(v, Masked) and v.key == selections[0].key) or as_number(v) for v in values)
    if not alike or (key in (operator.pow, np.power) and isinstance(values[-1], Masked)):
        return None
    operands = [value.array if isinstance(value, Masked) else value for value in values]
    if key in IN_PLACE and isinstance(operands[0], NdArray):
        operands[0] = copy_of(s, operands[0])
    found = apply(s, key, *operands)
    return replace(selections[0], array=found) if isinstance(found, NdArray) else None


for _each in UFUNCS:
    rule(_each)(partial(_ufunc, _each))
    rule(_each.outer)(partial(_outer, _each))
for _function, _each in OPERATOR_UFUNCS.items():
    rule(_function, among=NdArray)(partial(_operator, _each))
for _updating, _function in IN_PLACE.items():
    rule(_updating, on=NdArray)(partial(_in_place, OPERATOR_UFUNCS[_function]))
for _function in (*IN_PLACE, *IN_PLACE.values(), operator.lt, operator.le, operator.gt, operator.ge):
    _each = OPERATOR_UFUNCS[IN_PLACE.get(_function, _function)]
    rule(_function, among=(Number, Static, NdArray))(partial(_with_sequence, _each))
for _key in (*UFUNCS, *OPERATOR_UFUNCS, *IN_PLACE):
    rule(_key, among=Masked, raw=True)(partial(_under_mask, _key))


def _combined(s: Builder, parts: Sequence[NdArray | Expr], function: Callable[..., Expr]) -> Value:
    if any(isinstance(part, NdArray) for part in parts):
        return mapped(s, parts, function)
    return result(s, function(*parts))


def _each_element(s: Builder, value: Value, function: Callable[[Expr], Expr]) -> Value:
    found = operand(s, value)
    return _combined(s, [found if isinstance(found, NdArray) else found.expr], function)


def _type_of(value: NdArray | Number) -> Scalar:
    return value.scalar if isinstance(value, NdArray) else value.expr.scalar


@rule(np.where)
def _where(s: Builder, condition: Value, then: Value, otherwise: Value) -> Value:
    test, *arms = (operand(s, value) for value in (condition, then, otherwise))
    of = common_type(s, arms, weak=True)
    parts = [test if isinstance(test, NdArray) else test.expr]
    parts += [arm if isinstance(arm, NdArray) else operand_as(s, arm, of) for arm in arms]
    found = _combined(s, parts, lambda c, a, b: make.select(make.cast(c, BOOL), make.cast(a, of), make.cast(b, of)))
    scalar = as_number(found)
    return number(scalar.expr, Kind(of, zero_dimensional=not s.jitted)) if scalar else found


@rule(np.clip, ".clip()")
def _clip(
    s: Builder,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    out: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value | None:
    value: Value = apply(s, np.positive, a) if as_number(a) else as_array(s, a)
    bounds = [(np.maximum, a_min if min == NONE else min), (np.minimum, a_max if max == NONE else max)]
    given = [(ufunc, operand(s, bound)) for ufunc, bound in bounds if bound != NONE]
    if not given:
        return None
    of = Static(common_type(s, [operand(s, value), *(bound for _, bound in given)], weak=True).dtype)
    value = apply(s, of.value.type, value) if as_number(value) else as_array(s, value, of)
    for ufunc, bound in given:
        value = ufunc_call(s, ufunc, (value, bound))
    return write_into(s, out, value) if isinstance(out, NdArray) else value


@rule(".astype()", on=(NdArray, Number))
def _as_type(s: Builder, value: NdArray | Number, dtype: Value, copy: Value | None = None) -> Value | None:
    to = scalar_type(s, dtype)
    if isinstance(value, Number):
        if any(kind.weak or (copy and kind.borrowed) for kind in value.kinds):
            return None

        def stage(given: Sequence[Number], is_array: bool) -> Value:
            expr = converted(given[0].expr, to)
            return number(s.let(expr), Kind(to, zero_dimensional=True)) if is_array else result(s, expr)

        return by_kind(s, [value], lambda kinds: kinds[0].zero_dimensional, stage)
    return value if copy and not s.static(copy, "copy") and to == value.scalar else copy_of(s, value, to)


_PARTS_AS_VIEWS: Demand = ("view", "the real and imaginary parts of arrays")


def _view_of_part(s: Builder, array: NdArray, part: Literal["real", "imag"]) -> NdArray:
    if array.base in s.copies.read_only:
        s.refuse("a view is taken of the parts of a read-only array")
    return replace(array, base=s.bind(Part(array.base, array.base_shape, part)))


def _part(part: Literal["real", "imag"], s: Builder, array: NdArray) -> Value:
    if part == "real" and not array.scalar.is_complex:
        return array
    if _PARTS_AS_VIEWS in s.demands and array.scalar.is_complex:
        return _view_of_part(s, array, part)
    # NumPy gives a view. A copy fuses, and is the same as long as it is not kept and neither is written afterwards.
    made = mapped(s, [array], lambda value: real_part(value, part))
    s.copies.views.append((made.base, array.base))
    s.copies.true_views.append(_PARTS_AS_VIEWS)
    return made


rule(".real", np.real, on=NdArray)(partial(_part, "real"))
rule(".imag", np.imag, on=NdArray)(partial(_part, "imag"))


@rule(setattr, on=NdArray)
def _set_part(s: Builder, array: NdArray, name: Static, value: Value) -> Value | None:
    if name.value not in ("real", "imag") or not array.scalar.is_complex:
        return None
    # A copy first, since the value may be the other part of the same memory.
    source = value if as_number(value) else copy_of(s, as_array(s, value))
    return apply(s, operator.setitem, _view_of_part(s, array, name.value), Static(...), source)


@rule(".conj()", ".conjugate()", on=NdArray)
def _conjugate(s: Builder, array: NdArray) -> Value:
    return apply(s, np.conjugate, array) if array.scalar.is_complex else array


@rule(np.angle)
def _angle(s: Builder, z: Value) -> Value:
    parts = (_each_element(s, z, partial(real_part, part=part)) for part in ("imag", "real"))
    return apply(s, np.arctan2, *parts)


@rule(np.round, np.around, ".round()")
def _round(s: Builder, a: Value, decimals: Value | None = None) -> Value | None:
    digits, of = s.static(decimals, "the number of decimals") if decimals else 0, _type_of(operand(s, a))
    if of.is_integer and digits >= 0 and (found := as_number(a)) and found.kind and not s.jitted:
        return number(found.expr)
    if not of.is_float or abs(digits) > 15 or (s.jitted and digits):
        return None
    scale, (there, back) = make.const(10.0 ** abs(digits), of), ("multiply", "divide")[:: 1 if digits >= 0 else -1]
    return _each_element(s, a, lambda x: make.apply(back, make.apply("rint", make.apply(there, x, scale)), scale))


@rule(np.nan_to_num)
def _nan_to_num(s: Builder, x: Value, *, nan: Value | None = None) -> Value | None:
    of, filler = _type_of(operand(s, x)), numbers(nan or Static(0.0))
    if not of.is_float or not filler:
        return None
    largest = float(np.finfo(of.name).max)

    def finite(value: Expr) -> Expr:
        bounded = make.apply("fmax", make.apply("fmin", value, make.const(largest, of)), make.const(-largest, of))
        return make.select(make.apply("isnan", value), make.cast(filler[0].expr, of), bounded)

    return _each_element(s, x, finite)


@rule(np.sinc)
def _sinc(s: Builder, x: Value) -> Value | None:
    if _type_of(operand(s, x)) != FLOAT:
        return None

    def sinc(value: Expr) -> Expr:
        angle = make.apply("multiply", make.const(np.pi, FLOAT), value)
        ratio = make.apply("divide", make.apply("sin", angle), angle)
        return make.select(make.equal(value, make.const(0, FLOAT)), make.const(1, FLOAT), ratio)

    return _each_element(s, x, sinc)
