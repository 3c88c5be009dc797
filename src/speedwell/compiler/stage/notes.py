"""What one attempt at staging keeps about the user's objects, apart from the values themselves."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from speedwell.compiler.ir.nodes import Var
from speedwell.compiler.stage.values import Demand, Outside, Site, Value


@dataclass
class Adopted:
    """The objects that have come into the region from outside."""

    by_identity: dict[int, tuple[str, Value]] = field(default_factory=dict)
    """The prologue's name for each, and its value."""
    originals: dict[Value, Outside] = field(default_factory=dict)
    """For a value that stands for one of them, the object to hand back."""
    containers: dict[str, None] = field(default_factory=dict)
    """The names, in order, of those that staging takes to be different objects."""
    library_paths: dict[int, tuple[str, str, Any]] = field(default_factory=dict)
    """By `id`, for each that came from a library: the module, the name there, and the object."""


@dataclass
class Copies:
    """Where a kernel has a copy, and the original has the thing itself."""

    arrays: dict[Var, str] = field(default_factory=dict)
    """For each input that holds copies of the user's arrays, the name of the list of them."""
    of_containers: set[Var] = field(default_factory=set)
    """Those among them whose parts can be handed back as parts of the user's arrays."""
    views: list[tuple[Var, Var]] = field(default_factory=list)
    """Each array that NumPy would make as a view, with its base."""
    true_views: list[Demand] = field(default_factory=list)
    """What would make views of some of those."""
    read_only: set[Var] = field(default_factory=set)
    """Those that stand for a view which cannot be written."""
    columns: set[str] = field(default_factory=set)
    """The inputs that hold the items of Python's containers."""


@dataclass
class Sharing:
    """Which lists and arrays may be handed back in more than one place. See `stage.identity`."""

    made_in: dict[Hashable, tuple[Site, ...]] = field(default_factory=dict)
    """For each new array or list that is in no list yet, the loops in which it was made."""
    repeated: set[Site] = field(default_factory=set)
    """The sites of the lists that may be in another list more than once, or that the user's program holds."""
    repeats_arrays: bool = False
