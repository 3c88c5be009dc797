"""The last test of a patch: the whole patched program, in a fresh process, against the original."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from speedwell.candidate import Grade
from speedwell.fixing.child.hit_counter import HitCounter
from speedwell.fixing.events import Usage
from speedwell.fixing.plans import Plan
from speedwell.fixing.settings import Settings
from speedwell.observe.child import Tool
from speedwell.observe.launch import Run
from speedwell.observe.overlay import Overlay
from speedwell.observe.sampler import COMPILING, Profile, Sampler
from speedwell.verify.facts import Tolerance
from speedwell.verify.output import FastClocks, Output, output_difference
from speedwell.verify.session import Session
from speedwell.verify.timing import race, speedup

LEAST_GAIN = 1.05
_CLEAR_GAIN = 1.4
_MOST_ORIGINALS = 4
_QUICK_RUN, _FILLING_SHARE = 1.0, 0.15


@dataclass(frozen=True)
class Timing:
    before: float
    after: float
    first_run: float
    """Of the patched program, which compiles the kernels that the race did not."""
    pairs: int
    is_gain: bool


class Confirmer:
    def __init__(
        self,
        session: Session,
        plain: Overlay,
        baseline: tuple[Run, Output],
        settings: Settings,
        say: Callable[[str], None],
    ) -> None:
        self._session, self._plain, self._settings, self._say = session, plain, settings, say
        self._baseline = baseline[0]
        self._originals = [baseline[1]]
        self.usage: list[Usage] = []
        """Of the fast paths of the patch that was tried last."""

    @property
    def unsteady(self) -> bool:
        """Whether two runs of the original were seen to differ."""
        return any(output_difference(self._originals[:1], again) for again in self._originals[1:])

    def confirm(self, plan: Plan, patched: Overlay, predicted_saving: float) -> Timing | str:
        """The program's times, or how the patch went wrong."""
        self._say("Running the patched program")
        first, output = self._run(patched, HitCounter())
        self.usage = first.all(Usage)
        if problem := self._difference(plan, first, output):
            return problem
        reasons = [usage.reason for usage in self.usage if usage.fallbacks]
        if reasons and not any(usage.hits for usage in self.usage):
            return f"no fast path ran ({reasons[0]})"
        before, after = self._before, self._seconds(first)
        # A first run that took no longer than foreseen spent next to nothing on filling caches.
        if first.seconds < _QUICK_RUN or after > before - predicted_saving + _FILLING_SHARE * after:
            self._say("Timing the patched program")
            second, output = self._run(patched)
            if problem := self._difference(plan, second, output):
                return problem
            after = self._seconds(second)
        # The first run may have been slow for reasons of its own, such as a cold disk, so the races must agree.
        races_hold = all(usage.hits >= usage.fallbacks for usage in self.usage)
        if races_hold and min(before, after + predicted_saving) >= _CLEAR_GAIN * after:
            return Timing(before, after, first.seconds, 1, is_gain=True)
        self._say("A close call: timing both programs in turn")
        timers = [partial(self._time, overlay) for overlay in (self._plain, patched)]
        olds, news = race(timers, seconds=45, rounds=range(2, 8), settled=_is_settled)
        ratio = speedup(olds, news)
        wins = sum(old > new for old, new in zip(olds, news, strict=True))
        beyond_noise = ratio.low > 1 or (
            wins >= max(3, len(olds) - len(olds) // 5) and min(olds) > LEAST_GAIN * min(news)
        )
        is_gain = beyond_noise and ratio.estimate >= LEAST_GAIN
        return Timing(statistics.median(olds), statistics.median(news), first.seconds, len(olds), is_gain)

    @cached_property
    def _before(self) -> float:
        """The observed run's time, unless it compiled kernels of the user's own, which may be in a cache by now."""
        stacks = self._baseline.all(Profile)[0].stacks
        compiling = sum(stack.seconds for stack in stacks if stack.innermost == COMPILING)
        if compiling > self._baseline.seconds / 10 and not self._settings.ignore_startup:
            return self._time(self._plain)
        return self._seconds(self._baseline)

    def _run(self, overlay: Overlay, *tools: Tool) -> tuple[Run, Output]:
        sampler = [Sampler()] if self._settings.ignore_startup else []
        timeout = 2 * self._settings.patience + 3 * self._baseline.seconds
        return self._session.run(overlay, [*tools, *sampler], timeout=timeout)

    def _time(self, overlay: Overlay) -> float:
        return self._seconds(self._run(overlay)[0])

    def _seconds(self, run: Run) -> float:
        if not (self._settings.ignore_startup and (profiles := run.all(Profile))):
            return run.seconds
        working = (stack for stack in profiles[0].stacks if stack.thread == "main" and stack.activity != "starting")
        return max(sum(stack.seconds for stack in working), 0.001)

    def _difference(self, plan: Plan, run: Run, output: Output) -> str | None:
        if run.timed_out:
            return f"it had not finished after {run.seconds:.0f} s"
        rounding = [pick.verified.precision for pick in plan if pick.verified.candidate.grade is Grade.ROUNDING]
        tolerance = Tolerance(min(rounding), slack=10 if min(rounding) >= 8 else 1) if rounding else None
        while problem := output_difference(self._originals, output, tolerance):
            # Two unseeded runs can agree on a number by chance, so an unsteady program gets a few more.
            enough = len(self._originals) >= (_MOST_ORIGINALS if self.unsteady else 2)
            if enough or output.status != self._originals[0].status:
                return problem
            self._say("Running the original again, to see what varies from run to run")
            again = self._run(self._plain, FastClocks())[1]
            self._originals.append(again if again.status == 0 else self._originals[0])
        return None


def _is_settled(times: list[list[float]]) -> bool:
    ratio = speedup(*times)
    ratios = [old / new for old, new in zip(*times, strict=True)]
    return ratio.low > 1 or max(ratios) < 1 or (len(ratios) >= 3 and (ratio.estimate < 1.02 or min(ratios) > 1.1))
