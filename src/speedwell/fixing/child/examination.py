"""The second run. It captures arrivals as the program runs, and then examines regions in that same process."""

import ast
import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from speedwell.candidate import Refusal, Region
from speedwell.compiler.solver_calls import SolverEntry
from speedwell.fixing.child.examiner import Brief, Examiner
from speedwell.fixing.child.hot_regions import Offer, first_offers, probe_places, recursion_in, trips_offers
from speedwell.fixing.child.loader_regions import feeding_is_hot, loader_offers
from speedwell.fixing.child.precompile import spare_cores
from speedwell.fixing.child.repeated_work import Doubt, Repeats, advice_on
from speedwell.fixing.child.search import PutOff, Search
from speedwell.fixing.child.solver_regions import solver_offer, solver_sites
from speedwell.fixing.events import NO_REWRITE, ORIGINAL, Examined, Finished, Step
from speedwell.fixing.heat import Heat
from speedwell.fixing.settings import BATCHER, FEEDING, KERNELS, OBJECTS, REUSE, SOLVERS, Settings
from speedwell.observe.capture import Arrivals, Place, Point, Probes, remove_probes
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.child import Tool
from speedwell.observe.interrupts import POLITE
from speedwell.observe.journal import Journal
from speedwell.observe.loaders import LoaderWatch
from speedwell.observe.overlay import Overlay
from speedwell.observe.regions import Block, Onlookers, blocks_of
from speedwell.observe.sampler import Profile
from speedwell.observe.solver_watch import QUESTIONS, SolverWatch
from speedwell.patch.source import Source
from speedwell.recipes.feeding import LoaderEntry
from speedwell.recipes.reuse import RepeatedEntry
from speedwell.runtime.guards.dispatch import UNBOUND

_SECONDS_FOR_SMALL_REGIONS = 40
"""After this long, only a region with a large share of what remains is examined; after twice as long, none."""
_FEWEST_TRIPS = 3
_SPEEDUP_THAT_SETTLES = 10
"""Code that a cache speeds up by less is offered to the compiler too."""
_SPEEDUP_BEYOND_THE_HEAP = 30
"""Plain Python that Numba speeds up by less is tried as a heap kernel too."""


@dataclass(frozen=True)
class CapturedEntry:
    """A `candidate.Entry`."""

    checkpoint: Checkpoint
    region: Region
    share: float = 1.0
    """Roughly, of the region's work, for the arrivals that are like this one."""

    @property
    def globals(self) -> dict[str, Any]:
        return self.checkpoint.globals

    def restore(self) -> dict[str, Any]:
        values = self.checkpoint.restore()
        return {name: values.get(name, UNBOUND) for name in self.region.inputs}


def _position(place: Place) -> tuple[str, int, int]:
    node = place[0].body[place[1]]
    return place[0].scope.path, node.lineno, node.col_offset


def _groups_at(point: Point) -> list[Arrivals]:
    """Heaviest first."""
    groups = [group for group in point.groups.values() if group.checkpoints]
    return sorted(groups, key=lambda group: -_weight(group))


def _weight(group: Arrivals) -> int:
    return group.count * (group.size + 100)


def _usual_groups(trips: Point, starts: int) -> list[Arrivals]:
    """A loop's first trip often has other types, as after `total = 0`. One of many is not worth a kernel."""
    groups, has_many = _groups_at(trips), trips.count > 100 * starts
    usual = [group for group in groups if not has_many or group.count > starts] or groups
    return [replace(group, checkpoints=group.checkpoints[has_many:] or group.checkpoints) for group in usual]


def _entries_at(point: Point, region: Region) -> list[CapturedEntry]:
    groups = _groups_at(point)
    total = sum(map(_weight, groups)) or 1
    return [CapturedEntry(each, region, _weight(g) / total) for g in groups for each in reversed(g.checkpoints)]


def _repeated_entries(point: Point, region: Region) -> list[RepeatedEntry]:
    return [RepeatedEntry(entry, point.glimpses, point.count) for entry in _entries_at(point, region)]


@dataclass(frozen=True)
class ProbedOverlay(Overlay):
    probed: list[Probes | SolverWatch] = field(default_factory=list)
    """Filled in by the examination in its own process, and so empty in a spawned worker."""

    def tree_for(self, path: str, text: str) -> ast.Module:
        tree = super().tree_for(path, text)
        for probes in self.probed:
            tree = probes.insert(path, tree)
        return tree


@dataclass
class Examination(Tool):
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
        self._examiner = Examiner(self._heat, self.settings, journal, self._sources, self.known, self.fatal)
        self._onlookers = Onlookers.among(self._text_of(path) for path in self.profile.modules if path.endswith(".py"))
        self._blocks = self._blocks_in(self._heat.paths)
        places = [(block, index) for block in self._blocks for index in probe_places(block, self._heat)]
        guarded = [] if self.settings.rewrite else self._blocks
        self._loops = [offer for block in guarded for offer in trips_offers(block, self._heat)]
        loops = [(offer.block, offer.start) for offer in self._loops]
        self._probes = Probes(sorted({*places, *loops}, key=_position), self.settings.capture_megabytes * 2**20, loops)
        self.overlay.probed.append(self._probes)
        solves = SOLVERS in self.settings.proposers and "scipy" in self.profile.packages
        self._solvers = SolverWatch(solver_sites(self._blocks, self._heat) if solves else [], self._probes.store)
        self.overlay.probed.insert(0, self._solvers)
        watches = FEEDING in self.settings.proposers and "torch" in self.profile.packages
        self._loaders = LoaderWatch(self._probes.store) if watches and feeding_is_hot(self._heat) else None

    def _blocks_in(self, paths: Iterable[str]) -> list[Block]:
        return [
            block
            for path in sorted(paths)
            for block in blocks_of(
                path, self._text_of(path), self.profile.modules.get(path) != "__main__", self._onlookers
            )
            if self.settings.selects(path, block.scope.name)
        ]

    def _text_of(self, path: str) -> str:
        return self.overlay.texts.get(path) or Source.read(path).text

    def _sources(self) -> dict[str, str]:
        paths = [path for path, name in self.profile.modules.items() if path.endswith(".py") or name == "__main__"]
        return {path: self._text_of(path) for path in paths}

    def finish(self, journal: Journal) -> None:
        failed = bool(getattr(sys.exception(), "code", None))
        for number in POLITE:  # the program is over, and its handlers must not save what the replays leave
            signal.signal(number, signal.SIG_DFL)
        self._probes.close()
        spare_cores()
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        offers = [offer for block in self._blocks for offer in first_offers(block, self._heat)]
        offers += filter(self._has_batches, self._loops)
        search = Search(self._heat, offers, lambda offer: self._point(offer).count)
        self._solvers.close()
        self._feed(search)
        doubts = self._remember(search)
        allowed = _SECONDS_FOR_SMALL_REGIONS + 2 * self._heat.total
        start = time.perf_counter()
        self._solve(search)
        remove_probes(self.overlay.texts)
        refused: list[Offer] = []
        has_objects = OBJECTS in self.settings.proposers
        is_plain = has_objects and not any(map(_imports_arrays, map(self._text_of, self._heat.paths)))
        for offer in search.within(start + allowed, start + 2 * allowed):
            if self.settings.rewrite and offer.region.kind == "expression":  # a rewrite replaces whole statements
                continue
            try:
                examined = self._searched(offer, self._compilers, search)
                if is_plain and _speedup_of(examined) < _SPEEDUP_BEYOND_THE_HEAP:
                    examined = _better(self._searched(offer, [OBJECTS], search), examined)
            except PutOff:
                continue
            refused += [offer] * bool(examined.refusal and not examined.was_no_faster)
            self._journal.write(examined)
            search.record(offer, examined)
        if has_objects and not is_plain:
            self._try_objects(search.anew(refused), allowed)
        self._advise(doubts, search)
        journal.write(Finished(failed))
        os._exit(0)  # the replays have left the program's state in no condition for its exit handlers

    def _try_objects(self, search: Search, allowed: float) -> None:
        """Beside arrays, a heap kernel is the last resort. Why it is refused says less than why the others were,
        unless they were for recursion.
        """
        start = time.perf_counter()
        hopeless: set[int] = (
            set()
        )  # stacks that one heap kernel did not speed up or could not run, and so no other will
        for offer in search.within(start, start + allowed):
            if 2 * sum(self._heat.seconds[n] for n in hopeless & offer.cover.keys()) > self._heat.of(offer.cover):
                continue
            try:
                examined = self._searched(offer, [OBJECTS], search)
            except PutOff:
                continue
            if examined.was_no_faster:
                hopeless |= offer.cover.keys()
            elif (fault := examined.refusal) and fault.span:
                hopeless |= self._heat.through(fault.path, fault.line)
            if examined.passed or (examined.refusal and examined.refusal.span and recursion_in(offer, self._heat)):
                self._journal.write(examined)
            search.record(offer, examined)

    def _searched(self, offer: Offer, proposers: Sequence[str], search: Search) -> Examined:
        brief = self._brief_for(offer, proposers)
        return self._examiner.result(
            offer, replace(brief, veto=partial(search.objection, offer), rival=search.gain_so_far(offer))
        )

    def _has_batches(self, offer: Offer) -> bool:
        trips = self._trips(offer)
        return bool(trips.groups) and trips.count >= _FEWEST_TRIPS * self._point(offer).count

    def _trips(self, offer: Offer) -> Point:
        return self._probes.trips[offer.block.body[offer.start]]

    @property
    def _compilers(self) -> list[str]:
        """The proposers for any hot region. Those of the recipes have offers of their own."""
        unfit = {FEEDING, OBJECTS, REUSE, SOLVERS} | (set() if "torch" in sys.modules else {BATCHER})
        return [name for name in self.settings.proposers if name not in unfit]

    def _feed(self, search: Search) -> None:
        if not self._loaders:
            return
        self._loaders.close()
        sites = [site for site in self._loaders.sites.values() if site.path in self.profile.modules]
        for each in loader_offers(sites, self._blocks_in({site.path for site in sites}), self._heat):
            offer, feeds = each.offer, each.site.feeds.values()
            entries = [
                LoaderEntry(CapturedEntry(feed.checkpoint, offer.region), feed.loader, feed.passes) for feed in feeds
            ]
            examined = self._examiner.settle(
                offer, Brief([FEEDING], entries, each.groups, each.site.passes, each.exercise)
            )
            if examined.passed:
                search.credit(offer.cover, examined.passed[0].speedup)

    def _solve(self, search: Search) -> None:
        for site in self._solvers.sites:
            offer = solver_offer(site)
            if not site.solver or search.uncovered(offer) < search.least_stake:
                continue
            entries = [
                SolverEntry(CapturedEntry(each, offer.region), site.solver, dict(each.values[QUESTIONS]))
                for group in site.captured
                for each in reversed(group.checkpoints)
            ]
            brief = Brief(
                [SOLVERS], entries, site.captured, site.count, failure=site.failure or self._point(offer).failure
            )
            if passed := self._examiner.settle(offer, brief).passed:
                search.credit(offer.cover, passed[0].speedup)

    def _remember(self, search: Search) -> list[Doubt]:
        repeats = Repeats(self._heat, self._point_at, _repeated_entries)
        settled: set[int] = set()
        for block in sorted(self._blocks, key=repeats.depth_of) if REUSE in self.settings.proposers else ():
            if self._heat.statements(block, block.body).keys() <= settled:
                continue
            for offer in repeats.offers(block):
                entries = _repeated_entries(self._point(offer), offer.region)
                examined = self._examiner.settle(offer, replace(self._brief_for(offer, [REUSE]), entries=entries))
                if examined.passed and examined.passed[0].speedup >= _SPEEDUP_THAT_SETTLES:
                    search.credit(offer.cover, examined.passed[0].speedup)
                    settled |= offer.cover.keys()
        return repeats.doubts

    def _advise(self, doubts: Sequence[Doubt], search: Search) -> None:
        """On the outermost calls that no rewrite has helped."""
        told: set[int] = set()
        for doubt in doubts:
            offer, seconds = doubt.offer, self._heat.of(doubt.offer.cover)
            is_fatal = any(step.region == offer.region for step in self.fatal)
            if is_fatal or search.uncovered(offer) < seconds / 2 or told & offer.cover.keys():
                continue
            place = f"{os.path.basename(offer.region.path)}:{offer.region.first_line}"
            checkpoints = [checkpoint for group in _groups_at(doubt.point) for checkpoint in group.checkpoints]
            with self._examiner.risk(offer.region, ORIGINAL, seconds), contextlib.suppress(Exception):
                if advice := advice_on(doubt, checkpoints, seconds, place):
                    refusal = Refusal(offer.region.path, offer.region.first_line, f"it repeats, but {doubt.reason}")
                    examined = Examined(offer.region, offer.cover, offer.block.depth, doubt.point.count)
                    self._journal.write(replace(examined, refusal=refusal, advice=advice))
                    told |= offer.cover.keys()

    def _point(self, offer: Offer) -> Point:
        return self._point_at(offer.block, offer.start)

    def _point_at(self, block: Block, index: int) -> Point:
        return self._probes.points.get(block.body[index]) or Point(block, index)

    def _brief_for(self, offer: Offer, proposers: Sequence[str]) -> Brief:
        point = self._point(offer)
        if offer.region.kind == "trips":
            groups = _usual_groups(self._trips(offer), point.count)
            entries = [CapturedEntry(each, offer.region) for group in groups for each in reversed(group.checkpoints)]
            able = [name for name in proposers if name in (KERNELS, OBJECTS)]
            return Brief(able, entries, groups, point.count, failure=point.failure, trips=self._trips(offer).count)
        return Brief(proposers, _entries_at(point, offer.region), _groups_at(point), point.count, failure=point.failure)


def _imports_arrays(text: str) -> bool:
    return bool(re.search(r"^\s*(import|from) .*\b(numpy|pylab|scipy|pandas|torch|numba)\b", text, re.MULTILINE))


def _speedup_of(examined: Examined) -> float:
    return examined.passed[0].speedup if examined.passed else 0.0


def _better(objects: Examined, others: Examined) -> Examined:
    """In plain Python, what stops a heap kernel is the true obstacle. If it wins, the others stay in reserve."""
    says_nothing = objects.refusal and objects.refusal.reason == NO_REWRITE
    if says_nothing or _speedup_of(others) > _speedup_of(objects):
        return others
    return replace(objects, passed=(*objects.passed, *others.passed))
