"""Arithmetic on ints and floats. An int that outgrows 64 bits becomes an atom, which Python computes with."""

import math
import operator
import sys

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    BOOL,
    FLOAT,
    INT,
    TEXT,
    Value,
    assembly,
    bits_needed,
    bits_of,
    cold,
    float_in,
    has_method,
    inline,
    is_within,
    likely,
    method_of,
    native,
    pure_c_function,
    python,
    replaces,
    tag_of,
    tagged,
)
from .cells import TextCell, is_absent, is_real, is_whole, real_in
from .comparing import is_exact_real
from .lending import ask_python, is_immutable

ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MODULO, POWER, SHIFT_LEFT, SHIFT_RIGHT, AND, OR, XOR, MATMUL = range(13)
ARITHMETIC_FUNCTIONS = (
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.pow,
    operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor, operator.matmul,
)  # fmt: skip
HAS_CLOSE_POW = sys.platform == "linux"
"""Between 1e-30 and 1e30, the `pow` of glibc and musl errs by less than 0.515 of its last place."""
LOWEST_INT = -(2**63)
BOTH_PARTS = ("extractvalue {i64, i1} $a, 0", "extractvalue {i64, i1} $a, 1")


@assembly("call {i64, i1} @llvm.sadd.with.overflow.i64(i64 $0, i64 $1)", *BOTH_PARTS)
def sum_or_overflow(left: int, right: int) -> tuple[int, bool]: ...


@assembly("call {i64, i1} @llvm.ssub.with.overflow.i64(i64 $0, i64 $1)", *BOTH_PARTS)
def difference_or_overflow(left: int, right: int) -> tuple[int, bool]: ...


@assembly("call {i64, i1} @llvm.smul.with.overflow.i64(i64 $0, i64 $1)", *BOTH_PARTS)
def product_or_overflow(left: int, right: int) -> tuple[int, bool]: ...


@assembly("call double @llvm.fma.f64(double $0, double $1, double $2)")
def exact_multiply_add(left: float, right: float, addend: float) -> float: ...


@assembly("call double @llvm.sqrt.f64(double $0)")
def square_root(number: float) -> float: ...


@assembly("call double @llvm.fabs.f64(double $0)")
def magnitude(number: float) -> float: ...


@assembly("call double @llvm.floor.f64(double $0)")
def rounded_down(number: float) -> float: ...


@assembly("call double @llvm.roundeven.f64(double $0)")
def rounded_to_even(number: float) -> float: ...


@assembly("call double @llvm.copysign.f64(double $0, double $1)")
def with_sign_of(number: float, sign: float) -> float: ...


@pure_c_function
def c_pow(base: float, exponent: float) -> float: ...


@pure_c_function
def c_fmod(left: float, right: float) -> float: ...


@inline
def is_finite(number: float) -> bool:
    return magnitude(number) <= 1.7976931348623157e308


@inline
def floored_division(left: int, right: int) -> tuple[int, int]:
    """The divisor is neither 0 nor -1."""
    quotient, rest = left // right, left % right
    return (quotient - 1, rest + right) if rest and rest ^ right < 0 else (quotient, rest)


@native
def int_power(base: int, exponent: int) -> tuple[int, bool]:
    result, has_overflowed = 1, False
    while exponent and not has_overflowed:
        if exponent & 1:
            result, has_overflowed = product_or_overflow(result, base)
        if (exponent := exponent >> 1) and not has_overflowed:
            base, has_overflowed = product_or_overflow(base, base)
    return result, has_overflowed


@inline
def float_power(base: float, exponent: float) -> float:
    """The bits of the C library's `pow`. A small power that is far from a tie can round only one way."""
    high, low = base * base, exact_multiply_add(base, base, -(base * base))
    if exponent == 0.5:
        high = square_root(base)
        low = exact_multiply_add(-high, high, base) / (2.0 * high)
    elif exponent == 3.0:
        high, low = high * base, exact_multiply_add(high, base, -(high * base)) + low * base
        high, low = high + low, low - ((high + low) - high)
    elif exponent != 2.0:
        return c_pow(base, exponent)
    is_sure = HAS_CLOSE_POW and 1e-30 < magnitude(high) < 1e30 and high + low * 1.03125 == high
    return high if likely(is_sure) else c_pow(base, exponent)


@native
def float_division(left: float, right: float) -> tuple[float, float]:
    """`divmod`, for a divisor that is not 0."""
    rest = c_fmod(left, right)
    exact = (left - rest) / right
    if rest != 0.0 and (rest < 0.0) != (right < 0.0):
        rest, exact = rest + right, exact - 1.0
    whole = rounded_down(exact) + (1.0 if exact - rounded_down(exact) > 0.5 else 0.0)
    return whole if exact != 0.0 else with_sign_of(0.0, left / right), rest if rest != 0.0 else with_sign_of(0.0, right)


@inline
def on_ints(operation: int, left: int, right: int) -> Value:
    """`ABSENT` unless it is an everyday case."""
    result, is_unusual = 0, False
    if operation == ADD:
        result, is_unusual = sum_or_overflow(left, right)
    elif operation == SUBTRACT:
        result, is_unusual = difference_or_overflow(left, right)
    elif operation == MULTIPLY:
        result, is_unusual = product_or_overflow(left, right)
    elif operation == DIVIDE:
        return (
            float(left) / float(right)
            if likely(right != 0 and is_exact_real(left) and is_exact_real(right))
            else ABSENT
        )
    elif operation == FLOOR_DIVIDE or operation == MODULO:
        if is_within(right + 1, 2):
            return ABSENT
        quotient, rest = floored_division(left, right)
        result = rest if operation == MODULO else quotient
    elif operation == POWER:
        if right < 0:
            return ABSENT
        result, is_unusual = product_or_overflow(left, left) if right == 2 else int_power(left, right)
    elif operation == SHIFT_LEFT or operation == SHIFT_RIGHT:
        if not is_within(right, 64):
            return ABSENT
        result = left << right if operation == SHIFT_LEFT else left >> right
        is_unusual = operation == SHIFT_LEFT and result >> right != left
    else:
        result = left & right if operation == AND else left | right if operation == OR else left ^ right
        is_unusual = operation == MATMUL
    return result if likely(not is_unusual) else ABSENT


@inline
def on_floats(operation: int, left: float, right: float) -> Value:
    """`ABSENT` where Python might raise, or give a complex number."""
    if operation <= MULTIPLY:
        return left + right if operation == ADD else left - right if operation == SUBTRACT else left * right
    if operation == POWER:
        result = float_power(left, right)
        return result if likely(is_finite(result)) else ABSENT
    if operation > POWER or not likely(right != 0.0):
        return ABSENT
    if operation == DIVIDE:
        return left / right
    quotient, rest = float_division(left, right)
    return rest if operation == MODULO else quotient


@inline
def on_numbers(operation: int, left: Value, right: Value) -> Value:
    if is_whole(left) and is_whole(right):
        found = on_ints(operation, bits_of(left), bits_of(right))
        is_logical = operation >= AND and tag_of(left) == BOOL and tag_of(right) == BOOL and not is_absent(found)
        return tagged(BOOL, bits_of(found)) if is_logical else found
    return on_floats(operation, real_in(left), real_in(right)) if is_real(left) and is_real(right) else ABSENT


@inline
def as_index(value: Value) -> int:
    return bits_of(value) if likely(is_whole(value)) else other_index(value)


@cold
def other_index(value: Value) -> int:
    found = value.__index__() if has_method(value, "__index__") else value
    found = ask_python(python(operator.index), (found,)) if is_immutable(found) else found
    if not is_whole(found):
        raise Fallback("{} is no index that a kernel can use", value)
    return bits_of(found)


@inline
def as_real(value: Value) -> float:
    return real_in(value) if likely(is_real(value)) else other_real(value)


@cold
def other_real(value: Value) -> float:
    return float_in(ask_python(python(math.ldexp), (value, 0)))


@inline
def whole_part(number: float) -> Value:
    return int(number) if likely(magnitude(number) < 9e18) else ask_python(python(int), (number,))


@inline
@replaces("builtins.int")
def builtin_int(value: Value = 0, base: Value = ABSENT, /) -> Value:
    if is_absent(base) and is_real(value):
        return whole_part(float_in(value)) if tag_of(value) == FLOAT else bits_of(value)
    return parsed_int(value, base)


@native
def parsed_int(value: Value, base: Value) -> Value:
    if has_method(value, "__int__") and is_absent(base):
        return converted_by_user(value.__int__(), INT)
    radix = 10 if is_absent(base) else as_index(base)
    if tag_of(value) == TEXT and 1 < radix <= 10 and 0 < TextCell(value).length <= (62 if radix == 2 else 18):
        number = 0
        for at in range(TextCell(value).length):
            if not is_within(digit := TextCell(value).letters[at] - 48, radix):
                break
            number = number * radix + digit
        else:
            return number
    return ask_python(python(int), (value,)) if is_absent(base) else ask_python(python(int), (value, base))


@inline
@replaces("builtins.float")
def builtin_float(value: Value = 0.0, /) -> Value:
    if has_method(value, "__float__"):
        return converted_by_user(value.__float__(), FLOAT)
    return real_in(value) if likely(is_real(value)) else ask_python(python(float), (value,))


@inline
def converted_by_user(number: Value, tag: int) -> Value:
    if tag_of(number) != tag:
        raise Fallback("`__int__` or `__float__` gives {}", number)
    return number


@inline
@replaces("builtins.round")
def builtin_round(number: Value, ndigits: Value = None) -> Value:
    if tag_of(number) == FLOAT and ndigits is None:
        return whole_part(rounded_to_even(float_in(number)))
    return rounded_to_digits(number, ndigits)


@native
def rounded_to_digits(number: Value, digits: Value) -> Value:
    """It goes by the exact value: 2.675 is just below a tie."""
    if tag_of(number) == INT and (digits is None or (tag_of(digits) == INT and bits_of(digits) >= 0)):
        return number
    if tag_of(number) == FLOAT and tag_of(digits) == INT and is_within(bits_of(digits), 16):
        whole_scale, _ = int_power(10, bits_of(digits))
        scale, value = float(whole_scale), float_in(number)
        if magnitude(scaled := value * scale) < 2e15:
            error = exact_multiply_add(value, scale, -scaled)
            if scaled - rounded_down(scaled) == 0.5 and error != 0.0:
                return with_sign_of((rounded_down(scaled) + (1.0 if error > 0.0 else 0.0)) / scale, value)
            return rounded_to_even(scaled) / scale
    return ask_python(python(round), (number, digits))


@inline
@replaces("builtins.abs", "operator.abs")
def builtin_abs(value: Value, /) -> Value:
    if is_whole(value) and bits_of(value) != LOWEST_INT:
        return -bits_of(value) if bits_of(value) < 0 else bits_of(value)
    if tag_of(value) == FLOAT:
        return magnitude(float_in(value))
    return value.__abs__() if has_method(value, "__abs__") else ask_python(python(abs), (value,))


@inline
@replaces("operator.neg")
def value_negative(value: Value, /) -> Value:
    if is_whole(value) and bits_of(value) != LOWEST_INT:
        return -bits_of(value)
    if tag_of(value) == FLOAT:
        return -float_in(value)
    return value.__neg__() if has_method(value, "__neg__") else ask_python(python(operator.neg), (value,))


@inline
def value_positive(value: Value) -> Value:
    if tag_of(value) == INT or tag_of(value) == FLOAT:
        return value
    return value.__pos__() if has_method(value, "__pos__") else ask_python(python(operator.pos), (value,))


@inline
def value_inverse(value: Value) -> Value:
    if tag_of(value) == INT:
        return ~bits_of(value)
    return value.__invert__() if has_method(value, "__invert__") else ask_python(python(operator.invert), (value,))


@inline
@replaces("builtins.divmod")
def builtin_divmod(left: Value, right: Value, /) -> Value:
    return (
        (left // right, left % right) if is_real(left) and is_real(right) else ask_python(python(divmod), (left, right))
    )


@inline
@replaces("builtins.pow")
def builtin_pow(base: Value, exp: Value, mod: Value = None) -> Value:
    return base**exp if mod is None else ask_python(python(pow), (base, exp, mod))


@inline
@method_of(INT, name="bit_length")
def int_bit_length(number: Value, /) -> int:
    return bits_needed(-bits_of(number) if bits_of(number) < 0 else bits_of(number))
