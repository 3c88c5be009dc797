"""Puts rewrites into a file's text. Every other line keeps its bytes."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from speedwell.candidate import Candidate, Region, Rewrite
from speedwell.observe.regions import first_line, last_line, split_lines
from speedwell.patch.guards import cut_at, indent_of, indent_step, newline_of, place_for_import, unused_name


def rewritten(text: str, candidates: Sequence[Candidate]) -> str:
    lines, tree = split_lines(text), ast.parse(text)
    newline = newline_of(lines)

    def in_own_style(code: str, indent: str) -> str:
        step = indent_step(split_lines(text), tree, indent)
        parts = ((len(indent_of(line)) // 4, line.lstrip()) for line in code.splitlines())
        return "".join((indent + step * depth + line if line else "") + newline for depth, line in parts)

    rewrites = _with_kernels_apart([(each.region, each.rewrite) for each in candidates if each.rewrite], text)
    above: dict[int, str] = {}
    """By the index of a line, what goes before it."""
    for region, rewrite in sorted(rewrites, key=lambda each: (each[0].first_line, each[0].first_column), reverse=True):
        if rewrite.span:
            first, start, last, end = rewrite.span
            new = cut_at(lines[first - 1], start)[0] + rewrite.code + cut_at(lines[last - 1], end)[1]
        else:
            first, last = region.first_line, region.last_line
            new = in_own_style(rewrite.code, indent_of(lines[first - 1]))
        lines[first - 1 : last] = [new, *[""] * (last - first)]
        if rewrite.definitions:
            at = first_line(next(node for node in tree.body if last_line(node) >= first)) - 1
            top = max([2, *(last_line(node) for node in tree.body if last_line(node) < first)])
            while at > top and lines[at - 1].startswith("#"):
                at -= 1
            above[at] = in_own_style(rewrite.definitions + "\n\n", "") + above.get(at, "")
    at = min(place_for_import(tree, min(region.first_line for region, _ in rewrites)), *above, len(lines))
    imports = dict.fromkeys(line + newline for _, rewrite in rewrites for line in rewrite.imports)
    above[at] = "".join(imports) + above.get(at, "")
    return "".join(above.get(index, "") + line for index, line in enumerate(lines))


def _with_kernels_apart(rewrites: list[tuple[Region, Rewrite]], text: str) -> list[tuple[Region, Rewrite]]:
    """Each rewrite chose its names without knowing of the others."""
    for at, (region, rewrite) in reversed(list(enumerate(rewrites))):
        others = "".join(each.definitions + each.code for _, each in rewrites[:at] + rewrites[at + 1 :])
        for name in re.findall(r"^def (\w+)", rewrite.definitions, re.MULTILINE):
            if unused_name(name, others) != name:
                new = unused_name(name, text + others + rewrite.code)
                code, definitions = (re.sub(rf"\b{name}\b", new, each) for each in (rewrite.code, rewrite.definitions))
                rewrites[at] = region, (rewrite := replace(rewrite, code=code, definitions=definitions))
    return rewrites
