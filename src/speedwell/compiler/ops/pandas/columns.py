"""The columns and the index of pandas tables, as arrays that the prologue copies and the epilogue commits."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.analysis.effects import written_inputs
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Support, X, Y
from speedwell.compiler.ir.linear import plus
from speedwell.compiler.ir.nodes import Call, Expr, Load, Store
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, SCALAR_NAMES, Array, Scalar, Type
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.maths import stored_as
from speedwell.compiler.ops.python.objects import note_container
from speedwell.compiler.ops.python.user_columns import VOCABULARY_LIMIT
from speedwell.compiler.stage.builder import Builder, Restart
from speedwell.compiler.stage.forms import ChoiceForm, widened
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.outside import ADOPTERS, adopt, outside
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.values import Choice, Form, NdArray, Outside, Static, Value, as_number, number, whole


@dataclass(frozen=True)
class Table(Outside):
    """A DataFrame, or a Series, whose one column has the label None. Guards hold it to its columns and their dtypes."""

    labels: list[Any] = field(compare=False)
    index_type: str = field(compare=False)
    """The kind of the index's dtype."""

    @property
    def ndim(self) -> int:
        return 2 if self.cls.__name__ == "DataFrame" else 1

    def source_of(self, label: Any) -> str:
        return self.name if label is None else f"{self.name}[{label!r}]"


def _adopt_table(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    pandas = sys.modules.get("pandas")
    if not pandas or type(sample) not in (pandas.DataFrame, pandas.Series):
        return None
    table, labels = outside(s, name, label), list(sample.columns) if sample.ndim == 2 else [None]
    if len(set(labels)) < len(labels) or not all(type(each) in (str, int, type(None)) for each in labels):
        s.refuse(f"the columns of `{label}` are not labelled by distinct strings or integers")
    s.prologue.ask(f"table_layout({name})", f"`{label}` has other columns")
    index_type = s.prologue.ask(f"{name}.index.dtype.kind", f"`{label}` has another kind of index")
    return Table(**vars(table), labels=labels, index_type=index_type)


ADOPTERS.append(_adopt_table)


@dataclass
class TableUse:
    """What the region has done with one table so far. The keys are the labels of columns."""

    length: Expr | None = None
    columns: dict[Any, "Stored"] = field(default_factory=dict)
    write_times: dict[Any, NdArray] = field(default_factory=dict)
    passed_along: dict[Any, bool] = field(default_factory=dict)
    taken: set[Any] = field(default_factory=set)
    """Those of which a part is kept in a variable."""
    read_in_rows: set[Any] = field(default_factory=set)
    has_replaced_column: bool = False


class TableUses(dict[Table, TableUse]):
    pass


def use_of(s: Builder, table: Table) -> TableUse:
    return s.notes(TableUses).setdefault(table, TableUse())


def length_of(s: Builder, table: Table) -> Expr:
    """Every use of a table starts here."""
    use, name = use_of(s, table), table.name
    if use.has_replaced_column:
        s.refuse("a table is used after a whole column of it is assigned", fatal=True)
    if use.length is None:
        note_container(s, name)
        use.length = index_of(s, adopt(s, f"len({name})", f"{name}_length"))
        s.assume(make.at_most(0, use.length))
        s.finishers.append(partial(_finish, s, table))
    return use.length


@dataclass(frozen=True)
class Stored:
    """A column's numbers, or the codes of its `words`."""

    values: NdArray
    words: ChoiceForm | None = None

    def read(self, s: Builder, position: Expr) -> Value:
        value = s.bind(self.values.at((position,)))
        return self.words.value(iter([value])) if self.words else number(value)


def added_columns(s: Builder, table: Table) -> dict[Any, ChoiceForm | None]:
    """The columns that the region creates, each with its words if it holds strings."""
    return dict(s.demands.get(("added columns", table.name), {}))


def _zeros(s: Builder, table: Table, stem: str, of: Scalar) -> NdArray:
    """Not through `bind`, which would take two arrays of zeros for one."""
    name = unused_name(f"{table.name}_{stem}", s.prologue.taken)
    s.prologue.run(f"{name} = np.zeros(len({table.name}), np.{of.name})")
    return whole(s.prologue.input(name, name, Array(of, 1), private=True))


def column_of(s: Builder, table: Table, label: Any) -> Stored:
    length, known = length_of(s, table), use_of(s, table).columns
    if label not in known:
        known[label] = _load_column(s, table, label)
    stored: Stored = known[label]
    return replace(stored, values=whole(stored.values.base, (length,)))


def _load_column(s: Builder, table: Table, label: Any) -> Stored:
    if label in (added := added_columns(s, table)):
        # With no other row to hold NaN, a new column would take the type of its one value.
        s.prologue.require(f"len({table.name}) > 1", "a column is added to a table of one row")
        return Stored(_zeros(s, table, str(label), INT if added[label] else FLOAT), added[label])
    if label not in table.labels:
        s.give_up(f"there is no column {label!r}")
    source, stem = table.source_of(label), f"{table.name}_{label or 'values'}"
    sample = s.prologue.example(source)
    if isinstance(sample.dtype, np.dtype) and sample.dtype.name in SCALAR_NAMES:
        of = Array(Scalar(sample.dtype.name), 1)
        return Stored(whole(s.prologue.input(f"np.array({source})", stem, of, private=True)))
    present = sample.unique().tolist() if str(sample.dtype) in ("str", "string", "object", "category") else []
    if not 0 < len(present) <= VOCABULARY_LIMIT or set(map(type, present)) != {str}:
        s.refuse(f"column {label!r} holds neither plain numbers nor a few different strings")
    words = s.demands.get(("words", (table.name, label))) or ChoiceForm(tuple(map(Static, sorted(present))))
    codes = {s.static(word, "a string"): code for code, word in enumerate(words.options)}
    return Stored(
        whole(s.prologue.input(f"code_column({source}.tolist(), {codes!r})", stem, Array(INT, 1), True)), words
    )


def _write_times(s: Builder, table: Table, label: Any) -> NdArray:
    """When each row was first written, by a clock that counts those writes, or 0."""
    times = use_of(s, table).write_times
    if label not in times:
        times[label] = _zeros(s, table, f"{label}_written", INT)
    return times[label]


def _is_passed_along(s: Builder, table: Table, label: Any) -> bool:
    length_of(s, table)
    known = use_of(s, table).passed_along
    if label not in known:
        column = s.prologue.example(table.source_of(label))
        many_names = str(column.dtype) == "str" and (column.hasnans or column.nunique() > VOCABULARY_LIMIT)
        known[label] = bool(column.dtype.kind == "M" or many_names)
    return known[label]


def read_cell(s: Builder, table: Table, label: Any, position: Expr) -> Value:
    if label in table.labels and _is_passed_along(s, table, label):
        note_copy(s, table, label)
        return Label(table, s.prologue.bind(table.source_of(label), f"{table.name}_{label}_column"), position)
    stored = column_of(s, table, label)
    if label not in table.labels:
        s.check(make.below(0, s.bind(_write_times(s, table, label).at((position,)))), "a new cell is read too early")
    return stored.read(s, position)


def _words_in(value: Value) -> ChoiceForm | None:
    options = value.options if isinstance(value, Choice) else (value,)
    return ChoiceForm(options) if all(isinstance(o, Static) and type(o.value) is str for o in options) else None


def write_cell(s: Builder, table: Table, label: Any, position: Expr, value: Value) -> None:
    length_of(s, table)
    words, added = _words_in(value), added_columns(s, table)
    if label not in table.labels and label not in added:
        s.demands["added columns", table.name] = added | {label: words}
        raise Restart
    stored = column_of(s, table, label)
    if (
        stored.words
        and words
        and (label in added or str(s.prologue.example(table.source_of(label)).dtype) != "category")
    ):
        if (both := stored.words.union(s, words)) != stored.words:
            if label in added:
                s.demands["added columns", table.name] = added | {label: both}
            else:
                s.demands["words", (table.name, label)] = both
            raise Restart
        [leaf] = stored.words.leaves(s, value)
    else:
        leaf = _as_cell(s, value, None if stored.words else stored.values.scalar, label)
    s.emit(Store(stored.values.base, (position,), leaf))
    times, time = _write_times(s, table, label).base, make.ONE
    if len(added) > 1 and label in added:
        clock = _write_times(s, table, ()).base
        s.emit(Store(clock, (make.ZERO,), tick := s.bind(plus(Load(clock, (make.ZERO,)), 1))))
        time = make.select(make.equal(Load(times, (position,)), 0), tick, Load(times, (position,)))
    s.emit(Store(times, (position,), time))


def _as_cell(s: Builder, value: Value, of: Scalar | None, label: Any) -> Expr:
    """pandas raises on a value that the column's type would not hold exactly."""
    found = as_number(value)
    scalars = {kind.scalar for kind in found.kinds} if found else {None}
    if not found or not (scalars == {of} == {BOOL} or (of in (FLOAT, INT) and scalars <= {FLOAT, INT})):
        s.refuse(f"{value.describe()} of another type is stored in column {label!r}")
    if of == INT and found.expr.type == FLOAT:
        s.check(make.equal(make.apply("floor", found.expr), found.expr), "a fraction is stored in a column of integers")
    assert of
    return widened(found.expr, of) if of == FLOAT else stored_as(s, found, of)


def note_copy(s: Builder, table: Table, label: Any) -> None:
    """pandas copies on write, so something that was taken from this column would not see a later store."""
    use_of(s, table).taken.add(label)


def _finish(s: Builder, table: Table, results: Results) -> None:
    use = use_of(s, table)
    columns = use.columns
    times = {label: array.base for label, array in use.write_times.items() if label != ()}
    changed = written_inputs((*s.preamble, *s.block), s.prologue.inputs)
    for label in times.keys() & use.taken:
        s.refuse(f"column {label!r} is kept in a variable, and also written")
    for label in times.keys() & use.read_in_rows:
        if ("rewritten", (table.name, label)) not in s.demands:
            s.demand(("rewritten", (table.name, label)), otherwise="")
    arrays = [var for var in s.prologue.inputs if isinstance(var.type, Array) and var.name not in s.prologue.private]
    for label, stored in columns.items():
        if stored.values.base in changed and label not in times:
            s.refuse(f"column {label!r} is written through a read-only array")
        if label in table.labels and (others := [var.name for var in arrays if label in times or var in changed]):
            s.prologue.require(
                f"lies_apart({table.source_of(label)}, {', '.join(others)})", "a column overlaps an array"
            )
    if times:
        s.prologue.run("needs_copy_on_write()")
        parts = []
        for label, written in times.items():
            words = (form := columns[label].words) and [s.static(word, "a string") for word in form.options]
            parts.append(f"({label!r}, {columns[label].values.base.name}, {words!r}, {written.name})")
        results.commits.append(f"store_columns({table.name}, {', '.join(parts)})")


@dataclass(frozen=True)
class Label(Value):
    """A time or a name in the index, or in a column, which kernels only pass along. `part` is Python for which."""

    table: Table
    part: str
    position: Expr

    def describe(self) -> str:
        return "a label or a time"

    def form(self) -> Form:
        return LabelForm(self.table, self.part)


@dataclass(frozen=True)
class LabelForm(Form):
    table: Table
    part: str

    def types(self) -> list[Type]:
        return [INT]

    def leaves(self, s: Builder, value: Label) -> list[Expr]:
        return [value.position]

    def value(self, leaves: Iterator[Expr]) -> Value:
        return Label(self.table, self.part, next(leaves))

    def source(self, leaves: Iterator[str]) -> str | None:
        is_column = self.part != f"{self.table.name}.index"
        if is_column or self.table.index_type in "MO":
            return f"{self.part}{'.array' * is_column}[{next(leaves)}]"
        return None

    def union(self, s: Builder, other: Form) -> Form | None:
        return self if self == other else None


def index_kind_of(s: Builder, table: Table) -> str:
    return str(s.prologue.ask(f"index_kind({table.name}.index)", f"`{table.name}` has another kind of index"))


def integer_in(s: Builder, source: str, position: Expr) -> Value:
    values = s.prologue.input(f"np.array({source}, np.int64)", source, Array(INT, 1), private=True)
    return integer(s.bind(Load(values, (position,))))


def label_at(s: Builder, table: Table, position: Expr) -> Value:
    """As iterating over the index gives it."""
    kind = index_kind_of(s, table)
    if kind in ("range", "integers"):
        return integer_in(s, f"{table.name}.index", position)
    return integer(position) if kind == "positions" else Label(table, f"{table.name}.index", position)


def position_of(s: Builder, table: Table, label: Value) -> Expr:
    """Of the one row with this label."""
    length, kind, name = length_of(s, table), index_kind_of(s, table), table.name
    s.prologue.require(f"{name}.index.is_unique", f"rows of `{name}` share a label")
    if isinstance(label, Label) and label.part == f"{label.table.name}.index":
        if label.table != table:
            s.prologue.require(f"{name}.index.equals({label.table.name}.index)", "two tables have different rows")
        return label.position
    found = as_number(label)
    if not found or kind in ("times", "labels") or not all(each.scalar.is_integer for each in found.kinds):
        s.refuse(f"a row is looked up by {label.describe()}")
    position = index_of(s, label)
    if kind != "positions":
        index = s.prologue.input(f"key_index({name}.index.tolist(), 0)", f"{name}_rows", Array(INT, 2), private=True)
        position = s.bind(Call(Support("key_position")(X, (Y,)), (index, position), fails=False, of=INT))
    s.require(make.every([make.at_most(0, position), make.below(position, length)]), "no row has this label")
    return position
