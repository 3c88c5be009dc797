"""Turns values into a flat table of facts that later changes cannot touch, and compares two such tables."""

import bisect
import collections
import dataclasses
import enum
import itertools
import sys
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from speedwell.observe.checkpoint import ATOMS, MISSING, Buffer, collector_paused, is_instance, is_open, is_table
from speedwell.observe.copies import copy_to_keep, is_large, pieces, same_bytes
from speedwell.observe.crowds import Rows, is_plain_class, once_for_a_class
from speedwell.observe.set_tables import Members
from speedwell.runtime.heap.python_layouts import slot_names

Facts = dict[str, str | np.ndarray]
"""Text must match exactly. So must numbers, except floats under a `Tolerance`."""

_RELATIVE_ERROR = {2: 1e-2, 4: 1e-4}
_MOST_ALIAS_PAIRS = 32
_MOST_FACTS, _MOST_DEPTH = 20_000, 40
"""Beyond these, objects are described in bulk, without a label for each."""
_GROUPS = "the groups of "
"""Before the label of floats that were gathered in bulk: where each run of them starts that has a scale of its own."""
_SHOWN_AS_IS = frozenset({int, bool, str, bytes, type(None)})
_NUMPY_WHOLES = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"] + "?")
_SETS = (set, frozenset, Members)
_LEVELS_IN_A_HASH = 8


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
        self._depth, self._numbers = 0, itertools.count()
        self._unordered: collections.deque[tuple[Facts, str, Collection[Any]]] = collections.deque()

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
            self._depth += 1
            self._add_contents(label, value)
            self._depth -= 1

    def finish(self) -> None:
        """Adds the sets whose order is chance. They have waited, so that most of their members have labels by now."""
        latest = self.facts
        while self._unordered:
            self.facts, label, members = self._unordered.popleft()
            self.add_items(label, sorted(members, key=self._sketch))
        self.facts = latest

    def add_items(self, label: str, items: Sequence[Any]) -> None:
        self.facts[f"the length of {label}"] = str(len(items))
        kinds = set(map(type, items))
        if len(kinds) == 1 and issubclass(kind := kinds.pop(), float | complex | np.inexact):
            self.facts[f"the type of the items of {label}"] = _type_name(kind)
            self.facts[label] = np.array(items)
        elif len(items) > 16 and {int, bool, str, type(None)}.issuperset(map(type, items)):
            self.facts[label] = repr([hex(item) if type(item) is int else item for item in items])
        elif self._is_full(len(items)):
            self.add_rows(label, [items])
        else:
            for index, item in enumerate(items):
                self.add(f"{label}[{index}]", item)

    def add_rows(self, label: str, rows: Rows) -> None:
        """In bulk: all that the rows lead to, breadth first, as one text and one array of floats."""
        words: list[str] = []
        floats: list[float] = []
        starts: list[int] = []
        known, seen, say = self._known, self._seen, words.append
        waiting: list[Collection[Any]] = []
        for row in itertools.chain(rows, waiting):
            first = len(floats)
            for item in row:
                if (kind := type(item)) in _SHOWN_AS_IS:
                    say(hex(item) if kind is int and item.bit_length() > 4096 else repr(item))
                elif kind is float or kind is np.float64:
                    say("float" if kind is float else "float64")
                    starts.append(len(floats))
                    floats.append(item)
                elif kind is tuple:
                    say("tuple")
                    waiting.append(item)
                elif kind in _NUMPY_WHOLES:
                    say(f"{kind.__name__}({item})")
                elif (name := known.get(id(item))) and not isinstance(item, tuple):
                    say(f"<{name}>")
                elif (earlier := seen.get(id(item))) and not isinstance(item, tuple):
                    say(f"<{earlier[0]}>")
                else:
                    name, rows_of = _shape_of(kind)
                    say(name)
                    if rows_of is None or (isinstance(item, _SETS) and not self._has_its_order(item)):
                        self.add(f"part {len(words)} of {label}", item)
                    else:
                        seen[id(item)] = f"new object {next(self._numbers)}", item
                        waiting += rows_of(item)
            say(";")
            if (count := len(floats) - first) > 1 and count == len(row):
                del starts[1 - count :]
        self.facts[label] = " ".join(words)
        if floats:
            self.facts[f"{_GROUPS}the floats in {label}"] = np.array(starts)
            self.facts[f"the floats in {label}"] = np.array(floats)

    def _is_full(self, more: int = 0) -> bool:
        return len(self.facts) + more > _MOST_FACTS or self._depth > _MOST_DEPTH

    def _has_its_order(self, members: Collection[Any]) -> bool:
        """Whether no hash rests on the address of a new object, which differs from one run to the next."""
        for _ in range(_LEVELS_IN_A_HASH):
            if _SHOWN_AS_IS.issuperset(kinds := set(map(type, members))):
                break
            if kinds == {tuple}:
                members = list(itertools.chain.from_iterable(members))
                continue
            parts: list[Any] = []
            for member in members:
                if type(member) in ATOMS:
                    if member != member:
                        return False
                elif isinstance(member, tuple | frozenset):
                    parts += member
                elif id(member) not in self._known and not isinstance(member, type | enum.Enum):
                    if _hashes_its_address(kind := type(member)):
                        return False
                    parts += (
                        _attributes_of(member).values() if isinstance(member, Hashable) and is_plain_class(kind) else ()
                    )
            members = parts
        return True

    def _sketch(self, value: Any, levels: int = 3) -> str:
        """A text to sort by, in which no address has a part."""
        if type(value) in ATOMS:
            return hex(value) if type(value) is int else repr(value)
        if not isinstance(value, tuple) and (name := self._known.get(id(value)) or self._seen.get(id(value), [""])[0]):
            return name
        is_open_up = isinstance(value, tuple | list | frozenset)
        parts = value if is_open_up else _attributes_of(value).values() if is_plain_class(type(value)) else ()
        inner = [self._sketch(part, levels - 1) for part in parts] if levels else []
        return f"{type(value).__name__}({', '.join(sorted(inner) if isinstance(value, frozenset) else inner)})"

    def add_numbers(self, label: str, values: np.ndarray) -> None:
        if values.dtype == object:
            self.add_items(label, values.ravel().tolist())
        elif values.dtype.names:
            for name in values.dtype.names:
                self.add_numbers(f"{label}[{name!r}]", values[name])
        else:
            self.facts[label] = copy_to_keep(np.asarray(values))

    def _add_contents(self, label: str, value: Any) -> None:
        if isinstance(value, _SETS):
            if self._has_its_order(value):
                self.add_items(label, list(value))
            else:
                self._unordered.append((self.facts, label, value))
        elif self._is_full() and (rows_of := _shape_of(type(value))[1]):
            self.add_rows(label, rows_of(value))
        elif isinstance(value, np.ma.MaskedArray):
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
        elif isinstance(value, FunctionType | type):
            self.facts[label] = value.__qualname__
        elif hasattr(value, "__dict__") or slot_names(type(value)):
            if is_open(type(value)):
                for name, attribute in _attributes_of(value).items():
                    self.add(f"{label}.{name}", attribute)
        elif " at 0x" not in (text := repr(value)):
            self.facts[label] = text

    def _add_dict(self, label: str, table: dict[Any, Any]) -> None:
        """Labels are spelled as Python would reach the values: `state['bias'][0]`."""
        self.add_items(f"list({label})", list(table))
        has_labels = {str, int}.issuperset(map(type, table)) and not self._is_full(len(table))
        if has_labels and not ATOMS.issuperset(map(type, table.values())):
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


def _attributes_of(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name, MISSING) for name in slot_names(type(value))}
    return {**getattr(value, "__dict__", {}), **slots}


def _hashes_its_address(kind: Any) -> bool:
    names = getattr(getattr(kind.__hash__, "__code__", None), "co_names", ())
    return kind.__hash__ is object.__hash__ or "id" in names


@once_for_a_class
def _shape_of(kind: type) -> tuple[str, Callable[[Any], Rows] | None]:
    """Its name, and what gives the rows that say all about one of its objects."""
    name = _type_name(kind)
    if issubclass(kind, dict):
        return name, lambda table: (table, table.values())
    if issubclass(kind, list | tuple | collections.deque | set | frozenset):
        return name, lambda items: (items,)
    if not is_plain_class(kind):
        return name, None
    if slot_names(kind) or not kind.__dictoffset__:
        return name, lambda value: ((table := _attributes_of(value)), table.values())
    return name, lambda value: ((table := vars(value)), table.values())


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
    with collector_paused():
        describer.add(label, value)
        describer.finish()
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
            allowed = _allowance(want, tolerance, label, expected.get(_GROUPS + label))
            if (index := _first_wrong(want, got, allowed)) is not None:
                return f"{label}{list(index) or ''}: {want[index].item()!r} became {got[index].item()!r}"
    return None


def _allowance(want: np.ndarray, tolerance: Tolerance | None, label: str, starts: Any) -> float | np.ndarray | None:
    """Each group of floats gets the share of it that fits its own scale."""
    if not tolerance or want.dtype.kind not in "fc":
        return None
    scale = scale_of(want)
    allowed = tolerance.relative(want.dtype) * scale + tolerance.jitter.get(label, 0.0)
    if starts is None or not scale or not np.isfinite(allowed):
        return allowed
    scales = np.maximum.reduceat(np.where(np.isfinite(want), np.abs(want), 0), starts)
    return np.repeat(scales / scale * allowed, np.diff(starts, append=len(want)))


def _first_wrong(want: np.ndarray, got: np.ndarray, allowed: float | np.ndarray | None) -> tuple[int, ...] | None:
    for at in pieces(want):
        here = allowed[at] if isinstance(allowed, np.ndarray) else allowed
        if (wrong := _wrong_elements(want[at], got[at], here)).any():
            starts = [part.start for part in at] if is_large(want) else 0
            return tuple(map(int, np.add(np.unravel_index(wrong.argmax(), wrong.shape), starts)))
    return None


def _wrong_elements(want: np.ndarray, got: np.ndarray, allowed: float | np.ndarray | None) -> np.ndarray:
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
