"""Traversing and rewriting the IR."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count
from operator import is_

from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Axis,
    Block,
    Build,
    Call,
    Check,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Length,
    Load,
    Map,
    Pairwise,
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
from speedwell.compiler.ir.types import Type

Rewrite = Callable[[Expr], Expr]


def children(node: Expr | Stmt) -> tuple[Expr, ...]:
    """The expressions directly inside a node. Variables that it binds or assigns are not among them."""
    match node:
        case Var():
            return ()
        case Map() | Call():
            return node.args
        case Load():
            return (node.array, *node.index)
        case Assign():
            return (node.value,)
        case Dim():
            return (node.array,)
        case Length():
            return (node.list,)
        case Reduce(order=Pairwise() as order):
            return (*(axis.extent for axis in node.axes), *order.steps, order.where, node.body)
        case Build() | Reduce():
            return (*(axis.extent for axis in node.axes), node.body)
        case Alloc():
            return node.shape
        case View():
            return (node.array, *(p.start if isinstance(p, Stride) else p for p in node.picks), *node.shape)
        case Reshape():
            return (node.array, *node.shape)
        case Store():
            return (node.array, *node.index, node.value)
        case Fill():
            return (node.array, *(axis.extent for axis in node.axes), *node.index, node.value, node.where)
        case Append():
            return (node.list, node.value)
        case For():
            return (node.start, node.stop) if node.threads is None else (node.start, node.stop, node.threads)
        case If() | Check():
            return (node.condition,)
        case Return():
            return node.values
    return ()


def _variable(expr: Expr) -> Var:
    assert isinstance(expr, Var), expr
    return expr


def _axes(axes: tuple[Axis, ...], change: Rewrite) -> tuple[Axis, ...]:
    return tuple(Axis(axis.var, change(axis.extent)) for axis in axes)


def map_children(expr: Expr, change: Rewrite) -> Expr:
    match expr:
        case Map():
            args = tuple(map(change, expr.args))
            return expr if all(map(is_, args, expr.args)) else Map(expr.op, args, of=expr.of)
        case Load():
            array, index = _variable(change(expr.array)), tuple(map(change, expr.index))
            return expr if array is expr.array and all(map(is_, index, expr.index)) else Load(array, index)
        case Call():
            return replace(expr, args=tuple(map(change, expr.args)))
        case Dim():
            return Dim(_variable(change(expr.array)), expr.axis)
        case Length():
            return Length(_variable(change(expr.list)))
        case Reduce(op, axes, body, Pairwise() as order):
            order = replace(order, where=change(order.where), steps=tuple(map(change, order.steps)))
            return Reduce(op, _axes(axes, change), change(body), order)
        case Build() | Reduce():
            return replace(expr, axes=_axes(expr.axes, change), body=change(expr.body))
        case Alloc():
            return replace(expr, shape=tuple(map(change, expr.shape)))
        case View():
            picks = tuple(replace(p, start=change(p.start)) if isinstance(p, Stride) else change(p) for p in expr.picks)
            return View(_variable(change(expr.array)), picks, tuple(map(change, expr.shape)), of=expr.of)
        case Reshape():
            return replace(expr, array=_variable(change(expr.array)), shape=tuple(map(change, expr.shape)))
    return expr


def map_operands(stmt: Stmt, change: Rewrite) -> Stmt:
    """Rewrites a statement's own expressions, and not the blocks inside it."""
    match stmt:
        case Assign():
            return Assign(stmt.target, change(stmt.value))
        case Store():
            return Store(_variable(change(stmt.array)), tuple(map(change, stmt.index)), change(stmt.value))
        case Fill():
            array, axes, index = _variable(change(stmt.array)), _axes(stmt.axes, change), tuple(map(change, stmt.index))
            return Fill(array, axes, index, change(stmt.value), change(stmt.where), stmt.scatter)
        case Append():
            return replace(stmt, list=_variable(change(stmt.list)), value=change(stmt.value))
        case For():
            threads = stmt.threads and change(stmt.threads)
            return replace(stmt, start=change(stmt.start), stop=change(stmt.stop), threads=threads)
        case If() | Check():
            return replace(stmt, condition=change(stmt.condition))
        case Return():
            return Return(tuple(map(change, stmt.values)))
    return stmt


def blocks(stmt: Stmt) -> tuple[Block, ...]:
    if isinstance(stmt, If):
        return stmt.then, stmt.otherwise
    return (stmt.body,) if isinstance(stmt, For | While) else ()


def map_blocks(stmt: Stmt, change: Callable[[Block], Iterable[Stmt]]) -> Stmt:
    if isinstance(stmt, If):
        return If(stmt.condition, tuple(change(stmt.then)), tuple(change(stmt.otherwise)))
    return replace(stmt, body=tuple(change(stmt.body))) if isinstance(stmt, For | While) else stmt


def map_expressions(block: Iterable[Stmt], change: Rewrite) -> Block:
    """Rewrites every outermost expression of a block, at any depth."""
    return tuple(map_blocks(map_operands(stmt, change), lambda inner: map_expressions(inner, change)) for stmt in block)


def statements(block: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, at any depth, in program order."""
    for stmt in block:
        yield stmt
        for inner in blocks(stmt):
            yield from statements(inner)


def subexpressions(node: Expr | Stmt) -> tuple[Expr, ...]:
    """An expression and all inside it, or all in a statement's own expressions."""
    # Nodes never change, and the passes ask about the same ones again and again.
    found: tuple[Expr, ...] | None = node.__dict__.get("_inside")
    if found is None:
        found = node.__dict__["_inside"] = tuple(chain.from_iterable(map(subexpressions, children(node))))
    return (node, *found) if isinstance(node, Expr) else found


def expressions(block: Iterable[Stmt]) -> Iterator[Expr]:
    return chain.from_iterable(map(subexpressions, statements(block)))


def variables(node: Expr | Stmt) -> set[Var]:
    """The free variables of an expression, or of a statement's own expressions."""
    if isinstance(node, Var):
        return {node}
    found: frozenset[Var] | None = node.__dict__.get("_free")
    if found is None:
        bound = {axis.var for axis in node.axes} if isinstance(node, Build | Reduce | Fill) else set()
        found = node.__dict__["_free"] = frozenset().union(*map(variables, children(node))) - bound
    return set(found)


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    if isinstance(expr, Var):
        return values.get(expr, expr)
    return map_children(expr, lambda child: substitute(child, values))


def rename(block: Iterable[Stmt], names: Mapping[Var, Var]) -> Block:
    """Renames variables where they are assigned as well as where they are read."""

    def one(stmt: Stmt) -> Stmt:
        stmt = map_blocks(map_operands(stmt, lambda expr: substitute(expr, names)), lambda inner: map(one, inner))
        if isinstance(stmt, Assign):
            return Assign(names.get(stmt.target, stmt.target), stmt.value)
        return replace(stmt, var=names.get(stmt.var, stmt.var)) if isinstance(stmt, For) else stmt

    return tuple(map(one, block))


def assigned(block: Iterable[Stmt]) -> list[Var]:
    """The target of each assignment and loop, once per statement."""
    return [s.target if isinstance(s, Assign) else s.var for s in statements(block) if isinstance(s, Assign | For)]


class Names:
    """A supply of variables that a program does not have yet."""

    def __init__(self, program: Program | None = None) -> None:
        body = program.body if program else ()
        seen = [*assigned(body), *(expr for expr in expressions(body) if isinstance(expr, Var))]
        binders = [node for node in (*statements(body), *expressions(body)) if isinstance(node, Build | Reduce | Fill)]
        seen += [axis.var for node in binders for axis in node.axes]
        placed = program.origins.places if program else ()  # A new variable must not inherit a place.
        self._numbers = count(1 + max((*(var.number for var in seen), *placed), default=0))

    def fresh(self, of: Type, stem: str = "") -> Var:
        return Var(f"{stem}.{next(self._numbers)}", of=of)

    def like(self, var: Var) -> Var:
        return self.fresh(var.type, var.stem)
