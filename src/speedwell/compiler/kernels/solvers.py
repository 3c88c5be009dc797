"""Proposes a stand-in for one of SciPy's solvers, which hands it the program's functions as kernels.

The region is the solver's name alone, so the user's own code still evaluates the arguments:

    (demo_fast.line_9_11() or [odeint])[0](rates, start, times, args=(k,))

Each function is staged as the call that the solver makes of it. Its guards are checked on the solver's first call, and
hold for as long as no Python of the program's runs. `runtime.kernels.solvers` sees to that.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from speedwell.candidate import AS_CAPTURED, Candidate, Entry, Grade, Refusal, Region
from speedwell.compiler.analysis.effects import may_share, written_inputs
from speedwell.compiler.ir.nodes import Program, Return, Var
from speedwell.compiler.ir.types import FLOAT, Array, Scalar
from speedwell.compiler.ir.walk import variables
from speedwell.compiler.kernels.emit.connectors import emit_connector
from speedwell.compiler.kernels.emit.kernels import CannotEmit
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.kernels.passes.schedules import rounding_reasons, worth_racing
from speedwell.compiler.kernels.propose import stage_variants
from speedwell.compiler.passes.caveats import possible_flips_in
from speedwell.compiler.solver_calls import Questions, Solver, SolverEntry, code_of
from speedwell.compiler.stage.builder import Builder, Unsupported
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.guards import Expect
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.stage.region import Staged
from speedwell.compiler.stage.results import Results
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import Kind, Static, Value, as_number, number, whole
from speedwell.compiler.variants import emit_variants, exits_in, indented, inlined_in, refusal_for
from speedwell.runtime.kernels.native_functions import point_kind

_HOLDS_FOR_EACH_POINT = re.compile(r"\b(point_kind|writable_alone)\(")
"""The built-in function compares kinds and flags, and a solver's later arrays are its own."""
_ROUNDING_CAVEAT = "A solver follows the last bits of its function, so its result may move within its own tolerance."


@dataclass
class _Asked:
    """One call of a function, as a `candidate.Entry` of the region that `_as_region` makes."""

    solver_entry: SolverEntry
    inputs: dict[str, Any]

    @property
    def globals(self) -> dict[str, Any]:
        return self.solver_entry.globals

    def restore(self) -> dict[str, Any]:
        self.solver_entry.restore()
        return self.inputs


@dataclass(frozen=True)
class _Variant:
    """One function that stands at a place in the solver's arguments, for one kind of input."""

    staged: Staged
    points: int
    effect: Unsupported | None
    """Why it has to stay in Python, if it does."""


def propose(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    calls = [each for each in entries if isinstance(each, SolverEntry)]
    try:
        places = {
            place: _variants_at(region, place, calls) for place in dict.fromkeys(p for c in calls for p in c.questions)
        }
        effects = {place: each.effect for place, variants in places.items() for each in variants if each.effect}
        if not (compiled := {place: found for place, found in places.items() if found and place not in effects}):
            raise next(iter(effects.values()), CannotEmit("the solver calls none of the program's functions"))
        return list(_candidates(region, entry, calls[0].solver, list(places), compiled))
    except (Unsupported, CannotEmit) as problem:
        return refusal_for(region, problem)


def _variants_at(region: Region, place: str, calls: Sequence[SolverEntry]) -> list[_Variant]:
    """One that stays in Python is staged too: the race runs it again, so all that it does has to be known."""
    solver, parameter = calls[0].solver, re.split(r"\W", place)[0]
    if parameter not in solver.parameters:
        raise CannotEmit(f"`{solver.name}` gets a function as `{place}`, which could do anything")
    alike: dict[tuple[object, tuple[str, ...], int], list[_Asked]] = defaultdict(list)
    for each in calls:
        if (asked := each.questions.get(place)) and asked.points:
            if asked.has_keywords or not all(map(point_kind, asked.points[-1])):
                raise CannotEmit(f"`{solver.name}` calls `{place}` with keywords, or with more than floats and arrays")
            names, given = _names_for(asked), (asked.function, *asked.points[-1], *asked.extras)
            key = code_of(asked.function), names, len(asked.points[-1])
            alike[key].append(_Asked(each, dict(zip(names, given, strict=True))))
    variants = []
    for (_, names, points), entries in alike.items():
        effects: list[Unsupported] = []
        for staged in stage_variants(
            _as_region(region, names, points, solver.is_converted(parameter), effects), entries
        ):
            variants.append(_Variant(staged, points, effects[0] if effects else _obstacle(region, staged, points)))
    if (stays := next((each.effect for each in variants if each.effect), None)) and any(
        v.staged.exits for v in variants
    ):
        raise next((problem for each in variants for problem in each.staged.side_exits.values()), stays)
    return variants


def _names_for(questions: Questions) -> tuple[str, ...]:
    """For the function and its arguments: the user's own, where that is easy."""
    function, count = questions.function, len(questions.points[-1]) + len(questions.extras)
    code = getattr(function, "__code__", None)
    own = code.co_varnames[hasattr(function, "__self__") : code.co_argcount] if code else ()
    taken = {"switch", "given"}
    return tuple(unused_name(name, taken) for name in ("function", *own, *["argument"] * count)[: count + 1])


def _as_region(region: Region, names: tuple[str, ...], points: int, converts: bool, effects: list[Any]) -> Region:
    """`return function(<points>, <extras>)`. What it does besides goes into `effects`."""
    given: list[ast.expr] = [ast.Call(ast.Constant(_POINT), [ast.Constant(name)], []) for name in names[1 : 1 + points]]
    given += [ast.Name(name, ast.Load()) for name in names[1 + points :]]
    settings = ast.Constant(cast(Any, _Settings(converts, effects)))
    answer = ast.Return(ast.Call(ast.Constant(_ANSWER), [settings, ast.Name(names[0], ast.Load()), *given], []))
    body = (ast.fix_missing_locations(ast.copy_location(answer, region.body[0])),)
    own = frozenset(names)
    return replace(region, kind="tail", body=body, inputs=names, local_names=own, shared_names=frozenset())


@dataclass(frozen=True, eq=False)
class _Settings:
    converts: bool
    effects: list[Unsupported]


_POINT: Any = object()
_ANSWER: Any = object()


@rule(_POINT)
def _point(s: Builder, name: Static) -> Value:
    """An argument that changes under the guards, so that they may rest on nothing but its class and its shape."""
    given = s.prologue.parameters[name.value]
    kind = s.prologue.ask(f"point_kind({given})", f"the solver gives another kind of `{name.value}`")
    if isinstance(kind, int) or kind == "strided":
        return whole(
            s.prologue.input(given, given, Array(FLOAT, 1, False) if kind == "strided" else Array(FLOAT, kind))
        )
    return number(s.prologue.input(given, given, FLOAT), Kind(FLOAT, weak=kind == "float"))


@rule(_ANSWER, raw=True)
def _answer(s: Builder, settings: Static, function: Value, /, *given: Value) -> Value:
    answer = call(s, function, *given)
    if settings.value.converts and not (found := as_number(answer)):
        answer = apply(s, np.asarray, answer)
    elif settings.value.converts and found and all(kind.scalar == FLOAT for kind in found.kinds):
        answer = apply(s, float, answer)

    def note_effects(results: Results) -> None:
        if results.commits or s.first_print:
            reason = f"{function.describe()} prints, draws or changes something each time that the solver calls it"
            settings.value.effects.append(Unsupported(s.path, s.line, reason))

    s.finishers.append(note_effects)
    return answer


def _obstacle(region: Region, staged: Staged, points: int) -> Unsupported | None:
    """What a kernel that is connected once, and called many times, cannot do."""
    program, own = staged.program, staged.parameters[1 : 1 + points]
    returned = program.body[-1].values if isinstance(program.body[-1], Return) else ()
    arrays = {var for var in program.inputs if not isinstance(var.type, Scalar)}
    others = [line for line in (*program.prologue, *program.epilogue) if not _HOLDS_FOR_EACH_POINT.search(line)]
    tested = {var.name for guard in program.guards for var in variables(guard) if var.type == FLOAT}
    mentioned = {node.id for node in ast.walk(ast.parse("\n".join(others).replace("\0", ""))) if type(node) is ast.Name}
    if written := sorted({var.name for var in written_inputs(program.body, program.inputs)}.difference(own)):
        reason = f"changes `{written[0]}`"
    elif not all(isinstance(value.type, Scalar | Array) for value in returned):
        reason = "gives a list whose length varies"
    elif any(isinstance(value.type, Array) and value.scalar != FLOAT for value in returned):
        reason = "gives an array of something other than float64"
    elif may_share(program.body, arrays) & {value for value in returned if isinstance(value, Var)}:
        reason = "gives an array that it did not make"
    elif fixed := sorted((tested | mentioned).intersection(own)):
        reason = f"can be compiled only for one value of `{fixed[0]}`"
    else:
        return None
    return Unsupported(region.path, region.first_line, f"the function that the solver calls {reason}")


def _candidates(
    region: Region, entry: str, solver: Solver, places: list[str], compiled: dict[str, list[_Variant]]
) -> Iterator[Candidate]:
    variants = [each.staged for found in compiled.values() for each in found]
    optimisers = {id(staged): Optimiser(staged.program) for staged in variants}
    names = {place: f"{entry}_{'_'.join(re.findall(r'[A-Za-z0-9]+', place))}_{at}" for at, place in enumerate(compiled)}
    flips = possible_flips_in(staged.program for staged in variants)
    for label, schedule in _schedules(list(optimisers.values())):
        parts: list[str] = []
        programs: list[Program] = []
        for place, found in compiled.items():
            built = [(each, optimisers[id(each.staged)].under(schedule)) for each in found]
            if schedule.tiny:
                built.append((found[0], optimisers[id(found[0].staged)].under(replace(schedule, tiny=False))))
            writers = [partial(emit_connector, each, staged=v.staged, points=v.points) for v, each in built]
            parts.append(emit_variants(names[place], ("switch", "function", "given"), writers))
            programs += [program for _, program in built]
        rounding = sorted(set[str]().union(*map(rounding_reasons, programs)))
        yield Candidate(
            region,
            entry,
            "\n\n".join([*parts, _entry_source(region, entry, solver, {place: names.get(place) for place in places})]),
            label,
            f"compiled the `{'` and `'.join(compiled)}` of `{solver.name}` with Numba, for SciPy to call directly",
            Grade.ROUNDING if rounding else Grade.IDENTICAL,
            assumptions=(AS_CAPTURED, *rounding),
            needs=("numba",),
            callbacks=tuple(compiled),
            caveats=(
                *(note for each in variants for note in each.caveats),
                *flips,
                *[_ROUNDING_CAVEAT] * bool(rounding),
            ),
            inlined=inlined_in(variants),
            exits=exits_in(variants),
        )


def _schedules(optimisers: list[Optimiser]) -> Iterator[tuple[str, Schedule]]:
    """Only exact ones, if there are any: a last bit can send a solver along another path."""
    is_exact = not any(rounding_reasons(each.under(Schedule(exact=True))) for each in optimisers)
    seen = []
    for label, schedule in worth_racing(optimisers[0]):
        schedule = replace(schedule, exact=schedule.exact or is_exact)
        if (body := optimisers[0].under(schedule).body) not in seen:
            seen.append(body)
            yield label, schedule


def _entry_source(region: Region, entry: str, solver: Solver, connectors: dict[str, str | None]) -> str:
    root, *attributes = ast.unparse(next(ast.iter_child_nodes(region.body[0]))).split(".")
    start = "start" if region.inputs else f"module[{root!r}]"
    table = ", ".join(f"{place!r}: {name}" for place, name in connectors.items())
    lines = [
        f"solver = solver_at({', '.join([start, *map(repr, attributes)])})" if attributes else f"solver = {start}",
        f"require(solver is sys.modules[{solver.module!r}].{solver.name}, 'it calls another solver')",
        Expect("expect_original", (repr(solver.module), repr(solver.name))).line,
        "needs_known_arrays()",
        f"return (SolverRun({entry!r}, module, solver, {{{table}}}),)",
    ]
    return (
        "\n".join([f"def {entry}({', '.join(['module', *['start'] * len(region.inputs)])}):", *indented(lines)]) + "\n"
    )
