"""Where the passes for stencils go in the order."""

from collections.abc import Callable
from typing import Any

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.passes.differences import share_differences
from speedwell.compiler.kernels.passes.fuse import fuse, fuse_without_repeats
from speedwell.compiler.kernels.passes.masks import store_under_masks
from speedwell.compiler.kernels.passes.matrix_vector import spell_out_products
from speedwell.compiler.kernels.passes.merge import merge_loops
from speedwell.compiler.kernels.passes.rows import rows_outermost
from speedwell.compiler.kernels.passes.scalarise import scalarise
from speedwell.compiler.passes.simplify import simplify

RACED: tuple[str, ...] = ()
"""Options that are raced where they change the code. `schedule.options` has the one in hand."""


def amend(steps: list[Callable[[Program], Program]], schedule: Any) -> list[Callable[[Program], Program]]:
    if not schedule.exact:
        steps.insert(steps.index(simplify) + 1, spell_out_products)
        steps.insert(steps.index(scalarise), share_differences)
    steps.insert(steps.index(fuse if schedule.recompute else fuse_without_repeats), store_under_masks)
    steps.insert(steps.index(merge_loops), rows_outermost)
    return steps
