"""`speedwell fix`."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from speedwell.errors import UserError

if TYPE_CHECKING:
    from speedwell.fix.result import FixResult

FILE = click.Path(dir_okay=False, path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
@click.option("--apply", is_flag=True, help="Change the source files too. `speedwell undo` changes them back.")
@click.option("--patch", type=FILE, default="speedwell.patch", show_default=True, help="Where to write the patch.")
@click.option("--json", "json_file", type=FILE, help="Also write the result as JSON.")
@click.option("--exact", is_flag=True, help="Allow only rewrites whose results are the same in every bit.")
@click.option("--ignore-startup", is_flag=True, help="Leave imports out of the timing, for a short run of a long job.")
@click.option("--budget", type=POSITIVE, metavar="SECONDS", help="Stop each run after this long.")
@click.option("--only", multiple=True, metavar="NAME", help="Patch only this file, folder, class or function.")
@click.option("--skip", multiple=True, metavar="NAME", help="Leave this file, folder, class or function alone.")
@click.option(
    "--capture-limit", type=POSITIVE, default=2048, show_default=True, metavar="MB", help="Memory for captured inputs."
)
@click.option("-y", "--yes", is_flag=True, help="Run the program again even if it has side effects.")
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ARGS...]")
def fix(
    words: tuple[str, ...],
    is_module: bool,
    apply: bool,
    patch: Path,
    json_file: Path | None,
    exact: bool,
    ignore_startup: bool,
    budget: float | None,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    capture_limit: float,
    yes: bool,
) -> None:
    """Make a program faster, and write the verified patch.

    The program runs several times. Everything after SCRIPT or MODULE is passed to it.
    """
    from speedwell.fix.pipeline import fix_program
    from speedwell.fix.settings import Settings, with_project_settings
    from speedwell.observe.target import program_from
    from speedwell.patch.edits import apply_edits
    from speedwell.report.fix_summary import as_json, print_summary
    from speedwell.report.progress import Progress

    program = program_from(words, is_module)
    if "" in only + skip:
        raise UserError("--only and --skip need a name")
    settings = with_project_settings(Settings(budget, exact, ignore_startup, only, skip, capture_limit), Path.cwd())
    for path in filter(None, (patch, json_file)):
        _check_destination(path)
    # So that a polite kill, like Ctrl-C, still puts the program's files back.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Progress(assume_yes=yes) as progress:
        result = fix_program(program, settings, progress)

    next_step = "The patch in place is up to date." if result.changes else ""
    if result.edits:
        next_step = _write_patch(result, patch)
        if apply:
            apply_edits(result.edits)
            names = ", ".join(os.path.relpath(edit.path) for edit in result.edits)
            next_step = f"Applied to {names}. `speedwell undo` takes it out."
    if json_file:
        _write(json_file, as_json(result, str(patch) if result.edits else None, apply and bool(result.edits)).encode())
    print_summary(result, next_step, ignore_startup)


def _check_destination(path: Path) -> None:
    """Before the work, not after it."""
    if path.suffix == ".py":
        raise UserError(f"will not write over the Python file {path}; give --patch and --json a file name of their own")
    if not os.access(path.resolve().parent, os.W_OK):
        raise UserError(
            f"cannot write {path}: its folder is missing or read-only. --patch and --json choose the place."
        )


def _write(path: Path, data: bytes) -> None:
    from speedwell.patch.edits import Edit, apply_edits, contents

    if path.exists() and not path.is_file():
        path.write_bytes(data)  # a pipe or a device
    else:
        apply_edits([Edit(path.resolve(), contents(path), data)])


def _write_patch(result: "FixResult", patch: Path) -> str:
    """Gives the advice on how to apply it."""
    from speedwell.patch.edits import unified_diff

    here = Path.cwd().resolve()
    root = Path(os.path.commonpath([here, *(edit.path.parent for edit in result.edits)]))
    _write(patch, unified_diff(result.edits, root))
    command = ["git", "apply", str(patch)] if root == here else ["git", "-C", str(root), "apply", str(patch.resolve())]
    return f"Wrote {patch}. Apply it with `{shlex.join(command)}`."
