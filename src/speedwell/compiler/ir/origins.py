"""Where in the user's code each variable of the IR comes from, and which lines round differently in a kernel."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Place:
    path: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.line}"


@dataclass
class Origins:
    places: dict[int, Place] = field(default_factory=dict)
    """By a variable's number, which renaming keeps. A variable that only joins paths has no place."""
    later_names: dict[int, str] = field(default_factory=dict)
    """By number too: what the user first calls a variable that had a name already, as the total of a `sum` has."""
    rounding: dict[Place, set[str]] = field(default_factory=dict)
    """Why the floats that a line computes may differ from the original's in their last bits."""

    def reasons(self) -> frozenset[str]:
        return frozenset().union(*self.rounding.values())
