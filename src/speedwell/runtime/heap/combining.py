"""`itertools`."""

from collections.abc import Iterator

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    INT,
    Struct,
    Value,
    Words,
    inline,
    native,
    replaces,
    size_of,
    tag_of,
    zero_bytes,
)
from .cells import TupleCell, is_absent, is_real
from .comparing import is_same_item
from .folding import builtin_all
from .lists import builtin_tuple
from .making import new_tuple, push
from .memory import allocate
from .walking import resume, starmapped, walker_of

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
    return chained_items(walker_of(sources))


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
    return cycling(walker_of(items), [])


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
def itertools_islice(items: Value, first: Value, second: Value = ABSENT, third: Value = None, /) -> Value:
    start = 0 if is_absent(second) or first is None else int(first)
    last = first if is_absent(second) else second
    stop, step = ENDLESS if last is None else int(last), 1 if third is None else int(third)
    if start < 0 or stop < 0 or step < 1:
        raise ValueError("`islice` is given a negative bound")
    return items_between(walker_of(items), start, stop, step)


@native
def items_between(items: Value, start: int, stop: int, step: int) -> Iterator[Value]:
    for at, item in zip(range(stop if stop > start else start), items):
        if at >= start and (step == 1 or (at - start) % step == 0):
            yield item


@inline
@replaces("itertools.accumulate")
def itertools_accumulate(iterable: Value, func: Value = None, *, initial: Value = None) -> Value:
    return running_totals(walker_of(iterable), func, ABSENT if initial is None else initial)


@native
def running_totals(items: Value, function: Value, total: Value) -> Iterator[Value]:
    if not is_absent(total):
        yield total
    for item in items:
        total = item if is_absent(total) else total + item if function is None else function(total, item)
        yield total


@inline
@replaces("itertools.pairwise")
def itertools_pairwise(items: Value, /) -> Value:
    return neighbouring(walker_of(items))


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
    return starmapped(function, walker_of(items))


@inline
@replaces("itertools.takewhile")
def itertools_takewhile(test: Value, items: Value, /) -> Value:
    return items_while(test, walker_of(items))


@native
def items_while(test: Value, items: Value) -> Iterator[Value]:
    for item in items:
        if not test(item):
            return
        yield item


@inline
@replaces("itertools.dropwhile")
def itertools_dropwhile(test: Value, items: Value, /) -> Value:
    return items_after(test, walker_of(items))


@native
def items_after(test: Value, items: Value) -> Iterator[Value]:
    has_begun = False
    for item in items:
        if has_begun := has_begun or not test(item):
            yield item


@inline
@replaces("itertools.filterfalse")
def itertools_filterfalse(test: Value, items: Value, /) -> Value:
    return items_failing(test, walker_of(items))


@native
def items_failing(test: Value, items: Value) -> Iterator[Value]:
    for item in items:
        if not (item if test is None else test(item)):
            yield item


@inline
@replaces("itertools.compress")
def itertools_compress(data: Value, selectors: Value) -> Value:
    return items_selected(walker_of(data), walker_of(selectors))


@native
def items_selected(items: Value, selectors: Value) -> Iterator[Value]:
    for item, is_selected in zip(items, selectors):
        if is_selected:
            yield item


@native
@replaces("itertools.zip_longest")
def itertools_zip_longest(*sources: Value, fillvalue: Value = None) -> Value:
    return zipped_to_the_longest([walker_of(source) for source in sources], fillvalue)


@native
def zipped_to_the_longest(iterators: Value, filling: Value) -> Iterator[Value]:
    while True:
        made, has_any = new_tuple(len(iterators)), False
        for at in range(len(iterators)):
            item = resume(iterators[at])
            TupleCell(made).items[at] = filling if is_absent(item) else item
            has_any = has_any or not is_absent(item)
        if not has_any:
            return
        yield made


class Grouping(Struct):
    items: Value
    function: Value
    item: Value
    """The next, or `ABSENT` if it has not been fetched."""
    key: Value
    number: int
    """Of the one group that may still go on."""


@inline
@replaces("itertools.groupby")
def itertools_groupby(iterable: Value, key: Value = None) -> Value:
    grouping = Grouping(allocate(size_of(Grouping)))
    grouping.items, grouping.function = walker_of(iterable), key
    return groups_of(grouping)


@native
def has_next_in(grouping: Grouping) -> bool:
    if is_absent(grouping.item):
        if is_absent(item := resume(grouping.items)):
            return False
        function = grouping.function
        grouping.key, grouping.item = item if function is None else function(item), item
    return True


@native
def groups_of(grouping: Grouping) -> Iterator[Value]:
    key = ABSENT
    while has_next_in(grouping):
        if not is_absent(key) and is_same_item(key, grouping.key):
            grouping.item = ABSENT
        else:
            key = grouping.key
            yield key, group_of(grouping, key, grouping.number)
            grouping.number += 1


@native
def group_of(grouping: Grouping, key: Value, number: int) -> Iterator[Value]:
    while grouping.number == number and has_next_in(grouping) and is_same_item(key, grouping.key):
        item, grouping.item = grouping.item, ABSENT
        yield item
