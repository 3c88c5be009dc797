"""Stages one region on one captured entry."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from speedwell.candidate import AHEAD, Inlined, Lines, Region
from speedwell.compiler.analysis.effects import changes_after, may_share, written_inputs
from speedwell.compiler.ir.nodes import Block, Program, Return, Var
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import rename
from speedwell.compiler.stage.attempts import Attempts, Demands
from speedwell.compiler.stage.builder import Builder, External, Slot, Unsupported
from speedwell.compiler.stage.concurrency import guard_concurrency
from speedwell.compiler.stage.control import Target, labelled
from speedwell.compiler.stage.execute import execute
from speedwell.compiler.stage.first_values import failing_doubt
from speedwell.compiler.stage.forms import OBJECTS_MADE, display
from speedwell.compiler.stage.frames import Frame, slot_of
from speedwell.compiler.stage.functions import class_name_of
from speedwell.compiler.stage.identity import number_shared_lists, with_arrays_once
from speedwell.compiler.stage.outside import adopt, namespace_of
from speedwell.compiler.stage.prologue import Prologue
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.trips import suit_later_batches, trips_ahead
from speedwell.compiler.stage.values import NONE, TO_THE_BIT, UNSET, Cell, Demand, NdArray, Tuple, Value
from speedwell.runtime.guards.stamps import names_bound


@dataclass(frozen=True)
class Staged:
    program: Program
    parameters: tuple[str, ...]
    """The entry function's names for the region's inputs."""
    taken: frozenset[str]
    """Every name that the prologue and the epilogue use."""
    inlined: tuple[Inlined, ...]
    side_exits: dict[str, Unsupported]
    """What stands behind each check that always fails, by its reason."""
    caveats: tuple[str, ...]
    first_print: Unsupported | None = None
    """For an emitter that cannot print, to raise."""
    copied_items: int = 0
    """How many items of Python containers the prologue copied into arrays."""
    exits: tuple[Lines, ...] = ()
    """The user's lines that only the original runs."""
    doubts: frozenset[str] = frozenset()
    """The reasons of the checks that staging could do without."""


def stage(region: Region, module: dict[str, Any], inputs: dict[str, Any], wanted: Iterable[Demand] = ()) -> Staged:
    """Raises `Unsupported` if it cannot be done. With more `wanted` than `TO_THE_BIT`, no type depends on the data."""
    wanted, is_batch = list(wanted), region.kind == "trips"

    def new_builder(demands: Demands) -> Builder:
        return Builder(Prologue(module, inputs), demands, region.path, region.first_line)

    attempts = Attempts(
        new_builder, partial(_attempt, region=region), may_mix=set(wanted) <= {TO_THE_BIT}, may_leave_more=is_batch
    )
    wanted += (("may grow", name) for name in region.outputs if is_batch)
    staged = attempts.best(wanted)
    with suppress(Unsupported):
        while (reason := failing_doubt(staged.program, staged.doubts)) and ("failed", reason) not in wanted:
            wanted.append(("failed", reason))
            staged = attempts.best(wanted)
    return staged


def _attempt(s: Builder, region: Region) -> Staged:
    s.prologue.expect("expect_quiet_errors", ())
    frame = Frame(next(s.identities), region.path, region.local_names, namespace_of(s, "module"))
    frame.class_name = class_name_of(region.scope)
    frame.local_names = frozenset(map(frame.mangled, region.local_names))
    if private := [name for name in region.inputs if name != frame.mangled(name)]:
        s.refuse(f"it starts from the private variable `{private[0]}`", fatal=True)
    s.assigned_shared_names = region.shared_names & names_bound(region.body)
    if lost := sorted(s.assigned_shared_names - set(region.outputs)) if region.gives_a_value else ():
        s.refuse(f"it assigns `{lost[0]}`, which another function can see")
    for name, parameter in s.prologue.parameters.items():
        s.externals[frame.identity, name] = External(lambda name=name, source=parameter: adopt(s, source, name))  # type: ignore[misc]
    if region.kind == "trips":
        s.state[frame.identity, AHEAD] = trips_ahead(s, s.prologue.parameters[AHEAD])
        # A `while` loop's test leaves from the top of a trip, and has to take along what the one before assigned.
        for name in region.outputs:
            s.externals.setdefault(slot_of(s, frame, frame.mangled(name)), External(lambda: UNSET))

    def body(returns: Target) -> Value:
        frame.returns = returns if region.gives_a_value else None
        for s.statement, node in enumerate(region.body):
            execute(s, frame, [node])
        s.statement = None
        return NONE

    returned = labelled(s, body)
    s.path, s.line, s.statement = region.path, region.last_line, len(region.body) - 1
    s.node = None
    if region.kind == "trips":
        suit_later_batches(s, (id(region.body[-1]), frame.caller))
    results = Results(s)
    outputs = {name: slot_of(s, frame, frame.mangled(name)) for name in region.outputs}
    handed = [_output(s, results, name, slot) for name, slot in outputs.items()]
    if region.gives_a_value:
        handed = [results.source(returned, "result")]
    dropped = {slot_of(s, frame, name) for name in names_bound(region.body)} if region.scope == "<module>" else set()
    _write_back(s, results, dropped | set(outputs.values()))
    for finish in s.finishers:
        finish(results)
    number_shared_lists(s, results.lists)
    block = (*s.preamble, *s.block, Return(tuple(results.values)))
    must_be_brief = guard_concurrency(s, region, block, results)
    _guard_aliasing(s, block, bool(results.commits))
    epilogue = (*results.lines, *results.commits, f"return {display(handed or ['None'])}")
    epilogue = with_arrays_once(s, block, results.values, epilogue)
    if any(re.search(rf"\b{OBJECTS_MADE}\b", line) for line in epilogue):
        epilogue = (f"{OBJECTS_MADE} = {{}}", *epilogue)
    program = Program(
        tuple(s.prologue.lines),
        tuple(s.prologue.inputs),
        s.ranges.guards,
        rename(block, {var: Var(stem + var.name, of=var.of) for var, stem in s.stems.items()}),
        epilogue,
        s.prologue.samples,
        frozenset(s.prologue.private),
        frozenset(s.prologue.small),
        s.origins.reasons(),
        frozenset(s.sum_steps),
        must_be_brief=must_be_brief,
        undone_if_interrupted=region.kind == "trips" and region.outlives_interrupts,
        origins=s.origins,
    )
    parameters, inlined = tuple(s.prologue.parameters.values()), tuple(s.inlined)
    if s.first_print and region.kind != "trips":
        s.caveats.add("what one call prints or writes appears, in the same order, only when that call has finished")
    taken, caveats = frozenset(s.prologue.taken), tuple(sorted(s.caveats))
    copied = sum(s.prologue.samples[column].size for column in s.copies.columns)
    exits = (*(each.rest or Lines(each.path, each.line, each.line) for each in s.side_exits.values()), *s.handlers)
    return Staged(
        program, parameters, taken, inlined, s.side_exits, caveats, s.first_print, copied, exits, frozenset(s.doubts)
    )


def _output(s: Builder, results: Results, name: str, slot: Slot) -> str:
    is_global = isinstance(slot, tuple) and slot[0] == "global"
    earlier = f"module.get({name!r}, UNBOUND)" if is_global else s.prologue.parameters.get(name, "UNBOUND")
    if s.state.get(slot, UNSET) == UNSET:
        return earlier
    results.updates_a_copy |= slot in s.initial and (is_global or name in s.assigned_shared_names)
    source, condition = results.assigned(s.state[slot], name)
    return f"{source} if {condition} else {earlier}" if condition else source


def _write_back(s: Builder, results: Results, skipped: set[Slot]) -> None:
    for slot, external in s.externals.items():
        value = s.state.get(slot, UNSET)
        if external.target and slot not in skipped and value not in (UNSET, s.initial.get(slot)):
            if isinstance(value, Tuple) and isinstance(slot, Cell):
                value = replace(value, sites=frozenset())  # only the items, for the list that is there already
            source, condition = results.assigned(value, str(slot[-1]) if isinstance(slot, tuple) else "value")
            commit = results.commits.append if slot in s.initial else results.commit_blindly
            commit(f"{f'if {condition}: ' if condition else ''}{external.target} = {source}")


def _guard_aliasing(s: Builder, block: Block, writes_objects: bool) -> None:
    """Staging took different inputs to be different memory, which matters once one of them is written."""
    prologue = s.prologue
    arrays = [var for var in prologue.inputs if isinstance(var.type, Array) and var.name not in prologue.private]
    written = written_inputs(block, prologue.inputs)
    origins = {
        array.base: origin.identity for array, origin in s.adopted.originals.items() if isinstance(array, NdArray)
    }
    copied = s.copies.arrays
    for var in (var for var in arrays if var in written):
        others = [other for other in arrays if other != var and (other not in written or other.name > var.name)]
        for other in others:
            if np.may_share_memory(prologue.samples[var.name], prologue.samples[other.name]):
                same = [("alias", origins[var])] if origins[var] == origins[other] else []
                s.demand(*same, otherwise=f"`{var.name}` is written and overlaps `{other.name}`")
        names = [var.name, *(other.name for other in others), *(f"*{items}" for items in copied.values())]
        prologue.require(f"writable_alone({', '.join(names)})", f"`{var.name}` is read-only or overlaps another array")
    if any(var in written for var in copied):
        names = [*(var.name for var in arrays), *(f"*{items}" for items in copied.values())]
        prologue.require(f"all_apart({', '.join(names)})", "arrays that are written overlap")
    for copy, source in s.copies.views:
        if changes_after(block, copy, source):
            s.demand(*s.copies.true_views, otherwise="a view that a kernel has to copy is kept, or is written through")
    returned = block[-1].values if isinstance(block[-1], Return) else ()
    if may_share(block, set(copied) - s.copies.of_containers) & set(returned):
        s.refuse("an array from a list of arrays is kept afterwards")
    if writes_objects and len(containers := list(s.adopted.containers)) + any("*" in c for c in containers) > 1:
        prologue.require(f"all_separate({', '.join(containers)})", "an object that is written is reached twice")
