"""Where the passes for lanes go in the order."""

from collections.abc import Callable
from typing import Any

from speedwell.compiler.ir.nodes import Program

RACED: tuple[str, ...] = ()
"""Options that are raced where they change the code. `schedule.options` has the one in hand."""


def amend(steps: list[Callable[[Program], Program]], schedule: Any) -> list[Callable[[Program], Program]]:
    return steps
