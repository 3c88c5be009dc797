"""The order of the passes that take a staged program to loops that Numba compiles well."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from speedwell.ir.nodes import Program
from speedwell.passes.buffers import reuse_buffers
from speedwell.passes.checks import remove_checks
from speedwell.passes.fuse import fuse
from speedwell.passes.growth import grow_in_place
from speedwell.passes.merge import merge_loops
from speedwell.passes.parallel import mark_independent, use_threads
from speedwell.passes.peel import peel
from speedwell.passes.registers import fix_tiny_extents, keep_in_registers, unroll
from speedwell.passes.relax import relax
from speedwell.passes.scalarise import scalarise
from speedwell.passes.simplify import simplify
from speedwell.passes.small_arrays import copy_small_arrays
from speedwell.passes.tidy import tidy

Pass = Callable[[Program], Program]


@dataclass(frozen=True)
class Schedule:
    """The choices that only a race can make."""

    recompute: int = 24
    """How much work per element fusion may repeat to spare an array."""
    exact: bool = False
    threads: bool = False
    tiny: bool = False
    """Specialise on the inputs' tiny extents."""


def passes(schedule: Schedule) -> Iterator[Pass]:
    if schedule.tiny:
        yield fix_tiny_extents
    yield from (simplify, remove_checks, simplify)
    yield from (partial(fuse, recompute=schedule.recompute), scalarise, simplify)
    yield from (copy_small_arrays, unroll, simplify, keep_in_registers, simplify)
    yield from (merge_loops, remove_checks, simplify, mark_independent)
    if not schedule.exact:
        yield relax
    yield from (peel, remove_checks, simplify)
    if schedule.threads:
        yield use_threads
    yield from (grow_in_place, reuse_buffers, tidy)


def optimise(program: Program, schedule: Schedule) -> Program:
    for step in passes(schedule):
        program = step(program)
    return program
