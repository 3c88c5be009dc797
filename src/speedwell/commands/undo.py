"""`speedwell undo`."""

import os
from pathlib import Path

import click


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
def undo(paths: tuple[Path, ...]) -> None:
    """Take the fast paths out again, keeping your later edits.

    PATHS are files or folders; the default is the current folder.
    """
    from speedwell.patch.dependencies import dependency_edits
    from speedwell.patch.edits import apply_edits
    from speedwell.patch.installed import fast_files_of, patched_files, removal_of
    from speedwell.patch.support_folder import support_edits

    files = patched_files(paths or [Path()])
    kept = [fast.path for path in files for fast in fast_files_of(path) if fast.edited]
    edits = {edit.path: edit for path in files for edit in removal_of(path)}
    edits |= {edit.path: edit for edit in dependency_edits(list(edits.values()), {})}
    apply_edits([*edits.values(), *(support := support_edits(list(edits.values())))])
    for edit in edits.values():
        click.echo(f"{'Removed' if edit.after is None else 'Restored'} {os.path.relpath(edit.path)}")
    if removed := sum(edit.after is None for edit in support):
        click.echo(f"Removed {removed} files of support code")
    for path in kept:
        click.echo(f"Kept {os.path.relpath(path)}, which has been edited. Nothing imports it now.")
    if not edits:
        click.echo("There are no fast paths here, so there is nothing to undo.")
