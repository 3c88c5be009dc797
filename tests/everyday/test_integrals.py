"""The copy of QUADPACK takes SciPy's own steps, so it gives the same integral and error."""

import math
import warnings

import numpy as np
import pytest
from harness import assert_same, interpreted, load, staged
from scipy import integrate

from speedwell.ops.integrals import _quad
from speedwell.passes.pipeline import Optimiser, Schedule
from speedwell.runtime.dispatch import Fallback

INTEGRANDS = [
    lambda x, k: math.exp(-k * x * x) * math.cos(k * x),
    lambda x, k: 1 / (1 + k * k * (x - 0.3) ** 2),
    lambda x, k: math.exp(-abs(x)) * (abs(x) or 1) ** (-0.9 / (1 + k)),
    lambda x, k: math.log(abs(x - 0.25) or 1) / (1 + x**4) * k,
    lambda x, k: math.sin(k * x) / (1 + x * x),
    lambda x, k: float(0 < x < 1 / k),
]


@pytest.mark.parametrize("integrand", INTEGRANDS)
def test_the_same_steps_as_scipy(integrand):
    agreed = 0
    for ends in ((0, 1), (-2, 2), (3, -1), (1, 1), (0, np.inf), (-np.inf, 0.5), (-np.inf, np.inf)):
        for k in (0.1, 1, 3, 17, 60):
            with warnings.catch_warnings(record=True, action="always") as warned:
                want = integrate.quad(integrand, *ends, args=k)
            if warned:
                with pytest.raises(Fallback):
                    _quad(integrand, *ends, args=k)
                continue
            assert _quad(integrand, *ends, args=k) == pytest.approx(want, rel=1e-13, abs=1e-300), (ends, k)
            agreed += 1
    assert agreed >= 20


@pytest.mark.parametrize(
    "call",
    [
        "quad(bump, 0, np.inf, args=(k,), epsabs=1e-6)",
        "integrate.dblquad(lambda y, x: bump(x + y, k), 0, 1, 0, lambda x: x)",
        "integrate.nquad(lambda x, y, k: x * y * k, [[0, 1], lambda k: (0, k)], args=(k,), opts={'limit': 9})",
    ],
)
def test_integrands_are_inlined(call, same):
    module = load(f"""
        from scipy import integrate
        from scipy.integrate import quad
        def bump(x, k):
            return 1 / (1 + k * x * x)
        def f(a):
            return [{call} for k in a]
    """)
    same(module.f, np.array([0.5]))


@pytest.mark.parametrize(
    "result",
    [
        "solve_ivp(swing, (0, 6), [k, 0], args=(k,), max_step=0.7)",
        "solve_ivp(lambda t, y: -k * y**3, [0, 9], a, t_eval=np.linspace(0, 9, 5), rtol=1e-5).y[0, -1]",
    ],
)
def test_rk45_takes_scipys_steps(result):
    source = f"""
        from scipy.integrate import solve_ivp
        def swing(t, state, drag):
            angle, speed = state
            return [speed, math.cos(t) - np.sin(angle) - drag * speed]
        def f(a):
            k = a[0]
            return {result}
    """
    function, given = load(source).f, np.array([2.5, 1.0])
    made = staged(function, given)
    got = interpreted(Optimiser(made.program).under(Schedule()), made.parameters, function, [given])
    assert_same(function(given), got, rtol=1e-10)
