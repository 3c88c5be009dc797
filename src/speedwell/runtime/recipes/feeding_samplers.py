"""The batches of PyTorch's two usual samplers as arrays, so that no index becomes a Python integer on its way."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler


class RowNumbers(np.ndarray):
    """Stands for a list of Python's integers, none of them negative."""


def first_rows(count: int) -> RowNumbers:
    return np.arange(count, dtype=np.int64).view(RowNumbers)


def is_usual_sampler(batches: Any) -> bool:
    if type(batches) is not BatchSampler or type(batches.sampler) not in (RandomSampler, SequentialSampler):
        return False
    methods = (BatchSampler.__iter__, type(batches.sampler).__iter__)
    return all(getattr(each, "__globals__", {}).get("__name__") == BatchSampler.__module__ for each in methods)


def batches_of_rows(batches: Any) -> Iterator[Any]:
    """For a usual sampler. Like that, it reads its settings at the first `next`."""
    sampler = batches.sampler
    is_shuffle = type(sampler) is RandomSampler and not sampler.replacement and _draws_alike()
    is_one_pass = type(sampler) is SequentialSampler or (is_shuffle and 0 < len(sampler.data_source) == len(sampler))
    yield from _cut_up(batches) if is_one_pass else batches


def _cut_up(batches: Any) -> Iterator[np.ndarray]:
    """Each draw from a generator happens in the same call of `next` as the sampler's."""
    sampler = batches.sampler
    count, is_shuffle = len(sampler.data_source), type(sampler) is RandomSampler
    if is_shuffle:
        is_private = (generator := sampler.generator) is None
        if is_private:
            generator = torch.Generator().manual_seed(int(torch.empty((), dtype=torch.int64).random_()))
    order = _shuffled_rows(count, generator) if is_shuffle else first_rows(count)
    start, size, drops_last = 0, batches.batch_size, batches.drop_last
    while True:
        if is_shuffle and start + size > count:
            # The sampler ends by making one more order, of which it uses some if the dataset has changed its length.
            is_shuffle, extra = False, len(sampler) % count
            if extra or not is_private:
                order = np.concatenate([order, _shuffled_rows(count, generator)[:extra]]).view(RowNumbers)
        if start + (size if drops_last else 1) > len(order):
            return
        yield (rows := order[start : start + size])
        start, size = start + len(rows), size if drops_last else batches.batch_size


def _shuffled_rows(count: int, generator: torch.Generator) -> RowNumbers:
    rows: RowNumbers = torch.randperm(count, generator=generator).cpu().numpy().view(RowNumbers)
    return rows


@functools.cache
def _draws_alike() -> bool:
    """Whether this PyTorch's sampler shuffles as `_cut_up` does, and leaves the generators in the same state."""

    def seen(batched: Any, size: int, generator: Any) -> list[Any]:
        watched = generator or torch.default_generator
        batches, start = BatchSampler(RandomSampler(range(12), generator=generator), size, False), watched.get_state()
        try:
            steps = [(list(batch), watched.get_state().numpy().tobytes()) for batch in batched(batches)]
            return [steps, watched.get_state().numpy().tobytes()]
        finally:
            watched.set_state(start)

    trials = [(4, None), (4, torch.Generator()), (5, torch.Generator())]
    return all(seen(iter, *trial) == seen(_cut_up, *trial) for trial in trials)
