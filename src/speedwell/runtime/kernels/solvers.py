"""Calls one of SciPy's solvers with compiled functions in place of the program's.

The solver runs once, whatever happens, so its steps, draws, output and warnings are its own. What falls back is one
call of a function: a compiled one changes nothing, so the program's own can always answer in its place.
"""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..guards.concurrency import has_other_threads, has_signal_handlers
from ..guards.failures import RECORDS, Fallback, package_of, pass_on_programs_error, require
from .native_functions import Switch

Replacer = Callable[[str, Any], Any]
"""Takes a function's place in a call, such as `fun` or `constraints[0].jac`, and the function."""

PLAIN_SETTINGS = frozenset({type(None), bool, int, float, complex, str, range, slice, np.float64, np.ndarray})
SHORT_STRETCH = 4
_LIKE_CALLER: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}


def solver_at(owner: Any, *names: str) -> Any:
    """`scipy.optimize.minimize`, read so that none of the program's code runs."""
    for name in names:
        require(type(owner) is ModuleType, "the solver is no longer reached through modules")
        owner = getattr(owner, name)
    return owner


@functools.cache
def parameters_of(solver: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(solver).parameters)


def with_functions(solver: Any, arguments: Any, options: Mapping[str, Any], replace: Replacer) -> tuple[Any, Any]:
    """A solver's arguments, with each function that it may call replaced. Declines if it could run any other code."""
    names = parameters_of(solver)
    require(len(arguments) <= len(names), "the solver gets too many arguments")
    return (
        [replaced_in(value, name, name, replace) for name, value in zip(names, arguments, strict=False)],
        {name: replaced_in(value, name, name, replace) for name, value in options.items()},
    )


def replaced_in(value: Any, place: str, key: object, replace: Replacer) -> Any:
    """A container without functions stays the very same one, since the program's function may get it and change it."""
    kind = type(value)
    if key == "workers":
        require(value is None or (kind is int and value == 1), "the solver has `workers`")
    if kind in PLAIN_SETTINGS or key == "args":
        return value
    if kind is list or kind is tuple:
        if PLAIN_SETTINGS.issuperset(map(type, value)):
            return value
        items = [replaced_in(item, f"{place}[{at}]", at, replace) for at, item in enumerate(value)]
        return value if all(map(operator.is_, items, value)) else kind(items)
    if kind is dict:
        named = {name: replaced_in(item, f"{place}.{name}", name, replace) for name, item in value.items()}
        return value if all(map(operator.is_, named.values(), value.values())) else named
    if kind is type and package_of(value.__module__) == "scipy":
        return value
    if callable(value):
        return replace(place, value)
    is_data = package_of(kind.__module__) in ("numpy", "pandas", "scipy") and "Nonlinear" not in kind.__name__
    require(is_data, f"the solver's `{place}` is an object of class {kind.__name__}, which could run any code")
    return value


class LookAlike(functools.partial):  # type: ignore[type-arg]
    """Calls one function and looks like another: solvers read a function's signature, and an event's `terminal`."""

    __wrapped__: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)


def standing_in(called: Any, function: Any) -> LookAlike:
    stand_in = LookAlike(called)
    stand_in.__wrapped__ = function
    return stand_in


class Relay(Switch):
    """One function in one call of a solver. It gets the calls that no kernel answers."""

    def __init__(self, run: "SolverRun", function: Any, connector: Any) -> None:
        self.run, self.function, self.connector = run, function, connector
        self.in_python = function
        self.rest = self.patience = self.answered = 0

    def __call__(self, *given: Any, **named: Any) -> Any:
        if self.rest:
            self.rest -= 1
        elif self.connector and not named:
            if self.kept is None and self.passes_guards(given):
                return self.as_builtin()(*given)
            self.back_off()
        # It may change what any of the guards have read.
        self.run.disconnect()
        return self.in_python(*given, **named)

    def passes_guards(self, given: tuple[Any, ...]) -> bool:
        try:
            self.connector(self.run.module, self, self.function, given)
        except Fallback as error:
            self.run.problem = error
        except Exception as error:
            pass_on_programs_error(error)
            self.run.problem, self.connector = error, None
        return self.kept is not None

    def back_off(self) -> None:
        """Guards are checked ever more rarely while that wins only a few calls."""
        stretch, self.answered = self.record.answered - self.answered, self.record.answered
        self.patience = 2 * self.patience + 1 if stretch < SHORT_STRETCH else 0
        self.rest = self.patience // 8


class SolverRun:
    """What a guard gives in place of a solver, for one call.

    `connectors` has, by its place, what checks the guards of each function and connects its kernel. None is for a
    function that stays in Python.
    """

    def __init__(self, entry: str, module: dict[str, Any], solver: Any, connectors: dict[str, Any]) -> None:
        require(not has_other_threads(), "another thread could change what the solver's function reads")
        require(not has_signal_handlers(), "a signal handler could change what the solver's function reads")
        self.module, self.solver, self.connectors = module, solver, connectors
        self.record = sys._getframe(1).f_globals.get(RECORDS, {}).get(entry)
        self.relays: list[Relay] = []
        self.problem: Exception | None = None

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self.solve(functools.partial(calling_from(sys._getframe(1)), self.solver), arguments, options)

    def solve(self, solver: Callable[[Any, Any], Any], arguments: Any, options: Any) -> Any:
        try:
            arguments, options = with_functions(self.solver, arguments, options, self.relayed)
        except Fallback as error:
            self.problem = error
        try:
            return solver(arguments, options)
        finally:
            self.close()

    def relayed(self, place: str, function: Any) -> Any:
        require(place in self.connectors, f"the solver has another function, as `{place}`")
        self.relays.append(relay := Relay(self, function, self.connectors[place]))
        # `odeint` only calls it, and is so quick that the disguise would show in the time.
        return relay.as_builtin() if self.solver.__name__ == "odeint" else standing_in(relay.as_builtin(), function)

    def disconnect(self) -> None:
        for relay in self.relays:
            relay.disconnect()

    def close(self) -> None:
        """A call in which no kernel answered counts as a fallback."""
        self.disconnect()
        was_used = any(relay.record.answered for relay in self.relays)
        self.problem = None if was_used else self.problem or Fallback("the solver's function gave up on every call")
        for relay in self.relays:
            relay.connector = None
        self.relays.clear()
        if self.problem and (record := self.record):
            record.hits -= 1
            record.fell_back(self.problem)
        if self.problem:
            self.problem = self.problem.with_traceback(None)


def calling_from(caller: FrameType) -> Any:
    """A function that makes a call as if from the caller's line. A warning is shown, filtered and counted by that."""
    key = id(caller.f_code), caller.f_lasti
    if key not in _LIKE_CALLER:
        code, text = caller.f_code, "lambda solver, arguments, options: solver(*arguments, **options)"
        plain = compile(text, code.co_filename, "eval").co_consts[0]
        _LIKE_CALLER[key] = code, plain.replace(co_firstlineno=caller.f_lineno, co_name=code.co_name)
    return FunctionType(_LIKE_CALLER[key][1], caller.f_globals)
