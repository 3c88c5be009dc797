"""Iteration: chooses between a real loop, one with its first trip peeled, and unrolling."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import Const, Expr, Var
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import Target, labelled, loop
from speedwell.compiler.stage.forms import COULD_MIX, MIX
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import PY_INT, Indexed, Range, Static, Stream, Value, number

UNROLL_LIMIT = 64

Body = Callable[[Value, Target, Target], None]
"""Gets an item, and the targets of `continue` and `break`."""


def integer(expr: Expr) -> Value:
    return Static(expr.value) if isinstance(expr, Const) else number(expr, PY_INT)


def at_least_zero(s: Builder, size: Expr) -> Expr:
    size = s.ranges.normal(size)
    return size if s.assume(make.at_most(0, size)) else s.ranges.normal(make.apply("maximum", size, 0))


def walk_of(s: Builder, iterable: Value) -> Value:
    """A `Range`, an `Indexed` or a `Stream`, for a loop that is about to start."""
    walk = iterable if isinstance(iterable, Range | Indexed | Stream) else apply(s, iter, iterable)
    if isinstance(walk, Indexed):
        walk.start()
        return replace(walk, start=lambda: None)
    return walk


def indexed(s: Builder, iterable: Value) -> Indexed:
    walk = walk_of(s, iterable)
    if isinstance(walk, Range):
        size, start, step = abs(walk.step), walk.start, walk.step
        distance = minus(walk.stop, start) if step > 0 else minus(start, walk.stop)
        length = at_least_zero(s, make.apply("floor_divide", plus(distance, size - 1), size))
        return Indexed(length, lambda at: integer(s.let(plus(start, times(at, step)))))
    if not isinstance(walk, Indexed):
        s.refuse(f"{walk.describe()} is used where the length has to be known")
    return walk


def items_of(s: Builder, iterable: Value, expected: int | None = None) -> list[Value]:
    """Each item, where staging cannot go on without knowing how many there are."""
    walk = walk_of(s, iterable)
    if isinstance(walk, Stream):
        return _items_of_stream(s, walk)
    walk = indexed(s, walk)
    if expected is not None:
        s.require(make.equal(walk.length, expected), "the wrong number of values is unpacked")
    length = s.fixed(walk.length, "the number of items") if expected is None else expected
    if length > UNROLL_LIMIT * 4:
        s.refuse(f"{length} items would have to be spelled out")
    return [walk.item(make.const(at)).kept(s) for at in range(length)]


def _items_of_stream(s: Builder, stream: Stream) -> list[Value]:
    found: list[Value] = []
    depth, site = len(s.loops), s.site

    def collect(item: Value) -> None:
        if len(s.loops) > depth:
            s.demand(("unroll", s.loops[-1]), otherwise="the number of items depends on the data")
        if s.block is not block:
            s.demand(("decide", s.innermost_filter), otherwise="the number of items depends on the data")
        found.append(item.kept(s))

    block = s.block
    stream.run(collect)
    s.site = site
    return found


def for_each(s: Builder, iterable: Value, body: Body, unroll_up_to: int = 0) -> None:
    site = s.site
    walk = walk_of(s, iterable)
    peeled = ("peel", site) in s.demands
    unrolled = ("unroll", site) in s.demands or (isinstance(walk, Indexed) and walk.unrolled)
    if unroll_up_to and not isinstance(walk, Stream):
        length = s.ranges.normal(indexed(s, walk).length)
        unrolled |= isinstance(length, Const) and length.value <= unroll_up_to

    def trip(item: Value, end: Target) -> None:
        labelled(s, lambda onward: body(item, onward, end))

    def repeat(span: Range, item: Callable[[Expr], Value], end: Target | None = None) -> None:
        def one(position: Var, onward: Target, own: Target) -> None:
            body(item(position), onward, end or own)

        s.site = site
        loop(s, span, one)

    def spelled_out(end: Target) -> None:
        if isinstance(walk, Stream):
            return walk.run(partial(trip, end=end))
        items = indexed(s, walk)
        if not unrolled:
            if s.has_failed("a loop has no trips") and COULD_MIX in s.demands and MIX not in s.demands:
                s.refuse("a loop has no trips")
            s.require(make.at_most(1, items.length), "a loop has no trips")
            trip(items.item(make.ZERO), end)
            return repeat(Range(make.ONE, items.length, 1), items.item, end)
        length = s.fixed(items.length, "the length of a loop that has to be unrolled")
        if length > UNROLL_LIMIT:
            s.refuse(s.demands.get(("unroll", site), f"a loop over {length} different objects is too long to unroll"))
        for at in range(length):
            trip(items.item(make.const(at)), end)
        return None

    if peeled or unrolled or isinstance(walk, Stream):
        labelled(s, spelled_out)
    elif isinstance(walk, Range):
        repeat(walk, integer)
    else:
        items = indexed(s, walk)
        repeat(Range(make.ZERO, items.length, 1), items.item)
    if isinstance(walk, Indexed):
        walk.finish()


def each(s: Builder, iterable: Value, body: Callable[[Value], object], unroll_up_to: int = 0) -> None:
    def one(item: Value, onward: Target, out: Target) -> None:
        body(item)

    for_each(s, iterable, one, unroll_up_to)
