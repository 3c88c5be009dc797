"""`hash`, with Python's own results. So a user's `__hash__` can agree with a tuple's, and a set has Python's order."""

from ..guards.failures import Fallback
from ..native.language import (
    FLOAT,
    TEXT,
    TUPLE,
    Bytes,
    Struct,
    Value,
    address_of,
    assembly,
    bits_of,
    bits_of_float,
    depth_left,
    float_in,
    has_method,
    inline,
    is_among,
    is_within,
    kernel_has,
    likely,
    native,
    outlined,
    python,
    replaces,
    rotated_left,
    shifted_in_zeros,
    static,
    tag_of,
)
from .cells import (
    FROZEN_SET,
    FUNCTION,
    HASHED_WHILE_NEW,
    OPAQUE,
    Cell,
    FunctionCell,
    InstanceCell,
    SetCell,
    TextCell,
    TupleCell,
    is_absent,
    is_of_users_class,
    is_tuple,
    is_whole,
)
from .cpython import PyHash_GetFuncDef
from .lending import ask_python, is_immutable, simple_value
from .state import check_depth

HASH_MODULUS = 2**61 - 1
TUPLE_START, TUPLE_FACTOR, TUPLE_MIXER = 2870177450012600261, 14029467366897019727, 11400714785074694791
"""The primes of xxHash, on which the hash of a tuple is built."""


class Addresses(Struct):
    were_made_up: int
    """Whether an object was hashed by its address before Python had given it one."""
    are_real: int
    """Whether to hash such objects as Python will, now that they are Python's."""


ADDRESSES = static(Addresses)


@assembly("inttoptr i64 $0 to ptr", "call i64 $a(ptr $1, i64 $2) nounwind memory(read)")
def call_hash_function(address: int, letters: Bytes, length: int) -> int: ...


@inline
def never_minus_one(number: int) -> int:
    return -2 if number == -1 else number


@inline
def hash_of_int(number: int) -> int:
    if likely(is_within(number, HASH_MODULUS)):
        return number
    size = -number if number < 0 else number
    size = (size & HASH_MODULUS) + shifted_in_zeros(size, 61)
    size -= HASH_MODULUS if size >= HASH_MODULUS else 0
    return never_minus_one(-size if number < 0 else size)


@native
def hash_of_float(number: float) -> int:
    """The number modulo 2**61 - 1, where doubling is a rotation."""
    bits = bits_of_float(number)
    exponent, digits = bits >> 52 & 0x7FF, bits & (1 << 52) - 1
    if exponent == 0x7FF and digits:
        raise Fallback("a NaN is used as a key")
    if exponent == 0x7FF:
        return -314159 if bits < 0 else 314159
    digits |= (exponent > 0) << 52
    turn = ((exponent or 1) - 1075 + 61 * 18) % 61
    size = (digits << turn & HASH_MODULUS) | digits >> 61 - turn
    return never_minus_one(-size if bits < 0 else size)


@outlined
def hash_text(text: TextCell) -> int:
    if text.length:
        text.hash = never_minus_one(call_hash_function(PyHash_GetFuncDef()[0], text.letters, text.length))
    return text.hash


@inline
@replaces("builtins.hash")
def value_hash(value: Value) -> int:
    if is_whole(value):
        return hash_of_int(bits_of(value))
    if tag_of(value) == TEXT:
        return TextCell(value).hash or hash_text(value)
    return hash_of_tuple(value) if tag_of(value) == TUPLE else other_hash(value)


@native
def hash_of_tuple(cell: TupleCell) -> int:
    check_depth(depth_left())
    total = TUPLE_START
    for at in range(cell.length):
        total = rotated_left(total + value_hash(cell.items[at]) * TUPLE_FACTOR, 31) * TUPLE_MIXER
    total += cell.length ^ TUPLE_START ^ 3527539
    return 1546275796 if total == -1 else total


@outlined
def hash_of_members(table: SetCell) -> int:
    """The same in any order."""
    check_depth(depth_left())
    total = (table.length + 1) * 1927868237
    for at in range(table.mask + 1):
        if not is_absent(table.entries[at].key):
            hashed = value_hash(table.entries[at].key) if ADDRESSES.are_real else table.entries[at].hash
            total ^= (hashed ^ 89869747 ^ hashed << 16) * 3644798167
    total = (total ^ shifted_in_zeros(total, 11) ^ shifted_in_zeros(total, 25)) * 69069 + 907133923
    return 590923713 if total == -1 else total


@inline
def hash_of_frozenset(table: SetCell) -> int:
    if ADDRESSES.are_real:
        return hash_of_members(table)
    table.hash = table.hash or hash_of_members(table)
    return table.hash


@inline
def address_to_hash(value: Value) -> int:
    """It stays the same while the object is handed over."""
    cell = InstanceCell(value)
    if is_of_users_class(value):
        if not cell.origin:
            cell.assigned |= HASHED_WHILE_NEW
            ADDRESSES.were_made_up = 1
        if cell.assigned & HASHED_WHILE_NEW and not ADDRESSES.are_real:
            return bits_of(value)
    return address_of(cell.origin) or bits_of(value)


@outlined
def other_hash(value: Value) -> int:
    if tag_of(value) == FLOAT:
        return hash_of_float(float_in(value))
    if value is None:
        return bits_of(simple_value(python(hash(None))))
    if has_method(value, "__hash__"):
        found = value.__hash__()
        if not is_whole(found):
            raise Fallback("`__hash__` gives {}", found)
        return never_minus_one(bits_of(found))
    if kernel_has("has_sets"):
        if tag_of(value) == FROZEN_SET:
            return hash_of_frozenset(value)
    if is_among(value, "unhashable"):
        raise Fallback("{} is not hashable", value)
    if is_tuple(value):
        return hash_of_tuple(value)
    is_marker = tag_of(value) == OPAQUE and Cell(value).origin.type == python(object)
    if is_of_users_class(value) or is_marker or (tag_of(value) == FUNCTION and is_absent(FunctionCell(value).first)):
        return never_minus_one(rotated_left(address_to_hash(value), 60))
    if not is_immutable(value) or value != value:
        raise Fallback("{} is not hashable in a kernel", value)
    return bits_of(ask_python(python(hash), (value,)))
