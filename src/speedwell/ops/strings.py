"""Strings as data: their letters are `Choice`s, and two choices are compared by their codes."""

import operator
from functools import partial

from speedwell.ir import make
from speedwell.ops.arithmetic import index_of, position_in
from speedwell.ops.sequences import item_at
from speedwell.stage.builder import Builder
from speedwell.stage.evaluate import boolean
from speedwell.stage.forms import ChoiceForm
from speedwell.stage.rules import rule
from speedwell.stage.values import Choice, Number, Static, Value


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


@rule(operator.getitem, on=Static)
def _letter(s: Builder, text: Static, key: Value) -> Value | None:
    if type(text.value) is not str or not isinstance(key, Number):
        return None
    if ("letters", text.value) not in s.demands:
        # One that came from outside the region is then data, and may be another string on the next call.
        s.demand(("letters", text.value), otherwise="")
    position = position_in(s, index_of(s, key), make.const(len(text.value)))
    return item_at(s, tuple(map(Static, text.value)), position)
