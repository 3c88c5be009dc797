"""Sums, extremes, means and norms, over any axes."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import product
from speedwell.compiler.ir.nodes import Expr, Order, Pairwise, Reduce
from speedwell.compiler.ir.types import BOOL, COMPLEX, FLOAT, INT, Scalar
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.arrays import Index, Masked, as_array, axes_of, mapped, scalar_type, with_axis
from speedwell.compiler.ops.core.maths import result
from speedwell.compiler.ops.core.sum_order import ANY_ORDER, has_plain_layout, pairwise, with_run_axes
from speedwell.compiler.ops.core.ufuncs import converted, real_part
from speedwell.compiler.ops.numpy.shaping import diagonal_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import NONE, NdArray, Static, Tuple, Value, as_number

_NO, _YES, _ZERO = Static(False), Static(True), Static(0)


def summed(s: Builder, extents: tuple[Expr, ...], term: Callable[[Index], Expr]) -> Expr:
    """A sum in any order, for one that BLAS takes. Single precision adds up in double, which is at least as good."""
    axes = s.axes(tuple(map(s.ranges.normal, extents)))
    body = term(tuple(axis.var for axis in axes))
    of = body.scalar
    wide = COMPLEX if of.is_complex else FLOAT if of.is_float else of
    return make.cast(Reduce("any" if of == BOOL else "sum", axes, make.cast(body, wide)), of)


@dataclass(frozen=True)
class _Folding:
    """An array, the axes to fold, and the mask of the elements that count if not all do."""

    s: Builder
    array: NdArray
    axes: tuple[int, ...]
    keep: bool
    mask: NdArray | None = None

    def fold(
        self, op: str, change: Callable[[Expr], Expr] = lambda value: value, neutral: float = 0, order: Order = "any"
    ) -> Value:
        s, array = self.s, self.array
        by_position = op.startswith("arg") or (self.mask and order != "any")
        folded = [axis for axis in (range(array.rank) if by_position else array.order) if axis in self.axes]
        rest = [axis for axis in range(array.rank) if axis not in folded]
        extents = tuple(array.shape[axis] for axis in folded)

        def at(outer: Index) -> Expr:
            def index(inner: Index) -> Index:
                return tuple(inner[folded.index(a)] if a in folded else outer[rest.index(a)] for a in range(array.rank))

            def term(inner: Index) -> Expr:
                value = change(array.at(index(inner)))
                if not self.mask:
                    return value
                return make.select(self.mask.at(index(inner)), value, make.const(neutral, value.scalar))

            if op == "sum" and order == "any":
                return summed(s, extents, term)
            axes = s.axes(tuple(map(s.ranges.normal, extents)))
            inner = tuple(axis.var for axis in axes)
            if self.mask and isinstance(order, Pairwise):
                return Reduce(op, axes, term(inner), replace(order, where=self.mask.at(index(inner))))
            return Reduce(op, axes, term(inner), order)

        if not rest and not self.keep:
            return result(s, at(()))
        if not rest:
            return s.build((make.ONE,) * array.rank, lambda _: at(()))
        found = s.build(tuple(array.shape[a] for a in rest), at, tuple(rest.index(a) for a in array.order if a in rest))
        for axis in sorted(folded) if self.keep else ():
            found = with_axis(found, axis)
        return found

    def total(self, of: Scalar, term: Callable[[Expr], Expr] | None = None) -> Value:
        """The sum in this type, added up as the original does. It is of the elements, or of an array of `term`s."""
        s, array = self.s, self.array
        if term and not s.jitted:
            return replace(self, array=mapped(s, [array], term)).total(of)
        fold = partial(self.fold, "sum", term or (lambda value: converted(value, of)), 0)
        if not of.is_inexact or not self.axes or ANY_ORDER in s.demands:
            return fold("any")
        if s.jitted and of in (FLOAT, COMPLEX):
            return fold("in turn if it decides")
        if self.mask:
            return fold(Pairwise(array.rank, make.TRUE, (), of != array.scalar))
        if not has_plain_layout(s, array):
            s.rounding.add("NumPy may add up an array of this layout in another order")
        return with_run_axes(
            s,
            array,
            self.axes,
            lambda inner: fold(pairwise(s, array, inner, of != array.scalar) if inner else "in turn"),
        )

    def count(self) -> Value:
        if self.mask:
            return apply(self.s, int, apply(self.s, np.count_nonzero, self.mask))
        return integer(self.s.ranges.normal(product(self.array.shape[axis] for axis in self.axes)))


def _folding(s: Builder, a: Value, axis: Value, keepdims: Value) -> _Folding:
    keep = bool(s.static(keepdims, "keepdims"))
    if isinstance(a, Masked) and axis == NONE and not keep:
        return _Folding(s, a.array, tuple(range(a.array.rank)), keep, a.mask)
    a = a.ready(s)
    if as_number(a) and (keep or axis != NONE):
        s.refuse("a number is reduced along an axis")
    array = as_array(s, Tuple((a,)) if as_number(a) else a)
    return _Folding(s, array, axes_of(s, axis, array.rank), keep)


def _reduction(*keys: object) -> Callable[[Callable[..., Value | None]], Callable[..., Value | None]]:
    """As a function it takes any sequence, and as a method only an array."""

    def register(stage: Callable[..., Value | None]) -> Callable[..., Value | None]:
        rule(*keys, on=Masked, raw=True)(stage)
        for key in keys:
            rule(key, on=NdArray if isinstance(key, str) else None)(stage)
        return stage

    return register


def _total(
    op: str, s: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = _NO
) -> Value | None:
    folding = _folding(s, a, axis, keepdims)
    of = Scalar(np.sum(np.zeros(1, folding.array.scalar.name)).dtype.name) if dtype == NONE else scalar_type(s, dtype)
    if of == BOOL:
        return None
    if op == "sum":
        return folding.total(of)
    if of.is_complex or (of.is_float and not has_plain_layout(s, folding.array)):
        s.rounding.add("complex arithmetic" if of.is_complex else "products in another order")
    return folding.fold(op, lambda value: converted(value, of), 1, "in turn" if of.is_inexact else "any")


def _from_initial(op: str, s: Builder, a: Value, *, initial: Value) -> Value | None:
    values = apply(s, np.ravel, a)
    start = as_array(s, Tuple((initial,)), apply(s, ".dtype", values))
    return _extreme(op, s, apply(s, np.concatenate, Tuple((start, values))))


def _extreme(op: str, s: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO) -> Value | None:
    folding = _folding(s, a.kept(s) if op.startswith("arg") else a, axis, keepdims)
    of = folding.array.scalar
    if of.is_complex or (op.startswith("arg") and axis != NONE and not as_number(axis)):
        return None
    s.require(make.below(0, index_of(s, folding.count())), f"`{op}` gets no elements")
    if of == BOOL:
        if op.startswith("arg"):
            return folding.fold(op, lambda value: make.cast(value, INT))
        return folding.fold("any" if op == "max" else "all", neutral=op == "min")
    low, high = (-np.inf, np.inf) if of.is_float else (np.iinfo(of.name).min, np.iinfo(of.name).max)
    return folding.fold(op, neutral=low if op == "max" else high)


def _logical(op: str, s: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO) -> Value:
    return _folding(s, a, axis, keepdims).fold(op, lambda value: make.cast(value, BOOL), op == "all")


for _op in ("sum", "prod"):
    _reduction(getattr(np, _op), f".{_op}()")(partial(_total, _op))
for _op in ("min", "max", "argmin", "argmax"):
    _reduction(*{getattr(np, _op), getattr(np, f"a{_op}", getattr(np, _op))}, f".{_op}()")(partial(_extreme, _op))
for _op in ("min", "max"):
    _reduction(getattr(np, _op), f".{_op}()")(partial(_from_initial, _op))
for _op in ("any", "all"):
    _reduction(getattr(np, _op), f".{_op}()")(partial(_logical, _op))


@rule(np.count_nonzero)
def _count(s: Builder, a: Value, axis: Value = NONE) -> Value:
    found = _folding(s, a, axis, _NO).fold("sum", lambda value: make.cast(make.cast(value, BOOL), INT))
    return (
        apply(s, int, found)
        if axis == NONE and (s.jitted or not isinstance(np.count_nonzero([]), np.generic))
        else found
    )


def _divided(s: Builder, total: Value, count: Value, of: Scalar) -> Value:
    """By NumPy's rules, so that no elements give NaN. Single precision cannot hold every count."""
    wide = FLOAT if of.is_float else COMPLEX
    quotient = apply(s, np.divide, total, result(s, make.cast(index_of(s, count), wide)))
    return quotient if wide == of else apply(s, ".astype()", quotient, Static(of.dtype))


def _inexact(of: Scalar) -> Scalar:
    return of if of.is_inexact else FLOAT


@_reduction(np.mean, ".mean()")
def _mean(s: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = _NO) -> Value | None:
    folding = _folding(s, a, axis, keepdims)
    of = _inexact(folding.array.scalar) if dtype == NONE else scalar_type(s, dtype)
    if s.jitted:
        s.check(make.below(0, index_of(s, folding.count())), "a mean of nothing")
    return _divided(s, folding.total(of), folding.count(), of) if of.is_inexact else None


def _squared_size(value: Expr) -> Expr:
    value = make.cast(value, _inexact(value.scalar))
    parts = [make.apply("square", real_part(value, part)) for part in ("real", "imag")]
    return make.apply("add", *parts) if value.scalar.is_complex else parts[0]


@rule(np.var)
@rule(".var()", on=NdArray)
def _variance(s: Builder, a: Value, axis: Value = NONE, *, ddof: Value = _ZERO, keepdims: Value = _NO) -> Value:
    array = as_array(s, a)
    centre = apply(s, np.mean, array, axis, keepdims=_NO if axis == NONE else _YES)
    folding = _folding(s, apply(s, np.subtract, array, centre), axis, keepdims)
    count = apply(s, max, apply(s, operator.sub, folding.count(), ddof), _ZERO)
    of = _squared_size(make.const(0, array.scalar)).scalar
    return _divided(s, folding.total(of, _squared_size), count, of)


@rule(np.std)
@rule(".std()", on=NdArray)
def _deviation(s: Builder, a: Value, axis: Value = NONE, *, ddof: Value = _ZERO, keepdims: Value = _NO) -> Value:
    return apply(s, np.sqrt, _variance(s, a, axis, ddof=ddof, keepdims=keepdims))


@rule(np.ptp)
def _spread(s: Builder, a: Value, axis: Value = NONE) -> Value:
    return apply(s, np.subtract, apply(s, np.max, a, axis), apply(s, np.min, a, axis))


@rule(np.linalg.norm)
def _norm(s: Builder, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = _NO) -> Value | None:
    folding, power = _folding(s, x, axis, keepdims), s.static(ord, "the order of a norm")
    of_vectors = len(folding.axes) == 1
    if len(folding.axes) > 2 and axis != NONE:
        return None
    if power is None or power == (2 if of_vectors else "fro"):
        if axis != NONE and not folding.array.scalar.is_complex:
            return apply(s, np.sqrt, folding.total(_inexact(folding.array.scalar), _squared_size))
        s.rounding.add("BLAS adds up in its own way")
        return apply(s, np.sqrt, folding.fold("sum", _squared_size))
    if folding.array.rank == 2 and axis == NONE and not folding.keep and power in (1, np.inf):
        sizes = apply(s, np.absolute, as_array(s, folding.array, Static(_inexact(folding.array.scalar).dtype)))
        return apply(s, np.max, apply(s, np.sum, sizes, Static(int(power != 1))))
    if not of_vectors or not isinstance(power, int | float) or power < 1:
        return None
    sizes = apply(s, np.absolute, as_array(s, folding.array, Static(_inexact(folding.array.scalar).dtype)))
    if power not in (1, np.inf):
        total = apply(s, np.sum, apply(s, operator.pow, sizes, Static(power)), axis, keepdims=keepdims)
        return apply(s, operator.pow, total, Static(1 / power))
    return apply(s, np.sum if power == 1 else np.max, sizes, axis, keepdims=keepdims)


@rule(np.trace, ".trace()", on=NdArray)
def _trace(s: Builder, a: NdArray) -> Value | None:
    return apply(s, np.sum, diagonal_of(s, a)) if a.rank == 2 else None
