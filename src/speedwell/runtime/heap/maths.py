"""The `math` module, from the same C library as Python's. Wherever a result is not finite, Python itself is asked."""

import math

from ..native.language import (
    ABSENT,
    FLOAT,
    INT,
    Value,
    bits_of,
    float_in,
    inline,
    likely,
    native,
    pure_c_function,
    python,
    replaces,
    tag_of,
)
from .cells import Py, is_absent, is_real, real_in, row_of
from .lending import ask_python
from .lists import is_row
from .numbers import (
    as_real,
    exact_multiply_add,
    float_power,
    is_finite,
    magnitude,
    rounded_down,
    square_root,
    whole_part,
    with_sign_of,
)


@inline
def finite_or_pythons(result: float, function: Py, number: Value) -> float:
    return result if likely(is_finite(result)) else float_in(ask_python(function, (number,)))


@pure_c_function
def c_sin(number: float) -> float: ...


@inline
@replaces("math.sin")
def math_sin(number: Value, /) -> float:
    return finite_or_pythons(c_sin(as_real(number)), python(math.sin), number)


@pure_c_function
def c_cos(number: float) -> float: ...


@inline
@replaces("math.cos")
def math_cos(number: Value, /) -> float:
    return finite_or_pythons(c_cos(as_real(number)), python(math.cos), number)


@pure_c_function
def c_tan(number: float) -> float: ...


@inline
@replaces("math.tan")
def math_tan(number: Value, /) -> float:
    return finite_or_pythons(c_tan(as_real(number)), python(math.tan), number)


@pure_c_function
def c_asin(number: float) -> float: ...


@inline
@replaces("math.asin")
def math_asin(number: Value, /) -> float:
    return finite_or_pythons(c_asin(as_real(number)), python(math.asin), number)


@pure_c_function
def c_acos(number: float) -> float: ...


@inline
@replaces("math.acos")
def math_acos(number: Value, /) -> float:
    return finite_or_pythons(c_acos(as_real(number)), python(math.acos), number)


@pure_c_function
def c_atan(number: float) -> float: ...


@inline
@replaces("math.atan")
def math_atan(number: Value, /) -> float:
    return finite_or_pythons(c_atan(as_real(number)), python(math.atan), number)


@pure_c_function
def c_sinh(number: float) -> float: ...


@inline
@replaces("math.sinh")
def math_sinh(number: Value, /) -> float:
    return finite_or_pythons(c_sinh(as_real(number)), python(math.sinh), number)


@pure_c_function
def c_cosh(number: float) -> float: ...


@inline
@replaces("math.cosh")
def math_cosh(number: Value, /) -> float:
    return finite_or_pythons(c_cosh(as_real(number)), python(math.cosh), number)


@pure_c_function
def c_tanh(number: float) -> float: ...


@inline
@replaces("math.tanh")
def math_tanh(number: Value, /) -> float:
    return finite_or_pythons(c_tanh(as_real(number)), python(math.tanh), number)


@pure_c_function
def c_exp(number: float) -> float: ...


@inline
@replaces("math.exp")
def math_exp(number: Value, /) -> float:
    return finite_or_pythons(c_exp(as_real(number)), python(math.exp), number)


@pure_c_function
def c_log10(number: float) -> float: ...


@inline
@replaces("math.log10")
def math_log10(number: Value, /) -> float:
    return finite_or_pythons(c_log10(real_in(number) if is_real(number) else 0.0), python(math.log10), number)


@pure_c_function
def c_log2(number: float) -> float: ...


@inline
@replaces("math.log2")
def math_log2(number: Value, /) -> float:
    return finite_or_pythons(c_log2(real_in(number) if is_real(number) else 0.0), python(math.log2), number)


@pure_c_function
def c_log(number: float) -> float: ...


@inline
@replaces("math.log")
def math_log(number: Value, base: Value = ABSENT, /) -> Value:
    if not is_real(number) or not (is_absent(base) or is_real(base)):
        return (
            ask_python(python(math.log), (number,)) if is_absent(base) else ask_python(python(math.log), (number, base))
        )
    found: Value = finite_or_pythons(c_log(real_in(number)), python(math.log), number)
    return found if is_absent(base) else found / finite_or_pythons(c_log(real_in(base)), python(math.log), base)


@inline
@replaces("math.sqrt")
def math_sqrt(number: Value, /) -> float:
    return finite_or_pythons(square_root(as_real(number)), python(math.sqrt), number)


@pure_c_function
def c_atan2(y: float, x: float) -> float: ...


@inline
@replaces("math.atan2")
def math_atan2(y: float, x: float, /) -> float:
    return c_atan2(y, x) if likely(is_finite(x + y) and y != 0.0) else float_in(ask_python(python(math.atan2), (y, x)))


@inline
@replaces("math.pow")
def math_pow(base: float, exponent: float, /) -> float:
    result = float_power(base, exponent)
    return result if likely(is_finite(result)) else float_in(ask_python(python(math.pow), (base, exponent)))


@inline
@replaces("math.fabs")
def math_fabs(number: float, /) -> float:
    return magnitude(number)


@inline
@replaces("math.copysign")
def math_copysign(number: float, sign: float, /) -> float:
    return with_sign_of(number, sign)


@inline
@replaces("math.radians")
def math_radians(number: float, /) -> float:
    return number * (3.141592653589793 / 180.0)


@inline
@replaces("math.degrees")
def math_degrees(number: float, /) -> float:
    return number * (180.0 / 3.141592653589793)


@inline
@replaces("math.isnan")
def math_isnan(number: float, /) -> bool:
    return number != number


@inline
@replaces("math.isinf")
def math_isinf(number: float, /) -> bool:
    return number == number and not is_finite(number)


@inline
@replaces("math.isfinite")
def math_isfinite(number: float, /) -> bool:
    return is_finite(number)


@inline
@replaces("math.floor")
def math_floor(number: Value, /) -> Value:
    if tag_of(number) == FLOAT:
        return whole_part(rounded_down(float_in(number)))
    return number if tag_of(number) == INT else ask_python(python(math.floor), (number,))


@inline
@replaces("math.ceil")
def math_ceil(number: Value, /) -> Value:
    if tag_of(number) == FLOAT:
        return whole_part(-rounded_down(-float_in(number)))
    return number if tag_of(number) == INT else ask_python(python(math.ceil), (number,))


@native
@replaces("math.gcd")
def math_gcd(first: Value, second: Value, /) -> Value:
    if tag_of(first) != INT or tag_of(second) != INT or bits_of(first) | bits_of(second) < 0:
        return ask_python(python(math.gcd), (first, second))
    larger_one, smaller_one = bits_of(first), bits_of(second)
    while smaller_one:
        larger_one, smaller_one = smaller_one, larger_one % smaller_one
    return larger_one


@inline
def with_square(high: float, low: float, number: float) -> tuple[float, float]:
    """Adds to a sum that is kept in two floats."""
    square = number * number
    total = high + square
    part = total - high
    return total, low + exact_multiply_add(number, number, -square) + ((high - (total - part)) + (square - part))


@inline
def sure_root(high: float, low: float) -> Value:
    """Python's lengths are rounded correctly but for a hair's breadth from a tie. There, this gives `ABSENT`."""
    root = square_root(high)
    correction = (exact_multiply_add(-root, root, high) + low) / (2.0 * root)
    result = root + correction
    is_sure = 1e-200 < high < 1e200 and result + (correction - (result - root)) * 1.001 == result
    return result if likely(is_sure) else ABSENT


@inline
@replaces("math.hypot")
def math_hypot(x: float, y: float, z: float = 0.0, /) -> Value:
    high, low = with_square(x * x, exact_multiply_add(x, x, -(x * x)), y)
    if z != 0.0:
        high, low = with_square(high, low, z)
    found = sure_root(high, low)
    return found if not is_absent(found) else 0.0 if x == y == z == 0.0 else ask_python(python(math.hypot), (x, y, z))


@inline
@replaces("math.dist")
def math_dist(start: Value, end: Value, /) -> Value:
    if not (is_row(start) and is_row(end)):
        start, end = tuple(start), tuple(end)
    (starts, count), (ends, other_count) = row_of(start), row_of(end)
    high = low = 0.0
    if count == other_count == 2:
        x = as_real(starts[0]) - as_real(ends[0])
        high, low = with_square(x * x, exact_multiply_add(x, x, -(x * x)), as_real(starts[1]) - as_real(ends[1]))
    elif count == other_count:
        for at in range(count):
            high, low = with_square(high, low, as_real(starts[at]) - as_real(ends[at]))
    found = sure_root(high, low)
    return ask_python(python(math.dist), (tuple(start), tuple(end))) if is_absent(found) else found
