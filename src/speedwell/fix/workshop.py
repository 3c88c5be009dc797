"""The second run. It captures arrivals as the program runs, and then examines regions in that same process."""

import ast
import contextlib
import faulthandler
import os
import pkgutil
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from speedwell.candidate import Candidate, Grade, Refusal, Region
from speedwell.fix.bench import Bench
from speedwell.fix.events import ORIGINAL, PERTURBED, PROPOSING, Examined, Finished, Step
from speedwell.fix.heat import Heat
from speedwell.fix.offers import Offer, first_offers, probe_places
from speedwell.fix.search import Search
from speedwell.fix.settings import Settings
from speedwell.observe.capture import Arrivals, Point, Probes
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.child import Tool
from speedwell.observe.journal import Journal
from speedwell.observe.overlay import Overlay
from speedwell.observe.regions import blocks_of
from speedwell.observe.sampler import Profile
from speedwell.runtime.dispatch import UNBOUND

_SECONDS_FOR_SMALL_REGIONS = 40
"""After this long, only a region with a large share of what remains is examined; after twice as long, none."""


@dataclass(frozen=True)
class CapturedEntry:
    """A `candidate.Entry`."""

    checkpoint: Checkpoint
    region: Region

    @property
    def globals(self) -> dict[str, Any]:
        return self.checkpoint.globals

    def restore(self) -> dict[str, Any]:
        values = self.checkpoint.restore()
        return {name: values.get(name, UNBOUND) for name in self.region.inputs}


@dataclass(frozen=True)
class ProbedOverlay(Overlay):
    probed: list[Probes] = field(default_factory=list)
    """Filled in by the workshop in its own process, and so empty in a spawned worker."""

    def tree_for(self, path: str, text: str) -> ast.Module:
        tree = super().tree_for(path, text)
        return self.probed[0].insert(path, tree) if self.probed else tree


@dataclass
class Workshop(Tool):
    overlay: ProbedOverlay
    """With the text of every hot file."""
    profile: Profile
    settings: Settings
    known: Sequence[Examined] = ()
    fatal: Sequence[Step] = ()
    """What earlier attempts found out, and the steps that ended them."""

    def start(self, journal: Journal) -> None:
        self._journal = journal
        self._heat = Heat(self.profile)
        self._blocks = [
            block
            for path in sorted(self._heat.paths)
            for block in blocks_of(path, self.overlay.texts[path], self.profile.modules.get(path) != "__main__")
            if self.settings.selects(path, block.scope.name)
        ]
        places = [(block, index) for block in self._blocks for index in probe_places(block, self._heat)]
        self._probes = Probes(places, self.settings.capture_megabytes * 2**20)
        self.overlay.probed.append(self._probes)
        self._last_step: Step | None = None

    def finish(self, journal: Journal) -> None:
        self._probes.close()
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        offers = [offer for block in self._blocks for offer in first_offers(block, self._heat)]
        search = Search(self._heat, offers, lambda offer: self._point(offer).count)
        known: Mapping[object, Examined] = {(e.region, frozenset(e.cover)): e for e in self.known}
        allowed = _SECONDS_FOR_SMALL_REGIONS + 2 * self._heat.total
        start = time.perf_counter()
        while (offer := search.next()) and (spent := time.perf_counter() - start) < 2 * allowed:
            if spent < allowed or search.uncovered(offer) > search.remaining() / 4:
                examined = known.get((offer.region, frozenset(offer.cover))) or self._examine_safely(offer)
                journal.write(examined)
                search.record(offer, examined)
        journal.write(Finished())
        os._exit(0)  # the replays have left the program's state in no condition for its exit handlers

    def _point(self, offer: Offer) -> Point:
        return self._probes.points.get(offer.block.body[offer.start]) or Point(offer.block, offer.start)

    @contextlib.contextmanager
    def _risk(self, region: Region, actor: str, seconds: float) -> Iterator[None]:
        """A kernel that hangs holds the GIL, so only faulthandler's thread, which needs none, can end the process."""
        if (step := Step(replace(region, body=()), actor)) != self._last_step:
            self._journal.write(step)
            self._last_step = step
        faulthandler.dump_traceback_later(self.settings.patience + 2 * seconds, exit=True, file=2)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _examine_safely(self, offer: Offer) -> Examined:
        examined = Examined(offer.region, offer.cover, offer.block.depth, self._point(offer).count)
        try:
            return self._examine(offer, examined)
        except Exception as error:
            return replace(examined, refusal=_own_fault(offer.region, error))

    def _examine(self, offer: Offer, examined: Examined) -> Examined:
        region, point = offer.region, self._point(offer)
        fatal = {step.actor for step in self.fatal if step.region == region}

        def refused(reason: str) -> Examined:
            return replace(examined, refusal=Refusal(region.path, region.first_line, reason))

        groups = [group for group in point.groups.values() if group.checkpoints]
        groups.sort(key=lambda group: -group.count * (group.size + 100))
        if not groups:
            return refused(f"it was not captured, because {point.failure}")
        if crashed := fatal & {ORIGINAL, PROPOSING}:
            return refused(f"{min(crashed)} crashed or hung on its captured inputs")
        candidates = self._propose(offer, groups)
        if isinstance(candidates, Refusal):
            return replace(examined, refusal=candidates)

        # A call that was cut short by the budget might run for hours.
        limit = self.settings.budget or 10 + 5 * self._heat.of(offer.cover)
        folder = Path(self._journal.path).parent
        bench = Bench(offer, groups, limit, partial(self._risk, region), folder, perturb=PERTURBED not in fatal)
        bench.rejected += [f"the {c.label} version crashed or hung" for c in candidates if c.label in fatal]
        passed = bench.examine([candidate for candidate in candidates if candidate.label not in fatal])
        examined = replace(examined, rejected=tuple(bench.rejected))
        return refused(passed) if isinstance(passed, str) else replace(examined, passed=tuple(passed))

    def _propose(self, offer: Offer, groups: Sequence[Arrivals]) -> list[Candidate] | Refusal:
        region = offer.region
        entries = [CapturedEntry(checkpoint, region) for group in groups for checkpoint in reversed(group.checkpoints)]
        candidates, refusals = [], []
        for name in self.settings.proposers:
            with self._risk(region, PROPOSING, 0):
                try:
                    answer = pkgutil.resolve_name(name)(region, entries, offer.entry)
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
        return candidates or [*refusals, Refusal(region.path, region.first_line, "no rewrite applies")][0]

    def _objection(self, candidate: Candidate) -> str:
        if self.settings.exact and candidate.grade is not Grade.IDENTICAL:
            return "its rewrite changes rounding, which --exact rules out"
        skipped = [helper for helper in candidate.inlined if self.settings.skips(helper.path, helper.qualname)]
        return f"it calls {skipped[0].qualname}, which is to be skipped" if skipped else ""


def _own_fault(region: Region, error: Exception) -> Refusal:
    """A bug of ours costs one region, and says where it is."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}:{place.lineno}"
    return Refusal(region.path, region.first_line, f"speedwell failed on it, at {where}: {error!r}"[:300])
