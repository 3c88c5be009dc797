"""Verifies and races the candidates for one region, on its captured arrivals. Runs in the program's process."""

import importlib.util
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType

from speedwell.candidate import Candidate, Grade
from speedwell.fixing.child.hot_regions import Offer
from speedwell.fixing.child.precompile import FirstCall, spare_cores
from speedwell.fixing.events import ORIGINAL, PERTURBED, Verified
from speedwell.observe.capture import Arrivals
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.limits import TimeUp
from speedwell.patch.support import support_for
from speedwell.verify.facts import precision_of
from speedwell.verify.outcome import Call, seconds_of
from speedwell.verify.perturb import AS_CAPTURED, PERTURBATIONS, SHORTENINGS, Perturbation, shortened
from speedwell.verify.replay import assigned_globals, candidate_call, original_call
from speedwell.verify.timing import Timer, race
from speedwell.verify.trial import Declined, Finding, Trial

LEAST_SPEEDUP = 1.15
_NEAR_THE_RIVAL = 0.5
_GUARD_SECONDS = 0.5e-6
_REPLAY_BUDGET = 2.5
_PERTURBATION_BUDGET = 4.0
_LONG_CALL = 0.25
_COMPILE_PATIENCE = 20.0
_WORTH_A_FORK = 0.7
_SHORT_CALL = 0.1
_FEW_VARIATIONS = 3
_LONGEST_WHOLE_VARIATION = 15.0
_NOT_VARIED = (
    "It was checked on captured inputs only: every variation of them ran too long, was declined, or crashed the "
    "original. Shorter arguments for the program may allow more."
)

Risk = Callable[[str, float], AbstractContextManager[None]]
"""Takes who is about to run and how long the original would need, and watches for a crash or a hang."""


@dataclass
class Contender:
    candidate: Candidate
    call: Call
    module: ModuleType
    compile_seconds: float = 0.0
    captured: int = 0
    perturbed: int = 0
    seconds: float = 0.0
    declined: str = ""
    undefined: str = ""
    first_call: FirstCall | None = None

    def await_compiler(self) -> None:
        if self.first_call:
            self.compile_seconds, self.first_call = self.first_call.wait(), None


@dataclass
class CandidateTrials:
    offer: Offer
    groups: Sequence[Arrivals]
    """Heaviest first."""
    replay_limit: float
    risk: Risk
    folder: Path
    perturb: bool
    exercise: Callable[[Call], Call] = lambda call: call
    """For a region whose cost lies in what is later done with its result: does that too."""
    call_seconds: float = 0.0
    """Of the original, as the profile has it."""
    contenders: list[Contender] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    was_no_faster: bool = False

    def __post_init__(self) -> None:
        self._namespace = self.groups[0].checkpoints[0].globals
        parameters = getattr(getattr(self.offer.block.scope.node, "args", None), "args", ())
        instance = parameters[0].arg if parameters else ""
        self._original = self.exercise(original_call(self.offer.region, self._namespace, instance))
        self._original_seconds = 0.0
        self._ran_too_long = False
        self._precision = 8
        self._least_speedup = LEAST_SPEEDUP
        self._hits: list[tuple[float, Arrivals, Checkpoint]] = []

    def examine(self, candidates: Sequence[Candidate], rival: float = 1.0) -> list[Verified] | str:
        """The candidates that are right and faster, best first, or else why there are none.

        `rival` is what fast paths in or around the region gain already.
        """
        self._least_speedup = max(LEAST_SPEEDUP, _NEAR_THE_RIVAL * rival)
        than = "" if self._least_speedup == LEAST_SPEEDUP else " than what was found for that code before"
        for candidate in candidates:
            self._load(candidate)
        self._precompile()
        loaded = list(self.contenders)
        try:
            self._try_captured()
        finally:
            for contender in loaded:
                contender.await_compiler()
        if not self.contenders and self.was_no_faster:
            return f"its rewrite is no faster{than}"
        self.was_no_faster = False
        if not self.contenders:
            return f"its rewrite was dropped: {self.rejected[0]}"
        if self._ran_too_long and not self._original_seconds:
            return f"one call takes over {self.replay_limit:.0f} s, which is too long to verify"
        declined = self.contenders[0].declined
        self.contenders = [contender for contender in self.contenders if contender.captured and contender.seconds]
        if not self.contenders:
            return f"its rewrite declined the real inputs: {declined}"
        best = max(map(self._speedup, self.contenders))
        self.contenders = [
            contender for contender in self.contenders if self._speedup(contender) >= self._least_speedup
        ]
        if not self.contenders:
            self.was_no_faster = True
            return f"its rewrite is no faster{than} ({best:.2f}x)"
        if self.perturb:
            self._try_perturbed()
        return _ranked(list(map(self._verified, self.contenders))) or f"its rewrite was dropped: {self.rejected[-1]}"

    def _speedup(self, contender: Contender) -> float:
        return self._original_seconds / contender.seconds

    def _verified(self, c: Contender) -> Verified:
        caveats = [*c.candidate.caveats, *([] if c.perturbed else [_NOT_VARIED])]
        if c.undefined:
            caveats.append(f"Where your @njit code {c.undefined}, Numba promises no result, and this one may differ.")
        candidate = replace(c.candidate, caveats=tuple(caveats))
        return Verified(candidate, self._speedup(c), c.compile_seconds, c.captured, c.perturbed, self._precision)

    def _load(self, candidate: Candidate) -> None:
        name = f"speedwell_candidate_{os.urandom(4).hex()}"
        path = self.folder / name / f"{name}.py"
        try:
            path.parent.mkdir()
            path.write_text(support_for(candidate.code) + candidate.code, encoding="utf-8")
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            with self.risk(candidate.label, 0):
                spec.loader.exec_module(module)
            call = self.exercise(candidate_call(candidate, module, self._namespace))
            self.contenders.append(Contender(candidate, call, module))
        except Exception as error:
            self.rejected.append(f"the {candidate.label} version does not load ({error!r})")

    def _precompile(self) -> None:
        """Leaves the last kernels to children, while this process replays the original or compiles the first."""
        kernels = [contender for contender in self.contenders if "numba" in contender.candidate.needs]
        compiles_here = self._must_scout() or self.call_seconds < _WORTH_A_FORK
        for contender in kernels[compiles_here:][::-1][: spare_cores()]:
            call = partial(seconds_of, contender.call, self.groups[0].checkpoints[-1])
            contender.first_call = FirstCall(call, _COMPILE_PATIENCE)

    def _trial(self, checkpoint: Checkpoint, perturbation: Perturbation, limit: float, actor: str) -> Trial | None:
        """None if time is up. Raises `Declined` for an input on which the original might have outside effects."""
        first, start = self.contenders[0], time.perf_counter()
        scout = first.call if self._must_scout() else None
        if scout and not first.compile_seconds:
            with self.risk(first.candidate.label, limit):
                seconds_of(scout, checkpoint)
            first.compile_seconds = time.perf_counter() - start
        with self.risk(actor, limit):
            try:
                assigned = assigned_globals(self.offer.region)
                return Trial(
                    self._original, checkpoint, perturbation, limit, assigned, scout, bool(first.candidate.rewrite)
                )
            except TimeUp:
                return None
            except Declined as declined:
                self._note(first, Finding(0, declined.reason, declined.wrong), perturbation)
                raise

    def _must_scout(self) -> bool:
        return any(each.candidate.exits or each.candidate.declines_effects for each in self.contenders)

    def _note(self, contender: Contender, finding: Finding, perturbation: Perturbation) -> bool:
        """Drops a contender that was wrong, and tells whether it took the input."""
        if finding.wrong:
            self.contenders.remove(contender)
            label = contender.candidate.label
            self.rejected.append(f"the {label} version differs on an input {perturbation.name}: {finding.wrong}")
        elif finding.undefined:
            contender.undefined = finding.undefined
        elif finding.declined:
            contender.declined = contender.declined or finding.declined.strip().partition("\n")[0][:200]
        return not (finding.wrong or finding.undefined or finding.declined)

    def _judge(self, trial: Trial) -> list[Contender]:
        """Drop the contenders that get this trial wrong, and give those that took it."""
        took = []
        for contender in list(self.contenders):
            label = contender.candidate.label
            contender.await_compiler()
            with self.risk(label, 3 * trial.expected.seconds):
                finding = self._finding_in_time(trial, contender)
                if finding and contender.candidate.misses and not finding.wrong:  # this time, from its cache
                    finding = trial.judge(contender.call, contender.candidate.grade)
            if finding is None:
                self.contenders.remove(contender)
                self.was_no_faster = True
            elif self._note(contender, finding, trial.perturbation):
                contender.compile_seconds = contender.compile_seconds or finding.seconds
                took.append(contender)
        return took

    def _finding_in_time(self, trial: Trial, contender: Contender) -> Finding | None:
        """None if it is far too slow on a long, real call. Compiling may use up the first try."""
        candidate, seconds = contender.candidate, trial.expected.seconds
        if trial.perturbation is not AS_CAPTURED or seconds < _LONG_CALL or "llvmlite" in candidate.needs:
            return trial.judge(contender.call, candidate.grade)
        for _ in range(2):
            with suppress(TimeUp):
                return trial.judge(contender.call, candidate.grade, 1 + 1.5 * seconds / self._least_speedup)
        return None

    def _try_captured(self) -> None:
        """Every group once, and then each again from its first arrival, for as long as the budget lasts."""
        later = [(group, group.checkpoints[-1], True) for group in self.groups]
        first = [(group, group.checkpoints[0], False) for group in self.groups if len(group.checkpoints) > 1]
        self._try_each(later + first)

    def _try_each(self, arrivals: Sequence[tuple[Arrivals, Checkpoint, bool]]) -> None:
        """Each with whether to race on it."""
        spent = 0.0
        for group, checkpoint, timed in arrivals:
            if not self.contenders or spent > _REPLAY_BUDGET:
                return
            try:
                trial = self._trial(checkpoint, AS_CAPTURED, self.replay_limit, ORIGINAL)
            except Declined:
                continue
            if trial is None:
                self._ran_too_long = True
                return
            spent += trial.expected.seconds
            self._precision = min(self._precision, precision_of(trial.expected.facts))
            took = self._judge(trial)
            for contender in took:
                contender.captured += 1
            if took:
                self._hits.append((trial.expected.seconds, group, checkpoint))
            if (timed or self._lacks_a_race()) and self.contenders:
                self._race(trial, took, group.count)

    def _lacks_a_race(self) -> bool:
        """Whether the scout turned away every arrival that was to be timed."""
        return not self._original_seconds

    def _race(self, trial: Trial, took: Sequence[Contender], weight: int) -> None:
        def timer(actor: str, call: Call) -> float:
            with self.risk(actor, 3 * trial.expected.seconds):
                return seconds_of(call, trial.checkpoint)

        timers: list[Timer] = [
            partial(timer, contender.candidate.label, contender.call) for contender in self.contenders
        ]
        if is_long := trial.expected.seconds > _LONG_CALL:
            timers.append(lambda: trial.expected.seconds)
        else:
            timers.append(partial(timer, ORIGINAL, self._original))
        *times, original = map(_usual, race(timers, seconds=0.25, rounds=range(1 if is_long else 3, 21)))
        self._original_seconds += weight * original
        for contender, seconds in zip(self.contenders, times, strict=True):
            misses = contender.candidate.misses if contender in took else 1
            contender.seconds += weight * (_GUARD_SECONDS + seconds + misses * original)

    def _try_perturbed(self) -> None:
        """For each signature, vary its largest arrival that is quick to replay."""
        bases: dict[object, tuple[float, Checkpoint]] = {}
        for seconds, group, checkpoint in sorted(self._hits, key=lambda hit: hit[0]):
            if group.signature not in bases or seconds < _LONG_CALL / 5:
                bases[group.signature] = seconds, checkpoint
        budget = _PERTURBATION_BUDGET / max(len(bases), 1)
        for seconds, checkpoint in bases.values():
            deadline = time.perf_counter() + budget
            if seconds <= _LONG_CALL:
                self._vary(checkpoint, PERTURBATIONS, seconds, deadline)
                continue
            for shortening in SHORTENINGS:
                variations = [shortened(perturbation, shortening) for perturbation in (AS_CAPTURED, *PERTURBATIONS)]
                self._vary(checkpoint, variations, _SHORT_CALL, deadline)
                if not self._lacks(_FEW_VARIATIONS):
                    break
            if seconds < _PERTURBATION_BUDGET / 2 or (self._lacks(1) and seconds < _LONGEST_WHOLE_VARIATION):
                # The call's length is out of reach, in a literal say. Its arrays are varied, or else its scalars.
                whole = PERTURBATIONS[0 if checkpoint.buffers else 2]
                self._vary(checkpoint, [whole], seconds, float("inf") if self._lacks(1) else deadline)

    def _lacks(self, variations: int) -> bool:
        return any(contender.perturbed < variations for contender in self.contenders)

    def _vary(
        self, checkpoint: Checkpoint, variations: Sequence[Perturbation], seconds: float, deadline: float
    ) -> None:
        """Each should take about `seconds`. There is overtime for as long as few have been taken."""
        for number, perturbation in enumerate(variations):
            overtime = 2 * _PERTURBATION_BUDGET * self._lacks(_FEW_VARIATIONS)
            if not self.contenders or time.perf_counter() > deadline + overtime:
                return
            if perturbation.needs_checks and checkpoint.reaches_compiled_code:
                continue
            try:
                trial = self._trial(checkpoint, perturbation, 3 * seconds + 0.3, PERTURBED)
            except Declined:
                continue
            if trial:
                for contender in self._judge(trial):
                    contender.perturbed += 1
            elif perturbation.shortening and not number:
                return  # this is no way to shorten it


def _usual(times: Sequence[float]) -> float:
    """The lower quartile. Other programs only ever add to a time, and the very least may have been luck."""
    return sorted(times)[len(times) // 4]


def _ranked(passed: list[Verified]) -> list[Verified]:
    """Within 10% of the fastest, identical beats rounding, and then short beats long."""
    best = max((verified.speedup for verified in passed), default=0)

    def rank(verified: Verified) -> tuple[float, bool, int]:
        behind = 0 if verified.speedup * 1.1 >= best else best / verified.speedup
        return behind, verified.candidate.grade is not Grade.IDENTICAL, len(verified.candidate.code)

    return sorted(passed, key=rank)
