"""NumPy's functions that call Python once for each element or row, and sliding windows."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, product
from speedwell.compiler.ir.types import Scalar
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import (
    Index,
    Layouts,
    allocate,
    as_array,
    axes_of,
    axis_of,
    broadcast,
    broadcast_shape,
    memory_order,
    narrowed,
    row_of,
    scalar_type,
    shape_of,
    store,
)  # fmt: skip
from speedwell.compiler.ops.core.indexing import unravelled
from speedwell.compiler.ops.random.generators import each_index
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import NumberForm
from speedwell.compiler.stage.functions import call, defined_as, inline_prelude
from speedwell.compiler.stage.loops import each, integer
from speedwell.compiler.stage.outside import ADOPTERS, adopt
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    Indexed,
    Kind,
    NdArray,
    Number,
    Range,
    Static,
    Tuple,
    Value,
    as_number,
    number,
)


@dataclass
class Windows:
    """For each array of sliding windows, the series that they slide along."""

    series: dict[NdArray, NdArray] = field(default_factory=dict)


@dataclass(frozen=True)
class Vectorized(Value):
    function: Value
    otypes: tuple[Scalar, ...] | None

    def describe(self) -> str:
        return "a vectorized function"


def _output_types(s: Builder, otypes: Any) -> tuple[Scalar, ...] | None:
    return None if otypes is None else tuple(scalar_type(s, Static(each)) for each in otypes)


@rule(np.vectorize)
def _vectorize(s: Builder, pyfunc: Value, otypes: Value = NONE) -> Value:
    return Vectorized(pyfunc, _output_types(s, s.static(otypes, "otypes")))


def _adopt_vectorized(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if type(sample) is not np.vectorize or sample.signature or sample.excluded or sample.cache:
        return None
    plain = (
        f"not ({name}.signature or {name}.excluded or {name}.cache) and str({name}.otypes) == {str(sample.otypes)!r}"
    )
    s.prologue.require(f"type({name}) is np.vectorize and {plain}", f"`{label}` has changed")
    return Vectorized(adopt(s, f"{name}.pyfunc", f"{label}_function"), _output_types(s, sample.otypes))


ADOPTERS.append(_adopt_vectorized)


def _type_of_first(s: Builder, result: Value) -> Scalar:
    """NumPy takes the type of the whole result from the first. The fast path serves only for the widest."""
    found = as_number(result.ready(s))
    if not found:
        s.refuse(f"a function that NumPy applies gives {result.describe()}")
    widest = NumberForm(found.kinds).storage
    is_widest = make.some(make.equal(found.tag, kind.code) for kind in found.kinds if kind.scalar == widest)
    s.check(is_widest, f"the first result, which sets the type of them all, is no {widest.name}")
    return widest


def _outputs(s: Builder, result: Value) -> tuple[Value, ...]:
    result = result.ready(s)
    return result.items if isinstance(result, Tuple) and not result.is_list else (result,)


@rule(operator.call, on=Vectorized)
def _call_vectorized(s: Builder, vectorized: Vectorized, /, *args: Value, **keywords: Value) -> Value | None:
    given = [as_number(value) or value for value in (*args, *keywords.values())]
    arrays, site = [value for value in given if isinstance(value, NdArray)], s.site
    if not given or not all(isinstance(value, NdArray | Number) for value in given):
        return None
    shape = broadcast_shape(s, [array.shape for array in arrays]) if arrays else ()
    spread = [broadcast(s, value, shape) if isinstance(value, NdArray) else value for value in given]

    def results_at(at: Index, to_python: bool) -> tuple[Value, ...]:
        def element(value: Value) -> Value:
            if isinstance(value, NdArray):
                value = number(s.let(value.at(at)))
            assert isinstance(value, Number)
            found = number(value.expr)
            return apply(s, ".item()", found) if to_python else found

        values = list(map(element, spread))
        named = dict(zip(keywords, values[len(args) :], strict=True))
        return _outputs(s, call(s, vectorized.function, *values[: len(args)], **named))

    if any(isinstance(value, Number) and len({kind.scalar for kind in value.kinds}) > 1 for value in given):
        s.refuse("a vectorized function gets a number whose type varies")
    if (types := vectorized.otypes) is None:
        # This extra call gets NumPy's scalars, and all the others get Python's.
        s.require(make.every(make.below(0, extent) for extent in shape), "a vectorized function gets no elements")
        s.site = (site, "first")
        types = tuple(_type_of_first(s, each) for each in results_at((make.ZERO,) * len(shape), to_python=False))
    order = memory_order(len(shape), [value for value in spread if isinstance(value, NdArray)])
    made = [allocate(s, shape or (make.ONE,), of, order or None) for of in types]

    def one(at: Index) -> None:
        results = results_at(at, to_python=True)
        if len(results) != len(made):
            s.give_up("a vectorized function gives the wrong number of results")
        for array, result in zip(made, results, strict=True):
            store(s, array, at or (make.ZERO,), result)

    s.site = site
    each_index(s, shape, one, order)
    found = [a if shape else number(s.let(a.at((make.ZERO,))), Kind(a.scalar, zero_dimensional=True)) for a in made]
    return found[0] if len(found) == 1 else Tuple(tuple(found))


@rule(np.apply_along_axis)
def along_axis(s: Builder, func1d: Value, axis: Value, arr: Value, *args: Value, **keywords: Value) -> Value | None:
    array, site = as_array(s, arr), s.site
    along = axis_of(s, axis, array.rank)
    if array.rank < 2:
        return None
    rows = array.transposed((*(other for other in range(array.rank) if other != along), along))
    outer = rows.shape[:-1]

    def result_at(at: Index) -> Value:
        row = rows
        for position in at:
            row = row_of(row, position)
        result = call(s, func1d, row, *args, **keywords).ready(s)
        return result if as_number(result) else as_array(s, result)

    s.require(make.every(make.below(0, extent) for extent in outer), "a function is applied to no rows")
    s.site = (site, "first")
    first = result_at((make.ZERO,) * len(outer))
    inner, of = (first.shape, first.scalar) if isinstance(first, NdArray) else ((), _type_of_first(s, first))
    made = allocate(s, (*outer, *inner), of)

    def keep(at: Index, result: Value) -> None:
        apply(s, operator.setitem, made, Tuple(tuple(map(integer, at))), result)

    def later(position: Value) -> None:
        at = tuple(map(s.let, unravelled(index_of(s, position), outer)))
        keep(at, result_at(at))

    keep((make.ZERO,) * len(outer), first)
    s.site = site
    each(s, Range(make.ONE, s.ranges.normal(product(outer)), 1), later)
    axes = list(range(len(outer)))
    axes[along:along] = range(len(outer), made.rank)
    return made.transposed(tuple(axes))


@defined_as(np.fromiter)
def _from_iterator(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = np.array(list(iter), dtype)
    assert items.ndim == 1
    assert count < 0 or count == len(items)
    return items


@rule(np.lib.stride_tricks.sliding_window_view)
def _windows(s: Builder, x: Value, window_shape: Value, axis: Value = NONE) -> Value | None:
    """NumPy gives a read-only view. This is a copy, which fusion folds into whatever reads it."""
    array, widths = as_array(s, x), shape_of(s, window_shape)
    axes = axes_of(s, axis, array.rank)
    if len(axes) != len(widths):
        s.give_up("a window has the wrong number of axes")
    shape = list(array.shape)
    for along, width in zip(axes, widths, strict=True):
        s.require(make.every([make.at_most(0, width), make.at_most(width, shape[along])]), "a window does not fit")
        shape[along] = plus(minus(shape[along], width), 1)

    def element(at: Index) -> Any:
        index = list(at[: array.rank])
        for along, offset in zip(axes, at[array.rank :], strict=True):
            index[along] = plus(index[along], offset)
        return array.at(tuple(index))

    # In memory, a window's axis comes right after the one that it slides along. The order of a sum depends on that.
    walks = (*range(array.rank), *axes)
    order = sorted(range(len(walks)), key=lambda at: array.order.index(walks[at]))
    made = s.build((*shape, *widths), element, tuple(order))
    s.notes(Layouts).sliding[made.base] = sorted(map(array.order.index, walks))
    s.copies.views.append((made.base, array.base))
    s.copies.read_only.add(made.base)
    if array.rank == 1:
        s.notes(Windows).series[made] = array
    return made


@rule(np.median, on=NdArray)
def _median_of_each(s: Builder, a: NdArray, axis: Value) -> Value | None:
    """As a loop, in which neighbours can share their order."""
    is_along = a in s.notes(Windows).series and axis != NONE and as_number(axis) and axis_of(s, axis, 2) == 1
    return inline_prelude(s, _medians, a) if is_along and not s.jitted and a.scalar.is_float else None


def _medians(windows: Any) -> Any:
    medians = np.empty(len(windows), windows.dtype)
    for at, window in enumerate(windows):
        medians[at] = np.median(window)
    return medians


@rule(iter, on=NdArray, raw=True)
def _each_window(s: Builder, windows: NdArray) -> Value | None:
    """A loop over the windows needs no copy."""
    series = s.notes(Windows).series.get(windows)
    return Indexed(windows.shape[0], lambda at: narrowed(series, 0, at, windows.shape[1])) if series else None
