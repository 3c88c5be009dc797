"""`functools.lru_cache`."""

from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.heap.cells import OPAQUE, Cell, DictCell, TupleCell, value_of
from speedwell.runtime.heap.dicts import add_entry, dict_store, find_entry, new_dict, remove_entry
from speedwell.runtime.heap.hashing import value_hash
from speedwell.runtime.heap.making import new_function
from speedwell.runtime.heap.memory import allocate
from speedwell.runtime.heap.operators import call_row
from speedwell.runtime.native.language import (
    INT,
    TEXT,
    Value,
    bits_of,
    code_of,
    inline,
    native,
    outlined,
    size_of,
    tag_of,
)


class Memo(Cell):
    function: Value
    answers: Value
    """A dict, with the one that was used longest ago first."""
    most: Value
    hits: int
    misses: int


@native
def memoised(function: Value, most: Value = 128) -> Value:
    if most is not None and (tag_of(most) != INT or most < 1):
        raise Fallback("a cache's size is {}", most)
    memo = Memo(allocate(size_of(Memo)))
    memo.function, memo.answers, memo.most = function, new_dict(), most
    return new_function(code_of(remembered, True), value_of(OPAQUE, memo))


@inline
def remembered(memo: Memo, *arguments: Value) -> Value:
    """A lone int or string is its own key, and so differs from an equal float."""
    key, answers = arguments, DictCell(memo.answers)
    if TupleCell(arguments).length == 1 and (tag_of(arguments[0]) == INT or tag_of(arguments[0]) == TEXT):
        key = arguments[0]
    hashed = value_hash(key)
    if entry := find_entry(answers, key, hashed):
        memo.hits += 1
        answer = entry.value
        if memo.most is not None:
            add_entry(answers, entry.key, hashed, remove_entry(answers, entry))
        return answer
    return worked_out(memo, arguments, key, hashed)


@outlined
def worked_out(memo: Memo, arguments: TupleCell, key: Value, hashed: int) -> Value:
    memo.misses += 1
    answer, answers = call_row(memo.function, arguments.items, arguments.length), DictCell(memo.answers)
    if not find_entry(answers, key, hashed):
        if memo.most is not None and answers.length >= bits_of(memo.most):
            remove_entry(answers, answers.entries[answers.first])
        add_entry(answers, key, hashed, answer)
    elif memo.most is None:
        dict_store(answers, key, answer)
    return answer
