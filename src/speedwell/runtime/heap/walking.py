"""Iteration. A loop holds what it walks and a position in that, so that the usual containers need no iterator."""

from collections.abc import Iterator

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    TEXT,
    TUPLE,
    Slots,
    Struct,
    Value,
    call_code,
    depth_left,
    first_of,
    has_method,
    inline,
    likely,
    native,
    outlined,
    python,
    replaces,
    static,
    tag_of,
)
from .cells import (
    ATOM,
    DEQUE,
    DICT,
    ENDED,
    GENERATOR,
    LIST,
    PAIRS,
    RANGE,
    UNDER_WAY,
    VALUES,
    Cell,
    DictCell,
    GeneratorCell,
    ListCell,
    RangeCell,
    TextCell,
    TupleCell,
    has_tag_between,
    is_absent,
    is_set,
    is_tuple,
    row_of,
    value_of,
)
from .dicts import next_entry
from .lending import ask_python
from .lists import builtin_list, replace_row
from .making import MOST_ITEMS, list_of_row, new_list, new_range, new_tuple, push, text_of_letter
from .sets import next_member
from .state import check_depth


@inline
def walkable(value: Value) -> Value:
    if likely(has_tag_between(value, TEXT, RANGE) or tag_of(value) == GENERATOR):
        return value
    return other_walkable(value)


@outlined
def other_walkable(value: Value) -> Value:
    if has_method(value, "__iter__"):
        found = value.__iter__()
        if tag_of(found) == GENERATOR:
            return found
        if has_method(found, "__next__"):
            return by_next_method(found)
    elif is_tuple(value):
        return value_of(TUPLE, Cell(value))
    elif has_method(value, "__getitem__"):
        return by_item_method(value)
    elif tag_of(value) == ATOM:
        return ask_python(python(list), (value,))
    raise Fallback("a loop over {} is not supported", value)


@native
def by_next_method(iterator: Value) -> Iterator[Value]:
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


@native
def by_item_method(sequence: Value) -> Iterator[Value]:
    for at in range(MOST_ITEMS):
        try:
            item = sequence.__getitem__(at)
        except (IndexError, StopIteration):
            return
        yield item


@inline
def first_position(source: Value) -> int:
    """Its high half is something that must stay the same."""
    if has_tag_between(source, DICT, PAIRS):
        return DictCell(source).version << 32 | DictCell(source).first
    if tag_of(source) == DEQUE:
        return stamp_deque(source) << 32
    return len(source) << 32 if is_set(source) else 0


@inline
def next_item(source: Value, position: int) -> tuple[Value, int]:
    """`ABSENT` at the end."""
    tag = tag_of(source)
    if tag == LIST or tag == TUPLE:
        items, count = row_of(source)
        return items[position] if position < count else ABSENT, position + 1
    if tag == TEXT:
        text = TextCell(source)
        return text_of_letter(text.letters[position]) if position < text.length else ABSENT, position + 1
    if tag == RANGE:
        span = RangeCell(source)
        return span.start + position * span.step if position < span.length else ABSENT, position + 1
    if has_tag_between(source, DICT, PAIRS):
        entry, position = next_entry(source, position)
        if not entry:
            return ABSENT, position
        item: Value = (entry.key, entry.value) if tag == PAIRS else entry.value if tag == VALUES else entry.key
        return item, position
    if tag == GENERATOR:
        return resume(source), 0
    return next_in_deque(source, position) if tag == DEQUE else next_member(source, position)


class Stamps(Struct):
    last: int


WALK_STAMPS = static(Stamps)


@native
def stamp_deque(cell: ListCell) -> int:
    """A number that it has not had, in the upper bits of `unchanged`. Any change clears them."""
    if not cell.unchanged >> 2:
        WALK_STAMPS.last = WALK_STAMPS.last % 0x1FFF_FFFF + 1
        cell.unchanged |= WALK_STAMPS.last << 2
    return cell.unchanged >> 2


@native
def next_in_deque(cell: ListCell, position: int) -> tuple[Value, int]:
    if position >> 32 != cell.unchanged >> 2:
        raise Fallback("a deque changes during a loop over it")
    at = position & 0xFFFF_FFFF
    return cell.items[at] if at < cell.length else ABSENT, position + 1


@native
def resume(generator: GeneratorCell) -> Value:
    """After an error a generator has ended, but `map` and its kin go on. They are all one thing here."""
    if (stage := generator.stage) == UNDER_WAY:
        raise Fallback("an iterator is used while it runs, or after it has raised an error")
    if stage == ENDED:
        return ABSENT
    check_depth(depth_left())
    generator.stage = UNDER_WAY
    try:
        item = call_code(generator.code, ABSENT, Slots(generator), stage)
    except StopIteration:
        raise Fallback("a generator raises StopIteration") from None
    if generator.stage == UNDER_WAY:
        generator.stage = ENDED
    return item


@inline
def unpack(value: Value, count: int) -> Slots:
    if not likely(tag_of(value) == TUPLE or tag_of(value) == LIST):
        value = listed_up_to(value, count + 1)
    items, length = row_of(value)
    if length != count:
        raise ValueError("there is another number of values to unpack")
    return items


@outlined
def listed_up_to(items: Value, most: int) -> Value:
    made = new_list(most)
    for item in items:
        push(made, item)
        if ListCell(made).length == most:
            break
    return made


@native
def unpack_around(value: Value, count: int, star: int) -> Slots:
    cell = ListCell(builtin_list(value))
    if (spare := cell.length - count + 1) < 0:
        raise ValueError("there are too few values to unpack")
    middle: Value = (list_of_row(cell.items + star, spare),)
    replace_row(cell, star, spare, TupleCell(middle).items, 1)
    return cell.items


@inline
@replaces("builtins.range")
def builtin_range(first: int, second: Value = ABSENT, step: int = 1, /) -> Value:
    return new_range(0, first, 1) if is_absent(second) else new_range(first, int(second), step)


@native
@replaces("builtins.iter")
def builtin_iter(items: Value, /) -> Value:
    if has_method(items, "__iter__"):
        found = items.__iter__()
        if tag_of(found) != GENERATOR and not has_method(found, "__next__"):
            raise Fallback("`__iter__` gives {}", found)
        return found
    return walker_of(items)


@native
def walker_of(items: Value) -> Value:
    """Always a generator, so that a loop over it does not call the user's `__iter__` a second time."""
    source = walkable(items)
    return source if tag_of(source) == GENERATOR else walk_from(source, first_position(source))


@native
def walk_from(source: Value, position: int) -> Iterator[Value]:
    while True:
        item, position = next_item(source, position)
        if is_absent(item):
            return
        yield item


@native
def next_or_absent(iterator: Value) -> Value:
    if tag_of(iterator) == GENERATOR:
        return resume(iterator)
    if not has_method(iterator, "__next__"):
        raise Fallback("{} is no iterator in a kernel", iterator)
    try:
        return iterator.__next__()
    except StopIteration:
        return ABSENT


@inline
def or_default(item: Value, default: Value = ABSENT) -> Value:
    if is_absent(item) and is_absent(default):
        raise StopIteration("an iterator is at its end")
    return default if is_absent(item) else item


@inline
@replaces("builtins.next")
def builtin_next(iterator: Value, default: Value = ABSENT, /) -> Value:
    return or_default(next_or_absent(iterator), default)


@inline
@replaces("builtins.enumerate")
def builtin_enumerate(iterable: Value, start: int = 0) -> Value:
    return numbered(walker_of(iterable), start)


@native
def numbered(items: Value, number: Value) -> Iterator[Value]:
    for item in items:
        yield number, item
        number += 1


@native
@replaces("builtins.zip")
def builtin_zip(*sources: Value, strict: bool = False) -> Value:
    return zipped([walker_of(source) for source in sources], strict)


@native
def zipped(iterators: Value, is_strict: bool) -> Iterator[Value]:
    while count := len(iterators):
        made = new_tuple(count)
        for at in range(count):
            TupleCell(made).items[at] = item = next_or_absent(iterators[at])
            if is_absent(item):
                if is_strict and (at or first_of(True for each in iterators[1:] for _ in each)):
                    raise ValueError("`zip` is given different lengths")
                made = ABSENT  # If it is asked again, it takes from the earlier ones again.
                break
        yield made


@native
@replaces("builtins.reversed")
def builtin_reversed(items: Value, /) -> Value:
    if has_method(items, "__reversed__"):
        return items.__reversed__()
    if tag_of(items) == RANGE:
        span = RangeCell(items)
        return walker_of(new_range(span.start + (span.length - 1) * span.step, span.start - span.step, -span.step))
    if has_tag_between(items, DICT, PAIRS):
        return entries_backwards(items, DictCell(items).version, DictCell(items).used)
    if not (has_tag_between(items, TEXT, DEQUE) or is_tuple(items) or has_method(items, "__getitem__")):
        raise Fallback("`reversed` is not supported with {}", items)
    return backwards(items, len(items), stamp_deque(items) if tag_of(items) == DEQUE else 0)


@inline
def reversible(items: Value) -> Value:
    is_indexed = has_tag_between(items, TEXT, LIST) or tag_of(items) == RANGE
    return items if likely(is_indexed) else walker_of(builtin_reversed(items))


@inline
def last_position(source: Value) -> int:
    return 0 if tag_of(source) == GENERATOR else len(source) - 1


@inline
def previous_item(source: Value, position: int) -> tuple[Value, int]:
    if position < 0:
        return ABSENT, position
    item, _ = next_item(source, position)
    return item, 0 if tag_of(source) == GENERATOR else position - 1


@native
def entries_backwards(table: Value, version: int, end: int) -> Iterator[Value]:
    for at in range(end - 1, -2, -1):
        if DictCell(table).version != version:
            raise Fallback("a dict gains or loses keys during a loop over it")
        if at < DictCell(table).first:
            return
        if not is_absent(DictCell(table).entries[at].key):
            item, _ = next_item(table, version << 32 | at)
            yield item


@native
def backwards(items: Value, length: int, stamp: int = 0) -> Iterator[Value]:
    for at in range(length - 1, -1, -1):
        if tag_of(items) == LIST and at < ListCell(items).length:
            yield ListCell(items).items[at]
            continue
        if (stamp and stamp != stamp_deque(items)) or (tag_of(items) != LIST and len(items) != length):
            raise Fallback("{} changes during a loop over it", items)
        if at >= len(items):
            return
        yield items[at]


@native
@replaces("builtins.map")
def builtin_map(function: Value, items: Value, *others: Value) -> Value:
    return starmapped(function, builtin_zip(items, *others)) if others else mapped(function, walker_of(items))


@native
def mapped(function: Value, items: Value) -> Iterator[Value]:
    for item in items:
        yield function(item)


@native
def starmapped(function: Value, items: Value) -> Iterator[Value]:
    for item in items:
        yield function(*item)


@inline
@replaces("builtins.filter")
def builtin_filter(test: Value, items: Value, /) -> Value:
    return filtered(test, walker_of(items))


@native
def filtered(test: Value, items: Value) -> Iterator[Value]:
    for item in items:
        if item if test is None else test(item):
            yield item


@native
def walk_ahead(ahead: Value) -> Value:
    """The items of a batch of trips. See `runtime/guards/trips.py`."""
    if tag_of(ahead) == RANGE:
        return ahead
    return (
        picked(ahead[1], ahead[2])
        if ahead[0] == "items"
        else zipped([walker_of(walk_ahead(part)) for part in ahead[1:]], False)
    )


@native
def picked(sequence: Value, positions: Value) -> Iterator[Value]:
    for at in positions:
        if at >= len(sequence):
            raise Fallback("a list shrinks during a loop over it")
        yield sequence[at]
