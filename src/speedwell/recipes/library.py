"""What library functions and methods do to their arguments. Whatever is not listed here or in
`compiler.pure_functions` counts as having effects.
"""

import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from speedwell.compiler.pure_functions import METHODS, RECIPE, Effect, listed, loaded

_FUNCTIONS = listed(RECIPE)
_MODULES = frozenset(module for module, _, _ in _FUNCTIONS)
CHANGING_METHODS = frozenset(
    "add append clear extend fill insert pop remove reverse setdefault sort update "  # noqa: SIM905
    "abs_ add_ clamp_ copy_ div_ exp_ fill_ fill_diagonal_ index_add_ index_fill_ masked_fill_ mul_ neg_ pow_ scatter_ "
    "scatter_add_ sqrt_ squeeze_ sub_ tril_ triu_ unsqueeze_ zero_".split()
)
CHANGING_FUNCTIONS = (("numpy", "fill_diagonal"), ("numpy", "put"), ("numpy", "copyto"))
"""They change their first argument, and nothing else."""
DRAWING_METHODS = frozenset(
    {"choice", "integers", "normal", "permutation", "rand", "randint", "randn", "random", "standard_normal", "uniform"}
)
WRITING_OPTIONS = ("output", "inplace", "mmap", "overwrite_")
FORM_ATTRIBUTES = frozenset({"shape", "ndim", "dtype", "device"})
FORM_METHODS = frozenset({"size", "dim", "numel"})

HANDLE_BUILDERS = frozenset({"add_session_config_entry", "set_property"})
HANDLE_LOADERS = frozenset({"compile_model", "read_model"})
HANDLE_QUERIES = frozenset({"get_inputs", "get_outputs", "get_providers", "input", "inputs", "output", "outputs"})


@dataclass(frozen=True)
class Callee:
    module: str
    name: str
    effect: Effect | Literal["change"]


def callee_of(function: object) -> Callee | None:
    """By identity, among the libraries that the program has loaded."""
    if isinstance(function, np.ufunc):
        homes = (home for home in ("numpy", "scipy.special") if home in sys.modules)
        home = next((home for home in homes if getattr(sys.modules[home], function.__name__, None) is function), "")
        return Callee(home, function.__name__, "array") if home else None
    return _callees(frozenset(filter(sys.modules.__contains__, _MODULES))).get(id(function), (None, None))[1]


@cache
def _callees(modules: frozenset[str]) -> dict[int, tuple[object, Callee]]:
    rows: list[Any] = [*_FUNCTIONS, *((module, "change", name) for module, name in CHANGING_FUNCTIONS)]
    found: dict[int, tuple[object, Callee]] = {}
    for module, effect, listed_name in rows:
        for name, function in loaded(module, listed_name) if module in modules else ():
            found.setdefault(id(function), (function, Callee(module, name, effect)))
    return found


@cache
def effect_of_method(name: str) -> Effect | None:
    """For a method of plain data. Where types differ over a name, such as `split`, the warier answer comes first."""
    order: tuple[Effect, ...] = ("view", "collect", "atom", "array")
    return next((effect for effect in order if name in METHODS[effect].split()), None)
