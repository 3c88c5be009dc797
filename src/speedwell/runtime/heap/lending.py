"""Has Python compute what the library has no code for. It gets copies, so a call must not change its arguments."""

import collections
import random
import types
from typing import Annotated, Any

from ..guards.failures import Fallback
from ..native.language import (
    ABSENT,
    BOOL,
    CATCHABLE,
    FIRST_CLASS,
    FLOAT,
    INT,
    NONE,
    NOT_IMPLEMENTED,
    TEXT,
    TUPLE,
    Int32s,
    Struct,
    Value,
    Words,
    address_of,
    bits_of,
    cold,
    depth_left,
    first_of,
    float_in,
    inline,
    kernel_has,
    native,
    outlined,
    python,
    size_of,
    static,
    tag_of,
)
from .cells import (
    ATOM,
    COUNTER,
    DEFAULT_DICT,
    DEQUE,
    DICT,
    FROZEN_SET,
    FUNCTION,
    GENERATOR,
    KEYS,
    LIST,
    NO_OBJECT,
    OPAQUE,
    ORDERED_DICT,
    PAIRS,
    RANDOM,
    RANGE,
    SET,
    SLICE,
    VALUES,
    Cell,
    ListCell,
    Py,
    RangeCell,
    TextCell,
    TupleCell,
    has_cell,
    has_tag_between,
    is_absent,
    is_of_users_class,
    is_set,
    row_of,
    value_of,
)
from .cpython import (
    Py_DecRef,
    Py_IncRef,
    PyBytes_AsString,
    PyErr_Clear,
    PyErr_ExceptionMatches,
    PyErr_Occurred,
    PyFloat,
    PyFloat_FromDouble,
    PyList,
    PyList_Append,
    PyList_New,
    PyList_SetSlice,
    PyLong_AsLongLongAndOverflow,
    PyLong_FromLongLong,
    PyObject_Call,
    PyTuple,
    PyTuple_New,
    PyUnicode_AsLatin1String,
    PyUnicode_DecodeLatin1,
)
from .making import new_list, push, text_of_letters, tuple_of_row
from .memory import add_owner, allocate
from .state import check_depth, note_failure

KNOWN_TYPES: dict[int, Any] = {
    NONE: type(None), BOOL: bool, INT: int, FLOAT: float, NOT_IMPLEMENTED: type(NotImplemented), TEXT: str,
    TUPLE: tuple, LIST: list, DEQUE: collections.deque, DICT: dict, DEFAULT_DICT: collections.defaultdict,
    ORDERED_DICT: collections.OrderedDict, COUNTER: collections.Counter, KEYS: type({}.keys()),
    VALUES: type({}.values()), PAIRS: type({}.items()), SET: set, FROZEN_SET: frozenset, RANGE: range, SLICE: slice,
    RANDOM: random.Random,
}  # fmt: skip
CHANGING_TYPES = {KNOWN_TYPES[tag]: tag for tag in (*range(LIST, COUNTER + 1), SET)}


def is_atom_type(kind: type) -> bool:
    """Named as text, so that no library has to be imported."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    is_numpys = name.startswith("numpy.") and any(
        base.__name__ in ("number", "bool", "str_", "dtype") for base in kind.__mro__
    )
    return is_numpys or kind in (int, str, complex, bytes, type(...)) or name == "fractions.Fraction"


class Lending(Struct):
    pool: Py
    """A list that holds the references which the library has."""
    scratch: Annotated[Words, 4]
    classes: Py
    """A `ClassFacts` for each of the user's classes."""


LENDING = static(Lending)


class Shown:
    """Stands in for one of the user's objects in a container that is to be printed."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


def shown_set(kind: type, members: list[Any]) -> Shown:
    inside = f"{{{repr(members)[1:-1]}}}" if members else ""
    return Shown(inside if kind is set and members else f"{kind.__name__}({inside})")


@inline
def item_in(python_tuple: Py, at: int) -> Py:
    return Py(PyTuple(python_tuple).items[at])


@outlined
def unless_raised(result: Py) -> Py:
    """Where Python raised an ordinary error on equal data, the kernel raises the same. An interrupt stays pending.

    A subclass will not do, since the program may have a handler for just that.
    """
    if result:
        return result
    code = 0
    for at in range(python(CATCHABLE).size):
        code = at + 1 if PyErr_Occurred() == item_in(python(CATCHABLE), at) else code
    is_warning = PyErr_ExceptionMatches(python(Warning))
    if PyErr_ExceptionMatches(python(Exception)):
        PyErr_Clear()
    note_failure(code, "a library warns here" if is_warning else "Python raises an error here")
    raise


@outlined
def pooled(reference: Py) -> Py:
    """Takes over a new reference, and keeps it until the pool is drained."""
    has_failed = PyList_Append(LENDING.pool, unless_raised(reference))
    Py_DecRef(reference)
    return unless_raised(Py(0) if has_failed else reference)


@inline
def new_reference(thing: Py) -> Py:
    Py_IncRef(thing)
    return thing


@inline
def drain_to(size: int) -> None:
    PyList_SetSlice(LENDING.pool, size, LENDING.pool.size, Py(0))


@outlined
def python_pack(count: int, first: Py, second: Py, third: Py, fourth: Py) -> Py:
    """A tuple of so many, in the pool."""
    made = pooled(PyTuple_New(count))
    for at in range(count):
        item = first if at == 0 else second if at == 1 else third if at == 2 else fourth
        PyTuple(made).items[at] = address_of(new_reference(item))
    return made


@outlined
def python_result(function: Py, first: Py, second: Py = NO_OBJECT, third: Py = NO_OBJECT) -> Py:
    arguments = python_pack(1 + bool(second) + bool(third), first, second, third, Py(0))
    return pooled(PyObject_Call(function, arguments, Py(0)))


@outlined
def python_type_of(value: Value) -> Py:
    if is_of_users_class(value):
        return item_in(item_in(LENDING.classes, tag_of(value) - FIRST_CLASS), 0)
    if has_cell(value) and Cell(value).origin and not has_tag_between(value, KEYS, PAIRS):
        return Cell(value).origin.type
    found = item_in(python(tuple(map(KNOWN_TYPES.get, range(FIRST_CLASS)))), tag_of(value))
    if tag_of(value) == FUNCTION or tag_of(value) == GENERATOR:
        return python(types.FunctionType) if tag_of(value) == FUNCTION else python(types.GeneratorType)
    return python(object) if found == python(None) else found


@native
def simple_object(value: Value) -> Py:
    """A new reference to a number, a string or a constant, and else null."""
    if tag_of(value) == INT:
        return unless_raised(PyLong_FromLongLong(bits_of(value)))
    if tag_of(value) == FLOAT:
        return unless_raised(PyFloat_FromDouble(float_in(value)))
    if tag_of(value) == TEXT:
        text = TextCell(value)
        return (
            new_reference(text.origin)
            if text.origin
            else unless_raised(PyUnicode_DecodeLatin1(text.letters, text.length, 0))
        )
    if tag_of(value) == BOOL:
        return new_reference(python(True) if bits_of(value) else python(False))
    if tag_of(value) == NONE or tag_of(value) == NOT_IMPLEMENTED:
        return new_reference(python(None) if tag_of(value) == NONE else python(NotImplemented))
    return Py(0)


@outlined
def lend(value: Value, is_to_show: bool) -> Py:
    """An equal Python object, in the pool."""
    check_depth(depth_left())
    if simple := simple_object(value):
        return pooled(simple)
    tag = tag_of(value)
    if tag == ATOM or (
        tag == FUNCTION and Cell(value).origin and (is_to_show or is_librarys_class(Cell(value).origin))
    ):
        return Cell(value).origin
    if is_of_users_class(value) and is_to_show:
        return python_result(python(Shown), lend(repr(value), False))
    if tag == TUPLE or tag == SLICE or tag == LIST:
        items, count = row_of(value)
        made = pooled(PyList_New(count))
        for at in range(count):
            PyList(made).items[at] = address_of(new_reference(lend(items[at], is_to_show)))
        if tag == SLICE:
            return pooled(PyObject_Call(python(slice), python_result(python(tuple), made), Py(0)))
        return made if tag == LIST else python_result(python(tuple), made)
    if tag == RANGE:
        span = RangeCell(value)
        return pooled(PyObject_Call(python(range), lend((span.start, span.stop, span.step), False), Py(0)))
    if tag == DEQUE:
        most = lend(ListCell(value).extra - 1, False) if ListCell(value).extra else python(None)
        return python_result(python(collections.deque), lend(list(value), is_to_show), most)
    if tag == DICT:
        return python_result(python(dict), lend(list(value_of(PAIRS, Cell(value))), is_to_show))
    if kernel_has("has_sets"):
        if is_set(value) and is_to_show:
            return python_result(python(shown_set), python_type_of(value), lend(list(value), True))
    if tag == GENERATOR and not is_to_show:
        return python_result(python(iter), lend(list(value), False))
    raise Fallback("{} cannot be handed to Python from a kernel", value)


@native
def is_librarys_class(thing: Py) -> bool:
    """As in `dtype=float`."""
    return thing.type == python(type) and python_result(python(is_lendable_class), thing) == python(True)


def is_lendable_class(cls: type) -> bool:
    return cls in (float, bool) or is_atom_type(cls)


@native
def simple_value(thing: Py) -> Value:
    """A number that fits or a constant, and else `ABSENT`."""
    if thing.type == python(float):
        return PyFloat(thing).number
    if thing.type == python(int):
        LENDING.scratch[3] = 0
        number = PyLong_AsLongLongAndOverflow(thing, Int32s(LENDING.scratch + 3))
        return ABSENT if LENDING.scratch[3] else number
    if thing.type == python(bool):
        return thing == python(True)
    return None if thing == python(None) else NotImplemented if thing == python(NotImplemented) else ABSENT


@native
def text_from(thing: Py) -> Value:
    """`ABSENT` unless it is Latin-1."""
    data = PyUnicode_AsLatin1String(thing)
    if not data:
        PyErr_Clear()
        return ABSENT
    text = text_of_letters(PyBytes_AsString(data), data.size)
    Py_DecRef(data)
    return text


@outlined
def adopt(thing: Py) -> Value:
    """What Python has just made, or a constant. A list that something else holds would lose its identity."""
    check_depth(depth_left())
    found = text_from(thing) if thing.type == python(str) else simple_value(thing)
    if not is_absent(found):
        return found
    if thing.type == python(tuple) or (thing.type == python(list) and thing.references == 1):
        items = PyTuple(thing).items if thing.type == python(tuple) else PyList(thing).items
        made = new_list(thing.size)
        for at in range(thing.size):
            push(made, adopt(Py(items[at])))
        return tuple_of_row(ListCell(made).items, thing.size) if thing.type == python(tuple) else made
    if thing.type != python(int) and python_result(python(is_atom_type), thing.type) != python(True):
        raise Fallback("a library gives an object that a kernel cannot hold")
    cell = Cell(allocate(size_of(Cell), False))
    add_owner(cell)
    cell.origin = new_reference(thing)
    return value_of(ATOM, cell)


@outlined
def ask_python(function: Py, arguments: Value, keywords: Value = (), is_to_show: bool = False) -> Value:
    """`arguments` is a tuple, and `keywords` one of pairs."""
    size = LENDING.pool.size
    try:
        named = python_result(python(dict), lend(keywords, False)) if TupleCell(keywords).length else Py(0)
        answer = adopt(pooled(PyObject_Call(function, lend(arguments, is_to_show), named)))
    except Exception:
        drain_to(size)
        raise
    drain_to(size)
    return answer


@inline
def through_python(function: Cell, arguments: Value, keywords: Value = ()) -> Value:
    return ask_python(function.origin, tuple(arguments), keywords)


def call_method_named(owner: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(owner, name)(*arguments, **keywords)


@inline
def is_immutable(value: Value) -> bool:
    return has_tag_between(value, NONE, TEXT) or tag_of(value) == ATOM or tag_of(value) == RANGE


@cold
def other_method(owner: Value, name: Value, arguments: Value, keywords: Value) -> Value:
    if not is_immutable(owner):
        raise Fallback("`{1}` is not supported with {0}", owner, name)
    is_to_show = name == "format" and is_absent(first_of(True for each in arguments if is_of_users_class(each)))
    return ask_python(python(call_method_named), (owner, name, *arguments), keywords, is_to_show)


@cold
def other_attribute(owner: Value, name: Value, may_lack: bool) -> Value:
    """Every attribute that a kernel names is known to the user's classes that have it."""
    if may_lack and is_of_users_class(owner):
        return ABSENT
    if may_lack and tag_of(owner) != OPAQUE and tag_of(owner) != FUNCTION:
        size = LENDING.pool.size
        has_it = python_result(python(hasattr), python_type_of(owner), lend(name, False)) == python(True)
        drain_to(size)
        if not has_it:
            return ABSENT
    if is_immutable(owner) or (tag_of(owner) == FUNCTION and Cell(owner).origin and name == "__name__"):
        return ask_python(python(getattr), (owner, name), (), True)
    raise Fallback("`{1}` is not supported with {0}", owner, name)


@inline
def class_datum(value: Value) -> Value:
    """A kernel may have put a function in its place, which an object would get as a method."""
    if tag_of(value) == FUNCTION and python_type_of(value) == python(types.FunctionType):
        raise Fallback("a function is assigned to a class")
    return value
