"""A kernel that gives up leaves a large array as it was, having saved only about what it wrote."""

import tracemalloc

import numpy as np
import pytest
from harness import GAVE_UP, agrees, load, runnable, staged

from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule

rng = np.random.default_rng(5)


def stepping(body):
    """A batch of steps, which fails at the step `bad`."""
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    head = "def f(a, picks, first, stop, bad):\n    n, x = first, 0.5\n    for step in range(first, stop):\n"
    return load(f"{head}{lines}        x += 1 / (step - bad)\n    return x, n").f


def emitted(function, *args, schedule=Schedule()):  # noqa: B008
    result = staged(function, *args)
    return emit_function(Optimiser(result.program).under(schedule), "entry", result.parameters, result.taken)


def arguments(a, first=2, stop=9, bad=-1):
    return a, np.random.default_rng(1).integers(-len(a), len(a), 20_000), first, stop, bad


BOXES = [
    "a[step, 3] = x",
    "a[step + 1, 1:-1] = a[step, 2:] + a[step, :-2]\na[step + 1, 0] = x",
    "a[:, step] = x",
    "if step % 2 == 0: a[step // 2] += x",
    "row = a[40 - step, ::-2]\nfor j in range(step): row[j] = x",
    "a[first - 5, step] = x\na[step * first, 0] = x",
]
LOGS = [
    ("a[picks[step], picks[step + 1]] *= -1", lambda a: a.astype(np.int8)),
    ("n += picks[step] % 2\na[n % len(a), 1:] = a[0, 1:] + x\na[step % 7, 2] = x\na[1, first] = x", lambda a: a),
    ("column = a[:, picks[step]]\ncolumn += x\ncolumn[picks[step + 1]] = 0", lambda a: (a + 1j)[::-1, ::2]),
]


@pytest.mark.parametrize("body", BOXES)
def test_a_box_holds_every_store(body):
    """The kernels run as plain Python, which is quick for so few steps."""
    function, a = stepping(body), rng.random((300, 300))
    code = emitted(function, *arguments(a))
    assert "parts_of(a" in code and "log" not in code
    plain = "\n".join(line for line in code.split("\n") if not line.startswith(("@njit", "@numba_kernel")))
    run = runnable(plain, function, standalone=False)
    assert agrees(function, run, arguments(a))
    for first, stop in [(2, 9), (0, 1), (7, 30)]:
        assert not agrees(function, run, arguments(a, first, stop, stop - 1), may_give_up=True)


@pytest.mark.parametrize(("body", "kind"), LOGS, ids=["scattered", "running row", "through a view"])
def test_the_log_undoes_a_few_stores_and_many(body, kind):
    function, a = stepping(body), kind(rng.random((1000, 2000)) * 100)
    code = emitted(function, *arguments(a))
    assert "logged_for_undoing(a)" in code and "restored_on_failure(a" not in code
    run = runnable(code, function, standalone=False)
    assert agrees(function, run, arguments(a))
    before = a.copy()
    for stop in (9, 150, 19_000):
        assert run(*arguments(a, 2, stop, stop - 1)) is GAVE_UP
        assert np.array_equal(a, before)
    given = arguments(a)
    tracemalloc.start()
    assert run(*given) is not GAVE_UP
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 10


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("a[picks[step], 0] = x", (30, 30)),
        ("a[1:-1, 1:-1] += x\na[picks[step], 0] = x", (300, 300)),
        ("b = a if picks[step] > 0 else a * 2\nb[picks[step], 0] = x", (300, 300)),
    ],
    ids=["small", "swept", "the user's or the kernel's own"],
)
def test_these_are_copied_whole(body, shape):
    code = emitted(stepping(body), *arguments(rng.random(shape)))
    assert "restored_on_failure(a):" in code and "log" not in code


def test_threads_do_not_log():
    function = stepping("n += picks[step] % 2\na[n] = np.sin(a[0]) + x")
    code = emitted(function, *arguments(rng.random((20, 50_000))), schedule=Schedule(threads=True))
    before, _, shared = code.partition("among_threads")
    assert "log_box" in before and shared and "log_" not in shared.partition("def entry(")[0]
