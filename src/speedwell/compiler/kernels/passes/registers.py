"""Unrolls short loops of known length, and replaces each tiny array by one variable per element.

Example: `keep_in_registers`, given x=1.5, y=2.5

    d = np.zeros(2)
    d[0] = x
    d[1] = y
    return d[0] * d[1]

Result:

    - d = alloc(2)
    - d[0] = 0.0
    - d[1] = 0.0
    - d[0] = x
    - d[1] = y
    - t1 = d[0]
    - t2 = d[1]
    + d_0 = 0.0
    + d_1 = 0.0
    + d_0 = x
    + d_1 = y
    + t1 = d_0
    + t2 = d_1
      t3 = multiply(t1, t2)
      return t3
"""

from collections import Counter
from dataclasses import replace
from itertools import product
from math import prod

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.analysis.loops import accesses
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import elements
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Build,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    Load,
    Program,
    Reduce,
    Return,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    expressions,
    map_blocks,
    map_children,
    map_operands,
    rename,
    statements,
    subexpressions,
)  # fmt: skip

TINY_EXTENT = 4
_UNROLLED_TRIPS, _UNROLLED_NODES, _ELEMENT_LIMIT = 9, 600, 36


def fix_tiny_extents(program: Program) -> Program:
    """Guards that the inputs' tiny extents stay what they are, which makes constants of them.

    Example: `fix_tiny_extents`, given a=np.random.rand(9, 2)

        for i in range(len(a)):
            a[i] = 0

    Result:

        + guard equal(a.shape[1], 2)
          i = False
          i2 = 0
    """
    ranges = Ranges(program.samples, program.guards)
    looped = [
        stmt for loop in statements(program.body) if isinstance(loop, For | While) for stmt in statements(loop.body)
    ]
    nodes = [*statements(program.body), *expressions(program.body)]
    for node in (node for node in nodes if isinstance(node, Build | Reduce | Fill)):
        # What runs once and is all tiny is not worth a second version of the kernel.
        repeated = any(node is stmt or any(node is part for part in subexpressions(stmt)) for stmt in looped)
        extents = [axis.extent for axis in node.axes] if repeated or elements(node, ranges) > 1000 else []
        for extent in extents:
            size = ranges.normal(extent)
            if isinstance(size, Dim | Var) and ranges.is_input(size) and 2 <= ranges.sample(size) <= TINY_EXTENT:
                ranges.assume(make.equal(size, ranges.sample(size)))
    return replace(program, guards=ranges.guards)


def unroll(program: Program) -> Program:
    """Writes out the trips of each short loop of known length.

    Example: `unroll`, given a=np.random.rand(9)

        a[:2] = 0

    Result:

          guard greater_equal(a.shape[0], 2)
        - for k in range(0, 2, 1) in any order:
        -     a[k] = 0.0
        + k2 = 0
        + a[k2] = 0.0
        + k3 = 1
        + a[k3] = 0.0
          return
    """
    names = Names(program)

    def unrolled(block: Block, counts: Counter[Var], mentions: Counter[Expr]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            inside = (
                Counter(e for e in expressions([stmt]) if isinstance(e, Var)) if isinstance(stmt, For) else Counter()
            )
            shared = {var for var in assigned([stmt]) if counts[var] > 1 or inside[var] != mentions[var]}
            stmt = map_blocks(stmt, lambda inner: unrolled(inner, counts, mentions))
            if not isinstance(stmt, For) or (positions := _positions(stmt)) is None:
                result.append(stmt)
                continue
            for position in positions:
                own = {var: names.like(var) for var in assigned([stmt]) if var not in shared}
                result += rename((Assign(stmt.var, make.const(position)), *stmt.body), own)
        return tuple(result)

    mentions = Counter[Expr](expr for expr in expressions(program.body) if isinstance(expr, Var))
    return replace(program, body=unrolled(program.body, Counter(assigned(program.body)), mentions))


def _positions(loop: For) -> range | None:
    if not isinstance(loop.start, Const) or not isinstance(loop.stop, Const) or breaks_out(loop.body):
        return None
    positions = range(loop.start.value, loop.stop.value, loop.step)
    if len(positions) > _UNROLLED_TRIPS or any(isinstance(stmt, For | While) for stmt in statements(loop.body)):
        return None
    return positions if len(positions) * sum(1 for _ in expressions(loop.body)) <= _UNROLLED_NODES else None


def keep_in_registers(program: Program) -> Program:
    names, counts, touched = Names(program), Counter(assigned(program.body)), accesses(program.body)
    *body, last = program.body
    assert isinstance(last, Return)
    mentions = Counter(expr for expr in expressions(body) if isinstance(expr, Var))
    cells: dict[Var, dict[tuple[Expr, ...], Var]] = {}
    allocations: dict[Var, Stmt] = {}
    for stmt in statements(body):
        if isinstance(stmt, Assign) and isinstance(stmt.value, Alloc) and isinstance(stmt.target.type, Array):
            array, shape = stmt.target, [extent.value for extent in stmt.value.shape if isinstance(extent, Const)]
            if counts[array] > 1 or len(shape) < len(stmt.value.shape) or not 0 < prod(shape) <= _ELEMENT_LIMIT:
                continue
            places = [tuple(Const(k, of=INT) for k in index) for index in product(*map(range, shape))]
            if len(touched[array]) == mentions[array] and all(index in places for index in touched[array]):
                stem = array.stem and array.stem + "_"
                cells[array] = {
                    p: names.fresh(array.scalar, stem and stem + "".join(str(k.value) for k in p)) for p in places
                }
                allocations[array] = stmt

    def read(expr: Expr) -> Expr:
        return (
            cells[expr.array][expr.index]
            if isinstance(expr, Load) and expr.array in cells
            else map_children(expr, read)
        )

    def rewritten(block: Block) -> Block:
        result: list[Stmt] = []
        for position, stmt in enumerate(block):
            if isinstance(stmt, Assign) and stmt.target in cells:
                stored = {s.index for s in block[position:] if isinstance(s, Store) and s.array == stmt.target}
                result += [
                    Assign(v, make.const(0, v.scalar)) for at, v in cells[stmt.target].items() if at not in stored
                ]
            elif isinstance(stmt, Store) and stmt.array in cells:
                result.append(Assign(cells[stmt.array][stmt.index], read(stmt.value)))
            else:
                result.append(map_blocks(map_operands(stmt, read), rewritten))
        return tuple(result)

    ending: list[Stmt] = []
    for array in (value for value in last.values if isinstance(value, Var) and value in cells):
        ending += [allocations[array], *(Store(array, index, var) for index, var in cells[array].items())]
    return replace(program, body=(*rewritten(tuple(body)), *ending, map_operands(last, read)))
