"""Changes to whole files: as a diff that `git apply` accepts, or written to disk all or nothing."""

import contextlib
import difflib
import io
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speedwell.errors import UserError
from speedwell.observe.interrupts import uninterrupted
from speedwell.observe.program import SUPPORT_FOLDER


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
    names = [os.fsencode(edit.path.relative_to(root).as_posix()) for edit in edits]
    # If a name starts with the current folder's own path in the repository, before or after its label, git takes it
    # to be named from the top. So then all are, under labels that cannot be mistaken for that path.
    prefix = _place_in_repository(root)
    old_label, new_label = (b"old/", b"new/") if prefix.startswith((b"a/", b"b/")) else (b"a/", b"b/")
    if any(name.startswith(prefix) for name in names):
        names = [prefix + name for name in names]
    lines = []
    for edit, name in zip(edits, names, strict=True):
        old, new = (io.BytesIO(data or b"").readlines() for data in (edit.before, edit.after))
        old_name = b"/dev/null" if edit.before is None else _in_header(old_label + name)
        new_name = b"/dev/null" if edit.after is None else _in_header(new_label + name)
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name):
            lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)


def _in_header(name: bytes) -> bytes:
    """The tab ends a name that has spaces. One that has a tab or a line break itself is quoted as in C."""
    if re.search(rb"[\0-\x1f]", name):
        name = b'"%s"' % re.sub(rb'[\0-\x1f"\\]', lambda found: b"\\%03o" % ord(found[0]), name)
    return name + b"\t"


def _place_in_repository(folder: Path) -> bytes:
    """`src/app/`. Empty at the top of a repository, outside one, and without git."""
    try:
        answer = subprocess.run(["git", "rev-parse", "--show-prefix"], cwd=folder, capture_output=True, check=False)
    except OSError:
        return b""
    return answer.stdout.removesuffix(b"\n")


def apply_edits(edits: Sequence[Edit]) -> None:
    """Every new text is on disk before the first file is replaced, so a full disk or a kill breaks nothing.

    Among changed files, give a fast module before the file that imports it.
    """
    edits = _in_working_order(edits)
    for edit in edits:
        if contents(edit.path) != edit.before:
            raise UserError(f"{edit.path} changed while speedwell was working, so no file was touched")
        if edit.before is not None and not os.access(edit.path, os.W_OK):
            raise UserError(f"{edit.path} is read-only, so no file was touched")
    done: list[tuple[Path, Path | None]] = []
    with uninterrupted(), contextlib.ExitStack() as staging:
        staging.callback(_tidy_support, edits)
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


def _tidy_support(edits: Sequence[Edit]) -> None:
    """Removes the folders of support code in which nothing is left but what Python has cached."""
    folders = {folder for edit in edits for folder in edit.path.parents[:3] if SUPPORT_FOLDER in folder.parts[-3:]}
    for folder in sorted(folders, reverse=True):
        if all(path.name == "__pycache__" for path in folder.glob("*")):
            shutil.rmtree(folder, ignore_errors=True)


def _in_working_order(edits: Iterable[Edit]) -> list[Edit]:
    """New files first and deletions last, so that the program works after each."""
    return sorted(edits, key=lambda edit: (edit.after is None) - (edit.before is None))


def is_support(edit: Edit) -> bool:
    return SUPPORT_FOLDER in edit.path.parts[-4:]


def _put(path: Path, staged: Path | None) -> None:
    path.unlink() if staged is None else staged.replace(path)


def _stage(path: Path, data: bytes | None, staging: contextlib.ExitStack) -> Path | None:
    if data is None:
        return None
    staged = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    staging.callback(staged.unlink, missing_ok=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    if path.exists():
        shutil.copymode(path, staged)
    return staged
