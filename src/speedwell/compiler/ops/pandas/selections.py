"""Work on some rows of a column inside a loop, as in `table.price[table.shop == shop].mean()`."""

import operator
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.types import BOOL, FLOAT, INT
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import as_array
from speedwell.compiler.ops.core.elementwise import everywhere
from speedwell.compiler.ops.core.indexing import sliced
from speedwell.compiler.ops.numpy.array_helpers import variance_without_nan
from speedwell.compiler.ops.pandas.columns import Table, column_of, length_of, note_copy
from speedwell.compiler.ops.pandas.rows import (
    ALL_ROWS,
    Column,
    Indexer,
    Piece,
    Window,
    is_column_name,
    label_in,
    numbers_in,
    piece_of,
)
from speedwell.compiler.ops.pandas.series import Computed, read_only
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import ChoiceForm
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import Choice, NdArray, Number, Slice, Static, Tuple, Value, as_number

_SAME_AS_NUMPY: tuple[Any, ...] = (
    operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.neg, abs, operator.lt,
    operator.le, operator.gt, operator.ge, operator.eq, operator.ne, np.absolute, np.sqrt, np.square, np.exp, np.log,
    np.sin, np.cos, np.arcsin, np.arctan2, np.radians, np.minimum, np.maximum,
)  # fmt: skip
"""On float64 and int64."""
_ON_MASKS = (operator.and_, operator.or_, operator.invert)


def _piece(s: Builder, owner: Value) -> Piece | None:
    """Outside a loop there is nothing to gain, and pandas is left to it."""
    if isinstance(owner, Table) and owner.ndim == 1:
        owner = Column(owner, None)
    if isinstance(owner, Column) and s.loops:
        return piece_of(s, owner)
    return owner if isinstance(owner, Piece) else None


def _same_rows(s: Builder, first: Window | None, second: Window | None) -> bool:
    def bounds(window: Window | None) -> object:
        if not window or not isinstance(window.rows, Slice):
            return window
        start, length, step = sliced(s, window.rows, length_of(s, window.table))
        return window.table, s.ranges.normal(start), s.ranges.normal(length), step

    return bool(first) and bounds(first) == bounds(second)


def _elementwise(function: Any, s: Builder, /, *operands: Value) -> Value | None:
    given = [_piece(s, operand) or as_number(operand) for operand in operands]
    pieces = [each for each in given if isinstance(each, Piece)]
    allowed = (BOOL,) if function in _ON_MASKS else (INT, FLOAT)
    if None in given or not pieces or any(piece.values.scalar not in allowed for piece in pieces):
        return None
    if any(each.expr.type not in allowed for each in given if isinstance(each, Number)):
        return None
    if not all(piece == pieces[0] or _same_rows(s, piece.window, pieces[0].window) for piece in pieces):
        return None
    found = apply(s, function, *(each.values if isinstance(each, Piece) else cast(Number, each) for each in given))
    return Piece(as_array(s, found), pieces[0].window)


def _is_word(function: Any, s: Builder, column: Column, word: Value) -> Value | None:
    words = column_of(s, column.table, column.label).words if s.loops and column.label in column.table.labels else None
    options = word.options if isinstance(word, Choice) else (word,)
    if not words or not all(isinstance(each, Static) and type(each.value) is str for each in options):
        return None
    [code] = ChoiceForm(tuple(dict.fromkeys(words.options + options))).leaves(s, word)
    codes = column_of(s, column.table, column.label).values
    return Piece(as_array(s, apply(s, function, codes, integer(s.let(code)))), Window(column.table))


for _test in (operator.eq, operator.ne):
    rule(_test, on=Column)(partial(_is_word, _test))
    rule(_test, on=Column, among=Choice)(partial(_is_word, _test))
for _function in (*_SAME_AS_NUMPY, *_ON_MASKS):
    rule(_function, among=(Piece, Column, Table))(partial(_elementwise, _function))
rule(".abs()", on=(Piece, Column))(partial(_elementwise, abs))


def _rows_where(s: Builder, window: Window | None, mask: Value) -> Window | None:
    if not window or not isinstance(mask, Piece) or mask.values.scalar != BOOL:
        return None
    if not _same_rows(s, window, mask.window):
        return None
    positions = apply(s, np.flatnonzero, mask.values)
    if window.rows != ALL_ROWS:
        positions = apply(s, operator.getitem, _positions_in(s, window), positions)
    return Window(window.table, as_array(s, positions))


def _positions_in(s: Builder, window: Window) -> Value:
    return apply(s, operator.getitem, apply(s, np.arange, integer(length_of(s, window.table))), window.rows)


@rule(operator.getitem, among=Piece, raw=True)
def _selected(s: Builder, owner: Value, mask: Value) -> Value | None:
    if isinstance(owner, Indexer) and owner.name == "loc":
        owner = owner.owner
    if isinstance(owner, Table) and owner.ndim == 2:
        return _rows_where(s, Window(owner), mask)
    if isinstance(owner, Window):
        return _rows_where(s, owner, mask)
    if not (piece := _piece(s, owner)) or not (window := _rows_where(s, piece.window, mask)):
        return None
    return Piece(as_array(s, apply(s, operator.getitem, piece.values, cast(Piece, mask).values)), window)


@rule(operator.getitem, on=Indexer, raw=True)
def _selected_column(s: Builder, indexer: Indexer, key: Value) -> Value | None:
    if not isinstance(key, Tuple) or len(key.items) != 2 or not isinstance(key.items[0], Piece):
        return None
    window = _selected(s, indexer, key.items[0])
    return _column_of_window(s, window, key.items[1]) if isinstance(window, Window) else None


def _present(values: Any, least: int) -> Any:
    """Which class of NaN pandas gives for too few values depends on the method."""
    present = values if (values == values).all() else values[values == values]
    assert len(present) >= least
    return present


def _added_up(values: Any, summary: str, least: int, ddof: int = 0) -> Any:
    """pandas adds a zero for each NaN, which moves the other terms to other lanes than leaving it out would."""
    count = (values == values).sum()
    assert count >= least
    if summary in ("sum", "mean"):
        total = np.where(values == values, values, 0).sum()
        return total if summary == "sum" else total / count
    variance = variance_without_nan(values, ddof=ddof)
    return variance if summary == "var" else np.sqrt(variance)


def _summed_up(function: Any, least: int, options: dict[str, Value], s: Builder, owner: Value) -> Value | None:
    values = owner.values if isinstance(owner, Piece) else None
    values = numbers_in(s, owner) if isinstance(owner, Column) else values
    values = as_array(s, owner.results) if type(owner) is Computed else values
    if not values or values.scalar not in ((BOOL,) if function in (np.any, np.all) else (FLOAT, INT, BOOL)):
        return None
    if values.scalar == BOOL and function not in (np.sum, np.mean, np.any, np.all):
        return None
    if values.scalar == FLOAT and function in (np.sum, np.mean, np.var, np.std):
        if function in (np.var, np.std) and "bottleneck" in sys.modules:
            s.rounding.add("pandas leaves a variance to Bottleneck")
        return inline_prelude(s, _added_up, values, Static(function.__name__), Static(least), **options)
    present = inline_prelude(s, _present, values, Static(least))
    return apply(s, function, present, **options)


_OF_A_SAMPLE: dict[str, Value] = {"ddof": Static(1)}
for _summary, _least in (
    (np.sum, 0), (np.any, 0), (np.all, 0), (np.mean, 1), (np.min, 1), (np.max, 1), (np.median, 1), (np.std, 2),
    (np.var, 2),
):  # fmt: skip
    _options = _OF_A_SAMPLE if _summary in (np.std, np.var) else {}
    rule(f".{_summary.__name__}()", on=(Piece, Column, Computed))(partial(_summed_up, _summary, _least, _options))
    if _summary is not np.median:  # NumPy hands a Series back to its own method.
        rule(_summary, on=(Piece, Column))(partial(_summed_up, _summary, _least, {}))


def _together(definition: Any, s: Builder, first: Piece, second: Value) -> Value | None:
    if not isinstance(second, Piece) or not _same_rows(s, first.window, second.window):
        return None
    if {first.values.scalar, second.values.scalar} - {INT, FLOAT}:
        return None
    return inline_prelude(s, _of_two, Static(definition), first.values, second.values)


def _of_two(function: Any, x: Any, y: Any) -> Any:
    assert len(x) > 1 and (x == x).all() and (y == y).all()
    return function(x, y)[0, 1]


rule(".cov()", on=Piece)(partial(_together, np.cov))
rule(".corr()", on=Piece)(partial(_together, np.corrcoef))


def _label_of_best(function: Any, s: Builder, owner: Value) -> Value | None:
    piece = _piece(s, owner)
    if not piece or not piece.window or piece.values.scalar not in (INT, FLOAT):
        return None
    s.check(everywhere(s, piece.values, lambda value: make.equal(value, value)), "a value is missing")
    position = apply(s, operator.getitem, _positions_in(s, piece.window), apply(s, function, piece.values))
    # After a mask, an index of positions has become one of NumPy's integers or stayed a range, by what was kept.
    is_slice = isinstance(piece.window.rows, Slice)
    return apply(s, operator.getitem, Indexer(piece.window.table, "index"), position) if is_slice else None


rule(".idxmin()", on=(Piece, Column))(partial(_label_of_best, np.argmin))
rule(".idxmax()", on=(Piece, Column))(partial(_label_of_best, np.argmax))
rule(".to_numpy()", np.asarray, ".values", on=Piece)(lambda s, piece: read_only(s, piece.values))
rule(".iloc", ".iat", on=Piece)(lambda s, piece: Positions(piece.values))
rule(len, on=Piece)(lambda s, piece: integer(piece.values.shape[0]))
rule(len, on=Window)(lambda s, window: apply(s, len, _positions_in(s, window)))
rule(".empty", on=(Piece, Window))(lambda s, rows: apply(s, operator.not_, apply(s, len, rows)))


@dataclass(frozen=True)
class Positions(Value):
    """`piece.iloc`."""

    values: NdArray


@rule(operator.getitem, on=Positions)
def _by_position(s: Builder, positions: Positions, key: Value) -> Value | None:
    found = apply(s, operator.getitem, positions.values, key if isinstance(key, Slice) else integer(index_of(s, key)))
    return Piece(found) if isinstance(found, NdArray) else found


@rule(operator.getitem, on=Window)
def _column_of_window(s: Builder, window: Window, key: Value) -> Value:
    note_copy(s, window.table, label := label_in(s, key))
    return piece_of(s, Column(window.table, label), window.rows)


@rule(getattr, on=Window)
def _attribute_of_window(s: Builder, window: Window, key: Static) -> Value | None:
    return _column_of_window(s, window, key) if is_column_name(window.table, key.value, ("DataFrame",)) else None
