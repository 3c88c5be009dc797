"""Takes one region from its captured arrivals to a verdict: asks the proposers, and tries what they offer."""

import ast
import contextlib
import faulthandler
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from speedwell.candidate import Candidate, Entry, Grade, Refusal, Region
from speedwell.fixing.child.batch_trials import BatchTrials
from speedwell.fixing.child.candidate_trials import CandidateTrials
from speedwell.fixing.child.hot_regions import Offer, recursion_in
from speedwell.fixing.child.search import PutOff
from speedwell.fixing.child.solver_regions import SolverTrials
from speedwell.fixing.events import NO_REWRITE, ORIGINAL, PERTURBED, PROPOSING, Examined, Step, Verified
from speedwell.fixing.heat import Cover, Heat
from speedwell.fixing.settings import OBJECTS, REWRITERS, SOLVERS, Settings
from speedwell.observe.capture import Arrivals
from speedwell.observe.checkpoint import collector_paused
from speedwell.observe.journal import Journal
from speedwell.patch.rewriting.premises import Premises
from speedwell.patch.rewriting.proposals import rewrites_of
from speedwell.verify.outcome import Call

_USUAL_RECURSION_LIMIT = 1000


@dataclass(frozen=True)
class Brief:
    """Whom to ask about an offer, and on what to try their candidates."""

    proposers: Sequence[str]
    entries: Sequence[Entry]
    groups: Sequence[Arrivals]
    arrivals: int
    exercise: Callable[[Call], Call] = lambda call: call
    failure: str = ""
    """Why nothing was captured, if so."""
    trips: int = 0
    """For batches: how many trips the loop made in all."""
    veto: Callable[[Sequence[Candidate]], str] = lambda candidates: ""
    rival: float = 1.0
    """What other fast paths gain on the same code."""


@dataclass
class Examiner:
    heat: Heat
    settings: Settings
    journal: Journal
    sources: Callable[[], Mapping[str, str]]
    """Gives the text of each of the program's files."""
    known: Sequence[Examined]
    fatal: Sequence[Step]
    """What earlier attempts found out, and the steps that ended them."""

    def __post_init__(self) -> None:
        self._last_step: Step | None = None
        self._proposed: dict[object, list[Candidate] | Refusal] = {}
        """An offer that was put off may come again."""

    @contextlib.contextmanager
    def risk(self, region: Region, actor: str, seconds: float) -> Iterator[None]:
        """A kernel that hangs holds the GIL, so only faulthandler's thread, which needs none, can end the process."""
        if (step := Step(replace(region, body=()), actor)) != self._last_step:
            self.journal.write(step)
            self._last_step = step
        faulthandler.dump_traceback_later(self.settings.patience + 2 * seconds, exit=True, file=2)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def settle(self, offer: Offer, brief: Brief) -> Examined:
        self.journal.write(examined := self.result(offer, brief))
        return examined

    def result(self, offer: Offer, brief: Brief) -> Examined:
        """Examines an offer, unless an earlier attempt did."""
        examined = Examined(
            offer.region, offer.cover, offer.block.depth, brief.arrivals, proposers=tuple(brief.proposers)
        )
        alike = (e for e in self.known if (e.region, e.proposers) == (offer.region, examined.proposers))
        same = (e for e in alike if e.cover == (self._outside_exits(offer, e.passed)))
        try:
            examined = next(same, None) or self._examine(offer, brief, examined)
        except PutOff:
            raise
        except Exception as error:
            examined = replace(examined, refusal=_own_fault(offer.region, error))
        return examined

    def _examine(self, offer: Offer, brief: Brief, examined: Examined) -> Examined:
        region = offer.region
        fatal = {step.actor for step in self.fatal if step.region == region}

        def refused(reason: str) -> Examined:
            return replace(examined, refusal=Refusal(region.path, region.first_line, reason))

        if not brief.groups:
            return refused(f"it was not captured, because {brief.failure}")
        if crashed := fatal & {ORIGINAL, PROPOSING}:
            return refused(f"{min(crashed)} crashed or hung on its captured inputs")
        recursion = None if OBJECTS in brief.proposers else recursion_in(offer, self.heat)
        if (asked := (offer, *brief.proposers)) not in self._proposed:
            self._proposed[asked] = recursion or self._propose(offer, brief)
        candidates = self._proposed[asked]
        if isinstance(candidates, Refusal):
            return replace(examined, refusal=candidates)
        if objection := brief.veto(candidates):
            return refused(objection)

        # A call that was cut short by the budget might run for hours.
        limit = self.settings.budget or 10 + 5 * self.heat.of(offer.cover)
        folder = Path(self.journal.path).parent
        risk = partial(self.risk, region)
        each_call = self.heat.of(offer.cover) / max(brief.arrivals, 1)
        kind = SolverTrials if SOLVERS in brief.proposers else CandidateTrials
        trials = kind(offer, brief.groups, limit, risk, folder, PERTURBED not in fatal, brief.exercise, each_call)
        if region.kind == "trips":
            trip = self.heat.of(offer.cover) / brief.trips
            trials = BatchTrials(offer, brief.groups, limit, risk, folder, PERTURBED not in fatal, trip_seconds=trip)
        trials.rejected += [f"the {c.label} version crashed or hung" for c in candidates if c.label in fatal]
        passed = trials.examine([candidate for candidate in candidates if candidate.label not in fatal], brief.rival)
        examined = replace(examined, rejected=tuple(trials.rejected), was_no_faster=trials.was_no_faster)
        examined = replace(examined, copies_inputs=any(candidate.copies_inputs for candidate in candidates))
        if isinstance(passed, str):
            return refused(passed)
        return replace(examined, passed=tuple(passed), cover=self._outside_exits(offer, passed))

    def _outside_exits(self, offer: Offer, passed: Sequence[Verified]) -> Cover:
        """What only the original runs stays as slow as it was, and may have regions of its own."""
        exits = passed[0].candidate.exits if passed else ()
        return {
            number: depth
            for number, depth in offer.cover.items()
            if not any(
                frame.path == lines.path and lines.first <= frame.line <= lines.last
                for frame in self.heat.stacks[number].frames[depth:]
                for lines in exits
            )
        } or offer.cover

    def _propose(self, offer: Offer, brief: Brief) -> list[Candidate] | Refusal:
        region = offer.region
        candidates, refusals = [], []
        for name in brief.proposers:
            with self.risk(region, PROPOSING, 0):
                try:
                    with _usual_depth(), collector_paused():
                        answer = self._ask(name, offer, brief.entries)
                except Exception as error:
                    answer = _own_fault(region, error)
            if isinstance(answer, Refusal):
                refusals.append(answer)
                continue
            for candidate in answer:
                if objection := self._objection(candidate):
                    refusals.append(Refusal(region.path, region.first_line, objection))
                else:
                    candidates.append(candidate)
        return candidates or [*refusals, Refusal(region.path, region.first_line, NO_REWRITE)][0]

    def _ask(self, proposer: str, offer: Offer, entries: Sequence[Entry]) -> list[Candidate] | Refusal:
        region = offer.region
        if not self.settings.rewrite:
            return pkgutil.resolve_name(proposer)(region, entries, offer.entry)  # type: ignore[no-any-return]
        answer = pkgutil.resolve_name(REWRITERS[proposer])(region, entries, offer.entry)
        return answer if isinstance(answer, Refusal) else rewrites_of(answer, self._premises, entries[0].globals)

    @cached_property
    def _premises(self) -> Premises:
        return Premises({path: ast.parse(text) for path, text in self.sources().items()})

    def _objection(self, candidate: Candidate) -> str:
        if self.settings.exact and candidate.grade is not Grade.IDENTICAL:
            return "its rewrite changes rounding, which --exact rules out"
        skipped = [helper for helper in candidate.inlined if self.settings.skips(helper.path, helper.qualname)]
        return f"it calls {skipped[0].qualname}, which is to be skipped" if skipped else ""


@contextlib.contextmanager
def _usual_depth() -> Iterator[None]:
    """What is too deep to rewrite within Python's usual limit would be too deep for Numba in the patched program."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(_USUAL_RECURSION_LIMIT)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _own_fault(region: Region, error: Exception) -> Refusal:
    """A bug of ours costs one region, and says where it is."""
    if isinstance(error, RecursionError):
        reason = "it nests too deeply to rewrite: a very long `elif` chain or expression, in it or in what it calls"
        return Refusal(region.path, region.first_line, reason)
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}:{place.lineno}"
    return Refusal(region.path, region.first_line, f"speedwell failed on it, at {where}: {error!r}"[:300])
