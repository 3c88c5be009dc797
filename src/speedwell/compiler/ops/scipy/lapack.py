"""Linear algebra inside loops, where NumPy's and SciPy's checking of the arguments costs more than LAPACK does."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import ITEM, X
from speedwell.compiler.ir.nodes import Call, Expr, Var
from speedwell.compiler.ir.types import FLOAT, INT, Array, Opaque, Type
from speedwell.compiler.ops.core.prelude import Bundle
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.numpy.inner_loop_calls import suitable
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import materialised
from speedwell.compiler.stage.outside import public_path
from speedwell.compiler.stage.rules import OTHER_FUNCTION, rule
from speedwell.compiler.stage.values import Dictionary, NdArray, Static, Tuple, Value, number, whole
from speedwell.runtime.kernels import lapack

_SMALL = 2500
"""In elements. Beyond this, a call through Python is as quick."""
_FINDERS: dict[str, Any] = {"gufunc_loop": lapack.needs_gufunc_loop, "lapack_routine": lapack.needs_lapack_routine}


def _alike(s: Builder, limit: float, *given: tuple[Value, tuple[int, ...]]) -> list[NdArray] | None:
    """Arrays of these ranks, all float64 or all complex128."""
    found = [suitable(s, each, ranks, ("float64", "complex128"), limit) for each, ranks in given if s.loops]
    arrays = [each for each in found if isinstance(each, NdArray)]
    return arrays if len(arrays) == len(given) and len({each.scalar for each in arrays}) == 1 else None


def _caller(s: Builder, finder: str, name: str, like: NdArray, *extents: Expr) -> Callable[..., Var] | None:
    """Calls a function of the runtime with this routine's address, if the library has it. The extents have to agree."""
    letter = like.scalar.dtype.char
    if _FINDERS[finder].problem(name, letter):
        return None
    s.prologue.run(f"needs_{finder}({name!r}, {letter!r})")
    address = s.prologue.input(f"{finder}({name!r}, {letter!r})", name, INT)
    for extent in extents[1:]:
        s.require(make.equal(extents[0], extent), "the shapes of a system do not match")
    s.require(make.below(0, extents[0]), "a matrix is empty")

    def call(function: str, *args: NdArray | Expr, of: Type) -> Var:
        exprs = [materialised(s, each) if isinstance(each, NdArray) else each for each in args]
        return s.bind(make.call(function, address, *exprs, of=of))

    return call


def _of_one_matrix(name: str, s: Builder, a: Value) -> Value | None:
    matrix = next(iter(_alike(s, _SMALL, (a, (2,))) or ()), None)
    if not matrix or not (call := _caller(s, "gufunc_loop", name, matrix, *matrix.shape)):
        return None
    function, square, line = lapack.GUFUNCS[name][1].__name__, Array(matrix.scalar, 2), Array(FLOAT, 1)
    if name == "det":
        return number(call(function, matrix, of=matrix.scalar))
    if name == "eigvalsh_lo":
        return whole(call(function, matrix, of=line), matrix.shape[:1])
    if name != "eigh_lo":
        return whole(call(function, matrix, of=square), matrix.shape)
    both = call(function, matrix, of=Opaque("tuple", (line, square)))
    picks = (Call(ITEM(X, at), (both,), fails=False, of=of) for at, of in enumerate((line, square)))
    parts = tuple(whole(s.bind(pick), matrix.shape[: at + 1]) for at, pick in enumerate(picks))
    return Bundle(Tuple(parts), Dictionary(("eigenvalues", "eigenvectors"), parts))


for _name, (_public, *_) in lapack.GUFUNCS.items():
    if _public != "solve":
        rule(getattr(np.linalg, _public))(partial(_of_one_matrix, _name))


@rule(np.linalg.solve)
def _solve(s: Builder, a: Value, b: Value) -> Value | None:
    if not (arrays := _alike(s, _SMALL, (a, (2,)), (b, (1, 2)))):
        return None
    matrix, right = arrays
    call = _caller(s, "gufunc_loop", "solve1" if right.rank == 1 else "solve", matrix, *matrix.shape, right.shape[0])
    if right.rank == 2:
        s.require(make.below(0, right.shape[1]), "a matrix is empty")
    return whole(call("lapack_solve", matrix, right, of=Array(right.scalar, right.rank)), right.shape) if call else None


def _is_scipys(function: Static, name: str) -> bool:
    return public_path(function.value) == ("scipy.linalg", name)


@rule(OTHER_FUNCTION, on=Static)
def _solve_banded(s: Builder, function: Static, l_and_u: Value, ab: Value, b: Value) -> Value | None:
    widths = contents(s, l_and_u) if _is_scipys(function, "solve_banded") else None
    counts = [each.value for each in widths.items if isinstance(each, Static)] if widths else []
    if not widths or len(widths.items) != 2 or [type(each) for each in counts] != [int, int] or min(counts) < 0:
        return None
    if not (arrays := _alike(s, math.inf, (ab, (2,)), (b, (1,)))):
        return None
    (bands, right), name = arrays, "gtsv" if counts == [1, 1] else "gbsv"
    if not (call := _caller(s, "lapack_routine", name, bands, *right.shape, bands.shape[1])):
        return None
    s.require(make.equal(bands.shape[0], sum(counts) + 1), "a matrix has another number of bands")
    s.require(make.below(1, right.shape[0]), "a system has one equation")
    below = [make.const(counts[0])] if name == "gbsv" else []
    return whole(call(f"lapack_{name}", bands, right, *below, of=Array(right.scalar, 1)), right.shape)


@rule(OTHER_FUNCTION, on=Static)
def _lu_solve(s: Builder, function: Static, lu_and_piv: Value, b: Value) -> Value | None:
    pair = contents(s, lu_and_piv) if _is_scipys(function, "lu_solve") else None
    if not pair or len(pair.items) != 2 or not (arrays := _alike(s, math.inf, (pair.items[0], (2,)), (b, (1,)))):
        return None
    (factors, right), pivots = arrays, pair.items[1]
    if not isinstance(pivots, NdArray) or pivots.rank != 1 or pivots.scalar.name != "int32":
        return None
    call = _caller(s, "lapack_routine", "getrs", factors, *factors.shape, *pivots.shape, *right.shape)
    of = Array(right.scalar, 1)
    return whole(call("lapack_getrs", factors.transposed((1, 0)), pivots, right, of=of), right.shape) if call else None
