"""Operations on two sets. Which one is walked, and whether the result starts as a copy, decides the result's order."""

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    Value,
    first_of,
    fold,
    inline,
    method_of,
    native,
    outlined,
    python,
    replaces,
    tag_of,
)
from .cells import (
    DICT,
    FROZEN_SET,
    KEYS,
    SET,
    DictCell,
    SetCell,
    TupleCell,
    is_absent,
    is_identical,
    is_set,
)
from .dicts import entry_for, find_entry
from .hashing import value_hash
from .numbers import AND, OR, SUBTRACT, XOR
from .sets import (
    add_hashed,
    builtin_set,
    copy_of_set,
    discard_hashed,
    has_hashed,
    new_set,
    refit_set,
    set_clear,
    with_member,
    with_members,
)
from .state import spend


@outlined
def sifted(tag: int, walked: SetCell, other: Value, is_wanted_there: bool) -> Value:
    """The members that are in the other set or dict, or those that are not."""
    made = new_set(tag)
    spend(walked.mask >> 2)
    for at in range(walked.mask + 1):
        key, hashed = walked.entries[at].key, walked.entries[at].hash
        if not is_absent(key):
            is_there = has_hashed(other, key, hashed) if is_set(other) else bool(find_entry(other, key, hashed))
            if is_there == is_wanted_there:
                add_hashed(made, key, hashed)
    return made


@outlined
def common_to(members: Value, other: Value) -> Value:
    if is_identical(members, other):
        return copy_of_set(members)
    if is_set(other):
        walked, searched = (members, other) if len(other) > len(members) else (other, members)
        return sifted(tag_of(members), walked, searched, True)
    made = new_set(tag_of(members))
    for item in other:
        if has_hashed(members, item, hashed := value_hash(item)):
            add_hashed(made, item, hashed)
            if SetCell(made).length >= SetCell(members).length:
                break
    return made


@outlined
def take_away(members: Value, other: Value) -> Value:
    table = SetCell(members)
    if is_identical(members, other):
        set_clear(table)
    elif is_set(other):
        source = SetCell(other)
        for at in range(source.mask + 1):
            if not is_absent(source.entries[at].key):
                discard_hashed(table, source.entries[at].key, source.entries[at].hash)
    else:
        for item in other:
            discard_hashed(table, item, value_hash(item))
    if table.touched - table.length > table.mask // 4:
        refit_set(table)
    return members


@native
def all_but(members: Value, other: Value) -> Value:
    if (is_set(other) or tag_of(other) == DICT) and len(members) >> 2 <= len(other):
        return sifted(tag_of(members), members, other, False)
    return take_away(copy_of_set(members), other)


@inline
def toggle(table: SetCell, key: Value, hashed: int) -> None:
    if not is_absent(key) and not discard_hashed(table, key, hashed):
        add_hashed(table, key, hashed)


@outlined
@method_of(SET, name="symmetric_difference_update")
def toggle_all(members: Value, other: Value, /) -> None:
    if is_identical(members, other):
        set_clear(members)
    elif tag_of(other) == DICT:
        for at in range(DictCell(other).first, DictCell(other).used):
            toggle(members, DictCell(other).entries[at].key, DictCell(other).entries[at].hash)
    else:
        source = SetCell(other if is_set(other) else builtin_set(other))
        for at in range(source.mask + 1):
            toggle(members, source.entries[at].key, source.entries[at].hash)


@native
@method_of(SET, FROZEN_SET, name="symmetric_difference")
def set_symmetric_difference(members: Value, other: Value, /) -> Value:
    toggle_all(made := with_members(new_set(tag_of(members)), other), members)
    return made


@native
@method_of(SET, FROZEN_SET, name="union")
def set_union(members: Value, /, *others: Value) -> Value:
    made = copy_of_set(members)
    for at in range(TupleCell(others).length):
        if not is_identical(members, other := TupleCell(others).items[at]):
            with_members(made, other)
    return made


@native
@method_of(SET, name="update")
def set_update(members: Value, /, *others: Value) -> None:
    for at in range(TupleCell(others).length):
        with_members(members, TupleCell(others).items[at])


@native
@method_of(SET, FROZEN_SET, name="intersection")
def set_intersection(members: Value, /, *others: Value) -> Value:
    for at in range(TupleCell(others).length):
        members = common_to(members, TupleCell(others).items[at])
    return members if TupleCell(others).length else copy_of_set(members)


@inline
def checked_set(members: Value) -> Value:
    if tag_of(members) != SET:
        raise Fallback("a method of `set` is applied to {}", members)
    return members


@native
@replaces("builtins.set.union")
def union_of_sets(members: Value, /, *others: Value) -> Value:
    return set_union(checked_set(members), *others)


@native
@replaces("builtins.set.intersection")
def intersection_of_sets(members: Value, /, *others: Value) -> Value:
    return set_intersection(checked_set(members), *others)


@inline
def take_table_of(table: SetCell, source: SetCell) -> None:
    table.entries, table.mask, table.is_changed = source.entries, source.mask, 1
    table.length, table.touched = source.length, source.touched


@native
@method_of(SET, name="intersection_update")
def set_intersection_update(members: Value, /, *others: Value) -> None:
    take_table_of(members, set_intersection(members, *others))


@native
@method_of(SET, FROZEN_SET, name="difference")
def set_difference(members: Value, /, *others: Value) -> Value:
    made = all_but(members, TupleCell(others).items[0]) if TupleCell(others).length else copy_of_set(members)
    for at in range(1, TupleCell(others).length):
        take_away(made, TupleCell(others).items[at])
    return made


@native
@method_of(SET, name="difference_update")
def set_difference_update(members: Value, /, *others: Value) -> None:
    for at in range(TupleCell(others).length):
        take_away(members, TupleCell(others).items[at])


@outlined
def has_any(members: Value, items: Value, is_there: bool) -> bool:
    """Whether one of the items is in the set, or whether one is not."""
    if not is_set(items):
        return not is_absent(
            first_of(True for item in items if has_hashed(members, item, value_hash(item)) == is_there)
        )
    source = SetCell(items)
    for at in range(source.mask + 1):
        entry = source.entries[at]
        if not is_absent(entry.key) and has_hashed(members, entry.key, entry.hash) == is_there:
            return True
    return False


@inline
@method_of(SET, FROZEN_SET, name="isdisjoint")
def set_isdisjoint(members: Value, other: Value, /) -> bool:
    if is_set(other) and len(other) > len(members):
        return not has_any(other, members, True)
    return not has_any(members, other, True)


def subset_test_reads_all() -> bool:
    """Before Python 3.12 it does not stop when it has its answer."""
    return {1}.issubset(rest := iter([1, 2])) and not list(rest)


@native
@method_of(SET, FROZEN_SET, name="issubset")
def set_issubset(members: Value, other: Value, /) -> bool:
    if not is_set(other) and python(subset_test_reads_all()) == python(True):
        other = builtin_set(other)
    if is_set(other):
        return len(members) <= len(other) and not has_any(other, members, False)
    return len(common_to(members, other)) == len(members)


@inline
@method_of(SET, FROZEN_SET, name="issuperset")
def set_issuperset(members: Value, other: Value, /) -> bool:
    return not has_any(members, other, False)


@native
def common_keys(keys: Value, other: Value) -> Value:
    if tag_of(other) == SET and len(keys) <= len(other):
        return common_to(other, keys)
    if tag_of(other) == KEYS and len(other) > len(keys):
        keys, other = other, keys
    return fold(with_member, new_set(SET), (key for key in other if entry_for(keys, key)))


@native
def set_arithmetic(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    """`ABSENT` if these are not for it."""
    if not (is_set(left) or tag_of(left) == KEYS) or not (is_set(right) or tag_of(right) == KEYS):
        return ABSENT
    if not is_set(left) or not is_set(right):
        keys, other = (right, left) if is_set(left) else (left, right)
        return common_keys(keys, other) if operation == AND else ABSENT
    is_in_place = is_in_place and tag_of(left) == SET
    if operation == OR:
        return with_members(left, right) if is_in_place else set_union(left, right)
    if operation == SUBTRACT:
        return take_away(left, right) if is_in_place else all_but(left, right)
    if operation != AND and operation != XOR:
        return ABSENT
    if not is_in_place:
        return common_to(left, right) if operation == AND else set_symmetric_difference(left, right)
    take_table_of(left, common_to(left, right)) if operation == AND else toggle_all(left, right)
    return left
