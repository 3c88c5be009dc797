"""Kernels call the installed SciPy with a compiled function, so they give its every bit."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import GAVE_UP, agrees, interpreted, load, propose, refusal, runnable, staged
from scipy import integrate, optimize

from speedwell.patch.support import support_for
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.kernels import scipy_calls

HEADER = """
import math
import numpy as np
from scipy import integrate, optimize
from scipy.integrate import quad
def bump(x, k):
    return 1 / (1 + k * x * x)
"""


@pytest.mark.parametrize(
    "call",
    [
        "quad(bump, 0, np.inf, args=(k,), epsabs=1e-6)",
        "quad(lambda x: k, 3, -1), quad(bump, 1, 1, k)",
        "integrate.dblquad(lambda y, x: bump(x + y, k), 0, 1, 0, lambda x: x)",
        "integrate.nquad(lambda x, y, k: x * y * k, [[0, 1], lambda k: (0, k)], args=(k,), opts={'limit': 9})",
    ],
)
def test_integrands_are_inlined(call, same):
    same(load(f"def f(a):\n    return [({call}) for k in a]", HEADER).f, np.array([0.5]))


def test_scipy_itself_takes_the_steps(monkeypatch):
    function = load(
        """
        def f(ends, a):
            calls, seen = 0, np.zeros(3)
            def height(x, k):
                nonlocal calls
                calls += 1
                seen[calls % 3] += x
                return math.log(abs(x - 0.25) or 1) / (1 + x * x * x * x) * k
            return [quad(height, ends[i, 0], ends[i, 1], k) for k in a for i in range(len(ends))], calls, seen
        """,
        HEADER,
    ).f
    args = np.array([(0, 1), (3, -1), (1, 1), (1, np.inf), (-np.inf, 0)]), np.array([0.1, 3])
    run, asked = runnable(propose(function, *args)[0].code, function), []
    assert agrees(function, run, args, rtol=0)
    unwatched = integrate._quadpack._qagie
    monkeypatch.setattr(integrate._quadpack, "_qagie", lambda *given: asked.append(given) or unwatched(*given))
    run(*args)
    assert len(asked) == 4


@pytest.fixture(scope="module")
def nested():
    function = load(
        """
        def f(a, waves):
            for i in range(len(a)):
                def area(k):
                    return integrate.dblquad(lambda y, x: math.sqrt(a[i] + x) * k * math.cos(waves * y), 0, 1, 0, 1)[0]
                a[i] = optimize.brentq(lambda k: area(k) - 1, 0, 9)
            return a.sum()
        """,
        HEADER,
    ).f
    [candidate, *_] = propose(function, np.array([1.0, 2.0]), 0.0)
    return function, load(support_for(candidate.code) + candidate.code, header="")


def entry_of(nested):
    function, module = nested

    def run(*args):
        try:
            return module.entry(function.__globals__, *args)[0]
        except Fallback:
            return GAVE_UP

    return run


@pytest.mark.parametrize(
    ("last", "waves", "is_fast"),
    [(2.0, 0.5, True), (-0.5, 0.5, False), (2.0, 3.0, False), (2.0, 1e5, False)],
    ids=["all is well", "the innermost function raises", "no root is bracketed", "quad would warn"],
)
def test_trouble_at_any_depth_is_left_to_scipy(nested, last, waves, is_fast):
    assert agrees(nested[0], entry_of(nested), [np.array([1.0, last]), waves], may_give_up=True) == is_fast


def test_the_public_quad_serves_where_the_private_routine_has_changed(monkeypatch):
    assert scipy_calls.bare_quad()
    with monkeypatch.context() as changed:
        changed.delattr(integrate._quadpack, "_qagse")
        assert scipy_calls.bare_quad.__wrapped__() is None
    monkeypatch.setattr(scipy_calls, "bare_quad", lambda: None)
    assert scipy_calls.needs_quad.__wrapped__() == ""


def test_an_interrupt_passes_through_scipy(nested, monkeypatch):
    run, calls, unwatched = entry_of(nested), [], scipy_calls.run_quad
    run(np.ones(1), 0.5)

    def interrupted(*given):
        calls.append(given)
        if len(calls) == 5:
            signal.raise_signal(signal.SIGINT)
        return unwatched(*given)

    monkeypatch.setattr(scipy_calls, "run_quad", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(np.ones(1), 0.5)
    assert len(calls) == 5


def test_another_process_loads_the_kernels_from_the_cache(nested):
    function, module = nested
    want = entry_of(nested)(np.ones(2), 0.5)
    script = f"""
import sys, numpy as np, {function.__module__} as slow, {module.__name__} as fast
print(fast.entry(vars(slow), np.ones(2), 0.5)[0], "numba" in sys.modules)
"""
    folder = os.path.dirname(module.__file__)
    printed = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [str(want), "False"]


@pytest.mark.parametrize(
    ("call", "home", "guard"),
    [
        ("integrate.quad(bump, 0, 1, (k,))", integrate, scipy_calls.needs_quad),
        ("optimize.brentq(lambda x: x - k, 0, 9)", optimize, scipy_calls.needs_root_finder),
        ("optimize.newton(lambda x: x - k, 1.0, lambda x: 1)", optimize, scipy_calls.needs_plain_newton),
    ],
)
def test_a_scipy_with_other_defaults_is_noticed(call, home, guard, monkeypatch):
    function, args = load(f"def f(a):\n    return [{call} for k in a]", HEADER).f, [np.ones(2)]
    result = staged(function, *args)
    assert interpreted(result.program, result.parameters, function, args) is not GAVE_UP
    changed = getattr(home, call.partition("(")[0].partition(".")[2])
    monkeypatch.setattr(changed, "__defaults__", tuple(1e-6 if type(d) is float else d for d in changed.__defaults__))
    guard.problem.cache_clear()
    try:
        assert interpreted(result.program, result.parameters, function, args) is GAVE_UP
    finally:
        guard.problem.cache_clear()


@pytest.mark.parametrize(
    ("call", "word"),
    [
        ("integrate.solve_ivp(lambda t, y: -k * y, (0, 1), a).y[0, -1]", "solve_ivp"),
        ("optimize.newton(lambda x: x * x - k, 1.0)", "newton"),
    ],
)
def test_what_only_python_can_run_stays_in_python(call, word):
    assert word in refusal(load(f"def f(a):\n    return [{call} for k in a]", HEADER).f, np.ones(20)).reason


def test_a_callback_in_an_independent_loop_keeps_its_variables():
    function = load("""
        from scipy.optimize import brentq
        def f(means, bend):
            found = np.empty(len(means))
            for i, mean in enumerate(means):
                found[i] = brentq(lambda angle: angle - bend * math.sin(angle) - mean, 0.0, 7.0)
            return found
    """).f
    args = np.linspace(0.1, 6.0, 50), 0.3
    assert agrees(function, runnable(propose(function, *args)[0].code, function), args)
