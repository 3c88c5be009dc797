"""Puts verified candidates together into patches, and predicts what each would gain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from speedwell.candidate import Grade, Refusal, Region
from speedwell.fixing.events import Examined, Usage, Verified
from speedwell.fixing.heat import WIDENING_GAIN, Heat, is_called_by, least_gain, worth_of_batches
from speedwell.observe.regions import last_line
from speedwell.patch.rewriting.statements import MOST_LINES

_MOST_RETRIES = 3
_LOADING_SECONDS = 0.06
"""What cached kernels add to a start, beyond what any fast module does."""
_COST_OF_BREVITY = 1.08
_COSTLY_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Pick:
    examined: Examined
    verified: Verified


Plan = tuple[Pick, ...]


def nesting(examined: Examined, stack: int) -> tuple[int, int, int, bool]:
    """Orders the regions on one stack from the outside in."""
    region = examined.region
    return examined.cover[stack], examined.depth, region.first_line - region.last_line, region.kind == "expression"


def owners(plan: Plan) -> dict[int, Pick]:
    """The fast path that each stack would meet first."""
    stacks = {stack for pick in plan for stack in pick.examined.cover}
    return {
        stack: min((pick for pick in plan if stack in pick.examined.cover), key=lambda p: nesting(p.examined, stack))
        for stack in stacks
    }


def predicted_seconds(plan: Plan, heat: Heat) -> float:
    return heat.total - sum(
        heat.seconds[stack] * (1 - 1 / pick.verified.speedup) for stack, pick in owners(plan).items()
    )


def best_plan(picks: Sequence[Pick], heat: Heat) -> Plan:
    """Drop picks for as long as two overlap in the source, or one adds little to the rest."""
    plan = tuple(picks)
    for caller in sorted(picks, key=lambda pick: min(pick.examined.cover.values())):
        if any(is_called_by(pick.examined.cover, caller.examined.cover) for pick in plan):
            narrower = _without(plan, caller)
            plan = (
                narrower if predicted_seconds(narrower, heat) < WIDENING_GAIN * predicted_seconds(plan, heat) else plan
            )
    while plan:
        clashing = [a for a in plan if any(a is not b and _overlap(a.examined.region, b.examined.region) for b in plan)]
        rewrites = [rewrite for pick in plan if (rewrite := pick.verified.candidate.rewrite)]
        is_too_long = sum(rewrite.added_lines for rewrite in rewrites) > MOST_LINES
        gains = {pick: predicted_seconds(_without(plan, pick), heat) / predicted_seconds(plan, heat) for pick in plan}
        idle = [
            pick for pick in plan if is_too_long or gains[pick] <= least_gain(pick.verified.candidate, len(plan) == 1)
        ]
        if not (clashing or idle):
            break
        plan = _without(plan, min(clashing or idle, key=gains.__getitem__))
    return plan


def with_shorter_code(plan: Plan, heat: Heat) -> Plan:
    """Each region gets its shortest candidate that costs the whole program next to nothing."""
    allowed = _COST_OF_BREVITY * predicted_seconds(plan, heat)
    for at, pick in enumerate(plan):
        chosen = pick.verified.candidate
        rivals = (
            each
            for each in pick.examined.passed
            if each.candidate.needs == chosen.needs and len(each.candidate.code) < 0.8 * len(chosen.code)
            if each.candidate.grade in (chosen.grade, Grade.IDENTICAL)
        )
        shortest_first = sorted(rivals, key=lambda each: len(each.candidate.code))
        plans = ((*plan[:at], Pick(pick.examined, each), *plan[at + 1 :]) for each in shortest_first)
        plan = next((each for each in plans if predicted_seconds(each, heat) <= allowed), plan)
    return plan


def without_numba(plan: Plan) -> Plan:
    """With plain NumPy in place of each kernel that has such a rival, and without the others."""
    picks = []
    for pick in plan:
        light = (each for each in (pick.verified, *pick.examined.passed) if not each.candidate.needs)
        picks += [pick if each is pick.verified else Pick(pick.examined, each) for each in islice(light, 1)]
    return tuple(picks)


def without_idle_numba(plan: Plan, heat: Heat) -> Plan:
    """Beside rewrites that need no Numba, kernels must pay for that need.

    The moment that they take to load does not count: against it, a short trial run would choose the slower code.
    """
    light = without_numba(plan)
    is_near = predicted_seconds(light, heat) <= WIDENING_GAIN * predicted_seconds(plan, heat)
    return light if light and is_near else plan


def first_picks(examined: Sequence[Examined], heat: Heat) -> list[Pick]:
    picks = [Pick(region, region.passed[0]) for region in examined if region.passed]
    batches = [pick for pick in picks if pick.examined.region.kind == "trips"]
    return [pick for pick in picks if pick in batches or not _is_better_in_batches(pick, batches, heat)]


def _is_better_in_batches(whole: Pick, batches: Sequence[Pick], heat: Heat) -> bool:
    candidate, cover = whole.verified.candidate, whole.examined.cover
    inside = tuple(pick for pick in batches if pick.examined.cover.keys() <= cover.keys())
    slower = predicted_seconds(inside, heat) - (heat.total - heat.of(cover))
    return bool(inside) and slower < worth_of_batches(candidate) * heat.of(cover) / whole.verified.speedup


def safer_plans(failed: Plan, examined: Sequence[Examined], heat: Heat) -> Iterator[Plan]:
    """For a patch that changed the output: one suspect made identical, replaced or left out, or all identical."""
    picks = first_picks(examined, heat)
    plans = []
    for suspect in failed:
        others = [pick for pick in picks if pick.examined is not suspect.examined]
        if suspect.verified.candidate.grade is Grade.ROUNDING:
            others += _identical(suspect.examined)
        else:  # a heap kernel declines beside a thread, for one, where Numba's may run
            rivals = (
                each for each in suspect.examined.passed if each.candidate.needs != suspect.verified.candidate.needs
            )
            others += [Pick(suspect.examined, rival) for rival in islice(rivals, 1)]
        plans.append(best_plan(others, heat))
    plans.sort(key=lambda plan: predicted_seconds(plan, heat))
    plans[_MOST_RETRIES:] = [best_plan([pick for region in examined for pick in _identical(region)], heat)]
    tried = {_identity(failed), _identity(())}
    for plan in sorted(plans, key=lambda plan: predicted_seconds(plan, heat)):
        if _identity(plan) not in tried:
            tried.add(_identity(plan))
            yield plan


def let_down_by(plan: Plan, usage: Sequence[Usage], heat: Heat, saved: float) -> dict[Region, Examined]:
    """The regions whose fast paths turned away calls unlike the captured ones, at a real cost, now as refusals.

    Those calls may have been tiny ones, so the seconds that the whole run `saved` must bear the cost out.
    """
    left = predicted_seconds(plan, heat)
    loading = 0.0 if without_numba(plan) == plan else _LOADING_SECONDS
    missing = heat.total - left - saved - loading
    found = {}
    for pick, use in ((p, u) for p in plan for u in usage if u.fallbacks and u.entry == p.verified.candidate.entry):
        region, calls = pick.examined.region, use.hits + use.fallbacks
        cost = heat.of(pick.examined.cover) * use.fallbacks / calls
        if _COSTLY_SHARE * (left + missing) < cost < 2 * missing:
            reason = f"its fast path turned away {use.fallbacks:,} of {calls:,} calls ({use.reason})"
            found[region] = replace(pick.examined, passed=(), refusal=Refusal(region.path, region.first_line, reason))
    return found


def _identity(plan: Plan) -> frozenset[int]:
    return frozenset(id(pick.verified) for pick in plan)


def _identical(examined: Examined) -> list[Pick]:
    return [Pick(examined, verified) for verified in examined.passed if verified.candidate.grade is Grade.IDENTICAL][:1]


def _without(plan: Plan, dropped: Pick) -> Plan:
    return tuple(pick for pick in plan if pick is not dropped)


def _overlap(first: Region, second: Region) -> bool:
    (start, end), (other_start, other_end) = (
        ((region.first_line, region.first_column), (last_line(region.body[-1]), region.body[-1].end_col_offset or 0))
        for region in (first, second)
    )
    is_nested = _is_in_trips(first, second) or _is_in_trips(second, first)
    return first.path == second.path and start < other_end and other_start < end and not is_nested


def _is_in_trips(inner: Region, outer: Region) -> bool:
    """Such a guard adds lines to the top of a loop's body, and leaves room for others in the rest."""
    loop: Any = outer.body[-1]
    own = [node.lineno for node in loop.body if node.lineno > loop.lineno] if outer.kind == "trips" else []
    return bool(own) and inner.first_line >= own[0]
