"""The part of `relax` that settles a comparison of distances with products, unless it is close.

The C library's `pow` differs from a product once in a thousand times, and is several times slower. Adding what is never
negative and taking its root keep that difference within a few units of the last place.
So `pow(x, 2) < r` becomes `x * x < r` where that is far from a tie, and is otherwise left as it was.

Example: `screen_comparisons`, given x=0.3, r=1.0

    return x**2 < r

Result:

      check isfinite(math.pow(x, 2.0))
    - t1 = math.pow(x, 2.0)
    - t2 = less(t1, r)
    + t2 = select(bitwise_and(less(add(multiply(absolute(square(x)), 1e-13), 1e-150), absolute(subtract(square(x),
    +             r))), less(absolute(subtract(square(x), r)), inf)), less(square(x), r), less(math.pow(x, 2.0),
    +             r))
      return t2
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.decisions import tests_sign
from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Const, Expr, Map, Program, Var
from speedwell.compiler.ir.primitives import COMPARISONS
from speedwell.compiler.ir.types import BOOL, FLOAT
from speedwell.compiler.ir.walk import (
    assigned,
    expressions,
    map_children,
    map_expressions,
    statements,
    subexpressions,
    variables,
)
from speedwell.compiler.passes.dead_code import without_dead_code

_MOST_NODES = 40


def screen_comparisons(program: Program) -> tuple[Program, dict[Expr, list[Expr]]]:
    """Also gives the truth values that it made, each with the floats that it still needs to the last bit."""
    counts = Counter(assigned(program.body))
    steady = {
        stmt.target: stmt.value
        for stmt in statements(program.body)
        if isinstance(stmt, Assign) and stmt.target.type == FLOAT and not reads(stmt)
        if all(counts[var] <= 1 for var in (stmt.target, *variables(stmt)))
    }

    def distance(expr: Expr, bases: list[Expr], depth: int = 0) -> Expr | None:
        """With its temporaries written out, if it is of that form."""
        match steady.get(expr, expr) if isinstance(expr, Var) else expr:
            case Map("math.pow", (base, Const(value=2))) as power:
                bases.append(base)
                return power
            case Const(value) as constant if 0 <= value < 1e50:
                return constant
            case (Map("add" | "sqrt") | Map("math.pow", (_, Const(value=0.5)))) as part if depth < 8:
                args = tuple(filter(None, (distance(arg, bases, depth + 1) for arg in part.args)))
                return Map(part.op, args, of=FLOAT) if len(args) == len(part.args) else None
        return None

    found: dict[Expr, Expr] = {}
    needs: dict[Expr, list[Expr]] = {}
    for test in expressions(program.body):
        if isinstance(test, Map) and test.op in COMPARISONS and test.args[0].type == FLOAT:
            sides, needed = [], list[Expr]()
            for side in test.args:
                written_out = distance(side, bases := list[Expr]())
                sides.append(written_out or side)
                needed += bases if written_out else [side]
            exact = Map(test.op, tuple(sides), of=test.of)
            quick = Map(test.op, tuple(_with_products(side, needed) for side in sides), of=test.of)
            inside = subexpressions(exact)[1:]
            is_simple = len(inside) <= _MOST_NODES and all(part.type != BOOL for part in inside)
            if quick != exact and is_simple and not tests_sign(exact):
                found[test] = make.select(_is_clear(quick), quick, exact)
                needs |= {part: needed for part in subexpressions(found[test]) if part.type == BOOL}

    def replaced(expr: Expr) -> Expr:
        return found.get(expr) or map_children(expr, replaced)

    if found:
        program = without_dead_code(replace(program, body=map_expressions(program.body, replaced)))
    return program, needs


def _with_products(expr: Expr, needed: list[Expr]) -> Expr:
    match expr:
        case _ if expr in needed:
            return expr
        case Map("math.pow", (base, Const(value=2))):
            return make.apply("square", base)
        case Map("math.pow", (base, Const(value=0.5))):
            return make.apply("sqrt", _with_products(base, needed))
    return map_children(expr, lambda child: _with_products(child, needed))


def _is_clear(test: Map) -> Expr:
    """The absolute part covers underflow. Nothing is clear about an infinity or a NaN."""
    left, right = test.args
    margin = make.apply("multiply", make.apply("absolute", left), make.const(1e-13, FLOAT))
    gap = make.apply("absolute", make.apply("subtract", left, right))
    finite = make.below(gap, make.const(float("inf"), FLOAT))
    return make.apply("bitwise_and", make.below(make.apply("add", margin, make.const(1e-150, FLOAT)), gap), finite)
