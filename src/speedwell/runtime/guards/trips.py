"""Lets a fast path see the items that a `for` loop has still to take, and take some of them in the loop's place.

Nothing is fetched early. What lies *ahead* is read off the iterator, and is one of

    range(...)                         these numbers
    ("items", sequence, range(...))    the sequence's items at these positions
    ("zip", ahead, ahead, ...)         tuples of those

It starts with the item that the loop has just taken.
"""

import ctypes
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .failures import Fallback

SEQUENCE_ITERATORS = frozenset(map(type, (iter(range(1)), iter([0]), iter((0,)), iter((ctypes.c_int * 1)()))))
"""The last is also an array's."""
MOST_TRIPS = 1 << 30


def trips_in(ahead: Any) -> int:
    if type(ahead) is range:
        return len(ahead)
    return len(ahead[2]) if ahead[0] == "items" else min(map(trips_in, ahead[1:]))


def first_trips(ahead: Any, count: int) -> Any:
    if type(ahead) is range:
        return ahead[:count]
    if ahead[0] == "items":
        return "items", ahead[1], ahead[2][:count]
    return "zip", *(first_trips(part, count) for part in ahead[1:])


def items_ahead(ahead: Any) -> Any:
    if type(ahead) is range:
        return ahead
    if ahead[0] == "items":
        return map(ahead[1].__getitem__, ahead[2])
    return zip(*map(items_ahead, ahead[1:]), strict=False)


def is_plain_sequence(thing: Any) -> bool:
    """A program without arrays need not import NumPy for this."""
    return type(thing) in (range, list, tuple, getattr(sys.modules.get("numpy"), "ndarray", None))


def progress_bar_of(iterator: Any) -> Any:
    """The `tqdm` whose iterator this is, if it has not started."""
    frame = iterator.gi_frame if inspect.isgenerator(iterator) else None
    if frame and (frame.f_globals.get("__name__"), frame.f_code.co_qualname) == ("tqdm.std", "tqdm.__iter__"):
        return frame.f_locals["self"] if inspect.getgeneratorstate(iterator) == inspect.GEN_CREATED else None
    return None


class trips_over:
    """Stands in for a loop's iterable, and gives the same items."""

    def __init__(self, iterable: Any) -> None:
        self.iterable = iterable
        self.look: Callable[[], Any] | None = None
        self.owed = 0
        """The items that a fast path has used, and that the iterator has not given yet."""

    def __iter__(self) -> Any:
        # Like the loop itself, it holds on to nothing afterwards: a bar closes when it is let go.
        self.iterator, self.iterable = iter(self.iterable), None
        self.seen: list[Any] = []
        self.bars: list[tuple[Any, Any, Any]] = []
        self.look = self.looker(self.iterator)
        if self.look:
            return self.items()
        self.seen, self.bars = [], []
        return vars(self).pop("iterator")

    def looker(self, iterator: Any) -> Callable[[], Any] | None:
        """A function that tells what lies ahead of this iterator. None unless it is known to have no effects."""
        kind = type(iterator)
        if any(iterator is other for other in self.seen):
            return None
        self.seen.append(iterator)
        if kind in SEQUENCE_ITERATORS:
            sequence = iterator.__reduce__()[1][0]

            def rest() -> Any:
                positions = range(len(sequence) - iterator.__length_hint__() - 1, len(sequence))
                if positions.start < 0:
                    raise Fallback("a progress bar has not taken its item from the iterator that it was lent")
                return sequence[positions.start :] if type(sequence) is range else ("items", sequence, positions)

            return rest if is_plain_sequence(sequence) else None
        if kind is itertools.count and repr(iterator)[6:-1].isdecimal():
            return lambda: counted_from(int(repr(iterator)[6:-1]) - 1)
        if kind is enumerate and (inner := self.looker(iterator.__reduce__()[1][0])):
            return lambda: ("zip", counted_from(iterator.__reduce__()[1][1] - 1), inner())
        if kind is zip and 0 < len(parts := list(map(self.looker, iterator.__reduce__()[1]))) < 8 and all(parts):
            return lambda: ("zip", *(part() for part in parts if part))
        if (bar := progress_bar_of(iterator)) is not None:
            if is_plain_sequence(source := bar.iterable) or type(source) in (enumerate, zip, itertools.count):
                self.bars.append((bar, source, walker := iter(source)))
                return self.looker(walker)
        return None

    def items(self) -> Iterator[Any]:
        try:
            # A bar makes its own iterator when it starts, so until then it is lent ours.
            try:
                for bar, _, walker in self.bars:
                    bar.iterable = walker
                item = next(self.iterator, self)
            finally:
                for bar, source, _ in self.bars:
                    bar.iterable = source
            while item is not self:
                yield item
                if self.owed:
                    self.settle()
                item = next(self.iterator, self)
        finally:
            self.look, self.iterator, self.seen, self.bars = None, None, [], []

    def ahead(self) -> Any:
        if not self.look:
            raise Fallback("the loop's items cannot be seen ahead")
        return self.look()

    def settle(self) -> None:
        count, self.owed = self.owed, 0
        if type(self.iterator) in SEQUENCE_ITERATORS:
            # From Python 3.12 on, a range's iterator reports no position, and is moved on by the difference.
            position = self.iterator.__reduce__()[2:]
            self.iterator.__setstate__((position[0] or 0 if position else 0) + count)
        else:
            next(itertools.islice(self.iterator, count, count), None)


def counted_from(first: int) -> range:
    return range(first, first + MOST_TRIPS)
