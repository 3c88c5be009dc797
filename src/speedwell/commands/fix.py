"""`speedwell fix`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from speedwell.commands import options
from speedwell.commands.options import FILE, POSITIVE, check_destinations, write
from speedwell.errors import UserError

if TYPE_CHECKING:
    from speedwell.fixing.result import FixResult


@click.command(context_settings={"allow_interspersed_args": False})
@options.module
@click.option("--apply", is_flag=True, help="Change the source files too. `speedwell undo` changes them back.")
@click.option("--patch", type=FILE, default="speedwell.patch", show_default=True, help="Where to write the patch.")
@click.option("--json", "json_file", type=FILE, help="Also write the result as JSON.")
@options.html
@click.option("--rewrite", is_flag=True, help="Replace the slow lines with plain code: no guard and no other file.")
@click.option("--exact", is_flag=True, help="Allow only rewrites whose results are the same in every bit.")
@click.option("--ignore-startup", is_flag=True, help="Leave imports out of the timing, for a short run of a long job.")
@click.option("--budget", type=POSITIVE, metavar="SECONDS", help="Stop each run after this long.")
@click.option("--only", multiple=True, metavar="NAME", help="Patch only this file, folder, class or function.")
@click.option("--skip", multiple=True, metavar="NAME", help="Leave this file, folder, class or function alone.")
@click.option(
    "--capture-limit", type=POSITIVE, default=2048, show_default=True, metavar="MB", help="Memory for captured inputs."
)
@options.yes
@options.words
def fix(
    words: tuple[str, ...],
    is_module: bool,
    apply: bool,
    patch: Path,
    json_file: Path | None,
    html_file: Path | None,
    rewrite: bool,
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
    from speedwell.fixing.pipeline import fix_program
    from speedwell.fixing.settings import REWRITERS, Settings, with_project_settings
    from speedwell.fixing.warm_caches import write_bytecode, write_caches
    from speedwell.observe.target import program_from
    from speedwell.patch.edits import apply_edits, is_support
    from speedwell.report.fix_summary import as_json, print_summary
    from speedwell.report.progress import Progress

    program = program_from(words, is_module)
    if "" in only + skip:
        raise UserError("--only and --skip need a name")
    settings = with_project_settings(Settings(budget, exact, ignore_startup, only, skip, capture_limit), Path.cwd())
    if rewrite:
        settings = replace(settings, rewrite=True, proposers=tuple(REWRITERS))
    check_destinations({"--patch": patch, "--json": json_file, "--html": html_file})
    options.exit_on_polite_kill()
    with Progress(yes, "speedwell runs your program several times. It changes no source without --apply.") as progress:
        result = fix_program(program, settings, progress)

    next_step = "The patch in place is up to date." if result.changes else ""
    if result.edits:
        command = _write_patch(result, patch)
        next_step = f"Wrote {patch}. Apply it with `{command}`."
        if apply:
            apply_edits(result.edits)
            write_caches(result.caches)
            write_bytecode(result.edits)
            names = ", ".join(os.path.relpath(edit.path) for edit in result.edits if not is_support(edit))
            shared = ", with support code in _speedwell" * any(is_support(e) and bool(e.after) for e in result.edits)
            undoing = f"{command} --reverse" if rewrite else "speedwell undo"
            next_step = f"Applied to {names}{shared}. `{undoing}` takes it out."
    if json_file:
        write(json_file, as_json(result, str(patch) if result.edits else None, apply and bool(result.edits)))
    if html_file:
        from speedwell.report.page import fix_page

        write(html_file, fix_page(result))
    print_summary(result, next_step, ignore_startup)


def _write_patch(result: "FixResult", patch: Path) -> str:
    """Gives the command that applies it."""
    from speedwell.patch.edits import unified_diff

    here, root = Path.cwd().resolve(), result.root
    write(patch, unified_diff(result.edits, root))
    command = ["git", "apply", str(patch)] if root == here else ["git", "-C", str(root), "apply", str(patch.resolve())]
    return shlex.join(command)
