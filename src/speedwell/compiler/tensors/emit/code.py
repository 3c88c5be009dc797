"""Python as it is being written, one operation to a line, and the tidying that makes it fit to read."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from speedwell.compiler.stage.prologue import unused_name

_WIDEST_EXPRESSION = 76
_TEMPORARY = "_t"


@dataclass
class Suite:
    """The lines under one heading, and the values that they have named."""

    heading: str = ""
    lines: list["str | Suite"] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)

    def text(self, indent: str = "") -> Iterator[str]:
        for line in self.lines or ["pass"]:
            if isinstance(line, Suite):
                yield indent + line.heading
                yield from line.text(indent + "    ")
            else:
                yield indent + line


class Code:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.suites = [Suite()]
        self.checks: set[str] = set()
        """Names whose line must stay even if nothing reads them."""
        self._temporaries = 0
        self._parameters: list[str] = []

    def name(self, stem: str = "") -> str:
        self._temporaries += 1
        return unused_name(stem, self.taken) if stem else f"{_TEMPORARY}{self._temporaries}"

    def parameter(self, position: int) -> str:
        """A name for a lambda to use."""
        while len(self._parameters) <= position:
            self._parameters.append(self.name("xyzuvw"[len(self._parameters) % 6]))
        self.taken.update(self._parameters)
        return self._parameters[position]

    def line(self, text: str) -> None:
        self.suites[-1].lines.append(text)

    def let(self, source: str, stem: str = "", shared: bool = True) -> str:
        """A name for the value. Unless it is to be an object of its own, an earlier line may serve."""
        if re.fullmatch(r"[\w.]+", source) and shared:
            return source
        if shared and (earlier := self.known(source)):
            return earlier
        name = self.name(stem)
        self.line(f"{name} = {source}")
        if shared:
            self.suites[-1].known[source] = name
        return name

    def known(self, source: str) -> str | None:
        return next((suite.known[source] for suite in self.suites if source in suite.known), None)

    def require(self, condition: str, reason: str) -> None:
        if condition != "True" and not any(f"require {condition}" in suite.known for suite in self.suites):
            self.suites[-1].known[f"require {condition}"] = ""
            self.line(f"require({condition}, {reason!r})")

    def forget(self, *changed: str) -> None:
        """Drops what was computed from objects that change, or from anything if none is named."""
        stale = set(changed)
        for suite in self.suites:
            for source, name in list(suite.known.items()):
                if not changed or stale & set(re.findall(r"\w+", source)):
                    stale.add(name)
                    del suite.known[source]

    def open(self, heading: str) -> Suite:
        self.suites[-1].lines.append(suite := Suite(heading))
        return suite

    @contextmanager
    def within(self, suite: Suite) -> Iterator[None]:
        self.suites.append(suite)
        try:
            yield
        finally:
            self.suites.pop()

    def finished(self, ending: Iterable[str]) -> list[str]:
        """All the lines, without what nothing reads, and with a value that is read once written where it is read."""
        tree = ast.parse("\n".join([*self.suites[0].text(), *ending]))
        tree.body = _pruned(tree.body, _needed(tree, self.checks))
        _inline(tree.body, Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)), self.checks)
        names: dict[str, str] = {}
        for node in sorted(_names(tree), key=lambda node: (node.lineno, node.col_offset)):
            if re.fullmatch(rf"{_TEMPORARY}\d+", node.id):
                node.id = names.get(node.id) or names.setdefault(node.id, unused_name("value", self.taken))
        return ast.unparse(tree).split("\n")


def _names(node: ast.AST) -> list[ast.Name]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Name)]


def _targets(stmt: ast.AST) -> set[str] | None:
    """The names that a statement assigns, if that is all it does."""
    if not isinstance(stmt, ast.Assign) or any(isinstance(node, ast.Subscript) for node in ast.walk(stmt.targets[0])):
        return None
    return None if isinstance(stmt.targets[0], ast.Attribute) else {name.id for name in _names(stmt.targets[0])}


def _needed(tree: ast.Module, checks: set[str]) -> set[str]:
    needed, size = set(checks), -1
    while size != len(needed):
        size = len(needed)
        for stmt in reversed([node for node in ast.walk(tree) if isinstance(node, ast.stmt)]):
            if isinstance(stmt, ast.If | ast.For):
                needed.update(name.id for name in _names(stmt.test if isinstance(stmt, ast.If) else stmt.iter))
            elif not isinstance(stmt, ast.While) and ((targets := _targets(stmt)) is None or targets & needed):
                needed.update(name.id for name in _names(stmt))
    return needed


def _pruned(body: list[ast.stmt], needed: set[str]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for stmt in body:
        if isinstance(stmt, ast.If | ast.For | ast.While):
            stmt.body, stmt.orelse = _pruned(stmt.body, needed), _pruned(stmt.orelse, needed)
            if stmt.body or stmt.orelse or isinstance(stmt, ast.While):
                stmt.body = stmt.body or [ast.Pass()]
                kept.append(stmt)
        elif not isinstance(stmt, ast.Pass) and ((targets := _targets(stmt)) is None or targets & needed):
            kept.append(stmt)
    return kept


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value, self.done = name, value, False

    def visit_Name(self, node: ast.Name) -> ast.expr:
        self.done |= node.id == self.name
        return self.value if node.id == self.name else node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node

    visit_IfExp = visit_BoolOp = visit_ListComp = visit_Lambda  # type: ignore[assignment]


def _inline(body: list[ast.stmt], mentions: Counter[str], checks: set[str]) -> None:
    for stmt in list(body):
        if isinstance(stmt, ast.If | ast.For | ast.While):
            _inline(stmt.body, mentions, checks)
            _inline(stmt.orelse, mentions, checks)
        if not isinstance(stmt, ast.Assign) or not isinstance(target := stmt.targets[0], ast.Name):
            continue
        if not target.id.startswith(_TEMPORARY) or mentions[target.id] != 2:
            continue
        read = {name.id for name in _names(stmt.value)}
        for later in body[body.index(stmt) + 1 :]:
            head = later.test if isinstance(later, ast.If) else later.iter if isinstance(later, ast.For) else later
            if any(name.id == target.id for name in _names(head)) and not isinstance(later, ast.While):
                if len(ast.unparse(head)) + len(ast.unparse(stmt.value)) <= _WIDEST_EXPRESSION + 20:
                    change = _Substitution(target.id, stmt.value)
                    if head is later:
                        change.visit(later)
                    else:
                        setattr(later, "test" if isinstance(later, ast.If) else "iter", change.visit(head))
                    if change.done:
                        body.remove(stmt)
                break
            # It may move past other values and checks, but not past anything that could change what it reads.
            is_check = isinstance(later, ast.Expr) and ast.unparse(later).startswith("require(")
            if target.id in checks or (not is_check and ((targets := _targets(later)) is None or targets & read)):
                break
