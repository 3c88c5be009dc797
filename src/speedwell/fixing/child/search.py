"""Chooses which region to examine next: outward, and greedily by the time that is not yet covered."""

import ast
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from speedwell.candidate import Candidate, Region
from speedwell.fixing.child.hot_regions import Offer, offers_around
from speedwell.fixing.events import TOO_SMALL, Examined
from speedwell.fixing.heat import LEAST_SHARE, WIDENING_GAIN, Cover, Heat, is_called_by, least_gain, worth_of_batches

_GOOD_SPEEDUP = 2.5
"""Below it, the regions inside are tried as well."""
_AMPLE_SPEEDUP = 6
_LEAST_SHARE_OF_REST = 0.03
_NEAR_TIE = 0.003
_MUCH_THE_SAME = 0.85
_RARE_CALL_SECONDS = 0.005
"""From here on, a guard's cost is lost in a call's even after a hundredfold gain."""
_LEAST_CALL_SECONDS = 2e-6
_BRIEF_CALL_SECONDS = 30e-6
_LONG_CALL_SECONDS = 0.1
_LEAST_SECONDS_TO_FUSE = 0.05
"""Less is set-up, and lost in the start of any program."""
_SUBSTANTIAL_CALL_SECONDS = 300e-6
"""Of a function that is worth a fast path of its own."""
_PREFERENCE = {"trips": -1, "expression": -2}


class PutOff(Exception):
    """The search has taken an offer back, and may make it again."""


@dataclass
class _Progress:
    """What has been found for one stack."""

    speedup: float = 1.0
    entries: int = 0
    """How often its fast path is entered, if that is costly."""
    depth: int = -1
    """Of the frame that has a good fast path."""
    is_compiled: bool = False
    is_batched: bool = False
    entering: float = 0.0
    """If so, the share of a batch's time that one long call would spend only once."""


class Search:
    def __init__(self, heat: Heat, offers: Iterable[Offer], arrivals: Callable[[Offer], int]) -> None:
        self._heat = heat
        self._arrivals = arrivals
        self._waiting: list[Offer] = []
        self._seen: set[tuple[Region, int | None]] = set()
        self._stacks = [_Progress() for _ in heat.seconds]
        self._poor: list[Cover] = []
        """What the regions cover whose calls are long, and whose rewrites gained little."""
        self._urgent: list[Offer] = []
        self._put_off: dict[Offer, float] = {}
        """With what the batches that went first are worth."""
        self._add(offers)

    def _add(self, offers: Iterable[Offer]) -> None:
        for offer in offers:
            if (key := (offer.region, offer.region.body[-1].end_col_offset)) not in self._seen:
                self._seen.add(key)
                if 0 < self._arrivals(offer) * _LEAST_CALL_SECONDS < self._heat.of(offer.cover):
                    self._waiting.append(offer)

    def uncovered(self, offer: Offer) -> float:
        """Where entering a fast path takes much of its time, a region that is entered far less often may do better."""
        seconds, few = 0.0, 4 * self._arrivals(offer)
        for number in offer.cover:
            if (stack := self._stacks[number]).speedup < _GOOD_SPEEDUP:
                seconds += self._heat.seconds[number]
            elif stack.entries >= few:
                seconds += self._heat.seconds[number] / stack.speedup
            elif offer in self._put_off:
                seconds += self._heat.seconds[number] / stack.speedup * stack.entering
        return seconds

    def remaining(self, cover: Cover | None = None) -> float:
        """The seconds that the program, or this part of it, would take with what has been found so far."""
        stacks = range(len(self._heat.seconds)) if cover is None else cover
        return sum(self._heat.seconds[number] / self._stacks[number].speedup for number in stacks)

    def gain_so_far(self, offer: Offer) -> float:
        return self._heat.of(offer.cover) / self.remaining(offer.cover)

    @property
    def least_stake(self) -> float:
        """The uncovered seconds below which an offer is not worth examining."""
        return max(LEAST_SHARE * self._heat.total, _LEAST_SHARE_OF_REST * self.remaining())

    def within(self, soon: float, late: float) -> Iterator[Offer]:
        """By `time.perf_counter`. After `soon`, only offers with a large share of what remains; after `late`, none."""
        while (offer := self.next()) and (now := time.perf_counter()) < late:
            if now < soon or self.uncovered(offer) > self.remaining() / 4:
                yield offer

    def anew(self, offers: Iterable[Offer]) -> "Search":
        """For a proposer of last resort, over those offers that have gained little so far."""
        slow = (o for o in offers if self.remaining(o.cover) * _AMPLE_SPEEDUP > self._heat.of(o.cover))
        search = Search(self._heat, slow, self._arrivals)
        search._stacks = self._stacks
        return search

    def next(self) -> Offer | None:
        if self._urgent:
            return self._urgent.pop()
        least, outward = self.least_stake, (1 - 1 / WIDENING_GAIN) * self.remaining()
        stakes = {offer: stake for offer in self._waiting if (stake := self.uncovered(offer)) >= least}
        stakes = {offer: stake for offer, stake in stakes.items() if self._may_widen_to(offer, stake >= outward)}
        stakes = {offer: stake for offer, stake in stakes.items() if self._has_a_chance(offer)}
        if not stakes:
            return None
        offer = self._innermost_of_best(self._in_slow_function(stakes))
        self._waiting.remove(offer)
        return offer

    def _may_widen_to(self, offer: Offer, has_much_left: bool) -> bool:
        """A caller of fast functions needs much left to gain, and a way to: a loop, or kernels to fuse with."""
        inside = [number for number, depth in offer.cover.items() if self._stacks[number].depth > depth]
        if 2 * self._heat.of(inside) <= self._heat.of(offer.cover):
            return True
        may_fuse = any(self._stacks[n].is_compiled for n in inside) and self.uncovered(offer) > _LEAST_SECONDS_TO_FUSE
        return has_much_left and (_has_loop(offer) or may_fuse)

    def _has_a_chance(self, offer: Offer) -> bool:
        """Not if much the same code has gained little twice, or if batches of its trips would be preferred anyway."""
        own = offer.cover.keys()
        if sum(self._heat.of(own & other) > _MUCH_THE_SAME * self._heat.of(own | other) for other in self._poor) > 1:
            return False
        batched = ((self._heat.seconds[n], self._stacks[n]) for n in own if self._stacks[n].is_batched)
        at_best = sum(seconds * (1 - stack.entering) / stack.speedup for seconds, stack in batched)
        return self.remaining(offer.cover) > self._put_off.get(offer, 0.0) * at_best

    def _in_slow_function(self, stakes: dict[Offer, float]) -> dict[Offer, float]:
        """Leaves out callers, so that every caller gains. Array code keeps the helpers that it could fuse."""
        best, is_array_code = max(stakes, key=stakes.__getitem__), False
        while called := {
            offer: stake
            for offer, stake in stakes.items()
            if is_called_by(offer.cover, best.cover) and stake >= stakes[best] / 4
            if self._is_substantial(offer, best)
            if _has_loop(offer) or not is_array_code
        }:
            best = max(called, key=called.__getitem__)
            is_array_code = not _has_loop(best)
            stakes = {offer: stake for offer, stake in stakes.items() if not is_called_by(best.cover, offer.cover)}
            stakes = {offer: stake for offer, stake in stakes.items() if stake <= stakes[best]}
        return stakes

    def _is_substantial(self, offer: Offer, caller: Offer) -> bool:
        most = max(self._arrivals(caller), self._heat.of(offer.cover) / _SUBSTANTIAL_CALL_SECONDS)
        return offer.region.kind in ("run", "tail") and self._arrivals(offer) <= most

    def _innermost_of_best(self, stakes: Mapping[Offer, float]) -> Offer:
        """Of those that cover nearly the most, the innermost that is entered rarely: it compiles soonest."""
        best = max(stakes, key=stakes.__getitem__)
        shared = max(best.cover, key=self._heat.seconds.__getitem__)
        near = [o for o in stakes if shared in o.cover and stakes[o] >= stakes[best] - _NEAR_TIE * self._heat.total]
        near = [o for o in near if not _fills_a_block_of(o, near, shared)]
        fewest = min(map(self._arrivals, near))
        rare = [o for o in near if self._arrivals(o) <= max(fewest, self._heat.of(o.cover) / _RARE_CALL_SECONDS)]
        return max(rare, key=lambda o: (o.cover[shared], o.block.depth, _PREFERENCE.get(o.region.kind, 0), stakes[o]))

    def objection(self, offer: Offer, candidates: Sequence[Candidate]) -> str:
        """Why not to compile these, if they could never get into the patch. Raises `PutOff` to try others first."""
        if offer not in self._put_off and (batches := self._batches_for(offer, candidates[0])):
            self._put_off[offer] = worth_of_batches(candidates[0])
            self._waiting = [o for o in self._waiting if o not in batches]
            self._waiting.append(offer)
            self._urgent += batches
            raise PutOff
        others = set(range(len(self._heat.seconds))) - offer.cover.keys()
        is_alone = all(self._stacks[number].speedup == 1 for number in others)
        elsewhere = self.remaining(dict.fromkeys(others - self._still_open(offer), 0))
        least = min(least_gain(candidate, is_alone) for candidate in candidates)
        if elsewhere + self.remaining(offer.cover) <= least * elsewhere:
            return TOO_SMALL
        return ""

    def _still_open(self, offer: Offer) -> set[int]:
        """The stacks that offers beside this one may yet speed up."""
        beside = (o for o in self._waiting if o.cover.keys().isdisjoint(offer.cover))
        return {number for o in beside if self.uncovered(o) >= self.least_stake for number in o.cover}

    def _batches_for(self, offer: Offer, candidate: Candidate) -> list[Offer]:
        seconds = self._heat.of(offer.cover)
        is_long = seconds > _LONG_CALL_SECONDS * self._arrivals(offer)
        has_batches = 2 * self._heat.of(n for n in offer.cover if self._stacks[n].is_batched) > seconds
        if offer.region.kind == "trips" or has_batches or not (worth_of_batches(candidate) and is_long):
            return []
        inside = [o for o in self._waiting if o.region.kind == "trips" and o.cover.keys() <= offer.cover.keys()]
        outermost: list[Offer] = []
        for loop in sorted(inside, key=lambda o: (self._arrivals(o), o.block.depth)):
            outermost += [loop] if all(loop.cover.keys().isdisjoint(o.cover) for o in outermost) else []
        covered = sum(self._heat.of(o.cover) for o in outermost)
        return outermost if covered >= seconds * (0.9 if candidate.is_awaited else 0.98) else []

    def credit(self, cover: Cover, speedup: float) -> None:
        for number in cover:
            self._stacks[number].speedup = max(speedup, self._stacks[number].speedup)

    def record(self, offer: Offer, examined: Examined) -> None:
        speedup = examined.passed[0].speedup if examined.passed else 1.0
        # Where most of the time that is left goes to trips in Python, the code inside them may do better.
        is_held_back = examined.passed and examined.passed[0].handed_over * speedup > 0.5
        self.credit(examined.cover, min(speedup, _GOOD_SPEEDUP - 0.1) if is_held_back else speedup)
        if examined.passed:
            self._note_fast_path(offer, examined)
        is_long = self._heat.of(offer.cover) > _RARE_CALL_SECONDS * self._arrivals(offer)
        if is_long and (examined.passed or examined.was_no_faster) and speedup < _GOOD_SPEEDUP:
            self._poor.append(offer.cover)
        # The pieces of a region that compiled, and gained something, would only be the same code again.
        is_one_statement = offer.stop - offer.start == 1
        if examined.refusal and examined.refusal.reason == TOO_SMALL:
            return
        if examined.was_no_faster and is_one_statement and not _calls_users_code(offer, self._heat):
            return
        if not examined.passed or (speedup < _GOOD_SPEEDUP and not is_one_statement):
            self._add(offers_around(offer, examined.refusal.statement if examined.refusal else None, self._heat))

    def _note_fast_path(self, offer: Offer, examined: Examined) -> None:
        best, arrivals = examined.passed[0], self._arrivals(offer)
        is_brief = self._heat.of(examined.cover) / best.speedup < _BRIEF_CALL_SECONDS * arrivals
        for number, depth in examined.cover.items():
            stack = self._stacks[number]
            stack.entries = arrivals if is_brief or best.candidate.copies_inputs else 0
            if best.speedup >= _GOOD_SPEEDUP:
                stack.depth = depth
                stack.is_compiled |= bool(best.candidate.needs)
                stack.is_batched |= offer.region.kind == "trips"
                stack.entering = best.entering


def _fills_a_block_of(offer: Offer, others: Sequence[Offer], stack: int) -> bool:
    """Whether one of the others is the same nest of loops, from further out."""
    outer = (o for o in others if o.cover[stack] == offer.cover[stack] and o.block.depth < offer.block.depth)
    return offer.stop - offer.start == len(offer.block.body) and any(o.region.kind != "expression" for o in outer)


def _has_loop(offer: Offer) -> bool:
    nodes = (node for statement in offer.region.body for node in ast.walk(statement))
    return any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in nodes)


def _calls_users_code(offer: Offer, heat: Heat) -> bool:
    return any(depth + 1 < len(heat.stacks[number].frames) for number, depth in offer.cover.items())
