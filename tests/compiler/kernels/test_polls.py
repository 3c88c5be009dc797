"""A signal ends a kernel that would otherwise run for hours, and strips change no result."""

import contextlib
import re
import signal

import numpy as np
import pytest
from harness import agrees, check, in_longhand, load, runnable, staged

from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.observe.limits import TimeUp, time_limit


def emitted(body, *args, schedule=Schedule()):  # noqa: B008
    function = load("def f(a, n):\n" + "".join(f"    {line}\n" for line in body.split("\n"))).f
    result = staged(function, *args)
    return function, emit_function(Optimiser(result.program).under(schedule), "entry", result.parameters, result.taken)


@contextlib.contextmanager
def interrupted():
    """After a little CPU time, Ctrl-C's handler runs."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


STEP = "x = 3.7 * x * (1 - x)"
ENDLESS = {
    "while": f"x, t = 0.3, 0.0\nwhile t < n * 1e4:\n  t += 1.0\n  {STEP}\nreturn x",
    "nest": f"x = 0.3\nfor _ in range(n):\n  for k in range(n):\n    {STEP}\nreturn x",
    "length from data": f"x = 0.3\nfor v in a:\n  for k in range(int(v * n * 1e4)):\n    {STEP}\nreturn x",
}


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_an_interrupt_ends_a_kernel(body):
    function, code = emitted(body, a := np.ones(2), 50_000)
    run = runnable(code, function, standalone=False)
    assert agrees(function, run, (a, 3))
    with interrupted():
        run(a, 2**30)
    with pytest.raises(TimeUp), time_limit(0.02):
        run(a, 2**30)


def test_an_interrupt_ends_threads_and_puts_the_array_back():
    body = f"for i in range(len(a)):\n  x = a[i]\n  for k in range(n * n):\n    {STEP}\n  a[i] = x + 1 / (i - n - 0.5)"
    function, code = emitted(body, a := np.linspace(0.1, 0.9, 4), 600, schedule=Schedule(threads=True))
    always_threads = re.sub(r"thread_count if .*? else 1", "2", code)
    assert "among_threads" in code and always_threads != code
    run = runnable(always_threads, function, standalone=False)
    for _ in range(2):
        assert agrees(function, run, (a, 5))
        with interrupted():
            run(a, 2**30)
        assert np.array_equal(a, np.linspace(0.1, 0.9, 4))


@pytest.mark.parametrize("trips", ["n", "2, n, 3", "n, -4, -1", "n, 0, -7", "int(a[0]), n"])
def test_strips_make_the_same_trips(trips):
    function, code = emitted(f"x = 0.0\nfor i in range({trips}):\n  x = x * 0.5 + i\nreturn x", a := np.ones(1), 50)
    plain = in_longhand(code)
    assert "while" in plain
    run = runnable(f"POLL_WORK = 20\n{plain}", function, standalone=False)
    for n in (-9, 0, 1, 2, 20, 21, 22, 50):
        assert agrees(function, run, (a, n))


def test_short_inner_loops_are_left_as_they_are():
    function = load("def f(a, n):\n for _ in range(n):\n  for i in range(len(a)):\n   a[i] = a[i] * 0.5 + 1").f
    code = check(function, np.ones(50), 3, numba=False)
    assert code.count("poll") == 1 and "for i in range(n_a):" in code
