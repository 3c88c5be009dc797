"""The blocks of a source file, and the regions that can be cut from them."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from speedwell.candidate import Region, RegionKind
from speedwell.observe.liveness import NO_NAMES, Liveness, Names, declared, names_captured, names_read, surely_assigned
from speedwell.runtime.guards.stamps import (
    COMPREHENSION_NODES,
    FUNCTION_NODES,
    NAMESPACE_READERS,
    names_bound,
    walk_scope,
)
from speedwell.runtime.guards.unnamed import EVERY_NAME, UnnamedReads

Function = ast.FunctionDef | ast.AsyncFunctionDef
_INTERRUPT_HANDLER = re.compile(r"^[ \t]*(finally|except)\s*:|\b(KeyboardInterrupt|BaseException|atexit)\b", re.M)
_ONLOOKER_HINT = re.compile(r"frame|inspect|_locals|f_globals|__main__|modules|level|eval_env")


def split_lines(text: str) -> list[str]:
    """Lines as Python counts them, with their endings. `str.splitlines` would also split at a form feed."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def last_line(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


@dataclass(frozen=True)
class Onlookers:
    """What the program's other files can read of this one without naming it, or after Ctrl-C."""

    of_frames: bool = False
    of_modules: bool = False
    of_interrupts: bool = False

    @staticmethod
    def among(texts: Iterable[str]) -> "Onlookers":
        texts = list(texts)
        files = [UnnamedReads(ast.parse(text)) for text in texts if _ONLOOKER_HINT.search(text)]
        return Onlookers(
            any(file.in_any_frame for file in files),
            any(file.in_any_module for file in files),
            any(map(_INTERRUPT_HANDLER.search, texts)),
        )


@dataclass(frozen=True, eq=False)
class File:
    tree: ast.Module
    is_importable: bool
    onlookers: Onlookers

    @cached_property
    def unnamed_reads(self) -> UnnamedReads:
        return UnnamedReads(self.tree)

    @cached_property
    def namespace_readers(self) -> Names:
        """`locals` and its like, with the other names that the file gives them."""
        readers = set(NAMESPACE_READERS)
        for node in ast.walk(self.tree):
            match node:
                case ast.Assign([ast.Name(new)], ast.Name(old) | ast.Attribute(ast.Name("builtins"), old)):
                    readers |= {new} if old in ("locals", "vars") else set()
                case ast.alias("locals" | "vars", str(new)):
                    readers.add(new)
        return frozenset(readers)


@dataclass(frozen=True, eq=False)
class Scope:
    path: str
    name: str
    node: Function | ast.Module
    enclosing: Names
    """The local names of the functions around it."""
    file: File

    @cached_property
    def own_names(self) -> Names:
        if isinstance(self.node, ast.Module):
            return NO_NAMES
        return frozenset(names_bound([self.node.args, *self.node.body])) - self.outer_names

    @cached_property
    def outer_names(self) -> Names:
        return declared(self.node.body, ast.Global) | declared(self.node.body, ast.Nonlocal)

    @cached_property
    def local_names(self) -> Names:
        free = self.enclosing & (names_read(self.node.body) | self.outer_names)
        return self.own_names | (free - declared(self.node.body, ast.Global))

    @cached_property
    def reads_namespace(self) -> bool:
        """Whether it looks names up in ways that no analysis can follow. `vars(thing)` does not."""
        harmless = {
            node.func
            for node in ast.walk(self.node)
            if isinstance(node, ast.Call) and node.args and getattr(node.func, "id", "") in ("vars", "dir")
        }
        readers = self.file.namespace_readers - (NAMESPACE_READERS & (names_bound(self.node.body) | self.own_names))
        if not isinstance(self.node, ast.Module):
            readers -= {"globals"}
        return any(getattr(node, "id", "") in readers and node not in harmless for node in ast.walk(self.node))

    @cached_property
    def always_live(self) -> Names:
        bound, onlookers = frozenset(names_bound(self.node.body)), self.file.onlookers
        unnamed = self.file.unnamed_reads.of(self.node)
        is_open_module = self.node is self.file.tree and (self.file.is_importable or onlookers.of_modules)
        is_open = is_open_module or onlookers.of_frames or self.reads_namespace or EVERY_NAME in unnamed
        return (bound if is_open else bound & unnamed) | self.outer_names | names_captured(self.node.body)

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.node.body)

    @cached_property
    def assigned(self) -> Mapping[ast.stmt, Names]:
        parameters = set() if isinstance(self.node, ast.Module) else names_bound([self.node.args])
        return surely_assigned(self.node.body, (self.local_names - self.own_names) | parameters)

    def needs(self, body: Sequence[ast.stmt], outputs: Names) -> Names:
        """The names whose value on arrival matters to `body`."""
        return self.with_instance(Liveness(body, outputs).at_start)

    def with_instance(self, names: Names) -> Names:
        """`super()` reads the first parameter."""
        if "super" in names and not isinstance(self.node, ast.Module):
            names |= {parameter.arg for parameter in (self.node.args.posonlyargs + self.node.args.args)[:1]}
        return names


@dataclass(frozen=True, eq=False)
class Block:
    """Statements that follow one another at one indentation."""

    scope: Scope
    body: list[ast.stmt]
    depth: int
    in_try: bool
    lines: Sequence[str]

    def run(self, start: int, stop: int) -> Region | None:
        """`body[start:stop]` as a run or else as a tail, if it can be either."""
        body = self.body[start:stop]
        if not all(map(self.can_guard, range(start, stop))):
            return None
        bound = frozenset(names_bound(body))
        returns = any(isinstance(node, ast.Return) for node in walk_scope(body))
        if not returns:
            live = self.scope.liveness.after[body[-1]] | self.scope.always_live
            return self.region("run", body, bound & live)
        ends = stop == len(self.body) and (self.body is self.scope.node.body or isinstance(body[-1], ast.Return))
        # What a tail assigns is lost, so nothing may be left that could read it.
        seen_later = self.scope.outer_names | names_captured(self.scope.node.body, skip=body)
        if ends and not self.in_try and not bound & seen_later and isinstance(self.scope.node, ast.FunctionDef):
            return self.region("tail", body, NO_NAMES)
        return None

    def expression(self, node: ast.expr) -> Region:
        return self.region("expression", [ast.copy_location(ast.Return(node), node)], NO_NAMES)

    def can_guard(self, index: int) -> bool:
        """Whether a statement has its lines to itself, and can move under an `if`."""
        node = self.body[index]
        line = self.lines[node.lineno - 1].encode()
        following = self.body[index + 1 : index + 2]
        if line[: node.col_offset].strip() or re.match(rb"\s*elif\b", line):
            return False
        if following and following[0].lineno == last_line(node):
            return False
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and index == 0:
            return False
        if self.body is self.scope.node.body and self.scope.name == "<module>" and isinstance(node, Function):
            return False
        fixed = ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom | ast.ClassDef | ast.Delete
        suspends = ast.Yield | ast.YieldFrom | ast.Await | ast.AsyncFor | ast.AsyncWith
        return not any(isinstance(part, fixed | suspends) for part in walk_scope([node])) and not _jumps_out(node)

    def names_at(self, index: int) -> Names:
        """Every name that a region which starts at this statement could need."""
        node = self.body[index]
        live = self.scope.liveness.before[node] | self.scope.always_live
        mentioned = {name for name in live if self._last_mentions.get(name, -1) >= index}
        return self.scope.with_instance(self._liveness.before[node]) | mentioned

    @cached_property
    def _liveness(self) -> Liveness:
        return Liveness(self.body)

    @cached_property
    def _last_mentions(self) -> dict[str, int]:
        return {name: at for at, node in enumerate(self.body) for name in names_read([node]) | names_bound([node])}

    def region(self, kind: RegionKind, body: list[ast.stmt], outputs: Names) -> Region:
        scope = self.scope
        inside: list[ast.AST] = list(ast.iter_child_nodes(body[0])) if kind == "expression" else list(body)
        return Region(
            path=scope.path,
            scope=scope.name,
            kind=kind,
            first_line=first_line(body[0]),
            last_line=last_line(body[-1]),
            first_column=body[0].col_offset,
            body=tuple(body),
            inputs=tuple(sorted(scope.needs(body, outputs) & scope.local_names)),
            outputs=tuple(sorted(outputs)),
            local_names=scope.local_names,
            outlives_interrupts=scope.file.onlookers.of_interrupts,
            shared_names=scope.local_names
            and scope.local_names
            & (names_captured(scope.node.body, skip=inside) | (scope.local_names - scope.own_names)),
        )


def _jumps_out(node: ast.AST) -> bool:
    if isinstance(node, ast.For | ast.While):
        return any(map(_jumps_out, node.orelse))
    return isinstance(node, ast.Break | ast.Continue) or any(map(_jumps_out, ast.iter_child_nodes(node)))


def expressions_in(node: ast.AST) -> Iterator[ast.expr]:
    """The outermost calls, operations and list comprehensions in `node` that could be regions of their own."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) or isinstance(node, (*FUNCTION_NODES, *COMPREHENSION_NODES, ast.JoinedStr)):
            continue
        binds = any(isinstance(part, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for part in ast.walk(child))
        if isinstance(child, ast.Call | ast.BinOp | ast.ListComp) and not binds:
            yield child
        elif not isinstance(child, ast.pattern):
            yield from expressions_in(child)


def blocks_of(path: str, text: str, importable: bool = False, onlookers: Onlookers | None = None) -> list[Block]:
    """Every block that could hold a guard. In an `importable` file, any global may be read from outside."""
    lines = split_lines(text)
    blocks = []

    def visit(node: ast.AST, scope: Scope, prefix: str, depth: int, in_try: bool, in_class: bool) -> None:
        if isinstance(node, Function):
            scope = Scope(path, prefix + node.name, node, scope.enclosing | scope.own_names, scope.file)
            prefix, depth, in_try, in_class = f"{scope.name}.<locals>.", 0, False, False
        elif isinstance(node, ast.ClassDef):
            prefix, in_class = f"{prefix}{node.name}.", True
        in_try |= isinstance(node, ast.Try | ast.TryStar)
        # A guard's own variable would show up in a function's `locals()`.
        open_to_guards = not in_class and (scope.name == "<module>" or not scope.reads_namespace)
        for _, value in ast.iter_fields(node):
            if (
                isinstance(value, list)
                and value
                and isinstance(value[0], ast.stmt | ast.excepthandler | ast.match_case)
            ):
                if isinstance(value[0], ast.stmt) and open_to_guards:
                    blocks.append(Block(scope, value, depth, in_try, lines))
                for child in value:
                    visit(child, scope, prefix, depth + 1, in_try, in_class)

    tree = ast.parse(text, path)
    visit(
        tree,
        Scope(path, "<module>", tree, NO_NAMES, File(tree, importable, onlookers or Onlookers())),
        "",
        0,
        False,
        False,
    )
    return blocks
