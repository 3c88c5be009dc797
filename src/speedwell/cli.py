"""The `speedwell` command."""

from importlib import import_module
from typing import Any

import click

from speedwell import __version__
from speedwell.errors import UserError
from speedwell.runtime.guards.nesting import room_to_recurse

COMMANDS = ("fix", "undo", "check", "profile", "show", "compare", "tune")


class Commands(click.Group):
    """Finds `speedwell NAME` as the function NAME in `speedwell.commands.NAME`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"speedwell.commands.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with room_to_recurse():
                return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="speedwell")
def main() -> None:
    """Find out why numerical Python is slow, and get a verified, faster patch."""
