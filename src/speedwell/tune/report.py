"""Shows a run of `tune`: its progress, its two tables, and the same facts as JSON."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from speedwell.tune.results import Outcome, Progress, Status, Tuning

JSON_FORMAT = 1
QUIET_CORES = 0.25


@contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[Progress], None]]:
    doing = progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (progress.BarColumn(24), progress.TaskProgressColumn(), progress.TimeElapsedColumn(), doing)
    with progress.Progress(
        *columns, console=console, transient=True, expand=True, refresh_per_second=2, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def show(event: Progress) -> None:
            # `update` cannot take a total back to None, which is what makes the bar pulse.
            bar.tasks[0].total = None if event.fraction is None else 1
            bar.update(task, description=event.doing, completed=min(event.fraction or 0, 0.99))

        yield show


def number(value: float | None, pattern: str, scale: float = 1) -> str:
    return "-" if value is None else pattern.format(value * scale)


def table(first: str, *numeric: str) -> Table:
    columns = (Column(f" {header}", justify="right", no_wrap=True) for header in numeric)
    names = Column(first, overflow="fold")
    return Table(names, *columns, box=box.SIMPLE_HEAD, pad_edge=False, padding=0)


def operator_table(tuning: Tuning) -> Table:
    total = sum(operator.seconds or 0 for operator in tuning.operators) or 1
    rows = table("TVM operator", "calls", "share", "trials", "schedule")
    for operator in sorted(tuning.operators, key=lambda operator: -(operator.seconds or 0)):
        status = f"{operator.status} ({operator.rule})" if operator.rule else operator.status
        rows.add_row(
            Text(operator.name.removeprefix("fused_")),
            str(operator.calls),
            number(operator.seconds, "{:.1%}", 1 / total),
            str(operator.trials),
            Text(status, style="bold red" if operator.status is Status.FALLBACK else ""),
        )
    return rows


def race_table(outcome: Outcome) -> Table:
    rows = table("entrant", "threads", "load s", "median ms", "p95 ms", "error", "speed")
    for standing in outcome.standings:
        if standing.error is not None:
            rows.add_row(
                standing.entrant.label,
                str(standing.entrant.threads),
                number(standing.load_seconds, "{:.2f}"),
                number(standing.median_seconds, "{:.3f}", 1e3),
                number(standing.p95_seconds, "{:.3f}", 1e3),
                number(standing.error, "{:.1e}"),
                number(standing.speedup, "{:.2f}x" if (standing.speedup or 0) >= 0.1 else "{:.3f}x"),
                style="bold green" if standing.entrant == outcome.winner else "dim" if standing.reason else "",
            )
    return rows


def show(outcome: Outcome, folder: Path, console: Console) -> None:
    def say(line: str, style: str = "") -> None:
        console.print(Text(line, style=style), soft_wrap=True)

    if outcome.tuning:
        console.print(operator_table(outcome.tuning))
        for note in outcome.tuning.notes:
            say(note, "yellow")
    console.print(race_table(outcome))
    say(f"Speed is against default ONNX Runtime; error against unoptimised, over {outcome.samples} inputs.", "dim")
    for standing in outcome.standings:
        if standing.reason:
            say(f"Left out {standing.entrant.label}: {standing.reason}", "yellow")
    if outcome.busy_cores > QUIET_CORES:
        say(
            f"Other programs kept {outcome.busy_cores:.1f} cores busy during the race, which can change its order. "
            "Race again with --budget 0 when the machine is quiet.",
            "yellow",
        )

    winner = next(standing for standing in outcome.standings if standing.entrant == outcome.winner)
    if winner.entrant == outcome.baseline:
        say("Nothing is clearly faster than default ONNX Runtime, so that is what was saved.", "bold")
    else:
        gain = f", {winner.speedup:.2f}x as fast as default ONNX Runtime" if winner.speedup else ""
        say(f"Winner: {winner.entrant.label} on {winner.entrant.threads} thread(s){gain}.", "bold")
    say(f"Run it with: speedwell.load({str(folder)!r}).run(None, inputs)")


def as_json(outcome: Outcome) -> str:
    facts = asdict(outcome)
    for standing in facts["standings"]:
        if standing["error"] == math.inf:  # JSON has no infinity; the reason says that the results differ.
            standing["error"] = None
    return json.dumps({"format": JSON_FORMAT, **facts}, indent=2) + "\n"
