"""Gives one loop of a module a guard for batches of its trips, as `fix` would, and runs the module both ways."""

import ast
import contextlib
import io
import itertools
import random
import sys
import traceback
import warnings
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
from harness import GAVE_UP, assert_same, executed, interpreted_results, load

from speedwell.candidate import ENDED, Candidate, Grade, Refusal
from speedwell.compiler.ir import checker
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.kernels.propose import propose, stage_variants
from speedwell.compiler.stage.builder import Unsupported
from speedwell.fixing.child.examination import CapturedEntry
from speedwell.observe.capture import Probes
from speedwell.observe.regions import Onlookers, blocks_of
from speedwell.observe.trip_regions import is_endless, trips_of
from speedwell.patch.guards import add_guards, remove_guards
from speedwell.runtime.guards import batches, dispatch, rivalry, trips
from speedwell.runtime.guards.stamps import UnguardedSource

MARK = "# this loop"
HEADER = "import math\nimport random\nimport numpy as np\n"


class Refused(Exception):
    pass


def run(code, seed=0, **variables):
    """All that a module's `main` gives, prints and leaves in `SEEN`, or raises."""
    random.seed(seed)
    np.random.seed(seed)
    with contextlib.redirect_stdout(io.StringIO()) as output, warnings.catch_warnings(action="ignore"):
        module = {"__name__": "__main__"}
        exec(code, module)
        module |= variables
        try:
            result = module["main"]()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            result = repr(error), [(frame.name, frame.line.partition(" in ")[0]) for frame in frames]
    return [result, output.getvalue(), module.get("SEEN"), random.random(), np.random.rand()]


def _code(path, change=lambda tree: tree):
    with open(path) as file:
        return compile(change(ast.parse(file.read())), path, "exec")


def _file_of(text):
    """Without running it."""
    path = load("", header="").__file__
    with open(path, "w") as file:
        file.write(text)
    return path


def _interpreting(region, entries, seed):
    try:
        variants = stage_variants(region, entries)
    except Unsupported as problem:
        raise Refused(problem.reason) from None
    programs = [Optimiser(each.program).under(Schedule(tiny=seed % 3 == 0)) for each in variants]
    for program in programs:
        checker.check(program)

    def entry_1(module, *inputs):
        for staged, program in zip(variants, programs, strict=True):
            if (results := interpreted_results(program, staged.parameters, module, inputs)) is not GAVE_UP:
                return results
        raise dispatch.Fallback("it gave up")

    return Candidate(region, "entry_1", "UNBOUND", "", "", Grade.ROUNDING), entry_1


def _compiled(region, entries, seed):
    if isinstance(candidates := propose(region, entries, "entry_1"), Refusal):
        raise Refused(candidates.reason)
    candidate = candidates[seed % len(candidates)]
    namespace = executed(candidate.code)
    return candidate, namespace["entry_1"]


class Batched:
    """`source` defines `main`, and has `MARK` on the line of a loop. Raises `Refused` if that cannot be staged."""

    def __init__(self, source, numba=False, seed=0):
        text, self.seed = HEADER + source, seed
        path = _file_of(text)
        line = next(at for at, each in enumerate(text.split("\n"), 1) if MARK in each)
        places = (
            (block, at)
            for block in blocks_of(path, text, onlookers=Onlookers.among([text]))
            for at in range(len(block.body))
        )
        [place] = [(block, at) for block, at in places if block.body[at].lineno == line]
        if not (region := trips_of(*place)):
            raise Refused("it has no room for a guard")
        probes = Probes([], 2**30, [place])
        run(_code(path, lambda tree: probes.insert(path, tree)), seed)
        probes.close()
        [point] = probes.trips.values()
        groups = sorted(point.groups.values(), key=lambda group: -group.count)
        entries = [CapturedEntry(each, region) for group in groups for each in group.checkpoints[::-1]]
        if not entries:
            raise Refused(point.failure or "it has no trips")
        self.candidate, self.entry = (_compiled if numba else _interpreting)(region, entries, seed)
        self.text = add_guards(text, [self.candidate], "sample_fast", ["import sample_fast  # added by speedwell"])
        assert remove_guards(self.text, path) == text
        self.original, self.patched = _code(path), _code(_file_of(self.text))

    def agrees(self, seconds=None, **variables):
        """Runs both with these globals, and gives the fast path's record."""
        got, record = self.patched_run(seconds, **variables)
        rtol = 0.0 if self.candidate.grade is Grade.IDENTICAL else 1e-9
        assert_same(run(self.original, self.seed, **variables), got, rtol)
        return record

    def patched_run(self, seconds=None, **variables):
        """Each batch seems to take `seconds`."""
        region, fast = self.candidate.region, ModuleType("sample_fast")
        [stamp] = UnguardedSource(self.text).region_stamps("entry_1")
        in_batches = batches.in_batches(is_endless(region), ENDED in region.outputs)
        fast.entry_1 = dispatch.fast_path(stamp)(in_batches(self.entry))
        fast.trips_over, fast.UNBOUND = trips.trips_over, dispatch.UNBOUND
        paces = random.Random(self.seed)
        ticks = itertools.accumulate(iter(lambda: seconds or paces.choice([1e-6, 0.005, 0.02, 0.3]), None))
        sys.modules["sample_fast"] = fast
        with (
            mock.patch.object(batches, "time", SimpleNamespace(perf_counter=ticks.__next__)),
            mock.patch.object(rivalry, "LEAST_RIVALLED_SECONDS", float("inf")),
        ):
            return run(self.patched, self.seed, **variables), dispatch.records_beside(self.entry).pop("entry_1")
