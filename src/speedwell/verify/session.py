"""Runs one program many times, each time from the files that it first found, and leaves what its first run wrote."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from speedwell.errors import UserError
from speedwell.observe.child import Tool
from speedwell.observe.disk import FileState, first_states, put_back, set_aside, undo_unfinished, written_since
from speedwell.observe.effects import EffectWatcher
from speedwell.observe.interrupts import uninterrupted
from speedwell.observe.journal import Journal
from speedwell.observe.launch import Launcher, Run
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import Program
from speedwell.verify.output import Output


class Session:
    def __init__(self, launcher: Launcher, program: Program) -> None:
        self.launcher, self.program = launcher, program
        self.runs = 0
        self._left: dict[str, FileState] | None = None
        self._unseen: dict[str, FileState] = {}
        """Files that changed during the first run without Python opening them: a C library's, or a subprocess's.
        They may equally be another program's, so they are compared but never put back."""

    def run(
        self,
        overlay: Overlay,
        tools: Sequence[Tool] = (),
        budget: float | None = None,
        timeout: float | None = None,
        watch: Callable[[Journal, Path], None] | None = None,
    ) -> tuple[Run, Output]:
        launcher, scratch = self.launcher, str(self.launcher.scratch)
        with uninterrupted():
            if self.runs:
                launcher.if_killed(partial(put_back, [*launcher.journals, launcher.next_journal], self._left or {}))
                self._put_back({})
            else:
                launcher.if_killed(partial(undo_unfinished, launcher.next_journal, False, scratch))
            self.runs += 1
            started, tools = time.time(), [EffectWatcher(self.program.folder), *tools]
            run = launcher.run(self.program, tools, overlay, budget, timeout, watch)
            before = first_states(launcher.journals[-1:])
            if self.runs == 1 and run.interrupted:
                had_its_say = not run.stopped and (run.status >= 0 or run.status == -signal.SIGINT)
                _tell_of(undo_unfinished(launcher.journals[-1], had_its_say, scratch))
            after = {path: FileState.keep(path, scratch) for path in before}
            if self.runs == 1:
                # A run that was cut short may have been halfway through a checkpoint, so it leaves nothing.
                self._left = {} if run.stopped or run.timed_out else dict(after)
                launcher.if_killed(partial(put_back, list(launcher.journals), self._left))
                written = set(written_since(self.program.folder, started)) - set(before)
                self._unseen = {path: FileState.keep(path, scratch) for path in written}
            elif run.interrupted:
                _tell_of(set_aside(self._unseen.values()))
        after |= {path: FileState.keep(path, scratch) for path in self._unseen if os.path.isfile(path)}
        files = {
            os.path.relpath(path, self.program.folder): Path(state.copy) if state.copy else None
            for path, state in after.items()
            if not os.path.islink(path) and (state.copy or (before[path].copy and not state.exists))
        }
        return run, Output(run.status, run.stdout, run.stderr, files)

    @property
    def needs_last_run(self) -> bool:
        """Whether only running the original once more would leave its own output on disk."""
        return self.runs > 1 and any(os.path.isfile(path) and not s.is_current for path, s in self._unseen.items())

    def settle(self) -> None:
        """Make the disk as one plain run of the original would have left it."""
        with uninterrupted():
            if self._left is None:
                return  # the first run's own ending was never seen, and the launcher deals with that
            self._put_back(self._left)
            self.launcher.if_killed(None)

    def _put_back(self, overrides: dict[str, FileState]) -> None:
        try:
            put_back(self.launcher.journals, overrides)
        except OSError as error:
            raise UserError(
                f"cannot put back {error.filename}, which the program changed: {error.strerror}. "
                f"The copies of its files are in {self.launcher.scratch}"
            ) from None


def _tell_of(folder: str | None) -> None:
    if folder:
        with contextlib.suppress(OSError):  # the terminal may be gone
            print(f"The run was cut short. The other version of each file it changed is in {folder}", file=sys.stderr)


class Audience(Protocol):
    def stage(self, text: str) -> None:
        """A new stage has begun."""

    def detail(self, text: str) -> None:
        """What is going on within the stage, at this moment."""

    def consent(self, hazards: Sequence[str]) -> None:
        """Returns only if a program that did these things may run again."""
