"""Makes the simple cells."""

from typing import Annotated

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    TEXT,
    TUPLE,
    Bytes,
    Slots,
    Struct,
    Value,
    Words,
    address_of,
    inline,
    is_within,
    likely,
    move_bytes,
    native,
    outlined,
    size_of,
    static,
    tagged,
)
from .cells import (
    BOX,
    FUNCTION,
    GENERATOR,
    LIST,
    RANGE,
    SLICE,
    BoxCell,
    FunctionCell,
    GeneratorCell,
    InstanceCell,
    ListCell,
    RangeCell,
    TextCell,
    TupleCell,
    is_absent,
    value_of,
)
from .memory import allocate

MOST_ITEMS = 1 << 31


class Letters(Struct):
    cells: Annotated[Words, 256]


LETTER_CELLS = static(Letters)


@inline
def new_tuple(length: int, holds_cells: bool = True) -> Value:
    made = TupleCell(allocate(size_of(TupleCell) + 16 * length, holds_cells))
    made.length = length
    return value_of(TUPLE, made)


@inline
def new_instance(tag: int, fields: int) -> Value:
    return value_of(tag, InstanceCell(allocate(size_of(InstanceCell) + 16 * fields)))


@inline
def new_list(capacity: int) -> Value:
    """It is empty. A short one has its first items right behind it."""
    if not is_within(capacity, MOST_ITEMS):
        raise Fallback("a list is too long for a kernel")
    own = 4 if capacity == 0 else capacity if capacity <= 13 else 0
    made = ListCell(allocate(size_of(ListCell) + 16 * own))
    made.items = Slots(Bytes(made) + size_of(ListCell)) if own else Slots(allocate(16 * capacity))
    made.capacity = own or capacity
    return value_of(LIST, made)


@outlined
def grow_list(cell: ListCell, least: int) -> None:
    if least >= MOST_ITEMS:
        raise Fallback("a list is too long for a kernel")
    capacity = 2 * cell.length + 8 if least < 2 * cell.length + 8 else least
    items = Slots(allocate(16 * capacity))
    move_bytes(items, cell.items, 16 * cell.length)
    cell.items, cell.capacity, cell.room_before = items, capacity, 0


@inline
def push(cell: ListCell, item: Value) -> None:
    if not likely(cell.length < cell.capacity):
        grow_list(cell, cell.length + 1)
    cell.items[cell.length] = item
    cell.length += 1


@native
def push_row(cell: ListCell, items: Slots, count: int) -> None:
    if cell.length + count > cell.capacity:
        grow_list(cell, cell.length + count)
    move_bytes(cell.items + cell.length, items, 16 * count)
    cell.length += count


@native
def list_of_row(items: Slots, count: int) -> Value:
    push_row(made := new_list(count), items, count)
    return made


@native
def tuple_of_row(items: Slots, count: int) -> Value:
    made = new_tuple(count)
    move_bytes(TupleCell(made).items, items, 16 * count)
    return made


@inline
def new_text(length: int) -> Value:
    made = TextCell(allocate(size_of(TextCell) + (length | 7) + 1, False))
    made.length = length
    return value_of(TEXT, made)


@inline
def text_of_letter(letter: int) -> Value:
    if not likely(LETTER_CELLS.cells[letter] != 0):
        make_letter(letter)
    return tagged(TEXT, LETTER_CELLS.cells[letter])


@outlined
def make_letter(letter: int) -> None:
    made = TextCell(new_text(1))
    made.letters[0] = letter
    LETTER_CELLS.cells[letter] = address_of(made)


@native
def text_of_letters(letters: Bytes, length: int) -> Value:
    if length == 1:
        return text_of_letter(letters[0])
    made = new_text(length)
    move_bytes(TextCell(made).letters, letters, length)
    return made


@inline
def check_range(start: int, stop: int, step: int) -> None:
    if not step:
        raise ValueError("a range has a step of 0")
    if not is_within((start + (1 << 61)) | (stop + (1 << 61)) | (step + (1 << 61)), 1 << 62):
        raise Fallback("a range is too large for a kernel")


@inline
def steps_in(start: int, stop: int, step: int) -> int:
    span = stop - start if step > 0 else start - stop
    return 0 if span <= 0 else span if step == 1 else (span - 1) // (step if step > 0 else -step) + 1


@inline
def new_range(start: int, stop: int, step: int) -> Value:
    check_range(start, stop, step)
    made = RangeCell(allocate(size_of(RangeCell), False))
    made.length, made.start, made.stop, made.step = steps_in(start, stop, step), start, stop, step
    return value_of(RANGE, made)


@inline
def new_slice(start: Value, stop: Value, step: Value) -> Value:
    parts: Value = start, stop, step
    return value_of(SLICE, TupleCell(parts))


@inline
def new_box(contents: Value = ABSENT) -> Value:
    made = BoxCell(allocate(size_of(BoxCell)))
    made.contents = contents
    return value_of(BOX, made)


@inline
def from_box(box: BoxCell) -> Value:
    if is_absent(box.contents):
        raise Fallback("a variable has no value yet")
    return box.contents


@inline
def whatever_is_in(box: BoxCell) -> Value:
    return box.contents


@inline
def into_box(box: BoxCell, contents: Value) -> Value:
    box.contents = contents
    return contents


@inline
def new_function(code: int, first: Value, name: Value = None) -> Value:
    made = FunctionCell(allocate(size_of(FunctionCell)))
    made.code, made.first, made.name = code, first, name
    return value_of(FUNCTION, made)


@inline
def captured_by(function: FunctionCell) -> Value:
    return function.first


@inline
def new_generator(code: int, size: int) -> Value:
    made = GeneratorCell(allocate(size))
    made.code = code
    return value_of(GENERATOR, made)


@inline
def pause(frame: GeneratorCell, stage: int) -> None:
    frame.stage = stage
