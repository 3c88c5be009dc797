"""Formatted text. A kernel only carries the values, and the epilogue lets Python format them."""

import keyword
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from string import Formatter
from typing import Any, cast

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, Length, Load
from speedwell.compiler.ir.types import Type
from speedwell.compiler.ops.core.arrays import copy_of
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import FORMAT, JOIN_TEXT
from speedwell.compiler.stage.forms import NumberForm, Same, loosened
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply, attempt, rule
from speedwell.compiler.stage.values import (
    NONE,
    PY_INT,
    Choice,
    Form,
    GrowingList,
    Maybe,
    NdArray,
    Number,
    Static,
    Tuple,
    Value,
    as_number,
)

_LIST = "numbers_of"
"""It makes a list, which only ever is a part of another text."""


@dataclass(frozen=True)
class Text(Value):
    """A string that is still to be made of `parts`."""

    recipe: "TextForm"
    parts: tuple[Value, ...]

    def describe(self) -> str:
        return "a formatted string"

    def form(self) -> Form:
        return self.recipe


@dataclass(frozen=True)
class TextForm(Form):
    """A call of the Python function spelled `function`. The last parts are passed as `keywords`."""

    function: str
    parts: tuple[Form, ...]
    keywords: tuple[str, ...]

    def types(self) -> list[Type]:
        return [leaf for part in self.parts for leaf in part.types()]

    def leaves(self, s: Builder, value: Text) -> list[Expr]:
        return [leaf for form, part in zip(self.parts, value.parts, strict=True) for leaf in form.leaves(s, part)]

    def value(self, leaves: Iterator[Expr]) -> Value:
        return Text(self, tuple(part.value(leaves) for part in self.parts))

    def source(self, leaves: Iterator[str]) -> str:
        arguments = [str(part.source(leaves)) for part in self.parts]
        for at, name in enumerate(self.keywords, -len(self.keywords)):
            is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
            arguments[at] = f"{name}={arguments[at]}" if is_plain else f"**{{{name!r}: {arguments[at]}}}"
        return f"{self.function}({', '.join(arguments)})"

    def union(self, s: Builder, other: Form) -> Form | None:
        return self if self == other else None


def is_string(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Static) and isinstance(value.value, str))


def _snapshot(s: Builder, value: Value) -> Value:
    """The value as it is now, whatever happens to it later."""
    value = value.kept(s)
    if isinstance(value, NdArray):
        return copy_of(s, value, order=tuple(range(value.rank)))
    if found := contents(s, value):
        return Tuple(tuple(_snapshot(s, item) for item in found.items), found.is_list)
    if not isinstance(value, Maybe | Choice) and attempt(s, type, value) == Static(list):
        return _snapshot_of_list(s, value)
    if isinstance(value, Maybe) and value.absent == NONE and isinstance(value.value, Number):
        return value
    options = value.options if isinstance(value, Choice) else (value,)
    if not all(option == NONE or is_string(option) or as_number(option) for option in options):
        s.refuse(f"{value.describe()} is printed or formatted")
    return value


def _snapshot_of_list(s: Builder, items: Value) -> Value:
    """One whose length is not known. Its numbers and their classes go into two arrays."""
    site = s.site
    s.site = (site, "printed", getattr(items, "name", ""))
    copy, s.site = items if isinstance(items, GrowingList) else apply(s, list, items), site
    if not isinstance(copy, GrowingList):
        return _snapshot(s, copy)
    if not isinstance(form := copy.item_form or NumberForm(frozenset({PY_INT})), NumberForm):
        s.refuse("a list that holds more than numbers is printed or formatted")

    def item(index: tuple[Expr, ...]) -> Number:
        leaves = (Load(column, index) if copy.item_form else make.ZERO for column in copy.columns)
        return cast(Number, form.value(leaves))

    shape = (s.bind(Length(copy.columns[0])),)
    parts = s.build(shape, lambda at: item(at).expr), s.build(shape, lambda at: item(at).tag)
    return Text(TextForm(_LIST, tuple(loosened(s, Same(part)) for part in parts), ()), parts)


def _examples(value: Value) -> list[Any]:
    """Objects that between them show whether formatting this value can raise."""
    match value:
        case Static(known):
            return [known]
        case Number(kinds=kinds):
            return [kind.convert(-1 if kind.scalar.dtype.kind != "u" else 1) for kind in kinds]
        case NdArray():
            return [np.zeros((2,) * value.rank, value.scalar.name)]
        case Text(TextForm(function)) if function == _LIST:
            return [[1.0]]
        case Maybe(inner):
            return [None, *_examples(inner)]
        case Tuple(items, is_list):
            return list(map(list if is_list else tuple, _combinations(items)))
    return ["text"]


def _combinations(values: tuple[Value, ...]) -> list[list[Any]]:
    examples = list(map(_examples, values))
    return [[each[min(at, len(each) - 1)] for each in examples] for at in range(max(map(len, examples), default=1))]


def text_from(s: Builder, function: str, /, *args: Value, **keywords: Value) -> Value:
    """Formatting comes after the kernels have written, when it is too late to decline, so it is tried out now."""
    if s.jitted:
        s.refuse("@njit code prints or formats in Numba's own way")
    parts = tuple(_snapshot(s, part) for part in (*args, *keywords.values()))
    render = eval(function, dict(runtime_namespace()))
    for example in _combinations(parts):
        try:
            text = render(*example[: len(args)], **dict(zip(keywords, example[len(args) :], strict=True)))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            s.refuse(f"formatting may raise {type(error).__name__}")
    if isinstance(text, str) and all(isinstance(part, Static) for part in parts):
        return Static(text)
    return Text(TextForm(function, tuple(loosened(s, Same(part)) for part in parts), tuple(keywords)), parts)


@rule(FORMAT, raw=True)
def _field(s: Builder, value: Value, conversion: Static, spec: Value) -> Value:
    if conversion.value > 0:
        value = text_from(s, {"s": "str", "r": "repr", "a": "ascii"}[chr(conversion.value)], value)
    return text_from(s, "format", value, Static(s.static(spec, "a format")))


@rule(JOIN_TEXT)
def _joined(s: Builder, *parts: Value) -> Value:
    return text_from(s, "joined_text", *parts)


@rule(operator.add, among=Text)
def _concatenated(s: Builder, left: Value, right: Value) -> Value | None:
    return _joined(s, left, right) if is_string(left) and is_string(right) else None


def _converted(function: str, s: Builder, value: Value) -> Value:
    return text_from(s, function, value)


for _function in (str, repr):
    rule(_function, on=(Number, NdArray, Text))(partial(_converted, _function.__name__))
rule(format)(lambda s, value, spec: _field(s, value, Static(-1), spec))


@rule(operator.mod, on=Static)
def _interpolated(s: Builder, template: Static, values: Value) -> Value | None:
    if not is_string(template):
        return None
    text = text_from(s, "str.__mod__", template, values)
    items = values.items if isinstance(values, Tuple) and not values.is_list else (values,)
    for at, item in enumerate(items):
        if isinstance(item, Number) and item.expr.scalar.is_float:
            example = _combinations(items)[0]
            try:
                template.value % (*example[:at], math.nan, *example[at + 1 :])
            except ValueError:
                s.check(make.apply("isfinite", item.expr), "a number that is not finite is formatted as an integer")
    return text


@rule(OTHER_FUNCTION, on=Static)
def _string_method(s: Builder, method: Static, /, *args: Value, **keywords: Value) -> Value | None:
    template = getattr(method.value, "__self__", None)
    if type(template) is not str or method.value.__name__ != "format":
        return None
    if any("{" in (spec or "") or "[" in (name or "") for _, name, spec, _ in Formatter().parse(template)):
        s.refuse("a format depends on the data")
    return text_from(s, "str.format", Static(template), *args, **keywords)
