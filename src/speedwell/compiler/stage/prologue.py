"""The Python that runs before a kernel, and the stager's one door to the captured objects.

Staged values hold no captured object, only the prologue's name for it. To learn something about one, a rule has to
`ask`, which guards the answer. Each line is run here as it is written.
"""

import ast
import builtins
import keyword
import re
import sysconfig
from functools import cache
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

from speedwell import runtime
from speedwell.compiler.ir.nodes import Var
from speedwell.compiler.ir.types import Type
from speedwell.compiler.stage.guards import Equals, Guard, SameCode
from speedwell.runtime.guards.stamps import stamp_of

RUNTIME_FOLDERS = ["guards", "kernels"]
"""The rules for tensors add theirs, which imports PyTorch."""


def runtime_namespace() -> dict[str, Any]:
    """What generated code can mention."""
    return _namespace_of(tuple(RUNTIME_FOLDERS))


@cache
def _namespace_of(folders: tuple[str, ...]) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    for module, path in runtime.modules().items():
        if path.parent.name in folders:
            namespace |= vars(import_module(module))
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


@cache
def is_library_file(path: str) -> bool:
    homes = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
    return path.startswith((*homes, "<")) or "site-packages" in path or "dist-packages" in path


def users_code(sample: Any) -> CodeType | None:
    """The code of a plain function that the user wrote."""
    return (
        sample.__code__ if type(sample) is FunctionType and not is_library_file(sample.__code__.co_filename) else None
    )


class Prologue:
    def __init__(self, module: dict[str, Any], arguments: dict[str, Any]) -> None:
        self.taken: set[str] = set()
        self.parameters = {name: unused_name(name, self.taken) for name in arguments}
        self.inputs: list[Var] = []
        self.samples: dict[str, Any] = {}
        """Of the inputs. `Ranges` guards whatever it concludes from them."""
        self.private: set[str] = set()
        self.small: set[str] = set()
        self._namespace = {**runtime_namespace(), "module": module}
        self._namespace |= {self.parameters[name]: value for name, value in arguments.items()}
        self._steps: list[str | Guard] = []
        self._bound: dict[str, str] = {}

    @property
    def lines(self) -> list[str]:
        return [step if isinstance(step, str) else step.line for step in self._steps]

    def ask(self, source: str, otherwise: str) -> Any:
        """What `source` gives, under a guard that it stays so. Only a literal can be the answer."""
        answer = self.example(source)
        self.guard(Equals(source, ast.literal_eval(repr(answer)), otherwise))
        return answer

    def require(self, condition: str, otherwise: str) -> None:
        self.guard(Equals(condition, True, otherwise))

    def code_of(self, name: str) -> CodeType | None:
        """Of a function that the user wrote, under a stamp of its source."""
        if (code := users_code(function := self.example(name))) and (stamp := stamp_of(function)):
            self.guard(SameCode(name, stamp))
            if "<locals>" in code.co_qualname:
                self.ask(f"{name}.__code__.co_freevars", f"`{code.co_qualname}` closes over other variables")
        return code

    def example(self, source: str) -> Any:
        """The captured object itself, for the code that converts objects to values, columns or tensors.

        That code chooses a conversion which checks all that the choice rests on. A test lists the files that may call.
        """
        return eval(source, self._namespace)

    def guard(self, guard: Guard) -> None:
        """Raises `Fallback` if even the captured inputs fail it."""
        exec(guard.line, self._namespace)
        for position, step in enumerate(self._steps):
            if isinstance(step, Guard) and (both := step.joined(guard)):
                self._steps[position] = both
                return
        self._steps.append(guard)

    def run(self, line: str) -> None:
        if line not in self._steps:
            exec(line, self._namespace)
            self._steps.append(line)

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
            self.samples[var.name] = self._namespace[var.name]
        if private:
            self.private.add(var.name)
        return var
