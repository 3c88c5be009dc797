"""Whatever `Ranges` proves holds in every state that a random nest of loops, branches and assignments can reach.

The states are enumerated, one to a row, for all small inputs. Goals are set at the very edge of the truth, and one past.
"""

import operator
import random
from collections import Counter
from contextlib import nullcontext
from itertools import count, product

import numpy as np
import pytest

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus
from speedwell.compiler.ir.nodes import Const, Dim, Map, Var
from speedwell.compiler.ir.printer import show_expression
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Array
from speedwell.compiler.ir.walk import subexpressions, variables

N, M, SIZE = Var("n", of=INT), Var("m", of=INT), Dim(Var("a", of=Array(FLOAT, 1)), 0)
INPUTS = dict(zip((N, M, SIZE), np.array(list(product(range(-3, 7), range(-3, 7), range(7)))).T, strict=True))
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
MEANINGS = {
    **{op: getattr(np, op) for op in (*COMPARISONS, "add", "subtract", "multiply", "minimum", "maximum")},
    "checked_add": np.add, "checked_subtract": np.subtract, "checked_multiply": np.multiply,
    "floor_divide": operator.floordiv, "remainder": operator.mod,
    "wrap": lambda index, extent: np.select([index < 0, index >= extent], [index + extent, index - extent], index),
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
    "select": np.where, "pick": lambda position, *options: np.choose(position, options),
}  # fmt: skip
SEEDS = range(300)
MOST_STATES = 6000


class Unsound(AssertionError):
    pass


def value(expr, states):
    if isinstance(expr, Const):
        return np.full(len(states[N]), expr.value)
    if isinstance(expr, Map):
        with np.errstate(divide="ignore"):  # A guard is also tried on inputs that never get to its division.
            return MEANINGS[expr.op](*(value(arg, states) for arg in expr.args))
    return states[expr]


def rows(states, chosen):
    return {name: column[chosen] for name, column in states.items()}


class Walk:
    """Tells `Ranges` about one random program, as `remove_checks` would, and keeps the states in step."""

    def __init__(self, seed, prover=Ranges):
        self.random, self.numbers, self.tally = random.Random(seed), count(1), Counter()
        self.captured = {N: self.random.randint(1, 6), M: self.random.randint(-1, 6), SIZE: self.random.randint(1, 6)}
        self.ranges = prover({"n": self.captured[N], "m": self.captured[M], "a": np.zeros(self.captured[SIZE])})
        self.guards, self.changing, self.latest = (), self.fresh(), (N, [M])
        self.block({**INPUTS, self.changing: INPUTS[N] - INPUTS[M]}, self.random.choice((2, 3, 7)))

    def fresh(self, of=INT):
        return Var(f"v.{next(self.numbers)}", of=of)

    def atom(self, states, of=INT):
        """More often a recent one."""
        known = [each for each in states if each.type == of]
        return self.random.choice(known + known[-2:] * 2)

    def term(self, states):
        first, second, small = self.atom(states), self.atom(states), self.random.randint(-2, 3)
        scaled = make.apply("multiply", first, self.random.choice((2, 3, -1, -2)))
        return self.random.choice([
            first, first, first, make.lift(small), make.apply("checked_add", first, small),
            make.apply("add", first, second), make.apply("checked_subtract", first, second), plus(scaled, small),
        ])  # fmt: skip

    def condition(self, states, depth=1):
        kind = self.random.choice(("and", "or", "not", "flag", "", "", "")) if depth else ""
        if kind == "flag" and any(each.type == BOOL for each in states):
            return self.atom(states, BOOL)
        if kind == "not":
            return make.negate(self.condition(states))
        if kind in ("and", "or"):
            return make.apply(kind, self.condition(states, 0), self.condition(states, 0))
        return make.apply(self.random.choice(COMPARISONS), self.term(states), self.term(states))

    def block(self, states, steps):
        for left in reversed(range(steps)):
            kinds = (self.loop, self.define, self.divide, self.branch, self.flag, self.change, self.tie)
            [step] = self.random.choices(kinds, (6, 8, 2, 3, 2, 2, 1))
            if step in (self.loop, self.branch) and self.random.random() < 0.3:
                with self.ranges.scope():
                    self.block(self.ask(step(states)), left // 2)
                self.ask(states)
            else:
                states = self.ask(step(states))

    def loop(self, states):
        var, step = self.fresh(), self.random.choice((1, 1, 1, 2, -1, -3))
        ends = [self.random.choice((make.ZERO, self.term(states))), self.term(states)]
        start, stop = ends if step > 0 else ends[::-1]
        self.ranges.learn_range(var, start, stop, step)
        self.latest = var, ends
        trips = np.maximum(-((value(start, states) - value(stop, states)) // step), 0)
        trip = np.arange(trips.sum()) - np.repeat(np.cumsum(trips) - trips, trips)
        states = rows(states, np.repeat(np.arange(len(trips)), trips))
        return rows(
            {**states, var: value(start, states) + trip * step}, slice(None, None, 1 + len(trip) // MOST_STATES)
        )

    def branch(self, states):
        self.ranges.learn(condition := self.condition(states))
        sides = [part.args for part in subexpressions(condition) if isinstance(part, Map) and part.op in COMPARISONS]
        for left, right in sides:
            self.latest = left, [right]
        return rows(states, value(condition, states))

    def define(self, states):
        """Leaves out the states in which a check would have stopped the program first."""
        op = self.random.choice([op for op in MEANINGS if op not in (*COMPARISONS, "and", "or", "not")])
        args = [self.term(states), self.term(states)]
        first, second = (value(arg, states) for arg in args)
        if op in ("floor_divide", "remainder"):
            states = rows(states, second != 0)
        elif op == "wrap":
            states = rows(states, (-second <= first) & (first < 2 * second))
        elif op == "pick":
            states, args = rows(states, (first == 0) | (first == 1)), [*args, self.term(states)]
        elif op == "select":
            args.insert(0, self.condition(states))
        elif op.endswith("multiply"):
            states = rows(states, abs(first * second) < 100)
        return self.assign(states, op, args)

    def divide(self, states):
        divisor = self.random.choice((2, 3, -2))
        multiple = plus(make.apply("multiply", self.atom(states), divisor), self.random.randint(-2, 2))
        dividend = self.random.choice((self.atom(states), self.term(states), multiple))
        states = self.assign(states, "floor_divide", [dividend, make.lift(divisor)])
        self.latest = make.apply("multiply", self.latest[0], divisor), [dividend]
        return states

    def assign(self, states, op, args):
        var, expr = self.fresh(), Map(op, tuple(args), of=INT)
        self.ranges.define(var, expr)
        self.latest = var, [arg for arg in args if arg.type == INT]
        found = value(expr, states)
        if found.size and self.random.random() < 0.2:
            self.ranges.limits[var] = (found.min(), found.max())
        return {**states, var: found}

    def flag(self, states):
        """Keeps a comparison in a variable, and tests that later, when what it compared may have changed."""
        var, left, right = self.fresh(BOOL), self.random.choice((self.changing, self.atom(states))), self.term(states)
        truth = value(condition := make.apply(self.random.choice(COMPARISONS), left, right), states)
        if self.random.random() < 0.5:
            self.ranges.define(var, condition)
        else:
            self.ranges.imply(var, condition)
            truth = truth & value(self.condition(states), states)
        states = {**states, var: truth}
        states = self.change(states) if self.random.random() < 0.5 else states
        self.ranges.learn(var)
        self.latest = left, [right]
        return rows(states, truth)

    def tie(self, states):
        """Asks for two inputs to differ by what they did when captured."""
        left, right = self.random.sample(list(INPUTS), 2)
        self.prove(make.equal(left, plus(right, self.captured[left] - self.captured[right])), states, guarding=True)
        self.latest = left, [right]
        return states

    def change(self, states):
        self.ranges.forget({self.changing})
        others = {name: column for name, column in states.items() if name != self.changing}
        return {**others, self.changing: value(self.term(states), states)}

    def ask(self, states):
        """Mostly about the latest variable and what it was made from, which is where each rule of the prover shows."""
        for _ in range(3):
            guarding, (left, parts) = self.random.random() < 0.25, self.latest
            if self.random.random() < 0.2 or not variables(left).union(*map(variables, parts)) <= {SIZE.array, *states}:
                left, parts = self.atom(states), [self.term(states)]
            right = self.random.choice([make.ZERO, self.atom(states), *parts, *parts])
            if self.random.random() < 0.15:
                left = make.apply("multiply", left, self.random.choice((2, 3, self.atom(states))))
            left, right = self.random.sample((left, right), 2)
            captured = np.all([states[name] == known for name, known in self.captured.items()], axis=0)
            gaps = (value(right, states) - value(left, states))[captured if guarding else self.admitted(states)]
            for beyond in (0, 1) if gaps.size and left != right else ():
                self.prove(make.at_most(plus(left, int(gaps.min()) + beyond), right), states, guarding)
        self.prove(self.condition(states), states, self.random.random() < 0.15)
        return states

    def admitted(self, states):
        return value(make.every(self.guards), states)

    def prove(self, goal, states, guarding):
        if isinstance(goal, Const):
            return
        before = self.admitted(states)
        proved = self.ranges.holds(goal, guarding)
        self.guards = self.ranges.guards if guarding else self.guards
        if not value(make.every(self.guards), {name: np.array([known]) for name, known in self.captured.items()}):
            raise Unsound("a guard turns away the captured inputs")
        truth, admitted = value(goal, states), self.admitted(states)
        if proved and (wrong := admitted & ~truth).any():
            state = {show_expression(name): column[wrong][0].item() for name, column in states.items()}
            raise Unsound(f"{show_expression(goal)} is false at {state}")
        if admitted.any():
            self.tally["true"] += bool(truth[admitted].all())
            self.tally["false"] += not truth[admitted].all()
            self.tally["proved"] += proved
            self.tally["proved by a new guard"] += proved and not truth[before].all()


def test_what_is_proved_holds_in_every_state():
    tally = Counter()
    for seed in SEEDS:
        try:
            tally += Walk(seed).tally
        except Unsound as error:
            pytest.fail(f"seed {seed}: {error}")
    # Many goals are true only because the inputs are small, and nothing could prove those.
    assert tally["proved"] > tally["true"] / 4 > 500, tally
    assert tally["false"] > 1500 and tally["proved by a new guard"] > 50, tally


@pytest.mark.parametrize("op", ["remainder", "multiply"])
def test_a_fact_that_needs_a_sign_brings_its_guard(op):
    ranges, trip = Ranges({"n": 4, "m": 3}), Var("i.1", of=INT)
    ranges.learn_range(trip, make.ZERO, N, 1)
    goal = make.at_most(0, make.apply(op, trip, M))
    assert not ranges.holds(goal) and ranges.holds(goal, guarding=True)
    admitted = value(make.every(ranges.guards), INPUTS)
    assert INPUTS[M][admitted].min() == (1 if op == "remainder" else 0)


class OneTripShort(Ranges):
    def learn_range(self, var, start, stop, step):
        super().learn_range(var, start, plus(stop, -1 if step > 0 else 1), step)


class NeverForgets(Ranges):
    def forget(self, changed):
        pass


class KeepsWhatABranchLearnt(Ranges):
    def scope(self):
        return nullcontext()


class LosesAGuard(Ranges):
    @property
    def guards(self):
        return super().guards[:-1]


class TakesEitherForBoth(Ranges):
    def learn(self, condition):
        is_either = isinstance(condition, Map) and condition.op == "or"
        super().learn(make.every(condition.args) if is_either else condition)


class DividesExactly(Ranges):
    def define(self, var, value):
        super().define(var, value)
        if isinstance(value, Map) and value.op == "floor_divide":
            self.learn(make.equal(make.apply("multiply", var, value.args[1]), value.args[0]))


@pytest.mark.parametrize(
    "prover", [OneTripShort, NeverForgets, KeepsWhatABranchLearnt, LosesAGuard, TakesEitherForBoth, DividesExactly]
)
def test_a_planted_mistake_is_caught(prover):
    with pytest.raises(Unsound, match="is false at"):
        for seed in SEEDS:
            Walk(seed, prover)
