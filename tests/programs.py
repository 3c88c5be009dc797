"""Compares a whole small program, with its globals and its random streams, with the same program staged."""

import enum
import random
import textwrap
import types
from collections import deque

import numpy as np
from harness import GAVE_UP, interpreted, load, runnable, staged

from speedwell.compiler.ir import checker
from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes.pipeline import Schedule, passes

HEADER = "import abc, copy, enum, functools, math, random\nfrom collections import *\nimport numpy as np\n"


def picture(thing, seen):
    """Plain data that shows every value, every class, and which mutable objects are one object."""
    if isinstance(thing, enum.Enum):
        return str(thing)
    if callable(thing) or isinstance(thing, types.ModuleType):
        return "code"
    if isinstance(thing, float):
        return type(thing).__name__, f"{thing:.11g}"
    if not isinstance(thing, list | tuple | dict | set | deque | np.ndarray) and not hasattr(thing, "__dict__"):
        return repr(thing)
    if not isinstance(thing, tuple):
        if id(thing) in seen:
            return "again", seen[id(thing)][0]
        seen[id(thing)] = len(seen), thing
    if isinstance(thing, np.ndarray):
        return thing.dtype.name, thing.shape, [picture(each, {}) for each in thing.ravel().tolist()]
    if not isinstance(thing, list | tuple | dict | set | deque):
        return type(thing).__name__, picture(tuple(sorted(vars(thing).items())), seen)
    return type(thing).__name__, [picture(each, seen) for each in (thing.items() if isinstance(thing, dict) else thing)]


def _seeded(function, *args):
    random.seed(1)
    np.random.seed(1)
    return function(*args)


def _after(module, results):
    names = {name: value for name, value in sorted(vars(module).items()) if not name.startswith("_")}
    return picture((results, names, random.random(), np.random.rand()), {})


def loaded(source):
    return _seeded(load, textwrap.dedent(source), HEADER)


def check_program(source, numba=False, calls=1):
    """The program's `f` takes no arguments. The fast path has to run on every call."""
    theirs, ours = loaded(source), loaded(source)
    result = staged(ours.f)
    checker.check(program := result.program)
    if numba:
        for step in passes(Schedule()):
            checker.check(program := step(program))
        run = runnable(emit_function(program, "entry", result.parameters, result.taken), ours.f, standalone=False)
    else:

        def run():
            return interpreted(program, result.parameters, ours.f, ())

    want = _after(theirs, _seeded(lambda: [theirs.f() for _ in range(calls)]))
    got = _seeded(lambda: [run() for _ in range(calls)])
    assert not any(each is GAVE_UP for each in got), f"the fast path gave up: {list(result.side_exits)}"
    assert _after(ours, got) == want
    return result


def gives_up(source):
    """Whether the fast path turns the program away, having changed nothing."""
    theirs, ours = loaded(source), loaded(source)
    result = staged(ours.f)
    got = _seeded(interpreted, result.program, result.parameters, ours.f, ())
    return got is GAVE_UP and _seeded(_after, ours, None) == _seeded(_after, theirs, None)
