"""Whether every load of a nest can be made before every store, and the stores in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from speedwell.compiler.arrays.nests import Domain, Prover, Range, counters, mentions
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import linear
from speedwell.compiler.ir.nodes import Expr, Load, Var
from speedwell.compiler.ir.walk import substitute, variables


@dataclass(frozen=True)
class Access:
    element: Load
    domain: Domain
    stored: Expr | None = None
    """None for a load."""

    @property
    def trip(self) -> list[Var]:
        """The counters of the loops around it, less the innermost ones in which a store keeps to one element."""
        found = counters(self.domain)
        while self.stored is not None and len(found) > 1 and not mentions(self.element.index, found[-1:]):
            found.pop()
        return found


def are_independent(accesses: Sequence[Access], prover: Prover) -> bool:
    """The accesses to one array, in the order of the text."""
    stores = [access for access in accesses if access.stored is not None]
    is_read = len(stores) < len(accesses)
    values = {store.stored for store in stores}
    if not is_read and len(values) == 1 and not any(variables(value) for value in values if value is not None):
        return True  # all write one constant
    for position, access in enumerate(accesses):
        is_early = access.stored is None and position < accesses.index(stores[0])
        for store in stores:
            same = access.element == store.element
            if same and access.stored is None:
                continue  # it gets what this trip has stored, if anything
            may_meet = same or is_early or (not is_read and len(values) == 1)
            if not _apart(access, store, prover, but_in_one_trip=may_meet):
                return False
    return True


def _apart(first: Access, second: Access, prover: Prover, but_in_one_trip: bool) -> bool:
    """Supposes that the two reach one element, and shows that they are then in one trip, or that it cannot be."""
    pairs = list(zip(first.element.index, second.element.index, strict=True))
    lanes = {*counters(first.domain), *counters(second.domain)}
    for one, other in pairs:
        if not mentions((one, other), lanes) and prover.holds(make.apply("not_equal", one, other)):
            return True
        left, right = linear(one), linear(other)
        if (left.constant - right.constant) % (gcd(*left.terms.values(), *right.terms.values()) or 1):
            return True  # as even and odd
    twins: dict[Var, Expr] = {var: Var(f"other_{var.name}", of=var.type) for var in counters(second.domain)}
    meeting: Domain = (
        *first.domain,
        *(_with(step, twins) for step in second.domain),
        *(make.equal(one, substitute(other, twins)) for one, other in pairs),
    )
    shared = [var for var in first.trip if var in second.trip]
    if but_in_one_trip and all(prover.holds(make.equal(var, twins[var]), meeting) for var in shared):
        return True
    return any(
        prover.holds(make.below(var, twins[var]), meeting) and prover.holds(make.below(twins[var], var), meeting)
        for var in shared
    )


def _with(step: Range | Expr, twins: dict[Var, Expr]) -> Range | Expr:
    if not isinstance(step, Range):
        return substitute(step, twins)
    twin = twins[step.var]
    assert isinstance(twin, Var)
    return Range(twin, step.start, step.stop)
