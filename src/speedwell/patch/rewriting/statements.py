"""Moves the body of a plain candidate's entry into the user's scope, and their names."""

import ast
import builtins
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from speedwell.candidate import Candidate, Region, Rewrite
from speedwell.observe.regions import last_line
from speedwell.patch.layout import WIDTH, laid_out
from speedwell.patch.rewriting.checks import Checks
from speedwell.patch.rewriting.premises import NoRewrite, Premises
from speedwell.runtime.guards.stamps import names_bound, walk_scope

MOST_LINES = 40
"""That one run adds to the user's files."""
_LIBRARIES = {
    "np": "import numpy as {}", "torch": "import torch as {}", "math": "import math as {}",
    "builtins": "import builtins as {}", "njit": "from numba import njit as {}",
}  # fmt: skip


def as_rewrite(candidate: Candidate, premises: Premises, global_names: Collection[str]) -> Candidate:
    """Raises `NoRewrite`. `global_names` are those that the region's module had when it was captured."""
    region, entry = candidate.region, (tree := ast.parse(candidate.code)).body[-1]
    assert isinstance(entry, ast.FunctionDef)
    premises.lets_errors_through(region)
    _loses_no_code(candidate, premises)
    scope = _Scope(region, premises, global_names)
    scope.adopt(entry, kernels := tree.body[:-1])
    checks = Checks(premises, region, scope.globals_read)
    checks.alone()
    body = _without_unused(list(_with_asserts(entry.body[:-1], checks, region.first_column)), ending := entry.body[-1])
    body += _ending(ending, region)
    kernels, body = ([_Asserter().visit(node) for node in part] for part in (kernels, body))
    imports = scope.resolve(kernels, body)
    asserted = [
        ast.unparse(node.test) for part in kernels + body for node in ast.walk(part) if type(node) is ast.Assert
    ]
    helpers = ", ".join(dict.fromkeys(f"`{helper.qualname}`" for helper in candidate.inlined))
    heading = [f"# This does the work of {helpers} too, so keep them alike."] * bool(helpers)
    rewrite = Rewrite(
        laid_out("\n".join([*heading, *map(ast.unparse, body), ""]), WIDTH - region.first_column),
        imports=tuple(line for line, is_new in imports.items() if is_new),
        definitions=laid_out("".join(f"{ast.unparse(kernel)}\n" for kernel in kernels)),
        checked=tuple(dict.fromkeys(asserted)),
        proved=tuple(checks.proved),
    )
    if rewrite.added_lines > MOST_LINES:
        raise NoRewrite(f"its plain form takes {rewrite.added_lines} lines, and a rewrite may add {MOST_LINES}")
    copies = [f"the work of {helpers} is copied into it, so later edits there do not reach it"] * bool(helpers)
    code = "\n".join([*imports, rewrite.definitions])
    return replace(candidate, code=code, rewrite=rewrite, caveats=(*candidate.caveats, *copies))


def _loses_no_code(candidate: Candidate, premises: Premises) -> None:
    """A branch that a fast path leaves to the original would be gone. Only one that raises may become a check."""
    for lines in candidate.exits:
        nodes = ast.walk(premises.trees[lines.path]) if lines.path in premises.trees else ()
        if not any(isinstance(node, ast.Raise | ast.Assert) and node.lineno == lines.first for node in nodes):
            raise NoRewrite(f"the branch at line {lines.first} has no plain form, and would be lost")


class _Scope:
    """Chooses names that mean, where the region stands, what the entry's names mean."""

    def __init__(self, region: Region, premises: Premises, global_names: Collection[str]) -> None:
        self.region, self.premises, self.file = region, premises, premises.trees[region.path]
        self.global_names = {*global_names, *names_bound(self.file.body)}
        self.globals_read: set[str] = set()
        outer = next(node for node in self.file.body if last_line(node) >= region.first_line)
        in_sight = self.file if region.scope == "<module>" else outer
        self.taken = _identifiers(in_sight) | (self.global_names if region.scope == "<module>" else set())

    def adopt(self, entry: ast.FunctionDef, kernels: list[ast.stmt]) -> None:
        region = self.region
        names = {each.arg: name for each, name in zip(entry.args.args[1:], region.inputs, strict=True)}
        aliases = {alias: name for node in entry.body for alias, name in _globals_read_by(node)}
        entry.body = [node for node in entry.body if not _globals_read_by(node)]
        keys = [node for node in ast.walk(entry) if _global_key(node)]
        stored = {_global_key(node) for node in keys if isinstance(node.ctx, ast.Store)}  # type: ignore[attr-defined]
        self.globals_read = {*aliases.values(), *map(_global_key, keys)}
        if hidden := self.globals_read & region.local_names:
            raise NoRewrite(f"a local variable hides the global `{min(hidden)}`, which it needs")
        if stored:
            raise NoRewrite(f"it assigns the global `{min(stored)}` from inside a function")
        names |= aliases
        self.taken |= self.globals_read | _identifiers(entry) - names_bound(entry.body)
        # What the original assigned and nothing reads on arrival is free. So is an output that is always assigned.
        kept = _identifiers(entry.body[-1]) if "UNBOUND" in ast.unparse(entry.body[-1]) else set()
        free = (
            names_bound(region.body) - {*names.values(), *self.globals_read} - (set(region.outputs) if kept else kept)
        )
        own = [name for name in dict.fromkeys(_assigned_in(entry.body)) if name not in names]
        names |= {name: name for name in own if name in free or name not in self.taken}
        self.taken |= set(names.values())
        names |= {name: self._new(name) for name in own if name not in names}
        self.taken |= self.global_names | _identifiers(self.file)
        for kernel in kernels:
            assert isinstance(kernel, ast.FunctionDef)
            function = region.scope.rpartition(".")[2].strip("_")
            names[kernel.name] = self._new(f"{function}_kernel" if function.isidentifier() else "kernel")
            kernel.name = names[kernel.name]
        entry.body = [_Renamer(names).visit(node) for node in entry.body]

    def _new(self, stem: str) -> str:
        options = [stem, f"new_{stem}", *(f"{stem}_{number}" for number in range(2, len(self.taken) + 3))]
        self.taken.add(name := next(option for option in options if option not in self.taken))
        return name

    def resolve(self, kernels: list[ast.stmt], body: list[ast.stmt]) -> dict[str, bool]:
        """Respells libraries and hidden builtins. Gives the imports that the code needs, and whether each is new."""
        imports: dict[str, bool] = {}
        users = {*self.region.inputs, *self.globals_read, *names_bound(kernels)}
        for part, known, hidden in [*(([k], set(), set()) for k in kernels), (body, users, self.region.local_names)]:
            for node in (node for statement in part for node in ast.walk(statement)):
                known = known | names_bound([node]) if isinstance(node, ast.Name | ast.arg) else known
            names = {}
            for name in sorted({n.id for each in part for n in ast.walk(each) if isinstance(n, ast.Name)} - known):
                if name in _LIBRARIES:
                    names[name] = self._imported(name, imports)
                elif not hasattr(builtins, name):
                    raise NoRewrite(f"its fast form needs `{name}`, which only a guarded patch has")
                elif name in self.global_names or name in hidden:
                    names[name] = f"{self._imported('builtins', imports)}.{name}"
            part[:] = [_Renamer(names).visit(each) for each in part]
        return imports

    def _imported(self, library: str, imports: dict[str, bool]) -> str:
        def line(name: str) -> str:
            return re.sub(r"\b(\w+) as \1$", r"\1", _LIBRARIES[library].format(name))

        for node in self.file.body:
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                name, start = min(names_bound([alias])), ast.unparse(node).partition("import ")[0]
                is_sure = len(self.premises.bindings(self.region.path, name)) == 1 and node.lineno < self._top
                if (
                    f"{start}import {ast.unparse(alias)}" == line(name)
                    and is_sure
                    and name not in self.region.local_names
                ):
                    imports[line(name)] = False
                    return name
        name = library
        while line(name) not in imports and (name in self.global_names or name in self.region.local_names):
            name += "_"
        imports[line(name)] = True
        return name

    @property
    def _top(self) -> int:
        return next(node.lineno for node in self.file.body if last_line(node) >= self.region.first_line)


class _Renamer(ast.NodeTransformer):
    def __init__(self, names: dict[str, str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.names.get(node.id, node.id), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return ast.Name(_global_key(node), node.ctx) if _global_key(node) else self.generic_visit(node)


def _identifiers(tree: ast.AST) -> set[str]:
    return {name for node in ast.walk(tree) for name in [getattr(node, "id", None), getattr(node, "arg", None)] if name}


def _assigned_in(body: list[ast.stmt]) -> Iterator[str]:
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
    return list(zip(_assigned_in([node]), keys, strict=True)) if keys and all(keys) else []


def _with_asserts(body: list[ast.stmt], checks: Checks, column: int) -> Iterator[ast.stmt]:
    pending: list[str] = []
    for node in [*body, None]:
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            if checks.take(call):
                continue
            if ast.unparse(call.func) in ("assume", "require"):
                conditions = call.args if ast.unparse(call.func) == "assume" else call.args[:1]
                pending += [*checks.flush(), *(f"({ast.unparse(each)})" for each in conditions)]
                continue
        lines: list[str] = []
        for condition in dict.fromkeys([*pending, *checks.flush()]):
            fits = lines and column + len(f"{lines[-1]} and {condition}") <= WIDTH
            lines[-1:] = [f"{lines[-1]} and {condition}"] if fits else [*lines[-1:], f"assert {condition}"]
        yield from ast.parse("\n".join(lines)).body
        pending = []
        if node:
            yield node


class _Asserter(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(ast.Name("require"), [condition, reason]):
                if isinstance(reason, ast.Constant):
                    reason.value = re.sub(r"^\S+:\d+: ", "", str(reason.value))
                return ast.copy_location(ast.Assert(condition, reason), node)
        return node


def _without_unused(body: list[ast.stmt], ending: ast.stmt) -> list[ast.stmt]:
    """The prologue reads some attributes only to guard them."""
    kept: list[ast.stmt] = []
    for node in reversed(body):
        read = set().union(*map(_identifiers, [*kept, ending]))
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute | ast.Name | ast.Tuple):
            is_plain = all(isinstance(part, ast.Name | ast.Tuple | ast.Store) for part in ast.walk(node.targets[0]))
            if is_plain and read.isdisjoint(_assigned_in([node])):
                continue
        kept.insert(0, node)
    return kept


def _ending(last: ast.stmt, region: Region) -> list[ast.stmt]:
    assert isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple)
    values = last.value.elts
    if region.kind == "tail":
        return [ast.Return(values[0])]
    sure, maybe = {}, []
    for name, value in zip(region.outputs, values, strict=False):
        earlier = (name, "UNBOUND", f"module.get({name!r}, UNBOUND)")
        if isinstance(value, ast.IfExp) and ast.unparse(value.orelse) in earlier:
            maybe.append((name, value))
        elif ast.unparse(value) not in earlier:
            sure[name] = ast.unparse(value)
    if any(_identifiers(value.test) & sure.keys() or _identifiers(value.body) & sure.keys() for _, value in maybe):
        raise NoRewrite("it hands back a variable that it assigns only sometimes")
    lines = [f"{', '.join(sure)} = {', '.join(sure.values())}"] * bool(sure)
    lines += [f"if {ast.unparse(value.test)}:\n {name} = {ast.unparse(value.body)}" for name, value in maybe]
    return ast.parse("\n".join(lines)).body
