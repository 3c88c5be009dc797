"""A cache's answers while each key is a few small ints. A key is one word, so a search reads memory in one place."""

from typing import TypeAlias

from ..native.language import (
    INT,
    TUPLE,
    Items,
    Struct,
    Value,
    bits_of,
    inline,
    is_within,
    native,
    outlined,
    shifted_in_zeros,
    size_of,
    tag_of,
)
from .cells import DictCell, ListCell, TupleCell, is_absent
from .dicts import SPREAD, add_entry, rebuild_dict
from .hashing import value_hash
from .making import new_list, new_tuple, push
from .memory import allocate


class PackedAnswer(Struct):
    word: int
    """Its low three bits count the ints, which share the rest equally. It is 0 in an empty place."""
    answer: Value


PackedRow: TypeAlias = Items[PackedAnswer]


class PackedAnswers(Struct):
    places: PackedRow
    mask: int
    count: int
    news: Value
    """A list of words and their answers in turn: those that the cache's dict does not have yet."""


@inline
def packed_width(count: int) -> int:
    return 30 if count == 2 else 20 if count == 3 else 15 if count == 4 else 12


@inline
def packed_key(key: Value) -> int:
    """0 if it does not fit."""
    if tag_of(key) == INT:
        return bits_of(key) << 3 | 1 if is_within(bits_of(key) + (1 << 60), 1 << 61) else 0
    if tag_of(key) != TUPLE or not 2 <= TupleCell(key).length <= 5:
        return 0
    word, width = 0, packed_width(TupleCell(key).length)
    for at in range(TupleCell(key).length):
        part = bits_of(TupleCell(key).items[at]) + (1 << width - 1)
        if tag_of(TupleCell(key).items[at]) != INT or not is_within(part, 1 << width):
            return 0
        word = word << width | part
    return word << 3 | TupleCell(key).length


@inline
def unpacked_key(word: int) -> Value:
    count, width, word = word & 7, packed_width(word & 7), word >> 3
    if count == 1:
        return word
    key = new_tuple(count)
    for at in range(count):
        TupleCell(key).items[count - 1 - at] = (word >> at * width & (1 << width) - 1) - (1 << width - 1)
    return key


@inline
def packed_place(table: PackedAnswers, word: int) -> PackedAnswer:
    """An empty one if the word is not there."""
    at = shifted_in_zeros((word ^ shifted_in_zeros(word, 31)) * SPREAD, 32) & table.mask
    while table.places[at].word and table.places[at].word != word:
        at = at + 1 & table.mask
    return table.places[at]


@outlined
def resize_packed(table: PackedAnswers, size: int) -> None:
    old, count = table.places, table.mask + 1
    table.places, table.mask = PackedRow(allocate(size * size_of(PackedAnswer))), size - 1
    for at in range(count):
        if old[at].word:
            place = packed_place(table, old[at].word)
            place.word, place.answer = old[at].word, old[at].answer


@native
def is_newly_packed(table: PackedAnswers, word: int, answer: Value) -> bool:
    """Adds it, unless the key does not fit or has an answer already."""
    if not word or (place := packed_place(table, word)).word:
        return False
    place.word, place.answer, table.count = word, answer, table.count + 1
    push(table.news, word)
    push(table.news, answer)
    if 5 * table.count > 3 * table.mask:
        resize_packed(table, 2 * table.mask + 2)
    return True


@outlined
def packed_from(answers: DictCell) -> PackedAnswers:
    """Null unless all of its keys fit."""
    table = PackedAnswers(allocate(size_of(PackedAnswers)))
    table.places, table.mask, table.news = PackedRow(allocate(32 * size_of(PackedAnswer))), 31, new_list(0)
    for at in range(answers.first, answers.used):
        entry = answers.entries[at]
        if not is_absent(entry.key) and not is_newly_packed(table, packed_key(entry.key), entry.value):
            return PackedAnswers(0)
    ListCell(table.news).length = 0
    return table


@outlined
def unpack_into(answers: DictCell, table: PackedAnswers) -> None:
    news = ListCell(table.news)
    rebuild_dict(answers, table.count + 1)
    for at in range(0, news.length, 2):
        key = unpacked_key(bits_of(news.items[at]))
        add_entry(answers, key, value_hash(key), news.items[at + 1])
