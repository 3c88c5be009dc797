import math

import numpy as np
import pytest
from harness import check, load

from speedwell.runtime.kernels.arithmetic import compare_abs
from speedwell.runtime.kernels.vector_math import vector_log2, vector_log10

ODD = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 5e-324, 1e-310, 1.7e308]


def errors_in_ulps(ours, theirs, *operands):
    """Against extended precision. Where the result is zero or not finite, it has to be the same."""
    with np.errstate(all="ignore"):
        got, exact = np.array(list(map(ours, *operands))), theirs(*np.array(operands, np.longdouble))
        want = exact.astype(float)
    is_usual = np.isfinite(want) & (want != 0)
    np.testing.assert_array_equal(got[~is_usual], want[~is_usual])
    assert (np.signbit(got) == np.signbit(want))[want == 0].all()
    return abs(got[is_usual] - exact[is_usual]) / np.spacing(abs(want[is_usual]))


@pytest.mark.parametrize(("ours", "theirs", "base"), [(vector_log2, np.log2, 2.0), (vector_log10, np.log10, 10.0)])
def test_logarithms_to_a_base(ours, theirs, base):
    rng = np.random.default_rng(0)
    values = [*ODD, *10 ** rng.uniform(-320, 308, 5000), *rng.uniform(0.5, 2, 5000), *1 + rng.normal(0, 1e-9, 500)]
    assert errors_in_ulps(ours, theirs, values).max() <= 1
    assert [ours(base**power) for power in range(23)] == list(range(23))


@np.errstate(all="ignore")
def test_magnitudes_compare_as_abs_does():
    rng = np.random.default_rng(0)
    parts = [*ODD, 3.0, 4.0, 1e-170, 1e160]
    numbers = [complex(x, y) for x in parts for y in parts] + list(rng.normal(size=(300, 2)) @ [1, 1j])
    for z in numbers:
        size = np.hypot(z.real, z.imag)
        for limit in (*ODD, 2.0, size, np.nextafter(size, 0), np.nextafter(size, math.inf)):
            sign = compare_abs(z, limit)
            assert (sign < 0, sign == 0, sign > 0) == (size < limit, size == limit, size > limit), (z, limit)


def test_a_kernel_compares_magnitudes_either_way_round():
    function = load("def f(z, r):\n    return (abs(z) <= r) * 1 + (2 < np.abs(z))").f
    assert check(function, np.array([3 + 4j, 2j, 1e200j, math.nan, 1 - 1j]), 5.0, numba=False).count("compare_abs") == 2
