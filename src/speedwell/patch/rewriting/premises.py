"""What the source of the whole program shows to be so in every run. Each test goes by names, and errs towards no."""

import ast
import os
import re
from collections.abc import Iterator
from functools import cached_property
from types import CodeType

from speedwell.candidate import Region
from speedwell.observe.regions import last_line
from speedwell.patch.rewriting.bindings import Bindings
from speedwell.runtime.guards.stamps import names_bound, walk_scope

_HARMLESS_HANDLERS = re.compile(r"(\w+\.)*(Import|ModuleNotFound|OS|IO|File\w+|Permission|JSONDecode)Error")
_CONCURRENT_MODULES = r"threading|_thread|signal|concurrent|asyncio|atexit"
_CONCURRENCY = r"ThreadPool\w*|QThread|Process|fork|\w+_async"
_REPLACING = (
    r"mock|monkeypatch|setattr|__dict__|(f_)?(globals|locals)|__globals__|vars|exec|eval|modules|builtins|__builtins__"
    r"|__code__"
)
_LITERAL_PARTS = ast.Constant, ast.UnaryOp, ast.BinOp, ast.Tuple
_ERROR_SETTERS = ("seterr", "errstate", "seterrcall", "filterwarnings", "simplefilter", "catch_warnings")


class NoRewrite(Exception):
    """Why a region has no plain form."""


class Premises(Bindings):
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

    def never_imports(self, pattern: str, danger: str) -> None:
        for path, node in self._nodes:
            for module in _modules_of(node):
                if found := re.fullmatch(rf"({pattern})(\..*)?", module):
                    raise NoRewrite(f"{danger}: {_place(path, node)} imports `{found[1]}`")

    def runs_alone(self) -> None:
        danger = "a thread or a handler could look at it while it runs"
        self.never_imports(rf"{_CONCURRENT_MODULES}|multiprocessing\.dummy", danger)
        self.never_mentions(_CONCURRENCY, danger)

    def keeps_errors_quiet(self) -> None:
        for path, node in self._nodes:
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_ERROR_SETTERS):
                actions = node.args if ast.unparse(node.func).endswith("seterr") else node.args[:1]
                given = [*actions, *(each.value for each in node.keywords if each.arg != "category")]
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

    def spellings(self, name: str) -> list[str]:
        """A name, and those that `from ... import ... as` takes it from."""
        renamed = [node for _, node in self._nodes if isinstance(node, ast.alias) and node.asname]
        names = [name]
        for each in names:
            names += {alias.name for alias in renamed if alias.asname == each} - {*names}
        return names

    def is_literal(self, path: str, name: str) -> bool:
        """Whether a global is assigned once, and then a number that is written out."""
        found = self.meanings(path, name)
        for node in (node for tree in self.trees.values() for node in tree.body) if len(found) == 1 else ():
            if isinstance(node, ast.Assign) and not found.isdisjoint(ast.walk(node.targets[0])):
                parts = ast.walk(node.value)
                return not any(isinstance(part, ast.expr) and not isinstance(part, _LITERAL_PARTS) for part in parts)
        return False

    def is_one_function(self, path: str, name: str) -> bool:
        """Whether a global only ever holds what one `def` makes. A decorator other than Numba's may give anything."""
        match [*self.meanings(path, name)]:
            case [ast.FunctionDef(decorator_list=decorators) as node]:
                home = next(path for path, each in self._nodes if each is node)
                roots = (re.split(r"[.(]", ast.unparse(each))[0] for each in decorators)
                origins = (self.meanings(home, root) for root in roots)
                return all(each in ({"numba"}, {"numba.njit"}, {"numba.jit"}) for each in origins)
        return False

    def namesakes(self, qualified: str) -> int:
        """How many functions that the program defines, or takes from a library, may have this qualified name."""
        pending, count = [compile(tree, path, "exec", dont_inherit=True) for path, tree in self.trees.items()], 0
        for code in pending:
            pending += [each for each in code.co_consts if isinstance(each, CodeType)]
            # A lambda's qualified name depends on the version of Python.
            count += code.co_qualname == qualified or code.co_name == qualified.rpartition(".")[2] == "<lambda>"
        for path, node in self._nodes:
            if isinstance(node, ast.ImportFrom) and not self.files_of(node.module):
                count += any(alias.name == qualified for alias in node.names)
            elif isinstance(node, ast.Attribute) and node.attr == qualified:
                root = ast.unparse(node).partition(".")[0]
                count += bool(self.meanings(path, root)) and self.is_from_library(path, root)
        return count

    def classes_built_on(self, bases: set[str]) -> list[str]:
        """The names of the user's classes whose nearest library classes have these names."""
        classes = [node for node in self.definitions if isinstance(node, ast.ClassDef)]

        def roots(node: ast.ClassDef, seen: tuple[ast.ClassDef, ...]) -> Iterator[str]:
            for name in (ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in node.bases):
                own = [each for each in classes if each.name == name and each not in seen]
                yield from (root for each in own for root in roots(each, (*seen, each))) if own else [name]

        fits = {node: {*roots(node, (node,)), "object"} == {*bases, "object"} for node in classes}
        return sorted({node.name for node in classes} - {node.name for node in classes if not fits[node]})

    def lets_errors_through(self, region: Region) -> None:
        """A check that fails has to stop the program. A handler would go on with half of the work done."""
        self.never_mentions("suppress|raises|assertRaises", "an error in it could be swallowed")
        for path, node in self._nodes:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in ("__exit__", "__aexit__"):
                returns = (each for each in walk_scope(node.body) if isinstance(each, ast.Return))
                if any(each.value and ast.unparse(each.value) not in ("None", "False") for each in returns):
                    raise NoRewrite(f"the `{node.name}` at {_place(path, node)} could catch a failed check, and go on")
            if isinstance(node, ast.Try | ast.TryStar) and (body := _survived_by(node)):
                holds_it = path == region.path and body[0].lineno <= region.first_line <= last_line(body[-1])
                if holds_it or self._may_reach(region, path, body):
                    raise NoRewrite(f"the `try` at {_place(path, node)} could catch a failed check, and go on")

    def _may_reach(self, region: Region, path: str, body: list[ast.stmt]) -> bool:
        """Any value of the user's may run their code: it could be a callback, a generator or an object."""
        variables = names_bound([node for _, node in self._nodes if isinstance(node, ast.Name | ast.arg)])
        variables |= {node.name for node in self.definitions}
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Yield) or any(map(self.files_of, _modules_of(node))):
                return True  # a `with` block runs at the `yield` of its context manager
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and region.scope != "<module>":
                if node.id in variables or not self.is_from_library(path, node.id):
                    return True
        return False


def _survived_by(node: ast.Try | ast.TryStar) -> list[ast.stmt]:
    """The statements in which an error need not end the program. A jump out of `finally` drops any error."""
    if any(isinstance(each, ast.Return | ast.Break | ast.Continue) for each in walk_scope(node.finalbody)):
        return [node]
    return [] if all(map(_is_harmless, node.handlers)) else node.body


def _modules_of(node: ast.AST) -> list[str]:
    """The dotted names of the modules that a node may import."""
    if isinstance(node, ast.ImportFrom):
        return [node.module or "__init__", *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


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
