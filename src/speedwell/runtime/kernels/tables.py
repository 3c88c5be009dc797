"""Columns of pandas tables as arrays, and back. pandas is imported already wherever these run."""

import sys
from importlib import metadata
from typing import Any

import numpy as np

from ..guards.environment import release_of, requirement
from ..guards.failures import require
from ..guards.inputs import overlap_exactly


def table_layout(table: Any) -> str:
    """The labels and types of its columns."""
    if table.ndim == 1:
        return f"{type(table).__name__} {table.dtype}"
    return f"{type(table).__name__} {list(table.columns)!r} {' '.join(map(str, table.dtypes))}"


def index_kind(index: Any) -> str:
    if type(index).__name__ == "RangeIndex":
        return "positions" if (index.start, index.step) == (0, 1) else "range"
    return "integers" if index.dtype == np.int64 else "times" if index.dtype.kind == "M" else "labels"


def lies_apart(column: Any, *arrays: Any) -> bool:
    values = column.to_numpy()
    return not any(np.may_share_memory(values, array) and overlap_exactly(values, array) for array in arrays)


def store_columns(table: Any, *columns: Any) -> None:
    """Each is a label, the values, their words if they are codes, and when each row was written, or 0."""
    written = [column for column in columns if column[3].any()]
    for label, values, words, times in sorted(written, key=lambda column: column[3][column[3] > 0].min()):
        rows = times > 0
        chosen = np.array(words, object)[values[rows]] if words else values[rows]
        if table.ndim == 1:
            table.iloc[rows] = chosen
        elif label in table.columns:
            table.iloc[rows, table.columns.get_loc(label)] = chosen
        else:
            whole = np.full(len(table), np.nan, chosen.dtype)
            whole[rows] = chosen
            table[label] = sys.modules["pandas"].array(whole, "str") if words else whole


def computed_series(values: Any, table: Any, name: Any) -> Any:
    return sys.modules["pandas"].Series(values, index=table.index, name=name).__finalize__(table).rename(name)


def computed_table(columns: Any, table: Any, labels: Any) -> Any:
    return sys.modules["pandas"].DataFrame(np.array(columns).T, table.index, labels).__finalize__(table)


def microseconds_of(times: Any) -> Any:
    exact = times.as_unit("us")
    require(not times.hasnans and (exact == times).all(), "a time is missing, or finer than a microsecond")
    return np.array(exact.asi8)


@requirement
def needs_copy_on_write() -> str:
    version = metadata.version("pandas")
    return "" if release_of(version) >= (3,) else f"pandas {version} shares columns between tables"
