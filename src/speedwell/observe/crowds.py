"""Saves very many objects of one plain class together, without a name and a slot for each."""

import abc
import contextlib
import functools
import sys
import typing
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from speedwell.observe.program import is_users
from speedwell.runtime.heap.python_layouts import slot_names

MISSING: Any = object()
"""The contents of a name, cell or slot that has no value."""

Found = TypeVar("Found")
Replace = Callable[[Any], Any]
Rows = Iterable[Collection[Any]]


def once_for_a_class(find: Callable[[type], Found]) -> Callable[[type], Found]:
    return functools.lru_cache(1024)(find)


@once_for_a_class
def is_plain_class(kind: type) -> bool:
    """Whether an instance is nothing but its attributes."""
    bases = (base for base in kind.__mro__ if base not in (object, abc.ABC, typing.Generic))
    return kind is not object and all(is_users(sys.modules.get(base.__module__)) for base in bases)


def is_plain_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and not kind.__dictoffset__


class Crowd:
    """This one is for what cannot change."""

    def __init__(self, kind: type) -> None:
        self.label = f"the further {kind.__name__} objects"
        self.live: list[Any] = []
        self.saved: list[Any] = []

    def join(self, member: Any) -> Collection[Any]:
        """Gives what it holds."""
        return member  # type: ignore[no-any-return]

    def restore(self, swap: Replace | None) -> None:
        pass

    def rows(self) -> Rows:
        """What the members hold now."""
        return ()


class Lists(Crowd):
    def join(self, member: list[Any]) -> Collection[Any]:
        self.live.append(member)
        self.saved.append(saved := tuple(member))
        return saved

    def restore(self, swap: Replace | None) -> None:
        for member, saved in zip(self.live, self.saved, strict=True):
            member[:] = map(swap, saved) if swap else saved

    def rows(self) -> Rows:
        return self.live


class Dicts(Crowd):
    def join(self, member: dict[Any, Any]) -> Collection[Any]:
        self.live.append(member)
        self.saved.append(member.copy())
        return *member.values(), *member

    def restore(self, swap: Replace | None) -> None:
        for member, saved in zip(self.live, self.saved, strict=True):
            member.clear()
            member.update(zip(saved, map(swap, saved.values()), strict=True) if swap else saved)

    def rows(self) -> Rows:
        for member in self.live:
            yield member
            yield member.values()


class Instances(Dicts):
    def __init__(self, kind: type) -> None:
        super().__init__(kind)
        self.has_dict = bool(kind.__dictoffset__)
        self.slots = [(name, list[Any]()) for name in slot_names(kind)]
        self.slotted: list[Any] = []

    def join(self, member: Any) -> Collection[Any]:
        held = super().join(vars(member)) if self.has_dict else ()
        if not self.slots:
            return held
        self.slotted.append(member)
        for name, saved in self.slots:
            saved.append(getattr(member, name, MISSING))
        return *held, *[saved[-1] for _, saved in self.slots]

    def restore(self, swap: Replace | None) -> None:
        super().restore(swap)
        for name, saved in self.slots:
            for member, value in zip(self.slotted, map(swap, saved) if swap else saved, strict=True):
                if value is not MISSING:
                    object.__setattr__(member, name, value)
                else:
                    with contextlib.suppress(AttributeError):
                        object.__delattr__(member, name)

    def rows(self) -> Rows:
        yield from super().rows()
        for name, _ in self.slots:
            yield from ((getattr(member, name, MISSING),) for member in self.slotted)


def crowd_for(kind: type) -> Crowd | None:
    if kind is list or kind is dict:
        return Lists(kind) if kind is list else Dicts(kind)
    if kind is frozenset or is_plain_tuple(kind):
        return Crowd(kind)
    return Instances(kind) if is_plain_class(kind) else None
