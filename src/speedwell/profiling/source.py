"""What the text of one of the user's files says about a line: its loops, its operations and the names that it reads."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from speedwell.observe.regions import first_line, last_line, split_lines
from speedwell.observe.sampler import StackFrame
from speedwell.runtime.guards.nesting import parse_at_any_depth
from speedwell.runtime.guards.stamps import names_bound

Loop = ast.For | ast.While | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Operation = ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript | ast.AugAssign


def dotted(node: ast.AST) -> str | None:
    """`a.b.c`, if the node is only that."""
    attributes = ""
    while isinstance(node, ast.Attribute):
        attributes, node = f".{node.attr}{attributes}", node.value
    return node.id + attributes if isinstance(node, ast.Name) else None


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = [line.rstrip("\r\n") for line in split_lines(text)]
        try:
            self.tree = parse_at_any_depth(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):  # it was edited while the program ran
            self.tree = ast.Module([], [])

    @cached_property
    def _by_line(self) -> dict[int, list[ast.stmt | ast.expr]]:
        nodes = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.stmt | ast.expr):
                nodes[node.lineno].append(node)
        return nodes

    @cached_property
    def _enclosures(self) -> list[ast.stmt | ast.expr]:
        """Outer ones come before those inside them."""
        return [node for node in ast.walk(self.tree) if isinstance(node, Loop | ast.FunctionDef | ast.If)]

    def nodes(self, line: int) -> list[ast.stmt | ast.expr]:
        """Those that start on the line, outermost first."""
        return self._by_line.get(line, [])

    def _around(self, line: int) -> Iterator[ast.stmt | ast.expr]:
        return (node for node in reversed(self._enclosures) if node.lineno <= line <= last_line(node))

    def loop_at(self, line: int) -> Loop | None:
        """The innermost loop around a line, within its function."""
        found = next((node for node in self._around(line) if not isinstance(node, ast.If)), None)
        return found if isinstance(found, Loop) else None

    def function_at(self, line: int) -> ast.FunctionDef | None:
        return next((node for node in self._around(line) if isinstance(node, ast.FunctionDef)), None)

    def definition_line(self, line: int) -> int | None:
        """The line of the `def`, if `line` is among a function's decorators or in its heading."""
        functions = (node for node in self._enclosures if isinstance(node, ast.FunctionDef))
        return next((node.lineno for node in functions if first_line(node) <= line < node.body[0].lineno), None)

    def is_local(self, name: str, line: int) -> bool:
        function = self.function_at(line)
        return function is not None and name in names_bound([function.args, *function.body])

    def is_guarded(self, line: int) -> bool:
        """Whether a worker that imports this file would skip the line."""
        tests = [node.test for node in self._enclosures if isinstance(node, ast.If) and node.lineno <= line]
        around = [node.test for node in self._around(line) if isinstance(node, ast.If)]
        leaves_early = any("__name__ !=" in ast.unparse(test) for test in tests)
        return leaves_early or any("__name__" in ast.unparse(test) for test in around)

    def operations(self, line: int) -> int:
        return sum(isinstance(node, Operation) for node in self.nodes(line))

    def operation_at(self, frame: StackFrame) -> Operation | None:
        """By its end, for a call in a chain of methods is placed from its method's name on."""
        end = frame.end_line, frame.end_column
        for line in range(frame.line, max(frame.line - 10, 0), -1):
            for node in self.nodes(line):
                starts_there = (line, node.col_offset) == (frame.line, frame.column)
                chained = isinstance(node, ast.Call) and line < frame.line == node.func.end_lineno
                ends_there = (node.end_lineno, node.end_col_offset) == end
                if isinstance(node, Operation) and ends_there and (starts_there or chained):
                    return node
        return None

    def names_read(self, line: int) -> dict[str, bool]:
        """Each name, dotted ones too, and whether the line uses it whole, as opposed to picking from it."""
        nodes = self.nodes(line)
        picked = {node.value for node in nodes if isinstance(node, ast.Subscript)}
        picked |= {node.iter for node in nodes if isinstance(node, ast.For)}
        updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
        names: dict[str, bool] = {}
        for node in nodes:
            is_read = isinstance(getattr(node, "ctx", None), ast.Load) or node in updated
            if is_read and (name := dotted(node)):
                names[name] = names.get(name, False) or node not in picked
        return names
