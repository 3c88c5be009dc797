"""Takes allocation out of loops.

for step: t = alloc(n); ...           ->    t = alloc(n); for step: ...
for step: t = alloc(n); ...; u = t    ->    for step: swap t and a spare; allocate only if it is in use or misfits

The first needs the last trip's array to be dead by then, and the second tests that as it runs.
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases, is_host
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Call, Dim, For, If, Program, Reshape, Stmt, View, While
from speedwell.compiler.ir.types import BOOL, Array
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, statements

_SAME_BUFFER = "{0}.ctypes.data == {1}.ctypes.data"


def reuse_buffers(program: Program) -> Program:
    reuser = _Reuser(program)
    return replace(program, body=reuser.outside_loops(program.body))


class _Reuser:
    def __init__(self, program: Program) -> None:
        self.aliases, self.liveness = Aliases(program.body), Liveness(program.body)
        self.ranges, self.names = ranges_of(program), Names(program)
        self.counts = Counter(assigned(program.body))
        self.views = {
            s.target for s in statements(program.body) if isinstance(s, Assign) and isinstance(s.value, View | Reshape)
        }

    def outside_loops(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, For | While) and not any(map(is_host, statements([stmt]))):
                before: list[Stmt] = []
                loop = self.inside((stmt,), before, False)
                result += [*before, *loop]
            else:
                result.append(map_blocks(stmt, self.outside_loops))
        return tuple(result)

    def inside(self, block: Block, before: list[Stmt], threaded: bool) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Assign) and isinstance(stmt.value, Alloc) and isinstance(stmt.target.type, Array):
                result += self.reused(stmt, stmt.value, before, threaded)
            else:
                within = threaded or (isinstance(stmt, For) and stmt.threads is not None)
                result.append(map_blocks(stmt, lambda inner: self.inside(inner, before, within)))  # noqa: B023
        return tuple(result)

    def reused(self, stmt: Assign, alloc: Alloc, before: list[Stmt], threaded: bool) -> list[Stmt]:
        array, family = stmt.target, self.aliases.ever_with(stmt.target)
        holders = sorted(family & self.liveness.before(stmt), key=lambda var: var.name)
        if (
            self.counts[array] > 1
            or not all(isinstance(var.type, Array) for var in family)
            or (holders and family & self.views)
        ):
            return [stmt]
        shape = tuple(map(self.ranges.normal, alloc.shape))
        if not holders and not threaded and all(map(self.ranges.is_input, shape)):
            sizes = (
                size if self.ranges.holds(make.at_most(0, size)) else make.apply("maximum", size, 0) for size in shape
            )
            before.append(Assign(array, replace(alloc, shape=tuple(sizes))))
            return []
        # Each thread starts from this empty array, and so allocates its own.
        empty = replace(alloc, shape=(make.ZERO,) * len(shape), large=False)
        before.append(Assign(array, empty))
        result: list[Stmt] = []
        unfit = [make.apply("not_equal", Dim(array, axis), size) for axis, size in enumerate(alloc.shape)]
        if holders:
            spare, held = self.names.fresh(array.type, "spare"), self.names.fresh(array.type)
            before.append(Assign(spare, empty))
            result += [Assign(held, array), Assign(array, spare), Assign(spare, held)]
            for holder in holders:
                result.append(
                    Assign(busy := self.names.fresh(BOOL), Call(_SAME_BUFFER, (array, holder), fails=False, of=BOOL))
                )
                unfit.append(busy)
        return [*result, If(make.some(unfit), (stmt,))]
