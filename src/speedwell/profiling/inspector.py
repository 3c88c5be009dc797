"""The tools that ride along with the sampler: one starts bursts of tracing, and one names what each sample called."""

import _thread
import ast
import contextlib
import os
import random
import signal
import sys
import threading
from dataclasses import dataclass
from time import perf_counter
from types import FrameType

from speedwell.observe.child import Tool
from speedwell.observe.journal import Journal
from speedwell.observe.program import user_path
from speedwell.observe.sampler import COMPILING, IMPORTING, Profile, StackFrame
from speedwell.profiling.bursts import (
    Burst,
    Inspection,
    MemoryBurst,
    Place,
    TimingBurst,
    event_cost,
    look_at,
    place_of,
    source_of,
    user_frames,
)
from speedwell.profiling.operands import kind_of, library_name, look_up
from speedwell.profiling.source import dotted

# It is only simulated, so it interrupts no system call.
_SIGNAL = getattr(signal, "SIGURG", signal.SIGABRT)
_EAGER_BURSTS, _EAGER_REST, _REST = 9, 0.02, 0.1
_USUAL_COST = 0.001
_DEEPEST = 300
"""Beginning a burst takes time with the square of the depth, so a deeper recursion gets none."""
MATRIX_PRODUCT = "the @ operator"


class Inspector(Tool):
    """Writes an `Inspection` to the journal."""

    def start(self, journal: Journal) -> None:
        self._inspection = Inspection()
        self._burst = Burst(self._inspection)
        self._bursts, self._eager_until = 0, _EAGER_BURSTS
        self._timed_at = perf_counter()
        self._event_cost = 0.0 if sys.gettrace() else event_cost()
        self._beginning = False
        self._done = threading.Event()
        signal.signal(_SIGNAL, self._begin)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._note_fork)
        threading.Thread(target=self._ring, daemon=True).start()

    def _ring(self) -> None:
        jitter = random.Random(0)  # so as not to fall in step with the program
        while not self._done.wait(self._rest() * jitter.uniform(0.5, 1.5)):
            if not self._burst.active and signal.getsignal(_SIGNAL) == self._begin:
                _thread.interrupt_main(_SIGNAL)

    def _rest(self) -> float:
        """Deep stacks make a burst dear, so they get fewer."""
        rest = _EAGER_REST if self._bursts < self._eager_until else _REST
        return rest * min(max(1, (self._burst.cost + self._burst.upkeep) / _USUAL_COST), 4)

    def _begin(self, _: int, frame: FrameType | None) -> None:
        with contextlib.suppress(ValueError):
            sys._getframe(_DEEPEST)
            return
        frames = user_frames(frame)
        if self._beginning or self._burst.active or sys.gettrace() or not frames or _is_starting(frame, frames[-1]):
            return
        self._beginning, now = True, perf_counter()
        try:
            path, _name, line = place_of(frames[-1])
            if not self._inspection.lines[path, line].looks:  # the program has moved on to something new
                self._eager_until = self._bursts + _EAGER_BURSTS
            for outer in {place_of(outer): outer for outer in frames[-8:]}.values():
                look_at(outer, self._inspection)
            self._bursts += 1
            if self._bursts % 3 == 2:
                self._burst = MemoryBurst(self._inspection, may_trace_memory=not _others_are_working())
            else:
                self._burst = TimingBurst(self._inspection, self._event_cost, min(now - self._timed_at, 2 * _REST))
                self._timed_at = now
            self._inspection.seconds += perf_counter() - now
            self._burst.begin(frames)
        finally:
            self._beginning = False

    def _note_fork(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._burst.end()
        caller = sys._getframe().f_back
        if caller and str(caller.f_globals.get("__name__")).startswith("multiprocessing."):
            self._inspection.forks[tuple(map(place_of, user_frames(caller)))] += 1

    def finish(self, journal: Journal) -> None:
        self._done.set()
        self._burst.end()
        journal.write(self._inspection)


def _is_starting(frame: FrameType | None, user: FrameType) -> bool:
    while frame and frame is not user:
        if frame.f_code.co_name in (IMPORTING, COMPILING):
            return True
        frame = frame.f_back
    return False


def _others_are_working() -> bool:
    """Stopping tracemalloc can crash a thread that is allocating without the GIL."""
    return any(user_frames(frame) for thread, frame in sys._current_frames().items() if thread != threading.get_ident())


@dataclass(frozen=True)
class Callees:
    """What sampled calls went to: a library function by name, `.method`, or the user's own Numba kernel."""

    of: dict[StackFrame, str | Place]


class CalleeNamer(Tool):
    """Native code has no frames, so its name comes from the source. List it before the sampler, to finish after it."""

    def finish(self, journal: Journal) -> None:
        for profile in [event for event in journal.read() if isinstance(event, Profile)]:
            frames = {frame for stack in profile.stacks for frame in stack.frames[-1:]}
            journal.write(Callees({frame: _callee(frame, profile) for frame in frames}))


def _callee(frame: StackFrame, profile: Profile) -> str | Place:
    namespace = getattr(sys.modules.get(profile.modules.get(frame.path, "")), "__dict__", {})
    filename = namespace.get("__file__") or frame.path
    source = source_of(filename if user_path(filename) == frame.path else frame.path)
    node = source.operation_at(frame)
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.MatMult):
        return MATRIX_PRODUCT
    if not isinstance(node, ast.Call):
        return ""
    if (name := dotted(node.func)) and not source.is_local(name.partition(".")[0], frame.line):
        if kind_of(kernel := look_up(name, namespace)) == "kernel":
            code = kernel.py_func.__code__
            if path := user_path(code.co_filename):
                return Place(path, code.co_qualname, code.co_firstlineno)
        if found := library_name(name, namespace):
            return found
    return f".{node.func.attr}" if isinstance(node.func, ast.Attribute) else ""
