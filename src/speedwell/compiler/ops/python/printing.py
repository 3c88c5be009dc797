"""Formatted text and `print`. A kernel only carries the values, and the epilogue lets Python format them."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from string import Formatter
from typing import Any, cast

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import COMPLEX, FLOAT, INT, Array, Scalar, Type
from speedwell.compiler.ops.core.arrays import copy_of
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder, Unsupported
from speedwell.compiler.stage.evaluate import FORMAT, JOIN_TEXT
from speedwell.compiler.stage.forms import Same, loosened
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import OTHER_FUNCTION, rule
from speedwell.compiler.stage.values import NONE, Choice, Form, Maybe, NdArray, Number, Static, Tuple, Value, as_number

_CAVEAT = "what the compiled code prints appears, in the same order, only when that code has finished"


@dataclass
class Prints:
    """A number for each form of line, which the log has before the line's values."""

    numbers: dict[Form, int] = field(default_factory=dict)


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
        names = [""] * (len(self.parts) - len(self.keywords)) + [f"{name}=" for name in self.keywords]
        arguments = (f"{name}{part.source(leaves)}" for name, part in zip(names, self.parts, strict=True))
        return f"{self.function}({', '.join(arguments)})"

    def union(self, s: Builder, other: Form) -> Form | None:
        return self if self == other else None


def _is_string(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Static) and isinstance(value.value, str))


def _snapshot(s: Builder, value: Value) -> Value:
    """The value as it is now, whatever happens to it later."""
    value = value.kept(s)
    if isinstance(value, NdArray):
        return copy_of(s, value, order=tuple(range(value.rank)))
    if found := contents(s, value):
        return Tuple(tuple(_snapshot(s, item) for item in found.items), found.is_list)
    if isinstance(value, Maybe) and value.absent == NONE and isinstance(value.value, Number):
        return value
    options = value.options if isinstance(value, Choice) else (value,)
    if not all(option == NONE or _is_string(option) or as_number(option) for option in options):
        s.refuse(f"{value.describe()} is printed or formatted")
    return value


def _examples(value: Value) -> list[Any]:
    """Objects that between them show whether formatting this value can raise."""
    match value:
        case Static(known):
            return [known]
        case Number(kinds=kinds):
            return [kind.convert(-1 if kind.scalar.dtype.kind != "u" else 1) for kind in kinds]
        case NdArray():
            return [np.zeros((2,) * value.rank, value.scalar.name)]
        case Maybe(inner):
            return [None, *_examples(inner)]
        case Tuple(items, is_list):
            return list(map(list if is_list else tuple, _combinations(items)))
    return ["text"]


def _combinations(values: tuple[Value, ...]) -> list[list[Any]]:
    examples = list(map(_examples, values))
    return [[each[min(at, len(each) - 1)] for each in examples] for at in range(max(map(len, examples), default=1))]


def _text(s: Builder, function: str, /, *args: Value, **keywords: Value) -> Value:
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
        value = _text(s, {"s": "str", "r": "repr", "a": "ascii"}[chr(conversion.value)], value)
    return _text(s, "format", value, Static(s.static(spec, "a format")))


@rule(JOIN_TEXT)
def _joined(s: Builder, *parts: Value) -> Value:
    return _text(s, "joined_text", *parts)


@rule(operator.add, among=Text)
def _concatenated(s: Builder, left: Value, right: Value) -> Value | None:
    return _joined(s, left, right) if _is_string(left) and _is_string(right) else None


def _converted(function: str, s: Builder, value: Value) -> Value:
    return _text(s, function, value)


for _function in (str, repr):
    rule(_function, on=(Number, NdArray, Text))(partial(_converted, _function.__name__))
rule(format)(lambda s, value, spec: _field(s, value, Static(-1), spec))


@rule(operator.mod, on=Static)
def _interpolated(s: Builder, template: Static, values: Value) -> Value | None:
    if not _is_string(template):
        return None
    text = _text(s, "str.__mod__", template, values)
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
    return _text(s, "str.format", Static(template), *args, **keywords)


def _logged_as(leaf: Type) -> tuple[str, Type]:
    if isinstance(leaf, Array):
        return "log_array", leaf
    assert isinstance(leaf, Scalar)
    if leaf.is_inexact:
        return ("log_float", FLOAT) if leaf.is_float else ("log_complex", COMPLEX)
    return "log_integer", INT


@rule(print, raw=True)
def _print(
    s: Builder, *values: Value, sep: Value = NONE, end: Value = NONE, file: Value = NONE, flush: Value = NONE
) -> Value:
    if file != NONE or not all(each == NONE or _is_string(each) for each in (sep, end)):
        s.refuse("it prints to a file, or with a separator that is no string")
    line = _text(s, "printed_line", sep, end, flush, *values)
    form = loosened(s, Same(line))
    if Scalar("uint64") in form.types():
        s.refuse("a uint64 is printed")
    log = s.prologue.input("empty_print_log()", "print_log", Array(INT, 1), private=True)
    if not s.first_print:
        s.finishers.append(partial(_show, s, log.name))
        s.first_print = Unsupported(s.path, s.line, "it prints", statement=s.statement)
    prints = s.notes(Prints).numbers
    for leaf in (make.const(prints.setdefault(form, len(prints))), *form.leaves(s, line)):
        function, of = _logged_as(leaf.type)
        logged = s.let(make.cast(leaf, of)) if isinstance(of, Scalar) else leaf
        s.bind(make.call(function, log, logged, kind="effect", of=INT))
    s.caveats.add(_CAVEAT)
    return NONE


def _show(s: Builder, log: str, results: Results) -> None:
    entries = []
    for form, number in s.notes(Prints).numbers.items():
        types = [_logged_as(leaf)[1] for leaf in form.types()]
        spelled = [(of.element.name, of.rank) if isinstance(of, Array) else (cast(Scalar, of).name, 0) for of in types]
        names = [f"_{at}" for at in range(len(types))]
        entries.append(f"{number}: ({spelled}, lambda {', '.join(names)}: {form.source(iter(names))})")
    text = results.named(f"printed_lines({log}, {{{', '.join(entries)}}})", "printed")
    results.commit_blindly(f"show_lines({text})")
