"""Gives a kernel's results the classes that the original's would have."""

from typing import Any

import numpy as np

_SCALAR_CLASSES: dict[int, Any] = {np.dtype(code).num: np.dtype(code).type for code in "?bBhHiIlLqQfdFD"}


def retyped(value: Any, code: int) -> Any:
    """`code` is four times a dtype's number, plus 1 for Python's own class, or 2 for an array of rank 0."""
    cls = _SCALAR_CLASSES[code // 4]
    number = cls(value if issubclass(cls, np.complexfloating) else value.real)
    return number.item() if code % 4 == 1 else np.array(number) if code % 4 == 2 else number


def with_fields(cls: Any, fields: dict[str, Any]) -> Any:
    """An object whose `__init__` a kernel has already run."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    made = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


def view_of(array: Any) -> tuple[Any, ...]:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


def arrays_in(lists: Any) -> Any:
    """The latest first."""
    for each in reversed(lists):
        yield from arrays_in(each) if type(each) is list else [each]


def each_array_once(found: Any, made: dict[Any, Any], *lists: Any) -> Any:
    """An array, or lists of them, with one object for each view of memory. That may be an item of one of `lists`."""
    if type(found) is list:
        return [each_array_once(each, made) for each in found]
    view = view_of(found)
    found = next((each for each in arrays_in(lists) if view_of(each) == view), found) if lists else found
    return made.setdefault(view, found) if found.size else found


def each_matrix_once(array: Any, made: dict[Any, Any]) -> Any:
    """One `np.matrix` for each view of memory. The user's own are given first."""
    matrix = array if type(array) is np.matrix else array.view(np.matrix)
    return made.setdefault((np.matrix, view_of(array)), matrix) if array.size else matrix
