"""Changes to whole files: as a diff that `git apply` accepts, or written to disk all or nothing."""

import contextlib
import difflib
import io
import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from speedwell.errors import UserError


@dataclass(frozen=True)
class Edit:
    """None stands for no file."""

    path: Path
    before: bytes | None
    after: bytes | None


def contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def unified_diff(edits: Sequence[Edit], root: Path) -> bytes:
    """In the plain format, whose paths `git apply` takes from the current folder, even deep in a repository."""
    lines = []
    for edit in edits:
        name = os.fsencode(edit.path.relative_to(root).as_posix()) + b"\t"  # the tab ends a name that has spaces
        old, new = (io.BytesIO(data or b"").readlines() for data in (edit.before, edit.after))
        old_name = b"/dev/null" if edit.before is None else b"a/" + name
        new_name = b"/dev/null" if edit.after is None else b"b/" + name
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name):
            lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)


def apply_edits(edits: Sequence[Edit]) -> None:
    """Every new text is on disk before the first file is replaced, so a full disk or a kill breaks nothing.

    Give the edits in an order in which the program works after each: a fast module before the file that imports it.
    """
    for edit in edits:
        if contents(edit.path) != edit.before:
            raise UserError(f"{edit.path} changed while speedwell was working, so no file was touched")
        if edit.before is not None and not os.access(edit.path, os.W_OK):
            raise UserError(f"{edit.path} is read-only, so no file was touched")
    done: list[tuple[Path, Path | None]] = []
    with uninterrupted(), contextlib.ExitStack() as staging:
        try:
            staged = [(e.path, _stage(e.path, e.before, staging), _stage(e.path, e.after, staging)) for e in edits]
            for path, old, new in staged:
                _put(path, new)
                done.append((path, old))
        except OSError as error:
            for path, old in reversed(done):
                _put(path, old)
            raise UserError(
                f"cannot write {error.filename or 'the patch'}: {error.strerror}. No file was changed."
            ) from None


def _put(path: Path, staged: Path | None) -> None:
    path.unlink() if staged is None else staged.replace(path)


def _stage(path: Path, data: bytes | None, staging: contextlib.ExitStack) -> Path | None:
    if data is None:
        return None
    staged = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    staging.callback(staged.unlink, missing_ok=True)
    try:
        with staged.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    if path.exists():
        shutil.copymode(path, staged)
    return staged


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and polite kills back until the end."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = [signal.signal(number, lambda number, _: held.append(number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
        for caught in held:
            signal.raise_signal(caught)
