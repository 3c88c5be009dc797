"""Runs one program many times, each time from the files that it first found, and leaves what its first run wrote."""

import filecmp
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from speedwell.errors import UserError
from speedwell.observe.child import Tool
from speedwell.observe.disk import FileState, first_states, put_back, written_since
from speedwell.observe.effects import EffectWatcher
from speedwell.observe.journal import Journal
from speedwell.observe.launch import Launcher, Run
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import Program
from speedwell.patch.edits import uninterrupted
from speedwell.verify.output import Output


class Session:
    def __init__(self, launcher: Launcher, program: Program) -> None:
        self.launcher, self.program = launcher, program
        self.runs = 0
        self._left: dict[str, FileState] = {}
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
        launcher = self.launcher
        if self.runs:
            launcher.if_killed(partial(put_back, [*launcher.journals, launcher.next_journal], self._left))
            self._put_back({})
        self.runs += 1
        started = time.time()
        run = launcher.run(self.program, [EffectWatcher(self.program.folder), *tools], overlay, budget, timeout, watch)
        before = first_states(launcher.journals[-1:])
        after = {path: FileState.keep(path, str(launcher.scratch)) for path in before}
        # A run that was cut short may have been halfway through a checkpoint, so it leaves nothing.
        if self.runs == 1 and not (run.stopped or run.timed_out):
            self._left = dict(after)
        if self.runs == 1:
            written = set(written_since(self.program.folder, started)) - set(before)
            self._unseen = {path: FileState.keep(path, str(launcher.scratch)) for path in written}
        after |= {path: FileState.keep(path, str(launcher.scratch)) for path in self._unseen if os.path.isfile(path)}
        files = {
            os.path.relpath(path, self.program.folder): Path(state.copy) if state.copy else None
            for path, state in after.items()
            if not os.path.islink(path) and (state.copy or (before[path].copy and not state.exists))
        }
        return run, Output(run.status, run.stdout, run.stderr, files)

    @property
    def needs_last_run(self) -> bool:
        """Whether only running the original once more would leave its own output on disk."""
        kept = ((path, state.copy) for path, state in self._unseen.items() if os.path.isfile(path))
        return self.runs > 1 and any(copy and not filecmp.cmp(path, copy, shallow=False) for path, copy in kept)

    def settle(self) -> None:
        """Make the disk as one plain run of the original would have left it."""
        with uninterrupted():
            self._put_back(self._left)
            self.launcher.if_killed(None)

    def _put_back(self, overrides: dict[str, FileState]) -> None:
        try:
            put_back(self.launcher.journals, overrides)
        except OSError as error:
            raise UserError(f"cannot put back {error.filename}, which the program changed: {error.strerror}") from None
