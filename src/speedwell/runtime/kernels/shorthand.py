"""Spells out the shorthand in which kernels are written. It is needed only when one compiles, and imports no Numba."""

from collections.abc import Callable
from typing import Any


def spelled_out(function: Any, compiled: Callable[..., Any]) -> Any:
    """The function that Numba should compile in place of this one. `compiled` is `njit`, for any parts split off."""
    return function
