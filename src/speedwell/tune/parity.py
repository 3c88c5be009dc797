"""How far one runtime's outputs are from the reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What reordering a network's sums can explain, by the output's type. bfloat16 arithmetic errs by 1e-2 or more.
ROUNDING = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


def output_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, relative to the expected value or the output's typical size, whichever is larger.

    Infinite when a shape, a type, an integer, a NaN or an infinity differs.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return math.inf
    got, wanted = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    if np.array_equal(got, wanted):
        return 0.0
    sizes = np.abs(wanted)
    if not sizes.any():
        return float(np.abs(got).max())
    # A percentile, because a few huge values, such as masked scores, would hide any error in the rest from a mean.
    typical = np.percentile(sizes[sizes > 0], 90)
    return float((np.abs(got - wanted) / np.maximum(sizes, typical)).max())


def compare(
    actual: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]], tolerance: float | None
) -> tuple[float, bool]:
    """The worst error among the outputs, and whether every one is within its limit."""
    if len(actual) != len(expected):
        return math.inf, False
    errors = [output_error(got, wanted) for got, wanted in zip(actual, expected, strict=True)]
    limits = [ROUNDING.get(wanted.dtype.name, 0.0) if tolerance is None else tolerance for wanted in expected]
    return max(errors), all(error <= limit for error, limit in zip(errors, limits, strict=True))
