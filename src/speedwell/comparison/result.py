"""The result of a comparison."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from speedwell.verify.timing import Ratio, speedup

# Where a function's code and data happen to lie in memory moves its time by this much, and no repeating removes that.
_LEAST_DIFFERENCE = 1.02


def is_measurable(ratio: Ratio) -> bool:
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


@dataclass(frozen=True)
class Comparison:
    contestants: tuple[Contestant, ...]
    notes: tuple[str, ...] = ()

    @property
    def same(self) -> bool:
        return not any(contestant.difference for contestant in self.contestants)

    @property
    def winner(self) -> str | None:
        """The one that is measurably faster than every other with the right results, if there is one."""
        leaders = self.leaders()
        right = [contestant for contestant in self.contestants if not contestant.difference]
        return leaders[0].name if len(leaders) == 1 < len(right) else None

    def leaders(self) -> list[Contestant]:
        right = [contestant for contestant in self.contestants if not contestant.difference]
        best = min(right, key=lambda contestant: statistics.geometric_mean(contestant.times))
        return [other for other in right if other is best or not is_measurable(speedup(other.times, best.times))]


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
