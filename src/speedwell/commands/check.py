"""`speedwell check`."""

import os
import sys
from pathlib import Path

import click


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
def check(paths: tuple[Path, ...]) -> None:
    """Name each fast path whose original code has been edited, and exit 1 if there is one.

    PATHS are files or folders; the default is the current folder. No code is run.
    """
    from speedwell.patch.installed import health_of, patched_files

    found = [health for path in patched_files(paths or [Path()]) for health in health_of(path)]
    stale = [health for health in found if health.problem]
    for health in stale:
        click.echo(f"{os.path.relpath(health.path)}:{health.line}: {health.entry} is stale: {health.problem}")
    if stale:
        click.echo(
            f"{len(stale)} of {len(found)} fast paths are stale. Run `speedwell fix` again, or `speedwell undo`."
        )
        sys.exit(1)
    click.echo(f"Fast paths: {len(found)} found, none stale.")
