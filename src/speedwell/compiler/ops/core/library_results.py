"""Turns what a library call gave in its trials into a value, and into the check that later calls give the like."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import ITEM, Builtin, Formula, Library, Support, X
from speedwell.compiler.ir.nodes import Call, Const, Dim, Expr, Var
from speedwell.compiler.ir.types import SCALAR_NAMES, Array, Opaque, Scalar, Type
from speedwell.compiler.ops.core.library_trials import Argument, LibraryObject, Trial, Trials, sizes_in, sizes_of
from speedwell.compiler.ops.core.prelude import Bundle
from speedwell.compiler.pure_packages import is_pure_class
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import NEW_LIST
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import Dictionary, Kind, NdArray, Tuple, Value, kind_of, number, one, whole
from speedwell.runtime.kernels.python_calls import Held, arrays_held_by

HANDLE = Opaque("a library's object")
_MOST_PARTS = 16


def class_of(kind: Kind) -> Builtin | Library:
    return Builtin(type(kind.convert(0)).__name__) if kind.weak else Library("numpy", kind.scalar.name)


@dataclass(frozen=True)
class _Expected:
    check: Support
    details: tuple[object, ...]
    """What the check gets after the result."""
    type: Type
    value: Callable[[Var], Value]


def received(
    s: Builder, name: str, formula: Formula, operands: Sequence[Argument], args: tuple[Expr, ...], trials: Trials
) -> Value:
    expected = _Reader(s, name, operands, trials).expected(trials.passed, is_whole=True)
    return expected.value(s.bind(Call(expected.check(formula, *expected.details), args, "library", of=expected.type)))


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        yield from (array for item in value for array in _arrays_in(item))
    elif isinstance(value, Held):
        yield from arrays_held_by(value.thing)
    elif isinstance(value, np.ndarray):
        yield value


@dataclass
class _Reader:
    s: Builder
    name: str
    operands: Sequence[Argument]
    trials: Trials

    def expected(self, parts: list[Trial], is_whole: bool = False) -> _Expected:
        """For one part of the result, as each trial gave it."""
        sample = parts[0].result
        parts = [part for part in parts if type(part.result) is type(sample)]
        if kind := kind_of(sample):
            return _Expected(Support("expect_number"), (class_of(kind),), kind.scalar, lambda var: number(var, kind))
        if type(sample) is np.ndarray and sample.dtype.name in SCALAR_NAMES and sample.dtype.isnative:
            if sample.ndim:
                return self._array([part for part in parts if part.result.ndim == sample.ndim])
            boxed = Kind(Scalar(sample.dtype.name), zero_dimensional=True)
            return _Expected(Support("expect_rank_zero"), (class_of(boxed),), boxed.scalar, lambda v: number(v, boxed))
        if type(sample) is list and len(kinds := {kind_of(item) for part in parts for item in part.result}) == 1:
            if (item := kinds.pop()) and item.weak:
                of = Array(item.scalar, 1)
                return _Expected(Support("expect_list"), (class_of(item),), of, self._listed)
        if (isinstance(sample, tuple) or type(sample) is list) and 0 < len(sample) <= _MOST_PARTS:
            return self._parts([part for part in parts if len(part.result) == len(sample)])
        if is_whole and is_pure_class(type(sample)):
            borrows = any(self._shares(part, arrays_held_by(part.result)) for part in parts)
            details = (type(sample).__name__,)
            return _Expected(Support("expect_object"), details, HANDLE, lambda v: LibraryObject(v, sample, borrows))
        what = f"an array of {sample.dtype}" if type(sample) is np.ndarray else one(type(sample).__name__)
        self.s.refuse(f"`{self.name}` gives {'nothing' if sample is None else what}, which a kernel cannot hold")

    def _listed(self, items: Var) -> Value:
        return apply(self.s, ".tolist()", whole(items))

    def _parts(self, parts: list[Trial]) -> _Expected:
        s, sample = self.s, parts[0].result
        fields, attributes = getattr(sample, "_fields", ()), getattr(sample, "__dict__", {})
        public = (name for name in attributes if name[0] != "_" and name not in fields)
        extra = tuple(name for name in public if kind_of(attributes[name]) or type(attributes[name]) is np.ndarray)
        items = [
            *(self.expected([replace(p, result=p.result[at]) for p in parts]) for at in range(len(sample))),
            *(self.expected([replace(p, result=getattr(p.result, name)) for p in parts]) for name in extra),
        ]

        def value(var: Var) -> Value:
            picks = (Call(ITEM(X, at), (var,), fails=False, of=item.type) for at, item in enumerate(items))
            values = tuple(item.value(s.bind(pick)) for item, pick in zip(items, picks, strict=True))
            if type(sample) in (tuple, list):
                return apply(s, NEW_LIST, Tuple(values)) if type(sample) is list else Tuple(values)
            names = (*fields, *extra)
            return Bundle(Tuple(values[: len(sample)]), Dictionary(names, values[len(values) - len(names) :]))

        details = type(sample).__name__, extra, *((item.check, *item.details) for item in items)
        return _Expected(Support("expect_items"), details, Opaque("tuple", tuple(item.type for item in items)), value)

    def _shares(self, trial: Trial, arrays: list[Any]) -> bool:
        return any(np.may_share_memory(array, other) for array in arrays for other in _arrays_in(trial.operands))

    def _is_view(self, part: Trial) -> bool:
        """Of an operand, of another part of the result, or of something that the library keeps."""
        array = part.result
        results = _arrays_in([self.trials.again, *(trial.result for trial in self.trials.passed)])
        is_met_twice = sum(np.shares_memory(array, other) for other in results) > 1
        return not array.flags.writeable or is_met_twice or self._shares(part, [array])

    def _array(self, parts: list[Trial]) -> _Expected:
        s, samples = self.s, [part.result for part in parts]
        telling = next((each for each in samples if min(each.shape) > 1), samples[0])
        of, axes = Array(Scalar(samples[0].dtype.name), telling.ndim), tuple(range(telling.ndim))
        order = axes if telling.flags.c_contiguous else tuple(sorted(axes, key=lambda at: -abs(telling.strides[at])))
        is_view = any(map(self._is_view, parts))
        if is_view and 0 in telling.strides and min(telling.shape) > 1:
            s.refuse(f"`{self.name}` gives a broadcast view")

        def value(base: Var) -> Value:
            if is_view:
                arrays = [each.base for each in self.operands if isinstance(each, NdArray)]
                handles = [each.handle for each in self.operands if isinstance(each, LibraryObject)]
                s.copies.views.extend((base, source) for source in (base, *arrays, *handles))
            return whole(base, tuple(self._extent(Dim(base, at), parts, axis) for at, axis in enumerate(order)), order)

        details = Library("numpy", of.element.name), of.rank, *([order] if order != axes else [])
        return _Expected(Support("expect_view" if is_view else "expect_array"), details, of, value)

    def _extent(self, actual: Expr, parts: list[Trial], axis: int) -> Expr:
        """One of the operands' sizes, or a constant, if all trials agree on it."""
        found = [part.result.shape[axis] for part in parts]
        if len(parts) < max(len(self.trials.passed), 2) or not found[0]:
            return actual
        columns = zip(sizes_in(self.operands), *map(sizes_of, parts), strict=True)
        guesses = [self.s.ranges.normal(size) for size, *values in columns if values == found]
        if not guesses and len(set(found)) == 1 and any(part.is_varied for part in parts):
            guesses = [make.const(found[0])]
        if not guesses:
            return actual
        guess = min(guesses, key=lambda size: isinstance(size, Const))
        self.s.check(make.equal(actual, guess), "a library's result has another shape")
        return guess
