"""What a kernel prints or writes to text files is kept, in order, until the call has succeeded."""

import codecs
import sys
from typing import Any

from ..guards.failures import Committed, Fallback
from ..guards.outlets import kind_of_outlet
from ..native.language import (
    Struct,
    Value,
    inline,
    likely,
    method_of,
    native,
    outlined,
    python,
    replaces,
    static,
    tag_of,
)
from .cells import OPAQUE, Cell, ListCell, is_identical
from .lending import LENDING, drain_to, python_result
from .making import new_list, push
from .texts import builtin_str, checked_text, text_join

MOST_LOOSE_PIECES = 4096


class Printing(Struct):
    runs: Value
    """Each has a file, a list of strings, and whether to flush. None stands for `sys.stdout`."""
    outlet: Value
    pieces: Value
    must_flush: int
    is_plain: int
    """Whether the outlet cannot tell one long write from many short ones."""


PRINTING = static(Printing)


def way_to_write(file: Any, classes: tuple[Any, ...]) -> bool | None:
    """Whether it is plain. None if writes cannot be put off: they could fail, or run code that the kernel has too."""
    file = sys.stdout if file is None else file
    if kind_of_outlet(file) == "file" and codecs.lookup(file.encoding or "utf-8").name == "utf-8":
        return True
    return False if file is sys.stdout and all(facts.cls is not type(file) for facts in classes) else None


def write_out(runs: list[tuple[Any, list[str], bool]]) -> None:
    try:
        for file, pieces, must_flush in runs:
            if (outlet := sys.stdout if file is None else file) is not None:
                for piece in pieces:
                    outlet.write(piece)
                if must_flush:
                    outlet.flush()
    except Exception as error:
        raise Committed from error


@native
def open_output() -> None:
    PRINTING.runs, PRINTING.pieces = new_list(0), new_list(0)


@outlined
def end_run() -> None:
    if ListCell(PRINTING.pieces).length or PRINTING.must_flush:
        pieces = [text_join("", PRINTING.pieces)] if PRINTING.is_plain else PRINTING.pieces
        push(PRINTING.runs, (PRINTING.outlet, pieces, PRINTING.must_flush != 0))
        PRINTING.pieces, PRINTING.must_flush = new_list(0), 0


@outlined
def turn_to_another(outlet: Value) -> None:
    if not is_identical(outlet, PRINTING.outlet):
        size, file = LENDING.pool.size, Cell(outlet).origin if tag_of(outlet) == OPAQUE else python(None)
        answer = python_result(python(way_to_write), file, LENDING.classes)
        drain_to(size)
        if answer == python(None) or (outlet is not None and tag_of(outlet) != OPAQUE):
            raise Fallback("it writes to something that is no open UTF-8 text file")
        end_run()
        PRINTING.outlet, PRINTING.is_plain = outlet, answer == python(True)
    else:
        end_run()


@inline
def put_off(outlet: Value, text: Value) -> None:
    if not likely(is_identical(outlet, PRINTING.outlet) and ListCell(PRINTING.pieces).length < MOST_LOOSE_PIECES):
        turn_to_another(outlet)
    push(PRINTING.pieces, text)


@native
@replaces("builtins.print")
def builtin_print(
    *values: Value, sep: Value = None, end: Value = None, file: Value = None, flush: bool = False
) -> None:
    between, last = " " if sep is None else checked_text(sep), "\n" if end is None else checked_text(end)
    for at, value in enumerate(values):
        if at:
            put_off(file, between)
        put_off(file, builtin_str(value))
    put_off(file, last)
    PRINTING.must_flush |= flush


@native
@method_of(OPAQUE, name="write")
def file_write(file: Value, text: Value, /) -> Value:
    put_off(file, checked_text(text))
    return len(text)


@native
@method_of(OPAQUE, name="flush")
def file_flush(file: Value, /) -> None:
    put_off(file, "")
    PRINTING.must_flush = 1
