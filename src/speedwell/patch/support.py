"""What some code needs of the support code: the imports to write above it, and the modules behind those."""

import ast
import re
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from speedwell import runtime
from speedwell.runtime.guards.failures import RECORDS
from speedwell.runtime.guards.stamps import names_bound

OWN = Path(runtime.__file__).parent
"""This speedwell's support code. A project's copy of it has the same layout, and names its modules `guards.stamps`."""
_GATHERERS = "kernels.common", "tensors.common", "guards.common"
_HEADING = re.compile(r"^(?:(?:def|class) \w+|(?:import|from \w)[^(\n]*(?:\([^)]*)?|\w[^=(\n]*(?==))", re.MULTILINE)


@dataclass(frozen=True)
class Piece:
    """One top-level statement of a module of support code."""

    module: str
    text: str
    defines: frozenset[str]
    is_import: bool = False


def support_for(code: str, package: str = runtime.__name__) -> str:
    """The text to put before `code` to make a module of it, which counts as a fast module."""
    return "\n".join([*library_imports(code), *support_imports(code, package), f"{RECORDS} = {{}}\n\n\n"])


def library_imports(code: str) -> list[str]:
    def order(line: str) -> tuple[bool, bool, str]:
        keyword, module = line.split()[:2]
        return module.partition(".")[0] not in sys.stdlib_module_names, keyword == "from", line

    names = defaultdict(list)
    for line in sorted({piece.text for piece in _homes_for(code).values() if piece.is_import}, key=order):
        start, _, name = line.rpartition(" import ")
        names[f"{start} import " if start else line].append(name if start else "")
    return [start + ", ".join(names[start]) for start in names]


def support_imports(code: str, package: str) -> list[str]:
    """By way of a module that gathers others, where that brings in none that is not needed anyway."""
    homes = {name: piece.module for name, piece in _homes_for(code).items() if not piece.is_import}
    needed = modules_behind(homes.values(), OWN) | set(_GATHERERS)
    gatherer = next((each for each in _GATHERERS if modules_behind([each], OWN) <= needed), "")
    names = defaultdict(list)
    for name in sorted(homes, key=lambda name: (not name.isupper(), name)):
        names[gatherer if homes[name] in _gathered_by(gatherer) else homes[name]].append(name)
    return [f"from {package}.{module} import {', '.join(names[module])}" for module in sorted(names)]


def modules_behind(modules: Iterable[str], folder: Path) -> set[str]:
    """These, and all that they import in turn. One that is not in the folder is listed too."""
    found, pending = set(), list(modules)
    while pending:
        if (module := pending.pop()) not in found:
            found.add(module)
            pending += _imported_by(module, folder)
    return found


def _imported_by(module: str, folder: Path) -> list[str]:
    nodes = (node for node in _tree_of(file_of(module, folder)).body if isinstance(node, ast.ImportFrom) and node.level)
    return [f"{module.partition('.')[0]}.{node.module}" if node.level == 1 else str(node.module) for node in nodes]


@cache
def _gathered_by(module: str) -> set[str]:
    inner = _imported_by(module, OWN) if module in _GATHERERS else []
    return set(inner).union(*map(_gathered_by, inner))


def file_of(module: str, folder: Path) -> Path:
    return folder / f"{module.replace('.', '/')}.py"


def definitions_reached(code: str, modules: Iterable[str], folder: Path) -> str:
    """The statements of these modules that `code` may come to run, by way of the names that it imports."""
    pieces = [piece for module in modules for piece in pieces_of(module, folder) if not piece.is_import]
    wanted, chosen = names_bound(ast.parse(code).body), dict[Piece, None]()
    while more := [piece for piece in pieces if piece not in chosen and piece.defines & wanted]:
        chosen |= dict.fromkeys(more)
        wanted.update(*(_mentions(piece.text) for piece in more))
    return "".join(f"{piece.text}\n" for piece in chosen)


def own_modules() -> list[str]:
    return [name.removeprefix(f"{runtime.__name__}.") for name in runtime.modules()]


def pieces_of(module: str, folder: Path = OWN) -> Iterator[Piece]:
    path = file_of(module, folder)
    lines = path.read_text(encoding="utf-8").split("\n") if path.exists() else []
    for node in _tree_of(path).body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())]) - 1
            yield Piece(module, "\n".join(lines[first : node.end_lineno]), frozenset(names_bound([node])))
        elif not getattr(node, "level", 0):
            start = "import" if isinstance(node, ast.Import) else f"from {node.module} import"
            for alias in node.names:
                yield Piece(module, f"{start} {ast.unparse(alias)}", frozenset(names_bound([alias])), is_import=True)


def _tree_of(path: Path) -> ast.Module:
    return _parsed(path.read_bytes() if path.exists() else b"")


@cache
def _parsed(source: bytes) -> ast.Module:
    return ast.parse(source)


@cache
def _home_of(name: str) -> Piece | None:
    """Few modules have to be parsed: a definition or an import shows its name at the start of a statement."""
    likely = (module for module, words in reversed(_headings().items()) if name in words)
    return next((piece for module in likely for piece in _own_pieces(module) if name in piece.defines), None)


@cache
def _headings() -> dict[str, set[str]]:
    texts = {module: file_of(module, OWN).read_text(encoding="utf-8") for module in own_modules()}
    return {module: set(re.findall(r"\w+", " ".join(_HEADING.findall(text)))) for module, text in texts.items()}


@cache
def _own_pieces(module: str) -> list[Piece]:
    return list(pieces_of(module))[::-1]


def _homes_for(code: str) -> dict[str, Piece]:
    return {name: piece for name in _mentions(code) if (piece := _home_of(name))}


@cache
def _mentions(code: str) -> frozenset[str]:
    """The names that `code` may look up in its module, and does not define there."""
    found: set[str] = set()
    scopes = [top := symtable.symtable(code, "<support>", "exec")]
    while scopes:
        scopes += (scope := scopes.pop()).get_children()
        is_function = isinstance(scope, symtable.Function)
        found |= {
            each.get_name()
            for each in scope.get_symbols()
            if (not each.is_local() and not each.is_free() if is_function else each.is_referenced())
        }
    return frozenset(
        found - {each.get_name() for each in top.get_symbols() if each.is_assigned() or each.is_imported()}
    )
