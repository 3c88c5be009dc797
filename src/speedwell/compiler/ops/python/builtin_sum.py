"""The builtin `sum`. From Python 3.12 it keeps what Python floats lose to rounding, and adds that at the end."""

import operator
from dataclasses import replace
from typing import Any

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, Var
from speedwell.compiler.ir.types import BOOL, FLOAT
from speedwell.compiler.ops.core.maths import result
from speedwell.compiler.ops.core.sum_order import ANY_ORDER
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import defined_as
from speedwell.compiler.stage.rules import apply, rule
from speedwell.compiler.stage.values import (
    PY_BOOL,
    PY_COMPLEX,
    PY_FLOAT,
    PY_INT,
    Kind,
    Number,
    Static,
    Tuple,
    Value,
    as_number,
)
from speedwell.runtime.kernels.summation import builtin_sum_style


class _Intrinsic:
    """A step of the definition below that only a rule can take."""


next_sum: Any = _Intrinsic()
final_sum: Any = _Intrinsic()


@defined_as(sum)
def _sum(items: Any, start: Any = 0) -> Any:
    total, lost = start, 0.0
    for item in items:
        total, lost = next_sum(total, lost, item)
    return final_sum(total, lost)


def _is(value: Number, *kinds: Kind) -> Expr:
    return make.some(make.equal(value.tag, kind.code) for kind in kinds if kind in value.kinds)


def _compensates(s: Builder, *values: Value) -> bool:
    """Whether these may be Python floats on a Python that compensates. The answer is guarded."""
    found = [value for value in map(as_number, values) if value and value.kinds & {PY_FLOAT, PY_COMPLEX}]
    if not found or s.jitted or ANY_ORDER in s.demands:
        return False
    style = builtin_sum_style()
    s.prologue.run(f"needs_builtin_sum({style!r})")
    mixed = any(value.expr.type != FLOAT for value in found)
    if style == "unknown" or (style != "plain" and mixed):
        s.rounding.add("Python's `sum` carries its rounding error along")
    return style != "plain" and not mixed


@rule(next_sum)
def _next_sum(s: Builder, total: Value, lost: Value, item: Value) -> Value:
    """`total + item`, and all that rounding has lost so far. That counts only while the total is a Python float."""
    before, term, carried = as_number(total), as_number(item), as_number(lost)
    if not (_compensates(s, total, item) and before and term and carried and PY_FLOAT in before.kinds):
        after = apply(s, operator.add, total, item)
        if isinstance(after, Number) and isinstance(after.expr, Var) and after.expr.type == FLOAT:
            s.sum_steps.add(after.expr)
        return Tuple((after, lost))
    # An int is added as it is. Any other kind of number ends the compensation.
    ends = make.negate(_is(term, PY_FLOAT, PY_INT, PY_BOOL))
    after = apply(s, operator.add, _settled(s, before, carried.expr, ends), item)
    if PY_FLOAT not in term.kinds or term.expr.type != FLOAT or not isinstance(after, Number):
        return Tuple((after, lost))
    a, b = before.expr, term.expr
    a_is_larger = make.at_most(make.apply("absolute", b), make.apply("absolute", a))
    larger, smaller = make.select(a_is_larger, a, b), make.select(a_is_larger, b, a)
    error = make.apply("add", make.apply("subtract", larger, after.expr), smaller)
    error = make.select(make.every([_is(before, PY_FLOAT), _is(term, PY_FLOAT)]), error, make.const(0, FLOAT))
    return Tuple((after, result(s, make.apply("add", carried.expr, error), PY_FLOAT)))


def _settled(s: Builder, total: Number, lost: Expr, when: Expr) -> Number:
    usable = make.every([when, _is(total, PY_FLOAT), make.apply("isfinite", lost), make.cast(lost, BOOL)])
    return replace(total, expr=s.let(make.select(usable, make.apply("add", total.expr, lost), total.expr)))


@rule(final_sum, raw=True)
def _final_sum(s: Builder, total: Value, lost: Value) -> Value:
    found, carried = as_number(total), as_number(lost)
    if found and carried and lost != Static(0.0) and found.expr.type == FLOAT:
        return _settled(s, found, carried.expr, make.TRUE)
    return total
