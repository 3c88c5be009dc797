"""The members of an `enum.Enum`. Each is an `Outside`, and one that varies is a `Choice` among them."""

import operator
from enum import Enum, IntEnum
from functools import partial
from typing import Any, TypeGuard

from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.outside import adopt, member_kind
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import NdArray, Outside, Static, Value


@rule(getattr, on=Outside)
def _field(s: Builder, member: Outside, key: Static) -> Value | None:
    if not member.is_a(Enum) or key.value not in ("name", "value"):
        return None
    is_standard = f"member_of(type({member.name}), {key.value!r}) is vars(sys.modules['enum'].Enum)[{key.value!r}]"
    if not s.prologue.ask(is_standard, f"a class has another `{key.value}`"):
        return None
    return _stored(s, member, key.value)


def _stored(s: Builder, member: Outside, field: str) -> Value:
    return adopt(s, f"{member.name}._{field}_", f"{member.name}_{field}")


def _is_integer(value: Value) -> TypeGuard[Outside]:
    return isinstance(value, Outside) and value.is_a(IntEnum)


def _as_integers(function: Any, s: Builder, /, *args: Value) -> Value | None:
    members = list(filter(_is_integer, args))
    hooks = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__index__", "__int__")
    if not members or any(member_kind(s, f"type({m.name})", hook) == "function" for m in members for hook in hooks):
        return None
    return apply(s, function, *(_stored(s, arg, "value") if _is_integer(arg) else arg for arg in args))


for _function in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge, operator.index, int):
    rule(_function, among=Outside)(partial(_as_integers, _function))


@rule(operator.setitem, among=Outside, raw=True)
def _store_in_array(s: Builder, array: Value, key: Value, value: Value) -> Value | None:
    return _as_integers(operator.setitem, s, array, key, value) if isinstance(array, NdArray) else None
