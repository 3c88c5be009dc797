"""Sets. Each member lies where Python's table would have it, since that is the order of a loop over them."""

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    Bytes,
    Value,
    bits_needed,
    inline,
    kernel_has,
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
    DICT,
    FROZEN_SET,
    SET,
    SMALLEST_SET,
    VACATED,
    DictCell,
    SetCell,
    SetEntries,
    SetEntry,
    is_absent,
    is_set,
    value_of,
)
from .comparing import is_same_item
from .hashing import hash_of_members, value_hash
from .making import MOST_ITEMS
from .memory import allocate
from .state import spend

RUN_OF_PROBES = 9
"""So many neighbours are tried before a search jumps, if the table has them all."""


@inline
def new_set(tag: int = SET) -> Value:
    made = SetCell(allocate(size_of(SetCell) + SMALLEST_SET * size_of(SetEntry)))
    made.entries, made.mask = SetEntries(Bytes(made) + size_of(SetCell)), SMALLEST_SET - 1
    return value_of(tag, made)


@inline
def next_probe(mask: int, start: int, step: int, rest: int) -> tuple[int, int, int]:
    """A search is at `start + step`. Each jump brings in more of the `rest` of the hash."""
    if step < RUN_OF_PROBES and start + RUN_OF_PROBES <= mask:
        return start, step + 1, rest
    rest = shifted_in_zeros(rest, 5)
    return 5 * start + 1 + rest & mask, 0, rest


@inline
def end_of_search(table: SetCell, key: Value, hashed: int) -> SetEntry:
    """The entry of an equal member, or else one that was never used."""
    start, step, rest = hashed & table.mask, 0, hashed
    while True:
        entry = table.entries[start + step]
        if is_absent(entry.key):
            if entry.hash != VACATED:
                return entry
        elif entry.hash == hashed and is_same_item(entry.key, key):
            return entry
        start, step, rest = next_probe(table.mask, start, step, rest)


@inline
def free_entry(table: SetCell, hashed: int) -> SetEntry:
    """The last vacated one that a search passes, or else the one at which it ends."""
    start, step, rest, vacated = hashed & table.mask, 0, hashed, SetEntry(0)
    while True:
        entry = table.entries[start + step]
        if entry.hash == VACATED:
            vacated = entry
        elif is_absent(entry.key):
            return vacated or entry
        start, step, rest = next_probe(table.mask, start, step, rest)


@native
def place_all(table: SetCell, entries: SetEntries, count: int) -> None:
    """Into a table that has room, and nothing equal to them."""
    for at in range(count):
        if not is_absent(entries[at].key):
            entry = free_entry(table, entries[at].hash)
            entry.key, entry.hash = entries[at].key, entries[at].hash


@native
def give_empty_table(table: SetCell, size: int) -> None:
    if size >= MOST_ITEMS:
        raise Fallback("a set is too large for a kernel")
    table.entries, table.mask, table.is_changed = SetEntries(allocate(size * size_of(SetEntry))), size - 1, 1


@outlined
def resize_set(table: SetCell, beyond: int) -> None:
    size, old, count = 1 << bits_needed(beyond | SMALLEST_SET - 1), table.entries, table.mask + 1
    if size > SMALLEST_SET or count > SMALLEST_SET or table.touched != table.length:
        give_empty_table(table, size)
        place_all(table, old, count)
        table.touched = table.length


@inline
def is_crowded(table: SetCell, more: int) -> bool:
    return 5 * (table.touched + more) >= 3 * table.mask


@inline
def refit_set(table: SetCell) -> None:
    resize_set(table, table.length * (2 if table.length > 50_000 else 4))


@native
def occupy(table: SetCell, unused: SetEntry, key: Value, hashed: int) -> None:
    entry = unused if table.touched == table.length else free_entry(table, hashed)
    entry.key, entry.hash, table.is_changed = key, hashed, 1
    table.length += 1
    if entry == unused:
        table.touched += 1
        if is_crowded(table, 0):
            refit_set(table)


@inline
def vacate(table: SetCell, entry: SetEntry) -> None:
    entry.key, entry.hash, table.is_changed = ABSENT, VACATED, 1
    table.length -= 1


@native
def entry_in_set(table: SetCell, key: Value, hashed: int) -> SetEntry:
    return end_of_search(table, key, hashed)


@inline
def add_hashed(table: SetCell, key: Value, hashed: int) -> None:
    if is_absent((entry := entry_in_set(table, key, hashed)).key):
        occupy(table, entry, key, hashed)


@inline
def has_hashed(table: SetCell, key: Value, hashed: int) -> bool:
    return not is_absent(entry_in_set(table, key, hashed).key)


@inline
def discard_hashed(table: SetCell, key: Value, hashed: int) -> bool:
    """Whether it was there."""
    if is_there := not is_absent((entry := entry_in_set(table, key, hashed)).key):
        vacate(table, entry)
    return is_there


@inline
def hash_to_seek(item: Value) -> int:
    """A set can be looked for as if it were frozen."""
    return hash_of_members(item) if tag_of(item) == SET else value_hash(item)


@inline
def set_contains(members: SetCell, item: Value) -> bool:
    if kernel_has("has_sets"):
        return not is_absent(end_of_search(members, item, hash_to_seek(item)).key)
    return False


@inline
def next_member(members: SetCell, position: int) -> tuple[Value, int]:
    """The high half of a position is the length. While that stays, Python goes on through whatever the table holds."""
    if kernel_has("has_sets"):
        if position >> 32 != members.length:
            raise Fallback("a set changes its size during a loop over it")
        while position & 0xFFFF_FFFF <= members.mask:
            key, position = members.entries[position & 0xFFFF_FFFF].key, position + 1
            if not is_absent(key):
                return key, position
    return ABSENT, position


@inline
@method_of(SET, name="add")
def set_add(table: SetCell, key: Value, /) -> None:
    hashed = value_hash(key)
    if is_absent((entry := end_of_search(table, key, hashed)).key):
        occupy(table, entry, key, hashed)


@inline
@method_of(SET, name="discard")
def set_discard(table: SetCell, key: Value, /) -> None:
    discard_hashed(table, key, hash_to_seek(key))


@inline
@method_of(SET, name="remove")
def set_remove(table: SetCell, key: Value, /) -> None:
    if not discard_hashed(table, key, hash_to_seek(key)):
        raise KeyError("an item is not in its set")


@native
@method_of(SET, name="pop")
def set_pop(table: SetCell, /) -> Value:
    if not table.length:
        raise KeyError("a set is empty")
    at = table.next_to_pop & table.mask
    while is_absent(key := table.entries[at].key):
        at = at + 1 & table.mask
    vacate(table, table.entries[at])
    table.next_to_pop = at + 1
    return key


@native
@method_of(SET, name="clear")
def set_clear(table: SetCell, /) -> None:
    give_empty_table(table, SMALLEST_SET)
    table.length = table.touched = 0


@native
def merge_sets(table: SetCell, other: SetCell) -> None:
    if table == other or not other.length:
        return
    spend(other.mask >> 2)
    if is_crowded(table, other.length):
        resize_set(table, 2 * (table.length + other.length))
    if table.touched:
        for at in range(other.mask + 1):
            if not is_absent(other.entries[at].key):
                add_hashed(table, other.entries[at].key, other.entries[at].hash)
        return
    if table.mask == other.mask and other.touched == other.length:
        move_bytes(table.entries, other.entries, (other.mask + 1) * size_of(SetEntry))
    else:
        place_all(table, other.entries, other.mask + 1)
    table.length, table.touched, table.is_changed = other.length, other.length, 1


@native
def copy_of_set(members: Value) -> Value:
    merge_sets(made := new_set(tag_of(members)), members)
    return made


@inline
def with_member(members: Value, item: Value) -> Value:
    set_add(members, item)
    return members


@outlined
def with_members(members: Value, items: Value) -> Value:
    table = SetCell(members)
    if is_set(items):
        merge_sets(table, items)
    elif tag_of(items) == DICT:
        source = DictCell(items)
        if is_crowded(table, source.length):
            resize_set(table, 2 * (table.length + source.length))
        for at in range(source.first, source.used):
            if not is_absent(source.entries[at].key):
                add_hashed(table, source.entries[at].key, source.entries[at].hash)
    else:
        for item in items:
            set_add(table, item)
    return members


@inline
@replaces("builtins.set")
def builtin_set(items: Value = ABSENT, /) -> Value:
    return new_set(SET) if is_absent(items) else with_members(new_set(SET), items)


@inline
@replaces("builtins.frozenset")
def builtin_frozenset(items: Value = (), /) -> Value:
    return items if tag_of(items) == FROZEN_SET else with_members(new_set(FROZEN_SET), items)


@inline
@method_of(SET, FROZEN_SET, name="copy")
def set_copy(members: Value, /) -> Value:
    return members if tag_of(members) == FROZEN_SET else copy_of_set(members)
