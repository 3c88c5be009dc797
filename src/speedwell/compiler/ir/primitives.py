"""The scalar operations of the IR: one row each, with its meaning, its Numba spelling and its cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Primitive:
    meaning: Callable[..., Any]
    """Works on NumPy scalars and arrays alike."""
    source: str
    cost: int = 1
    """Roughly, in additions."""
    exact: bool = True
    """Gives the same bits as the operation that it stands for."""
    fails: bool = False
    """Gives up where a Python int would not fit its result."""


def _checked(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        return np.asarray(operation(np.asarray(left).astype(object), np.asarray(right).astype(object)), np.int64)

    return apply


def _bounded_power(base: Any, exponent: Any) -> Any:
    """Past 64 only the exponent's parity can matter, and the real power could take all day."""
    return np.power(base, np.where(exponent > 64, 64 + exponent % 2, exponent))


def _exact_float(value: Any) -> Any:
    if np.any((value > 2**53) | (value < -(2**53))):
        raise OverflowError
    return value


def _truncate(value: Any, limit: Any) -> Any:
    if not np.all(np.abs(value) < limit):
        raise OverflowError
    return value


def _wrap(index: Any, extent: Any) -> Any:
    return np.where(index < 0, index + extent, np.where(index >= extent, index - extent, index))


def _compare_abs(value: Any, limit: Any) -> Any:
    size = np.abs(value)
    return np.where(size == limit, 0.0, size - limit)


def _pick(position: Any, *options: Any) -> Any:
    return np.select([position == number for number in range(len(options))], options, options[-1])


def _libm(function: Callable[..., float], beyond: Callable[..., Any]) -> Callable[..., Any]:
    """The C library's function as `math` calls it; `beyond` answers where `math` would raise."""

    def one(*args: float) -> Any:
        try:
            return function(*args)
        except (ValueError, OverflowError):
            return beyond(*args)

    return np.vectorize(one, otypes=[float])


_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
}  # fmt: skip

TRANSCENDENTAL = {
    "exp": "exp", "expm1": "expm1", "exp2": "exp2", "log": "log", "log2": "log2", "log10": "log10", "log1p": "log1p",
    "sin": "sin", "cos": "cos", "tan": "tan", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "sinh": "sinh", "cosh": "cosh", "tanh": "tanh", "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh",
}  # fmt: skip
"""NumPy's name for each, and the `math` module's. NumPy has its own versions, which differ in the last bit."""


def _numpy(name: str, cost: int = 1, exact: bool = True) -> Primitive:
    ufunc = getattr(np, name)
    return Primitive(ufunc, f"np.{name}({{0}}, {{1}})" if ufunc.nin == 2 else f"np.{name}({{0}})", cost, exact)


def _inner_loop(ufunc: np.ufunc) -> Primitive:
    source = "loop_of_two({0}, {1}, {2})" if ufunc.nin == 2 else "loop_of_one({0}, {1})"
    return Primitive(lambda _, *operands: ufunc(*operands), source, 40)


INNER_LOOPS = (*TRANSCENDENTAL, "hypot", "logaddexp", "cbrt", "power")

PRIMITIVES: dict[str, Primitive] = {
    **{name: Primitive(getattr(np, name), f"{{0}} {symbol} {{1}}") for name, symbol in _OPERATORS.items()},
    **{name: _numpy(name) for name in ("floor", "ceil", "trunc", "rint", "sign", "copysign", "conjugate", "signbit")},
    **{name: _numpy(name) for name in ("isnan", "isinf", "isfinite", "fmin", "fmax")},
    **{name: _numpy(name, 20) for name in ("fmod", "gcd")},
    **{name: _numpy(name, 20, exact=False) for name in (*TRANSCENDENTAL, "hypot", "logaddexp", "cbrt")},
    **{
        f"math.{name}": Primitive(
            _libm(getattr(math, name), getattr(np, ufunc)),
            f"math.{name}({{0}}, {{1}})" if name == "atan2" else f"math.{name}({{0}})",
            20,
        )
        for ufunc, name in TRANSCENDENTAL.items()
    },
    **{
        f"math.{name}": Primitive(_libm(getattr(math, name), lambda _: np.inf), f"math.{name}({{0}})", 30, exact=False)
        for name in ("erf", "erfc", "gamma", "lgamma")
    },
    # These inline into a loop and so let it vectorise, which a call to the C library prevents.
    **{
        f"vector.{name}": Primitive(getattr(np, name), f"vector_{name}({{0}})", 12, exact=False)
        for name in ("exp", "log", "log2", "log10", "tanh", "sin", "cos")
    },
    "vector.power": Primitive(np.power, "vector_power({0}, {1})", 24, exact=False),
    "compare_abs": Primitive(_compare_abs, "compare_abs({0}, {1})", 6),
    # NumPy's own inner loops, whose addresses come first.
    **{f"numpy.{name}": _inner_loop(getattr(np, name)) for name in INNER_LOOPS},
    "cast": Primitive(lambda value: value, "{0}", 0),
    "select": Primitive(np.where, "{1} if {0} else {2}"),
    "pick": Primitive(_pick, "({rest},)[{0}]"),
    "and": Primitive(np.logical_and, "{0} and {1}"),
    "or": Primitive(np.logical_or, "{0} or {1}"),
    "not": Primitive(np.logical_not, "not {0}"),
    "negative": Primitive(np.negative, "-{0}"),
    "invert": Primitive(np.invert, "~{0}"),
    "absolute": Primitive(np.absolute, "abs({0})"),
    "square": Primitive(np.square, "{0} ** 2"),
    "sqrt": _numpy("sqrt", 6),
    "divide": Primitive(np.divide, "{0} / {1}", 4),
    "floor_divide": Primitive(np.floor_divide, "{0} // {1}", 8),
    "remainder": Primitive(np.remainder, "{0} % {1}", 8),
    "float_floor_divide": Primitive(np.floor_divide, "floor_quotient({0}, {1})", 20),
    "float_remainder": Primitive(np.remainder, "floor_remainder({0}, {1})", 20),
    "left_shift": Primitive(np.left_shift, "{0} << {1}"),
    "right_shift": Primitive(np.right_shift, "{0} >> {1}"),
    "power": Primitive(np.power, "{0} ** {1}", 30, exact=False),
    "math.pow": Primitive(_libm(math.pow, np.power), "libm_pow({0}, {1})", 30),
    "integer_power": Primitive(np.power, "wrapping_power({0}, {1})", 10),
    "minimum": Primitive(np.minimum, "min({0}, {1})"),
    "maximum": Primitive(np.maximum, "max({0}, {1})"),
    # Python's, and Numba's too: the first stays unless the second beats it.
    "python_minimum": Primitive(lambda old, new: np.where(new < old, new, old), "min({0}, {1})", 2),
    "python_maximum": Primitive(lambda old, new: np.where(new > old, new, old), "max({0}, {1})", 2),
    "nan_minimum": Primitive(np.minimum, "nan_minimum({0}, {1})", 2),
    "nan_maximum": Primitive(np.maximum, "nan_maximum({0}, {1})", 2),
    "numpy_minimum": Primitive(np.minimum, "np.minimum({0}, {1})", 2),
    "numpy_maximum": Primitive(np.maximum, "np.maximum({0}, {1})", 2),
    "running_minimum": Primitive(np.minimum, "running_minimum({0}, {1})", 2),
    "running_maximum": Primitive(np.maximum, "running_maximum({0}, {1})", 2),
    "real": Primitive(np.real, "{0}.real", 0),
    "imag": Primitive(np.imag, "{0}.imag", 0),
    "complex": Primitive(np.vectorize(complex, otypes=[complex]), "complex({0}, {1})", 0),
    "fused_multiply": Primitive(np.multiply, "fused_product({0}, {1})"),
    "fused_square": Primitive(np.square, "fused_square({0})"),
    "complex_divide": Primitive(np.divide, "np.divide({0}, {1})", 12, exact=False),
    # An index in -n .. 2n - 1, brought into 0 .. n - 1.
    "wrap": Primitive(_wrap, "wrap_index({0}, {1})", 0),
    "unordered_add": Primitive(np.add, "unordered_add({0}, {1})", exact=False),
    # Numba tells LLVM that a plain signed sum never overflows, which NumPy's may.
    "wrapping_add": Primitive(np.add, "wrapping_add({0}, {1})"),
    "wrapping_subtract": Primitive(np.subtract, "wrapping_subtract({0}, {1})"),
    "wrapping_multiply": Primitive(np.multiply, "wrapping_multiply({0}, {1})"),
    "checked_add": Primitive(_checked(np.add), "checked_add({0}, {1})", fails=True),
    "checked_subtract": Primitive(_checked(np.subtract), "checked_subtract({0}, {1})", fails=True),
    "checked_multiply": Primitive(_checked(np.multiply), "checked_multiply({0}, {1})", fails=True),
    "exact_float": Primitive(_exact_float, "exact_float({0})", fails=True),
    "checked_truncate": Primitive(_truncate, "checked_truncate({0}, {1})", 2, fails=True),
    "checked_power": Primitive(_checked(_bounded_power), "checked_power({0}, {1})", 10, fails=True),
}

BRANCH_FREE = frozenset(f"vector.{name}" for name in ("exp", "log", "log2", "log10", "tanh"))
"""The other `vector` ones keep a call for unusual operands, and so vectorise only in a loop that runs in lanes."""

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})

REDUCERS: dict[str, Callable[..., Any]] = {
    "sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max,
    "any": np.any, "all": np.all, "argmin": np.argmin, "argmax": np.argmax,
}  # fmt: skip
