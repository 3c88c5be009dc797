"""The order of the passes that take a staged program to loops that Numba compiles well."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.passes.abreast import add_abreast
from speedwell.compiler.kernels.passes.blocks import add_in_blocks
from speedwell.compiler.kernels.passes.buffers import allocate_once, reuse_buffers
from speedwell.compiler.kernels.passes.checks import remove_checks
from speedwell.compiler.kernels.passes.complex_products import fuse_products
from speedwell.compiler.kernels.passes.comprehensions import lists_as_arrays
from speedwell.compiler.kernels.passes.differences import share_differences
from speedwell.compiler.kernels.passes.extremes import find_extremes
from speedwell.compiler.kernels.passes.fewer_checks import fewer_checks
from speedwell.compiler.kernels.passes.fixed_buffers import copy_small_arrays, update_in_place
from speedwell.compiler.kernels.passes.flags import (
    check_at_once,
    copy_in_branches,
    settle_flags,
    settle_flags_without_guards,
)
from speedwell.compiler.kernels.passes.free_trips import free_trips
from speedwell.compiler.kernels.passes.fuse import fuse, fuse_without_repeats
from speedwell.compiler.kernels.passes.groups import group_masks
from speedwell.compiler.kernels.passes.growth import collect_pieces, grow_in_place
from speedwell.compiler.kernels.passes.hoist import hoist
from speedwell.compiler.kernels.passes.idioms import array_idioms
from speedwell.compiler.kernels.passes.inline import inline_cheap
from speedwell.compiler.kernels.passes.interleave import interleave
from speedwell.compiler.kernels.passes.lanes import run_in_lanes
from speedwell.compiler.kernels.passes.lookahead import compute_ahead
from speedwell.compiler.kernels.passes.lookups import tabulate_integers
from speedwell.compiler.kernels.passes.magnitudes import compare_magnitudes
from speedwell.compiler.kernels.passes.masks import store_under_masks
from speedwell.compiler.kernels.passes.matrix_vector import spell_out_products
from speedwell.compiler.kernels.passes.memos import remember_values
from speedwell.compiler.kernels.passes.merge import merge_loops
from speedwell.compiler.kernels.passes.parallel import mark_independent, outline_nests, use_threads
from speedwell.compiler.kernels.passes.peel import peel
from speedwell.compiler.kernels.passes.per_element import iterate_per_element
from speedwell.compiler.kernels.passes.plain_operations import plain_operations, sums_in_turn
from speedwell.compiler.kernels.passes.registers import fix_tiny_extents, keep_in_registers, unroll
from speedwell.compiler.kernels.passes.relax import relax
from speedwell.compiler.kernels.passes.roots import compare_under_roots, search_under_roots
from speedwell.compiler.kernels.passes.rows import rows_outermost
from speedwell.compiler.kernels.passes.scalarise import scalarise
from speedwell.compiler.kernels.passes.selection import sort_ends_only
from speedwell.compiler.kernels.passes.tabulate import tabulate
from speedwell.compiler.kernels.passes.tidy import tidy
from speedwell.compiler.kernels.passes.transposing import transpose_operands
from speedwell.compiler.kernels.passes.versions import split_versions
from speedwell.compiler.kernels.passes.windows import slide_windows
from speedwell.compiler.passes.class_tags import spell_out_classes
from speedwell.compiler.passes.sharing import share_repeats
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
    cells: bool = False
    """Find a point's neighbours through a grid."""
    plain: bool = False
    """For a kernel that has no support code, and no original to fall back on."""
    unrolled: bool = True
    """Whether a plain one's short loops of known length are written out."""


# Made once, since `Optimiser` knows a pass by its identity.
_group_neighbours = partial(group_masks, by_distance=True)
_slide_exactly = partial(slide_windows, may_round=False)
_run_exactly_in_lanes = partial(run_in_lanes, may_round=False)


def passes(schedule: Schedule) -> Iterator[Pass]:
    stages = (_plain_passes,) if schedule.plain else (_on_whole_arrays, _on_loops, _finishing)
    for stage in stages:
        yield from stage(schedule)


def _on_whole_arrays(schedule: Schedule) -> Iterator[Pass]:
    """These remove work, while a sum, a mask or a sort is still one node."""
    yield fuse_products
    if schedule.tiny:
        yield fix_tiny_extents
    yield simplify
    if not schedule.exact:
        yield spell_out_products
    yield from (remove_checks, share_repeats, tabulate, simplify, lists_as_arrays)
    yield from (_group_neighbours if schedule.cells else group_masks, store_under_masks, iterate_per_element)
    yield fuse if schedule.recompute else fuse_without_repeats
    yield from (sort_ends_only, _slide_exactly if schedule.exact else slide_windows)
    yield from (tabulate_integers, search_under_roots, add_abreast, find_extremes)
    if not schedule.exact:
        yield share_differences


def _on_loops(schedule: Schedule) -> Iterator[Pass]:
    """These arrange the loops for registers, caches and threads."""
    yield from (scalarise, simplify, copy_small_arrays, unroll, simplify, keep_in_registers, split_versions, simplify)
    yield from (rows_outermost, merge_loops, remove_checks, simplify, hoist, compare_under_roots, simplify)
    yield from (free_trips, mark_independent)
    if schedule.lookahead:
        yield compute_ahead
    if not schedule.exact:
        yield from (relax, add_abreast)
    yield from (transpose_operands, add_in_blocks, interleave, peel, remove_checks, simplify, outline_nests)
    if schedule.threads:
        yield use_threads


def _finishing(schedule: Schedule) -> Iterator[Pass]:
    """These make the code read well, or must see it as it will be printed."""
    yield from (remember_values, copy_in_branches, check_at_once, settle_flags)
    yield from (spell_out_classes, grow_in_place, inline_cheap, tidy, fewer_checks, compare_magnitudes)
    yield _run_exactly_in_lanes if schedule.exact else run_in_lanes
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
