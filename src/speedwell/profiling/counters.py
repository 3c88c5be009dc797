"""The exact modes: hits of each line from line_profiler, and calls of each function from cProfile."""

import cProfile
import marshal
import pstats
import sys
import threading
import time
import tokenize
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType
from typing import Any

from speedwell.observe.child import Tool
from speedwell.observe.journal import Journal
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import user_path
from speedwell.profiling.bursts import Place


@dataclass(frozen=True)
class LineCounts:
    hits: dict[Place, int]
    seconds: dict[Place, float]
    """With all that the line called."""
    hit_cost: float
    """What counting one hit adds to the lines further up the stack."""


@dataclass(frozen=True)
class CallCounts:
    calls: dict[Place, int]
    """Of the user's functions, each at its first line."""
    pstats: bytes


@dataclass(frozen=True)
class CountedOverlay(Overlay):
    """Registers each of the user's files as it is loaded. Decorating functions would hide them from Numba."""

    profilers: list[Any] = field(default_factory=list)
    """Filled in by the counter in its own process, and so empty in a spawned worker."""
    names: dict[tuple[str, int, str], str] = field(default_factory=dict)

    def text_for(self, path: str) -> str | None:
        if not self.profilers:
            return None
        with tokenize.open(path) as file:
            return file.read()

    def code_for(self, filename: str) -> CodeType | None:
        code = super().code_for(filename)
        return code and self._registered(code)

    def _registered(self, code: CodeType) -> CodeType:
        constants = tuple(self._registered(item) if isinstance(item, CodeType) else item for item in code.co_consts)
        cells = tuple(CellType() for _ in code.co_freevars)
        function = FunctionType(code.replace(co_consts=constants), {"__name__": "counted"}, closure=cells)
        self.profilers[0].add_function(function)  # which pads the code, if another function has the same
        for name in (code.co_name, code.co_qualname):  # its versions differ in which they report
            self.names[code.co_filename, code.co_firstlineno, name] = code.co_qualname
        return function.__code__


class LineCounter(Tool):
    def __init__(self, overlay: CountedOverlay) -> None:
        self.overlay = overlay

    def start(self, journal: Journal) -> None:
        from line_profiler import LineProfiler

        self._costs = min((_hit_costs(LineProfiler()) for _ in range(5)), key=sum)
        self._profiler = LineProfiler()
        self.overlay.profilers.append(self._profiler)
        threading.setprofile(self._enter_thread)
        self._profiler.enable_by_count()

    def _enter_thread(self, *_: object) -> None:
        sys.setprofile(None)
        self._profiler.enable_by_count()

    def finish(self, journal: Journal) -> None:
        self._profiler.disable_by_count()
        statistics = self._profiler.get_stats()
        counts = LineCounts({}, {}, self._costs[1])
        for key, rows in statistics.timings.items():
            for line, hits, ticks in rows:
                place = Place(user_path(key[0]) or key[0], self.overlay.names.get(key, key[2]), line)
                counts.hits[place] = counts.hits.get(place, 0) + hits
                counts.seconds[place] = counts.seconds.get(place, 0) + max(
                    ticks * statistics.unit - hits * self._costs[0], 0
                )
        journal.write(counts)


def _hit_costs(profiler: Any) -> tuple[float, float]:
    """How long a line that does nothing seems to take, to itself and to the line that called its function."""

    def idle() -> None:
        for _ in range(300):
            pass

    counted = profiler(idle)
    start = time.perf_counter()
    counted()
    elapsed = time.perf_counter() - start
    statistics = profiler.get_stats()
    rows = [row for rows in statistics.timings.values() for row in rows]
    return min(ticks / hits for _, hits, ticks in rows) * statistics.unit, elapsed / sum(hits for _, hits, _ in rows)


class CallCounter(Tool):
    def start(self, journal: Journal) -> None:
        self._profilers: list[cProfile.Profile] = []
        if sys.version_info < (3, 12):  # from then on, one profiler sees every thread
            threading.setprofile(self._enter_thread)
        self._enter_thread()

    def _enter_thread(self, *_: object) -> None:
        self._profilers.append(profiler := cProfile.Profile())
        profiler.enable()

    def finish(self, journal: Journal) -> None:
        self._profilers[0].disable()
        calls: dict[Place, int] = {}
        for entry in (entry for profiler in self._profilers for entry in profiler.getstats()):
            if isinstance(code := entry.code, CodeType) and (path := user_path(code.co_filename)):
                place = Place(path, code.co_qualname, code.co_firstlineno)
                calls[place] = calls.get(place, 0) + entry.callcount
        journal.write(CallCounts(calls, marshal.dumps(vars(pstats.Stats(*self._profilers))["stats"])))
