"""Finds a result that the loop hands back as a view, where its lanes would hand back a copy.

In the example that is the list, which has no name in the IR:
a later `rows[0] += 1` changes `x`, and a change to `x` shows in `rows`.

Example: `copied_view`, given x=torch.rand(5, 3)

    rows = []
    for i in range(len(x)):
        rows.append(x[i])
    return rows

Result:

    rows
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from speedwell.compiler.ir.nodes import Append, Assign, Block, Expr, For, Load, Stmt, Store, Var
from speedwell.compiler.ir.types import List, Scalar
from speedwell.compiler.ir.walk import assigned, children, statements
from speedwell.compiler.tensors.nodes import Family, Op, Pick, picks_of
from speedwell.compiler.tensors.passes.dependence import Facts


def _passed_on(stmt: Stmt) -> tuple[Expr, Var] | None:
    """What now holds or views another tensor or list, and that one."""
    match stmt:
        case Assign(holder, (Var() as held) | Load(held) | Op(aliases=True, args=(Var() as held, *_))):
            return None if isinstance(holder.type, Scalar) else (holder, held)
        case Append(value=Var() as held) | Store(value=Var() as held) if not isinstance(held.type, Scalar):
            return children(stmt)[0], held
    return None


def _is_own_row(stmt: Stmt, loop: For) -> bool:
    op = stmt.value if isinstance(stmt, Assign) else None
    return isinstance(op, Op) and op.family == Family.READ and (Pick.AT, (loop.var,)) in picks_of(op)


def copied_view(body: Block, batched: Iterable[For], inputs: Collection[Var], facts: Facts) -> Var | None:
    """A result for which it shows: the program holds the tensor too, or the items of a list may overlap."""
    viewed: dict[Expr, set[tuple[Var, bool]]] = defaultdict(set)
    for loop in batched:
        inner = set(assigned(loop.body))
        for stmt in statements(loop.body):
            if (pair := _passed_on(stmt)) and pair[1] not in inner:
                viewed[pair[0]].add((pair[1], _is_own_row(stmt, loop)))
    pairs, size = list(filter(None, map(_passed_on, statements(body)))), -1
    while size != (size := sum(map(len, viewed.values()))):
        for holder, held in pairs:
            viewed[holder] |= viewed[held]
    results = [var for var in children(body[-1]) if isinstance(var, Var) and var not in inputs]
    for result in results:
        visible = {*inputs, *(other for other in results if not viewed[other])}
        for tensor, is_apart in viewed[result]:
            if facts.sharing(tensor) & visible or (isinstance(result.type, List) and not is_apart):
                return result
    return None
