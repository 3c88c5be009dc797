"""NumPy's scalars and arrays as values.

An array that Python holds is not copied, so whatever shares its memory still does. The kernel writes to that memory,
and first saves what was there, to put it back if it gives up.
"""

from typing import Annotated

from ..guards.failures import Fallback
from ..native.language import (
    FLOAT,
    Bytes,
    Struct,
    Value,
    Words,
    bits_of,
    bits_of_float,
    byte,
    inline,
    int32,
    is_within,
    likely,
    move_bytes,
    outlined,
    size_of,
    static,
    tag_of,
    tagged,
)
from .cells import (
    ARRAY,
    NUMPY_BOOL,
    NUMPY_FLOAT,
    NUMPY_INT,
    Cell,
    has_tag_between,
    is_real,
    real_in,
    row_of,
    value_of,
)
from .lists import is_row
from .memory import allocate
from .numpy_api import BOOL_NUMBER, FLOAT_NUMBER, INT_NUMBER

LONGEST_LINE = 512
"""On more than this, NumPy's own loops make up for the cost of calling them."""
MOST_AXES = 32
NOT_TO_BE_WRITTEN = -1
COST_OF_SAVING = 256


class ArrayCell(Cell):
    size: int
    data: Bytes
    """This does not keep Python's memory alive, so it is read only after any allocation."""
    step: int
    """From each element to the next, if `kind` is known and there is such a step. Else 0."""
    owner: "ArrayCell"
    """What it is a view of, or itself."""
    unsaved: int
    """How many more bytes are saved one write at a time, before all are. It is 0 if none need to be."""
    kind: int32
    """The tag of its elements, or 0 if only NumPy computes with them. Of two kinds, the lower one holds both."""
    rank: int32
    number: int32
    """NumPy's, for its type."""
    width: byte
    is_read_only: byte
    axes: Annotated[Words, 0]
    """The extents, and then the strides."""


class SavedBytes(Struct):
    earlier: "SavedBytes"
    place: Bytes
    count: int
    contents: Bytes


class Savings(Struct):
    latest: SavedBytes


SAVINGS = static(Savings)


@inline
def is_numpy_number(value: Value) -> bool:
    return has_tag_between(value, NUMPY_FLOAT, NUMPY_BOOL)


@inline
def is_from_numpy(value: Value) -> bool:
    return is_numpy_number(value) or tag_of(value) == ARRAY


@inline
def is_any_number(value: Value) -> bool:
    return is_real(value) or is_numpy_number(value)


@inline
def counterpart(number: Value) -> Value:
    """Python's for one of NumPy's, and the other way round. Their tags mirror each other."""
    return tagged(FLOAT + NUMPY_FLOAT - tag_of(number), bits_of(number))


@inline
def as_pythons(value: Value) -> Value:
    return counterpart(value) if is_numpy_number(value) else value


@inline
def as_numpys(value: Value) -> Value:
    return counterpart(value) if is_real(value) else value


@inline
def is_line(value: Value) -> bool:
    """Whether it is a small array whose elements `element_at` can number."""
    return tag_of(value) == ARRAY and ArrayCell(value).step != 0 and ArrayCell(value).size <= LONGEST_LINE


@inline
def kind_in(operand: Value) -> int:
    """Of a number or a line, and else 0."""
    return tag_of(as_numpys(operand)) if is_any_number(operand) else ArrayCell(operand).kind if is_line(operand) else 0


@inline
def type_number(kind: int) -> int:
    return FLOAT_NUMBER if kind == NUMPY_FLOAT else INT_NUMBER if kind == NUMPY_INT else BOOL_NUMBER


@inline
def kind_numbered(number: int) -> int:
    if number == BOOL_NUMBER:
        return NUMPY_BOOL
    return NUMPY_FLOAT if number == FLOAT_NUMBER else NUMPY_INT if number == INT_NUMBER else 0


@inline
def read_element(kind: int, place: Bytes) -> Value:
    return tagged(kind, int(place[0] != 0) if kind == NUMPY_BOOL else Words(place)[0])


@inline
def write_element(kind: int, place: Bytes, number: Value) -> None:
    """A float is not for an array of ints."""
    if kind == NUMPY_BOOL:
        place[0] = real_in(as_pythons(number)) != 0.0
    else:
        Words(place)[0] = bits_of_float(real_in(as_pythons(number))) if kind == NUMPY_FLOAT else bits_of(number)


@inline
def element_at(line: ArrayCell, at: int) -> Value:
    return read_element(line.kind, line.data + at * line.step)


@inline
def set_element_at(line: ArrayCell, at: int, number: Value) -> None:
    write_element(line.kind, line.data + at * line.step, number)


@inline
def bare_array(kind: int, rank: int, size: int) -> ArrayCell:
    """Zeroes, with no axes yet. Its elements lie right behind it, aligned as NumPy's are."""
    width, head = 1 if kind == NUMPY_BOOL else 8, size_of(ArrayCell) + 16 * rank
    made = ArrayCell(allocate(head + size * width, False))
    made.size, made.data, made.step, made.owner = size, Bytes(made) + head, width, made
    made.kind, made.rank, made.number, made.width = kind, rank, type_number(kind), width
    return made


@inline
def new_vector(kind: int, size: int) -> ArrayCell:
    made = bare_array(kind, 1, size)
    made.axes[0], made.axes[1] = size, made.step
    return made


@outlined
def new_array(kind: int, rank: int, extents: Words, size: int) -> ArrayCell:
    made = bare_array(kind, rank, size)
    stride = made.step
    for axis in range(rank - 1, -1, -1):
        made.axes[axis], made.axes[rank + axis] = extents[axis], stride
        stride *= extents[axis]
    return made


@inline
def array_like(model: ArrayCell, kind: int) -> ArrayCell:
    return new_array(kind, model.rank, model.axes, model.size)


@inline
def new_view(array: ArrayCell, rank: int) -> ArrayCell:
    """It is for the caller to fill in the axes and have it `measured`."""
    made = ArrayCell(allocate(size_of(ArrayCell) + 16 * rank))
    made.data, made.owner, made.kind, made.rank = array.data, array.owner, array.kind, rank
    made.number, made.width, made.is_read_only = array.number, array.width, array.is_read_only
    return made


@inline
def measured(array: ArrayCell) -> Value:
    size, is_dense, rank = 1, True, array.rank
    for axis in range(rank - 1, -1, -1):
        is_dense = is_dense and (array.axes[axis] == 1 or array.axes[rank + axis] == size * array.width)
        size *= array.axes[axis]
    array.size = size
    array.step = 0 if not array.kind or not size else array.width if is_dense else array.axes[1] if rank == 1 else 0
    return value_of(ARRAY, array)


@inline
def ends_alike(whole: ArrayCell, part: ArrayCell) -> bool:
    """Whether the part's shape is the end of the whole's, so that broadcasting just repeats it."""
    if part.rank > whole.rank:
        return False
    for axis in range(part.rank):  # noqa: SIM110
        if part.axes[axis] != whole.axes[whole.rank - part.rank + axis]:
            return False
    return True


@outlined
def copy_as(line: ArrayCell, kind: int) -> Value:
    made = array_like(line, kind)
    for at in range(line.size):
        set_element_at(made, at, element_at(line, at))
    return value_of(ARRAY, made)


@inline
def as_array_if_simple(value: Value) -> Value:
    return array_of_row(value) if is_row(value) else value


@outlined
def array_of_row(row: Value) -> Value:
    """For a list or a tuple of numbers, or of vectors of one length. Any other comes back as it is."""
    items, count = row_of(row)
    if not is_within(count - 1, LONGEST_LINE):
        return row
    if not is_any_number(items[0]):
        return matrix_of_rows(row)
    kind = NUMPY_BOOL
    for at in range(count):
        if not is_any_number(items[at]):
            return row
        kind = kind_in(items[at]) if kind_in(items[at]) < kind else kind
    made = new_vector(kind, count)
    for at in range(count):
        set_element_at(made, at, items[at])
    return value_of(ARRAY, made)


@outlined
def matrix_of_rows(rows: Value) -> Value:
    items, count = row_of(rows)
    kind, length = NUMPY_BOOL, 0
    for at in range(count):
        if not is_line(items[at]) or ArrayCell(items[at]).rank != 1 or (at and ArrayCell(items[at]).size != length):
            return rows
        kind, length = kind_in(items[at]) if kind_in(items[at]) < kind else kind, ArrayCell(items[at]).size
    made = bare_array(kind, 2, count * length)
    made.axes[0], made.axes[1], made.axes[2], made.axes[3] = count, length, length * made.step, made.step
    for at in range(count):
        for column in range(length):
            set_element_at(made, at * length + column, element_at(items[at], column))
    return value_of(ARRAY, made)


@outlined
def span_in_memory(array: ArrayCell) -> tuple[Bytes, int]:
    before, count = 0, array.width
    for axis in range(array.rank):
        reach = (array.axes[axis] - 1) * array.axes[array.rank + axis]
        before, count = (before + reach, count - reach) if reach < 0 else (before, count + reach)
    return (array.data + before, count) if array.size else (array.data, 0)


@outlined
def save_bytes(place: Bytes, count: int) -> None:
    saved = SavedBytes(allocate(size_of(SavedBytes)))
    saved.earlier, saved.place, saved.count, saved.contents = SAVINGS.latest, place, count, allocate(count, False)
    move_bytes(saved.contents, place, count)
    SAVINGS.latest = saved


@outlined
def put_bytes_back() -> None:
    """The latest first, since they may overlap."""
    while saved := SAVINGS.latest:
        move_bytes(saved.place, saved.contents, saved.count)
        SAVINGS.latest = saved.earlier


@inline
def before_writing(array: ArrayCell, element: Bytes) -> None:
    """With a null `element`, to all of it."""
    if not likely(array.owner.unsaved | array.is_read_only == 0):
        save_part(array, element)


@outlined
def save_part(array: ArrayCell, element: Bytes) -> None:
    owner = array.owner
    if array.is_read_only or owner.unsaved == NOT_TO_BE_WRITTEN:
        raise Fallback("an array may be changed that is read-only, or in memory that NumPy does not own")
    place, count = (element, array.width) if element else span_in_memory(array)
    owner.unsaved -= count + COST_OF_SAVING
    if owner.unsaved <= 0:
        (place, count), owner.unsaved = span_in_memory(owner), 0
    save_bytes(place, count)
