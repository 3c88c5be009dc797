"""Words an operation that no rule takes as the user wrote it, and not as the rule that it came down to."""

import ast
from collections.abc import Iterable, Sequence

from speedwell.candidate import Span

_END_OF_LINE = 10**6


def span_of(node: ast.stmt | ast.expr) -> Span:
    """Of a statement that holds others, only its first line."""
    if isinstance(node, ast.stmt) and (hasattr(node, "body") or hasattr(node, "cases")):
        return node.lineno, node.col_offset, node.lineno, _END_OF_LINE
    return node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or _END_OF_LINE


def no_compiled_form(node: ast.AST | None, operands: Sequence[str] = ()) -> str:
    """`operands` describe the values that are to blame."""
    return f"{_subject(node)} has no compiled form" + (f" for {_listed(operands)}" if operands else "")


def _subject(node: ast.AST | None) -> str:
    blank = ast.Name("")
    match node:
        case ast.Call(callee):
            return f"this call of `{_name_of(callee)}`" if _name_of(callee) else "this call"
        case ast.BinOp(op=op):
            sign: ast.expr = ast.BinOp(blank, op, blank)
        case ast.UnaryOp(op):
            sign = ast.UnaryOp(op, blank)
        case ast.Compare(ops=[op]):
            sign = ast.Compare(blank, [op], [blank])
        case ast.AugAssign(op=op):
            return f"`{ast.unparse(ast.BinOp(blank, op, blank)).strip()}=`"
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return "this assignment"
        case ast.Subscript():
            return "this indexing"
        case ast.Attribute(attr=name):
            return f"`.{name}`"
        case _:
            return "this statement" if isinstance(node, ast.stmt) else "this expression"
    return f"`{ast.unparse(sign).strip()}`"


def _name_of(callee: ast.expr) -> str:
    """`np.random.randn`, or `.sort` where the owner is more than a name."""
    if isinstance(callee, ast.Attribute):
        return f"{_name_of(callee.value)}.{callee.attr}"
    return callee.id if isinstance(callee, ast.Name) else ""


def _listed(phrases: Iterable[str]) -> str:
    *others, last = dict.fromkeys(phrases)
    return f"{', '.join(others)} and {last}" if others else last
