"""The functions of `scipy.special` that kernels work out themselves."""

import math
from collections.abc import Callable
from functools import partial

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import FLOAT
from speedwell.compiler.ops.core.arrays import mapped
from speedwell.compiler.ops.core.elementwise import everywhere
from speedwell.compiler.ops.numpy.inner_loop_calls import DOUBLE, suitable
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.outside import library_path
from speedwell.compiler.stage.rules import OTHER_FUNCTION, rule
from speedwell.compiler.stage.values import NdArray, Number, Static, Value, as_number, number


def _is_positive(x: Expr) -> Expr:
    return make.below(make.const(0, x.scalar), x)


def _logistic(x: Expr) -> Expr:
    one = make.const(1, FLOAT)
    return make.apply("divide", one, make.apply("add", one, make.apply("exp", make.apply("negative", x))))


def _normal_share(x: Expr) -> Expr:
    tail = make.apply("math.erfc", make.apply("multiply", x, make.const(-math.sqrt(0.5), FLOAT)))
    return make.apply("multiply", tail, make.const(0.5, FLOAT))


SPECIAL: dict[str, Callable[[Expr], Expr]] = {
    "erf": partial(make.apply, "math.erf"),
    "erfc": partial(make.apply, "math.erfc"),
    "gamma": partial(make.apply, "math.gamma"),
    "gammaln": partial(make.apply, "math.lgamma"),
    "expit": _logistic,
    "ndtr": _normal_share,
}


@rule(OTHER_FUNCTION, on=Static)
def _special(s: Builder, function: Static, x: Value) -> Value | None:
    home, name = library_path(function.value) or ("", "")
    if home != "scipy.special" or name not in SPECIAL or not (found := suitable(s, x, (0, 1, 2), DOUBLE, 5000)):
        return None
    operand = as_number(found) or found
    assert isinstance(operand, NdArray | Number)
    if name.startswith("gamma"):
        holds = everywhere(s, operand, _is_positive) if isinstance(operand, NdArray) else _is_positive(operand.expr)
        s.check(holds, f"`{name}` gets a number that is not positive")
    if isinstance(operand, NdArray):
        return mapped(s, [operand], lambda value: SPECIAL[name](make.cast(value, FLOAT)))
    s.rounding.add(f"another version of {name}")
    return number(s.let(SPECIAL[name](make.cast(operand.expr, FLOAT))))
