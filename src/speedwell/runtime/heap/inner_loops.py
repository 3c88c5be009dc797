"""Calls the inner loops of NumPy's ufuncs, which give NumPy's bits whatever SIMD code or BLAS it has."""

from typing import Annotated

import numpy as np

from ..native.language import (
    ABSENT,
    FLOAT,
    Bytes,
    Struct,
    Value,
    Words,
    address_of,
    float_in,
    inline,
    likely,
    native,
    outlined,
    python,
    replaces,
    static,
    tag_of,
)
from .array_objects import ask_numpy
from .arrays import (
    ArrayCell,
    array_like,
    as_array_if_simple,
    as_pythons,
    copy_as,
    counterpart,
    element_at,
    ends_alike,
    is_any_number,
    is_line,
    kind_in,
    kind_numbered,
    new_array,
    read_element,
    type_number,
    write_element,
)
from .cells import ARRAY, NUMPY_BOOL, NUMPY_FLOAT, NUMPY_INT, Cell, Py, is_absent, value_of
from .numbers import is_finite, square_root
from .numpy_api import PyUfunc, call_inner_loop


class LoopCall(Struct):
    pointers: Annotated[Words, 3]
    extents: Annotated[Words, 4]
    steps: Annotated[Words, 9]
    numbers: Annotated[Words, 12]
    """Room for three, with gaps, since NumPy takes another path for operands that touch."""
    product_loop: int
    """One more than the number of `matmul`'s loop for floats."""


LOOP_CALL = static(LoopCall)


@native
def loop_for(ufunc: PyUfunc, operands: int, kind: int) -> int:
    """Its number, or -1."""
    for loop in range(ufunc.loop_count):
        types = ufunc.types + loop * (operands + 1)
        if types[0] == type_number(kind) == types[operands - 1]:
            return loop
    return -1


@inline
def set_operand(at: int, place: Bytes, step: int) -> None:
    LOOP_CALL.pointers[at], LOOP_CALL.steps[at] = address_of(place), step


@inline
def room_for_number(at: int) -> Bytes:
    return Bytes(LOOP_CALL.numbers + 4 * at)


@inline
def run_inner_loop(ufunc: PyUfunc, loop: int, count: int) -> None:
    LOOP_CALL.extents[0] = count
    data = ufunc.loop_data[loop] if ufunc.loop_data else 0
    call_inner_loop(ufunc.loops[loop], LOOP_CALL.pointers, LOOP_CALL.extents, LOOP_CALL.steps, data)


@inline
def dense_as(operand: Value, kind: int) -> Value:
    is_ready = tag_of(operand) != ARRAY or kind_in(operand) == kind
    return operand if is_ready else copy_as(operand, kind)


@inline
def is_dense_operand(operand: Value) -> bool:
    """A loop may take another path for other steps."""
    if is_line(operand):
        return ArrayCell(operand).rank > 0 and ArrayCell(operand).step == ArrayCell(operand).width
    return is_any_number(operand)


@inline
def place_operand(at: int, operand: Value, kind: int, step: int) -> None:
    if tag_of(operand) == ARRAY:
        set_operand(at, ArrayCell(operand).data, ArrayCell(operand).step)
    else:
        write_element(kind, room_for_number(at), operand)
        set_operand(at, room_for_number(at), step)


@native
def by_inner_loop(ufunc: PyUfunc, operands: int, first: Value, last: Value) -> Value:
    """`ABSENT` unless it is an everyday case with a finite result. One operand is both `first` and `last`."""
    if not is_dense_operand(first) or not is_dense_operand(last):
        return ABSENT
    if (kind_in(first) == NUMPY_BOOL) != (kind_in(last) == NUMPY_BOOL):
        return ABSENT
    if tag_of(first) == ARRAY == tag_of(last) and not (ends_alike(first, last) and ends_alike(last, first)):
        return ABSENT
    kind = kind_in(first) if kind_in(first) < kind_in(last) else kind_in(last)
    if (loop := loop_for(ufunc, operands, kind)) < 0 and kind == NUMPY_INT:
        kind, loop = NUMPY_FLOAT, loop_for(ufunc, operands, NUMPY_FLOAT)
    if loop < 0 or not ufunc.loops[loop] or not (gives := kind_numbered(ufunc.types[(loop + 1) * (operands + 1) - 1])):
        return ABSENT
    first, last = dense_as(first, kind), dense_as(last, kind) if operands == 2 else None
    model = first if tag_of(first) == ARRAY else last
    made = array_like(model, gives) if tag_of(model) == ARRAY else ArrayCell(0)
    place_operand(0, first, kind, 8 * (not made))
    if operands == 2:
        place_operand(1, last, kind, 0)
    results, count = (made.data, made.size) if made else (room_for_number(2), 1)
    set_operand(operands, results, made.step if made else 8)
    run_inner_loop(ufunc, loop, count)
    for at in range(count if gives == NUMPY_FLOAT else 0):
        if not is_finite(float_in(read_element(NUMPY_FLOAT, results + 8 * at))):
            return ABSENT
    return value_of(ARRAY, made) if made else read_element(gives, results)


@outlined
def apply_ufunc(ufunc: Py, first: Value, second: Value = ABSENT) -> Value:
    one = as_array_if_simple(first)
    found = by_inner_loop(ufunc, 1 if is_absent(second) else 2, one, one if is_absent(second) else second)
    if is_absent(found):
        return ask_numpy(ufunc, (first,)) if is_absent(second) else ask_numpy(ufunc, (first, second))
    return found


@inline
def call_ufunc(function: Cell, first: Value, second: Value = ABSENT) -> Value:
    return apply_ufunc(function.origin, first, second)


@inline
@replaces("numpy.sqrt")
def numpy_sqrt(x: Value, /) -> Value:
    if tag_of(as_pythons(x)) == FLOAT and likely(float_in(x) >= 0.0):
        return counterpart(square_root(float_in(x)))
    return apply_ufunc(python(np.sqrt), x)


@native
def sum_of_floats(line: ArrayCell) -> float:
    """With no step in the total, the loop adds pairwise. Below eight terms, that is one after the other."""
    if line.size < 8:
        total = 0.0
        for at in range(line.size):
            total += float_in(element_at(line, at))
        return total
    write_element(NUMPY_FLOAT, room_for_number(0), 0.0)
    set_operand(0, room_for_number(0), 0)
    set_operand(1, line.data, line.step)
    set_operand(2, room_for_number(0), 0)
    run_inner_loop(python(np.add), loop_for(python(np.add), 2, NUMPY_FLOAT), line.size)
    return float_in(read_element(NUMPY_FLOAT, room_for_number(0)))


@inline
def is_dense_floats(value: Value) -> bool:
    """NumPy takes a single element for a scalar, whose product may be another zero."""
    return is_line(value) and kind_in(value) == NUMPY_FLOAT and ArrayCell(value).step == 8 and ArrayCell(value).size > 1


@inline
def multiply_matrices(left: ArrayCell, right: ArrayCell, results: Bytes, rows: int, inner: int, columns: int) -> None:
    """An axis that a vector lacks has extent 1 and step 0."""
    if not likely(LOOP_CALL.product_loop != 0):
        LOOP_CALL.product_loop = loop_for(python(np.matmul), 2, NUMPY_FLOAT) + 1
    set_operand(0, left.data, 0)
    set_operand(1, right.data, 0)
    set_operand(2, results, 0)
    LOOP_CALL.extents[1], LOOP_CALL.extents[2], LOOP_CALL.extents[3] = rows, inner, columns
    steps, down, across = LOOP_CALL.steps, 8 if rows > 1 else 0, 8 if columns > 1 else 0
    steps[3], steps[4], steps[5], steps[6] = down * inner, 8, 8 * columns, across
    steps[7], steps[8] = down * columns, across
    run_inner_loop(python(np.matmul), LOOP_CALL.product_loop - 1, 1)


@outlined
def inner_product(left: ArrayCell, right: ArrayCell) -> float:
    multiply_matrices(left, right, room_for_number(2), 1, left.size, 1)
    return float_in(read_element(NUMPY_FLOAT, room_for_number(2)))


@inline
def product_of_vectors(left: Value, right: Value) -> Value:
    """`ABSENT` unless it is an everyday case."""
    if is_dense_floats(left) and is_dense_floats(right) and ArrayCell(left).size == ArrayCell(right).size:
        if ArrayCell(left).rank == 1 == ArrayCell(right).rank and is_finite(result := inner_product(left, right)):
            return counterpart(result)
    return ABSENT


@outlined
def product_of_matrices(left: Value, right: Value) -> Value:
    if not is_dense_floats(left) or not is_dense_floats(right):
        return ABSENT
    one, other = ArrayCell(left), ArrayCell(right)
    if one.rank > 2 or other.rank > 2 or one.rank + other.rank == 2:
        return product_of_vectors(left, right)
    inner = one.axes[one.rank - 1]
    rows, columns = one.size // inner, other.size // inner
    if inner != other.axes[0] or inner == 1 or (rows > 1) + 1 != one.rank or (columns > 1) + 1 != other.rank:
        return ABSENT
    extents = LOOP_CALL.extents
    extents[0], extents[1] = rows if rows > 1 else columns, columns
    made = new_array(NUMPY_FLOAT, one.rank + other.rank - 2, extents, rows * columns)
    multiply_matrices(one, other, made.data, rows, inner, columns)
    for at in range(made.size):
        if not is_finite(float_in(element_at(made, at))):
            return ABSENT
    return value_of(ARRAY, made)
