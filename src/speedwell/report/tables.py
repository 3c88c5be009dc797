"""A profile summed up by function and by line, for the terminal and the page alike."""

from collections import defaultdict
from dataclasses import dataclass

from speedwell.observe.regions import split_lines
from speedwell.profiling.diagnose.finding import Finding, duration, grouped, total
from speedwell.profiling.samples import Sample, seconds_by
from speedwell.report.saved import Report

_HOT_SHARE = 0.01
_CONTEXT_LINES = 1


@dataclass(frozen=True)
class FunctionRow:
    path: str
    name: str
    own: float
    """In its own lines, and in the libraries that they call."""
    cumulative: float
    calls: int | None


@dataclass(frozen=True)
class LineRow:
    number: int
    text: str
    seconds: float
    share: float
    hits: int | None
    note: str
    """Where most of its time went, if that was not its own operators."""


def working(report: Report) -> list[Sample]:
    return [sample for sample in report.samples if sample.activity != "starting"]


def overview(report: Report) -> str:
    def label(sample: Sample) -> str:
        if sample.activity == "starting":
            return sample.library
        return sample.activity + ("" if sample.thread == "main" else " in other threads")

    parts = ", ".join(f"{name} {duration(seconds)}" for name, seconds in seconds_by(report.samples, label).items())
    ending = f", and ended with status {report.status}" if report.status else ""
    return f"Ran for {duration(report.seconds)}{ending}" + (f": {parts}." if parts else ".")


def stake(found: Finding, report: Report) -> str:
    return f"{found.seconds / total(working(report)):.0%}, {duration(found.seconds)}" if found.seconds else ""


def function_rows(report: Report, sort: str = "own") -> list[FunctionRow]:
    own: dict[tuple[str, str], float] = defaultdict(float)
    cumulative: dict[tuple[str, str], float] = defaultdict(float)
    for sample in working(report):
        functions = [place[:2] for place in (*sample.places, sample.kernel) if place]
        for function in functions[-1:]:
            own[function] += sample.seconds
        for function in dict.fromkeys(functions):
            cumulative[function] += sample.seconds
    calls: dict[tuple[str, str], int] = defaultdict(int)
    for counted in report.counts if report.mode == "calls" else ():
        calls[counted.place[:2]] += counted.count
    rows = [FunctionRow(*key, own[key], cumulative[key], calls.get(key)) for key in {**cumulative, **calls}]
    return sorted(rows, key=lambda row: (-(getattr(row, sort) or 0), -row.cumulative))


def line_rows(report: Report) -> dict[str, list[LineRow]]:
    """Every line of each file that took any time, the hottest file first."""
    samples = [sample for sample in working(report) if sample.places]
    seconds = total(samples)
    lines = grouped(samples, lambda sample: (sample.places[-1].path, sample.places[-1].line))
    hits: dict[tuple[str, int], int] = defaultdict(int)
    for counted in report.counts if report.mode == "lines" else ():
        hits[counted.place.path, counted.place.line] += counted.count

    def row(path: str, number: int, text: str) -> LineRow:
        here = lines.get((path, number), [])
        share = total(here) / (seconds or 1)
        return LineRow(number, text.rstrip().expandtabs(4), total(here), share, hits.get((path, number)), _note(here))

    return {
        path: [row(path, number, text) for number, text in enumerate(split_lines(report.sources.get(path, "")), 1)]
        for path in seconds_by(samples, lambda sample: sample.places[-1].path)
    }


def _note(samples: list[Sample]) -> str:
    def label(sample: Sample) -> str:
        return f"waiting in {sample.library}" if sample.activity == "waiting" else sample.library

    parts = {name: seconds / total(samples) for name, seconds in seconds_by(samples, label).items() if name}
    named = [name if part > 0.95 else f"{name} {part:.0%}" for name, part in parts.items() if part >= 0.15]
    return ", ".join(named[:2])


def hot_lines(rows: list[LineRow], context: int = _CONTEXT_LINES) -> list[LineRow]:
    """Those worth a look, with their neighbours."""
    near = {row.number + step for row in rows if row.share >= _HOT_SHARE for step in range(-context, context + 1)}
    return [row for row in rows if row.number in near]
