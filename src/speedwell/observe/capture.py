"""Probes before chosen statements, which count arrivals and keep a few of them as checkpoints."""

import ast
import builtins
import math
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from speedwell.observe.checkpoint import Checkpoint, Store, Uncapturable
from speedwell.observe.glimpses import Glimpse, glimpse_of
from speedwell.observe.regions import Block

_DUE = "__speedwell_due__"
_ARRIVE = "__speedwell_arrive__"
MOST_SIGNATURES = 3
MOST_SIZES = 5
MOST_GLIMPSES = 120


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

    def __post_init__(self) -> None:
        self.names = sorted(self.block.names_at(self.index))


class Probes:
    def __init__(self, places: Sequence[tuple[Block, int]], memory_limit: float) -> None:
        self.points = {block.body[index]: Point(block, index) for block, index in places}
        self._numbered = list(self.points.values())
        self._due = [0] * len(places)
        self.store = Store(memory_limit)
        self._lock = threading.Lock()
        self._process = os.getpid()
        vars(builtins).update({_DUE: self._due, _ARRIVE: self._arrive})

    def insert(self, path: str, tree: ast.Module) -> ast.Module:
        """Add the probes to a fresh tree of the file. Every line keeps its number."""
        numbers = {
            (node.lineno, node.col_offset): number
            for number, (node, point) in enumerate(self.points.items())
            if point.block.scope.path == path
        }
        for parent in list(ast.walk(tree)):
            for _, body in ast.iter_fields(parent):
                if isinstance(body, list) and body and isinstance(body[0], ast.stmt):
                    body[:] = [new for old in body for new in (*_probe(numbers, old), old)]
        return tree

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
                self._look(point, weight, frame.f_locals, frame.f_globals)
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
        group = _group_for(point, signature, size)
        if group is None:
            return
        group.count += weight
        group.looked_at += 1
        if group.looked_at in (1, 2, 30):
            del group.checkpoints[1:]
            if group.looked_at == 1 or (group.checkpoints and self.store.used < self.store.limit / 3):
                group.checkpoints.append(Checkpoint(values, namespace, global_names, self.store))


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
