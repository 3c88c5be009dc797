"""`functools.lru_cache`, whether the kernel applies it or has taken the function from Python."""

from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.heap.cells import ATOM, FUNCTION, Cell, DictCell, FunctionCell, TupleCell
from speedwell.runtime.heap.dicts import add_entry, dict_clear, dict_store, find_entry, new_dict, remove_entry
from speedwell.runtime.heap.hashing import value_hash
from speedwell.runtime.heap.making import new_function
from speedwell.runtime.heap.operators import call_row
from speedwell.runtime.heap.taking import builtin_type
from speedwell.runtime.native.language import (
    INT,
    TEXT,
    Value,
    bits_of,
    code_of,
    inline,
    method_of,
    native,
    outlined,
    python,
    tag_of,
    takes_frames,
)


class Memo(Cell):
    """It is a tuple, which only this module changes. See `parts_of_memo`."""

    length: int
    function: Value
    answers: Value
    """A dict, with the one that was used longest ago first."""
    most: Value
    is_typed: Value
    hits: Value
    misses: Value
    is_used: Value


@native
def memoised(function: Value, most: Value = 128) -> Value:
    if most is not None and (tag_of(most) != INT or bits_of(most) < 0):
        raise Fallback("a cache's size is {}", most)
    return new_function(code_of(remembered, True), (function, new_dict(), most, False, 0, 0, False))


@inline
def is_its_own_key(value: Value) -> bool:
    if tag_of(value) == ATOM:
        return Cell(value).origin.type == python(int) or Cell(value).origin.type == python(str)
    return tag_of(value) == INT or tag_of(value) == TEXT


@outlined
def with_their_types(arguments: Value) -> Value:
    return tuple([*arguments, *[builtin_type(each) for each in arguments]])


@inline
def remembered(memo: Memo, *arguments: Value) -> Value:
    """A lone int or string is its own key, and so differs from an equal float."""
    key, answers, memo.is_used = arguments, DictCell(memo.answers), True
    if bits_of(memo.is_typed):
        key = with_their_types(arguments)
    elif TupleCell(arguments).length == 1 and is_its_own_key(TupleCell(arguments).items[0]):
        key = TupleCell(arguments).items[0]
    hashed = value_hash(key)
    if entry := find_entry(answers, key, hashed):
        answer, memo.hits = entry.value, bits_of(memo.hits) + 1
        if memo.most is not None:
            add_entry(answers, entry.key, hashed, remove_entry(answers, entry))
        return answer
    return worked_out(memo, arguments, key, hashed)


@outlined
@takes_frames(1)
def worked_out(memo: Memo, arguments: TupleCell, key: Value, hashed: int) -> Value:
    memo.misses = bits_of(memo.misses) + 1
    answer, answers = call_row(memo.function, arguments.items, arguments.length), DictCell(memo.answers)
    if not find_entry(answers, key, hashed):
        add_entry(answers, key, hashed, answer)
        if memo.most is not None and answers.length > bits_of(memo.most):
            remove_entry(answers, answers.entries[answers.first])
    elif memo.most is None:
        dict_store(answers, key, answer)
    return answer


@native
@method_of(FUNCTION, name="cache_clear")
def memo_clear(function: FunctionCell, /) -> None:
    if function.code != code_of(remembered, True):
        raise Fallback("`cache_clear` is called on a function that has no cache in the kernel")
    memo = Memo(function.first)
    dict_clear(memo.answers)
    memo.hits, memo.misses, memo.is_used = 0, 0, True
