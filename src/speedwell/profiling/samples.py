"""Puts the sampler's stacks and the tracers' times together into the one list that every view is drawn from."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from speedwell.observe.sampler import COMPILING, Activity, Profile, Stack
from speedwell.profiling.bursts import Inspection, Place, Places, without_recursion
from speedwell.profiling.counters import LineCounts
from speedwell.profiling.inspector import Callees
from speedwell.profiling.source import Source

Key = TypeVar("Key")

IMPORTS, NUMBA_START, WHOLE_LOOP = "imports", "Numba compiling or loading", "this loop as a whole"
_BLOCKING = ("time.sleep", "input", ".acquire", "select.select", "os.wait", "os.waitpid", "os.system")


@dataclass(frozen=True)
class Sample:
    """All the time that was spent in one way, under one stack of the user's lines."""

    places: Places
    seconds: float
    library: str = ""
    """What the last line had called, as a user would name it: `numpy.roll`, or `.item` for a native method."""
    inside: str = ""
    """The full names of the outermost and the innermost of the library's Python functions."""
    kernel: Place | None = None
    """The user's Numba function that the last line had called."""
    activity: Activity = "running"
    thread: str = "main"


def seconds_by(samples: Iterable[Sample], key: Callable[[Sample], Key]) -> dict[Key, float]:
    """The largest first."""
    seconds: dict[Key, float] = defaultdict(float)
    for sample in samples:
        seconds[key(sample)] += sample.seconds
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def samples_of(
    profile: Profile,
    callees: Callees,
    inspection: Inspection,
    sources: Mapping[str, Source],
    counts: LineCounts | None = None,
) -> tuple[Sample, ...]:
    traced = {places for cycle in inspection.cycles for places in cycle}
    samples = [_sample(stack, callees, sources, traced, split=counts is not None) for stack in profile.stacks]
    if counts:
        samples = _with_counted_times(samples, counts)
    for cycle in inspection.cycles:
        samples = _split(samples, cycle)
    merged = seconds_by(samples, lambda sample: replace(sample, seconds=0))
    return tuple(replace(sample, seconds=seconds) for sample, seconds in merged.items() if seconds > 0)


def _sample(stack: Stack, callees: Callees, sources: Mapping[str, Source], traced: set[Places], split: bool) -> Sample:
    places = tuple(Place(frame.path, frame.function, frame.line) for frame in stack.frames)
    sample = Sample(without_recursion(places), stack.seconds, activity=stack.activity, thread=stack.thread)
    if stack.activity == "starting":
        return replace(sample, library=NUMBA_START if stack.innermost == COMPILING else IMPORTS)
    last = stack.frames[-1]
    source, callee = sources[last.path], callees.of.get(last, "")
    if isinstance(callee, Place):
        return replace(sample, kernel=callee, library=f"{callee.function} (Numba)")
    if stack.library:
        return replace(sample, library=library_called(stack, callees), inside=f"{stack.library} {stack.innermost}")
    if callee:
        return replace(sample, library=callee, activity="waiting" if callee in _BLOCKING else "running")
    if len(places) > 1 and source.definition_line(last.line):  # it had only just been called
        return replace(sample, places=without_recursion(places[:-1]))
    # What is neither a call nor an operator is the jump back, where a thread pauses after a whole trip.
    jumped = last.end_column and not source.operation_at(last)
    if jumped and not split and sample.places not in traced and (loop := source.loop_at(last.line)):
        return replace(sample, places=(*sample.places[:-1], places[-1]._replace(line=loop.lineno)), library=WHOLE_LOOP)
    return sample


def library_called(stack: Stack, callees: Callees) -> str:
    """As a user would name it. Empty for the user's own operators and Numba functions."""
    callee = callees.of.get(stack.frames[-1], "")
    if isinstance(callee, Place):
        return ""
    return _short_name(stack.library, callee) if stack.library and callee[:1] in ("", ".") else callee


def _short_name(library: str, method: str) -> str:
    """`torch.Tensor.backward` for `torch._tensor.Tensor.backward`."""
    package, *parts = library.split(".")
    owner = next((part for part in parts if re.match("_*[A-Z]", part)), "")
    unwrapped = "" if "<locals>" in parts else parts[-1]
    function = "__call__" if unwrapped == "_wrapped_call_impl" else method.lstrip(".") or unwrapped
    return ".".join(filter(None, [package, owner.lstrip("_"), function]))


def _split(samples: Sequence[Sample], cycle: Mapping[Places, float]) -> list[Sample]:
    """Samples say how long a loop took, but tracing says better how its lines shared that time."""

    def belongs(sample: Sample) -> bool:
        return sample.thread == "main" and sample.activity == "running" and sample.places in cycle

    inside = list(filter(belongs, samples))
    sampled = seconds_by(inside, lambda sample: sample.places)
    waits = {sample.places for sample in samples if sample.activity == "waiting" and sample.places in cycle}
    weights = {places: weight for places, weight in cycle.items() if places not in waits}
    scale = sum(sampled.get(places, 0) for places in weights) / (sum(weights.values()) or 1)
    wanted = {**sampled, **{places: weight * scale for places, weight in weights.items()}}
    return [
        *(sample for sample in samples if not belongs(sample)),
        *(replace(one, seconds=one.seconds * wanted[one.places] / sampled[one.places]) for one in inside),
        *(Sample(places, seconds) for places, seconds in wanted.items() if places not in sampled),
    ]


def _with_counted_times(samples: Sequence[Sample], counts: LineCounts) -> list[Sample]:
    """Each line gets line_profiler's time, less that of the user's functions that it called, and of imports."""
    starting = [sample for sample in samples if sample.activity == "starting"]
    own = defaultdict(float, counts.seconds)
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for place, seconds in counts.seconds.items():
        totals[place[:2]] += seconds + counts.hits[place] * counts.hit_cost
    callers: dict[tuple[str, str], dict[Places, float]] = defaultdict(lambda: defaultdict(float))
    for sample in samples:
        for depth, place in enumerate(sample.places):
            if all(outer[:2] != place[:2] for outer in sample.places[:depth]):
                callers[place[:2]][sample.places[:depth]] += sample.seconds
    for place, seconds in seconds_by((one for one in starting if one.places), lambda one: one.places[-1]).items():
        # Samples miss the first and last moments of an import.
        own[place] = own[place] - seconds if seconds < own[place] / 2 else 0.0
    for function, stacks in list(callers.items()):
        # A sample that lost the GIL halfway up the stack can name a later line of the caller, which took no such time.
        if all(stack and counts.seconds.get(stack[-1], math.inf) < totals[function] / 100 for stack in stacks):
            del callers[function]
    for function, stacks in callers.items():
        for stack, seconds in stacks.items():
            if stack:
                own[stack[-1]] -= totals[function] * seconds / sum(stacks.values())
    # A function that held the GIL throughout is in no sample. Its caller is the line that fits its time most closely.
    for function in sorted(totals.keys() - callers.keys(), key=totals.__getitem__, reverse=True):
        fitting = [place for place in own if place[:2] != function and own[place] >= 0.98 * totals[function]]
        if fitting and function[1] != "<module>":
            own[min(fitting, key=own.__getitem__)] -= totals[function]

    working = [sample for sample in samples if sample.activity != "starting"]
    sampled = seconds_by(working, lambda sample: sample.places[-1])
    timed = starting + [
        replace(one, seconds=one.seconds * own[one.places[-1]] / sampled[one.places[-1]]) for one in working
    ]
    for place in own.keys() - sampled.keys():
        stacks = callers.get(place[:2]) or {(): 1.0}
        timed += [Sample((*stack, place), own[place] * part / sum(stacks.values())) for stack, part in stacks.items()]
    return [sample for sample in timed if sample.seconds > 0]
