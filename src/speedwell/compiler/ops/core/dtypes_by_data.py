"""Calls of NumPy whose dtype or rank depends on the data, as that of `np.array([x, y])` does after `x = y = 0`.

The rules take such numbers for floats, under a check. Where that fails, the call is staged once for each dtype.
"""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import FLOAT, INT, Scalar
from speedwell.compiler.ops.core.arithmetic import by_kind
from speedwell.compiler.ops.core.arrays import OTHER_DTYPE, allocate, as_array, holds_type, layout_of
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch, branch_on
from speedwell.compiler.stage.evaluate import truth
from speedwell.compiler.stage.forms import NumberForm, TupleForm
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import Either, Form, GrowingList, Number, Static, Tuple, Value, as_number

_MOST_EITHERS = 3
_ARRAY_FIRST: tuple[object, ...] = (
    np.array, np.asarray, np.sum, np.prod, np.mean, np.average, np.std, np.var, np.median, np.min, np.max, np.argmin,
    np.argmax, np.any, np.all, np.cumsum, np.sort, np.argsort, np.unique, np.transpose, np.size, np.shape,
    np.count_nonzero, np.linalg.norm,
)  # fmt: skip
_ARRAYS_ONLY: tuple[object, ...] = (np.dot, np.matmul, np.cross, np.outer, np.append, np.where, np.clip)
"""Ufuncs and these begin by making arrays of the lists that they get."""


def _is_numeric(form: Form | None) -> bool:
    return all(map(_is_numeric, form.items)) if isinstance(form, TupleForm) else isinstance(form, NumberForm)


def _types_in(s: Builder, value: Value) -> list[set[Scalar]] | None:
    """Those that each number may have, if it holds nothing but numbers."""
    if found := as_number(value):
        return [{kind.scalar for kind in found.kinds}]
    if isinstance(value, GrowingList):
        return [set(layout_of(s, value.item_form)[0])] if _is_numeric(value.item_form) else None
    if not (items := contents(s, value)):
        return None
    parts = [_types_in(s, item) for item in items.items]
    return None if None in parts else [each for part in parts for each in part or ()]


def _varies(s: Builder, value: Value) -> bool:
    types = _types_in(s, value) or []
    return {INT, FLOAT} in types and {FLOAT} not in types and all(each <= {INT, FLOAT} for each in types)


def _makes_an_array(callee: Static, position: int) -> bool:
    known: tuple[object, ...] = (*_ARRAYS_ONLY, *(() if position else _ARRAY_FIRST))
    return isinstance(callee.value, np.ufunc) or any(callee.value is each for each in known)


def _is_numpys(callee: Static) -> bool:
    return isinstance(callee.value, np.ufunc) or getattr(callee.value, "__module__", "") in ("numpy", "numpy.linalg")


@rule(operator.call, on=Static, raw=True)
def _for_each_dtype(s: Builder, callee: Static, /, *args: Value, **keywords: Value) -> Value | None:
    if s.jitted or not s.in_users_code or not _is_numpys(callee):
        return None
    if "dtype" in keywords or (callee in (Static(np.array), Static(np.asarray)) and len(args) > 1):
        return None
    site = s.site

    def given(at: int, value: Value) -> Value:
        s.site = site
        return call(s, callee, *args[:at], value, *args[at + 1 :], **keywords)

    def as_type(at: int, of: Scalar) -> Value:
        s.site = (site, at, of)
        return given(at, as_array(s, args[at], Static(of.dtype)))

    def by_contents(at: int) -> Value:
        s.site = (site, at, "search")
        has_a_float: Expr = holds_type(s, args[at], FLOAT)
        s.site = site
        return branch(s, has_a_float, partial(as_type, at, FLOAT), partial(as_type, at, INT))

    def filled() -> Value:
        return by_contents(0) if _varies(s, args[0]) else given(0, as_array(s, args[0]))

    if args and isinstance(args[0], GrowingList) and _makes_an_array(callee, 0) and s.has_failed(OTHER_DTYPE):
        return branch(s, truth(s, args[0]), filled, lambda: given(0, allocate(s, (make.ZERO,), FLOAT)))
    for at, arg in enumerate(args):
        if isinstance(arg, Tuple) and 0 < sum(isinstance(item, Either) for item in arg.items) <= _MOST_EITHERS:
            either = next(item for item in arg.items if isinstance(item, Either))
            chosen = [replace(arg, items=tuple(o if i is either else i for i in arg.items)) for o in either.options]
            return branch_on(s, either.tag, [partial(given, at, each) for each in chosen])
        if (isinstance(arg, Number) or _makes_an_array(callee, at)) and _varies(s, arg) and s.has_failed(OTHER_DTYPE):
            if not isinstance(arg, Number):
                return by_contents(at)
            return by_kind(s, [arg], lambda kinds: kinds, lambda known, _, at=at: given(at, known[0]))  # type: ignore[misc]
    return None
