"""Arithmetic operators, subscripts, `len`, `in` and calls, for every kind of value. The everyday cases are inlined."""

import abc
import operator

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    TEXT,
    TUPLE,
    Slots,
    Value,
    address_of,
    assembly,
    bits_of,
    call_code,
    depth_left,
    first_of,
    has_method,
    inline,
    kernel_has,
    likely,
    method_of,
    native,
    outlined,
    python,
    replaces,
    tag_of,
)
from .cells import (
    ARRAY,
    ATOM,
    COUNTER,
    DEFAULT_DICT,
    DEQUE,
    DICT,
    FUNCTION,
    GENERATOR,
    KEYS,
    LIST,
    OPAQUE,
    ORDERED_DICT,
    PAIRS,
    RANGE,
    SLICE,
    Cell,
    FunctionCell,
    ListCell,
    RangeCell,
    TextCell,
    TupleCell,
    has_tag_between,
    is_absent,
    is_dict,
    is_list,
    is_of_users_class,
    is_set,
    is_tuple,
    is_whole,
    row_of,
    value_of,
)
from .comparing import is_same_item
from .counters import counter_arithmetic
from .cpython import PyCallable_Check
from .dicts import dict_copy, dict_item, dict_pop, dict_store, entry_for, merge_into
from .lending import (
    KNOWN_TYPES,
    LENDING,
    ask_python,
    drain_to,
    is_immutable,
    item_in,
    python_result,
    python_type_of,
)
from .links import is_librarys_module
from .lists import (
    concatenated,
    delete_list_slice,
    deque_extend,
    is_row,
    items_to_change,
    list_extend,
    list_pop,
    position_in,
    repeated,
    search,
    sequence_slice,
    set_list_slice,
    slice_of,
)
from .making import new_range, new_slice, text_of_letter, tuple_of_row
from .numbers import ADD, ARITHMETIC_FUNCTIONS, MODULO, MULTIPLY, OR, on_numbers
from .set_algebra import set_arithmetic
from .sets import set_contains
from .state import check_depth
from .texts import are_texts, text_modulo, text_plus, text_search, text_slice


@inline
def value_arithmetic(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    found = on_numbers(operation, left, right)
    return found if likely(not is_absent(found)) else other_arithmetic(operation, left, right, is_in_place)


@outlined
def other_arithmetic(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    """The user's methods have declined."""
    check_depth(depth_left())  # a container's items may be added in their turn
    if operation == ADD and are_texts(left, right):
        return text_plus(left, right)
    if operation == ADD and is_in_place and is_list(left):
        list_extend(left, right) if tag_of(left) == LIST else deque_extend(left, right)
        return left
    if operation == ADD and ((is_tuple(left) and is_tuple(right)) or tag_of(left) == tag_of(right) == LIST):
        return concatenated(left, right)
    if operation == MULTIPLY and is_whole(left) and (tag_of(right) == LIST or is_tuple(right)):
        return repeated(right, bits_of(left))
    if operation == MULTIPLY and is_whole(right) and (tag_of(left) == LIST or is_tuple(left)):
        made = repeated(left, bits_of(right))
        if is_in_place and tag_of(left) == LIST:
            set_list_slice(left, None, None, None, made)
            return left
        return made
    if operation == MODULO and tag_of(left) == TEXT:
        return text_modulo(left, right)
    if operation == OR and tag_of(left) == DICT and tag_of(right) == DICT:
        merge_into(merged := left if is_in_place else dict_copy(left), right)
        return merged
    if kernel_has("has_counters"):
        if tag_of(left) == COUNTER and tag_of(right) == COUNTER:
            return counter_arithmetic(operation, left, right, is_in_place)
    if kernel_has("has_sets"):
        if not is_absent(made := set_arithmetic(operation, left, right, is_in_place)):
            return made
    if not is_immutable(left) or not is_immutable(right):
        raise Fallback("this operator is not supported with {} and {}", left, right)
    return ask_python(item_in(python(ARITHMETIC_FUNCTIONS), operation), (left, right))


@inline
@replaces("builtins.len")
def builtin_len(value: Value, /) -> int:
    if has_tag_between(value, TEXT, RANGE):
        return length_of(value)
    return other_len(value)


@assembly("inttoptr i64 $1 to ptr", "getelementptr i8, ptr $a, i64 8", "load i64, ptr $b")
def length_of(container: Value) -> int:
    """Every container has its length in the same place."""


@outlined
def other_len(value: Value) -> int:
    if has_method(value, "__len__"):
        if (length := int(value.__len__())) < 0:
            raise Fallback("`__len__` is negative")
        return length
    if is_tuple(value):
        return TupleCell(value).length
    if tag_of(value) != ATOM:
        raise Fallback("`len` is not supported with {}", value)
    return bits_of(ask_python(python(len), (value,)))


@inline
@replaces("operator.getitem")
def value_item(owner: Value, key: Value, /) -> Value:
    if has_tag_between(owner, TEXT, DEQUE) and likely(is_whole(key)):
        if tag_of(owner) == TEXT:
            return text_of_letter(TextCell(owner).letters[position_in(bits_of(key), TextCell(owner).length)])
        items, count = row_of(owner)
        return items[position_in(bits_of(key), count)]
    if is_dict(owner):
        return dict_item(owner, key)
    return owner.__getitem__(key) if has_method(owner, "__getitem__") else other_item(owner, key)


@native
@method_of(TEXT, TUPLE, LIST, DEQUE, DICT, DEFAULT_DICT, ORDERED_DICT, COUNTER, name="__getitem__")
def item_by_method(owner: Value, key: Value, /) -> Value:
    return value_item(owner, key)


@outlined
def other_item(owner: Value, key: Value) -> Value:
    if tag_of(key) == SLICE and (has_tag_between(owner, TEXT, LIST) or is_tuple(owner)):
        return value_slice(owner, TupleCell(key).items[0], TupleCell(key).items[1], TupleCell(key).items[2])
    if has_tag_between(owner, TEXT, DEQUE) or is_tuple(owner):
        return value_item(value_of(TUPLE, Cell(owner)) if is_tuple(owner) else owner, int(key))
    if tag_of(owner) == RANGE:
        span = RangeCell(owner)
        if tag_of(key) != SLICE:
            return span.start + position_in(int(key), span.length) * span.step
        bounds = TupleCell(key).items
        if bounds[2] is None and span.step == 1:
            first, _, count = slice_of(span.length, bounds[0], bounds[1], None)
            if count:
                return new_range(span.start + first, span.start + first + count, 1)
        start, stop, step = ask_python(python(bounds_of_slice), (owner, key))
        return new_range(start, stop, step)
    if tag_of(owner) != ATOM:
        raise Fallback("a subscript is not supported on {} with {}", owner, key)
    return ask_python(python(operator.getitem), (owner, key))


def bounds_of_slice(whole: range, cut: slice) -> tuple[int, int, int]:
    return whole[cut].start, whole[cut].stop, whole[cut].step


@inline
def value_slice(owner: Value, start: Value, stop: Value, step: Value) -> Value:
    if not has_tag_between(owner, TEXT, LIST) and not (is_tuple(owner) and not has_method(owner, "__getitem__")):
        cut = new_slice(start, stop, step)
        return (
            dict_item(owner, cut)
            if is_dict(owner)
            else owner.__getitem__(cut)
            if has_method(owner, "__getitem__")
            else other_item(owner, cut)
        )
    first, stride, count = slice_of(length_of(owner), start, stop, step)
    return (
        text_slice(owner, first, stride, count)
        if tag_of(owner) == TEXT
        else sequence_slice(owner, first, stride, count)
    )


@inline
def set_value_item(owner: Value, key: Value, new: Value) -> None:
    if tag_of(owner) == LIST and likely(is_whole(key)):
        at = position_in(bits_of(key), ListCell(owner).length)
        items_to_change(owner)[at] = new
    elif is_dict(owner):
        dict_store(owner, key, new)
    elif has_method(owner, "__setitem__"):
        owner.__setitem__(key, new)
    else:
        set_other_item(owner, key, new)


@outlined
def set_other_item(owner: Value, key: Value, new: Value) -> None:
    if tag_of(owner) == LIST and tag_of(key) == SLICE:
        set_list_slice(owner, TupleCell(key).items[0], TupleCell(key).items[1], TupleCell(key).items[2], new)
    elif is_list(owner):
        at = position_in(int(key), ListCell(owner).length)
        items_to_change(owner)[at] = new
    else:
        raise Fallback("an item cannot be assigned in a kernel on {}", owner)


@inline
def set_value_slice(owner: Value, start: Value, stop: Value, step: Value, new: Value) -> None:
    if tag_of(owner) == LIST:
        set_list_slice(owner, start, stop, step, new)
    else:
        set_value_item(owner, new_slice(start, stop, step), new)


@native
def delete_item(owner: Value, key: Value) -> None:
    if has_method(owner, "__delitem__"):
        owner.__delitem__(key)
    elif is_dict(owner):
        dict_pop(owner, key, None if tag_of(owner) == COUNTER else ABSENT)
    elif is_list(owner) and tag_of(key) != SLICE:
        list_pop(owner, int(key))
    elif tag_of(owner) == LIST:
        delete_list_slice(owner, TupleCell(key).items[0], TupleCell(key).items[1], TupleCell(key).items[2])
    else:
        raise Fallback("`del` is not supported on {} with {}", owner, key)


@inline
def value_in(item: Value, owner: Value) -> bool:
    if has_tag_between(owner, DICT, KEYS):
        return bool(entry_for(owner, item))
    if is_set(owner):
        return set_contains(owner, item)
    return search(owner, item) >= 0 if is_row(owner) else other_in(item, owner)


@outlined
def other_in(item: Value, owner: Value) -> bool:
    if has_method(owner, "__contains__"):
        return bool(owner.__contains__(item))
    if are_texts(item, owner):
        return text_search(owner, item, 0) >= 0
    if tag_of(owner) == RANGE and is_whole(item):
        span, number = RangeCell(owner), bits_of(item)
        is_inside = span.start <= number < span.stop if span.step > 0 else span.stop < number <= span.start
        return is_inside and (number - span.start) % span.step == 0
    if is_immutable(owner):
        return bool(ask_python(python(operator.contains), (owner, item)))
    if tag_of(owner) == PAIRS:
        if not is_tuple(item) or TupleCell(item).length != 2:
            return False
        entry = entry_for(owner, TupleCell(item).items[0])
        return bool(entry) and is_same_item(entry.value, TupleCell(item).items[1])
    if is_tuple(owner):
        return search(owner, item) >= 0
    return not is_absent(first_of(True for each in owner if is_same_item(each, item)))


@inline
def call_row(function: Value, arguments: Slots, count: int) -> Value:
    if has_method(function, "__call__"):
        function = function.__call__
    if not likely(tag_of(function) == FUNCTION and FunctionCell(function).code != 0):
        raise Fallback("{} is called, which the kernel has no code for", function)
    return call_code(FunctionCell(function).code, FunctionCell(function).first, arguments, count)


@inline
def call_list(function: Value, arguments: ListCell) -> Value:
    return call_row(function, arguments.items, arguments.length)


@inline
def rest_of_row(arguments: Slots, first: int, count: int) -> Value:
    return tuple_of_row(arguments + first, count - first) if count > first else ()


@inline
@replaces("builtins.isinstance")
def builtin_isinstance(value: Value, classes: Value, /) -> bool:
    if tag_of(classes) == FUNCTION and tag_of(value) < 64 and FunctionCell(classes).tags_asked >> tag_of(value) & 1:
        return FunctionCell(classes).tags_within >> tag_of(value) & 1 != 0
    return other_isinstance(value, classes)


@outlined
def other_isinstance(value: Value, classes: Value) -> bool:
    if tag_of(classes) == TUPLE:
        return not is_absent(first_of(True for each in classes if builtin_isinstance(value, each)))
    is_of_unknown_type = has_tag_between(value, FUNCTION, GENERATOR) and not Cell(value).origin
    if tag_of(classes) != FUNCTION or not Cell(classes).origin:
        raise Fallback("`isinstance` is not supported with {} and {}", value, classes)
    size, cls = LENDING.pool.size, FunctionCell(classes)
    if is_of_unknown_type and python_result(python(is_class_of_data), cls.origin) != python(True):
        raise Fallback("`isinstance` is not supported with {} and {}", value, classes)
    is_within_class = python_result(python(is_plain_subclass), python_type_of(value), cls.origin) == python(True)
    drain_to(size)
    if tag_of(value) < 64 and tag_of(value) != ATOM and tag_of(value) != OPAQUE and tag_of(value) != FUNCTION:
        cls.tags_asked |= 1 << tag_of(value)
        cls.tags_within |= is_within_class << tag_of(value)
    return is_within_class


def is_class_of_data(cls: type) -> bool:
    """No function, method or iterator is an instance of it."""
    return cls in KNOWN_TYPES.values() or (type(cls) is type and not is_librarys_module(cls.__module__))


@native
@replaces("builtins.callable")
def builtin_callable(value: Value, /) -> bool:
    if tag_of(value) == OPAQUE:
        return PyCallable_Check(Cell(value).origin) != 0
    return tag_of(value) == FUNCTION or has_method(value, "__call__")


@inline
@replaces("builtins.id")
def builtin_id(value: Value, /) -> int:
    if not (is_of_users_class(value) or has_tag_between(value, LIST, COUNTER)) or not Cell(value).origin:
        raise Fallback("`id` is asked of {} that Python has not made", value)
    return address_of(Cell(value).origin)


def is_plain_subclass(kind: type, cls: type) -> bool:
    if type(cls).__instancecheck__ not in (type.__instancecheck__, abc.ABCMeta.__instancecheck__):
        raise TypeError("the class decides for itself")
    return issubclass(kind, cls)


@inline
def matches_sequence(subject: Value) -> bool:
    if tag_of(subject) == OPAQUE or tag_of(subject) == ARRAY:
        raise Fallback("a pattern is not supported with {}", subject)
    return is_row(subject) or is_tuple(subject) or tag_of(subject) == RANGE


@inline
def matches_mapping(subject: Value) -> bool:
    if tag_of(subject) == OPAQUE:
        raise Fallback("a pattern is not supported with {}", subject)
    return is_dict(subject)
