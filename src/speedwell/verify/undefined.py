"""Tells whether an input takes the user's own `@njit` code where Numba promises nothing.

Without `boundscheck`, an index out of range reads whatever is there. Under `fastmath`, anything may be made of a NaN
or an infinity: `nan == 0` can be true. What the original gives then is no standard to hold a rewrite to.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from speedwell.observe.checkpoint import Checkpoint, is_instance
from speedwell.observe.copies import pieces
from speedwell.observe.limits import TimeUp, time_limit
from speedwell.verify.outcome import Call, quiet
from speedwell.verify.perturb import Perturbation

OUT_OF_BOUNDS = "indexes out of bounds"
NOT_FINITE = "meets a NaN or an infinity under fastmath"
_SECONDS = 3.0


class _Undefined(BaseException):
    """Not an `Exception`, so that the user's handlers let it through."""


def undefined_behaviour(original: Call, checkpoint: Checkpoint, perturbation: Perturbation) -> str:
    """Runs the original with its `@njit` functions as plain Python. Empty unless one was caught in the act."""
    checkpoint.restore()
    values = perturbation.apply(checkpoint, _watched)
    try:
        with contextlib.suppress(Exception, TimeUp), quiet(), time_limit(_SECONDS):
            original(values)
    except _Undefined as found:
        return str(found)
    finally:
        checkpoint.restore()
    return ""


def _watched(value: Any) -> Any:
    if not is_instance(value, "numba.core.dispatcher", "Dispatcher"):
        return value
    flags = value.targetoptions.get("fastmath")
    named = {flag for flag in flags if flags[flag]} if isinstance(flags, dict) else getattr(flags, "flags", flags)
    assumes_finite = named is True or bool({"fast", "nnan", "ninf"} & set(named or ()))
    function = _finite_only(value.py_func) if assumes_finite else value.py_func

    def checked(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except IndexError as error:
            if value.targetoptions.get("boundscheck") or "out of bounds" not in str(error):
                raise
            raise _Undefined(OUT_OF_BOUNDS) from None

    return checked


def _finite_only(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*arguments: Any, **options: Any) -> Any:
        try:
            # An overflow may be an integer's, which is defined. A float's shows when the infinity is used or returned.
            with np.errstate(invalid="raise", divide="raise", over="ignore"):
                result = function(*arguments, **options)
        except (FloatingPointError, ValueError, OverflowError) as error:
            if isinstance(error, FloatingPointError) or str(error).startswith(("math ", "expected a ")):
                raise _Undefined(NOT_FINITE) from None
            raise
        if not _is_finite([result, *arguments, *options.values()]):
            raise _Undefined(NOT_FINITE)
        return result

    return checked


def _is_finite(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "fc":
        return all(np.isfinite(value[at]).all() for at in pieces(value))
    return not isinstance(value, float | np.floating) or math.isfinite(value)
