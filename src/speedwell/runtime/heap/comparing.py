"""Equality, order, identity and truth."""

import enum
import operator
import types

from ..guards.failures import Fallback
from ..native.language import (
    BOOL,
    FIRST_CLASS,
    FLOAT,
    INT,
    NONE,
    NOT_IMPLEMENTED,
    TEXT,
    TUPLE,
    Bytes,
    Value,
    Words,
    bits_of,
    c_function,
    cold,
    depth_left,
    first_of,
    float_in,
    has_method,
    inline,
    int32,
    is_within,
    native,
    outlined,
    python,
    replaces,
    tag_of,
)
from .cells import (
    ATOM,
    COUNTER,
    DICT,
    FROZEN_SET,
    FUNCTION,
    GENERATOR,
    KEYS,
    LIST,
    NUMPY_BOOL,
    NUMPY_FLOAT,
    ORDERED_DICT,
    PAIRS,
    RANDOM,
    RANGE,
    SET,
    SLICE,
    VALUES,
    Cell,
    FunctionCell,
    ListCell,
    TextCell,
    TupleCell,
    has_cell,
    has_tag_between,
    is_absent,
    is_dict,
    is_identical,
    is_list,
    is_of_users_class,
    is_set,
    is_tuple,
    is_whole,
    real_in,
    row_of,
    value_of,
)
from .lending import (
    LENDING,
    ask_python,
    drain_to,
    is_immutable,
    item_in,
    lend,
    python_result,
    python_type_of,
)
from .state import check_depth

LESS, AT_MOST, EQUAL, UNEQUAL, GREATER, AT_LEAST = range(6)
COMPARING_FUNCTIONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)


@inline
def holds_for_ints(test: int, left: int, right: int) -> bool:
    if test == LESS or test == AT_LEAST:
        return (left < right) == (test == LESS)
    return (
        (left > right) == (test == GREATER)
        if test == GREATER or test == AT_MOST
        else (left == right) == (test == EQUAL)
    )


@inline
def holds_for_floats(test: int, left: float, right: float) -> bool:
    if test == LESS or test == AT_MOST:
        return left < right if test == LESS else left <= right
    if test == GREATER or test == AT_LEAST:
        return left > right if test == GREATER else left >= right
    return (left == right) == (test == EQUAL)


@inline
def is_exact_real(value: Value) -> bool:
    """Whether it is a number that a float holds exactly."""
    return tag_of(value) == FLOAT or (is_whole(value) and is_within(bits_of(value) + (1 << 53), 1 << 54))


@inline
def is_same_text(left: TextCell, right: TextCell) -> bool:
    if left.length != right.length or Words(left.letters)[0] != Words(right.letters)[0]:
        return False
    return left.length <= 8 or left == right or text_order(left, right) == 0


@c_function
def memcmp(left: Bytes, right: Bytes, count: int) -> int32: ...


@inline
def text_order(left: TextCell, right: TextCell) -> int:
    shorter = left.length if left.length < right.length else right.length
    return memcmp(left.letters, right.letters, shorter) or left.length - right.length


@inline
def value_compare(test: int, left: Value, right: Value) -> Value:
    if is_whole(left) and is_whole(right):
        return holds_for_ints(test, bits_of(left), bits_of(right))
    if is_exact_real(left) and is_exact_real(right):
        return holds_for_floats(test, real_in(left), real_in(right))
    if test == EQUAL or test == UNEQUAL:
        if tag_of(left) == TEXT and tag_of(right) == TEXT:
            return is_same_text(left, right) == (test == EQUAL)
        if is_plainly_unlike(left, right) or is_plainly_unlike(right, left):
            return test == UNEQUAL
    return other_compare(test, left, right)


@inline
def is_plainly_unlike(left: Value, right: Value) -> bool:
    is_simple = tag_of(left) == NONE or tag_of(left) == TEXT
    return is_simple and tag_of(right) != tag_of(left) and tag_of(right) <= GENERATOR


@inline
def is_same_item(left: Value, right: Value) -> bool:
    """As containers compare: an object equals itself. Whether two NaNs were one object is no longer known."""
    if tag_of(left) == tag_of(right):
        if tag_of(left) <= INT or (bits_of(left) == bits_of(right) and has_cell(left) and tag_of(left) != VALUES):
            return bits_of(left) == bits_of(right)
        if tag_of(left) == TEXT:
            return is_same_text(left, right)
        if tag_of(left) == TUPLE and are_same_words(left, right):
            return True
    return is_equal_item(left, right)


@native
def are_same_words(left: TupleCell, right: TupleCell) -> bool:
    """A quick way to find that a key such as `(row, column)` is the one whose hash it has."""
    if left.length != right.length:
        return False
    for at in range(left.length):
        if not is_identical(left.items[at], right.items[at]) or INT < tag_of(left.items[at]) < TEXT:
            return False
    return True


@outlined
def is_equal_item(left: Value, right: Value) -> bool:
    if tag_of(left) == TUPLE and tag_of(right) == TUPLE:
        return TupleCell(left).length == TupleCell(right).length and first_unlike(left, right) == TupleCell(left).length
    is_equal = bool(left == right)
    if not is_equal and is_identical(left, right):
        raise Fallback("a NaN in a container is compared with another")
    return is_equal


@native
def first_unlike(left: Value, right: Value) -> int:
    """The position at which two lists or two tuples part, or one ends."""
    check_depth(depth_left())
    at = 0
    while True:
        (lefts, left_count), (rights, right_count) = row_of(left), row_of(right)
        if at >= left_count or at >= right_count or not is_same_item(lefts[at], rights[at]):
            return at
        at += 1


@native
def compare_any(test: int, left: Value, right: Value) -> Value:
    if test == LESS or test == AT_MOST:
        return left < right if test == LESS else left <= right
    return left > right if test == GREATER else left >= right


@outlined
def other_compare(test: int, left: Value, right: Value) -> Value:
    """The user's methods have declined."""
    is_equality = test == EQUAL or test == UNEQUAL
    if (is_tuple(left) and is_tuple(right)) or (is_list(left) and tag_of(left) == tag_of(right)):
        if is_equality and is_list(left) and ListCell(left).length != ListCell(right).length:
            return test == UNEQUAL
        at = first_unlike(left, right)
        (lefts, left_count), (rights, right_count) = row_of(left), row_of(right)
        if at >= left_count or at >= right_count:
            return holds_for_ints(test, left_count, right_count)
        return test == UNEQUAL if is_equality else compare_any(test, lefts[at], rights[at])
    if tag_of(left) == TEXT and tag_of(right) == TEXT:
        return holds_for_ints(test, text_order(left, right), 0)
    if is_equality and tag_of(left) == NONE and tag_of(right) == NONE:
        return test == EQUAL
    if is_immutable(left) and is_immutable(right):
        return ask_python(item_in(python(COMPARING_FUNCTIONS), test), (left, right))
    if has_tag_between(left, DICT, FROZEN_SET) and has_tag_between(right, DICT, FROZEN_SET):
        return compare_tables(test, left, right)
    if not is_equality or not is_compared_plainly(left, right) or not is_compared_plainly(right, left):
        raise Fallback("{} cannot be compared with {} in a kernel", left, right)
    return (is_identical(left, right) or is_same_method(left, right)) == (test == EQUAL)


@inline
def is_compared_plainly(value: Value, other: Value) -> bool:
    """NumPy's numbers compare with each item of a list, and a library's object may do anything."""
    if tag_of(value) == ATOM:
        return Cell(value).origin.type == python(int) or Cell(value).origin.type == python(str)
    if has_tag_between(value, NUMPY_FLOAT, NUMPY_BOOL):
        return is_of_users_class(other) and not is_tuple(other)
    return (tag_of(value) < ATOM and tag_of(value) != SLICE) or is_of_users_class(value)


@inline
def is_same_method(left: Value, right: Value) -> bool:
    if tag_of(left) != FUNCTION or tag_of(right) != FUNCTION:
        return False
    one, other = FunctionCell(left), FunctionCell(right)
    check_own_method(one)
    check_own_method(other)
    if (one.origin and not one.code) or (other.origin and not other.code):
        if python_type_of(left) == python(types.MethodType) or python_type_of(right) == python(types.MethodType):
            raise Fallback("methods are compared")
    return tag_of(one.name) == TEXT and one.code == other.code and is_identical(one.first, other.first)


@cold
def check_own_method(function: FunctionCell) -> None:
    """Here a static method is bound to the object that it was looked up on, and a class method too."""
    if not function.origin and is_of_users_class(function.first):
        size = LENDING.pool.size
        answer = python_result(python(binds_object), python_type_of(function.first), lend(function.name, False))
        drain_to(size)
        if answer != python(True):
            raise Fallback("a static method or a class method is compared")


def binds_object(cls: type, name: str) -> bool:
    return type(next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)) is types.FunctionType


@native
def compare_tables(test: int, left: Value, right: Value) -> bool:
    check_depth(depth_left())
    if is_set(left) and is_set(right):
        small, large = (right, left) if test == GREATER or test == AT_LEAST else (left, right)
        if test == EQUAL or test == UNEQUAL:
            return (len(small) == len(large) and is_subset(small, large)) == (test == EQUAL)
        return holds_for_ints(test, len(left), len(right)) and is_subset(small, large)
    if not is_dict(left) or not is_dict(right) or (test != EQUAL and test != UNEQUAL):
        raise Fallback("{} cannot be compared with {} in a kernel", left, right)
    if tag_of(left) == COUNTER and tag_of(right) == COUNTER:
        unlike = first_of(True for table in (left, right) for key in table if not left[key] == right[key])
        return is_absent(unlike) == (test == EQUAL)
    if len(left) != len(right):
        return test == UNEQUAL
    for key, value in value_of(PAIRS, Cell(left)):
        if key not in right or not is_same_item(value, right[key]):
            return test == UNEQUAL
    if tag_of(left) == ORDERED_DICT and tag_of(right) == ORDERED_DICT:
        return is_absent(first_of(True for one, other in zip(left, right) if not is_same_item(one, other))) == (
            test == EQUAL
        )
    return test == EQUAL


@native
def is_subset(small: Value, large: Value) -> bool:
    return is_absent(first_of(True for item in small if item not in large))


@inline
def value_is(left: Value, right: Value) -> bool:
    if tag_of(left) != tag_of(right):
        return False
    if tag_of(left) <= BOOL or is_of_users_class(left) or has_tag_between(left, LIST, COUNTER):
        return bits_of(left) == bits_of(right)
    return other_is(left, right)


@outlined
def other_is(left: Value, right: Value) -> bool:
    """Equal numbers and strings may or may not be one object in Python."""
    is_same = bits_of(left) == bits_of(right)
    if tag_of(left) == NOT_IMPLEMENTED or (tag_of(left) == INT and is_within(bits_of(left) + 5, 262)):
        return is_same
    if is_same and (tag_of(left) == TUPLE or tag_of(left) == RANGE):
        return True
    if has_cell(left) and Cell(left).origin and Cell(right).origin and not has_tag_between(left, KEYS, PAIRS):
        if tag_of(left) != ATOM and (tag_of(left) != TEXT or TextCell(left).length > 1):
            return Cell(left).origin == Cell(right).origin
    if tag_of(left) == TEXT and TextCell(left).length == 1 and is_same_text(left, right):
        return True
    if tag_of(left) == FUNCTION and not is_same:
        check_own_method(left)
        check_own_method(right)
    if tag_of(left) == SET or has_tag_between(left, FUNCTION, RANDOM) or tag_of(left) > ATOM:
        return is_same
    if not is_same and (not has_cell(left) or not left == right):
        return False
    raise Fallback("`is` compares {} with an equal one", left)


@inline
def check_declines(left: Value) -> None:
    """The right operand's method gets its turn only if the left one's declines, as Python's own classes do."""
    if has_tag_between(left, NUMPY_FLOAT, NUMPY_BOOL) or has_tag_between(left, ATOM, FIRST_CLASS - 1):
        raise Fallback("{} is the left operand of one of your objects", left)


@inline
@replaces("builtins.bool")
def value_truth(value: Value = False) -> bool:
    if tag_of(value) <= INT:
        return bits_of(value) != 0
    if tag_of(value) == FLOAT:
        return float_in(value) != 0.0
    if tag_of(value) == LIST:
        return ListCell(value).length != 0
    if is_of_users_class(value) and not (
        has_method(value, "__bool__") or has_method(value, "__len__") or is_tuple(value)
    ):
        return True
    return other_truth(value)


@outlined
def other_truth(value: Value) -> bool:
    if has_method(value, "__bool__"):
        found = value.__bool__()
        if tag_of(found) != BOOL:
            raise Fallback("`__bool__` gives {}", found)
        return bits_of(found) != 0
    if has_tag_between(value, FUNCTION, RANDOM) and python_type_of(value) != python(enum.EnumType):
        return True
    if is_of_users_class(value) or has_tag_between(value, TEXT, RANGE):
        return len(value) != 0
    return bits_of(ask_python(python(bool), (value,))) != 0
