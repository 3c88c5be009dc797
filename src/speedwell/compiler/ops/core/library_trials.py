"""Finds out what a library call gives, by making it: on the captured run's first operands, and on made-up ones.

Nothing found here is relied on. A kernel checks each result's type, and each extent that was inferred.
"""

import copy
import pickle
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from speedwell.compiler.analysis.sizes import estimate
from speedwell.compiler.ir.formulas import Formula
from speedwell.compiler.ir.interpreter import read_only, result_of
from speedwell.compiler.ir.nodes import Const, Expr, Var
from speedwell.compiler.ir.types import INT
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.first_values import first_values
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.stage.values import NdArray, Number, Staging, Value
from speedwell.runtime.kernels.python_calls import hold_object, things_held_by

_TINY, _SHORT, _LARGE = 4, 64, 500_000


@dataclass(frozen=True)
class LibraryObject(Value):
    """A spline, a tree, a sparse matrix or the like, which a kernel only hands to calls."""

    handle: Var
    sample: Any = field(compare=False)
    """Only for trials."""
    borrows: bool = field(default=False, compare=False)
    """It was made in the region, and holds one of the kernel's read-only views."""

    def describe(self) -> str:
        return f"a `{type(self.sample).__name__}`"

    def handed_back(self, results: Staging, label: str) -> str | None:
        if self.borrows:
            results.s.refuse(f"`{label}` holds {self.describe()} afterwards, which shares an array with the kernel")
        return f"{results.leaf(self.handle)}.thing"


Argument = NdArray | Number | LibraryObject


@dataclass(frozen=True)
class Trial:
    operands: list[Any]
    result: Any
    is_varied: bool = False
    """Every size and number that can vary differs from the first trial's."""


@dataclass
class Trials:
    passed: list[Trial] = field(default_factory=list)
    """The most lifelike first."""
    again: Any = None
    """What a second call gave, on the operands of the last trial."""
    problem: str = ""
    """Why the call cannot be used, as the end of a sentence about it."""


def sizes_in(operands: Sequence[Argument]) -> list[Expr]:
    """What a result's extent may be equal to."""
    shapes = (each.shape for each in operands if isinstance(each, NdArray))
    counts = (each.expr for each in operands if isinstance(each, Number) and each.expr.type == INT)
    return [*(extent for shape in shapes for extent in shape), *counts]


def sizes_of(trial: Trial) -> list[int]:
    """Their values in a trial."""
    shapes = (each.shape for each in trial.operands if type(each) is np.ndarray)
    counts = (int(each) for each in trial.operands if type(each) is np.int64)
    return [*(extent for shape in shapes for extent in shape), *counts]


def trials_of(s: Builder, formula: Formula, operands: Sequence[Argument], args: Sequence[Expr]) -> Trials:
    """Each is made once, however often staging comes here."""
    fixed = tuple(size if isinstance(size, Const) else None for size in map(s.ranges.normal, sizes_in(operands)))
    classes = tuple(type(each.sample) for each in operands if isinstance(each, LibraryObject))
    call: Any = s.site, formula, tuple(arg.type for arg in args), fixed, classes
    key = "trials", call
    if key not in s.demands:
        s.demands[key] = _tried(s, formula, operands, first_values(s, args))
    found: Trials = s.demands[key]
    return found


def _tried(s: Builder, formula: Formula, operands: Sequence[Argument], real: list[Any]) -> Trials:
    trials, maker, generator = Trials(), _StandIns(s, operands, real), np.random.get_state()
    failures: list[Exception] = []

    def passes(values: list[Any], is_varied: bool = False, errors: Any = "ignore") -> bool:
        before = _contents(values)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all=errors, under="ignore"):
                trials.passed.append(Trial(values, result_of(formula, values, runtime_namespace()), is_varied))
        except Exception as error:  # Any library may raise anything on such operands.
            failures.append(error)
            return False
        trials.problem = trials.problem if _contents(values) == before else "changes an argument"
        return True

    if not maker.is_large and all(each is not None for each in real):
        passes([maker.objects.get(at, read_only(copy.copy(each))) for at, each in enumerate(real)])
    for first_size in (5, 40, 0):
        if passes(maker.made(first_size)):
            passes(maker.made(first_size + 6, shift=1), is_varied=True)
            # Ties and zeros show which extents depend on the data.
            for level in (1, 0) if first_size or not maker.is_large else ():
                passes(maker.made(first_size, level=level), errors="raise")
            break
    if not trials.passed:
        return Trials(problem=f"fails when it is tried: {str(failures[0]).partition(chr(10))[0][:100]}")
    trials.again = trials.passed.pop().result if passes(trials.passed[0].operands) else None
    if _contents(generator) != _contents(np.random.get_state()):
        np.random.set_state(generator)
        trials.problem = "draws random numbers"
    elif _contents(trials.again) != _contents(trials.passed[0].result):
        trials.problem = "does not give the same result twice"
    return trials


def keeps_a_list(formula: Formula, trials: Trials, for_lists: set[int]) -> bool:
    """Whether the object that a call makes holds on to a list, as a frozen distribution does with its parameters."""
    values = [each.tolist() if at in for_lists else each for at, each in enumerate(trials.passed[0].operands)]
    with suppress(Exception), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return list in map(type, things_held_by(result_of(formula, values, runtime_namespace()), depth=2))
    return True


def _contents(value: Any) -> Any:
    """Of the numbers and arrays in it."""
    if isinstance(value, tuple | list):
        return list(map(_contents, value))
    is_numeric = isinstance(value, int | float | complex | np.generic) or type(value) is np.ndarray
    return pickle.dumps(np.array(value, order="C")) if is_numeric else None


class _StandIns:
    """Operands that most functions accept: positive, rising along a vector, and positive definite if square."""

    def __init__(self, s: Builder, operands: Sequence[Argument], real: list[Any]) -> None:
        self.operands, self.real = operands, real
        self.objects = {
            at: hold_object(_copied(e.sample)) for at, e in enumerate(operands) if isinstance(e, LibraryObject)
        }
        self.shapes: dict[int, list[tuple[int, bool]]] = {}
        """For each axis of each array, its likely extent and whether to keep that."""
        for at, operand in enumerate(operands):
            if isinstance(operand, NdArray):
                extents = list(map(s.ranges.normal, operand.shape))
                known = real[at].shape if real[at] is not None else [estimate(e, s.ranges) for e in extents]
                kept = (n <= _SHORT and isinstance(e, Const) for n, e in zip(known, extents, strict=True))
                self.shapes[at] = list(zip(known, kept, strict=True))
        self.is_large = sum(map(prod, self._shapes(0, 0).values())) > _LARGE

    def _shapes(self, first_size: int, shift: int) -> dict[int, list[int]]:
        """Small extents, which compare with each other as the likely ones do. From 0, the likely ones themselves."""
        axes = [axis for shape in self.shapes.values() for axis in shape]
        kept = {size for size, is_fixed in axes if not first_size or (size and (is_fixed or size <= _TINY))}
        kept &= {size for size, is_fixed in axes if is_fixed} if shift else kept
        free = (size for size in range(first_size, 10**6, 2) if size not in kept)
        small = {size: size if size in kept else next(free) for size in sorted({size for size, _ in axes})}
        return {at: [size if fixed else small[size] for size, fixed in shape] for at, shape in self.shapes.items()}

    def made(self, first_size: int, shift: int = 0, level: int | None = None) -> list[Any]:
        """`shift` varies the numbers too, and `level` is every element's value."""
        return list(self._each(self._shapes(first_size, shift), np.random.default_rng(first_size), shift, level))

    def _each(self, shapes: dict[int, list[int]], generator: Any, shift: int, level: int | None) -> Iterator[Any]:
        for at, operand in enumerate(self.operands):
            if isinstance(operand, LibraryObject):
                yield self.objects[at]
            elif isinstance(operand, Number):
                of = operand.expr.scalar
                value = self.real[at] if self.real[at] is not None else 0.5 if of.is_inexact else 1
                yield of.dtype.type(value * 0.7**shift if of.is_inexact else value + shift * of.is_integer)
            else:
                shape, of = shapes[at], operand.scalar
                values = generator.random(shape) if level is None else np.full(shape, level)
                if level is None and not of.is_inexact:
                    values = values.round()
                elif level is None and len(shape) == 1:
                    values.sort()
                if level is None and of.is_inexact and shape[-2:] == shape[-1:] * 2:
                    values = values + values.swapaxes(-1, -2) + np.eye(shape[-1]) * 2 * shape[-1]
                stored = np.array(values.transpose(operand.order), of.name, order="C")
                yield read_only(stored.transpose(np.argsort(operand.order)))


def _copied(thing: Any) -> Any:
    """An object that cannot be copied, such as a factorisation, is C's, with no method that changes it."""
    with suppress(TypeError):
        return copy.deepcopy(thing)
    return thing
