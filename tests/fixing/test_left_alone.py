"""Which refusal the result gives for the time that stays slow, and in what words. Most profiles are made up."""

import ast

import pytest

from speedwell.candidate import Candidate, Grade, Refusal
from speedwell.compiler.stage.wording import span_of
from speedwell.fixing import remedies
from speedwell.fixing.events import Examined, Verified
from speedwell.fixing.heat import Heat
from speedwell.fixing.left_alone import left_alone
from speedwell.fixing.plans import first_picks
from speedwell.fixing.settings import SOLVERS
from speedwell.observe.regions import blocks_of
from speedwell.observe.sampler import Profile, Stack, StackFrame
from speedwell.observe.trip_regions import trips_of
from speedwell.profiling.bursts import Inspection
from speedwell.profiling.inspector import Callees
from speedwell.profiling.measurement import Measurement
from speedwell.profiling.samples import samples_of
from speedwell.profiling.source import Source

TEXT = """\
def simulate(xs):
    for x in xs:
        y = x * x + 1
        note("é", odd( y,1e-6 ))
        plot(y)
def main():
    xs = read(open("in"))
    for seed in range(3):
        simulate(xs)
        save(seed)
main()
"""
CALLERS = [("<module>", "main()"), ("main", "simulate(xs)")]
LINES = {"sum": (3, 3), "trip": (3, 5), "loop": (2, 5), "seed": (9, 10), "seeds": (8, 10), "main": (7, 10)}
LINES |= {"script": (11, 11), "batch": (2, 5), "solver": (4, 4)}
ARRIVALS = {"sum": 300_000, "trip": 300_000, "loop": 3, "batch": 3, "seed": 3}
NO_FASTER = "its rewrite is no faster (0.42x)"


def span(text):
    nodes = (node for node in ast.walk(ast.parse(TEXT)) if isinstance(node, ast.expr))
    return span_of(next(node for node in nodes if ast.get_source_segment(TEXT, node) == text))


def stack(seconds, text, library=""):
    frames = tuple(StackFrame("p.py", name, *span(part)) for name, part in [*CALLERS, ("simulate", text)])
    return Stack(frames, library, library, "running", "main", seconds)


def explain(stacks=None, keep=False, **verdicts):
    """Each verdict is a speed-up, a reason, or the construct at fault with the number of the statement that has it."""
    profile = Profile(tuple(stacks or [stack(3, "x * x + 1")]), {}, frozenset())
    heat, sources, examined = Heat(profile), {"p.py": Source(TEXT)}, []
    for name, verdict in verdicts.items():
        first, last = LINES[name]
        block = next(b for b in blocks_of("p.py", TEXT) if any(node.lineno == first for node in b.body))
        inside = [at for at, node in enumerate(block.body) if first <= node.lineno <= last]
        region = trips_of(block, inside[0]) if name == "batch" else block.run(inside[0], inside[-1] + 1)
        if name == "solver":
            call = block.body[inside[0]].value.args[1]
            refusal, cover = Refusal("p.py", first, verdict), heat.region(block, region)
            examined.append(Examined(block.expression(call.func), cover, 1, 900, (), refusal, proposers=(SOLVERS,)))
            continue
        if isinstance(verdict, float):
            found = {"passed": (Verified(Candidate(region, name, "", "", "", Grade.IDENTICAL), verdict, 0, 1, 1, 8),)}
        elif isinstance(verdict, str):
            found = {"refusal": Refusal("p.py", first, verdict)}
        else:
            at = span(verdict[0])
            found = {"refusal": Refusal("p.py", at[0], "it has no compiled form", verdict[1], at)}
        examined.append(Examined(region, heat.region(block, region), block.depth, ARRIVALS.get(name, 1), **found))
    samples = samples_of(profile, Callees({}), Inspection(), sources)
    plan = tuple(first_picks(examined, heat)) if keep else ()
    return left_alone(examined, plan, heat, Measurement(samples, Inspection(), sources, Callees({})))


ODD = "odd( y,1e-6 )"
OUTER = {"seed": ("save(seed)", 1), "seeds": ("save(seed)", 0), "main": ('open("in")', 0), "script": ('open("in")', 0)}


def test_the_loop_is_named_and_neither_a_piece_of_it_nor_the_script():
    [left] = explain(sum=NO_FASTER, trip=(ODD, 1), loop=(ODD, 0), **OUTER)
    assert (left.region.function, left.region.first_line, left.region.last_line) == ("simulate", 2, 5)
    assert (left.line, left.construct, left.share) == (4, ODD, 1)
    assert "code around it" in left.remedy


def test_the_region_reaches_as_far_as_the_loops_with_that_fault():
    [left] = explain(trip=(ODD, 1), loop=(ODD, 0), seed=(ODD, 0), seeds=(ODD, 0), script=(ODD, 0))
    assert (left.region.first_line, left.construct) == (8, ODD)


def test_a_large_region_that_lost_its_race_is_the_reason():
    [left] = explain(loop=NO_FASTER, **OUTER)
    assert left.reason == NO_FASTER and "nothing to gain" in left.remedy


def test_a_fault_outside_every_loop_is_never_the_reason():
    [left] = explain(main=OUTER["main"], script=OUTER["script"])
    assert left.kind == "untried"


@pytest.mark.parametrize(("batch", "construct"), [(("x * x", 0), "x * x"), (NO_FASTER, "plot(y)")])
def test_what_batches_get_past_is_the_reason_only_if_they_then_lose(batch, construct):
    [left] = explain(loop=("plot(y)", 0), batch=batch)
    assert left.construct == construct


def test_a_kernel_that_gave_up_is_traced_to_the_line():
    [left] = explain(loop="its rewrite declined the real inputs: p.py:5: an integer needs more than 64 bits")
    assert (left.line, left.construct, left.reason) == (5, "plot(y)", "an integer needs more than 64 bits")
    assert "use floats" in left.remedy


def test_the_next_fault_is_shown_too():
    [left] = explain(sum=("x * x", 0), loop=(ODD, 0))
    assert (left.construct, [each.construct for each in left.further]) == (ODD, ["x * x"])


def test_time_in_the_construct_itself_gets_other_advice():
    [left] = explain([stack(3, ODD, "scipy.odd")], loop=(ODD, 0))
    assert "this operation itself" in left.remedy


def test_time_in_a_plot_is_not_promised_to_the_compiler():
    found = explain([stack(1, "x * x + 1"), stack(3, "plot(y)", "matplotlib.pyplot.plot")], loop=(ODD, 0))
    assert [(left.kind, left.construct, left.share) for left in found] == [
        ("library", "plot(y)", 0.75),
        ("refused", ODD, 0.25),
    ]


@pytest.mark.parametrize(("speedup", "shares"), [(2.0, [0.5]), (50.0, [])])
def test_a_small_gain_does_not_hide_the_refusal_around_it(speedup, shares):
    assert [left.share for left in explain(keep=True, sum=speedup, loop=(ODD, 0))] == shares


def test_a_name_of_the_users_does_not_choose_the_advice():
    named, plain = (Refusal("p.py", 1, f"`{name}` has no compiled form", 0, (1, 0, 1, 5)) for name in ("unroll", "f"))
    assert remedies.remedy_for(named, "around", False) == remedies.remedy_for(plain, "around", False)


def test_a_whole_run_quotes_the_program_and_knows_an_fft(project):
    project.write(
        "main.py",
        """\
        import numpy as np
        def depth(n):
            return 1 if n < 2 else depth(n-1) + depth(n-2)
        signal = np.ones(2**17)
        for _ in range(100):
            spectrum = np.fft.fft(signal)
        print(depth(31))
        """,
    )
    report, screen = project.fix("--html", "r.html", "main.py"), project.screen.stdout
    found = {left["kind"]: left for left in report["left_alone"][:2]}
    assert found["tuned"]["construct"] == "np.fft.fft(signal)" and "an FFT" in found["tuned"]["reason"]
    assert found["refused"]["line"] == 3 and found["refused"]["construct"] in ("depth(n-1)", "depth(n-2)")
    assert "nothing to gain" in screen and "main.py:3  depth(n-" in screen and "Write it as a loop" in screen
    assert "<code>np.fft.fft(signal)</code>" in (project / "r.html").read_text()


def test_the_verdict_on_a_solvers_function_comes_before_that_on_the_loop_around_the_solver():
    reason = "its rewrite is no faster (1.05x), since the time is in the solver's own code"
    [left] = explain([stack(3, ODD, "scipy.optimize.root")], solver=reason, loop=(ODD, 0))
    assert left.reason == reason and "fewer steps" in left.remedy
