"""Keeps one list one list, and one array one array, when a region hands it back in several places.

Only a list's items pass through joins and into other lists. So where one may come back twice, staging starts over with
the demand to "number" the lists of its site, and the epilogue makes one object for each number.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from speedwell.compiler.analysis.effects import Aliases
from speedwell.compiler.ir.nodes import Block, Expr, Var, placeholder
from speedwell.compiler.ir.types import Array, List, Type
from speedwell.compiler.stage.builder import Builder, Restart
from speedwell.compiler.stage.forms import OBJECTS_MADE, ListForm, TupleForm
from speedwell.compiler.stage.values import GrowingList, Site, Tuple, Value, parts_of

Listed = Tuple | GrowingList | TupleForm | ListForm


def lists_in(thing: object) -> Iterator[Listed]:
    """In a value or a form, at any depth."""
    for part in parts_of(thing):
        if isinstance(part, GrowingList | ListForm) or (isinstance(part, Tuple | TupleForm) and part.is_list):
            yield part


def _is_new(s: Builder, key: Hashable) -> bool:
    """Whether it was made in this very trip, and is in no list yet."""
    return s.sharing.made_in.pop(key, None) == tuple(s.loops)


def note_collected(s: Builder, value: Value, leaves: list[Expr]) -> None:
    """The value goes into a list that grows."""
    for found in lists_in(value):
        if isinstance(found, Tuple | GrowingList):
            if not _is_new(s, found.identity if isinstance(found, Tuple) else found.columns[0]):
                s.sharing.repeated |= found.sites
    s.sharing.repeats_arrays |= not all(_is_new(s, leaf) for leaf in leaves if isinstance(leaf.type, Array))


def number_shared_lists(s: Builder, handed: list[Listed]) -> None:
    """`handed` has each list that the epilogue makes, as often as it is mentioned."""
    named = [each for each in handed if isinstance(each, Tuple) and each.identity]
    others = [each for each in handed if not (isinstance(each, Tuple) and each.identity)]
    mentions = Counter(site for each in others for site in each.sites)
    mentions.update({site for each in named for site in each.sites if site in mentions})
    shared = {site for site, count in mentions.items() if count > 1 or site in s.sharing.repeated}
    lacking = [each for each in handed if each.sites & shared and not each.numbered]
    if wanted := {("number", site): None for each in lacking for site in each.sites}:
        if wanted.keys() <= s.demands.keys():
            s.refuse("one container may be kept in several places, which a kernel cannot hand back")
        # What lists were found to hold has to be found again, now with numbers.
        s.demands |= wanted | {demand: None for demand in s.demands if demand[0] == "grow"}
        raise Restart


def is_numbered(s: Builder, site: Site) -> bool:
    return ("number", site) in s.demands


def _holds_arrays(of: Type) -> bool:
    return _holds_arrays(of.element) if isinstance(of, List) else isinstance(of, Array)


def with_arrays_once(s: Builder, block: Block, values: list[Expr], epilogue: tuple[str, ...]) -> tuple[str, ...]:
    """Numba makes a new array object each time that it hands an array over, unless the array was passed in."""
    aliases = Aliases(block)
    held = {
        value: placeholder(position)
        for position, value in enumerate(values)
        if isinstance(value, Var) and _holds_arrays(value.type) and value not in s.prologue.inputs
    }
    sources: dict[str, str] = {}
    for var, name in held.items():
        for copy in (copy for copy in s.copies.arrays if copy in s.copies.of_containers & aliases.ever_with(var)):
            sources[name] = f"users_arrays({sources.get(name, name)}, {copy.name}, {s.copies.arrays[copy]})"
        others = [other for other in held if other in aliases.returned_with(var)]
        if others if isinstance(var.type, Array) else s.sharing.repeats_arrays:
            lists = [held[other] for other in others if isinstance(other.type, List) and not s.sharing.repeats_arrays]
            sources[name] = f"each_array_once({', '.join([sources.get(name, name), OBJECTS_MADE, *lists])})"
    pattern = "|".join(map(re.escape, sources))
    return tuple(re.sub(pattern, lambda found: sources[found[0]], line) for line in epilogue) if sources else epilogue
