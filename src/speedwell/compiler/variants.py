"""What the back ends share: one candidate, with a variant for each kind of input that was captured."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from speedwell.candidate import Entry, Inlined, Lines, Refusal, Region
from speedwell.compiler.stage.builder import Unsupported
from speedwell.compiler.stage.region import Staged
from speedwell.compiler.stage.wording import span_of

INDENT = "    "
_VARIANT_LIMIT = 3
_LEAST_SHARE = 1e-4
"""Of a region's work. Inputs that carry less are left to the original, which spares a patch a whole variant."""

Variant = TypeVar("Variant")
Writer = Callable[[str], str]
"""Gives the source of a variant's function, under this name."""


def inputs_of(region: Region, entry: Entry) -> dict[str, Any]:
    restored = entry.restore()
    return {name: restored[name] for name in region.inputs}


def turned_away(
    entries: Sequence[Entry],
    variants: Sequence[Variant],
    admits: Callable[[Variant, Entry], bool],
    count: Callable[[Any], int],
) -> Iterator[Entry]:
    """The entries that need a variant of their own, while there is room. The caller adds to `variants` as it goes.

    The largest come first. `count` gives the number of elements in an array of the back end's kind, and else 0.
    """

    def size(value: Any) -> int:
        if isinstance(value, list | tuple):
            return len(value) + sum(map(size, value[:16]))
        return count(value)

    for entry in sorted(entries, key=lambda entry: -size(list(entry.restore().values()))):
        if variants and getattr(entry, "share", 1.0) < _LEAST_SHARE:
            continue
        if len(variants) < _VARIANT_LIMIT and not any(admits(variant, entry) for variant in variants):
            yield entry


def refusal_for(region: Region, problem: Exception) -> Refusal:
    """The stager names the line at fault. What a back end cannot do is put down to the whole region."""
    if isinstance(problem, Unsupported):
        span = span_of(problem.node) if problem.node else None
        return Refusal(problem.path, problem.line, problem.reason, problem.statement, span)
    return Refusal(region.path, region.first_line, str(problem))


def inlined_in(variants: Iterable[Staged]) -> tuple[Inlined, ...]:
    return tuple(dict.fromkeys(each for staged in variants for each in staged.inlined))


def exits_in(variants: Iterable[Staged]) -> tuple[Lines, ...]:
    return tuple(dict.fromkeys(each for staged in variants for each in staged.exits))


class _Settler(ast.NodeTransformer):
    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return (node.body if node.test.value else node.orelse) if isinstance(node.test, ast.Constant) else node


def settled(epilogue: str) -> str:
    """Without the `a if True else b` that is left where a pass has found out which it is."""
    return (
        ast.unparse(_Settler().visit(ast.parse(epilogue)))
        if re.search(" if (True|False) else ", epilogue)
        else epilogue
    )


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines] or [INDENT + "pass"]


def emit_variants(name: str, parameters: Sequence[str], writers: Sequence[Writer], is_final: str = "") -> str:
    """The variants, and if there are several, an entry that tries each in turn. One that declines changes nothing.

    `is_final` is a condition under which the next would fare no better.
    """
    if len(writers) == 1:
        return writers[0](name)
    names = [f"{name}_variant_{at + 1}" for at in range(len(writers))]
    arguments = ", ".join(["module", *parameters])
    lines, giving_up = [], [f"if {is_final}:", *indented(["raise"])] if is_final else []
    for variant in names[:-1]:
        lines += ["try:", *indented([f"return {variant}({arguments})"]), "except Fallback:", *indented(giving_up)]
    lines.append(f"return {names[-1]}({arguments})")
    entry = "\n".join([f"def {name}({arguments}):", *indented(lines)]) + "\n"
    return "\n\n".join([*(write(each) for write, each in zip(writers, names, strict=True)), entry])
