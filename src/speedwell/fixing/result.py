"""What `fix` found, as it is shown and as `--json` writes it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speedwell.candidate import Refusal
from speedwell.fixing.confirm import Timing
from speedwell.fixing.events import Examined
from speedwell.fixing.heat import Heat
from speedwell.fixing.plans import Plan, nesting, owners
from speedwell.patch.edits import Edit
from speedwell.profiling.diagnose import diagnose
from speedwell.profiling.diagnose.finding import Finding
from speedwell.profiling.measurement import Measurement

FORMAT = 1
_LEAST_SHARE_SHOWN = 0.01


@dataclass(frozen=True)
class Change:
    path: str
    first_line: int
    last_line: int
    function: str
    entry: str
    share: float
    why_slow: str
    change: str
    grade: str
    speedup: float
    captured_inputs: int
    perturbed_inputs: int
    compile_seconds: float
    needs: tuple[str, ...]
    assumptions: tuple[str, ...]
    caveats: tuple[str, ...]


@dataclass(frozen=True)
class LeftAlone:
    path: str
    line: int
    share: float
    reason: str


@dataclass(frozen=True)
class FixResult:
    program: str
    seconds: float
    """Of the observed run."""
    runs: int
    changes: tuple[Change, ...] = ()
    timing: Timing | None = None
    """None if no whole run was timed."""
    left_alone: tuple[LeftAlone, ...] = ()
    rejected: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    edits: tuple[Edit, ...] = field(default=(), repr=False)
    measured: Measurement | None = field(default=None, repr=False)

    @property
    def root(self) -> Path:
        """The folder from which the patch names its files."""
        return Path(os.path.commonpath([Path.cwd().resolve(), *(edit.path.parent for edit in self.edits)]))


def changes_of(plan: Plan, heat: Heat, measured: Measurement) -> tuple[Change, ...]:
    findings = diagnose(measured, least_share=0)
    owned = owners(plan)
    changes = []
    for pick in plan:
        verified, candidate, region = pick.verified, pick.verified.candidate, pick.examined.region
        changes.append(
            Change(
                path=os.path.relpath(region.path),
                first_line=region.first_line,
                last_line=region.last_line,
                function=region.scope,
                entry=candidate.entry,
                share=heat.of(stack for stack in owned if owned[stack] is pick) / heat.total,
                why_slow=_explained(pick.examined, heat, findings) or _measured(pick.examined, heat),
                change=candidate.change,
                grade=candidate.grade.value,
                speedup=verified.speedup,
                captured_inputs=verified.captured,
                perturbed_inputs=verified.perturbed,
                compile_seconds=verified.compile_seconds,
                needs=candidate.needs,
                assumptions=candidate.assumptions,
                caveats=candidate.caveats,
            )
        )
    return tuple(sorted(changes, key=lambda change: -change.share))


def _explained(examined: Examined, heat: Heat, findings: Sequence[Finding]) -> str:
    """The greatest finding in a region or in what it calls, if that accounts for much of its time."""
    region = examined.region
    called = {
        (os.path.relpath(frame.path), frame.function)
        for number, depth in examined.cover.items()
        for frame in heat.stacks[number].frames[depth + 1 :]
    }
    for found in findings:
        inside = found.path == os.path.relpath(region.path) and region.first_line <= found.line <= region.last_line
        if found.fixable and (inside or (found.path, found.function) in called):
            if found.seconds < heat.of(examined.cover) / 4:
                break
            return f"{found.title} ({found.path}:{found.line}). {found.evidence} {found.cause}"
    return ""


def _measured(examined: Examined, heat: Heat) -> str:
    """One measured sentence on where a region's time went."""
    libraries: dict[str, float] = defaultdict(float)
    for number in examined.cover:
        libraries[heat.stacks[number].library] += heat.stacks[number].seconds
    sampled, charged = sum(libraries.values()), heat.of(examined.cover)
    calls = "one call" if examined.arrivals == 1 else f"about {examined.arrivals:,} calls"
    own = libraries.pop("", 0.0)
    sentence = f"{sampled:.2g} s in {calls}, {own / sampled:.0%} of it in your own lines and their array operations"
    if libraries and libraries[top := max(libraries, key=libraries.__getitem__)] > sampled / 10:
        sentence += f" and {libraries[top] / sampled:.0%} in {top.partition('.')[0]}.{top.rpartition('.')[2]}"
    if charged > 1.1 * sampled:
        sentence += f", and about {charged - sampled:.2g} s more in backward()"
    return sentence + "."


def left_alone(examined: Sequence[Examined], plan: Plan, heat: Heat) -> tuple[LeftAlone, ...]:
    """Each stack that no fast path covers is put down to one refusal: that of its innermost loop, if it has one."""
    covered = set(owners(plan))
    seconds: dict[Refusal, float] = defaultdict(float)
    for stack in set(range(len(heat.stacks))) - covered:
        refused = [(r, r.refusal or _not_kept(r)) for r in examined if stack in r.cover]
        refused = [pair for pair in refused if pair[0].passed] or refused
        if refused:
            _, refusal = max(refused, key=lambda pair: _telling(pair[0], stack))
            seconds[Refusal(refusal.path, refusal.line, refusal.reason)] += heat.seconds[stack]
    return tuple(
        LeftAlone(os.path.relpath(refusal.path), refusal.line, seconds[refusal] / heat.total, refusal.reason)
        for refusal in sorted(seconds, key=seconds.__getitem__, reverse=True)
        if seconds[refusal] >= _LEAST_SHARE_SHOWN * heat.total
    )


def _not_kept(examined: Examined) -> Refusal:
    reason = f"its rewrite is {examined.passed[0].speedup:.3g}x as fast, but did not help the whole program"
    return Refusal(examined.region.path, examined.region.first_line, reason)


def _telling(examined: Examined, stack: int) -> tuple[object, ...]:
    has_loop = any(type(node).__name__ in ("For", "While") for node in examined.region.body)
    return examined.cover[stack], has_loop, nesting(examined, stack)
