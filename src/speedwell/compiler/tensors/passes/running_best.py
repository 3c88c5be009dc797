"""Finds a running best, which looks like a recurrence and is a reduction.

Each lane holds its own trip against the value from before the loop. Of the lanes that beat it, the first with the best
value wins. It is recognised by what a trip does and not by its shape, so `best = min(best, d)` and
`best is None or ...` count too.

Example: `contest_for`, given x=torch.rand(5)

    best, at = math.inf, -1
    for j in range(len(x)):
        d = x[j].item()
        if d < best:
            best, at = d, j
    return at

Result:

    Contest(best=best2, prizes=[best2, at], first_wins=True)
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from speedwell.compiler.analysis.effects import influenced
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Block, Check, Const, Expr, If, Map, Var
from speedwell.compiler.ir.walk import assigned, blocks, children, statements, variables
from speedwell.compiler.tensors.nodes import PLAIN_NUMBER, Family, Op, rank_of

_ORDERS = {"greater": "gt", "less": "lt", "greater_equal": "ge", "less_equal": "le"}
_MOST_CONDITIONS = 8


@dataclass(frozen=True)
class Contest:
    best: Var
    prizes: tuple[Var, ...]
    """All that the winning trip assigns, `best` included."""
    largest: bool
    first_wins: bool
    """On a tie."""


class _NoContest(Exception):
    pass


def contest_for(best: Var, body: Block, carried: list[Var], definitions: Mapping[Var, Expr]) -> Contest | None:
    """`definitions` has only variables that are assigned once, from tensors that nothing stores to."""
    touched = influenced({best}, body)
    prizes = tuple(var for var in carried if var in touched)
    try:
        trials = _every_path(_Trip(best, prizes, touched, {}), body)
        orders = {trip.order for trip in trials.values() if trip.order}
        flags = {atom for trip in trials.values() for atom in trip.truths if atom in prizes}
        if len(orders) != 1 or len(flags) > 1 or rank_of(best.type):
            return None
        [(test, key, order)] = orders
        for trip in trials.values():
            # The same trip, had it surely been the best so far.
            winning = trials[frozenset((trip.truths | {test: True} | dict.fromkeys(flags, True)).items())]
            wins = trip.truths[test] or not all(trip.truths[flag] for flag in flags)
            kept = dict(zip(prizes, prizes, strict=True))
            if trip.results() != (winning.results() if wins else kept):
                return None
            if trip.results() != kept and not (trip.takes(key, flags, definitions) and winning.checks <= trip.checks):
                return None
            if not trip.checks <= winning.checks:
                return None
    except (_NoContest, KeyError):
        return None
    return Contest(best, prizes, largest=order[0] == "g", first_wins=order[1] == "t")


@dataclass
class _Trip:
    """Follows one trip's copies and branches, under assumed conditions. A prize stands for its old value."""

    best: Var
    prizes: tuple[Var, ...]
    touched: set[Var]
    truths: dict[Expr, bool]
    values: dict[Expr, Expr] = field(default_factory=dict)
    checks: set[Expr] = field(default_factory=set)
    order: tuple[Var, Expr, str] | None = None
    """The comparison with the best, what it compares, and how."""

    def results(self) -> dict[Var, Expr]:
        return {var: self.values.get(var, var) for var in self.prizes}

    def takes(self, key: Expr, flags: set[Var], definitions: Mapping[Var, Expr]) -> bool:
        results = self.results()
        is_new = not set(results.values()) & set(self.prizes)
        is_set = all(self.values.get(flag) == make.TRUE for flag in flags)
        return is_new and is_set and _same(results[self.best], key, definitions)

    def run(self, block: Block) -> None:
        for stmt in block:
            if isinstance(stmt, Check):
                self._check(self.values.get(stmt.condition, stmt.condition))
            elif not self.touched & {v for s in statements((stmt,)) for v in (*variables(s), *assigned((s,)))}:
                continue
            elif isinstance(stmt, Assign):
                self.values[stmt.target] = self._value(stmt.target, stmt.value)
            elif isinstance(stmt, If):
                arms = (*stmt.then, *stmt.otherwise)
                if stmt.condition in self.touched and not all(map(_only_computes, statements(arms))):
                    raise _NoContest
                self.run(blocks(stmt)[not self._truth(self.values.get(stmt.condition, stmt.condition))])
            else:
                raise _NoContest

    def _check(self, condition: Expr) -> None:
        if not variables(condition) & set(self.prizes):
            self.checks.add(condition)
        elif not self._truth(condition):
            raise _NoContest

    def _truth(self, condition: Expr) -> bool:
        match condition:
            case Const(value):
                return bool(value)
            case Map("not", (inner,)):
                return not self._truth(inner)
        return self.truths.setdefault(condition, False)

    def _value(self, target: Var, value: Expr) -> Expr:
        args = [self.values.get(arg, arg) for arg in children(value) or (value,)]
        if isinstance(value, Var | Const) or _is_item(value):
            return args[0]
        if isinstance(value, Map) and value.op == "not":
            return Map("not", (args[0],), of=value.type)
        old = [
            bool(variables(arg) & set(self.prizes)) or bool(self.order and self.order[0] in variables(arg))
            for arg in args
        ]
        if not any(old):
            return target
        name = _ORDERS.get(value.op, "") if isinstance(value, Map) else getattr(value, "name", "")
        if name not in _ORDERS.values() or all(old) or self.best not in args or self.order:
            raise _NoContest
        self.order = target, args[old[0]], name.translate(str.maketrans("gl", "lg")) if old[0] else name
        return target


def _every_path(start: _Trip, body: Block) -> dict[frozenset[tuple[Expr, bool]], _Trip]:
    """A trip for each combination of the conditions, which are found on the way."""
    conditions: list[Expr] = []
    while len(conditions) <= _MOST_CONDITIONS:
        trips = [
            _Trip(start.best, start.prizes, start.touched, dict(zip(conditions, truths, strict=True)))
            for truths in product((False, True), repeat=len(conditions))
        ]
        for trip in trips:
            trip.run(body)
        if (found := list(dict.fromkeys(atom for trip in trips for atom in trip.truths))) == conditions:
            return {frozenset(trip.truths.items()): trip for trip in trips}
        conditions = found
    raise _NoContest


def _only_computes(stmt: object) -> bool:
    if isinstance(stmt, Assign):
        return not (isinstance(stmt.value, Op) and stmt.value.family == Family.WRITE)
    return isinstance(stmt, If | Check)


def _is_item(value: Expr) -> bool:
    return isinstance(value, Op) and value.formula == PLAIN_NUMBER


def _same(first: Expr, second: Expr, definitions: Mapping[Var, Expr]) -> bool:
    """As in `if d[j] < best: best = d[j].item()`, where it is worked out twice."""

    def spelled_out(expr: Expr, depth: int = 4) -> Expr:
        value = definitions.get(expr, expr) if isinstance(expr, Var) and depth > 0 else expr
        if not isinstance(value, Op | Map):
            return expr
        return replace(value, args=tuple(spelled_out(arg, depth - 1) for arg in value.args))

    def number(expr: Expr) -> Expr:
        value = definitions.get(expr, expr) if isinstance(expr, Var) else expr
        return number(children(value)[0]) if _is_item(value) else expr

    return spelled_out(number(first)) == spelled_out(number(second))
