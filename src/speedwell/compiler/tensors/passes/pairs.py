"""Turns a triangular nest that only adds things up into one loop over the pairs.

Example: `over_pairs`, given x=torch.rand(5)

    total = torch.zeros(())
    for i in range(len(x)):
        for j in range(i):
            total = total + x[i] * x[j]
    return total

Result:

      total = pure torch.zeros(())
      total2 = total
    - for i in range(0, x.shape[0], 1):
    -     total3 = total2
    -     for j in range(0, i, 1):
    -         t1 = pure read(x, i)
    -         t2 = pure read(x, j)
    + if greater(x.shape[0], 1):
    +     t3 = floor_divide(multiply(x.shape[0], subtract(x.shape[0], 1)), 2)
    +     t4 = pure pairs(x.shape[0], t3)
    +     j2 = pure t4[0]
    +     i2 = pure t4[1]
    +     for j in range(0, t3, 1):
    +         t5 = pure read(j2, j)
    +         t6 = pure plain_number(t5)
    +         j3 = t6
    +         t7 = pure read(i2, j)
    +         t8 = pure plain_number(t7)
    +         i3 = t8
    +         t1 = pure read(x, i3)
    +         t2 = pure read(x, j3)
              t9 = pure t1 * t2
    -         total4 = pure total3 + t9
    -         total3 = total4
    -     total2 = total3
    +         total4 = pure total2 + t9
    +         total2 = total4
      return total2
"""

from collections.abc import Collection
from dataclasses import replace

import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import ITEM, Intrinsic, X
from speedwell.compiler.ir.linear import Linear, linear, minus, single
from speedwell.compiler.ir.nodes import Assign, Block, Expr, For, If, Map, Program, Stmt, Var
from speedwell.compiler.ir.types import INT, Opaque
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    map_blocks,
    map_children,
    map_expressions,
    rename,
    substitute,
    variables,
)
from speedwell.compiler.passes.dead_code import pruned
from speedwell.compiler.tensors.nodes import Family, Op, TensorType, sample_of
from speedwell.compiler.tensors.passes.dependence import (
    Facts,
    Sequential,
    base_of,
    chain_of,
    operations,
    plan_of,
    used,
    writes,
)
from speedwell.compiler.tensors.passes.prepare import rewritten, without_unused
from speedwell.compiler.tensors.passes.writing import Writer

_MOST_ROWS = 2**11
"""With more, the lists of all pairs take too much memory, and the nest is better done a few rows at a time."""
_CHEAP = (Family.READ, Family.ITEM, Family.POSITION)


def over_pairs(program: Program, kept: Collection[Var] = ()) -> Program:
    """The loops whose variables are `kept` stay as they are. A loop over pairs has the inner loop's variable."""
    facts, names = Facts(program.body), Names(program)
    steady = {
        *program.inputs,
        *(s.target for s in program.body if isinstance(s, Assign) and s.target in facts.definitions),
    }

    def split(loop: For, outer: set[Var]) -> Block | None:
        for at, inner in enumerate(loop.body):
            if not isinstance(inner, For) or loop.var in kept or inner.var in kept:
                continue
            size = _side(loop, inner, facts)
            if size and variables(size) <= steady and sample_of(size, facts.definitions, program.samples) <= _MOST_ROWS:
                try:
                    return _split(loop, at, size, outer, Writer(names), facts, program)
                except Sequential:
                    continue
        return None

    def walked(block: Block, outer: set[Var]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            known = outer | {each.target for each in result if isinstance(each, Assign)}
            parts = split(stmt, known) if isinstance(stmt, For) else None
            result += parts or [map_blocks(stmt, lambda inner, known=known: walked(inner, known))]  # type: ignore[misc]
        return tuple(result)

    return replace(program, body=walked(program.body, set()))


def is_over_pairs(loop: For, facts: Facts) -> bool:
    """Also of a chunk of such a loop."""
    first = loop.body[0].value if loop.body and isinstance(loop.body[0], Assign) else None
    part = facts.definitions.get(base_of(first)) if isinstance(first, Op) and first.family == Family.READ else None
    whole = facts.definitions.get(base_of(part)) if isinstance(part, Op) and part.family == Family.PART else None
    return isinstance(whole, Op) and whole.family == Family.PAIRS


def _trips(loop: For, facts: Facts) -> Linear:
    return facts.form(minus(loop.stop, loop.start))


def _side(loop: For, inner: For, facts: Facts) -> Expr | None:
    """The number of things, if the nest meets each pair of them once."""
    if (loop.step, inner.step) != (1, 1):
        return None
    if _trips(inner, facts) == single(loop.var):
        return facts.form(loop.stop).expr() if loop.start in (make.ZERO, make.ONE) else None
    size = _trips(inner, facts) + single(loop.var) + 1
    return size.expr() if loop.start == make.ZERO and facts.form(loop.stop) in (size, size - 1) else None


def _sums(loop: For, outer: set[Var], facts: Facts) -> dict[Var, str]:
    """Its accumulators, if the order of its steps matters to nothing but rounding."""
    plan = plan_of(loop, facts, outer)
    changed = facts.changed_by(loop.body)
    only_added_to = all(op.name == "add" and base_of(op) in outer for op in writes(loop.body)) and not any(
        op.family == Family.READ and base_of(op) in changed for _, op in operations(loop.body)
    )
    if plan.latest or plan.lists or plan.contested or not only_added_to:
        raise Sequential("the order of its trips matters")
    return plan.folds


def _accumulator_of(share: Var, after: Block, sums: Collection[Var], body: Block) -> Var:
    """The outer loop's accumulator that the inner loop carries on under this name, and that surely takes the result."""
    for total in sums:
        chain, holders = chain_of(total, body)[0], {share}
        for stmt in after:
            if isinstance(stmt, Assign):
                holders = holders | {stmt.target} if variables(stmt.value) & holders else holders - {stmt.target}
        is_straight = not any(blocks(stmt) and chain & set(assigned((stmt,))) for stmt in after)
        if share in chain and total in holders and is_straight and share.type == total.type:
            return total
    raise Sequential("the inner loop has a sum of its own")


def _needed(before: Block, body: Block, facts: Facts) -> Block:
    """The steps of the outer loop that the inner one reads, which every pair will repeat."""
    steps = pruned(before, lambda _: False, used(body))
    for step in steps:
        if not isinstance(step, Assign) or step.target not in facts.definitions:
            raise Sequential("the inner loop depends on a branch")
        if isinstance(step.value, Op) and step.value.family not in _CHEAP:
            raise Sequential("every pair would repeat the work of its row")
    return steps


def _split(loop: For, at: int, size: Expr, outer: set[Var], w: Writer, facts: Facts, program: Program) -> Block:
    before, inner, after = loop.body[:at], loop.body[at], loop.body[at + 1 :]
    assert isinstance(inner, For)
    sums = _sums(loop, outer, facts)
    shares = _sums(inner, outer | set(assigned(before)), facts)
    totals = {share: _accumulator_of(share, after, sums, loop.body) for share in shares}
    body = rename(inner.body, totals)
    steps = _needed(tuple(stmt for stmt in before if outer.isdisjoint(assigned((stmt,)))), body, facts)

    rest = (*before, *after)
    idle = {var for total in sums for chain, fold in [chain_of(total, rest)] if not fold for var in chain}
    rest = rewritten(rest, lambda stmt: () if isinstance(stmt, Assign) and stmt.target in idle else (stmt,))
    rows = without_unused((replace(loop, body=rest),), sums)

    count = w.bind(make.apply("floor_divide", make.apply("multiply", size, minus(size, 1)), 2))
    sample = tuple(torch.triu_indices(*[max(2, sample_of(size, facts.definitions, program.samples))] * 2, 1))
    both = w.bind(Op(Intrinsic("pairs"), (size, count), family=Family.PAIRS, sample=sample, of=Opaque("results")))
    is_lower = _trips(inner, facts) == single(loop.var)
    i, j = w.names.like(loop.var), w.names.fresh(INT, inner.var.stem or "j")
    positions = []
    for part, var in enumerate((j, i) if is_lower else (i, j)):
        of = TensorType(torch.int64, 1, sample=sample[part])
        listed = w.bind(Op(ITEM(X, part), (both,), family=Family.PART, detail=part, of=of), var.stem)
        with w.nested() as reading:
            w.block.append(Assign(var, w.read(listed, (inner.var,), INT)))
        positions += reading
    trip = single(j) if is_lower else single(j) - single(loop.var) - 1
    body = _with_value((*steps, *body), inner.var, (facts.form(inner.start) + trip).expr())
    body = rename(body, {loop.var: i} | {var: w.names.like(var) for var in assigned(steps)})
    pairs = For(inner.var, make.ZERO, count, 1, (*positions, *body))
    return (*rows, If(make.apply("greater", size, 1), (*w.block, pairs)))


def _with_value(body: Block, var: Var, value: Expr) -> Block:
    def changed(expr: Expr) -> Expr:
        is_linear = isinstance(expr, Map) and expr.type == INT and expr.op in ("add", "subtract", "multiply")
        if expr == var or (is_linear and var in variables(expr)):
            return linear(substitute(expr, {var: value})).expr()
        return map_children(expr, changed)

    return map_expressions(body, changed)
