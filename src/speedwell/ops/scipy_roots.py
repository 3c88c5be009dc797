"""SciPy's searches for a root, with the function inlined into the same steps."""

import math
import sys
from typing import Any

import numpy as np

from speedwell.ops.array_helpers import is_scalar
from speedwell.ops.scipy_helpers import defines, doubles

_LEAST_RTOL = 4 * sys.float_info.epsilon


def _height(f: Any, x: Any, args: Any) -> Any:
    height = float(f(x, *(args if isinstance(args, tuple) else (args,))))
    assert height == height
    return height


@defines("scipy.optimize.bisect")
def _bisection(
    f: Any, a: Any, b: Any, args: Any = (), xtol: Any = 2e-12, rtol: Any = _LEAST_RTOL, maxiter: Any = 100
) -> Any:
    assert xtol > 0
    assert rtol >= _LEAST_RTOL
    low, width = float(a), float(b) - float(a)
    at_start, at_end = _height(f, low, args), _height(f, float(b), args)
    if at_start == 0 or at_end == 0:
        return low if at_start == 0 else float(b)
    assert (at_start < 0) != (at_end < 0)
    for _ in range(maxiter):
        width *= 0.5
        middle = low + width
        height = _height(f, middle, args)
        if height == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle
        if (height < 0) == (at_start < 0):
            low = middle
    raise RuntimeError


@defines("scipy.optimize.newton")
def _newton(func: Any, x0: Any, fprime: Any = None, args: Any = (), tol: Any = 1.48e-8, maxiter: Any = 50) -> Any:
    """Newton's method, or without a slope the secant method, each with SciPy's start and its test for the end."""
    assert tol > 0 and maxiter > 0 and is_scalar(x0)
    x = doubles(x0)
    if fprime is not None:
        for _ in range(maxiter):
            height = np.float64(_height(func, x, args))
            if height == 0:
                return x
            x, last = x - height / _height(fprime, x, args), x
            assert np.isfinite(x)
            if abs(x - last) <= tol:
                return x
        raise RuntimeError
    last, x = x, x * (1 + 1e-4) + (1e-4 if x >= 0 else -1e-4)
    f_last, f_x = np.float64(_height(func, last, args)), np.float64(_height(func, x, args))
    if abs(f_x) < abs(f_last):
        last, x, f_last, f_x = x, last, f_x, f_last
    for _ in range(maxiter):
        assert f_x != f_last
        near, far, ratio = (last, x, f_last / f_x) if abs(f_x) > abs(f_last) else (x, last, f_x / f_last)
        last, x, f_last = x, (-ratio * far + near) / (1 - ratio), f_x
        assert np.isfinite(x)
        if abs(x - last) <= tol:
            return x
        f_x = np.float64(_height(func, x, args))
    raise RuntimeError


@defines("scipy.optimize.brentq")
def _brent(
    f: Any, a: Any, b: Any, args: Any = (), xtol: Any = 2e-12, rtol: Any = _LEAST_RTOL, maxiter: Any = 100
) -> Any:
    """Brent's method with SciPy's steps, so that it stops at the same point. The root is between `x` and `far`."""
    assert xtol > 0
    assert rtol >= _LEAST_RTOL
    last, x = float(a), float(b)
    f_last, f_x = _height(f, last, args), _height(f, x, args)
    if f_last == 0 or f_x == 0:
        return last if f_last == 0 else x
    assert (f_last < 0) != (f_x < 0)
    far = f_far = earlier_step = step = 0.0
    for _ in range(maxiter):
        if f_last != 0 and f_x != 0 and (f_last < 0) != (f_x < 0):
            far, f_far = last, f_last
            earlier_step = step = x - last
        if abs(f_far) < abs(f_x):
            last, x, far, f_last, f_x, f_far = x, far, x, f_x, f_far, f_x
        least, halving = float(xtol + rtol * abs(x)) / 2, (far - x) / 2
        if f_x == 0 or abs(halving) < least:
            return x
        guess = math.inf
        if abs(earlier_step) > least and abs(f_x) < abs(f_last):
            if last == far:
                guess = -f_x * (x - last) / (f_x - f_last)
            else:
                near_slope, far_slope = (f_last - f_x) / (last - x), (f_far - f_x) / (far - x)
                guess = -f_x * (f_far * far_slope - f_last * near_slope) / (far_slope * near_slope * (f_far - f_last))
        is_short = 2 * abs(guess) < min(abs(earlier_step), 3 * abs(halving) - least)
        earlier_step, step = (step, guess) if is_short else (halving, halving)
        last, f_last = x, f_x
        x += step if abs(step) > least else least if halving > 0 else -least
        f_x = _height(f, x, args)
    raise RuntimeError
