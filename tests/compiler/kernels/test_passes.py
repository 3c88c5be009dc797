"""What the passes are for shows in the emitted code. `check` compares the IR's meaning after each of them."""

import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import GAVE_UP, agrees, check, in_longhand, load, propose

from speedwell.compiler.kernels.passes.pipeline import Schedule

rng = np.random.default_rng(2)
GRID = rng.random((20, 24))
STENCIL = """
    def f(u, steps):
        for _ in range(steps):
            u = u + 0.1 * (sum(np.roll(u, s, a) for s in (1, -1) for a in range(u.ndim)) - 4 * u)
        return u
"""


def kernels(code):
    return code.partition("def entry(")[0]


def test_a_stencil_is_one_nest_whose_middle_has_no_wrapping():
    function = load(STENCIL).f
    run = check(function, GRID, 3)
    middle = re.search(r"for \w+ in range\(_low.*?_low\d+ = _high", in_longhand(run.code), re.DOTALL)[0]
    assert "wrap_" not in middle and "require" not in kernels(run.code) and run.code.count("for ") == 3
    for shape in [(1, 1), (2, 3), (5, 2)]:
        assert agrees(function, run, (rng.random(shape), 5))


COUPLED = """
def f(u, steps):
    v = 1 - u
    for _ in range(steps):
        both = u * v**2
        u, v = u + np.roll(u, 1, 1) + np.roll(u, -1, 1) - both, v + np.roll(v, 1, 1) + np.roll(v, -1, 1) + both
    return u, v
"""


@pytest.mark.parametrize("source", [STENCIL, COUPLED], ids=["one field", "two fields"])
def test_the_stencil_really_vectorises(source):
    function = load(source).f
    run = check(function, rng.random((80, 80)), 2)
    kernel = run.entry.__globals__["entry_kernel"].dispatcher
    assert re.search(r"fadd <\d+ x double>", kernel.inspect_llvm(kernel.signatures[0]))


def test_time_steps_that_keep_history_do_not_share_a_buffer():
    source = "def f(u, n):\n old = u\n for i in range(n):\n  old, u = u, 2 * u - np.roll(old, 1, 0)\n  if i == 2:\n   kept = u\n return old, u, kept"
    check(load(source).f, GRID, 7)


def test_small_arrays_leave_no_allocation_in_the_loop():
    module = load("""
        def f(x, w):
            for row in x:
                step = row - w * np.dot(w, row)
                step[step < 0] = 0
                w = w + step / np.linalg.norm(row)
            return w
    """)
    for schedule in (Schedule(), Schedule(tiny=True)):
        run = check(module.f, GRID[:, :3].copy(), np.ones(3), schedule=schedule)
        assert not re.search(r"^ {8,}.*(np\.empty|reused_array)", run.code, re.MULTILINE)
        assert run(GRID[:0, :3].copy(), np.ones(3)) is GAVE_UP  # The original gives back `w` itself.


def test_affine_indices_are_checked_once():
    function = load("def f(a, b):\n for i in range(1, len(a)):\n  a[i] = a[i - 1] + b[i + 1]").f
    run = check(function, np.ones(5), np.ones(6))
    assert "require" not in kernels(run.code) and "restored" not in run.code
    assert not agrees(function, run, (np.ones(5), np.ones(5)), may_give_up=True)


def test_a_broadcast_that_is_reduced_is_never_made():
    source = "def f(x, c):\n d = ((x[:, None] - c) ** 2).sum(axis=2)\n return d.argmin(axis=1), d.min(axis=1)"
    assert not re.search(r"np\.empty\(\(", check(load(source).f, GRID, GRID[:9] / 2, numba=False))


def test_a_recurrence_is_not_threaded():
    source = "def f(a):\n for i in range(1, len(a)):\n  for j in range(4):\n   a[i, j] += math.sin(a[i - 1, j])"
    assert [candidate.label for candidate in propose(load(source).f, np.ones((9000, 4)))] == ["compiled"]


def test_threaded_kernels_survive_failures_threads_and_forks():
    module = load("""
        def f(a):
            out = np.empty(len(a))
            for i in range(len(a)):
                out[i] = math.sqrt(a[i]) + math.sin(a[i])
            return out
    """)
    run, big = check(module.f, rng.random(6000), schedule=Schedule(threads=True)), rng.random(50_000)
    assert "among_threads" in run.code and agrees(module.f, run, (big,))
    assert run(np.append(big, -1.0)) is GAVE_UP
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(result, run(big)) for result in pool.map(run, [big] * 6))
    if "fork" in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context("fork").Process(target=run, args=(big,))
        child.start()
        child.join(60)
        assert child.exitcode == 0


def test_computing_ahead_changes_no_bit():
    module = load("""
        def f(p, total):
            for i in range(3):
                for j in range(i + 1, len(p)):
                    d = p[i, 0] - p[j, 0]
                    r = np.sqrt(d * d + (p[i, 1] - p[j, 1]) * p[j, 1] + 1.5)
                    total[i] = total[i] * 0.5 + d / (r * r * r)
    """)
    run = check(module.f, rng.random((300, 2)), np.zeros(3), schedule=Schedule(lookahead=True))
    assert "strip" in run.code and agrees(module.f, run, (rng.random((130, 2)), np.ones(3)), rtol=0)


def test_a_call_on_a_view_stays_after_the_loop_that_fills_its_base():
    module = load("""
        def f(a, x):
            shifted = a - a.argmin(axis=1, keepdims=True)
            table = np.add.outer(shifted[:, 0], x)
            return table, np.clip(shifted, 0, 2), shifted
    """)
    check(module.f, np.arange(20.0).reshape(5, 4) % 7, np.float64(0.5), numba=False)


def test_a_step_that_is_left_to_python_does_not_fence_off_the_steps_beyond_it():
    source = "def f(a, t):\n    if t in [10, 50]:\n        open('plot')\n    for i in range(9):\n        a[i] += t\n"
    run = check(function := load(source).f, np.zeros(9), 30)
    assert all(agrees(function, run, (np.zeros(9), t)) for t in (3, 70))
    assert run(np.zeros(9), 50) is GAVE_UP
