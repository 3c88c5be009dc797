"""Marks the loops whose trips are independent, and shares the large ones among threads.

Example: `mark_independent`, given a=np.random.rand(9)

    for i in range(len(a)):
        a[i] *= 2

Result:

    - for i in range(0, a.shape[0], 1):
    + for i in range(0, a.shape[0], 1) in any order:
          t1 = a[i]
          t2 = multiply(t1, 2.0)
"""

from dataclasses import replace

from speedwell.compiler.analysis.effects import Aliases
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.loops import is_independent
from speedwell.compiler.analysis.sizes import cost, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import Expr, For, Program, Stmt, Var
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ir.walk import map_blocks

THREADS = Var("thread_count", of=INT)

_WORTH_A_CALL = 20_000
_WORTH_THREADS = 150_000
"""The work, in additions, that takes several times as long as waking the threads."""


def mark_independent(program: Program) -> Program:
    aliases, liveness, ranges = Aliases(program.body), Liveness(program.body), ranges_of(program)

    def marked(stmt: Stmt) -> Stmt:
        free = isinstance(stmt, For) and (stmt.any_order or is_independent(stmt, aliases, liveness, ranges))
        stmt = map_blocks(stmt, lambda block: map(marked, block))
        return replace(stmt, any_order=True) if free and isinstance(stmt, For) else stmt

    return replace(program, body=tuple(map(marked, program.body)))


def outline_nests(program: Program) -> Program:
    """Marks the large independent nests as one thread's work. Each is then compiled apart, free of aliasing doubts.

    Example: `outline_nests`, given a=np.random.rand(1500)

        return np.sin(a)

    Result:

          t1 = alloc(a.shape[0])
        - for k in range(0, a.shape[0], 1) in any order:
        + for k in range(0, a.shape[0], 1) on 1 threads:
              t1[k] = sin(a[k])
          return t1
    """
    aliases, liveness, ranges = Aliases(program.body), Liveness(program.body), ranges_of(program)

    def marked(stmt: Stmt) -> Stmt:
        large = isinstance(stmt, For) and stmt.step == 1 and trips(stmt, ranges) >= 4
        if large and isinstance(stmt, For) and cost(stmt, ranges) >= _WORTH_A_CALL:
            if is_independent(stmt, aliases, liveness, ranges):
                return replace(stmt, threads=make.ONE)
        return map_blocks(stmt, lambda block: map(marked, block))

    return replace(program, body=tuple(map(marked, program.body)))


def use_threads(program: Program) -> Program:
    """Shares each marked nest among threads, on the calls in which it has work enough.

    Example: `use_threads`, given a=np.random.rand(3000)

        return np.sin(np.sin(np.sin(a)))

    Result:

          t1 = alloc(a.shape[0])
        - for k in range(0, a.shape[0], 1) on 1 threads:
        + for k in range(0, a.shape[0], 1) on select(less_equal(2000, a.shape[0]), thread_count, 1) threads:
              t1[k] = sin(sin(sin(a[k])))
          return t1
    """
    ranges = ranges_of(program)

    def points(loop: For) -> tuple[Expr, int]:
        """How many points the nest has, as far as can be said when it starts, and how many it had when captured."""
        count, captured = minus(loop.stop, loop.start), max(trips(loop, ranges), 1)
        loops = (stmt for stmt in loop.body if isinstance(stmt, For))
        inner = [each for each in loops if ranges.is_input(ranges.normal(minus(each.stop, each.start)))]
        if not inner:
            return count, captured
        heaviest = max(inner, key=lambda stmt: cost(stmt, ranges))
        more, each = points(
            replace(heaviest, start=make.ZERO, stop=ranges.normal(minus(heaviest.stop, heaviest.start)))
        )
        return make.apply("multiply", count, more), captured * each

    def shared(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or not stmt.threads or cost(stmt, ranges) < _WORTH_THREADS:
            return map_blocks(stmt, lambda block: map(shared, block))
        count, captured = points(stmt)
        least = int(float(f"{_WORTH_THREADS * captured / cost(stmt, ranges):.1g}"))
        return replace(stmt, threads=make.select(make.at_most(max(least, 2), count), THREADS, 1))

    body = tuple(map(shared, program.body))
    if body == program.body:
        return program
    return replace(
        program,
        prologue=(*program.prologue, f"{THREADS.name} = usable_threads()"),
        inputs=(*program.inputs, THREADS),
        body=body,
        samples={**program.samples, THREADS.name: 1},
    )
