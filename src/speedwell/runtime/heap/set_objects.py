"""Python's own sets. No function of Python's puts a member in a chosen place, so their tables are read and written."""

import functools
import gc
import sys
import traceback
import types
import zlib
from typing import Annotated, Any

from ..guards.environment import requirement
from ..guards.failures import Fallback
from ..native.language import (
    FLOAT,
    Struct,
    Value,
    Words,
    address_of,
    bits_of,
    c_function,
    cold,
    float_in,
    inline,
    move_bytes,
    native,
    python,
    size_of,
    static,
    tag_of,
)
from .cells import (
    FROZEN_SET,
    SET,
    SMALLEST_SET,
    VACATED,
    Cell,
    ListCell,
    Py,
    SetCell,
    SetEntries,
    SetEntry,
    has_cell,
    is_absent,
    value_of,
)
from .cpython import PyObject_CallNoArgs
from .dicts import add_entry, find_entry, new_dict
from .hashing import ADDRESSES, value_hash
from .lending import LENDING, adopt, lend, new_reference, pooled, python_result, simple_object
from .making import push
from .memory import allocate
from .python_layouts import is_set_layout_known, table_of_set
from .sets import builtin_frozenset, give_empty_table, new_set, place_all


class PySet(Struct):
    head: Annotated[Words, 2]
    touched: int
    length: int
    mask: int
    table: Words
    """The address of a member and its hash, in turn."""
    hash: int
    next_to_pop: int
    small_table: Annotated[Words, 2 * SMALLEST_SET]


class SetsInHand(Struct):
    constants: Value
    """A dict from the address of a display's constants to their frozenset."""
    changed: Value
    """A list with the addresses of two Python sets in turn: an old one, and one with the table that it is to get."""


SETS_IN_HAND = static(SetsInHand)


@c_function
def PyMem_Calloc(count: int, size: int) -> Words: ...


def set_with_a_gap() -> set[int]:
    """Its first entry has what Python leaves in the place of a member."""
    made = {0}
    made.remove(0)
    return made


@requirement
def needs_known_sets() -> str:
    """The digest is of what these steps give with the rules that the library follows."""
    if not is_set_layout_known():
        return "this Python lays out its sets differently"
    seen: list[Any] = [hash(frozenset({1, 2, 3}))]
    one: set[int] = set()
    for count in (*range(0, 24), 40, 90):
        numbers = [(count + 7 * at) ** 3 % 61 * 8 for at in range(count)]
        for other in (numbers, set(numbers), dict.fromkeys(numbers), one):
            for name in ("union", "intersection", "difference", "symmetric_difference"):
                seen.append(list(getattr(one, name)(other)))
        for test in (one.intersection, one.issuperset, one.isdisjoint):
            test(rest := iter([*one, -1, -2]))
            seen.append(list(rest))
        seen.append([*(dict.fromkeys(numbers).keys() & one), *(frozenset(one) & dict.fromkeys(numbers).keys())])
        one.update(numbers, [count])
        one.pop()
        (one.difference_update if count % 2 else one.symmetric_difference_update)(numbers[::3])
    return "" if zlib.crc32(repr(seen).encode()) == 4169391143 else "this Python orders its sets differently"


@native
def set_object_for(members: Value) -> Py:
    return pooled(PyObject_CallNoArgs(python(set) if tag_of(members) == SET else python(frozenset)))


@native
def with_real_addresses(table: SetCell) -> SetCell:
    """An object that hashes by its address has got another one by becoming Python's."""
    old, count, has_moved = table.entries, table.mask + 1, False
    fresh = SetEntries(allocate(count * size_of(SetEntry)))
    for at in range(count):
        if not is_absent(key := old[at].key):
            if value_hash(key) != old[at].hash:
                raise Fallback("a member has changed since it went into its set")
            ADDRESSES.are_real = 1
            fresh[at].key, fresh[at].hash = key, value_hash(key)
            ADDRESSES.are_real = 0
            has_moved = has_moved or fresh[at].hash != old[at].hash
    if has_moved:
        made = SetCell(new_set(SET))
        give_empty_table(made, count)
        place_all(made, fresh, count)
        made.length = made.touched = table.length
        made.next_to_pop = table.next_to_pop
        return made
    return table


@native
def fill_python_set(made: PySet, table: SetCell) -> None:
    """It is new and empty, and the members are Python's already."""
    if table.mask >= SMALLEST_SET:
        if not (words := PyMem_Calloc(table.mask + 1, 16)):
            raise Fallback("the kernel is out of memory")
        made.table, made.mask = words, table.mask
    gap = PySet(python(set_with_a_gap())).table[0]
    for at in range(table.mask + 1):
        entry = table.entries[at]
        if not is_absent(entry.key):
            if tag_of(entry.key) == FLOAT and float_in(entry.key) != float_in(entry.key):
                raise Fallback("a set holds a NaN, which only its identity finds")
            member = new_reference(Cell(entry.key).origin) if has_cell(entry.key) else simple_object(entry.key)
            made.table[2 * at] = address_of(member)
            made.length += 1
        elif entry.hash == VACATED:
            made.table[2 * at] = gap
        made.table[2 * at + 1] = entry.hash
    made.touched, made.next_to_pop = table.touched, table.next_to_pop


@native
def prepare_set(members: Value, is_new: bool) -> None:
    origin = Cell(members).origin
    made = origin if is_new else set_object_for(members)
    fill_python_set(PySet(made), with_real_addresses(members) if ADDRESSES.were_made_up else SetCell(members))
    if not is_new:
        push(SETS_IN_HAND.changed, address_of(origin))
        push(SETS_IN_HAND.changed, address_of(made))


@native
def exchange_tables() -> None:
    """This cannot fail. The former members are released with the pool."""
    pairs = ListCell(SETS_IN_HAND.changed)
    for at in range(0, pairs.length, 2):
        one, other = PySet(bits_of(pairs.items[at])), PySet(bits_of(pairs.items[at + 1]))
        for word in range(2, size_of(PySet) // 8):
            move_bytes(LENDING.scratch, Words(one) + word, 8)
            move_bytes(Words(one) + word, Words(other) + word, 8)
            move_bytes(Words(other) + word, LENDING.scratch, 8)
        one.table = one.small_table if one.mask < SMALLEST_SET else one.table
        other.table = other.small_table if other.mask < SMALLEST_SET else other.table


@functools.cache
def constants_in(file: str) -> list[frozenset[Any]]:
    """The frozensets in the loaded code of the files of this name."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    codes += [each.__code__ for each in gc.get_objects() if type(each) is types.FunctionType]
    waiting: list[Any] = [code for code in codes if code.co_filename.endswith(file)]
    for each in waiting:
        waiting += each.co_consts if type(each) is types.CodeType else ()
    return [each for each in waiting if type(each) is frozenset]


def constant_like(file: str, items: tuple[Any, ...]) -> frozenset[Any]:
    """The order of a display of constants depends on the rest of its file, and on whether that came from a `.pyc`."""
    equal = frozenset(items)
    found = [each for each in constants_in(file) if each == equal and {*map(repr, each)} == {*map(repr, items)}]
    if len({(*each, *table_of_set(each)[1::2]) for each in found}) != 1:
        raise TypeError("its order is not known")
    return found[0]


@inline
def start_like(table: SetCell, source: PySet) -> None:
    """All but the members themselves, whose entries are those with an address that are not `VACATED`."""
    if source.mask != table.mask:
        give_empty_table(table, source.mask + 1)
    table.length, table.touched, table.next_to_pop, table.is_changed = (
        source.length,
        source.touched,
        source.next_to_pop,
        0,
    )
    for at in range(source.mask + 1):
        table.entries[at].hash = source.table[2 * at + 1]


@inline
def member_in_table(source: PySet, at: int) -> Py:
    return Py(0 if source.table[2 * at + 1] == VACATED else source.table[2 * at])


@inline
def constant_set(items: Value, file: Value = None) -> Value:
    """It is made once in a call. Without the `file` in which it is written, its order is arbitrary."""
    key = bits_of(items) + (file is None)
    if not is_absent(SETS_IN_HAND.constants) and (entry := find_entry(SETS_IN_HAND.constants, key, key)):
        return value_of(FROZEN_SET, Cell(entry.value))
    return new_constant_set(items, file, key)


@cold
def new_constant_set(items: Value, file: Value, key: int) -> Value:
    if is_absent(SETS_IN_HAND.constants):
        SETS_IN_HAND.constants = new_dict()
    made = builtin_frozenset(items if file is None else ())
    if file is not None:
        source = PySet(python_result(python(constant_like), lend(file, False), lend(items, False)))
        start_like(made, source)
        for at in range(source.mask + 1):
            if member := member_in_table(source, at):
                SetCell(made).entries[at].key = adopt(member)
    add_entry(SETS_IN_HAND.constants, key, key, made)
    return made
