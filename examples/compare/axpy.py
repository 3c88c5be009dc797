"""Four ways to compute `b += 1.5 * a[window]`. Needs SciPy."""

import numba
import numpy as np
from scipy.linalg.blas import daxpy

import speedwell

scratch = np.empty(1_000_000)


def plain(a, b, window):
    b += 1.5 * a[window]


def with_out(a, b, window):
    b += np.multiply(a[window], 1.5, out=scratch[: len(b)])


def blas_axpy(a, b, window):
    daxpy(a[window], b, a=1.5)


@numba.njit
def add_scaled(piece, b):
    for i in range(len(b)):
        b[i] += 1.5 * piece[i]


def numba_loop(a, b, window):
    add_scaled(a[window], b)


rng = np.random.default_rng(0)
a, b = rng.random(2_000_000), rng.random(1_000_000)
print(speedwell.compare(plain, with_out, blas_axpy, numba_loop, args=(a, b, slice(500_000, 1_500_000))))
