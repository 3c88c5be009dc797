"""Python source for IR expressions, in a form that means the same to Numba."""

import ast
import math
from collections.abc import Iterable
from dataclasses import dataclass

from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus, times
from speedwell.compiler.ir.nodes import (
    Alloc,
    Call,
    Const,
    Dim,
    Expr,
    Length,
    Load,
    Map,
    Part,
    Reshape,
    Stride,
    Var,
    View,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.printer import call_source
from speedwell.compiler.ir.types import BOOL, COMPLEX, FLOAT, INT, Array, List, Scalar, Type
from speedwell.compiler.ir.walk import variables

NATIVE = (BOOL, INT, FLOAT, COMPLEX)
"""The types that Python's own numbers have in Numba."""
_KEEP_THEIR_TYPE = {"select", "pick", "cast", "real", "imag"}
_SINGLE_PRECISION = {"add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt"}


def dtype_source(of: Scalar) -> str:
    return "np.bool_" if of == BOOL else f"np.{of.name}"


def _literal(value: complex) -> str:
    if isinstance(value, complex):
        return f"complex({_literal(value.real)}, {_literal(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return repr(value)


def _example(of: Type) -> str:
    """A value of this type, from which Numba can tell what an empty list is for."""
    match of:
        case Array(element, rank, contiguous):
            return f"np.empty({(0,) * rank}, {dtype_source(element)})" + ("" if contiguous else "[::-1]")
        case List(element):
            return f"[{_example(element)} for _ in range(0)]"
    assert isinstance(of, Scalar)
    return Printer().source(make.const(0, of))


@dataclass(frozen=True)
class Printer:
    moving: frozenset[Var] = frozenset()
    """The counters of loops that start at a variable, and whatever changes in a loop that should vectorise."""
    counter: Var | None = None
    """That loop's variable, if LLVM can see by itself that it is never negative."""

    def source(self, expr: Expr) -> str:
        return ast.unparse(ast.parse(self._text(expr), mode="eval"))

    def listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.source, exprs))

    def _tuple(self, exprs: tuple[Expr, ...]) -> str:
        return self._text(exprs[0]) if len(exprs) == 1 else f"({', '.join(map(self._text, exprs))})"

    def _index(self, index: Expr) -> str:
        # Numba wraps a negative index around, and the test for one keeps a loop from being vectorised.
        hidden_sign = index != self.counter and variables(index) & self.moving
        return f"unsigned({self._text(index)})" if hidden_sign else self._text(index)

    def _text(self, expr: Expr) -> str:
        match expr:
            case Const(value):
                return (
                    f"({_literal(value)})" if expr.type in NATIVE else f"{dtype_source(expr.scalar)}({_literal(value)})"
                )
            case Var(name):
                return name
            case Dim(array, axis):
                return f"{array.name}.shape[{axis}]"
            case Length(items):
                return f"len({items.name})"
            case Load(array, index):
                indices = map(self._index if isinstance(array.type, Array) else self._text, index)
                return f"{array.name}[{', '.join(indices)}]"
            case Map():
                return self._operation(expr)
            case Alloc(shape) if shape:
                return (
                    f"{'large_array' if expr.large else 'np.empty'}({self._tuple(shape)}, {dtype_source(expr.scalar)})"
                )
            case Alloc():
                return _example(expr.type)
            case View():
                return self._view(expr)
            case Part(array, _, name):
                return f"{array.name}.{name}"
            case Reshape(array, shape):
                return f"{array.name}.reshape({self._tuple(shape)})"
            case Call(formula, args):
                return call_source(formula, *map(self._text, args))
        raise AssertionError(f"{expr} should have been lowered")

    def _operation(self, expr: Map) -> str:
        args, of = list(map(self._text, expr.args)), expr.scalar
        if expr.op == "cast":
            return f"{dtype_source(of)}({args[0]})"
        text = f"({PRIMITIVES[expr.op].source.format(*args, rest=', '.join(args[1:]))})"
        # Numba computes with narrow numbers in a wider type.
        stays = of in NATIVE or expr.op in _KEEP_THEIR_TYPE or (of.is_float and expr.op in _SINGLE_PRECISION)
        return text if stays else f"{dtype_source(of)}({text})"

    def _view(self, view: View) -> str:
        """Slices the base, and then puts the axes in order."""
        assert isinstance(view.type, Array)
        parts, axes = [], []
        for position, pick in enumerate(view.picks):
            if not isinstance(pick, Stride):
                parts.append(self._text(pick))
                continue
            axes.append(pick.axis)
            stop = plus(pick.start, times(view.shape[pick.axis], pick.step))
            if (view.type.contiguous and len(axes) > 1) or (pick.start, stop, pick.step) == (
                make.ZERO,
                Dim(view.array, position),
                1,
            ):
                parts.append(":")
            else:
                end = (
                    self._text(stop)
                    if pick.step > 0
                    else f"backward_stop({self._text(stop)}, {self._text(Dim(view.array, position))})"
                )
                parts.append(f"{self._text(pick.start)}:{end}" + (f":{pick.step}" if pick.step != 1 else ""))
        while parts[-1:] == [":"]:
            parts.pop()
        if not axes:
            parts[-1], axes = f"{parts[-1]}:{parts[-1]} + 1", [0]
        text = view.array.name + (f"[{', '.join(parts)}]" if parts else "")
        if axes != sorted(axes):
            text += f".transpose({tuple(map(axes.index, sorted(axes)))})"
        for axis in (axis for axis in range(view.type.rank) if axis not in axes):
            text = f"{text}[{':, ' * axis}None]"
        return f"np.ascontiguousarray({text})" if view.type.contiguous and len(axes) < view.type.rank else text
