"""More of `itertools`, `functools`, `copy` and the builtins that take iterators, in plain Python."""

import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.python.lists import LISTS
from speedwell.compiler.ops.python.user_columns import Leaves, cells_of, may_repeat_an_object
from speedwell.compiler.ops.python.user_contents import Member, root_member
from speedwell.compiler.ops.python.user_lists import CONTAINERS
from speedwell.compiler.stage.builder import Builder, Unsupported
from speedwell.compiler.stage.forms import ListForm, NumberForm, TupleForm
from speedwell.compiler.stage.functions import defined_as, inline_prelude
from speedwell.compiler.stage.identity import lists_in
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import (
    Cell,
    GrowingList,
    NdArray,
    Number,
    Outside,
    Static,
    Stream,
    Tuple,
    Value,
    as_number,
)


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
        yield from sequence


@defined_as(itertools.chain.from_iterable)
def _flattened(sequences: Any, /) -> Iterator[Any]:
    for sequence in sequences:
        yield from sequence


@defined_as(itertools.islice, on=Stream)
def _first_few(items: Any, count: Any, /) -> Iterator[Any]:
    assert count > 0
    for taken, item in enumerate(items, 1):
        yield item
        if taken == count:
            return


@defined_as(itertools.combinations_with_replacement)
def _pairs_with_repeats(iterable: Any, r: Any) -> Iterator[Any]:
    assert r == 2
    items = list(iterable)
    for first in range(len(items)):
        for second in range(first, len(items)):
            yield items[first], items[second]


@defined_as(operator.itemgetter)
def _item_getter(key: Any, /) -> Any:
    return lambda items: items[key]


@defined_as(operator.attrgetter)
def _attribute_getter(name: Any, /) -> Any:
    return lambda owner: getattr(owner, name)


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


@defined_as(copy.copy, copy.deepcopy, on=Number)
def _copy_of_number(x: Any) -> Any:
    return _immutable(x)


@defined_as(copy.copy, on=(*LISTS, *CONTAINERS))
def _copy_of_list(x: Any) -> Any:
    return x if type(x) is tuple else _list(x).copy()


@defined_as(copy.deepcopy, on=(*LISTS, *CONTAINERS))
def _copy_of_rows(x: Any) -> Any:
    """A copy keeps a row that stands twice as one object, so this is only for rows that are all different objects."""
    if type(x) is tuple:
        return _immutable(x)
    assert _rows_are_distinct(_list(x))
    return [_copy_of_row(item) for item in x]


def _copy_of_row(row: Any) -> Any:
    if np.isscalar(row):
        return row
    if isinstance(row, np.ndarray):
        return np.copy(row)
    return [_immutable(cell) for cell in row] if isinstance(row, list) else _immutable(row)


def _list(items: Any) -> Any:
    assert type(items) is list
    return items


def _immutable(item: Any) -> Any:
    assert np.isscalar(item) or (type(item) is tuple and all(np.isscalar(part) for part in item))
    return item


_rows_are_distinct: Any = object()


@rule(_rows_are_distinct)
def _distinct_rows(s: Builder, rows: Value) -> Value | None:
    if isinstance(rows, Outside):
        lists = f"[row for row in {rows.name} if type(row) in (list, np.ndarray)]"
        s.prologue.require(f"all_distinct(*{lists})", f"a row stands twice in `{rows.name}`")
        return _unless(s, lambda: may_repeat_an_object(s, root_member(rows).population.child("items")))
    if isinstance(rows, Member):
        cells = cells_of(s, rows.population.child("items"))
        return Static(True) if isinstance(cells, Leaves) else None
    if found := contents(s, rows):
        held = [item for item in found.items if not as_number(item)]
        if held and all(item in s.adopted.originals for item in held):
            names = ", ".join(s.adopted.originals[item].name for item in held)
            s.prologue.require(f"all_distinct({names})", "a list holds one object twice")
            return Static(True)
        identities = {item.identity for item in held if isinstance(item, Tuple | Cell)} - {0}
        return Static(True) if len(identities) == len(held) else None
    if not isinstance(rows, GrowingList) or not isinstance(rows.item_form, NumberForm | ListForm | TupleForm):
        return None
    sites = frozenset().union(*(each.sites for each in lists_in(rows.item_form)))
    return _unless(s, lambda: bool(sites & s.sharing.repeated))


def _unless(s: Builder, repeats: Callable[[], bool]) -> Value:
    """Whether the region puts a row in twice is known only when all of it has been staged."""
    problem = Unsupported(s.path, s.line, "`deepcopy` gets a list that may hold one row twice", statement=s.statement)

    def check(results: Results) -> None:
        if repeats():
            raise problem

    s.finishers.append(check)
    return Static(True)


def _flat(array: Any) -> Iterator[Any]:
    for index in _each_index(array.shape):
        yield array[index]


def elements_of(s: Builder, array: NdArray) -> Value:
    return inline_prelude(s, _flat, array)
