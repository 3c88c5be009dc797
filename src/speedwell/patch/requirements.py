"""Finds what a fast module needs of its environment and does not get here, without running any of its code."""

import ast
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from speedwell import runtime
from speedwell.patch.support import definitions_reached, modules_behind
from speedwell.patch.support_folder import modules_imported

# Fast modules from speedwell 0.1.0 tie random draws to one release of NumPy, in a guard.
_NUMPY_PIN = re.compile(r"require\(np\.__version__\.split\('\.'\)\[:2\] == \['(\d+)', '(\d+)'\]")


def unmet_requirements(fast_module: Path) -> list[str]:
    text = fast_module.read_text(encoding="utf-8")
    try:
        for copy, modules in modules_imported(fast_module, text).items():
            text += definitions_reached(text, sorted(modules_behind(modules, copy)), copy)
        return [problem for problem in dict.fromkeys(_problems(text)) if problem]
    except SyntaxError as error:
        return [f"line {error.lineno} has a syntax error"]


def _problems(text: str) -> Iterator[str]:
    tree = ast.parse(text)
    declared = {
        node.name
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and "requirement" in map(ast.unparse, node.decorator_list)
    }
    if re.search(r"^@(njit|numba_kernel)\b", text, re.MULTILINE):
        yield _problem("needs_numba", [])
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name), arguments) if name in declared - {"needs_numba"}:
                yield _problem(name, arguments)
    for release in map(".".join, _NUMPY_PIN.findall(text)):
        if not np.__version__.startswith(f"{release}."):
            yield f"it was made for NumPy {release}. Run `speedwell fix` again"


def _problem(name: str, arguments: list[ast.expr]) -> str:
    """Asks this speedwell's own requirement of that name."""
    for module, path in runtime.modules().items():
        if f"@requirement\ndef {name}(" in path.read_text(encoding="utf-8"):
            try:
                return str(getattr(import_module(module), name).problem(*map(ast.literal_eval, arguments)))
            except ImportError as error:
                return f"{error.name} is not installed"
            except ValueError:
                return f"a call of `{name}` was edited"
    return "it was written by another version of speedwell"
