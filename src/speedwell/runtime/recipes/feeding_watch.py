"""Tells whether the data behind stored items is what it was.

An array can be changed through any view of it without a trace, so its contents are compared. An immutable object need
only be the same one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .memo import private_copy
from .purity import Fingerprint, block_layout, family_of

RowWatch = Callable[[Any, np.ndarray], bool]
"""Takes the data as it is now, and the rows that matter."""


def taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`take` is the quicker, but starts by copying an array that is not in C order."""
    return array.take(rows, axis=0) if array.flags.c_contiguous else np.ascontiguousarray(array[rows])


def _are_atoms(items: Any) -> bool:
    examples = dict(zip(map(type, items), items, strict=True))
    return all(family_of(example) == "atom" for example in examples.values())


def _members(value: Any) -> Any:
    return [*value, *value.values()] if type(value) is dict else value if type(value) in (list, tuple) else [value]


def watch_whole(value: Any) -> Callable[[Any], bool]:
    saved, kind, members = Fingerprint(value), type(value), list(_members(value))
    is_flat = _are_atoms(members)

    def is_same(live: Any) -> bool:
        if is_flat and type(live) is kind and len(now := _members(live)) == len(members):
            if all(map(operator.is_, now, members)):
                return True
        return Fingerprint(live).matches(saved)

    return is_same


def watch_rows(source: Any) -> RowWatch:
    family = family_of(source)
    return _watch_array(source) if family == "array" else (_watch_table if family == "table" else _watch_list)(source)


def _same_rows(live: np.ndarray, saved: np.ndarray, rows: np.ndarray) -> bool:
    """The bytes of an array of objects are their addresses."""
    is_alike = live.dtype == saved.dtype and live.shape == saved.shape
    return is_alike and taken(live, rows).tobytes() == saved.take(rows, axis=0).tobytes()


def _watch_array(source: Any) -> RowWatch:
    kind = type(source)
    as_array = np.asarray if kind is np.ndarray else kind.numpy
    saved = as_array(source).copy()
    return lambda live, rows: type(live) is kind and _same_rows(as_array(live), saved, rows)


def _watch_list(source: Any) -> RowWatch:
    saved, is_flat = private_copy(source), _are_atoms(source)

    def is_same(live: Any, rows: np.ndarray) -> bool:
        if type(live) is not type(saved) or len(live) != len(saved):
            return False
        now, before = (list(map(each.__getitem__, rows.tolist())) for each in (live, saved))
        return (is_flat and all(map(operator.is_, now, before))) or Fingerprint(now).matches(Fingerprint(before))

    return is_same


def _watch_block(block: Any) -> RowWatch:
    """For one of the arrays inside a pandas table, whose last axis is that of the rows."""
    kind, cells = type(block), np.asarray(block)
    is_view = np.may_share_memory(cells, np.asarray(block))  # and so `asarray` converts nothing
    if is_view and (not cells.dtype.hasobject or _are_atoms(cells.ravel())):
        saved = cells.T.copy()
        return lambda live, rows: type(live) is kind and _same_rows(np.asarray(live).T, saved, rows)
    copy = private_copy(block)

    def described(array: Any, rows: np.ndarray) -> Fingerprint:
        return Fingerprint(np.asarray(array[:, rows] if array.ndim == 2 else array[rows]))

    return lambda live, rows: described(live, rows).matches(described(copy, rows))


def _watch_table(table: Any) -> RowWatch:
    layout, labels = block_layout(table), list(table.axes)
    watches = [_watch_block(block.values) for block in table._mgr.blocks]

    def is_same(live: Any, rows: np.ndarray) -> bool:
        return (
            block_layout(live) == layout
            and all(new is old or new.is_(old) for new, old in zip(live.axes, labels, strict=True))
            and all(watch(block.values, rows) for watch, block in zip(watches, live._mgr.blocks, strict=True))
        )

    return is_same
