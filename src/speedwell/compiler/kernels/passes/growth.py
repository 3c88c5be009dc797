"""Makes growth by `np.append`, `vstack` or `concatenate` in a loop take linear time.

Each version of `a` is then a prefix of one buffer, which is invisible as long as none of them is written.

Example: `grow_in_place`, given more=np.random.rand(2), n=5

    a = np.zeros(0)
    for step in range(n):
        a = np.concatenate((a, more))
    return a

Result:

    + room = alloc(0)
    + used = 0
      a = alloc(0)
      a2 = a
      ...
          for k in range(0, more.shape[0], 1) in any order:
              t1[k] = more[k]
    -     a3 = pure extended(a2, t1)
    +     room = effect with_room(room, used, a2, t1)
    +     used = add(t1.shape[0], a2.shape[0])
    +     a3 = view(room[0 + 1 * #0]; used)
          a2 = a3
      return a2
"""

from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Support
from speedwell.compiler.ir.linear import plus
from speedwell.compiler.ir.nodes import Alloc, Assign, Block, Call, Dim, Program, Return, Stmt, Stride, Var, View
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import Names, map_blocks

_EXTENDED = Support("extended")


def grow_in_place(program: Program) -> Program:
    aliases, names = Aliases(program.body), Names(program)
    written, last = aliases.changed_by(program.body), program.body[-1]
    assert isinstance(last, Return)
    start: list[Stmt] = []

    def grown(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Assign) or not isinstance(stmt.value, Call) or stmt.value.callee != _EXTENDED:
            return [map_blocks(stmt, rewritten)]
        family, of = {stmt.target, *aliases.ever_with(stmt.target)}, stmt.target.type
        old, more = stmt.value.args
        assert isinstance(of, Array) and isinstance(old, Var) and isinstance(more, Var)
        if family & written or len(family & set(last.values)) > 1 or not all(isinstance(v.type, Array) for v in family):
            return [stmt]
        room, used = names.fresh(of, "room"), names.fresh(INT, "used")
        start.extend([Assign(room, Alloc((make.ZERO,) * of.rank, of=of)), Assign(used, make.ZERO)])
        picks = tuple(Stride(axis, make.ZERO, 1) for axis in range(of.rank))
        return [
            Assign(room, make.call("with_room", room, used, old, more, kind="effect", fails=False, of=of)),
            Assign(used, plus(Dim(old, 0), Dim(more, 0))),
            Assign(stmt.target, View(room, picks, (used, *(Dim(room, axis) for axis in range(1, of.rank))), of=of)),
        ]

    def rewritten(block: Block) -> Block:
        return tuple(each for stmt in block for each in grown(stmt))

    body = rewritten(program.body)
    return replace(program, body=(*start, *body))
