"""A DataLoader that keeps its sampler and its draws from the random stream, and replaces only fetch and collate."""

import collections
import contextlib
import copyreg
import functools
import itertools
import multiprocessing
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from ..guards.failures import Fallback, pass_on_interruption, require
from ..guards.stamps import warn_once
from .feeding_samplers import RowNumbers, batches_of_rows, first_rows, is_usual_sampler
from .feeding_tables import (
    FEEDING_BYTES,
    DatasetReads,
    StoredItems,
    bytes_held,
    distinct_rows,
    looked_up,
    stacks_plainly,
)
from .memo import private_copy

Fetch = Callable[[Sequence[Any]], Any]
DatasetGuard = functools.partial[DatasetReads]
"""Takes a loader and the dataset under its subsets. Raises unless they are as they were when shown to be pure."""

_STORED_ITEMS: dict[int, list[Any]] = {}


def under_subsets(dataset: Any) -> Any:
    """The dataset that holds the items."""
    while type(dataset) is torch.utils.data.Subset:
        dataset = dataset.dataset
    return dataset


def as_asked(indices: Any) -> Any:
    """As the sampler itself gives them."""
    return indices.tolist() if type(indices) is RowNumbers else indices


def rows_under_subsets(dataset: Any, indices: Any, only_ints: bool = False) -> np.ndarray:
    """Where these items are in the dataset that holds them."""
    while type(dataset) is torch.utils.data.Subset:
        chosen, indices = dataset.indices, as_asked(indices)
        if isinstance(chosen, np.ndarray | torch.Tensor) and not only_ints:
            # An item may hold its index, with that dtype.
            require(chosen.dtype is torch.int64 or chosen.dtype == np.int64, "the indices are not plain row numbers")
            indices = chosen[list(indices)].tolist()
        else:
            indices = [chosen[index] for index in indices]
        dataset = dataset.dataset
    if type(indices) is RowNumbers:
        return np.asarray(indices)
    if only_ints and not {int}.issuperset(map(type, indices)):
        raise Fallback("the indices are not Python's integers")
    rows = np.array(indices)
    if len(rows) and (rows.dtype != np.int64 or rows.ndim != 1 or rows.min() < 0):
        raise Fallback("the indices are not plain row numbers")
    return rows


def shelf_of(loader: Any) -> list[Any]:
    """Where a dataset's stored items wait, with the count of times that they went stale unused.

    It lasts as long as the dataset, since some programs make a new loader for each pass.
    """
    key = id(loader.dataset)
    if key not in _STORED_ITEMS:
        try:
            weakref.finalize(loader.dataset, _STORED_ITEMS.pop, key, None)
        except TypeError:  # a list has no weak references
            return vars(loader).setdefault("_shelf", [None, 0])  # type: ignore[no-any-return]
        _STORED_ITEMS[key] = [None, 0]
    return _STORED_ITEMS[key]


def stored_items(loader: Any, reads: DatasetReads, guard: DatasetGuard) -> StoredItems:
    rows = rows_under_subsets(loader.dataset, first_rows(len(loader.dataset)), reads.computes_with_index)
    shelf = shelf_of(loader)
    stored: StoredItems | None = shelf[0]
    if stored and stored.collate is loader.collate_fn and stored.guard is guard.func:
        with contextlib.suppress(ValueError, IndexError):
            if np.array_equal(distinct_rows(rows), stored.rows) and stored.is_current(reads, stored.rows):
                shelf[1] = 0
                return stored
    shelf[:] = None, shelf[1] + 1
    if shelf[1] > 3:
        raise Fallback("the dataset changes with every pass, or cannot be stored")
    stored = StoredItems(under_subsets(loader.dataset), rows, reads, loader.collate_fn, guard.func)
    shelf[0] = stored
    return stored


def live_fetch(loader: Any, guard: DatasetGuard, stored: StoredItems | None) -> Fetch:
    """Without workers a loader sees every change to its dataset at once, so each batch is checked afresh."""

    def fetch(indices: Sequence[Any]) -> Any:
        reads = guard(loader, under_subsets(loader.dataset))
        rows = rows_under_subsets(loader.dataset, indices, reads.computes_with_index)
        if not len(rows) or not (stored.is_current(reads, rows) if stored else all(map(stacks_plainly, reads.by_row))):
            raise Fallback("the dataset has changed")
        return stored.batch(rows) if stored else looked_up(reads.layout, reads.by_row, rows, torch.from_numpy(rows))

    return fetch


def frozen_fetch(loader: Any, reads: DatasetReads, stored: StoredItems | None) -> Fetch:
    """Workers hold a copy of the dataset, as it was when they started."""
    every_row = rows_under_subsets(loader.dataset, first_rows(len(loader.dataset)))
    if not stored and bytes_held(reads.by_row) > FEEDING_BYTES:
        raise Fallback("the dataset is too large to copy")
    sources = () if stored else private_copy(reads.by_row)

    def fetch(indices: Sequence[Any]) -> Any:
        rows = every_row[rows_under_subsets(None, indices, reads.computes_with_index)]
        return stored.batch(rows) if stored else looked_up(reads.layout, sources, rows, torch.from_numpy(rows))

    return fetch


def workers_share_memory(loader: Any, reads: DatasetReads) -> bool:
    """Tensors reach a worker that is not forked through shared memory, where it sees every later change."""
    context = loader.multiprocessing_context or multiprocessing
    method = context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method != "fork" or any(torch.is_tensor(each) and each.is_shared() for each in reads.whole + reads.by_row)


def quick_fetch(loader: Any, guard: DatasetGuard) -> Fetch:
    dataset = under_subsets(loader.dataset)
    if loader.batch_sampler is None or isinstance(dataset, IterableDataset) or hasattr(dataset, "__getitems__"):
        raise Fallback("the loader does not fetch item by item")
    if loader.timeout or not getattr(loader, "in_order", True):
        raise Fallback("the loader depends on the timing of its workers")
    reads = guard(loader, dataset)
    if loader.persistent_workers and workers_share_memory(loader, reads):
        raise Fallback("its workers would see some changes to the dataset, and not others")
    if reads.layout is not None and not all(map(stacks_plainly, reads.by_row)):
        raise Fallback("the rows do not stack plainly")
    with torch.inference_mode(False), torch.enable_grad():
        stored = stored_items(loader, reads, guard) if reads.layout is None else None
        return frozen_fetch(loader, reads, stored) if loader.num_workers else live_fetch(loader, guard, stored)


# It is private, as are the attributes that `QuickPass` takes from it. `passes_work` tries them before they are needed.
LOADER_PASS: Any = getattr(getattr(torch.utils.data, "dataloader", None), "_BaseDataLoaderIter", object)


class QuickPass(LOADER_PASS):  # type: ignore[misc]
    """One pass over a loader. The base class draws the seed for the workers, as it does for every pass."""

    def __init__(self, loader: Any, fetch: Fetch) -> None:
        super().__init__(loader)
        self._fetch = fetch
        self._ahead: collections.deque[Any] = collections.deque()
        if loader.num_workers:
            self._reset(loader, first_iter=True)
        else:
            self._choose_sampler()

    def _choose_sampler(self) -> None:
        if is_usual_sampler(self._index_sampler):
            self._sampler_iter = batches_of_rows(self._index_sampler)

    def _asked_ahead(self, count: int) -> list[Any]:
        """A sampler may fill one list again and again."""
        return [
            each if type(each) is RowNumbers else list(each) for each in itertools.islice(self._sampler_iter, count)
        ]

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Workers ask the sampler for some batches ahead, which decides when it draws its random numbers."""
        super()._reset(loader, first_iter)
        self._choose_sampler()
        self._ahead = collections.deque(self._asked_ahead(loader.prefetch_factor * loader.num_workers))

    def __next__(self) -> Any:
        if not self._num_workers:
            indices = next(self._sampler_iter)
        elif self._ahead:
            indices = self._ahead.popleft()
            self._ahead.extend(self._asked_ahead(1))
        else:
            raise StopIteration
        try:
            batch = self._fetch(indices)
        except Exception as error:  # the dataset itself gives the batch, or raises the error that is due
            pass_on_interruption(error)
            batch = None
        if batch is None:
            batch = self._collate_fn([self._dataset[index] for index in as_asked(indices)])
        self._num_yielded += 1
        return self.pinned(batch) if self._pin_memory else batch

    def pinned(self, batch: Any) -> Any:
        return torch.utils.data._utils.pin_memory.pin_memory(batch, self._pin_memory_device)


@functools.cache
def passes_work() -> bool:
    """Whether this PyTorch's private parts still do what `QuickPass` needs, on a loader with a generator of its own."""

    class Trial(DataLoader):  # type: ignore[misc]
        def _get_iterator(self) -> Any:
            return QuickPass(self, lambda indices: None)

        def __iter__(self) -> Any:
            if not hasattr(DataLoader, "_get_iterator"):  # PyTorch would start real workers
                raise NotImplementedError
            return super().__iter__()

    try:
        for workers in (0, 1):
            loader = Trial(
                range(5), 2, num_workers=workers, persistent_workers=bool(workers), generator=torch.Generator()
            )
            if [batch.tolist() for _ in range(2) for batch in loader] != [[0, 1], [2, 3], [4]] * 2:
                raise NotImplementedError
            iter(loader).pinned([])
    except Exception as error:
        pass_on_interruption(error)
        warn_once(f"PyTorch {torch.__version__} has changed its DataLoader, so the original code runs.")
        return False
    return True


class QuickLoader(DataLoader):  # type: ignore[misc]
    """Each pass for which no guard holds is an ordinary one, with the workers that were asked for."""

    guards: Sequence[DatasetGuard] = ()

    def _get_iterator(self) -> Any:
        for guard in self.guards:
            try:
                fetch = quick_fetch(self, guard)
            except Exception as error:
                pass_on_interruption(error)
                continue
            return QuickPass(self, fetch)
        return super()._get_iterator()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain DataLoader, which another process can load."""
        state = {name: value for name, value in vars(self).items() if name not in ("guards", "_shelf")}
        return copyreg._reconstructor, (DataLoader, object, None), state  # type: ignore[attr-defined]


def quick_loaders(module: dict[str, Any], *guards: Callable[..., DatasetReads]) -> Callable[..., Any]:
    """What to call in place of `DataLoader`."""

    def build(*arguments: Any, **options: Any) -> Any:
        if not passes_work():
            return DataLoader(*arguments, **options)
        loader = QuickLoader(*arguments, **options)
        loader.guards = [functools.partial(guard, module) for guard in guards]
        return loader

    return build
