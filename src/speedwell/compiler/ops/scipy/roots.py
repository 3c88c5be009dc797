"""SciPy's searches for a root. Those within a bracket are SciPy's own C functions, called with a compiled function."""

import sys
from typing import Any

import numpy as np

from speedwell.compiler.ir.callbacks import POINT, VALUE
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ops.core.callbacks import asked_by
from speedwell.compiler.ops.numpy.array_helpers import is_scalar
from speedwell.compiler.ops.scipy.per_item_calls import doubles
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import arguments_for, inline_prelude
from speedwell.compiler.stage.outside import public_path
from speedwell.compiler.stage.rules import OTHER_FUNCTION, rule
from speedwell.compiler.stage.values import NONE, NdArray, Static, Value
from speedwell.runtime.kernels.scipy_calls import ANSWER, BRACKETING, SETTINGS, WORK_SIZE

ROOT_FINDERS = {f"scipy.optimize.{name}" for name in (*BRACKETING, "newton")}
_LEAST_RTOL = 4 * sys.float_info.epsilon

_search_asks: Any = object()
"""A step of the definitions below that only a rule can take."""


@rule(_search_asks)
def _call_search(s: Builder, method: Static, work: NdArray) -> Value:
    s.prologue.run(f"needs_root_finder({method.value!r})")
    entry = s.prologue.input(f"root_finder({method.value!r})", method.value, INT)
    return asked_by(s, "search_callback", work, entry)


def _height(f: Any, x: Any, args: Any) -> Any:
    height = float(f(x, *(args if isinstance(args, tuple) else (args,))))
    assert height == height
    return height


def _in_bracket(
    method: Any, f: Any, a: Any, b: Any, args: Any = (), xtol: Any = 2e-12, rtol: Any = _LEAST_RTOL, maxiter: Any = 100
) -> Any:
    assert xtol > 0
    assert rtol >= _LEAST_RTOL
    assert 0 < maxiter < 2**31
    work = np.empty(WORK_SIZE)
    work[SETTINGS : SETTINGS + 5] = float(a), float(b), float(xtol), float(rtol), float(len(range(maxiter)))
    while _search_asks(method, work):
        work[VALUE] = _height(f, float(work[POINT]), args)
    return float(work[ANSWER])


def _newton(func: Any, x0: Any, fprime: Any, args: Any = (), tol: Any = 1.48e-8, maxiter: Any = 50) -> Any:
    """Newton's method, until a step is within `tol`. SciPy has it only in Python, where it outweighs most functions."""
    assert tol > 0 and maxiter > 0 and is_scalar(x0) and isinstance(args, tuple)
    x = doubles(x0)
    for _ in range(maxiter):
        height = np.float64(_height(func, x, args))
        if height == 0:
            return x
        x, last = x - height / _height(fprime, x, args), x
        assert np.isfinite(x)
        if abs(x - last) <= tol:
            return x
    raise RuntimeError


@rule(OTHER_FUNCTION, on=Static)
def _find_root(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    home, name = public_path(function.value) or ("", "")
    if f"{home}.{name}" not in ROOT_FINDERS:
        return None
    if name in BRACKETING:
        args = (Static(name), *args)
        return (
            inline_prelude(s, _in_bracket, *args, **keywords) if arguments_for(_in_bracket, *args, **keywords) else None
        )
    if (arguments_for(_newton, *args, **keywords) or {}).get("fprime", NONE) == NONE:
        return None
    s.prologue.run("needs_plain_newton()")
    return inline_prelude(s, _newton, *args, **keywords)
