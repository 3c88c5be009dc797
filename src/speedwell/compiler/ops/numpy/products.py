"""Dot, matrix, cross and Einstein products. Small ones become loops, and large ones stay in BLAS."""

import operator
from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from speedwell.compiler.analysis.sizes import estimate
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, Reshape
from speedwell.compiler.ir.types import FLOAT, Array
from speedwell.compiler.ops.core.arrays import Index, as_array, common_type, mapped, one_of, operand, row_of
from speedwell.compiler.ops.core.library_calls import library_call
from speedwell.compiler.ops.core.maths import result
from speedwell.compiler.ops.core.ufuncs import element, inner_loop
from speedwell.compiler.ops.numpy.reductions import summed
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import truth
from speedwell.compiler.stage.forms import is_contiguous, materialised
from speedwell.compiler.stage.loops import items_of
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    NONE,
    TO_THE_BIT,
    Cell,
    GrowingList,
    Kind,
    NdArray,
    Number,
    Static,
    Tuple,
    Value,
    as_number,
    number,
    whole,
)

_PLAIN = (NdArray, Tuple, Cell, GrowingList)
BLAS_PRODUCTS = 20_000
"""From about this many multiplications, BLAS beats a plain loop by more than a trip to Python costs."""


def contracted(s: Builder, arrays: Sequence[NdArray], labels: Sequence[str], kept: str) -> Value:
    of = common_type(s, arrays, weak=False)
    extents: dict[str, Expr] = {}
    for array, names in zip(arrays, labels, strict=True):
        for name, extent in zip(names, array.shape, strict=True):
            s.require(make.equal(extents.setdefault(name, extent), extent), "the shapes of a product do not match")
    folded = [name for name in extents if name not in kept]
    if of.is_inexact:
        s.rounding.add("BLAS adds up in its own way")

    def at(outer: Index) -> Expr:
        def term(inner: Index) -> Expr:
            index = dict(zip((*kept, *folded), (*outer, *inner), strict=True))
            factors = (
                make.cast(array.at(tuple(index[name] for name in names)), of)
                for array, names in zip(arrays, labels, strict=True)
            )
            return reduce(lambda left, right: element(s, np.multiply, (left, right), of, True), factors)

        return summed(s, tuple(extents[name] for name in folded), term) if folded else term(())

    return s.build(tuple(extents[name] for name in kept), at) if kept else result(s, at(()))


def _is_large(s: Builder, extents: Sequence[Expr]) -> bool:
    return prod(estimate(extent, s.ranges) for extent in extents) >= BLAS_PRODUCTS


def _wants_blas(s: Builder, *operands: NdArray | Number) -> bool:
    return TO_THE_BIT in s.demands and not s.jitted and common_type(s, operands, weak=False).is_inexact


def _by_blas(s: Builder, function: Any, left: NdArray, right: NdArray) -> Value | None:
    """Through the inner loop of `matmul`. `np.dot` makes the same calls of BLAS, unless it has to copy an operand."""

    def is_plain(array: NdArray) -> bool:
        ascends = all(getattr(pick, "step", 1) > 0 for pick in array.picks) and array.base.type.contiguous  # type: ignore[attr-defined]
        return bool(ascends) if array.rank == 1 else array.rank == 2 and is_contiguous(s, array.transposed(array.order))

    if not all(array.scalar == FLOAT and is_plain(array) for array in (left, right)):
        return library_call(s, Static(function), left, right)
    s.require(make.equal(left.shape[-1], right.shape[0]), "the shapes of a product do not match")
    args = inner_loop(s, "matmul"), materialised(s, left), materialised(s, right)
    if not (shape := (*left.shape[:-1], *right.shape[1:])):
        return number(s.bind(make.call("vector_product", *args, fails=False, of=FLOAT)))
    flat = s.bind(make.call("matrix_product", *args, fails=False, of=Array(FLOAT, 1)))
    return whole(s.bind(Reshape(flat, shape)) if shape[1:] else flat, shape)


@rule(np.linalg.norm, raw=True)
def _length_by_blas(s: Builder, x: Value, ord: Value = NONE) -> Value | None:
    if TO_THE_BIT not in s.demands or s.jitted or as_number(x := x.ready(s)) or not isinstance(x, _PLAIN):
        return None
    array = as_array(s, x)
    if array.scalar.is_complex or s.static(ord, "the order of a norm") not in (None, 2 if array.rank == 1 else "fro"):
        return None
    flat = as_array(
        s, apply(s, ".flatten()", array.transposed(array.order)), NONE if array.scalar.is_float else Static(float)
    )
    return apply(s, np.sqrt, apply(s, np.dot, flat, flat))


@rule(np.matmul, operator.matmul)
def _matmul(s: Builder, a: Value, b: Value) -> Value | None:
    left, right = as_array(s, a), as_array(s, b)
    in_blas = left.scalar.is_inexact and left.rank + right.rank > 2 and _is_large(s, (*left.shape, *right.shape[1:]))
    is_stack = left.rank > 2 and (left.rank > 4 or left.order != tuple(range(left.rank)))
    if right.rank > 2 or is_stack or in_blas:
        return library_call(s, Static(np.matmul), left, right)
    if _wants_blas(s, left, right):
        return _by_blas(s, np.matmul, left, right)
    labels = "ghik"[4 - left.rank :], "kj"[: right.rank]
    return contracted(s, (left, right), labels, "".join(labels).replace("k", ""))


@rule(np.dot)
@rule(".dot()", on=NdArray)
def _dot(s: Builder, a: Value, b: Value) -> Value | None:
    if as_number(a) or as_number(b):
        return None if s.jitted else _scaled(s, operand(s, a), operand(s, b))
    left, right = as_array(s, a), as_array(s, b)
    is_the_same = right.rank <= 2 and (left.rank <= 2 or left.order == tuple(range(left.rank)))
    if is_the_same and _wants_blas(s, left, right):
        return _by_blas(s, np.dot, left, right)
    return _matmul(s, left, right) if is_the_same else None


def _scaled(s: Builder, a: NdArray | Number, b: NdArray | Number) -> Value | None:
    """Even a Python number keeps its own precision here."""
    if _wants_blas(s, a, b):
        return None
    if any(isinstance(part, NdArray) and (part.rank > 2 or part.order == (1, 0)) for part in (a, b)):
        return None
    of = common_type(s, (a, b), weak=False)
    scaled = apply(s, np.multiply, *(apply(s, of.dtype.type, part) for part in (a, b)))
    if not of.is_inexact:
        return scaled
    # BLAS adds the products to zeros, and takes 0 times anything for 0.
    s.rounding.add("BLAS adds up in its own way")
    s.check(truth(s, apply(s, np.all, apply(s, np.isfinite, scaled))), "a product with a number is not finite")
    return apply(s, np.add, scaled, Static(0)) if isinstance(scaled, NdArray) else scaled


@rule(np.inner)
def _inner(s: Builder, a: Value, b: Value) -> Value | None:
    right = operand(s, b)
    if isinstance(right, NdArray) and right.rank > 1:
        return _dot(s, a, right.transposed((1, 0))) if right.rank == 2 and not as_number(a) else None
    return _dot(s, a, right)


@rule(np.linalg.multi_dot)
def _chain(s: Builder, arrays: Value) -> Value | None:
    parts = [as_array(s, each) for each in items_of(s, arrays)]
    if len(parts) < 2 or any(part.rank > 2 for part in parts) or any(part.rank < 2 for part in parts[1:-1]):
        return None
    if any(_is_large(s, part.shape * 2) for part in parts) or _wants_blas(s, *parts):
        return None  # NumPy finds the cheapest order.
    return reduce(lambda left, right: apply(s, np.dot, left, right), parts[1:], parts[0].kept(s))


@rule(np.vdot)
def _vdot(s: Builder, a: Value, b: Value) -> Value | None:
    return _matmul(s, apply(s, ".conj()", apply(s, np.ravel, a)), apply(s, np.ravel, b))


@rule(np.outer)
def _outer(s: Builder, a: Value, b: Value) -> Value:
    flat = [each if (each := as_array(s, value)).rank == 1 else apply(s, np.ravel, each) for value in (a, b)]
    return apply(s, np.multiply.outer, *flat)


@rule(np.einsum)
def _einsum(s: Builder, subscripts: Value, *operands: Value) -> Value | None:
    spec = s.static(subscripts, "the subscripts").replace(" ", "")
    arrays = [as_array(s, each) for each in operands]
    if "->" in spec and spec.count("...") == len(arrays) + 1:
        spare = arrays[0].rank - len(spec.partition("->")[0].partition(",")[0].replace("...", ""))
        spec = spec.replace("...", "0123456789"[: max(spare, 0)])
    given, arrow, kept = spec.partition("->")
    labels = given.split(",")
    if "." in spec or [len(names) for names in labels] != [array.rank for array in arrays]:
        return None
    kept = kept if arrow else "".join(sorted(name for name in given if name != "," and given.count(name) == 1))
    if len(arrays) == 1 and set(kept) == set(given):
        return None  # That is a view.
    return None if _wants_blas(s, *arrays) else contracted(s, arrays, labels, kept)


@rule(np.cross)
def _cross(s: Builder, a: Value, b: Value, *, axis: Value = NONE) -> Value | None:
    arrays = as_array(s, a), as_array(s, b)
    if axis != NONE and any(s.static(axis, "an axis") % array.rank != array.rank - 1 for array in arrays):
        return None
    lengths = {s.fixed(array.shape[-1], "the length of a cross product's vectors") for array in arrays}
    of = common_type(s, arrays, weak=False)
    if lengths == {2} and arrays[0].rank == arrays[1].rank == 1 and not s.jitted:
        x, y, u, v = (make.cast(array.at((make.const(k),)), of) for array in arrays for k in range(2))
        terms = [element(s, np.multiply, pair, of, True) for pair in ((x, v), (y, u))]
        s.prologue.run("needs_plane_crosses()")
        return number(s.let(element(s, np.subtract, terms, of, True)), Kind(of, zero_dimensional=True))
    if lengths != {3}:
        return None
    parts = [row_of(array, make.const(k), array.rank - 1) for array in arrays for k in range(3)]

    def component(k: int, *values: Expr) -> Expr:
        def term(first: int, second: int) -> Expr:
            return element(
                s, np.multiply, (make.cast(values[first % 3], of), make.cast(values[3 + second % 3], of)), of, True
            )

        return element(s, np.subtract, (term(k + 1, k + 2), term(k + 2, k + 1)), of, True)

    if not any(part.rank for part in parts):
        values = [s.let(component(k, *(part.at(()) for part in parts))) for k in range(3)]
        return s.build((make.const(3),), lambda at: one_of(at[0], values, lazily=False))
    operands = [part if part.rank else s.let(part.at(())) for part in parts]
    planes = [mapped(s, operands, lambda *values, k=k: component(k, *values)) for k in range(3)]
    return s.build(
        (*planes[0].shape, make.const(3)), lambda at: one_of(at[-1], [plane.at(at[:-1]) for plane in planes])
    )
