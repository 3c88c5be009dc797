"""Compares whole scripts: what they print and write, and how long they take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from speedwell.comparison.result import Comparison, Verdict, comparison_of
from speedwell.errors import UserError
from speedwell.observe.child import Tool
from speedwell.observe.effects import Hazard
from speedwell.observe.launch import Launcher, Run
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import Program
from speedwell.verify.facts import Tolerance
from speedwell.verify.output import FastClocks, Output, output_difference
from speedwell.verify.session import Audience, Session
from speedwell.verify.timing import race

_SECONDS, _ROUNDS = 20, range(5, 20)
_MOST_ORIGINALS = 4


@dataclass(frozen=True)
class _Relative(Tolerance):
    """The user's own tolerance, or for narrow floats the usual one if that is wider."""

    rtol: float = 0.0

    def relative(self, dtype: np.dtype[Any]) -> float:
        return self.rtol if np.finfo(dtype).bits >= 64 else max(self.rtol, super().relative(dtype))


def compare_programs(programs: Sequence[Program], runs: int | None, rtol: float, audience: Audience) -> Comparison:
    """Afterwards the files on disk are those that one run of the first program leaves."""
    with Launcher() as launcher:
        session = Session(launcher, programs[0])
        try:
            comparison = _Referee(session, audience, rtol).compare(programs, range(runs, runs) if runs else _ROUNDS)
            if session.needs_last_run:
                session.program = programs[0]
                session.run(Overlay())
        finally:
            session.settle()
    return comparison


class _Referee:
    def __init__(self, session: Session, audience: Audience, rtol: float) -> None:
        self._session, self._audience = session, audience
        self._tolerance = _Relative(rtol=rtol) if rtol else None
        self._originals: list[Output] = []
        self._consented = False

    def compare(self, programs: Sequence[Program], rounds: range) -> Comparison:
        """The runs that are checked are the warm-up too."""
        first = programs[0]
        self._audience.stage(f"Running {first.target}")
        run, output = self._run(first)
        if run.status:
            said = "\n".join(run.stderr.strip().splitlines()[-15:])
            raise UserError(f"{first.target} failed with exit status {run.status}\n{said}".strip())
        self._originals.append(output)
        verdicts = [Verdict(), *(self._verdict(program, first) for program in programs[1:])]
        self._audience.stage("Timing them in turn")
        finishing = [program for program, verdict in zip(programs, verdicts, strict=True) if verdict.finishes]
        timers = [partial(self._time, program) for program in finishing]
        raced = race(timers, _SECONDS, rounds) if len(timers) > 1 else [[run.seconds]]
        notes = [
            f"The output of {first.target} differs from run to run (timings, or no seed). "
            "Only what its runs agree on was compared."
        ]
        return comparison_of([program.target for program in programs], verdicts, raced, notes * self._unsteady)

    @property
    def _unsteady(self) -> bool:
        return any(output_difference(self._originals[:1], again) for again in self._originals[1:])

    def _run(self, program: Program, *tools: Tool) -> tuple[Run, Output]:
        self._session.program = program
        run, output = self._session.run(Overlay(), tools)
        if not run.status and not self._consented and (hazards := {hazard.action for hazard in run.all(Hazard)}):
            self._audience.consent(sorted(hazards))
            self._consented = True
        return run, output

    def _time(self, program: Program) -> float:
        run, _ = self._run(program)
        if run.status:
            raise UserError(f"{program.target} worked at first, but failed with exit status {run.status} in the race")
        self._audience.detail(f"{program.target} {run.seconds:.2f} s")
        return run.seconds

    def _verdict(self, program: Program, first: Program) -> Verdict:
        self._audience.stage(f"Running {program.target}")
        run, output = self._run(program)
        while (problem := output_difference(self._originals, output, self._tolerance)) and not run.status:
            # Two unseeded runs can agree on a number by chance, so an unsteady program gets a few more.
            if len(self._originals) >= (_MOST_ORIGINALS if self._unsteady else 2):
                break
            self._audience.stage(f"Running {first.target} again, to see what varies from run to run")
            again = self._run(first, FastClocks())[1]
            self._originals.append(self._originals[0] if again.status else again)
        return Verdict(problem, identical=not output_difference(self._originals, output), finishes=not run.status)
