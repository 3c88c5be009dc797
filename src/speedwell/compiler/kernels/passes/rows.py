"""Moves a short loop over whole planes inside the loop over their rows, so that each row is used up while in the cache.

The planes may be the directions of a lattice, the channels of an image or a few time steps. `merge` can then join the
loop to its neighbours, and threads have many rows to share.

Example: `rows_outermost`, given a=np.random.rand(3, 200, 200), total=np.random.rand(200, 200)

    for plane in a:
        total += plane

Result:

      guard equal(a.shape[1], total.shape[0])
      guard equal(a.shape[2], total.shape[1])
    - for t1 in range(0, a.shape[0], 1):
    -     for i in range(0, a.shape[1], 1) in any order:
    + for i in range(0, a.shape[1], 1) in any order:
    +     for t1 in range(0, a.shape[0], 1):
              for j in range(0, a.shape[2], 1) in any order:
                  total[i, j] = add(total[i, j], a[t1, i, j])
"""

from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases, is_memory, may_fail
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.loops import accesses, is_independent
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import LARGE_ARRAY, ranges_of, trips
from speedwell.compiler.ir.nodes import Assign, Block, Call, For, Program, Stmt, Var
from speedwell.compiler.ir.walk import assigned, expressions, map_blocks, rename, statements, variables

_MOST_PLANES = 27


def rows_outermost(program: Program) -> Program:
    ranges = ranges_of(program)
    if not any(_nests_in(stmt, ranges) for stmt in statements(program.body)):
        return program
    aliases, liveness = Aliases(program.body), Liveness(program.body)
    # The definitions would be in terms of counters that are renamed here.
    guarded = Ranges(program.samples, program.guards)

    def turned(planes: Stmt) -> For | None:
        if not (nests := _nests_in(planes, ranges)) or not isinstance(planes, For):
            return None
        rows, inside = nests[0], set(assigned([planes]))
        body = [rename(s.body, {s.var: rows.var}) if isinstance(s, For) else (s,) for s in planes.body]
        result = replace(rows, body=(replace(planes, body=sum(body, ())),))
        carried = liveness.between_trips(planes) & inside or any(
            set(assigned(nest.body)) & liveness.between_trips(nest) for nest in nests
        )
        if carried or variables(rows) & inside or any(map(may_fail, statements([planes]))):
            return None
        return result if is_independent(result, aliases, Liveness((result,)), guarded) else None

    def rewritten(block: Block) -> Block:
        options = [turned(stmt) for stmt in block]
        gaining = [stmt for stmt, new in zip(block, options, strict=True) if new and _revisits(stmt)]
        by_rows = set(accesses(gaining))
        return tuple(
            new if new and by_rows & set(accesses([stmt])) else map_blocks(stmt, rewritten)
            for stmt, new in zip(block, options, strict=True)
        )

    return replace(program, body=rewritten(program.body))


def _nests_in(planes: Stmt, ranges: Ranges) -> list[For]:
    """The body's sweeps over the same large plane, if it is short and has nothing else but scalar arithmetic."""
    if not isinstance(planes, For) or not 2 <= (count := trips(planes, ranges)) <= _MOST_PLANES:
        return []
    nests = [stmt for stmt in planes.body if isinstance(stmt, For) and stmt.any_order]
    scalars = [stmt for stmt in planes.body if isinstance(stmt, Assign) and not is_memory(stmt.target)]
    bounds = {(ranges.normal(nest.start), ranges.normal(nest.stop), nest.step) for nest in nests}
    if len(bounds) != 1 or len(nests) + len(scalars) < len(planes.body) or trips(nests[0], ranges) < 4 * count:
        return []
    if any(isinstance(expr, Call) for expr in expressions(planes.body)):
        return []
    return nests if all(count * _points(nest, ranges) >= LARGE_ARRAY and _is_nest(nest) for nest in nests) else []


def _is_nest(loop: For) -> bool:
    return any(isinstance(stmt, For) for stmt in loop.body)


def _points(loop: For, ranges: Ranges) -> int:
    return trips(loop, ranges) * max((_points(s, ranges) for s in loop.body if isinstance(s, For)), default=1)


def _revisits(planes: Stmt) -> bool:
    """Whether each trip goes through all the cache lines of some array."""
    assert isinstance(planes, For)
    counters: set[Var] = {stmt.var for stmt in statements(planes.body) if isinstance(stmt, For)}
    swept = [
        index
        for indices in accesses(planes.body).values()
        for index in indices
        if index and sum(bool(variables(at) & counters) for at in index) >= 2
    ]
    return any(planes.var not in set().union(*map(variables, index[:-1])) for index in swept)
