"""Runs neighbouring array loops as one, and shrinks the arrays that then live for only one trip.

Example: `merge_loops`, given a=np.random.rand(20)

    wave = np.sin(a)
    return wave * 2, wave + 1

Result:

    - wave = alloc(a.shape[0])
    + t1 = alloc(a.shape[0])
    + t2 = alloc(a.shape[0])
      for k in range(0, a.shape[0], 1) in any order:
    -     wave[k] = sin(a[k])
    - t1 = alloc(a.shape[0])
    - for k2 in range(0, a.shape[0], 1) in any order:
    -     t1[k2] = multiply(wave[k2], 2.0)
    - t2 = alloc(a.shape[0])
    - for k3 in range(0, a.shape[0], 1) in any order:
    -     t2[k3] = add(wave[k3], 1.0)
    +     wave2 = sin(a[k])
    +     t1[k] = multiply(wave2, 2.0)
    +     t2[k] = add(wave2, 1.0)
      return t1, t2
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import permutations

from speedwell.compiler.analysis.effects import Aliases, breaks_out, is_memory, memory_behind, reads, writes
from speedwell.compiler.analysis.loops import accesses, own_slices
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Call,
    Check,
    Expr,
    For,
    Load,
    Program,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    children,
    expressions,
    map_blocks,
    map_children,
    map_operands,
    rename,
    statements,
    subexpressions,
    variables,
)  # fmt: skip

_BODY_LIMIT, _FED_BODY_LIMIT = 400, 2500
"""In expressions. The second is for a loop that reads what the other writes."""
_REACH = 3
"""Over how many loops one looks back for a partner."""


def merge_loops(program: Program) -> Program:
    program = replace(program, body=_Merger(program).block(program.body))
    return replace(program, body=_Shrinker(program).block(program.body))


@dataclass
class _Uses:
    """What some statements do, at any depth."""

    assigned: set[Var]
    mentioned: set[Var]
    changed: set[Var]
    aliased: set[Var]
    """Those among the changed that may be the memory of another which is written."""
    touched: set[Var]
    handed_on: set[Var]
    """Viewed or copied to another variable, which could become an alias of what is written."""
    size: int

    def take_in(self, other: "_Uses") -> None:
        for name, value in vars(other).items():
            setattr(self, name, self.size + value if name == "size" else getattr(self, name) | value)


def _calls(stmt: Stmt) -> list[Call]:
    return [s.value for s in statements([stmt]) if isinstance(s, Assign) and isinstance(s.value, Call)]


def _is_nest(loop: For) -> bool:
    return any(isinstance(stmt, For) for stmt in statements(loop.body))


class _Merger:
    def __init__(self, program: Program) -> None:
        self.ranges, self.aliases = ranges_of(program), Aliases(program.body)
        self.counts = Counter(assigned(program.body))
        self.known: dict[int, tuple[Stmt, _Uses]] = {}

    def uses(self, stmt: Stmt) -> _Uses:
        if id(stmt) not in self.known:
            is_handed_on = isinstance(stmt, Assign | Store | Append) and is_memory(stmt.value)
            changed = set() if blocks(stmt) else self.aliases.changed_by([stmt])
            own = _Uses(
                {stmt.var} if isinstance(stmt, For) else {stmt.target} if isinstance(stmt, Assign) else set(),
                variables(stmt),
                changed,
                changed - writes(stmt) if len(writes(stmt)) == 1 else changed,
                reads(stmt) | writes(stmt),
                set(memory_behind(children(stmt)[-1])) if is_handed_on else set(),
                len(subexpressions(stmt)),
            )
            for inner in (inner for block in blocks(stmt) for inner in block):
                own.take_in(self.uses(inner))
            self.known[id(stmt)] = stmt, own
        return self.known[id(stmt)][1]

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            self.append(result, stmt)
        return tuple(map_blocks(stmt, self.block) for stmt in result)

    def append(self, result: list[Stmt], stmt: Stmt) -> None:
        loops = [(at, earlier) for at, earlier in enumerate(result) if isinstance(earlier, For)]
        for place, first in reversed(loops[-_REACH:]):
            if isinstance(stmt, For) and self.are_partners(first, stmt):
                if (sides := self.moved_aside(first, result[place + 1 :], stmt)) and (both := self.merged(first, stmt)):
                    result[place:] = sides[0]
                    self.append(result, both)
                    return result.extend(sides[1])
        return result.append(stmt)

    def are_partners(self, first: For, second: For) -> bool:
        """Whether they make the same trips, and would gain by making them together."""
        bounds = {(*map(self.ranges.normal, (each.start, each.stop)), each.step) for each in (first, second)}
        if len(bounds) > 1 or not (first.any_order and _is_free(second)):
            return False
        one, two = self.uses(first), self.uses(second)
        if one.changed & two.touched or (self.is_sweep(first) and self.is_sweep(second)):
            return one.size + two.size <= _FED_BODY_LIMIT
        is_deep_enough = _is_nest(first) or not _is_nest(second)
        return bool(one.touched & two.touched) and is_deep_enough and one.size + two.size <= _BODY_LIMIT

    def is_sweep(self, loop: For) -> bool:
        """Only stores, in nested loops. Two such share the cost of a call, and of waking the threads."""
        return _is_nest(loop) and not _calls(loop) and all(self.counts[var] == 1 for var in self.uses(loop).assigned)

    def moved_aside(self, first: For, between: list[Stmt], second: For) -> tuple[list[Stmt], list[Stmt]] | None:
        """The statements between two loops, as those that go before both and those that go after."""
        before, after = list[Stmt](), list[Stmt]()
        for stmt in between:
            if self.can_pass(stmt, first) and all(self.can_pass(stmt, each, is_distant=True) for each in after):
                before.append(stmt)
            elif self.can_pass(second, stmt, is_distant=True):
                after.append(stmt)
            else:
                return None
        return before, after

    def can_pass(self, later: Stmt, earlier: Stmt, is_distant: bool = False) -> bool:
        """Whether it may run first. If they are distant, variables may have changed their arrays in between."""
        for one, other in permutations((self.uses(later), self.uses(earlier))):
            changed = one.changed.union(*map(self.aliases.ever_with, one.changed if is_distant else ()))
            if changed & (other.touched | other.handed_on) or one.assigned & (other.mentioned | other.assigned):
                return False
        if breaks_out([later, earlier]) or any(isinstance(stmt, Check) for stmt in statements([earlier])):
            return False
        return not all(any(call.kind == "effect" for call in _calls(stmt)) for stmt in (later, earlier))

    def merged(self, first: For, second: For) -> For | None:
        one, two = self.uses(first), self.uses(second)
        if one.assigned & (two.mentioned | two.assigned) or two.assigned & one.mentioned:
            return None
        contested = one.changed & two.touched | two.changed & one.touched
        if contested & (one.aliased | two.aliased):
            return None
        counter = second.var if two.size > 4 * one.size + _BODY_LIMIT else first.var  # Renaming takes time.
        bodies = (s.body if s.var == counter else rename(s.body, {s.var: counter}) for s in (first, second))
        loop = replace(first, var=counter, body=sum(bodies, ()))
        touched = accesses(stmt for stmt in loop.body if self.uses(stmt).touched & contested)
        varying = one.assigned | two.assigned
        if not all(own_slices(list(set(touched[array])), counter, varying, self.ranges) for array in contested):
            return None
        return loop


def _is_free(loop: For) -> bool:
    """Whether its trips may run in any order, as those do that fill a diagonal."""
    match loop.body:
        case (Store(_, index) as store,) if not reads(store) and not is_memory(store.value):
            return loop.any_order or loop.var in index
    return loop.any_order


class _Shrinker:
    def __init__(self, program: Program) -> None:
        self.names = Names(program)
        self.mentions = Counter(expr for expr in expressions(program.body) if isinstance(expr, Var))
        self.counts = Counter(assigned(program.body))

    def block(self, block: Block) -> Block:
        result = list(block)
        for stmt in block:
            if (
                isinstance(stmt, Assign)
                and isinstance(stmt.value, Alloc)
                and stmt.value.shape
                and self.counts[stmt.target] <= 1
            ):
                for at, loop in enumerate(result):
                    if isinstance(loop, For) and (smaller := self.shrunk(stmt.target, stmt.value, loop)):
                        result[at] = smaller
                        result.remove(stmt)
                        break
        return tuple(map_blocks(stmt, self.block) if blocks(stmt) else stmt for stmt in result)

    def shrunk(self, array: Var, alloc: Alloc, loop: For) -> For | None:
        indices = [index for index in accesses(loop.body).get(array, ()) if index]
        if not indices or len(indices) != self.mentions[array] or variables(alloc) & set(assigned(loop.body)):
            return None
        axis = next((at for at in range(len(alloc.shape)) if all(index[at] == loop.var for index in indices)), None)
        if axis is None:
            return None
        kept = [at for at, extent in enumerate(alloc.shape) if at != axis and extent != make.ONE]
        shape = tuple(alloc.shape[at] for at in kept)
        part = self.names.fresh(Array(array.scalar, len(shape)) if shape else array.scalar, array.stem)
        self.mentions[part] = len(indices)

        def read(expr: Expr) -> Expr:
            expr = map_children(expr, read)
            if isinstance(expr, Load) and expr.array == array:
                return Load(part, tuple(expr.index[at] for at in kept)) if shape else part
            return expr

        def rewritten(stmt: Stmt) -> Stmt:
            stmt = map_blocks(map_operands(stmt, read), lambda inner: map(rewritten, inner))
            if isinstance(stmt, Store) and stmt.array == array:
                return (
                    Store(part, tuple(stmt.index[at] for at in kept), stmt.value) if shape else Assign(part, stmt.value)
                )
            return stmt

        body = tuple(map(rewritten, loop.body))
        if not shape and any(isinstance(stmt, Assign) and stmt.target == part for stmt in body):
            return replace(loop, body=body)
        start = Alloc(shape, of=part.type) if shape else make.const(0, array.scalar)
        return replace(loop, body=(Assign(part, start), *body))
