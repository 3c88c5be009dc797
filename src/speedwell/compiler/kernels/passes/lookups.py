"""Looks up a costly function of one integer that has few values, such as a byte of an image, in a table of them all.

Example: `tabulate_integers`, given a=np.arange(3000, dtype=np.uint8), w=2.2

    return (a / 255) ** w

Result:

    - t1 = [power(divide(float64(a[k]), 255.0), w) for k < a.shape[0]]
    + lookup = [power(divide(float64(uint8(k2)), 255.0), w) for k2 < 256]
    + t1 = [lookup[int64(a[k])] for k < a.shape[0]]
      return t1
"""

from dataclasses import replace
from functools import partial

from speedwell.compiler.analysis.effects import reads
from speedwell.compiler.analysis.intervals import Intervals
from speedwell.compiler.analysis.sizes import elements, estimate, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus
from speedwell.compiler.ir.nodes import (
    Assign,
    Axis,
    Block,
    Build,
    Dim,
    Expr,
    Fill,
    For,
    Load,
    Map,
    Program,
    Reduce,
    Stmt,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    expressions,
    map_blocks,
    map_children,
    map_operands,
    subexpressions,
    substitute,
    variables,
)
from speedwell.compiler.kernels.passes.across_trips import harmless
from speedwell.compiler.passes.dead_code import without_dead_code

_MOST_VALUES, _LEAST_USES, _MOST_NODES = 65_536, 8, 60
"""`_LEAST_USES` is for each entry."""


def is_costly(expr: Expr) -> bool:
    return isinstance(expr, Map) and PRIMITIVES[expr.op].cost >= 20 and not expr.op.startswith("vector.")


def tabulate_integers(program: Program) -> Program:
    if not any(map(is_costly, expressions(program.body))):
        return program
    body = _Lookups(program).block(program.body)
    return program if body == program.body else without_dead_code(replace(program, body=body))


class _Lookups:
    def __init__(self, program: Program) -> None:
        self.ranges, self.intervals, self.names = ranges_of(program), Intervals(program), Names(program)
        self.varying: set[Var] = set()
        self.tables: dict[tuple[Expr, Expr], Assign] = {}
        """For the statement in hand, by the function and its key."""

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            self.varying, self.tables = set(assigned([stmt])), {}
            stmt = self.statement(stmt, 1)
            result += [*self.tables.values(), map_blocks(stmt, self.block)]
        return tuple(result)

    def repeats(self, node: Stmt | Expr) -> int:
        if isinstance(node, Build | Reduce | Fill):
            self.varying.update(axis.var for axis in node.axes)
            return elements(node, self.ranges)
        return trips(node, self.ranges) if isinstance(node, For | While) else 1

    def statement(self, stmt: Stmt, uses: int) -> Stmt:
        uses *= self.repeats(stmt)
        stmt = map_operands(stmt, partial(self.expression, uses=uses))
        return map_blocks(stmt, lambda block: (self.statement(each, uses) for each in block))

    def expression(self, expr: Expr, uses: int) -> Expr:
        if isinstance(expr, Map) and any(map(is_costly, subexpressions(expr))) and (found := self.lookup(expr, uses)):
            return found
        return map_children(expr, partial(self.expression, uses=uses * self.repeats(expr)))

    def span(self, key: Expr) -> tuple[int, Expr] | None:
        """Its lowest value, and the number of its values."""
        if not key.scalar.is_integer or any(map(is_costly, subexpressions(key))):
            return None
        match self.ranges.definitions.get(key, key) if isinstance(key, Var) else key:
            case Map("remainder", (_, Dim(array) as length)) if array not in self.varying:
                return 0, make.apply("maximum", length, 1)
        low, high = self.intervals.of(key)
        return (low, make.const(high - low + 1)) if 0 < high - low < _MOST_VALUES else None

    def lookup(self, expr: Map, uses: int) -> Load | None:
        keys: list[Expr] = []
        entry, hole = self.names.fresh(INT, "k"), Var("key.0", of=INT)

        def of_key(part: Expr) -> Expr:
            """With the temporaries written out."""
            if not (variables(part) & self.varying or reads(part)):
                return part
            value = self.ranges.definitions.get(part) if isinstance(part, Var) else None
            if isinstance(part, Map) and not self.span(part):
                return map_children(part, of_key)
            if value and not reads(value) and not self.span(part) and next(budget, None):
                return of_key(value)
            keys.append(part)
            return hole if part.type == INT else Map("cast", (hole,), of=part.type)

        budget = iter(range(1, _MOST_NODES))
        function = of_key(expr)
        if len(set(keys)) != 1 or not (span := self.span(key := keys[0])):
            return None
        fails = any(isinstance(part, Map) and PRIMITIVES[part.op].fails for part in subexpressions(function))
        if fails or uses < _LEAST_USES * (size := estimate(span[1], self.ranges)) or size > _MOST_VALUES:
            return None
        if (function, key) not in self.tables:
            made = Build((Axis(entry, span[1]),), harmless(substitute(function, {hole: plus(entry, span[0])})))
            self.tables[function, key] = Assign(self.names.fresh(Array(expr.scalar, 1), "lookup"), made)
        return Load(self.tables[function, key].target, (minus(make.cast(key, INT), span[0]),))
