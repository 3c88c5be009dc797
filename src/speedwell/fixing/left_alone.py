"""For the time that a patch leaves as it was, finds the one reason that matters.

Many regions lie around one hot line, and most of their refusals are beside the point: a sum that is too small to pay
for entering a fast path, or a whole script that also opens a file. A region further out is worth more only if it is
entered less often, so the search goes outward until a region is large enough to have had the whole gain.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from speedwell.candidate import Refusal, Region
from speedwell.fixing import remedies
from speedwell.fixing.events import NO_REWRITE, Examined
from speedwell.fixing.heat import Heat
from speedwell.fixing.plans import Plan, nesting, owners
from speedwell.fixing.settings import SOLVERS
from speedwell.observe.regions import first_line, last_line
from speedwell.observe.sampler import Stack
from speedwell.profiling.bursts import Place
from speedwell.profiling.diagnose.arrays import tuned_calls
from speedwell.profiling.measurement import Measurement
from speedwell.profiling.source import Source

_LEAST_SHARE_SHOWN = 0.01
_LEAST_SHARE_UNTRIED = 0.1
_GOOD_SPEEDUP, _AMPLE_SPEEDUP = 2.5, 10
"""Code with a fast path that gains less than the second is still reported if a loop around it was refused."""
_ENTERING_SECONDS, _SMALL_SECONDS, _COPYING_SECONDS = 0.0005, 0.005, 0.05
"""Of one arrival. Under the first, entering a fast path can eat its gain. Under the second, it would once the code was
compiled. Under the third, so can copying the user's objects in and out."""
_MOST_FURTHER = 2
_LONGEST_QUOTE = 100
_COMPILED_PACKAGES = {
    "", "numpy", "scipy", "pandas", "torch", "numba", "tqdm", "math", "cmath", "random", "statistics", "itertools",
    "functools", "operator", "collections", "heapq", "bisect", "copy", "enum",
}  # fmt: skip
"""Time in these may go away when the loop that calls them is compiled."""


@dataclass(frozen=True)
class Stretch:
    path: str
    function: str
    first_line: int
    last_line: int


@dataclass(frozen=True)
class Obstacle:
    path: str
    line: int
    construct: str
    """The user's own text. Empty if no one expression or statement is at fault."""
    reason: str


@dataclass(frozen=True)
class LeftAlone:
    path: str
    line: int
    share: float
    reason: str
    kind: Literal["refused", "tuned", "library", "untried"]
    construct: str
    remedy: str
    region: Stretch
    """What stays slow. `path` and `line` may be in a function that it calls."""
    further: tuple[Obstacle, ...] = ()
    """What else stands in the way, inside the region."""


@dataclass(frozen=True, eq=False)
class _Verdict:
    examined: Examined
    refusal: Refusal
    seconds_each: float
    is_kept: bool

    @property
    def fault(self) -> Refusal:
        """The same for each region that is refused for one thing."""
        return replace(self.refusal, statement=None)

    def is_beside(self, stack: Stack, depth: int) -> bool:
        """Whether the statement at fault is another one than the stack is in."""
        if self.refusal.statement is None or self.examined.region.kind == "trips":
            return False
        node = self.examined.region.body[self.refusal.statement]
        return not first_line(node) <= stack.frames[depth].line <= last_line(node)

    @property
    def is_too_small(self) -> bool:
        """Whether the verdict may be owed to how often the region is entered."""
        examined = self.examined
        if examined.copies_inputs:
            return self.seconds_each < _COPYING_SECONDS
        if examined.passed:
            return self.seconds_each / examined.passed[0].speedup < _ENTERING_SECONDS
        return self.seconds_each < (_ENTERING_SECONDS if remedies.is_no_gain(self.refusal) else _SMALL_SECONDS)

    def gives_way_to(self, outer: "_Verdict") -> bool:
        region, fault = self.examined.region, outer.refusal
        is_same_loop = (outer.examined.depth, outer.examined.region.scope) == (self.examined.depth, region.scope)
        if region.kind == "trips" and is_same_loop and not (self.refusal.span or self.examined.passed):
            # If too many of its trips needed Python, the whole loop's refusal says for what.
            return bool(fault.span) or self.refusal.reason == NO_REWRITE
        if 2 * outer.examined.arrivals > self.examined.arrivals or not self.is_too_small:
            return False
        is_here = fault.path == region.path and region.first_line <= fault.line <= region.last_line
        return not self.examined.passed or (bool(fault.span) and not is_here)


def left_alone(
    examined: Sequence[Examined], plan: Plan, heat: Heat, measured: Measurement, wrong: Collection[Region] = ()
) -> tuple[LeftAlone, ...]:
    """Largest first. `wrong` are the regions of the patches that changed the program's output."""
    kept = [pick.examined.region for pick in plan]
    refusals = [each.refusal for each in examined if each.refusal]
    verdicts = [
        _Verdict(
            each,
            _traced(each.refusal, refusals, measured.sources) if each.refusal else _not_kept(each, wrong),
            seconds_each=heat.of(each.cover) / max(each.arrivals, 1),
            is_kept=bool(each.passed) and each.region in kept,
        )
        for each in examined
        if each.refusal or each.passed
    ]
    found = _Accounts(verdicts, plan, heat, measured).entries()
    return tuple(sorted((left for left in found if left.share >= _LEAST_SHARE_SHOWN), key=lambda left: -left.share))


def _traced(refusal: Refusal, others: Sequence[Refusal], sources: Mapping[str, Source]) -> Refusal:
    """A kernel that gave up on the real inputs names the line that it could not run, and that is the fault."""
    if not (named := re.fullmatch(r"its rewrite declined the real inputs: ([^:]+):(\d+): (.+)", refusal.reason)):
        return refusal
    name, line, reason = named[1], int(named[2]), named[3]
    for other in others:
        if other.span and (os.path.basename(other.path), other.line, other.reason) == (name, line, reason):
            return replace(other, statement=None)
    for path in (refusal.path, *sources):
        if os.path.basename(path) == name:
            return Refusal(path, line, reason, span=(line, 0, line, sys.maxsize))
    return refusal


def _not_kept(examined: Examined, wrong: Collection[Region]) -> Refusal:
    why = "a patch with it changed the output" if examined.region in wrong else "did not help the whole program"
    reason = f"its rewrite is {examined.passed[0].speedup:.3g}x as fast, but {why}"
    return Refusal(examined.region.path, examined.region.first_line, reason)


class _Accounts:
    """Puts each stack down to a library, or else to a refusal."""

    def __init__(self, verdicts: Sequence[_Verdict], plan: Plan, heat: Heat, measured: Measurement) -> None:
        self._verdicts, self._heat, self._measured = verdicts, heat, measured
        self._owners = owners(plan)
        self._speedups = {number: pick.verified.speedup for number, pick in self._owners.items()}
        self._libraries = [measured.library_of(stack) for stack in heat.stacks]

    def entries(self) -> Iterable[LeftAlone]:
        tuned = {(call.place, name): call.where for call in tuned_calls(self._measured) for name in call.names}
        in_tuned, in_library, untried = (defaultdict[str, list[int]](list) for _ in range(3))
        refused: dict[Refusal, dict[int, _Verdict]] = defaultdict(dict)
        for number, stack in enumerate(self._heat.stacks):
            last, library = stack.frames[-1], self._libraries[number]
            speedup = self._speedups.get(number, 1)
            if speedup >= _AMPLE_SPEEDUP:
                continue
            where = tuned.get((Place(last.path, last.function, last.line), library))
            if where and speedup < _GOOD_SPEEDUP:
                in_tuned[where].append(number)
            elif number not in self._owners and (package := self._foreign_package(library)):
                in_library[package].append(number)
            elif verdict := self._telling(number):
                refused[verdict.fault][number] = verdict
            elif number not in self._owners:
                untried[f"{last.path}:{last.function}"].append(number)
        for where, numbers in in_tuned.items():
            yield self._at_hottest(numbers, "tuned", f"the time is already inside {where}", remedies.NOTHING_TO_GAIN)
        for package, numbers in in_library.items():
            reason = f"the time is inside `{package}`, and speedwell rewrites only your own code"
            yield self._at_hottest(numbers, "library", reason, remedies.CALL_IT_LESS)
        yield from map(self._refused, refused.values())
        for numbers in untried.values():
            if self._share(numbers) >= _LEAST_SHARE_UNTRIED:
                reason = "it was not tried: it is not selected, no guard can stand around it, or the search ended first"
                yield self._at_hottest(numbers, "untried", reason, remedies.MAKE_IT_A_FUNCTION)

    def _foreign_package(self, library: str) -> str:
        """Code that a dataclass generates has no file, and runs under the name of the user's module."""
        package, dot, _ = library.partition(".")
        is_own = package in ("__main__", "None") or package.startswith("namedtuple_")
        is_own |= any(package == os.path.basename(path).removesuffix(".py") for path in self._measured.sources)
        return package if dot and not is_own and package not in _COMPILED_PACKAGES else ""

    def _share(self, numbers: Iterable[int]) -> float:
        """Of the original's time, less what a fast path has saved of it."""
        return sum(self._heat.seconds[number] / self._speedups.get(number, 1) for number in numbers) / self._heat.total

    def _around(self, number: int) -> list[_Verdict]:
        """From the inside out. A loop's batches come before the loop, since they get past more."""
        around = [verdict for verdict in self._verdicts if number in verdict.examined.cover]
        # No kernel can hold a solver, so the verdict on its functions is the one that counts.
        regions = (verdict.examined.region for verdict in around if SOLVERS in verdict.examined.proposers)
        solvers = {(region.path, region.first_line, region.first_column) for region in regions}
        around = [each for each in around if (each.refusal.path, *(each.refusal.span or ())[:2]) not in solvers]
        return sorted(around, key=lambda v: (*nesting(v.examined, number), v.examined.region.kind == "trips"))[::-1]

    def _telling(self, number: int) -> _Verdict | None:
        stack, around = self._heat.stacks[number], self._around(number)
        owner = self._owners[number].examined if number in self._owners else None
        if owner:  # it gained little, so what matters is what kept the fast path from standing further out
            around = around[next(at for at, verdict in enumerate(around) if verdict.examined is owner) :]
        best = None
        beside: dict[Refusal, int] = {}
        for verdict in around:
            arrivals = verdict.examined.arrivals
            if verdict.is_beside(stack, verdict.examined.cover[number]):
                beside[verdict.fault] = arrivals
            elif 2 * arrivals > beside.get(verdict.fault, 2 * arrivals):
                continue  # no loop holds both it and the hot line
            elif not best or best.gives_way_to(verdict) or _is_wider(verdict, best, number):
                best = verdict
        return None if best and best.is_kept else best

    def _refused(self, verdicts: dict[int, _Verdict]) -> LeftAlone:
        verdict = max(
            set(verdicts.values()), key=lambda each: self._share(each.examined.cover.keys() & verdicts.keys())
        )
        refusal, region = verdict.refusal, verdict.examined.region
        sides: dict[remedies.Side, float] = defaultdict(float)
        for number in verdicts:
            sides[_side_of(self._heat.stacks[number], refusal)] += self._heat.seconds[number]
        side = max(sides, key=sides.__getitem__)
        remedy = remedies.remedy_for(refusal, side, verdict.is_too_small)
        lines = Stretch(os.path.relpath(region.path), region.scope, region.first_line, region.last_line)
        first = self._obstacle(refusal)
        further = tuple(map(self._obstacle, self._further(verdicts)))
        share = self._share(verdicts)
        return LeftAlone(
            first.path, first.line, share, first.reason, "refused", first.construct, remedy, lines, further
        )

    def _further(self, verdicts: dict[int, _Verdict]) -> list[Refusal]:
        """Staging stops at the first fault, but the smaller regions show which would come next."""
        stacks: dict[Refusal, set[int]] = defaultdict(set)
        for number, chosen in verdicts.items():
            around = self._around(number)
            for inner in around[: around.index(chosen)]:
                if inner.refusal.span and inner.fault != chosen.fault:
                    stacks[inner.fault].add(number)
        lines = {(chosen.refusal.path, chosen.refusal.line) for chosen in verdicts.values()}
        faults = sorted(stacks, key=lambda fault: -self._share(stacks[fault]))
        return [fault for fault in faults if (fault.path, fault.line) not in lines][:_MOST_FURTHER]

    def _obstacle(self, refusal: Refusal) -> Obstacle:
        construct = self._quote(refusal.path, *refusal.span) if refusal.span else ""
        return Obstacle(os.path.relpath(refusal.path), refusal.line, construct, refusal.reason)

    def _at_hottest(
        self, numbers: Sequence[int], kind: Literal["tuned", "library", "untried"], reason: str, remedy: str
    ) -> LeftAlone:
        at = self._heat.stacks[max(numbers, key=self._heat.seconds.__getitem__)].frames[-1]
        construct = "" if kind == "untried" else self._quote(at.path, at.line, at.column, at.end_line, at.end_column)
        path, function = os.path.relpath(at.path), at.function.partition(".<locals>.<")[0]
        frames = (self._heat.stacks[number].frames[-1] for number in numbers)
        lines = [frame.line for frame in frames if (frame.path, frame.function) == (at.path, at.function)]
        region = Stretch(path, function, min(lines), max(lines))
        return LeftAlone(path, at.line, self._share(numbers), reason, kind, construct, remedy, region)

    def _quote(self, path: str, line: int, column: int, end_line: int, end_column: int) -> str:
        """On one line. Columns count bytes."""
        lines = [text.encode() for text in self._measured.source_of(path).lines[line - 1 : end_line]] or [b""]
        lines[-1] = lines[-1][:end_column]
        lines[0] = lines[0][column:]
        text = " ".join(part.decode(errors="ignore").strip() for part in lines)
        text = "".join(letter if letter.isprintable() else " " for letter in text)
        return text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 3]}..."


def _is_wider(outer: _Verdict, inner: _Verdict, number: int) -> bool:
    """For the same fault. A caller that adds no loop, such as `main()`, is no better name for the code."""
    wide, narrow = outer.examined, inner.examined
    is_its_statement = wide.cover[number] == narrow.cover[number] and narrow.region.kind == "expression"
    return outer.fault == inner.fault and (2 * wide.arrivals <= narrow.arrivals or is_its_statement)


def _side_of(stack: Stack, refusal: Refusal) -> remedies.Side:
    """A call is known by its end, since one in a chain of methods starts at its method's name."""
    if not refusal.span:
        return "around"
    start, end = refusal.span[:2], refusal.span[2:]
    for frame in (frame for frame in reversed(stack.frames) if frame.path == refusal.path):
        is_last = frame is stack.frames[-1]
        if (frame.end_line, frame.end_column) == end:
            return "itself" if is_last else "called back"
        if (frame.line, frame.column) == start and not is_last:  # `table.groupby(key)`, under `.apply(f)`
            return "called back"
    return "around"
