"""Moves the body of a plain candidate's entry into the user's scope, and their names."""

import ast
import builtins
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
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
    body = [*_with_asserts(entry.body[:-1], checks), entry.body[-1]]
    *body, last = _assigning_outputs(body, region.outputs, {*region.inputs, *scope.globals_read})
    body += _ending(last, region)
    body = _joined_asserts(_without_aliases(body, region.outputs), WIDTH - region.first_column)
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
        shared = {name for node in ast.walk(self.file) if isinstance(node, ast.Global) for name in node.names}
        self.global_names |= shared
        self.taken = set(self.global_names) if region.scope == "<module>" else _identifiers(outer)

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
        return ast.Name(self.names.get(node.id, node.id), node.ctx)  # a dotted name prints as it should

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


def _with_asserts(body: list[ast.stmt], checks: Checks) -> Iterator[ast.stmt]:
    """A check with no message is on the inputs. Those further on keep theirs."""
    is_prologue = True
    for node in [*body, None]:
        call = node.value if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
        if call and checks.take(call):
            continue
        yield from ast.parse("\n".join(f"assert {condition}" for condition in checks.flush())).body
        if call and (function := ast.unparse(call.func)) in ("assume", *["require"] * is_prologue):
            yield from map(ast.Assert, call.args if function == "assume" else call.args[:1])
        elif node:
            is_prologue &= _is_alias(node)
            yield node


def _joined_asserts(body: list[ast.stmt], width: int) -> list[ast.stmt]:
    joined: list[ast.stmt] = []
    for node in body:
        last = joined[-1] if joined else None
        if isinstance(last, ast.Assert) and isinstance(node, ast.Assert):
            tests = [part for each in (last.test, node.test) for part in _conjuncts(each)]
            if len(ast.unparse(both := ast.Assert(ast.BoolOp(ast.And(), tests)))) <= width:
                joined[-1] = both
                continue
        joined.append(node)
    return joined


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


class _Asserter(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(ast.Name("require"), [condition, reason]):
                if isinstance(reason, ast.Constant):
                    reason.value = re.sub(r"^\S+:\d+: ", "", str(reason.value))
                return ast.copy_location(ast.Assert(condition, reason), node)
        return node


def _is_alias(node: ast.stmt) -> bool:
    """Whether it only gives names to attributes, or to items at fixed places."""
    parts = ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Tuple, ast.expr_context
    if not isinstance(node, ast.Assign) or not all(isinstance(part, parts) for part in ast.walk(node.value)):
        return False
    targets = _parts(node.targets[0])
    return len(targets) == len(_parts(node.value)) and all(isinstance(each, ast.Name) for each in targets)


def _parts(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) and len(node.elts) > 1 else [node]


def _without_aliases(body: list[ast.stmt], outputs: Collection[str]) -> list[ast.stmt]:
    """An attribute that the opening lines name only for their checks, or a device, is spelled out instead."""
    opening = list(takewhile(lambda node: isinstance(node, ast.Assert) or _is_alias(node), body[:-1]))
    rest, kept = body[len(opening) :], []
    needed = set(outputs).union(*map(_identifiers, rest))
    assigned, spelled = set(_assigned_in(rest)), dict[str, str]()
    for node in opening:
        node = _Renamer(spelled).visit(node)
        if not isinstance(node, ast.Assign):
            kept.append(node)
            continue
        left: dict[str, str] = {}
        for target, value in zip(_parts(node.targets[0]), _parts(node.value), strict=True):
            name, source = ast.unparse(target), ast.unparse(value)
            is_device = source.endswith(".device") and assigned.isdisjoint({name, *re.findall(r"\w+", source)})
            (spelled if name not in needed or (is_device and name not in outputs) else left)[name] = source
        kept += ast.parse(f"{', '.join(left)} = {', '.join(left.values())}" * bool(left)).body
    return ast.parse("\n".join(ast.unparse(node) for node in [*kept, *map(_Renamer(spelled).visit, rest)])).body


def _assigning_outputs(body: list[ast.stmt], outputs: Sequence[str], given: set[str]) -> list[ast.stmt]:
    """A variable that ends up as an output takes its name, if the output's earlier value is not needed by then."""
    last: Any = body[-1]
    for output, value in zip(outputs, list(last.value.elts), strict=False):
        while isinstance(value, ast.Call) and ast.unparse(value.func) in ("int", "float", "bool", "np.float64"):
            value = value.args[0]
        name = value.id if isinstance(value, ast.Name) and value.id not in {*given, *outputs} else ""
        if (at := next((at for at, node in enumerate(body) if name in _assigned_in([node])), None)) is not None:
            first = body[at]
            later = [*(first.targets if isinstance(first, ast.Assign) else [first]), *body[at + 1 :]]
            if not any(output in _identifiers(node) for node in later) and "UNBOUND" not in _identifiers(last):
                body = [_Renamer({name: output}).visit(node) for node in body]
    return body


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
