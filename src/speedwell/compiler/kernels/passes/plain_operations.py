"""Leaves only operations that Numba has by itself, for a kernel that gets no support code.

Example: `sums_in_turn`, given a=np.random.rand(20).astype(np.float32)

    return a.sum()

Result:

    - t1 = sum(a[k] for k < a.shape[0])
    + t1 = float32(sum(float64(a[k]) for k < a.shape[0]))
      return t1
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.decisions import inexact_operation
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import ITEM, Formula, Library, Support, X
from speedwell.compiler.ir.nodes import Alloc, Block, Call, Check, Const, Expr, Map, Pairwise, Program, Reduce, Stmt
from speedwell.compiler.ir.types import COMPLEX, FLOAT, INT, Scalar
from speedwell.compiler.ir.walk import map_blocks, map_children, map_expressions, map_operands
from speedwell.compiler.kernels.passes.pairwise_sums import is_tree

ANOTHER_ORDER = "sums in another order"
_NUMPYS_OWN = {
    "nan_minimum": "numpy_minimum", "nan_maximum": "numpy_maximum", "math.pow": "power", "unordered_add": "add",
    "running_minimum": "numpy_minimum", "running_maximum": "numpy_maximum",
}  # fmt: skip
_SORTS: dict[object, Formula] = {
    Support("stable_order"): Library("numpy", "argsort")(X, kind="mergesort"),
    Support("sorted_copy"): ITEM(X, Library("numpy", "argsort")(X, kind="mergesort")),
}
_WIDER = {"float32": FLOAT, "complex64": COMPLEX}
_LARGEST_INT = make.const(9e18, FLOAT)
"""So far below 2**63 that rounding cannot hide an overflow."""


def sums_in_turn(program: Program) -> Program:
    """A long sum of single precision would lose digits that NumPy's order keeps, and so is made in double."""
    ranges, reasons = ranges_of(program), set[str]()

    def in_turn(expr: Expr) -> Expr:
        expr = map_children(expr, in_turn)
        if not isinstance(expr, Reduce) or expr.op != "sum" or not expr.scalar.is_inexact:
            return expr
        if not (is_tree(expr, ranges) or expr.order == "any"):
            return expr
        reasons.add(ANOTHER_ORDER)
        terms = make.cast(expr.body, _WIDER.get(expr.scalar.name, expr.scalar))
        return make.cast(Reduce("sum", expr.axes, terms), expr.scalar)

    body = map_expressions(program.body, in_turn)
    return replace(program, body=body, rounding=program.rounding | reasons)


def plain_rounding(expr: Expr) -> str | None:
    """Why an operation of a staged program may round differently in a plain kernel."""
    if isinstance(expr, Reduce) and isinstance(expr.order, Pairwise):
        return ANOTHER_ORDER
    return "another version of power" if isinstance(expr, Map) and expr.op == "math.pow" else inexact_operation(expr)


def plain_operations(program: Program) -> Program:
    """What a helper would test as it computes becomes a check before the statement.

    Example: `plain_operations`, given a=np.random.rand(9), x=2.5

        return np.roll(a, -1) * int(x)

    Result:

          guard greater_equal(a.shape[0], 1)
        - t1 = checked_truncate(x, 9.223372036854776e+18)
        + check less(absolute(x), 9.223372036854776e+18)
        + t1 = int64(x)
          t2 = float64(t1)
          t3 = alloc(a.shape[0])
          for k in range(0, a.shape[0], 1) in any order:
        -     t3[k] = multiply(a[wrap(add(k, 1), a.shape[0])], t2)
        +     t3[k] = multiply(a[remainder(add(k, 1), a.shape[0])], t2)
          return t3
    """
    ranges, reasons = ranges_of(program), set[str]()

    def spelled(expr: Expr, checks: list[Stmt] | None) -> Expr:
        """There is no place for `checks` in an arm that may not run. What needs one there stays as it is."""
        if isinstance(expr, Map) and expr.op in ("select", "and", "or"):
            first, *arms = expr.args
            return replace(expr, args=(spelled(first, checks), *(spelled(arm, None) for arm in arms)))
        match expr := map_children(expr, lambda child: spelled(child, checks)):
            case Alloc():
                return replace(expr, large=False)
            case Call() if expr.callee in _SORTS:
                return replace(expr, formula=_SORTS[expr.callee])
            case Map("wrap", (index, extent)):
                return make.apply("remainder", index, ranges.normal(extent) if ranges.is_input(extent) else extent)
            case Map("math.pow", (base, Const(value=2))):
                reasons.add("powers are multiplied out")
                return make.apply("square", base)
            case Map(op) if op in _NUMPYS_OWN:
                return replace(expr, op=_NUMPYS_OWN[op])
            case Map("wrapping_add" | "wrapping_subtract" | "wrapping_multiply" as op, args):
                bits = (make.cast(arg, Scalar("uint64")) for arg in args)
                return make.cast(make.apply(op.removeprefix("wrapping_"), *bits), expr.scalar)
            case Map("checked_add" | "checked_subtract" | "checked_multiply" as op, args) if checks is not None:
                rough = make.apply(op := op.removeprefix("checked_"), *(make.cast(arg, FLOAT) for arg in args))
                checks.append(_within(rough, _LARGEST_INT, "an integer needs more than 64 bits"))
                return make.apply(op, *args)
            case Map("checked_truncate", (value, limit)) if checks is not None:
                checks.append(_within(value, limit, "a float does not fit an integer"))
                return make.cast(value, INT)
            case Map("exact_float", (value,)) if checks is not None:
                value = make.cast(value, FLOAT)
                checks.append(_within(value, make.const(2.0**53, FLOAT), "an integer is too large for a float"))
                return value
        return expr

    def block(statements: Block) -> Iterator[Stmt]:
        for stmt in statements:
            checks: list[Stmt] = []
            stmt = map_blocks(map_operands(stmt, partial(spelled, checks=checks)), block)
            yield from (*checks, stmt)

    body = tuple(block(program.body))
    return replace(program, body=body, rounding=program.rounding | reasons)


def _within(value: Expr, limit: Expr, reason: str) -> Check:
    return Check(make.below(make.apply("absolute", value), limit), reason)
