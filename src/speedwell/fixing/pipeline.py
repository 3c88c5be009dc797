"""`fix` from start to end. It touches no source: the result carries the edits."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from speedwell.candidate import Region
from speedwell.errors import UserError
from speedwell.fixing.child.examination import Examination, ProbedOverlay
from speedwell.fixing.confirm import Confirmer, Timing
from speedwell.fixing.drafts import Draft, Files, Unpatched
from speedwell.fixing.events import Examined, Finished, Step
from speedwell.fixing.heat import Heat
from speedwell.fixing.left_alone import left_alone
from speedwell.fixing.plans import (
    Plan,
    best_plan,
    first_picks,
    let_down_by,
    predicted_seconds,
    safer_plans,
    with_shorter_code,
    without_idle_numba,
    without_numba,
)
from speedwell.fixing.result import FixResult, changes_of
from speedwell.fixing.settings import Settings
from speedwell.fixing.warm_caches import caches_for, lend_raced_kernels
from speedwell.observe.child import Tool
from speedwell.observe.effects import Hazard
from speedwell.observe.journal import Journal
from speedwell.observe.launch import Launcher, Run
from speedwell.observe.program import Program
from speedwell.observe.sampler import Profile, Sampler
from speedwell.observe.workers import InlinePools
from speedwell.profiling.bursts import Inspection
from speedwell.profiling.diagnose import diagnose
from speedwell.profiling.measurement import inspecting_tools, measurement_of
from speedwell.verify.output import Output
from speedwell.verify.session import Audience, Session

_LEAST_SECONDS = 0.05
_MOST_RESTARTS = 3
_GRACE_SECONDS = 60


def fix_program(program: Program, settings: Settings, audience: Audience) -> FixResult:
    try:
        with Launcher() as launcher:
            return _Fixer(Session(launcher, program), settings, audience).fix()
    except OSError as error:
        raise UserError(f"{error.filename or 'the temporary folder'}: {error.strerror or error}") from None


@dataclass
class _Attempt:
    """One search and its plan; after the whole runs, the plan that they kept."""

    examined: list[Examined]
    plan: Plan
    timing: Timing | None = None
    notes: list[str] = field(default_factory=list)
    let_down: dict[Region, Examined] = field(default_factory=dict)


class _Fixer:
    def __init__(self, session: Session, settings: Settings, audience: Audience) -> None:
        self.session, self.settings, self.audience = session, settings, audience
        self.notes: list[str] = []
        self.tools: list[Tool] = []
        self.wrong: set[Region] = set()
        """The regions of the patches that changed the output."""

    def fix(self) -> FixResult:
        self.audience.stage("Running the program to see where its time goes")
        started = time.time()
        try:
            run, output = self._observe()
            result = self._improve(run, output, started)
            if self.session.needs_last_run and not run.stopped:
                self.audience.stage("Running the original once more, so that the files left are its own")
                self.session.run(Unpatched())
        finally:
            self.session.settle()
        return replace(result, runs=self.session.runs, notes=tuple(self.notes))

    def _observe(self) -> tuple[Run, Output]:
        def show_last_line(_: Journal, stdout: Path) -> None:
            with stdout.open("rb") as file:
                file.seek(max(0, stdout.stat().st_size - 300))
                self.audience.detail((file.read().decode(errors="replace").strip().splitlines() or [""])[-1])

        budget = self.settings.budget
        timeout = budget and 2 * budget + _GRACE_SECONDS
        tools = [*self.tools, *inspecting_tools(), Sampler()]
        run, output = self.session.run(Unpatched(), tools, budget, timeout, show_last_line)
        # This run is the baseline too, and the patch must get no credit for the time that inspecting took.
        inspecting = sum(inspection.seconds for inspection in run.all(Inspection))
        return replace(run, seconds=run.seconds - inspecting), output

    def _improve(self, run: Run, output: Output, started: float) -> FixResult:
        if run.timed_out:
            raise UserError("the program did not stop when its budget was spent, and had to be killed")
        if run.status:
            said = "\n".join((run.stderr.strip() or run.stdout.strip()).splitlines()[-15:])
            raise UserError(f"the program failed with exit status {run.status}, so nothing was changed\n{said}".strip())
        result = FixResult(str(self.session.program), run.seconds, 1)
        profile = next(iter(run.all(Profile)), None)
        if profile is None:
            self.notes.append("The program ended with os._exit, before it could be measured.")
            return result
        if profile.seconds("running") + profile.seconds("waiting") < _LEAST_SECONDS:
            self.notes.append("Imports aside, the program ran too briefly to measure. Give it more to do.")
            return result
        if hazards := list(dict.fromkeys(hazard.action for hazard in run.all(Hazard))):
            self.audience.consent(hazards)

        observed = self._with_pools_inline(run)
        profile = observed.all(Profile)[0]
        files, heat = Files(profile.modules, started), Heat(profile)
        measured = measurement_of(observed, files.plain)
        search = partial(self._search, files, profile, heat, run.seconds)
        attempt = search([]) if heat.total else _Attempt([], ())
        self.notes += [region.advice for region in attempt.examined if region.advice]
        if run.stopped:
            self.notes.append(
                f"The run was stopped after {self.settings.budget:g} s. "
                "Fast paths were verified on captured calls only: no whole run was compared or timed."
            )
        elif attempt.plan:
            confirmer = Confirmer(self.session, Unpatched(), (run, output), self.settings, self.audience.stage)
            attempt = self._best_confirmed(attempt, search, files, heat, confirmer)
        examined, plan = attempt.examined, attempt.plan
        return replace(
            result,
            measured=measured,
            findings=diagnose(measured),
            changes=changes_of(plan, heat, measured, files.plain),
            timing=attempt.timing,
            left_alone=left_alone(examined, plan, heat, measured, self.wrong),
            rejected=tuple(
                f"{e.region.scope}, line {e.region.first_line}: {why}" for e in examined for why in e.rejected
            ),
            edits=(edits := self._draft(files, plan).edits),
            caches=caches_for(edits, self.session.launcher.scratch),
        )

    def _with_pools_inline(self, run: Run) -> Run:
        profile = run.all(Profile)[0]
        pools = ("multiprocessing.pool.", "concurrent.futures.")
        waited = sum(s.seconds for s in profile.stacks if s.activity == "waiting" and s.library.startswith(pools))
        if "multiprocessing" not in profile.packages or waited <= profile.seconds("running"):
            return run
        self.audience.stage("Running it again with its worker pools in one process, to see their work")
        self.tools.append(InlinePools())
        again, _ = self._observe()
        return again if again.all(Profile) else run

    def _search(self, files: Files, profile: Profile, heat: Heat, seconds: float, settled: list[Examined]) -> _Attempt:
        examined = self._examine(files, profile, heat, seconds, settled)
        plan = with_shorter_code(best_plan(first_picks(examined, heat), heat), heat)
        if "numba" not in profile.packages:
            plan = without_idle_numba(plan, heat)
        return _Attempt(examined, plan)

    def _examine(
        self, files: Files, profile: Profile, heat: Heat, seconds: float, settled: list[Examined]
    ) -> list[Examined]:
        """Run the examination, and again without the culprit each time that something takes it down."""

        def show_step(journal: Journal, _: Path) -> None:
            for step in [event for event in journal.read() if isinstance(event, Step)][-1:]:
                self.audience.detail(f"{Path(step.region.path).name}:{step.region.first_line}, {step.actor}")

        texts = {
            path: text for path, text in files.plain.items() if path in heat.paths or text != files.sources[path].text
        }
        overlay = ProbedOverlay(texts)
        known: list[Examined] = []
        fatal: list[Step] = []
        self.audience.stage("Capturing the hot code's inputs, then rewriting, verifying and racing it")
        # The probes slow the program, and a pool's work is now done by one thread.
        budget = self.settings.budget or _GRACE_SECONDS + 5 * max(seconds, heat.total)
        for _ in range(1 + _MOST_RESTARTS):
            examination = Examination(overlay, profile, self.settings, [*settled, *known], fatal)
            run, _ = self.session.run(overlay, [*self.tools, examination], budget, watch=show_step)
            known = max(known, run.all(Examined), key=len)
            last_words = (run.stderr.strip().splitlines() or [f"exit status {run.status}"])[-1]
            if run.all(Finished):
                if run.all(Finished)[0].program_failed:
                    self.notes.append(f"The second run failed, so only what came before was captured: {last_words}")
                return known
            if not (steps := run.all(Step)) or (run.status == 1 and "Timeout (" not in run.stderr):
                self.notes.append(f"The search ended early: {last_words}")
                return known
            fatal = [*fatal, steps[-1]]
            self.audience.stage(f"Dropped what crashed or hung at line {steps[-1].region.first_line}; trying again")
        self.notes.append(f"The search ended early, after {len(fatal)} crashes or hangs.")
        return known

    def _draft(self, files: Files, plan: Plan) -> Draft:
        folder = Path(tempfile.mkdtemp(dir=self.session.launcher.scratch))
        draft = files.draft(candidates := [pick.verified.candidate for pick in plan], folder)
        lend_raced_kernels(candidates, draft.overlay.added.values(), folder.parent)
        return draft

    def _best_confirmed(
        self,
        first: _Attempt,
        search: Callable[[list[Examined]], _Attempt],
        files: Files,
        heat: Heat,
        confirmer: Confirmer,
    ) -> _Attempt:
        """If a fast path turns out to suit only some of its calls, the code in and around it gets a turn."""
        best = self._confirm(first, files, heat, confirmer)
        if refused := best.let_down:
            self.audience.stage("A fast path turned many calls away; looking for a better place")
            second = search([refused.get(each.region, each) for each in first.examined if not each.was_no_faster])
            second = self._confirm(second, files, heat, confirmer) if second.plan else second
            if second.timing and (not best.timing or second.timing.after < best.timing.after):
                best = second
        self.notes += best.notes
        self.notes += [
            f"At {Path(refusal.path).name}:{refusal.line}, {refusal.reason}."
            for each in best.let_down.values()
            if (refusal := each.refusal)
        ]
        if confirmer.unsteady:
            self.notes.append(
                "The original's output differs from run to run (timings, or no seed). "
                "Only what its runs agree on was compared; the rest rests on the captured calls."
            )
        return best

    def _confirm(self, attempt: _Attempt, files: Files, heat: Heat, confirmer: Confirmer) -> _Attempt:
        result, queue = _Attempt(attempt.examined, ()), [attempt.plan]
        while queue and not result.plan:
            plan = queue.pop(0)
            answer = confirmer.confirm(
                plan, self._draft(files, plan).overlay, heat.total - predicted_seconds(plan, heat)
            )
            names = ", ".join(pick.verified.candidate.entry for pick in plan)
            if isinstance(answer, str):
                result.notes.append(f"A patch with {names} was dropped after a whole run: {answer}")
                self.wrong |= {pick.examined.region for pick in plan}
                queue += safer_plans(plan, attempt.examined, heat) if plan is attempt.plan else ()
                continue
            result.let_down = let_down_by(plan, confirmer.usage, heat, answer.before - answer.after)
            if answer.is_gain:
                result.plan, result.timing = plan, answer
            else:
                best = max(pick.verified.speedup for pick in plan)
                result.notes.append(
                    f"A patch with {names} was right, and up to {best:.3g}x on the hot code, but the whole program "
                    f"went from {answer.before:.2f} s to {answer.after:.2f} s, which is no clear gain."
                    + ("" if self.settings.ignore_startup else " If real runs are longer, use --ignore-startup.")
                )
                # Loading Numba costs more than a small kernel saves, but the rest may pay without it.
                light = without_numba(plan)
                queue = [light] if light and light != plan else []
        return result
