"""Splits a loop whose trips depend on each other, so that the work that does not can still be batched.

Example: `distributed`, given x=torch.rand(5, 3)

    level = torch.zeros(())
    for row in x:
        score = row.exp().sin().sum()
        level = 0.9 * level + score
    return level

Result:

      level = pure torch.zeros(())
      level2 = level
    + scores = alloc()
    + for t1 in range(0, x.shape[0], 1):
    +     t2 = pure read(x, t1)
    +     t3 = pure t2.exp()
    +     t4 = pure t3.sin()
    +     score = pure t4.sum(dim=-1)
    +     scores.append(score)
      for t5 in range(0, x.shape[0], 1):
    +     score2 = scores[t5]
          t6 = pure read(x, t5)
    -     t7 = pure t6.exp()
    -     t8 = pure t7.sin()
    -     score2 = pure t8.sum(dim=-1)
          t9 = pure 0.9 * level2
          level3 = pure t9 + score2
"""

from dataclasses import replace

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.ir.nodes import Alloc, Append, Assign, Block, Check, For, Load, Stmt, Var
from speedwell.compiler.ir.types import List, Scalar
from speedwell.compiler.ir.walk import Names, assigned, blocks, rename
from speedwell.compiler.tensors.nodes import Family, TensorType
from speedwell.compiler.tensors.passes.dependence import (
    Facts,
    is_independent,
    operations,
    trip_of,
    used,
)

_LEAST_WORK = 3
"""Operations in a trip, for the split to pay for the lists."""
_CHEAP = (Family.READ, Family.POSITION, Family.HOLD)


def distributed(body: Block, names: Names) -> Block:
    facts, result = Facts(body), list[Stmt]()
    for stmt in body:
        if isinstance(stmt, For) and not breaks_out(stmt.body) and not is_independent(stmt, facts, assigned(result)):
            result += _split(stmt, facts, set(assigned(result)), names)
        else:
            result.append(stmt)
    return tuple(result)


def _split(loop: For, facts: Facts, outer: set[Var], names: Names) -> Block:
    dependent = set(assigned(loop.body)) & outer
    dependent |= facts.changed_by(loop.body)
    size = -1
    while size != len(dependent):
        size = len(dependent)
        for stmt in loop.body:
            if dependent & {*used((stmt,)), *assigned((stmt,))}:
                dependent.update(assigned((stmt,)))
    free = [stmt for stmt in loop.body if not dependent & {*used((stmt,)), *assigned((stmt,))}]
    # What costs nothing is done in both loops, which also keeps views what they are.
    costly = [
        s
        for s in free
        if blocks(s) or isinstance(s, Check) or any(op.family not in _CHEAP for _, op in operations((s,)))
    ]
    made = set(assigned(costly))
    rest = [stmt for stmt in loop.body if stmt not in costly and not made & set(assigned((stmt,)))]
    passed = [var for var in dict.fromkeys(assigned(free)) if var in made and var in used(rest)]
    work = sum(_LEAST_WORK if op.name == "layer" else op.family not in _CHEAP for _, op in operations(costly))
    if work < _LEAST_WORK or not all(isinstance(var.type, Scalar | TensorType) for var in passed):
        return (loop,)
    lists = {var: names.fresh(List(var.type), f"{var.stem or 'value'}s") for var in passed}
    first = replace(loop, body=(*free, *(Append(items, var) for var, items in lists.items())))
    trip = trip_of(loop)
    second = replace(loop, body=(*(Assign(var, Load(items, (trip,))) for var, items in lists.items()), *rest))
    apart = rename((first,), {var: names.like(var) for var in assigned((first,))})
    return (*(Assign(items, Alloc((), of=items.type)) for items in lists.values()), *apart, second)
