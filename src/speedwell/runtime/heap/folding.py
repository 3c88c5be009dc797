"""`sum`, `min`, `max` and their kin. Over a generator expression the loop runs in place, with one of these steps."""

import sys

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    FLOAT,
    INT,
    TEXT,
    Value,
    first_of,
    float_in,
    fold,
    inline,
    native,
    replaces,
    tag_of,
)
from .cells import TupleCell, is_absent, is_real
from .numbers import is_finite, magnitude

IS_SUM_COMPENSATED = sys.version_info >= (3, 12)


@inline
def sum_start(start: Value = 0) -> tuple[Value, float, bool]:
    """The total, what rounding has lost of it, and whether Python still keeps track of that."""
    if tag_of(start) == TEXT:
        raise Fallback("`sum` starts from a string")
    return start, 0.0, IS_SUM_COMPENSATED and (tag_of(start) == INT or tag_of(start) == FLOAT)


@inline
def sum_step(state: tuple[Value, float, bool], item: Value) -> tuple[Value, float, bool]:
    total, lost, is_tracking = state
    if IS_SUM_COMPENSATED and is_tracking:
        if tag_of(total) == FLOAT and tag_of(item) == FLOAT:
            left, right = float_in(total), float_in(item)
            large, small = (left, right) if magnitude(left) >= magnitude(right) else (right, left)
            return left + right, lost + ((large - (left + right)) + small), True
        if not is_real(item):
            return sum_result(state) + item, 0.0, False
    total = total + item
    return total, lost, is_tracking and is_real(total)


@inline
def sum_result(state: tuple[Value, float, bool]) -> Value:
    total, lost, _ = state
    return float_in(total) + lost if IS_SUM_COMPENSATED and lost != 0.0 and is_finite(lost) else total


@native
@replaces("builtins.sum")
def builtin_sum(items: Value, /, start: Value = 0) -> Value:
    return fold(sum_step, sum_start(start), (item for item in items), sum_result)


@inline
def min_step(best: Value, item: Value) -> Value:
    return item if is_absent(best) or item < best else best


@inline
def max_step(best: Value, item: Value) -> Value:
    return item if is_absent(best) or item > best else best


@inline
def best_or_default(best: Value, default: Value = ABSENT) -> Value:
    if is_absent(best) and is_absent(default):
        raise ValueError("there is no smallest or largest of no items")
    return default if is_absent(best) else best


@native
def extreme(items: Value, key: Value, is_max: bool) -> Value:
    best = best_score = ABSENT
    for item in items:
        score = item if key is None else key(item)
        if is_absent(best) or (score > best_score if is_max else score < best_score):
            best, best_score = item, score
    return best


@inline
@replaces("builtins.min")
def builtin_min(items: Value, /, *others: Value, key: Value = None, default: Value = ABSENT) -> Value:
    return best_or_default(extreme(among(items, others, default), key, False), default)


@inline
@replaces("builtins.max")
def builtin_max(items: Value, /, *others: Value, key: Value = None, default: Value = ABSENT) -> Value:
    return best_or_default(extreme(among(items, others, default), key, True), default)


@inline
def among(first: Value, others: Value, default: Value) -> Value:
    if TupleCell(others).length and not is_absent(default):
        raise Fallback("several arguments and a default are given")
    return (first, *others) if TupleCell(others).length else first


@inline
def smallest(first: Value, second: Value, third: Value = ABSENT, fourth: Value = ABSENT) -> Value:
    best = second if second < first else first
    best = third if not is_absent(third) and third < best else best
    return fourth if not is_absent(fourth) and fourth < best else best


@inline
def largest(first: Value, second: Value, third: Value = ABSENT, fourth: Value = ABSENT) -> Value:
    best = second if second > first else first
    best = third if not is_absent(third) and third > best else best
    return fourth if not is_absent(fourth) and fourth > best else best


@inline
def unless_absent(item: Value) -> Value:
    if is_absent(item):
        raise Fallback("an enumeration has no such value")
    return item


@inline
def is_found(item: Value) -> bool:
    return not is_absent(item)


@native
@replaces("builtins.any")
def builtin_any(items: Value, /) -> bool:
    return is_found(first_of(True for item in items if item))


@native
@replaces("builtins.all")
def builtin_all(items: Value, /) -> bool:
    return not is_found(first_of(True for item in items if not item))


@native
@replaces("functools.reduce")
def functools_reduce(function: Value, items: Value, total: Value = ABSENT, /) -> Value:
    for item in items:
        total = item if is_absent(total) else function(total, item)
    if is_absent(total):
        raise Fallback("`reduce` is given no items")
    return total
