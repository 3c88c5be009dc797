"""Lets `text += more` in a loop append in place, as Python does for a string that only one local variable holds.

A kernel counts no references. So every read that could give the string another holder seals it first.
"""

import ast
import copy
from typing import Any

from speedwell.compiler.heap.statements import PLACE, assignment

_MAKE_TEXTS = frozenset({"text_join", "builtin_format", "builtin_str", "builtin_repr", "builtin_chr"})


def with_appending(function: ast.FunctionDef) -> ast.FunctionDef:
    names = _texts_that_grow(function)
    function = _Sealer(names).visit(copy.deepcopy(function)) if names else function
    return function


def _appended(node: ast.AST) -> tuple[str, ast.expr] | None:
    match node:
        case ast.AugAssign(ast.Name(name), ast.Add(), more):
            return name, more
    return None


def _looks_like_text(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str()):
            return True
        case ast.Call(ast.Name(name)):
            return name in _MAKE_TEXTS
        case ast.IfExp(_, one, other) | ast.BinOp(one, _, other):
            return _looks_like_text(one) or _looks_like_text(other)
    return False


def _texts_that_grow(function: ast.FunctionDef) -> set[str]:
    """A wrong guess costs only time. Of what a region is given, the source does not tell the type."""
    nodes = list(ast.walk(function))
    loops = (node for node in nodes if isinstance(node, ast.For | ast.While))
    appends = [found for loop in loops for node in ast.walk(loop) if (found := _appended(node))]
    likely = {name for name, more in appends if _looks_like_text(more)}
    given = {each.arg for each in function.args.args if function.name == "main"}
    excluded = {name for name, more in appends if isinstance(more, ast.Constant) and not _looks_like_text(more)}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("as_it_is"))):
                given.add(name)
            case ast.Assign([ast.Name(name)], value) if _looks_like_text(value):
                likely.add(name)
            case ast.AugAssign(ast.Name(name)) if not _appended(node):
                excluded.add(name)
            case ast.arg("appended_to" | "sealed_text"):
                return set()
    return {name for name, _ in appends} & (likely | given) - excluded


class _Sealer(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit(self, node: Any) -> Any:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("as_it_is"), [ast.Name(name)]) if name in self.names:
                return ast.Call(ast.Name("sealed_text"), [node], [])
            case ast.AugAssign(ast.Name(name), _, more) if name in self.names:
                grown = ast.Call(ast.Name("appended_to"), [ast.Name(name), self.visit(more)], [])
                made = assignment(node.target, grown)
                setattr(made, PLACE, getattr(node, PLACE))
                return made
            case ast.Call(ast.Name("builtin_len"), [ast.Name()]) | ast.UnaryOp(ast.Not(), ast.Name()):
                return node
            case ast.Call(ast.Attribute(ast.Name(), "startswith" | "endswith")):
                return self.all_but(node, "func")
            case ast.Subscript(ast.Name()):
                return self.all_but(node, "value")
            case ast.If(ast.Name()) | ast.While(ast.Name()):
                return self.all_but(node, "test")
            case ast.Assign(targets):
                node.targets = list(map(self.target, targets))
                return self.all_but(node, "targets")
            case ast.For() | ast.comprehension() | ast.NamedExpr():
                node.target = self.target(node.target)
                return self.all_but(node, "target")
        return self.generic_visit(node)

    def all_but(self, node: ast.AST, field: str) -> ast.AST:
        kept = vars(node).pop(field)
        setattr(self.generic_visit(node), field, kept)
        return node

    def target(self, node: Any) -> Any:
        match node:
            case ast.Tuple(items):
                return ast.Tuple(list(map(self.target, items)))
            case ast.Starred(inner):
                return ast.Starred(self.target(inner))
        return node if isinstance(node, ast.Name) else self.visit(node)
