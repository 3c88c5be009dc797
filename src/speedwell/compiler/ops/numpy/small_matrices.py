"""Linear algebra, covariances and fits on matrices too small to be worth a call into LAPACK."""

import math
from functools import partial
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.types import FLOAT
from speedwell.compiler.ops.numpy.inner_loop_calls import DOUBLE, in_kernels, suitable
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.forms import materialised
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.rules import rule
from speedwell.compiler.stage.values import NdArray, Static, Value, as_number, number
from speedwell.runtime.kernels.small_algorithms import eliminate


@rule(eliminate)
def _eliminate(s: Builder, rows: NdArray) -> Value:
    return number(s.bind(make.call("eliminate", materialised(s, rows), kind="effect", of=FLOAT)))


def _solved(a: Any, b: Any) -> Any:
    """The determinant of `a`, and the solution for each column of `b`."""
    count = len(a)
    assert a.shape[1] == count == len(b)
    rows = np.empty((count, count + b.shape[1]))
    rows[:, :count], rows[:, count:] = a, b
    assert np.isfinite(rows).all()
    return eliminate(rows), rows[:, count:].copy()


_small_matrices = partial(in_kernels, types=DOUBLE, limit=99, rounding="another elimination than LAPACK's")


@_small_matrices(np.linalg.solve, ranks=((2,), (1, 2)))
def _solve(a: Any, b: Any) -> Any:
    return _solved(a, b)[1] if b.ndim == 2 else _solved(a, b[:, None])[1][:, 0].copy()


@_small_matrices(np.linalg.inv, ranks=((2,),))
def _inverse(a: Any) -> Any:
    return _solved(a, np.eye(len(a)))[1]


@_small_matrices(np.linalg.det, ranks=((2,),))
def _determinant(a: Any) -> Any:
    return _solved(a, a[:, :0])[0]


@_small_matrices(np.linalg.cholesky, ranks=((2,),))
def _root(a: Any) -> Any:
    assert a.shape[0] == a.shape[1]
    lower = np.zeros(a.shape)
    for row in range(len(a)):
        for column in range(row + 1):
            rest = a[row, column] - (lower[row, :column] * lower[column, :column]).sum()
            assert column < row or 1e-6 * abs(a[row, row]) < rest < math.inf
            lower[row, column] = rest / lower[column, column] if column < row else np.sqrt(rest)
    return lower


@_small_matrices(np.linalg.matrix_power, ranks=((2,),))
def _power(a: Any, n: Any) -> Any:
    assert a.shape[0] == a.shape[1]
    assert n == 0 or n >= 2  # The first power is the very same array.
    if n == 0:
        return np.eye(len(a), dtype=a.dtype)
    power, square, left = a.copy(), a.copy(), n - 1
    while left:
        if left % 2:
            power = power @ square
        square, left = square @ square, left // 2
    return power


@in_kernels(np.kron, ranks=((2,), (2,)), types=(*DOUBLE, "complex128"), limit=99)
def _kronecker(a: Any, b: Any) -> Any:
    blocks = a.copy()[:, None, :, None] * b.copy()[None, :, None, :]
    return blocks.reshape(a.shape[0] * b.shape[0], a.shape[1] * b.shape[1])


@in_kernels(np.kron, ranks=((1,), (1,)), types=(*DOUBLE, "complex128"), limit=99)
def _kronecker_of_vectors(a: Any, b: Any) -> Any:
    return (a[:, None] * b).flatten()


_of_series = partial(in_kernels, ranks=((2,),), types=DOUBLE, limit=5000, rounding="the order of a covariance's sums")


@_of_series(np.cov)
def _covariances(m: Any, *, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    series, lost = m if rowvar else m.T, (0 if bias else 1) if ddof is None else ddof
    assert len(series) > 1 and series.shape[1] > max(lost, 1)
    centred = series - series.mean(axis=1)[:, None]
    return np.einsum("ik,jk->ij", centred, centred) * (1 / (series.shape[1] - lost))


@_of_series(np.corrcoef)
def _correlations(x: Any, *, rowvar: Any = True) -> Any:
    return _normalised(_covariances(x, rowvar=rowvar))


def _normalised(moments: Any) -> Any:
    spread = np.sqrt(np.diag(moments))
    return np.clip(moments / spread[:, None] / spread[None, :], -1, 1)


_of_two_series = partial(in_kernels, ranks=((1,), (1,)), types=DOUBLE, rounding="the order of a covariance's sums")


@_of_two_series(np.cov)
def _covariance(m: Any, y: Any, *, bias: Any = False, ddof: Any = None) -> Any:
    ddof = (0 if bias else 1) if ddof is None else ddof
    assert len(m) == len(y) > ddof
    first, second = m - m.mean(), y - y.mean()
    both = (first * second).sum()
    return np.array([[(first * first).sum(), both], [both, (second * second).sum()]]) * (1 / (len(m) - ddof))


@_of_two_series(np.corrcoef)
def _correlation(x: Any, y: Any) -> Any:
    return _normalised(_covariance(x, y))


@rule(np.polyfit)
def _fit(s: Builder, x: Value, y: Value, deg: Value) -> Value | None:
    series = [found for each in (x, y) if (found := suitable(s, each, (1,), DOUBLE, math.inf))]
    if len(series) < 2 or not as_number(deg):
        return None
    s.rounding.add("another method of least squares than LAPACK's")
    return inline_prelude(s, _fitted_line, *series) if deg == Static(1) else inline_prelude(s, _fitted, *series, deg)


def _fitted(x: Any, y: Any, degree: Any) -> Any:
    """Modified Gram-Schmidt on the powers of `x` and then `y`. It gives up where they are nearly dependent."""
    count = degree + 1
    assert len(x) == len(y) >= count > 0
    columns, shares = np.ones((count + 1, len(x))), np.zeros((count, count + 1))
    for power in range(1, count):
        columns[power] = columns[power - 1] * x
    columns[count] = y
    sizes = (columns * columns).sum(axis=1)
    for power in range(count):
        size = (columns[power] * columns[power]).sum()
        assert size > 1e-6 * sizes[power]
        for later in range(power + 1, count + 1):
            shares[power, later] = (columns[power] * columns[later]).sum() / size
            columns[later] -= shares[power, later] * columns[power]
    factors = shares[:, count].copy()
    for power in range(degree, 0, -1):
        factors[:power] -= shares[:power, power] * factors[power]
    assert np.isfinite(factors).all()
    return factors[::-1].copy()


def _fitted_line(x: Any, y: Any) -> Any:
    assert len(x) == len(y) > 1
    centre, level = x.mean(), y.mean()
    spread = ((x - centre) ** 2).sum()
    assert spread > 1e-8 * len(x) * centre * centre
    slope = ((x - centre) * (y - level)).sum() / spread
    assert np.isfinite(slope)
    return np.array([slope, level - slope * centre])
