"""Numba, as kernels and their helpers use it."""

import sys
from collections.abc import Callable
from typing import Any

from ..guards.concurrency import signals_held
from ..guards.environment import needs_numba
from .shorthand import spelled_out

# None where it cannot be used. Kernels must then not run as plain Python, which would fail amid their writes.
numba: Any = None if needs_numba.problem() else sys.modules["numba"]  # type: ignore[attr-defined]
prange = numba.prange if numba else range


def njit(function: Any = None, **options: Any) -> Callable[..., Any]:
    """`numba.njit`, which also gets by without Numba and without a folder for its cache."""
    if function is None:
        return lambda function: njit(function, **options)
    if numba is None:
        return lambda *arguments: needs_numba()
    if options.get("cache"):
        # What Numba caches refers to its module by name, so each name that it is imported under has its own files.
        function.__qualname__ = f"{function.__module__}.{function.__name__}"
    try:
        compiled: Any = numba.njit(**options)(function)
    except RuntimeError:
        compiled = numba.njit(**{**options, "cache": False})(function)
    compiled.compile = signals_held()(compiled.compile)
    return compiled  # type: ignore[no-any-return]


def numba_kernel(function: Any) -> Callable[..., Any]:
    """Compiles a function that is written in the shorthand of `shorthand.py`."""
    return njit(spelled_out(function, njit) if numba else function, cache=True, error_model="numpy")
