"""The solvers whose functions can be compiled, and what is observed of a call of one."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from speedwell.candidate import DetailedEntry
from speedwell.runtime.guards.failures import package_of


@dataclass(frozen=True)
class Solver:
    """A function of SciPy's that only calls the functions that it gets: in this thread, and before it returns."""

    module: str
    name: str
    converts: str = ""
    """The parameters whose results it turns into an array at once, so that a kernel need not make a list."""
    others: str = ""
    """The other parameters that are, or hold, functions."""

    @property
    def parameters(self) -> list[str]:
        return f"{self.converts} {self.others}".split()

    def is_converted(self, parameter: str) -> bool:
        return parameter in self.converts.split()


SOLVERS = (
    Solver("scipy.integrate", "odeint", "func Dfun"),
    Solver("scipy.integrate", "solve_ivp", "fun", "jac events"),
    Solver("scipy.optimize", "minimize", "", "fun jac hess hessp constraints callback"),
    Solver("scipy.optimize", "minimize_scalar", "", "fun"),
    Solver("scipy.optimize", "fmin", "", "func callback"),
    Solver("scipy.optimize", "differential_evolution", "", "func callback"),
    Solver("scipy.optimize", "dual_annealing", "", "func callback"),
    Solver("scipy.optimize", "curve_fit", "", "f jac"),
    Solver("scipy.optimize", "leastsq", "func Dfun"),
    Solver("scipy.optimize", "least_squares", "fun", "jac callback"),
    Solver("scipy.optimize", "fsolve", "func fprime"),
    Solver("scipy.optimize", "root", "", "fun jac callback"),
)
_BY_NAME = {solver.name: solver for solver in SOLVERS}


def solver_of(callee: object) -> Solver | None:
    if type(callee) is not FunctionType or package_of(callee.__globals__.get("__name__")) != "scipy":
        return None
    found = _BY_NAME.get(callee.__name__)
    return found if found and getattr(sys.modules.get(found.module), found.name, None) is callee else None


def code_of(function: Any) -> object:
    """The same for each of the closures, bound methods and partial functions that one line makes."""
    function = function.func if type(function) is partial else function
    return function.__code__ if type(function).__name__ in ("function", "method") else type(function)


class Questions(NamedTuple):
    """Some of the calls that a solver made of one function. They are of the kind that it made most often."""

    function: Any
    points: tuple[tuple[Any, ...], ...]
    """The solver's own arguments, which come first, for each call. Empty if it never called the function."""
    extras: tuple[Any, ...] = ()
    """The program's `args`."""
    has_keywords: bool = False


@dataclass(frozen=True)
class SolverEntry(DetailedEntry):
    solver: Solver
    questions: Mapping[str, Questions]
    """By the function's place in the solver's arguments."""
