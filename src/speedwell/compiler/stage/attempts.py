"""Stages a region again and again, until its demands are met and it is clear which branches are left to Python."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from speedwell.compiler.stage.builder import Arms, Builder, Diverged, Restart, Unsupported
from speedwell.compiler.stage.forms import COULD_MIX, MIX
from speedwell.compiler.stage.values import Demand
from speedwell.runtime.guards.failures import Fallback

_RESTART_LIMIT = 60
_ROUNDS = 4

Result = TypeVar("Result")
Demands = dict[Demand, Any]


@dataclass
class Attempts(Generic[Result]):
    new_builder: Callable[[Demands], Builder]
    attempt: Callable[[Builder], Result]
    may_mix: bool
    """Whether a value's type may depend on the data."""
    may_leave_more: bool
    """Whether a refusal is worth trying again with a branch left to Python."""
    _arms: list[Arms] = field(default_factory=list)

    def best(self, wanted: Iterable[Demand]) -> Result:
        """Each round starts afresh, so that nothing which a branch for Python read or demanded burdens the rest."""
        left: Demands = dict.fromkeys(wanted)
        results: list[Result] = []
        problems: list[Unsupported] = []
        for _ in range(_ROUNDS):
            try:
                result, s = self._typed(left)
                results.append(result)
                more = s.arms.hopeless
            except Unsupported as problem:
                problems.append(problem)
                more = self._to_blame(problem) if self.may_leave_more and not results else {}
            if more.keys() <= left.keys():
                break
            left |= more
            self._arms.clear()
        if not results:
            raise problems[0]
        return results[-1]

    def _to_blame(self, problem: Unsupported) -> dict[Demand, Unsupported]:
        """The arms that were refused, or else the last one whose demand was met."""
        demanding = [arms.demanding for arms in self._arms if arms.demanding][-1:]
        return self._arms[-1].hopeless or {arm: replace(problem, fatal=False, rest=lines) for arm, lines in demanding}

    def _typed(self, left: Demands) -> tuple[Result, Builder]:
        """Peeling, unrolling and deciding branches give faster code than tags do, so tags come second."""
        demands, mixing = dict(left), left | {MIX: None}
        try:
            plain = self._settled(demands)
        except Unsupported:
            if not self.may_mix or COULD_MIX not in demands:
                raise
            return self._settled(mixing)
        if self.may_mix and COULD_MIX in demands and plain[1].side_exits:
            with suppress(Unsupported):
                mixed = self._settled(mixing)
                before, after = ({(e.path, e.line) for e in s.side_exits.values()} for _, s in (plain, mixed))
                return mixed if before - after else plain
        return plain

    def _settled(self, demands: Demands) -> tuple[Result, Builder]:
        for _ in range(_RESTART_LIMIT):
            s = self.new_builder(demands)
            self._arms.append(s.arms)
            try:
                return self.attempt(s), s
            except Restart:
                continue
            except Fallback as error:
                s.refuse(str(error))
            except Diverged:
                raise next(reversed(s.side_exits.values()), Unsupported(s.path, s.line, "it never ends")) from None
        s.refuse("its types do not settle")
