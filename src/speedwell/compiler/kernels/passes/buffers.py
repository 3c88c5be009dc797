"""Takes allocation out of loops.

An array is allocated once, before the loop, if the last trip's is dead by the time the next is made. Otherwise it is a
`reused_array`, which is allocated only if a test, as the loop runs, finds the earlier ones in use or of another shape.

Example: `reuse_buffers`, given a=np.random.rand(80), n=3

    for step in range(n):
        a[:] = a[::-1]

Result:

    + updated = alloc(a.shape[0])
      for step in range(0, n, 1):
    -     updated = alloc(a.shape[0])
          for k in range(0, a.shape[0], 1) in any order:
              updated[k] = a[subtract(subtract(a.shape[0], k), 1)]
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Support, operands
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Call, For, Program, Reshape, Stmt, View, While
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import assigned, map_blocks, statements
from speedwell.compiler.kernels.passes.idioms import numpy_type


def reuse_buffers(program: Program) -> Program:
    return replace(program, body=_Reuser(program, may_test=True).outside_loops(program.body))


def allocate_once(program: Program) -> Program:
    """Only what needs no test as the loop runs.

    Example: `allocate_once`, given a=np.random.rand(80), n=3

        for step in range(n):
            a[:] = a[::-1]

    Result:

        + updated = alloc(a.shape[0])
          for step in range(0, n, 1):
        -     updated = alloc(a.shape[0])
              for k in range(0, a.shape[0], 1) in any order:
                  updated[k] = a[subtract(subtract(a.shape[0], k), 1)]
    """
    return replace(program, body=_Reuser(program, may_test=False).outside_loops(program.body))


class _Reuser:
    def __init__(self, program: Program, may_test: bool) -> None:
        self.aliases, self.liveness = Aliases(program.body), Liveness(program.body)
        self.ranges, self.may_test = ranges_of(program), may_test
        self.counts = Counter(assigned(program.body))
        self.views = {
            s.target for s in statements(program.body) if isinstance(s, Assign) and isinstance(s.value, View | Reshape)
        }

    def outside_loops(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, For | While):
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
        rank, holders = len(shape), [var for var in holders if self.counts[var]]  # An input is never one of these.
        in_use = {"apart_from": operands(len(holders), rank)} if holders else {}
        formula = Support("reused_array")(operands(rank), numpy_type(array.scalar), **in_use)
        call = Call(formula, (*alloc.shape, *holders), fails=False, of=alloc.type)
        return [Assign(array, call) if self.may_test else stmt]
