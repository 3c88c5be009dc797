"""Takes the sums of several rows of a table in one call, so that each part of a large operand is fetched once for all.

Example: `add_in_blocks`, given a=np.random.rand(40, 20), b=np.random.rand(500, 20)

    return (a[:, None] * b).sum(axis=2)

Result:

          for k in range(0, a.shape[1], 1) in any order:
              b_turned2[k, k2] = b[k2, k]
    - for i2 in range(0, a.shape[0], 1) in any order:
    -     sums = alloc(b.shape[0])
    -     t1 = effect pairwise_sums_abreast(sums, '0.0', 'a[i, step] * b_turned[step, lane]', (b.shape[0],
    -             a.shape[1], LONGEST_RUN), a, i2, b_turned2)
    -     for j in range(0, b.shape[0], 1) in any order:
    -         t2[i2, j] = sums[j]
    + for block in range(0, floor_divide(add(a.shape[0], 15), 16), 1) in any order:
    +     block_sums = alloc(16, b.shape[0])
    +     t3 = effect pairwise_sums_abreast(block_sums, '0.0', 'a[i + row, step] * b_turned[step, lane]',
    +             (minimum(subtract(a.shape[0], multiply(16, block)), 16), b.shape[0], a.shape[1], LONGEST_RUN),
    +             a, multiply(16, block), b_turned2)
    +     for i2 in range(multiply(16, block), minimum(add(multiply(16, block), 16), a.shape[0]), 1) in any order:
    +         sums = alloc(b.shape[0])
    +         for k3 in range(0, b.shape[0], 1) in any order:
    +             sums[k3] = block_sums[subtract(i2, multiply(16, block)), k3]
    +         for j in range(0, b.shape[0], 1) in any order:
    +             t2[i2, j] = sums[j]
      return t2
"""

import ast
import re
from dataclasses import replace

from speedwell.compiler.analysis.bounds import may_cover_an_index
from speedwell.compiler.analysis.effects import Aliases, breaks_out, may_fail, reads
from speedwell.compiler.analysis.sizes import cost, estimate, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.abreast_calls import AbreastCall
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import Alloc, Assign, For, Load, Program, Stmt, Store
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import Names, assigned, map_blocks, variables
from speedwell.compiler.kernels.passes.abreast import FEW_STREAMS

_ROWS = 16
_FIRST_CACHE = 8000
"""In terms of one row."""


def add_in_blocks(program: Program) -> Program:
    ranges, names, aliases = ranges_of(program), Names(program), Aliases(program.body)

    def suits(call: AbreastCall, loop: For) -> bool:
        changed = aliases.changed_by([loop]).union(assigned([loop]))
        others = [*call.counts, *(each for each in call.operands.values() if each != loop.var)]
        is_steady = not any(variables(each) & changed or reads(each) for each in others)
        terms = cost(call.written(), ranges)
        is_large = terms >= max(_FIRST_CACHE, FEW_STREAMS * estimate(call.counts[0], ranges))
        return is_steady and is_large and loop.var in call.operands.values()

    def in_blocks(loop: For, position: int, call: AbreastCall) -> For:
        block, lane = names.fresh(INT, "block"), names.fresh(INT, "k")
        table, lanes = names.fresh(Array(call.sums.scalar, 2), "block_sums"), call.counts[0]
        first = plus(loop.start, times(block, _ROWS))
        stop = make.apply("minimum", plus(first, _ROWS), loop.stop)
        rows = make.apply("minimum", minus(loop.stop, first), _ROWS)
        moving = [name for name, value in call.operands.items() if value == loop.var]
        texts = (re.sub(rf"(?<![\w.])({'|'.join(moving)})\b", r"(\1 + row)", text) for text in (call.start, call.term))
        start, term = (ast.unparse(ast.parse(text)) for text in texts)
        operands = call.operands | dict.fromkeys(moving, first)
        whole = AbreastCall(call.callee, table, start, term, (rows, *call.counts), operands)
        own = Store(call.sums, (lane,), Load(table, (minus(loop.var, first), lane)))
        body = (*loop.body[:position], For(lane, make.ZERO, lanes, 1, (own,), True), *loop.body[position + 1 :])
        steps = (
            Assign(table, Alloc((make.const(_ROWS), lanes), of=table.type)),
            Assign(names.fresh(whole.written().type), whole.written()),
            replace(loop, start=first, stop=stop, body=body),
        )
        count = make.apply("floor_divide", plus(minus(loop.stop, loop.start), _ROWS - 1), _ROWS)
        return For(block, make.ZERO, count, 1, steps, loop.any_order)

    def rewritten(stmt: Stmt) -> Stmt:
        stmt = map_blocks(stmt, lambda block: map(rewritten, block))
        if not isinstance(stmt, For) or stmt.step != 1 or trips(stmt, ranges) < _ROWS or breaks_out(stmt.body):
            return stmt
        if reads(stmt) or may_fail(stmt) or {stmt.var, *variables(stmt)} & set(assigned(stmt.body)):
            return stmt
        for position, step in enumerate(stmt.body):
            if may_cover_an_index(step):
                break
            if (call := AbreastCall.of(step)) and suits(call, stmt):
                return in_blocks(stmt, position, call)
        return stmt

    return replace(program, body=tuple(map(rewritten, program.body)))
