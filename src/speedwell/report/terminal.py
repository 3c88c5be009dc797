"""Printing that the commands share."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text


def rendered(parts: Iterable[RenderableType]) -> str:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    with console.capture() as screen:
        for part in parts:
            console.print(part)
    text = "\n".join(line.rstrip() for line in screen.get().splitlines())  # a grid pads its last column
    return text.encode(console.encoding, "replace").decode(console.encoding)


def grid(rows: Iterable[Sequence[str]]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return Padding.indent(table, 2)


def columns(*headers: str) -> Table:
    """A plain table. A header that starts with `>` is of numbers."""
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for header in headers:
        is_number = header.startswith(">")
        table.add_column(
            header.lstrip(">"), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    return table


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"
