"""`speedwell.compare`."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from speedwell.candidate import Grade
from speedwell.comparison.result import Comparison, Verdict, comparison_of
from speedwell.errors import UserError
from speedwell.observe.checkpoint import Checkpoint, Uncapturable
from speedwell.verify.facts import difference
from speedwell.verify.outcome import Call, outcome_of, seconds_of
from speedwell.verify.replay import RESULT
from speedwell.verify.timing import Timer, race
from speedwell.verify.trial import Trial

_ROUNDS = range(8, 200)
_TRIES = 3
_BATCH_SECONDS = 0.0003
_LONG_SECONDS = 0.02


def compare_functions(
    functions: Sequence[Callable[..., Any]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    seconds: float,
    exact: bool,
) -> Comparison:
    if len(functions) < 2 or not all(map(callable, functions)):
        raise UserError("compare takes two or more functions, and their arguments as args=(...) and kwargs={...}")
    if not isinstance(args, tuple | list):
        raise UserError(f"args must be a tuple or a list, not {type(args).__name__}. For one argument, write args=(x,)")
    if not seconds > 0:
        raise UserError(f"seconds must be positive, not {seconds}")
    positional = {f"args[{number}]": value for number, value in enumerate(args)}
    checkpoint = _checkpoint({**positional, **(kwargs or {})})
    calls = [functools.partial(_call, function, len(args), 1) for function in functions]
    try:
        trial = Trial(calls[0], checkpoint)
        if trial.expected.error:
            raise trial.expected.error
        if (again := _verdict(trial, calls[0], exact)).difference:
            raise UserError(
                f"{_name(functions[0])} does not agree with itself, so nothing can be checked against it: "
                f"{again.difference}. Seed it, or pass its state as an argument."
            )
        verdicts = [Verdict(), *(_verdict(trial, call, exact) for call in calls[1:])]
        finishing = [function for function, verdict in zip(functions, verdicts, strict=True) if verdict.finishes]
        raced = race(_timers(finishing, len(args), checkpoint), seconds, _ROUNDS)
    finally:
        checkpoint.restore()
    return comparison_of(list(map(_name, functions)), verdicts, raced)


def _checkpoint(values: dict[str, Any]) -> Checkpoint:
    for name, value in values.items():
        if isinstance(value, Iterator):
            raise UserError(f"{name} is an iterator, which the first call would use up. Pass a list.")
    try:
        return Checkpoint(values)
    except Uncapturable as error:
        raise UserError(f"the arguments cannot be kept fresh, because {error}") from None


def _name(function: Callable[..., Any]) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def _call(function: Callable[..., Any], positional: int, repeats: int, values: dict[str, Any]) -> dict[str, Any]:
    items = list(values.items())
    args, kwargs = tuple(value for _, value in items[:positional]), dict(items[positional:])
    for _ in range(repeats - 1):
        function(*args, **kwargs)
    return {RESULT: function(*args, **kwargs)}


def _verdict(trial: Trial, call: Call, exact: bool) -> Verdict:
    strictly = trial.judge(call, Grade.IDENTICAL)
    if strictly.declined:
        return Verdict(f"it raised {strictly.declined}", identical=False, finishes=False)
    if not strictly.wrong:
        return Verdict()
    return Verdict(strictly.wrong if exact else trial.judge(call, Grade.ROUNDING).wrong or None, identical=False)


def _timers(functions: Sequence[Callable[..., Any]], positional: int, checkpoint: Checkpoint) -> list[Timer]:
    """Every function has run by now, so what it compiles or caches on a first call is not timed."""
    calls = [functools.partial(_call, function, positional, 1) for function in functions]
    untouched = outcome_of(lambda _: {}, checkpoint, checkpoint.restore()).state
    # Calls can follow each other directly, which times short ones better, only if each leaves all as it was.
    can_repeat = not checkpoint.leaves and not any(
        difference(untouched, outcome_of(call, checkpoint, checkpoint.restore()).state) for call in calls
    )
    once = [min(seconds_of(call, checkpoint) for _ in range(2)) for call in calls]
    tries = _TRIES if max(once) < _LONG_SECONDS else 1

    def timer(function: Callable[..., Any], repeats: int) -> float:
        # The best of a few, since another process can only ever add time.
        call = functools.partial(_call, function, positional, repeats)
        return min(seconds_of(call, checkpoint) for _ in range(tries)) / repeats

    batches = [1 + int(_BATCH_SECONDS / max(took, 1e-7)) for took in once]
    if max(once) < 2 * min(once):  # a close race, in which the clock's own cost must weigh alike on all
        batches = [max(batches)] * len(once)
    return [
        functools.partial(timer, function, repeats if can_repeat else 1)
        for function, repeats in zip(functions, batches, strict=True)
    ]
