"""`functools.lru_cache`, whether the kernel applies it or has taken the function from Python."""

from ..guards.failures import Fallback
from ..native.language import (
    INT,
    TEXT,
    Value,
    address_of,
    bits_of,
    code_of,
    inline,
    likely,
    method_of,
    native,
    outlined,
    python,
    tag_of,
    takes_frames,
)
from .cells import ATOM, FUNCTION, Cell, DictCell, FunctionCell, TupleCell
from .dicts import (
    add_entry,
    dict_clear,
    dict_store,
    entry_for,
    find_entry,
    new_dict,
    remove_entry,
)
from .hashing import value_hash
from .making import new_function
from .operators import call_row
from .packed_answers import is_newly_packed, packed_from, packed_key, packed_place, unpack_into
from .taking import builtin_type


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
    packed: Value
    """The address of its `PackedAnswers`, or 0. While it has those, `answers` is not kept up."""


@native
def memoised(function: Value, most: Value = 128) -> Value:
    if most is not None and (tag_of(most) != INT or bits_of(most) < 0):
        raise Fallback("a cache's size is {}", most)
    return new_function(code_of(remembered, True), (function, new_dict(), most, False, 0, 0, False, 0))


@inline
def is_its_own_key(value: Value) -> bool:
    if tag_of(value) == ATOM:
        return Cell(value).origin.type == python(int) or Cell(value).origin.type == python(str)
    return tag_of(value) == INT or tag_of(value) == TEXT


@outlined
def with_their_types(arguments: Value) -> Value:
    return tuple([*arguments, *[builtin_type(each) for each in arguments]])


@native
def start_memo(memo: Memo) -> None:
    memo.is_used, memo.packed = True, address_of(packed_from(memo.answers)) if memo.most is None else 0


@inline
def answers_in(memo: Memo) -> Value:
    """Brings the dict up to date, for good."""
    if bits_of(memo.packed):
        unpack_into(memo.answers, memo.packed)
        memo.packed = 0
    return memo.answers


@inline
def remembered(memo: Memo, *arguments: Value) -> Value:
    """A lone int or string is its own key, and so differs from an equal float."""
    key = arguments
    if not likely(bits_of(memo.is_used) != 0):
        start_memo(memo)
    if bits_of(memo.is_typed):
        key = with_their_types(arguments)
    elif TupleCell(arguments).length == 1 and is_its_own_key(TupleCell(arguments).items[0]):
        key = TupleCell(arguments).items[0]
    if bits_of(memo.packed) and (word := packed_key(key)):
        if not (place := packed_place(memo.packed, word)).word:
            return worked_out(memo, arguments, key)
        answer = place.answer
    elif entry := entry_for(answers_in(memo), key):
        answer = entry.value
        if memo.most is not None:
            add_entry(memo.answers, entry.key, entry.hash, remove_entry(memo.answers, entry))
    else:
        return worked_out(memo, arguments, key)
    memo.hits = bits_of(memo.hits) + 1
    return answer


@outlined
@takes_frames(1)
def worked_out(memo: Memo, arguments: TupleCell, key: Value) -> Value:
    """Python files the answer under the hash that the key had before the call."""
    hashed, memo.misses = value_hash(key), bits_of(memo.misses) + 1
    answer = call_row(memo.function, arguments.items, arguments.length)
    if bits_of(memo.packed) and is_newly_packed(memo.packed, packed_key(key), answer):
        return answer
    answers = DictCell(answers_in(memo))
    if not (entry := find_entry(answers, key, hashed)):
        add_entry(answers, key, hashed, answer)
        if memo.most is not None and answers.length > bits_of(memo.most):
            remove_entry(answers, answers.entries[answers.first])
    elif memo.most is None:
        dict_store(answers, entry.key, answer)
    return answer


@native
@method_of(FUNCTION, name="cache_clear")
def memo_clear(function: FunctionCell, /) -> None:
    if function.code != code_of(remembered, True):
        raise Fallback("`cache_clear` is called on a function that has no cache in the kernel")
    memo = Memo(function.first)
    dict_clear(memo.answers)
    memo.hits, memo.misses = 0, 0
    start_memo(memo)
