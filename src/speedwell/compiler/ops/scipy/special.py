"""`scipy.special` on numbers and on short vectors, through SciPy's own C functions."""

import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Support, X, operands
from speedwell.compiler.ir.nodes import Call, Expr
from speedwell.compiler.ir.types import FLOAT, INT
from speedwell.compiler.ops.core.arithmetic import by_kind, numbers
from speedwell.compiler.ops.core.arrays import mapped
from speedwell.compiler.ops.core.library_calls import library_call
from speedwell.compiler.ops.numpy.inner_loop_calls import DOUBLE, suitable
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import inline_prelude
from speedwell.compiler.stage.outside import library_path
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply, rule
from speedwell.compiler.stage.values import Kind, NdArray, Number, Static, Tuple, Value, as_number, number
from speedwell.runtime.kernels.special_functions import needs_special_function

_LETTERS = {"float64": "d", "int64": "l"}
_SHORT = 5000

special: Any = object()
"""For our own definitions, which do not import SciPy: `special("ndtr", x)`."""


@rule(special)
def _by_name(s: Builder, name: Static, *args: Value) -> Value:
    return apply(s, getattr(sys.modules["scipy.special"], name.value), *args)


def _name_of(function: Any) -> str:
    home, name = library_path(function) or ("", "")
    return name if home == "scipy.special" and isinstance(function, np.ufunc) else ""


@cache
def _c_types(ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> str:
    """Those of the C function that does just what the ufunc does with such numbers, or "" if there is none."""
    given = [kind.convert(1) for kind in kinds]
    with warnings.catch_warnings(record=True, action="always") as complaints, np.errstate(all="ignore"):
        try:
            *taken, result = ufunc.resolve_dtypes((*(getattr(each, "dtype", type(each)) for each in given), None))
            types = "".join(_LETTERS[dtype.name] for dtype in taken)
            is_double = result == np.float64 and type(ufunc(*given)) is np.float64
        except (KeyError, TypeError):
            return ""
        problem = not is_double or needs_special_function.problem.__wrapped__(ufunc.__name__, types)  # type: ignore[attr-defined]
    return "" if problem or complaints else types


@rule(OTHER_FUNCTION, on=Static)
def _on_numbers(s: Builder, function: Static, /, *args: Value) -> Value | None:
    ufunc, name, given = function.value, _name_of(function.value), numbers(*args)
    if not name or not given or s.jitted or (ufunc.nin, ufunc.nout) != (len(args), 1):
        return None

    def stage(values: Sequence[Number], types: str) -> Value:
        if not types:
            return library_call(s, function, *values) or s.lacks_rule("these numbers")
        s.prologue.require("special_errors_are_ignored()", "`scipy.special` is set to warn or raise")
        s.prologue.run(f"needs_special_function({name!r}, {types!r})")
        entry = s.prologue.input(f"special_function({name!r}, {types!r})", name, INT)
        typed = (make.cast(each.expr, FLOAT if to == "d" else INT) for each, to in zip(values, types, strict=True))
        formula = Support("c_call")(X, 0.0, (*operands(len(types), first=1), 0))
        return number(s.bind(Call(formula, (entry, *map(s.let, typed)), of=FLOAT)))

    return by_kind(s, given, partial(_c_types, ufunc), stage)


@rule(OTHER_FUNCTION, on=Static)
def _logistic(s: Builder, function: Static, x: Value) -> Value | None:
    """On an array this fuses and vectorises, and so is several times as fast as SciPy's."""
    if _name_of(function.value) != "expit" or not isinstance(array := suitable(s, x, (1, 2), DOUBLE, _SHORT), NdArray):
        return None

    def element(value: Expr) -> Expr:
        one, power = make.const(1, FLOAT), make.apply("exp", make.apply("negative", make.cast(value, FLOAT)))
        return make.apply("divide", one, make.apply("add", one, power))

    return mapped(s, [array], element)


def _one_by_one(function: Any, before: Any, x: Any, after: Any) -> Any:
    found = np.empty(len(x))
    for at in range(len(x)):
        found[at] = function(*before, x[at], *after)
    return found


@rule(OTHER_FUNCTION, on=Static)
def _on_a_short_vector(s: Builder, function: Static, /, *args: Value) -> Value | None:
    ufunc, arrays = function.value, [at for at, arg in enumerate(args) if not as_number(arg)]
    if not _name_of(ufunc) or len(arrays) != 1 or (ufunc.nin, ufunc.nout) != (len(args), 1):
        return None
    before, after = args[: arrays[0]], args[arrays[0] + 1 :]
    if not isinstance(x := suitable(s, args[arrays[0]], (1,), DOUBLE, _SHORT), NdArray):
        return None
    kinds = [each.kinds for each in numbers(*before, number(make.const(0, x.scalar)), *after) or ()]
    if not all(_c_types(ufunc, chosen) for chosen in product(*kinds)):
        return None
    return inline_prelude(s, _one_by_one, function, Tuple(before), x, Tuple(after))
