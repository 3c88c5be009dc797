"""Collated columns from which a batch is one indexing operation, and the watch on the data that they came from."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from ..guards.failures import Fallback, pass_on_interruption
from .feeding_frames import QuickTable
from .memo import private_copy
from .purity import Fingerprint, block_layout, family_of, library_modes

FEEDING_BYTES = 2**30
"""The most that is kept of one dataset's items, and of the data behind them."""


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
    if type(layout) is list:
        return [looked_up(part, sources, rows, positions) for part in layout]
    if type(layout) is dict:
        return {key: looked_up(part, sources, rows, positions) for key, part in layout.items()}
    source = sources[layout] if layout >= 0 else None
    if source is None:
        return positions.clone()
    if type(source) is np.ndarray:
        return torch.from_numpy(source.take(rows, axis=0))
    return source.index_select(0, positions)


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


class TableBlocks(NamedTuple):
    """The arrays inside a pandas table, whose last axis is that of the rows."""

    layout: tuple[object, ...]
    arrays: list[Any]

    @staticmethod
    def of(table: Any) -> "TableBlocks":
        return TableBlocks(block_layout(table), [block.values for block in table._mgr.blocks])


def snapshot_of(source: Any) -> Any:
    if family_of(source) != "table":
        return private_copy(source)
    layout, arrays = TableBlocks.of(source)
    return TableBlocks(layout, [array.copy() for array in arrays])


def rows_described(source: Any, rows: np.ndarray) -> list[Any]:
    family = family_of(source)
    if family == "array":
        array = source if type(source) is np.ndarray else source.numpy()
        return [type(source), array.dtype, array.shape, array[rows].tobytes()]
    if family == "table" or type(source) is TableBlocks:
        layout, blocks = TableBlocks.of(source) if family == "table" else source
        found = Fingerprint([np.asarray(block[:, rows] if block.ndim == 2 else block[rows]) for block in blocks])
        return [layout, found.key, found.blobs]
    found = Fingerprint([source[row] for row in rows.tolist()])
    return [type(source), len(source), found.key, found.blobs]


def bytes_held(value: Any) -> int:
    if family_of(value) == "table":
        return int(np.sum(value.memory_usage()))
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


class StoredItems:
    """The items at `rows` of a pure dataset, computed once."""

    def __init__(self, dataset: Any, rows: np.ndarray, reads: DatasetReads, collate: Any, guard: object) -> None:
        self.rows = np.unique(rows)
        first = dataset[int(self.rows[0])]
        if self.rows[0] < 0 or len(self.rows) * bytes_held(first) + bytes_held(reads[:2]) > FEEDING_BYTES:
            raise Fallback("the dataset is too large to keep")
        self.slots = np.full(self.rows[-1] + 1, len(self.rows))
        self.slots[self.rows] = np.arange(len(self.rows))
        self.collate, self.guard, self.modes = collate, guard, library_modes()
        self.whole = Fingerprint(reads.whole)
        self.by_row = list(map(snapshot_of, reads.by_row))
        self.labels = self._labels(reads)
        self.items = items_of(dataset, self.rows.tolist())
        self.collated = None
        if collate is default_collate and len(set(map(item_form, self.items))) == 1:
            self._collate_all()
        if self.collated is None:
            self.items = private_copy(self.items)
            Fingerprint(self.items)  # raises unless they are plain data

    def _collate_all(self) -> None:
        """Unless the result is laid out otherwise than a small batch would be."""
        collated = default_collate(self.items)
        some = torch.arange(min(2, len(self.items)))
        expected = Fingerprint(default_collate(self.items[:2]))
        if Fingerprint(rows_of_collated(self.items[0], collated, some)).matches(expected):
            self.collated, self.items = collated, [copy.deepcopy(self.items[0])]

    @staticmethod
    def _labels(reads: DatasetReads) -> list[Any]:
        return [axis for source in reads.by_row if family_of(source) == "table" for axis in source.axes]

    def is_current(self, reads: DatasetReads, rows: np.ndarray) -> bool:
        """Compares contents, because an array can be changed through any view of it without a trace."""
        return (
            all(new.is_(old) for new, old in zip(self._labels(reads), self.labels, strict=True))
            and library_modes() == self.modes
            and (not reads.whole or Fingerprint(reads.whole).matches(self.whole))
            and all(
                rows_described(live, rows) == rows_described(saved, rows)
                for live, saved in zip(reads.by_row, self.by_row, strict=True)
            )
        )

    def batch(self, rows: np.ndarray) -> Any:
        """A row that is not stored has a slot out of range, and so raises."""
        slots = self.slots[rows]
        if self.collated is None:
            return self.collate([self.items[slot] for slot in slots.tolist()])
        return rows_of_collated(self.items[0], self.collated, torch.from_numpy(slots))
