"""Collated columns from which a batch is one indexing operation."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from ..guards.failures import Fallback, pass_on_interruption
from .feeding_columns import collated_at_once
from .feeding_frames import QuickTable
from .feeding_watch import taken, watch_rows, watch_whole
from .memo import private_copy
from .purity import Fingerprint, family_of, library_modes

FEEDING_BYTES = 2**30
"""The most that is kept of one dataset's items, and of the data behind them."""
_SMALL_ITEM = 2**14
"""With more bytes than this, an item takes longer to compute than to ask for."""


class DatasetReads(NamedTuple):
    """All that `dataset[index]` and the collating of its items depend on."""

    whole: tuple[Any, ...]
    by_row: tuple[Any, ...]
    """Data of which only the row at the index is read."""
    layout: Any = None
    """If an item is nothing but such rows: lists and dicts of positions in `by_row`, with -1 for the index itself."""
    computes_with_index: bool = False
    """If so, a NumPy integer or a tensor as the index could give another result than Python's integer."""


def looked_up(layout: Any, sources: Sequence[Any], rows: np.ndarray, positions: torch.Tensor) -> Any:
    """What `default_collate` makes of these rows of the sources."""
    if type(layout) is int and layout >= 0:
        source = sources[layout]
        return (
            torch.from_numpy(taken(source, rows)) if type(source) is np.ndarray else source.index_select(0, positions)
        )
    if type(layout) is list:
        return [looked_up(part, sources, rows, positions) for part in layout]
    if type(layout) is dict:
        return {key: looked_up(part, sources, rows, positions) for key, part in layout.items()}
    return positions.clone()


def stacks_plainly(source: Any) -> bool:
    """`torch.stack` keeps images channels-last, and records gradients, in ways that indexing does not."""
    if type(source) is np.ndarray:
        forward = min(source.strides) >= 0
        return source.dtype.kind in "biufc" and forward and (source.ndim < 4 or source.flags.c_contiguous)
    is_dense = type(source) is torch.Tensor and source.layout is torch.strided and not source.requires_grad
    return is_dense and (source.ndim < 4 or source.is_contiguous())


def item_form(item: Any) -> object:
    """Items of one form collate alike, whichever of them comes first in a batch."""
    kind = type(item)
    if kind is torch.Tensor or kind is np.ndarray:
        return kind, item.dtype, item.shape
    if kind is dict:
        return kind, *item, *map(item_form, item.values())
    return (kind, *map(item_form, item)) if kind in (tuple, list) else kind


def rows_of_collated(item: Any, collated: Any, positions: torch.Tensor) -> Any:
    """Some rows of what `default_collate` made of many items like `item`."""
    if type(item) is str:
        return type(collated)([collated[at] for at in positions.tolist()])
    if type(item) is dict:
        return {key: rows_of_collated(item[key], collated[key], positions) for key in item}
    if type(item) in (tuple, list):
        return [rows_of_collated(part, column, positions) for part, column in zip(item, collated, strict=True)]
    return collated.index_select(0, positions)


def bytes_held(value: Any) -> int:
    if family_of(value) == "table":
        return sum(block.values.nbytes for block in value._mgr.blocks)
    if isinstance(value, list | tuple | dict):
        return sum(map(bytes_held, value.values() if isinstance(value, dict) else value))
    return int(getattr(value, "nbytes", 32))


def items_of(dataset: Any, rows: list[int]) -> list[Any]:
    """With stand-ins for the pandas tables that it holds, provided that a sample of the items comes out the same."""
    held = getattr(dataset, "__dict__", {})
    if tables := {name: QuickTable(value) for name, value in held.items() if family_of(value) == "table"}:
        try:
            twin = object.__new__(type(dataset))
            vars(twin).update(held | tables)
            items = [twin[row] for row in rows]
            sample = range(0, len(rows), len(rows) // 4 + 1)
            same = all(Fingerprint(items[at]).matches(Fingerprint(dataset[rows[at]])) for at in sample)
            if same and len(set(map(item_form, items))) == 1:
                return items
        except Exception as error:  # they met something that only pandas can do
            pass_on_interruption(error)
    return [dataset[row] for row in rows]


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(rows))


class StoredItems:
    """The items at `rows` of a pure dataset, computed once."""

    def __init__(self, dataset: Any, rows: np.ndarray, reads: DatasetReads, collate: Any, guard: object) -> None:
        self.rows = distinct_rows(rows)
        first = dataset[int(self.rows[0])]
        if len(self.rows) * bytes_held(first) + bytes_held(reads[:2]) > FEEDING_BYTES:
            raise Fallback("the dataset is too large to keep")
        self.slots = np.full(self.rows[-1] + 1, len(self.rows))
        self.slots[self.rows] = np.arange(len(self.rows))
        self.collate, self.guard, self.modes = collate, guard, library_modes()
        self.whole, self.by_row = list(map(watch_whole, reads.whole)), list(map(watch_rows, reads.by_row))
        self.collated: Any = None
        if collate is default_collate and bytes_held(first) < _SMALL_ITEM:
            self._compute_all(dataset, first)
        if self.collated is None:
            self._ask_for_all(dataset)

    def _compute_all(self, dataset: Any, first: Any) -> None:
        """Provided that a sample of the items comes out the same."""
        try:
            collated = collated_at_once(dataset, self.rows.tolist())
            some = np.arange(0, len(self.rows), len(self.rows) // 3 + 1)
            self._keep(collated, [first, *(dataset[row] for row in self.rows[some[1:]].tolist())], some)
        except Exception as error:
            pass_on_interruption(error)

    def _ask_for_all(self, dataset: Any) -> None:
        items = items_of(dataset, self.rows.tolist())
        if self.collate is default_collate and len(set(map(item_form, items))) == 1:
            self._keep(default_collate(items), items[:2], np.arange(len(items[:2])))
        if self.collated is None:
            self.items = private_copy(items)
            Fingerprint(self.items)  # raises unless they are plain data

    def _keep(self, collated: Any, items: list[Any], slots: np.ndarray) -> None:
        """Unless a batch of these items would differ from it, if only in its layout."""
        found = rows_of_collated(items[0], collated, torch.from_numpy(slots))
        if Fingerprint(found).matches(Fingerprint(default_collate(items))):
            self.collated, self.items = collated, [copy.deepcopy(items[0])]

    def is_current(self, reads: DatasetReads, rows: np.ndarray) -> bool:
        return (
            library_modes() == self.modes
            and all(watch(live) for watch, live in zip(self.whole, reads.whole, strict=True))
            and all(watch(live, rows) for watch, live in zip(self.by_row, reads.by_row, strict=True))
        )

    def batch(self, rows: np.ndarray) -> Any:
        """A row that is not stored has a slot out of range, and so raises."""
        slots = self.slots[rows]
        if self.collated is None:
            return self.collate([self.items[slot] for slot in slots.tolist()])
        return rows_of_collated(self.items[0], self.collated, torch.from_numpy(slots))
