"""Compiles a function as a heap kernel, and compares all that a call of it does with what the function does."""

import functools
import re
import textwrap
from dataclasses import dataclass

import pytest
from harness import load, region_of

from speedwell.compiler.heap.library import loaded
from speedwell.compiler.heap.propose import Trial, gather
from speedwell.observe.checkpoint import Checkpoint, _global_names
from speedwell.verify.facts import difference
from speedwell.verify.outcome import outcome_of

HEADER = """\
import bisect, copy, dataclasses, enum, functools, heapq, itertools, math, operator, random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from typing import NamedTuple
"""


@dataclass
class Call:
    globals: dict
    names: tuple
    args: object

    def restore(self):
        return dict(zip(self.names, self.args() if callable(self.args) else self.args, strict=True))


@dataclass
class Compiled:
    function: object
    kernel: object
    code: str

    def outcome(self, *args):
        """ "same", or else why the kernel gave up. Then it must have changed nothing."""
        function = self.function
        checkpoint = Checkpoint({"args": args}, function.__globals__, _global_names(function.__code__))
        self.kernel.calls = self.kernel.lost_bets = 0

        def of(call):
            return outcome_of(lambda values: {"result": call(*values["args"])}, checkpoint, checkpoint.restore())

        untouched, got = of(lambda *_: None), of(lambda *given: self.kernel(function.__globals__, *given)[0])
        if got.error:
            assert type(got.error).__name__ == "Fallback", repr(got.error)
            problem = difference(untouched.state, got.state)
            assert not problem, f"after giving up, {problem}"
        else:
            problem = difference(of(function).facts, got.facts)
            assert not problem, problem
        checkpoint.restore()
        return str(got.error or "same")

    def check(self, *args):
        assert (outcome := self.outcome(*args)) == "same", outcome


def compiled(function, *calls, bets=True):
    """`calls` are the arguments of the captured calls. Without `bets` there is one compilation, and not two.

    In the place of arguments there may be a function that sets the globals and then gives them.
    """
    region = region_of(function)
    entries = [Call(function.__globals__, region.inputs, args) for args in calls or [()]]
    gathered = gather(region, entries)
    code = gathered.code("entry", region, {})
    if not bets:
        return Compiled(function, loaded(code).entry_call, code)
    trial = Trial(code, "entry", region)
    for entry in entries:
        trial.run(entry)
    code = gathered.code("entry", region, trial.bets())
    kernel = loaded(code).entry_call
    kernel.versions[True] = trial.kernel.linked(True)
    return Compiled(function, kernel, code)


def suite(source, bets=True):
    """One kernel for every function `case_...` of the source, since most of the time to compile is the library's.

    The cases take no arguments. Gives a function from a case's name to its outcome.
    """
    names = [name for name in vars(load(source, HEADER)) if name.startswith("case_")]
    branches = "".join(f"    if name == {name!r}:\n        return {name}()\n" for name in names)
    module = load(f"{textwrap.dedent(source)}\n\ndef chosen(name):\n{branches}", HEADER)
    return compiled(module.chosen, *((name,) for name in names), bets=bets).outcome


def cases_in(source):
    return re.findall(r"def (case_\w+)", source)


def table_of(source, bets=False):
    """A test of each case. The kernel must do the same as Python, or give up for the reason in the case's docstring."""
    outcome = functools.cache(lambda: suite(source, bets))
    reasons = dict(re.findall(r'def (case_\w+)\(\):\n +"(.+)"\n', source))

    @pytest.mark.parametrize("name", cases_in(source))
    def test(name):
        found = outcome()(name)
        assert reasons[name] in found if name in reasons else found == "same", found

    return test
