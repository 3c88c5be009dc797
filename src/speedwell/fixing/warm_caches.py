"""Passes compiled kernels on: from the race to the whole runs, and from those to the project.

A kernel's file is named by all that it depends on, so one that does not fit where it lands is never read.
"""

import contextlib
import py_compile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from speedwell.candidate import Candidate
from speedwell.patch.edits import Edit

_MODULE_FOLDERS = ("*/*", "*/support_*/*/*/kernels")
"""In the scratch folder: those of candidates and fast modules, and those of support code."""


def lend_raced_kernels(candidates: Iterable[Candidate], stand_ins: Iterable[str], scratch: Path) -> None:
    texts = {Path(path): Path(path).read_bytes() for path in stand_ins}
    for candidate in candidates:
        for path in (path for path, text in texts.items() if f"def {candidate.entry}(".encode() in text):
            write_caches(dict(_kernels_of(candidate.code.encode(), path, scratch)))


def caches_for(edits: Iterable[Edit], scratch: Path) -> dict[Path, bytes]:
    """What was compiled for the files that these edits write, by the paths where it belongs."""
    return {path: data for edit in edits if edit.after for path, data in _kernels_of(edit.after, edit.path, scratch)}


def write_caches(caches: Mapping[Path, bytes]) -> None:
    """A patch works without them, and mends one that is cut short."""
    for path, data in caches.items():
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)


def write_bytecode(edits: Iterable[Edit]) -> None:
    """For the modules that were added, as pip does. If Python may not keep any, it compiles them on each run."""
    for edit in edits:
        if edit.before is None and edit.path.suffix == ".py":
            with contextlib.suppress(OSError):
                py_compile.compile(str(edit.path), invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)


def _kernels_of(code: bytes, destination: Path, scratch: Path) -> Iterator[tuple[Path, bytes]]:
    for folder in (cache.parent for pattern in _MODULE_FOLDERS for cache in scratch.glob(f"{pattern}/__pycache__")):
        # A heap kernel serves only a module of the name that it starts with.
        kernels = [path for path in folder.glob("__pycache__/*.kernel") if not path.name.startswith(f"{folder.name}.")]
        if kernels and any(module.read_bytes().endswith(code) for module in folder.glob("*.py")):
            yield from ((destination.parent / "__pycache__" / path.name, path.read_bytes()) for path in kernels)
