"""Everything that one observed run measured."""

import tokenize
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from speedwell.errors import UserError
from speedwell.observe.child import Tool
from speedwell.observe.launch import Launcher, Run
from speedwell.observe.program import Program
from speedwell.observe.sampler import Profile, Sampler, Stack
from speedwell.profiling.bursts import Inspection, LineFacts, Place
from speedwell.profiling.counters import CallCounter, CountedOverlay, LineCounter, LineCounts
from speedwell.profiling.inspector import CalleeNamer, Callees, Inspector
from speedwell.profiling.samples import Sample, library_called, samples_of
from speedwell.profiling.source import Source

_INTERVAL = 0.002
# line_profiler charges each pause for the sampler to the line at which it happens.
_LINES_INTERVAL = 0.02


@dataclass(frozen=True)
class Measurement:
    samples: tuple[Sample, ...]
    inspection: Inspection
    sources: Mapping[str, Source]
    callees: Callees

    @cached_property
    def working(self) -> list[Sample]:
        """Without imports and compiling."""
        return [sample for sample in self.samples if sample.activity != "starting"]

    @cached_property
    def seconds(self) -> float:
        return sum(sample.seconds for sample in self.working)

    def facts(self, place: Place) -> LineFacts:
        return self.inspection.lines.get((place.path, place.line)) or LineFacts()

    def library_of(self, stack: Stack) -> str:
        """As in `Sample.library`."""
        return library_called(stack, self.callees)

    def source_of(self, path: str) -> Source:
        """Also of a file in which no time was spent."""
        return self.sources.get(path) or Source(_read(path))


def inspecting_tools() -> list[Tool]:
    """To be listed before the sampler."""
    return [CalleeNamer(), Inspector()]


def measurement_of(run: Run, texts: Mapping[str, str]) -> Measurement:
    """The run must have a `Profile`. `texts` are the files that it ran with other text than is on disk."""
    profile = run.all(Profile)[0]
    inspection = next(iter(run.all(Inspection)), Inspection())
    counts = next(iter(run.all(LineCounts)), None)
    paths = {frame.path for stack in profile.stacks for frame in stack.frames}
    paths |= {place.path for places in chain(inspection.forks, *inspection.cycles) for place in places}
    paths |= {place.path for place in counts.hits} if counts else set()
    callees = next(iter(run.all(Callees)), Callees({}))
    paths |= {callee.path for callee in callees.of.values() if isinstance(callee, Place)}
    sources = {path: Source(texts[path] if path in texts else _read(path)) for path in paths}
    return Measurement(samples_of(profile, callees, inspection, sources, counts), inspection, sources, callees)


def _read(path: str) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):  # the program removed or overwrote it
        return ""


def profiled_run(program: Program, mode: str) -> Run:
    """The sampler runs in every mode, since only it sees whole stacks."""
    overlay = CountedOverlay() if mode == "lines" else None
    tools = [*inspecting_tools(), Sampler(_INTERVAL, split_lines=True, longest=3 * _INTERVAL)]
    if overlay:
        tools = [CalleeNamer(), LineCounter(overlay), Sampler(_LINES_INTERVAL)]
    elif mode == "calls":
        tools = [CalleeNamer(), Sampler(_INTERVAL), CallCounter()]
    try:
        with Launcher() as launcher:
            return launcher.attend(program, tools, overlay)
    except OSError as error:
        raise UserError(f"{error.filename or 'the temporary folder'}: {error.strerror or error}") from None
