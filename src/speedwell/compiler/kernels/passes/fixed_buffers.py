"""Gives each variable that holds a small array a buffer of its own, and copies elements instead of references.

Then a trip's new array never outlives it, so it can be allocated once or kept in registers. Nobody can tell a copy
from a reference as long as no array is written while another name for it is still in use.

Example: `copy_small_arrays`, given n=5

    x = np.ones(3)
    for step in range(n):
        x = x * 0.5
    return x[0]

Result:

    - x = alloc(3)
    + x2 = alloc(3)
      for k in range(0, 3, 1) in any order:
    -     x[k] = 1.0
    - x2 = x
    +     x2[k] = 1.0
      for step in range(0, n, 1):
    -     x3 = alloc(3)
          for k2 in range(0, 3, 1) in any order:
    -         x3[k2] = multiply(x2[k2], 0.5)
    -     x2 = x3
    +         x2[k2] = multiply(x2[k2], 0.5)
      t1 = x2[0]
      return t1
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from speedwell.compiler.analysis.effects import Aliases, breaks_out, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.loops import accesses
from speedwell.compiler.analysis.sizes import estimate, ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Method, X
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Call,
    Check,
    Dim,
    Expr,
    For,
    If,
    Load,
    Program,
    Return,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.types import BOOL, INT, Array
from speedwell.compiler.ir.walk import Names, assigned, blocks, expressions, map_blocks, rename, statements
from speedwell.compiler.passes.dead_code import without_dead_code

_ELEMENT_LIMIT = 64


def copy_small_arrays(program: Program) -> Program:
    return _families_by_value(program, left_out=set())


def update_in_place(program: Program) -> Program:
    """The same for a kernel that must not give up. An input is copied only if the loop that replaces it makes a trip.

    Example: `update_in_place`, given x=np.ones(3), n=5

        for step in range(n):
            x = x * 0.5
        return x

    Result:

          x2 = x
        + if greater(n, 0):
        +     x2 = pure x2.copy()
          for step in range(0, n, 1):
        -     x3 = alloc(x.shape[0])
              for k in range(0, x.shape[0], 1) in any order:
        -         x3[k] = multiply(x2[k], 0.5)
        -     x2 = x3
        +         x2[k] = multiply(x2[k], 0.5)
          return x2
    """
    for place in reversed(range(len(program.body))):
        loop, before = program.body[place], program.body[:place]
        if isinstance(loop, For) and loop.step > 0 and not breaks_out(loop.body):
            updates = _updates_in_place(loop.body, program)
            if found := {new: old for new, old in updates if _starts_as_an_input(old, new, before, program)}:
                copy = Method("copy")(X)
                copies = tuple(Assign(old, Call(copy, (old,), fails=False, of=old.type)) for old in found.values())
                trip = (s for s in loop.body if not (isinstance(s, Assign) and (s.target in found or s.value in found)))
                changed = (
                    If(make.apply("greater", loop.stop, loop.start), copies),
                    replace(loop, body=rename(trip, found)),
                )
                program = replace(program, body=(*before, *changed, *program.body[place + 1 :]))
    return _families_by_value(program, left_out=set(program.inputs))


def _starts_as_an_input(old: Var, new: Var, before: Block, program: Program) -> bool:
    """And is after that only ever `new`, which one store fills."""
    family = {old, *Aliases(program.body).ever_with(old)}
    starts = [stmt.value for stmt in before if isinstance(stmt, Assign) and stmt.target == old]
    if len(starts) != 1 or starts[0] not in program.inputs or family != {old, new, starts[0]} or old.type != new.type:
        return False
    stores = sum(bool(writes(stmt) & family) for stmt in statements(program.body))
    return stores == 1 and assigned(program.body).count(old) == 2 and bool(_common_shape(program, family))


def _families_by_value(program: Program, left_out: set[Var]) -> Program:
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
        if family.isdisjoint(left_out) and (shape := _common_shape(program, family)):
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

    bodies = [program.body, *(block for stmt in statements(program.body) for block in blocks(stmt))]
    updates = (update for block in bodies for update in _updates_in_place(block, program))
    in_place = {new: old for new, old in updates if old in owners and new not in owners}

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
            if isinstance(stmt, Assign) and stmt.target in in_place:
                continue
            if not isinstance(stmt, Assign) or stmt.target not in owners:
                result.append(map_blocks(stmt, rewritten))
            elif isinstance(stmt.value, Var) and not (
                stmt.value in in_place or _is_placeholder(made.get(stmt.value, stmt.value))
            ):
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
    return replace(program, body=(*buffers, *rename(rewritten(program.body), in_place)))


def _updates_in_place(block: Block, program: Program) -> Iterator[tuple[Var, Var]]:
    """Each new array that ends up in a variable, and can just as well be written straight into that one's buffer."""
    for end, stmt in enumerate(block):
        if isinstance(stmt, Assign) and isinstance(new := stmt.value, Var) and isinstance(new.type, Array):
            start = next((at for at in range(end) if assigned([block[at]]) == [new]), end)
            old, life = stmt.target, block[start + 1 : end]
            if not life or not isinstance(made := block[start], Assign) or not isinstance(made.value, Alloc):
                continue
            is_local = list(expressions(life)).count(new) + 1 == list(expressions(program.body)).count(new)
            is_free = old not in (*expressions(life[1:]), *assigned(life)) and not breaks_out(life)
            is_kept = any(isinstance(each, Assign) and each.value == new for each in statements(life))
            if is_local and is_free and not is_kept and _reads_only_what_it_replaces(life[0], new, old):
                yield new, old


def _reads_only_what_it_replaces(nest: Stmt, new: Var, old: Var) -> bool:
    """Whether each trip ends by storing an element of `new` of its own, and reads no other of `old`."""
    counters: list[Expr] = []
    innermost: Block = (nest,)
    while isinstance(loop := innermost[-1], For):
        counters, innermost = [*counters, loop.var], loop.body
    touched, last = accesses([nest]), innermost[-1]
    if not isinstance(last, Store) or last.array != new or not touched[new] == [last.index] == [tuple(counters)]:
        return False
    return list(expressions([nest])).count(old) == accesses(innermost)[old].count(last.index)
