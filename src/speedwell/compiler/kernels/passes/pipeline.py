"""The order of the passes that take a staged program to loops that Numba compiles well."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.passes import order_algebra, order_lanes, order_methods, order_stencils
from speedwell.compiler.kernels.passes.buffers import allocate_once, reuse_buffers
from speedwell.compiler.kernels.passes.checks import remove_checks
from speedwell.compiler.kernels.passes.fewer_checks import fewer_checks
from speedwell.compiler.kernels.passes.fixed_buffers import copy_small_arrays, update_in_place
from speedwell.compiler.kernels.passes.flags import (
    check_at_once,
    copy_in_branches,
    settle_flags,
    settle_flags_without_guards,
)
from speedwell.compiler.kernels.passes.fuse import fuse, fuse_without_repeats
from speedwell.compiler.kernels.passes.growth import collect_pieces, grow_in_place
from speedwell.compiler.kernels.passes.hoist import hoist
from speedwell.compiler.kernels.passes.idioms import array_idioms
from speedwell.compiler.kernels.passes.inline import inline_cheap
from speedwell.compiler.kernels.passes.interleave import interleave
from speedwell.compiler.kernels.passes.lookahead import compute_ahead
from speedwell.compiler.kernels.passes.merge import merge_loops
from speedwell.compiler.kernels.passes.parallel import mark_independent, outline_nests, use_threads
from speedwell.compiler.kernels.passes.peel import peel
from speedwell.compiler.kernels.passes.plain_operations import plain_operations, sums_in_turn
from speedwell.compiler.kernels.passes.registers import fix_tiny_extents, keep_in_registers, unroll
from speedwell.compiler.kernels.passes.relax import relax
from speedwell.compiler.kernels.passes.scalarise import scalarise
from speedwell.compiler.kernels.passes.tabulate import tabulate
from speedwell.compiler.kernels.passes.tidy import tidy
from speedwell.compiler.kernels.passes.versions import split_versions
from speedwell.compiler.passes.class_tags import spell_out_classes
from speedwell.compiler.passes.simplify import simplify

Pass = Callable[[Program], Program]


@dataclass(frozen=True)
class Schedule:
    """The choices that only a race can make."""

    recompute: bool = True
    """Let fusion repeat some work to spare an array."""
    exact: bool = False
    lookahead: bool = False
    threads: bool = False
    tiny: bool = False
    """Specialise on the inputs' tiny extents."""
    plain: bool = False
    """For a kernel that has no support code, and no original to fall back on."""
    unrolled: bool = True
    """Whether a plain one's short loops of known length are written out."""
    options: frozenset[str] = frozenset()


ORDERS = (order_methods, order_algebra, order_stencils, order_lanes)


def passes(schedule: Schedule) -> Iterator[Pass]:
    if schedule.plain:
        yield from _plain_passes(schedule)
        return
    steps = list(_guarded_passes(schedule))
    for order in ORDERS:
        steps = order.amend(steps, schedule)
    yield from steps


def _guarded_passes(schedule: Schedule) -> Iterator[Pass]:
    if schedule.tiny:
        yield fix_tiny_extents
    yield from (simplify, remove_checks, simplify)
    yield from (fuse if schedule.recompute else fuse_without_repeats, scalarise, simplify)
    yield from (copy_small_arrays, unroll, simplify, keep_in_registers, split_versions, simplify)
    yield from (merge_loops, remove_checks, simplify, hoist, tabulate, simplify, mark_independent)
    if schedule.lookahead:
        yield compute_ahead
    if not schedule.exact:
        yield relax
    yield from (interleave, peel, remove_checks, simplify, outline_nests)
    if schedule.threads:
        yield use_threads
    yield from (copy_in_branches, check_at_once, settle_flags)
    yield from (spell_out_classes, grow_in_place, inline_cheap, tidy, fewer_checks)
    yield from (reuse_buffers, array_idioms)  # Nothing may move a load past the reuse of its array.


def _plain_passes(schedule: Schedule) -> Iterator[Pass]:
    yield from (simplify, remove_checks, simplify, sums_in_turn, fuse, scalarise, simplify, update_in_place)
    if schedule.unrolled:
        yield from (unroll, simplify, keep_in_registers, split_versions, simplify)
    yield from (merge_loops, interleave, remove_checks, simplify, copy_in_branches, settle_flags_without_guards)
    yield from (
        spell_out_classes,
        collect_pieces,
        plain_operations,
        inline_cheap,
        tidy,
        fewer_checks,
        allocate_once,
        array_idioms,
    )


class Optimiser:
    """Optimises one program under several schedules, and runs only once the passes that they start with."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._done: dict[tuple[Pass, int], Program] = {}

    def under(self, schedule: Schedule) -> Program:
        program = self._program
        for step in passes(schedule):
            if (step, id(program)) not in self._done:
                result = step(program)
                self._done[step, id(program)] = next(
                    (old for old in (program, *self._done.values()) if old == result), result
                )
            program = self._done[step, id(program)]
        return program
