"""A fast path among threads and signal handlers."""

import _thread
import contextlib
import functools
import io
import signal
import threading
import time
from pathlib import Path

import numba.extending
import numpy as np
import pytest
from harness import GAVE_UP, interpreted, load, propose, runnable, staged

from speedwell.compiler.stage.builder import Unsupported
from speedwell.compiler.stage.region import stage
from speedwell.observe.regions import blocks_of
from speedwell.runtime.guards.concurrency import has_other_threads
from speedwell.runtime.guards.dispatch import PathRecord, fast_path
from speedwell.runtime.kernels import polls
from speedwell.runtime.kernels.compiling import njit
from speedwell.runtime.kernels.printing import show_lines


@contextlib.contextmanager
def another_thread():
    timer = threading.Timer(600, print)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextlib.contextmanager
def a_handler(handler=lambda *_: None):
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, previous)


def looping(body):
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    module = load(
        "import random, types\nstop = False\n"
        "def arguments():\n    return 4, types.SimpleNamespace(stop=False, why=None, limit=9, total=0), [0] * 4, np.zeros(4)\n"
        f"def f(n, job, items, array):\n    for i in range(n):\n{lines}"
    )
    return module.f, module.arguments


@pytest.mark.parametrize("company", [another_thread, a_handler])
@pytest.mark.parametrize(
    ("body", "runs"),
    [
        ("if job.stop: return i", False), ("if stop: break", False), ("if job.why is not None: break", False),
        ("if items[0]: break", False), ("if array[0]: break", False), ("limit = job.limit\nif i > limit: break", False),
        ("job.total += i", False), ("items[i] += 1", False), ("array[i] = random.random()", False),
        ("array[i] += job.limit", True), ("if i % 2: items[i] = i", True), ("items.append(i)", True),
    ],
)  # fmt: skip
def test_it_declines_only_where_others_could_tell(body, runs, company):
    function, arguments = looping(body)
    result = staged(function, *arguments())
    assert interpreted(result.program, result.parameters, function, arguments()) is not GAVE_UP
    with company():
        assert (interpreted(result.program, result.parameters, function, arguments()) is not GAVE_UP) == runs


def test_a_shared_variable_is_not_updated_among_threads():
    module = load(
        "def outer():\n    total = 0\n    def add(n):\n        nonlocal total\n        for i in range(n): total += i"
    )
    block = next(
        block for block in blocks_of(module.__file__, Path(module.__file__).read_text()) if "add" in block.scope.name
    )
    with another_thread(), pytest.raises(Unsupported, match="another thread"):
        stage(block.run(1, 2), vars(module), {"n": 3, "total": 0})


@pytest.mark.parametrize(("module", "counts"), [("zmq_listener", True), ("zmq.sugar", False)])
def test_a_thread_is_known_by_the_module_that_it_runs(module, counts):
    started, done = threading.Event(), threading.Event()
    exec("def run(): started.set(); done.wait()", scope := {"__name__": module, **locals()})
    _thread.start_new_thread(scope["run"], ())
    started.wait()
    found = has_other_threads()
    done.set()
    while counts and found and has_other_threads():  # later tests need it gone
        time.sleep(0.001)
    assert found == counts


def test_only_what_was_written_is_written_back():
    function, arguments = looping("if i % 2: items[i] = i")
    code = propose(function, *arguments())[0].code
    meanwhile = code.replace("    store_changed(", "    items[0] = 'from another thread'\n    store_changed(")
    runnable(meanwhile, function, standalone=False)(*(given := arguments()))
    assert given[2] == ["from another thread", 1, 0, 3]


def test_an_array_that_may_be_put_back_is_left_to_the_original_among_threads():
    function, arguments = looping("array[i] = 1 / (job.limit - i)")
    run = runnable(propose(function, *arguments())[0].code, function, standalone=False)
    with another_thread():
        assert run(*arguments()) is GAVE_UP
    assert run(*arguments()) is None


def test_a_long_loop_does_not_keep_its_progress_from_a_handler(monkeypatch):
    monkeypatch.setattr(polls, "BRIEF_SECONDS", 0.0)
    function, arguments = looping("job.why = i * 0.5")
    run = runnable(propose(function, *arguments())[0].code, function, standalone=False)
    assert run(10**7, *arguments()[1:]) is None
    with a_handler():
        assert run(1000, *arguments()[1:]) is None
        assert run(10**7, *arguments()[1:]) is GAVE_UP


@pytest.fixture
def guarded(monkeypatch):
    """An entry with this body, in a module that counts as generated."""
    monkeypatch.setattr(PathRecord, "admits", lambda *_: True)

    def make(*lines):
        namespace = {"signal": signal, "np": np, "show_lines": show_lines}
        exec("def entry(module, given=None):\n" + "".join(f"    {line}\n" for line in lines), namespace)
        return fast_path("stamp")(namespace["entry"])

    return make


def library_handler():
    exec("def handler(error, *args):\n    raise error", namespace := {})
    return functools.partial(namespace["handler"], ValueError("time is up"))


def users_handler(number, frame):
    del number, frame
    raise ValueError("time is up")


@pytest.mark.parametrize("handler", [users_handler, library_handler()])
@pytest.mark.parametrize("wrapper", ["raise", "raise SystemError from error", "raise TypeError"])
def test_a_handlers_exception_reaches_the_program(guarded, handler, wrapper):
    entry = guarded("try: signal.raise_signal(signal.SIGUSR1)", f"except Exception as error: {wrapper}")
    with a_handler(handler), pytest.raises(ValueError, match="time is up"):
        entry()


@pytest.mark.parametrize(
    ("handler", "error"), [(users_handler, ValueError), (signal.default_int_handler, KeyboardInterrupt)]
)
def test_a_signal_that_arrives_while_numba_compiles_is_not_lost(handler, error):
    def careless(x):
        pass

    @numba.extending.overload(careless)
    def typed(x):
        with contextlib.suppress(error):
            signal.raise_signal(signal.SIGUSR1)
        return lambda x: x

    with a_handler(handler), pytest.raises(error):
        njit(lambda x: careless(x))(1)


def test_the_users_exception_reaches_the_program(guarded):
    with pytest.raises(ZeroDivisionError):
        guarded("given()")(lambda: 1 / 0)


def test_a_guards_own_error_falls_back_even_inside_an_except_clause(guarded):
    entry = guarded("np.linalg.inv(np.zeros((2, 2)))")
    try:
        users_handler(0, None)
    except ValueError:
        assert entry() is None


def test_the_original_does_not_run_again_when_printing_fails(guarded):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")), pytest.raises(UnicodeEncodeError):
        guarded("show_lines([(print, (['é'], {}))])")()
