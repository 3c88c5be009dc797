"""Frees the long trips of a loop from the little that ties them together, so that lanes and threads can share them.

What draws random numbers beforehand, and what appends, adds up or keeps the best afterwards, gets a loop of its own
and stays in order. The numbers in between pass through arrays. An integer count that changes anywhere in a trip is
started afresh in each, and so is a variable or a buffer that only seems to be carried over.

Example: `free_trips`, given a=np.random.rand(900)

    total = 0.0
    for x in a:
        while x < 50:
            x = x * x + 0.3
        total += x
    return total

Result:

      total = 0.0
      total2 = 49
    - for t1 in range(0, a.shape[0], 1):
    -     x = a[t1]
    -     x2 = x
    -     repeat:
    -         t2 = less(x2, 50.0)
    -         if not(t2):
    -             break
    -         t3 = multiply(x2, x2)
    -         x3 = add(t3, 0.3)
    -         x2 = x3
    -     total3 = add(total, x2)
    -     total = total3
    -     total2 = 48
    + x_by_trip = alloc(minimum(maximum(a.shape[0], 0), 65536))
    + for strip in range(0, a.shape[0], 65536):
    +     strip_end = subtract(a.shape[0], maximum(subtract(subtract(a.shape[0], strip), 65536), 0))
    +     for t1 in range(strip, strip_end, 1):
    +         x = a[t1]
    +         x2 = x
    +         repeat:
    +             t2 = less(x2, 50.0)
    +             if not(t2):
    +                 break
    +             t3 = multiply(x2, x2)
    +             x3 = add(t3, 0.3)
    +             x2 = x3
    +         x_by_trip[subtract(t1, strip)] = x2
    +     for t4 in range(strip, strip_end, 1):
    +         x4 = x_by_trip[subtract(t4, strip)]
    +         total4 = add(total, x4)
    +         total = total4
    +         total2 = 48
      return total, total2
"""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from typing import cast

from speedwell.compiler.analysis.effects import Aliases, breaks_out, is_host, is_memory, reads, writes
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.loops import accesses, is_independent, own_slices, private_arrays
from speedwell.compiler.analysis.sizes import cost, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Expr,
    For,
    If,
    Load,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    expressions,
    map_blocks,
    rename,
    statements,
    variables,
)
from speedwell.compiler.kernels.passes.fresh_starts import addition_of, is_filled_first, is_set_first
from speedwell.compiler.kernels.passes.vectorising import vectorises

_LONG_TRIP, _LONG_LOOP, _LEAST_TRIPS = 150, 100_000, 8
_STRIP = 1 << 16
"""So many trips at a time, where nothing else takes memory for each."""


def free_trips(program: Program) -> Program:
    if any(var.name == "TRIP_MARK" for var in program.inputs):  # A batch has to know in which trip it failed.
        return program
    while freed := _Freer(program).next_freed():
        program = freed
    return program


def _replaced(block: Block, changes: dict[int, Block]) -> Block:
    """`changes` goes by the statements' ids."""
    parts = (changes.get(id(stmt), (map_blocks(stmt, lambda inner: _replaced(inner, changes)),)) for stmt in block)
    return tuple(stmt for part in parts for stmt in part)


def _mentioned(block: Block) -> set[Var]:
    return {var for stmt in statements(block) for var in variables(stmt)}.union(assigned(block))


class _Freer:
    def __init__(self, program: Program) -> None:
        self.program, self.ranges = program, ranges_of(program)

    def next_freed(self) -> Program | None:
        """The program with one more loop freed. Inner ones come first."""
        loops = [stmt for stmt in statements(self.program.body) if isinstance(stmt, For) and self.is_long(stmt)]
        if loops:
            self.liveness, self.aliases = Liveness(self.program.body), Aliases(self.program.body)
            self.names, self.mentions = Names(self.program), Counter(expressions(self.program.body))
        return next(filter(None, map(self.freed, reversed(loops))), None)

    def is_long(self, loop: For) -> bool:
        if loop.any_order or loop.step != 1 or breaks_out(loop.body) or not any(map(self.is_heavy, loop.body)):
            return False
        is_repeated = not any(loop is stmt for stmt in self.program.body)
        return trips(loop, self.ranges) >= _LEAST_TRIPS and cost(loop, self.ranges) >= _LONG_LOOP / (
            1 + 9 * is_repeated
        )

    def is_heavy(self, stmt: Stmt) -> bool:
        loops = [each for each in statements([stmt]) if isinstance(each, For | While)]
        innermost = (loop for loop in loops if not any(isinstance(each, For | While) for each in statements(loop.body)))
        return not all(map(vectorises, innermost)) and cost(stmt, self.ranges) >= _LONG_TRIP

    def freed(self, loop: For) -> Program | None:
        if is_independent(loop, self.aliases, self.liveness, self.ranges) or reads(loop):
            return None
        carried = [var for var in dict.fromkeys(assigned(loop.body)) if var in self.liveness.between_trips(loop)]
        inside = Counter(expressions(loop.body))
        local = {var for var in inside if inside[var] == self.mentions[var]}
        numbers, buffers = (
            (var for var in carried if var in local and not is_memory(var)),
            self.own_buffers(loop, local),
        )
        starts = [
            *buffers,
            *(Assign(var, make.const(0, var.scalar)) for var in numbers if is_set_first(var, loop.body)),
        ]
        body, carried = loop.body, [var for var in carried if var not in assigned(starts)]
        early = _mentioned(body[: 1 + max(at for at, stmt in enumerate(body) if self.is_heavy(stmt))])
        for count in carried:
            if count in early and (addition := addition_of(count, loop.body, set(carried))):
                part = self.names.fresh(INT, f"{count.stem or 'count'}_part")
                body = (*rename(body, {count: part}), Assign(count, make.apply(addition, count, part)))
                starts.append(Assign(part, make.ZERO))
        for start in starts:
            at = next(at for at, stmt in enumerate(body) if start.target in _mentioned((stmt,)))
            body = (*body[:at], start, *body[at:])
        parts = self.parts(replace(loop, body=body), set(carried))
        if not self.are_apart(parts, loop, set(carried)):
            return None
        middle, whole = self.in_turn(loop, parts, set(carried))
        changed = _replaced(self.program.body, {id(loop): whole} | {id(stmt): () for stmt in buffers})
        program = replace(self.program, body=changed)
        return program if is_independent(middle, Aliases(changed), Liveness(changed), ranges_of(program)) else None

    def own_buffers(self, loop: For, local: set[Expr]) -> list[Assign]:
        """The allocations ahead of the loop that could as well be in it. Only the loop mentions what is `local`."""
        counts = Counter(assigned(self.program.body))
        return [
            stmt
            for stmt in self.program.body
            if isinstance(stmt, Assign) and isinstance(stmt.value, Alloc) and counts[stmt.target] == 1
            if stmt.target in local and all(map(self.ranges.is_input, stmt.value.shape))
            if not self.aliases.ever_with(stmt.target)
            and is_filled_first(stmt.target, stmt.value, loop.body, self.ranges)
        ]

    def parts(self, loop: For, carried: set[Var]) -> list[Block]:
        """The head, the middle with all that is heavy, and the tail."""
        body = loop.body
        written = {array for stmt in statements(body) for array in writes(stmt)} - private_arrays(body)
        shared = {array for array in written if not self.has_slices(array, loop)}

        def needs_order(stmt: Stmt) -> bool:
            is_tied = _mentioned((stmt,)) & carried or shared.intersection(accesses([stmt]))
            return bool(is_tied) or any(map(is_host, statements([stmt])))

        heavy = [at for at, stmt in enumerate(body) if self.is_heavy(stmt)]
        first = 0
        for at in range(heavy[0]):
            arrays = set(filter(is_memory, assigned(body[:first])))
            first = at + 1 if needs_order(body[at]) or arrays & _mentioned(body[at : at + 1]) else first
        after = range(heavy[-1] + 1, len(body))
        end = next((at for at in after if needs_order(body[at])), len(body))
        if end < len(body):
            end = next(at for at in after if at == end or any(map(is_memory, assigned(body[at : at + 1]))))
        return [body[:first], body[first:end], body[end:]]

    def has_slices(self, array: Var, loop: For) -> bool:
        """Whether each trip keeps to its own elements of it."""
        indices, varying = accesses(loop.body)[array], set(assigned(loop.body))
        return array not in varying and bool(indices) and own_slices(indices, loop.var, varying, self.ranges)

    def takes_memory(self, stmt: Stmt, loop: For) -> bool:
        """Whether it shows that the program has an element for each trip anyway."""
        if isinstance(stmt, If):
            return all(any(self.takes_memory(each, loop) for each in arm) for arm in blocks(stmt))
        return isinstance(stmt, Append) or (isinstance(stmt, Store) and self.has_slices(stmt.array, loop))

    def are_apart(self, parts: list[Block], loop: For, carried: set[Var]) -> bool:
        """Whether each part can make all its trips before the next makes any."""
        for one, other in permutations(parts, 2):
            if {var for var in assigned(one) if var in carried or is_memory(var)} & _mentioned(other):
                return False
            for stmt in filter(writes, statements(one)):
                shared = self.aliases.changed_by([stmt]).intersection(accesses(other))
                if not all(array in writes(stmt) and self.has_slices(array, loop) for array in shared):
                    return False
        return variables(loop).isdisjoint(assigned(loop.body))

    def in_turn(self, loop: For, parts: list[Block], carried: set[Var]) -> tuple[For, Block]:
        """The middle's loop, and all that takes the place of the old one."""
        if not (parts[0] or parts[2]):
            return (middle := replace(loop, body=parts[1])), (middle,)
        start, stop, size = loop.start, loop.stop, make.apply("maximum", minus(loop.stop, loop.start), 0)
        if in_strips := not any(self.takes_memory(stmt, loop) for stmt in loop.body):
            start, size = self.names.fresh(INT, "strip"), make.apply("minimum", size, _STRIP)
            stop = self.names.fresh(INT, "strip_end")
        place, needs = (minus(loop.var, start),), [Liveness(part).at_start - carried for part in parts]
        holders: dict[Var, Var] = {}
        made, loops = list[Stmt](), list[For]()
        for at, part in enumerate(parts):
            loads = [Assign(var, Load(array, place)) for var, array in holders.items() if var in needs[at]]
            passed = [var for var in dict.fromkeys(assigned(part)) if any(var in each for each in needs[at + 1 :])]
            for var in passed:
                holders[var] = self.names.fresh(Array(var.scalar, 1), f"{var.stem or 'value'}_by_trip")
                made.append(Assign(holders[var], Alloc((size,), of=holders[var].type)))
            each = For(loop.var, start, stop, 1, (*loads, *part, *(Store(holders[var], place, var) for var in passed)))
            own = {var: self.names.like(var) for var in dict.fromkeys(assigned([each])) if var not in carried}
            loops.append(each if at == 1 else cast(For, rename([each], own)[0]))
        all_three: Block = tuple(each for each, part in zip(loops, parts, strict=True) if part)
        if in_strips:
            # Not as a minimum, from which the passes could not guess the number of trips.
            end = minus(loop.stop, make.apply("maximum", minus(minus(loop.stop, start), _STRIP), 0))
            all_three = (
                For(cast(Var, start), loop.start, loop.stop, _STRIP, (Assign(cast(Var, stop), end), *all_three)),
            )
        return loops[1], (*made, *all_three)
