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
from functools import partial
from itertools import product
from math import prod

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.analysis.loops import accesses
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import cost, elements, ranges_of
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
    Map,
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
    children,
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
_DWARFS_SET_UP = 50_000
"""Beside a loop with so much work, short ones are mere set-up."""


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

        a[:2] *= 3

    Result:

          guard greater_equal(a.shape[0], 2)
        - for k in range(0, 2, 1) in any order:
        -     a[k] = multiply(a[k], 3.0)
        + k2 = 0
        + a[k2] = multiply(a[k2], 3.0)
        + k3 = 1
        + a[k3] = multiply(a[k3], 3.0)
          return
    """
    names, tiny, ranges = Names(program), set(_tiny_arrays(program)), ranges_of(program)
    has_long_loop = any(_is_long(stmt) for stmt in statements(program.body))

    def pays(loop: For, is_hot: bool) -> bool:
        """Set-up, fills and copies stay as they are, unless an array could then do without memory."""
        match loop.body:
            case (Store(_, _, Const() | Load()),):
                is_hot = False
            case (Store(_, _, Map("pick")),):
                is_hot = True
        return is_hot or not _positions(loop) or not tiny.isdisjoint(accesses(loop.body))

    def unrolled(block: Block, is_hot: bool) -> Block:
        result: list[Stmt] = []
        is_hot = is_hot and not any(_is_long(stmt) and cost(stmt, ranges) > _DWARFS_SET_UP for stmt in block)
        for stmt in block:
            inside = (
                Counter(e for e in expressions([stmt]) if isinstance(e, Var)) if isinstance(stmt, For) else Counter()
            )
            shared = {var for var in assigned([stmt]) if counts[var] > 1 or inside[var] != mentions[var]}
            stmt = map_blocks(stmt, partial(unrolled, is_hot=is_hot or _is_long(stmt)))
            if not isinstance(stmt, For) or (positions := _positions(stmt)) is None or not pays(stmt, is_hot):
                result.append(stmt)
                continue
            for position in positions:
                own = {var: names.like(var) for var in assigned([stmt]) if var not in shared}
                result += rename((Assign(stmt.var, make.const(position)), *stmt.body), own)
        return tuple(result)

    mentions = Counter[Expr](expr for expr in expressions(program.body) if isinstance(expr, Var))
    counts = Counter(assigned(program.body))
    return replace(program, body=unrolled(program.body, not has_long_loop))


def _is_long(stmt: Stmt) -> bool:
    if isinstance(stmt, For) and isinstance(stmt.start, Const) and isinstance(stmt.stop, Const):
        return len(range(stmt.start.value, stmt.stop.value, stmt.step)) > _UNROLLED_TRIPS
    return isinstance(stmt, For | While)


def _tiny_arrays(program: Program) -> dict[Var, Assign]:
    """The allocation of each that is only indexed or returned."""
    counts, touched, found = Counter(assigned(program.body)), accesses(program.body), {}
    mentions = Counter(expr for expr in expressions(program.body[:-1]) if isinstance(expr, Var))
    for stmt in statements(program.body):
        if isinstance(stmt, Assign) and isinstance(stmt.value, Alloc) and isinstance(stmt.target.type, Array):
            array, shape = stmt.target, _fixed_shape(stmt.value)
            if len(shape) == len(stmt.value.shape) and 0 < prod(shape) <= _ELEMENT_LIMIT and counts[array] == 1:
                if len(list(filter(None, touched[array]))) == mentions[array]:
                    found[array] = stmt
    return found


def _fixed_shape(alloc: Expr) -> list[int]:
    return [extent.value for extent in children(alloc) if isinstance(extent, Const)]


def _positions(loop: For) -> range | None:
    if not isinstance(loop.start, Const) or not isinstance(loop.stop, Const) or breaks_out(loop.body):
        return None
    positions = range(loop.start.value, loop.stop.value, loop.step)
    if len(positions) > _UNROLLED_TRIPS or any(isinstance(stmt, For | While) for stmt in statements(loop.body)):
        return None
    return positions if len(positions) * sum(1 for _ in expressions(loop.body)) <= _UNROLLED_NODES else None


def keep_in_registers(program: Program) -> Program:
    names, touched, allocations = Names(program), accesses(program.body), _tiny_arrays(program)
    *body, last = program.body
    assert isinstance(last, Return)
    cells: dict[Var, dict[tuple[Expr, ...], Var]] = {}
    for array, stmt in allocations.items():
        places = [tuple(Const(k, of=INT) for k in index) for index in product(*map(range, _fixed_shape(stmt.value)))]
        if all(index in places for index in touched[array]):
            stem = array.stem and array.stem + "_"
            cells[array] = {
                p: names.fresh(array.scalar, stem and stem + "".join(str(k.value) for k in p)) for p in places
            }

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
    # A nameless value takes the name of its element, since `simplify` will drop the copy.
    stores = (stmt for stmt in statements(body) if isinstance(stmt, Store) and stmt.array in cells)
    named = {
        value: Var(cells[store.array][store.index].stem + value.name, of=value.type)
        for store in stores
        if isinstance(value := store.value, Var) and not value.stem
    }
    return replace(program, body=rename((*rewritten(tuple(body)), *ending, map_operands(last, read)), named))
