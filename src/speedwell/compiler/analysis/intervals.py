"""Numeric bounds on each integer variable over a whole program, which show that most sums cannot overflow."""

from collections import defaultdict

import numpy as np

from speedwell.compiler.ir.nodes import Assign, Const, Dim, Expr, For, Length, Map, Program, Var
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import statements

Interval = tuple[int, int]

ANY_INT: Interval = (-(2**63), 2**63 - 1)
_SMALL_STEP = 2**10
_COUNTER_LIMIT = 2**62
"""A variable that starts below 2**60 and moves by small steps needs more trips to get here than a program lives."""


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


class Intervals:
    def __init__(self, program: Program) -> None:
        self._inputs = set(program.inputs)
        self.of_variable: dict[Var, Interval] = {
            var: (-(2**31), 2**31) if var.name in program.small else ANY_INT
            for var in program.inputs
            if var.type == INT
        }
        self._values: dict[Var, list[Expr]] = defaultdict(list)
        for stmt in statements(program.body):
            if isinstance(stmt, Assign) and stmt.target.type == INT:
                self._values[stmt.target].append(stmt.value)
            elif isinstance(stmt, For):
                self._values[stmt.var] += [
                    stmt.start,
                    Map("subtract", (stmt.stop, Const(1 if stmt.step > 0 else -1, of=INT)), of=INT),
                ]
        self._loops = {stmt.var: stmt.step for stmt in statements(program.body) if isinstance(stmt, For)}
        self._settle()

    def _round(self, widen: bool, counters: set[Var]) -> set[Var]:
        moved = set()
        for var, values in self._values.items():
            found = [interval for value in values if (interval := self._known(value))]
            if not found:
                continue
            low, high = _hull(*found)
            if var in self._loops and len(values) == len(found) == 2:
                low, high = (found[0][0], found[1][1]) if self._loops[var] > 0 else (found[1][0], found[0][1])
                high = max(low, high)
            if old := self.of_variable.get(var):
                limit = (-_COUNTER_LIMIT, _COUNTER_LIMIT) if var in counters else ANY_INT
                wide = widen and (len(values) > 1 or var in counters)
                low = old[0] if low >= old[0] else limit[0] if wide else low
                high = old[1] if high <= old[1] else limit[1] if wide else high
            if (low, high) != old:
                self.of_variable[var] = low, high
                moved.add(var)
        return moved

    def _settle(self) -> None:
        for _ in range(4):
            moving = self._round(False, set())
        counters = set(moving)
        while wrong := {
            var for var in counters if not all(self._counts(v, counters, moving) for v in self._values[var])
        }:
            counters -= wrong
        while self._round(True, counters):
            pass
        # What a counter starts from and moves by has to have stayed small.
        if not all(self._counts(value, counters, set()) for var in counters for value in self._values[var]):
            while self._round(True, set()):
                pass

    def _counts(self, value: Expr, counters: set[Var], moving: set[Var]) -> bool:
        def within(expr: Expr, limit: int) -> bool:
            low, high = self.of(expr)
            return expr not in moving and -limit <= low and high <= limit

        match value:
            case Var() if value in counters:
                return True
            case Map(op, (left, right)) if op.endswith(("add", "subtract")):
                if within(right, _SMALL_STEP) and self._counts(left, counters, moving):
                    return True
                if op.endswith("add") and within(left, _SMALL_STEP) and self._counts(right, counters, moving):
                    return True
            case Map("select", (_, *arms)) | Map("minimum" | "maximum", arms):
                return all(self._counts(arm, counters, moving) for arm in arms)
        return within(value, 2**60)

    def of(self, expr: Expr) -> Interval:
        return self._known(expr) or ANY_INT

    def fits(self, op: str, args: tuple[Expr, ...]) -> bool:
        """Whether the exact sum, difference or product is always an int64."""
        low, high = _arithmetic(op, *map(self.of, args))
        return ANY_INT[0] <= low and high <= ANY_INT[1]

    def _known(self, expr: Expr) -> Interval | None:
        """None while a variable in it has no value yet."""
        if expr.type != INT:
            if expr.type != BOOL and not (expr.scalar.is_integer and expr.scalar.dtype.itemsize < 8):
                return ANY_INT
            return (
                (0, 1)
                if expr.type == BOOL
                else (int(np.iinfo(expr.scalar.name).min), int(np.iinfo(expr.scalar.name).max))
            )
        match expr:
            case Const(value):
                return value, value
            case Var():
                return self.of_variable.get(expr, None if expr in self._values else ANY_INT)
            case Dim() | Length():
                return 0, 2**31 if isinstance(expr, Dim) and expr.array in self._inputs else 2**47
            case Map("select" | "pick", (_, *arms)):
                found = [interval for arm in arms if (interval := self._known(arm))]
                return _hull(*found) if found else None
            case Map(op, args):
                parts = [interval for arg in args if (interval := self._known(arg))]
                if len(parts) < len(args):
                    return None
                low, high = _arithmetic(op, *parts)
                if op.startswith("checked"):
                    return max(low, ANY_INT[0]), min(high, ANY_INT[1])
                return (low, high) if ANY_INT[0] <= low and high <= ANY_INT[1] else ANY_INT
        return ANY_INT


def _arithmetic(op: str, left: Interval, right: Interval = ANY_INT) -> Interval:
    (a, b), (c, d) = left, right
    match op.removeprefix("checked_").removeprefix("wrapping_"):
        case "add":
            return a + c, b + d
        case "subtract":
            return a - d, b - c
        case "multiply":
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "minimum":
            return min(a, c), min(b, d)
        case "maximum":
            return max(a, c), max(b, d)
        case "remainder":
            return min(c + 1, 0), max(d - 1, 0)
        case "wrap":
            return 0, max(d - 1, 0)
        case "floor_divide" if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "floor_divide":
            return -max(-a, b), max(-a, b)
        case "right_shift":
            return min(a, 0), max(b, 0)
        case "bitwise_and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in (left, right) if low >= 0)
        case "bitwise_or" | "bitwise_xor" if a >= 0 and c >= 0:
            return 0, 2 ** max(b, d).bit_length() - 1
        case "cast":
            return left
    return ANY_INT
