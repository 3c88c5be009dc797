"""The kernels of `fix --rewrite`, which have no support code and no original to fall back on."""

import math

import numpy as np
import pytest
from harness import agrees, check, load, propose

from speedwell.candidate import Grade, Refusal
from speedwell.compiler.kernels.passes.pipeline import Schedule
from speedwell.compiler.kernels.propose import propose_plain
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.runtime.guards.failures import Fallback

rng = np.random.default_rng(4)


def rewritten(source, *args, compiled=False):
    """The function, its candidate, and that as a function. The kernel sees nothing but the libraries."""
    function = load(source).f
    [candidate] = propose(function, *args, proposer=propose_plain)
    for unrolled in (False, True):
        check(function, *args, schedule=Schedule(plain=True, unrolled=unrolled), numba=False, rtol=1e-6)
    kernel, keyword, entry = candidate.code.partition("def entry(")
    njit = pytest.importorskip("numba").njit if compiled else lambda **_: lambda kernel: kernel
    require = njit()(lambda condition, reason: None) if compiled else runtime_namespace()["require"]
    exec(kernel.replace("cache=True", "cache=False"), own := {"np": np, "math": math, "njit": njit, "require": require})
    exec(keyword + entry, namespace := runtime_namespace() | {"entry_kernel": own["entry_kernel"]})
    return function, candidate, lambda *given: namespace["entry"](function.__globals__, *given)[0]


def test_a_recurrence_on_small_arrays_works_for_any_size_and_leaves_its_inputs_alone():
    source = """
        def f(rows, w):
            error = 0.0
            for row in rows:
                gap = 1 - np.dot(w, row)
                w = w + 0.1 * gap * row
                error += gap**2
            return w, error
    """
    function, candidate, run = rewritten(source, rng.random((50, 3)), np.ones(3), compiled=True)
    assert candidate.grade is Grade.ROUNDING and "np.empty" not in candidate.code
    for shape in [(50, 3), (1, 1), (9, 17), (4, 0), (0, 3)]:
        assert agrees(function, run, (rng.random(shape), np.ones(shape[1])))
    assert run(np.ones((0, 3)), w := np.ones(3))[0] is w


def test_an_array_that_grows_is_joined_once():
    source = (
        "def f(a):\n kept = np.zeros(0)\n for x in a:\n  if x > 0.5:\n   kept = np.append(kept, 2 * x)\n return kept"
    )
    function, candidate, run = rewritten(source, rng.random(30))
    assert candidate.code.count("np.concatenate") == 1
    assert all(agrees(function, run, (rng.random(size),), rtol=0) for size in (0, 1, 40))


def test_indices_wrap_and_nan_spreads():
    function, _, run = rewritten("def f(u):\n return np.clip(np.roll(u, 1, 0) - np.roll(u, -1, 1), 0, 1)", np.eye(20))
    assert all(agrees(function, run, (u,), rtol=0) for u in (np.eye(1), np.eye(3) * np.nan, rng.random((2, 5))))


def test_an_integer_that_outgrows_64_bits_stops_it():
    function, _, run = rewritten("def f(x, n):\n for _ in range(n):\n  x = x * 3\n return x", 1, 5)
    assert agrees(function, run, (7, 30))
    with pytest.raises(Fallback, match="more than 64 bits"):
        run(7, 60)


def test_a_sum_in_another_order_has_a_caveat_where_it_decides():
    source = "def f(x):\n return (x * x).sum(axis=1).argmax()"
    _, candidate, _ = rewritten(source, rng.random((5, 40)).astype(np.float32))
    assert any("could decide the other way" in caveat for caveat in candidate.caveats)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("a[i] += np.random.rand()", "needs support code"),
        ("a[i] = 1 if np.std(a) == 0 else 2", "only NumPy's own order"),
        ("a[i] = 1 if a[i] - a.mean() > 0 else 2", "only NumPy's own order"),
        ("print(a[i])", "it prints"),
        ("a[i] = len(open('never').read()) if a[i] < 0 else 1", "open"),
    ],
)
def test_what_has_no_plain_form_is_refused(step, reason):
    answer = propose(load(f"def f(a):\n for i in range(len(a)):\n  {step}").f, np.ones(9), proposer=propose_plain)
    assert isinstance(answer, Refusal) and reason in answer.reason
