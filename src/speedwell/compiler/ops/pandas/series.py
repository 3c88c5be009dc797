"""What `apply`, `map` and `rolling` give."""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Type
from speedwell.compiler.ops.core.arithmetic import index_of, numbers
from speedwell.compiler.ops.core.arrays import copy_of
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.pandas.columns import (
    Table,
    length_of,
    note_copy,
    use_of,
)  # fmt: skip
from speedwell.compiler.ops.pandas.rows import (
    Column,
    Piece,
    elements_of,
    label_in,
    numbers_in,
    rows_of,
)
from speedwell.compiler.ops.python.lists import append, growing_list
from speedwell.compiler.stage.builder import Builder, External
from speedwell.compiler.stage.evaluate import boolean
from speedwell.compiler.stage.forms import ChoiceForm, ListForm, NumberForm, Same, display, widened
from speedwell.compiler.stage.functions import call, inline_prelude
from speedwell.compiler.stage.loops import each, integer, items_of
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    UNSET,
    Dictionary,
    Form,
    GrowingList,
    Indexed,
    NdArray,
    Static,
    Value,
    as_number,
)  # fmt: skip


@dataclass(frozen=True)
class Computed(Value):
    """The Series that `apply` or `map` gives. `name` is Python for its name."""

    table: Table
    name: str
    results: GrowingList

    def describe(self) -> str:
        return "a Series"

    def form(self) -> Form:
        return ComputedForm(type(self), self.table, self.name, ListForm(self.results.item_form, self.results.sites))


class ComputedTable(Computed):
    """What `apply` makes of rows that are Series themselves."""

    def describe(self) -> str:
        return "a DataFrame"


@dataclass(frozen=True)
class ComputedForm(Form):
    family: type[Computed]
    table: Table
    name: str
    results: ListForm

    def types(self) -> list[Type]:
        return self.results.types()

    def leaves(self, s: Builder, value: Computed) -> list[Expr]:
        return list(value.results.columns)

    def value(self, leaves: Iterator[Expr]) -> Value:
        return self.family(self.table, self.name, cast(GrowingList, self.results.value(leaves)))

    def source(self, leaves: Iterator[str]) -> str:
        if isinstance(row := self.results.item, NewRowForm):
            columns = display([next(leaves) for _ in self.types()])
            return f"computed_table({columns}, {self.table.name}, {row.labels and list(row.labels)!r})"
        return f"computed_series({self.results.source(leaves)}, {self.table.name}, {self.name})"


@dataclass(frozen=True)
class NewRow(Value):
    """A Series of floats that a function makes for `apply`. It has no `labels` if it was made from a list."""

    numbers: tuple[Expr, ...]
    labels: tuple[Any, ...] | None

    def describe(self) -> str:
        return "a new Series"

    def form(self) -> Form:
        return NewRowForm(len(self.numbers), self.labels)


@dataclass(frozen=True)
class NewRowForm(Form):
    width: int
    labels: tuple[Any, ...] | None

    def types(self) -> list[Type]:
        return [FLOAT] * self.width

    def leaves(self, s: Builder, value: NewRow) -> list[Expr]:
        return list(value.numbers)

    def value(self, leaves: Iterator[Expr]) -> Value:
        return NewRow(tuple(islice(leaves, self.width)), self.labels)

    def union(self, s: Builder, other: Form) -> Form | None:
        return self if self == other else None


@rule(OTHER_FUNCTION, on=Static)
def _new_row(s: Builder, function: Static, data: Value, index: Value = NONE) -> Value | None:
    if function.value is not getattr(sys.modules.get("pandas"), "Series", None):
        return None
    if isinstance(data, Dictionary) and index == NONE:
        items, labels = data.values, data.keys
    elif found := contents(s, data):
        items, labels = found.items, s.static(index, "the labels of a Series")
    else:
        return None
    values = numbers(*items)
    if not values or not all(kind.scalar in (INT, FLOAT) for value in values for kind in value.kinds):
        return None
    if labels is not None and (len(set(labels)) != len(items) or set(map(type, labels)) != {str}):
        return None
    is_float = (make.equal(value.tag, kind.code) for value in values for kind in value.kinds if kind.scalar == FLOAT)
    s.check(make.some(is_float), "a new Series holds only integers")
    return NewRow(tuple(s.let(widened(value.expr, FLOAT)) for value in values), labels and tuple(labels))


@rule(operator.setitem, on=Table)
def _set_column(s: Builder, table: Table, key: Value, value: Value) -> Value | None:
    if not isinstance(value, Computed | GrowingList | NdArray) or isinstance(value, ComputedTable):
        return None
    label = label_in(s, key)
    if s.loops or table.ndim == 1 or use_of(s, table).write_times:
        return None
    length = use_of(s, table).length or length_of(s, table)
    use_of(s, table).has_replaced_column = True
    slot = ("column", table.name, label)
    if isinstance(value, Computed):
        s.prologue.require(f"{table.name}.index.equals({value.table.name}.index)", "two tables have different rows")
    else:
        if getattr(value, "rank", 1) != 1:
            return None
        s.check(
            make.every([make.below(0, length), make.equal(index_of(s, apply(s, len, value)), length)]),
            "a column has the wrong length",
        )
        value = apply(s, ".copy()", value)
    s.externals[slot], s.state[slot] = External(lambda: UNSET, table.source_of(label)), value
    return NONE


def _computed(s: Builder, table: Table, name: str, arguments: Indexed, function: Callable[[Value], Value]) -> Value:
    s.require(make.below(0, arguments.length), "a function is applied to an empty table")
    results = growing_list(s, site := s.site)
    s.site = (site, "rows")
    each(s, arguments, lambda argument: append(s, results, function(argument)))
    form = results.item_form
    if isinstance(form, NewRowForm) and name == "None":
        return ComputedTable(table, name, results)
    scalars = (
        {kind.scalar for kind in form.kinds if not kind.zero_dimensional} if isinstance(form, NumberForm) else set()
    )
    words = form.options if isinstance(form, ChoiceForm) else (form.only,) if isinstance(form, Same) else (NONE,)
    is_text = all(isinstance(word, Static) and type(word.value) is str for word in words)
    if not is_text and scalars not in ({BOOL}, {INT}, {FLOAT}, {INT, FLOAT}):
        s.refuse("a function that pandas applies gives neither plain numbers nor strings")
    return Computed(table, name, results)


@rule(".apply()", on=Table)
def _apply_to_rows(s: Builder, table: Table, func: Value, axis: Value, *, args: Value | None = None) -> Value | None:
    if s.static(axis, "an axis") not in (1, "columns") or isinstance(func, Static):
        return None
    extra, rows = items_of(s, args) if args else [], rows_of(s, table, "iterated", lambda row: row)
    return _computed(s, table, "None", rows, lambda row: call(s, func, row, *extra))


@rule(".apply()", ".map()", on=Column)
def _apply_to_elements(s: Builder, column: Column, func: Value, *, args: Value | None = None) -> Value | None:
    source = column.table.source_of(column.label)
    # pandas applies a ufunc to the whole column, and any function to each category only once.
    is_whole = isinstance(func, Static) and not inspect.isbuiltin(func.value)
    if is_whole or column.label not in column.table.labels or s.prologue.example(source).dtype == "category":
        return None
    extra, elements = items_of(s, args) if args else [], elements_of(s, column, lambda _, value: value)
    return _computed(s, column.table, f"{source}.name", elements, lambda value: call(s, func, value, *extra))


@rule(OTHER_FUNCTION, on=Static)
def _is_missing(s: Builder, function: Static, value: Value) -> Value | None:
    pandas, found = sys.modules.get("pandas"), as_number(value)
    if not pandas or not found or not any(function.value is each for each in (pandas.isna, pandas.notna)):
        return None
    return boolean(s.let(make.apply("not_equal" if function.value is pandas.isna else "equal", found.expr, found.expr)))


@dataclass(frozen=True)
class Rolling(Value):
    column: Column
    width: Expr


@rule(".rolling()", on=Column)
def _rolling(s: Builder, column: Column, window: Value) -> Value:
    width = index_of(s, window, "the width of a window")
    s.require(make.below(0, width), "a window is empty")
    note_copy(s, column.table, column.label)
    return Rolling(column, width)


def _of_full_window(function: Any, values: Any, end: Any, width: Any, wrap: Any) -> Any:
    if end < width or not np.isfinite(values[end - width : end]).all():
        return math.nan
    return float(function(wrap(values[end - width : end])))


@rule(".apply()", on=Rolling)
def _apply_to_windows(s: Builder, rolling: Rolling, func: Value, raw: Value | None = None) -> Value:
    column, wrap = rolling.column, Static(np.asarray if raw and s.static(raw, "raw") else Piece)
    values = read_only(s, copy_of(s, numbers_in(s, column), FLOAT))
    ends = Indexed(values.shape[0], lambda at: integer(s.let(plus(at, 1))))

    def result(end: Value) -> Value:
        return inline_prelude(s, _of_full_window, func, values, end, integer(rolling.width), wrap)

    return _computed(s, column.table, f"{column.table.source_of(column.label)}.name", ends, result)


rule(Piece, on=NdArray)(lambda s, values: Piece(values))


def read_only(s: Builder, values: NdArray) -> NdArray:
    s.copies.read_only.add(values.base)
    return values
