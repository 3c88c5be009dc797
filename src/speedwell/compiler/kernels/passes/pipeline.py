"""The order of the passes that take a staged program to loops that Numba compiles well."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.passes.buffers import reuse_buffers
from speedwell.compiler.kernels.passes.checks import remove_checks
from speedwell.compiler.kernels.passes.fixed_buffers import copy_small_arrays
from speedwell.compiler.kernels.passes.fuse import fuse, fuse_without_repeats
from speedwell.compiler.kernels.passes.growth import grow_in_place
from speedwell.compiler.kernels.passes.hoist import hoist
from speedwell.compiler.kernels.passes.interleave import interleave
from speedwell.compiler.kernels.passes.lookahead import compute_ahead
from speedwell.compiler.kernels.passes.merge import merge_loops
from speedwell.compiler.kernels.passes.parallel import mark_independent, outline_nests, use_threads
from speedwell.compiler.kernels.passes.peel import peel
from speedwell.compiler.kernels.passes.registers import fix_tiny_extents, keep_in_registers, unroll
from speedwell.compiler.kernels.passes.relax import relax
from speedwell.compiler.kernels.passes.scalarise import scalarise
from speedwell.compiler.kernels.passes.tabulate import tabulate
from speedwell.compiler.kernels.passes.tidy import tidy
from speedwell.compiler.kernels.passes.versions import split_versions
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


def passes(schedule: Schedule) -> Iterator[Pass]:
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
    yield from (grow_in_place, reuse_buffers, tidy)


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
