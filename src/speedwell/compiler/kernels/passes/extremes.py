"""Hands an `argmin` or an `argmax` of floats to a search that vectorises, as then does the work on its operands.

Example: `find_extremes`, given a=np.random.rand(3000)

    return np.abs(a - 0.5).argmin()

Result:

      guard greater_equal(a.shape[0], 1)
    - t1 = argmin(absolute(subtract(a[k], 0.5)) for k < a.shape[0])
    + candidates = [absolute(subtract(a[k], 0.5)) for k < a.shape[0]]
    + place = pure lowest_position(candidates)
    + t1 = place
      return t1
"""

from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.bounds import Bounds
from speedwell.compiler.analysis.sizes import elements, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Block, Build, Expr, Fill, For, Load, Program, Reduce, Stmt, Var, While
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    expressions,
    map_blocks,
    map_children,
    map_operands,
    subexpressions,
    variables,
)
from speedwell.compiler.kernels.passes.abreast import as_loops, is_lazy
from speedwell.compiler.kernels.passes.roots import under_root

_SHORTEST, _LONGEST_COPY, _LEAST_ELEMENTS = 12, 50_000, 2000


def find_extremes(program: Program) -> Program:
    if not any(isinstance(expr, Reduce) and expr.op.startswith("arg") for expr in expressions(program.body)):
        return program
    bounds, names = Bounds(program), Names(program)
    ranges = bounds.ranges

    def lying_in(fold: Reduce) -> Var | None:
        """The array that is searched, if that is there already."""
        match fold.body:
            case Load(Var(of=Array(rank=1, contiguous=True)) as array, index) if index == (fold.axes[0].var,):
                return array if ranges.normal(bounds.shape(array)[0]) == ranges.normal(fold.axes[0].extent) else None
        return None

    def suits(fold: Expr, repeats: int) -> bool:
        if not (isinstance(fold, Reduce) and fold.op.startswith("arg") and fold.body.scalar.is_float):
            return False
        length, is_plain = elements(fold, ranges), not any(isinstance(e, Reduce) for e in subexpressions(fold.body))
        if fold.axes[1:] or not is_plain or length < _SHORTEST or length * repeats < _LEAST_ELEMENTS:
            return False
        return length <= _LONGEST_COPY or lying_in(fold) is not None

    def rewritten(block: Block, repeats: int) -> Block:
        result: list[Stmt] = []

        def searched(expr: Expr) -> Expr:
            if not (isinstance(expr, Reduce) and suits(expr, repeats)):
                return expr if is_lazy(expr) else map_children(expr, searched)
            search = "lowest_position" if expr.op == "argmin" else "highest_position"
            if expr.op == "argmin" and (square := under_root(expr.body)):
                search, expr = "lowest_root_position", replace(expr, body=square)
            if not (values := lying_in(expr)):
                values = names.fresh(Array(expr.body.scalar, 1), "candidates")
                result.append(Assign(values, Build(expr.axes, expr.body)))
            result.append(Assign(place := names.fresh(INT, "place"), make.call(search, values, fails=False, of=INT)))
            return place

        for stmt in block:
            if isinstance(stmt, Assign) and isinstance(build := stmt.value, Build):
                is_worth_it = stmt.target not in variables(build) and suits(
                    build.body, repeats * elements(build, ranges)
                )
                result += rewritten(as_loops(stmt.target, build, 0), repeats) if is_worth_it else [stmt]
            elif isinstance(stmt, Fill):
                result.append(stmt)
            else:
                times = repeats * (trips(stmt, ranges) if isinstance(stmt, For | While) else 1)
                stmt = map_operands(stmt, searched)
                result.append(map_blocks(stmt, partial(rewritten, repeats=times)))
        return tuple(result)

    return replace(program, body=rewritten(program.body, 1))
