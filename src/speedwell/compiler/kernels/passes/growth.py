"""Makes growth by `np.append`, `vstack` or `concatenate` in a loop take linear time.

Each version of `a` is then a prefix of one buffer, which is invisible as long as none of them is written.

Example: `grow_in_place`, given more=np.random.rand(2), n=5

    a = np.zeros(0)
    for step in range(n):
        a = np.concatenate((a, more))
    return a

Result:

    + a_buffer = alloc(0)
    + a_used = 0
      a = alloc(0)
      a2 = a
      ...
          for k in range(0, more.shape[0], 1) in any order:
              t1[k] = more[k]
    -     a3 = pure extended(a2, t1)
    +     a_buffer = effect with_room(a_buffer, a_used, a2, t1)
    +     a_used = add(t1.shape[0], a2.shape[0])
    +     a3 = view(a_buffer[0 + 1 * #0]; a_used)
          a2 = a3
      return a2
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Items, Support, X
from speedwell.compiler.ir.linear import plus
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Call,
    Dim,
    Program,
    Return,
    Stmt,
    Stride,
    Var,
    View,
    placeholder,
)
from speedwell.compiler.ir.types import INT, Array, List
from speedwell.compiler.ir.walk import Names, children, map_blocks, map_operands, statements, variables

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
        room, used = names.fresh(of, f"{old.stem}_buffer"), names.fresh(INT, f"{old.stem}_used")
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


def collect_pieces(program: Program) -> Program:
    """An array that only grows until it is returned becomes a list of its pieces, which the epilogue joins.

    Example: `collect_pieces`, given more=np.random.rand(2), n=5

        a = np.zeros(0)
        for step in range(n):
            a = np.concatenate((a, more))
        return a

    Result:

        - a = alloc(0)
        - a2 = a
        + t1 = alloc(0)
        + a_pieces = pure [t1]
          for step in range(0, n, 1):
              t2 = alloc(more.shape[0])
              for k in range(0, more.shape[0], 1) in any order:
                  t2[k] = more[k]
        -     a3 = pure extended(a2, t2)
        -     a2 = a3
        - return a2
        +     a_pieces.append(t2)
        + return a_pieces
    """
    for stmt in statements(program.body):
        if isinstance(stmt, Assign) and _is_growth(stmt):
            program = _in_pieces(program, stmt.target) or program
    return program


def _in_pieces(program: Program, array: Var) -> Program | None:
    *body, last = program.body
    assert isinstance(last, Return)
    aliases, liveness, family = Aliases(program.body), Liveness(program.body), {array}
    steps = [stmt for stmt in statements(body) if isinstance(stmt, Assign)]
    links = [{stmt.target, *children(stmt.value)[:1]} for stmt in steps if _is_growth(stmt)]
    links += [{stmt.target, stmt.value} for stmt in steps if isinstance(stmt.value, Var)]
    for _ in links:
        family.update(var for link in links if link & family for var in link if isinstance(var, Var))
    own = [stmt for stmt in steps if stmt.target in family]
    first = [stmt for stmt in own if not (_is_growth(stmt) or isinstance(stmt.value, Var))]
    readers = [stmt for stmt in statements(body) if variables(stmt) & family and stmt not in own]
    results = [position for position, value in enumerate(last.values) if variables(value) & family]
    if readers or len(first) != 1 or first[0] not in body or not isinstance(first[0].value, Alloc) or len(results) != 1:
        return None
    for stmt in filter(_is_growth, own):
        [_, more] = children(stmt.value)
        is_new = any(each.target == more and isinstance(each.value, Alloc) for each in steps)
        if not is_new or more in liveness.after(stmt) or liveness.after(stmt) & family - {stmt.target}:
            return None
    if not isinstance(last.values[results[0]], Var) or family & {*program.inputs, *aliases.changed_by(body)}:
        return None
    names = Names(program)
    pieces, start = names.fresh(List(array.type), f"{array.stem}_pieces"), names.fresh(array.type)

    def rewritten(block: Iterable[Stmt]) -> Iterator[Stmt]:
        for stmt in block:
            if not isinstance(stmt, Assign) or stmt.target not in family:
                yield map_blocks(stmt, rewritten)
            elif _is_growth(stmt):
                yield Append(pieces, children(stmt.value)[1])
            elif stmt == first[0]:
                yield Assign(start, stmt.value)
                yield Assign(pieces, Call(Items((X,), is_list=True), (start,), fails=False, of=pieces.type))

    mark, ending = placeholder(results[0]), map_operands(last, lambda value: pieces if value in family else value)
    if "\n".join(program.epilogue).count(mark) != 1:
        return None
    epilogue = tuple(line.replace(mark, f"np.concatenate({mark})") for line in program.epilogue)
    return replace(program, body=(*rewritten(body), ending), epilogue=epilogue)


def _is_growth(stmt: Stmt) -> bool:
    return isinstance(stmt, Assign) and isinstance(stmt.value, Call) and stmt.value.callee == _EXTENDED
