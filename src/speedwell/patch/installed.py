"""Finds the fast paths that are in a project now: which are stale, and the edits that would take them out."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speedwell.errors import UserError
from speedwell.observe.program import SUPPORT_FOLDER
from speedwell.patch.assemble import FORMAT, FastFile
from speedwell.patch.edits import Edit, contents
from speedwell.patch.guards import MARK, fast_modules, remove_guards
from speedwell.patch.source import Source
from speedwell.patch.support_folder import support_problems
from speedwell.runtime.guards.stamps import FUNCTION_NODES, UnguardedSource, function_digest

_NOT_SOURCE = frozenset({"__pycache__", "site-packages", "node_modules", SUPPORT_FOLDER})
_GUARD_HINT = re.compile(rb"_fast_* := |_fast_*\.\w+\(.*\sor \[|" + MARK.encode(), re.DOTALL)


@dataclass(frozen=True)
class Health:
    path: Path
    line: int
    entry: str
    problem: str
    """Empty if the fast path is fresh."""


def python_files(paths: Iterable[Path]) -> Iterator[Path]:
    """The files given, and those under the folders given, less hidden folders and environments."""
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        if path.is_file():
            yield path.resolve()
        for folder, folders, files in os.walk(path):
            folders[:] = sorted(
                name
                for name in folders
                if not (name.startswith(".") or name in _NOT_SOURCE or Path(folder, name, "pyvenv.cfg").exists())
            )
            yield from (Path(folder, name).resolve() for name in sorted(files) if name.endswith(".py"))


def patched_files(paths: Iterable[Path]) -> list[Path]:
    found = []
    for path in dict.fromkeys(python_files(paths)):
        if path.is_file() and _GUARD_HINT.search(path.read_bytes()) and _modules_of(path):
            found.append(path)
    return found


def _modules_of(path: Path) -> set[str]:
    try:
        return fast_modules(Source.read(path).text)
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}") from None


def fast_files_of(path: Path) -> list[FastFile]:
    return [fast for module in sorted(_modules_of(path)) if (fast := FastFile.read(path.with_name(f"{module}.py")))]


def health_of(path: Path) -> list[Health]:
    """One for each guard in a patched file. It looks at the source alone."""
    source = UnguardedSource(Source.read(path).text)
    files = fast_files_of(path)
    modules = _modules_of(path)
    broken = [
        Health(path, node.lineno, node.attr, "its guard was edited")
        for node in ast.walk(source.tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in modules and node.attr != "UNBOUND"
    ]
    return broken + [
        Health(path, body[0].lineno if body else 1, entry, _problem(entry, source, files))
        for entry, body, *_ in reversed(source.regions)
    ]


def _problem(entry: str, source: UnguardedSource, files: Sequence[FastFile]) -> str:
    for fast in files:
        tables: Any = fast.tables
        if fast.format > FORMAT:
            return f"{fast.path.name} was written by a later version of speedwell"
        if entry not in tables.get("STAMPS", ()):
            continue
        if source.region_stamps(entry) != {tables["STAMPS"][entry]}:
            return "the original code was edited"
        # Format 1 was not made with these reads in mind, so a mere doubt does not count against it.
        if missed := source.missed_names(entry, surely=fast.format == 1):
            return f"it leaves `{missed[0]}` unassigned, which other code may read without naming it"
        for name, stamp in tables.get("INLINED", {}).get(entry, ()):
            qualname, _, digest = stamp.rpartition(":")
            if digest not in _digests(fast.path.parent / name):
                return f"the helper {qualname} in {name} was edited"
        return next(support_problems(fast.path, fast.path.read_text(encoding="utf-8")), "")
    return "its fast module is missing"


def _digests(path: Path) -> set[str]:
    try:
        tree = UnguardedSource(Source.read(path).text).tree
    except (UserError, SyntaxError):
        return set()
    return {function_digest(node) for node in ast.walk(tree) if isinstance(node, FUNCTION_NODES)}


def removal_of(path: Path) -> list[Edit]:
    """Takes the guards out of a file, and then deletes its fast module, unless somebody has edited that."""
    source = Source.read(path)
    plain = replace(source, text=remove_guards(source.text, str(path)))
    deletions = [Edit(fast.path, contents(fast.path), None) for fast in fast_files_of(path) if not fast.edited]
    return [Edit(path, source.data, plain.data), *deletions]
