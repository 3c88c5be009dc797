"""Proves inequalities between integers, from loop bounds, branch conditions and guards on the inputs.

A goal is a linear form that should not be negative. Its innermost atom is cancelled against a fact that bounds it,
again and again. If only inputs are left and the goal holds for their captured values, it may become a guard.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.interpreter import CheckFailed, Interpreter
from speedwell.compiler.ir.linear import Linear, linear, single
from speedwell.compiler.ir.nodes import Call, Const, Dim, Expr, Length, Load, Map, Reduce, Var
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import subexpressions, variables

_DEPTH = 7
_ATTEMPTS = 400
_KEPT_WHOLE = frozenset({"floor_divide", "remainder", "minimum", "maximum", "wrap"})


class Ranges:
    def __init__(self, samples: Mapping[str, Any], guards: tuple[Expr, ...] = ()) -> None:
        self.samples = samples
        self.definitions: dict[Var, Expr] = {}
        """What each variable that is assigned once stands for."""
        self.limits: dict[Var, tuple[float, float]] = {}
        self.equals: dict[Expr, Linear] = {}
        """Input sizes that a guard ties to others, or to constants."""
        self._guards: list[Expr] = []
        self._assumed: list[Linear] = []
        self._facts: list[Linear] = []
        self._forms: dict[Var, Linear] = {}
        self._users: dict[Var, list[Var]] = {}
        self._outdated: dict[Var, Expr] = {}
        self._implied: dict[Expr, list[Linear]] = {}
        self._attempts = 0
        for guard in guards:
            self.assume(guard)

    @property
    def guards(self) -> tuple[Expr, ...]:
        """Without those that the others imply."""
        kept = list(self._guards)
        for guard in self._guards:
            others = Ranges(self.samples, tuple(each for each in kept if each is not guard))
            if others.holds(guard):
                kept.remove(guard)
        return tuple(kept)

    def define(self, var: Var, value: Expr) -> None:
        """Notes the one assignment of a number."""
        if not isinstance(value, Call):
            self.definitions[var] = value
            for used in variables(value):
                self._users.setdefault(used, []).append(var)

    def imply(self, flag: Var, condition: Expr) -> None:
        """Notes that whenever the flag is true, so is the condition."""
        self._implied[flag] = self._inequalities(condition)[0]

    def form(self, expr: Expr | int) -> Linear:
        return linear(expr, self._leaf)

    def normal(self, expr: Expr) -> Expr:
        """Two sizes that are known to be equal have the same normal form."""
        return self.form(expr).expr()

    def _leaf(self, expr: Expr) -> Linear:
        match expr:
            case Var() if expr in self.definitions:
                if expr not in self._forms:
                    found = self.form(self.definitions[expr])
                    self._forms[expr] = found if _is_plain(found) else single(expr)
                return self._forms[expr]
            case Map("checked_add" | "checked_subtract" | "checked_multiply" as op, args):
                return self.form(Map(op.removeprefix("checked_"), args, of=INT))
            case Map(op, args) if op in _KEPT_WHOLE and expr.type == INT:
                forms = list(map(self.form, args))
                if op == "floor_divide" and not forms[1].terms and (divisor := forms[1].constant) > 0:
                    if all(factor % divisor == 0 for factor in forms[0].terms.values()):
                        terms = {atom: factor // divisor for atom, factor in forms[0].terms.items()}
                        return Linear(terms, forms[0].constant // divisor)
                expr = make.apply(op, *(form.expr() for form in forms))
                if not isinstance(expr, Map) or expr.op != op:
                    return self.form(expr)
        return self.form(self.equals[expr].expr()) if expr in self.equals else single(expr)

    def is_input(self, expr: Expr) -> bool:
        """Whether it is arithmetic on the inputs' sizes and integer values, which a guard can repeat."""
        return not any(
            isinstance(part, Load | Length | Reduce) or (isinstance(part, Var) and part.name not in self.samples)
            for part in subexpressions(expr)
        )

    def sample(self, expr: Expr) -> Any:
        """The value on the captured inputs, or None if it depends on more than them."""
        values: dict[str, Any] = {}

        def fetch(node: Expr) -> bool:
            for var in variables(node):
                if var.name in self.samples:
                    values[var.name] = self.samples[var.name]
                elif var.name not in values:
                    definition = self.definitions.get(var)
                    if definition is None or _reads_memory(definition) or not fetch(definition):
                        return False
                    values[var.name] = Interpreter(values).evaluate(definition)
            return True

        try:
            with np.errstate(all="ignore"):
                return Interpreter(values).evaluate(expr).item() if not _reads_memory(expr) and fetch(expr) else None
        except (CheckFailed, OverflowError, ValueError):
            return None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets, at its end, what was learnt inside."""
        before, outdated = list(self._facts), self._outdated
        self._outdated = {}
        try:
            yield
        finally:
            if self._outdated:
                self.definitions |= self._outdated
                self._forms.clear()
            self._facts, self._outdated = before, outdated

    def forget(self, changed: set[Var]) -> None:
        """Drops what was known in terms of variables that are assigned anew."""
        for var in {user for each in changed for user in self._users.get(each, ()) if user in self.definitions}:
            self._outdated[var] = self.definitions.pop(var)
            self._forms.clear()
        self._implied = {flag: _without(facts, changed) for flag, facts in self._implied.items()}
        self._facts = _without(self._facts, changed)

    def learn(self, condition: Expr) -> None:
        self._facts += [fact for fact in self._inequalities(condition)[0] if _is_plain(fact)]

    def learn_range(self, var: Var, start: Expr, stop: Expr, step: int) -> None:
        low, high = (self.form(start), self.form(stop) - 1) if step > 0 else (self.form(stop) + 1, self.form(start))
        self._facts += [fact for fact in (single(var) - low, high - single(var)) if _is_plain(fact)]

    def assume(self, guard: Expr) -> None:
        """Adds a guard on the inputs."""
        self._guards.append(guard)
        facts = self._inequalities(guard)[0]
        if isinstance(guard, Map) and guard.op == "equal" and facts:
            units = [
                atom for atom, factor in facts[0].terms.items() if abs(factor) == 1 and isinstance(atom, Var | Dim)
            ]
            for atom in sorted(units, key=self._rank, reverse=True):
                rest = single(atom) - facts[0] * facts[0].terms[atom]
                if atom not in subexpressions(rest.expr()):
                    self.equals[atom] = rest
                    self._forms.clear()
                    self._assumed = [self.form(fact.expr()) for fact in self._assumed]
                    self._facts = [self.form(fact.expr()) for fact in self._facts]
                    return
        self._assumed += facts

    def _resolve(self, condition: Expr) -> Expr:
        while isinstance(condition, Var) and condition in self.definitions:
            if _reads_memory(self.definitions[condition]):
                break
            condition = self.definitions[condition]
        if isinstance(condition, Map) and condition.op == "not":
            inner = self._resolve(condition.args[0])
            if isinstance(inner, Map) and inner.op in ("and", "or"):
                return make.apply("or" if inner.op == "and" else "and", *map(make.negate, inner.args))
            flipped = make.negate(inner)
            return flipped if flipped == condition else self._resolve(flipped)
        return condition

    def _inequalities(self, condition: Expr) -> tuple[list[Linear], bool]:
        """Forms that the condition makes non-negative, and whether they in turn imply it."""
        match self._resolve(condition):
            case Map("and", (left, right)):
                (first, whole), (second, also) = self._inequalities(left), self._inequalities(right)
                return first + second, whole and also
            case Map(op, (left, right)) if left.type == INT:
                gap = self.form(right) - self.form(left)
                forms = {
                    "less": [gap - 1], "less_equal": [gap], "equal": [gap, gap * -1],
                    "greater": [gap * -1 - 1], "greater_equal": [gap * -1],
                }  # fmt: skip
                return forms.get(op, []), op in forms
        return self._implied.get(self._resolve(condition), []), False

    def holds(self, condition: Expr, guarding: bool = False) -> bool:
        """Whether it is certainly true here. With `guarding`, guards that the captured inputs pass may be added."""
        assert condition.type == BOOL
        match condition := self._resolve(condition):
            case Const(value):
                return bool(value)
            case Map("and", args):
                return all(self.holds(arg, guarding) for arg in args)
            case Map("or", args):
                return any(map(self.holds, args)) or (guarding and any(self.holds(arg, True) for arg in args))
            case Map("not_equal", (left, right)) if left.type == INT:
                # A sign is likely to last. Which side of step 50 a counter is on is not.
                either_side = make.apply("or", make.below(right, left), make.below(left, right))
                return self.holds(either_side, guarding and make.ZERO in (left, right))
        goals, complete = self._inequalities(condition)
        if not complete:
            return False
        goals = [goal for goal in goals if self._prove(goal, False) is None]
        if not goals or not guarding:
            return not goals
        if isinstance(condition, Map) and condition.op == "equal":
            guard = make.equal(*map(self.normal, condition.args))
            if holding := self.is_input(guard) and bool(self.sample(guard)):
                self.assume(guard)
            return holding
        needed = [self._prove(goal, True) for goal in goals]
        if any(guards is None for guards in needed):
            return False
        for goal in (goal for guards in needed for goal in guards or ()):
            if self._prove(goal, False, self._assumed) is None:
                positive = Linear({atom: factor for atom, factor in goal.terms.items() if factor > 0})
                self.assume(make.apply("greater_equal", positive.expr(), (positive - goal).expr()))
        return True

    def _prove(self, goal: Linear, guarding: bool, facts: list[Linear] | None = None) -> list[Linear] | None:
        self._attempts = _ATTEMPTS
        return self._search(goal, self._facts[::-1] + self._assumed if facts is None else facts, guarding, _DEPTH)

    def _rank(self, atom: Expr) -> tuple[int, int, int]:
        """Later variables come first, and the inputs last."""
        parts = list(subexpressions(atom))
        names = [part.name for part in parts if isinstance(part, Var)]
        inputs = list(self.samples)
        latest = max((int(name.partition(".")[2] or 0) for name in names), default=0)
        return latest, len(parts), max((inputs.index(name) for name in names if name in self.samples), default=0)

    def _search(self, goal: Linear, facts: list[Linear], guarding: bool, depth: int) -> list[Linear] | None:
        """The guards under which `goal >= 0`, or None."""
        if not goal.terms:
            return [] if goal.constant >= 0 else None
        self._attempts -= 1
        if depth == 0 or self._attempts < 0:
            return None
        if guarding and all(map(self.is_input, goal.terms)):
            value = self.sample(goal.expr()) if abs(goal.constant) < 2**62 else None
            if value is not None and value >= 0:
                return [goal]
        atom = max(goal.terms, key=self._rank)
        factor = goal.terms[atom]
        own, needs = self._bounds(atom, facts, guarding, depth - 1)
        for fact in facts + own:
            if (other := fact.terms.get(atom, 0)) * factor > 0:
                rest = goal * abs(other) - fact * abs(factor) + (abs(other) - 1)
                unused = [each for each in facts if each is not fact]
                if (found := self._search(rest, unused, guarding, depth - 1)) is not None:
                    return found + needs if fact in own else found
        found = None
        for value, known in self._cases(atom):
            more = self._search(goal + (value - single(atom)) * factor, known + facts, guarding, depth - 1)
            if more is None:
                return None
            found = (found or []) + more
        return found

    def _cases(self, atom: Expr) -> list[tuple[Linear, list[Linear]]]:
        """The values of which an atom has one, each with what is then known."""
        match self.definitions.get(atom, atom) if isinstance(atom, Var) else atom:
            case Map("minimum" | "maximum", args):
                return [(self.form(arg), []) for arg in args]
            case Map("pick", (_, *options)):
                return [(self.form(option), []) for option in options]
            case Map("select", (condition, then, otherwise)):
                arms = ((then, condition), (otherwise, make.negate(condition)))
                cases = [(self.form(arm), self._inequalities(when)[0]) for arm, when in arms]
                return cases if all(_is_plain(value) and all(map(_is_plain, known)) for value, known in cases) else []
        return []

    def _bounds(self, atom: Expr, facts: list[Linear], guarding: bool, depth: int) -> tuple[list[Linear], list[Linear]]:
        """The facts that an atom brings with it, and the guards that they need."""
        me = single(atom)
        found: list[Linear] = []
        if isinstance(atom, Var) and atom in self.limits:
            low, high = self.limits[atom]
            found += [me - int(low)] if low > -(2**30) else []
            found += [me * -1 + int(high)] if high < 2**30 else []
        needs: list[Linear] | None = []
        match self.definitions.get(atom, atom) if isinstance(atom, Var) else atom:
            case Dim() | Length() | Reduce("argmin" | "argmax"):
                found.append(me)
            case Map("floor_divide", (value, Const(value=divisor))) if divisor > 0:
                found += [self.form(value) - me * divisor, me * divisor + (divisor - 1) - self.form(value)]
            case Map("wrap", (_, extent)):
                found += [me, self.form(extent) - 1 - me]
            case Map("remainder", (_, divisor)):
                if (needs := self._search(self.form(divisor) - 1, facts, guarding, depth)) is not None:
                    found += [me, self.form(divisor) - 1 - me]
            case Map("minimum" | "maximum" as op, args):
                found += [(self.form(arg) - me) * (1 if op == "minimum" else -1) for arg in args]
            case Map("multiply", args) if not isinstance(atom, Var):
                outer, inner = sorted(args, key=self._rank)
                if (needs := self._search(single(outer), facts, guarding, depth)) is not None:
                    known = facts + ([single(inner)] if isinstance(inner, Dim) else [])
                    found += [fact * single(outer) for fact in known if inner in fact.terms]
        return [fact for fact in found if _is_plain(fact) or isinstance(atom, Length)], needs or []


def _without(facts: list[Linear], changed: set[Var]) -> list[Linear]:
    return [fact for fact in facts if not any(variables(atom) & changed for atom in fact.terms)]


def _reads_memory(expr: Expr) -> bool:
    return any(isinstance(part, Load | Length | Reduce) for part in subexpressions(expr))


def _is_plain(form: Linear) -> bool:
    """Small, and made of integer arithmetic on values that no store can change."""
    parts = [part for atom in form.terms for part in subexpressions(atom)]
    arithmetic = _KEPT_WHOLE | {"add", "subtract", "multiply"}
    return len(parts) < 40 and all(
        isinstance(part, Var | Const | Dim) or (isinstance(part, Map) and part.op in arithmetic) for part in parts
    )
