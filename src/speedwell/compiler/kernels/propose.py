"""From a region and its captured entries to candidates: stage, optimise under a few schedules, and emit."""

import contextlib
import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

import speedwell.compiler.ops  # noqa: F401  (fills the op table)
from speedwell.candidate import AS_CAPTURED, Candidate, Entry, Grade, Refusal, Region
from speedwell.compiler.analysis.effects import may_fail
from speedwell.compiler.ir.interpreter import CheckFailed, Interpreter, OutOfSteps
from speedwell.compiler.ir.nodes import Assign, Build, Fill, For, Program, Reduce, While
from speedwell.compiler.ir.printer import show
from speedwell.compiler.ir.types import Array, List, Opaque, Scalar, Type
from speedwell.compiler.ir.walk import assigned, expressions, statements
from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.emit.kernels import CannotEmit
from speedwell.compiler.kernels.passes.parallel import THREADS
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.kernels.passes.plain_operations import plain_rounding
from speedwell.compiler.kernels.passes.schedules import (
    has_the_same_hot_loops,
    label_of,
    rounding_reasons,
    usual_schedule,
    worth_racing,
)
from speedwell.compiler.kernels.plain import plain_form
from speedwell.compiler.passes.caveats import possible_flips_in, reordered_sums
from speedwell.compiler.passes.simplify import simplify
from speedwell.compiler.stage.builder import Unsupported
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.region import Staged, stage
from speedwell.compiler.stage.values import TO_THE_BIT, Demand
from speedwell.compiler.variants import emit_variants, exits_in, inlined_in, inputs_of, refusal_for, turned_away
from speedwell.runtime.guards.failures import Fallback

_TRIAL_STEPS = 20_000
_FEW_TRIPS = 2
_MOST_STATEMENTS = 4000
_LARGE_COPY = 200
_HAS_RUN = "TRIP_IN_HAND[0] >= 0"


def propose(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    try:
        variants = stage_variants(region, entries)
        if not all(_is_for_numba(staged.program) for staged in variants):
            return []
        if (size := sum(1 for _ in statements(variants[0].program.body))) > _MOST_STATEMENTS:
            return Refusal(region.path, region.first_line, f"it unrolls to {size:,} steps, too many to compile")
        if reason := _nothing_to_gain(variants[0].program):
            return Refusal(region.path, region.first_line, reason)
        optimisers = [Optimiser(staged.program) for staged in variants]
        usual, schedules = usual_schedule(optimisers[0]), dict(worth_racing(optimisers[0]))
        exact: list[Candidate] = []
        if all(any(rounding_reasons(each.under(schedule)) for each in optimisers) for schedule in schedules.values()):
            exact, program = _to_the_bit(region, entries, entry)
            if program and has_the_same_hot_loops(optimisers[0].under(usual), program):
                schedules.pop(label_of(usual), None)
        return [*_candidates(region, entry, variants, optimisers, schedules), *exact]
    except (Unsupported, CannotEmit) as problem:
        return refusal_for(region, problem)


def propose_plain(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    """One ordinary function of Numba's, for `fix --rewrite`."""
    try:
        staged, *others = stage_variants(region, entries)
        if not _is_for_numba(staged.program):
            return []
        if reason := _nothing_to_gain(staged.program):
            return Refusal(region.path, region.first_line, reason)
        if others or not all(_admits(region, staged, each) for each in entries):
            raise CannotEmit("it gets inputs that differ in type, rank or shape, which one function cannot serve")
        program, code = plain_form(staged, entry)
    except (Unsupported, CannotEmit) as problem:
        return refusal_for(region, problem)
    rounding = rounding_reasons(program)
    candidate = Candidate(
        region,
        entry,
        code,
        "plain",
        _describe(staged.program, program),
        Grade.ROUNDING if rounding else Grade.IDENTICAL,
        assumptions=(AS_CAPTURED, *sorted(rounding)),
        needs=("numba",),
        caveats=(*staged.caveats, *possible_flips_in([staged.program], plain_rounding)),
        inlined=staged.inlined,
        exits=staged.exits,
    )
    return [candidate]


def _to_the_bit(region: Region, entries: Sequence[Entry], entry: str) -> tuple[list[Candidate], Program | None]:
    """A kernel that calls NumPy wherever it would round otherwise. A chaotic program can use no other."""
    with contextlib.suppress(Unsupported, CannotEmit):
        variants = stage_variants(region, entries, [TO_THE_BIT])
        if not any(rounding_reasons(simplify(staged.program)) for staged in variants):
            optimisers = [Optimiser(staged.program) for staged in variants]
            schedule = replace(usual_schedule(optimisers[0]), exact=True)
            [found] = _candidates(region, entry, variants, optimisers, {"exact": schedule})
            if found.grade is Grade.IDENTICAL:
                return [found], optimisers[0].under(schedule)
    return [], None


def stage_variants(region: Region, entries: Sequence[Entry], wanted: Sequence[Demand] = ()) -> list[Staged]:
    """Stages the largest entry, and then each one that the guards so far turn away."""
    variants: list[Staged] = []
    staged_on: list[Entry] = []
    problems: list[Unsupported] = []
    for entry in turned_away(entries, variants, partial(_admits, region), _elements):
        try:
            staged = stage(region, entry.globals, inputs_of(region, entry), wanted)
        except Unsupported as refused:
            problems.append(refused)
            if not variants and (region.kind != "trips" or len(problems) > 1):
                break  # a loop may do until, say, an integer has outgrown 64 bits
            continue
        if problem := _giving_up(staged, _FEW_TRIPS if region.kind == "trips" else inf):
            problems.append(problem)
        elif not _takes_a_place(region, staged, variants, staged_on):
            variants.append(staged)
            staged_on.append(entry)
    if not variants:
        raise problems[0]
    return variants


def _takes_a_place(region: Region, new: Staged, variants: list[Staged], staged_on: list[Entry]) -> bool:
    """Replaces a variant whose inputs the new one admits too, if the two come to the same loops.

    They then differ in little but the layouts that they accept, and Numba compiles a kernel for each layout anyway.
    """
    for position, (old, entry) in enumerate(zip(variants, staged_on, strict=True)):
        if {var.name for var in new.program.inputs} == set(old.program.samples) and _admits(region, new, entry):
            wider = replace(new.program, samples=old.program.samples)
            loops = (show(replace(Optimiser(each).under(Schedule()), guards=())) for each in (wider, old.program))
            if _is_for_numba(wider) and len({re.sub(r"\.\d+", "", text) for text in loops}) == 1:
                variants[position] = replace(new, program=wider)
                return True
    return False


def _elements(value: object) -> int:
    return value.size if isinstance(value, np.ndarray) else 0


def _admits(region: Region, staged: Staged, entry: Entry) -> bool:
    arguments = dict(zip(staged.parameters, inputs_of(region, entry).values(), strict=True))
    namespace = {**runtime_namespace(), "module": entry.globals, **arguments}
    try:
        exec("\n".join(staged.program.prologue), namespace)
    except (Fallback, LookupError, AttributeError, TypeError, ValueError):
        return False
    return all(map(Interpreter(namespace).evaluate, staged.program.guards))


def _giving_up(staged: Staged, within: float) -> Unsupported | None:
    """Runs the start of the program, in case it takes a branch that could not be staged, `within` so many trips."""
    if not staged.side_exits:
        return None
    values = copy.deepcopy(dict(staged.program.samples))
    try:
        Interpreter(values, runtime_namespace(), _TRIAL_STEPS).run(staged.program.body)
    except CheckFailed as failure:
        return staged.side_exits.get(str(failure)) if values.get("TRIP_MARK", [0])[0] < within else None
    except (OutOfSteps, Fallback):
        pass
    return None


def _is_for_numba(program: Program) -> bool:
    """Another library's operations have types of their own, and a proposer of their own."""

    def known(of: Type) -> bool:
        return known(of.element) if isinstance(of, List) else type(of) in (Scalar, Array, Opaque)

    return all(known(var.type) for var in (*program.inputs, *assigned(program.body)))


def _nothing_to_gain(program: Program) -> str | None:
    program = simplify(program)
    nodes = (*statements(program.body), *expressions(program.body))
    if any(isinstance(node, For | While) for node in nodes):
        return None
    if sum(isinstance(node, Build | Fill | Reduce) for node in nodes) >= 2:
        return None
    if sum(isinstance(node, Assign) for node in nodes) >= 30:
        return None
    return "it has no loop and nothing to fuse: its time is spent in the library, or in being called"


def _candidates(
    region: Region, entry: str, variants: list[Staged], optimisers: list[Optimiser], schedules: dict[str, Schedule]
) -> Iterator[Candidate]:
    flips = possible_flips_in(staged.program for staged in variants)
    for label, schedule in schedules.items():
        built = [(staged, each.under(schedule)) for staged, each in zip(variants, optimisers, strict=True)]
        main = built[0][1]
        if schedule.tiny:
            built.append((variants[0], optimisers[0].under(replace(schedule, tiny=False))))
        rounding = set().union(*(rounding_reasons(program) for _, program in built))
        writers = [partial(emit_function, program, parameters=s.parameters, taken=s.taken) for s, program in built]
        yield Candidate(
            region,
            entry,
            emit_variants(entry, variants[0].parameters, writers, _HAS_RUN if region.kind == "trips" else ""),
            label,
            _describe(variants[0].program, main),
            Grade.ROUNDING if rounding else Grade.IDENTICAL,
            assumptions=(AS_CAPTURED, *sorted(rounding)),
            needs=("numba",),
            caveats=(*variants[0].caveats, *flips, *reordered_sums(program for _, program in built)),
            copies_inputs=variants[0].copied_items > _LARGE_COPY,
            inlined=inlined_in(variants),
            exits=exits_in(variants),
            prints=bool(variants[0].first_print),
            fails_late=_fails_in_a_loop(main),
        )


def _fails_in_a_loop(program: Program) -> bool:
    loops = (stmt for stmt in program.body if isinstance(stmt, For | While))
    return any(map(may_fail, statements(loops)))


def _describe(before: Program, after: Program) -> str:
    staged = simplify(before).body
    loops = sum(isinstance(stmt, For | While) for stmt in statements(staged))
    operations = sum(isinstance(node, Build | Fill | Reduce) for node in (*statements(staged), *expressions(staged)))
    parts = [f"compiled {loops} loop{'s' * (loops != 1)} with Numba" if loops else "compiled with Numba"]
    if operations > 1:
        parts.append(f"fused {operations} array operations")
    if any(var == THREADS for var in after.inputs):
        parts.append("shared the large loops among threads")
    return ", ".join(parts)
