"""Writes the guards on a program's sizes as a short list: `assume(dim == 3, u.shape == f.shape, u.size >= 1)`."""

import re

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import Linear, linear
from speedwell.compiler.ir.nodes import Const, Dim, Expr, Map, Program, Var
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import children, subexpressions
from speedwell.compiler.kernels.emit.expressions import listed, source


def guard_lines(program: Program) -> list[str]:
    """`assume` works out all its arguments, so one that divides comes after those that make this safe."""
    groups: list[list[Expr]] = []
    for guard in map(_balanced, _still_open(program)):
        if not groups or any(
            isinstance(part, Map) and part.op in ("floor_divide", "remainder") for part in subexpressions(guard)
        ):
            groups.append([])
        groups[-1].append(guard)
    return [f"assume({', '.join(dict.fromkeys(_worded(guard, group) for guard in group))})" for group in groups]


def _still_open(program: Program) -> list[Expr]:
    """The guards, less those that the prologue has made sure of."""
    bound = (re.match(r"(\w+) = (len|common_length)\(", line) for line in program.prologue)
    lengths, small = {found[1] for found in bound if found}, [v for v in program.inputs if v.name in program.small]
    facts = [make.at_most(0 if var.name in lengths else -(2**31), var) for var in small]
    known = Ranges(program.samples, (*facts, *(make.at_most(var, 2**31) for var in small)))
    return [guard for guard in program.guards if not known.holds(guard)]


def _balanced(guard: Expr) -> Expr:
    """`dim == 3` for `3 - dim == 0`."""
    if not (isinstance(guard, Map) and guard.op == "equal" and guard.args[0].type == INT):
        return guard
    gap = linear(guard.args[0]) - linear(guard.args[1])
    gap *= 1 if any(factor > 0 for factor in gap.terms.values()) else -1
    left = Linear({term: factor for term, factor in gap.terms.items() if factor > 0})
    return make.equal(left.expr(), (left - gap).expr())


def _worded(guard: Expr, guards: list[Expr]) -> str:
    """What holds for every axis of an array is said of the array."""
    match guard:
        case Map(op, (Dim(Var(name, of=Array(rank=rank)) as array, own), other)) if rank > 1:
            sides = {children(each)[0]: children(each)[1] for each in guards if isinstance(each, Map) and each.op == op}
            limits = [sides.get(Dim(array, axis)) for axis in range(rank)]
            if op == "greater_equal" and other == make.ONE and set(limits) == {other}:
                return f"{name}.size >= 1"
            if op == "equal" and other == limits[own] and all(isinstance(limit, Const) for limit in limits):
                return f"{name}.shape == ({listed(filter(None, limits))})"
            if op == "equal" and isinstance(other, Dim) and getattr(other.array.type, "rank", 0) == rank:
                if other == limits[own] and limits == [Dim(other.array, axis) for axis in range(rank)]:
                    return f"{name}.shape == {other.array.name}.shape"
    return source(guard)
