"""Keeps LLVM from carrying a stencil's neighbours from trip to trip, which can stop it vectorising the loop.

u[i, j - 1] + u[i, j] + u[i, j + 1]    ->    u[i, j - unit] + u[i, j] + u[i, j + unit]

`unit` is 1, but LLVM is not told.
"""

from collections import defaultdict
from dataclasses import replace

from speedwell.compiler.ir.callbacks import callback_of
from speedwell.compiler.ir.linear import linear, plus, times
from speedwell.compiler.ir.nodes import Expr, For, Load, Stmt, Store, Var, While
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import expressions, map_blocks, map_children, map_expressions, statements

UNIT = Var("unit", of=INT)


def with_hidden_offsets(stmt: Stmt) -> Stmt:
    if isinstance(stmt, While) and callback_of(stmt):
        return stmt  # The emitter looks up what this very node reads, to hand that to the callback.
    is_innermost = not any(isinstance(inner, For | While) for inner in list(statements([stmt]))[1:])
    if not (isinstance(stmt, For) and is_innermost and stmt.any_order):
        return map_blocks(stmt, lambda body: map(with_hidden_offsets, body))
    written = {store.array for store in statements(stmt.body) if isinstance(store, Store)}
    rows: dict[tuple[Expr, ...], set[Expr]] = defaultdict(set)
    for load in expressions(stmt.body):
        if isinstance(load, Load) and isinstance(load.array.type, Array) and load.array not in written:
            if linear(load.index[-1]).terms.get(stmt.var) == 1:
                rows[load.array, *load.index[:-1]].add(load)
    neighbours = {load for row in rows.values() if len(row) > 1 for load in row}

    def hidden(expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr in neighbours and (offset := linear(expr.index[-1]).constant):
            return replace(expr, index=(*expr.index[:-1], plus(expr.index[-1], -offset, times(UNIT, offset))))
        return map_children(expr, hidden)

    return replace(stmt, body=map_expressions(stmt.body, hidden))
