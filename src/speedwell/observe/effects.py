"""Notices what a run does to the world outside it, and keeps a copy of each file before the run changes it."""

import contextlib
import functools
import importlib
import os
import sys
import tempfile
import threading
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from speedwell.observe.child import Tool
from speedwell.observe.disk import CACHE_FOLDERS, FileState, states_beside
from speedwell.observe.journal import Journal

_EVENTS = frozenset(
    {"open", "os.remove", "os.rmdir", "os.mkdir", "os.rename", "os.truncate", "sqlite3.connect"}
    | {"os.symlink", "os.link", "os.chmod", "os.chown", "os.chflags", "os.utime", "os.setxattr", "os.removexattr"}
    | {"socket.connect", "socket.sendto", "dbm.open", "sqlite3.attach"}
)
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")
_DBM_SUFFIXES = ("", ".db", ".dir", ".pag")
_SQLITE_ATTACH = 24


@dataclass(frozen=True)
class Hazard:
    """Something that the user may not want done twice: `appended to log.txt`."""

    action: str


class EffectWatcher(Tool):
    """Writes a `Hazard` for each such act, and a `FileState` before the first change to each path."""

    def __init__(self, project: str) -> None:
        self.project = os.path.realpath(project)

    def start(self, journal: Journal) -> None:
        self._journal = journal
        self._folder = os.path.dirname(journal.path)
        self._temporary = (os.path.realpath(tempfile.gettempdir()) + os.sep, "/dev/", "/proc/", "/sys/")
        self._read: set[str] = set()
        self._changed: set[str] = set()
        self._hazards: set[str] = set()
        self._busy: set[int] = set()
        self._watching_torch = False
        self._watch_databases()
        sys.addaudithook(self._audit)

    start_in_worker = start

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (thread := threading.get_ident()) in self._busy:
            return
        self._busy.add(thread)
        try:
            self._note(event, arguments)
        except (OSError, ValueError) as error:
            with contextlib.suppress(OSError):
                self._warn(f"changed a file of which no copy could be kept ({error})")
        finally:
            self._busy.discard(thread)

    def _watch_torch(self) -> None:
        """`torch.save` opens its file from C++, which raises no audit event. Importing PyTorch raises many."""
        if writer := getattr(sys.modules.get("torch.serialization"), "_open_zipfile_writer_file", None):
            self._watching_torch = True
            construct = writer.__init__

            def announced(instance: object, name: str, *rest: object) -> None:
                self._audit("open", (name, "w", os.O_WRONLY | os.O_TRUNC))
                construct(instance, name, *rest)

            writer.__init__ = announced

    def _watch_databases(self) -> None:
        """These open files from C, with no audit event: `dbm` and `shelve`, and SQLite's ATTACH and VACUUM INTO."""

        def authorise(action: int, name: str | None, *_: object) -> int:
            if action == _SQLITE_ATTACH:
                self._audit("sqlite3.attach", (name,))
            return 0

        def connect(original: Any, *arguments: Any, **options: Any) -> Any:
            connection = original(*arguments, **options)
            connection.set_authorizer(authorise)
            return connection

        def open_dbm(original: Any, name: Any, flags: str = "r", *rest: Any) -> Any:
            self._audit("dbm.open", (name, flags))
            return original(name, flags, *rest)

        doors = ("_sqlite3", "connect", connect), ("_dbm", "open", open_dbm), ("_gdbm", "open", open_dbm)
        for library, name, wrapper in doors:
            with contextlib.suppress(ImportError):
                members = vars(importlib.import_module(library))
                members[name] = functools.wraps(members[name])(functools.partial(wrapper, members[name]))

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._watching_torch:
            self._watch_torch()
        match event, arguments:
            case "open", (name, _, flags) if path := self._watched(name, follow=True):
                self._opened(path, flags)
            case "os.truncate", (name, _) if path := self._watched(name, follow=True):
                self._opened(path, os.O_RDWR)
            case "sqlite3.attach", (None,):
                self._warn("attached a database whose name could not be seen, and which cannot be put back")
            case "sqlite3.connect" | "sqlite3.attach", (name,):
                self._connected(os.fsdecode(name))
            case "dbm.open", (name, flags) if not flags.startswith("r"):
                for suffix in _DBM_SUFFIXES:
                    self._note("open", (os.fsdecode(name) + suffix, None, os.O_RDWR))
            case "os.symlink", (_, name, folder):
                self._touched(self._watched(name, folder))
            case "os.link", (old, new, old_folder, new_folder):
                self._touched(self._watched(old, old_folder, follow=True))  # it can now be written by its new name
                self._touched(self._watched(new, new_folder))
            case "os.chmod" | "os.chown" | "os.utime", (name, *_, folder):
                self._touched(self._watched(name, folder, follow=True))
            case "os.chflags" | "os.setxattr" | "os.removexattr", (name, *_):
                self._touched(self._watched(name, follow=True))
            case "os.remove" | "os.rmdir", (name, folder) if path := self._watched(name, folder):
                if os.path.lexists(path):
                    self._change(path, "deleted")
            case "os.mkdir", (name, _, folder) if path := self._watched(name, folder):
                if not os.path.exists(path):
                    self._change(path)
            case "os.rename", (old, new, old_folder, new_folder):
                source = self._watched(old, old_folder)
                self._renamed(source or old, source, self._watched(new, new_folder))
            case "socket.connect" | "socket.sendto", (_, (host, port, *_)):
                self._warn(f"used the network ({host}:{port})")

    def _touched(self, path: str | None) -> None:
        if path:
            self._change(path)

    def _connected(self, name: str) -> None:
        """The event does not say whether a name that looks like a URI is read as one, so both are watched."""
        names = {name: os.O_RDWR}
        if name.startswith("file:"):
            uri = urlsplit(name)
            mode = parse_qs(uri.query).get("mode", [""])[-1]
            if mode != "memory":
                names[unquote(uri.path)] = os.O_RDONLY if mode == "ro" else os.O_RDWR
        for each, flags in names.items():
            if each not in (":memory:", "") and (path := self._watched(each, follow=True)):
                self._opened(path, flags)
                # Committed rows may be in these alone, and one that is left over is replayed into the database.
                for suffix in _SQLITE_COMPANIONS if flags == os.O_RDWR else ():
                    self._change(path + suffix)

    def _opened(self, path: str, flags: int) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            return
        if not flags & (os.O_WRONLY | os.O_RDWR):
            if path not in self._changed and os.path.exists(path):
                self._read.add(path)
        elif flags & os.O_APPEND:
            self._change(path, "appended to")
        else:
            in_place = not flags & os.O_TRUNC and os.path.exists(path) and path not in self._changed
            self._change(path, "read and then rewrote" if in_place or path in self._read else "")

    def _renamed(self, source: Any, old: str | None, new: str | None) -> None:
        inside = [
            os.path.relpath(os.path.join(folder, name), source)
            for folder, folders, files in (() if os.path.islink(source) else os.walk(source))
            for name in folders + files
        ]
        for path, action in ((old, "renamed"), (new, "read and then rewrote" if new in self._read else "")):
            if path:
                self._change(path, action)
                for name in inside:
                    self._change(os.path.join(path, os.fsdecode(name)))

    def _change(self, path: str, action: str = "") -> None:
        if action:
            self._warn(f"{action} {path.removeprefix(self.project + os.sep)}")
        if path not in self._changed:
            self._changed.add(path)
            states_beside(self._journal).write(FileState.keep(path, self._folder))

    def _warn(self, action: str) -> None:
        if action not in self._hazards:
            self._hazards.add(action)
            self._journal.write(Hazard(action))

    def _watched(self, name: Any, folder: int = -1, follow: bool = False) -> str | None:
        """The full path, unless it is a cache, a device, or a temporary file outside the project."""
        if isinstance(name, int):
            return None
        path = os.fsdecode(name)
        if folder >= 0:
            path = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), path)
        parent, base = os.path.split(os.path.abspath(path))
        path = os.path.realpath(path) if follow else os.path.join(os.path.realpath(parent), base)
        inside = path.removeprefix(self.project + os.sep)
        if CACHE_FOLDERS & set(inside.split(os.sep)) or base.startswith("pytest-cache-files-"):
            return None
        ours = path.startswith(os.path.dirname(self._folder) + os.sep)
        return None if ours or (inside == path and path.startswith(self._temporary)) else path
