"""Scalar operations for which Numba's own meaning differs from Python's or NumPy's."""

import math
import sys
from typing import Any

import numpy as np

from ..guards.failures import Fallback
from .compiling import intrinsic, njit
from .numba_on_demand import numba


def llvm_ir() -> Any:
    """Asked for only while a kernel compiles, when any error leads to a fallback."""
    from llvmlite import ir

    return ir


@njit
def wrap_index(index: Any, extent: Any) -> Any:
    return index + extent if index < 0 else index - extent if index >= extent else index


@njit
def wrapping_add(left: Any, right: Any) -> Any:
    return np.int64(np.uint64(left) + np.uint64(right))


@njit
def wrapping_subtract(left: Any, right: Any) -> Any:
    return np.int64(np.uint64(left) - np.uint64(right))


@njit
def wrapping_multiply(left: Any, right: Any) -> Any:
    return np.int64(np.uint64(left) * np.uint64(right))


@njit
def wrapping_power(base: Any, exponent: Any) -> Any:
    result, factor, bits = np.uint64(1), np.uint64(base), np.uint64(exponent)
    while bits:
        result *= factor if bits & np.uint64(1) else np.uint64(1)
        factor *= factor
        bits >>= np.uint64(1)
    return np.int64(result)


def overflow_test(instruction: str) -> Any:
    """LLVM's arithmetic that also tells whether it overflowed. A test after the fact would be optimised away."""

    def typed(context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            pair = getattr(builder, instruction)(*operands)
            return context.make_tuple(
                builder, signature.return_type, [builder.extract_value(pair, at) for at in (0, 1)]
            )

        return numba.types.Tuple([numba.int64, numba.boolean])(numba.int64, numba.int64), generate

    return intrinsic(typed)


add_with_overflow = overflow_test("sadd_with_overflow")
subtract_with_overflow = overflow_test("ssub_with_overflow")
multiply_with_overflow = overflow_test("smul_with_overflow")


@njit
def unless_overflowed(result: Any) -> Any:
    if result[1]:
        raise Fallback("an integer needs more than 64 bits")
    return result[0]


@njit
def checked_add(left: Any, right: Any) -> Any:
    return unless_overflowed(add_with_overflow(left, right))


@njit
def checked_subtract(left: Any, right: Any) -> Any:
    return unless_overflowed(subtract_with_overflow(left, right))


@njit
def checked_multiply(left: Any, right: Any) -> Any:
    return unless_overflowed(multiply_with_overflow(left, right))


@njit
def checked_power(base: Any, exponent: Any) -> Any:
    result = 1
    while exponent:
        result = checked_multiply(result, base) if exponent & 1 else result
        exponent >>= 1
        base = checked_multiply(base, base) if exponent else base
    return result


@njit
def exact_float(value: Any) -> Any:
    if not -(2**53) <= value <= 2**53:
        raise Fallback("an integer is too large for a float to hold exactly")
    return np.float64(value)


@njit
def checked_truncate(value: Any, limit: Any) -> Any:
    if not abs(value) < limit:
        raise Fallback("a float is not finite, or too large for an integer")
    return np.int64(value)


@njit(error_model="numpy")
def floor_remainder(left: Any, right: Any) -> Any:
    rest = np.fmod(left, right)
    if rest == 0:
        return np.copysign(rest, right)
    return rest + right if (rest < 0) != (right < 0) else rest


@njit(error_model="numpy")
def floor_quotient(left: Any, right: Any) -> Any:
    ratio = left / right
    whole = np.floor(ratio)
    # Rounding can carry a ratio up to a whole number, but not past one.
    if right == 0 or (whole != ratio and abs(ratio) < 2**20):
        return whole
    rest = np.fmod(left, right)
    exact = (left - rest) / right
    if rest != 0 and (rest < 0) != (right < 0):
        exact -= np.float32(1)
    if exact == 0:
        return np.copysign(exact, ratio)
    return np.floor(exact) + np.float32(1 if exact - np.floor(exact) > 0.5 else 0)


@njit(error_model="numpy")
def round_decimal(value: Any, scale: Any) -> Any:
    """Python's `round(value, digits)`, which goes by the exact value: 2.675 is just below a tie."""
    scaled = value * scale
    if not abs(scaled) < 2.0**51:
        raise Fallback("a number is too large to round")
    error = fused_multiply_add(value, scale, -scaled)
    if scaled - np.floor(scaled) == 0.5 and error != 0:
        return np.copysign((np.floor(scaled) + (error > 0)) / scale, value)
    return np.rint(scaled) / scale


@intrinsic
def fused_multiply_add(context: Any, left: Any, right: Any, addend: Any) -> Any:
    return left(left, left, left), lambda context, builder, signature, operands: builder.fma(*operands)


@njit(forceinline=True)
def fused_product(left: Any, right: Any) -> Any:
    """Of complex numbers, with one rounding less in each part, as NumPy has it for arrays on most processors."""
    real = fused_multiply_add(left.real, right.real, -(left.imag * right.imag))
    return complex(real, fused_multiply_add(left.real, right.imag, left.imag * right.real))


@njit(forceinline=True)
def fused_square(number: Any) -> Any:
    return fused_product(number, number)


@intrinsic
def opaque_bits(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        of = operands[0].type
        return builder.asm(llvm_ir().FunctionType(of, [of]), "", "=r,0", operands, False)

    return numba.int64(numba.int64), generate


@njit
def library_power(base: Any, exponent: Any) -> Any:
    """The C library's own `pow`. LLVM would rewrite one with a constant operand, and change the last bit."""
    hidden_base = np.int64(opaque_bits(np.float64(base).view(np.int64))).view(np.float64)
    return math.pow(hidden_base, np.int64(opaque_bits(np.float64(exponent).view(np.int64))).view(np.float64))


# Between 1e-30 and 1e30, the `pow` of glibc and musl errs by less than 0.515 of its last place.
POWER_IS_CLOSE = sys.platform == "linux"


@njit(error_model="numpy", forceinline=True)
def sure_power(base: Any, exponent: Any) -> Any:
    """A small power that is far from a tie, and so can round only one way. NaN for any other."""
    high, low = base, 0.0
    if exponent == 2:
        high = base * base
        low = fused_multiply_add(base, base, -high)
    elif exponent == 0.5:
        high = np.sqrt(base)
        low = fused_multiply_add(-high, high, base) / (2 * high)
    elif 1 <= abs(exponent) <= 12 and exponent == np.floor(exponent):
        for _ in range(1, int(abs(exponent))):
            high, low = high * base, fused_multiply_add(high, base, -(high * base)) + low * base
        if exponent < 0:
            inverse = 1 / high
            high, low = inverse, inverse * (fused_multiply_add(-inverse, high, 1.0) - inverse * low)
        high, low = high + low, low - ((high + low) - high)
    else:
        return np.nan
    is_sure = POWER_IS_CLOSE & (abs(high) > 1e-30) & (abs(high) < 1e30) & (high + low * 1.03125 == high)
    return high if is_sure else np.nan


@njit(error_model="numpy", forceinline=True)
def libm_pow(base: Any, exponent: Any) -> Any:
    """The bits of the C library's `pow`, mostly without a call."""
    power = sure_power(base, exponent)
    return power if power == power else library_power(base, exponent)


@njit(forceinline=True)
def clear_abs_comparison(z: Any, limit: Any) -> Any:
    """By the squares. NaN if those are close, or may have left the range of floats."""
    squares = z.real * z.real + z.imag * z.imag
    gap = squares - limit * abs(limit)
    return gap if (abs(gap) > 1e-13 * squares + 1e-290) & (squares < 1e300) else np.nan


@njit(forceinline=True)
def compare_abs(z: Any, limit: Any) -> Any:
    """A number that compares with 0 as `abs(z)` does with the limit, mostly without the slow call of `hypot`."""
    gap = clear_abs_comparison(z, limit)
    if gap == gap:
        return gap
    squares = z.real * z.real + z.imag * z.imag
    if not squares < 1e300 and abs(limit) < 1e140:  # An iteration that has escaped may go on with such numbers.
        return np.inf if np.isinf(z.real) or np.isinf(z.imag) else squares
    size = abs(z)
    return 0.0 if size == limit else size - limit


@njit(fastmath={"reassoc", "nsz"})
def unordered_add(total: Any, term: Any) -> Any:
    """Lets LLVM add up a reduction in several lanes at once. No other operation is reordered."""
    return total + term


@njit
def nan_minimum(left: Any, right: Any) -> Any:
    return left if (left < right) | (left != left) else right


@njit
def nan_maximum(left: Any, right: Any) -> Any:
    return left if (left > right) | (left != left) else right


def running_extreme(name: str) -> Any:
    """LLVM's minimum or maximum that passes NaN on, which it knows how to vectorise as a reduction."""

    def typed(context: Any, best: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            of = operands[0].type
            shape = llvm_ir().FunctionType(of, [of, of])
            return builder.call(builder.module.declare_intrinsic(name, [of], shape), operands)

        return best(best, best), generate

    return intrinsic(typed)


running_minimum = running_extreme("llvm.minimum")
running_maximum = running_extreme("llvm.maximum")
