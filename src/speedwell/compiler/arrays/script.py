"""Lines of Python in which every value starts as a variable of its own. At the end most are written where they are
used, and the rest get the user's names.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.variants import INDENT

_TOKEN = re.compile(r"\b_v\d+_\b")
_LONGEST_INLINED = 70
_WIDTH = 108


@dataclass(eq=False)
class Line:
    text: str
    targets: tuple[str, ...] = ()
    body: "list[Line] | None" = None
    is_pure: bool = False
    """It only gives its targets their one value."""
    is_named: bool = False
    """The user has a name for the value."""
    is_cheap: bool = False
    """It may be repeated at each use."""
    writes: str = ""
    """`own` or `given`, if it changes an array: one of the region's, or one of the user's."""
    comment: str = ""
    sign: str = "="

    @property
    def writes_given_in_a_loop(self) -> bool:
        return self.is_loop and any(line.writes == "given" for _, line in _flattened(self.body or [], 0))

    @property
    def is_loop(self) -> bool:
        return self.text.startswith(("for ", "while "))


@dataclass
class Script:
    lines: list[Line] = field(default_factory=list)
    stems: dict[str, str] = field(default_factory=dict)

    def token(self, stem: str) -> str:
        self.stems[token := f"_v{len(self.stems)}_"] = stem
        return token

    def finish(self, results: list[str], taken: set[str]) -> tuple[list[tuple[Line, str]], list[str]]:
        """Each line that is left with its text, and the names for `results`."""
        flat = [*_flattened(self.lines, 0), (0, Line(f"[{', '.join(results)}]"))]
        flat = _inlined(_needed(flat), self.stems)
        names = self._names(flat, taken)

        def named(text: str) -> str:
            return _TOKEN.sub(lambda found: names[found[0]], text)

        texts, comment = [], ""
        for depth, line in flat[:-1]:
            text = named(_statement(line))
            if len(line.targets) == 1 and line.body is None and text == " = ".join([names[line.targets[0]]] * 2):
                continue
            text = INDENT * depth + text
            if line.comment not in ("", comment) and len(text + line.comment) < _WIDTH:
                text, comment = f"{text}  # {line.comment}", line.comment
            texts.append((line, text))
        return _with_passes(texts), list(map(named, results))

    def _names(self, flat: list[tuple[int, Line]], taken: set[str]) -> dict[str, str]:
        """Values that are never needed at the same time share a name."""
        spans: dict[str, list[int]] = {}
        for at, (_, line) in enumerate(flat):
            for token in (*_TOKEN.findall(line.text), *line.targets):
                spans.setdefault(token, [at, at])[1] = at
        for first, last in _loops(flat):
            for span in spans.values():
                if span[0] < first <= span[1] <= last:
                    span[1] = last + 1
        names: dict[str, str] = {}
        for token, (first, last) in spans.items():
            busy = {name for other, name in names.items() if spans[other][1] > first or spans[other][0] == first}
            is_idle = first == last and len(flat[first][1].targets) > 1
            names[token] = "_" if is_idle else unused_name(self.stems[token], taken | busy)
        return names


def _flattened(lines: list[Line], depth: int) -> Iterator[tuple[int, Line]]:
    for line in lines:
        yield depth, line
        yield from _flattened(line.body or [], depth + 1)


def _loops(flat: list[tuple[int, Line]]) -> Iterator[tuple[int, int]]:
    for at, (depth, line) in enumerate(flat):
        if line.is_loop:
            yield at, next(end for end in range(at + 1, len(flat)) if flat[end][0] <= depth) - 1


def _needed(flat: list[tuple[int, Line]]) -> list[tuple[int, Line]]:
    used, kept = set[str](), list[tuple[int, Line]]()
    for depth, line in reversed(flat):
        is_overwritten = bool(kept) and _overwrites(kept[-1], depth, line)
        if not is_overwritten and (not line.is_pure or used.intersection(line.targets)):
            used.update(_TOKEN.findall(line.text))
            kept.append((depth, line))
    return kept[::-1]


def _overwrites(following: tuple[int, Line], depth: int, line: Line) -> bool:
    at, other = following
    is_alike = (at, other.targets, other.sign, other.body) == (depth, line.targets, "=", None)
    return is_alike and len(line.targets) == 1 and line.targets[0] not in other.text


def _inlined(flat: list[tuple[int, Line]], stems: dict[str, str]) -> list[tuple[int, Line]]:
    loops, gone = list(_loops(flat)), set()
    for at, (_, line) in enumerate(flat[:-1]):
        if not line.is_pure or len(line.targets) > 1:
            continue
        [token], text = line.targets, ast.unparse(ast.parse(line.text))
        uses = Counter({other: count for other in range(at, len(flat)) if (count := flat[other][1].text.count(token))})
        reach = max(max(uses), *(last + 1 for first, last in loops if at < first < max(uses) <= last), at)
        is_named = line.is_named and all(stems[target] != stems[token] for target in flat[max(uses)][1].targets)
        is_short = len(text) <= _LONGEST_INLINED or flat[max(uses)][1].text == token
        is_once = uses.total() == 1 and reach == max(uses) and not is_named and is_short
        changes = (each.writes or any(name in text for name in each.targets) for _, each in flat[at + 1 : reach])
        if (line.is_cheap or is_once) and reach < len(flat) - 1 and not any(changes):
            for other in uses:
                user = flat[other][1]
                user.text, user.comment = user.text.replace(token, f"({text})"), user.comment or line.comment
            gone.add(at)
    return [each for at, each in enumerate(flat) if at not in gone]


def _statement(line: Line) -> str:
    """Without the brackets that it can do without."""
    if line.text == "else":
        return "else:"
    if line.body is not None:
        return ast.unparse(ast.parse(f"{line.text}: pass")).partition("\n")[0]
    text = ast.unparse(ast.parse(line.text))
    return f"{', '.join(line.targets)} {line.sign} {text}" if line.targets else text


def _with_passes(texts: list[tuple[Line, str]]) -> list[tuple[Line, str]]:
    filled = []
    for at, (line, text) in enumerate(texts):
        filled.append((line, text))
        margin = text[: len(text) - len(text.lstrip())] + INDENT
        if line.body is not None and not any(following.startswith(margin) for _, following in texts[at + 1 : at + 2]):
            filled.append((Line("pass"), f"{margin}pass"))
    return filled
