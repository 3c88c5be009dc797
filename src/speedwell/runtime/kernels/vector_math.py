"""exp, log and tanh without branches or calls, so that a loop around them vectorises. Each is within 2 ulp or so."""

from typing import Any

import numpy as np

from .compiling import njit

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a float to an integer, and leaves that integer in its low bits.
ROUNDER = 1.5 * 2.0**52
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
def vector_log(x: Any) -> Any:
    tiny = x < 2.0**-1000
    bits = np.float64(x * 2.0**100 if tiny else x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # What is left lies between the square roots of 1/2 and 2.
    f = np.int64(bits - (exponent << 52)).view(np.float64) - 1.0
    k = np.float64(np.int32(exponent)) - (100.0 if tiny else 0.0)
    s = f / (2.0 + f)
    z = s * s  # log(1 + f) is 2 atanh(s).
    tail = 2 / 13 + z * (2 / 15 + z * (2 / 17 + z * (2 / 19 + z * (2 / 21))))
    series = z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * (2 / 11 + z * tail)))))
    value = k * LN2_HIGH + (f - (s * (f - series) - k * LN2_LOW))
    special = -np.inf if x == 0.0 else x if x > 0.0 else np.nan
    return value if (x > 0.0) & (x < np.inf) else special
