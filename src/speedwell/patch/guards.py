"""Puts guards into a file's text, and takes them out again. Each is the exact inverse of the other.

The edits are made on lines, at positions that `ast` gives, so every other line keeps its bytes.
"""

import ast
import re
from collections.abc import Sequence
from typing import Any

from speedwell.candidate import ENDED, Candidate
from speedwell.errors import UserError
from speedwell.observe.liveness import Names
from speedwell.observe.regions import Block, blocks_of, first_line, last_line, split_lines
from speedwell.observe.trip_regions import Loop, jumps_of
from speedwell.runtime.guards.stamps import UnguardedSource, function_digest, guard_call, names_bound, watched_iterable

MARK = "# added by speedwell"


def unused_name(name: str, text: str) -> str:
    while re.search(rf"\b{name}\b", text):
        name += "_"
    return name


def import_lines(module: str, inside: bool, outside: bool) -> list[str]:
    """For a file that may be loaded inside a package, outside one, or both."""
    if not inside:
        return [f"import {module}  {MARK}"]
    if not outside:
        return [f"from . import {module}  {MARK}"]
    return [f"if __package__:  {MARK}", f"    from . import {module}", "else:", f"    import {module}"]


def add_guards(text: str, candidates: Sequence[Candidate], module: str, imports: Sequence[str]) -> str:
    """`text` with each candidate's region under a guard that calls into `module`. The regions must not overlap."""
    lines = split_lines(text)
    tree = ast.parse(text)
    newline = newline_of(lines)
    in_strings = _lines_in_strings(tree)
    places = {(node.lineno, node.col_offset): (block, node) for block in blocks_of("", text) for node in block.body}
    result = unused_name("_fast", text)
    taken = text
    for candidate in sorted(candidates, key=lambda c: (c.region.first_line, c.region.first_column), reverse=True):
        region = candidate.region
        start = region.body[0].lineno, region.first_column
        block, statement = places[max(position for position in places if position <= start)]
        if region.kind == "trips":
            assert isinstance(statement, Loop)
            taken += " " + (trips := unused_name("_trips", taken))
            inner = indent_of(lines[first_line(statement.body[0]) - 1])
            head = _trips_guard(candidate, block, statement, module, result, trips, indent_step(lines, tree, inner))
            lines.insert(first_line(statement.body[0]) - 1, "".join(inner + line + newline for line in head))
            if isinstance(statement, ast.For):
                _surround(lines, statement.iter, f"({trips} := {module}.trips_over(", "))")
            continue
        known = block.scope.assigned[statement]
        call = f"{module}.{candidate.entry}({', '.join(_arguments(region.inputs, known, module))})"
        if region.kind == "expression":
            _surround(lines, region.body[0], f"({call} or [", "])[0]")
            continue
        indent = indent_of(lines[region.first_line - 1])
        step = indent_step(lines, tree, indent)
        if region.kind == "tail":
            head = [f"if {result} := {call}:", f"{step}return {result}[0]"]
        elif not region.outputs:
            head = [f"if not ({result} := {call}):"]
        else:
            taking = _taking(candidate, known | _always_assigned(region.body), module, result, step)
            head = [f"if {result} := {call}:", *taking, "else:"]
        if region.kind == "run":
            for index in range(region.first_line - 1, region.last_line):
                if lines[index].strip() and lines[index].startswith(indent) and index not in in_strings:
                    lines[index] = indent + step + lines[index][len(indent) :]
        lines.insert(region.first_line - 1, "".join(indent + line + newline for line in head))
    first = min(candidate.region.first_line for candidate in candidates)
    lines.insert(place_for_import(tree, first), "".join(line + newline for line in imports))
    return "".join(lines)


def _arguments(inputs: Sequence[str], known: Names, module: str) -> list[str]:
    return [name if name in known else f'locals().get("{name}", {module}.UNBOUND)' for name in inputs]


def _taking(candidate: Candidate, known: Names, module: str, result: str, step: str) -> list[str]:
    """The lines that assign the outputs. Those that are not `known` to have a value may come back without one."""
    outputs = candidate.region.outputs
    targets = f"({outputs[0]},)" if len(outputs) == 1 else ", ".join(outputs)
    lines = [f"{step}{targets} = {result}"] if outputs else []
    for name in sorted(set(outputs) - known) if "UNBOUND" in candidate.code else ():
        lines += [f"{step}if {name} is {module}.UNBOUND:", f"{step}{step}del {name}"]
    return lines


def _trips_guard(
    candidate: Candidate, block: Block, loop: Loop, module: str, result: str, trips: str, step: str
) -> list[str]:
    region, known = candidate.region, block.scope.assigned[loop.body[0]]
    arguments = [trips] * isinstance(loop, ast.For) + _arguments(region.inputs[1:], known, module)
    is_whole = isinstance(loop, ast.For) and not jumps_of(loop)
    return [
        f"if {result} := {module}.{candidate.entry}({', '.join(arguments)}):",
        *_taking(candidate, known | {ENDED} | _always_assigned(loop.body * is_whole), module, result, step),
        *[f"{step}if {ENDED}:", f"{step}{step}break"] * (ENDED in region.outputs),
        f"{step}continue  # the fast path has done this trip, and maybe more",
    ]


def _always_assigned(body: Sequence[ast.stmt]) -> set[str]:
    return names_bound([target for node in body if isinstance(node, ast.Assign) for target in node.targets])


def newline_of(lines: Sequence[str]) -> str:
    return next((line[len(line.rstrip("\r\n")) :] for line in lines if line[-1] in "\r\n"), "\n")


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def indent_step(lines: Sequence[str], tree: ast.Module, indent: str) -> str:
    """The file's own step, as its first indented block has it."""
    if "\t" in indent:
        return "\t"
    steps = (indent_of(lines[node.body[0].lineno - 1]) for node in tree.body if hasattr(node, "body"))
    return next((step for step in steps if step and not (indent and "\t" in step)), "    ")


def _lines_in_strings(tree: ast.Module) -> set[int]:
    """The indices of the lines that begin inside a string, whose indentation is data."""
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr))
    return {index for node in strings for index in range(node.lineno, last_line(node))}


def cut_at(line: str, column: int) -> tuple[str, str]:
    """`ast` counts columns in bytes of UTF-8."""
    return line.encode()[:column].decode(), line.encode()[column:].decode()


def _surround(lines: list[str], node: Any, before: str, after: str) -> None:
    lines[node.end_lineno - 1] = after.join(cut_at(lines[node.end_lineno - 1], node.end_col_offset))
    lines[node.lineno - 1] = before.join(cut_at(lines[node.lineno - 1], node.col_offset))


def place_for_import(tree: ast.Module, first_guard: int) -> int:
    """After the user's own imports, so that settings made before those, such as thread counts, still come first."""
    place = None
    for previous, node in zip([None, *tree.body], tree.body, strict=False):
        on_own_line = previous is None or last_line(previous) < first_line(node)
        if on_own_line and isinstance(previous, ast.Import | ast.ImportFrom):
            place = last_line(previous)
        if last_line(node) >= first_guard:
            return first_line(node) - 1 if place is None else place
    raise AssertionError("a region lies outside its file")


def fast_modules(text: str) -> set[str]:
    """The fast modules that `text` imports under our mark, or that its guards call."""
    if "_fast" not in text:
        return set()
    try:
        tree, lines = ast.parse(text), split_lines(text)
    except (RecursionError, MemoryError):
        raise SyntaxError("it nests too deeply for Python to compile it", ("", 1, 1, "")) from None
    marked = names_bound([node for node in tree.body if MARK in lines[node.lineno - 1]])
    called = {guard[0] for node in ast.walk(tree) if (guard := guard_call(node))}
    return called | {name for name in marked if name.rstrip("_").endswith("_fast")}


def remove_guards(text: str, path: str) -> str:
    """`text` without its guards and the import that they need, and with every other edit kept."""
    modules = fast_modules(text)
    if not modules:
        return text
    expected = UnguardedSource(text).tree
    expected.body = [node for node in expected.body if not _imports_only(node, modules)]
    try:
        while guards := [node for node in ast.walk(ast.parse(text)) if guard_call(node) or watched_iterable(node)]:
            text = _without(text, guards[-1])
        lines = split_lines(text)
        for node in reversed(ast.parse(text).body):
            if _imports_only(node, modules):
                del lines[node.lineno - 1 : last_line(node)]
        tree = ast.parse(text := "".join(lines))
        left_over = any(isinstance(node, ast.Name) and node.id in modules for node in ast.walk(tree))
        if not left_over and function_digest(tree) == function_digest(expected):
            return text
    except (SyntaxError, StopIteration):
        pass
    raise UserError(f"a guard in {path} was edited by hand, so speedwell cannot take it out. Remove it yourself.")


def _imports_only(node: ast.stmt, modules: set[str]) -> bool:
    if isinstance(node, ast.If):
        return all(_imports_only(part, modules) for part in node.body + node.orelse)
    return isinstance(node, ast.Import | ast.ImportFrom) and names_bound([node]) <= modules


def _without(text: str, guard: Any) -> str:
    lines = split_lines(text)
    if isinstance(guard, ast.Subscript | ast.NamedExpr):
        original: Any = watched_iterable(guard) or guard.value.values[1].elts[0]  # type: ignore[attr-defined]

        def offset(line: Any, column: Any) -> int:
            return sum(map(len, lines[: line - 1])) + len(cut_at(lines[line - 1], column)[0])

        kept = text[offset(original.lineno, original.col_offset) : offset(original.end_lineno, original.end_col_offset)]
        start, end = offset(guard.lineno, guard.col_offset), offset(guard.end_lineno, guard.end_col_offset)
        if isinstance(guard, ast.NamedExpr):
            start, end = text.rindex("(", 0, start), text.index(")", end) + 1
        return text[:start] + kept + text[end:]
    body = guard.orelse if isinstance(guard.test, ast.NamedExpr) else guard.body
    if not body:
        return "".join(lines[: guard.lineno - 1] + lines[guard.end_lineno :])
    search_from = last_line(guard.body[-1]) if guard.orelse else last_line(guard.test) - 1
    head_end = next(i for i in range(search_from, len(lines)) if lines[i].partition("#")[0].rstrip().endswith(":")) + 1
    outer, inner = indent_of(lines[guard.lineno - 1]), indent_of(lines[body[0].lineno - 1])
    in_strings = _lines_in_strings(ast.parse(text))
    for index in range(head_end, guard.end_lineno):
        if lines[index].strip() and lines[index].startswith(inner) and index not in in_strings:
            lines[index] = outer + lines[index][len(inner) :]
    return "".join(lines[: guard.lineno - 1] + lines[head_end:])
