"""Tuples, ranges, dicts with known keys, and the builtins that make iterators."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import Const, Expr
from speedwell.compiler.ir.types import INT, Scalar
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch, branch_on, read
from speedwell.compiler.stage.evaluate import NEW_LIST, boolean, lifted, one_shot, single_use, truth
from speedwell.compiler.stage.forms import COULD_MIX, MIX, common_form, grow_lists, loosened
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.loops import UNROLL_LIMIT, at_least_zero, each, indexed, integer, items_of, walk_of
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    UNSET,
    Cell,
    Dictionary,
    GrowingList,
    Indexed,
    Range,
    Slice,
    Static,
    Stream,
    Tuple,
    Value,
    as_number,
)  # fmt: skip
from speedwell.runtime.kernels.numba_on_demand import numba

FIXED = (Tuple, Cell)
_UNROLLED_ITEMS = 9


def contents(s: Builder, value: Value) -> Tuple | None:
    found = read(s, value) if isinstance(value, Cell) else value
    if isinstance(value, Cell) and found == UNSET:
        grow_lists(s, frozenset({value.site}))  # An earlier trip of a loop made it.
    return found if isinstance(found, Tuple) else None


def like(s: Builder, model: Tuple, items: tuple[Value, ...]) -> Value:
    return apply(s, NEW_LIST, Tuple(items)) if model.is_list else Tuple(items)


def _is_numeric(value: Value) -> bool:
    if isinstance(value, Tuple):
        return not value.is_list and all(map(_is_numeric, value.items))
    return as_number(value) is not None


def item_at(s: Builder, items: tuple[Value, ...], position: Expr) -> Value:
    """The item at a position that is in range."""
    if not items:
        s.give_up("an item is read from an empty sequence")
    if not isinstance(s.ranges.normal(position), Const) and all(
        _is_numeric(item) or _is_row(item) or _is_text(item) for item in items
    ):
        rows = [replace(item, sites=frozenset(), identity=0) if isinstance(item, Tuple) else item for item in items]
        form = loosened(s, common_form(s, rows))
        if form.types() and all(isinstance(leaf, Scalar) for leaf in form.types()):
            columns = zip(*(form.leaves(s, row) for row in rows), strict=True)
            found = form.value(iter([s.let(make.apply("pick", position, *column)) for column in columns]))
            sites = frozenset().union(*(item.sites for item in items if isinstance(item, Tuple)))
            return replace(found, sites=sites) if isinstance(found, Tuple) else found
    if s.ranges.sample(position) is None and len(items) <= UNROLL_LIMIT:
        s.demands[COULD_MIX] = None
        if MIX in s.demands:
            return branch_on(s, position, [partial(item.kept, s) for item in items])
    return items[int(s.fixed(position, "a position among items of different types"))]


def _is_row(value: Value) -> bool:
    return isinstance(value, Tuple) and all(map(_is_numeric, value.items))


def _is_text(value: Value) -> bool:
    return isinstance(value, Static) and isinstance(value.value, str)


@rule(iter, on=FIXED)
def _iterate(s: Builder, sequence: Tuple | Cell) -> Value:
    def now() -> tuple[Value, ...]:
        found = contents(s, sequence)
        assert found
        return found.items

    def finish() -> None:
        if len(now()) != len(items):
            s.refuse("a list changes length during a loop over it")

    def item(position: Expr) -> Value:
        finish()
        return item_at(s, now(), position)

    items = now()
    unrolled = len(items) <= _UNROLLED_ITEMS or (not all(map(_is_row, items)) and not all(map(_is_numeric, items)))
    return Indexed(make.const(len(items)), item, unrolled, finish=finish)


@rule(iter, on=(Range, Indexed, Stream))
def _already_iterable(s: Builder, walk: Value) -> Value:
    return walk


@rule(iter, on=Static)
def _iterate_constant(s: Builder, text: Static) -> Value | None:
    return apply(s, iter, lifted(s, tuple(text.value))) if isinstance(text.value, str) else None


@rule(len, on=FIXED)
def _length(s: Builder, sequence: Value) -> Value | None:
    found = contents(s, sequence)
    return found and Static(len(found.items))


@rule(len, on=Range)
def _range_length(s: Builder, span: Range) -> Value:
    return integer(indexed(s, span).length)


@rule(bool, on=(*FIXED, Range, Dictionary))
def has_items(s: Builder, sequence: Value) -> Value:
    return apply(s, bool, apply(s, len, sequence))


@rule(operator.getitem, on=FIXED)
def _item(s: Builder, sequence: Value, key: Value) -> Value | None:
    if not (found := contents(s, sequence)):
        return None
    if isinstance(key, Slice):
        return like(s, found, found.items[s.static(key, "a slice of a short sequence")])
    position = position_in(s, index_of(s, key), make.const(len(found.items)))
    is_table = found.sites and all(isinstance(row, Cell | GrowingList) for row in found.items)
    if is_table and s.ranges.sample(position) is None and not s.remedies(position):
        grow_lists(s, found.sites)
    return item_at(s, found.items, position)


@rule(operator.add, on=FIXED)
def _concatenate(s: Builder, left: Value, right: Value) -> Value | None:
    first, second = contents(s, left), contents(s, right)
    return like(s, first, first.items + second.items) if first and second and first.is_list == second.is_list else None


@rule(operator.mul, among=Tuple)
def _repeat(s: Builder, left: Value, right: Value) -> Value | None:
    items, count = (left, right) if isinstance(left, Tuple) else (right, left)
    if not isinstance(items, Tuple) or items.is_list or not as_number(count):
        return None
    return Tuple(items.items * s.fixed(index_of(s, count), "the length of a tuple"))


def _compare(function: Any, s: Builder, left: Value, right: Value) -> Value | None:
    first, second = contents(s, left), contents(s, right)
    if not first or not second:
        return None
    if first.is_list != second.is_list:
        return Static(function is operator.ne) if function in (operator.eq, operator.ne) else None

    def from_position(at: int) -> Value:
        if at == min(len(first.items), len(second.items)):
            return Static(function(len(first.items), len(second.items)))
        a, b = first.items[at], second.items[at]
        if (found := as_number(a)) and found.expr.scalar.is_inexact:
            s.check(make.negate(make.apply("isnan", found.expr)), "sequences with NaN are compared")

        def decided() -> Value:
            return (
                Static(function is operator.ne) if function in (operator.eq, operator.ne) else apply(s, function, a, b)
            )

        return branch(s, truth(s, apply(s, operator.eq, a, b)), lambda: from_position(at + 1), decided)

    return from_position(0)


for _function in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
    rule(_function, on=FIXED)(partial(_compare, _function))


@rule(tuple)
def _tuple(s: Builder, iterable: Value | None = None) -> Value:
    return Tuple(tuple(items_of(s, iterable)) if iterable else ())


@rule(slice)
def _slice(s: Builder, first: Value, stop: Value | None = None, step: Value = NONE) -> Value:
    return Slice(first, stop, step) if stop else Slice(NONE, first, NONE)


for _field in ("start", "stop", "step"):
    rule(f".{_field}", on=Slice)(lambda s, piece, name=_field: getattr(piece, name))


@rule(range, numba.prange if numba else range)
def _range(s: Builder, first: Value, last: Value | None = None, step: Value | None = None) -> Value:
    start, stop = (index_of(s, first), index_of(s, last)) if last else (make.ZERO, index_of(s, first))
    stride = s.ranges.normal(index_of(s, step)) if step else make.ONE
    if isinstance(stride, Const):
        if not stride.value:
            s.give_up("a range has a step of zero")
        return Range(start, stop, stride.value)
    s.require(make.below(0, stride), "a range has a step that is not positive")
    length = at_least_zero(s, make.apply("floor_divide", plus(minus(stop, start), stride, -1), stride))

    def item(at: Expr) -> Value:
        value = s.let(plus(start, times(at, stride)))
        s.ranges.learn(make.every([make.at_most(start, value), make.below(value, stop)]))
        return integer(value)

    return Indexed(length, item)


@rule(operator.getitem, on=Range)
def _range_item(s: Builder, span: Range, key: Value) -> Value | None:
    walk = indexed(s, span)
    return None if isinstance(key, Slice) else walk.item(position_in(s, index_of(s, key), walk.length))


def _derived(s: Builder, sources: list[Indexed], length: Expr, item: Callable[[Expr], Value]) -> Indexed:
    def finish() -> None:
        for source in sources:
            source.finish()

    return Indexed(length, item, any(source.unrolled for source in sources), single_use(s), finish)


@rule(enumerate)
def _enumerate(s: Builder, iterable: Value, start: Value | None = None) -> Value:
    first, walk = index_of(s, start) if start else make.ZERO, walk_of(s, iterable)
    if isinstance(walk, Stream):

        def run(consume: Callable[[Value], None]) -> None:
            def counted(item: Value) -> None:
                count = read(s, slot)
                s.state[slot] = apply(s, operator.add, count, Static(1))
                consume(Tuple((count, item.kept(s))))

            slot = (next(s.identities), "count")
            s.state[slot] = integer(first)
            walk.run(counted)

        return Stream(run)
    source = indexed(s, walk)
    return _derived(s, [source], source.length, lambda at: Tuple((integer(s.let(plus(at, first))), source.item(at))))


@rule(zip)
def _zip(s: Builder, *iterables: Value, strict: Value | None = None) -> Value | None:
    walks = [indexed(s, iterable) for iterable in iterables]
    if not walks:
        return None
    length = walks[0].length
    for walk in walks[1:]:
        if strict and s.static(strict, "strict"):
            s.require(make.equal(length, walk.length), "zip gets different lengths")
        elif not s.assume(make.at_most(length, walk.length)):
            shorter = s.assume(make.at_most(walk.length, length))
            length = walk.length if shorter else s.let(make.apply("minimum", length, walk.length))
    return _derived(s, walks, length, lambda at: Tuple(tuple(walk.item(at) for walk in walks)))


@rule(reversed)
def _reversed(s: Builder, sequence: Value) -> Value:
    if isinstance(sequence, Range) and abs(sequence.step) == 1:
        return Range(minus(sequence.stop, sequence.step), minus(sequence.start, sequence.step), -sequence.step)
    walk = indexed(s, sequence)
    return _derived(s, [walk], walk.length, lambda at: walk.item(s.ranges.normal(minus(minus(walk.length, 1), at))))


@rule(map)
def _map(s: Builder, function: Value, *iterables: Value) -> Value:
    rows = apply(s, zip, *iterables) if len(iterables) > 1 else iterables[0]

    def mapped(row: Value) -> Value:
        return call(s, function, *(row.items if len(iterables) > 1 and isinstance(row, Tuple) else [row]))

    site = s.site

    def run(consume: Callable[[Value], None]) -> None:
        s.site = site
        each(s, rows, lambda row: consume(mapped(row)))

    return one_shot(s, run)


@rule(itertools.product)
def _product(s: Builder, *iterables: Value, repeat: Value | None = None) -> Value:
    walks = [indexed(s, iterable) for iterable in iterables] * (s.static(repeat, "repeat") if repeat else 1)
    site = s.site

    def nest(consume: Callable[[Value], None], chosen: tuple[Value, ...] = ()) -> None:
        s.site = (site, len(chosen))
        if len(chosen) == len(walks):
            return consume(Tuple(chosen))
        return each(s, walks[len(chosen)], lambda item: nest(consume, (*chosen, item)))

    return one_shot(s, nest)


@rule(itertools.combinations)
def _combinations(s: Builder, iterable: Value, r: Value) -> Value:
    walk, size, site = indexed(s, iterable), s.static(r, "the size of a combination"), s.site

    def nest(consume: Callable[[Value], None], chosen: tuple[Expr, ...] = ()) -> None:
        s.site = (site, len(chosen))
        if len(chosen) == size:
            return consume(Tuple(tuple(map(walk.item, chosen))))
        span = Range(plus(chosen[-1], 1) if chosen else make.ZERO, walk.length, 1)
        return each(s, span, lambda at: nest(consume, (*chosen, index_of(s, at))))

    return one_shot(s, nest)


@rule(itertools.permutations)
def _permutations(s: Builder, iterable: Value, r: Value = NONE) -> Value:
    orders = itertools.permutations(items_of(s, iterable), s.static(r, "the size of a permutation"))
    return Tuple(tuple(map(Tuple, itertools.islice(orders, 1000))))


@rule(operator.contains, on=Range)
def _in_range(s: Builder, span: Range, value: Value) -> Value | None:
    found = as_number(value)
    if not found or found.expr.type != INT or span.step != 1:
        return None
    return boolean(s.let(make.every([make.at_most(span.start, found.expr), make.below(found.expr, span.stop)])))
