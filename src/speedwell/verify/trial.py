"""One input, on which the original runs once and any number of fast paths are held against it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from speedwell.candidate import Grade
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.limits import TimeUp
from speedwell.verify.facts import Facts, Tolerance, difference, floats_in, largest_error, precision_of, scale_of
from speedwell.verify.outcome import GRADIENT, PRINTED, Call, Outcome, outcome_of
from speedwell.verify.output import text_difference
from speedwell.verify.perturb import AS_CAPTURED, NON_FINITE, Perturbation
from speedwell.verify.undefined import undefined_behaviour

JITTER_MULTIPLE = 32
_MOST_NUDGES = 3


@dataclass(frozen=True)
class Finding:
    seconds: float
    declined: str = ""
    """Why the fast path fell back, if it did."""
    wrong: str = ""
    undefined: str = ""
    """Why a difference says nothing, if it does not: what the user's own compiled code does on this made-up input."""


@dataclass
class Declined(Exception):
    """The scout did not take an input, so the original may do anything on it."""

    reason: str
    wrong: str = ""


class Trial:
    """Raises `TimeUp` if the original takes longer than `limit` seconds.

    A `scout` is a fast path that leaves some branches to the original. It goes first, and where it declines,
    `Declined` is raised and the original does not run: no checkpoint takes back a figure or a line in a log.

    `rewrites` have no original to fall back on. One may stop the program, at its own check or where the original does.
    """

    def __init__(
        self,
        original: Call,
        checkpoint: Checkpoint,
        perturbation: Perturbation = AS_CAPTURED,
        limit: float | None = None,
        assigned: Collection[str] = (),
        scout: Call | None = None,
        rewrites: bool = False,
    ) -> None:
        self.rewrites = rewrites
        self.original, self.checkpoint, self.perturbation = original, checkpoint, perturbation
        self.limit, self.assigned, self.scout = limit, assigned, scout
        self._jitters: dict[int, dict[str, float]] = {}
        self.expected = self._replay(perturbation)

    def _varied(self, perturbation: Perturbation) -> dict[str, Any]:
        if perturbation.shortening:  # a list is cut down from what it holds now, which an earlier trial varied
            self.checkpoint.restore()
        return perturbation.apply(self.checkpoint)

    def _replay(self, perturbation: Perturbation) -> Outcome:
        if self.scout:
            limit = None if perturbation is AS_CAPTURED else self.limit  # its first call compiles it
            scouted = outcome_of(self.scout, self.checkpoint, self._varied(perturbation), self.assigned, limit)
            if scouted.error:
                finding = self._fell_back(scouted)
                raise Declined(finding.declined, "" if perturbation.nudge else finding.wrong)
        return outcome_of(self.original, self.checkpoint, self._varied(perturbation), self.assigned, self.limit)

    def judge(self, fast: Call, grade: Grade, limit: float | None = None) -> Finding:
        """A fast path may raise anything, provided that it leaves all as it was. A `limit` may raise `TimeUp`."""
        actual = outcome_of(fast, self.checkpoint, self._varied(self.perturbation), self.assigned, limit)
        if actual.error and self.rewrites and not (isinstance(actual.error, AssertionError) or self.expected.error):
            return Finding(actual.seconds, wrong=f"it raises {actual.error!r}"[:200])
        if actual.error:
            return self._fell_back(actual)
        problem = self._difference(actual, grade)
        if problem and self._undefined:
            return Finding(actual.seconds, undefined=self._undefined)
        return Finding(actual.seconds, wrong=problem or "")

    def _fell_back(self, actual: Outcome) -> Finding:
        problem = not self.rewrites and difference(self._untouched, actual.state)
        reason = str(actual.error) if type(actual.error).__name__ == "Fallback" else repr(actual.error)
        return Finding(actual.seconds, reason or "declined", f"after falling back, {problem}" if problem else "")

    @cached_property
    def _undefined(self) -> str:
        is_made_up = self.perturbation is not AS_CAPTURED
        if is_made_up and self.checkpoint.reaches_compiled_code and not self.expected.error:
            return undefined_behaviour(self.original, self.checkpoint, self.perturbation)
        return ""

    def _difference(self, actual: Outcome, grade: Grade) -> str | None:
        want, got = self._comparable(self.expected.facts), self._comparable(actual.facts)
        if grade is Grade.IDENTICAL:
            return difference(want, got)
        # Made-up inputs can be far worse conditioned than real ones.
        tolerance = Tolerance(precision_of(want), slack=1 if self.perturbation is AS_CAPTURED else 10)
        if not text_difference([self.expected.printed], actual.printed, tolerance):
            got = {**got, PRINTED: want[PRINTED]}
        problem = difference(want, got, tolerance)
        if problem and not difference(want, got, replace(tolerance, jitter=dict.fromkeys(want, float("inf")))):
            # One nudge can leave a result that is nothing but rounding exactly where it was.
            for seed in range(1, _MOST_NUDGES + 1):
                if seed not in self._jitters:
                    self._jitters[seed] = self._jitter(seed)
                if not (problem := difference(want, got, replace(tolerance, jitter=self._jitters[seed]))):
                    break
        return problem

    def _comparable(self, facts: Facts) -> Facts:
        """How a NaN spreads through a backward pass depends on the shape of the graph."""
        if self.perturbation.floats is not NON_FINITE.floats:
            return facts
        return {label: fact for label, fact in facts.items() if not label.startswith(GRADIENT)}

    @cached_property
    def _untouched(self) -> Facts:
        values = self._varied(self.perturbation)
        return outcome_of(lambda _: {}, self.checkpoint, values, self.assigned).state

    def _jitter(self, seed: int) -> dict[str, float]:
        """How far the original's own results move when its inputs move by their last bit.

        A residual is small beside the numbers that cancelled to make it, and carries their rounding. The allowance
        for a real input stops at their scale, so chaos, which amplifies rounding without bound, does not pass.
        """
        try:
            moved = floats_in(self._replay(replace(self.perturbation, nudge=seed)).facts)
        except (TimeUp, Declined):
            return {}
        floats = floats_in(self.expected.facts)
        tolerance = Tolerance(precision_of(self.expected.facts))
        largest = max(map(scale_of, floats.values()), default=0.0)
        allowances = {}
        for label, values in floats.items():
            if label in moved and moved[label].shape == values.shape:
                cap = tolerance.relative(values.dtype) * largest if self.perturbation is AS_CAPTURED else largest
                allowances[label] = min(JITTER_MULTIPLE * largest_error(values, moved[label]), cap)
        return allowances
