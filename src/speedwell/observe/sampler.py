"""A wall-clock sampler: where each thread is, about once a millisecond, weighted by the time that has passed."""

import dis
import os
import sys
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from inspect import CO_GENERATOR
from types import CodeType, FrameType
from typing import Literal

from speedwell.observe.child import Tool
from speedwell.observe.journal import Journal
from speedwell.observe.line_events import LineEvents
from speedwell.observe.program import user_path

Activity = Literal["running", "starting", "waiting"]

_WAITING_MODULES = ("threading", "queue", "selectors", "multiprocessing", "concurrent", "subprocess")
IMPORTING, COMPILING = "_find_and_load", "_compile_for_args"
_AT_ONCE = 2e-6
_REST_PER_COST = 10
"""A sample of a very deep recursion takes long, and must still leave the program most of the time."""
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_TRACERS = (os.path.join(_PACKAGE, "profiling", ""), LineEvents.on_line.__code__.co_filename)


@dataclass(frozen=True)
class StackFrame:
    """The expression that a function of the user's was evaluating."""

    path: str
    function: str
    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class Stack:
    frames: tuple[StackFrame, ...]
    """The user's frames, outermost first."""
    library: str
    """The library function that the last frame had called, if it is written in Python: `numpy._core.numeric.roll`."""
    innermost: str
    """The library function at the very end of the stack. While starting, `IMPORTING` or `COMPILING`."""
    activity: Activity
    """Starting is importing a library, or Numba compiling or loading a kernel."""
    thread: str
    seconds: float


@dataclass(frozen=True)
class Profile:
    stacks: tuple[Stack, ...]
    modules: dict[str, str]
    """The name under which each of the user's files was loaded."""
    packages: frozenset[str]
    """The top-level packages that the program had imported by its end."""

    def seconds(self, activity: Activity) -> float:
        return sum(stack.seconds for stack in self.stacks if stack.activity == activity)


class Sampler(Tool):
    """Writes a `Profile` to the journal. Its memory grows with the number of distinct stacks, not with time."""

    def __init__(self, interval: float = 0.001, split_lines: bool = False, longest: float = 0.0) -> None:
        """With `split_lines`, some frames are only a line, with no columns, but it is the right one.

        Each sample takes the GIL from the program, so the interval grows to `longest` as samples add up.
        """
        self.interval, self.split_lines, self.longest = interval, split_lines, max(interval, longest)

    def start(self, journal: Journal) -> None:
        self._seconds: dict[tuple[tuple[tuple[int, int], ...], str, str, Activity, bool], float] = defaultdict(float)
        self._codes: dict[int, tuple[CodeType, str | None]] = {}
        self._modules: dict[str, str] = {}
        self._done, self._unplaced = False, 0.0
        self._lines = LineEvents()
        if self.split_lines:
            self._lines.start()
        # The sampler must ask for the GIL, and would otherwise wait 5 ms for it.
        self._switch_interval = self._switch_interval_set = sys.getswitchinterval()
        self._switch_after(self.interval)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._switch_after(self._switch_interval))
        self._thread = threading.Thread(target=self._sample, args=(threading.get_ident(),), daemon=True)
        self._thread.start()

    def _sample(self, main: int) -> None:
        """A request for the GIL starts over whenever it is let go of for a moment, as many NumPy calls do. If it were
        patient, every sample of a loop with one such call would be taken in that call.
        """
        before = start = time.perf_counter()
        others_work, cost = False, 0.0
        while not self._done:
            # The program's own threads would take turns at this pace too, and be slowed by it.
            self._switch_after(self.interval if others_work else _AT_ONCE)
            time.sleep(max(min(self.longest, self.interval + (before - start) / 50), _REST_PER_COST * cost))
            self._switch_after(self.interval)
            now, others_work, worked = time.perf_counter(), False, time.thread_time()
            for thread, frame in sys._current_frames().items():
                self._record(frame, thread == main, now - before)
                others_work |= thread not in (main, threading.get_ident()) and not _waits(_name(frame))
            del frame  # or it would keep the program's arrays alive
            before, cost = now, time.thread_time() - worked

    def _switch_after(self, seconds: float) -> None:
        """Unless the program has set an interval of its own."""
        if sys.getswitchinterval() == self._switch_interval_set:
            sys.setswitchinterval(seconds)
            self._switch_interval_set = sys.getswitchinterval()

    def _record(self, innermost: FrameType, on_main: bool, seconds: float) -> None:
        frames: list[tuple[int, int]] = []
        called = None
        starter = ""
        between_lines = False
        frame: FrameType | None = innermost
        while frame:
            code = frame.f_code
            if id(code) not in self._codes:
                self._codes[id(code)] = code, (path := user_path(code.co_filename))
                if path:
                    self._modules.setdefault(path, str(frame.f_globals.get("__name__")))
            if self._codes[id(code)][1]:
                ended = between_lines and not (frames or called) and self._lines.latest.get(id(code))
                frames.append((id(code), -1 - ended if ended else max(frame.f_lasti, 0)))
            elif not frames and code.co_filename.startswith(_TRACERS):
                called, innermost = None, frame.f_back or frame
                between_lines = code.co_name in ("on_line", "_trace")
            elif not frames:
                called = frame
                if code.co_name in (IMPORTING, COMPILING):
                    starter = code.co_name
            frame = frame.f_back
        if code.co_flags & CO_GENERATOR:
            # The program got a turn in the middle of the walk, and a generator that has yielded has no caller.
            self._unplaced += seconds
        elif frames or (on_main and starter):
            library, last = (_name(called), _name(innermost)) if called and not starter else ("", starter)
            activity: Activity = "starting" if starter else "waiting" if _waits(last) else "running"
            # Each place once, or recursion would make a new stack of nearly every sample.
            callers = reversed(dict.fromkeys(reversed(frames[1:])))
            self._seconds[(*frames[:1], *callers), library, last, activity, on_main] += seconds + self._unplaced
            self._unplaced = 0.0

    def finish(self, journal: Journal) -> None:
        self._done = True
        self._thread.join()
        self._lines.stop()
        sys.setswitchinterval(self._switch_interval)
        located = cache(self._locate)
        stacks = tuple(
            Stack(
                tuple(located(*frame) for frame in reversed(frames)),
                library,
                last,
                activity,
                "main" if on_main else "other",
                seconds,
            )
            for (frames, library, last, activity, on_main), seconds in self._seconds.items()
        )
        for name, module in list(sys.modules.items()):
            filename = vars(module).get("__file__") if hasattr(module, "__dict__") else None
            if isinstance(filename, str) and name != "__mp_main__" and (path := user_path(filename)):
                self._modules.setdefault(path, name)
        journal.write(Profile(stacks, self._modules, frozenset(name.partition(".")[0] for name in sys.modules)))

    def _locate(self, code_id: int, offset: int) -> StackFrame:
        """An offset of `-1 - line` stands for a whole line."""
        code, path = self._codes[code_id]
        if offset < 0:
            return StackFrame(path or "", code.co_qualname, -1 - offset, 0, -1 - offset, 0)
        # A loop's jump back may have no position. It takes that of the first branch to it, which skips a last `if`.
        if not list(code.co_positions())[offset // 2][0]:
            jumps = (each for each in dis.get_instructions(code) if each.opcode in dis.hasjrel)
            offset = min([offset, *(each.offset for each in jumps if each.argval == _with_prefix(code, offset))])
        for line, end_line, column, end_column in reversed(list(code.co_positions())[: offset // 2 + 1]):
            if line:
                return StackFrame(path or "", code.co_qualname, line, column or 0, end_line or line, end_column or 0)
        return StackFrame(path or "", code.co_qualname, code.co_firstlineno, 0, code.co_firstlineno, 0)


def _with_prefix(code: CodeType, offset: int) -> int:
    """Where a jump to this instruction lands."""
    while offset and code.co_code[offset - 2] == dis.EXTENDED_ARG:
        offset -= 2
    return offset


def _waits(function: str) -> bool:
    return function.partition(".")[0] in _WAITING_MODULES


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
