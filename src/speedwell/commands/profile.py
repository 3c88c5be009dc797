"""`speedwell profile`."""

import sys
from pathlib import Path

import click

from speedwell.commands import options
from speedwell.commands.options import FILE, check_destinations, write
from speedwell.errors import UserError


@click.command(context_settings={"allow_interspersed_args": False})
@options.module
@click.option(
    "--mode",
    type=click.Choice(["sample", "lines", "calls"]),
    default="sample",
    show_default=True,
    help="`lines` counts each line's hits and `calls` each function's calls, but both slow the program.",
)
@options.top
@options.sort
@click.option("--json", "json_file", type=FILE, help="Save the profile, for `speedwell show`.")
@click.option("--speedscope", type=FILE, help="Save the stacks in speedscope's format.")
@options.html
@click.option("--pstats", type=FILE, help="With --mode calls, save cProfile's own statistics.")
@options.words
def profile(
    words: tuple[str, ...],
    is_module: bool,
    mode: str,
    top: int,
    sort: str,
    json_file: Path | None,
    speedscope: Path | None,
    html_file: Path | None,
    pstats: Path | None,
) -> None:
    """Show where a program's time goes, and why.

    The program runs once. Everything after SCRIPT or MODULE is passed to it, and its exit status is passed on.
    """
    from speedwell.observe.sampler import Profile
    from speedwell.observe.target import program_from
    from speedwell.profiling.counters import CallCounts, LineCounts
    from speedwell.profiling.measurement import measurement_of, profiled_run
    from speedwell.report import saved
    from speedwell.report.profile_summary import summary
    from speedwell.report.terminal import rendered

    if mode != "calls" and (pstats or sort == "calls"):
        raise UserError(f"{'--pstats' if pstats else '--sort calls'} needs --mode calls")
    program = program_from(words, is_module)
    check_destinations({"--json": json_file, "--speedscope": speedscope, "--html": html_file, "--pstats": pstats})
    run = profiled_run(program, mode)
    if not run.all(Profile):
        click.echo("speedwell: the program crashed, was killed or called os._exit, so there is no profile", err=True)
        sys.exit(run.status)

    counts = [*(lines.hits for lines in run.all(LineCounts)), *(calls.calls for calls in run.all(CallCounts)), {}][0]
    report = saved.report_of(measurement_of(run, {}), str(program), run.status, run.seconds, mode, counts)
    try:
        if json_file:
            write(json_file, saved.as_json(report))
        if speedscope:
            write(speedscope, saved.as_speedscope(report))
        if pstats:
            write(pstats, run.all(CallCounts)[0].pstats)
        if html_file:
            from speedwell.report.page import page

            write(html_file, page(report))
    finally:
        print(rendered(summary(report, top, sort)))
    sys.exit(run.status)
