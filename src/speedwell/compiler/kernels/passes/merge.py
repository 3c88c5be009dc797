"""Runs neighbouring array loops as one, and shrinks the arrays that then live for only one trip.

Example: `merge_loops`, given a=np.random.rand(20)

    wave = np.sin(a)
    return wave * 2, wave + 1

Result:

      t1 = alloc(a.shape[0])
    + t2 = alloc(a.shape[0])
      for k in range(0, a.shape[0], 1) in any order:
          t1[k] = multiply(sin(a[k]), 2.0)
    - t2 = alloc(a.shape[0])
    - for k2 in range(0, a.shape[0], 1) in any order:
    -     t2[k2] = add(sin(a[k2]), 1.0)
    +     t2[k] = add(sin(a[k]), 1.0)
      return t1, t2
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases, memory_behind, reads, writes
from speedwell.compiler.analysis.loops import accesses, own_slices
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Check, Expr, For, Load, Program, Stmt, Store, Var
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    expressions,
    map_blocks,
    map_children,
    map_operands,
    rename,
    statements,
    variables,
)  # fmt: skip

_BODY_LIMIT = 400


def merge_loops(program: Program) -> Program:
    program = replace(program, body=_Merger(program).block(program.body))
    return replace(program, body=_Shrinker(program).block(program.body))


def _mentioned(block: Block) -> set[Var]:
    return {var for stmt in statements(block) for var in variables(stmt)}


class _Merger:
    def __init__(self, program: Program) -> None:
        self.ranges, self.aliases = ranges_of(program), Aliases(program.body)

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            place = max((at for at, earlier in enumerate(result) if isinstance(earlier, For)), default=None)
            first, between = (result[place], tuple(result[place + 1 :])) if place is not None else (None, ())
            if isinstance(first, For) and isinstance(stmt, For) and self.can_precede(between, first):
                if merged := self.merged(first, stmt):
                    result[place:] = [*between, merged]
                    continue
            result.append(stmt)
        return tuple(map_blocks(stmt, self.block) for stmt in result)

    def can_precede(self, between: Block, loop: For) -> bool:
        if not all(isinstance(stmt, Assign | Check) and not writes(stmt) for stmt in between):
            return False
        inside, changed = set(assigned([loop])), self.aliases.changed_by([loop])
        clash = _mentioned(between) & inside or set(assigned(between)) & (inside | _mentioned((loop,)))
        # A view that is made after the loop was no alias of anything that the loop wrote, but would then be one.
        viewed = {var for stmt in between if isinstance(stmt, Assign) for var in memory_behind(stmt.value)}
        return not clash and not viewed & changed and not any(reads(stmt) & changed for stmt in between)

    def merged(self, first: For, second: For) -> For | None:
        bounds = [
            (self.ranges.normal(loop.start), self.ranges.normal(loop.stop), loop.step) for loop in (first, second)
        ]
        if not (first.any_order and second.any_order) or bounds[0] != bounds[1]:
            return None
        one, two = first.body, rename(second.body, {second.var: first.var})
        if set(assigned(one)) & (_mentioned((second,)) | set(assigned(two))) or set(assigned(two)) & _mentioned(one):
            return None
        touched = accesses(one), accesses(two)
        is_nest = [any(isinstance(stmt, For) for stmt in statements(body)) for body in (one, two)]
        worthwhile = set(touched[0]) & set(touched[1]) and (is_nest[0] or not is_nest[1] or self.feeds(one, two))
        if not worthwhile or sum(1 for _ in expressions(one + two)) > _BODY_LIMIT:
            return None
        varying = set(assigned(one + two))
        for body, others in ((one, touched[1]), (two, touched[0])):
            for stmt in (stmt for stmt in statements(body) if writes(stmt)):
                for array in self.aliases.changed_by([stmt]) & set(others):
                    both = touched[0][array] + touched[1][array]
                    if array not in writes(stmt) or not own_slices(both, first.var, varying, self.ranges):
                        return None
        return replace(first, body=one + two)

    def feeds(self, one: Block, two: Block) -> bool:
        return bool(self.aliases.changed_by(one) & set(accesses(two)))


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
        shape = alloc.shape[:axis] + alloc.shape[axis + 1 :]
        part = self.names.fresh(Array(array.scalar, len(shape)) if shape else array.scalar, array.stem)
        self.mentions[part] = len(indices)

        def read(expr: Expr) -> Expr:
            expr = map_children(expr, read)
            if isinstance(expr, Load) and expr.array == array:
                return Load(part, expr.index[:axis] + expr.index[axis + 1 :]) if shape else part
            return expr

        def rewritten(stmt: Stmt) -> Stmt:
            stmt = map_blocks(map_operands(stmt, read), lambda inner: map(rewritten, inner))
            if isinstance(stmt, Store) and stmt.array == array:
                return (
                    Store(part, stmt.index[:axis] + stmt.index[axis + 1 :], stmt.value)
                    if shape
                    else Assign(part, stmt.value)
                )
            return stmt

        body = tuple(map(rewritten, loop.body))
        if not shape and any(isinstance(stmt, Assign) and stmt.target == part for stmt in body):
            return replace(loop, body=body)
        start = Alloc(shape, of=part.type) if shape else make.const(0, array.scalar)
        return replace(loop, body=(Assign(part, start), *body))
