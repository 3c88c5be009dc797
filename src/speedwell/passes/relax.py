"""Trades the last bit for speed: small powers become products, and exp, log and tanh forms that vectorise.

x ** 3    ->    x ** 2 * x
"""

from dataclasses import replace

from speedwell.analysis.sizes import ranges_of, trips
from speedwell.ir import make
from speedwell.ir.nodes import Block, Const, Expr, For, Map, Program, While
from speedwell.ir.primitives import PRIMITIVES
from speedwell.ir.types import FLOAT
from speedwell.ir.walk import map_blocks, map_children, map_operands, statements


def relax(program: Program) -> Program:
    ranges, reasons = ranges_of(program), set[str]()

    def expression(expr: Expr, vectorised: bool) -> Expr:
        expr = map_children(expr, lambda child: expression(child, vectorised))
        if not isinstance(expr, Map) or not expr.scalar.is_float:
            return expr
        if expr.op in ("power", "math.pow") and isinstance(expr.args[1], Const):
            if product := _as_product(expr.args[0], expr.args[1].value):
                reasons.add("powers are multiplied out")
                return product
        if vectorised and (vector := f"vector.{expr.op.removeprefix('math.')}") in PRIMITIVES:
            return make.cast(make.apply(vector, make.cast(expr.args[0], FLOAT)), expr.scalar)
        return expr

    def relaxed(block: Block, vectorised: bool) -> Block:
        result = []
        for stmt in block:
            inner = vectorised
            if isinstance(stmt, For | While):
                innermost = not any(isinstance(each, For | While) for each in statements(stmt.body))
                inner = innermost and isinstance(stmt, For) and stmt.any_order and trips(stmt, ranges) >= 8
            stmt = map_operands(stmt, lambda expr: expression(expr, vectorised))
            result.append(map_blocks(stmt, lambda body: relaxed(body, inner)))  # noqa: B023
        return tuple(result)

    body = relaxed(program.body, False)
    return replace(program, body=body, rounding=program.rounding | reasons)


def _as_product(base: Expr, exponent: float) -> Expr | None:
    """Only for exponents so small that the error stays within a few units of the last place."""
    if not 0 < abs(exponent) <= 12 or exponent * 2 != int(exponent * 2):
        return None
    if exponent < 0:
        inverse = _as_product(base, -exponent)
        return inverse and make.apply("divide", make.const(1, base.scalar), inverse)
    if exponent != int(exponent):
        # pow(-inf, 0.5) is inf and pow(-0.0, 0.5) is 0.0, where sqrt gives NaN and -0.0.
        infinite = make.equal(base, make.const(float("-inf"), base.scalar))
        size = make.apply("absolute", base)
        root = make.apply("sqrt", make.select(infinite, size, make.apply("add", base, make.const(0, base.scalar))))
        whole = _as_product(size, exponent - 0.5)
        return make.apply("multiply", whole, root) if whole else root
    if exponent == 1:
        return base
    half = _as_product(base, exponent // 2)
    assert half
    return make.apply("multiply", make.apply("square", half), base) if exponent % 2 else make.apply("square", half)
