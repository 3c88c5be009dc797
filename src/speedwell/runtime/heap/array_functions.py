"""The NumPy functions that loops call on small arrays. Each does the everyday case, and asks NumPy for any other."""

import numpy as np

from ..native.language import (
    ABSENT,
    Value,
    bits_of,
    float_in,
    inline,
    is_within,
    method_of,
    native,
    python,
    replaces,
    tag_of,
    tagged,
)
from .array_objects import ask_numpy
from .arrays import (
    LONGEST_LINE,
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
    new_array,
    new_vector,
    set_element_at,
)
from .cells import (
    ARRAY,
    FUNCTION,
    NUMPY_BOOL,
    NUMPY_FLOAT,
    NUMPY_INT,
    Cell,
    Py,
    is_absent,
    is_identical,
    real_in,
    row_of,
    value_of,
)
from .comparing import is_exact_real
from .elementwise import fits_vector, operand_at, real_at
from .indexing import is_array_index
from .inner_loops import (
    LOOP_CALL,
    dense_as,
    inner_product,
    is_dense_floats,
    product_of_vectors,
    sum_of_floats,
)
from .lists import is_row
from .numbers import is_finite, square_root


@native
def kind_named(dtype: Value, default: int) -> int:
    if tag_of(dtype) != FUNCTION:
        return default if dtype is None else 0
    cls = Cell(dtype).origin
    if cls == python(float) or cls == python(np.float64):
        return NUMPY_FLOAT
    return NUMPY_INT if cls == python(int) or cls == python(np.int64) else NUMPY_BOOL if cls == python(bool) else 0


@native
def converted_copy(source: Value, dtype: Value) -> Value:
    """`ABSENT` unless it is an everyday case."""
    line = as_array_if_simple(source)
    if not is_line(line) or not (kind := kind_named(dtype, kind_in(line))) or kind > kind_in(line):
        return ABSENT
    return line if kind == kind_in(line) and tag_of(source) != ARRAY else copy_as(line, kind)


@inline
@replaces("numpy.array")
def numpy_array(source: Value, /, dtype: Value = None) -> Value:
    found = converted_copy(source, dtype)
    return ask_numpy(python(np.array), (source, dtype)) if is_absent(found) else found


@native
@replaces("numpy.asarray")
def numpy_asarray(a: Value, dtype: Value = None) -> Value:
    if is_line(a) and kind_named(dtype, kind_in(a)) == kind_in(a):
        return a
    found = converted_copy(a, dtype)
    return ask_numpy(python(np.asarray), (a, dtype)) if is_absent(found) else found


@inline
@method_of(ARRAY, name="copy")
def array_copy(a: Value, /) -> Value:
    return copy_as(a, kind_in(a)) if is_line(a) else ask_numpy(python(np.ndarray.copy), (a,))


@native
def array_of_zeros(shape: Value, kind: int) -> Value:
    """`ABSENT` unless it is small."""
    extents, rank = row_of(shape if is_row(shape) else (shape,))
    size = 1
    if not kind or not is_within(rank - 1, 4):
        return ABSENT
    for axis in range(rank):
        if not is_array_index(extents[axis]) or not is_within(bits_of(extents[axis]) - 1, LONGEST_LINE // size):
            return ABSENT
        LOOP_CALL.extents[axis], size = bits_of(extents[axis]), size * bits_of(extents[axis])
    return value_of(ARRAY, new_array(kind, rank, LOOP_CALL.extents, size))


@native
@replaces("numpy.zeros", "numpy.empty")
def numpy_zeros(shape: Value, dtype: Value = None) -> Value:
    found = array_of_zeros(shape, kind_named(dtype, NUMPY_FLOAT))
    return ask_numpy(python(np.zeros), (shape, dtype)) if is_absent(found) else found


@native
@replaces("numpy.ones")
def numpy_ones(shape: Value, dtype: Value = None) -> Value:
    if is_absent(found := array_of_zeros(shape, kind_named(dtype, NUMPY_FLOAT))):
        return ask_numpy(python(np.ones), (shape, dtype))
    for at in range(ArrayCell(found).size):
        set_element_at(found, at, 1)
    return found


@native
@replaces("numpy.zeros_like", "numpy.empty_like")
def numpy_zeros_like(a: Value, /) -> Value:
    return value_of(ARRAY, array_like(a, kind_in(a))) if is_line(a) else ask_numpy(python(np.zeros_like), (a,))


@inline
@replaces("numpy.dot")
@method_of(ARRAY, name="dot")
def numpy_dot(a: Value, b: Value, /) -> Value:
    found = product_of_vectors(as_array_if_simple(a), as_array_if_simple(b))
    return ask_numpy(python(np.dot), (a, b)) if is_absent(found) else found


@native
@replaces("numpy.norm")
def numpy_norm(x: Value) -> Value:
    line = as_array_if_simple(x)
    if is_line(line) and ArrayCell(line).step > 0:
        line = line if is_dense_floats(line) else copy_as(line, NUMPY_FLOAT)
        if is_dense_floats(line) and is_finite(square := inner_product(line, line)):
            return counterpart(square_root(square))
    return ask_numpy(python(np.linalg.norm), (x,))


@native
@replaces("numpy.cross")
def numpy_cross(a: Value, b: Value) -> Value:
    if tag_of(a) == ARRAY == tag_of(b) and fits_vector(a, 3) and fits_vector(b, 3):
        made, total = new_vector(NUMPY_FLOAT, 3), 0.0
        for at in range(3):
            second, third = (at + 1) % 3, (at + 2) % 3
            part = real_at(a, second) * real_at(b, third) - real_at(a, third) * real_at(b, second)
            set_element_at(made, at, part)
            total += part
        if is_finite(total):
            return value_of(ARRAY, made)
    return ask_numpy(python(np.cross), (a, b))


@inline
def forward_line(value: Value) -> Value:
    """Or else None. NumPy may walk backwards over an array whose step is negative."""
    line = as_array_if_simple(value)
    return line if is_line(line) and ArrayCell(line).step > 0 else None


@native
@replaces("numpy.sum")
@method_of(ARRAY, name="sum")
def numpy_sum(a: Value, /) -> Value:
    if (line := forward_line(a)) is not None and kind_in(line) != NUMPY_FLOAT:
        count = 0
        for at in range(ArrayCell(line).size):
            count += bits_of(element_at(line, at))
        return counterpart(count)
    if line is not None and is_finite(total := sum_of_floats(line)):
        return counterpart(total)
    return ask_numpy(python(np.sum), (a,))


@native
@replaces("numpy.mean")
@method_of(ARRAY, name="mean")
def numpy_mean(a: Value, /, axis: Value = None) -> Value:
    line = forward_line(a)
    if line is not None and axis is None and is_finite(total := sum_of_floats(dense_as(line, NUMPY_FLOAT))):
        return counterpart(total / float(ArrayCell(line).size))
    if is_dense_floats(line) and is_identical(axis, 0) and ArrayCell(line).rank == 2 and ArrayCell(line).axes[1] > 1:
        if not is_absent(found := mean_of_rows(line)):
            return found
    return ask_numpy(python(np.mean), (a, axis))


@inline
def mean_of_rows(matrix: ArrayCell) -> Value:
    """NumPy adds one row after the other."""
    made = new_vector(NUMPY_FLOAT, columns := matrix.axes[1])
    for column in range(columns):
        total = 0.0
        for row in range(matrix.axes[0]):
            total += float_in(element_at(matrix, row * columns + column))
        if not is_finite(total):
            return ABSENT
        set_element_at(made, column, total / float(matrix.axes[0]))
    return value_of(ARRAY, made)


@native
def extreme_element(source: Value, is_max: bool, wants_position: bool, function: Py) -> Value:
    """NumPy is asked if there is a NaN, or if it matters which of two zeros wins."""
    if not is_line(line := as_array_if_simple(source)):
        return ask_numpy(function, (source,))
    best, position, is_real_line = element_at(line, 0), 0, kind_in(line) == NUMPY_FLOAT
    for at in range(ArrayCell(line).size):
        item = element_at(line, at)
        high, low = (item, best) if is_max else (best, item)
        if float_in(high) > float_in(low) if is_real_line else bits_of(high) > bits_of(low):
            best, position = item, at
        elif is_real_line and not float_in(high) < float_in(low):
            if float_in(item) != float_in(best) or (bits_of(item) != bits_of(best) and not wants_position):
                return ask_numpy(function, (source,))
    return tagged(NUMPY_INT, position) if wants_position else best


@inline
@replaces("numpy.max", "numpy.amax")
@method_of(ARRAY, name="max")
def numpy_max(a: Value, /) -> Value:
    return extreme_element(a, True, False, python(np.max))


@inline
@replaces("numpy.min", "numpy.amin")
@method_of(ARRAY, name="min")
def numpy_min(a: Value, /) -> Value:
    return extreme_element(a, False, False, python(np.min))


@inline
@replaces("numpy.argmax")
@method_of(ARRAY, name="argmax")
def numpy_argmax(a: Value, /) -> Value:
    return extreme_element(a, True, True, python(np.argmax))


@inline
@replaces("numpy.argmin")
@method_of(ARRAY, name="argmin")
def numpy_argmin(a: Value, /) -> Value:
    return extreme_element(a, False, True, python(np.argmin))


@native
def count_true(line: ArrayCell) -> int:
    count = 0
    for at in range(line.size):
        count += bool(element_at(line, at))
    return count


@native
@replaces("numpy.any")
@method_of(ARRAY, name="any")
def numpy_any(a: Value, /) -> Value:
    return counterpart(count_true(a) > 0) if is_line(a) else ask_numpy(python(np.any), (a,))


@native
@replaces("numpy.all")
@method_of(ARRAY, name="all")
def numpy_all(a: Value, /) -> Value:
    return counterpart(count_true(a) == ArrayCell(a).size) if is_line(a) else ask_numpy(python(np.all), (a,))


@native
@replaces("numpy.flatnonzero")
def numpy_flatnonzero(a: Value, /) -> Value:
    if not is_line(a) or not (count := count_true(a)):
        return ask_numpy(python(np.flatnonzero), (a,))
    made, filled = new_vector(NUMPY_INT, count), 0
    for at in range(ArrayCell(a).size):
        if element_at(a, at):
            set_element_at(made, filled, at)
            filled += 1
    return value_of(ARRAY, made)


@native
@replaces("numpy.where", "numpy.nonzero")
def numpy_where(condition: Value, /) -> Value:
    if is_line(condition) and ArrayCell(condition).rank == 1:
        return (numpy_flatnonzero(condition),)
    return ask_numpy(python(np.nonzero), (condition,))


@native
@replaces("numpy.array_equal")
def numpy_array_equal(a1: Value, a2: Value) -> Value:
    one, other = as_array_if_simple(a1), as_array_if_simple(a2)
    if is_line(one) and is_line(other) and ends_alike(one, other) and ends_alike(other, one):
        return bool(numpy_all(one == other))
    return ask_numpy(python(np.array_equal), (a1, a2))


@inline
def clipped(number: Value, low: Value, high: Value, kind: int) -> Value:
    """`ABSENT` for a NaN, bounds in the wrong order, or a zero that meets a negative one."""
    number, low, high = as_pythons(number), as_pythons(low), as_pythons(high)
    if not (is_exact_real(number) and is_exact_real(low) and is_exact_real(high)):
        return ABSENT
    x, least, most = real_in(number), real_in(low), real_in(high)
    if not least < most or x != x:
        return ABSENT
    if (x == least and not is_identical(x, least)) or (x == most and not is_identical(x, most)):
        return ABSENT
    result = least if x < least else most if x > most else x
    return counterpart(result) if kind == NUMPY_FLOAT else counterpart(int(result))


@native
@replaces("numpy.clip")
def numpy_clip(a: Value, a_min: Value, a_max: Value) -> Value:
    if kind_in(a) and kind_in(a) != NUMPY_BOOL and is_any_number(a_min) and is_any_number(a_max):
        has_floats = kind_in(a) == NUMPY_FLOAT or kind_in(a_min) == NUMPY_FLOAT or kind_in(a_max) == NUMPY_FLOAT
        kind = NUMPY_FLOAT if has_floats else NUMPY_INT
        made = array_like(a, kind) if tag_of(a) == ARRAY and ArrayCell(a).rank else ArrayCell(0)
        for at in range(made.size if made else 1):
            if is_absent(found := clipped(operand_at(a, at), a_min, a_max, kind)):
                break
            if not made:
                return found
            set_element_at(made, at, found)
        else:
            return value_of(ARRAY, made)
    return ask_numpy(python(np.clip), (a, a_min, a_max))
