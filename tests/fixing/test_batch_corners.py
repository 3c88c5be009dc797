"""Loops on which batches, or output that is put off, could differ from Python."""

import builtins
import functools
import os
import textwrap
from types import SimpleNamespace

import pytest
from batching import Batched, Refused

from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.regions import blocks_of
from speedwell.observe.trip_regions import trips_of
from speedwell.runtime.guards import batches, dispatch, rivalry, trips

HEADER = """
import functools, io, logging
from tqdm import tqdm
"""


def batched(source, numba=False):
    return Batched(HEADER + textwrap.dedent(source), numba)


@pytest.mark.parametrize("before", ["pass", "last = None"])
@pytest.mark.parametrize("numba", [False, True])
def test_a_while_loop_leaves_what_its_last_trip_assigned(before, numba):
    subject = batched(
        f"""
        def main():
            n = 0
            {before}
            while n < 50:  # this loop
                last = n / 2
                n += 1
            return last
        """,
        numba,
    )
    assert subject.agrees(seconds=1e-6).hits == 50


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("k += bar.n", "`.n` of a progress bar"), ("bar.n = t", "`.n` of a"), ("log.disabled = t > 5", "switch a log on")],
)
def test_what_a_skipped_call_would_change_or_depend_on_needs_python(statement, reason):
    with pytest.raises(Refused, match=reason):
        batched(f"""
            def main():
                bar, log, k = tqdm(file=io.StringIO()), logging.Logger("own", logging.INFO), 0
                for t in range(50):  # this loop
                    bar.update(2)
                    {statement}
                    log.debug("here")
                return k, bar.n
        """)


def test_a_keyword_that_is_no_name_stays_text():
    subject = batched("""
        def main():
            bar = tqdm(file=io.StringIO())
            for t in range(50):  # this loop
                bar.set_postfix(at=t, **{"mean loss": t / 2, "lambda": t + 1})
            return bar.postfix
    """)
    assert subject.agrees().hits == 50


PRIVATE = """
class Walk:
    def go(self):
        for t in range(50):  # this loop
            if {}:
                __last = 1.5 * t
        return __last
def main():
    return Walk().go()
"""


def test_a_private_variable_of_a_method_is_no_global():
    with pytest.raises(Refused, match="private variable `__last`"):
        batched(PRIVATE.format("t % 20 == 0"))
    assert batched(PRIVATE.replace("if {}:\n                ", "")).agrees(seconds=1e-6).hits == 50


@pytest.mark.parametrize("loop", ["for t in x: \\\n    y = t", "for t in x:\n    if t:\n        from math import *"])
def test_loops_that_cannot_be_guarded_or_replayed(loop):
    assert trips_of(blocks_of("a.py", loop)[0], 0) is None


WRITER = """
FILES = [open({path!r}, "a")]
def record(t, file=FILES[0]):
    print(t, file=file)
report = functools.partial(lambda file, t: print(t, file=file), FILES[0])
def main():
    for t in range(50):  # this loop
        {call}(t)
    FILES[0].flush()
"""


def test_a_file_that_is_a_default_gets_a_stand_in(tmp_path):
    subject = batched(WRITER.format(path=str(tmp_path / "log"), call="record"))
    assert subject.agrees().hits == 50
    assert (tmp_path / "log").read_text().split() == list(map(str, range(50))) * 3


def test_a_file_that_gets_no_stand_in_is_left_to_python(tmp_path):
    with pytest.raises(Refused, match="stand-in"):
        batched(WRITER.format(path=str(tmp_path / "log"), call="report"))


def test_a_checkpoint_leaves_the_builtins_alone():
    assert id(vars(builtins)) not in Checkpoint({"names": {"__builtins__": vars(builtins)}}).labels


def guarded(entry, monkeypatch, **kind):
    monkeypatch.setattr(dispatch.PathRecord, "admits", lambda *_: True)
    return dispatch.fast_path("")(batches.in_batches(**kind)(entry))


@pytest.mark.parametrize(
    ("python", "entering", "most"),
    [
        (lambda t: 1e-6, lambda t: t * 1e-7, 1.5),
        (lambda t: 1e-6, lambda t: 0.002, 1.5),
        (lambda t: 1e-3, lambda t: 0.002, 0.06),
        (lambda t: 1e-2 if t % 10 == 9 else 1e-7, lambda t: 0.002, 0.06),
    ],
    ids=["a growing list", "a long list", "heavy trips", "some heavy trips"],
)
def test_python_keeps_a_loop_only_if_entering_costs_more_than_it_saves(python, entering, most, monkeypatch):
    """On a made-up clock, with a hand-over in every hundred trips."""
    clock, count, done = [0.0], 200_000, []
    for module in (batches, rivalry):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def entry_1(module, ahead):
        clock[0] += entering(ahead[0])
        if (due := -ahead[0] % 100) < len(ahead):
            batches.TRIP_IN_HAND[0] = due
            raise dispatch.Fallback("a plot")
        done.extend(ahead)
        return (None,)

    fast = guarded(entry_1, monkeypatch)
    for t in (items := trips.trips_over(range(count))):
        if not fast(items):
            clock[0] += python(t)
            done.append(t)
    assert done == list(range(count))
    assert clock[0] < most * sum(map(python, range(count)))


def test_a_bar_that_fails_after_a_batch_does_not_have_the_trip_run_again(monkeypatch):
    fast = guarded(lambda module, ahead: (1,), monkeypatch, may_end=True)
    monkeypatch.setattr(trips.trips_over, "settle", functools.partial(os.close, -1))
    with pytest.raises(OSError):
        for _ in (items := trips.trips_over(range(3))):
            fast(items)
