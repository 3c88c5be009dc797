"""Remembers a costly function's values in a sequential loop, where its argument is likely to take few.

It is if it follows from elements that have few values, as the energy of a flipped spin does. A miss only computes the
value again, so that guess cannot change a result.

Example: `remember_values`, given a=np.arange(6000) % 3, w=0.5

    x = 0.0
    for i in range(len(a)):
        x = x / 2 + math.exp(-w * a[i])
    return x

Result:

    + memo = alloc(256, 2)
    + for k in range(0, 256, 1):
    +     memo[k, 0] = nan
      x = 0.0
      t1 = negative(w)
      ...
          t2 = a[i]
          t3 = multiply(t1, float64(t2))
    -     t4 = math.exp(t3)
    +     argument = t3
    +     slot = pure memo_slot(argument)
    +     if not_equal(memo[slot, 0], argument):
    +         memo[slot, 0] = argument
    +         memo[slot, 1] = math.exp(argument)
    +     t4 = memo[slot, 1]
          check isfinite(t4)
          x2 = add(t5, t4)
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from speedwell.compiler.analysis.sizes import ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Const,
    Expr,
    For,
    If,
    Load,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import FLOAT, INT, Array
from speedwell.compiler.ir.walk import Names, assigned, expressions, map_blocks, statements, variables
from speedwell.compiler.kernels.passes.lookups import is_costly
from speedwell.runtime.kernels.memos import MEMO_SLOTS

_LEAST_USES, _FEW_VALUES = 20 * MEMO_SLOTS, 16


def remember_values(program: Program) -> Program:
    if not any(map(is_costly, expressions(program.body))):
        return program
    ranges, names, counts = ranges_of(program), Names(program), Counter(assigned(program.body))
    values = {stmt.target: stmt.value for stmt in statements(program.body) if isinstance(stmt, Assign)}
    memos: list[Stmt] = []

    def sources(expr: Expr, varying: set[Var], seen: set[Expr]) -> set[Expr]:
        """What it is computed from within a trip."""
        if expr in seen or isinstance(expr, Const):
            return set()
        seen.add(expr)
        if isinstance(expr, Var) and expr in varying and counts[expr] == 1 and expr in values:
            return sources(values[expr], varying, seen)
        if isinstance(expr, Map) and not (expr.scalar.is_integer and expr.args[0].scalar.is_inexact):
            return {source for arg in expr.args for source in sources(arg, varying, seen)}
        return {expr} if variables(expr) & varying else set()

    def has_few_values(source: Expr) -> bool:
        if not isinstance(source, Load):
            return False
        sample = program.samples.get(source.array.name)
        if isinstance(sample, np.ndarray):
            return len(np.unique(sample.flat[:1000])) <= min(_FEW_VALUES, sample.size // 4)
        return source.scalar.is_integer

    def remembered(stmt: Assign, argument: Expr) -> Block:
        memo, slot, k = names.fresh(Array(FLOAT, 2), "memo"), names.fresh(INT, "slot"), names.fresh(INT, "k")
        empty = For(k, make.ZERO, make.const(MEMO_SLOTS), 1, (Store(memo, (k, make.ZERO), make.const(np.nan, FLOAT)),))
        memos.extend([Assign(memo, Alloc((make.const(MEMO_SLOTS), make.const(2)), of=memo.type)), empty])
        given, key, value = names.fresh(FLOAT, "argument"), (slot, make.ZERO), (slot, make.ONE)
        assert isinstance(stmt.value, Map)
        computed = replace(stmt.value, args=tuple(given if arg == argument else arg for arg in stmt.value.args))
        return (
            Assign(given, argument),
            Assign(slot, make.call("memo_slot", given, fails=False, of=INT)),
            If(
                make.apply("not_equal", Load(memo, key), given), (Store(memo, key, given), Store(memo, value, computed))
            ),
            Assign(stmt.target, Load(memo, value)),
        )

    def rewritten(block: Block, loop: For | While | None, uses: int) -> Block:
        result: list[Stmt] = []
        varying = set(assigned([loop])) if loop else set()
        for stmt in block:
            if isinstance(stmt, For | While):
                is_free = isinstance(stmt, For) and (stmt.any_order or stmt.threads)
                result.append(
                    stmt if is_free else replace(stmt, body=rewritten(stmt.body, stmt, uses * trips(stmt, ranges)))
                )
            elif isinstance(stmt, Assign) and uses >= _LEAST_USES and (argument := _argument(stmt.value, counts)):
                found = sources(argument, varying, set())
                result += remembered(stmt, argument) if found and all(map(has_few_values, found)) else [stmt]
            else:
                result.append(map_blocks(stmt, lambda inner: rewritten(inner, loop, uses)))
        return tuple(result)

    body = rewritten(program.body, None, 1)
    return replace(program, body=(*memos, *body))


def _argument(value: Expr, counts: Counter[Var]) -> Expr | None:
    """The one float of a costly function that is not an input or a constant."""
    if not (isinstance(value, Map) and is_costly(value) and value.type == FLOAT):
        return None
    moving = {arg for arg in value.args if not (isinstance(arg, Const) or (isinstance(arg, Var) and not counts[arg]))}
    return next(iter(moving)) if [arg.type for arg in moving] == [FLOAT] else None
