"""Dicts, with the kinds that `collections` has. Entries lie in their order, and a table points to them."""

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    Uint32s,
    Value,
    bits_needed,
    cold,
    inline,
    likely,
    method_of,
    move_bytes,
    native,
    outlined,
    replaces,
    shifted_in_zeros,
    size_of,
    tag_of,
)
from .cells import (
    COUNTER,
    DEFAULT_DICT,
    DICT,
    FUNCTION,
    KEY_REMOVED,
    KEYS,
    ORDERED_DICT,
    PAIRS,
    VALUE_SET,
    VALUES,
    DictCell,
    DictEntries,
    DictEntry,
    is_absent,
    is_dict,
    is_of_users_class,
    value_of,
)
from .comparing import is_same_item
from .hashing import value_hash
from .making import MOST_ITEMS
from .memory import allocate

SPREAD = 0x9E37_79B9_7F4A_7C15
"""2**64 over the golden ratio. The hashes of small ints are the ints, so they are spread out first."""


@inline
def new_dict(tag: int = DICT) -> Value:
    made = DictCell(allocate(size_of(DictCell)))
    made.factory = None
    return value_of(tag, made)


@inline
def first_place(table: DictCell, hashed: int) -> int:
    return shifted_in_zeros(hashed * SPREAD, 32) & table.mask


@inline
def find_entry(table: DictCell, key: Value, hashed: int) -> DictEntry:
    """Null if there is none."""
    place = first_place(table, hashed)
    while table.length and table.places[place]:
        entry = table.entries[table.places[place] - 1]
        if entry.hash == hashed and not is_absent(entry.key) and is_same_item(entry.key, key):
            return entry
        place = place + 1 & table.mask
    return DictEntry(0)


@inline
def entry_for(table: DictCell, key: Value) -> DictEntry:
    return find_entry(table, key, value_hash(key))


@inline
def enter(table: DictCell, hashed: int) -> None:
    """Gives the next entry its place."""
    place = first_place(table, hashed)
    while table.places[place]:
        place = place + 1 & table.mask
    table.used += 1
    table.room -= 1
    table.places[place] = table.used


@outlined
def rebuild_dict(table: DictCell, least: int) -> None:
    """With room for at least so many, and without the entries that were removed."""
    room = 1 << bits_needed(least - 1 | 3)
    if room >= MOST_ITEMS:
        raise Fallback("a dict is too large for a kernel")
    old, first, used = table.entries, table.first, table.used
    table.entries = DictEntries(allocate(room * size_of(DictEntry)))
    table.places, table.mask = Uint32s(allocate(8 * room, False)), 2 * room - 1
    table.first, table.used, table.room = 0, 0, room
    for at in range(first, used):
        if not is_absent(old[at].key):
            move_bytes(table.entries[table.used], old[at], size_of(DictEntry))
            enter(table, old[at].hash)


@native
def add_entry(table: DictCell, key: Value, hashed: int, value: Value) -> None:
    if not table.room:
        rebuild_dict(table, table.length + table.length // 2 + 1)
    entry = table.entries[table.used]
    entry.key, entry.value, entry.hash, entry.is_changed = key, value, hashed, 1
    enter(table, hashed)
    table.length += 1
    table.version += 1
    table.changes |= VALUE_SET


@inline
def dict_store(table: DictCell, key: Value, value: Value) -> None:
    hashed = value_hash(key)
    if entry := find_entry(table, key, hashed):
        entry.value, entry.is_changed = value, 1
        table.changes |= VALUE_SET
    else:
        add_entry(table, key, hashed, value)


@inline
def dict_item(table: Value, key: Value) -> Value:
    entry = entry_for(table, key)
    return entry.value if likely(bool(entry)) else missing_item(table, key)


@outlined
def missing_item(table: Value, key: Value) -> Value:
    if tag_of(table) == COUNTER:
        return 0
    if DictCell(table).factory is None:
        raise KeyError("a key is not in its dict")
    factory = DictCell(table).factory
    dict_store(table, key, made := factory())
    return made


@native
def remove_entry(table: DictCell, entry: DictEntry) -> Value:
    value, entry.key, entry.value = entry.value, ABSENT, None
    table.length -= 1
    table.version += 1
    table.changes |= KEY_REMOVED
    while table.first < table.used and is_absent(table.entries[table.first].key):
        table.first += 1
    return value


@inline
def next_entry(table: DictCell, position: int) -> tuple[DictEntry, int]:
    """The high half of a position is the dict's version."""
    if shifted_in_zeros(position ^ table.version << 32, 32):
        raise Fallback("a dict gains or loses keys during a loop over it")
    while position & 0xFFFF_FFFF < table.used:
        position += 1
        if not is_absent((entry := table.entries[(position & 0xFFFF_FFFF) - 1]).key):
            return entry, position
    return DictEntry(0), position


@inline
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="get")
def dict_get(table: DictCell, key: Value, default: Value = None, /) -> Value:
    entry = entry_for(table, key)
    return entry.value if entry else default


@native
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="setdefault")
def dict_setdefault(table: DictCell, key: Value, default: Value = None, /) -> Value:
    hashed = value_hash(key)
    if entry := find_entry(table, key, hashed):
        return entry.value
    add_entry(table, key, hashed, default)
    return default


@native
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="pop")
def dict_pop(table: DictCell, key: Value, default: Value = ABSENT, /) -> Value:
    if entry := entry_for(table, key):
        return remove_entry(table, entry)
    if is_absent(default):
        raise KeyError("a key is not in its dict")
    return default


@native
@method_of(ORDERED_DICT, name="popitem")
def ordered_popitem(table: DictCell, /, last: bool = True) -> Value:
    if not table.length:
        raise KeyError("a dict is empty")
    at = table.used - 1 if last else table.first
    while is_absent(table.entries[at].key):
        at -= 1
    key = table.entries[at].key
    value = remove_entry(table, table.entries[at])
    if table.used - at > 32 and last:
        rebuild_dict(table, table.length + 1)
    return key, value


@inline
@method_of(DICT, DEFAULT_DICT, COUNTER, name="popitem")
def dict_popitem(table: DictCell, /) -> Value:
    return ordered_popitem(table)


@native
@method_of(ORDERED_DICT, name="move_to_end")
def ordered_move_to_end(table: DictCell, /, key: Value, last: bool = True) -> None:
    if not (entry := entry_for(table, key)):
        raise KeyError("a key is not in its dict")
    add_entry(table, entry.key, entry.hash, remove_entry(table, entry))
    if not last:
        move_last_to_front(table)


@cold
def move_last_to_front(table: DictCell) -> None:
    entries, count = DictEntries(allocate(table.used * size_of(DictEntry))), table.used
    move_bytes(entries, table.entries[count - 1], size_of(DictEntry))
    move_bytes(entries[1], table.entries, (count - 1) * size_of(DictEntry))
    table.entries, table.first = entries, 0
    rebuild_dict(table, table.length + 1)


@inline
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="keys")
def dict_keys(table: DictCell, /) -> Value:
    return value_of(KEYS, table)


@inline
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="values")
def dict_values(table: DictCell, /) -> Value:
    return value_of(VALUES, table)


@inline
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="items")
def dict_items(table: DictCell, /) -> Value:
    return value_of(PAIRS, table)


@native
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="clear")
def dict_clear(table: DictCell, /) -> None:
    table.length = table.first = table.used = table.room = 0
    table.version += 1
    table.changes |= KEY_REMOVED


@native
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="copy")
def dict_copy(table: Value, /) -> Value:
    made, source = new_dict(tag_of(table)), DictCell(table)
    copy = DictCell(made)
    copy.length, copy.entries, copy.first, copy.used = source.length, source.entries, source.first, source.used
    copy.factory = source.factory
    rebuild_dict(copy, source.length or 1)
    return made


@native
def merge_into(table: Value, other: Value) -> None:
    if not is_dict(other):
        raise Fallback("`**` is not supported with {}", other)
    for key, value in dict_items(other):
        dict_store(table, key, value)


@native
@method_of(DICT, DEFAULT_DICT, ORDERED_DICT, name="update")
def dict_update(table: Value, other: Value = (), /) -> None:
    if is_of_users_class(other):
        raise Fallback("a dict is made from {}", other)
    for key, value in dict_items(other) if is_dict(other) else other:
        dict_store(table, key, value)


@native
@replaces("builtins.dict")
def builtin_dict(other: Value = (), /) -> Value:
    if is_dict(other) and tag_of(other) != DEFAULT_DICT:
        return value_of(DICT, DictCell(dict_copy(other)))
    dict_update(made := new_dict(), other)
    return made


@native
@replaces("builtins.dict.fromkeys")
def dict_fromkeys(keys: Value, value: Value = None, /) -> Value:
    return {key: value for key in keys}


@native
@replaces("collections.defaultdict")
def collections_defaultdict(factory: Value = None, other: Value = (), /) -> Value:
    if factory is not None and tag_of(factory) != FUNCTION:
        raise Fallback("a defaultdict's factory is {}", factory)
    dict_update(made := new_dict(DEFAULT_DICT), other)
    DictCell(made).factory = factory
    return made


@native
@replaces("collections.OrderedDict")
def collections_ordered_dict(other: Value = (), /) -> Value:
    dict_update(made := new_dict(ORDERED_DICT), other)
    return made
