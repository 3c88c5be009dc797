"""Copies the parts of `speedwell.runtime` that some code needs, so that the code runs without speedwell."""

import ast
import symtable
import sys
from dataclasses import dataclass
from functools import cache

from speedwell import runtime
from speedwell.runtime.guards.stamps import names_bound


@dataclass(frozen=True)
class Piece:
    """One top-level statement of a runtime module."""

    text: str
    defines: frozenset[str]
    mentions: frozenset[str]
    is_import: bool = False


def support_for(code: str) -> str:
    """The text to put before `code` to make a module of it: every runtime name that it reaches."""
    pieces = _pieces()
    wanted = set(_mentions(code))
    chosen: set[Piece] = set()
    while more := [piece for piece in pieces if piece not in chosen and piece.defines & wanted]:
        chosen.update(more)
        wanted.update(*(piece.mentions for piece in more))
    definitions = [piece.text for piece in pieces if piece in chosen and not piece.is_import]
    text = _import_block([piece.text for piece in chosen if piece.is_import])
    for previous, definition in zip(["\n", *definitions], definitions, strict=False):
        text += ("\n\n\n" if "\n" in previous + definition else "\n") + definition
    return text.lstrip("\n") + "\n\n\n" if text else ""


def _import_block(imports: list[str]) -> str:
    def order(line: str) -> tuple[bool, bool, str]:
        keyword, module = line.split()[:2]
        return module.partition(".")[0] not in sys.stdlib_module_names, keyword == "from", line

    return "\n".join(sorted(set(imports), key=order))


def _mentions(code: str) -> frozenset[str]:
    """The names that `code` may look up in its module."""
    found: set[str] = set()
    scopes = [symtable.symtable(code, "<support>", "exec")]
    while scopes:
        scopes += (scope := scopes.pop()).get_children()
        is_function = isinstance(scope, symtable.Function)
        found |= {
            each.get_name()
            for each in scope.get_symbols()
            if (not each.is_local() and not each.is_free() if is_function else each.is_referenced())
        }
    return frozenset(found)


@cache
def _pieces() -> tuple[Piece, ...]:
    """Every module's statements, each module after those that it imports."""
    paths = runtime.modules()
    pieces: list[Piece] = []
    seen: set[str] = set()

    def add(module: str) -> None:
        if module in seen:
            return
        seen.add(module)
        text = paths[module].read_text(encoding="utf-8")
        lines = text.split("\n")
        for node in ast.parse(text).body:
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(f"{runtime.__name__}."):
                add(node.module or "")
            else:
                pieces.extend(_pieces_of(node, lines))

    for module in paths:
        add(module)
    return tuple(pieces)


def _pieces_of(node: ast.stmt, lines: list[str]) -> list[Piece]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        start = "import" if isinstance(node, ast.Import) else f"from {node.module} import"
        return [
            Piece(f"{start} {ast.unparse(alias)}", frozenset(names_bound([alias])), frozenset(), is_import=True)
            for alias in node.names
        ]
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())]) - 1
    while first and lines[first - 1].startswith("#"):
        first -= 1
    defines = names_bound([node])
    if isinstance(node, ast.FunctionDef):
        # `@overload(f)` is never mentioned by name, yet `f` is nothing without it.
        for decorator in node.decorator_list:
            if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("overload"):
                defines |= _mentions(ast.unparse(decorator.args[0]))
    text = "\n".join(lines[first : node.end_lineno])
    return [Piece(text, frozenset(defines), _mentions(text))]
