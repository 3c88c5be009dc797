"""Functions without branches or calls, so that a loop around them vectorises. Each is within 2 ulp or so.

The `moderate` ones serve the usual operands and give NaN for the rest, which the C library then has to take.
"""

from typing import Any

import numpy as np

from .arithmetic import fused_multiply_add, library_power
from .compiling import njit

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a float to an integer, and leaves that integer in its low bits.
ROUNDER = 1.5 * 2.0**52
# Each constant as the nearest float and what that leaves, and so on.
HALF_PI_PARTS = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
LOG2_E_PARTS = 1.4426950408889634, 2.0355273740931033e-17
LOG10_E_PARTS = 0.4342944819032518, 1.098319650216765e-17
inlined_math = njit(fastmath={"contract"}, error_model="numpy", forceinline=True)


@inlined_math
def reduced_exp(x: Any) -> Any:
    """k and exp(r) - 1, where x = k ln 2 + r and r is small enough for a Taylor series."""
    shifted = x * 1.4426950408889634 + ROUNDER
    k = shifted - ROUNDER
    r = x - k * LN2_HIGH - k * LN2_LOW
    tail = 1 / 40320 + r * (
        1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600 + r * (1 / 6227020800))))
    )
    series = 1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * tail)))))
    return np.float64(shifted).view(np.int64) - np.float64(ROUNDER).view(np.int64), r + r * r * series


@inlined_math
def power_of_two(k: Any) -> Any:
    return np.int64((k + 1023) << 52).view(np.float64)


@inlined_math
def vector_exp(x: Any) -> Any:
    k, fraction = reduced_exp(-750.0 if x < -750.0 else 710.0 if x > 710.0 else x)
    return (1.0 + fraction) * power_of_two(k >> 1) * power_of_two(k - (k >> 1))


@inlined_math
def vector_tanh(x: Any) -> Any:
    k, fraction = reduced_exp(40.0 if abs(x) > 20.0 else 2.0 * abs(x))
    grown = power_of_two(k) * fraction + (power_of_two(k) - 1.0)
    return np.copysign(grown / (grown + 2.0), x)


@inlined_math
def reduced_log(x: Any) -> Any:
    """k, f, s and a series, where x = 2**k (1 + f), s = f / (2 + f) and log(1 + f) = 2 atanh(s) = 2 s + s * series."""
    tiny = x < 2.0**-1000
    bits = np.float64(x * 2.0**100 if tiny else x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # What is left lies between the square roots of 1/2 and 2.
    f = np.int64(bits - (exponent << 52)).view(np.float64) - 1.0
    k = np.float64(np.int32(exponent)) - (100.0 if tiny else 0.0)
    s = f / (2.0 + f)
    z = s * s
    tail = 2 / 13 + z * (2 / 15 + z * (2 / 17 + z * (2 / 19 + z * (2 / 21))))
    return k, f, s, z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * (2 / 11 + z * tail)))))


@inlined_math
def log_if_defined(x: Any, value: Any) -> Any:
    special = -np.inf if x == 0.0 else x if x > 0.0 else np.nan
    return value if (x > 0.0) & (x < np.inf) else special


@inlined_math
def vector_log(x: Any) -> Any:
    k, f, s, series = reduced_log(x)
    return log_if_defined(x, k * LN2_HIGH + (f - (s * (f - series) - k * LN2_LOW)))


@inlined_math
def scaled_log(x: Any, factor: Any) -> Any:
    """`factor * log(x)` as a float and what that leaves, with several more bits than one float has."""
    k, f, s, series = reduced_log(x)
    s_error = fused_multiply_add(-s, f, f - 2.0 * s) * (0.5 - 0.5 * s)
    rough = k * LN2_HIGH + 2.0 * s
    rest = (2.0 * s - (rough - k * LN2_HIGH)) + (s * series + (2.0 * s_error + k * LN2_LOW))
    high = rough + rest
    product = fused_multiply_add(factor, high, 0.0)  # A plain product could be fused again with what follows.
    return product, fused_multiply_add(factor, high, -product) + factor * (rest - (high - rough))


@inlined_math
def log_to_base(x: Any, factor: Any) -> Any:
    """So close that a power of the base gives a whole number."""
    high, low = scaled_log(x, factor[0])
    return log_if_defined(x, high + (low + high * (factor[1] / factor[0])))


@inlined_math
def vector_log2(x: Any) -> Any:
    return log_to_base(x, LOG2_E_PARTS)


@inlined_math
def vector_log10(x: Any) -> Any:
    return log_to_base(x, LOG10_E_PARTS)


@inlined_math
def moderate_power(base: Any, exponent: Any) -> Any:
    high, low = scaled_log(base, exponent)
    is_moderate = (base > 0.0) & (base < np.inf) & (abs(exponent) <= 32.0) & (abs(high) < 700.0)
    k, fraction = reduced_exp(high)
    return (1.0 + (fraction + low * (1.0 + fraction))) * power_of_two(k) if is_moderate else np.nan


@inlined_math
def moderate_wave(x: Any, quarters: Any) -> Any:
    """The sine of x plus so many quarter turns, by a Taylor series around the nearest multiple of one."""
    shifted = x * 0.6366197723675814 + ROUNDER
    k = ROUNDER - shifted
    r = fused_multiply_add(k, HALF_PI_PARTS[1], fused_multiply_add(k, HALF_PI_PARTS[0], x))
    r = fused_multiply_add(k, HALF_PI_PARTS[2], r)
    z = r * r
    tail = 1 / 362880 - z * (1 / 39916800 - z * (1 / 6227020800 - z * (1 / 1307674368000 - z * (1 / 355687428096000))))
    sine = r - r * z * (1 / 6 - z * (1 / 120 - z * (1 / 5040 - z * tail)))
    tail = 1 / 40320 - z * (1 / 3628800 - z * (1 / 479001600 - z * (1 / 87178291200 - z * (1 / 20922789888000))))
    cosine = 1.0 - z * (1 / 2 - z * (1 / 24 - z * (1 / 720 - z * tail)))
    quadrant = np.float64(shifted).view(np.int64) + quarters
    size = cosine if quadrant & 1 else sine
    return (-size if quadrant & 2 else size) if abs(x) < 1e9 else np.nan


@inlined_math
def moderate_sin(x: Any) -> Any:
    wave = moderate_wave(x, 0)
    return x if x == 0.0 else wave


@inlined_math
def moderate_cos(x: Any) -> Any:
    return moderate_wave(x, 1)


@inlined_math
def vector_sin(x: Any) -> Any:
    value = moderate_sin(x)
    return value if value == value else np.sin(x)


@inlined_math
def vector_cos(x: Any) -> Any:
    value = moderate_cos(x)
    return value if value == value else np.cos(x)


@inlined_math
def vector_power(base: Any, exponent: Any) -> Any:
    value = moderate_power(base, exponent)
    return value if value == value else library_power(base, exponent)
