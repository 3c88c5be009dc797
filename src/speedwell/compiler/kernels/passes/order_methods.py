"""Where the passes for methods go in the order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from speedwell.compiler.ir.nodes import Program
from speedwell.compiler.kernels.passes.comprehensions import lists_as_arrays
from speedwell.compiler.kernels.passes.fuse import fuse, fuse_without_repeats
from speedwell.compiler.kernels.passes.groups import group_masks
from speedwell.compiler.kernels.passes.selection import sort_ends_only
from speedwell.compiler.kernels.passes.windows import slide_windows

RACED: tuple[str, ...] = ("cells",)
"""Options that are raced where they change the code. `schedule.options` has the one in hand."""
_GROUP_NEIGHBOURS, _SLIDE_EXACTLY = partial(group_masks, by_distance=True), partial(slide_windows, may_round=False)


def amend(steps: list[Callable[[Program], Program]], schedule: Any) -> list[Callable[[Program], Program]]:
    at = steps.index(fuse if schedule.recompute else fuse_without_repeats)
    group = _GROUP_NEIGHBOURS if "cells" in schedule.options else group_masks
    slide = _SLIDE_EXACTLY if schedule.exact else slide_windows
    return [*steps[:at], lists_as_arrays, group, steps[at], sort_ends_only, slide, *steps[at + 1 :]]
