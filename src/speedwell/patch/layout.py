"""Lays generated code out as people do: strings in double quotes, and long lines broken between their parts."""

import ast
import contextlib
import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate

WIDTH = 120
_OPERATORS = {"or": 1, "and": 2, "if": 0, "else": 0, "for": 0, "+": 4, "-": 4, "|": 3, "&": 3, "*": 5, "/": 5}
"""A line may break before one, and the lower its number the better."""


_SPARE_OPENING = re.compile(r"(\w\(| = |\breturn )\(|\band \(|\bor \((?=not )")


def laid_out(code: str, width: int = WIDTH) -> str:
    """The same program. Statements that span lines already are left as they are."""
    lines = code.split("\n")
    statement: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if token.type == tokenize.NEWLINE:
            if statement and (number := statement[0].start[0]) == token.start[0]:
                lines[number - 1] = "\n".join(_broken(_tightened(_requoted(lines[number - 1], statement)), width))
            statement = []
        elif token.string.strip() and (statement or token.type != tokenize.COMMENT):
            statement.append(token)
    result = "\n".join(lines)
    assert ast.dump(ast.parse(result)) == ast.dump(ast.parse(code))
    return result


def _requoted(line: str, tokens: list[tokenize.TokenInfo]) -> str:
    if any(token.string[:2] in ("f'", 'f"') for token in tokens):
        return line
    for kind, text, (_, start), (_, end), _ in tokens:
        if kind == tokenize.STRING and text[0] == "'" and not {'"', "'", "\\"} & set(text[1:-1]):
            line = f'{line[:start]}"{text[1:-1]}"{line[end:]}'
    return line


def _tightened(line: str) -> str:
    """Without what `ast.unparse` adds, as in `all((x for x in y))`, `return (a, b)` and `x ** 2`."""

    def meaning(text: str) -> str:
        with contextlib.suppress(SyntaxError):
            return ast.dump(ast.parse(re.sub(r":\s*(#.*)?$", ": pass", text.strip().removeprefix("el"))))
        return text

    if meaning(tight := re.sub(r"\b([\w.]+) \*\* (\d+)\b", r"\1**\2", line)) == meaning(line):
        line = tight
    for found in reversed(list(_SPARE_OPENING.finditer(line))):
        start = found.end() - 1
        for end in (at for at in range(start + 2, len(line)) if line[at] == ")" and line[at - 1] != ","):
            if line.count("(", start, end) == line.count(")", start, end + 1):
                shorter = line[:start] + line[start + 1 : end] + line[end + 1 :]
                line = shorter if meaning(shorter) == meaning(line) else line
                break
    return line


def _broken(line: str, width: int) -> Iterator[str]:
    indent = " " * (len(line) - len(line.lstrip()))
    tokens = [each for each in tokenize.generate_tokens(io.StringIO(line).readline) if each.string.strip()]
    code = [token for token in tokens if token.type != tokenize.COMMENT]
    if code[-1].end[1] <= width or any(token.string[:2] in ("f'", 'f"') for token in code):
        yield line
        return
    depths = list(accumulate((t.string in ("(", "[", "{")) - (t.string in (")", "]", "}")) for t in code))
    outermost = [token for token, depth in zip(code, depths, strict=True) if not depth]
    signs = [
        token for token in outermost if token.string in ("=", "+=", "-=", "*=", "/=", "return", "import", "assert")
    ]
    commas = [token for token in outermost if token.string == "," and code[0].string == "assert"]
    end = commas[0].start[1] if commas else code[-1].end[1]
    if signs and any(signs[-1].end[1] < t.start[1] < end and t.string in (*_OPERATORS, ",") for t in outermost):
        at = signs[-1].end[1]
        yield from _broken(f"{line[:at]} ({line[at:end].strip()}){line[end:]}", width)
        return
    costs = {}
    for token, following, depth in zip(code, code[1:], depths, strict=False):
        is_operator = following.string in _OPERATORS and line[following.end[1]] == " "
        in_lambda = re.search(r"\blambda [\w, ]*$", line[: token.end[1]])
        if depth and not in_lambda and (is_operator or token.string in (",", "(")):
            rank = 0 if token.string == "," else _OPERATORS[following.string] if is_operator else 9
            costs[following.start[1]] = 10 * depth + rank
    start, margin = 0, ""
    while len(margin) + code[-1].end[1] - start > width and (ahead := [at for at in costs if at > start]):
        room = start + width - len(margin) + 1
        late = [at for at in ahead if room - width // 3 <= at <= room]
        last = max((at for at in ahead if at <= room), default=ahead[0])
        end = min(late, key=lambda at: (costs[at], -at), default=last)
        yield margin + line[start:end].rstrip()
        start, margin = end, indent + "    " * (1 + (code[-1].string == ":"))
    yield margin + line[start:]
