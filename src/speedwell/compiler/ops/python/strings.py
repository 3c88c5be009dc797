"""Strings as data: their letters are `Choice`s, and two choices are compared by their codes."""

import operator
from functools import partial
from math import prod

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.core.sequences import item_at
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import boolean
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import Choice, Number, Static, Value

_SHORT = 8
_MOST_JOINS = 40


def is_word(value: Value) -> bool:
    """A constant string, or one of several."""
    options = value.options if isinstance(value, Choice) else (value,)
    return all(isinstance(option, Static) and type(option.value) in (str, np.str_) for option in options)


def _compare(op: str, s: Builder, left: Value, right: Value) -> Value | None:
    if not is_word(left) or not is_word(right):
        return None
    known: dict[str, int] = {}

    def code(side: Value) -> Expr:
        options, tag = (side.options, side.tag) if isinstance(side, Choice) else ((side,), make.ZERO)
        codes = [known.setdefault(s.static(option, "a string"), len(known)) for option in options]
        return tag if codes == list(range(len(codes))) else make.apply("pick", tag, *codes)

    return boolean(s.let(make.apply(op, *map(code, (left, right) if isinstance(left, Choice) else (right, left)))))


rule(operator.eq, among=Choice, raw=True)(partial(_compare, "equal"))
rule(operator.ne, among=Choice, raw=True)(partial(_compare, "not_equal"))


@rule(operator.add, operator.iadd, among=Choice)
def _few_enough_to_join(s: Builder, left: Value, right: Value) -> None:
    """Each pair of options is staged, and a loop that builds a string would multiply them on every trip."""
    if prod(len(side.options) for side in (left, right) if isinstance(side, Choice)) > _MOST_JOINS:
        if is_word(left) and is_word(right):
            s.refuse("a string is built of parts that depend on the data")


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
