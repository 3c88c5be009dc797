"""The methods of ufuncs, `reduce`, `accumulate`, `reduceat` and `at`, and Python's `min` and `max` of numbers."""

import operator
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ops.numpy.array_helpers import is_scalar
from speedwell.compiler.ops.numpy.inner_loop_calls import REAL, suitable
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import NumberForm
from speedwell.compiler.stage.functions import arguments_for, defined_as, inline_prelude
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import Cell, GrowingList, NdArray, Static, Tuple, Value

_REDUCTIONS = {
    np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min,
    np.logical_or: np.any, np.logical_and: np.all,
}  # fmt: skip
_OTHERS = (np.subtract, np.fmax, np.fmin, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_xor)


def _reduce(reduction: Any, array: Any, /, axis: Any = 0) -> Any:
    return reduction(array, axis=axis)


def _reduce_list(reduction: Any, arrays: Any, /) -> Any:
    return reduction(np.array(arrays), axis=0)


def _accumulate(ufunc: Any, dtype: Any, array: Any, /, axis: Any = 0) -> Any:
    running = array.astype(dtype)
    rows = running.swapaxes(0, axis)
    for at in range(1, len(rows)):
        rows[at] = ufunc(rows[at - 1], rows[at])
    return running


def _reduce_at(ufunc: Any, dtype: Any, array: Any, indices: Any, /) -> Any:
    """A part ends where the next starts, and has at least its first element. The rest is folded apart from that."""
    values, starts = np.asarray(array, dtype), np.asarray(indices)
    assert values.ndim == starts.ndim == 1
    assert starts.dtype == np.int64
    results, adds_floats = np.empty(len(starts), dtype), ufunc is np.add and values.dtype.kind == "f"
    for at, start in enumerate(starts):
        stop = starts[at + 1] if at + 1 < len(starts) else len(values)
        assert 0 <= start < len(values)
        assert 0 <= stop <= len(values)
        results[at] = values[start]
        if start + 1 < stop:
            results[at] = ufunc(values[start], ufunc.reduce(values[start + 1 : stop]))
            if adds_floats and results[at] == 0 and np.signbit(values[start:stop]).all():
                results[at] = -0.0  # Unlike `sum`, it does not start from 0.0.
    return results


def _scan(ufunc: Any, method: str, s: Builder, array: NdArray, /, *args: Value, **keywords: Value) -> Value | None:
    """NumPy says what type the result has. Where a call costs nothing beside the work, it is left to NumPy."""
    definition = _accumulate if method == "accumulate" else _reduce_at
    if arguments_for(definition, ufunc, None, array, *args, **keywords) is None or array.scalar.is_complex:
        return None
    is_extreme = method == "accumulate" and ufunc in (np.maximum, np.minimum)
    if s.has_failed("an assertion fails") or not (is_extreme or suitable(s, array, (1, 2), (*REAL, "bool"), 5000)):
        return None
    try:
        dtype = ufunc.accumulate(np.ones(2, array.scalar.name)).dtype
    except TypeError:
        return None
    return inline_prelude(s, definition, Static(ufunc), Static(dtype), array, *args, **keywords)


def _update_at(ufunc: Any, a: Any, indices: Any, b: Any, /) -> None:
    """The indices and the amounts are read before anything is written."""
    keys = [np.asarray(key) for key in (indices if isinstance(indices, tuple) else (indices,))]
    for key in keys:
        assert key.shape == keys[0].shape
        assert key.dtype != bool
    rest = a.shape[len(keys) :]
    # NumPy reads beyond amounts that it should broadcast over a table of indices.
    assert is_scalar(b) or keys[0].ndim == 1 or np.shape(b) == (*keys[0].shape, *rest)
    amounts = np.full((*keys[0].shape, *rest), b) if is_scalar(b) else np.broadcast_to(b, (*keys[0].shape, *rest))
    places, rows = [key.flatten() for key in keys], amounts.copy().reshape((keys[0].size, *rest))
    for at in range(len(rows)):
        place = tuple([key[at] for key in places])
        a[place] = ufunc(a[place], rows[at]).astype(a.dtype)


for _ufunc, _reduction in _REDUCTIONS.items():
    defined_as(_ufunc.reduce, on=NdArray, first=(_reduction,))(_reduce)
    defined_as(_ufunc.reduce, on=(Tuple, Cell), first=(_reduction,))(_reduce_list)
    if _ufunc is not np.multiply:
        rule(_ufunc.reduceat, on=NdArray)(partial(_scan, _ufunc, "reduceat"))
for _ufunc in (*_REDUCTIONS, *_OTHERS):
    rule(_ufunc.accumulate, on=NdArray)(partial(_scan, _ufunc, "accumulate"))
    defined_as(_ufunc.at, on=NdArray, first=(_ufunc,))(_update_at)


def _first_best(beats: Any, values: Any) -> Any:
    best = values[0]
    for value in values:
        best = value if beats(value, best) else best
    return best


def _builtin_extreme(beats: Any, s: Builder, values: NdArray | GrowingList, /) -> Value | None:
    if isinstance(values, NdArray):
        is_plain = values.rank == 1 and not values.scalar.is_complex
    else:
        is_plain = isinstance(values.item_form, NumberForm) and len(values.item_form.kinds) == 1
    return inline_prelude(s, _first_best, Static(beats), values) if is_plain and not s.jitted else None


rule(min, on=(NdArray, GrowingList))(partial(_builtin_extreme, operator.lt))
rule(max, on=(NdArray, GrowingList))(partial(_builtin_extreme, operator.gt))
