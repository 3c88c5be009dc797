"""More of `itertools`, `functools`, `copy` and the builtins that take iterators, in plain Python."""

import copy
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from speedwell.ops.lists import LISTS
from speedwell.stage.builder import Builder
from speedwell.stage.functions import defined_as, inline_prelude
from speedwell.stage.rules import rule
from speedwell.stage.values import NdArray, Stream, Value


@defined_as(filter)
def _filter(test: Any, items: Any, /) -> Iterator[Any]:
    for item in items:
        if item if test is None else test(item):
            yield item


@defined_as(next, on=Stream)
def _next(items: Any, /, *default: Any) -> Any:
    for item in items:
        return item
    (otherwise,) = default
    return otherwise


@defined_as(itertools.chain)
def _chain(*sequences: Any) -> Iterator[Any]:
    for sequence in sequences:
        for item in sequence:  # noqa: UP028
            yield item


@defined_as(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@defined_as(itertools.pairwise)
def _pairwise(items: Any, /) -> Iterator[Any]:
    previous = None
    for item in items:
        assert item is not None
        if previous is not None:
            yield previous, item
        previous = item


@defined_as(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = operator.add, *, initial: Any = None) -> Iterator[Any]:
    total = initial
    if total is not None:
        yield total
    for item in iterable:
        total = item if total is None else func(total, item)
        assert total is not None
        yield total


@defined_as(functools.reduce)
def _reduce(function: Any, items: Any, /, *initial: Any) -> Any:
    assert len(initial) < 2
    total = initial[0] if initial else None
    assert total is not None or not initial
    for item in items:
        total = item if total is None else function(total, item)
        assert total is not None
    assert total is not None
    return total


@defined_as(np.ndindex)
def _each_index(*shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    assert all([extent >= 0 for extent in extents])
    return itertools.product(*[range(extent) for extent in extents])


@defined_as(np.ndenumerate, on=NdArray)
def _each_element(arr: Any) -> Iterator[Any]:
    for index in _each_index(arr.shape):
        yield index, arr[index]


@defined_as(copy.copy, copy.deepcopy, on=NdArray)
def _copy_of_array(x: Any) -> Any:
    return np.copy(x)


@defined_as(copy.copy, on=LISTS)
def _copy_of_list(x: Any) -> Any:
    return x.copy()


def _flat(array: Any) -> Iterator[Any]:
    for index in _each_index(array.shape):
        yield array[index]


@rule(".flat", on=NdArray)
def _elements(s: Builder, array: NdArray) -> Value:
    """Good for a loop only: indexing it is refused."""
    return inline_prelude(s, _flat, array)
