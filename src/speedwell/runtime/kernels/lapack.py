"""LAPACK without Python in between: the C loops of `np.linalg`'s gufuncs, and the routines that SciPy exports.

Each library's functions get that library's own build, so every bit is the same. A failure leaves a result that is not
finite, and then the kernel gives up.
"""

import ctypes
import re
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ..guards.environment import requirement
from ..guards.failures import Fallback
from .c_calls import also_in_kernels, c_call, capsule_address, capsule_name
from .numba_on_demand import numba

LAPACK_SIGNATURES = {"gtsv": "iixxxxii", "gbsv": "iiiixiixii", "getrs": "ciixiixii"}
"""Pointers to a char, an int or the matrix's type."""


def jitable(function: Any) -> Any:
    numba.once_imported(lambda: numba.extending.register_jitable(function))
    return function


@also_in_kernels
def call_holding(address: Any, arguments: Any, arrays: Any) -> None:
    """Numba frees an array after its last mention, so those whose addresses are arguments are mentioned here."""
    c_call(address, 0, arguments)


@jitable
def start_of(array: Any) -> Any:
    return np.int64(array.ctypes.data)


@jitable
def only_finite(array: Any) -> Any:
    for value in array.flat:
        if not np.isfinite(value):
            raise Fallback("a matrix is singular, or not finite")
    return array


@jitable
def run_gufunc_loop(address: Any, count: Any, a: Any, b: Any, c: Any) -> None:
    """Once, on the first `count` arrays. A loop gets their addresses, the extents, and the strides."""
    work = np.zeros(15, np.int64)
    work[0], work[1], work[2] = start_of(a), start_of(b), start_of(c)
    work[3], work[4], work[5] = 1, len(a), b.shape[-1]
    for at, stride in enumerate(a.strides + b.strides + c.strides):
        work[6 + count + at] = stride
    call_holding(address, (start_of(work), start_of(work) + 24, start_of(work) + 48, 0), (work, a, b, c))


@jitable
def lapack_solve(address: Any, a: Any, b: Any) -> Any:
    x = np.empty(b.shape, a.dtype)
    run_gufunc_loop(address, 3, a, b, x)
    return only_finite(x)


@jitable
def lapack_matrix(address: Any, a: Any) -> Any:
    found = np.empty(a.shape, a.dtype)
    run_gufunc_loop(address, 2, a, found, found)
    return only_finite(found)


@jitable
def lapack_det(address: Any, a: Any) -> Any:
    found = np.empty(1, a.dtype)
    run_gufunc_loop(address, 2, a, found, found)
    return only_finite(found)[0]


@jitable
def lapack_eigvalsh(address: Any, a: Any) -> Any:
    values = np.empty(len(a))
    run_gufunc_loop(address, 2, a, values, values)
    return only_finite(values)


@jitable
def lapack_eigh(address: Any, a: Any) -> Any:
    values, vectors = np.empty(len(a)), np.empty(a.shape, a.dtype)
    run_gufunc_loop(address, 3, a, values, vectors)
    return only_finite(values), vectors


GUFUNCS = {
    "solve1": ("solve", lapack_solve, "(m,m),(m)->(m)"),
    "solve": ("solve", lapack_solve, "(m,m),(m,n)->(m,n)"),
    "inv": ("inv", lapack_matrix, "(m,m)->(m,m)"),
    "cholesky_lo": ("cholesky", lapack_matrix, "(m,m)->(m,m)"),
    "det": ("det", lapack_det, "(m,m)->()"),
    "eigvalsh_lo": ("eigvalsh", lapack_eigvalsh, "(m,m)->(m)"),
    "eigh_lo": ("eigh", lapack_eigh, "(m,m)->(m),(m,m)"),
}
"""For each, the public function, ours, and the signature."""


@cache
def gufunc_loop(name: str, letter: str) -> int:
    """Its address, or 0. The fields are the first of `PyUFuncObject`, which is part of NumPy's C API."""
    gufunc = getattr(import_module("numpy.linalg._umath_linalg"), name)
    start = id(gufunc) + object.__basicsize__
    counts = [*(ctypes.c_int * 3).from_address(start), ctypes.c_int.from_address(start + 32).value]
    if counts != [gufunc.nin, gufunc.nout, gufunc.nargs, gufunc.ntypes]:
        return 0
    at = [types[0] for types in gufunc.types].index(letter)
    loops, data = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(start + 16)
    is_known = gufunc.signature.replace(" ", "") == GUFUNCS[name][2] and loops and not (data and data[at])
    return int(loops[at]) if is_known else 0


def sample_matrix(rows: int, columns: int, letter: str) -> Any:
    parts = np.random.default_rng(rows).random((2, rows, columns))
    return parts[0] + 1j * parts[1] if letter == "D" else parts[0]


@requirement
def needs_gufunc_loop(name: str, letter: str) -> str:
    (public, ours, _), address = GUFUNCS[name], gufunc_loop(name, letter)
    a, b = sample_matrix(5, 5, letter) + 5 * np.eye(5), sample_matrix(5, 3, letter)
    arguments = {"solve1": (a, b[:, 0]), "solve": (a, b)}.get(name, (a,))
    pair = (ours(address, *arguments), getattr(np.linalg, public)(*arguments)) if address else (0, 1)
    agrees = all(map(np.array_equal, *pair)) if address and public == "eigh" else np.array_equal(*pair)
    return "" if agrees else f"this NumPy's `{public}` has another C interface"


@cache
def lapack_routine(name: str, letter: str) -> int:
    """Its address, or 0."""
    capsule = import_module("scipy.linalg.cython_lapack").__pyx_capi__[{"d": "d", "D": "z"}[letter] + name]
    listed = re.findall(r"(\w+) \*", capsule_name(capsule).decode())
    found = "".join({"char": "c", "int": "i"}.get(each, "x") for each in listed)
    return capsule_address(capsule) if found == LAPACK_SIGNATURES[name] else 0


@jitable
def lapack_gtsv(address: Any, bands: Any, b: Any) -> Any:
    rows, x, numbers = only_finite(bands.copy()), only_finite(b.copy()), np.array([len(b), 1, 0], np.int32)
    n, diagonals = start_of(numbers), (start_of(rows[2]), start_of(rows[1]), start_of(rows[0, 1:]))
    call_holding(address, (n, n + 4, *diagonals, start_of(x), n, n + 8), (rows, x, numbers))
    if numbers[2]:
        raise Fallback("a matrix is singular")
    return x


@jitable
def lapack_gbsv(address: Any, bands: Any, b: Any, below: Any) -> Any:
    """The routine wants columns, with room above each for what pivoting fills in."""
    height, x, pivots = len(bands) + below, only_finite(b.copy()), np.empty(len(b), np.int32)
    columns = np.zeros((len(b), height), b.dtype)
    for row in range(len(bands)):
        for column in range(len(b)):
            columns[column, below + row] = bands[row, column]
    numbers = np.array([len(b), below, len(bands) - below - 1, 1, height, 0], np.int32)
    n, matrix = start_of(numbers), start_of(only_finite(columns))
    arguments = n, n + 4, n + 8, n + 12, matrix, n + 16, start_of(pivots), start_of(x), n, n + 20
    call_holding(address, arguments, (columns, x, pivots, numbers))
    if numbers[5]:
        raise Fallback("a matrix is singular")
    return x


@jitable
def lapack_getrs(address: Any, columns: Any, pivots: Any, b: Any) -> Any:
    """`columns` is the transpose of what `lu_factor` gave. LAPACK counts rows from 1."""
    factors, x, rows = np.ascontiguousarray(columns), only_finite(b.copy()), np.empty(len(b), np.int32)
    for at in range(len(b)):
        if not 0 <= pivots[at] < len(b):
            raise Fallback("a pivot is out of range")
        rows[at] = pivots[at] + 1
    numbers, plain = np.array([len(b), 1, 0], np.int32), np.full(1, ord("N"), np.uint8)
    n = start_of(numbers)
    arguments = start_of(plain), n, n + 4, start_of(factors), n, start_of(rows), start_of(x), n, n + 8
    call_holding(address, arguments, (factors, x, rows, numbers, plain))
    return only_finite(x)


@requirement
def needs_lapack_routine(name: str, letter: str) -> str:
    linalg, address, problem = (
        import_module("scipy.linalg"),
        lapack_routine(name, letter),
        f"this SciPy's `{name}` differs",
    )
    if not address:
        return problem
    a, b = sample_matrix(6, 6, letter), sample_matrix(1, 6, letter)[0]
    if name == "getrs":
        factors, pivots = linalg.lu_factor(a)
        pair = lapack_getrs(address, factors.T, pivots, b), linalg.lu_solve((factors, pivots), b)
    elif name == "gtsv":
        pair = lapack_gtsv(address, a[:3], b), linalg.solve_banded((1, 1), a[:3], b)
    else:
        pair = lapack_gbsv(address, a[:4], b, 2), linalg.solve_banded((2, 1), a[:4], b)
    return "" if np.array_equal(*pair) else problem
