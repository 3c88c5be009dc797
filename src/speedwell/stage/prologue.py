"""The Python that runs before a kernel. Each line is run here as it is written, so to read a value is to guard it."""

import builtins
import keyword
import re
from functools import cache
from importlib import import_module
from typing import Any

from speedwell.ir.nodes import Var
from speedwell.ir.types import Type

RUNTIME_MODULES = [
    "failures", "environment", "dispatch", "stamps", "inputs", "results", "arithmetic", "vector_math", "arrays",
    "threads",
]  # fmt: skip
"""A module of `ops` that brings its own support code adds it here when it is imported."""


def runtime_namespace() -> dict[str, Any]:
    """What generated code can mention."""
    return _namespace_of(tuple(RUNTIME_MODULES))


@cache
def _namespace_of(modules: tuple[str, ...]) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    for name in modules:
        namespace |= vars(import_module(f"speedwell.runtime.{name}"))
    return {name: value for name, value in namespace.items() if not name.startswith("__")}


def _is_reserved(name: str) -> bool:
    return (
        name in runtime_namespace() or hasattr(builtins, name) or keyword.iskeyword(name) or name in ("module", "torch")
    )


def unused_name(stem: str, taken: set[str]) -> str:
    """An identifier like `stem`, which is then taken."""
    stem = re.sub(r"\W+", "_", stem).strip("_")
    stem = stem if stem.isidentifier() else "value"
    name, number = stem + "_" * _is_reserved(stem), 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    taken.add(name)
    return name


class Prologue:
    def __init__(self, module: dict[str, Any], arguments: dict[str, Any]) -> None:
        self.taken: set[str] = set()
        self.parameters = {name: unused_name(name, self.taken) for name in arguments}
        self.namespace = {**runtime_namespace(), "module": module}
        self.namespace |= {self.parameters[name]: value for name, value in arguments.items()}
        self.lines: list[str] = []
        self.inputs: list[Var] = []
        self.samples: dict[str, Any] = {}
        self.private: set[str] = set()
        self.small: set[str] = set()
        self._undefined: dict[str, list[str]] = {}
        self._bound: dict[str, str] = {}

    def value(self, source: str) -> Any:
        """Runs `source` without guarding anything: only to decide what to bind."""
        return eval(source, self.namespace)

    def run(self, line: str) -> None:
        if line not in self.lines:
            exec(line, self.namespace)
            self.lines.append(line)

    def require(self, condition: str, reason: str) -> None:
        self.run(f"require({condition}, {reason!r})")

    def not_defined(self, name: str, namespace: str) -> None:
        """Guards that a name still means the builtin. All those of one namespace share a line."""
        names = self._undefined.setdefault(namespace, [])
        old = self._undefined_line(namespace, names)
        names.append(name)
        new = self._undefined_line(namespace, names)
        if old in self.lines:
            self.lines[self.lines.index(old)] = new
        else:
            self.lines.append(new)

    @staticmethod
    def _undefined_line(namespace: str, names: list[str]) -> str:
        return f"require({namespace}.keys().isdisjoint({tuple(names)!r}), 'a global now hides a builtin')"

    def bind(self, source: str, stem: str) -> str:
        """A name for the value of `source`."""
        if source.isidentifier():
            return source
        if source not in self._bound:
            name = unused_name(stem, self.taken)
            self.run(f"{name} = {source}")
            self._bound[source] = name
        return self._bound[source]

    def input(self, source: str, stem: str, of: Type, private: bool = False) -> Var:
        """An IR variable for the value of `source`, which the caller has made sure is of this type."""
        var = Var(self.bind(source, stem), of=of)
        if var.name not in self.samples:
            self.inputs.append(var)
            self.samples[var.name] = self.namespace[var.name]
        if private:
            self.private.add(var.name)
        return var
