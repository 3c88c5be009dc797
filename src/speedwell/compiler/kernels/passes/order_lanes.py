"""Where the passes for lanes go in the order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.passes.buffers import reuse_buffers
from speedwell.compiler.kernels.passes.complex_products import fuse_products
from speedwell.compiler.kernels.passes.free_trips import free_trips
from speedwell.compiler.kernels.passes.fuse import fuse, fuse_without_repeats
from speedwell.compiler.kernels.passes.lanes import run_in_lanes
from speedwell.compiler.kernels.passes.magnitudes import compare_magnitudes
from speedwell.compiler.kernels.passes.parallel import mark_independent
from speedwell.compiler.kernels.passes.per_element import iterate_per_element

RACED: tuple[str, ...] = ()
"""Options that are raced where they change the code. `schedule.options` has the one in hand."""
_EXACT_LANES = partial(run_in_lanes, may_round=False)


def amend(steps: list[Callable[[Program], Program]], schedule: Any) -> list[Callable[[Program], Program]]:
    ahead: dict[Any, list[Callable[[Program], Program]]] = {
        fuse: [iterate_per_element],
        fuse_without_repeats: [iterate_per_element],
        mark_independent: [free_trips],
        reuse_buffers: [compare_magnitudes, _EXACT_LANES if schedule.exact else run_in_lanes],
    }
    return [fuse_products, *(each for step in steps for each in (*ahead.get(step, ()), step))]
