"""Runs the program in child processes, and leaves neither a process nor a file behind."""

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from speedwell.observe.child import JOB_VARIABLE, Job, Stopped, Tool, cancellation_of
from speedwell.observe.interrupts import group_witness, kill_group, pass_on, uninterrupted
from speedwell.observe.journal import Journal
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import Program

Event = TypeVar("Event")

_HOME = str(Path(__file__).parents[2])
_POLL_SECONDS = 0.2
_TIDYING_SECONDS = 5
"""For a program to end by itself, when no one has said how long to wait."""

_IMPORT_CHILD = f"""\
import sys
sys.path.append({_HOME!r})
import speedwell.observe.child as child
sys.path.pop()
"""

# Found through PYTHONPATH by each interpreter that the program starts. It then gives way to the user's own.
_SITE_HOOK = f"""\
import os, sys
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
hook = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = hook
if sys.prefix == {sys.prefix!r}:
    exec({_IMPORT_CHILD + "child.enter_worker()"!r})
"""

# Its input ends when speedwell does, even by SIGKILL. The last line names the process group then running.
_REAPER = f"""\
import os, pickle, shutil, signal, sys, time
scratch, home = sys.argv[1:]
group = int(["0", *sys.stdin.read().split()][-1])
if group:
    send = getattr(os, "killpg", os.kill)
    try:
        send(group, signal.SIGINT)
        for _ in range(20 * {_TIDYING_SECONDS}):
            time.sleep(0.05)
            send(group, 0)
        send(group, 9)
    except OSError:
        pass
    time.sleep(0.2)
if os.path.exists(will := os.path.join(scratch, "will")):
    sys.path.append(home)
    with open(will, "rb") as file:
        pickle.load(file)()
shutil.rmtree(scratch, ignore_errors=True)
"""


@dataclass(frozen=True)
class Run:
    status: int
    stdout: str
    stderr: str
    seconds: float
    events: tuple[Any, ...]
    timed_out: bool = False
    interrupted: bool = False
    """Whether it was passed a Ctrl-C or a polite kill."""

    def all(self, kind: type[Event]) -> list[Event]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def stopped(self) -> bool:
        return bool(self.all(Stopped))


class _Ending(threading.Event):
    """Set when the child has ended."""

    def __init__(self, child: subprocess.Popen[bytes], start: float) -> None:
        super().__init__()
        self.seconds = 0.0

        def wait() -> None:
            child.wait()
            self.seconds = time.perf_counter() - start
            self.set()

        threading.Thread(target=wait, daemon=True).start()


class Launcher:
    """A context in which programs can be run many times, each time on the same standard input."""

    def __enter__(self) -> Self:
        self.scratch = Path(tempfile.mkdtemp(prefix="speedwell-")).resolve()
        """A private folder that is removed at the end."""
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REAPER, str(self.scratch), _HOME],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self.journals: list[Journal] = []
        """One for each run that was started."""
        return self

    def __exit__(self, *_: object) -> None:
        self._reaper.communicate()

    @property
    def next_journal(self) -> Journal:
        return Journal(str(self.scratch / f"run-{len(self.journals)}" / "journal"))

    def if_killed(self, action: Callable[[], object] | None) -> None:
        """Have `action` called should this process end first. It can import only speedwell and the standard library.

        If it fails, the scratch folder is kept: the only copy of a file may be there.
        """
        if action is None:
            (self.scratch / "will").unlink(missing_ok=True)
        else:
            (draft := self.scratch / "draft").write_bytes(pickle.dumps(action))
            draft.replace(self.scratch / "will")

    def run(
        self,
        program: Program,
        tools: Sequence[Tool] = (),
        overlay: Overlay | None = None,
        budget: float | None = None,
        timeout: float | None = None,
        watch: Callable[[Journal, Path], None] | None = None,
    ) -> Run:
        """Run once. `budget` stops the program and lets the tools finish; `timeout` ends the process.

        Ctrl-C or a polite kill goes to the program, and takes effect here once that has ended. A second one kills it.
        `watch` is called a few times a second, with the journal and the file of standard output so far.
        """
        journal, folder, command = self._prepare(program, tools, overlay, budget)
        recording = self.scratch / "stdin"
        first = not recording.exists()
        recording.touch()
        with (
            uninterrupted() as signals,
            recording.open("rb") as replay,
            (folder / "out").open("wb") as out,
            (folder / "err").open("wb") as err,
        ):
            start = time.perf_counter()
            child = subprocess.Popen(
                command,
                cwd=program.folder,
                # One hash seed for every run, so that sets come out in one order.
                env={"PYTHONHASHSEED": "1", **os.environ, JOB_VARIABLE: str(folder / "job"), "SPEEDWELL": ""},
                stdin=subprocess.PIPE if first else replay,
                stdout=out,
                stderr=err,
                bufsize=0,
                start_new_session=True,
            )
            look = partial(watch, journal, folder / "out") if watch else lambda: None
            seconds = self._wait(child, start, timeout, look, signals, Path(cancellation_of(journal)))
        stdout, stderr = ((folder / name).read_bytes().decode(errors="backslashreplace") for name in ("out", "err"))
        events = tuple(journal.read())
        return Run(child.returncode, stdout, stderr, seconds or timeout or 0, events, seconds is None, bool(signals))

    def attend(self, program: Program, tools: Sequence[Tool], overlay: Overlay | None = None) -> Run:
        """Run once, with this process's own streams. Ctrl-C and polite kills are the program's to handle."""
        assert self._reaper.stdin
        journal, folder, command = self._prepare(program, tools, overlay, None)
        shares_terminal = _is_in_foreground()
        with uninterrupted() as signals, group_witness() if shares_terminal else contextlib.nullcontext() as saw:
            start = time.perf_counter()
            child = subprocess.Popen(
                command,
                cwd=program.folder,
                env={**os.environ, JOB_VARIABLE: str(folder / "job")},
                start_new_session=not shares_terminal,
            )
            self._reaper.stdin.write(b"%d\n" % child.pid)
            ending = _Ending(child, start)
            while not ending.wait(_POLL_SECONDS):
                while signals:
                    number = signals.pop(0)
                    if not saw:
                        pass_on(child, number)
                    elif not saw(number):
                        child.send_signal(number)
            signals.clear()
            self._reaper.stdin.write(b"0\n")
        status = child.returncode if child.returncode >= 0 else 128 - child.returncode
        return Run(status, "", "", ending.seconds, tuple(journal.read()))

    def _prepare(
        self, program: Program, tools: Sequence[Tool], overlay: Overlay | None, budget: float | None
    ) -> tuple[Journal, Path, list[str]]:
        """A run's journal, its folder, and the command that starts it."""
        self.journals.append(journal := self.next_journal)
        folder = Path(journal.path).parent
        folder.mkdir()
        (folder / "job").write_bytes(pickle.dumps(Job(program, journal, overlay or Overlay(), tuple(tools), budget)))
        (folder / "sitecustomize.py").write_text(_SITE_HOOK, encoding="utf-8")
        return journal, folder, [sys.executable, "-P", "-c", f"{_IMPORT_CHILD}child.main({str(folder)!r})"]

    def _wait(
        self,
        child: subprocess.Popen[bytes],
        start: float,
        timeout: float | None,
        watch: Callable[[], None],
        signals: list[int],
        cancellation: Path,
    ) -> float | None:
        """The seconds that the child took, or None if it ran out of time."""
        assert self._reaper.stdin
        ending = _Ending(child, start)
        was_asked = False

        def ask_to_end(number: int) -> None:
            nonlocal was_asked
            was_asked = True
            with contextlib.suppress(OSError):
                cancellation.touch()
            pass_on(child, number)

        try:
            self._reaper.stdin.write(b"%d\n" % child.pid)
            if child.stdin:
                threading.Thread(target=self._pass_input, args=(child.stdin, ending), daemon=True).start()
            while not ending.wait(_POLL_SECONDS) and not signals:
                if timeout is not None and time.perf_counter() - start > timeout:
                    return None
                watch()
            if not ending.is_set():
                ask_to_end(signals[0])
                if not ending.wait(1):
                    with contextlib.suppress(OSError):
                        print("Waiting for the program to end. Another Ctrl-C kills it.", file=sys.stderr)
                while len(signals) < 2 and not ending.wait(_POLL_SECONDS):
                    pass
            return ending.seconds or time.perf_counter() - start
        finally:
            if not (was_asked or ending.is_set()):
                ask_to_end(signal.SIGINT)
            kill_group(child, _TIDYING_SECONDS if was_asked and len(signals) < 2 else 0)
            self._reaper.stdin.write(b"0\n")

    def _pass_input(self, pipe: IO[bytes], ended: threading.Event) -> None:
        """Pass standard input on as it comes, for it may never end, and record it for the later runs."""
        with contextlib.suppress(OSError), pipe, (self.scratch / "stdin").open("wb", buffering=0) as recording:
            while not ended.is_set():
                if os.name == "posix" and not select.select([0], [], [], 0.05)[0]:
                    continue
                # What comes after the program's end is not its input: it may be the answer to a question of ours.
                if ended.is_set() or not (data := os.read(0, 4096)):
                    return
                recording.write(data)
                pipe.write(data)


def _is_in_foreground() -> bool:
    if os.name != "posix":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
