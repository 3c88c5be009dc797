"""The times in a table's index or columns: their fields, their order and the spans between them."""

import datetime
import operator
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from speedwell.compiler.ir import make
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.pandas.columns import Label, integer_in
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply, rule
from speedwell.compiler.stage.values import Static, Value

_TIME_FIELDS = ("year", "month", "day", "hour", "minute", "second", "day_of_week", "day_of_year", "quarter")
_OLDER_NAMES = {"dayofweek": "day_of_week", "dayofyear": "day_of_year"}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_DAY = 86_400_000_000


@dataclass(frozen=True)
class Duration(Value):
    microseconds: Value

    def describe(self) -> str:
        return "a span of time"


def _times(s: Builder, label: Label) -> str | None:
    times = s.prologue.bind(f"sys.modules['pandas'].Index({label.part})", "times")
    if s.prologue.ask(f"index_kind({times})", "times are of another kind") != "times":
        return None
    s.prologue.require(f"index_kind({times}) == 'times' and not {times}.hasnans", "a time is missing")
    return times


@rule(getattr, on=Label)
def _time_field(s: Builder, label: Label, key: Static) -> Value | None:
    field = _OLDER_NAMES.get(key.value, key.value)
    times = _times(s, label) if field in _TIME_FIELDS else None
    return integer_in(s, f"{times}.{field}", label.position) if times else None


rule(".weekday()", on=Label)(lambda s, label: _time_field(s, label, Static("day_of_week")))


def _instants(s: Builder, left: Label, right: Value) -> list[Value] | None:
    if not isinstance(right, Label) or None in (sources := [_times(s, left), _times(s, right)]):
        return None
    s.prologue.require(f"({sources[0]}.tz is None) == ({sources[1]}.tz is None)", "only one time has a time zone")
    pairs = zip(sources, (left, right), strict=True)
    return [integer_in(s, f"microseconds_of({times})", label.position) for times, label in pairs]


@rule(operator.sub, on=Label)
def _between(s: Builder, later: Label, earlier: Value) -> Value | None:
    if not (instants := _instants(s, later, earlier)):
        return None
    span = apply(s, operator.sub, *instants)
    s.check(make.below(index_of(s, apply(s, abs, span)), 2**53), "a span of time is too long")
    return Duration(span)


def _compare(function: Any, s: Builder, left: Label | Duration, right: Value) -> Value | None:
    if isinstance(left, Duration):
        return apply(s, function, left.microseconds, right.microseconds) if isinstance(right, Duration) else None
    instants = _instants(s, left, right)
    return apply(s, function, *instants) if instants else None


for _function in _COMPARISONS:
    rule(_function, on=(Label, Duration))(partial(_compare, _function))
rule("._microseconds", on=Duration)(lambda s, span: span.microseconds)
rule(".days", on=Duration)(lambda s, span: apply(s, operator.floordiv, span.microseconds, Static(_DAY)))


@defined_as(".seconds", on=Duration)
def _seconds(span: Any) -> Any:
    return span._microseconds % _DAY // 1_000_000


@defined_as(".total_seconds()", on=Duration)
def _total_seconds(span: Any) -> Any:
    return span._microseconds // 1_000_000 + span._microseconds % 1_000_000 / 1_000_000


@rule(OTHER_FUNCTION, on=Static)
def _duration(s: Builder, function: Static, /, *args: Value, **keywords: Value) -> Value | None:
    if function.value not in (datetime.timedelta, getattr(sys.modules.get("pandas"), "Timedelta", None)):
        return None
    given = [s.static(value, "a span of time") for value in args]
    span = function.value(*given, **{name: s.static(value, "a span of time") for name, value in keywords.items()})
    whole, rest = divmod(span, datetime.timedelta(microseconds=1))
    return None if rest else Duration(Static(int(whole)))
