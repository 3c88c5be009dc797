"""`itertools`."""

from collections.abc import Iterator

from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.heap.cells import TupleCell, is_absent, is_real
from speedwell.runtime.heap.folding import builtin_all
from speedwell.runtime.heap.lists import builtin_tuple
from speedwell.runtime.heap.making import new_tuple, push
from speedwell.runtime.heap.memory import allocate
from speedwell.runtime.heap.walking import builtin_iter, starmapped
from speedwell.runtime.native.language import ABSENT, INT, Value, Words, inline, native, replaces, tag_of, zero_bytes

ENDLESS = 2**62


@inline
def picks(pool: Value, positions: Words, count: int) -> Value:
    made = new_tuple(count)
    for at in range(count):
        TupleCell(made).items[at] = TupleCell(pool).items[positions[at]]
    return made


@inline
def counted(count: int) -> Words:
    """0, 1, 2 and so on."""
    if count < 0:
        raise ValueError("a count is negative")
    positions = Words(allocate(8 * count, False))
    for at in range(count):
        positions[at] = at
    return positions


@inline
@replaces("itertools.combinations")
def itertools_combinations(iterable: Value, r: int) -> Value:
    return rising_picks(builtin_tuple(iterable), counted(r), r, 1)


@inline
@replaces("itertools.combinations_with_replacement")
def itertools_combinations_with_replacement(iterable: Value, r: int) -> Value:
    zero_bytes(positions := counted(r), 8 * r)
    return rising_picks(builtin_tuple(iterable), positions, r, 0)


@native
def rising_picks(pool: Value, positions: Words, count: int, gap: int) -> Iterator[Value]:
    """Each position is at least `gap` past the one before."""
    at = 0 if not count or positions[count - 1] < len(pool) else -1
    while at >= 0:
        yield picks(pool, positions, count)
        at = count - 1
        while at >= 0 and positions[at] + gap * (count - 1 - at) == len(pool) - 1:
            at -= 1
        for later in range(at if at >= 0 else count, count):
            positions[later] = positions[at] + 1 if later == at else positions[later - 1] + gap


@inline
@replaces("itertools.permutations")
def itertools_permutations(iterable: Value, r: Value = None) -> Value:
    pool = builtin_tuple(iterable)
    if (count := len(pool) if r is None else int(r)) < 0:
        raise ValueError("a count is negative")
    return arranged_picks(pool, counted(len(pool)), count)


@inline
def reverse_from(positions: Words, first: int, end: int) -> None:
    for at in range(end - first >> 1):
        positions[first + at], positions[end - 1 - at] = positions[end - 1 - at], positions[first + at]


@native
def arranged_picks(pool: Value, positions: Words, count: int) -> Iterator[Value]:
    """With the unused positions made to fall, the next arrangement of all changes the used ones."""
    size = len(pool)
    while count <= size:
        yield picks(pool, positions, count)
        reverse_from(positions, count, size)
        at, other = size - 2, size - 1
        while at >= 0 and positions[at] > positions[at + 1]:
            at -= 1
        if at < 0:
            return
        while positions[other] < positions[at]:
            other -= 1
        positions[at], positions[other] = positions[other], positions[at]
        reverse_from(positions, at + 1, size)


@native
@replaces("itertools.product")
def itertools_product(*sources: Value, repeat: int = 1) -> Value:
    if repeat < 1:
        raise Fallback("`product` is repeated less than once")
    return crossed([builtin_tuple(source) for source in sources] * repeat)


@native
def crossed(pools: Value) -> Iterator[Value]:
    positions, count = Words(allocate(8 * len(pools), False)), len(pools)
    at = 0 if builtin_all(pools) else -1
    while at >= 0:
        made = new_tuple(count)
        for at in range(count):
            TupleCell(made).items[at] = TupleCell(pools[at]).items[positions[at]]
        yield made
        at = count - 1
        while at >= 0 and positions[at] + 1 == len(pools[at]):
            positions[at], at = 0, at - 1
        if at >= 0:
            positions[at] += 1


@native
@replaces("itertools.chain")
def itertools_chain(*sources: Value) -> Value:
    return chained_items(sources)


@inline
@replaces("itertools.chain.from_iterable")
def itertools_chain_from_iterable(sources: Value, /) -> Value:
    return chained_items(builtin_iter(sources))


@native
def chained_items(sources: Value) -> Iterator[Value]:
    for source in sources:
        for item in source:  # noqa: UP028
            yield item


@inline
@replaces("itertools.count")
def itertools_count(start: Value = 0, step: Value = 1) -> Value:
    if tag_of(start) != INT or not is_real(step):
        raise Fallback("`count` is not supported with {} and {}", start, step)
    return counting_up(start, step)


@native
def counting_up(number: Value, step: Value) -> Iterator[Value]:
    while True:
        yield number
        number = number + step


@native
@replaces("itertools.repeat")
def itertools_repeat(object: Value, times: int = ENDLESS) -> Iterator[Value]:
    for _ in range(times):
        yield object


@inline
@replaces("itertools.cycle")
def itertools_cycle(items: Value, /) -> Value:
    return cycling(builtin_iter(items), [])


@native
def cycling(items: Value, seen: Value) -> Iterator[Value]:
    for item in items:
        push(seen, item)
        yield item
    while seen:
        for item in seen:
            yield item


@inline
@replaces("itertools.islice")
def itertools_islice(items: Value, first: int, second: Value = ABSENT, /) -> Value:
    start, stop = (0, first) if is_absent(second) else (first, ENDLESS if second is None else int(second))
    if start < 0 or stop < 0:
        raise ValueError("`islice` is given a negative bound")
    return items_between(builtin_iter(items), start, stop)


@native
def items_between(items: Value, start: int, stop: int) -> Iterator[Value]:
    for at, item in zip(range(stop if stop > start else start), items):
        if at >= start:
            yield item


@inline
@replaces("itertools.accumulate")
def itertools_accumulate(iterable: Value, func: Value = None) -> Value:
    return running_totals(builtin_iter(iterable), func)


@native
def running_totals(items: Value, function: Value) -> Iterator[Value]:
    total = ABSENT
    for item in items:
        total = item if is_absent(total) else total + item if function is None else function(total, item)
        yield total


@inline
@replaces("itertools.pairwise")
def itertools_pairwise(items: Value, /) -> Value:
    return neighbouring(builtin_iter(items))


@native
def neighbouring(items: Value) -> Iterator[Value]:
    earlier = ABSENT
    for item in items:
        if not is_absent(earlier):
            yield earlier, item
        earlier = item


@inline
@replaces("itertools.starmap")
def itertools_starmap(function: Value, items: Value, /) -> Value:
    return starmapped(function, builtin_iter(items))
