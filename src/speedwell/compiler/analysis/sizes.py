"""Guesses at sizes and work, from the captured inputs. They steer choices and never decide what is legal."""

from collections import Counter
from math import ceil, prod

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir.abreast_calls import AbreastCall
from speedwell.compiler.ir.linear import single
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Build,
    Call,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import Scalar
from speedwell.compiler.ir.walk import assigned, children, statements

UNKNOWN_SIZE = 100
LARGE_ARRAY = 50_000


def ranges_of(program: Program) -> Ranges:
    """Knows the guards, and the definitions that hold everywhere."""
    ranges = Ranges(program.samples, program.guards)
    counts = Counter(assigned(program.body))
    for stmt in statements(program.body):
        if isinstance(stmt, Assign) and counts[stmt.target] == 1 and isinstance(stmt.target.type, Scalar):
            if all(counts[var] <= 1 for var in _leaves(stmt.value)):
                ranges.define(stmt.target, stmt.value)
    return ranges


def _leaves(expr: Expr) -> list[Var]:
    return [expr] if isinstance(expr, Var) else [var for child in children(expr) for var in _leaves(child)]


def estimate(size: Expr, ranges: Ranges) -> int:
    size = ranges.normal(size)
    if (known := ranges.sample(size)) is not None:
        return max(int(known), 0)
    form = ranges.form(size)
    for atom, factor in form.terms.items():
        if isinstance(atom, Map) and (atom.op, factor) == ("minimum", 1):
            return min(estimate((form - single(atom) + ranges.form(arg)).expr(), ranges) for arg in atom.args)
    parts = [(factor, ranges.sample(atom)) for atom, factor in form.terms.items()]
    if any(value is not None and factor > 0 for factor, value in parts):
        return max(form.constant + sum(factor * value for factor, value in parts if value is not None), 1)
    return UNKNOWN_SIZE


def trips(loop: For | While, ranges: Ranges) -> int:
    if isinstance(loop, While):
        return UNKNOWN_SIZE
    first, last = (loop.start, loop.stop) if loop.step > 0 else (loop.stop, loop.start)
    return ceil(estimate((ranges.form(last) - ranges.form(first)).expr(), ranges) / abs(loop.step))


def elements(node: Build | Reduce | Fill | Alloc, ranges: Ranges) -> int:
    extents = node.shape if isinstance(node, Alloc) else [axis.extent for axis in node.axes]
    return prod(estimate(extent, ranges) for extent in extents)


def cost(node: Expr | Stmt, ranges: Ranges) -> int:
    """Roughly, in additions. Index arithmetic is free."""
    match node:
        case Load():
            return 1
        case Dim() | Var():
            return 0
        case Call() if abreast := AbreastCall.of(node):
            return 20 + prod(estimate(extent, ranges) for extent in abreast.extents)
        case Call():
            return 20
        case If(condition, then, otherwise):
            return cost(condition, ranges) + max(work(then, ranges), work(otherwise, ranges))
        case For() | While():
            return trips(node, ranges) * work(node.body, ranges)
    inner = sum(cost(child, ranges) for child in dict.fromkeys(children(node)))
    if isinstance(node, Build | Reduce | Fill):
        return elements(node, ranges) * (inner + 1)
    return inner + (PRIMITIVES[node.op].cost if isinstance(node, Map) else 0)


def work(block: Block, ranges: Ranges) -> int:
    return sum(cost(stmt, ranges) for stmt in block)
