"""Hands a call's results and changes back to Python, in two steps so that it does all or nothing.

First the new objects are built, and each change to an old one is written down as a call. That can still fail, and harms
nothing. Then the calls are made. They are all of C functions, between which Python runs no signal handler.
"""

import collections
import operator
import random

from speedwell.runtime.guards.dispatch import UNBOUND
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.heap.cells import (
    BOX,
    DEFAULT_DICT,
    DEQUE,
    FUNCTION,
    KEY_REMOVED,
    KEYS,
    LIST,
    NO_OBJECT,
    ORDERED_DICT,
    PAIRS,
    RANDOM,
    RANGE,
    SINCE_TAKEN,
    BoxCell,
    Cell,
    DictCell,
    FieldSlot,
    FunctionCell,
    InstanceCell,
    ListCell,
    Py,
    SetCell,
    TupleCell,
    has_cell,
    has_tag_between,
    is_absent,
    is_dict,
    is_identical,
    is_list,
    is_of_users_class,
    is_set,
    is_tuple,
)
from speedwell.runtime.heap.comparing import memcmp
from speedwell.runtime.heap.cpython import (
    Py_DecRef,
    PyList,
    PyList_Append,
    PyList_New,
    PyList_SetSlice,
    PyObject_Call,
    PyObject_CallNoArgs,
    PyObject_CallOneArg,
    PyObject_GenericSetAttr,
    PyObject_GetAttr,
    PyTuple,
    PyTuple_New,
)
from speedwell.runtime.heap.draws import RandomCell, random_state_in
from speedwell.runtime.heap.hashing import value_hash
from speedwell.runtime.heap.lending import (
    item_in,
    lend,
    new_reference,
    pooled,
    python_pack,
    python_result,
    python_type_of,
    simple_object,
    unless_raised,
)
from speedwell.runtime.heap.lists import deque_maxlen
from speedwell.runtime.heap.making import new_list, push
from speedwell.runtime.heap.memos import Memo
from speedwell.runtime.heap.python_layouts import MEMO_TYPE, update_memo
from speedwell.runtime.heap.set_objects import SETS_IN_HAND, prepare_set, set_object_for
from speedwell.runtime.heap.state import check_depth, spend
from speedwell.runtime.heap.taking import TAKING, facts_of_class
from speedwell.runtime.native.language import (
    FIRST_CLASS,
    TEXT,
    TUPLE,
    Bytes,
    Slots,
    Struct,
    Value,
    Words,
    address_of,
    cold,
    depth_left,
    inline,
    kernel_has,
    native,
    outlined,
    python,
    static,
    tag_of,
)


class Giving(Struct):
    updates: Py
    late_updates: Py
    """These hash keys, so they wait until every object has its fields."""
    last_updates: Py
    """Of caches. Python runs these, but an interrupt among them loses only answers that can be worked out again."""
    taken_count: int
    has_begun: int


GIVING = static(Giving)


@native
def give(value: Value) -> Py:
    """A new reference. A container that is made here gets its contents later."""
    if not has_cell(value):
        return new_reference(python(UNBOUND)) if is_absent(value) else simple_object(value)
    if has_tag_between(value, KEYS, PAIRS):
        raise Fallback("{} outlives the call", value)
    if tag_of(value) == TUPLE and not TupleCell(value).length:
        return unless_raised(PyTuple_New(0))
    if not Cell(value).origin:
        made = object_for(value)
        push(TAKING.known, value)
        Cell(value).origin = made
    return new_reference(Cell(value).origin)


@inline
def given(value: Value) -> Py:
    return pooled(give(value))


@native
def given_row(items: Slots, count: int, is_to_change: bool) -> Py:
    """A list, or else a tuple."""
    made = pooled(PyList_New(count) if is_to_change else PyTuple_New(count))
    give_row(PyList(made).items if is_to_change else PyTuple(made).items, items, count)
    return made


@native
def give_row(target: Words, items: Slots, count: int) -> None:
    check_depth(depth_left())
    for at in range(count):
        target[at] = address_of(give(items[at]))


@outlined
def object_for(value: Value) -> Py:
    tag = tag_of(value)
    if tag == TEXT:
        return pooled(simple_object(value))
    if is_tuple(value):
        made = given_row(TupleCell(value).items, TupleCell(value).length, False)
        return made if tag == TUPLE else python_result(python(tuple.__new__), python_type_of(value), made)
    if tag == LIST:
        return pooled(PyList_New(0))
    if tag >= FIRST_CLASS:
        return pooled(PyObject_CallOneArg(python(object.__new__), python_type_of(value)))
    if tag == DEQUE:
        return python_result(python(collections.deque), python(()), given(deque_maxlen(value)))
    if tag == DEFAULT_DICT:
        return python_result(python(collections.defaultdict), given(DictCell(value).factory))
    if is_dict(value) or tag == RANDOM:
        return pooled(PyObject_CallNoArgs(python_type_of(value)))
    if is_set(value):
        return set_object_for(value)
    if tag == FUNCTION and tag_of(FunctionCell(value).name) == TEXT:
        return pooled(PyObject_GetAttr(given(FunctionCell(value).first), given(FunctionCell(value).name)))
    if tag == RANGE:
        return lend(value, False)
    raise Fallback("{} that the kernel has made outlives the call", value)


@native
def update(queue: Py, function: Py, first: Py, second: Py = NO_OBJECT, third: Py = NO_OBJECT) -> None:
    call = python_pack(2 + bool(second) + bool(third), function, first, second, third)
    unless_raised(Py(0) if PyList_Append(queue, call) else call)


@native
def write_down_changes() -> None:
    at = 0
    while at < ListCell(TAKING.known).length:
        value, is_new = ListCell(TAKING.known).items[at], at >= GIVING.taken_count
        origin, at = Cell(value).origin, at + 1
        spend(2)
        if is_list(value):
            write_down_list(value, origin, is_new)
        elif is_of_users_class(value) and not is_tuple(value):
            write_down_fields(value, origin, item_in(facts_of_class(tag_of(value)), 1), is_new)
        elif is_dict(value) and (is_new or DictCell(value).changes):
            write_down_dict(value, origin, is_new)
        elif is_set(value) and (is_new or SetCell(value).is_changed):
            if kernel_has("has_sets"):
                give_members(value)
        elif tag_of(value) == BOX and not is_identical(BoxCell(value).contents, BoxCell(value).taken):
            update(GIVING.updates, python(setattr), origin, python("cell_contents"), given(BoxCell(value).contents))
        elif tag_of(value) == FUNCTION and origin.type == python(MEMO_TYPE) and FunctionCell(value).code:
            write_down_memo(FunctionCell(value).first, origin)
        elif tag_of(value) == RANDOM and RandomCell(value).is_used:
            state = lend(random_state_in(value), False)
            update(GIVING.updates, python(vars(random.Random.__mro__[1])["setstate"]), origin, item_in(state, 1))
            update(GIVING.updates, python(setattr), origin, python("gauss_next"), item_in(state, 2))


@cold
def write_down_memo(memo: Memo, origin: Py) -> None:
    if memo.is_used:
        counts = lend((memo.hits, memo.misses), False)
        update(GIVING.last_updates, python(update_memo), origin, given(memo.answers), counts)


@native
def give_members(table: SetCell) -> None:
    for at in range(table.mask + 1):
        if has_cell(table.entries[at].key):
            Py_DecRef(give(table.entries[at].key))


@native
def write_down_sets() -> None:
    """After all else, since a hash can depend on the address of any object."""
    SETS_IN_HAND.changed = new_list(0)
    for at in range(ListCell(TAKING.known).length):
        value, is_new = ListCell(TAKING.known).items[at], at >= GIVING.taken_count
        if is_set(value) and (is_new or SetCell(value).is_changed):
            prepare_set(value, is_new)


@native
def write_down_list(value: Value, origin: Py, is_new: bool) -> None:
    cell = ListCell(value)
    kept = origin.size if cell.unchanged & SINCE_TAKEN else 0
    if cell.unchanged & SINCE_TAKEN and kept == cell.length:
        return
    items = given_row(cell.items + kept, cell.length - kept, True)
    if tag_of(value) == DEQUE:
        if not kept:
            update(GIVING.updates, python(collections.deque.clear), origin)
        update(GIVING.updates, python(collections.deque.extend), origin, items)
    elif is_new:
        unless_raised(Py(0) if PyList_SetSlice(origin, 0, 0, items) else origin)
        PyList_SetSlice(items, 0, items.size, Py(0))
    elif kept:
        update(GIVING.updates, python(list.extend), origin, items)
    else:
        update(GIVING.updates, python(list.__setitem__), origin, python(slice(None)), items)


@native
def write_down_fields(cell: InstanceCell, origin: Py, names: Py, is_new: bool) -> None:
    """In the order in which they were first assigned."""
    if not is_new and not memcmp(Bytes(cell.fields), Bytes(cell.fields + names.size), 16 * names.size):
        return
    for rank in range(cell.assigned & 0xFFFF_FFFF):
        at = rank
        while is_absent(cell.fields[at]) or FieldSlot(cell.fields + at).rank != rank:
            at = at + 1 if at + 1 < names.size else 0
        if is_new:
            has_failed = PyObject_GenericSetAttr(origin, item_in(names, at), field := give(cell.fields[at]))
            Py_DecRef(field)
            unless_raised(Py(0) if has_failed else origin)
        elif not is_identical(cell.fields[at], cell.fields[names.size + at]):
            update(GIVING.updates, python(object.__setattr__), origin, item_in(names, at), given(cell.fields[at]))


@native
def write_down_dict(value: Value, origin: Py, is_new: bool) -> None:
    """Unless keys have gone, it is not emptied, so that a loop over it in Python can go on."""
    table, pairs, is_ordered = DictCell(value), pooled(PyList_New(0)), tag_of(value) == ORDERED_DICT
    is_whole_again = is_new or table.changes & KEY_REMOVED != 0
    for at in range(table.first, table.used):
        entry = table.entries[at]
        if not is_absent(entry.key) and (is_whole_again or entry.is_changed):
            if value_hash(entry.key) != entry.hash:
                raise Fallback("a key has changed since it went into its dict")
            pair = pooled(PyTuple_New(2))
            PyTuple(pair).items[0] = address_of(give(entry.key))
            PyTuple(pair).items[1] = address_of(give(entry.value))
            unless_raised(Py(0) if PyList_Append(pairs, pair) else pair)
    if is_whole_again and not is_new:
        update(GIVING.late_updates, python(collections.OrderedDict.clear) if is_ordered else python(dict.clear), origin)
    update(
        GIVING.late_updates,
        python(collections.OrderedDict.update) if is_ordered else python(dict.update),
        origin,
        pairs,
    )


@native
def make_updates(queue: Py) -> None:
    GIVING.has_begun = 1
    for at in range(queue.size):
        answer = PyObject_Call(python(operator.call), Py(PyList(queue).items[at]), Py(0))
        if not answer:
            raise Fallback("the results could not all be handed over")
        Py_DecRef(answer)
