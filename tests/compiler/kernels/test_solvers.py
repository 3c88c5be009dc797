"""SciPy's solvers with compiled functions. Each program's `run(solver)` is given the solver, and then its stand-in."""

import ast
import contextlib
import signal
import threading
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from harness import assert_same, load, runnable
from scipy import integrate, optimize

from speedwell.candidate import Grade, Refusal
from speedwell.compiler.kernels.solvers import propose
from speedwell.compiler.solver_calls import SOLVERS, SolverEntry
from speedwell.fixing.child.examination import CapturedEntry
from speedwell.fixing.child.solver_regions import SolverTrials, solver_offer, solver_sites
from speedwell.fixing.heat import Heat
from speedwell.observe.checkpoint import Store
from speedwell.observe.regions import blocks_of
from speedwell.observe.sampler import Profile, Stack, StackFrame
from speedwell.observe.solver_watch import QUESTIONS, SolverSite, SolverWatch

HEADER = "import functools\nimport math\nimport numpy as np\n"


def watched(module, solver, *args):
    """The `solver(...)` in the last statement of `run`."""
    text = Path(module.__file__).read_text()
    block = next(each for each in blocks_of(module.__file__, text) if each.scope.name == "run")
    [call] = [node for node in ast.walk(block.body[-1]) if getattr(getattr(node, "func", 0), "id", 0) == "solver"]
    site = SolverSite(block, len(block.body) - 1, call, {})
    watch = SolverWatch([site], Store())
    exec(compile(watch.insert(module.__file__, ast.parse(text)), module.__file__, "exec"), vars(module))
    module.run(solver, *args)
    watch.close()
    return site


def proposed(site):
    region = solver_offer(site).region
    entries = [
        SolverEntry(CapturedEntry(each, region), site.solver, dict(each.values[QUESTIONS]))
        for group in site.captured
        for each in group.checkpoints
    ]
    return propose(region, entries, "entry") if entries else Refusal("", 0, site.failure)


class Patched:
    def __init__(self, source, solver, *args, standalone=False):
        self.module, self.solver = load(source, HEADER), solver
        candidates = proposed(watched(self.module, solver, *args))
        assert not isinstance(candidates, Refusal), candidates
        self.candidate = next((each for each in candidates if each.grade is Grade.IDENTICAL), candidates[0])
        self.stand_in_for = runnable(self.candidate.code, self.module.run, standalone)

    def __call__(self, *args):
        """Also notes how many calls the kernels answered, and how many Python did."""
        stand_in, relays, self.in_python = self.stand_in_for(self.solver), [], 0
        relayed = stand_in.relayed

        def counting(place, function):
            def in_python(*given, **named):
                self.in_python += 1
                return function(*given, **named)

            result = relayed(place, function)
            relays.append(stand_in.relays[-1])
            relays[-1].in_python = in_python
            return result

        stand_in.relayed = counting
        try:
            return self.module.run(stand_in, *args)
        finally:
            self.compiled, self.problem = sum(relay.record.answered for relay in relays), stand_in.problem

    def agrees(self, *args):
        assert_same(plain(self.module.run(self.solver, *args)), plain(self(*args)))


def plain(result):
    """A result without the objects that cannot be compared."""
    if isinstance(result, dict):
        return type(result).__name__, {key: plain(value) for key, value in result.items() if key != "sol"}
    return result


def refusal(source, solver):
    result = proposed(watched(load(source, HEADER), solver))
    assert isinstance(result, Refusal), "it was compiled"
    return result.reason


EPIDEMIC = """
    POPULATION = 1000.0

    def rates(y, t, beta, gamma):
        s, i, r = y
        return [-beta * s * i / POPULATION, beta * s * i / POPULATION - gamma * i, gamma * i]

    def run(solver, args=(0.3, 0.1), start=(999, 1, 0), **options):
        return solver(rates, start, np.linspace(0, 100, 11), args, **options)
"""


@pytest.fixture(scope="module")
def epidemic():
    return Patched(EPIDEMIC, integrate.odeint, standalone=True)


def test_odeint_calls_no_python_and_gives_the_same_bits(epidemic):
    for args in ((0.3, 0.1), (0.9, 0.05)):
        epidemic.agrees(args)
        assert (epidemic.compiled > 100, epidemic.in_python) == (True, 0)
    assert epidemic.candidate.grade is Grade.IDENTICAL


def test_each_call_of_the_solver_reads_the_globals_afresh(epidemic, monkeypatch):
    before = epidemic()
    monkeypatch.setattr(epidemic.module, "POPULATION", 2000.0)
    epidemic.agrees()
    assert epidemic.compiled and not np.array_equal(before, epidemic())


def test_other_arguments_or_another_function_run_in_python(epidemic, monkeypatch):
    epidemic.agrees((1, 0.1))
    assert not epidemic.compiled and "beta" in str(epidemic.problem)
    monkeypatch.setattr(epidemic.module, "rates", lambda y, t, beta, gamma: -beta * y)
    epidemic.agrees()
    assert not epidemic.compiled


def test_a_state_of_another_length_raises_as_it_did(epidemic):
    with pytest.raises(ValueError, match="too many values to unpack"):
        epidemic((0.3, 0.1), (1, 2, 3, 4))


def test_a_solvers_warning_comes_once_from_the_users_line(epidemic):
    def warned(solver):
        with warnings.catch_warnings(record=True, action="always") as caught:
            epidemic.module.run(solver, mxstep=2)
        return [(each.category, str(each.message), each.filename, each.lineno) for each in caught]

    assert len(warned(integrate.odeint)) == 1
    assert warned(epidemic.stand_in_for(integrate.odeint)) == warned(integrate.odeint)


def test_it_declines_for_another_solver_thread_or_signal_handler(epidemic):
    def stands_in(solver=integrate.odeint):
        return callable(epidemic.stand_in_for(solver))

    assert stands_in() and not stands_in(integrate.solve_ivp)
    earlier = signal.signal(signal.SIGTERM, lambda *given: None)
    try:
        assert not stands_in()
    finally:
        signal.signal(signal.SIGTERM, earlier)
    done = threading.Event()
    (thread := threading.Thread(target=lambda: done.wait())).start()
    try:
        assert not stands_in()
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def interrupted():
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs a timer")
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def test_an_interrupt_gets_through_a_solver_that_is_written_in_c(epidemic):
    epidemic()
    with interrupted():
        epidemic.module.run(epidemic.stand_in_for(integrate.odeint), hmax=1e-9, mxstep=2**30)


def test_an_interrupt_ends_one_long_call_of_the_function():
    source = """
        def rates(y, t, end):
            level = 0.0
            while level < end:
                level += 1.0
            return level - y

        def run(solver, end=9.0):
            return solver(rates, [1.0], [0, 1], (end,))
    """
    patched = Patched(source, integrate.odeint)
    patched.agrees()
    with interrupted():
        patched(1e30)
    assert not patched.in_python


def test_a_call_that_gives_up_runs_in_python_once_and_the_guards_are_checked_again():
    patched = Patched(
        """
        import logging
        gain, alarms = 1.0, []

        def rates(y, t, limit):
            if y[0] > limit and gain > 0.5:
                alarm(t)
            return (gain * math.sqrt(5 - y[0]),)

        def alarm(t):
            logging.getLogger("alarm").debug("too high")
            globals()["gain"] = 0.25
            alarms.append(t)

        def run(solver, limit=9.0, end=2.0):
            globals()["gain"] = 1.0
            alarms.clear()
            return solver(rates, [0.0], [0, end], (limit,)), list(alarms)
        """,
        integrate.odeint,
    )
    patched.agrees(1.0)
    assert (patched.in_python, len(patched.module.alarms), patched.compiled > 30) == (1, 1, True)
    with pytest.raises(ValueError, match=r"math domain error|expected a nonnegative"):
        patched(9.0, 50.0)


def test_solve_ivp_with_a_method_an_event_and_its_whole_result():
    patched = Patched(
        """
        class Ball:
            def __init__(self, drag):
                self.drag = drag

            def rates(self, t, y):
                return y[1], -9.81 - self.drag * y[1] * abs(y[1])

        def lands(t, y):
            return y[0]

        lands.terminal, lands.direction = True, -1

        def run(solver, method="RK45"):
            return solver(Ball(0.1).rates, (0, 10), [1.0, 5.0], method, events=[lands], dense_output=True, rtol=1e-8)
        """,
        integrate.solve_ivp,
    )
    for method in ("RK45", "LSODA", integrate.Radau):
        patched.agrees(method)
    result = patched()
    assert patched.compiled > 10 * patched.in_python
    assert result.status == 1 and result.sol(0.0)[0] == 1.0


def test_minimize_keeps_the_class_of_each_result_and_what_a_callback_changes(capsys):
    patched = Patched(
        """
        weight, path = np.ones(1), []
        scale = 100.0

        def cost(x, centre):
            if x[0] > 1.3:
                return 1e6
            return scale * (x[1] - x[0] * x[0]) * (x[1] - x[0] * x[0]) + (centre - x[0]) * (centre - x[0])

        def note(x):
            global scale
            scale *= 0.99
            path.append(float(x[0]))

        def run(solver, start=-1.0):
            globals()["scale"] = 100.0
            path.clear()
            return solver(cost, [start, 1.0], 1.25, "Nelder-Mead", callback=note, options={"disp": True})
        """,
        optimize.minimize,
    )
    assert patched.candidate.callbacks == ("fun",)
    for start in (-1.0, 5.0):
        capsys.readouterr()
        want = plain(patched.module.run(optimize.minimize, start)), list(patched.module.path), capsys.readouterr()
        assert_same(want, (plain(patched(start)), patched.module.path, capsys.readouterr()))
        assert patched.compiled and want[2].out


def test_minimize_with_a_gradient_in_a_pair_and_a_constraint():
    patched = Patched(
        """
        def run(solver, total=1.0):
            target = np.arange(4.0)
            fits = {"type": "eq", "fun": lambda x, total: x[0] + x[1] - total, "args": (total,)}
            cost = lambda x: (sum((x - target) * (x - target)), 2 * (x - target))
            return solver(cost, np.zeros(4), jac=True, method="SLSQP", constraints=[fits])
        """,
        optimize.minimize,
    )
    patched.agrees(3.0)
    assert patched.candidate.callbacks == ("fun", "constraints[0].fun") and not patched.in_python


def test_curve_fit_still_counts_the_parameters_and_may_get_a_column():
    patched = Patched(
        """
        def saturation(x, top, half):
            return top * x / (half + x)

        def run(solver, n=20):
            x = np.linspace((0.1, 0), (5, 0), n)[:, 0]
            return solver(saturation, x, 3 * x / (0.7 + x) + 0.01 * np.cos(9 * x))
        """,
        optimize.curve_fit,
    )
    patched.agrees(33)
    assert patched.compiled and not patched.in_python


def test_one_call_of_a_solver_may_serve_several_models():
    patched = Patched(
        """
        def cools(y, t, k):
            change = []
            for value in y:
                change.append(-k * value)
            return change

        def swaps(y, t):
            return -y[::-1]

        def run(solver, model=None, args=()):
            if model is None:
                return [run(solver, cools, (0.5,)), run(solver, swaps)]
            return solver(model, [1.0, 2.0], [0, 1], args)
        """,
        integrate.odeint,
    )
    for model, args in ((patched.module.cools, (2.0,)), (patched.module.swaps, ())):
        patched.agrees(model, args)
        assert patched.compiled and not patched.in_python


def test_a_function_may_call_a_library_whose_error_is_then_the_originals():
    patched = Patched(
        """
        from scipy.interpolate import CubicSpline
        from scipy.linalg import solve_triangular
        push = CubicSpline([0, 1, 2, 3], [0, 1, 0, 2])

        def rates(y, t, mass):
            return solve_triangular(mass * (1.0 if t < 2 else 0.0), float(push(t)) - y)

        def run(solver, end=1.0):
            return solver(rates, [1.0, 2.0], [0, end], (np.array([[2.0, 1.0], [0.0, 3.0]]),))
        """,
        integrate.odeint,
    )
    patched.agrees(1.5)
    assert patched.compiled and not patched.in_python
    with pytest.raises(np.linalg.LinAlgError):
        patched(3.0)
    assert patched.in_python == 1


def test_a_function_gets_the_programs_own_containers():
    source = """
        def residuals(x, notes=None):
            if notes is not None:
                notes["calls"] += 1
            return x * x - 2.0

        def run(solver, **options):
            return solver(residuals, np.ones(2), **options)
    """
    patched, wanted, found = Patched(source, optimize.least_squares), {"calls": 0}, {"calls": 0}
    patched.module.run(optimize.least_squares, kwargs={"notes": wanted})
    patched.module.run(patched.stand_in_for(optimize.least_squares), kwargs={"notes": found})
    assert found == wanted != {"calls": 0}


def test_a_function_may_write_to_the_solvers_array():
    patched = Patched(
        """
        def heat(u, t):
            u[0] = 1.0
            change = np.zeros_like(u)
            change[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2]
            return change

        def run(solver, n=9):
            return solver(heat, np.zeros(n), [0, 1, 2])
        """,
        integrate.odeint,
    )
    patched.agrees(12)
    assert patched.compiled and not patched.in_python


FUNCTIONS = """
    def residuals(x, level):
        return [x[0] * x[0] + x[1] - level, x[0] - x[1] * x[1] + 1]

    def cost(x, level):
        return (x[0] - level) * (x[0] - level) + x[1] * x[1]

    def bowl(x, level):
        return (x - level) * (x - level)

    def run(solver):
        return solver({})
"""
ROWS = {
    "fsolve": "functools.partial(residuals, level=3.0), [1, 1], full_output=True",
    "root": "residuals, [1, 1], 3.0",
    "leastsq": "residuals, [1, 1], (3.0,)",
    "least_squares": "residuals, [1, 1], args=[3.0]",
    "fmin": "cost, [1, 1], (3.0,), disp=False",
    "minimize_scalar": "bowl, args=(3.0,), bounds=(0, 5)",
    "differential_evolution": "cost, [(0, 5), (-1, 1)], (3.0,), maxiter=4, polish=False, seed=1",
    "dual_annealing": "cost, [(0, 5), (-1, 1)], (3.0,), maxiter=9, seed=1",
}


def test_every_row_of_the_table_is_tried():
    assert {solver.name for solver in SOLVERS} == {*ROWS, "odeint", "solve_ivp", "minimize", "curve_fit"}


@pytest.mark.parametrize("name", ROWS)
def test_other_solvers(name):
    patched = Patched(FUNCTIONS.format(ROWS[name]), getattr(optimize, name))
    patched.agrees()
    assert patched.compiled > patched.in_python


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("calls.append(1.0)", "", "`cost` prints, draws or changes something"),
        ("print(x[0])", "", "`cost` prints, draws or changes something"),
        ("np.random.rand()", "", "`cost` prints, draws or changes something"),
        ("scratch[0] = x[0]", "", "changes `scratch`"),
        ("x[0] = abs(x[0]); assert x[1] < 1e9", "", "changes its argument, and may fail"),
        ("return x[:1]", "tol=1e9", "an array that it did not make"),
        ("pass", "callback=lambda x: open(__file__).close()", "open"),
        ("pass", "method=lambda fun, x0, **rest: {'x': fun(x0)}", "gets a function as `method`"),
        ("pass", "constraints=NonlinearConstraint(cost, 0, 9)", "NonlinearConstraint, which could run any code"),
        ("pass", "jac='cs'", "more than floats"),
    ],
)
def test_refusals(body, options, reason):
    source = f"""
        from scipy.optimize import NonlinearConstraint
        calls, scratch = [], np.zeros(1)

        def cost(x):
            {body}
            return x[0] * x[0] + x[1] * x[1] + x[2] * x[2]

        def run(solver):
            return solver(cost, [1.0, 2.0, 3.0], {options})
    """
    assert reason in refusal(source, optimize.minimize)


def test_verifying_finds_a_planted_bug_and_repeats_no_outside_effect(tmp_path):
    source = f"""
        def rates(y, t, k):
            if t > 1 or y[0] < 0:
                open({str(tmp_path / "log")!r}, "a").write("x")
            return -k * y - 0.125

        def run(solver, end):
            return solver(rates, np.ones(2), [0, end], (0.5,), tcrit=[end])
    """
    for end in (0.5, 1.001):
        site = watched(load(source, HEADER), integrate.odeint, end)
        logged = [path.read_text() for path in tmp_path.glob("log")]
        right = proposed(site)[0]
        wrong = replace(right, label="planted", code=right.code.replace("0.125", "0.126"))
        trials = SolverTrials(
            solver_offer(site), site.captured, 60, lambda *_: contextlib.nullcontext(), tmp_path, True
        )
        trials._speedup = lambda contender: 2.0
        outcome = trials.examine([right, wrong] if end < 1 else [right])
        assert [path.read_text() for path in tmp_path.glob("log")] == logged
        if logged:
            assert "declined the real inputs" in outcome
        else:
            assert [each.candidate.label for each in outcome] == [right.label] and outcome[0].perturbed
            assert "the planted version differs" in trials.rejected[0]
    assert logged


def test_only_calls_that_may_be_a_solver_are_watched():
    text = "a = [helper(k) + lib.solve(f, k) for k in ks]\nb = [each(f) for each in solvers]\nc = fit(g)\n"

    def stack(line, end, *called, library=""):
        frames = [
            StackFrame("p.py", "<module>", line, 0, line, end),
            *(StackFrame("p.py", n, 9, 0, 9, 1) for n in called),
        ]
        return Stack(tuple(frames), library, library, "running", "main", 1.0)

    stacks = stack(1, 14, "helper"), stack(1, 32, "f"), stack(2, 12, "f"), stack(3, 10, library="scipy.optimize.root")
    sites = solver_sites(blocks_of("p.py", text), Heat(Profile(stacks, {}, frozenset())))
    assert [ast.unparse(site.call.func) for site in sites] == ["lib.solve", "fit"]
