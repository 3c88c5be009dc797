"""Options, and the writing of the files that they name, for the commands that share them."""

import os
import signal
import sys
from pathlib import Path

import click

from speedwell.errors import UserError

FILE = click.Path(dir_okay=False, path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)

module = click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
words = click.argument(
    "words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ARGS...]"
)
yes = click.option("-y", "--yes", is_flag=True, help="Run the program again even if it has side effects.")
html = click.option("--html", "html_file", type=FILE, help="Also write a self-contained HTML page.")
top = click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="Functions to list."
)
sort = click.option(
    "--sort", type=click.Choice(["own", "cumulative", "calls"]), default="own", show_default=True, help="Their order."
)


def check_destinations(paths: dict[str, Path | None]) -> None:
    """Before the work, not after it. The keys are the options."""
    taken: dict[Path, str] = {}
    for option, path in paths.items():
        if path is None:
            continue
        if path.suffix == ".py":
            raise UserError(f"will not write over the Python file {path}; give {option} a file name of its own")
        if _is_device(path):
            continue
        if not os.access(path.resolve().parent, os.W_OK):
            raise UserError(f"cannot write {path}: its folder is missing or read-only. {option} chooses the place.")
        if taken.setdefault(path.resolve(), option) != option:
            raise UserError(f"{taken[path.resolve()]} and {option} both name {path}")


def _is_device(path: Path) -> bool:
    """Or a pipe."""
    return path.exists() and not path.is_file()


def write(path: Path, contents: str | bytes) -> None:
    from speedwell.patch import edits

    data = contents.encode(errors="replace") if isinstance(contents, str) else contents
    if not _is_device(path):
        edits.apply_edits([edits.Edit(path.resolve(), edits.contents(path), data)])
        return
    try:
        path.write_bytes(data)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def exit_on_polite_kill() -> None:
    """So that it still puts the program's files back, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
