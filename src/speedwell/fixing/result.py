"""What `fix` found, as it is shown and as `--json` writes it."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speedwell.candidate import Rewrite
from speedwell.fixing.confirm import Timing
from speedwell.fixing.events import Examined
from speedwell.fixing.heat import Heat
from speedwell.fixing.left_alone import LeftAlone
from speedwell.fixing.plans import Plan, owners
from speedwell.patch.edits import Edit
from speedwell.patch.heart import before_and_after, heart_of
from speedwell.profiling.diagnose import diagnose
from speedwell.profiling.diagnose.finding import Finding
from speedwell.profiling.measurement import Measurement

FORMAT = 1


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
    before: str = ""
    """The region's own lines."""
    heart: str = ""
    """The few lines that show the idea of the change."""
    after: str = ""
    checked: tuple[str, ...] = ()
    proved: tuple[str, ...] = ()
    """For a rewrite: the assumptions that it asserts, and those that the source shows."""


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
    caches: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    """The compiled kernels, which belong beside the edited files."""
    measured: Measurement | None = field(default=None, repr=False)

    @property
    def root(self) -> Path:
        """The folder from which the patch names its files."""
        return Path(os.path.commonpath([Path.cwd().resolve(), *(edit.path.parent for edit in self.edits)]))


def changes_of(plan: Plan, heat: Heat, measured: Measurement, texts: Mapping[str, str]) -> tuple[Change, ...]:
    findings = diagnose(measured, least_share=0)
    owned = owners(plan)
    changes = []
    for pick in plan:
        verified, candidate, region = pick.verified, pick.verified.candidate, pick.examined.region
        rewrite = candidate.rewrite or Rewrite("")
        before, after = before_and_after(candidate, texts[region.path])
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
                before=before,
                heart=after if rewrite.span else heart_of(candidate),
                after=after,
                checked=rewrite.checked,
                proved=rewrite.proved,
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
    # The cost of a loader lies in the loops over it, wherever those are.
    waiting = {
        (os.path.relpath(frame.path), frame.line)
        for number, depth in examined.cover.items()
        for frame in heat.stacks[number].frames[depth : depth + 1]
    }
    for found in findings:
        inside = (found.path, found.line) in waiting or (
            found.path == os.path.relpath(region.path) and region.first_line <= found.line <= region.last_line
        )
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
