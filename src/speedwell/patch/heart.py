"""The few lines of a candidate that show the idea of its change."""

import ast
import re
import textwrap
from itertools import accumulate

from speedwell.candidate import Candidate
from speedwell.observe.regions import split_lines
from speedwell.patch.layout import laid_out
from speedwell.patch.rewriting.splicing import rewritten

_MOST_LINES = 8
_CEREMONY = re.compile(r"\s*(#|@|def |class |assert |raise |(require|assume|expect_\w+|needs_\w+)\(|.*\bmodule\b|$)")


def before_and_after(candidate: Candidate, text: str) -> tuple[str, str]:
    """The region's lines in `text`, and the code that does their work now."""
    region, rewrite, lines = candidate.region, candidate.rewrite, split_lines(text)
    first, last = (
        (rewrite.span[0], rewrite.span[2]) if rewrite and rewrite.span else (region.first_line, region.last_line)
    )
    if not rewrite:
        after = laid_out(candidate.code)
    elif rewrite.span:
        after = split_lines(rewritten(text, [candidate]))[first - 1].strip()
    else:
        after = "\n\n".join(filter(None, [rewrite.definitions, rewrite.code]))
    return textwrap.dedent("\n".join(line.rstrip() for line in lines[first - 1 : last])), after.rstrip()


def heart_of(candidate: Candidate) -> str:
    """The stretch of one function, checks aside, that is deepest in loops and has most of the user's own names."""
    rewrite = candidate.rewrite
    code = rewrite.definitions + rewrite.code if rewrite else candidate.code
    tree, own = ast.parse(code), {node.id for part in candidate.region.body for node in _names_in(part)}
    weights = [1.0] * (len(lines := code.splitlines()) + 1)
    for node in ast.walk(tree):
        if isinstance(node, ast.For | ast.While):
            for number in range(node.lineno, (node.end_lineno or 0) + 1):
                weights[number] *= 2
        elif isinstance(node, ast.Assert):
            weights[node.lineno : (node.end_lineno or 0) + 1] = [0.0] * ((node.end_lineno or 0) + 1 - node.lineno)
    scores = [0.0] * len(weights)
    for part in ast.walk(tree):
        if isinstance(part, ast.BinOp | ast.Compare | ast.Call | ast.For) or getattr(part, "id", "") in own:
            scores[part.lineno] += weights[part.lineno]  # type: ignore[attr-defined]
    shown = [n for n, line in enumerate(lines, 1) if weights[n] and not _CEREMONY.match(line)]
    homes = list(accumulate(line.startswith("def ") for line in ["", *lines]))
    stretches = [
        [n for n in shown[at : at + _MOST_LINES] if homes[n] == homes[first]] for at, first in enumerate(shown)
    ]
    best = max(stretches, key=lambda stretch: sum(scores[number] for number in stretch), default=[])
    return textwrap.dedent("\n".join(lines[number - 1] for number in best))


def _names_in(node: ast.AST) -> list[ast.Name]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Name)]
