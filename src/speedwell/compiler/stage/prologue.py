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
from speedwell.compiler.stage.guards import FIELD_CHECKS, Action, Binding, Equals, Expect, Guard, Step, of_class, pooled
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.guards.stamps import stamp_of

RUNTIME_FOLDERS = ["guards", "kernels"]
"""The rules for tensors add theirs, which imports PyTorch."""


_AVOIDED = ("module", "torch", "l", "I", "O")
"""Linters reject the last three."""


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
    return name in runtime_namespace() or hasattr(builtins, name) or keyword.iskeyword(name) or name in _AVOIDED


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
        self._steps: list[Step] = []
        self._bound: dict[str, str] = {}

    @property
    def lines(self) -> list[str]:
        return [step.line for step in pooled(self._steps)]

    def ask(self, source: str, otherwise: str) -> Any:
        """What `source` gives, under a guard that it stays so. Only a literal can be the answer."""
        answer = self.example(source)
        self.guard(Equals(source, ast.literal_eval(repr(answer)), otherwise))
        return answer

    def require(self, condition: str, otherwise: str) -> None:
        self.guard(Equals(condition, True, otherwise))

    def expect(self, check: str, settings: tuple[str, ...], subjects: tuple[str, ...] = ()) -> None:
        self.guard(Expect(check, settings, subjects))

    def passes(self, check: str, settings: tuple[str, ...], subjects: tuple[str, ...] = ()) -> bool:
        """Guards the usual case, if the captured inputs are that. If they are not, the caller has to `ask` further."""
        try:
            self.expect(check, settings, subjects)
        except Fallback:
            return False
        return True

    def guard_again(self, earlier: Guard, stronger: Guard) -> None:
        """A guard that implies an earlier one takes its place."""
        self.guard(stronger)
        if earlier in self._steps:
            first, second = sorted(map(self._steps.index, (earlier, stronger)))
            self._steps[first] = stronger
            del self._steps[second]

    def code_of(self, name: str) -> CodeType | None:
        """Of a function that the user wrote, under a stamp of its source."""
        if (code := users_code(function := self.example(name))) and (stamp := stamp_of(function)):
            is_local = function.__globals__ is self._namespace["module"]
            same_code = Expect("expect_code", (name, repr(stamp), *["module"] * is_local))
            self.guard_again(of_class(name, "builtins.function"), same_code)
            if "<locals>" in code.co_qualname:
                self.ask(f"{name}.__code__.co_freevars", f"`{code.co_qualname}` closes over other variables")
        return code

    def knows_globals(self, source: str) -> bool:
        """Whether the guard on a function's code has said that `source`, its `__globals__`, is the region's module."""
        guards = (step for step in self._steps if isinstance(step, Expect) and step.check == "expect_code")
        return any(source == f"{guard.settings[0]}.__globals__" and guard.settings[2:] for guard in guards)

    def example(self, source: str) -> Any:
        """The captured object itself, for the code that converts objects to values, columns or tensors.

        That code chooses a conversion which checks all that the choice rests on. A test lists the files that may call.
        """
        return eval(source, self._namespace)

    def guard(self, guard: Guard) -> None:
        """Raises `Fallback` if even the captured inputs fail it."""
        exec(guard.line, self._namespace)
        if guard not in self._steps:
            self._steps.append(guard)

    def run(self, line: str) -> None:
        if Action(line) not in self._steps:
            exec(line, self._namespace)
            self._steps.append(Action(line))

    def bind(self, source: str, stem: str) -> str:
        """A name for the value of `source`."""
        if source.isidentifier():
            return source
        if source not in self._bound:
            name = unused_name(stem, self.taken)
            exec(f"{name} = {source}", self._namespace)
            self._steps.append(Binding((name,), (source,), self._owner_of(source)))
            self._bound[source] = name
        return self._bound[source]

    def _owner_of(self, source: str) -> str:
        """What the source reads, if that is a global or a plain attribute, which may be read at any time."""
        owner, _, field = source.partition(".")
        if any(Expect(check, (owner,), (repr(field),)) in self._steps for check in FIELD_CHECKS):
            return owner
        return "module" if re.fullmatch(r"module\['\w+'\]", source) else ""

    def input(self, source: str, stem: str, of: Type, private: bool = False) -> Var:
        """An IR variable for the value of `source`, which the caller has made sure is of this type."""
        var = Var(self.bind(source, stem), of=of)
        if var.name not in self.samples:
            self.inputs.append(var)
            self.samples[var.name] = self._namespace[var.name]
        if private:
            self.private.add(var.name)
        return var
