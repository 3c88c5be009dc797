"""Splits a loop whose trips depend on each other, so that the work that does not can still be batched.

for i in range(n):                     scores = [model(x[i]) for i in range(n)]
    score = model(x[i])                for i in range(n):
    if score > best: best = score          if scores[i] > best: best = scores[i]
"""

from dataclasses import replace

from speedwell.ir import make
from speedwell.ir.linear import minus
from speedwell.ir.nodes import Alloc, Append, Assign, Block, Check, For, Load, Stmt, Store, Var
from speedwell.ir.types import List, Scalar
from speedwell.ir.walk import Names, assigned, blocks, rename, statements
from speedwell.ops.torch.nodes import Family, TensorType
from speedwell.passes.batch.dependence import Facts, Sequential, base_of, breaks, operations, plan_of, used, writes

_LEAST_WORK = 3
"""Operations in a trip, for the split to pay for the lists."""
_CHEAP = (Family.READ, Family.POSITION, Family.HOLD)


def distributed(body: Block, names: Names) -> Block:
    facts, result = Facts(body), list[Stmt]()
    for stmt in body:
        try:
            if isinstance(stmt, For) and not breaks(stmt.body):
                plan_of(stmt, facts, assigned(result))
            result.append(stmt)
        except Sequential:
            assert isinstance(stmt, For)
            result += _split(stmt, facts, set(assigned(result)), names)
    return tuple(result)


def _changed_objects(block: Block) -> set[Var]:
    lists = {s.list if isinstance(s, Append) else s.array for s in statements(block) if isinstance(s, Append | Store)}
    return lists | set(map(base_of, writes(block)))


def _split(loop: For, facts: Facts, outer: set[Var], names: Names) -> Block:
    dependent = set(assigned(loop.body)) & outer
    dependent |= {var for changed in _changed_objects(loop.body) for var in facts.sharing(changed)}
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
    distance = minus(loop.var, loop.start) if loop.step > 0 else minus(loop.start, loop.var)
    trip = make.apply("floor_divide", distance, abs(loop.step))
    second = replace(loop, body=(*(Assign(var, Load(items, (trip,))) for var, items in lists.items()), *rest))
    apart = rename((first,), {var: names.like(var) for var in assigned((first,))})
    return (*(Assign(items, Alloc((), of=items.type)) for items in lists.values()), *apart, second)
