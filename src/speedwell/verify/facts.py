"""Turns values into a flat table of facts that later changes cannot touch, and compares two such tables."""

import bisect
import collections
import dataclasses
import enum
import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from speedwell.observe.checkpoint import ATOMS, MISSING, Buffer, is_instance, is_open, is_table, slot_names
from speedwell.observe.copies import copy_to_keep, is_large, pieces, same_bytes

Facts = dict[str, str | np.ndarray]
"""Text must match exactly. So must numbers, except floats under a `Tolerance`."""

_RELATIVE_ERROR = {2: 1e-2, 4: 1e-4}
_MOST_ALIAS_PAIRS = 32


@dataclass(frozen=True)
class Tolerance:
    """How far rounding may move a float, relative to the largest magnitude in its array."""

    precision: int = 8
    """The bytes of the narrowest float that went into the results: `.item()` makes a float32 no more exact."""
    slack: float = 1.0
    jitter: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """A further absolute allowance for some facts."""

    def relative(self, dtype: np.dtype[Any]) -> float:
        return self.slack * _RELATIVE_ERROR.get(min(self.precision, np.finfo(dtype).dtype.itemsize), 1e-11)


class Describer:
    """Collects the facts of values. Objects in `known` are given by name, and views of `buffers` by position."""

    def __init__(self, known: Mapping[int, str] | None = None, buffers: Sequence[Buffer] = ()) -> None:
        self.facts: Facts = {}
        self.tensors: dict[str, Any] = {}
        """The new tensors that were met."""
        self._known = known or {}
        self._seen: dict[int, tuple[str, object]] = {}
        self._spans = sorted((*byte_bounds(buffer.live), buffer.label) for buffer in buffers if buffer.live.size)
        self._arrays: list[tuple[str, np.ndarray]] = []

    def add(self, label: str, value: Any) -> None:
        kind = type(value)
        if value is MISSING:
            self.facts[label] = "unbound"
        elif isinstance(value, float | complex | np.inexact):
            self.facts[f"the type of {label}"] = _type_name(kind)
            self.facts[label] = np.array(value)
        elif kind in ATOMS or isinstance(value, np.dtype | enum.Enum):
            text = hex(value) if kind is int and value.bit_length() > 4096 else repr(value)
            self.facts[label] = f"{_type_name(kind)} {text}"
        elif not isinstance(value, tuple) and id(value) in self._known:
            self.facts[label] = f"the object that was {self._known[id(value)]}"
        elif not isinstance(value, tuple) and id(value) in self._seen:
            self.facts[label] = f"the same object as {self._seen[id(value)][0]}"
        else:
            self._seen[id(value)] = label, value
            self.facts[f"the type of {label}"] = _type_name(kind)
            self._add_contents(label, value)

    def add_items(self, label: str, items: Sequence[Any]) -> None:
        self.facts[f"the length of {label}"] = str(len(items))
        kinds = set(map(type, items))
        if len(kinds) == 1 and issubclass(kind := kinds.pop(), float | complex | np.inexact):
            self.facts[f"the type of the items of {label}"] = _type_name(kind)
            self.facts[label] = np.array(items)
        elif len(items) > 16 and {int, bool, str, type(None)}.issuperset(map(type, items)):
            self.facts[label] = repr([hex(item) if type(item) is int else item for item in items])
        else:
            for index, item in enumerate(items):
                self.add(f"{label}[{index}]", item)

    def add_numbers(self, label: str, values: np.ndarray) -> None:
        if values.dtype == object:
            self.add_items(label, values.ravel().tolist())
        elif values.dtype.names:
            for name in values.dtype.names:
                self.add_numbers(f"{label}[{name!r}]", values[name])
        else:
            self.facts[label] = copy_to_keep(np.asarray(values))

    def _add_contents(self, label: str, value: Any) -> None:
        if isinstance(value, np.ma.MaskedArray):
            self.add(label, (np.ma.getmaskarray(value), value.compressed()))
        elif isinstance(value, np.ndarray | np.void):
            self.facts[f"whether {label} is writable"] = str(value.flags.writeable)
            self._add_array(label, np.asarray(value))
        elif is_instance(value, "torch", "Tensor"):
            self.tensors[label] = value
            self.facts[f"the kind of {label}"] = f"{value.dtype} on {value.device}, requires_grad={value.requires_grad}"
            self._add_array(label, numbers_of(value))
        elif is_table(value):
            self._add_table(label, value)
        elif isinstance(value, dict):
            self._add_dict(label, value)
        elif isinstance(value, list | tuple | collections.deque):
            self.add_items(label, list(value))
        elif isinstance(value, set | frozenset):
            self.add_items(label, sorted(value, key=repr))
        elif isinstance(value, FunctionType | type):
            self.facts[label] = value.__qualname__
        elif hasattr(value, "__dict__") or slot_names(type(value)):
            if is_open(type(value)):
                slots = {name: getattr(value, name, MISSING) for name in slot_names(type(value))}
                for name, attribute in {**getattr(value, "__dict__", {}), **slots}.items():
                    self.add(f"{label}.{name}", attribute)
        elif " at 0x" not in (text := repr(value)):
            self.facts[label] = text

    def _add_dict(self, label: str, table: dict[Any, Any]) -> None:
        """Labels are spelled as Python would reach the values: `state['bias'][0]`."""
        self.add_items(f"list({label})", list(table))
        if {str, int}.issuperset(map(type, table)) and not ATOMS.issuperset(map(type, table.values())):
            for key, value in table.items():
                self.add(f"{label}[{key!r}]", value)
        else:
            self.add_items(f"list({label}.values())", list(table.values()))

    def _add_table(self, label: str, table: Any) -> None:
        frame = table.to_frame() if table.ndim == 1 else table
        self.facts[f"the columns of {label}"] = repr(list(zip(frame.columns, frame.dtypes, strict=True)))
        self.facts[f"the kind of index of {label}"] = f"{frame.index.dtype} {frame.index.names}"
        self.add_numbers(f"the index of {label}", frame.index.to_numpy())
        for number in range(frame.shape[1]):
            self.add_numbers(f"column {number} of {label}", frame.iloc[:, number].to_numpy())

    def _add_array(self, label: str, array: np.ndarray) -> None:
        self.facts[f"the dtype and shape of {label}"] = f"{array.dtype} {array.shape}"
        steps = [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
        if array.size:
            order = sorted(range(len(steps)), key=lambda axis: -abs(steps[axis]))
            self.facts[f"the order in memory of the axes of {label}"] = str(order)
            self.facts[f"the memory of {label}"] = self._whereabouts(label, array, steps)
        self.add_numbers(label, array)

    def _whereabouts(self, label: str, array: np.ndarray, steps: list[int]) -> str:
        address = array.__array_interface__["data"][0]
        before = bisect.bisect(self._spans, (address, sys.maxsize, ""))
        for start, end, name in self._spans[max(0, before - 4) : before]:
            if start <= address < end:
                return f"a view of {name} at byte {address - start} with strides {steps}"
        if len(self._arrays) >= _MOST_ALIAS_PAIRS:
            return "its own"
        shared = [name for name, other in self._arrays if _overlap(array, other)]
        self._arrays.append((label, array))
        return f"shared with {', '.join(shared)}" if shared else "its own"


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return np.shares_memory(first, second, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _type_name(kind: type) -> str:
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def numbers_of(tensor: Any) -> np.ndarray:
    """A tensor's values, in its own memory where NumPy can reach that."""
    tensor = tensor.detach().to_dense()
    numbers: np.ndarray = (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy(force=True)
    return numbers


def facts_of(value: Any, label: str = "the value") -> Facts:
    describer = Describer()
    describer.add(label, value)
    return describer.facts


def floats_in(facts: Facts) -> dict[str, np.ndarray]:
    return {label: fact for label, fact in facts.items() if not isinstance(fact, str) and fact.dtype.kind in "fc"}


def precision_of(facts: Facts) -> int:
    return min((np.finfo(values.dtype).dtype.itemsize for values in floats_in(facts).values()), default=8)


def scale_of(values: np.ndarray) -> float:
    parts = (values[at] for at in pieces(values))
    return max(float(np.abs(part[np.isfinite(part)]).max(initial=0)) for part in parts)


def largest_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """Infinite unless both have their NaNs and infinities in the same places."""
    return max(_largest_error(expected[at], actual[at]) for at in pieces(expected))


def _largest_error(expected: np.ndarray, actual: np.ndarray) -> float:
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return float("inf")
    with np.errstate(all="ignore"):
        return float(np.abs(expected[finite] - actual[finite]).max(initial=0))


def difference(expected: Facts, actual: Facts, tolerance: Tolerance | None = None) -> str | None:
    """The first way in which two tables differ. With no tolerance every bit counts, but for a NaN's."""
    for label in itertools.chain(expected, (label for label in actual if label not in expected)):
        want, got = expected.get(label, "absent"), actual.get(label, "absent")
        if isinstance(want, str) or isinstance(got, str):
            if not (isinstance(want, str) and isinstance(got, str) and want == got):
                return f"{label}: {_brief(want, got)} became {_brief(got, want)}"
        elif (want.dtype, want.shape) != (got.dtype, got.shape):
            return f"{label}: {want.dtype} {want.shape} became {got.dtype} {got.shape}"
        elif want is not got and not same_bytes(want, got):
            if (index := _first_wrong(want, got, tolerance, label)) is not None:
                return f"{label}{list(index) or ''}: {want[index].item()!r} became {got[index].item()!r}"
    return None


def _first_wrong(want: np.ndarray, got: np.ndarray, tolerance: Tolerance | None, label: str) -> tuple[int, ...] | None:
    allowed = None
    if tolerance and want.dtype.kind in "fc":
        allowed = tolerance.relative(want.dtype) * scale_of(want) + tolerance.jitter.get(label, 0.0)
    for at in pieces(want):
        if (wrong := _wrong_elements(want[at], got[at], allowed)).any():
            starts = [part.start for part in at] if is_large(want) else 0
            return tuple(map(int, np.add(np.unravel_index(wrong.argmax(), wrong.shape), starts)))
    return None


def _wrong_elements(want: np.ndarray, got: np.ndarray, allowed: float | None) -> np.ndarray:
    wrong = np.asarray(want != got)
    if want.dtype.kind not in "fc":
        return wrong
    both_nan = np.isnan(want) & np.isnan(got)
    if allowed is None:
        return np.asarray((wrong | (np.signbit(want.real) != np.signbit(got.real))) & ~both_nan)
    with np.errstate(all="ignore"):
        return np.asarray(wrong & ~both_nan & ~(np.abs(want - got) <= allowed))


def _brief(fact: str | np.ndarray, other: str | np.ndarray) -> str:
    """A long text is shown from just before it parts from the other."""
    if not isinstance(fact, str):
        return f"{fact.dtype} values"
    start = 0
    if isinstance(other, str) and len(fact) > 80:
        common = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(fact, other, strict=False)))
        start = max(0, common - 30)
    return fact[start : start + 80]
