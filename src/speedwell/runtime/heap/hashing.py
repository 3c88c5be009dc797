"""`hash`, with Python's own results. So a user's `__hash__` can agree with a tuple's, and a set has Python's order."""

from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.heap.cells import (
    FUNCTION,
    Cell,
    FunctionCell,
    TextCell,
    TupleCell,
    is_absent,
    is_of_users_class,
    is_tuple,
    is_whole,
)
from speedwell.runtime.heap.cpython import PyHash_GetFuncDef
from speedwell.runtime.heap.lending import ask_python, is_immutable
from speedwell.runtime.heap.state import check_depth
from speedwell.runtime.native.language import (
    FLOAT,
    TEXT,
    TUPLE,
    Bytes,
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
    likely,
    native,
    outlined,
    python,
    replaces,
    rotated_left,
    shifted_in_zeros,
    tag_of,
)

HASH_MODULUS = 2**61 - 1
TUPLE_START, TUPLE_FACTOR, TUPLE_MIXER = 2870177450012600261, 14029467366897019727, 11400714785074694791
"""The primes of xxHash, on which the hash of a tuple is built."""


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
def other_hash(value: Value) -> int:
    if tag_of(value) == FLOAT:
        return hash_of_float(float_in(value))
    if has_method(value, "__hash__"):
        found = value.__hash__()
        if not is_whole(found):
            raise Fallback("`__hash__` gives {}", found)
        return never_minus_one(bits_of(found))
    if is_among(value, "unhashable"):
        raise Fallback("{} is not hashable", value)
    if is_tuple(value):
        return hash_of_tuple(value)
    if is_of_users_class(value) or (tag_of(value) == FUNCTION and is_absent(FunctionCell(value).first)):
        return never_minus_one(rotated_left(address_of(Cell(value).origin) or bits_of(value), 60))
    if not is_immutable(value) or value != value:
        raise Fallback("{} is not hashable in a kernel", value)
    return bits_of(ask_python(python(hash), (value,)))
