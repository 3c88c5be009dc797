"""What a `Counter` has beyond a dict."""

from collections.abc import Iterator

from ..guards.failures import Fallback
from ..native.language import Value, inline, method_of, native, replaces
from .cells import COUNTER, DictCell, is_dict, is_of_users_class
from .dicts import dict_get, dict_items, dict_pop, dict_store, dict_values, merge_into, new_dict
from .folding import builtin_sum
from .numbers import ADD, AND, OR, SUBTRACT
from .walking import walker_of


@native
@method_of(COUNTER, name="update")
def counter_update(counts: Value, other: Value = (), /) -> None:
    if is_of_users_class(other):
        raise Fallback("a Counter is made from {}", other)
    if is_dict(other) and not DictCell(counts).length:
        merge_into(counts, other)
    elif is_dict(other):
        for key, count in dict_items(other):
            dict_store(counts, key, count + dict_get(counts, key, 0))
    else:
        for key in other:
            dict_store(counts, key, dict_get(counts, key, 0) + 1)


@native
@replaces("collections.Counter")
def collections_counter(other: Value = (), /) -> Value:
    counter_update(made := new_dict(COUNTER), other)
    return made


@native
@method_of(COUNTER, name="subtract")
def counter_subtract(counts: Value, other: Value, /) -> None:
    if is_of_users_class(other):
        raise Fallback("{} is taken from a Counter", other)
    if is_dict(other):
        for key, count in dict_items(other):
            counts[key] -= count
    else:
        for key in other:
            counts[key] -= 1


@inline
@method_of(COUNTER, name="total")
def counter_total(counts: Value, /) -> Value:
    return builtin_sum(dict_values(counts))


@inline
@method_of(COUNTER, name="elements")
def counter_elements(counts: Value, /) -> Value:
    return each_so_often(walker_of(dict_items(counts)))


@native
def each_so_often(pairs: Value) -> Iterator[Value]:
    for key, count in pairs:
        for _ in range(count):
            yield key


@inline
def combined_count(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    if operation == ADD or operation == SUBTRACT:
        return left + right if operation == ADD else left - right
    if operation == OR:
        return right if left < right else left
    return (right if right < left else left) if is_in_place else (left if left < right else right)


@native
def counter_arithmetic(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    """The keys of the left come first, and only counts above 0 stay."""
    if not (operation == ADD or operation == SUBTRACT or operation == OR or operation == AND):
        raise Fallback("this operator is not supported with {} and {}", left, right)
    made = left if is_in_place else new_dict(COUNTER)
    for key, count in dict_items(left):
        if not is_in_place or operation == AND or key in right:
            made[key] = combined_count(operation, count, right[key], is_in_place)
    for key, count in dict_items(right) if operation != AND else ():
        if key not in left:
            made[key] = combined_count(operation, 0, count, is_in_place) if is_in_place or operation != ADD else count
    for key in [key for key, count in dict_items(made) if not count > 0]:
        dict_pop(made, key)
    return made
