"""What Python has no function to read or to set: a class's slots, a set's table, and what an `lru_cache` holds."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from types import MemberDescriptorType
from typing import Any

MEMO_TYPE: Any = type(functools.cache(abs))
ANY_MEMO = "a function with a cache"
"""Its description among a kernel's `callables`."""


def slot_names(kind: type) -> list[str]:
    slotted = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for members in slotted for name in members if isinstance(members[name], MemberDescriptorType)]


class SetFields(ctypes.Structure):
    _fields_ = (
        ("head", ctypes.c_ssize_t * 2),
        *((name, ctypes.c_ssize_t) for name in ("touched", "length", "mask", "table", "hash", "next_to_pop")),
        ("small_table", ctypes.c_ssize_t * 16),
    )


def table_of_set(members: set[Any] | frozenset[Any]) -> Any:
    """The address of a member and its hash, in turn."""
    fields = SetFields.from_address(id(members))
    return (ctypes.c_ssize_t * (2 * fields.mask + 2)).from_address(fields.table)


@functools.cache
def is_set_layout_known() -> bool:
    if sys.implementation.name != "cpython" or set.__basicsize__ != ctypes.sizeof(SetFields) + 8:
        return False
    sample = {1, 2}
    sample.pop()
    fields = SetFields.from_address(id(sample))
    counts, table = (fields.touched, fields.length, fields.mask, fields.hash, fields.next_to_pop), fields.small_table
    return counts == (2, 1, 7, -1, 2) and fields.table == ctypes.addressof(table) and table[3:6] == [-1, id(2), 2]


class MemoLink(ctypes.Structure):
    """A cache with a limit keeps its answers in a ring of these, and is itself the one before the oldest."""

    _fields_ = (
        ("head", ctypes.c_ssize_t * 2),
        *((name, ctypes.c_ssize_t) for name in ("older", "newer", "hash", "key", "answer")),
    )


class MemoFields(MemoLink):
    _fields_ = (
        ("code", ctypes.c_ssize_t),
        ("is_typed", ctypes.c_int),
        *((name, ctypes.c_ssize_t) for name in ("table", "hits", "function", "most", "misses")),
    )


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


@functools.cache
def is_memo_layout_known() -> bool:
    if sys.implementation.name != "cpython" or MEMO_TYPE.__basicsize__ < ctypes.sizeof(MemoFields):
        return False
    sample = functools.lru_cache(5, typed=True)(abs)
    for number in (-1, -3, -1, -1, -1):
        sample(number)
    fields = MemoFields.from_address(id(sample))
    counts = fields.is_typed, fields.hits, fields.function, fields.most, fields.misses
    return counts == (1, 3, id(abs), 5, 2) and MemoLink.from_address(fields.newer).answer == id(3)


def is_memo(thing: object) -> bool:
    return type(thing) is MEMO_TYPE and is_memo_layout_known()


def function_of_memo(memo: object) -> Any:
    """Unlike `__wrapped__`, this cannot have been replaced."""
    return object_at(MemoFields.from_address(id(memo)).function)


def answers_of_memo(memo: object) -> dict[Any, Any]:
    """Without a limit it is the cache's own dict. With one it is a copy, with the answer used longest ago first."""
    fields = MemoFields.from_address(id(memo))
    answers: dict[Any, Any] = object_at(fields.table) if fields.most < 0 else {}
    address = fields.newer
    while address != id(memo):
        link = MemoLink.from_address(address)
        answers[object_at(link.key)], address = object_at(link.answer), link.newer
    return answers


def parts_of_memo(memo: Any) -> tuple[Any, ...]:
    """The fields of a kernel's `Memo`."""
    hits, misses, most, _ = MEMO_TYPE.cache_info(memo)
    is_typed = bool(MemoFields.from_address(id(memo)).is_typed)
    return function_of_memo(memo), answers_of_memo(memo), most, is_typed, hits, misses, False, 0


def update_memo(memo: Any, answers: dict[Any, Any], counts: Sequence[int]) -> None:
    """Only a call adds to the ring. So it is called with each key, while something else stands in for its function."""
    fields, waiting = MemoFields.from_address(id(memo)), iter(answers.values())
    function, is_typed = fields.function, fields.is_typed

    def next_answer(*_: object) -> Any:
        return next(waiting)

    if fields.most > 0:
        MEMO_TYPE.cache_clear(memo)
        try:
            fields.function, fields.is_typed = id(next_answer), 0
            for key in answers:
                memo(*key) if type(key) is tuple else memo(key)
        finally:
            fields.function, fields.is_typed = function, is_typed
    elif fields.most < 0 and answers is not (table := object_at(fields.table)):
        table.clear()
        table.update(answers)
    fields.hits, fields.misses = counts
