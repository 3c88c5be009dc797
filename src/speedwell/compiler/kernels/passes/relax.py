"""Trades the last bit for speed: small powers become products, and `sum`, exp, log and tanh vectorise.

A value that can reach a decision is left as it is. So is a sum that goes into a subtraction: what that leaves of
constant data is zero or not by the order of the additions, and code outside the region may well test which.

Example: `relax`, given a=np.random.rand(9)

    return a**3

Result:

      t1 = alloc(a.shape[0])
      for k in range(0, a.shape[0], 1) in any order:
    -     t1[k] = power(a[k], 3.0)
    +     t1[k] = multiply(square(a[k]), a[k])
      return t1
"""

from dataclasses import replace

from speedwell.compiler.analysis.decisions import Flow
from speedwell.compiler.analysis.sizes import ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Const, Expr, For, Map, Program, Stmt, While
from speedwell.compiler.ir.origins import Place
from speedwell.compiler.ir.primitives import BRANCH_FREE
from speedwell.compiler.ir.types import FLOAT
from speedwell.compiler.ir.walk import map_blocks, map_children, map_operands, statements
from speedwell.compiler.kernels.passes.distance_tests import screen_comparisons


def relax(program: Program) -> Program:
    ranges, reasons, reordered = ranges_of(program), set[str](), set[Place]()
    program, screened = screen_comparisons(program)
    flow = Flow(program)
    deciding = flow.deciding(screened)
    cancelling = flow.cancelling(flow.sources)
    free_sums = {var for var in program.sum_steps if var not in deciding and var not in cancelling}

    def expression(expr: Expr, loop: For | None) -> Expr:
        """`loop` is the one around it, if that is an innermost loop of many trips."""
        if expr in screened:
            return expr
        decides = expr in deciding
        expr = map_children(expr, lambda child: expression(child, loop))
        if decides or not isinstance(expr, Map) or not expr.scalar.is_float:
            return expr
        if expr.op in ("power", "math.pow") and isinstance(expr.args[1], Const):
            if product := _as_product(expr.args[0], expr.args[1].value):
                reasons.add("powers are multiplied out")
                return product
        if loop and loop.any_order and (vector := f"vector.{expr.op.removeprefix('math.')}") in BRANCH_FREE:
            return make.cast(make.apply(vector, make.cast(expr.args[0], FLOAT)), expr.scalar)
        return expr

    def relaxed(stmt: Stmt, loop: For | None) -> Stmt:
        stmt = map_operands(stmt, lambda expr: expression(expr, loop))
        match stmt:
            case Assign(target, Map("add", terms)) if loop and target in free_sums:
                reordered.update(filter(None, [program.origins.places.get(target.number)]))
                return Assign(target, make.apply("unordered_add", *terms))
        inner = loop
        if isinstance(stmt, For | While):
            innermost = not any(isinstance(each, For | While) for each in statements(stmt.body))
            inner = stmt if innermost and isinstance(stmt, For) and trips(stmt, ranges) >= 8 else None
        return map_blocks(stmt, lambda body: (relaxed(each, inner) for each in body))

    body = tuple(relaxed(stmt, None) for stmt in program.body)
    return replace(program, body=body, rounding=program.rounding | reasons, reordered=frozenset(reordered))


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
