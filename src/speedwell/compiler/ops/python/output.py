"""Calls that only put something out: `print`, a text file, a CSV writer, a progress bar and a log that is switched off.

A kernel notes their arguments in a log. Once it has succeeded, the epilogue makes the real calls, in their order.
"""

import io
import logging
import operator
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from speedwell.compiler.ir import make
from speedwell.compiler.ir.types import COMPLEX, FLOAT, INT, Array, Scalar, Type
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.python.formatting import is_string, text_from
from speedwell.compiler.stage.builder import Builder, Unsupported
from speedwell.compiler.stage.forms import Same, loosened
from speedwell.compiler.stage.outside import library_attribute
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import NONE, Form, NdArray, Outside, Poison, Static, Value, as_number
from speedwell.runtime.guards.outlets import OUTLET_METHODS, files_under

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}


@dataclass
class Deferred:
    """A number for each callee and form of arguments, which the log has before their values."""

    numbers: dict[tuple[str, Form], int] = field(default_factory=dict)


@dataclass(frozen=True)
class Outlet(Value):
    """`source` is Python for it, and `kind` a key of `OUTLET_METHODS`. With a `method`, it is that bound method."""

    source: str
    kind: str
    method: str = ""

    def describe(self) -> str:
        return f"a {self.kind}"


@dataclass(frozen=True)
class SwitchedOff(Value):
    """A method of a logger that would record nothing."""


def _outlet(s: Builder, value: Value) -> Outlet | None:
    if isinstance(value, Outside) and (value.cls.__module__ in ("_io", "_csv") or "tqdm" in value.description):
        kind = s.prologue.ask(f"kind_of_outlet({value.name})", f"`{value.name}` is closed or has changed")
        if kind in ("file", "CSV writer") and not _is_in_memory(s.prologue.example(value.name), kind):
            s.refuse("it writes to a file that is held where checking cannot put a stand-in")
        return Outlet(value.name, kind) if kind else None
    return value if isinstance(value, Outlet) and not value.method else None


def _is_in_memory(captured: Any, kind: str) -> bool:
    """A checkpoint's stand-ins are. Through any other file, each replay would write again."""
    [file] = files_under(captured) if kind == "CSV writer" else [captured]
    return type(getattr(file, "buffer", file)) in (io.BytesIO, io.StringIO)


@rule(getattr, on=(Outside, Outlet))
def _method(s: Builder, owner: Value, key: Static) -> Value | None:
    if isinstance(owner, Outside) and owner.cls in (logging.Logger, logging.RootLogger) and key.value in _LEVELS:
        is_own = isinstance(library_attribute(s, "logging", f"Logger.{key.value}"), Static)
        return SwitchedOff() if is_own and _is_off(s, owner.name, key.value) else None
    if not any(key.value in methods for methods in OUTLET_METHODS.values()) or not (outlet := _outlet(s, owner)):
        return None
    return Outlet(outlet.source, outlet.kind, key.value) if key.value in OUTLET_METHODS[outlet.kind] else None


@rule(getattr, on=Static)
def _standard_stream(s: Builder, owner: Static, key: Static) -> Value | None:
    is_stream = owner.value is sys and key.value in ("stdout", "stderr")
    return Outlet(f"sys.{key.value}", "file") if is_stream else None


def _is_off(s: Builder, logger: str, method: str) -> bool:
    return bool(s.prologue.ask(f"records_nothing({logger}, {method!r}, {_LEVELS[method]})", "logging has changed"))


@rule(operator.call, on=SwitchedOff, raw=True)
def _unrecorded(s: Builder, method: SwitchedOff, message: Value, /, *args: Value) -> Value:
    return NONE


def _on_root(method: str, s: Builder, message: Value, /, *args: Value) -> Value | None:
    """Without a handler, `logging.debug` would install one."""
    root = "sys.modules['logging'].root"
    has_handlers = s.prologue.ask(f"bool({root}.handlers)", "logging has changed")
    return NONE if has_handlers and _is_off(s, root, method) else None


for _name in _LEVELS:
    rule(getattr(logging, _name), raw=True)(partial(_on_root, _name))


def _fits(s: Builder, method: str, args: tuple[Value, ...], keywords: dict[str, Value]) -> bool:
    """Whether the call is sure not to raise for its arguments."""
    match method, args:
        case ("flush" | "update" | "refresh", ()):
            return not keywords
        case ("write" | "set_description" | "set_postfix_str", (text,)):
            return is_string(text) and not keywords
        case ("update", (count,)):
            return bool((found := as_number(count)) and not found.expr.scalar.is_complex) and not keywords
        case ("writerow", (row,)):
            return bool(isinstance(row, NdArray) or contents(s, row)) and not keywords
    return method == "set_postfix" and not args and not {"ordered_dict", "refresh"} & set(keywords)


@rule(operator.call, on=Outlet)
def _put_out(s: Builder, outlet: Outlet, /, *args: Value, **keywords: Value) -> Value | None:
    if not _fits(s, outlet.method, args, keywords):
        return None
    if s.in_try and outlet.kind != "progress bar":
        s.refuse(f"it writes to {outlet.describe()} inside a `try`, whose handlers have to see any error at once")
    _defer(s, f"{outlet.source}.{outlet.method}", text_from(s, "as_given", *args, **keywords))
    return Poison(f"it uses what `.{outlet.method}` gives")


@rule(print, raw=True)
def _print(
    s: Builder, *values: Value, sep: Value = NONE, end: Value = NONE, file: Value = NONE, flush: Value = NONE
) -> Value:
    outlet = _outlet(s, file)
    if file != NONE and (not outlet or outlet.kind != "file" or s.in_try):
        s.refuse("it prints to something other than an open text file, or does so inside a `try`")
    if not all(each == NONE or is_string(each) for each in (sep, end)):
        s.refuse("it prints with a separator that is no string")
    callee = f"functools.partial(print, file={outlet.source})" if outlet else "print"
    _defer(s, callee, text_from(s, "printed_line", sep, end, flush, *values))
    return NONE


def _logged_as(leaf: Type) -> tuple[str, Type]:
    if isinstance(leaf, Array):
        return "log_array", leaf
    assert isinstance(leaf, Scalar)
    if leaf.is_inexact:
        return ("log_float", FLOAT) if leaf.is_float else ("log_complex", COMPLEX)
    return "log_integer", INT


def _defer(s: Builder, callee: str, arguments: Value) -> None:
    form = loosened(s, Same(arguments))
    if Scalar("uint64") in form.types():
        s.refuse("a uint64 is printed")
    log = s.prologue.input("empty_print_log()", "print_log", Array(INT, 1), private=True)
    if not s.first_print:
        s.finishers.append(partial(_show, s, log.name))
        s.first_print = Unsupported(s.path, s.line, "it prints", statement=s.statement)
    numbers = s.notes(Deferred).numbers
    for leaf in (make.const(numbers.setdefault((callee, form), len(numbers))), *form.leaves(s, arguments)):
        function, of = _logged_as(leaf.type)
        logged = s.let(make.cast(leaf, of)) if isinstance(of, Scalar) else leaf
        s.bind(make.call(function, log, logged, kind="effect", of=INT))


def _show(s: Builder, log: str, results: Results) -> None:
    entries = []
    for (callee, form), number in s.notes(Deferred).numbers.items():
        types = [_logged_as(leaf)[1] for leaf in form.types()]
        spelled = [(of.element.name, of.rank) if isinstance(of, Array) else (cast(Scalar, of).name, 0) for of in types]
        names = [f"_{at}" for at in range(len(types))]
        entries.append(f"{number}: ({callee}, {spelled}, lambda {', '.join(names)}: {form.source(iter(names))})")
    text = results.named(f"printed_lines({log}, {{{', '.join(entries)}}})", "printed")
    results.commit_blindly(f"show_lines({text})")
