"""Whether a call could be made once instead of many times, as far as replays can tell."""

import itertools
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from speedwell.observe.checkpoint import Checkpoint
from speedwell.verify.facts import Facts, difference
from speedwell.verify.outcome import Call, outcome_of

_REPLAYS = range(4, 21)
_SECONDS = 2.0
_LOOKING = ("os.listdir", "os.scandir", "os.walk", "os.fwalk", "os.getxattr", "os.listxattr")
_ACTING = ("os.", "shutil.", "socket.", "subprocess.", "sqlite3.", "builtins.input")
_UNSTEADY = frozenset({"urandom", "getrandom", "time", "time_ns", "perf_counter", "monotonic", "now", "today", "write"})
"""Built-in functions that read the clock or entropy, or write to an open file, with no audit event."""


def only_gives_one_result(call: Call, checkpoints: Sequence[Checkpoint]) -> bool:
    """Equal results alone prove little: two draws of a die agree one time in six."""
    first: Facts | None = None
    acts: list[str] = []
    deadline = time.perf_counter() + _SECONDS
    arrivals = itertools.cycle(checkpoints)
    for count in range(1, _REPLAYS.stop):
        checkpoint = next(arrivals)
        untouched = outcome_of(lambda _: {}, checkpoint, checkpoint.restore()).state
        outcome = outcome_of(_watched(call, acts) if count == 1 else call, checkpoint, checkpoint.restore())
        first = outcome.results if first is None else first
        if acts or outcome.error or difference(untouched, outcome.state) or difference(first, outcome.results):
            return False
        if count in _REPLAYS and time.perf_counter() > deadline:
            break
    return True


def _watched(call: Call, acts: list[str]) -> Call:
    """Notes in `acts` each use of the world that no checkpoint holds, other than reading a file."""
    is_running = False

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_running and (writes or (event.startswith(_ACTING) and event not in _LOOKING)):
            acts.append(event)

    def profile(_: object, event: str, callee: Any) -> None:
        if event == "c_call" and callee.__name__ in _UNSTEADY:
            acts.append(callee.__name__)

    def watched(values: dict[str, Any]) -> Any:
        nonlocal is_running
        is_running, earlier = True, sys.getprofile()
        sys.setprofile(profile)
        try:
            return call(values)
        finally:
            sys.setprofile(earlier)
            is_running = False

    sys.addaudithook(audit)
    return watched
