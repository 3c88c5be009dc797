"""Finds stores that keep the larger or the smaller of an element and a value. Lanes may make those in any order.

`top[k] = torch.maximum(top[k], v)`, `top[k] = max(top[k], v)` and the example each become one write of the kind `amax`.

Example: `with_extreme_writes`, given x=torch.rand(5), top=torch.zeros(1)

    for v in x:
        if v > top[0]:
            top[0] = v

Result:

      for t1 in range(0, x.shape[0], 1):
          t2 = pure read(x, t1)
    -     t3 = pure read(top, 0)
    -     t4 = pure t2 > t3
    -     t5 = pure plain_number(t4)
    -     if t5:
    -         t6 = pure read(x, t1)
    -         t7 = effect write(top, 0, t6)
    +     t7 = effect write(top, 0, t2)
      return
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from speedwell.compiler.ir.nodes import Assign, Block, Expr, If, Map, Stmt, Var
from speedwell.compiler.ir.types import Scalar
from speedwell.compiler.ir.walk import assigned, map_blocks
from speedwell.compiler.tensors.nodes import PLAIN_NUMBER, Family, Op, Pick, dtype_of, has_grad
from speedwell.compiler.tensors.passes.dependence import Facts, base_of, writes
from speedwell.compiler.tensors.passes.prepare import without_unused

_REPEATABLE = (Family.READ, Family.ITEM, Family.POSITION, Family.MAP)
_LARGER = {"gt": True, "ge": True, "greater": True, "greater_equal": True}
_LARGER |= {"lt": False, "le": False, "less": False, "less_equal": False}
_KINDS = {"maximum": "amax", "minimum": "amin"}


def with_extreme_writes(body: Block) -> Block:
    changed = _Walk(Facts(body)).block(body)
    return body if changed == body else without_unused(changed)


@dataclass
class _Walk:
    """What is known holds only since the last write, and only within one trip."""

    facts: Facts
    made: dict[Expr, Op | Map] = field(default_factory=dict)
    first: dict[Hashable, Expr] = field(default_factory=dict)
    """For each computation, the variable that first held it."""
    same: dict[Expr, Expr] = field(default_factory=dict)
    extremes: dict[Expr, tuple[str, Expr, Expr]] = field(default_factory=dict)

    def block(self, block: Block) -> Block:
        result = []
        for stmt in block:
            result.append(self._merged(stmt) or map_blocks(stmt, lambda inner: _Walk(self.facts).block(inner)))
            if isinstance(stmt, If) and (choice := self._choice(stmt)):
                target, kind, taken, other = choice
                self.extremes[target] = kind, taken, other
                result[-1] = If(stmt.condition, (Assign(target, taken),), (Assign(target, other),))
            elif writes([stmt]) or not self.facts.definitions.keys() >= set(assigned([stmt])):
                self.made, self.first, self.same, self.extremes = {}, {}, {}, {}
            elif isinstance(stmt, Assign):
                self._note(stmt)
        return tuple(result)

    def _original(self, expr: Expr) -> Expr:
        return self.same.get(expr, expr)

    def _number(self, expr: Expr) -> Expr:
        """A tensor and the number in it are alike to a comparison and to a store."""
        made = self.made.get(expr := self._original(expr))
        return self._original(made.args[0]) if isinstance(made, Op) and made.formula == PLAIN_NUMBER else expr

    def _note(self, stmt: Assign) -> bool:
        """Whether it only repeats what was computed before."""
        value = stmt.value
        if not (isinstance(value, Map) or (isinstance(value, Op) and value.family in _REPEATABLE)):
            return False
        self.made[stmt.target] = value = replace(value, args=tuple(map(self._original, value.args)))
        self.same[stmt.target] = self.first.setdefault(value, stmt.target)
        if isinstance(value, Op) and value.name in _KINDS and len(value.args) == 2:
            self.extremes[stmt.target] = _KINDS[value.name], value.args[0], value.args[1]
        if isinstance(value, Map) and value.op == "select" and (kind := self._kind(*value.args)):
            self.extremes[stmt.target] = kind, value.args[1], value.args[2]
        return self.same[stmt.target] != stmt.target

    def _ending(self, arm: Block) -> Assign | None:
        """The last statement of an arm whose others are all repeats."""
        for stmt in arm[:-1]:
            if not isinstance(stmt, Assign) or stmt.target not in self.facts.definitions:
                return None
            known, self.first = self.first, dict(self.first)
            is_repeat, self.first = self._note(stmt), known
            if not is_repeat:
                return None
        return arm[-1] if arm and isinstance(arm[-1], Assign) else None

    def _kind(self, condition: Expr, taken: Expr, other: Expr) -> str | None:
        """What `taken if condition else other` is."""
        test = self.made.get(self._number(condition))
        larger = _LARGER.get(test.op if isinstance(test, Map) else test.name) if test else None
        if not test or larger is None:
            return None
        sides, arms = list(map(self._number, test.args)), [self._number(taken), self._number(other)]
        return ("amax" if larger == (sides == arms) else "amin") if sides in (arms, arms[::-1]) else None

    def _choice(self, stmt: If) -> tuple[Var, str, Expr, Expr] | None:
        then, otherwise = self._ending(stmt.then), self._ending(stmt.otherwise)
        if not then or not otherwise or then.target != otherwise.target:
            return None
        if any(then.target in parts for parts in (*(op.args for op in self.made.values()), *self.extremes.values())):
            return None
        taken, other = self._original(then.value), self._original(otherwise.value)
        kind = self._kind(stmt.condition, taken, other)
        return (then.target, kind, taken, other) if kind else None

    def _merged(self, stmt: Stmt) -> Assign | None:
        last = self._ending(stmt.then) if isinstance(stmt, If) and not stmt.otherwise else stmt
        if not isinstance(last, Assign) or not isinstance(write := last.value, Op) or write.family != Family.WRITE:
            return None
        *place, value = map(self._original, write.args)
        reads = {(op.args, op.detail): var for var, op in self.made.items() if _is_read(op)}
        old = reads.get((tuple(place), write.detail))
        if not old or write.name != "set" or Pick.LISTED in write.detail:
            return None
        kind: str | None = None
        if isinstance(stmt, If):
            kind = self._kind(stmt.condition, value, old)
        elif value in self.extremes:
            kind, *sides = self.extremes[value]
            others = [side for side in sides if self._number(side) != self._original(old)]
            kind, value = (kind, others[0]) if len(others) == 1 else (None, value)
        if not kind or not _fits(base_of(write), value):
            return None
        return Assign(last.target, replace(write, args=(*place, value), name=kind))


def _is_read(op: Op | Map) -> TypeGuard[Op]:
    return isinstance(op, Op) and op.family == Family.READ


def _fits(target: Var, value: Expr) -> bool:
    """Tied values would share a gradient differently. Rounding a number to the tensor's floats keeps the order."""
    dtype = dtype_of(target.type)
    is_alike = dtype == dtype_of(value.type) or (isinstance(value.type, Scalar) and dtype.is_floating_point)
    return is_alike and not has_grad(target.type) and not has_grad(value.type)
