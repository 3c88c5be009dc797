"""A comparison in the terminal and in a notebook."""

from collections.abc import Sequence
from html import escape

from speedwell.comparison import result
from speedwell.comparison.result import is_measurable
from speedwell.profiling.diagnose.finding import duration
from speedwell.report.terminal import times
from speedwell.verify.timing import Ratio


class Comparison(result.Comparison):
    """One that shows itself."""

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("", "time", "speed (95% interval)", "results")]
        for one in self.contestants:
            results = "DIFFERENT" if one.difference else "identical" if one.identical else "the same up to rounding"
            is_first = one is self.contestants[0]
            seconds = duration(one.seconds) if one.seconds else "-"
            rows.append(
                (one.name, seconds, "baseline" if is_first else _speed(one.speedup), "" if is_first else results)
            )
        return rows

    def _verdict(self) -> list[str]:
        first = self.contestants[0]
        lines = [
            f"{one.name} differs from {first.name}: {one.difference}" for one in self.contestants if one.difference
        ]
        if self.winner:
            lines.append(f"Fastest: {self.winner}, over {len(first.times)} rounds.")
        elif len(leaders := self.leaders()) > 1:
            names = " and ".join(leader.name for leader in leaders)
            lines.append(f"There is no measurable difference between {names}, over {len(first.times)} rounds.")
        return [*lines, *self.notes]

    def __repr__(self) -> str:
        rows = self._rows()
        name, time, speed, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = [f"{a:<{name}}  {b:>{time}}  {c:<{speed}}  {d}".rstrip() for a, b, c, d in rows]
        return "\n".join([*table, "", *self._verdict()])

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(c)}</{tag}>' for c in cells) + "</tr>"

        head, *body = self._rows()
        verdict = "".join(f"<p>{escape(line)}</p>" for line in self._verdict())
        return f"<table>{row(head, 'th')}{''.join(row(cells, 'td') for cells in body)}</table>{verdict}"


def _speed(ratio: Ratio | None) -> str:
    if ratio is None:
        return "-"
    if not is_measurable(ratio):
        return f"no measurable difference ({times(ratio.low)} to {times(ratio.high)})"
    if ratio.estimate > 1:
        return f"{times(ratio.estimate)} faster ({times(ratio.low)} to {times(ratio.high)})"
    return f"{times(1 / ratio.estimate)} slower ({times(1 / ratio.high)} to {times(1 / ratio.low)})"
