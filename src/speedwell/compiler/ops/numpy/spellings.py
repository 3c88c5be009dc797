"""Other ways to write what has a rule already: a list or a number for an array, an order, a flat position."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir.linear import product
from speedwell.compiler.ops.core.arithmetic import index_of, position_in, tagged
from speedwell.compiler.ops.core.arrays import as_array
from speedwell.compiler.ops.core.elementwise import is_numpys, require_numpys
from speedwell.compiler.ops.core.indexing import unravelled
from speedwell.compiler.ops.python.iterators import elements_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.rules import apply, attempt, rule
from speedwell.compiler.stage.values import NONE, Method, NdArray, Number, Static, Tuple, Value, as_number


def _of_a_sequence(function: Any, s: Builder, a: Value, /, *args: Value, **keywords: Value) -> Value | None:
    if isinstance(a, NdArray) or attempt(s, type, a) not in (Static(list), Static(tuple), Static(range)):
        return None
    return attempt(s, function, as_array(s, a), *args, **keywords)


for _function in (
    np.transpose, np.reshape, np.squeeze, np.expand_dims, np.swapaxes, np.moveaxis, np.flip, np.flipud, np.fliplr,
    np.rot90, np.atleast_1d, np.atleast_2d, np.argwhere, np.diagonal, np.trace, np.real, np.imag, np.broadcast_to,
    np.array_split, np.split, np.ndenumerate, np.ascontiguousarray,
):  # fmt: skip
    rule(_function)(partial(_of_a_sequence, _function))


_FOLDS = ("sum", "prod", "min", "max", "mean", "any", "all")
_RESHAPES = ("reshape", "flatten", "ravel")
_OF_SCALARS = ("T", "shape", "size", "ndim", "copy", *_FOLDS, *_RESHAPES)


@rule(getattr, on=(Number, Static))
def _of_a_scalar(s: Builder, value: Value, name: Static) -> Value | None:
    """NumPy's scalars have the attributes of an array."""
    if s.jitted or not is_numpys(value) or name.value not in _OF_SCALARS:
        return None
    require_numpys(s, value)
    if name.value in ("shape", "size", "ndim"):
        return apply(s, getattr(np, name.value), value)
    if name.value in ("T", "copy"):
        return value if name.value == "T" else Method(value, "copy")
    single = as_array(s, Tuple((value,)))
    return Method(single if name.value in ("flatten", "ravel") else _Folded(single), name.value)


@dataclass(frozen=True)
class _Folded(Value):
    """A scalar about to be reduced or reshaped, which unlike this array of one element has no axis."""

    single: NdArray


for _name in _FOLDS:
    rule(f".{_name}()", on=_Folded)(lambda s, scalar, name=_name: apply(s, f".{name}()", scalar.single))


@rule(".reshape()", on=_Folded)
def _reshaped_scalar(s: Builder, scalar: _Folded, /, *extents: Value) -> Value:
    """With no axes it would be a scalar again, where an array of one element gives an array of rank 0."""
    return attempt(s, ".reshape()", scalar.single, *extents) or s.refuse("a scalar is reshaped to no axes")


@rule(".copy()", on=(Number, Static))
def _copy_of_a_scalar(s: Builder, value: Value) -> Value | None:
    if isinstance(value, Number) and any(kind.borrowed for kind in value.kinds):
        return tagged(s, value.expr, [value], lambda kinds: replace(kinds[0], borrowed=False))
    return value if is_numpys(value) else None


rule(np.transpose, np.squeeze, on=Number)(lambda s, a: a if a.kind and not a.kind.weak else None)
rule(np.reshape, on=Number)(lambda s, a, shape: attempt(s, np.reshape, as_array(s, Tuple((a,))), shape))
rule(np.reshape, on=NdArray)(lambda s, a, shape: attempt(s, ".reshape()", a, shape))


def _in_order(method: str, s: Builder, array: NdArray, /, *args: Value, order: Value) -> Value | None:
    """Fortran's order is C's on the transposes."""
    if (letter := s.static(order, "the order")) == "C":
        return attempt(s, method, array, *args)
    if letter != "F":
        return None
    extents = args if len(args) != 1 or as_number(args[0]) else getattr(apply(s, tuple, args[0]), "items", ())
    return apply(s, ".T", apply(s, method, apply(s, ".T", array), *reversed(extents)))


rule(".reshape()", np.reshape, on=NdArray)(partial(_in_order, ".reshape()"))
rule(".flatten()", on=NdArray)(lambda s, array, order: _in_order(".flatten()", s, array, order=order))
rule(".ravel()", np.ravel, on=NdArray)(lambda s, array, order: _in_order(".ravel()", s, array, order=order))


def _flat_key(s: Builder, array: NdArray, position: Value) -> Tuple:
    at = position_in(s, index_of(s, position), s.ranges.normal(product(array.shape)))
    return Tuple(tuple(integer(s.let(part)) for part in unravelled(at, array.shape)))


@rule(".item()", on=NdArray)
def _item(s: Builder, array: NdArray, first: Value, *others: Value) -> Value | None:
    parts = first.items if isinstance(first, Tuple) and not first.is_list and not others else (first, *others)
    if not all(map(as_number, parts)) or len(parts) not in (1, array.rank):
        return None
    key = _flat_key(s, array, parts[0]) if len(parts) == 1 else Tuple(parts)
    return apply(s, ".item()", apply(s, operator.getitem, array, key))


@dataclass(frozen=True)
class _Flat(Value):
    """`array.flat`, about to be subscripted. If it is used in any other way, it is an iterator."""

    array: NdArray

    def kept(self, s: Builder) -> Value:
        return elements_of(s, self.array)


rule(".flat", on=NdArray)(lambda s, array: _Flat(array))


@rule(operator.getitem, on=_Flat, raw=True)
def _flat_element(s: Builder, flat: _Flat, key: Value) -> Value | None:
    return apply(s, operator.getitem, flat.array, _flat_key(s, flat.array, key)) if as_number(key) else None


@rule(operator.setitem, on=_Flat, raw=True)
def _set_flat_element(s: Builder, flat: _Flat, key: Value, value: Value) -> Value | None:
    if not as_number(key) or not as_number(value):
        return None
    return apply(s, operator.setitem, flat.array, _flat_key(s, flat.array, key), value)


@rule(np.take, ".take()")
def _take_in_mode(s: Builder, a: Value, indices: Value, axis: Value = NONE, *, mode: Value) -> Value | None:
    array, how = as_array(s, a), s.static(mode, "the mode")
    extent, positions = apply(s, np.size, array, axis), indices if as_number(indices) else as_array(s, indices)
    if how == "wrap":
        positions = apply(s, np.remainder, positions, extent)
    elif how == "clip":
        positions = apply(s, np.clip, positions, Static(0), apply(s, operator.sub, extent, Static(1)))
    return attempt(s, np.take, array, positions, axis) if how in ("wrap", "clip", "raise") else None


def _compared_with_none(answer: bool, s: Builder, array: NdArray, other: Value) -> Value | None:
    return apply(s, np.full_like, array, Static(answer), Static(bool)) if other == NONE else None


rule(operator.eq, on=NdArray, raw=True)(partial(_compared_with_none, False))
rule(operator.ne, on=NdArray, raw=True)(partial(_compared_with_none, True))


@defined_as(np.isreal, on=(NdArray, Number))
def _is_real(x: Any) -> Any:
    return np.imag(x) == 0
