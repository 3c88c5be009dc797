"""`speedwell check`."""

import os
import sys
from pathlib import Path

import click


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option("--source-only", is_flag=True, help="Don't check that this environment can run the fast paths.")
def check(paths: tuple[Path, ...], source_only: bool) -> None:
    """Name each fast path that is stale or cannot run in this environment, and exit 1 if there is one.

    PATHS are files or folders; the default is the current folder. None of your code is run.
    """
    from speedwell.patch.installed import fast_files_of, health_of, patched_files
    from speedwell.patch.requirements import unmet_requirements

    files = patched_files(paths or [Path()])
    found = [health for path in files for health in health_of(path)]
    stale = [health for health in found if health.problem]
    for health in stale:
        click.echo(f"{os.path.relpath(health.path)}:{health.line}: {health.entry} is stale: {health.problem}")
    modules = [] if source_only else [fast.path for path in files for fast in fast_files_of(path)]
    unmet = [(path, problem) for path in modules for problem in unmet_requirements(path)]
    for path, problem in unmet:
        click.echo(f"{os.path.relpath(path)} cannot run here: {problem}")
    if stale:
        click.echo(
            f"{len(stale)} of {len(found)} fast paths are stale. Run `speedwell fix` again, or `speedwell undo`."
        )
    if stale or unmet:
        sys.exit(1)
    click.echo(f"Fast paths: {len(found)} found, none stale.")
