"""Chooses names that mean, where a region stands, what those of a plain candidate's code mean."""

import ast
import builtins
import re
from collections.abc import Collection, Iterator
from typing import Any

from speedwell.candidate import Region
from speedwell.observe.regions import last_line
from speedwell.patch.rewriting.premises import NoRewrite, Premises
from speedwell.runtime.guards.stamps import names_bound, walk_scope

_LIBRARIES = {
    "np": "import numpy as {}", "torch": "import torch as {}", "math": "import math as {}",
    "builtins": "import builtins as {}", "njit": "from numba import njit as {}",
}  # fmt: skip
_MARK = "_of_the_user"
"""Until the end, it keeps a variable of the user's apart from the builtin or library of the same name."""


class Scope:
    def __init__(self, region: Region, premises: Premises, global_names: Collection[str]) -> None:
        self.region, self.premises, self.file = region, premises, premises.trees[region.path]
        self.globals_read: set[str] = set()
        functions = (node for node in ast.walk(self.file) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
        around = [node for node in functions if node.lineno <= region.first_line <= last_line(node)]
        declared = {name for node in ast.walk(self.file) if isinstance(node, ast.Global) for name in node.names}
        self.global_names = {*global_names, *names_bound(self.file.body), *declared}
        trees = premises.trees.values()
        stars = (node for tree in trees for node in tree.body if isinstance(node, ast.ImportFrom))
        if any(node.names[0].name == "*" and premises.files_of(node.module) for node in stars):
            self.global_names.update(*(names_bound(tree.body) for tree in trees))
        self.local_names = set(region.local_names)
        """Those of the functions around it too, which hide a global even if the region never read them."""
        for node in around:
            shared = {name for each in walk_scope(node.body) if isinstance(each, ast.Global) for name in each.names}
            self.local_names |= names_bound([node.args, *node.body]) - shared
        self.taken = identifiers(around[0]) | self.local_names | declared if around else set(self.global_names)

    def adopt(self, entry: ast.FunctionDef, kernels: list[ast.stmt]) -> None:
        region = self.region
        names = {each.arg: name for each, name in zip(entry.args.args[1:], region.inputs, strict=True)}
        aliases = {alias: name for node in entry.body for alias, name in _globals_read_by(node)}
        entry.body = [node for node in entry.body if not _globals_read_by(node)]
        keys = [node for node in ast.walk(entry) if _global_key(node)]
        stored = {_global_key(node) for node in keys if isinstance(node.ctx, ast.Store)}  # type: ignore[attr-defined]
        self.globals_read = {*aliases.values(), *map(_global_key, keys)}
        if hidden := self.globals_read & self.local_names:
            raise NoRewrite(f"a local variable hides the global `{min(hidden)}`, which it needs")
        if stored:
            raise NoRewrite(f"it assigns the global `{min(stored)}` from inside a function")
        names |= aliases
        may_change = names_bound(region.body) | (
            region.local_names - region.shared_names if region.kind == "tail" else set()
        )
        if spoilt := {names[name] for name in assigned_in(entry.body) if name in names} - may_change:
            raise NoRewrite(f"its plain form would assign `{min(spoilt)}`, which your code leaves alone")
        self.taken |= self.globals_read | identifiers(entry) - names_bound(entry.body)
        # What the original assigned and nothing reads on arrival is free. So is an output that is always assigned.
        kept = identifiers(entry.body[-1]) if "UNBOUND" in ast.unparse(entry.body[-1]) else set()
        free = (
            names_bound(region.body) - {*names.values(), *self.globals_read} - (set(region.outputs) if kept else kept)
        )
        own = [name for name in dict.fromkeys(assigned_in(entry.body)) if name not in names]
        names |= {name: name for name in own if name in free or name not in self.taken}
        self.taken |= set(names.values())
        names |= {name: self._new(name) for name in own if name not in names}
        self.taken |= self.global_names | identifiers(self.file)
        for kernel in kernels:
            assert isinstance(kernel, ast.FunctionDef)
            function = region.scope.rpartition(".")[2].strip("_")
            names[kernel.name] = self._new(f"{function}_kernel" if function.isidentifier() else "kernel")
            kernel.name = names[kernel.name]
        names = {old: marked(new) for old, new in names.items()}
        entry.body = [Renamer(names).visit(node) for node in entry.body]

    def _new(self, stem: str) -> str:
        options = [stem, f"new_{stem}", *(f"{stem}_{number}" for number in range(2, len(self.taken) + 3))]
        self.taken.add(name := next(option for option in options if option not in self.taken))
        return name

    def resolve(self, kernels: list[ast.stmt], body: list[ast.stmt]) -> dict[str, bool]:
        """Respells libraries and hidden builtins. Gives the imports that the code needs, and whether each is new."""
        imports: dict[str, bool] = {}
        users = {*map(marked, [*self.region.inputs, *self.globals_read]), *names_bound(kernels)}
        for part, known, hidden in [*(([k], set(), set()) for k in kernels), (body, users, self.local_names)]:
            for node in (node for statement in part for node in ast.walk(statement)):
                known = known | names_bound([node]) if isinstance(node, ast.Name | ast.arg) else known
            names = {name: name.removesuffix(_MARK) for name in known if marked(name.removesuffix(_MARK)) == name}
            for name in sorted({n.id for each in part for n in ast.walk(each) if isinstance(n, ast.Name)} - known):
                if name in _LIBRARIES:
                    names[name] = self._imported(name, imports)
                elif not hasattr(builtins, name):
                    raise NoRewrite(f"its fast form needs `{name}`, which only a guarded patch has")
                elif name in self.global_names or name in hidden:
                    names[name] = f"{self._imported('builtins', imports)}.{name}"
            part[:] = [Renamer(names).visit(each) for each in part]
        return imports

    def _imported(self, library: str, imports: dict[str, bool]) -> str:
        def line(name: str) -> str:
            return re.sub(r"\b(\w+) as \1$", r"\1", _LIBRARIES[library].format(name))

        for node in self.file.body:
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                name, start = min(names_bound([alias])), ast.unparse(node).partition("import ")[0]
                is_sure = node.lineno < self._top and name not in self.local_names
                is_sure = is_sure and len(self.premises.meanings(self.region.path, name)) == 1
                if is_sure and f"{start}import {ast.unparse(alias)}" == line(name):
                    imports[line(name)] = False
                    return name
        name = library
        while line(name) not in imports and (name in self.global_names or name in self.local_names):
            name += "_"
        imports[line(name)] = True
        return name

    @property
    def _top(self) -> int:
        return next(node.lineno for node in self.file.body if last_line(node) >= self.region.first_line)


def marked(name: str) -> str:
    """How the code spells a name of the user's until it is resolved."""
    return name + _MARK * (name in (*_LIBRARIES, "module") or hasattr(builtins, name))


class Renamer(ast.NodeTransformer):
    def __init__(self, names: dict[str, str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.names.get(node.id, node.id), node.ctx)  # a dotted name prints as it should

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(self.names.get(node.arg, node.arg))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return ast.Name(marked(_global_key(node)), node.ctx) if _global_key(node) else self.generic_visit(node)


def identifiers(tree: ast.AST) -> set[str]:
    return {name for node in ast.walk(tree) for name in [getattr(node, "id", None), getattr(node, "arg", None)] if name}


def assigned_in(body: list[ast.stmt]) -> Iterator[str]:
    return (node.id for node in walk_scope(body) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _global_key(node: ast.AST) -> str:
    match node:
        case ast.Subscript(ast.Name("module"), ast.Constant(str(name))):
            return name
    return ""


def _globals_read_by(node: ast.stmt) -> list[tuple[str, str]]:
    """For a line that only reads globals: its name for each, and the user's."""
    if not isinstance(node, ast.Assign):
        return []
    values: list[Any] = getattr(node.value, "elts", [node.value])
    if isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "globals_of":
        keys = list(map(ast.literal_eval, node.value.args[1:]))
    else:
        keys = list(map(_global_key, values))
    return list(zip(assigned_in([node]), keys, strict=True)) if keys and all(keys) else []
