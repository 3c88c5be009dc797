"""Stand-ins for a DataFrame and its rows, which answer the usual look-ups without building a Series each time.

They serve only while a pure dataset is read once from end to end. Whatever they do not know goes to pandas.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .purity import family_of


def is_position(key: object) -> bool:
    return type(key) in (int, np.int64)


class StandIn:
    """Passes everything on to the pandas object that `_real()` gives."""

    _real: Callable[[], Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __len__(self) -> int:
        return len(self._real())

    def __iter__(self) -> Any:
        return iter(self._real())

    def _unlike(self, *_: object) -> Any:
        raise TypeError("only pandas itself can answer that")

    # Python has defaults for these, which would give another answer than pandas, and no error.
    __eq__ = __ne__ = __bool__ = __repr__ = _unlike


class Indexer:
    def __init__(self, look_up: Callable[[Any], Any]) -> None:
        self.look_up = look_up

    def __getitem__(self, key: Any) -> Any:
        return self.look_up(key)


class RowLabels:
    """Some columns of a frame, and what pandas selects from them for each key, found once on a Series of positions."""

    def __init__(self, positions: Any) -> None:
        self.positions = positions
        self.known: dict[object, tuple[Any, RowLabels | None]] = {}

    def select(self, key: object, choose: Callable[[Any], Any]) -> tuple[Any, "RowLabels | None"]:
        if key not in self.known:
            chosen = choose(self.positions)
            if np.ndim(chosen):
                self.known[key] = chosen.to_numpy(), RowLabels(type(chosen)(range(len(chosen)), chosen.index))
            else:
                self.known[key] = int(chosen), None
        return self.known[key]


def selection_key(key: Any) -> object:
    if type(key) is slice:
        return slice, key.start, key.stop, key.step
    return (list, *map(selection_key, key)) if type(key) is list else (type(key), key)


class QuickRow(StandIn):
    def __init__(self, values: np.ndarray, labels: RowLabels, real: Callable[[], Any]) -> None:
        self.values, self._labels, self._real = values, labels, real

    def _select(self, key: object, choose: Callable[[Any], Any]) -> Any:
        where, labels = self._labels.select(key, choose)
        picked = self.values[where]
        return picked if labels is None else QuickRow(picked, labels, lambda: choose(self._real()))

    def __getitem__(self, key: Any) -> Any:
        return self._select(selection_key(key), operator.itemgetter(key))

    def __getattr__(self, name: str) -> Any:
        positions = self._labels.positions
        if name in ("iloc", "loc"):
            return Indexer(lambda key: self._select((name, selection_key(key)), lambda row: getattr(row, name)[key]))
        if not hasattr(type(positions), name) and name in positions.index:
            return self[name]
        return getattr(self._real(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def drop(self, labels: Any) -> Any:
        return self._select(("drop", selection_key(labels)), lambda row: row.drop(labels))

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype).kind != "f":
            return self._real().astype(dtype)
        return QuickRow(self.values.astype(dtype), self._labels, lambda: self._real().astype(dtype))

    def tolist(self) -> Any:
        return self.values.tolist()

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> np.ndarray:
        return np.array(self.values, dtype)


class QuickTable(StandIn):
    """For a DataFrame or a Series."""

    def __init__(self, table: Any) -> None:
        self._real = lambda: table
        self._known: dict[object, Any] = {}
        self.iloc, self.loc = Indexer(self._by_position), Indexer(self._by_label)

    def _once(self, key: object, make: Callable[[Any], Any]) -> Any:
        if key not in self._known:
            made = make(self._real())
            self._known[key] = QuickTable(made) if family_of(made) == "table" else made
        return self._known[key]

    def __getattr__(self, name: str) -> Any:
        return self._once(name, operator.attrgetter(name))

    def __getitem__(self, key: Any) -> Any:
        if self._real().ndim == 1:
            return self._real()[key]
        return self._once(selection_key(key), operator.itemgetter(key))

    def _by_position(self, key: Any) -> Any:
        table = self._real()
        if is_position(key):
            return self._row(key) if table.ndim == 2 else self._once("the cells", lambda _: table.array)[key]
        if type(key) is not tuple or len(key) != 2 or not is_position(key[0]):
            return table.iloc[key]
        if is_position(key[1]):  # a cell keeps its column's type, whereas a row is converted to a common one
            return self._once(("column", key[1]), lambda _: table.iloc[:, key[1]]).iloc[key[0]]
        return self._row(key[0]).iloc[key[1]]

    def _by_label(self, key: Any) -> Any:
        table = self._real()
        label, *columns = key if type(key) is tuple else (key,)
        if not (is_position(label) and table.index.nlevels == 1 and table.index.is_unique and len(columns) < 2):
            return table.loc[key]
        position = table.index.get_loc(label)
        if not columns:
            return self.iloc[position]
        return self[columns[0]].iloc[position] if type(columns[0]) is str else self.iloc[position].loc[columns[0]]

    def _row(self, position: int) -> Any:
        table = self._real()
        rows, labels = self._once("the rows", rows_of_frame)
        if rows is None:
            return table.iloc[position]
        return QuickRow(rows[position].copy(), labels, lambda: table.iloc[position])


def rows_of_frame(frame: Any) -> tuple[np.ndarray | None, RowLabels]:
    first = frame.iloc[0]
    labels = RowLabels(type(first)(range(len(first)), first.index))
    if not isinstance(first.dtype, np.dtype) or first.dtype.kind not in "Obiuf":
        return None, labels
    rows = np.empty(frame.shape, first.dtype)
    for number in range(frame.shape[1]):
        column = frame.iloc[:, number]
        if rows.dtype != object:
            rows[:, number] = column.to_numpy()
        else:  # cell by cell, which keeps NumPy's scalars as they are
            cells = (
                column.to_numpy() if column.dtype.kind in "biuf" and column.dtype in np.sctypeDict.values() else None
            )
            rows[:, number] = np.fromiter(column.array if cells is None else cells, object)
    return rows, labels
