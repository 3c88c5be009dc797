"""`speedwell compare`."""

import sys

import click

from speedwell.commands import options
from speedwell.errors import UserError


class _NotCompared(click.ClickException):
    exit_code = 2


class _PassesOnArguments(click.Command):
    """What follows `--` is the scripts' own. Click would mix it in with their names."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["arguments"] = tuple(args[split + 1 :])
        return rest


@click.command(cls=_PassesOnArguments)
@click.option("--runs", type=click.IntRange(2), metavar="N", help="Time each script this often. [default: 5 to 20]")
@click.option(
    "--rtol",
    type=click.FloatRange(0, 1),
    default=1e-10,
    show_default=True,
    help="How far floats may differ, relative to their size. 0 allows no difference.",
)
@options.yes
@click.argument("scripts", nargs=-1, required=True, metavar="OLD.py NEW.py [MORE.py ...] [-- ARGS...]")
def compare(scripts: tuple[str, ...], arguments: tuple[str, ...], runs: int | None, rtol: float, yes: bool) -> None:
    """Check that scripts give the same results, and race them.

    The exit status is 0 if they agree, 1 if they differ, and 2 if they could not be compared.
    """
    from speedwell.comparison.programs import compare_programs
    from speedwell.observe.target import program_from
    from speedwell.report.comparison import Comparison
    from speedwell.report.progress import Progress

    if len(scripts) < 2:
        raise click.UsageError("Name at least two scripts.")
    options.exit_on_polite_kill()
    try:
        programs = [program_from([script, *arguments], is_module=False) for script in scripts]
        with Progress(yes, "speedwell runs each script several times.") as progress:
            comparison = compare_programs(programs, runs, rtol, progress)
    except UserError as error:
        raise _NotCompared(str(error)) from None
    print(Comparison(**vars(comparison)))
    sys.exit(0 if comparison.same else 1)
