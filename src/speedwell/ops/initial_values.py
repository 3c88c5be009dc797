"""SciPy's `solve_ivp` with its default method, RK45, and the right-hand side inlined into the same steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from speedwell.ir.nodes import Expr
from speedwell.ir.types import Type
from speedwell.stage.builder import Builder
from speedwell.stage.forms import Form, Same, loosened, unite
from speedwell.stage.functions import arguments_for, inline_prelude
from speedwell.stage.outside import adopt, library_path
from speedwell.stage.rules import OTHER_FUNCTION, rule
from speedwell.stage.values import Static, Tuple, Value

_VARYING = ("t", "y", "nfev")
_CONSTANT = {
    "sol": None, "t_events": None, "y_events": None, "njev": 0, "nlu": 0, "status": 0, "success": True,
    "message": "The solver successfully reached the end of the integration interval.",
}  # fmt: skip
_RESULT_ORDER = ("t", "y", "sol", "t_events", "y_events", "nfev", "njev", "nlu", "status", "message", "success")


@dataclass(frozen=True)
class Solution(Value):
    """`parts` has a value for each of `_VARYING`."""

    parts: Tuple
    parts_form: Form

    def describe(self) -> str:
        return "the solution of an ODE"

    def form(self) -> Form:
        return SolutionForm(self.parts_form)


@dataclass(frozen=True)
class SolutionForm(Form):
    parts: Form

    def types(self) -> list[Type]:
        return self.parts.types()

    def leaves(self, s: Builder, value: Solution) -> list[Expr]:
        return self.parts.leaves(s, value.parts)

    def value(self, leaves: Iterator[Expr]) -> Value:
        return Solution(cast(Tuple, self.parts.value(leaves)), self.parts)

    def source(self, leaves: Iterator[str]) -> str:
        fields = ", ".join(
            f"{name}={_CONSTANT[name]!r}" if name in _CONSTANT else f"{name}={name}" for name in _RESULT_ORDER
        )
        maker = f"lambda {', '.join(_VARYING)}: sys.modules['scipy.integrate._ivp.ivp'].OdeResult({fields})"
        return f"({maker})(*{self.parts.source(leaves)})"

    def union(self, s: Builder, other: Form) -> Form | None:
        return SolutionForm(unite(s, self.parts, other.parts)) if isinstance(other, SolutionForm) else None


@rule(getattr, on=Solution)
def _field(s: Builder, solution: Solution, key: Static) -> Value | None:
    if key.value in _VARYING:
        return solution.parts.items[_VARYING.index(key.value)]
    return Static(_CONSTANT[key.value]) if key.value in _CONSTANT else None


def _mean_size(values: Any) -> Any:
    return np.sqrt((values * values).sum()) / math.sqrt(len(values))


def _first_step(slope_at: Any, start: Any, stop: Any, y: Any, slope: Any, scale: Any) -> Any:
    """After Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I, section II.4."""
    size, speed = _mean_size(y / scale), _mean_size(slope / scale)
    trial = np.float64(min(1e-6 if size < 1e-5 or speed < 1e-5 else 0.01 * size / speed, stop - start))
    bend = _mean_size((slope_at(start + trial, y + trial * slope) - slope) / scale) / trial
    assert np.isfinite(speed + bend)
    flat = speed <= 1e-15 and bend <= 1e-15
    return min(100 * trial, max(1e-6, trial * 1e-3) if flat else (0.01 / max(speed, bend)) ** 0.2)


def _blend(slopes: Any, weights: Any, count: Any) -> Any:
    total = np.zeros(slopes.shape[1])
    for stage in range(count):
        total += slopes[stage] * weights[stage]
    return total


def _solve(
    tableau: Any,
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    *,
    args: Any = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = math.inf,
) -> Any:
    stages, ends, times, errors, dense = tableau
    start, stop = (np.float64(end) for end in t_span)
    assert np.asarray(y0).dtype.kind != "c"
    y = np.array(y0, np.float64)

    def slope_at(t: Any, state: Any) -> Any:
        slope = np.asarray(fun(t, state) if args is None else fun(t, state, *args), np.float64)
        assert slope.shape == y.shape
        return slope

    assert y.ndim == 1
    assert len(y) and np.isfinite(y).all() and start < stop < math.inf
    assert rtol > 1e-13 and np.all(np.asarray([atol]) >= 0) and max_step > 0
    slopes = np.empty((7, len(y)))
    slopes[0] = slope_at(start, y.copy())
    size = np.float64(min(_first_step(slope_at, start, stop, y, slopes[0], np.abs(y) * rtol + atol), stop - start))
    if t_eval is None:
        reached, states = [start], [y.copy()]
    else:
        wanted = np.array(t_eval)
        assert len(wanted) and start <= wanted[0] and wanted[-1] <= stop and (wanted[:-1] < wanted[1:]).all()
        sampled, done = np.empty((len(y), len(wanted))), 0
    t, calls, was_rejected = start, 2, False
    while t < stop:
        later = np.float64(min(t + min(size, max_step), stop))
        step, calls = later - t, calls + 6
        assert size > 1e-14 * abs(t) + 1e-300
        for stage in range(1, 7):
            ahead = y + _blend(slopes, stages[stage] if stage < 6 else ends, stage) * step
            slopes[stage] = slope_at(t + (times[stage] * step if stage < 6 else step), ahead.copy())
        error = _mean_size(_blend(slopes, errors, 7) * step / (np.maximum(np.abs(y), np.abs(ahead)) * rtol + atol))
        assert error == error
        factor = 0.9 * error**-0.2
        if error >= 1:
            size, was_rejected = step * max(0.2, factor), True
            continue
        if t_eval is None:
            reached.append(later)
            states.append(ahead.copy())
        else:
            while done < len(wanted) and wanted[done] <= later:
                share = (wanted[done] - t) / step
                weights = share * (dense[:, 0] + share * (dense[:, 1] + share * (dense[:, 2] + share * dense[:, 3])))
                sampled[:, done] = y + step * _blend(slopes, weights, 7)
                done += 1
        size, was_rejected, t = step * min(1.0 if was_rejected else 10.0, factor), False, later
        y[:], slopes[0] = ahead, slopes[6]
    return (np.array(reached), np.array(states).T, calls) if t_eval is None else (wanted, sampled, calls)


@rule(OTHER_FUNCTION, on=Static)
def _solve_ivp(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    if library_path(function.value) != ("scipy.integrate._ivp.ivp", "solve_ivp"):
        return None
    if (given := arguments_for(_solve, None, *args, **keywords)) is None:
        return None
    if given.get("method", Static("RK45")) != Static("RK45"):
        s.refuse("`solve_ivp` is supported only with its default method, RK45")
    tableau = Tuple(tuple(adopt(s, f"sys.modules['scipy.integrate'].RK45.{name}", f"rk45_{name}") for name in "ABCEP"))
    s.rounding.add("a copy of SciPy's RK45")
    parts = inline_prelude(s, _solve, tableau, *args, **keywords)
    return Solution(cast(Tuple, parts), loosened(s, Same(parts)))
