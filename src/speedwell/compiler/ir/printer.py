"""The IR as text, for people and tests."""

from collections.abc import Iterable, Iterator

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
        case Reshape(array, shape):
            return f"reshape({array.name}; {_all(shape)})"
        case Call(source, args, kind):
            text = source.format(*map(show_expression, args))
            return f"{kind} {text}({_all(args)})" if args and text == source else f"{kind} {text}"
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
