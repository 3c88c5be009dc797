"""What a global may stand for, followed through the imports between the user's files."""

import ast
import builtins
from collections.abc import Iterator, Mapping
from pathlib import Path

from speedwell.runtime.guards.stamps import names_bound, walk_scope

Meaning = ast.AST | str
"""The node that assigns a name, or the dotted name of a module or of something in a library."""
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


class Bindings:
    def __init__(self, trees: Mapping[str, ast.Module]) -> None:
        """Of the user's files that the program loaded, by path."""
        self.trees = trees

    def files_of(self, module: str | None) -> list[str]:
        """Those of the user's files that may be the module of this dotted name."""
        name = module.rpartition(".")[2] if module else "__init__"
        return [path for path in self.trees if name == Path(path).stem or Path(path).match(f"{name}/__init__.py")]

    def meanings(self, path: str, name: str, seen: frozenset[tuple[str, str]] = frozenset()) -> set[Meaning]:
        """Empty for a builtin, and for what a `*` among the file's opening lines takes from a library."""
        if (path, name) in seen:
            return {f"{path}:{name}"}
        found: set[Meaning] = set()
        for node in self._run_with_global(path, name):
            if isinstance(node, ast.Import | ast.ImportFrom):
                found.update(self._imported(node, path, name, seen | {(path, name)}))
            elif not isinstance(node, ast.alias) and _binds(node) == name:
                found.add(node)
        return found

    def is_from_library(self, path: str, name: str) -> bool:
        """Whether it is a builtin or a library's, however the program runs."""
        meanings = self.meanings(path, name)
        return all(isinstance(each, str) and not self.files_of(each.partition(".")[0]) for each in meanings)

    def _run_with_global(self, path: str, name: str) -> Iterator[ast.AST]:
        """The nodes of the scopes in which assigning the name assigns the global."""
        tree = self.trees[path]
        yield from walk_scope(tree.body)
        for scope in (node for node in ast.walk(tree) if isinstance(node, _SCOPES)):
            if any(isinstance(each, ast.Global) and name in each.names for each in walk_scope(scope.body)):
                yield from walk_scope(scope.body)

    def _imported(
        self, node: ast.Import | ast.ImportFrom, path: str, name: str, seen: frozenset[tuple[str, str]]
    ) -> Iterator[Meaning]:
        body = self.trees[path].body
        is_opening = node in body and not any(hasattr(each, "body") for each in body[: body.index(node)])
        for alias in (each for each in node.names if names_bound([each]) & {name, "*"}):
            member = name if alias.name == "*" else alias.name
            if isinstance(node, ast.Import):
                yield alias.name if alias.asname else name
            elif sources := self.files_of(node.module):
                found = {each for source in sources for each in self.meanings(source, member, seen)}
                yield from found or ([] if alias.name == "*" else [f"{node.module or member}.{member}"])
            elif alias.name != "*":
                yield f"{node.module}.{member}"
            elif not is_opening:
                yield node
            has_another = hasattr(builtins, name) or any("*" in names_bound([each]) for each in body if each != node)
            if has_another and not is_opening and alias.name != "*":
                yield node  # where it has not run, the name means something else


def _binds(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    return getattr(node, "name", None) or getattr(node, "rest", None)
