"""What a `Value` is: a tag, and either a number or the address of a cell."""

from typing import Annotated, Any, TypeAlias

from ..native.language import (
    BOOL,
    FIRST_CLASS,
    FLOAT,
    INT,
    TEXT,
    TUPLE,
    UNSET_TAG,
    Bytes,
    Items,
    Slots,
    Struct,
    Uint32s,
    Value,
    address_of,
    bits_of,
    float_in,
    inline,
    int32,
    is_among,
    is_within,
    tag_of,
    tagged,
    uint32,
)

NUMPY_FLOAT, NUMPY_INT, NUMPY_BOOL = 6, 7, 8
LIST, DEQUE, DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER = range(TUPLE + 1, TUPLE + 7)
KEYS, VALUES, PAIRS = range(COUNTER + 1, COUNTER + 4)
"""Views, whose bits are the dict's."""
SET, FROZEN_SET, RANGE, SLICE, FUNCTION, BOX, GENERATOR, RANDOM = range(PAIRS + 1, PAIRS + 9)
ATOM, OPAQUE, ARRAY = range(RANDOM + 1, RANDOM + 4)
"""An atom cannot change, and Python computes with it: a big int, a fraction, a string beyond Latin-1. An opaque object
can only be passed around."""
NUMPY_GENERATOR, RANDOM_STATE = FIRST_CLASS - 2, FIRST_CLASS - 1


class Py(Struct):
    """A Python object."""

    references: int
    type: "Py"
    size: int


NO_OBJECT: Any = 0


class Cell(Struct):
    origin: Py
    """The Python object that it was taken from or has become, if any."""


class TupleCell(Cell):
    length: int
    items: Annotated[Slots, 0]


class FieldSlot(Struct):
    tag: uint32
    rank: uint32
    """The order in which an object got its fields, which `vars` shows."""
    bits: int


class InstanceCell(Cell):
    """Like a tuple, which a named tuple also is. One that was taken has its first values again behind the rest."""

    assigned: int
    assigned_is_also = "TupleCell.length"
    fields: Annotated[Slots, 0]


HAS_OTHER_FIELDS = 1 << 32
"""In `assigned`: the Python object has attributes that the kernel never names, and so did not take."""


HASHED_WHILE_NEW = 1 << 33
"""In `assigned`: the cell's address has stood in for that of a Python object."""


class TextCell(Cell):
    length: int
    hash: int
    letters: Annotated[Bytes, 0]
    """Latin-1, and then zeroes to the end of a word: at least one."""


class ListCell(Cell):
    length: int
    items: Slots
    capacity: int
    room_before: int32
    unchanged: int32
    """`SINCE_TAKEN` and `SINCE_INDEXED`. Appending does not count."""
    extra: int
    """A list's `ListIndex`, or one more than a deque's `maxlen`."""


SINCE_TAKEN, SINCE_INDEXED = 1, 2


class DictEntry(Struct):
    key: Value
    """`ABSENT` once it is removed."""
    value: Value
    hash: int
    is_changed: int


DictEntries: TypeAlias = Items[DictEntry]


class DictCell(Cell):
    length: int
    entries: DictEntries
    first: int
    used: int
    """The entries from `first` up to here are in use, or have been."""
    room: int
    """How many more may be added before the tables are rebuilt."""
    places: Uint32s
    """The hash table: 0, or one more than the number of an entry."""
    mask: int
    version: int
    """Counts the keys that came and went."""
    changes: int
    """`VALUE_SET` and `KEY_REMOVED`, since it was taken."""
    factory: Value


VALUE_SET, KEY_REMOVED = 1, 2


class SetEntry(Struct):
    key: Value
    hash: int
    """Without a key it is 0, or `VACATED` if there has been one."""


SetEntries: TypeAlias = Items[SetEntry]
VACATED, SMALLEST_SET = -1, 8


class SetCell(Cell):
    length: int
    entries: SetEntries
    mask: int
    touched: int
    """The entries that have a key or have had one."""
    next_to_pop: int
    hash: int
    """Of a frozenset, or 0 until it is known."""
    is_changed: int


class RangeCell(Cell):
    length: int
    start: int
    stop: int
    step: int


class FunctionCell(Cell):
    """A function, a method, a closure or a class."""

    code: int
    """From `code_of`. It is 0 if the kernel cannot call it."""
    first: Value
    """The object of a method, or a tuple of what a closure has captured."""
    name: Value
    """Of a method."""
    tags_asked: int
    tags_within: int
    """Of a class: what `isinstance` has found, by bit."""


class BoxCell(Cell):
    """A variable that closures share."""

    contents: Value
    taken: Value


class GeneratorCell(Cell):
    code: int
    stage: int
    """0 before it starts, the number of the `yield` at which it waits, `UNDER_WAY` or `ENDED`."""
    unused: int


UNDER_WAY, ENDED = -1, -2


@inline
def value_of(tag: int, cell: Struct) -> Value:
    return tagged(tag, address_of(cell))


@inline
def is_absent(value: Value) -> bool:
    return tag_of(value) == UNSET_TAG


@inline
def has_tag_between(value: Value, first: int, last: int) -> bool:
    return is_within(tag_of(value) - first, last - first + 1)


@inline
def is_whole(value: Value) -> bool:
    return has_tag_between(value, BOOL, INT)


@inline
def is_real(value: Value) -> bool:
    return has_tag_between(value, BOOL, FLOAT)


@inline
def real_in(value: Value) -> float:
    return float_in(value) if tag_of(value) == FLOAT else float(bits_of(value))


@inline
def has_cell(value: Value) -> bool:
    return tag_of(value) >= TEXT


@inline
def is_of_users_class(value: Value) -> bool:
    return tag_of(value) >= FIRST_CLASS


@inline
def is_tuple(value: Value) -> bool:
    return tag_of(value) == TUPLE or is_among(value, "named_tuples")


@inline
def is_list(value: Value) -> bool:
    return has_tag_between(value, LIST, DEQUE)


@inline
def is_dict(value: Value) -> bool:
    return has_tag_between(value, DICT, COUNTER)


@inline
def is_set(value: Value) -> bool:
    return has_tag_between(value, SET, FROZEN_SET)


@inline
def is_identical(first: Value, second: Value) -> bool:
    return tag_of(first) == tag_of(second) and bits_of(first) == bits_of(second)


@inline
def row_of(sequence: Value) -> tuple[Slots, int]:
    """The items of a list or a tuple, as they are now."""
    if is_list(sequence):
        return ListCell(sequence).items, ListCell(sequence).length
    return TupleCell(sequence).items, TupleCell(sequence).length


@inline
def field_of(owner: InstanceCell, at: int) -> Value:
    return owner.fields[at]


@inline
def set_field(owner: InstanceCell, at: int, value: Value) -> None:
    if is_absent(owner.fields[at]):
        FieldSlot(owner.fields + at).rank = owner.assigned
        owner.assigned += 1
    owner.fields[at] = value
