"""Copies all that a call can reach into cells. An object gets its cell when it is met, and its contents later."""

import random
import types
from typing import Any, NamedTuple, TypeAlias

from ..guards.dispatch import UNBOUND
from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    FIRST_CLASS,
    Items,
    Slots,
    Struct,
    Value,
    Words,
    address_of,
    bits_of,
    code_numbered,
    cold,
    first_of,
    inline,
    kernel_has,
    move_bytes,
    native,
    outlined,
    python,
    replaces,
    shifted_in_zeros,
    size_of,
    static,
    tag_of,
)
from .cells import (
    BOX,
    COUNTER,
    DEFAULT_DICT,
    DEQUE,
    DICT,
    FROZEN_SET,
    FUNCTION,
    GENERATOR,
    HAS_OTHER_FIELDS,
    KEYS,
    LIST,
    ORDERED_DICT,
    PAIRS,
    RANDOM,
    RANGE,
    SET,
    SINCE_TAKEN,
    BoxCell,
    Cell,
    DictCell,
    FunctionCell,
    InstanceCell,
    ListCell,
    Py,
    SetCell,
    TupleCell,
    has_tag_between,
    is_absent,
    is_dict,
    is_list,
    is_set,
    is_tuple,
    set_field,
    value_of,
)
from .cpython import (
    Py_DecRef,
    PyDict_GetItem,
    PyDict_Next,
    PyErr_Clear,
    PyFloat,
    PyList,
    PyObject_CallOneArg,
    PyObject_GenericGetDict,
    PyObject_GetAttr,
    PySequence_List,
    PyTuple,
)
from .dicts import SPREAD, add_entry, new_dict, rebuild_dict
from .draws import RandomCell, load_random_state
from .hashing import value_hash
from .lending import (
    LENDING,
    item_in,
    lend,
    new_reference,
    pooled,
    python_result,
    python_type_of,
    simple_value,
    text_from,
)
from .lists import is_plain_key
from .making import (
    grow_list,
    new_box,
    new_function,
    new_instance,
    new_list,
    new_range,
    new_tuple,
    push,
)
from .memory import allocate
from .set_objects import PySet, member_in_table, start_like
from .sets import new_set
from .state import spend


class ClassFacts(NamedTuple):
    """What the library has to know of one of the user's classes. It reads these by position."""

    cls: type
    fields: tuple[str, ...]
    places: dict[str, int] | None
    """For an object's `__dict__`: the number of each field, and -1 for a name that the kernel takes from the class."""
    slots: tuple[int, ...]
    """The fields that are not in `__dict__`."""


class Meeting(Struct):
    thing: Py
    value: Value


Meetings: TypeAlias = Items[Meeting]


class Taking(Struct):
    identify: Py
    """See `HeapKernel.identify`."""
    known: Value
    """A list of the cells that have an origin, in the order in which they got it."""
    filled: int
    met: Meetings
    met_count: int
    mask: int


TAKING = static(Taking)


@inline
def meeting_of(thing: Py) -> Meeting:
    """An empty one if it has not been met."""
    place = shifted_in_zeros(address_of(thing) * SPREAD, 32) & TAKING.mask
    while TAKING.met[place].thing and TAKING.met[place].thing != thing:
        place = place + 1 & TAKING.mask
    return TAKING.met[place]


@outlined
def make_room_to_meet() -> None:
    old, count = TAKING.met, TAKING.mask + 1 if TAKING.mask else 0
    TAKING.met, TAKING.mask = Meetings(allocate((4 * count or 256) * size_of(Meeting))), (4 * count or 256) - 1
    for at in range(count):
        if old[at].thing:
            move_bytes(meeting_of(old[at].thing), old[at], size_of(Meeting))


@inline
def take(thing: Py) -> Value:
    if thing.type == python(float):
        return PyFloat(thing).number
    found = simple_value(thing)
    return take_object(thing) if is_absent(found) else found


@outlined
def take_object(thing: Py) -> Value:
    """What has only one reference cannot be met again."""
    if thing == python(UNBOUND):
        return ABSENT
    if TAKING.met_count * 2 >= TAKING.mask:
        make_room_to_meet()
    is_shared = thing.references > 1
    if is_shared and (meeting := meeting_of(thing)).thing:
        if is_absent(meeting.value):
            raise Fallback("the `__dict__` of an object is in use as a dict")
        return meeting.value
    made = empty_cell_for(thing)
    if not Cell(made).origin:
        Cell(made).origin = pooled(new_reference(thing))
        push(TAKING.known, made)
    if is_shared:
        pooled(new_reference(thing))
        meeting = meeting_of(thing)
        meeting.thing, meeting.value = thing, made
        TAKING.met_count += 1
    return made


@outlined
def reserve(fields: Py) -> None:
    """An object's `__dict__` that something else holds must not be taken a second time."""
    if TAKING.met_count * 2 >= TAKING.mask:
        make_room_to_meet()
    if (meeting := meeting_of(fields)).thing:
        raise Fallback("the `__dict__` of an object is in use as a dict")
    meeting.thing = fields
    TAKING.met_count += 1


@inline
def facts_of_class(tag: int) -> Py:
    return item_in(LENDING.classes, tag - FIRST_CLASS)


@native
def empty_cell_for(thing: Py) -> Value:
    kind = thing.type
    if kind == python(tuple):
        return new_tuple(thing.size)
    if kind == python(list):
        return new_list(thing.size)
    if kind == python(str) and not is_absent(text := text_from(thing)):
        return text
    for tag in range(FIRST_CLASS, FIRST_CLASS + LENDING.classes.size):
        if kind == item_in(facts_of_class(tag), 0):
            return new_instance(tag, 2 * item_in(facts_of_class(tag), 1).size)
    if kind == python(dict) and thing.references < 3:
        return new_dict()
    if kind == python(types.CellType):
        return new_box()
    tag = bits_of(simple_value(pooled(PyObject_CallOneArg(item_in(TAKING.identify, 0), thing))))
    if tag == DEQUE:
        return value_of(DEQUE, ListCell(new_list(0)))
    if DICT <= tag <= COUNTER:
        return new_dict(tag)
    if tag == SET or tag == FROZEN_SET:
        return new_set(tag)
    if tag == RANGE:
        return new_range(
            int(attribute_taken(thing, "start")),
            int(attribute_taken(thing, "stop")),
            int(attribute_taken(thing, "step")),
        )
    if tag == FUNCTION:
        return new_function(0, ABSENT)
    return value_of(tag, Cell(allocate(size_of(RandomCell) if tag == RANDOM else size_of(Cell))))


@native
def attribute_taken(thing: Py, name: Value) -> Value:
    return take(pooled(PyObject_GetAttr(thing, lend(name, False))))


@native
def fill_taken() -> None:
    """Keys are hashed last, when the objects that they lead to are whole."""
    tables = new_list(0)
    while TAKING.filled < ListCell(TAKING.known).length:
        value = ListCell(TAKING.known).items[TAKING.filled]
        TAKING.filled += 1
        spend(4)
        if is_dict(value):
            push(tables, (value, contents_taken(value)))
        else:
            fill_cell(value, Cell(value).origin)
    if kernel_has("own_equality"):
        fill_dicts_in_turn(tables)
    else:
        for table, contents in tables:
            fill_dict(table, contents)


@cold
def fill_dicts_in_turn(tables: Value) -> None:
    """A key's `__hash__` may look into a dict, which was most likely met later than the key's own."""
    waiting = new_list(0)
    for table, contents in tables:
        if is_absent(first_of(True for key in contents[::2] if not is_plain_key(key))):
            fill_dict(table, contents)
        else:
            push(waiting, (table, contents))
    for table, contents in waiting[::-1]:
        fill_dict(table, contents)
    for table, _ in waiting[1:]:
        for at in range(DictCell(table).used):
            if value_hash(DictCell(table).entries[at].key) != DictCell(table).entries[at].hash:
                raise Fallback("the hash of a key depends on another dict")


@native
def take_row(target: Slots, things: Words, count: int) -> None:
    spend(count >> 2)
    for at in range(count):
        target[at] = take(Py(things[at]))


@native
def fill_cell(value: Value, origin: Py) -> None:
    tag = tag_of(value)
    if is_tuple(value):
        TupleCell(value).length = origin.size
        take_row(TupleCell(value).items, PyTuple(origin).items, origin.size)
    elif is_list(value):
        cell, source = ListCell(value), origin if tag == LIST else pooled(PySequence_List(origin))
        if tag == DEQUE:
            grow_list(cell, source.size)
            cell.extra = 0 if (most := attribute_taken(origin, "maxlen")) is None else int(most) + 1
        take_row(cell.items, PyList(source).items, source.size)
        cell.length, cell.unchanged = source.size, SINCE_TAKEN
    elif tag >= FIRST_CLASS:
        fill_instance(value, origin, facts_of_class(tag))
    elif is_set(value):
        if kernel_has("has_sets"):
            fill_set(value, PySet(origin))
    elif tag == BOX:
        BoxCell(value).contents = BoxCell(value).taken = take(python_result(python(contents_of_cell), origin))
    elif tag == RANDOM:
        load_random_state(value, python_result(python(random.Random.getstate), origin))
    elif tag == FUNCTION:
        facts, function = pooled(PyObject_CallOneArg(item_in(TAKING.identify, 1), origin)), FunctionCell(value)
        if number := bits_of(simple_value(item_in(facts, 0))):
            function.code = code_numbered(number)
            function.first, function.name = take(item_in(facts, 1)), take(item_in(facts, 2))


@native
def fill_set(table: SetCell, source: PySet) -> None:
    start_like(table, source)
    spend(source.mask >> 2)
    for at in range(source.mask + 1):
        if member := member_in_table(source, at):
            table.entries[at].key = take(member)


def contents_of_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


@native
def fill_instance(cell: InstanceCell, origin: Py, facts: Py) -> None:
    names, places, slots = item_in(facts, 1), item_in(facts, 2), item_in(facts, 3)
    for number in range(slots.size):
        at = bits_of(simple_value(item_in(slots, number)))
        if found := PyObject_GetAttr(origin, item_in(names, at)):
            set_field(cell, at, take(found))
            Py_DecRef(found)
        else:
            PyErr_Clear()
    if places != python(None):
        table, scratch = pooled(PyObject_GenericGetDict(origin, 0)), LENDING.scratch
        if table.references > 2:
            reserve(table)
        scratch[0] = 0
        while PyDict_Next(table, scratch, scratch + 1, scratch + 2):
            position, place = scratch[0], PyDict_GetItem(places, Py(scratch[1]))
            if not place:
                cell.assigned |= HAS_OTHER_FIELDS
            elif (at := bits_of(simple_value(place))) >= 0:
                set_field(cell, at, take(Py(scratch[2])))
            else:
                raise Fallback("an object has an attribute of its own that the captured ones did not have")
            scratch[0] = position
    move_bytes(cell.fields + names.size, cell.fields, 16 * names.size)


@native
def contents_taken(table: Value) -> Value:
    """A dict's keys and values in turn."""
    origin, contents, scratch = Cell(table).origin, new_list(0), LENDING.scratch
    if tag_of(table) == DEFAULT_DICT:
        DictCell(table).factory = attribute_taken(origin, "default_factory")
    if tag_of(table) == ORDERED_DICT:
        origin = python_result(python(dict), origin)
    scratch[0] = 0
    while PyDict_Next(origin, scratch, scratch + 1, scratch + 2):
        position, key, value = scratch[0], Py(scratch[1]), Py(scratch[2])
        push(contents, take(key))
        push(contents, take(value))
        scratch[0] = position
    return contents


@native
def fill_dict(table: DictCell, contents: ListCell) -> None:
    rebuild_dict(table, contents.length // 2 + 1)
    for at in range(contents.length // 2):
        add_entry(table, contents.items[2 * at], value_hash(contents.items[2 * at]), contents.items[2 * at + 1])
        table.entries[at].is_changed = 0
    table.changes = 0


@native
@replaces("builtins.type")
def builtin_type(value: Value, /) -> Value:
    if has_tag_between(value, FUNCTION, GENERATOR) or has_tag_between(value, KEYS, PAIRS):
        raise Fallback("`type` is not supported with {}", value)
    found = take(python_type_of(value))
    if TAKING.filled < ListCell(TAKING.known).length:
        fill_taken()
    return found
