"""Keeps what is at a path, and puts it back."""

import contextlib
import filecmp
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speedwell.observe.journal import Journal

CACHE_FOLDERS = frozenset({"__pycache__", ".cache", ".pytest_cache", ".hypothesis", "Caches", "site-packages"})
_MOST_FOLDERS = 500
_MOST_FILES = 1000
_HAS_XATTRS = hasattr(os, "listxattr")


@dataclass(frozen=True)
class FileState:
    """What was at a path: nothing, a folder, or a file or symbolic link of which `copy` is a copy."""

    path: str
    status: os.stat_result | None = None
    copy: str | None = None

    @staticmethod
    def keep(path: str, folder: str) -> "FileState":
        status = _status(path)
        if status is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return FileState(path, status)
        copy = os.path.join(folder, os.urandom(8).hex())
        shutil.copy2(path, copy, follow_symlinks=False)
        return FileState(path, status, copy)

    @property
    def exists(self) -> bool:
        return self.status is not None

    @property
    def has_data(self) -> bool:
        return self.status is not None and stat.S_ISREG(self.status.st_mode) and self.status.st_size > 0

    @property
    def is_current(self) -> bool:
        """Whether the path still has the same kind of thing, with the same contents."""
        if _kind(self.status) != _kind(_status(self.path)):
            return False
        if self.copy and os.path.islink(self.copy):
            return os.readlink(self.copy) == os.readlink(self.path)
        filecmp.clear_cache()
        return not self.copy or filecmp.cmp(self.path, self.copy, shallow=False)


def _status(path: str) -> os.stat_result | None:
    """Paths are recorded with their folders resolved. If a link has since taken a folder's place, nothing is there."""
    parent = os.path.dirname(path)
    return os.lstat(path) if os.path.realpath(parent) == parent and os.path.lexists(path) else None


def _kind(status: os.stat_result | None) -> int | None:
    return stat.S_IFMT(status.st_mode) if status else None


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
        if _kind(now := _status(state.path)) == stat.S_IFDIR and now and ~now.st_mode & stat.S_IRWXU:
            with contextlib.suppress(PermissionError):
                os.chmod(state.path, now.st_mode | stat.S_IRWXU)
    for state in reversed(states):
        if (kind := _kind(_status(state.path))) == stat.S_IFDIR != _kind(state.status):
            with contextlib.suppress(OSError):  # something else has put files there
                os.rmdir(state.path)
        elif kind not in (None, _kind(state.status)):
            os.remove(state.path)
    linked: dict[tuple[int, int], str] = {}
    for state in states:
        if _kind(state.status) == stat.S_IFDIR:
            os.makedirs(state.path, exist_ok=True)
        elif state.copy and state.status:
            _refill(state, state.copy, state.status, linked)
    for state in reversed(states):
        _reset_details(state)


def undo_unfinished(journal: Journal, had_its_say: bool, scratch: str) -> str | None:
    """After a first run that was interrupted. Gives the folder that has the other version of each file, if any.

    A program that ended by itself has saved what it meant to, unless it left a file empty. One that was killed may have
    been halfway through anything. Only the user knows which version is the good one, so neither is deleted.
    """
    before = first_states([journal])
    after = {path: FileState.keep(path, scratch) for path in before}
    emptied = {path for path in before if before[path].has_data and after[path].copy and not after[path].has_data}
    stays = {path: after[path] for path in before if had_its_say and not emptied}
    put_back([journal], stays)
    return set_aside((before if stays else after).values())


def set_aside(states: Iterable[FileState]) -> str | None:
    """Gives a new folder with those of these versions that are not on disk, each under its full path."""
    folder = None
    for state in states:
        if state.copy and state.has_data and not state.is_current:
            folder = folder or tempfile.mkdtemp(prefix="kept-by-speedwell-")
            target = Path(folder, *Path(state.path).parts[1:])
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(state.copy, target)
    return folder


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


def _refill(state: FileState, copy: str, status: os.stat_result, linked: dict[tuple[int, int], str]) -> None:
    """`linked` has the first path that was put back for each file with several names."""
    path, now = state.path, _status(state.path)
    first = linked.setdefault((status.st_dev, status.st_ino), path) if status.st_nlink > 1 else path
    if first != path and not os.path.islink(copy) and filecmp.cmp(first, copy, shallow=False):
        if not (now and os.path.samestat(now, os.lstat(first))):
            _replace(path, partial(os.link, first))
    elif state.is_current:
        pass
    elif (
        now and now.st_nlink > 1 and status.st_nlink > 1 and os.path.samestat(now, status) and not os.path.islink(copy)
    ):
        shutil.copyfile(copy, path)  # in place, so that its other names get the contents too
    else:
        _replace(path, partial(shutil.copy2, copy, follow_symlinks=False))


def _replace(path: str, create: Callable[[Path], object]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    staged = Path(path).with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        create(staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _reset_details(state: FileState) -> None:
    """The owner, permissions, times and extended attributes, as far as this user may set them."""
    was, now = state.status, _status(state.path)
    if not (was and now) or stat.S_ISLNK(now.st_mode):
        return
    with contextlib.suppress(PermissionError):
        if (was.st_uid, was.st_gid) != (now.st_uid, now.st_gid):
            os.chown(state.path, was.st_uid, was.st_gid)
    with contextlib.suppress(OSError):
        if state.copy and was.st_ctime_ns != now.st_ctime_ns:
            shutil.copystat(state.copy, state.path)
            for name in set(os.listxattr(state.path)) - set(os.listxattr(state.copy)) if _HAS_XATTRS else ():
                os.removexattr(state.path, name)
        elif was.st_mode != now.st_mode:
            os.chmod(state.path, stat.S_IMODE(was.st_mode))
