"""Comparisons of lists and tuples, where the length of one is known only when the kernel runs."""

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from speedwell.compiler.ops.python.lists import LISTS
from speedwell.compiler.ops.python.user_contents import class_of
from speedwell.compiler.ops.python.user_lists import CONTAINERS, sequence_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import NONE, Cell, Static, Tuple, Value, as_number

_EQUALITIES = (operator.eq, operator.ne)


def _sequence_class(s: Builder, value: Value) -> type | None:
    if isinstance(value, LISTS):
        return tuple if isinstance(value, Tuple) and not value.is_list else list
    found = sequence_of(s, value)
    return cls if found and (cls := class_of(s, found.population)) is not str else None


def _pairs(left: Any, right: Any, left_leads: bool) -> Iterator[Any]:
    """The loop is over the one that leads, so that it is unrolled for a small state such as `[row, column]`."""
    for at, item in enumerate(left if left_leads else right):
        if at >= len(right if left_leads else left):
            return
        yield (item, right[at]) if left_leads else (left[at], item)


def _item_by_item(compare: Any, left: Any, right: Any, left_leads: bool) -> Any:
    is_equality = compare is operator.eq or compare is operator.ne
    if not (is_equality and type(left) is list and len(left) != len(right)):
        for mine, theirs in _pairs(left, right, left_leads):
            assert mine == mine  # Python takes a NaN for equal to the very same object.
            if not mine == theirs:  # noqa: SIM201
                return compare is operator.ne if is_equality else compare(mine, theirs)
    return compare(len(left), len(right))


def _never_equal(value: Value) -> bool:
    """To a list or a tuple. One of NumPy's numbers would be compared with each item."""
    found = as_number(value)
    is_text = isinstance(value, Static) and type(value.value) is str
    return value == NONE or is_text or bool(found and all(kind.weak for kind in found.kinds))


def _compare(function: Any, s: Builder, left: Value, right: Value) -> Value | None:
    classes = [_sequence_class(s, side) for side in (left, right)]
    if classes[0] and classes[0] == classes[1]:
        return inline_prelude(s, _item_by_item, Static(function), left, right, Static(isinstance(left, Tuple | Cell)))
    unlike = any(classes) and (all(classes) or _never_equal(right if classes[0] else left))
    return Static(function is operator.ne) if unlike and function in _EQUALITIES else None


for _function in (*_EQUALITIES, operator.lt, operator.le, operator.gt, operator.ge):
    rule(_function, among=(*LISTS, *CONTAINERS))(partial(_compare, _function))
