"""Offers the `odeint` in each hot `odeint(...)`, and tries the candidates that stand in for a solver.

They are verified call by call, on questions that the solver asked: its path would amplify a last bit, and it may draw
or print. They are raced inside the solver.
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from speedwell.candidate import Candidate
from speedwell.compiler.solver_calls import Questions, solver_of
from speedwell.fixing.child.candidate_trials import CandidateTrials, Contender
from speedwell.fixing.child.hot_regions import Offer
from speedwell.fixing.events import ORIGINAL, Verified
from speedwell.fixing.heat import LEAST_SHARE, Cover, Heat
from speedwell.observe.limits import TimeUp, time_limit
from speedwell.observe.regions import Block, last_line
from speedwell.observe.solver_watch import ARGUMENTS, OPTIONS, QUESTIONS, SolverSite, copied
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.guards.stamps import COMPREHENSION_NODES, names_bound
from speedwell.runtime.kernels.solvers import standing_in, with_functions
from speedwell.verify.outcome import Call, quiet, seconds_of
from speedwell.verify.replay import RESULT
from speedwell.verify.trial import Trial

_WARM_SECONDS = 0.005
"""A shorter solve is raced several times in a row, as the program makes it: one alone finds the caches cold."""


def solver_sites(blocks: Sequence[Block], heat: Heat) -> list[SolverSite]:
    """The hot calls that the samples show to run SciPy's code, or a function of the user's by another name."""
    covers: dict[tuple[str, int, int], Cover] = defaultdict(dict)
    reached: dict[tuple[str, int, int], set[str]] = defaultdict(set)
    for number, stack in enumerate(heat.stacks):
        for depth, frame in enumerate(stack.frames):
            covers[end := (frame.path, frame.end_line, frame.end_column)].setdefault(number, depth)
            if depth + 1 < len(stack.frames):
                reached[end].add(stack.frames[depth + 1].function.rpartition(".")[2])
            elif stack.library.startswith("scipy."):
                reached[end].add("")
    sites = []
    for block in blocks:
        for index, statement in enumerate(block.body):
            for call in _named_calls(statement, frozenset()):
                end = block.scope.path, last_line(call), call.end_col_offset or 0
                is_indirect = reached[end] - {ast.unparse(call.func).rpartition(".")[2], "__init__"}
                if is_indirect and heat.of(covers[end]) >= LEAST_SHARE * heat.total:
                    sites.append(SolverSite(block, index, call, covers[end]))
    return sorted(sites, key=lambda site: -heat.of(site.cover))


def _named_calls(node: ast.AST, hidden: frozenset[str]) -> Iterator[ast.Call]:
    """In one statement's own expressions, the calls of a dotted name that means what it does in the statement."""
    if isinstance(node, ast.JoinedStr) or hasattr(node, "decorator_list"):
        return
    if isinstance(node, ast.Lambda):
        hidden |= names_bound([node.args])
    elif isinstance(node, COMPREHENSION_NODES):
        hidden |= names_bound([clause.target for clause in node.generators])
    elif isinstance(node, ast.Call):
        parts = ast.unparse(node.func).split(".")
        if all(map(str.isidentifier, parts)) and parts[0] not in hidden:
            yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _named_calls(child, hidden)


def solver_offer(site: SolverSite) -> Offer:
    return Offer(site.block, site.index, site.index + 1, site.block.expression(site.call.func), site.cover)


@dataclass
class SolverTrials(CandidateTrials):
    def __post_init__(self) -> None:
        self._solves = 0  # in a row, while racing
        self._compiled: Sequence[str] = ()
        self.exercise = lambda call: partial(self._exercised, call)
        super().__post_init__()

    def examine(self, candidates: Sequence[Candidate], rival: float = 1.0) -> list[Verified] | str:
        outcome = super().examine(candidates, rival)
        return f"{outcome}, since the time is in the solver's own code" if self.was_no_faster else outcome

    def _exercised(self, call: Call, values: dict[str, Any]) -> Mapping[str, Any]:
        for _ in range(self._solves):
            call(values)[RESULT](*values[ARGUMENTS], **values[OPTIONS])
        if self._solves:
            return {}
        return answers_of(
            call(values)[RESULT], {place: asked for place, asked in values[QUESTIONS] if place in self._compiled}
        )

    def _load(self, candidate: Candidate) -> None:
        self._compiled = candidate.callbacks
        super()._load(candidate)

    def _race(self, trial: Trial, took: Sequence[Contender], weight: int) -> None:
        if not took or (self._must_scout() and not self._stays_compiled(took[0], trial)):
            return
        self._solves = 1
        try:
            with self.risk(ORIGINAL, self.replay_limit), time_limit(self.replay_limit):
                seconds = seconds_of(self._original, trial.checkpoint)
            self._solves = max(1, min(weight, int(_WARM_SECONDS / seconds)))
            solved = copy.copy(trial)
            solved.expected = replace(trial.expected, seconds=seconds)
            super()._race(solved, took, weight // self._solves)
        except TimeUp:
            self._ran_too_long = True
        finally:
            self._solves = 0

    def _stays_compiled(self, contender: Contender, trial: Trial) -> bool:
        """Whether the whole solve keeps out of the branches that were not staged, whose effects nothing takes back."""
        values = trial.checkpoint.restore()
        try:
            with self.risk(contender.candidate.label, self.replay_limit), quiet():
                run = contender.call.args[0](values)[RESULT]  # type: ignore[attr-defined]
                strict = partial(_strictly, run, dict(values[QUESTIONS]))
                arguments, options = with_functions(run.solver, values[ARGUMENTS], values[OPTIONS], strict)
                run.solver(*arguments, **options)
        except Exception as error:
            for each in self.contenders:
                each.captured, each.declined = 0, str(error)
            return False
        return True


def answers_of(solver: Any, asked: Mapping[str, Questions]) -> dict[str, Any]:
    """What the functions that a solver, or its stand-in, would use give for the questions. A stand-in may decline."""
    row = solver_of(getattr(solver, "solver", solver))
    assert row
    answers: dict[str, Any] = {}
    for place, (function, points, extras, _) in asked.items():
        function = _strictly(solver, asked, place, function) if hasattr(solver, "connectors") else function
        convert, given = np.array if row.is_converted(place) else copy.deepcopy, [copied(each) for each in points]
        answers[f"the results of `{place}`"] = _side_by_side([convert(function(*each, *extras)) for each in given])
        answers[f"the arguments of `{place}` afterwards"] = _side_by_side(given)
    return answers


def _strictly(run: Any, asked: Mapping[str, Questions], place: str, function: Any) -> Any:
    """The compiled function, which declines where a patch would call the original."""
    compiled = run.relayed(place, function)
    if not run.connectors[place]:
        return compiled

    def decline(*given: Any) -> None:
        raise run.problem or Fallback(f"the solver's `{place}` reaches code that stays in Python, or fails a check")

    def answer(*given: Any) -> Any:
        """A solver may start with the user's own ints or floats, and go on with NumPy's doubles."""
        usual = zip(given, (asked[place].points or [()])[0], strict=False)
        own = [_as_double(each, type(like)) for each, like in usual]
        return compiled(*own, *given[len(own) :])

    run.relays[-1].in_python = decline
    return standing_in(answer, function)


def _as_double(value: Any, kind: type) -> Any:
    if type(value) is np.ndarray:
        return value.astype(float) if value.dtype.kind == "i" else value
    return kind(value) if isinstance(value, int | float) and issubclass(kind, float) else value


def _side_by_side(answers: list[Any]) -> Any:
    """Rounding is judged against the largest of them: a residual at the solution is nothing but rounding."""
    kinds = {(type(each), len(each)) if type(each) in (tuple, list) else np.shape(each) for each in answers}
    if len(kinds) == 1 and type(answers[0]) in (tuple, list):
        return type(answers[0]), [_side_by_side(list(column)) for column in zip(*answers, strict=True)]
    if len(kinds) == 1:
        return [type(each).__name__ for each in answers], np.array(answers)
    return answers
