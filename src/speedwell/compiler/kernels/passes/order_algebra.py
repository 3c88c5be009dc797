"""Where the passes for algebra go in the order."""

from collections.abc import Callable
from typing import Any

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.passes.abreast import add_abreast
from speedwell.compiler.kernels.passes.blocks import add_in_blocks
from speedwell.compiler.kernels.passes.checks import remove_checks
from speedwell.compiler.kernels.passes.extremes import find_extremes
from speedwell.compiler.kernels.passes.flags import copy_in_branches
from speedwell.compiler.kernels.passes.hoist import hoist
from speedwell.compiler.kernels.passes.interleave import interleave
from speedwell.compiler.kernels.passes.lookups import tabulate_integers
from speedwell.compiler.kernels.passes.memos import remember_values
from speedwell.compiler.kernels.passes.relax import relax
from speedwell.compiler.kernels.passes.roots import compare_under_roots, search_under_roots
from speedwell.compiler.kernels.passes.scalarise import scalarise
from speedwell.compiler.kernels.passes.tabulate import tabulate
from speedwell.compiler.kernels.passes.transposing import transpose_operands
from speedwell.compiler.passes.sharing import share_repeats

RACED: tuple[str, ...] = ()
"""Options that are raced where they change the code. `schedule.options` has the one in hand."""


def amend(steps: list[Callable[[Program], Program]], schedule: Any) -> list[Callable[[Program], Program]]:
    steps = [step for step in steps if step is not tabulate]
    at = steps.index(remove_checks) + 1
    steps[at:at] = [share_repeats, tabulate]
    steps.insert(steps.index(scalarise), tabulate_integers)
    steps.insert(steps.index(scalarise), search_under_roots)
    steps.insert(steps.index(scalarise), add_abreast)
    steps.insert(steps.index(scalarise), find_extremes)
    steps.insert(steps.index(hoist) + 1, compare_under_roots)
    if relax in steps:
        steps.insert(steps.index(relax) + 1, add_abreast)
    steps.insert(steps.index(interleave), transpose_operands)
    steps.insert(steps.index(interleave), add_in_blocks)
    steps.insert(steps.index(copy_in_branches), remember_values)
    return steps
