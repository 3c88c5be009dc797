"""The result of `fix`, on one screen or as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace

from rich.console import RenderableType
from rich.text import Text

from speedwell.fixing.left_alone import LeftAlone
from speedwell.fixing.result import FORMAT, Change, FixResult
from speedwell.report.terminal import grid, rendered, times

_MOST_LEFT_ALONE = 4
_LEAST_PART_SHOWN = 0.05


def as_json(result: FixResult, patch: str | None, applied: bool) -> str:
    fields = asdict(replace(result, edits=(), measured=None, caches={}))
    del fields["edits"], fields["measured"], fields["caches"]
    files = [str(edit.path) for edit in result.edits]
    return json.dumps({"format": FORMAT, **fields, "files": files, "patch": patch, "applied": applied}, indent=2) + "\n"


def print_summary(result: FixResult, next_step: str, ignore_startup: bool) -> None:
    print("\n".join([rendered(_parts(result, ignore_startup)), "", next_step]).rstrip())


def _parts(result: FixResult, ignore_startup: bool) -> Iterator[RenderableType]:
    for change in result.changes:
        yield from _change(change)
    yield ""
    if timing := result.timing:
        scope = "Whole program, start-up aside" if ignore_startup else "Whole program"
        gain = f"{times(timing.before / timing.after)} faster"
        yield Text.assemble(
            (f"{scope}: ", "bold"), f"{timing.before:.2f} s -> {timing.after:.2f} s, ", (gain, "bold green")
        )
    elif not result.changes:
        yield Text(f"Nothing was made faster. The program took {result.seconds:.2f} s.", style="bold")
    if needs := sorted({package for change in result.changes for package in change.needs}):
        compiling = sum(change.compile_seconds for change in result.changes)
        if timing and not ignore_startup:
            compiling = max(timing.first_run - timing.after, compiling, 0.1)
        otherwise = "" if result.changes[0].proved else "; without it the original code runs"
        yield f"The patch needs {', '.join(needs)}{otherwise}. Filling its cache takes about {compiling:.1f} s."
    told = ("blas", "native") if any(left.kind == "tuned" for left in result.left_alone) else ()
    if findings := [found for found in result.findings if not found.fixable and found.kind not in told]:
        yield Text("\nAlso found", style="bold")
        yield grid((f"{found.path}:{found.line}", f"{found.title}. {found.remedy}") for found in findings)
    if result.left_alone:
        yield Text("\nLeft alone", style="bold")
        least = _LEAST_PART_SHOWN * result.left_alone[0].share
        shown = [left for left in result.left_alone[:_MOST_LEFT_ALONE] if left.share >= least]
        for left in shown:
            yield from _left_alone(left)
        if rest := len(result.left_alone) - len(shown):
            yield f"and {rest} smaller one{'s' * (rest > 1)}, which --json lists"
    for note in result.notes:
        yield Text(note, style="yellow")


def _lines(first: int, last: int) -> str:
    return f"{first}-{last}" if last > first else f"{first}"


def _left_alone(left: LeftAlone) -> Iterator[RenderableType]:
    region = left.region
    place = f"{region.path}:{_lines(region.first_line, region.last_line)}"
    yield Text.assemble((place, "bold"), f" in {region.function}, {left.share:.0%} of the time")
    is_elsewhere = (left.path, left.line) != (region.path, region.first_line)
    rows = [("at", f"{left.path}:{left.line}  {left.construct}")] if left.construct or is_elsewhere else []
    rows.append(("why", left.reason))
    rows += [("and at", f"{next_.path}:{next_.line}  {next_.construct}\n{next_.reason}") for next_ in left.further]
    yield grid([*rows, ("advice", left.remedy)])


def _change(change: Change) -> Iterator[RenderableType]:
    lines = _lines(change.first_line, change.last_line)
    yield Text.assemble(
        (f"\n{change.path}:{lines}", "bold"),
        f" in {change.function}, {change.share:.{0 if change.share >= 0.01 else 1}%} of the time: ",
        (f"{times(change.speedup)} faster", "bold green"),
    )
    results = "identical" if change.grade == "identical" else "the same up to rounding"
    checked = f"{results}, on {change.captured_inputs} captured and {change.perturbed_inputs} varied inputs"
    rows = [("why slow", change.why_slow), ("change", change.change), ("the idea", change.heart), ("results", checked)]
    rows += [("asserts", "\n".join(change.checked)), ("proved", "; ".join(change.proved))]
    rows = [row for row in rows if row[1]]
    yield grid(rows + [("note", caveat) for caveat in change.caveats])
