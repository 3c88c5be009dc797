"""What staging does for a region that is a batch of a loop's trips."""

import operator
from dataclasses import replace

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Expr, Store, Var
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.stage.builder import Builder, Restart
from speedwell.compiler.stage.loops import indexed
from speedwell.compiler.stage.outside import adopt
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import Demand, Indexed, Number, Range, Site, Static, Tuple, Value

_SILENT: Demand = ("keep silent", "on how far the batch has got")
"""Telling keeps the trips from running at once, so a loop that never needs Python does not."""


def trips_ahead(s: Builder, parameter: str) -> Value:
    """What the batch loops over. See `runtime.guards.trips`."""
    ahead = adopt(s, parameter, "trips")
    if isinstance(ahead, Range) and _SILENT in s.demands:
        s.require(make.below(*(ahead.start, ahead.stop)[:: 1 if ahead.step > 0 else -1]), "a batch has no trips")
        return ahead
    walk = _walk(s, ahead)
    s.require(make.below(0, walk.length), "a batch has no trips")
    if _SILENT in s.demands:
        return walk
    in_hand = s.prologue.input("TRIP_MARK", "trip_in_hand", Array(INT, 1), private=True)

    def item(at: Expr) -> Value:
        s.emit(Store(in_hand, (make.ZERO,), at))
        return walk.item(at)

    return replace(walk, item=item)


def _walk(s: Builder, ahead: Value) -> Indexed:
    match ahead:
        case Tuple((Static("items"), sequence, positions)):
            at = indexed(s, positions)
            return Indexed(at.length, lambda trip: apply(s, operator.getitem, sequence, at.item(trip)))
        case Tuple((Static("zip"), *parts)):
            walks = [_walk(s, part) for part in parts]
            return Indexed(walks[0].length, lambda trip: Tuple(tuple(walk.item(trip).kept(s) for walk in walks)))
    return indexed(s, ahead)


def suit_later_batches(s: Builder, loop: Site) -> None:
    """Starts over unless the next batch can enter on what this one leaves, and can tell where Python is needed."""
    if reason := s.demands.get(("unroll", loop)):
        s.refuse(reason)
    wanted: list[Demand] = [] if s.side_exits or s.handlers else [_SILENT]
    for slot, first in s.initial.items():
        if isinstance(first, Number) and isinstance(first.expr, Var) and first.expr.name in s.prologue.small:
            wanted += [("may grow", first.expr.name)] if s.state.get(slot, first) != first else []
    if new := [demand for demand in wanted if demand not in s.demands]:
        s.demands |= dict.fromkeys(new)
        raise Restart
