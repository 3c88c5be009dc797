"""One self-contained HTML page. The user's text reaches it only through Jinja's escaping, and never in a script."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from speedwell.fixing.result import FixResult
from speedwell.patch.edits import is_support, unified_diff
from speedwell.profiling.bursts import Inspection
from speedwell.profiling.diagnose.finding import duration, grouped, total
from speedwell.profiling.inspector import Callees
from speedwell.profiling.measurement import Measurement
from speedwell.profiling.samples import Sample
from speedwell.report.saved import Report, report_of
from speedwell.report.tables import function_rows, hot_lines, line_rows, overview, stake, working
from speedwell.report.terminal import times

_NARROWEST_BOX = 0.001
_MOST_FUNCTIONS = 15


@dataclass(frozen=True)
class Box:
    """Of the flame graph. `start` and `width` are fractions of the whole."""

    label: str
    depth: int
    start: float
    width: float
    kind: str

    @property
    def hue(self) -> int:
        return 12 + zlib.crc32(self.label.partition(":")[0].encode()) % 36


def _boxes(samples: Sequence[Sample], depth: int, start: float, whole: float) -> Iterator[Box]:
    def frame(sample: Sample) -> tuple[str, int, str, str] | None:
        if depth < len(sample.places):
            place = sample.places[depth]
            return place.path, place.line, f"{place.function}:{place.line}", "user"
        if depth == len(sample.places) and sample.library:
            return "", 0, sample.library, "waiting" if sample.activity == "waiting" else "library"
        return None

    for (*_, label, kind), inside in sorted(grouped(samples, frame).items(), key=lambda item: item[0]):
        if (width := total(inside) / whole) >= _NARROWEST_BOX:
            yield Box(label, depth, start, width, kind)
            yield from _boxes(inside, depth + 1, start, whole)
        start += width


def fix_page(result: FixResult) -> str:
    measured = result.measured or Measurement((), Inspection(), {}, Callees({}))
    report = report_of(measured, result.program, 0, result.seconds, "sample", {})
    shown = [edit for edit in result.edits if not is_support(edit)]
    own_first = sorted(shown, key=lambda edit: edit.path.stem.rstrip("_").endswith("_fast"))
    return page(report, result, unified_diff(own_first, result.root).decode(errors="replace"))


def page(report: Report, fixed: FixResult | None = None, diff: str = "") -> str:
    samples = working(report)
    files = {path: hot_lines(rows, context=4) for path, rows in line_rows(report).items()}
    environment = Environment(
        loader=PackageLoader("speedwell.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(duration=duration, times=times, percent=lambda share: f"{share:.1%}")
    return environment.get_template("page.html").render(
        report=report,
        overview=overview(report),
        seconds=total(samples) or 1,
        findings=[(found, stake(found, report)) for found in report.findings],
        functions=function_rows(report)[:_MOST_FUNCTIONS],
        files={path: rows for path, rows in files.items() if rows},
        hottest=max((row.share for rows in files.values() for row in rows), default=1),
        boxes=list(_boxes(samples, 0, 0.0, total(samples) or 1)),
        fixed=fixed,
        diff=diff.splitlines(),
    )
