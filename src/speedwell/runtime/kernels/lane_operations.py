"""Applies a function of numbers in every lane, with the bits that Numba's own call would give in each.

Numba settles the types. The code is the first of these that the function has:

    a form          Vector instructions.
    a plain loop    Over all lanes, for a function that cannot fail and that LLVM vectorises.
    a first try     Either of those, which leaves the lanes that it is unsure of to calls.
    calls           One for each lane that takes part. They do not wait for each other, as those of one trip do.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from .arithmetic import clear_abs_comparison, sure_power
from .lane_values import LaneWriter, is_in_lanes, lane_intrinsic, lane_types, number_kind, real_type, type_in_lane
from .numba_on_demand import numba
from .vector_math import moderate_cos, moderate_power, moderate_sin

IN_PLAIN_LOOPS = frozenset({
    "vector_exp", "vector_log", "vector_log2", "vector_log10", "vector_tanh",
    "divide", "fused_product", "fused_square", "maximum", "minimum", "sign", "signbit", "wrap_index",
})  # fmt: skip
FIRST_TRIES = {
    "compare_abs": clear_abs_comparison,
    "libm_pow": sure_power,
    "vector_cos": moderate_cos,
    "vector_power": moderate_power,
    "vector_sin": moderate_sin,
}
"""Each gives NaN where it is unsure."""
COMPARISON_SIGNS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def float_forms(strip: LaneWriter) -> dict[str, Callable[..., Any]]:
    builder, test = strip.builder, strip.builder.fcmp_ordered

    def own(name: str) -> Callable[..., Any]:
        return lambda *operands: strip.call(f"llvm.{name}", operands[0].type, *operands)

    def is_nan(x: Any) -> Any:
        return builder.fcmp_unordered("uno", x, x)

    return {
        **{name: own(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
        **{name: functools.partial(test, sign) for name, sign in COMPARISON_SIGNS.items()},
        "ne": functools.partial(builder.fcmp_unordered, "!="),
        "add": builder.fadd,
        "sub": builder.fsub,
        "mul": builder.fmul,
        "truediv": builder.fdiv,
        "neg": builder.fneg,
        "abs": own("fabs"),
        "isnan": is_nan,
        "isinf": lambda x: test("==", own("fabs")(x), strip.like(x, math.inf)),
        "isfinite": lambda x: test("<", own("fabs")(x), strip.like(x, math.inf)),
        "min": lambda x, y: builder.select(test("<", y, x), y, x),
        "max": lambda x, y: builder.select(test(">", y, x), y, x),
        "nan_minimum": lambda x, y: builder.select(builder.or_(test("<", x, y), is_nan(x)), x, y),
        "nan_maximum": lambda x, y: builder.select(builder.or_(test(">", x, y), is_nan(x)), x, y),
    }


def integer_forms(strip: LaneWriter, is_signed: bool) -> dict[str, Callable[..., Any]]:
    builder = strip.builder
    test, shift = (builder.icmp_signed, builder.ashr) if is_signed else (builder.icmp_unsigned, builder.lshr)

    def in_range(places: Any) -> Any:
        """As it is in the lanes that take part. In another, too long a shift would be poison."""
        return builder.and_(places, strip.like(places, places.type.element.width - 1))

    return {
        **{name: functools.partial(test, sign) for name, sign in COMPARISON_SIGNS.items()},
        **{name: getattr(builder, name) for name in ("add", "sub", "mul", "neg", "and_", "or_", "xor")},
        "wrapping_add": builder.add,
        "wrapping_subtract": builder.sub,
        "wrapping_multiply": builder.mul,
        "invert": builder.not_,
        "lshift": lambda x, places: builder.shl(x, in_range(places)),
        "rshift": lambda x, places: shift(x, in_range(places)),
        "abs": lambda x: builder.select(test("<", x, x.type(None)), builder.neg(x), x),
        "min": lambda x, y: builder.select(test("<", y, x), y, x),
        "max": lambda x, y: builder.select(test(">", y, x), y, x),
    }


def vector_form(strip: LaneWriter, name: str, kind: str, operands: list[list[Any]]) -> list[Any] | None:
    """`operands` has the parts of each. They are all of one type."""
    builder = strip.builder
    match kind, name, operands:
        case "f", "complex", [[x], [y]]:
            return [x, y]
        case "c", "add" | "sub", [left, right]:
            return list(map(getattr(builder, f"f{name}"), left, right))
        case "c", "mul", [[a, b], [c, d]]:
            real = builder.fsub(builder.fmul(a, c), builder.fmul(b, d))
            return [real, builder.fadd(builder.fmul(a, d), builder.fmul(b, c))]
        case "c", _, _:
            return None
        case "b", "not_", [[x]]:
            return [builder.not_(x)]
        case "b", _, _ if name not in ("and_", "or_", "xor", "eq", "ne", "min", "max"):
            return None
    form = (float_forms(strip) if kind == "f" else integer_forms(strip, kind == "i")).get(name)
    return [form(*(part for [part] in operands))] if form else None


def checked_form(strip: LaneWriter, name: str, operands: list[list[Any]], types: Any) -> tuple[Any, Any] | None:
    """The result of an operation that may give up, and the lanes in which it perhaps does."""
    builder, test = strip.builder, strip.builder.icmp_signed

    def outside(x: Any, limit: Any) -> Any:
        return builder.or_(test(">", x, limit), test("<", x, builder.neg(limit)))

    match name, operands:
        case "checked_add", [[x], [y]]:
            total = builder.add(x, y)
            return total, test("<", builder.and_(builder.xor(x, total), builder.xor(y, total)), x.type(None))
        case "checked_subtract", [[x], [y]]:
            rest = builder.sub(x, y)
            return rest, test("<", builder.and_(builder.xor(x, y), builder.xor(x, rest)), x.type(None))
        case "checked_multiply", [[x], [y]]:
            # The bits go to the factor that differs among the lanes, if only one does.
            bits = {(True, False): (52, 10), (False, True): (10, 52)}.get(tuple(map(is_in_lanes, types)), (31, 31))  # type: ignore[arg-type]
            for_both = builder.or_(outside(x, strip.like(x, 2**31)), outside(y, strip.like(y, 2**31)))
            for_one = builder.or_(outside(x, strip.like(x, 2 ** bits[0])), outside(y, strip.like(y, 2 ** bits[1])))
            return builder.mul(x, y), builder.and_(for_both, for_one)
        case "exact_float", [[x]]:
            return strip.converted(x, numba.int64, numba.float64), outside(x, strip.like(x, 2**53))
        case "checked_truncate", [[x], [limit]]:
            size = strip.call("llvm.fabs", x.type, x)
            return strip.converted(x, numba.float64, numba.int64), builder.fcmp_unordered(">=", size, limit)
    return None


def lane_by_lane(strip: LaneWriter, function: Any, types: Any, values: Any, mask: Any, start: Any = None) -> list[Any]:
    """Calls the function in the lanes of the mask, and has `start` or zero in the others. With no mask, in all."""
    context, builder, tools = strip.context, strip.builder, numba.core.cgutils
    signature = context.typing_context.resolve_function_type(function, tuple(map(type_in_lane, types)), {})
    of = signature.return_type

    def in_memory(parts: list[Any]) -> list[Any]:
        return [tools.alloca_once_value(builder, strip.stored_form(part)) for part in parts]

    def places(slots: list[Any]) -> list[Any]:
        firsts = (builder.bitcast(slot, slot.allocated_type.element.as_pointer()) for slot in slots)
        return [builder.gep(first, [lane], inbounds=True) for first in firsts]

    def operand(value: Any, given: Any, wanted: Any) -> Any:
        if is_in_lanes(given):
            parts, given = list(map(builder.load, places(value))), given.dtype
            value = tools.make_anonymous_struct(builder, parts) if parts[1:] else parts[0]
            value = context.data_model_manager[given].from_data(builder, value)
        return context.cast(builder, value, given, wanted)

    pairs = zip(values, types, strict=True)
    held = [in_memory(strip.split(value, given.dtype)) if is_in_lanes(given) else value for value, given in pairs]
    results = in_memory(start or strip.parts(context.get_constant_null(of), of, of))
    first = builder.zext(strip.bits(mask), tools.intp_t) if mask else tools.intp_t(0)
    before, trip, after = builder.block, builder.append_basic_block("lane"), builder.append_basic_block("lanes_done")
    builder.cbranch(strip.any(mask) if mask else tools.true_bit, trip, after)
    builder.position_at_end(trip)
    state = builder.phi(tools.intp_t)
    lane = builder.cttz(state, tools.true_bit) if mask else state
    result = context.get_function(function, signature)(builder, list(map(operand, held, types, signature.args)))
    stored = context.data_model_manager[of].as_data(builder, result)
    for place, part in zip(places(results), strip.split(stored, of), strict=True):
        builder.store(part, place)
    following = builder.and_(state, builder.sub(state, state.type(1))) if mask else builder.add(state, state.type(1))
    state.add_incoming(first, before)
    state.add_incoming(following, builder.block)
    goes_on = builder.icmp_signed("!=", following, state.type(0 if mask else strip.width))
    jump = builder.cbranch(goes_on, trip, after)
    if not mask:
        jump.set_metadata("llvm.loop", in_one_vector(strip))
    builder.position_at_end(after)
    return [strip.loaded_form(builder.load(slot), real_type(of)) for slot in results]


def in_one_vector(strip: LaneWriter) -> Any:
    """Describes a loop over all lanes, which LLVM would otherwise unroll, or run a register at a time.

    The steps for one register then lie between those for the next, and need not be waited for.
    """
    module, ir = strip.builder.module, strip.ir
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.vectorize.width", ir.IntType(32)(strip.width)]]
    nodes = [module.add_metadata(hint) for hint in hints]
    description = ir.MDValue(module, [], name=str(len(module.metadata)))
    description.operands = (description, *nodes)  # It has to start with itself.
    return description


@lane_intrinsic
def lanewise(typing: Any, width: int, function: Any, *types: Any) -> Any:
    if lane_types().unset in types:
        return None
    signature = typing.resolve_function_type(function, tuple(map(type_in_lane, types)), {})
    is_compiled = isinstance(function, numba.types.Dispatcher)
    name = getattr(function.dispatcher if is_compiled else getattr(function, "typing_key", None), "__name__", "")
    of, common = signature.return_type, signature.args[0] if len(set(signature.args)) == 1 else None
    common = of if name in ("min", "max") else common  # These take any number of operands, as one tuple.

    def write(strip: LaneWriter, mask: Any, _: Any, *values: Any) -> Any:
        return strip.packed(parts(strip, mask, values))

    def parts(strip: LaneWriter, mask: Any, values: Any) -> list[Any]:
        builder = strip.builder
        if isinstance(function, numba.types.NumberClass):
            return strip.parts(values[0], types[0], of)
        if name in IN_PLAIN_LOOPS:
            return lane_by_lane(strip, function, types, values, None)
        if name in FIRST_TRIES:
            [tried] = lane_by_lane(strip, typing.resolve_value_type(FIRST_TRIES[name]), types, values, None)
            return where_unsure(strip, mask, values, tried, builder.fcmp_unordered("uno", tried, tried))
        if common:
            operands = [strip.parts(value, given, common) for value, given in zip(values, types, strict=True)]
            if of in (common, numba.boolean) or name == "complex":
                if result := vector_form(strip, name, number_kind(common), operands):
                    return result
            if common in (numba.int64, numba.float64) and (checked := checked_form(strip, name, operands, types)):
                return where_unsure(strip, mask, values, *checked)
        return lane_by_lane(strip, function, types, values, mask)

    def where_unsure(strip: LaneWriter, mask: Any, values: Any, tried: Any, unsure: Any) -> list[Any]:
        builder, before = strip.builder, strip.builder.block
        with builder.if_then(strip.any(left := builder.and_(mask, unsure)), likely=False):
            [settled], called = lane_by_lane(strip, function, types, values, left, [tried]), builder.block
        result = builder.phi(tried.type)
        result.add_incoming(tried, before)
        result.add_incoming(settled, called)
        return [result]

    return lane_types().Lanes(of, width), write


@lane_intrinsic
def part_in_lanes(typing: Any, width: int, of: Any, is_imaginary: Any) -> Any:
    """`.real` or `.imag`."""
    number = type_in_lane(of)

    def write(strip: LaneWriter, mask: Any, value: Any, second: Any) -> Any:
        real, *others = strip.parts(value, of, number)
        return strip.builder.select(second, others[0] if others else real.type(None), real)

    return None if of == lane_types().unset else (lane_types().Lanes(real_type(number), width), write)
