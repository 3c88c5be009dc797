"""The result of a comparison, and how it prints."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from speedwell.diagnose.finding import duration
from speedwell.race.timing import Ratio, speedup
from speedwell.report.terminal import times

# Where a function's code and data happen to lie in memory moves its time by this much, and no repeating removes that.
_LEAST_DIFFERENCE = 1.02


def _is_measurable(ratio: Ratio) -> bool:
    return ratio.is_clear and max(ratio.estimate, 1 / ratio.estimate) >= _LEAST_DIFFERENCE


@dataclass(frozen=True)
class Contestant:
    name: str
    times: tuple[float, ...]
    """Seconds, one for each round. Empty if it failed."""
    speedup: Ratio | None
    """Over the first contestant, which itself has none."""
    difference: str | None
    """The first way in which its results depart from those of the first contestant."""
    identical: bool
    """In every bit, as opposed to up to rounding."""

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.times) if self.times else None


@dataclass(frozen=True, repr=False)
class Comparison:
    contestants: tuple[Contestant, ...]
    notes: tuple[str, ...] = ()

    @property
    def same(self) -> bool:
        return not any(contestant.difference for contestant in self.contestants)

    @property
    def winner(self) -> str | None:
        """The one that is measurably faster than every other with the right results, if there is one."""
        leaders = self._leaders()
        right = [contestant for contestant in self.contestants if not contestant.difference]
        return leaders[0].name if len(leaders) == 1 < len(right) else None

    def _leaders(self) -> list[Contestant]:
        right = [contestant for contestant in self.contestants if not contestant.difference]
        best = min(right, key=lambda contestant: statistics.geometric_mean(contestant.times))
        return [other for other in right if other is best or not _is_measurable(speedup(other.times, best.times))]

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
        elif len(leaders := self._leaders()) > 1:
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
    if not _is_measurable(ratio):
        return f"no measurable difference ({times(ratio.low)} to {times(ratio.high)})"
    if ratio.estimate > 1:
        return f"{times(ratio.estimate)} faster ({times(ratio.low)} to {times(ratio.high)})"
    return f"{times(1 / ratio.estimate)} slower ({times(1 / ratio.high)} to {times(1 / ratio.low)})"


@dataclass(frozen=True)
class Verdict:
    difference: str | None = None
    identical: bool = True
    finishes: bool = True


def comparison_of(
    names: Sequence[str], verdicts: Sequence[Verdict], raced: Sequence[Sequence[float]], notes: Sequence[str] = ()
) -> Comparison:
    """`raced` has the times of those that finish, of which the first is one."""
    remaining = iter(raced)
    contestants = []
    for number, (name, verdict) in enumerate(zip(names, verdicts, strict=True), 1):
        own = tuple(max(seconds, 1e-9) for seconds in next(remaining)) if verdict.finishes else ()
        ratio = speedup(raced[0], own) if own and number > 1 else None
        label = f"{name} #{number}" if names.count(name) > 1 else name
        contestants.append(Contestant(label, own, ratio, verdict.difference, verdict.identical))
    return Comparison(tuple(contestants), tuple(notes))
