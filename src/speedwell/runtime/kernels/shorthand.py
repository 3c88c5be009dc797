"""Spells out the shorthand in which kernels are written. That happens only when one compiles.

A kernel is ordinary Python, and gives the same results when Python runs it. Numba gets a longer form:

    require(condition, reason)    A test that raises `Fallback`.
    a[i, j]                       Indices are never negative, so Numba is told not to test for that.
    x, y = p, q                   Two assignments, and no tuple.
    sum((p, q, r))                0.0 + p + q + r

`loop_shorthand.py` spells out the words around a loop's `range`, and others like them. Each is also a plain function,
whose docstring says what it stands for.
"""

import ast
import linecache
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from ..guards.failures import Fallback
from .loop_shorthand import LOOP_WORDS, LoopSpeller, added_in_turn, names_read, names_stored
from .parts import compiled_apart


def spelled_out(function: Any, compiled: Callable[..., Any]) -> Any:
    """The function that Numba should compile in place of this one. `compiled` is `njit`, for the parts split off."""
    code, own = function.__code__, function.__globals__
    namespace: dict[str, Any] = {"_unsigned": np.uint64, "_int64": np.int64, "_empty": np.empty, "Fallback": Fallback}
    for word in LOOP_WORDS.intersection(code.co_names):
        namespace |= own[word].__globals__  # What a word stands for is defined beside it.
    namespace |= own
    kernel = kernel_definition(function)
    if "in_lanes" in code.co_names:  # Only the patches that have this word carry what spells it out.
        namespace, kernel = own["in_lanes"].__globals__ | namespace, own["in_lanes"].spell_out(kernel)
    *parts, whole = ast.parse(longhand(kernel)).body
    for definition in (*parts, whole):
        assert isinstance(definition, ast.FunctionDef)
        ast.increment_lineno(definition, code.co_firstlineno - definition.lineno)
        decorators, definition.decorator_list = definition.decorator_list, []
        exec(compile(ast.Module([definition], []), code.co_filename, "exec"), namespace)
        if definition is not whole:
            caller = namespace[ast.unparse(decorators[0])] if decorators else compiled_apart
            namespace[definition.name] = caller(compiled(namespace[definition.name], error_model="numpy"))
    return namespace[code.co_name]


def kernel_definition(function: Any) -> ast.FunctionDef:
    """The file may have changed since it was imported, so it has to compile to this very function."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    found = compile(text, code.co_filename, "exec", dont_inherit=True).co_consts
    if not any(each == code for each in found if isinstance(each, CodeType)):
        raise Fallback(f"the source of `{code.co_name}` is missing, or has changed since it was imported")
    return [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef) and node.name == code.co_name][
        -1
    ]


def longhand(definition: ast.FunctionDef) -> str:
    """The source of the parts, and then of the function itself."""
    return ast.unparse(StatementSpeller().visit(ast.parse(LoopSpeller(TupleSplitter().visit(definition)).source())))


class TupleSplitter(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> list[ast.Assign]:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=True)
                steps = [ast.Assign([target], value, lineno=node.lineno) for target, value in pairs]
                if not any(names_stored(*steps[:at]) & names_read(step.value) for at, step in enumerate(steps)):
                    return steps
        return [node]


class StatementSpeller(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match self.generic_visit(node):
            case ast.Expr(ast.Call(ast.Name("require"), [condition, reason])):
                raising = ast.Raise(ast.Call(ast.Name("Fallback"), [reason], []), None)
                return ast.If(ast.UnaryOp(ast.Not(), condition), [raising], [])
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        """Without an `else`, Numba counts references to the arrays that the body rebinds even if it is skipped."""
        if not node.orelse and names_stored(*node.body):
            node.orelse = ast.parse("_skipped = 0").body
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match self.generic_visit(node):
            case ast.Call(ast.Name("sum"), [ast.Tuple(terms)]):
                return added_in_turn(terms)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """Numba wraps a negative index around, and the test for one keeps a loop from being vectorised."""
        self.generic_visit(node)
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if isinstance(node.value, ast.Name) and not any(isinstance(index, ast.Slice) for index in indices):
            indices = [ast.Call(ast.Name("_unsigned"), [at], []) if names_read(at) else at for at in indices]
            node.slice = ast.Tuple(indices) if indices[1:] else indices[0]
        return node
