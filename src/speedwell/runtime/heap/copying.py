"""`copy.copy` and `copy.deepcopy`."""

import types

from ..guards.failures import Fallback
from ..native.language import (
    TEXT,
    TUPLE,
    Slots,
    Struct,
    Value,
    bits_of,
    depth_left,
    first_of,
    inline,
    is_among,
    kernel_has,
    move_bytes,
    native,
    outlined,
    python,
    replaces,
    static,
    tag_of,
)
from .cells import (
    COUNTER,
    FROZEN_SET,
    FUNCTION,
    HAS_OTHER_FIELDS,
    LIST,
    DictCell,
    FunctionCell,
    InstanceCell,
    ListCell,
    TupleCell,
    is_absent,
    is_dict,
    is_identical,
    is_list,
    is_of_users_class,
    is_set,
    is_tuple,
)
from .dicts import add_entry, dict_copy, dict_items, dict_store, find_entry, new_dict
from .lending import is_immutable, item_in, python_type_of
from .lists import deque_copy, items_to_change, list_copy
from .making import new_instance, tuple_of_row
from .sets import copy_of_set, new_set, with_members
from .state import check_depth
from .taking import facts_of_class


class Copying(Struct):
    met_again: int
    has_cycles: int


COPYING = static(Copying)


@inline
def is_its_own_copy(value: Value) -> bool:
    if tag_of(value) == FUNCTION:
        return FunctionCell(value).name is None and python_type_of(value) != python(types.MethodType)
    return is_immutable(value) or is_among(value, "enumerations")


@native
def instance_like(value: Value) -> tuple[Value, int]:
    """A copy, and the number of its fields."""
    if is_among(value, "uncopyable") or InstanceCell(value).assigned & HAS_OTHER_FIELDS:
        raise Fallback("{} cannot be copied in a kernel", value)
    count = item_in(facts_of_class(tag_of(value)), 1).size
    made = new_instance(tag_of(value), count)
    InstanceCell(made).assigned = InstanceCell(value).assigned
    move_bytes(InstanceCell(made).fields, InstanceCell(value).fields, 16 * count)
    return made, count


@native
@replaces("copy.copy")
def copy_copy(x: Value) -> Value:
    if is_its_own_copy(x) or tag_of(x) == TUPLE or tag_of(x) == FROZEN_SET:
        return x
    if is_list(x):
        return list_copy(x) if tag_of(x) == LIST else deque_copy(x)
    if kernel_has("has_sets"):
        if is_set(x):
            return copy_of_set(x)
    if is_dict(x):
        return dict_copy(x)
    if not is_of_users_class(x):
        raise Fallback("{} cannot be copied in a kernel", x)
    made, _ = instance_like(x)
    return made


@inline
@replaces("copy.deepcopy")
def copy_deepcopy(x: Value) -> Value:
    return deep_copy(x, new_dict())


@inline
def deep_copy(value: Value, copies: DictCell) -> Value:
    return value if tag_of(value) <= TEXT else deep_copy_of_cell(value, copies)


@native
def deep_copy_row(items: Slots, count: int, copies: DictCell) -> None:
    for at in range(count):
        items[at] = deep_copy(items[at], copies)


@outlined
def deep_copy_of_cell(value: Value, copies: DictCell) -> Value:
    """`copies` is by address, and an entry `is_changed` until its copy is whole."""
    check_depth(depth_left())
    if is_its_own_copy(value):
        return value
    address, number, met_again = bits_of(value), copies.used, COPYING.met_again
    if entry := find_entry(copies, address, address):
        COPYING.met_again += 1
        COPYING.has_cycles |= entry.is_changed
        return entry.value
    if tag_of(value) == TUPLE:
        return deep_copy_of_tuple(value, copies)
    if is_list(value):
        add_entry(copies, address, address, made := copy_copy(value))
        deep_copy_row(items_to_change(made), ListCell(made).length, copies)
    else:
        made = rebuilt(value, copies)
    copies.entries[number].is_changed = 0
    # Python knows the copy of one of these only once it is whole, and so makes several in a cycle.
    is_known_late = tag_of(value) == COUNTER or is_set(value) or is_tuple(value)
    if is_known_late and COPYING.has_cycles and COPYING.met_again != met_again:
        raise Fallback("{} that may lead back to itself is copied", value)
    return made


@inline
def deep_copy_of_tuple(value: Value, copies: DictCell) -> Value:
    """If nothing in it had to be copied, it stays itself."""
    address, made = bits_of(value), tuple_of_row(TupleCell(value).items, TupleCell(value).length)
    deep_copy_row(TupleCell(made).items, TupleCell(value).length, copies)
    if entry := find_entry(copies, address, address):
        return entry.value
    if is_absent(first_of(True for old, new in zip(value, made) if not is_identical(old, new))):
        return value
    add_entry(copies, address, address, made)
    copies.entries[copies.used - 1].is_changed = 0
    return made


@native
def rebuilt(value: Value, copies: DictCell) -> Value:
    address = bits_of(value)
    if is_dict(value):
        add_entry(copies, address, address, made := new_dict(tag_of(value)))
        DictCell(made).factory = deep_copy(DictCell(value).factory, copies)
        for key, item in dict_items(value):
            dict_store(made, deep_copy(key, copies), deep_copy(item, copies))
    elif is_set(value):
        add_entry(copies, address, address, made := new_set(tag_of(value)))
        members = list(value)
        deep_copy_state(ListCell(members).items, len(members), copies)
        if kernel_has("has_sets"):
            with_members(made, members)
    elif is_of_users_class(value):
        made, count = instance_like(value)
        add_entry(copies, address, address, made)
        deep_copy_state(InstanceCell(made).fields, count, copies)
    else:
        raise Fallback("{} cannot be copied in a kernel", value)
    return made


@native
def deep_copy_state(items: Slots, count: int, copies: DictCell) -> None:
    """A call of its own, so that it comes to the limit of recursion no later than Python does."""
    deep_copy_row(items, count, copies)
