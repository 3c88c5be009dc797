"""What the source of the whole program shows to be so in every run. Each test goes by names, and errs towards no."""

import ast
import builtins
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from speedwell.candidate import Region
from speedwell.observe.regions import last_line
from speedwell.runtime.guards.stamps import names_bound, walk_scope

_HARMLESS_HANDLERS = re.compile(r"(\w+\.)*(Import|ModuleNotFound|OS|IO|File\w+|Permission|JSONDecode)Error")
_CONCURRENCY = r"threading|_thread|signal|concurrent|asyncio|ThreadPool\w*|dummy|QThread|atexit"
_REPLACING = r"mock|monkeypatch|setattr|__dict__|globals|vars|exec|eval|modules|builtins|__builtins__|__code__"
_LITERAL_PARTS = ast.Constant, ast.UnaryOp, ast.BinOp, ast.Tuple
_ERROR_SETTERS = ("seterr", "errstate", "seterrcall", "filterwarnings", "simplefilter", "catch_warnings")


class NoRewrite(Exception):
    """Why a region has no plain form."""


class Premises:
    def __init__(self, trees: Mapping[str, ast.Module]) -> None:
        """Of the user's files that the program loaded, by path."""
        self.trees = trees

    @cached_property
    def _nodes(self) -> list[tuple[str, ast.AST]]:
        return [(path, node) for path, tree in self.trees.items() for node in ast.walk(tree)]

    @cached_property
    def _words(self) -> dict[str, str]:
        """Every identifier, with a place where it stands."""
        return {word: _place(path, node) for path, node in reversed(self._nodes) for word in _words_of(node)}

    @cached_property
    def definitions(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
        kinds = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
        return [node for _, node in self._nodes if isinstance(node, kinds)]

    def never_mentions(self, pattern: str, danger: str) -> None:
        for word, place in self._words.items():
            if re.fullmatch(pattern, word):
                raise NoRewrite(f"{danger}: {place} has `{word}`")

    def runs_alone(self) -> None:
        self.never_mentions(_CONCURRENCY, "a thread or a handler could look at it while it runs")

    def keeps_errors_quiet(self) -> None:
        for path, node in self._nodes:
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_ERROR_SETTERS):
                given = [*node.args[:1], *(each.value for each in node.keywords if each.arg != "category")]
                if any(getattr(each, "value", None) not in ("ignore", "warn", "default", "once") for each in given):
                    raise NoRewrite(f"{_place(path, node)} may make a floating-point error raise")

    def never_replaces(self, *names: str) -> None:
        """Nothing stores an attribute of such a name, other than on `self`."""
        danger = f"`{names[0]}` could be replaced"
        self.never_mentions(_REPLACING, danger)
        for path, node in self._nodes:
            if isinstance(node, ast.Attribute) and node.attr in names and not isinstance(node.ctx, ast.Load):
                if ast.unparse(node.value) != "self":
                    raise NoRewrite(f"`{node.attr}` could be replaced: {_place(path, node)} assigns it")

    def has_plain_attributes(self, *names: str) -> None:
        self.never_mentions("__(get|set)attr(ibute)?__|__[gs]et__", "an attribute could be computed by code")
        for node in self.definitions:
            if node.name in names and any("property" in ast.unparse(each) for each in node.decorator_list):
                raise NoRewrite(f"`{node.name}` could be a property")
        for path, each in self._nodes:
            if isinstance(each, ast.Call) and ast.unparse(each.func) == "property":
                raise NoRewrite(f"an attribute could be computed by code: {_place(path, each)} makes a property")

    def bindings(self, path: str, name: str) -> list[ast.AST]:
        """The nodes that may assign a global."""
        tree = self.trees[path]
        scopes = [tree.body] + [
            node.body
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            and any(isinstance(each, ast.Global) and name in each.names for each in walk_scope(node.body))
        ]
        return [node for scope in scopes for node in walk_scope(scope) if _binds(node) == name]

    def is_literal(self, path: str, name: str) -> bool:
        """Whether a global is assigned once, and then a number that is written out."""
        found = self.bindings(path, name)
        for node in self.trees[path].body if len(found) == 1 else ():
            if isinstance(node, ast.Assign) and found[0] in ast.walk(node.targets[0]):
                parts = ast.walk(node.value)
                return not any(isinstance(part, ast.expr) and not isinstance(part, _LITERAL_PARTS) for part in parts)
        return False

    def lets_errors_through(self, region: Region) -> None:
        """A check that fails has to stop the program. A handler would go on with half of the work done."""
        self.never_mentions("suppress", "an error in it could be swallowed")
        for path, node in self._nodes:
            if isinstance(node, ast.Try | ast.TryStar) and not all(map(_is_harmless, node.handlers)):
                holds_it = path == region.path and node.lineno <= region.first_line <= last_line(node.body[-1])
                if holds_it or (region.scope != "<module>" and self._may_call_users_code(path, node.body)):
                    raise NoRewrite(f"the `try` at {_place(path, node)} could catch a failed check, and go on")

    def _may_call_users_code(self, path: str, body: list[ast.stmt]) -> bool:
        own = {node.name for node in self.definitions}
        for node in (node for statement in body for node in ast.walk(statement)):
            if own.intersection(_words_of(node)):
                return True
            if isinstance(node, ast.Call):
                root = ast.unparse(node.func).partition(".")[0]
                found = self.bindings(path, root)
                if not (all(isinstance(each, ast.alias) for each in found) if found else hasattr(builtins, root)):
                    return True
        return False


def _binds(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name | ast.alias):
        return next(iter(names_bound([node])), None)
    return getattr(node, "name", None)


def _is_harmless(handler: ast.ExceptHandler) -> bool:
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return all(kind and _HARMLESS_HANDLERS.fullmatch(ast.unparse(kind)) for kind in kinds)


def _words_of(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute) and node.attr == "eval":  # as in `model.eval()`
        return
    for field in ("id", "attr", "name", "asname", "module"):
        if isinstance(text := getattr(node, field, None), str):
            yield from text.split(".")


def _place(path: str, node: ast.AST) -> str:
    return f"{os.path.basename(path)}:{getattr(node, 'lineno', 1)}"
