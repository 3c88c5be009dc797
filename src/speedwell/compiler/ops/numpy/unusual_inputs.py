"""The program's arrays that no IR array can hold: those of rank 0, and those of records, whose fields are arrays."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.types import SCALAR_NAMES
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.outside import ADOPTERS, adopt, outside
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import Indexed, Kind, NdArray, Number, Static, Value, as_number, number


@dataclass(frozen=True)
class Records(Value):
    """A 1-D array of records, or with a `position`, one record in it."""

    name: str
    fields: tuple[str, ...]
    position: Value | None = None

    def describe(self) -> str:
        return "a record" if self.position else "an array of records"


def _adopt(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if type(sample) is not np.ndarray:
        return None
    original, changed = outside(s, name, label), f"the dtype or rank of `{label}` has changed"
    if sample.ndim == 1 and sample.dtype.names:
        s.prologue.require(f"{name}.ndim == 1 and {name}.dtype.names == {sample.dtype.names!r}", changed)
        value: Value = Records(name, sample.dtype.names)
    elif not sample.ndim and sample.dtype.name in SCALAR_NAMES:
        s.prologue.require(f"not {name}.ndim", changed)
        # As an input array, it is guarded against sharing memory with one that the region writes.
        held = adopt(s, f"{name}.reshape(1)", label)
        assert isinstance(held, NdArray)
        with s.at_start():
            value = number(s.let(held.at((make.ZERO,))), Kind(held.scalar, zero_dimensional=True, borrowed=True))
    else:
        s.refuse(f"`{label}` is a {sample.ndim}-D array of {sample.dtype}")
    s.adopted.originals[value] = original
    return value


ADOPTERS.append(_adopt)


def _not_of_the_users(what: str, s: Builder, value: Number, /, *args: Value, **keywords: Value) -> None:
    """The rules for numbers would give a copy, or a scalar, where NumPy gives a view."""
    if any(kind.borrowed for kind in value.kinds):
        s.refuse(f"`{what}` is used on a 0-D array")


for _function in (np.reshape, np.ravel, np.atleast_1d, np.atleast_2d, np.expand_dims, np.real, np.imag, round):
    rule(_function, on=Number, raw=True)(partial(_not_of_the_users, _function.__name__))


@rule(getattr, on=Number, raw=True)
def _attribute(s: Builder, value: Number, name: Static) -> None:
    if name.value in ("reshape", "ravel", "real", "imag"):
        _not_of_the_users(name.value, s, value)


@rule(operator.mul, operator.imul, among=Number, raw=True)
def _times_a_sequence(s: Builder, left: Value, right: Value) -> None:
    """A scalar repeats a list. An array of rank 0 multiplies its items."""
    for own, other in ((left, right), (right, left)):
        if isinstance(own, Number) and any(kind.zero_dimensional for kind in own.kinds):
            if attempt(s, type, other) in (Static(list), Static(tuple)):
                s.refuse("a list or a tuple is multiplied by a 0-D array")


def _field(s: Builder, records: Records, key: Value) -> Value | None:
    if not isinstance(key, Static) or type(key.value) is not str or key.value not in records.fields:
        return None
    return adopt(s, f"{records.name}[{key.value!r}]", key.value)


@rule(len, ".size", on=Records)
def _length(s: Builder, records: Records) -> Value | None:
    return None if records.position else adopt(s, f"len({records.name})", f"{records.name}_length")


def _record(s: Builder, records: Records, key: Value) -> Records:
    at = position_in(s, index_of(s, key), index_of(s, apply(s, len, records)))
    return Records(records.name, records.fields, integer(at))


@rule(operator.getitem, on=Records)
def _get(s: Builder, records: Records, key: Value) -> Value | None:
    if field := _field(s, records, key):
        return apply(s, operator.getitem, field, records.position) if records.position else field
    is_position = (found := as_number(key)) and found.expr.scalar.is_integer and not records.position
    return _record(s, records, key) if is_position else None


@rule(operator.setitem, on=Records)
def _set(s: Builder, records: Records, key: Value, value: Value) -> Value | None:
    field = _field(s, records, key)
    return field and apply(s, operator.setitem, field, records.position or Static(...), value)


@rule(iter, on=Records)
def _each(s: Builder, records: Records) -> Value | None:
    if records.position:
        return None
    return Indexed(index_of(s, apply(s, len, records)), lambda at: Records(records.name, records.fields, integer(at)))
