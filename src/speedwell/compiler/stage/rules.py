"""The op table, which `ops` fills in. A callee is found by identity, so its spelling never matters."""

import ast
import inspect
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn, TypeVar

from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch_on
from speedwell.compiler.stage.values import Choice, Either, NdArray, Static, Value, as_number

Function = TypeVar("Function", bound=Callable[..., Any])
Classes = type[Value] | tuple[type[Value], ...]

OTHER_FUNCTION = "any other library function"
"""Its rules get the function as their first argument."""
ENTER = "the with statement"
"""Its rules get the context manager, and a `Static` callable that stages the body."""


@dataclass(frozen=True)
class Rule:
    """Stages one operation, or gives None to pass it on to the next rule."""

    stage: Callable[..., Value | None]
    signature: inspect.Signature
    on: Classes | None
    """What the first argument must be."""
    among: Classes | None
    """What one of the arguments must be."""
    raw: bool
    """Sees its arguments before `Value.ready` does."""

    def fits(self, args: tuple[Value, ...], keywords: dict[str, Value]) -> bool:
        if self.on and not (args and isinstance(args[0], self.on)):
            return False
        if self.among and not any(isinstance(arg, self.among) for arg in (*args, *keywords.values())):
            return False
        try:
            self.signature.bind(None, *args, **keywords)
        except TypeError:
            return False
        return True


TABLE: dict[Hashable, list[Rule]] = defaultdict(list)
"""By library function, by `.name()` for a method, and by `.name` for an attribute."""


def rule(
    *keys: Any, on: Classes | None = None, among: Classes | None = None, raw: bool = False
) -> Callable[[Function], Function]:
    """Rules that say which values they are for are tried before those that do not."""

    def register(stage: Function) -> Function:
        for key in keys:
            TABLE[key].append(Rule(stage, inspect.signature(stage), on, among, raw))
            TABLE[key].sort(key=lambda entry: not (entry.on or entry.among))
        return stage

    return register


def rules_for(key: Any) -> list[Rule]:
    try:
        return TABLE.get(key, [])
    except TypeError:
        return []


def attempt(s: Builder, key: Any, /, *args: Value, **keywords: Value) -> Value | None:
    for entry in rules_for(key):
        if {Choice, Either} & {entry.on, entry.among} and entry.fits(args, keywords):
            if (result := entry.stage(s, *args, **keywords)) is not None:
                return result
    for position, arg in enumerate(args):
        if isinstance(arg, Choice | Either):
            before, after = args[:position], args[position + 1 :]
            options = [
                lambda o=option, b=before, a=after: apply(s, key, *b, o, *a, **keywords) for option in arg.options
            ]
            return branch_on(s, arg.tag, options)
    for raw in (True, False):
        if not raw:
            args = tuple(arg.ready(s) for arg in args)
            keywords = {name: value.ready(s) for name, value in keywords.items()}
            if any(isinstance(arg, Choice | Either) for arg in args):
                return attempt(s, key, *args, **keywords)
        for entry in rules_for(key):
            if entry.raw == raw and entry.fits(args, keywords):
                if (result := entry.stage(s, *args, **keywords)) is not None:
                    return result
    return None


def apply(s: Builder, key: Any, /, *args: Value, **keywords: Value) -> Value:
    result = attempt(s, key, *args, **keywords)
    if result is None:
        result = attempt(s, OTHER_FUNCTION, Static(key), *args, **keywords)
    return _refuse(s, key, args, keywords) if result is None else result


def _refuse(s: Builder, key: Any, args: Sequence[Value], keywords: dict[str, Value]) -> NoReturn:
    """Names the operands only where they can be the reason: a function without rules is refused whatever it gets."""
    if key is operator.call:
        s.refuse(f"calling {args[0].describe()} has no compiled form")
    if key is iter:
        s.refuse(f"a loop over {args[0].describe()} has no compiled form")
    if key is ENTER:
        s.refuse("this `with` block has no compiled form")
    if not isinstance(s.node, ast.Call):
        s.lacks_rule(*("a number" if as_number(arg) else arg.describe() for arg in args))
    unusual = [arg.describe() for arg in args if not as_number(arg) and not isinstance(arg, NdArray)]
    s.lacks_rule(*[*unusual, *(f"`{name}=`" for name in keywords)] if rules_for(key) else ())


def load_rules(package: str, modules: Sequence[str]) -> None:
    """Registers the rules of these modules in this order. It is an error if an import would change the order."""
    names = [f"{package}.{module}" for module in modules]
    for position, name in enumerate(names):
        import_module(name)
        if early := [later for later in names[position + 1 :] if later in sys.modules]:
            raise ImportError(f"{name} imports {early[0]}, so it has to be listed after it in {package}")
