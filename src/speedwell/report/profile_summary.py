"""A profile in the terminal, or two side by side."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from speedwell.profiling.diagnose.finding import duration, total
from speedwell.report.saved import Report
from speedwell.report.tables import LineRow, function_rows, hot_lines, line_rows, overview, stake, working
from speedwell.report.terminal import columns, grid

_MOST_FINDINGS = 5


def summary(report: Report, top: int, sort: str) -> Iterator[RenderableType]:
    yield Text.assemble("\n", (report.program, "bold"), "\n", overview(report))
    seconds = total(working(report))
    if seconds:
        yield _heading("Functions")
        counted = [">calls"] * (report.mode == "calls")
        table = columns(">own", ">", ">cumulative", ">", *counted, "function", "file")
        for row in function_rows(report, sort)[:top]:
            times = [text for part in (row.own, row.cumulative) for text in (_time(part), f"{part / seconds:.0%}")]
            table.add_row(*times, *(f"{row.calls or 0:,}" for _ in counted), Text(row.name, "bold"), Text(row.path))
        yield table
        for path, rows in line_rows(report).items():
            if hot := hot_lines(rows):
                yield _heading(path)
                yield _source(hot, with_hits=report.mode == "lines")
    yield from _findings(report)


def _heading(text: str) -> Text:
    return Text(f"\n{text}", style="bold")


def _time(seconds: float) -> str:
    return duration(seconds) if seconds else "-"


def _source(rows: list[LineRow], with_hits: bool) -> RenderableType:
    table = columns(">line", ">share", ">time", *[">hits"] * with_hits, "source")
    indent = min((len(row.text) - len(row.text.lstrip()) for row in rows if row.text), default=0)
    for before, row in zip([rows[0], *rows], rows, strict=False):
        if row.number > before.number + 1:
            table.add_row(":", style="dim")
        shown = row.share >= 0.001
        style = "bold red" if row.share >= 0.2 else "yellow" if row.share >= 0.05 else ""
        code = "".join(filter(str.isprintable, row.text[indent:]))
        table.add_row(
            Text(str(row.number), "dim"),
            Text(f"{row.share:.1%}" if shown else "", style),
            _time(row.seconds) if shown else "",
            *[f"{row.hits:,}" if row.hits else ""] * with_hits,
            Text.assemble(code, (f"  <- {row.note}" if row.note and shown else "", "cyan")),
        )
    return table


def _findings(report: Report) -> Iterator[RenderableType]:
    yield _heading("Findings" if report.findings else "No findings: no known cause of slowness stands out.")
    shown = [found for rank, found in enumerate(report.findings) if rank < _MOST_FINDINGS or not found.seconds]
    for rank, found in enumerate(shown, 1):
        place = f"{found.path}:{found.line} in {found.function}"
        yield Text.assemble("\n" * (rank > 1), (f"{rank}. {found.title}", "bold"), f"  {place}  ", stake(found, report))
        fix = "`speedwell fix` can try this." if found.fixable else "`speedwell fix` does not change this."
        yield grid([("evidence", found.evidence), ("cause", found.cause), ("remedy", found.remedy), ("fix", fix)])
    if report.mode != "sample":
        yield Text("Most findings need --mode sample, which also looks at the program's arrays.", style="dim")


def side_by_side(first: Report, second: Report, top: int, sort: str) -> Iterator[RenderableType]:
    for label, report in (("A", first), ("B", second)):
        yield Text.assemble((f"{label}: {report.program}", "bold"), f"\n   {overview(report)}")
    sides = [function_rows(report, sort) for report in (first, second)]
    # Two versions of a script are often two files, so a name that is unambiguous is enough to pair by.
    repeated = {row.name for rows in sides for row in rows if sum(other.name == row.name for other in rows) > 1}
    old, new = ({row.name + f" ({row.path})" * (row.name in repeated): row for row in rows} for rows in sides)
    names = sorted(old | new, key=lambda name: -max(getattr(side.get(name), sort, 0) or 0 for side in (old, new)))
    table = columns(">own A", ">own B", ">change", ">cumulative A", ">cumulative B", ">change", "function")
    for name in names[:top]:
        cells: list[RenderableType] = []
        for measure in ("own", "cumulative"):
            before, after = (getattr(side.get(name), measure, 0.0) for side in (old, new))
            change = f"{'-' if after < before else '+'}{duration(abs(after - before))}" if after != before else ""
            cells += [_time(before), _time(after), Text(change, "green" if after < before else "red")]
        table.add_row(*cells, Text(name, "bold"))
    yield _heading("Functions")
    yield table
    for label, report in (("A", first), ("B", second)):
        yield _heading(f"Findings in {label}" if report.findings else f"No findings in {label}")
        if report.findings:
            yield grid((stake(found, report), f"{found.path}:{found.line}", found.title) for found in report.findings)
