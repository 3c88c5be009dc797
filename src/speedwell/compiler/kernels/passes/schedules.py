"""Which schedules are worth a race. Each costs a second or more of compiling, so those that cannot win are left out."""

from collections.abc import Iterator
from dataclasses import replace

from speedwell.compiler.analysis.decisions import inexact_operation
from speedwell.compiler.analysis.sizes import ranges_of, trips, work
from speedwell.compiler.ir.nodes import Block, For, Program, While
from speedwell.compiler.ir.walk import blocks, expressions
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.runtime.kernels.numba_on_demand import numba

_CLEARLY_LESS = 0.7


def worth_racing(optimiser: Optimiser) -> Iterator[tuple[str, Schedule]]:
    """Each with its label. No two give the same code."""
    base = Schedule()
    wanted = {"compiled": base}
    if _loop_trips(optimiser.under(Schedule(tiny=True))) < _CLEARLY_LESS * _loop_trips(optimiser.under(base)):
        wanted["unrolled"] = base = Schedule(tiny=True)
    threads = bool(numba) and numba.config.NUMBA_NUM_THREADS > 1
    wanted["threaded"] = replace(base, threads=threads)
    if optimiser.under(ahead := replace(base, lookahead=True)).body != optimiser.under(base).body:
        wanted["vectorised"] = replace(ahead, threads=threads)
    if _work(optimiser.under(staged := replace(base, recompute=False))) < _CLEARLY_LESS * _work(optimiser.under(base)):
        wanted["staged"] = replace(staged, threads=threads)
    if not rounding_reasons(optimiser.under(exact := replace(base, exact=True))):
        wanted["exact"] = exact
    seen: list[Block] = []
    for label, schedule in wanted.items():
        if (body := optimiser.under(schedule).body) not in seen:
            seen.append(body)
            yield label, schedule


def rounding_reasons(program: Program) -> set[str]:
    return {*program.rounding, *filter(None, map(inexact_operation, expressions(program.body)))}


def _loop_trips(program: Program) -> int:
    ranges = ranges_of(program)

    def count(block: Block) -> int:
        inner = (sum(map(count, blocks(stmt))) for stmt in block)
        return sum(
            trips(s, ranges) * (1 + n) if isinstance(s, For | While) else n for s, n in zip(block, inner, strict=True)
        )

    return count(program.body)


def _work(program: Program) -> int:
    return work(program.body, ranges_of(program))
