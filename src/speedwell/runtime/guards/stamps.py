"""Digests of the user's source, so that a fast path never outlives the code that it stands in for."""

import ast
import functools
import hashlib
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from .nesting import Descent, parse_at_any_depth, without_recursion
from .unnamed import EVERY_NAME, UnnamedReads

FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSION_NODES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
NAMESPACE_READERS = frozenset({"locals", "globals", "vars", "dir", "eval", "exec", "__all__"})
_WARNED: set[str] = set()
_PARSED: dict[str, "UnguardedSource"] = {}
# By `id`, since hashing a code object is slow. Holding the object keeps its `id` from being reused.
_CODE_STAMPS: dict[int, tuple[CodeType, str]] = {}


def warn_once(message: str) -> None:
    # Not `warnings.warn`: under `-W error` that would stop a program which can run perfectly well.
    if message not in _WARNED:
        _WARNED.add(message)
        print(f"speedwell: {message}", file=sys.stderr)


def guard_call(node: ast.AST) -> tuple[str, str] | None:
    """The fast module and the entry that `node` calls, if it is a guard exactly as speedwell writes them."""
    match node:
        case ast.Subscript(ast.BoolOp(ast.Or(), [call, ast.List([_])]), ast.Constant(0)):
            result = "_fast"
        case ast.If(ast.UnaryOp(ast.Not(), ast.NamedExpr(ast.Name(result), call)), _, []):
            pass
        case ast.If(ast.NamedExpr(ast.Name(result), call), [first, *rest]):
            if result.rstrip("_") != "_fast":
                return None
            outputs = rf"[\w, ()]+ = {result}(\nif \w+ is \w+\.UNBOUND:\n +del \w+)*"
            hand_over = rf"return {result}\[0\]|{outputs}|({outputs}\n)?(if _loop_ended:\n +break\n)?continue"
            text = "\n".join(map(ast.unparse, [first, *rest]))
            if not re.fullmatch(hand_over, text) or re.findall(r"if (\w+) is", text) != re.findall(r"del (\w+)", text):
                return None
        case _:
            return None
    match call:
        case ast.Call(ast.Attribute(ast.Name(module), entry)) if module.rstrip("_").endswith("_fast"):
            return (module, entry) if result.rstrip("_") == "_fast" else None
    return None


def guards_trips(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and isinstance(node.body[-1], ast.Continue) and bool(guard_call(node))


def watched_iterable(node: ast.AST) -> ast.expr | None:
    """The loop's own iterable, if `node` is what speedwell puts around one."""
    match node:
        case ast.NamedExpr(_, ast.Call(ast.Attribute(ast.Name(module), "trips_over"), [iterable], [])):
            return iterable if module.rstrip("_").endswith("_fast") else None
    return None


class UnguardedSource:
    """A file's syntax tree as it was before speedwell's guards went in, and the code that each one stood on."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = parse_at_any_depth(text)
        self.regions: list[tuple[str, list[Any], set[str] | None, list[ast.AST]]] = []
        """Each guard's entry, its original code, the names that it hands back (runs only), and the scopes around it."""
        without_recursion(self._strip(self.tree, [self.tree]))
        # A script that is run again has new code objects, but need not be digested again.
        self.function_stamps: dict[CodeType, str] = {}
        self._region_stamps: dict[str, set[str]] = {}
        self._unnamed: UnnamedReads | None = None

    @functools.cached_property
    def functions(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]:
        return [node for node in ast.walk(self.tree) if isinstance(node, FUNCTION_NODES)]

    def _strip(self, node: ast.AST, around: list[ast.AST]) -> Descent:
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = yield self._stripped(value, around)
            elif isinstance(value, ast.AST):
                setattr(node, field, (yield self._stripped([value], around))[0])

    def _stripped(self, nodes: Sequence[Any], around: list[ast.AST]) -> Descent:
        kept: list[Any] = []
        for node in reversed(nodes):
            node = watched_iterable(node) or node
            if isinstance(node, ast.For | ast.While) and guards_trips(node.body[0]) and node.body[1:]:
                guard: Any = node.body.pop(0)
                node.body[:0] = guard.orelse
                self.regions.append((guard.test.value.func.attr, [node], names_bound(guard.body[:1]), around))
            if not (called := guard_call(node)):
                if isinstance(node, ast.AST) and node._fields:
                    yield self._strip(node, [*around, node] if isinstance(node, FUNCTION_NODES) else around)
                kept.insert(0, node)
            elif guards_trips(node):  # it is no longer the first thing in its loop
                kept[:0] = yield self._stripped(node.orelse, around)
                self.regions.append((called[1], [], None, around))
            elif isinstance(node, ast.Subscript):
                original: Any = node.value
                kept[:0] = yield self._stripped(original.values[1].elts, around)
                self.regions.append((called[1], kept[:1], None, around))
            elif isinstance(node.test, ast.NamedExpr) and isinstance(node.body[0], ast.Return):
                kept[:0] = yield self._stripped(node.orelse, around)
                self.regions.append((called[1], list(kept), None, around))
            else:
                body = yield self._stripped(node.orelse or node.body, around)
                self.regions.append((called[1], body, names_bound(node.body[:1]) if node.orelse else set(), around))
                kept[:0] = body
        return kept

    def missed_names(self, entry: str, surely: bool = False) -> list[str]:
        """What `entry`'s guards leave unassigned, and other code may read, or `surely` reads, without naming it."""
        missed: set[str] = set()
        for name, body, outputs, around in self.regions:
            if name == entry and outputs is not None and (dropped := names_bound(body) - outputs):
                self._unnamed = self._unnamed or UnnamedReads(self.tree)
                read = self._unnamed.of(around[-1])
                missed |= dropped if EVERY_NAME in read and not surely else dropped & read
        return sorted(missed)

    def region_stamps(self, entry: str) -> set[str]:
        """The stamp of the code under each guard that calls `entry`."""
        if entry not in self._region_stamps:
            found = (region[1:] for region in self.regions if region[0] == entry)
            self._region_stamps[entry] = {_region_stamp(*region) for region in found}
        return self._region_stamps[entry]


def walk_scope(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that may bind a name in the scope where `nodes` stand."""
    pending = list(reversed(nodes))
    while pending:
        yield (node := pending.pop())
        if isinstance(node, COMPREHENSION_NODES):
            yield from (inner.target for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr))
        elif not isinstance(node, (*FUNCTION_NODES, ast.ClassDef)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def names_bound(nodes: Sequence[ast.AST]) -> set[str]:
    """The names that this code may assign or delete in its own scope."""
    names = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
    return names


def _region_stamp(body: list[Any], outputs: set[str] | None, around: list[ast.AST]) -> str:
    """Covers the code, which of its names are local, and every use of a name that the fast path does not assign."""
    functions = [node for node in around if isinstance(node, FUNCTION_NODES)]
    mentioned = {node.id for part in body for node in ast.walk(part) if isinstance(node, ast.Name)}
    facts: list[object] = [without_recursion(_canonical(body))]
    for function in functions:
        parts = list(ast.iter_child_nodes(function))
        shared = {n for node in walk_scope(parts) if isinstance(node, ast.Global | ast.Nonlocal) for n in node.names}
        facts += [sorted(mentioned & names_bound(parts)), sorted(mentioned & shared)]
    if dropped := names_bound(body) - (outputs or set()):
        scope = functions[-1] if functions else around[0]
        watched = dropped | NAMESPACE_READERS
        outlines = (_outline(part, set(body), watched, True) for part in ast.iter_child_nodes(scope))
        facts.append("".join(map(without_recursion, outlines)))
    return _short_digest(repr(facts))


def _outline(node: ast.AST, region: set[ast.AST], names: set[str], same_scope: bool) -> Descent:
    """The control flow between the region and the uses of `names`, with all else left out."""
    if node in region:
        return "@"
    if isinstance(node, ast.Name):
        return f"{node.id}:{type(node.ctx).__name__} " if node.id in names else ""
    same_scope &= not isinstance(node, FUNCTION_NODES)
    inner = ""
    for field, value in ast.iter_fields(node):
        text = ""
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                text += yield _outline(child, region, names, same_scope)
        if text:
            inner += f"{field}({text})"
    jumps = same_scope and isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise | ast.ExceptHandler)
    return f"{type(node).__name__}({inner})" if inner or jumps else ""


def _canonical(node: Any) -> Descent:
    """Like `ast.dump`, but the same in every version of Python, and without docstrings."""
    parts = []
    if isinstance(node, list):
        for item in node:
            if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)):
                parts.append((yield _canonical(item)))
        return f"[{','.join(parts)}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return "f" + (yield _canonical([part for part in node.values if getattr(part, "value", None) != ""]))
    if not isinstance(node, ast.AST):
        return ascii(node)
    for name, value in ast.iter_fields(node):
        if value not in (None, []):
            parts.append(name + "=" + (yield _canonical(value)))
    return f"{type(node).__name__}({','.join(parts)})"


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def function_digest(node: ast.AST) -> str:
    return _short_digest(without_recursion(_canonical(node)))


def unguarded_source(path: str) -> UnguardedSource:
    """The file as it is now. One that cannot be read or parsed counts as empty, and so matches no stamp."""
    linecache.checkcache(path)
    text = "".join(linecache.getlines(path))
    if path not in _PARSED or _PARSED[path].text != text:
        try:
            _PARSED[path] = UnguardedSource(text)
        except (SyntaxError, RecursionError, MemoryError):  # the last two are how the parser says `too deep`
            return UnguardedSource("")
    return _PARSED[path]


def definition_of(code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None:
    """The syntax of a function or lambda, without guards."""
    found = [
        node
        for node in unguarded_source(code.co_filename).functions
        if getattr(node, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in [node, *getattr(node, "decorator_list", ())]) == code.co_firstlineno
    ]
    if len(found) > 1:  # lambdas that share a line: take the innermost that holds every instruction
        spans: list[Any] = [span for span in code.co_positions() if span[3]]
        lambdas: list[Any] = found
        found = [
            node
            for node in lambdas
            if spans
            and min((line, column) for line, _, column, _ in spans) >= (node.body.lineno, node.body.col_offset)
            and max((line, end) for _, line, _, end in spans) <= (node.body.end_lineno, node.body.end_col_offset)
        ]
    return found[-1] if found else None


def stamp_of(function: Any) -> str:
    """`qualified name:digest` for a Python function or lambda. Empty if its source cannot be found."""
    code = getattr(function, "py_func", function).__code__
    if id(code) not in _CODE_STAMPS:
        stamps = unguarded_source(code.co_filename).function_stamps
        if code not in stamps:
            node = definition_of(code)
            stamps[code] = f"{code.co_qualname}:{function_digest(node)}" if node else ""
        _CODE_STAMPS[id(code)] = code, stamps[code]
    return _CODE_STAMPS[id(code)][1]


def same_code(function: Any, stamp: str) -> bool:
    """Whether `function` (a Python function, or Numba's wrapper of one) has the source that `stamp` was made from."""
    if type(function) is not FunctionType:
        function = function.py_func if type(function).__name__ == "CPUDispatcher" else None
        if type(function) is not FunctionType:
            return False
    known = _CODE_STAMPS.get(id(function.__code__))
    if (known[1] if known else stamp_of(function)) == stamp:
        return bool(stamp)
    name = function.__code__.co_qualname
    if stamp.startswith(f"{name}:") and not name.endswith("<lambda>"):
        warn_once(f"{name} was edited, so the original code runs. Run `speedwell fix` again to make it fast.")
    return False
