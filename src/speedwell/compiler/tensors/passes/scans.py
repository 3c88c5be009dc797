"""Works out a running total for all trips beforehand, so that a loop that reads it on the way can be batched.

Example: `scanned`, given x=torch.rand(5), out=torch.zeros(5)

    total = 0.0
    for i in range(len(x)):
        total += x[i].item()
        out[i] = total

Result:

      total = 0.0
    + total_steps = alloc()
    + total_steps.append(total)
    + for i in range(0, x.shape[0], 1):
    +     total2 = 0.0
    +     t1 = pure read(x, i)
    +     t2 = pure plain_number(t1)
    +     total3 = add(total2, t2)
    +     total2 = total3
    +     total_steps.append(total2)
    + t3 = pure rows(total_steps)
    + total_totals = pure t3.cumsum(-1)
      for i2 in range(0, x.shape[0], 1):
    +     t4 = pure read(total_totals, i2)
    +     t5 = pure plain_number(t4)
    +     total4 = t5
          t6 = pure read(x, i2)
          t7 = pure plain_number(t6)
    -     total5 = add(total, t7)
    +     total5 = add(total4, t7)
          t8 = effect write(out, i2, total5)
    -     total = total5
    +     total4 = total5
    + t9 = pure read(total_totals, subtract(total_totals.shape[0], 1))
    + t10 = pure plain_number(t9)
    + total = t10
      return
"""

from dataclasses import replace

import torch

from speedwell.compiler.analysis.effects import breaks_out, influenced
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Method, Support, X
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import Append, Assign, Block, Break, Check, Dim, Expr, For, Stmt, Store, Var
from speedwell.compiler.ir.types import FLOAT, INT, Scalar
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, rename, statements, variables
from speedwell.compiler.passes.dead_code import pruned
from speedwell.compiler.tensors.nodes import Family, Op, TensorType, dtype_of, rank_of
from speedwell.compiler.tensors.passes.dependence import Facts, chain_of, is_independent, trip_of, used
from speedwell.compiler.tensors.passes.prepare import is_index_check
from speedwell.compiler.tensors.passes.writing import Writer, tensor_like


def scanned(body: Block, names: Names) -> Block:
    facts = Facts(body)

    def walk(block: Block, outer: set[Var]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            known = outer | set(assigned(result))
            for part in _with_totals(stmt, known, facts, names) if isinstance(stmt, For) else (stmt,):
                result.append(map_blocks(part, lambda inner: walk(inner, outer | set(assigned(result)))))
        return tuple(result)

    return walk(body, set())


def _steps(total: Var, loop: For, carried: set[Var], facts: Facts) -> Block | None:
    """The part of a trip that adds to the total, if that needs nothing from earlier trips."""
    is_number = total.type in (INT, FLOAT) or (isinstance(total.type, TensorType) and total not in facts.written)
    if not is_number or not (dtype_of(total.type).is_floating_point or dtype_of(total.type) == torch.int64):
        return None
    stored = {var for stmt in statements(loop.body) if isinstance(stmt, Store) for var in facts.sharing(stmt.array)}
    changing = carried | stored | (facts.changed_by(loop.body) - (set(assigned(loop.body)) - facts.written))
    unsteady = influenced(changing, loop.body)

    def is_needed(stmt: Stmt) -> bool:
        is_check = isinstance(stmt, Check) or is_index_check(stmt)
        return isinstance(stmt, Break) or (is_check and not variables(stmt) & unsteady)

    steps = pruned(loop.body, is_needed, [total])
    return steps if used(steps) & changing == {total} and chain_of(total, steps)[1] == "sum" else None


def _with_totals(loop: For, outer: set[Var], facts: Facts, names: Names) -> Block:
    if breaks_out(loop.body) or is_independent(loop, facts, outer):
        return (loop,)
    carried = [var for var in dict.fromkeys(assigned(loop.body)) if var in outer]
    w, body, totals = Writer(names), loop.body, dict[Var, Var]()
    for var in carried:
        if not chain_of(var, loop.body)[1] and (steps := _steps(var, loop, set(carried), facts)):
            totals[var], own = _running_totals(w, var, replace(loop, body=steps)), names.like(var)
            with w.nested() as start:
                start.append(Assign(own, w.read(totals[var], (trip_of(loop),), var.type)))
            body = (*start, *rename(body, {var: own}))
    if not totals or not is_independent(rest := replace(loop, body=body), facts, outer):
        return (loop,)
    w.block.append(rest)
    for var, found in totals.items():
        last: Expr = w.read(found, (minus(Dim(found, 0), 1),), var.type)
        if isinstance(var.type, TensorType):
            last = Op(Method("clone")(X), (last,), family=Family.MAP, name="clone", of=var.type)
        w.block.append(Assign(var, last))
    return tuple(w.block)


def _running_totals(w: Writer, total: Var, loop: For) -> Var:
    """What it holds before each trip, and after the last."""
    of, steps = total.type, w.new_list(total.type, f"{total.stem}_steps")
    w.block.append(Append(steps, total))
    nothing = (
        make.const(0, of) if isinstance(of, Scalar) else Op(X, (make.ZERO,), family=Family.HOLD, name="number", of=of)
    )
    shares = replace(loop, body=(Assign(total, nothing), *loop.body, Append(steps, total)))
    w.block += rename((shares,), {var: w.names.like(var) for var in assigned((shares,))})
    axis = -1 - rank_of(of)
    sums = Method("cumsum")(Support("small_integers")(X) if of == INT else X, axis)
    running = Op(
        sums, (w.stacked(steps),), family=Family.ALONG, name="cumsum", axes=(axis,), of=tensor_like(steps.type)
    )
    return w.bind(running, f"{total.stem}_totals")
