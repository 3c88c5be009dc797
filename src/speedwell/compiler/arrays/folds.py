"""Recognises what a batched loop may carry from trip to trip: sums, and values that some trip has the last word on."""

from collections.abc import Mapping
from dataclasses import dataclass

from speedwell.compiler.arrays.nests import CannotBatch, Domain, Range, Recurrence, mentions, parts_of
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, Map, Var
from speedwell.compiler.ir.walk import subexpressions, substitute

_BEATS = {"less": ("argmin", False), "less_equal": ("argmin", True)}
_BEATS |= {"greater": ("argmax", False), "greater_equal": ("argmax", True)}
_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}


@dataclass(frozen=True)
class Sum:
    var: Var
    domain: Domain
    term: Expr
    checked: bool


@dataclass(frozen=True)
class Choice:
    """The variables take their values in one trip of the domain, if it has any: the best by `key`, or the last."""

    domain: Domain
    values: dict[Var, Expr]
    key: Expr | None = None
    best: str = ""
    last_wins: bool = True


def folds_of(loop: Range, nexts: Mapping[Var, Expr]) -> list[Sum | Choice]:
    """`nexts` has each variable's value after one trip, in terms of the values before it."""
    carried, sums = set(nexts), []
    updates: dict[Domain, dict[Var, tuple[Expr, Var]]] = {}
    for var, value in nexts.items():
        if value != var:
            domain, value, old = _update(value, var, (loop,), carried)
            if (added := term_of(value, old)) is None:
                updates.setdefault(domain, {})[var] = value, old
            else:
                sums.append(Sum(var, domain, *added))
    for fold in sums:
        _refuse_any([*parts_of(fold.domain), fold.term], carried)
    return [*sums, *(_choice(domain, each, carried) for domain, each in updates.items())]


def _update(value: Expr, old: Var, domain: Domain, carried: set[Var]) -> tuple[Domain, Expr, Var]:
    """The trips that change a variable, to what, and its name there. Its names on the way are added to `carried`."""
    match value:
        case Map("select", (condition, then, otherwise)) if otherwise == old:
            return _update(then, old, (*domain, *conjuncts(condition)), carried)
        case Map("select", (condition, then, otherwise)) if then == old:
            return _update(otherwise, old, (*domain, *conjuncts(make.negate(condition))), carried)
        case Map("minimum" | "maximum" | "or" | "and" as op, (left, right)) if old in (left, right):
            other = right if left == old else left
            if op in ("or", "and"):
                return (*domain, other if op == "or" else make.negate(other)), make.const(op == "or", old.scalar), old
            return (*domain, make.apply("less" if op == "minimum" else "greater", other, old)), other, old
        case Map("recurrence"):
            inner, at = Recurrence.behind(value)
            if inner.firsts[at] == old:
                carried.update(inner.variables)
                return _update(inner.nexts[at], inner.variables[at], (*domain, inner.range), carried)
    return domain, value, old


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Map) and condition.op == "and":
        return [each for arg in condition.args for each in conjuncts(arg)]
    return [condition]


def term_of(value: Expr, old: Expr) -> tuple[Expr, bool] | None:
    """What `value` adds to `old`, and whether the sum is a Python int."""
    if value == old:
        return make.const(-0.0, old.scalar), False  # the one number that changes no float
    if not isinstance(value, Map):
        return None
    kind, _, op = value.op.rpartition("_")
    if value.op == "select":
        then, otherwise = (term_of(arm, old) for arm in value.args[1:])
        if then and otherwise:
            return make.select(value.args[0], then[0], otherwise[0]), then[1] or otherwise[1]
    elif op in ("add", "subtract") and kind != "unordered":
        left, right = value.args
        if op == "add" and old in subexpressions(right):
            left, right = right, left
        term = right if op == "add" else make.apply("negative", right)
        if left == old:
            return term, kind == "checked"
        if old.scalar.is_integer and (earlier := term_of(left, old)):
            return make.apply(value.op, earlier[0], right), kind == "checked" or earlier[1]
    return None


def _choice(domain: Domain, updates: dict[Var, tuple[Expr, Var]], carried: set[Var]) -> Choice:
    values = {var: value for var, (value, _) in updates.items()}
    _refuse_any(list(values.values()), carried)
    for at, step in enumerate(domain):
        if isinstance(step, Map) and step.op in _BEATS:
            for var, (key, old) in updates.items():
                op = step.op if step.args == (key, old) else _MIRRORED[step.op] if step.args == (old, key) else None
                rest = (*domain[:at], *domain[at + 1 :])
                if op and not mentions(parts_of(rest), carried):
                    # Only a trip that beats the first value can be the best, which leaves out NaN.
                    return Choice((*domain[:at], substitute(step, {old: var}), *rest[at:]), values, key, *_BEATS[op])
    _refuse_any(parts_of(domain), carried)
    return Choice(domain, values)


def _refuse_any(exprs: list[Expr], carried: set[Var]) -> None:
    if found := mentions(exprs, carried):
        raise needs_earlier_trip(found)


def needs_earlier_trip(found: set[Var]) -> CannotBatch:
    name = max(var.stem for var in found)
    return CannotBatch(f"each trip needs {f'the `{name}`' if name else 'a value'} that the trip before has left")
