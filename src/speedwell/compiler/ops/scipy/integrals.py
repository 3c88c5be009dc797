"""SciPy's `quad`, called with a compiled integrand, and `dblquad`, `tplquad` and `nquad` as nests of it."""

import inspect
import math
from typing import Any

import numpy as np

from speedwell.compiler.ir.callbacks import POINT, VALUE
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ops.core.callbacks import asked_by
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import Closure
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.outside import library_path
from speedwell.compiler.stage.rules import OTHER_FUNCTION, rule
from speedwell.compiler.stage.values import NdArray, Number, Outside, Partial, Static, Tuple, Value
from speedwell.runtime.kernels.scipy_calls import ANSWER, ERROR, SETTINGS, WORK_SIZE

_TOLERANCE = 1.49e-8

_quad_asks: Any = object()
"""A step of the definitions below that only a rule can take."""


@rule(_quad_asks)
def _call_quad(s: Builder, work: NdArray) -> Value:
    s.prologue.run("needs_quad()")
    # `quad` needs the interpreter's lock. As an array that the call may write, its address keeps loops off threads.
    entry = s.prologue.input("quad_entry()", "quad", Array(INT, 1), private=True)
    return asked_by(s, "integrate_callback", work, entry)


@rule(callable, on=(Closure, Partial, Outside, Number, Tuple))
def _is_callable(s: Builder, value: Value) -> Value:
    if isinstance(value, Outside):
        return Static(s.prologue.ask(f"callable({value.name})", f"`{value.name}` has changed"))
    return Static(isinstance(value, Closure | Partial))


def _quad(
    func: Any, a: Any, b: Any, args: Any, *, epsabs: Any = _TOLERANCE, epsrel: Any = _TOLERANCE, limit: Any = 50
) -> Any:
    extra = args if isinstance(args, tuple) else (args,)
    assert not math.isnan(a)
    assert not math.isnan(b)
    work = np.empty(WORK_SIZE)
    work[SETTINGS : SETTINGS + 5] = float(a), float(b), float(epsabs), float(epsrel), float(len(range(limit)))
    while _quad_asks(work):
        height = float(func(float(work[POINT]), *extra))
        assert math.isfinite(height)
        work[VALUE] = height
    return float(work[ANSWER]), float(work[ERROR])


def _nested(func: Any, ranges: Any, outer: Any, options: Any, worst: Any) -> Any:
    """Integrates over the last of the ranges. `worst` keeps the largest error of any level."""

    def inner(*values: Any) -> Any:
        return func(*values) if len(ranges) == 1 else _nested(func, ranges[:-1], values, options, worst)

    low, high = ranges[-1](*outer) if callable(ranges[-1]) else ranges[-1]
    integral, error = _quad(inner, low, high, outer, **options)
    worst[0] = max(worst[0], error)
    return integral


def _nquad(func: Any, ranges: Any, args: Any, opts: Any = None) -> Any:
    worst = np.zeros(1)
    integral = _nested(func, tuple(ranges), tuple(args), {} if opts is None else opts, worst)
    # SciPy's starts as the integer 0, which stays if no error is larger.
    return integral, float(worst[0]) if worst[0] else 0


def _end(bound: Any, *outer: Any) -> Any:
    return bound(*outer) if callable(bound) else bound


def _dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    ranges = (lambda *outer: (_end(gfun, outer[0]), _end(hfun, outer[0])), (a, b))
    return _nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


def _tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    ranges = (
        lambda *outer: (_end(qfun, outer[1], outer[0]), _end(rfun, outer[1], outer[0])),
        lambda *outer: (_end(gfun, outer[0]), _end(hfun, outer[0])),
        (a, b),
    )
    return _nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


INTEGRALS: dict[str, Any] = {"quad": _quad, "dblquad": _dblquad, "tplquad": _tplquad, "nquad": _nquad}


@rule(OTHER_FUNCTION, on=Static)
def _integrate(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    home, name = library_path(function.value) or ("", "")
    if not home.startswith("scipy.integrate") or name not in INTEGRALS:
        return None
    try:
        signature = inspect.signature(INTEGRALS[name])
        given = {"args": Tuple(()), **signature.bind_partial(*args, **keywords).arguments}
        signature.bind(**given)
    except TypeError:
        return None
    return inline_prelude(s, INTEGRALS[name], **given)
