"""Operators, where an operand is one of NumPy's scalars or arrays."""

import operator

import numpy as np

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    FLOAT,
    TEXT,
    Bytes,
    Value,
    Words,
    bits_of,
    float_in,
    inline,
    likely,
    move_bytes,
    native,
    outlined,
    python,
    replaces,
    tag_of,
    tagged,
)
from .array_objects import ask_numpy
from .arrays import (
    ArrayCell,
    array_like,
    as_array_if_simple,
    as_pythons,
    before_writing,
    counterpart,
    element_at,
    ends_alike,
    is_any_number,
    is_from_numpy,
    is_line,
    kind_in,
    new_vector,
    set_element_at,
)
from .cells import (
    ARRAY,
    DEQUE,
    NUMPY_BOOL,
    NUMPY_FLOAT,
    NUMPY_INT,
    has_tag_between,
    is_absent,
    is_identical,
    real_in,
    value_of,
)
from .comparing import COMPARING_FUNCTIONS, memcmp, value_compare
from .inner_loops import apply_ufunc, product_of_matrices
from .lending import item_in
from .numbers import (
    ARITHMETIC_FUNCTIONS,
    DIVIDE,
    LOWEST_INT,
    MATMUL,
    MODULO,
    MULTIPLY,
    POWER,
    builtin_abs,
    is_finite,
    magnitude,
    on_floats,
    value_inverse,
    value_negative,
)
from .numpy_scalars import compare_numpy_numbers, on_numpy_numbers
from .operators import other_arithmetic, value_arithmetic

FIRST_TEST = MATMUL + 1
"""From here on, an operation is a comparison."""
LEAST_REUSED_BYTES = 256 * 1024
IN_PLACE_FUNCTIONS = tuple(getattr(operator, "i" + each.__name__.rstrip("_")) for each in ARITHMETIC_FUNCTIONS)


@inline
def numpy_arithmetic(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    if not is_from_numpy(left) and not is_from_numpy(right):
        return value_arithmetic(operation, left, right, is_in_place)
    found = ABSENT
    if is_any_number(left) and is_any_number(right):
        found = on_numpy_numbers(operation, left, right)
    elif operation <= DIVIDE:
        found = on_vectors(operation, left, right, is_in_place)
    return found if likely(not is_absent(found)) else array_arithmetic(operation, left, right, is_in_place)


@inline
def fits_vector(operand: Value, size: int) -> bool:
    if tag_of(operand) != ARRAY:
        return is_any_number(operand)
    return ArrayCell(operand).kind == NUMPY_FLOAT and ArrayCell(operand).rank == 1 and ArrayCell(operand).size == size


@inline
def real_at(operand: Value, at: int) -> float:
    if tag_of(operand) != ARRAY:
        return real_in(as_pythons(operand))
    return float_in(tagged(NUMPY_FLOAT, Words(ArrayCell(operand).data + at * ArrayCell(operand).step)[0]))


@outlined
def on_vectors(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    """A short cut for the four basic operations on vectors of floats. `ABSENT` for anything else."""
    model = left if tag_of(left) == ARRAY else right
    if not is_line(model) or not fits_vector(left, size := ArrayCell(model).size) or not fits_vector(right, size):
        return ABSENT
    made = new_vector(NUMPY_FLOAT, size)
    for at in range(size):
        found = on_floats(operation, real_at(left, at), real_at(right, at))
        if not likely(not is_absent(found) and is_finite(float_in(found))):
            return ABSENT
        Words(made.data)[at] = bits_of(found)
    return filled_from(left, made) if is_in_place and tag_of(left) == ARRAY else value_of(ARRAY, made)


@inline
def filled_from(target: ArrayCell, source: ArrayCell) -> Value:
    """Both are lines of one shape and kind."""
    before_writing(target, Bytes(0))
    for at in range(target.size):
        if target.width == 8:
            move_bytes(target.data + at * target.step, source.data + 8 * at, 8)
        else:
            target.data[at * target.step] = source.data[at]
    return value_of(ARRAY, target)


@inline
def operand_at(operand: Value, at: int) -> Value:
    """It starts over at its end, as broadcasting has it."""
    if tag_of(operand) != ARRAY:
        return operand
    return element_at(operand, at if likely(at < ArrayCell(operand).size) else at % ArrayCell(operand).size)


@outlined
def on_elements(operation: int, left: Value, right: Value) -> Value:
    """`ABSENT` unless each pair of elements is an everyday case."""
    if not kind_in(left) or not kind_in(right) or (tag_of(left) != ARRAY and tag_of(right) != ARRAY):
        return ABSENT
    is_left_whole = tag_of(right) != ARRAY or (tag_of(left) == ARRAY and ArrayCell(left).rank >= ArrayCell(right).rank)
    whole, part = (left, right) if is_left_whole else (right, left)
    if tag_of(part) == ARRAY and not ends_alike(whole, part):
        return ABSENT
    made = ArrayCell(0)
    for at in range(ArrayCell(whole).size):
        one, other = operand_at(left, at), operand_at(right, at)
        if operation < FIRST_TEST:
            found = on_numpy_numbers(operation, one, other)
        else:
            found = compare_numpy_numbers(operation - FIRST_TEST, one, other)
        if is_absent(found) or not ArrayCell(whole).rank:
            return found
        made = made or array_like(whole, tag_of(found))
        set_element_at(made, at, found)
    return value_of(ARRAY, made)


@inline
def simple_operands(left: Value, right: Value) -> tuple[Value, Value]:
    has_array = tag_of(left) == ARRAY or tag_of(right) == ARRAY
    return (as_array_if_simple(left), as_array_if_simple(right)) if has_array else (left, right)


@outlined
def array_arithmetic(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    if operation == MODULO and tag_of(left) == TEXT:
        return other_arithmetic(operation, left, right, is_in_place)
    if operation == MULTIPLY and has_tag_between(left, TEXT, DEQUE) and tag_of(right) == NUMPY_INT:
        return other_arithmetic(operation, left, counterpart(right), is_in_place)
    if operation == MULTIPLY and has_tag_between(right, TEXT, DEQUE) and tag_of(left) == NUMPY_INT:
        return other_arithmetic(operation, counterpart(left), right, False)
    one, other = simple_operands(left, right)
    if operation == MATMUL:
        found = product_of_matrices(one, other)
    elif operation == POWER:
        is_square = is_identical(other, 2) and kind_in(one) != NUMPY_BOOL
        found = on_elements(MULTIPLY, one, one) if is_square else ABSENT
    else:
        found = on_elements(operation, one, other)
    if not is_in_place or tag_of(left) != ARRAY:
        if is_absent(found):
            found = ask_numpy(item_in(python(ARITHMETIC_FUNCTIONS), operation), (left, right))
            check_order_of_axes(found, left)
            check_order_of_axes(found, right)
        return found
    if tag_of(found) == ARRAY and kind_in(found) == kind_in(left) and ends_alike(left, found) and operation != MATMUL:
        return filled_from(left, found)
    before_writing(left, Bytes(0))
    return ask_numpy(item_in(python(IN_PLACE_FUNCTIONS), operation), (left, right))


@native
def check_order_of_axes(result: Value, operand: Value) -> None:
    """NumPy writes a result over a large operand that nothing else holds, so that it has that one's strides."""
    one, other = ArrayCell(result), ArrayCell(operand)
    if tag_of(result) == ARRAY == tag_of(operand) and other.size * other.width >= LEAST_REUSED_BYTES:
        is_reusable = other.owner == other and not other.unsaved and one.number == other.number
        if is_reusable and ends_alike(other, one) and memcmp(Bytes(one.axes), Bytes(other.axes), 16 * one.rank):
            raise Fallback("large arrays are combined whose axes lie in memory in different orders")


@inline
def numpy_compare(test: int, left: Value, right: Value) -> Value:
    if not is_from_numpy(left) and not is_from_numpy(right):
        return value_compare(test, left, right)
    found = compare_numpy_numbers(test, left, right)
    return found if likely(not is_absent(found)) else array_compare(test, left, right)


@outlined
def array_compare(test: int, left: Value, right: Value) -> Value:
    one, other = simple_operands(left, right)
    found = on_elements(FIRST_TEST + test, one, other)
    return ask_numpy(item_in(python(COMPARING_FUNCTIONS), test), (left, right)) if is_absent(found) else found


@inline
def is_negated_quietly(value: Value) -> bool:
    return tag_of(value) == NUMPY_FLOAT or (tag_of(value) == NUMPY_INT and bits_of(value) != LOWEST_INT)


@inline
def numpy_negative(value: Value) -> Value:
    if tag_of(value) == ARRAY:
        found = on_vectors(MULTIPLY, value, -1.0, False)
        return apply_ufunc(python(np.negative), value) if is_absent(found) else found
    found = value_negative(counterpart(value) if is_negated_quietly(value) else value)
    return counterpart(found) if is_negated_quietly(value) else found


@inline
def numpy_builtin_abs(value: Value) -> Value:
    if tag_of(value) == ARRAY:
        return apply_ufunc(python(np.absolute), value)
    found = builtin_abs(counterpart(value) if is_negated_quietly(value) else value)
    return counterpart(found) if is_negated_quietly(value) else found


@inline
@replaces("numpy.absolute")
def numpy_absolute(x: Value, /) -> Value:
    is_float = tag_of(as_pythons(x)) == FLOAT
    return counterpart(magnitude(float_in(x))) if is_float else apply_ufunc(python(np.absolute), x)


@inline
def numpy_inverse(value: Value) -> Value:
    if tag_of(value) == NUMPY_BOOL:
        return tagged(NUMPY_BOOL, 1 - bits_of(value))
    return apply_ufunc(python(np.invert), value) if tag_of(value) == ARRAY else value_inverse(value)


OPERATOR_EXTENSIONS = {
    value_arithmetic: numpy_arithmetic, value_compare: numpy_compare, value_negative: numpy_negative,
    builtin_abs: numpy_builtin_abs, value_inverse: numpy_inverse,
}  # fmt: skip
