"""Between NumPy's objects and a kernel's values. What the library has no code for, NumPy does on the same memory."""

import numpy as np

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    TUPLE,
    Bytes,
    Struct,
    Value,
    Words,
    address_of,
    bits_of,
    cold,
    inline,
    move_bytes,
    native,
    outlined,
    python,
    size_of,
    static,
    tag_of,
    tagged,
)
from .arrays import (
    MOST_AXES,
    NOT_TO_BE_WRITTEN,
    ArrayCell,
    before_writing,
    is_from_numpy,
    is_numpy_number,
    kind_numbered,
    measured,
    span_in_memory,
)
from .cells import (
    ARRAY,
    GENERATOR,
    NUMPY_BOOL,
    NUMPY_FLOAT,
    NUMPY_INT,
    Cell,
    ListCell,
    Py,
    is_absent,
    value_of,
)
from .cpython import PyType_GenericAlloc
from .giving import given, object_for
from .lending import (
    adopt,
    ask_python,
    call_method_named,
    lend,
    new_reference,
    other_attribute,
    other_method,
    pooled,
    python_type_of,
    simple_object,
    simple_value,
    unless_raised,
)
from .making import new_list, push
from .memory import ARENA, add_owner, allocate
from .numpy_api import (
    HALF_NUMBER,
    IS_ALIGNED,
    IS_WRITABLE,
    LAST_NUMBER_TYPE,
    OWNS_DATA,
    PyArray,
    PyScalar,
    call_new_array,
    entry_points,
    fails_to_set_base,
)
from .taking import empty_cell_for

ARRAY_MEMBERS = """ T all any argmax argmin argpartition argsort astype bit_count choose clip compress conj conjugate
copy cumprod cumsum diagonal dot dtype fill flatten imag is_integer item itemsize max mean min nbytes ndim nonzero
partition prod put ravel real repeat reshape round searchsorted shape size sort squeeze std sum swapaxes take tobytes
tolist trace transpose var """.replace("\n", " ")
"""These change nothing but elements, and do not show whose the memory is."""
BIG_ENDIAN_MARK = ord(">")


class Loans(Struct):
    arrays: Value
    """A list of each array that the present call of Python has got, and then the address of what stands for it."""


LOANS = static(Loans)


@native
def numpy_simple_value(thing: Py) -> Value:
    if thing.type == python(np.float64) or thing.type == python(np.int64):
        return tagged(NUMPY_INT if thing.type == python(np.int64) else NUMPY_FLOAT, PyScalar(thing).bits)
    return tagged(NUMPY_BOOL, thing == python(np.True_)) if thing.type == python(np.bool) else simple_value(thing)


@native
def numpy_simple_object(value: Value) -> Py:
    if not is_numpy_number(value):
        return simple_object(value)
    if tag_of(value) == NUMPY_BOOL:
        return new_reference(python(np.True_) if bits_of(value) else python(np.False_))
    made = unless_raised(PyType_GenericAlloc(numpy_type_of(value), 0))
    PyScalar(made).bits = bits_of(value)
    return made


@native
def numpy_type_of(value: Value) -> Py:
    if tag_of(value) == NUMPY_FLOAT or tag_of(value) == NUMPY_INT:
        return python(np.int64) if tag_of(value) == NUMPY_INT else python(np.float64)
    if is_from_numpy(value):
        return python(np.ndarray) if tag_of(value) == ARRAY else python(np.bool)
    return python_type_of(value)


@outlined
def cell_over(thing: Py) -> Value:
    """`ABSENT` unless it is a plain array of numbers."""
    if thing.type != python(np.ndarray):
        return ABSENT
    array, dtype, rank = PyArray(thing), PyArray(thing).dtype, PyArray(thing).rank
    if (dtype.number > LAST_NUMBER_TYPE and dtype.number != HALF_NUMBER) or dtype.byte_order == BIG_ENDIAN_MARK:
        return ABSENT
    if dtype.metadata or rank > MOST_AXES or array.flags < 0 or not array.flags & IS_ALIGNED:
        return ABSENT
    made = ArrayCell(allocate(size_of(ArrayCell) + 16 * rank))
    made.data, made.owner, made.kind, made.rank = array.data, made, kind_numbered(dtype.number), rank
    made.number, made.width, made.is_read_only = dtype.number, dtype.width, not array.flags & IS_WRITABLE
    move_bytes(made.axes, array.extents, 8 * rank)
    move_bytes(made.axes + rank, array.strides, 8 * rank)
    return measured(made)


@native
def last_base_of(array: PyArray) -> PyArray:
    while array.base and array.base.type == python(np.ndarray):
        array = PyArray(array.base)
    return array


@native
def numpy_cell_for(thing: Py) -> Value:
    if is_absent(made := cell_over(thing)):
        return empty_cell_for(thing)
    base, (_, count) = last_base_of(PyArray(thing)), span_in_memory(made)
    is_private = base.base.type == python(bytes) if base.base else base.flags & OWNS_DATA != 0
    ArrayCell(made).unsaved = count if is_private else NOT_TO_BE_WRITTEN
    return made


@outlined
def array_object_over(array: ArrayCell, data: Bytes) -> Py:
    code, flags = entry_points().new_array, 0 if array.is_read_only else IS_WRITABLE
    strides = array.axes + array.rank
    return pooled(call_new_array(code, python(np.ndarray), array.rank, array.axes, array.number, strides, data, flags))


@native
def numpy_object_for(value: Value) -> Py:
    if tag_of(value) != ARRAY:
        return object_for(value)
    array, code = ArrayCell(value), entry_points().new_array
    if array.owner == array:
        made = call_new_array(code, python(np.ndarray), array.rank, array.axes, array.number, Words(0), Bytes(0), 0)
        move_bytes(PyArray(pooled(made)).data, array.data, array.size * array.width)
        return made
    base = given(value_of(ARRAY, array.owner))
    made = array_object_over(array, PyArray(base).data + (address_of(array.data) - address_of(array.owner.data)))
    return unless_raised(Py(0) if fails_to_set_base(entry_points().set_base, made, new_reference(base)) else made)


@native
def numpy_lend(value: Value, is_to_show: bool) -> Py:
    """An array's stand-in has no base, so a view that NumPy makes of it leads back to it."""
    if tag_of(value) != ARRAY:
        return lend(value, is_to_show)
    if is_absent(LOANS.arrays):
        raise Fallback("{} cannot be handed to Python from a kernel", value)
    made = array_object_over(value, ArrayCell(value).data)
    push(LOANS.arrays, value)
    push(LOANS.arrays, address_of(made))
    return made


@native
def numpy_adopt(thing: Py) -> Value:
    if is_absent(made := cell_over(thing)):
        return adopt(thing)
    base, loans = last_base_of(PyArray(thing)), ListCell(LOANS.arrays)
    for at in range(0, loans.length if loans else 0, 2):
        if bits_of(loans.items[at + 1]) == address_of(base):
            ArrayCell(made).owner = ArrayCell(loans.items[at]).owner
            return loans.items[at] if Py(base) == thing else made
    if not base.flags & OWNS_DATA:
        raise Fallback("NumPy gives an array whose memory the kernel cannot trace")
    add_owner(made)
    Cell(made).origin = new_reference(thing)
    ARENA.allowance -= ArrayCell(made).size * ArrayCell(made).width
    return made


@outlined
def numpy_ask_python(function: Py, arguments: Value, keywords: Value, is_to_show: bool) -> Value:
    outer, LOANS.arrays = LOANS.arrays, new_list(0)
    try:
        answer = ask_python(function, arguments, keywords, is_to_show)
    except Fallback:
        LOANS.arrays = outer
        raise
    LOANS.arrays = outer
    return answer


@outlined
def ask_numpy(function: Py, arguments: Value, keywords: Value = ()) -> Value:
    """No `except` of the user's gets its `ValueError`, which may be a warning in disguise."""
    try:
        return ask_python(function, arguments, keywords)
    except ValueError:
        raise Fallback("NumPy raises an error here") from None


@outlined
def expect_changes_in(value: Value) -> None:
    """Nearly any argument can be an `out`."""
    if tag_of(value) == ARRAY and not ArrayCell(value).is_read_only:
        before_writing(value, Bytes(0))
    elif tag_of(value) == TUPLE:
        for item in value:
            expect_changes_in(item)
    elif tag_of(value) == GENERATOR:
        raise Fallback("NumPy is given {}", value)


@outlined
def let_numpy_change(function: Py, arguments: Value, keywords: Value = ()) -> Value:
    expect_changes_in(arguments)
    expect_changes_in(keywords)
    return ask_numpy(function, arguments, keywords)


@inline
def through_numpy(function: Cell, arguments: Value, keywords: Value = ()) -> Value:
    return let_numpy_change(function.origin, arguments, keywords)


@cold
def numpy_method(owner: Value, name: Value, arguments: Value, keywords: Value) -> Value:
    if not is_from_numpy(owner):
        return other_method(owner, name, arguments, keywords)
    if " " + name + " " not in ARRAY_MEMBERS:
        raise Fallback("`{1}` is not supported with {0}", owner, name)
    return let_numpy_change(python(call_method_named), (owner, name, *arguments), keywords)


@cold
def numpy_attribute(owner: Value, name: Value, may_lack: bool) -> Value:
    if tag_of(owner) == ARRAY and " " + name + " " in ARRAY_MEMBERS:
        return ask_numpy(python(getattr), (owner, name))
    return other_attribute(owner, name, may_lack)


OBJECT_EXTENSIONS = {
    simple_value: numpy_simple_value, simple_object: numpy_simple_object, python_type_of: numpy_type_of,
    empty_cell_for: numpy_cell_for, object_for: numpy_object_for, lend: numpy_lend, adopt: numpy_adopt,
    ask_python: numpy_ask_python, other_method: numpy_method, other_attribute: numpy_attribute,
}  # fmt: skip
