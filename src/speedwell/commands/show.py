"""`speedwell show`."""

from pathlib import Path

import click

from speedwell.commands import options
from speedwell.commands.options import FILE, check_destinations, write
from speedwell.errors import UserError


@click.command()
@options.top
@options.sort
@options.html
@click.argument("file", type=FILE)
@click.argument("other", type=FILE, required=False)
def show(file: Path, other: Path | None, top: int, sort: str, html_file: Path | None) -> None:
    """Print a profile that `profile --json` saved, or two side by side."""
    from speedwell.report.profile_summary import side_by_side, summary
    from speedwell.report.saved import load
    from speedwell.report.terminal import rendered

    if other and html_file:
        raise UserError("--html shows one profile, not two")
    report = load(file)
    if html_file:
        from speedwell.report.page import page

        check_destinations({"FILE": file, "--html": html_file})
        write(html_file, page(report))
    parts = side_by_side(report, load(other), top, sort) if other else summary(report, top, sort)
    print(rendered(parts).lstrip("\n"))
