"""Which schedules are worth a race. Each costs a second or more of compiling, so those that cannot win are left out."""

from collections.abc import Iterator
from dataclasses import replace

from speedwell.compiler.analysis.decisions import inexact_operation
from speedwell.compiler.analysis.effects import is_memory
from speedwell.compiler.analysis.sizes import ranges_of, trips, work
from speedwell.compiler.ir.nodes import Block, For, Map, Program, While
from speedwell.compiler.ir.walk import assigned, blocks, expressions, statements, variables
from speedwell.compiler.kernels.passes.pipeline import ORDERS, Optimiser, Schedule
from speedwell.compiler.kernels.passes.registers import TINY_EXTENT
from speedwell.compiler.kernels.passes.usual_sizes import small_arrays, usual_sizes
from speedwell.runtime.kernels.numba_on_demand import numba

_CLEARLY_LESS = 0.7


def worth_racing(optimiser: Optimiser) -> Iterator[tuple[str, Schedule]]:
    """Each with its label. No two give the same code."""
    base = Schedule()
    wanted = {"compiled": base}
    if _loop_trips(optimiser.under(Schedule(tiny=True))) < _CLEARLY_LESS * _loop_trips(optimiser.under(base)):
        base = Schedule(tiny=True)
        if _gains_by_unrolling(optimiser.under(Schedule()), optimiser.under(base)):
            wanted["unrolled"] = base
    threads = bool(numba) and numba.config.NUMBA_NUM_THREADS > 1
    if optimiser.under(threaded := replace(base, threads=threads)).body != optimiser.under(base).body:
        wanted["threaded"] = threaded if "unrolled" in wanted else Schedule(threads=True)
    if optimiser.under(ahead := replace(base, lookahead=True)).body != optimiser.under(base).body:
        wanted["vectorised"] = replace(ahead, threads=threads)
    if _work(optimiser.under(staged := replace(base, recompute=False))) < _CLEARLY_LESS * _work(optimiser.under(base)):
        wanted["staged"] = replace(staged, threads=threads)
    for option in (option for order in ORDERS for option in order.RACED):
        if optimiser.under(opted := replace(base, options=frozenset([option]))).body != optimiser.under(base).body:
            wanted[option] = replace(opted, threads=threads)
    if not rounding_reasons(optimiser.under(exact := Schedule(exact=True))):
        wanted["exact"] = exact
    seen: list[Block] = []
    for label, schedule in wanted.items():
        if (body := optimiser.under(schedule).body) not in seen:
            seen.append(body)
            yield label, schedule


def rounding_reasons(program: Program) -> set[str]:
    return {*program.rounding, *filter(None, map(inexact_operation, expressions(program.body)))}


def _gains_by_unrolling(general: Program, unrolled: Program) -> bool:
    """Beyond what the general kernel gains by its copy for the usual sizes, which costs a patch only one line."""
    if not (sizes := usual_sizes(general)):
        return True
    in_registers = small_arrays(general, next(iter(sizes)))
    arrays = [
        sum(map(is_memory, set(assigned(each.body)) - variables(each.body[-1]) - set(in_registers)))
        for each in (general, unrolled)
    ]
    return arrays[1] < arrays[0] or _free_loops(unrolled) > _free_loops(general)


def _free_loops(program: Program) -> int:
    """How many long innermost loops may vectorise."""
    ranges = ranges_of(program)
    loops = (s for s in statements(program.body) if isinstance(s, For) and trips(s, ranges) > 2 * TINY_EXTENT)
    innermost = (loop for loop in loops if not any(isinstance(s, For | While) for s in statements(loop.body)))
    return sum(
        loop.any_order or any(isinstance(e, Map) and e.op == "unordered_add" for e in expressions(loop.body))
        for loop in innermost
    )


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
