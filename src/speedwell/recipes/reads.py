"""The values of the purity analysis, and its record of what the code reads and of what must stay as it was."""

import copy
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from speedwell.candidate import Inlined
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.recipes.purity import Fingerprint, family_of


class Impure(Exception):
    """The code may have an effect, or depend on something that cannot be watched."""

    path = ""
    line = 0


class Ownership(IntEnum):
    OWN = 0
    """Made by the analysed code, or immutable."""
    HOLDS_BORROWED = 1
    BORROWED = 2


@dataclass(frozen=True, eq=False)
class Outside:
    """An object that exists before the code runs, and the Python expression by which a guard reaches it."""

    value: Any
    path: str
    trail: tuple[str, ...] | None = None
    """The variable and the attributes that lead to it. None for what is no input, such as a constant."""


@dataclass(frozen=True)
class Made:
    """Plain data, or a library's handle, that is known only when the code runs."""

    ownership: Ownership = Ownership.OWN
    family: str = "other"
    """As `family_of` gives it, or `generator`."""
    row_of: str = ""
    """The path of the array of which it is exactly the row at the index."""
    is_index: bool = False


@dataclass(frozen=True)
class Group:
    """A tuple or a dict that the code spells out."""

    items: tuple["Value", ...]
    keys: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Function:
    """A function that is bound to its first arguments, or that the analysed code defines."""

    callee: Any
    """An `Outside` Python function, or the syntax of a local one."""
    bound: tuple["Value", ...] = ()
    frame: Any = None


Value = Outside | Made | Group | Function
ATOM = Made(family="atom")
BORROWED = Made(Ownership.BORROWED)


@dataclass
class Reads:
    guards: dict[str, str] = field(default_factory=dict)
    """Conditions, in the order in which they can be tested, each with what to say if it fails."""
    whole: dict[str, Outside] = field(default_factory=dict)
    by_row: dict[str, Outside] = field(default_factory=dict)
    files: dict[str, Outside] = field(default_factory=dict)
    """Expressions for the identity of each file or model."""
    flags: dict[str, None] = field(default_factory=dict)
    """The conditions under which a branch with effects is not taken."""
    followed: dict[Inlined, None] = field(default_factory=dict)
    computes_with_index: bool = False
    makes_checks: bool = False
    changes_own_data: bool = False
    stores_borrowed: bool = False
    """Whether a container of the code's own may have been given something that is not."""

    def fork(self) -> "Reads":
        return Reads(**{name: copy.copy(value) for name, value in vars(self).items()})

    def require(self, condition: str, subject: str) -> None:
        self.guards.setdefault(condition, f"{spoken(subject)} has changed")

    def read(self, outside: Outside, how: Literal["whole", "by_row"] = "whole") -> Made:
        family = family_of(outside.value)
        if outside.trail is not None:
            if outside.path not in getattr(self, how) and (problem := why_not_plain(outside.value)):
                raise Impure(f"it uses `{spoken(outside.path)}`, and {problem}")
            getattr(self, how)[outside.path] = outside
        return ATOM if family == "atom" or outside.trail is None else Made(Ownership.BORROWED, family)

    def lines(self) -> list[str]:
        """The body of a function that tests the guards, and leaves what is read in `whole` and `by_row`."""
        lines = [f"require({condition}, {reason!r})" for condition, reason in self.guards.items()]
        for name, reads, more in (("whole", self.whole, self.files), ("by_row", self.by_row, {})):
            if reads or name == "whole":
                lines.append(f"{name} = {tuple_text(list(reads))}")
            if reads:
                families = " ".join(family_of(outside.value) for outside in reads.values())
                lines.append(f"require(families_of({name}) == {families!r}, 'an input is of another kind')")
            if more:
                lines.append(f"{name} += {tuple_text(list(more))}")
        return lines


def why_not_plain(value: object) -> str:
    if type(value) is np.ndarray and not value.dtype.hasobject:  # spares a copy of it
        return ""
    try:
        Fingerprint(value)
    except (Fallback, TypeError, RuntimeError) as reason:
        return str(reason)
    return ""


def tuple_text(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def spoken(path: str) -> str:
    """A path as the user would write it."""
    return path.replace("module['", "").replace(".__globals__['", ": ").replace("']", "").replace("['", ".")
