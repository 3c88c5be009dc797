"""Spells out the product of a vector and a matrix that is made only for it, so that the matrix can be fused away.

BLAS would have to be given the whole matrix, and can do no better than read it once. A few columns count as a vector.

Example: `spell_out_products`, given a=np.random.rand(200, 200), x=np.random.rand(200)

    return (a * a) @ x

Result:

    + guard equal(a.shape[1], x.shape[0])
      t1 = [multiply(a[i, j], a[i, j]) for i < a.shape[0], j < a.shape[1]]
    - t2 = library expect_array(np.matmul(t1, x), np.float64, 1)
    - check equal(t2.shape[0], a.shape[0])
    + t2 = [sum(multiply(t1[t3, t4], x[t4]) for t4 < a.shape[1]) for t3 < a.shape[0]]
    + check equal(a.shape[0], a.shape[0])
      return t2
"""

from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.decisions import Flow
from speedwell.compiler.analysis.sizes import ranges_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Applied, Library, Support, X, Y
from speedwell.compiler.ir.nodes import (
    Assign,
    Axis,
    Block,
    Build,
    Call,
    Dim,
    Expr,
    Fill,
    Load,
    Program,
    Reduce,
    Stmt,
    Var,
)
from speedwell.compiler.ir.types import FLOAT, INT, Array
from speedwell.compiler.ir.walk import Names, assigned, expressions, map_blocks, statements
from speedwell.compiler.kernels.passes.registers import TINY_EXTENT
from speedwell.compiler.passes.simplify import simplify

_MATMUL = Library("numpy", "matmul")(X, Y)


def spell_out_products(program: Program) -> Program:
    products = [factors for stmt in statements(program.body) if (factors := _factors(stmt))]
    if not products:
        return program
    ranges, names, deciding = ranges_of(program), Names(program), Flow(program).deciding({})
    counts, nodes = Counter(assigned(program.body)), [*expressions(program.body), *statements(program.body)]
    wanted_whole = Counter(node for node in nodes if isinstance(node, Var))
    wanted_whole -= Counter(node.array for node in nodes if isinstance(node, Load | Dim | Fill))
    wanted_whole -= Counter(factor for factors in products for factor in factors)
    shapes = {
        stmt.target: [axis.extent for axis in stmt.value.axes]
        for stmt in statements(program.body)
        if isinstance(stmt, Assign) and isinstance(stmt.value, Build) and counts[stmt.target] == 1
    }

    def shape_of(array: Var) -> list[Expr]:
        assert isinstance(array.type, Array)
        return [ranges.normal(size) for size in shapes.get(array) or (Dim(array, k) for k in range(array.type.rank))]

    def as_sums(left: Var, right: Var, made_here: set[Var]) -> Build | None:
        (*rows, inner), (same, *columns) = shape_of(left), shape_of(right)
        matrix, few = (left, columns) if rows else (right, [])
        if len(shape_of(matrix)) != 2 or len(columns) > 1 or matrix not in made_here or wanted_whole[matrix]:
            return None
        if not all(1 <= (ranges.sample(count) or 0) <= TINY_EXTENT for count in few):
            return None
        sizes = [make.equal(inner, same), *(make.equal(count, ranges.sample(count)) for count in few)]
        if not ranges.holds(make.every(sizes), guarding=True):
            return None
        down, across = ([Axis(names.fresh(INT), ranges.normal(size)) for size in each] for each in (rows, columns))
        k = names.fresh(INT)
        pair = Load(left, (*(axis.var for axis in down), k)), Load(right, (k, *(axis.var for axis in across)))
        term = make.apply("multiply", *(make.cast(each, FLOAT) for each in pair))
        return Build((*down, *across), make.cast(Reduce("sum", (Axis(k, inner),), term), left.scalar))

    def spelled(block: Block) -> Block:
        made_here = {stmt.target for stmt in block if isinstance(stmt, Assign)} & set(shapes)
        result = []
        for stmt in block:
            if (factors := _factors(stmt)) and isinstance(stmt, Assign) and stmt.target not in deciding:
                stmt = Assign(stmt.target, as_sums(*factors, made_here) or stmt.value)
            result.append(map_blocks(stmt, spelled))
        return tuple(result)

    if (body := spelled(program.body)) == program.body:
        return program
    rounding = program.rounding | {"BLAS adds up in its own way"}
    return simplify(replace(program, body=body, guards=ranges.guards, rounding=rounding))


def _factors(stmt: Stmt) -> tuple[Var, Var] | None:
    """Of a product of floats that is left to BLAS."""
    match stmt:
        case Assign(_, Call(Applied(Support("expect_array"), (inner, *_)), (Var() as left, Var() as right))):
            if inner == _MATMUL and left.scalar == right.scalar and left.scalar.is_float:
                return left, right
    return None
