"""Watches calls of SciPy's solvers: with what each is made, and with what it calls the program's functions."""

import ast
import builtins
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from speedwell.compiler.solver_calls import Questions, Solver, code_of, solver_of
from speedwell.observe.capture import Arrivals
from speedwell.observe.checkpoint import Checkpoint, Store, Uncapturable, is_borrowed
from speedwell.observe.regions import Block
from speedwell.runtime.guards.failures import Fallback, pass_on_interruption
from speedwell.runtime.kernels.solvers import standing_in, with_functions

ARGUMENTS, OPTIONS, QUESTIONS = "the solver's arguments", "the solver's options", "the solver's questions"
"""Beside the variable that leads to the solver, a checkpoint has these: a tuple, a dict, and pairs of a place and its
`Questions`."""
_WATCH = "__speedwell_solver__"
_MOST_GROUPS = 4
_KEPT_ARRIVALS = (1, 30)
_MOST_FAILURES = 3
_MOST_NOTED_BYTES = 2**22


@dataclass
class SolverSite:
    """A call in the user's code, whose callee is a dotted name and may be a solver."""

    block: Block
    index: int
    call: ast.Call
    cover: dict[int, int]
    """The samples that pass through it."""
    solver: Solver | None = None
    count: int = 0
    groups: dict[object, Arrivals] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    """Each completes "it was not captured, because ..."."""

    @property
    def failure(self) -> str:
        return self.failures[0] if self.failures else "the solver raised an error each time"

    @property
    def captured(self) -> list[Arrivals]:
        """Heaviest first."""
        return sorted((group for group in self.groups.values() if group.checkpoints), key=lambda group: -group.count)


@dataclass
class _Listener:
    """Stands in for one function in one call of a solver, and notes ever fewer of its calls."""

    function: Any
    passed_on: set[int]
    heard: int = 0
    due: int = 0
    size: int = 0
    noted: dict[object, Questions] = field(default_factory=dict)

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        self.heard += 1
        if self.heard > self.due and (self.size < _MOST_NOTED_BYTES or self.heard < 6):
            self.due = self.heard + self.heard // 3
            own = max((at + 1 for at, each in enumerate(given) if not at or id(each) not in self.passed_on), default=0)
            point = copied(given[:own])
            self.size += sum(each.nbytes for each in point if type(each) is np.ndarray)
            kind = tuple(
                (each.shape, each.dtype, each.strides) if type(each) is np.ndarray else type(each) for each in point
            )
            known = self.noted.get(kind) or Questions(self.function, (), given[own:], bool(named))
            self.noted[kind] = known._replace(points=(*known.points, point))
        return self.function(*given, **named)

    @property
    def questions(self) -> Questions:
        return max(self.noted.values(), key=lambda each: len(each.points), default=Questions(self.function, ()))


class SolverWatch:
    def __init__(self, sites: Sequence[SolverSite], store: Store) -> None:
        self.sites, self._store = sites, store
        self._process: int | None = os.getpid()
        vars(builtins)[_WATCH] = self._arrive

    def insert(self, path: str, tree: ast.Module) -> ast.Module:
        """Passes the callee of each site in a fresh tree of the file through `_arrive`."""
        numbers = {_span(site.call): n for n, site in enumerate(self.sites) if site.block.scope.path == path}
        for node in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
            if (number := numbers.pop(_span(node), None)) is not None:
                probe = ast.Call(ast.Name(_WATCH, ast.Load()), [ast.Constant(number), node.func], [])
                node.func = ast.fix_missing_locations(ast.copy_location(probe, node.func))
        return tree

    def close(self) -> None:
        self._process = None

    def _arrive(self, number: int, callee: Any) -> Any:
        if not self._process or not (solver := solver_of(callee)) or os.getpid() != self._process:
            return callee
        site = self.sites[number]
        site.solver = site.solver or solver
        return partial(self._solve, site, callee) if site.solver is solver else callee

    def _solve(self, site: SolverSite, callee: Any, /, *arguments: Any, **options: Any) -> Any:
        site.count += 1
        group = None
        with _failure_noted(site):
            group = _group_for(site, callee, arguments, options)
        if not group or len(site.failures) >= _MOST_FAILURES or not _is_due(group):
            return callee(*arguments, **options)
        listeners: dict[str, _Listener] = {}
        passed_on = _objects_in([*arguments, *options.values()])

        def listening(place: str, function: Any) -> Any:
            listeners[place] = _Listener(function, passed_on)
            return standing_in(listeners[place], function)

        listened, named = with_functions(callee, arguments, options, listening)
        result = callee(*listened, **named)
        questions = tuple((place, listener.questions) for place, listener in listeners.items())
        with _failure_noted(site):
            self._keep(site, group, {ARGUMENTS: arguments, OPTIONS: options, QUESTIONS: questions}, sys._getframe(1))
        return result

    def _keep(self, site: SolverSite, group: Arrivals, values: dict[str, Any], frame: FrameType) -> None:
        """The state after the call will do as well as that before it."""
        if threading.current_thread() is not threading.main_thread():
            raise Uncapturable("it runs outside the main thread")
        root = ast.unparse(site.call.func).partition(".")[0]
        values |= {root: frame.f_locals[root]} if root in site.block.scope.local_names else {}
        checkpoint = Checkpoint(values, frame.f_globals, [] if root in values else [root], self._store)
        if any(is_borrowed(buffer.live) for buffer in checkpoint.buffers):
            raise Uncapturable("it reads another solver's workspace")
        group.checkpoints.append(checkpoint)


@contextlib.contextmanager
def _failure_noted(site: SolverSite) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # an odd object of the user's must not stop the program
        pass_on_interruption(error)
        is_foreseen = isinstance(error, Fallback | Uncapturable)
        site.failures[_MOST_FAILURES:] = [str(error) if is_foreseen else f"saving its inputs failed with {error!r}"]


def _group_for(site: SolverSite, callee: Any, arguments: Any, options: Mapping[str, Any]) -> Arrivals | None:
    """Counts the call among those with the same functions, method and kinds of `args`, and of about its size."""
    functions: list[object] = []
    with_functions(callee, arguments, options, lambda place, each: functions.append((place, code_of(each))))
    given = [*arguments, *options.values()]
    words = [each for each in given if type(each) is str]
    kinds = [type(item) for each in given if type(each) is tuple for item in each[:8]]
    size = sum(each.size for each in given if type(each) is np.ndarray)
    key = (*functions, *words, *kinds), size.bit_length() // 2
    if key not in site.groups and len(site.groups) >= _MOST_GROUPS:
        return None
    group = site.groups.setdefault(key, Arrivals(key[0], size))
    group.count += 1
    return group


def _is_due(group: Arrivals) -> bool:
    return sum(group.count >= number for number in _KEPT_ARRIVALS) > len(group.checkpoints)


def copied(point: Sequence[Any]) -> tuple[Any, ...]:
    """A column of a table stays a view with gaps."""

    def copy(array: np.ndarray) -> np.ndarray:
        return np.repeat(array, 2)[::2] if array.ndim == 1 and not array.flags.c_contiguous else array.copy("K")

    return tuple(copy(each) if type(each) is np.ndarray else each for each in point)


def _span(node: ast.expr) -> tuple[int | None, ...]:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _objects_in(values: Sequence[Any], depth: int = 3) -> set[int]:
    """The objects that a solver may pass on as they are. `args` may be one, a sequence, or in a constraint's dict."""
    found = set(map(id, values))
    for value in values if depth else ():
        if type(value) in (tuple, list, dict) and len(value) < 200:
            found |= _objects_in(list(value.values() if type(value) is dict else value), depth - 1)
    return found
