"""Strings. Whatever is not here, and any string beyond Latin-1, is left to Python."""

import operator

from ..guards.failures import Fallback
from ..native.language import (
    INT,
    TEXT,
    TUPLE,
    Bytes,
    Value,
    bits_needed,
    bits_of,
    has_method,
    inline,
    is_within,
    likely,
    method_of,
    move_bytes,
    native,
    python,
    replaces,
    tag_of,
)
from .cells import ATOM, Cell, Py, TextCell, is_dict, is_of_users_class, row_of, value_of
from .comparing import memcmp
from .lending import ask_python
from .lists import builtin_list, is_row
from .making import new_text, text_of_letter, text_of_letters
from .state import spend

GROWING, SHORTEST_GROWING = -1, 64
"""In the place of the hash: one variable alone holds this text, and it has `room_to_grow`."""


@inline
def are_texts(left: Value, right: Value) -> bool:
    return tag_of(left) == TEXT and tag_of(right) == TEXT


@native
def text_slice(text: TextCell, first: int, step: int, count: int) -> Value:
    if step == 1 or count == 1:
        return text_of_letters(text.letters + first, count)
    made = new_text(count)
    for at in range(count):
        TextCell(made).letters[at] = text.letters[first + at * step]
    return made


@native
def text_plus(left: TextCell, right: TextCell) -> Value:
    made = new_text(left.length + right.length)
    move_bytes(TextCell(made).letters, left.letters, left.length)
    move_bytes(TextCell(made).letters + left.length, right.letters, right.length)
    return made


@inline
def room_to_grow(length: int) -> int:
    return 1 << bits_needed(length + 8)


@native
def text_appended(left: TextCell, right: TextCell) -> Value:
    length = left.length + right.length
    if length < SHORTEST_GROWING:
        return text_plus(left, right)
    if left.hash != GROWING or room_to_grow(length) != room_to_grow(left.length):
        old, left = left, TextCell(new_text(room_to_grow(length)))
        move_bytes(left.letters, old.letters, old.length)
    move_bytes(left.letters + (length - right.length), right.letters, right.length)
    left.length, left.hash = length, GROWING
    return value_of(TEXT, left)


@inline
def sealed_text(value: Value) -> Value:
    if tag_of(value) == TEXT and TextCell(value).hash == GROWING:
        TextCell(value).hash = 0
    return value


@inline
def appended_to(left: Value, right: Value) -> Value:
    """`+=` on a local variable. See `compiler/heap/appending.py`."""
    if are_texts(left, right):
        return text_appended(left, right)
    left = sealed_text(left)
    left += right
    return left


@native
@method_of(TEXT, name="join")
def text_join(separator: Value, parts: Value, /) -> Value:
    parts = parts if is_row(parts) else builtin_list(parts)
    items, count = row_of(parts)
    glue, length = TextCell(separator), 0
    for at in range(count):
        if tag_of(items[at]) != TEXT:
            return ask_python(python(str.join), (separator, builtin_list(parts)))
        length += TextCell(items[at]).length + (glue.length if at else 0)
    made = new_text(length)
    end = TextCell(made).letters
    for at in range(count):
        end = with_letters(with_letters(end, glue) if at and glue.length else end, items[at])
    return made


@inline
def with_letters(end: Bytes, text: TextCell) -> Bytes:
    if text.length == 1:
        end[0] = text.letters[0]
    else:
        move_bytes(end, text.letters, text.length)
    return end + text.length


@native
def text_search(text: TextCell, part: TextCell, start: int) -> int:
    spend(text.length >> 4)
    for at in range(start, text.length - part.length + 1):
        if not part.length or (text.letters[at] == part.letters[0] and is_part_at(text, part, at)):
            return at
    return -1


@inline
def is_part_at(text: TextCell, part: TextCell, at: int) -> bool:
    return part.length == 1 or memcmp(text.letters + at, part.letters, part.length) == 0


@native
@method_of(TEXT, name="find")
def text_find(text: Value, part: Value, start: int = 0, /) -> Value:
    if tag_of(part) != TEXT or start < 0:
        return ask_python(python(str.find), (text, part, start))
    return text_search(text, part, start)


@native
@method_of(TEXT, name="index")
def text_index(text: Value, part: Value, start: int = 0, /) -> Value:
    if (at := text_find(text, part, start)) < 0:
        raise ValueError("a string is not in another")
    return at


@native
@method_of(TEXT, name="count")
def text_count(text: Value, part: Value, /) -> Value:
    if tag_of(part) != TEXT or not TextCell(part).length:
        return ask_python(python(str.count), (text, part))
    count, at = 0, text_search(text, part, 0)
    while at >= 0:
        count, at = count + 1, text_search(text, part, at + TextCell(part).length)
    return count


@native
@method_of(TEXT, name="startswith")
def text_startswith(text: Value, part: Value, /) -> Value:
    if tag_of(part) != TEXT:
        return ask_python(python(str.startswith), (text, part))
    length = TextCell(part).length
    return length <= TextCell(text).length and memcmp(TextCell(text).letters, TextCell(part).letters, length) == 0


@native
@method_of(TEXT, name="endswith")
def text_endswith(text: Value, part: Value, /) -> Value:
    if tag_of(part) != TEXT:
        return ask_python(python(str.endswith), (text, part))
    start = TextCell(text).length - TextCell(part).length
    return start >= 0 and memcmp(TextCell(text).letters + start, TextCell(part).letters, TextCell(part).length) == 0


@native
def in_other_case(text: Value, first: int, change: int, in_python: Py) -> Value:
    made = new_text(TextCell(text).length)
    for at in range(TextCell(text).length):
        if (letter := TextCell(text).letters[at]) > 127:
            return ask_python(in_python, (text,))
        TextCell(made).letters[at] = letter + change if is_within(letter - first, 26) else letter
    return made


@inline
@method_of(TEXT, name="upper")
def text_upper(text: Value, /) -> Value:
    return in_other_case(text, 97, -32, python(str.upper))


@inline
@method_of(TEXT, name="lower")
def text_lower(text: Value, /) -> Value:
    return in_other_case(text, 65, 32, python(str.lower))


@native
def is_all_within(text: Value, first: int, count: int, case_bit: int, in_python: Py) -> Value:
    for at in range(TextCell(text).length):
        if (letter := TextCell(text).letters[at]) > 127:
            return ask_python(in_python, (text,))
        if not is_within((letter | case_bit) - first, count):
            return False
    return TextCell(text).length > 0


@inline
@method_of(TEXT, name="isdigit")
def text_isdigit(text: Value, /) -> Value:
    return is_all_within(text, 48, 10, 0, python(str.isdigit))


@inline
@method_of(TEXT, name="isalpha")
def text_isalpha(text: Value, /) -> Value:
    return is_all_within(text, 97, 26, 32, python(str.isalpha))


@inline
@replaces("builtins.ord")
def builtin_ord(text: Value, /) -> Value:
    if likely(tag_of(text) == TEXT and TextCell(text).length == 1):
        return TextCell(text).letters[0]
    return ask_python(python(ord), (text,))


@inline
@replaces("builtins.chr")
def builtin_chr(code: int, /) -> Value:
    return text_of_letter(code) if likely(is_within(code, 256)) else ask_python(python(chr), (code,))


@native
def digits_of(number: int) -> Value:
    """For a number whose negative fits too."""
    size, length = -number if number < 0 else number, 1 + (number < 0)
    rest = size
    while rest := rest // 10:
        length += 1
    if length == 1:
        return text_of_letter(48 + size)
    made = new_text(length)
    for at in range(length):
        TextCell(made).letters[length - 1 - at], size = 48 + size % 10, size // 10
    if number < 0:
        TextCell(made).letters[0] = 45
    return made


@native
def checked_text(found: Value) -> Value:
    if tag_of(found) != TEXT and (tag_of(found) != ATOM or Cell(found).origin.type != python(str)):
        raise Fallback("a method that should give a string gives {}", found)
    return found


@native
@replaces("builtins.repr")
def builtin_repr(value: Value, /) -> Value:
    if has_method(value, "__repr__"):
        return checked_text(value.__repr__())
    if is_of_users_class(value):
        raise Fallback("{} is shown by its address", value)
    return ask_python(python(repr), (value,), (), True)


@native
@replaces("builtins.str")
def builtin_str(value: Value = "", /) -> Value:
    if tag_of(value) == TEXT:
        return value
    if tag_of(value) == INT and bits_of(value) << 1:
        return digits_of(bits_of(value))
    if has_method(value, "__str__"):
        return checked_text(value.__str__())
    return builtin_repr(value) if is_of_users_class(value) else ask_python(python(str), (value,), (), True)


@native
@replaces("builtins.format")
def builtin_format(value: Value, form: Value = "", /) -> Value:
    if has_method(value, "__format__"):
        return checked_text(value.__format__(form))
    if form == "" and (is_of_users_class(value) or tag_of(value) == TEXT or tag_of(value) == INT):
        return builtin_str(value)
    return ask_python(python(format), (value, form), (), not is_of_users_class(value))


@native
def text_modulo(text: Value, values: Value) -> Value:
    """Inside a container the user's objects are shown by `repr`, but here that depends on the text."""
    for value in values if tag_of(values) == TUPLE else (values,):
        if is_of_users_class(value) or is_dict(value):
            return ask_python(python(operator.mod), (text, values))
    return ask_python(python(operator.mod), (text, values), (), True)
