"""The IR as text, for people and tests. The emitters write calls in the same way."""

import math
from collections.abc import Iterable, Iterator, Sequence

from speedwell.compiler.ir.formulas import (
    EVERY,
    Applied,
    Attribute,
    Builtin,
    Constant,
    Formula,
    Intrinsic,
    Items,
    Library,
    Method,
    Operand,
    Operator,
    Support,
)
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Axis,
    Block,
    Build,
    Call,
    Check,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Length,
    Load,
    Map,
    Part,
    Program,
    Reduce,
    Reshape,
    Return,
    Stmt,
    Store,
    Stride,
    Var,
    View,
    While,
)  # fmt: skip

_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
    "neg": "-", "pos": "+", "invert": "~",
}  # fmt: skip
_IMPORTED = {"numpy": "np", "random": "random", "torch": "torch"}
"""What generated code calls the packages that it imports. It finds any other in `sys.modules`."""


def call_source(formula: Formula, *operands: object) -> str:
    """Python for a formula. Each operand's `str` is a name, or something that binds as tightly."""
    match formula:
        case Operand(position):
            return str(operands[position])
        case Support(name) | Builtin(name):
            return name
        case Library(module, name):
            package, dot, rest = module.partition(".")
            owner = _IMPORTED[package] + dot + rest if package in _IMPORTED else f"sys.modules[{module!r}]"
            return f"{owner}.{name}"
        case Constant(float(value)) if not math.isfinite(value):
            return f"float('{value}')"
        case Constant(value):
            return ":" if formula == EVERY else repr(value)
        case Items(items, is_list):
            listed = ", ".join(call_source(item, *operands) for item in items)
            return f"[{listed}]" if is_list else f"({listed}{',' * (len(items) == 1)})"
        case Intrinsic(name):
            return f"{name}({', '.join(map(str, operands))})"
    assert isinstance(formula, Applied)
    return _applied_source(formula, operands)


def _applied_source(call: Applied, operands: Sequence[object]) -> str:
    parts = [call_source(argument, *operands) for argument in call.arguments]
    tight = [f"({part})" if _binds_loosely(each) else part for part, each in zip(parts, call.arguments, strict=True)]
    parts += [f"{keyword}={call_source(value, *operands)}" for keyword, value in call.keywords]
    match call.callee:
        case Method(name):
            return f"{tight[0]}.{name}({', '.join(parts[1:])})"
        case Attribute(name):
            return f"{tight[0]}.{name}"
        case Operator("getitem"):
            return f"{tight[0]}[{', '.join(parts[1:])}]"
        case Operator(name):
            return f" {_SYMBOLS[name]} ".join(tight) if tight[1:] else _SYMBOLS[name] + tight[0]
    assert isinstance(call.callee, Formula)
    return f"{call_source(call.callee, *operands)}({', '.join(parts)})"


def _binds_loosely(formula: Formula) -> bool:
    match formula:
        case Constant(int() | float()):
            return True
        case Applied(Operator(name)):
            return name in _SYMBOLS
    return False


def _all(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(show_expression, exprs))


def _axes(axes: tuple[Axis, ...]) -> str:
    return ", ".join(f"{axis.var.name} < {show_expression(axis.extent)}" for axis in axes)


def show_expression(expr: Expr) -> str:
    match expr:
        case Const(value):
            return repr(value)
        case Var(name):
            return name
        case Dim(array, axis):
            return f"{array.name}.shape[{axis}]"
        case Length(items):
            return f"len({items.name})"
        case Map(op, args):
            return f"{expr.scalar.name if op == 'cast' else op}({_all(args)})"
        case Load(array, index):
            return f"{array.name}[{_all(index)}]"
        case Build(axes, body):
            return f"[{show_expression(body)} for {_axes(axes)}]"
        case Reduce(op, axes, body):
            return f"{op}({show_expression(body)} for {_axes(axes)})"
        case Alloc(shape):
            return f"alloc({_all(shape)})"
        case View(array, picks, shape):
            parts = (
                f"{show_expression(p.start)} + {p.step} * #{p.axis}" if isinstance(p, Stride) else show_expression(p)
                for p in picks
            )
            return f"view({array.name}[{', '.join(parts)}]; {_all(shape)})"
        case Part(array, _, name):
            return f"{array.name}.{name}"
        case Reshape(array, shape):
            return f"reshape({array.name}; {_all(shape)})"
        case Call(formula, args, kind):
            return f"{kind} {call_source(formula, *map(show_expression, args))}"
    return repr(expr)


def _heading(stmt: Stmt) -> str:
    match stmt:
        case Assign(target, value):
            return f"{target.name} = {show_expression(value)}"
        case Store(array, index, value):
            return f"{array.name}[{_all(index)}] = {show_expression(value)}"
        case Fill(array, axes, index, value, where):
            return f"{_heading(Store(array, index, value))} for {_axes(axes)} where {show_expression(where)}"
        case Append(items, value):
            return f"{items.name}.{type(stmt).__name__.lower()}({show_expression(value)})"
        case For(var, start, stop, step, _, any_order, threads):
            how = f" on {show_expression(threads)} threads" if threads else " in any order" * any_order
            how += f" in {stmt.lanes} lanes" * bool(stmt.lanes)
            return f"for {var.name} in range({_all((start, stop))}, {step}){how}:"
        case While():
            return "repeat:"
        case If(condition):
            return f"if {show_expression(condition)}:"
        case Check(condition, reason):
            return f"check {show_expression(condition)}  # {reason}"
        case Return(values):
            return f"return {_all(values)}"
    return type(stmt).__name__.lower()


def _lines(block: Block, indent: str) -> Iterator[str]:
    for stmt in block:
        yield indent + _heading(stmt)
        if isinstance(stmt, For | While):
            yield from _lines(stmt.body, indent + "    ")
        elif isinstance(stmt, If):
            yield from _lines(stmt.then, indent + "    ")
            if stmt.otherwise:
                yield indent + "else:"
                yield from _lines(stmt.otherwise, indent + "    ")


def show(program: Program) -> str:
    return "\n".join([*(f"guard {show_expression(guard)}" for guard in program.guards), *_lines(program.body, "")])
