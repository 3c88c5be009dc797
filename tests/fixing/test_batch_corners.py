"""Loops on which batches, or output that is put off, could differ from Python."""

import builtins
import textwrap

import pytest
from batching import Batched, Refused

from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.regions import blocks_of
from speedwell.observe.trip_regions import trips_of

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
