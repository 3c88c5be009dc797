"""Formatted strings that a program computes with: as the key of a dict, or as the digits of an integer."""

import operator
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.python.formatting import Text
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply, rule
from speedwell.compiler.stage.values import NONE, Choice, Indexed, NdArray, Number, Slice, Static, Value, as_number

_DIGITS = tuple(map(Static, "0123456789"))


def _constant(s: Builder, value: Value) -> Any:
    if not isinstance(value, Text):
        return s.static(value, "a part of a key")
    return eval(value.recipe.function, dict(runtime_namespace()))(*(_constant(s, part) for part in value.parts))


def _by_constant_key(operation: Any, s: Builder, table: Value, key: Value, /, *rest: Value) -> Value | None:
    """`weights["W" + str(layer)]` unrolls the loop over the layers."""
    if not isinstance(key, Text) or key.recipe.keywords or isinstance(table, Text | NdArray):
        return None
    return apply(s, operation, table, Static(_constant(s, key)), *rest)


for _operation in (operator.getitem, operator.setitem, operator.contains, ".get()"):
    rule(_operation, among=Text, raw=True)(partial(_by_constant_key, _operation))


@dataclass(frozen=True)
class Digits:
    """The string of an integer that is not negative, with zeros in front to make up `width`."""

    number: Expr
    base: int
    width: int


def _whole(value: Value) -> Expr | None:
    found = as_number(value)
    is_plain = found and all(kind.scalar.is_integer and not kind.zero_dimensional for kind in found.kinds)
    return make.cast(found.expr, INT) if found and is_plain else None


def _digits(s: Builder, text: Text) -> Digits | None:
    match text.recipe.function, text.parts:
        case "joined_text", (Text() as field,):
            return _digits(s, field)
        case "str", (value,):
            spec = ""
        case "format", (value, Static(str() as spec)):
            pass
        case "str.format", (Static(str() as template), value) if braces := re.fullmatch(r"\{0?:(\w*)\}", template):
            spec = braces[1]
        case _:
            return None
    found, number = re.fullmatch(r"(?:0([0-9]+))?([bd]?)", spec), _whole(value)
    if not found or not number or text.recipe.keywords or int(found[1] or 0) > (63 if found[2] == "b" else 19):
        return None
    s.check(make.at_most(0, number), "the digits of a negative number are used")
    return Digits(s.let(number), 2 if found[2] == "b" else 10, int(found[1] or 0))


def _digit_count(number: int, base: int, width: int) -> int:
    count = max(width, 1)
    rest = number // base ** (count - 1)
    while rest >= base:
        count, rest = count + 1, rest // base
    return count


@rule(iter, on=Text)
def _iterate(s: Builder, text: Text) -> Indexed | None:
    if not (digits := _digits(s, text)):
        return None
    count = inline_prelude(s, _digit_count, integer(digits.number), Static(digits.base), Static(digits.width))
    length = index_of(s, count)

    def digit(position: Expr) -> Value:
        place = minus(minus(length, 1), position)
        if digits.base == 2:
            shifted = make.apply("right_shift", digits.number, place)
            return Choice(_DIGITS[:2], s.let(make.apply("bitwise_and", shifted, 1)))
        shifted = make.apply("floor_divide", digits.number, make.apply("checked_power", 10, place))
        return Choice(_DIGITS, s.let(make.apply("remainder", shifted, 10)))

    return Indexed(length, digit)


@rule(len, on=Text)
def _length(s: Builder, text: Text) -> Value | None:
    walk = _iterate(s, text)
    return walk and integer(walk.length)


@rule(operator.getitem, on=Text)
def _digit(s: Builder, text: Text, key: Value) -> Value | None:
    walk = as_number(key) and _iterate(s, text)
    return walk.item(position_in(s, index_of(s, key), walk.length)) if walk else None


@rule(".zfill()", on=Text)
def _padded(s: Builder, text: Text, width: Value) -> Value | None:
    if not (digits := _digits(s, text)):
        return None
    spec = f"0{max(digits.width, s.fixed(index_of(s, width), 'a width'))}{'b' if digits.base == 2 else 'd'}"
    return apply(s, format, integer(digits.number), Static(spec))


def _occurrences(digits: Any, wanted: Any) -> int:
    return sum(1 for digit in digits if digit == wanted)


@rule(".count()", on=Text)
def _count(s: Builder, text: Text, wanted: Value) -> Value | None:
    walk = _iterate(s, text) if wanted in _DIGITS else None
    return walk and inline_prelude(s, _occurrences, walk, wanted)


@dataclass(frozen=True)
class Prefixed(Value):
    """What `bin` gives."""

    digits: Value

    def describe(self) -> str:
        return "the string that `bin` gives"


@rule(bin, on=Number)
def _binary(s: Builder, value: Number) -> Value | None:
    if not (number := _whole(value)):
        return None
    s.check(make.at_most(0, number), "the digits of a negative number are used")
    return Prefixed(apply(s, format, value, Static("b")))


rule(operator.getitem, on=Prefixed)(lambda s, text, key: text.digits if key == Slice(Static(2), NONE, NONE) else None)
rule(".count()", on=Prefixed)(
    lambda s, text, one: apply(s, ".count()", text.digits, one) if one == _DIGITS[1] else None
)


@rule(np.binary_repr, on=Number)
def _binary_repr(s: Builder, num: Number, width: Value = NONE) -> Value | None:
    if not (number := _whole(num)):
        return None
    size = 0 if width == NONE else s.fixed(index_of(s, width), "a width")
    fits = make.below(number, 2**size) if 0 < size < 63 else make.TRUE if width == NONE else make.FALSE
    s.check(make.every([make.at_most(0, number), fits]), "a number is negative, or too large for its width")
    return apply(s, format, num, Static(f"0{size}b"))


@rule(int, on=Choice, raw=True)
def _value_of_digit(s: Builder, digit: Choice) -> Value | None:
    return integer(digit.tag) if digit.options == _DIGITS[: len(digit.options)] else None


@dataclass(frozen=True)
class Joined(Value):
    """`"".join(...)` of the strings of integers, which is good for `int` only."""

    numbers: Value

    def describe(self) -> str:
        return "a joined string"


_number_in: Any = object()
"""A step of `_numbers_in` that only a rule can take."""


@rule(_number_in)
def _number_of_text(s: Builder, text: Value) -> Value | None:
    if text in _DIGITS:
        return Static(_DIGITS.index(text))
    number = isinstance(text, Text) and text.recipe.function == "str" and _whole(text.parts[0])
    return integer(s.let(number)) if number else None


def _numbers_in(texts: Any) -> Any:
    return [_number_in(text) for text in texts]


@rule(OTHER_FUNCTION, on=Static)
def _join(s: Builder, method: Static, texts: Value, /) -> Value | None:
    owner = getattr(method.value, "__self__", None)
    if type(owner) is not str or owner or method.value.__name__ != "join" or isinstance(texts, Static):
        return None
    return Joined(inline_prelude(s, _numbers_in, texts))


def _parsed(numbers: Any, base: Any) -> Any:
    assert len(numbers) > 0
    assert 2 <= base <= 10
    total = 0
    for digit in numbers:
        assert 0 <= digit < base
        total = total * base + digit
    return total


@rule(int, on=Joined)
def _parse(s: Builder, text: Joined, base: Value | None = None) -> Value:
    return inline_prelude(s, _parsed, text.numbers, integer(index_of(s, base or Static(10))))
