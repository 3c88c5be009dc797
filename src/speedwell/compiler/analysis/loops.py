"""Dependences between the trips of a loop. What is not shown to be independent is taken to be sequential."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from speedwell.compiler.analysis.effects import Aliases, breaks_out, is_host, is_memory, reads, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir.linear import Linear
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Call, Expr, For, Load, Map, Stmt, Store, Var
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import assigned, statements, subexpressions, variables

Accesses = dict[Var, list[tuple[Expr, ...] | None]]
"""The index of each read and write, by array. None stands for one that may touch any of it."""


def accesses(block: Iterable[Stmt]) -> Accesses:
    found: Accesses = defaultdict(list)
    for stmt in statements(block):
        loads = [expr for expr in subexpressions(stmt) if isinstance(expr, Load) and isinstance(expr.array.type, Array)]
        for load in loads:
            found[load.array].append(load.index)
        exact = isinstance(stmt, Store) and isinstance(stmt.array.type, Array)
        for var in writes(stmt):
            found[var].append(stmt.index if exact and isinstance(stmt, Store) else None)
        is_call = isinstance(stmt, Assign) and isinstance(stmt.value, Call)
        for var in reads(stmt) if is_call else reads(stmt) - {load.array for load in loads}:
            found[var].append(None)
    return found


def own_slices(indices: list[tuple[Expr, ...] | None], var: Var, varying: set[Var], ranges: Ranges) -> bool:
    """Whether, on some axis, different values of `var` can never lead to the same position."""
    known = [index for index in indices if index is not None]
    if len(known) < len(indices):
        return False

    def separates(forms: list[Linear]) -> bool:
        step, rest = forms[0].terms.get(var, 0), {atom for atom in forms[0].terms if atom != var}
        offsets = [form.constant for form in forms]
        alike = all(form.terms == forms[0].terms for form in forms) and max(offsets) - min(offsets) < abs(step)
        return alike and not any(variables(atom) & (varying | {var}) for atom in rest)

    return any(separates([ranges.form(index[axis]) for index in known]) for axis in range(len(known[0])))


def private_arrays(body: Block) -> set[Var]:
    """The arrays that each trip makes for itself."""
    made = [stmt for stmt in statements(body) if isinstance(stmt, Assign) and is_memory(stmt.target)]
    foreign: set[Var] = set()
    own = {stmt.target for stmt in made}
    for _ in made:
        foreign |= {
            stmt.target
            for stmt in made
            if not isinstance(stmt.value, Alloc)
            and {var for var in variables(stmt.value) if is_memory(var)} - (own - foreign)
        }
    return own - foreign


def is_independent(loop: For, aliases: Aliases, liveness: Liveness, ranges: Ranges) -> bool:
    """Whether the trips could all run at once."""
    inside = set(assigned(loop.body))
    if breaks_out(loop.body) or inside & liveness.between_trips(loop) or any(map(is_host, statements(loop.body))):
        return False
    touched, private = accesses(loop.body), private_arrays(loop.body)
    counters = [loop.var, *_counters_of_blocks(loop, inside, ranges)]
    for stmt in statements(loop.body):
        for array in writes(stmt) - private:
            shared = array in inside or (aliases.changed_by([stmt]) & set(touched)) - {array}
            if shared or not any(own_slices(touched[array], var, inside | {loop.var}, ranges) for var in counters):
                return False
    return True


def _counters_of_blocks(loop: For, inside: set[Var], ranges: Ranges) -> list[Var]:
    """Of the inner loops that run over the trip's own block, as `range(16 * b, min(16 * b + 16, n))` does."""
    found, counts = [], Counter(assigned(loop.body))
    for inner in loop.body:
        match inner:
            case For(var, start, Map("minimum", ends), 1) if counts[var] == 1:
                first = ranges.form(start)
                rest = (atom for atom in first.terms if atom != loop.var)
                is_even = not any(variables(atom) & {loop.var, *inside} or reads(atom) for atom in rest)
                if is_even and first + first.terms.get(loop.var, 0) in map(ranges.form, ends):
                    found.append(var)
    return found
