"""Compiles a random program once, and then holds it against the original while the world changes between calls."""

import contextlib
import random
import warnings
from types import SimpleNamespace

import numpy as np
from batching import Batched, Refused
from generators import array_program, scalar_program
from graphs import graph_outcome
from harness import GAVE_UP, assert_same, fresh, interpreted, load, runnable, staged
from open_loops import open_loop_program
from worlds import CHANGES, world_program

from speedwell.compiler.ir import checker
from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.kernels.passes.plain_operations import plain_rounding
from speedwell.compiler.kernels.passes.schedules import rounding_reasons
from speedwell.compiler.passes.caveats import possible_flips_in
from speedwell.compiler.stage.builder import Unsupported
from speedwell.runtime.guards.failures import pass_on_programs_error

KINDS = ("worlds", "arrays", "scalars", "loops", "graphs")
LEAST_SHARE = 0.7
"""Of the programs that have to reach the fast path, since a refusal shows nothing."""


class Stdout(list):
    write = list.append

    def flush(self):
        self.append("flush")


def sharing(thing, seen):
    """For each mutable object in turn, where it was first met."""
    if not isinstance(thing, list | tuple | dict | np.ndarray) and not hasattr(thing, "push"):
        return []
    own = [] if isinstance(thing, tuple) or not getattr(thing, "size", 1) else [seen.setdefault(id(thing), len(seen))]
    parts = thing.values() if isinstance(thing, dict) else list.__iter__(thing) if isinstance(thing, list) else ()
    return own + [found for part in (thing if isinstance(thing, tuple) else parts) for found in sharing(part, seen)]


def plain(thing):
    """Each load of a module has classes of its own."""
    if isinstance(thing, list | tuple):
        return [type(thing).__name__, *map(plain, thing)]
    if isinstance(thing, dict):
        return {key: plain(value) for key, value in thing.items() if not callable(value)}
    if hasattr(thing, "push"):
        return plain(vars(thing))
    if type(thing).__name__ in ("Zeros", "Odd"):
        return np.asarray(thing)
    return "an object" if type(thing) is object else thing


class Subject:
    def __init__(self, kind, seed):
        self.seed, self.tracks_identity = seed, kind == "worlds"
        generate = {"worlds": lambda seed: (world_program(seed), None), "scalars": scalar_program}
        self.text, self.args = generate[kind](seed) if kind in generate else array_program(seed, fresh)
        self.path = load(self.text).__file__
        with open(self.path) as file:
            self.code = compile(file.read(), self.path, "exec")

    def world(self):
        exec(self.code, module := {"__name__": "sample"})
        return module, fresh(self.args) if self.args else module["arguments"]()

    def observe(self, change, call):
        """What `call` gives, and all that it leaves behind, in a new world that `change` has been at."""
        module, args = self.world()
        random.seed(self.seed)
        np.random.seed(self.seed)
        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            output = stack.enter_context(contextlib.redirect_stdout(Stdout()))
            if change:
                change(random.Random(f"{self.seed} {change.__name__}"), module, args, self.text, stack)
            result = call(module["f"], args)
        data = {name: module.get(name) for name in ("count", "TABLE", "OPTIONS", "mock_calls")}
        left = [plain([args, data]), list(output), random.random(), np.random.rand()]
        identities = sharing([args, data, result], {}) if self.tracks_identity else []
        return SimpleNamespace(gave_up=result is GAVE_UP, left=left, facts=[plain(result), left, identities])


def original(function, args):
    try:
        return function(*args)
    except Exception as error:
        return f"raises {type(error).__name__}"


def _loop_outcome(seed, numba):
    source = open_loop_program(seed)
    try:
        subject = Batched(source, numba, seed)
        hits = subject.agrees().hits
        subject.agrees(TRIPS=seed % 58, GAIN=2)
    except Refused as refusal:
        return f"refused: {refusal}"
    except AssertionError as error:
        raise AssertionError(f"{error}\n{source[source.index('def helper(') :]}") from None
    return "same" if hits else "gave up"


def outcome(kind, seed, numba):
    """`same` if the fast path ran, `refused` or `gave up`. Any difference from the original is an AssertionError."""
    if kind == "loops":
        return _loop_outcome(seed, numba)
    if kind == "graphs":
        return graph_outcome(seed)
    subject = Subject(kind, seed)
    module, args = subject.world()
    try:
        result = staged(module["f"], *args)
    except Unsupported as problem:
        return f"refused: {problem.reason}"
    plain = seed % 4 == 1 and not possible_flips_in([result.program], plain_rounding)
    schedule = Schedule(tiny=seed % 3 == 0, recompute=seed % 5 > 0, plain=plain, unrolled=seed % 8 == 1)
    program = Optimiser(result.program).under(schedule)
    checker.check(program)
    if numba:
        entry = runnable(emit_function(program, "entry", result.parameters, result.taken), module["f"], False).entry

    def fast(function, args):
        try:
            if numba:
                return entry(function.__globals__, *args)[0]
            return interpreted(program, result.parameters, function, args)
        except Exception as error:
            if type(error).__name__ != "Fallback" and not change:
                raise
            if numba:
                pass_on_programs_error(error.with_traceback(error.__traceback__.tb_next))  # less this frame
            return GAVE_UP

    ran = []
    for change in (None, *CHANGES):
        try:
            got = subject.observe(change, fast)
            if not got.gave_up:
                assert_same(
                    subject.observe(change, original).facts, got.facts, 1e-12 if rounding_reasons(program) else 0.0
                )
            elif numba:
                assert_same(subject.observe(change, lambda *_: None).left, got.left, path="after giving up")
        except AssertionError as error:
            step, source = getattr(change, "__name__", "no change"), subject.text[subject.text.index("def f(") :]
            raise AssertionError(f"after {step}: {error}\n{source}") from None
        ran.append(not got.gave_up)
    return "same" if ran[0] else "gave up"
