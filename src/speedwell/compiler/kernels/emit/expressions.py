"""Python source for IR expressions, in a form that means the same to Numba."""

import ast
import math
from collections.abc import Iterable
from fractions import Fraction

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
from speedwell.compiler.ir.walk import children

NATIVE = (BOOL, INT, FLOAT, COMPLEX)
"""The types that Python's own numbers have in Numba."""
_KEEP_THEIR_TYPE = {"select", "pick", "cast", "real", "imag"}
_FEW_DIGITS = 12
_PROMOTING = ("add", "subtract", "multiply", "divide")
_SINGLE_PRECISION = {"add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt"}


def dtype_source(of: Scalar) -> str:
    return "np.bool_" if of == BOOL else f"np.{of.name}"


def _literal(value: complex) -> str:
    if isinstance(value, complex):
        return f"complex({_literal(value.real)}, {_literal(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return _with_its_origin(value) if isinstance(value, float) else repr(value)


def _with_its_origin(value: float) -> str:
    """A number with many digits as the short formula that gives exactly the same, if there is one."""
    if len(repr(value)) > _FEW_DIGITS:
        if math.frexp(value)[0] == 0.5:
            return f"2.0 ** {math.frexp(value)[1] - 1}"
        for unit, name in ((1.0, ""), (math.pi, "np.pi")):
            above, below = Fraction(value / unit).limit_denominator(1000).as_integer_ratio()
            if abs(above) < 10_000 and above * unit / below == value:
                return (
                    f"{above} * {name}".replace("-1 * ", "-").removeprefix("1 * ") if name else str(above)
                ) + f" / {below}" * (below > 1)
    return repr(value)


def _example(of: Type) -> str:
    """A value of this type, from which Numba can tell what an empty list is for."""
    match of:
        case Array(element, rank, contiguous):
            return f"np.empty({(0,) * rank}, {dtype_source(element)})" + ("" if contiguous else "[::-1]")
        case List(element):
            return f"[{_example(element)} for _ in range(0)]"
    assert isinstance(of, Scalar)
    return source(make.const(0, of))


def source(expr: Expr) -> str:
    return ast.unparse(_Polisher().visit(ast.parse(_text(expr), mode="eval")))


def listed(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(source, exprs))


def _tuple(exprs: tuple[Expr, ...]) -> str:
    return _text(exprs[0]) if len(exprs) == 1 else f"({', '.join(map(_text, exprs))})"


def _text(expr: Expr) -> str:
    match expr:
        case Const(value):
            return f"({_literal(value)})" if expr.type in NATIVE else f"{dtype_source(expr.scalar)}({_literal(value)})"
        case Var(name):
            return name
        case Dim(array, axis):
            return f"{array.name}.shape[{axis}]"
        case Length(items):
            return f"len({items.name})"
        case Load(array, index):
            return f"{array.name}[{', '.join(map(_text, index))}]"
        case Map():
            return _operation(expr)
        case Alloc(shape) if shape and expr.large:
            return f"large_array({_tuple(shape)}, {dtype_source(expr.scalar)})"
        case Alloc(shape) if shape:
            return f"np.empty({_tuple(shape)}{f', {dtype_source(expr.scalar)}' * (expr.scalar != FLOAT)})"
        case Alloc():
            return _example(expr.type)
        case View():
            return _view(expr)
        case Part(array, _, name):
            return f"{array.name}.{name}"
        case Reshape(array, shape):
            return f"{array.name}.reshape({_tuple(shape)})"
        case Call(formula, args):
            return call_source(formula, *map(_text, args))
    raise AssertionError(f"{expr} should have been lowered")


def opposite(condition: Expr) -> Expr:
    """With the `not` pushed inwards, where it then vanishes."""
    if isinstance(condition, Map) and condition.op in ("and", "or"):
        parts = list(map(opposite, condition.args))
        if not any(isinstance(part, Map) and part.op == "not" for part in parts):
            return make.some(parts) if condition.op == "and" else make.every(parts)
    return make.negate(condition)


def _usual_spelling(expr: Map) -> str | None:
    match expr.op, expr.args:
        case "not", (Map("equal" | "not_equal" as test, (left, right)),):
            return f"({_text(left)} {'!=' if test == 'equal' else '=='} {_text(right)})"
        case "subtract", (Const(value=0), value) if expr.type == INT:
            return f"(-{_text(value)})"
        case "multiply", (left, Map("multiply", (middle, right))) if expr.type == INT:
            return f"({_text(left)} * {_text(middle)} * {_text(right)})"
        case (("equal" | "not_equal"), (left, right)) if left == right and left.scalar.is_inexact:
            return f"({'not ' * (expr.op == 'equal')}np.isnan({_text(left)}))"
        case op, (left, right) if op in _PROMOTING and expr.type == FLOAT:
            # Beside a float64, any real number is converted by itself.
            if (bare := _before_widening(right)) != right:
                return f"({PRIMITIVES[op].source.format(_text(left), _text(bare))})"
            return f"({PRIMITIVES[op].source.format(_text(_before_widening(left)), _text(right))})"
    return None


def _before_widening(expr: Expr) -> Expr:
    is_widened = isinstance(expr, Map) and expr.op == "cast" and not expr.args[0].scalar.is_complex
    return children(expr)[0] if is_widened else expr


def _operation(expr: Map) -> str:
    if usual := _usual_spelling(expr):
        return usual
    args, of = list(map(_text, expr.args)), expr.scalar
    if expr.op == "cast":
        return f"{dtype_source(of)}({args[0]})"
    text = f"({PRIMITIVES[expr.op].source.format(*args, rest=', '.join(args[1:]))})"
    # Numba computes with narrow numbers in a wider type.
    stays = of in NATIVE or expr.op in _KEEP_THEIR_TYPE or (of.is_float and expr.op in _SINGLE_PRECISION)
    return text if stays else f"{dtype_source(of)}({text})"


def _view(view: View) -> str:
    """Slices the base, and then puts the axes in order."""
    assert isinstance(view.type, Array)
    parts, axes = [], []
    for position, pick in enumerate(view.picks):
        if not isinstance(pick, Stride):
            parts.append(_text(pick))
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
            end = _text(stop) if pick.step > 0 else f"backward_stop({_text(stop)}, {_text(Dim(view.array, position))})"
            parts.append(f"{_text(pick.start)}:{end}" + (f":{pick.step}" if pick.step != 1 else ""))
    while parts[-1:] == [":"]:
        parts.pop()
    if not axes:
        parts[-1], axes = f"{parts[-1]}:{parts[-1]} + 1", [0]
    text = view.array.name + (f"[{', '.join(parts)}]" if parts else "")
    if axes != sorted(axes):
        text += ".T" if len(axes) == 2 else f".transpose({tuple(map(axes.index, sorted(axes)))})"
    for axis in (axis for axis in range(view.type.rank) if axis not in axes):
        text = f"{text}[{':, ' * axis}None]"
    return f"np.ascontiguousarray({text})" if view.type.contiguous and len(axes) < view.type.rank else text


class _Polisher(ast.NodeTransformer):
    """Leaves out brackets and repeats that a person would."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        def flat(part: ast.expr) -> list[ast.expr]:
            if isinstance(part, ast.BoolOp) and type(part.op) is type(node.op):
                return [each for value in part.values for each in flat(value)]
            return [self.visit(part)]

        parts: list[ast.expr] = []
        for part in flat(node):
            chain = _chained(parts[-1], part) if parts and isinstance(node.op, ast.And) else None
            parts[len(parts) - bool(chain) :] = [chain or part]
        # `unparse` would put the later ones in brackets.
        parts = [ast.Name(ast.unparse(part)) if isinstance(part, ast.UnaryOp | ast.Compare) else part for part in parts]
        return ast.BoolOp(node.op, parts) if parts[1:] else parts[0]

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match self.generic_visit(node):
            case ast.Call(ast.Name("min" | "max" as name), [ast.Call(ast.Name(inner), first), last]) if inner == name:
                node.args = [*first, last]
        return node


def _chained(one: ast.expr, other: ast.expr) -> ast.expr | None:
    """`a <= x < b`, for those two tests in either order. Neither may be there to make the other safe."""
    for low, high in ((one, other), (other, one)):
        match low, high:
            case ast.Compare(a, [ast.Lt() | ast.LtE() as first], [x]), ast.Compare(
                y, [ast.Lt() | ast.LtE() as then], [b]
            ):
                if ast.dump(x) == ast.dump(y) and (low is one or "[" not in ast.unparse(a).replace(".shape[", "")):
                    return ast.Compare(a, [first, then], [x, b])
    return None
