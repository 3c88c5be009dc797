"""Hands a call's results and changes back to Python, in two steps so that it does all or nothing.

First the new objects are built, and each change to an old one is written down as a call. That can still fail, and harms
nothing. Then the calls are made. They are all of C functions, between which Python runs no signal handler.
"""

import collections
import operator
import random

from ..guards.dispatch import UNBOUND
from ..guards.failures import Fallback
from ..native.language import (
    FIRST_CLASS,
    TEXT,
    TUPLE,
    Bytes,
    Slots,
    Struct,
    Value,
    Words,
    address_of,
    bits_of,
    cold,
    first_of,
    inline,
    kernel_has,
    native,
    outlined,
    python,
    static,
    tag_of,
)
from .cells import (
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
    is_real,
    is_set,
    is_tuple,
)
from .comparing import memcmp
from .cpython import (
    Py_DecRef,
    PyDict_SetItem,
    PyList,
    PyList_Append,
    PyList_New,
    PyList_SetSlice,
    PyObject_Call,
    PyObject_CallNoArgs,
    PyObject_CallOneArg,
    PyObject_GC_UnTrack,
    PyObject_GenericSetAttr,
    PyObject_GetAttr,
    PyTuple,
    PyTuple_New,
)
from .dicts import dict_store, new_dict
from .draws import RandomCell, random_state_in
from .hashing import value_hash
from .lending import (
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
from .lists import deque_maxlen, is_plain_key
from .making import new_list, push
from .memos import Memo
from .packed_answers import PackedAnswers, unpacked_key
from .python_layouts import MEMO_TYPE, update_memo
from .set_objects import SETS_IN_HAND, prepare_set, set_object_for
from .state import check_stack, spend
from .taking import TAKING, facts_of_class


class Giving(Struct):
    updates: Py
    late_updates: Py
    """These hash keys, so they wait until every object has its fields."""
    last_updates: Py
    """Of caches. Python runs these, but an interrupt among them loses only answers that can be worked out again."""
    waiting_dicts: Value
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


@inline
def given_for_variable(value: Value) -> Py:
    if is_absent(value):
        raise Fallback("a variable from outside is deleted")
    return given(value)


@native
def given_row(items: Slots, count: int, is_to_change: bool) -> Py:
    """A list, or else a tuple."""
    made = pooled(PyList_New(count) if is_to_change else PyTuple_New(count))
    give_row(PyList(made).items if is_to_change else PyTuple(made).items, items, count)
    return made


@native
def give_row(target: Words, items: Slots, count: int) -> None:
    check_stack()
    for at in range(count):
        # A history of numbers often repeats its last, which in Python was one object.
        is_again = at > 0 and is_identical(items[at], items[at - 1]) and is_real(items[at]) and items[at] == items[at]
        target[at] = address_of(new_reference(Py(target[at - 1])) if is_again else give(items[at]))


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
    at, GIVING.waiting_dicts = 0, new_list(0)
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
            update(
                GIVING.updates,
                python(setattr),
                origin,
                python("cell_contents"),
                given_for_variable(BoxCell(value).contents),
            )
        elif tag_of(value) == FUNCTION and origin.type == python(MEMO_TYPE) and FunctionCell(value).code:
            if kernel_has("has_memos"):
                write_down_memo(FunctionCell(value).first, origin)
        elif tag_of(value) == RANDOM and RandomCell(value).is_used:
            state = lend(random_state_in(value), False)
            update(GIVING.updates, python(vars(random.Random.__mro__[1])["setstate"]), origin, item_in(state, 1))
            update(GIVING.updates, python(setattr), origin, python("gauss_next"), item_in(state, 2))
    if kernel_has("own_equality"):
        write_down_waiting_dicts()


@outlined
def write_down_memo(memo: Memo, origin: Py) -> None:
    if memo.packed:
        news = given_answers(PackedAnswers(memo.packed).news)
        update(GIVING.last_updates, python(dict.update), given(memo.answers), news)
    if memo.is_used:
        counts = lend((memo.hits, memo.misses), False)
        update(GIVING.last_updates, python(update_memo), origin, given(memo.answers), counts)


@native
def given_answers(news: ListCell) -> Py:
    """A dict. Its keys are ints, which can be hashed before other objects are whole."""
    made = pooled(PyObject_CallNoArgs(python(dict)))
    for at in range(0, news.length, 2):
        if tag_of(key := unpacked_key(bits_of(news.items[at]))) == TUPLE:
            PyObject_GC_UnTrack(name := given_row(TupleCell(key).items, TupleCell(key).length, False))
        else:
            name = given(key)
        unless_raised(Py(0) if PyDict_SetItem(made, name, given(news.items[at + 1])) else made)
        spend(1)
    return made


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
    if kernel_has("own_equality"):
        if not is_absent(first_of(True for key in value if not is_plain_key(key))):
            push(GIVING.waiting_dicts, (value, address_of(pairs), table.length, table.used))
            return
    update_dict(value, pairs)


@native
def update_dict(table: Value, pairs: Py) -> None:
    function = python(collections.OrderedDict.update) if tag_of(table) == ORDERED_DICT else python(dict.update)
    update(GIVING.late_updates, function, Cell(table).origin, pairs)


@cold
def write_down_waiting_dicts() -> None:
    """A key's `__hash__` and `__eq__` may look into a dict. So each is filled once its keys do without the rest."""
    waiting = GIVING.waiting_dicts
    for table, _, _, _ in waiting:
        DictCell(table).length, DictCell(table).used = 0, DictCell(table).first
    while count := len(waiting):
        later = new_list(0)
        for row in waiting:
            table, pairs, length, used = row
            if count == 1 or keys_stand_apart(table, int(used), int(length)):
                DictCell(table).length, DictCell(table).used = int(length), int(used)
                update_dict(table, Py(bits_of(pairs)))
            else:
                push(later, row)
        if len(waiting := later) == count:
            raise Fallback("the keys of two dicts depend on each other")


@native
def keys_stand_apart(table: DictCell, used: int, length: int) -> bool:
    trial = new_dict()
    try:
        for at in range(table.first, used):
            if not is_absent(key := table.entries[at].key):
                if value_hash(key) != table.entries[at].hash:
                    return False
                dict_store(trial, key, None)
    except Exception:
        return False
    return len(trial) == length


@native
def make_updates(queue: Py) -> None:
    GIVING.has_begun = 1
    for at in range(queue.size):
        answer = PyObject_Call(python(operator.call), Py(PyList(queue).items[at]), Py(0))
        if not answer:
            raise Fallback("the results could not all be handed over")
        Py_DecRef(answer)
