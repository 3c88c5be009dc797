"""Gives each variable that holds a small array a buffer of its own, and copies elements instead of references.

Then a trip's new array never outlives it, so it can be allocated once or kept in registers. Nobody can tell a copy
from a reference as long as no array is written while another name for it is still in use.

Example: `copy_small_arrays`, given n=5

    x = np.ones(3)
    for step in range(n):
        x = x * 0.5
    return x[0]

Result:

    + x = alloc(3)
      x2 = alloc(3)
      for k in range(0, 3, 1) in any order:
          x2[k] = 1.0
    - x = x2
    + for k2 in range(0, 3, 1) in any order:
    +     x[k2] = x2[k2]
      for step in range(0, n, 1):
          x3 = alloc(3)
          for k3 in range(0, 3, 1) in any order:
              x3[k3] = multiply(x[k3], 0.5)
    -     x = x3
    +     for k4 in range(0, 3, 1) in any order:
    +         x[k4] = x3[k4]
      t1 = x[0]
      return t1
"""

from collections import Counter
from dataclasses import replace
from math import prod

from speedwell.compiler.analysis.effects import Aliases, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.sizes import estimate, ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Check,
    Dim,
    Expr,
    For,
    Load,
    Program,
    Return,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.types import BOOL, INT, Array
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, statements
from speedwell.compiler.passes.dead_code import without_dead_code

_ELEMENT_LIMIT = 64


def copy_small_arrays(program: Program) -> Program:
    copies = [
        (stmt.target, stmt.value)
        for stmt in statements(program.body)
        if isinstance(stmt, Assign) and isinstance(stmt.value, Var) and isinstance(stmt.target.type, Array)
    ]
    families: list[set[Var]] = []
    for pair in map(set, copies):
        related = [family for family in families if family & pair]
        families = [family for family in families if not family & pair] + [pair.union(*related)]
    for family in families:
        if shape := _common_shape(program, family):
            program = _by_value(program, family, shape) or program
    return without_dead_code(program) if families else program


def _is_placeholder(value: Expr) -> bool:
    return isinstance(value, Alloc) and all(extent == make.ZERO for extent in value.shape)


def _common_shape(program: Program, family: set[Var]) -> tuple[Expr, ...] | None:
    ranges = ranges_of(program)
    values = [stmt.value for stmt in statements(program.body) if isinstance(stmt, Assign) and stmt.target in family]
    if not all(isinstance(value, Var | Alloc) for value in values):
        return None
    shapes = [value.shape for value in values if isinstance(value, Alloc) and not _is_placeholder(value)]
    for var in family & set(program.inputs):
        assert isinstance(var.type, Array)
        shapes.append(tuple(Dim(var, axis) for axis in range(var.type.rank)))
    distinct = {tuple(map(ranges.normal, shape)) for shape in shapes}
    if len(distinct) != 1:
        return None
    [shape] = distinct
    fixed = all(ranges.is_input(extent) and ranges.holds(make.at_most(0, extent)) for extent in shape)
    return shape if fixed and prod(estimate(extent, ranges) for extent in shape) <= _ELEMENT_LIMIT else None


def _by_value(program: Program, family: set[Var], shape: tuple[Expr, ...]) -> Program | None:
    aliases, liveness, names = Aliases(program.body), Liveness(program.body), Names(program)
    inputs = family & set(program.inputs)
    if any(aliases.ever_with(var) - family for var in family):
        return None
    for stmt in statements(program.body):
        for var in writes(stmt) & family:
            if (aliases.changed_by([stmt]) - {var}) & (liveness.after(stmt) | inputs) or var in inputs:
                return None
    last = program.body[-1]
    returned = (
        [var for var in last.values if isinstance(var, Var) and var in family - inputs]
        if isinstance(last, Return)
        else []
    )
    if any(aliases.returned_with(var) & set(returned) for var in returned):
        return None
    counts = Counter(assigned(program.body))
    made = {
        stmt.target: stmt.value
        for stmt in statements(program.body)
        if isinstance(stmt, Assign) and stmt.target in family
    }
    owners = [var for var, value in made.items() if isinstance(value, Var) or counts[var] > 1]
    # The caller could tell a copy from the very array that it passed in, so that case is left to the original.
    is_input = {var: names.fresh(BOOL, "untouched") for var in owners}

    def copied(target: Var, source: Var, index: tuple[Var, ...] = ()) -> Stmt:
        if len(index) == len(shape):
            return Store(target, index, Load(source, index))
        var = names.fresh(INT, "k")
        return For(var, make.ZERO, shape[len(index)], 1, (copied(target, source, (*index, var)),), any_order=True)

    def rewritten(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Return):
                risky = [var for var in returned if aliases.returned_with(var) & inputs]
                result += [Check(make.negate(is_input[var]), "a loop leaves an array as it was") for var in risky]
            if not isinstance(stmt, Assign) or stmt.target not in owners:
                result.append(map_blocks(stmt, rewritten))
            elif isinstance(stmt.value, Var) and not _is_placeholder(made.get(stmt.value, stmt.value)):
                flag = is_input.get(stmt.value, make.const(stmt.value in inputs, BOOL))
                result += [copied(stmt.target, stmt.value), Assign(is_input[stmt.target], flag)]
            else:
                result.append(Assign(is_input[stmt.target], make.FALSE))
        return tuple(result)

    if any(counts[var] > 1 and _is_placeholder(value) for var, value in made.items()):
        return None
    buffers = (
        Assign(var, Alloc(shape, of=replace(var.type, contiguous=True)))
        for var in owners
        if isinstance(var.type, Array)
    )
    return replace(program, body=(*buffers, *rewritten(program.body)))
