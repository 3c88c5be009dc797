"""Loops over the rows of pandas tables, and the subscripts that reach single cells."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from speedwell.compiler.analysis.effects import written_inputs
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus, times
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import INT, Type
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.core.arrays import as_array, copy_of
from speedwell.compiler.ops.core.indexing import sliced
from speedwell.compiler.ops.pandas.columns import (
    Table,
    added_columns,
    column_of,
    index_kind_of,
    label_at,
    length_of,
    note_copy,
    position_of,
    read_cell,
    use_of,
    write_cell,
)  # fmt: skip
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import single_use
from speedwell.compiler.stage.loops import indexed, integer
from speedwell.compiler.stage.outside import adopt
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    Form,
    Indexed,
    Method,
    NdArray,
    Number,
    Poison,
    Slice,
    Static,
    Tuple,
    Value,
    number,
)  # fmt: skip

_INDEXERS = ("loc", "iloc", "at", "iat")
ALL_ROWS = Slice(NONE, NONE, NONE)


@dataclass(frozen=True)
class Column(Value):
    table: Table
    label: Any

    def describe(self) -> str:
        return "a Series"

    def kept(self, s: Builder) -> Value:
        note_copy(s, self.table, self.label)
        return self

    def ready(self, s: Builder) -> Value:
        return self


@dataclass(frozen=True)
class Piece(Value):
    """Some rows of a column, or numbers worked out from them, without their labels."""

    values: NdArray
    window: "Window | None" = None
    """Which rows. pandas would line two pieces up by their labels, so only those of one window may meet."""

    def describe(self) -> str:
        return "a slice of a Series"


@dataclass(frozen=True)
class Window(Value):
    """Some of a table's rows: a slice, or their positions."""

    table: Table
    rows: Slice | NdArray = ALL_ROWS

    def describe(self) -> str:
        return "a slice of a table"


@dataclass(frozen=True)
class Indexer(Value):
    """`owner.loc` and its kin, or with the name `index`, the index."""

    owner: Table | Column
    name: str

    def describe(self) -> str:
        return f"`.{self.name}` of a table"


@dataclass(frozen=True)
class Row(Value):
    """`style` tells how pandas made it, which decides the classes of its numbers."""

    table: Table
    style: Literal["iterated", "picked", "tuple", "bare tuple"]
    position: Expr
    held: tuple[tuple[Any, Value], ...]
    """What the columns that the region writes held when the row was made."""

    def describe(self) -> str:
        return "a row of a table"

    def form(self) -> Form | None:
        return None if self.held else RowForm(replace(self, position=make.ZERO))


@dataclass(frozen=True)
class RowForm(Form):
    model: Row

    def types(self) -> list[Type]:
        return [INT]

    def leaves(self, s: Builder, value: Row) -> list[Expr]:
        return [value.position]

    def value(self, leaves: Iterator[Expr]) -> Value:
        return replace(self.model, position=next(leaves))

    def union(self, s: Builder, other: Form) -> Form | None:
        return self if self == other else None


def _as_column(owner: Value) -> Column | None:
    if isinstance(owner, Table) and owner.ndim == 1:
        return Column(owner, None)
    return owner if isinstance(owner, Column) else None


def _table_of(owner: Value) -> Table:
    assert isinstance(owner, Table | Column)
    return owner if isinstance(owner, Table) else owner.table


def is_column_name(table: Table, name: str, classes: tuple[str, ...]) -> bool:
    return name in table.labels and not any(hasattr(getattr(sys.modules["pandas"], cls), name) for cls in classes)


@rule(getattr, on=(Table, Column))
def _attribute(s: Builder, owner: Table | Column, key: Static) -> Value:
    table, name, column = _table_of(owner), key.value, _as_column(owner)
    length = integer(length_of(s, table))
    if name in (*_INDEXERS, "index"):
        return Indexer(column or table, name)
    if name == "shape":
        width = Poison("the number of columns changes") if added_columns(s, table) else Static(len(table.labels))
        return Tuple((length,) if column else (length, width))
    if column and name in ("size", "values"):
        return length if name == "size" else _values(s, column)
    if not column and name == "values":
        return _derived(s, table, ".values")
    return (
        Column(table, name)
        if not column and is_column_name(table, name, ("DataFrame",))
        else Method(column or table, name)
    )


@rule(len, on=(Table, Column, Indexer))
def _length(s: Builder, owner: Value) -> Value:
    return integer(length_of(s, _table_of(owner.owner if isinstance(owner, Indexer) else owner)))


def numbers_in(s: Builder, column: Column) -> NdArray:
    stored = column_of(s, column.table, column.label)
    if stored.words or column.label not in column.table.labels:
        s.refuse(f"column {column.label!r} is used as an array of numbers")
    return stored.values


@rule(".to_numpy()", np.asarray, on=Column)
def _values(s: Builder, column: Column) -> NdArray:
    values = numbers_in(s, column)
    note_copy(s, column.table, column.label)
    s.copies.arrays[values.base] = f"[{column.table.source_of(column.label)}.to_numpy()]"
    return values


def label_in(s: Builder, key: Value) -> Any:
    label = s.static(key, "the label of a column")
    return label if type(label) in (str, int) else s.refuse(f"columns are selected by {key.describe()}")


@rule(operator.getitem, on=(Table, Column))
def _item(s: Builder, owner: Value, key: Value) -> Value:
    if column := _as_column(owner):
        return _cell(s, Indexer(column, "iloc" if isinstance(key, Slice) else "loc"), key)
    table = _table_of(owner)
    length_of(s, table)
    if isinstance(key, Slice):
        return _cell(s, Indexer(table, "iloc"), key)
    if not isinstance(key, Tuple) or not key.is_list:
        return Column(table, label_in(s, key))
    labels = [label_in(s, item) for item in key.items]
    if not set(labels) <= set(table.labels):
        s.refuse("a new column is selected")
    return _derived(s, table, f"[{labels!r}]", labels)


def _derived(s: Builder, table: Table, step: str, labels: Sequence[Any] = ()) -> Value:
    """What pandas makes of a table that the region does not change. The prologue works it out."""
    length_of(s, table)
    if not labels and added_columns(s, table):
        s.refuse("a table is used whole after a column is added to it")
    for label in labels or table.labels:
        note_copy(s, table, label)
    s.prologue.run(f"{(name := unused_name(f'{table.name}_part', s.prologue.taken))} = {table.name}{step}")
    s.finishers.append(partial(_refuse_if_written, s, table, labels or table.labels))
    return adopt(s, name, name)


def _refuse_if_written(s: Builder, table: Table, labels: Sequence[Any], results: Results) -> None:
    """Through an array that shares the table's memory."""
    arrays = [var for var in s.prologue.inputs if var.name not in s.prologue.private]
    if written := ", ".join(sorted(var.name for var in written_inputs((*s.preamble, *s.block), arrays))):
        for label in labels:
            s.prologue.require(f"lies_apart({table.source_of(label)}, {written})", "a column overlaps an array")


def _whole_table_method(name: str, s: Builder, table: Table, /, *args: Value, **keywords: Value) -> Value | None:
    if s.loops or "inplace" in keywords:
        return None
    given = [s.static(value, f"an argument of `{name}`") for value in (*args, *keywords.values())]
    if not all(type(item) in (str, int, bool) for each in given for item in (each if type(each) is list else [each])):
        return None
    names = [""] * len(args) + [f"{keyword}=" for keyword in keywords]
    return _derived(s, table, f".{name}({', '.join(f'{n}{value!r}' for n, value in zip(names, given, strict=True))})")


for _name in ("sort_values", "sort_index", "reset_index", "dropna", "head", "tail", "to_dict", "to_numpy"):
    rule(f".{_name}()", on=Table)(partial(_whole_table_method, _name))


def _position(s: Builder, indexer: Indexer, key: Value) -> Expr:
    table = _table_of(indexer.owner)
    if indexer.name in ("loc", "at"):
        return position_of(s, table, key.ready(s))
    return position_in(s, index_of(s, key), length_of(s, table))


def _place(s: Builder, indexer: Indexer, key: Value) -> tuple[Any, Value] | None:
    """The column's label, and the row's key."""
    if isinstance(indexer.owner, Column):
        return indexer.owner.label, key
    if not isinstance(key, Tuple) or key.is_list or len(key.items) != 2:
        return None
    label, labels = label_in(s, key.items[1]), indexer.owner.labels
    if indexer.name in ("iloc", "iat") and (type(label) is not int or not 0 <= label < len(labels)):
        s.refuse("the position of a column is out of range, or negative")
    return label if indexer.name in ("loc", "at") else labels[label], key.items[0]


def _positions(s: Builder, indexer: Indexer, rows: Slice) -> Slice:
    """A slice by labels includes its end."""
    table = _table_of(indexer.owner)
    if indexer.name == "iloc" and table.index_type != "f":
        return rows
    if indexer.name != "loc" or rows.step != NONE or index_kind_of(s, table) != "positions":
        s.refuse("rows are sliced by labels that are not their positions")
    start = rows.start if rows.start == NONE else apply(s, max, integer(index_of(s, rows.start)), Static(0))
    stop = rows.stop if rows.stop == NONE else apply(s, max, integer(plus(index_of(s, rows.stop), 1)), Static(0))
    return Slice(start, stop, NONE)


def piece_of(s: Builder, column: Column, rows: Slice | NdArray = ALL_ROWS) -> Piece:
    values = as_array(s, apply(s, operator.getitem, numbers_in(s, column), rows))
    return Piece(copy_of(s, values), Window(column.table, rows))


@rule(operator.getitem, on=Indexer)
def _cell(s: Builder, indexer: Indexer, key: Value) -> Value:
    table = _table_of(indexer.owner)
    if indexer.name == "index":
        label = label_at(s, table, _position(s, indexer, key))
        return number(index_of(s, label)) if index_kind_of(s, table) == "integers" else label
    if not (place := _place(s, indexer, key)):
        if isinstance(key, Slice):
            return Window(table, _positions(s, indexer, key))
        return _row(s, table, "picked", _position(s, indexer, key))
    label, row = place
    if isinstance(row, Slice):
        return piece_of(s, Column(table, label), _positions(s, indexer, row))
    return read_cell(s, table, label, _position(s, indexer, row))


@rule(operator.setitem, on=(Indexer, Table), raw=True)
def _set_cell(s: Builder, owner: Value, key: Value, value: Value) -> Value | None:
    value = value.ready(s)
    indexer = Indexer(column, "loc") if (column := _as_column(owner)) else owner
    if not isinstance(indexer, Indexer) or indexer.name == "index" or not (place := _place(s, indexer, key.ready(s))):
        return None
    if isinstance(indexer.owner, Column) and indexer.owner.label is not None:
        s.refuse("it stores into a column that was taken from a table, which leaves the table as it is")
    write_cell(s, _table_of(indexer.owner), place[0], _position(s, indexer, place[1]), value)
    return NONE


def _rewritten(s: Builder, table: Table) -> list[Any]:
    return [label for label in table.labels if ("rewritten", (table.name, label)) in s.demands]


def _row(s: Builder, table: Table, style: Any, position: Expr) -> Row:
    held = tuple((label, read_cell(s, table, label, position)) for label in _rewritten(s, table))
    return Row(table, style, position, held)


def rows_of(s: Builder, table: Table, style: str, item: Callable[[Row], Value]) -> Indexed:
    """Whether pandas's iterators see a store into a later row depends on its memory layout, so that is declined."""
    length = length_of(s, table)
    if added_columns(s, table) and (s.loops or use_of(s, table).write_times):
        s.refuse("it loops over the rows of a table to which it has added a column")
    live = [column_of(s, table, label).values for label in _rewritten(s, table)]
    before = [copy_of(s, values) for values in live]

    def row(at: Expr) -> Value:
        for old, new in zip(before, live, strict=True):
            was, now = s.bind(old.at((at,))), s.bind(new.at((at,)))
            missing = make.every([make.apply("not_equal", each, each) for each in (was, now)])
            s.check(make.some([make.equal(was, now), missing]), "a row is written before the loop reaches it")
        return item(_row(s, table, style, at))

    return Indexed(length, row, start=single_use(s))


def _field(s: Builder, row: Row, label: Any) -> Value:
    table = row.table
    if label not in table.labels:
        s.refuse(f"a row has no {label!r}")
    use_of(s, table).read_in_rows.add(label)
    value = dict(row.held).get(label) or read_cell(s, table, label, row.position)
    if not isinstance(value, Number):
        return value
    shared = np.dtype(object) if "tuple" in row.style else s.prologue.example(f"{table.name}.iloc[:1].to_numpy().dtype")
    added = added_columns(s, table)
    if row.style == "picked" and added and shared.kind != "O" and (shared != np.float64 or any(added.values())):
        s.refuse("a new column changes the type of the rows")
    if shared.kind == "O":
        return value if row.style == "picked" else apply(s, ".item()", value)
    return apply(s, shared.type, value)


def _row_label(s: Builder, row: Row) -> Value:
    if row.style == "picked":
        return _cell(s, Indexer(row.table, "index"), integer(row.position))
    return label_at(s, row.table, row.position)


@rule(getattr, on=Row)
def _row_attribute(s: Builder, row: Row, key: Static) -> Value | None:
    is_tuple = "tuple" in row.style
    if key.value == ("Index" if is_tuple else "name") and row.style != "bare tuple":
        # In `apply`, a row's name is NumPy's integer unless the index is a range.
        return _row_label(s, row) if is_tuple or index_kind_of(s, row.table) != "integers" else None
    if is_tuple:
        return _field(s, row, key.value) if not key.value.startswith("_") else None
    if key.value == "get":
        return Method(row, "get")
    return _field(s, row, key.value) if is_column_name(row.table, key.value, ("Series",)) else None


def _row_items(s: Builder, row: Row) -> list[Callable[[], Value]]:
    fields: list[Callable[[], Value]] = [partial(_field, s, row, label) for label in row.table.labels]
    return [partial(_row_label, s, row), *fields] if row.style == "tuple" else fields


@rule(".get()", on=Row)
def _field_or(s: Builder, row: Row, key: Value, default: Value = NONE) -> Value | None:
    label = label_in(s, key)
    if label in added_columns(s, row.table):
        return None
    return _field(s, row, label) if label in row.table.labels else default


@rule(operator.getitem, on=Row)
def _row_item(s: Builder, row: Row, key: Value) -> Value | None:
    label = label_in(s, key)
    if "tuple" not in row.style:
        return _field(s, row, label)
    items = _row_items(s, row)
    return items[label]() if type(label) is int and -len(items) <= label < len(items) else None


@rule(iter, on=Row)
def _unpacked_row(s: Builder, row: Row) -> Value | None:
    return apply(s, iter, Tuple(tuple(item() for item in _row_items(s, row)))) if "tuple" in row.style else None


@rule(".iterrows()", on=Table)
def _iterate_rows(s: Builder, table: Table) -> Value:
    return rows_of(s, table, "iterated", lambda row: Tuple((label_at(s, table, row.position), row)))


def _within(method: str, s: Builder, window: Window, /, **options: Value) -> Value | None:
    if not isinstance(window.rows, Slice) or _rewritten(s, window.table):
        return None
    rows = indexed(s, apply(s, method, window.table, **options))
    start, length, step = sliced(s, window.rows, rows.length)
    for label in window.table.labels:
        note_copy(s, window.table, label)
    return Indexed(length, lambda at: rows.item(s.let(plus(start, times(at, step)))), start=single_use(s))


for _name in (".iterrows()", ".itertuples()"):
    rule(_name, on=Window)(partial(_within, _name))


@rule(".itertuples()", on=Table)
def _iterate_tuples(s: Builder, table: Table, index: Value | None = None, name: Value = NONE) -> Value:
    return rows_of(s, table, "tuple" if index is None or s.static(index, "index") else "bare tuple", lambda row: row)


def elements_of(s: Builder, column: Column, item: Callable[[Expr, Value], Value]) -> Indexed:
    return rows_of(s, column.table, "bare tuple", lambda row: item(row.position, _field(s, row, column.label)))


@rule(iter, on=(Table, Column, Indexer))
def _iterate(s: Builder, owner: Value) -> Value | None:
    if isinstance(owner, Indexer) and owner.name == "index":
        table = _table_of(owner.owner)
        return Indexed(length_of(s, table), partial(label_at, s, table))
    column = _as_column(owner)
    return column and elements_of(s, column, lambda _, value: value)


@rule(".items()", on=Column)
def _labelled_elements(s: Builder, column: Column) -> Value:
    return elements_of(s, column, lambda at, value: Tuple((label_at(s, column.table, at), value)))


@rule(".tolist()", ".to_list()", on=Column)
def _to_list(s: Builder, column: Column) -> Value:
    return apply(s, list, column)
