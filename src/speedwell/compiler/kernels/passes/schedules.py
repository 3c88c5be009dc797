"""Which schedules are worth a race. Each costs a second or more of compiling, so those that cannot win are left out."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from speedwell.compiler.analysis.decisions import inexact_operation
from speedwell.compiler.analysis.effects import is_memory
from speedwell.compiler.analysis.sizes import ranges_of, trips, work
from speedwell.compiler.ir.nodes import Block, For, Map, Program, Stmt, While
from speedwell.compiler.ir.printer import show
from speedwell.compiler.ir.walk import assigned, blocks, expressions, map_blocks, statements, variables
from speedwell.compiler.kernels.passes.parallel import THREADS
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.kernels.passes.registers import TINY_EXTENT
from speedwell.compiler.kernels.passes.usual_sizes import small_arrays, usual_sizes
from speedwell.runtime.kernels.numba_on_demand import numba

_CLEARLY_LESS = 0.7
_NEXT_TO_NONE = 0.05


def worth_racing(optimiser: Optimiser) -> Iterator[tuple[str, Schedule]]:
    """Each with its label. No two give the same code."""
    general = base = usual_schedule(optimiser)
    wanted = {label_of(general): general}
    if _loop_trips(optimiser.under(tiny := replace(base, tiny=True))) < _CLEARLY_LESS * _loop_trips(
        optimiser.under(base)
    ):
        if _gains_by_unrolling(optimiser.under(general), optimiser.under(tiny)):
            wanted["unrolled"] = tiny
        base = tiny
    if optimiser.under(ahead := replace(base, lookahead=True)).body != optimiser.under(base).body:
        wanted["vectorised"] = ahead
    if _work(optimiser.under(staged := replace(base, recompute=False))) < _CLEARLY_LESS * _work(optimiser.under(base)):
        wanted["staged"] = staged
    if optimiser.under(cells := replace(base, cells=True)).body != optimiser.under(base).body:
        wanted["cells"] = cells
    if not rounding_reasons(optimiser.under(exact := replace(general, exact=True))):
        wanted["exact"] = exact
        if rounding_reasons(optimiser.under(general)) and has_the_same_hot_loops(
            optimiser.under(general), optimiser.under(exact)
        ):
            del wanted[label_of(general)]
    seen: list[Block] = []
    for label, schedule in wanted.items():
        if (body := optimiser.under(schedule).body) not in seen:
            seen.append(body)
            yield label, schedule


def usual_schedule(optimiser: Optimiser) -> Schedule:
    """Threads are not raced, or a patch would depend on how busy the machine was. On a busy one, it uses only one."""
    if not numba or numba.config.NUMBA_NUM_THREADS == 1:
        return Schedule()
    program = optimiser.under(Schedule(threads=True))
    serial = work(_without(program.body, _is_shared), ranges_of(program))
    return Schedule(threads=serial < _CLEARLY_LESS * _work(program))


def label_of(usual: Schedule) -> str:
    return "threaded" if usual.threads else "compiled"


def _is_shared(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.threads is not None and THREADS in variables(stmt.threads)


def _without(block: Block, is_left_out: Callable[[Stmt], bool]) -> Block:
    return tuple(map_blocks(s, lambda inner: _without(inner, is_left_out)) for s in block if not is_left_out(s))


def has_the_same_hot_loops(first: Program, second: Program) -> bool:
    """Whether the two differ only where next to none of the work is, so that a race could not tell them apart."""

    def text(loop: Stmt) -> str:
        return re.sub(r"\.\d+|(?<=\bt)\d+", "", show(replace(first, guards=(), prologue=(), inputs=(), body=(loop,))))

    def is_innermost(stmt: Stmt) -> bool:
        return isinstance(stmt, For | While) and not any(isinstance(s, For | While) for s in statements(stmt.body))

    common = set(map(text, filter(is_innermost, statements(second.body))))
    rest = _without(first.body, lambda stmt: is_innermost(stmt) and text(stmt) in common)
    return work(rest, ranges_of(first)) < _NEXT_TO_NONE * _work(first)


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
