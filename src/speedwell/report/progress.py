"""Shows what a command is doing, on standard error: a live line in a terminal, and one line a stage in a pipe."""

import sys
from collections.abc import Sequence
from typing import Self

import click
from rich.console import Console
from rich.text import Text

from speedwell.errors import UserError


class Progress:
    def __init__(self, assume_yes: bool, notice: str) -> None:
        self._assume_yes, self._notice = assume_yes, notice
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._status = self._console.status("")
        self._stage = ""

    def __enter__(self) -> Self:
        self._console.print(self._notice, style="dim")
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def stage(self, text: str) -> None:
        self._stage = text
        if self._console.is_terminal:
            self.detail("")
        else:
            self._console.print(text)

    def detail(self, text: str) -> None:
        printable = "".join(filter(str.isprintable, text))
        self._status.update(Text.assemble(self._stage, "  ", (printable, "dim"), no_wrap=True, overflow="ellipsis"))

    def consent(self, hazards: Sequence[str]) -> None:
        if self._assume_yes:
            return
        listed = [f"  {hazard}" for hazard in hazards[:8]] + [f"  and {len(hazards) - 8} more"] * (len(hazards) > 8)
        message = "\n".join(["speedwell needs to run the program again, but its first run", *listed])
        if not (sys.stdin and sys.stdin.isatty()):
            raise UserError(f"{message}\nIt has run once, as `python` would run it. Pass --yes to let it run again.")
        self._status.stop()
        if not click.confirm(f"{message}\nThe files are put back before each run. Go on?", err=True):
            raise UserError("stopped after one run; no source was changed")
        if self._console.is_terminal:
            self._status.start()
