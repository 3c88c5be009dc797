"""What the library of heap kernels offers, as its decorators tell, and what Python may be asked instead."""

import ast
import os
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from speedwell import runtime
from speedwell.runtime.guards.stamps import names_bound

OPERATORS = {
    "operator.add": "+", "operator.sub": "-", "operator.mul": "*", "operator.truediv": "/", "operator.floordiv": "//",
    "operator.mod": "%", "operator.pow": "**", "operator.and_": "&", "operator.or_": "|", "operator.xor": "^",
    "operator.lt": "<", "operator.le": "<=", "operator.eq": "==", "operator.ne": "!=", "operator.gt": ">",
    "operator.ge": ">=",
}  # fmt: skip
_PURE = re.compile(
    r"c?math\.\w+|fractions\.Fraction|builtins\.(ascii|bin|bytes|complex|hex|oct)|builtins\.(str|int|float)\.\w+"
    r"|struct\.(pack|unpack|calcsize)|colorsys\.\w+"
    r"|re\.(sub|split|findall|escape)|statistics\.(f?mean|median\w*|p?stdev|p?variance|mode|quantiles)"
)


@dataclass
class Library:
    functions: dict[str, Any] = field(default_factory=dict)
    """By the description of what each replaces."""
    methods: dict[str, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    getters: dict[str, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    tag_names: dict[int, str] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    """Every name that support code defines."""


@cache
def library() -> Library:
    found = Library()
    for module, path in runtime.modules().items():
        found.names |= names_bound(ast.parse(path.read_text(encoding="utf-8")).body)
        for thing in vars(import_module(module)).values() if path.parent.name == "heap" else ():
            facts = vars(thing) if hasattr(thing, "__code__") else {}
            found.functions |= dict.fromkeys(facts.get("replaces", ()), thing)
            for mark, table in (("method_of", found.methods), ("getter_of", found.getters)):
                if mark in facts:
                    table[facts[mark][0]] |= dict.fromkeys(facts[mark][1], thing)
    cells = vars(import_module("speedwell.runtime.heap.cells"))
    used = {tag for table in (*found.methods.values(), *found.getters.values()) for tag in table}
    for name, tag in cells.items():
        if type(tag) is int and tag in used:
            found.tag_names.setdefault(tag, name)
    return found


def only_computes(description: str) -> bool:
    """Whether a kernel may have Python call this function on copies."""
    return bool(_PURE.fullmatch(description))


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="speedwell-")


def loaded(code: str) -> ModuleType:
    """A module of this code, over speedwell's own copy of the support code. The translator needs it to have a file."""
    module = ModuleType(f"speedwell_trial_{os.urandom(4).hex()}")
    for name, path in runtime.modules().items():
        if path.parent.name in ("guards", "native", "heap"):
            vars(module).update((own, thing) for own, thing in vars(import_module(name)).items() if own[:2] != "__")
    path = Path(_folder().name, f"{module.__name__}.py")
    path.write_text(code, encoding="utf-8")
    exec(compile(code, path, "exec"), vars(module))
    return module
