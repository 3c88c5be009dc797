"""Library functions that are simplest to define in plain Python. The stager inlines these like a user's helper."""

import math
import operator
from dataclasses import dataclass
from typing import Any

from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import Cell, Dictionary, GrowingList, Tuple, Value

_LISTS = (Tuple, Cell, GrowingList)


@dataclass(frozen=True)
class Bundle(Value):
    """A library's object, which the region only takes apart. A loop over it gives the `first` fields."""

    first: Tuple
    fields: Dictionary

    def describe(self) -> str:
        return "an object of a library's"


rule(Bundle)(lambda s, first, fields: Bundle(first, fields))
rule(iter, on=Bundle)(lambda s, parts: apply(s, iter, parts.first))
rule(operator.getitem, on=Bundle)(lambda s, parts, key: apply(s, operator.getitem, parts.first, key))
rule(getattr, on=Bundle)(lambda s, parts, name: apply(s, operator.getitem, parts.fields, name))
bundle: Any = Bundle


@defined_as(math.prod)
def _product(items: Any, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@defined_as(any)
def _any(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@defined_as(all)
def _all(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _best(items: Any, key: Any, beats: Any, options: Any) -> Any:
    assert len(options) == ("default" in options)
    best = best_score = None
    for item in items:
        score = item if key is None else key(item)
        if best_score is None or beats(score, best_score):
            best, best_score = item, score
    if options and best_score is None:
        return options["default"]
    assert best_score is not None
    assert best is not None
    return best


@defined_as(min)
def _min(items: Any, *, key: Any = None, **options: Any) -> Any:
    return _best(items, key, operator.lt, options)


@defined_as(max)
def _max(items: Any, *, key: Any = None, **options: Any) -> Any:
    return _best(items, key, operator.gt, options)


@defined_as(operator.contains, on=(*_LISTS, Dictionary))
def _contains(items: Any, wanted: Any) -> bool:
    assert wanted == wanted  # A NaN is found by identity.
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


@defined_as(".index()", on=_LISTS)
def _index(items: Any, wanted: Any) -> int:
    for position, item in enumerate(items):
        if item == wanted:
            return position
    raise ValueError


@defined_as(".count()", on=_LISTS)
def _count(items: Any, wanted: Any) -> int:
    assert wanted == wanted
    return sum(1 for item in items if item == wanted)
