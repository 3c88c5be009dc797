"""Strings as data: their letters are `Choice`s, and two choices are compared by their codes."""

import operator
from functools import partial

from speedwell.compiler.ir import make
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.core.sequences import item_at
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import boolean
from speedwell.compiler.stage.forms import ChoiceForm
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import Choice, Number, Static, Value

_SHORT = 8


def _compare(op: str, s: Builder, left: Value, right: Value) -> Value | None:
    sides = [side.options if isinstance(side, Choice) else (side,) for side in (left, right)]
    words = tuple(dict.fromkeys(sides[0] + sides[1]))
    if not all(isinstance(word, Static) and type(word.value) is str for word in words):
        return None
    codes = [
        side.tag if isinstance(side, Choice) and own == words[: len(own)] else ChoiceForm(words).leaves(s, side)[0]
        for side, own in zip((left, right), sides, strict=True)
    ]
    return boolean(s.let(make.apply(op, *codes)))


rule(operator.eq, among=Choice, raw=True)(partial(_compare, "equal"))
rule(operator.ne, among=Choice, raw=True)(partial(_compare, "not_equal"))


def _treat_as_data(s: Builder, text: str) -> None:
    """One that came from outside the region may then be another string on the next call."""
    if ("letters", text) not in s.demands:
        s.demand(("letters", text), otherwise="")


@rule(iter, on=Static, raw=True)
def _letters(s: Builder, text: Static) -> None:
    if type(text.value) is str and len(text.value) > _SHORT:
        _treat_as_data(s, text.value)


@rule(operator.contains, on=Static)
def _contains(s: Builder, text: Static, part: Value) -> Value | None:
    are_strings = isinstance(part, Static) and isinstance(part.value, str) and isinstance(text.value, str)
    return Static(s.static(part, "a string") in text.value) if are_strings else None


@rule(operator.getitem, on=Static)
def _letter(s: Builder, text: Static, key: Value) -> Value | None:
    if type(text.value) is not str or not isinstance(key, Number):
        return None
    _treat_as_data(s, text.value)
    position = position_in(s, index_of(s, key), make.const(len(text.value)))
    return item_at(s, tuple(map(Static, text.value)), position)
