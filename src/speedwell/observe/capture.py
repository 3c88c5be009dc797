"""Probes before chosen statements, which count arrivals and keep a few of them as checkpoints."""

import ast
import builtins
import gc
import math
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, cast

from speedwell.candidate import AHEAD
from speedwell.observe.checkpoint import Checkpoint, Store, Uncapturable
from speedwell.observe.glimpses import Glimpse, glimpse_of
from speedwell.observe.program import user_path
from speedwell.observe.regions import Block
from speedwell.observe.trip_regions import Loop, names_in_trips
from speedwell.runtime.guards.trips import first_trips, trips_in, trips_over

Place = tuple[Block, int]

_DUE = "__speedwell_due__"
_ARRIVE = "__speedwell_arrive__"
_WATCH = "__speedwell_watch__"
_TRIPS = "__speedwell_trips_{}__"
_MOST_WATCHED = 400
_MOST_AHEAD = 1 << 22
MOST_SIGNATURES = 3
MOST_SIZES = 5
MOST_GLIMPSES = 120
SAVING_SECONDS, QUICK_SECONDS = 4.0, 0.05
"""Once checkpoints have taken the first in all, a place gets no more if its last one took over the second."""


@dataclass
class Arrivals:
    """Those at one statement that are alike in types and roughly in size."""

    signature: tuple[object, ...]
    size: int
    count: int = 0
    looked_at: int = 0
    checkpoints: list[Checkpoint] = field(default_factory=list)
    """The first, and a later one: the first often has nothing but zeros in it."""


@dataclass
class Point:
    """The place just before one statement."""

    block: Block
    index: int
    count: int = 0
    gap: int = 1
    groups: dict[tuple[object, int], Arrivals] = field(default_factory=dict)
    failure: str = ""
    glimpses: list[Glimpse] = field(default_factory=list)
    """Of the first arrivals."""
    late_glimpses: list[Glimpse] = field(default_factory=list)
    """Of a few from all through the rest of the run."""
    of_trips: bool = False
    """The statement is a loop, and the place is instead the top of its body."""
    starts: int = 0
    """How often that loop's iterable was evaluated."""
    saving_seconds: float = 0.0

    def __post_init__(self) -> None:
        node: Any = self.block.body[self.index]
        self.node = node
        self.names = sorted(names_in_trips(self.block, node) if self.of_trips else self.block.names_at(self.index))


class Probes:
    def __init__(self, places: Sequence[Place], memory_limit: float, loops: Sequence[Place] = ()) -> None:
        self.points = {block.body[index]: Point(block, index) for block, index in places}
        self.trips = {block.body[index]: Point(block, index, of_trips=True) for block, index in loops}
        self._numbered = [*self.points.values(), *self.trips.values()]
        self._due = [0] * len(self._numbered)
        self.store = Store(memory_limit)
        self._saving_seconds = 0.0
        self._lock = threading.Lock()
        self._process = os.getpid()
        vars(builtins).update({_DUE: self._due, _ARRIVE: self._arrive, _WATCH: self._watch})

    def insert(self, path: str, tree: ast.Module) -> ast.Module:
        """Add the probes to a fresh tree of the file. Every line keeps its number."""
        numbers, loops = (
            {
                (point.node.lineno, point.node.col_offset): number
                for number, point in enumerate(self._numbered)
                if point.block.scope.path == path and point.of_trips == of_trips
            }
            for of_trips in (False, True)
        )
        for parent in list(ast.walk(tree)):
            for _, body in ast.iter_fields(parent):
                if isinstance(body, list) and body and isinstance(body[0], ast.stmt):
                    body[:] = [new for old in body for new in (*_probe(numbers, old), old)]
            if isinstance(parent, Loop) and (probe := _probe(loops, parent)):
                parent.body[:0] = probe
                if isinstance(parent, ast.For):
                    parent.iter = _watched(loops[parent.lineno, parent.col_offset], parent.iter)
        return tree

    def _watch(self, number: int, iterable: Any) -> Any:
        """A loop that starts very often is watched only at first, since that takes time."""
        point = self._numbered[number]
        point.starts += 1
        return trips_over(iterable) if point.starts <= _MOST_WATCHED else iterable

    def close(self) -> None:
        """Stop capturing, so that replays run at their own speed and leave the captures alone."""
        self._due[:] = [sys.maxsize] * len(self._due)

    def _arrive(self, number: int) -> None:
        if os.getpid() != self._process:
            return self.close()
        point = self._numbered[number]
        weight = point.gap
        point.count += weight
        # Ever rarer looks, at gaps that are odd so as not to keep step with a cycle of sizes.
        point.gap = 1 if point.count < 200 else (point.count // 40) | 1
        self._due[number] = point.gap - 1
        if self._lock.acquire(blocking=False):
            frame = sys._getframe(1)
            try:
                variables = frame.f_locals
                ahead = _ahead(point, variables.get(_TRIPS.format(number))) if point.of_trips else {}
                self._look(point, weight, {**variables, **ahead} if ahead else variables, frame.f_globals)
            except Uncapturable as reason:
                point.failure = str(reason)
            except Exception as error:  # an odd object of the user's must not stop the program
                point.failure = f"saving its inputs failed with {error!r}"
            finally:
                self._lock.release()

    def _look(self, point: Point, weight: int, variables: Mapping[str, Any], namespace: dict[str, Any]) -> None:
        local_names = point.block.scope.local_names
        values = {name: variables[name] for name in point.names if name in local_names and name in variables}
        global_names = [name for name in point.names if name not in local_names]
        shown = [*values.values(), *(namespace.get(name) for name in global_names)]
        if (is_early := len(point.glimpses) < MOST_GLIMPSES) or point.count >= 1.2 ** len(
            point.late_glimpses
        ) * MOST_GLIMPSES:
            glimpse = glimpse_of(dict(zip([*values, *global_names], shown, strict=True)))
            (point.glimpses if is_early else point.late_glimpses).append(glimpse)
        signature = tuple(map(_signature, shown))
        size = sum(map(_size, shown))
        values |= {AHEAD: variables[AHEAD]} if point.of_trips else {}
        group = _group_for(point, signature, size)
        if group is None:
            return
        group.count += weight
        group.looked_at += 1
        is_costly = self._saving_seconds > SAVING_SECONDS and point.saving_seconds > QUICK_SECONDS
        if group.looked_at in ((1, 2, 30, 290) if point.of_trips else (1, 2, 30)) and not is_costly:
            # How far a batch gets depends on where it starts, so a loop keeps one more.
            del group.checkpoints[1 + point.of_trips :]
            if group.looked_at == 1 or (group.checkpoints and self.store.used < self.store.limit / 3):
                start = time.thread_time()
                try:
                    group.checkpoints.append(Checkpoint(values, namespace, global_names, self.store, mutes=True))
                finally:
                    point.saving_seconds = time.thread_time() - start
                    self._saving_seconds += point.saving_seconds


def remove_probes(texts: Mapping[str, str]) -> None:
    """Gives the functions of these files their own code. A probe that is never due still slows a tiny one down."""
    plain: dict[str, dict[tuple[str, int], list[CodeType]]] = {}
    for function in [each for each in gc.get_objects() if type(each) is FunctionType]:
        code = function.__code__
        if _DUE not in code.co_names or (text := texts.get(user_path(code.co_filename) or "")) is None:
            continue
        if code.co_filename not in plain:
            plain[code.co_filename] = _functions_in(compile(text, code.co_filename, "exec", dont_inherit=True))
        match plain[code.co_filename].get((code.co_qualname, code.co_firstlineno)):
            case [own] if own.co_freevars == code.co_freevars:
                function.__code__ = own


def _functions_in(module: CodeType) -> dict[tuple[str, int], list[CodeType]]:
    found, codes = defaultdict(list), [module]
    for code in codes:
        found[code.co_qualname, code.co_firstlineno].append(code)
        codes += [each for each in code.co_consts if type(each) is CodeType]
    return found


def _ahead(point: Point, trips: Any) -> dict[str, Any]:
    if isinstance(point.node, ast.While):
        return {AHEAD: range(_MOST_AHEAD)}
    if not isinstance(trips, trips_over) or not trips.look:
        raise Uncapturable("its items come one at a time")
    ahead = trips.ahead()
    return {AHEAD: first_trips(ahead, min(trips_in(ahead), _MOST_AHEAD))}


def _watched(number: int, iterable: ast.expr) -> ast.expr:
    watched: Any = ast.parse(f"({_TRIPS.format(number)} := {_WATCH}({number}))", mode="eval").body
    for part in ast.walk(watched):
        ast.copy_location(part, iterable)
    watched.value.args.append(iterable)
    return cast(ast.expr, watched)


def _group_for(point: Point, signature: tuple[object, ...], size: int) -> Arrivals | None:
    key = signature, size.bit_length() // 2
    if key not in point.groups:
        alike = sorted((key for key in point.groups if key[0] == signature), key=lambda key: key[1])
        if not alike and len({key[0] for key in point.groups}) >= MOST_SIGNATURES:
            return None
        if len(alike) >= MOST_SIZES:
            if key[1] < alike[-1][1]:
                return point.groups[min(alike, key=lambda other: abs(other[1] - key[1]))]
            point.groups[alike[0]].count += point.groups.pop(alike[1]).count
        point.groups[key] = Arrivals(signature, size)
    return point.groups[key]


def _shape(value: object) -> tuple[int, ...] | None:
    is_array = type(value).__module__.partition(".")[0] in ("numpy", "torch", "pandas") and not isinstance(value, type)
    return getattr(value, "shape", None) if is_array else None


def _signature(value: object) -> object:
    if (shape := _shape(value)) is None:
        return type(value)
    return type(value), getattr(value, "dtype", None), len(shape), getattr(value, "requires_grad", False)


def _size(value: object) -> int:
    if isinstance(value, list | tuple | dict):
        return len(value)
    return math.prod(shape) if (shape := _shape(value)) else 0


def _probe(numbers: Mapping[tuple[int, int], int], node: ast.stmt) -> list[ast.stmt]:
    if (number := numbers.get((node.lineno, node.col_offset))) is None:
        return []
    probe = ast.parse(f"{_DUE}[{number}] -= 1\nif {_DUE}[{number}] < 0: {_ARRIVE}({number})")
    for part in ast.walk(probe):
        ast.copy_location(part, node)
    return probe.body
