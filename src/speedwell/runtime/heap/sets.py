"""Sets."""

from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.heap.cells import Py
from speedwell.runtime.native.language import Value, native


@native
def set_contains(members: Value, item: Value) -> bool:
    raise Fallback("sets are not supported")


@native
def next_member(members: Value, position: int) -> tuple[Value, int]:
    raise Fallback("sets are not supported")


@native
def set_arithmetic(operation: int, left: Value, right: Value, is_in_place: bool) -> Value:
    raise Fallback("sets are not supported")


@native
def new_set(tag: int) -> Value:
    raise Fallback("sets are not supported")


@native
def members_taken(members: Value) -> Value:
    raise Fallback("sets are not supported")


@native
def fill_set(members: Value, contents: Value) -> None:
    raise Fallback("sets are not supported")


@native
def set_object_for(members: Value) -> Py:
    raise Fallback("sets are not supported")


@native
def write_down_set(members: Value, origin: Py, is_new: bool) -> None:
    raise Fallback("sets are not supported")
