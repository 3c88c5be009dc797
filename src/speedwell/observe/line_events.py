"""From Python 3.12 on, gives the sampler a chance to run at the end of each slow line.

A thread hands over the GIL only at calls and at the ends of loops, so the time of `a ** b` would land on some later
line. A `sys.monitoring` callback is such a call. It switches itself off on lines that come too fast to afford it.
"""

import sys
from time import perf_counter
from types import CodeType
from typing import Any

from speedwell.observe.program import user_path

_TOOL = 4  # the numbers below are set aside for debuggers, coverage and cProfile
_HITS_BETWEEN_CHECKS = 200
_LEAST_SECONDS_PER_EVENT = 20e-6


class LineEvents:
    def __init__(self) -> None:
        self.latest: dict[int, int] = {}
        """The line that each code object last began, by `id`."""
        self._monitoring: Any = None
        self._events = 0
        self._windows: dict[tuple[int, int], list[Any]] = {}

    def start(self) -> None:
        if (monitoring := getattr(sys, "monitoring", None)) is None or monitoring.get_tool(_TOOL):
            return
        self._monitoring = monitoring
        monitoring.use_tool_id(_TOOL, "speedwell")
        monitoring.register_callback(_TOOL, monitoring.events.PY_START, self._on_start)
        monitoring.register_callback(_TOOL, monitoring.events.LINE, self.on_line)
        monitoring.register_callback(_TOOL, monitoring.events.PY_RETURN, self._on_return)
        monitoring.set_events(_TOOL, monitoring.events.PY_START)

    def stop(self) -> None:
        if self._monitoring:
            self._monitoring.set_events(_TOOL, 0)

    def _on_start(self, code: CodeType, _: int) -> object:
        if user_path(code.co_filename):
            events = self._monitoring.events
            self._monitoring.set_local_events(_TOOL, code, events.LINE | events.PY_RETURN)
        return self._monitoring.DISABLE

    def on_line(self, code: CodeType, line: int) -> object:
        verdict, key = self._verdict(code, line), id(code)
        # Last, so that a sample which is taken in here still finds the line before.
        self.latest[key] = 0 if verdict else line
        return verdict

    def _on_return(self, code: CodeType, offset: int, _: object) -> object:
        return self._verdict(code, -offset)

    def _verdict(self, code: CodeType, place: int) -> object:
        self._events += 1
        if (window := self._windows.get((id(code), place))) is None:
            window = self._windows[id(code), place] = [0, self._events, perf_counter()]
        window[0] += 1
        if window[0] < _HITS_BETWEEN_CHECKS:
            return None
        self._windows.pop((id(code), place), None)
        too_fast = perf_counter() - window[2] < _LEAST_SECONDS_PER_EVENT * (self._events - window[1])
        return self._monitoring.DISABLE if too_fast else None
