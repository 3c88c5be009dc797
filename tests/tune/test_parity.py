import math

import numpy as np
import pytest

from speedwell.tune.parity import compare

VALUES = np.linspace(-2, 2, 100, dtype=np.float32)


def changed(values, position, value):
    values = values.copy()
    values[position] = value
    return values


def test_rounding_passes_and_lower_precision_needs_a_tolerance():
    assert compare([VALUES * np.float32(1 + 1e-6)], [VALUES], None)[1]
    error, within = compare([VALUES * np.float32(1.004)], [VALUES], None)
    assert error == pytest.approx(0.004, rel=1e-3) and not within
    assert compare([VALUES * np.float32(1.004)], [VALUES], 0.01)[1]


def test_a_huge_value_does_not_hide_an_error_elsewhere():
    masked = changed(VALUES, 0, -1e9)
    assert not compare([changed(masked, 50, 0.5)], [masked], None)[1]


def test_matching_nans_and_infinities_agree():
    odd = changed(changed(VALUES, 0, np.nan), 1, -np.inf)
    assert compare([odd.copy()], [odd], None) == (0, True)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([changed(VALUES, 3, np.nan)], [VALUES]),
        ([VALUES], [changed(VALUES, 3, np.inf)]),
        ([VALUES.astype(np.float64)], [VALUES]),
        ([VALUES[None]], [VALUES]),
        ([VALUES], [VALUES, VALUES]),
        ([VALUES, np.array([10**9 + 1])], [VALUES, np.array([10**9])]),
    ],
)
def test_no_tolerance_excuses(actual, expected):
    assert compare(actual, expected, 0.5) == (math.inf, False)
