"""Lists the packages that a patch needs in its project's `pyproject.toml` or `requirements.txt`, and takes them out.

Only what is marked as added is ever removed. A file that is not understood, or that a tool writes, is left alone.
"""

import os
import re
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from speedwell.patch.edits import Edit, contents
from speedwell.patch.installed import python_files
from speedwell.runtime.guards.environment import OLDEST_NUMBA

MARK = "# added by speedwell"
BOUNDS = {"llvmlite": ">=0.45", "numba": f">={'.'.join(map(str, OLDEST_NUMBA))}"}
_OLDEST_PYTHON = 10
"""The first Python 3 that those releases run on."""
_SUPPORT_BEHIND = {"llvmlite": r"(heap|native)\.\w+", "numba": r"kernels\.compiling"}
"""A fast module that imports this support code needs the package."""
_PROJECT_FILES = ("pyproject.toml", "requirements.txt", "setup.py", "setup.cfg")
_BOM = "\ufeff"


def dependency_edits(edits: Sequence[Edit], needs: Mapping[Path, Collection[str]]) -> list[Edit]:
    """What makes the projects' files fit their code after these edits. `needs` has the packages by patched file."""
    wanted: dict[Path, set[str]] = defaultdict(set)
    for path in (*needs, *(edit.path for edit in edits)):
        if root := _project_of(path):
            wanted[root].update(needs.get(path, ()))
    after = {edit.path: edit.after for edit in edits}
    return [edit for root in sorted(wanted) for edit in _edits_in(root, wanted[root], after)]


def _project_of(path: Path) -> Path | None:
    """The nearest folder with a project's file. Outside a repository, never one that all projects share."""
    shared = {Path(os.path.expanduser("~")).resolve(), Path(tempfile.gettempdir()).resolve(), path.parents[-1]}
    for folder in path.parents:
        is_top = os.path.exists(folder / ".git")
        if folder in shared and not is_top:
            break
        if any(os.path.isfile(folder / name) for name in _PROJECT_FILES):
            return folder
        if is_top:
            break
    return None


def _edits_in(root: Path, wanted: set[str], after: Mapping[Path, bytes | None]) -> Iterator[Edit]:
    try:
        files = _listing_files(root)
        texts = {path: _text_of(path) for path in files}
        changed = dict(texts)
        for package in (package for package in BOUNDS if package not in wanted):
            without = {path: _without(package, text) for path, text in changed.items()}
            if without != changed and not _is_used(package, root, after):
                changed = without
        for package in sorted(wanted & BOUNDS.keys()):
            # Numba brings llvmlite, but only the user's own line is sure to stay.
            own = {name for path in files for name in _names_in(path, _without("numba", changed[path]))}
            listed = {name for path in files for name in _names_in(path, changed[path])}
            if files and package not in listed and "numba" not in own:
                changed[files[0]] = _with(package, files[0], changed[files[0]])
    except (OSError, ValueError, TypeError):
        return
    for path, text in changed.items():
        if text != texts[path] and os.access(path, os.W_OK) and path.resolve() == path:
            yield Edit(path, texts[path].encode(), text.encode())


def _text_of(path: Path) -> str:
    return path.read_bytes().decode()


def _parsed(text: str) -> dict[str, Any]:
    return tomllib.loads(text.removeprefix(_BOM))


def _entry(document: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _listing_files(root: Path) -> list[Path]:
    """Those that list the project's dependencies. The first takes new ones."""
    pyproject, requirements = root / "pyproject.toml", root / "requirements.txt"
    document = _parsed(_text_of(pyproject)) if pyproject.exists() else {}
    if _table_of(document):
        return [pyproject]
    is_dynamic = "dependencies" in (_entry(document, "project.dynamic") or ())
    for key in ("tool.setuptools.dynamic.dependencies.file", "tool.hatch.metadata.hooks.requirements_txt.files"):
        if is_dynamic and (named := _entry(document, key)):
            paths = [Path(os.path.normpath(root / name)) for name in ([named] if isinstance(named, str) else named)]
            return paths if all(root in path.parents for path in paths) else []
    if requirements.exists():
        return [requirements]
    return [pyproject] if "project" in document and not is_dynamic else []


def _table_of(document: dict[str, Any]) -> str | None:
    keys = ("project.dependencies", "tool.poetry.dependencies")
    return next((key for key in keys if _entry(document, key) is not None), None)


def _names_in(path: Path, text: str, including: tuple[Path, ...] = ()) -> set[str]:
    """Raises `ValueError` if the file should not be added to."""
    if path.suffix == ".toml":
        listed = _entry(document := _parsed(text), _table_of(document) or "project.dependencies") or ()
        return {canonicalize_name(each if isinstance(listed, dict) else Requirement(each).name) for each in listed}
    if re.search(r"(?m)^[^#\n]*--(hash|require-hashes)\b|^#.*\bautogenerated by\b", text.removeprefix(_BOM)):
        raise ValueError("a tool writes it")
    names: set[str] = set()
    for line in re.sub(r"(?m)^([^#\n]*)\\\r?\n", r"\1", text.removeprefix(_BOM)).splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if included := re.fullmatch(r"(?:-r\s*|--requirement[=\s]+)(.+)", line):
            if (other := (path.parent / included[1]).resolve()) not in (path, *including):
                names |= _names_in(other, _text_of(other), (path, *including))
        elif found := re.search(r"[#&]egg=([\w.-]+)|(\w+)-\d[^/\\]*\.(?:whl|tar\.gz)$", line):
            names.add(canonicalize_name(found[1] or found[2]))
        elif line and not re.match(r"[-./]|[\w+]+:|[\w.-]+/", line):  # an option, a folder or an address
            names.add(canonicalize_name(Requirement(line.partition(" --")[0]).name))
    return names


def _with(package: str, path: Path, text: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if path.suffix != ".toml":
        line = f"{package}{BOUNDS[package]}  {MARK}"
        return text + (line + newline if text.endswith("\n") or text in ("", _BOM) else newline + line)
    document = _parsed(text)
    table = _table_of(document)
    pythons = _entry(document, "project.requires-python") or _entry(document, "tool.poetry.dependencies.python") or ""
    is_old = any(int(minor) < _OLDEST_PYTHON for minor in re.findall(r"\b3\.(\d+)", pythons))
    if table == "tool.poetry.dependencies":
        bound = f'"{BOUNDS[package]}"'
        bound = f'{{ version = {bound}, python = ">=3.{_OLDEST_PYTHON}" }}' if is_old else bound
        attempts = _with_lines(text, [f"{package} = {bound}  {MARK}"], newline)
    else:
        item = f'"{package}{BOUNDS[package]}' + f"; python_version >= '3.{_OLDEST_PYTHON}'" * is_old + '"'
        lines = [f"{item},  {MARK}"] if table else [f"dependencies = [  {MARK}", f"    {item},  {MARK}", "]"]
        attempts = [*_with_lines(text, lines, newline), *_with_item(text, item, package)]
    # Rather than work out where a table or an array ends, this tries each place and asks the parser.
    for attempt in attempts:
        try:
            if package in _names_in(path, attempt) and _rest_of(_parsed(attempt), package) == _rest_of(
                document, package
            ):
                return attempt
        except ValueError:
            continue
    return text


def _with_lines(text: str, new: list[str], newline: str) -> list[str]:
    """After each line that has something on it, the last first."""
    lines, found = re.findall(r".*\n|.+", text), []
    for at in (at for at, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#")):
        before, after = "".join(lines[:at]), "".join(lines[at:])
        margin = next(iter(re.findall(r"^[ \t]+", lines[at - 1])), "    " if new[0].startswith('"') else "")
        added = newline.join(margin + line for line in new)
        found.append(before + (added + newline if before.endswith("\n") else newline + added) + after)
    return found[::-1]


def _with_item(text: str, item: str, package: str) -> Iterator[str]:
    """Before each `]`. That line is the user's, so its mark says what was added."""
    for found in re.finditer(r"(?<![, ])(?=(,? *\][^\r\n]*))", text):
        before, after = text[: found.start()], text[found.end(1) :]
        yield f"{before}{'' if before.endswith('[') else ', '}{item}{found[1]}  {MARK}: {package}{after}"


def _rest_of(document: dict[str, Any], package: str) -> str:
    """All that it says, other than that the package is needed."""

    def without(value: Any) -> Any:
        if isinstance(value, dict):
            kept = {key: without(each) for key, each in value.items() if key != package}
            return {key: each for key, each in kept.items() if (key, each) != ("dependencies", [])}
        return (
            [each for each in value if not str(each).startswith(f"{package}>=")] if isinstance(value, list) else value
        )

    return repr(without(document))


def _without(package: str, text: str) -> str:
    """A line that has been edited, or that has lost its mark, is the user's."""
    item = rf"""\"{package}>=[\d.]+(?:; python_version >= '[\d.]+')?\""""
    poetry = rf"""{package} = (?:">=[\d.]+"|\{{ version = ">=[\d.]+", python = ">=[\d.]+" \}})"""
    for lines in (rf"(?:{item},|{poetry}|{package}>=[\d.]+) +{MARK}", rf"dependencies = \[  {MARK}\s+\]"):
        text = re.sub(rf"(?:^|(?<=[\n{_BOM}]))[ \t]*{lines}\r?\n|\r?\n[ \t]*{lines}\Z", "", text)
    for pattern in (rf", {item}(.*)  {MARK}: {package}\b", rf"(?<=\[){item}(?:, )?(.*)  {MARK}: {package}\b"):
        text = re.sub(pattern, r"\1", text)
    return text


def _is_used(package: str, root: Path, after: Mapping[Path, bytes | None]) -> bool:
    """By a fast module, by a rewrite or by the user's own code."""
    pattern = rf"(?m)^\s*(import|from) ({package}|\.*_speedwell\.\w+\.{_SUPPORT_BEHIND[package]})\b".encode()
    files = (
        path for path in {*python_files([root]), *after} if root in path.parents and "_speedwell" not in path.parts
    )
    return any(re.search(pattern, (after[path] if path in after else contents(path)) or b"") for path in files)
