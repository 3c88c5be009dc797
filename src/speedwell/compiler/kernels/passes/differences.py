"""Computes once the differences of the same elements that a stencil brackets in two ways, as mixed derivatives do.

The last bits change, so a value that can reach a decision is left as it is. Equal elements still give exactly zero.

Example: `share_differences`, given a=np.random.rand(9, 9)

    return np.diff(np.diff(a, axis=0), axis=1) * np.diff(np.diff(a, axis=1), axis=0)

Result:

      guard greater_equal(a.shape[0], 1)
      guard greater_equal(a.shape[1], 1)
    - t1 = [multiply(subtract(subtract(a[add(i, 1), add(j, 1)], a[i, add(j, 1)]), subtract(a[add(i, 1), j], a[i,
    -             j])), subtract(subtract(a[add(i, 1), add(j, 1)], a[add(i, 1), j]), subtract(a[i, add(j, 1)],
    -             a[i, j]))) for i < subtract(a.shape[0], 1), j < subtract(a.shape[1], 1)]
    + t1 = [multiply(subtract(subtract(a[add(i, 1), add(j, 1)], a[i, add(j, 1)]), subtract(a[add(i, 1), j], a[i,
    +             j])), subtract(subtract(a[add(i, 1), add(j, 1)], a[i, add(j, 1)]), subtract(a[add(i, 1), j],
    +             a[i, j]))) for i < subtract(a.shape[0], 1), j < subtract(a.shape[1], 1)]
      return t1
"""

from dataclasses import replace

from speedwell.compiler.analysis.decisions import Flow
from speedwell.compiler.ir.nodes import Assign, Build, Expr, Fill, Load, Map, Program
from speedwell.compiler.ir.walk import map_children, map_expressions, statements, subexpressions


def share_differences(program: Program) -> Program:
    firsts: dict[Expr, Expr] = {}
    for stmt in statements(program.body):
        if isinstance(stmt, Fill) or (isinstance(stmt, Assign) and isinstance(stmt.value, Build)):
            seen: dict[frozenset[tuple[Expr, int]], Expr] = {}
            for expr in dict.fromkeys(subexpressions(stmt.value)):
                if (signs := _signs(expr)) and (first := seen.setdefault(frozenset(signs.items()), expr)) != expr:
                    firsts[expr] = first
    if not firsts or not (free := firsts.keys() - Flow(program).deciding({})):
        return program

    def shared(expr: Expr) -> Expr:
        return firsts[expr] if expr in free else map_children(expr, shared)

    body = map_expressions(program.body, shared)
    return replace(program, body=body, rounding=program.rounding | {"sums in another order"})


def _signs(expr: Expr) -> dict[Expr, int] | None:
    """Of each element in a sum of differences between elements, none of which comes twice."""
    match expr:
        case Map("subtract", (Load() as left, Load() as right)) if expr.scalar.is_float and left != right:
            return {left: 1, right: -1}
        case Map("add" | "subtract" as op, (left, right)) if (one := _signs(left)) and (other := _signs(right)):
            if not one.keys() & other.keys():
                return one | {element: sign if op == "add" else -sign for element, sign in other.items()}
    return None
