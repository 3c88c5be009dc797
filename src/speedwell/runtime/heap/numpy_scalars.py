"""`np.float64`, `np.int64` and `np.bool`. Wherever NumPy might warn, or has a rule of its own, it is asked."""

import numpy as np

from ..native.language import (
    ABSENT,
    BOOL,
    FLOAT,
    INT,
    Value,
    bits_of,
    float_in,
    inline,
    is_within,
    likely,
    method_of,
    python,
    replaces,
    tag_of,
    tagged,
)
from .array_objects import ask_numpy
from .arrays import as_numpys, as_pythons, counterpart, is_any_number
from .cells import NUMPY_BOOL, NUMPY_FLOAT, NUMPY_INT, is_absent, is_whole, real_in
from .comparing import holds_for_floats, holds_for_ints, is_exact_real, value_truth
from .hashing import value_hash
from .maths import math_ceil, math_floor, math_log
from .numbers import (
    ADD,
    AND,
    DIVIDE,
    MULTIPLY,
    OR,
    POWER,
    as_index,
    as_real,
    builtin_float,
    builtin_int,
    builtin_round,
    int_power,
    is_finite,
    on_floats,
    on_ints,
    rounded_to_even,
)


@inline
def on_numpy_numbers(operation: int, left: Value, right: Value) -> Value:
    """`ABSENT` unless it is an everyday case. A power of other kinds than these takes NumPy's SIMD loop."""
    one, other = as_pythons(left), as_pythons(right)
    if operation == POWER and (tag_of(one) == BOOL or tag_of(other) == BOOL):
        return ABSENT
    if tag_of(one) == FLOAT or tag_of(other) == FLOAT or operation == DIVIDE:
        if operation == POWER and tag_of(left) != NUMPY_FLOAT and tag_of(right) != NUMPY_FLOAT:
            return ABSENT
        found = on_floats(operation, real_in(one), real_in(other))
        return as_numpys(found) if is_quiet(operation, real_in(one), real_in(other), float_in(found)) else ABSENT
    if tag_of(one) == BOOL and tag_of(other) == BOOL:
        operation = OR if operation == ADD else AND if operation == MULTIPLY else operation
        found = on_ints(operation, bits_of(one), bits_of(other)) if operation >= AND else ABSENT
        return ABSENT if is_absent(found) else tagged(NUMPY_BOOL, bits_of(found))
    return as_numpys(on_ints(operation, bits_of(one), bits_of(other)))


@inline
def is_quiet(operation: int, left: float, right: float, result: float) -> bool:
    """An infinity that was there already is no overflow."""
    if operation > DIVIDE:
        return is_finite(result) and (operation == POWER or is_finite(left / right))
    return likely(is_finite(result)) or (result == result and not (is_finite(left) and is_finite(right)))


@inline
def compare_numpy_numbers(test: int, left: Value, right: Value) -> Value:
    one, other = as_pythons(left), as_pythons(right)
    if is_whole(one) and is_whole(other):
        return tagged(NUMPY_BOOL, holds_for_ints(test, bits_of(one), bits_of(other)))
    if is_exact_real(one) and is_exact_real(other):
        return tagged(NUMPY_BOOL, holds_for_floats(test, real_in(one), real_in(other)))
    return ABSENT


@inline
def numpy_truth(value: Value) -> bool:
    return value_truth(as_pythons(value))


@inline
def numpy_hash(value: Value) -> int:
    return value_hash(as_pythons(value))


@inline
def numpy_as_index(value: Value) -> int:
    return bits_of(value) if tag_of(value) == NUMPY_INT else as_index(value)


@inline
def numpy_as_real(value: Value) -> float:
    return as_real(as_pythons(value))


@inline
def numpy_to_int(value: Value, base: Value) -> Value:
    return builtin_int(as_pythons(value), base)


@inline
def numpy_to_float(value: Value) -> Value:
    return builtin_float(as_pythons(value))


@inline
def without_numpy_float(value: Value) -> Value:
    return counterpart(value) if tag_of(value) == NUMPY_FLOAT else value


@inline
def numpy_math_floor(number: Value) -> Value:
    return math_floor(without_numpy_float(number))


@inline
def numpy_math_ceil(number: Value) -> Value:
    return math_ceil(without_numpy_float(number))


@inline
def numpy_math_log(number: Value, base: Value) -> Value:
    return math_log(as_pythons(number), as_pythons(base))


@inline
def numpy_builtin_round(number: Value, digits: Value) -> Value:
    if tag_of(number) == NUMPY_FLOAT and not is_absent(found := scaled_and_rounded(float_in(number), digits)):
        return found
    return builtin_round(without_numpy_float(number) if digits is None else number, digits)


@inline
def scaled_and_rounded(number: float, digits: Value) -> Value:
    """Unlike Python, NumPy does not go by the exact value."""
    if tag_of(digits) != INT or not is_within(bits_of(digits), 16):
        return ABSENT
    scale, _ = int_power(10, bits_of(digits))
    result = rounded_to_even(number * float(scale)) / float(scale)
    return counterpart(result) if is_finite(result) else ABSENT


@inline
@replaces("numpy.round", "numpy.around")
def numpy_round(a: Value, decimals: Value = 0) -> Value:
    found = scaled_and_rounded(float_in(a), decimals) if tag_of(as_pythons(a)) == FLOAT else ABSENT
    return ask_numpy(python(np.round), (a, decimals)) if is_absent(found) else found


@inline
@replaces("numpy.float64")
def numpy_float64(value: Value, /) -> Value:
    return counterpart(real_in(as_pythons(value))) if is_any_number(value) else ask_numpy(python(np.float64), (value,))


@inline
@method_of(NUMPY_FLOAT, NUMPY_INT, NUMPY_BOOL, name="item")
def numpy_number_item(number: Value, /) -> Value:
    return counterpart(number)


SCALAR_EXTENSIONS = {
    value_truth: numpy_truth, value_hash: numpy_hash, as_index: numpy_as_index, as_real: numpy_as_real,
    builtin_int: numpy_to_int, builtin_float: numpy_to_float, builtin_round: numpy_builtin_round,
    math_floor: numpy_math_floor, math_ceil: numpy_math_ceil, math_log: numpy_math_log,
}  # fmt: skip
