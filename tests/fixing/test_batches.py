"""A loop whose trips run in batches, with the original taking each one that needs Python."""

import csv
import io
import itertools
import json
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from batching import Batched, Refused
from tqdm import tqdm, trange

from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.regions import blocks_of
from speedwell.observe.trip_regions import trips_of
from speedwell.runtime.guards.batches import Pace
from speedwell.runtime.guards.stamps import UnguardedSource
from speedwell.runtime.guards.trips import first_trips, items_ahead, trips_in, trips_over
from speedwell.verify.facts import difference
from speedwell.verify.outcome import outcome_of

OPAQUE = """
SEEN, TRIPS = [], 300
def note(*values):
    SEEN.append(eval("repr")(values))
"""


def batched(source, numba=False):
    return Batched(OPAQUE + textwrap.dedent(source), numba)


def in_python(record):
    return sum(record.reasons.values())


def silent(iterable):
    return tqdm(iterable, file=io.StringIO())


@pytest.mark.parametrize(
    "make",
    [
        lambda: range(3, 40, 3), lambda: range(9, -9, -1), lambda: list("abcdefghijk"), lambda: tuple(range(12)),
        lambda: np.arange(12.0), lambda: enumerate([0.5] * 12, 4), lambda: zip(range(20), enumerate(np.arange(12))),  # noqa: B905
        lambda: silent(range(12)), lambda: enumerate(silent([1.5] * 12)), lambda: silent(enumerate(range(12))),
        lambda: trange(12, file=io.StringIO()), lambda: zip(itertools.count(2), range(12)), lambda: reversed(range(12)),
    ],
)  # fmt: skip
def test_what_lies_ahead_is_what_the_loop_would_get(make):
    trips, taken = trips_over(make()), []
    for item in trips:
        ahead = list(items_ahead(first_trips(trips.ahead(), min(3, trips_in(trips.ahead())))))
        assert ahead[0] == item
        taken += ahead
        trips.owed = len(ahead) - 1
    assert taken == list(make())


def test_an_iterator_with_effects_or_two_users_is_not_looked_into():
    shared = iter(range(6))
    for iterable in ((at for at in range(6)), io.StringIO("a\nb\n"), zip(shared, shared), silent(iter("ab"))):  # noqa: B905
        trips = trips_over(iterable)
        assert list(trips) and trips.look is None


def test_a_bar_counts_every_trip_and_closes_with_the_loop():
    bar = silent(range(50))
    for at in (trips := trips_over(bar)):
        trips.owed = 9
        if at == 20:
            break
    assert (bar.n, bar.disable, bar.iterable) == (20, True, range(50))


@pytest.mark.parametrize("numba", [False, True])
def test_a_statement_in_a_helper_sees_and_changes_the_real_objects(numba):
    subject = batched(
        """
        def step(state, history, t):
            for j in range(3):
                state[j] += 0.5 * t
                if t % 50 == 7 and j == 1:
                    note(state, len(history), t)
                    exec("state[2] = -1; history.pop()")
            history.append(float(state[2]))
        def main():
            state, history = np.zeros(3), []
            for t in range(TRIPS):  # this loop
                step(state, history, t)
            return state, history, t
        """,
        numba,
    )
    record = subject.agrees()
    assert (record.hits, in_python(record)) == (294, 6)


def test_an_integer_that_outgrows_64_bits_goes_on_in_python():
    subject = batched("""
        def main():
            total = 1
            for t in range(TRIPS):  # this loop
                total += total // 5 + 1
            return total
    """)
    assert 200 < subject.agrees().hits < 240


def test_a_late_error_has_its_own_traceback_and_the_state_so_far():
    subject = batched("""
        def main():
            values = np.zeros(300)
            SEEN.append(values)
            for t in range(TRIPS):  # this loop
                values[t % 7] += 1
                print(t)
                values[t] += t
    """)
    assert subject.agrees(TRIPS=400).hits == 300


def test_a_count_may_pass_32_bits_between_batches():
    subject = batched("""
        class Tally:
            total = 0
        def main():
            tally = Tally()
            for t in range(TRIPS):  # this loop
                tally.total += t * 100_000
            return tally.total
    """)
    assert in_python(subject.agrees(seconds=0.04)) == 0


def test_a_while_loop_tests_once_per_trip():
    subject = batched("""
        def main():
            n = 0
            while random.random() < 0.995:  # this loop
                n += 1
            return n
    """)
    assert subject.agrees().hits > 30


def test_break_leaves_a_shared_iterator_and_the_last_value_as_python_does():
    subject = batched("""
        def main():
            items, last = enumerate(range(TRIPS)), -1.0
            for at, t in items:  # this loop
                if t == 200:
                    break
                last = t / 2
            return last, next(items)
    """)
    assert subject.agrees().hits == 201


def test_a_generator_yields_from_its_own_frame():
    subject = batched("""
        def states():
            x = 0.5
            for t in range(TRIPS):  # this loop
                x = 3.5 * x * (1 - x)
                if t % 100 == 0:
                    x = (yield x) or x
        def main():
            source = states()
            return next(source), source.send(0.25), list(source)
    """)
    assert in_python(subject.agrees()) == 3


def test_a_closure_from_an_earlier_trip_sees_the_variable_now():
    source = """
        def main():
            x, total = 0.0, 0.0
            for t in range(TRIPS):  # this loop
                if t == 0:
                    note(peek := lambda: x)
                    SEEN.clear()
                x += 1.0
                total += peek()
            return total
    """
    with pytest.raises(Refused, match="`x` is assigned here"):
        batched(source)


def test_a_loop_that_needs_python_on_every_trip_is_refused():
    with pytest.raises(Refused, match="eval"):
        batched("""
            def main():
                for t in range(TRIPS):  # this loop
                    if t >= 0:
                        note(t)
        """)


def test_what_a_branch_for_python_reads_gets_no_guard():
    subject = batched(
        """
        def main():
            x, label = 0.5, "a"
            for t in range(TRIPS):  # this loop
                x = x * 0.5 + t
                if t % 100 == 99:
                    label = label + "b"
                    note(label)
            return x
        """,
        numba=True,
    )
    assert "note" not in subject.candidate.code and in_python(subject.agrees()) == 3


def test_an_edit_to_the_loop_changes_its_stamp():
    text = batched("""
        def main():
            x = 0.5
            for t in range(TRIPS):  # this loop
                x = x * 0.5 + t
            return x
    """).text
    edits = [
        ("0.5 + t", "0.25 + t"), ("range(TRIPS)", "range(1, TRIPS)"), ("return x", "return x, t"),
        ("        if _fast :=", "        x += 1\n        if _fast :="), ("            continue", "            pass"),
    ]  # fmt: skip
    stamp = UnguardedSource(text).region_stamps("entry_1")
    assert all(old in text for old, _ in edits)
    assert not any(UnguardedSource(text.replace(*edit)).region_stamps("entry_1") == stamp for edit in edits)


@pytest.mark.parametrize(
    "loop",
    [
        "for t in x: y = t",
        "for t in x:\n    y = t\nelse:\n    y = 0",
        "for x[0] in y:\n    z = 1",
        "for t in 1, 2:\n    y = t",
    ],
)
def test_loops_without_room_for_the_guard(loop):
    assert trips_of(blocks_of("a.py", loop)[0], 0) is None


def test_batches_stop_where_python_is_due():
    pace, wasted = Pace(), 0
    while pace.trip < 5000:
        count, due = pace.next_count(), -pace.trip % 100
        if count > due:
            wasted += due
            count = pace.failed(count, due, "a plot")
        pace.succeeded(count, count * 1e-6) if count else pace.handed_over()
        if pace.failure[0] == pace.trip:
            pace.handed_over()
    assert wasted < 100


@pytest.mark.parametrize(
    ("entry", "trip", "least", "most"), [(0, 1e-6, 2e4, 8e4), (0, 1.0, 1, 1), (0.5, 1e-6, 1e5, 1e8)]
)
def test_a_batch_is_short_unless_entering_takes_longer(entry, trip, least, most):
    pace = Pace()
    for _ in range(40):
        pace.succeeded(pace.size, entry + pace.size * trip)
    assert least <= pace.size <= most


PROGRAM = """\
import logging
import math
import os
import sys

from tqdm import trange

logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(funcName)s %(message)s")


def simulate(steps):
    level, dry = 2.0, 0
    for step in trange(steps):
        for _ in range(20):
            level += 1e-6 * math.sin(level + step)
        try:
            level += 1e-9 / (step % 40_000)
        except ZeroDivisionError:
            dry += 1
        if step % 50_000 == 0:
            logging.info("level %.9f", level)
            os.system("printf x >> ../tally")
    return level, dry


print("%.9f %d" % simulate(int(sys.argv[1])))
"""


def test_fix_patches_such_a_loop_and_repeats_no_effect(tmp_path):
    """The tally is kept by a call that `fix` does not watch, so it counts what replays did too."""
    tally = tmp_path / "tally"
    (folder := tmp_path / "project").mkdir()
    (folder / "main.py").write_text(PROGRAM)

    def python(*words):
        return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True, check=True).stdout

    expected = python("main.py", "120000")
    tally.write_text("")
    python("-m", "speedwell", "fix", "--yes", "--apply", "--ignore-startup", "--json", "../r.json", "main.py", "300000")
    result = json.loads((tmp_path / "r.json").read_text())
    assert len(tally.read_text()) == 6 * result["runs"]
    assert "trips_over(trange(steps))" in (folder / "main.py").read_text()
    assert python("main.py", "120000") == expected
    python("-m", "speedwell", "check")
    python("-m", "speedwell", "undo")
    assert (folder / "main.py").read_text() == PROGRAM


OUTLETS = """
import csv, io, logging, sys
from tqdm import tqdm
LOG, LEVEL = logging.getLogger("outlets"), logging.INFO
def main():
    LOG.setLevel(LEVEL)
    LOG.handlers[:] = [logging.StreamHandler(sys.stdout)]
    text, bar, x = io.StringIO(), tqdm(file=io.StringIO()), 0.5
    table = csv.writer(text)
    for t in range(TRIPS):  # this loop
        x = 3.5 * x * (1 - x)
        text.write(f"{t} {x:.3f}\\n")
        table.writerow([t, x, "a,b"])
        print(t, np.float32(x), sep=";", file=text)
        sys.stdout.write("%d " % t)
        LOG.debug("x is %f", x)
        bar.update(2)
        bar.set_postfix(x=x)
    return text.getvalue(), bar.n, bar.postfix
"""


def test_writing_on_every_trip_costs_no_trip_in_python():
    subject = batched(OUTLETS, numba=True)
    assert in_python(subject.agrees()) == 0
    assert subject.agrees(LEVEL=10).hits == 0


def test_a_replay_writes_to_stand_ins(tmp_path):
    with open(tmp_path / "log", "w") as file:
        values = {"file": file, "table": csv.writer(file), "bar": silent(range(3))}
        checkpoint = Checkpoint(values, mutes=True)

        def writing(text):
            def call(given):
                given["file"].write(text)
                given["table"].writerow([text])
                given["bar"].update(len(text))
                return {}

            return outcome_of(call, checkpoint, checkpoint.restore()).state

        assert not difference(writing("a"), writing("a")) and difference(writing("a"), writing("b"))
    assert (tmp_path / "log").read_text() == "" and values["bar"].n == 0


def test_a_program_that_catches_an_interrupt_finds_the_state_of_one_trip():
    subject = batched(
        """
        def main():
            counts, done, x = np.zeros(2), 0.0, 0.5
            try:
                for t in range(TRIPS):  # this loop
                    counts[0] += 1
                    for _ in range(2000):
                        x = 3.9 * x * (1 - x)
                    counts[1] += 1
                    done += 1
            except KeyboardInterrupt:
                pass
            return *counts.tolist(), done, x
        """,
        numba=True,
    )
    subject.agrees()
    entry, sizes = subject.entry, []

    def entry_1(module, ahead, *inputs):
        """The signal comes as the first long batch starts."""
        sizes.append(len(ahead))
        if len(ahead) > 50_000:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        return entry(module, ahead, *inputs)

    subject.entry, before = entry_1, signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        first, second, done, _ = subject.patched_run(seconds=1e-6, TRIPS=10**7)[0][0]
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert 0 < first == second == done == sum(sizes[:-1])
