"""Traces the main thread for a millisecond or so at a time: long enough to see a hot loop go round many times."""

import contextlib
import linecache
import re
import statistics
import sys
import tracemalloc
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter, thread_time
from types import FrameType
from typing import Any, NamedTuple

from speedwell.observe.program import user_path
from speedwell.observe.sampler import COMPILING, IMPORTING
from speedwell.profiling.operands import Operand, graph_nodes, look_up, operand_of, variables_of
from speedwell.profiling.source import Source

LARGE_BYTES = 16_384
_QUICK_KERNEL_SECONDS = 0.02
_COUNTING_LOOP = re.compile(r"\s*for \w+ in range\((len\([\w.]+\)|[^()])*\):\s*(#|$)")
_COUNTING_SECONDS = 25e-9
_MOST_SECONDS_PER_EVENT = 100e-6


class Place(NamedTuple):
    path: str
    function: str
    line: int


Places = tuple[Place, ...]
"""The user's frames, outermost first."""


@dataclass
class Tally:
    """Arrays that were made in so many runs of a line or a function."""

    runs: int = 0
    count: int = 0
    bytes: int = 0


@dataclass
class LineFacts:
    operands: dict[str, Operand] = field(default_factory=dict)
    looks: int = 0
    hits: int = 0
    """How often it was seen to begin."""
    timings: deque[float] = field(default_factory=lambda: deque(maxlen=32))
    """Seconds per hit in recent bursts: with library calls, but without the user's own functions."""
    arrays: Tally = field(default_factory=Tally)
    """Those of at least `LARGE_BYTES`."""
    kernel: Tally = field(default_factory=Tally)
    """All that Numba allocated. Its bytes are the most that one call held at once."""
    graph_nodes: int = 0

    @property
    def seconds_per_hit(self) -> float | None:
        """From a burst that was little disturbed."""
        return sorted(self.timings)[len(self.timings) // 3] if self.timings else None

    def holds(self, *kinds: str) -> list[Operand]:
        return [operand for operand in self.operands.values() if operand.kind in kinds]


@dataclass
class Inspection:
    """All that the bursts of one run found. It grows with the program's text, not with its time."""

    lines: dict[tuple[str, int], LineFacts] = field(default_factory=lambda: defaultdict(LineFacts))
    calls: dict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    """The large arrays that a function's own lines made, in the calls that were seen from start to end."""
    cycles: list[dict[Places, float]] = field(default_factory=list)
    """Lines that ran again and again together, and the weight of each in their time."""
    forks: dict[Places, int] = field(default_factory=lambda: defaultdict(int))
    """Where worker processes were started."""
    seconds: float = 0.0
    """What the bursts themselves took."""


@cache
def source_of(filename: str) -> Source:
    return Source("".join(linecache.getlines(filename)))


def user_frames(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        if user_path(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def place_of(frame: FrameType) -> Place:
    return Place(user_path(frame.f_code.co_filename) or "", frame.f_code.co_qualname, frame.f_lineno or 0)


def without_recursion(places: Places) -> Places:
    return (*dict.fromkeys(places[:-1]), *places[-1:])


def look_at(frame: FrameType, inspection: Inspection) -> None:
    """Note the operands of the frame's line."""
    path, _, line = place_of(frame)
    facts = inspection.lines[path, line]
    facts.looks += 1
    names = source_of(frame.f_code.co_filename).names_read(line)
    # An object may be half built, and that is no reason to stop the program.
    with contextlib.suppress(Exception), variables_of(frame) as variables:
        for name, whole in names.items():
            if (value := look_up(name, variables, frame.f_globals)) is not None:
                operand = operand_of(value, whole)
                facts.operands[name] = facts.operands[name].then(operand) if name in facts.operands else operand
                if operand.kind == "tensor" and f"{name}.backward" in names and not facts.graph_nodes:
                    facts.graph_nodes = graph_nodes(value)


class Burst:
    """Ends by itself, once it has cost `budget` seconds and `share` of its length, or lasted `longest`."""

    budget, share, longest = 0.0006, 0.0, 0.05

    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection
        self.cost = 0.0
        self.upkeep = 0.0
        """The seconds of beginning and ending it, which do not count against the budget."""
        self.active = False

    def begin(self, frames: list[FrameType]) -> None:
        self.active, start = True, thread_time()
        for frame in frames:
            self.attach(frame)
        self.upkeep = thread_time() - start
        self._began = self._mark = perf_counter()
        sys.settrace(self._trace)

    def end(self) -> None:
        if not self.active:
            return
        self.active, start = False, thread_time()
        if sys.gettrace() == self._trace:
            sys.settrace(None)
        for frame in user_frames(sys._getframe()):
            if frame.f_trace == self._trace:
                frame.f_trace_opcodes, frame.f_trace = False, None
        self.conclude()
        self.upkeep += thread_time() - start
        self.inspection.seconds += self.cost + self.upkeep

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        now = perf_counter()
        if not self.active:  # a generator that was suspended during the burst
            frame.f_trace_opcodes, frame.f_trace = False, None
            return None
        try:
            self.elapse(now - self._mark)
            if event != "call":
                self.step(frame, event)
            elif user_path(frame.f_code.co_filename):
                self.attach(frame)
                self.step(frame, event)
            elif frame.f_code.co_name in (IMPORTING, COMPILING):
                self.end()
            if self.cost > self.budget + self.share * (now - self._began) or now - self._began > self.longest:
                self.end()
        except BaseException:  # Ctrl-C, or another signal's handler
            self.end()
            raise
        tracer = frame.f_trace
        self._mark = perf_counter()
        self.cost += min(self._mark - now, _MOST_SECONDS_PER_EVENT)  # the rest was another process's turn
        return tracer

    def attach(self, frame: FrameType) -> None:
        frame.f_trace = self._trace

    def elapse(self, seconds: float) -> None:
        """The program has run for this long since the last event."""

    def step(self, frame: FrameType, event: str) -> None:
        """An event in a frame of the user's."""

    def conclude(self) -> None:
        """The burst is over."""


class TimingBurst(Burst):
    """Times lines. `represents` is the stretch of the run that this burst stands for, in seconds."""

    _LEAST_HITS = 4
    _LONG_SECONDS = 20e-6

    def __init__(self, inspection: Inspection, event_cost: float, represents: float) -> None:
        super().__init__(inspection)
        self._event_cost, self._represents = event_cost, represents
        self._off_processor = perf_counter() - thread_time()
        self._pauses: dict[Places, list[float]] = defaultdict(list)
        self._callers: dict[int, Places] = {}
        self._hits: dict[Places, int] = defaultdict(int)
        self._seconds: dict[Places, float] = defaultdict(float)
        self._current: Places = ()

    def attach(self, frame: FrameType) -> None:
        super().attach(frame)
        self._callers[id(frame)] = tuple(map(place_of, user_frames(frame.f_back)))

    def elapse(self, seconds: float) -> None:
        self._seconds[self._current] += seconds - self._event_cost
        if seconds > self._LONG_SECONDS:  # the thread's clock is too dear to read at every event
            before, self._off_processor = self._off_processor, perf_counter() - thread_time()
            if self._off_processor - before > self._LONG_SECONDS:
                self._pauses[self._current].append(min(self._off_processor - before, seconds))

    def step(self, frame: FrameType, event: str) -> None:
        if event == "line":
            self._current = (*self._callers[id(frame)], place_of(frame))
            self._hits[self._current] += 1
        elif event == "return":
            self._current = self._callers[id(frame)]

    def _own_seconds(self, places: Places) -> float:
        hits, pauses = self._hits[places], self._pauses[places]
        # A line that blocks does so nearly every time. Rarer pauses were for the sampler, or another process.
        seconds = self._seconds[places] - (sum(pauses) if len(pauses) < 0.9 * hits else 0.0)
        # Tracing a jump back costs several times as much as counting does, and more in a longer loop.
        if _COUNTING_LOOP.match(linecache.getline(places[-1].path, places[-1].line)):
            seconds = min(seconds, _COUNTING_SECONDS * hits)
        return max(seconds, 1e-8 * hits)

    def conclude(self) -> None:
        hits: dict[Places, int] = defaultdict(int)
        seconds: dict[Places, float] = defaultdict(float)
        for places, count in self._hits.items():
            self.inspection.lines[places[-1].path, places[-1].line].hits += count
            hits[without_recursion(places)] += count
            seconds[without_recursion(places)] += self._own_seconds(places)
        unfinished = without_recursion(self._current)
        for places in (places for places in hits if places != unfinished or hits[places] > 1):
            facts = self.inspection.lines[places[-1].path, places[-1].line]
            facts.timings.append(seconds[places] / hits[places])
        if max(hits.values(), default=0) < self._LEAST_HITS:
            return
        # A burst ends partway round a loop, which leaves some of its lines one hit short.
        scale = self._represents / sum(seconds.values())
        cycle = {places: scale * seconds[places] for places in hits if hits[places] >= self._LEAST_HITS - 1}
        cycles = self.inspection.cycles
        for other in [other for other in cycles if other.keys() & cycle.keys()]:
            cycles.remove(other)
            cycle = {places: cycle.get(places, 0) + other.get(places, 0) for places in {**other, **cycle}}
        cycles.append(cycle)


class _Calibration(Burst):
    def __init__(self) -> None:
        super().__init__(Inspection())
        self.gaps: list[float] = []

    def elapse(self, seconds: float) -> None:
        self.gaps.append(seconds)


def event_cost() -> float:
    """How long a line that does nothing seems to take when it is traced."""
    calibration = _Calibration()
    calibration.begin([sys._getframe()])
    for _ in range(200):
        pass
    calibration.end()
    return statistics.median(calibration.gaps or [0.0])


class MemoryBurst(Burst):
    """Looks at operands and counts arrays. A snapshot would miss a temporary, so it reads each instruction's peak."""

    # Bursts tend to begin just after the slowest line, and have to last until it comes round again.
    budget, share, longest = 0.001, 0.1, 1.0
    _LOOK_EVERY = 0.1
    """Seconds. One look in a long burst would not show that an array grows."""

    def __init__(self, inspection: Inspection, may_trace_memory: bool) -> None:
        super().__init__(inspection)
        self._may_trace = may_trace_memory and not tracemalloc.is_tracing()
        self._tracing = False
        self._next_look: dict[Place, float] = {}
        self._calls: dict[int, Tally] = {}
        self._call: Tally | None = None
        self._facts = LineFacts()
        self._held = 0
        self._numba: Any = None
        self._allocated = 0

    def attach(self, frame: FrameType) -> None:
        super().attach(frame)
        # Python 3.13.0 forgets to send the events to code that had them in an earlier burst, unless they are toggled.
        frame.f_trace_opcodes = False
        frame.f_trace_opcodes = True

    def elapse(self, seconds: float) -> None:
        if not self._tracing:
            return
        grown = tracemalloc.get_traced_memory()[1] - self._held
        if self._numba:
            self._facts.kernel.bytes = max(self._facts.kernel.bytes, grown)
        elif grown >= LARGE_BYTES:
            for tally in filter(None, (self._facts.arrays, self._call)):
                tally.count += 1
                tally.bytes += grown
        self._reset()

    def step(self, frame: FrameType, event: str) -> None:
        if event == "call":
            self._calls[id(frame)] = Tally()
        elif event == "line":
            self._enter(frame)
            self._facts.hits += 1
            self._facts.arrays.runs += 1
        elif event == "return":
            if call := self._calls.pop(id(frame), None):
                total = self.inspection.calls[place_of(frame)[:2]]
                total.runs, total.count, total.bytes = (
                    total.runs + 1,
                    total.count + call.count,
                    total.bytes + call.bytes,
                )
            for caller in user_frames(frame.f_back)[-1:]:
                self._enter(caller)
        if self._tracing:
            self._reset()

    def _reset(self) -> None:
        tracemalloc.reset_peak()
        self._held = tracemalloc.get_traced_memory()[0]

    def _enter(self, frame: FrameType) -> None:
        self._leave_kernel()
        place = place_of(frame)
        if (now := perf_counter()) >= self._next_look.get(place, now):
            self._next_look[place] = now + self._LOOK_EVERY
            self._trace_memory(False)
            look_at(frame, self.inspection)
        self._facts = facts = self.inspection.lines[place.path, place.line]
        self._call = self._calls.get(id(frame))
        numba = sys.modules.get("numba.core.runtime._nrt_python")
        if facts.holds("kernel") and numba and not numba.memsys_stats_enabled():
            numba.memsys_enable_stats()
            self._numba, self._allocated = numba, numba.memsys_get_stats_alloc()
        # Tracing makes each allocation several times as dear, so it is kept from lines that may make millions.
        if facts.holds("kernel"):
            self._trace_memory((facts.seconds_per_hit or 1) < _QUICK_KERNEL_SECONDS)
        else:
            self._trace_memory(bool(facts.holds("array")))

    def _leave_kernel(self) -> None:
        if self._numba:
            if allocated := self._numba.memsys_get_stats_alloc() - self._allocated:
                # Numba counts a wrapper for each array that is passed in.
                arguments = sum(kernel.size for kernel in self._facts.holds("kernel"))
                self._facts.kernel.runs += 1
                self._facts.kernel.count += max(allocated - arguments, 0)
            self._numba.memsys_disable_stats()
            self._numba = None

    def _trace_memory(self, wanted: bool) -> None:
        if self._may_trace and wanted != self._tracing:
            self._tracing = wanted
            tracemalloc.start() if wanted else tracemalloc.stop()

    def conclude(self) -> None:
        self._leave_kernel()
        self._trace_memory(False)
