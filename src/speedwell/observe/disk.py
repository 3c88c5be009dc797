"""Keeps what is at a path, and puts it back."""

import contextlib
import filecmp
import itertools
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from speedwell.observe.journal import Journal

CACHE_FOLDERS = frozenset({"__pycache__", ".cache", ".pytest_cache", ".hypothesis", "Caches", "site-packages"})
_MOST_FOLDERS = 500
_MOST_FILES = 1000


@dataclass(frozen=True)
class FileState:
    """What was at a path: nothing, a folder, or a file of which `copy` is a copy."""

    path: str
    exists: bool
    copy: str | None = None

    @staticmethod
    def keep(path: str, folder: str) -> "FileState":
        if not (os.path.isfile(path) or os.path.islink(path)):
            return FileState(path, os.path.isdir(path))
        copy = os.path.join(folder, os.urandom(8).hex())
        shutil.copy2(path, copy, follow_symlinks=False)
        return FileState(path, True, copy)


def states_beside(journal: Journal) -> Journal:
    """A run's file states are kept apart, so that they can be read without importing what its other events need."""
    return Journal(f"{journal.path}-files")


def first_states(journals: Iterable[Journal]) -> dict[str, FileState]:
    """Each path that these runs changed, as it was before the first of them did."""
    states = [state for journal in journals for state in states_beside(journal).read()]
    return {state.path: state for state in reversed(states)}


def put_back(journals: Iterable[Journal], overrides: Mapping[str, FileState]) -> None:
    """Undo what these runs did to the disk, except that the paths in `overrides` get those states."""
    states = sorted({**first_states(journals), **overrides}.values(), key=lambda state: state.path)
    for state in states:
        if state.copy:
            _replace(state.path, state.copy)
        elif state.exists:
            os.makedirs(state.path, exist_ok=True)
    for state in reversed(states):
        if not state.exists and os.path.isdir(state.path) and not os.path.islink(state.path):
            with contextlib.suppress(OSError):  # something else has put files there
                os.rmdir(state.path)
        elif not state.exists and os.path.lexists(state.path):
            os.remove(state.path)


def written_since(folder: str, moment: float) -> Iterator[str]:
    """The data files under `folder` that anything at all has written since then, as far as a quick look finds."""
    for parent, folders, files in itertools.islice(os.walk(os.path.realpath(folder)), _MOST_FOLDERS):
        is_environment = "pyvenv.cfg" in files
        folders[:] = [name for name in folders if not (is_environment or name[0] == "." or name in CACHE_FOLDERS)]
        for name in files[:_MOST_FILES]:
            with contextlib.suppress(OSError):
                status = os.lstat(path := os.path.join(parent, name))
                if status.st_mtime >= moment and stat.S_ISREG(status.st_mode) and not _is_not_data(name, status):
                    yield path


def _is_not_data(name: str, status: os.stat_result) -> bool:
    """Source that is being edited, or the file that speedwell's own output goes to."""
    return name.startswith(".") or name.endswith(".py") or any(os.path.samestat(status, os.fstat(n)) for n in (1, 2))


def _replace(path: str, copy: str) -> None:
    filecmp.clear_cache()
    if not (os.path.isfile(path) and os.path.isfile(copy) and filecmp.cmp(path, copy, shallow=False)):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        staged = Path(f"{path}.{os.urandom(4).hex()}.tmp")
        try:
            shutil.copy2(copy, staged, follow_symlinks=False)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)
