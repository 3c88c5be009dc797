"""Verifies and races the candidates for a batch of a loop's trips.

The original may replay only trips that the fast path can take. The others plot, log or read, and must not do so again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from speedwell.candidate import AHEAD
from speedwell.fixing.child.candidate_trials import CandidateTrials, Contender
from speedwell.fixing.events import Verified
from speedwell.observe.checkpoint import Checkpoint
from speedwell.runtime.guards.trips import first_trips, trips_in
from speedwell.verify.outcome import Call, seconds_of
from speedwell.verify.perturb import Perturbation
from speedwell.verify.timing import race
from speedwell.verify.trial import Declined, Trial

_RACED_SECONDS, _VARIED_SECONDS = 0.8, 0.03
"""What the original should need for a batch."""
_FEWEST_RACED = 4
_HAND_OVER_SECONDS = 5e-6


@dataclass
class BatchTrials(CandidateTrials):
    trip_seconds: float = 1.0
    """As the profile has it."""

    def __post_init__(self) -> None:
        self.exercise = self._cut_down
        self._count = self._wanted = 1
        self._handed_over = 0.0
        self._entering: dict[str, float] = {}
        super().__post_init__()

    def _cut_down(self, call: Call) -> Call:
        def batch(values: dict[str, Any]) -> Any:
            return call({**values, AHEAD: first_trips(values[AHEAD], self._count)})

        return batch

    def _trial(self, checkpoint: Checkpoint, perturbation: Perturbation, limit: float, actor: str) -> Trial | None:
        """On as many trips as the fast path takes, of those that are wanted."""
        count = self._wanted
        while count := min(count, trips_in(checkpoint.values[AHEAD])):
            self._count, in_hand = count, self._hint()
            try:
                return super()._trial(checkpoint, perturbation, limit, actor)
            except Declined:
                if not self.contenders:
                    break
                count = int(in_hand[0]) if 0 <= in_hand[0] < count else count // 8
        raise Declined("its first trip needs Python")

    def _hint(self) -> Any:
        in_hand = getattr(self.contenders[0].module, "TRIP_IN_HAND", [0])
        in_hand[0] = -1
        return in_hand

    def _must_scout(self) -> bool:
        return True

    def _lacks_a_race(self) -> bool:
        return False

    def _try_captured(self) -> None:
        """Races the longest batch that any arrival gives, since that one tells how rarely Python is needed."""
        arrivals = [(group, checkpoint) for group in self.groups[:3] for checkpoint in reversed(group.checkpoints)]
        self._wanted = self._trips_for(_VARIED_SECONDS)
        self._try_each([(group, checkpoint, False) for group, checkpoint in arrivals])
        self._wanted = max(self._trips_for(_RACED_SECONDS), _FEWEST_RACED)
        reaches = [(*self._reach(checkpoint), group, checkpoint) for _, group, checkpoint in self._hits]
        if self.contenders and reaches:
            self._wanted, _, group, checkpoint = max(reaches, key=lambda reach: reach[0])
            self._handed_over = any(is_cut for _, is_cut, *_ in reaches) / (self._wanted + 1)
            hits = list(self._hits)
            self._try_each([(group, checkpoint, True)])
            self._hits = hits
        self._wanted = self._trips_for(_VARIED_SECONDS)

    def _trips_for(self, seconds: float) -> int:
        return max(1, round(seconds / self.trip_seconds))

    def _reach(self, checkpoint: Checkpoint) -> tuple[int, bool]:
        """How many of the wanted trips the fast path takes, and whether it then needs Python."""
        count = most = min(self._wanted, trips_in(checkpoint.values[AHEAD]))
        while count and self.contenders:
            self._count, in_hand, first = count, self._hint(), self.contenders[0]
            with self.risk(first.candidate.label, self.replay_limit):
                if not self._declines(first, checkpoint):
                    break
            count = int(in_hand[0]) if 0 <= in_hand[0] < count else count * 2 // 3
        return count, count < most

    @staticmethod
    def _declines(contender: Contender, checkpoint: Checkpoint) -> bool:
        finished: list[object] = []
        seconds_of(lambda values: finished.append(contender.call(values)) or {}, checkpoint)  # type: ignore[func-returns-value]
        return not finished

    def _race(self, trial: Trial, took: Sequence[Contender], weight: int) -> None:
        super()._race(trial, took, 1)
        trip, count, self._count = self._original_seconds / self._count, self._count, 1
        self._original_seconds += trip * bool(self._handed_over)
        for contender in self.contenders:
            with self.risk(contender.candidate.label, trip):
                [times] = race(
                    [partial(seconds_of, contender.call, trial.checkpoint)], seconds=0.02, rounds=range(1, 5)
                )
            each_further = (contender.seconds - min(times)) / max(count - 1, 1)
            self._entering[contender.candidate.label] = min(max((min(times) - each_further) / contender.seconds, 0), 1)
            if self._handed_over:  # Each hand-over costs a trip in Python, and a call of the fast path that fails.
                contender.seconds += trip + min(times) + _HAND_OVER_SECONDS
        self._count = count

    def _verified(self, c: Contender) -> Verified:
        return replace(
            super()._verified(c), handed_over=self._handed_over, entering=self._entering.get(c.candidate.label, 0.0)
        )
