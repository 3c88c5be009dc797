"""Variations on a captured input, meant to reach what the real run never did. All are seeded."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speedwell.observe.checkpoint import Checkpoint, Replace, is_instance, is_table
from speedwell.observe.copies import is_large, pieces

Random = np.random.Generator


@dataclass(frozen=True)
class Shortening:
    """A way to make a call quick."""

    name: str
    extent: int
    """What the long axes and large counts are cut down to."""
    counts_from: int | None = None
    """Cuts only the counts that are this large, and no array: one that holds indices into another would go astray."""
    tempers: bool = False
    """Whether floats move towards 1, for a loop that runs up to a time in small steps."""

    def of(self, value: Any) -> Any:
        """Arrays stay views, so that they go on sharing memory and later changes to their buffers show."""
        extent = self.extent
        if type(value) is int:
            return extent if value > (self.counts_from or extent) else value
        if type(value) is str and value.isdecimal() and len(value) < 20 and value in sys.argv:
            return str(extent) if int(value) > (self.counts_from or extent) else value
        if type(value) is float and self.tempers:
            return math.copysign(abs(value) ** 0.25, value)
        if self.counts_from:
            return value
        if type(value) in (list, range) and len(value) > extent:
            return value[:extent]
        is_tensor = is_instance(value, "torch", "Tensor") and not is_instance(value, "torch.nn", "Parameter")
        if (type(value) is np.ndarray or is_tensor) and value.ndim and len(value) > extent:
            return value[:extent]
        return value.iloc[:extent].copy() if is_table(value) else value


SHORTENINGS = (
    Shortening("cut down to 24", 24),
    Shortening("with its large counts cut down to 24", 24, counts_from=1000),
    Shortening("cut down to 4", 4),
    Shortening("cut down to 24 and with milder scalars", 24, tempers=True),
    Shortening("with its counts cut down to 2", 2, counts_from=2),
)
"""In the order in which they are tried."""


@dataclass(frozen=True)
class Perturbation:
    name: str
    floats: Callable[[np.ndarray, Random], object] | None = None
    """Changes a buffer of floats in place."""
    integers: Callable[[np.ndarray, Random], object] | None = None
    scalars: float = 1.0
    """A factor for each float that is held outside an array."""
    aliases: bool = False
    """Whether arrays of one shape and dtype become one array."""
    shortening: Shortening | None = None
    needs_checks: bool = False
    """Whether it could crash the user's own compiled code, which checks no bounds and may assume finite numbers."""
    nudge: int = 0
    """Unless it is 0, a seed with which every float then moves by about its last bit."""

    def apply(self, checkpoint: Checkpoint, then: Replace | None = None) -> dict[str, Any]:
        """Like `checkpoint.restore(then)`, but varied."""
        first_alike: dict[object, Any] = {}
        arrays: list[np.ndarray] = []

        def swap(value: Any) -> Any:
            if self.shortening:
                value = self.shortening.of(value)
            if isinstance(value, float | np.floating) and self.scalars != 1:
                return type(value)(value * self.scalars)
            if type(value) is np.ndarray:
                arrays.append(value)
                if self.aliases:
                    return first_alike.setdefault((value.shape, value.dtype, value.strides), value)
            return then(value) if then else value

        values = checkpoint.restore(swap if self.scalars != 1 or self.aliases or self.shortening or then else None)
        random, nudges = np.random.default_rng(0), np.random.default_rng(self.nudge)
        for live in (buffer.live for buffer in checkpoint.buffers):
            is_structure = any(np.may_share_memory(live, each) for each in checkpoint.structure)
            if live.size and live.ndim and live.flags.writeable and not is_structure:
                # Of a large buffer, what a shortened call can no longer see is not worth the time.
                views = [
                    view for view in arrays if self.shortening and is_large(live) and np.may_share_memory(view, live)
                ]
                for at in pieces(live):
                    if not views or any(np.may_share_memory(view, live[at]) for view in views):
                        self._change(live[at], random, nudges)
        return values

    def _change(self, values: np.ndarray, random: Random, nudges: Random) -> None:
        kind = values.dtype.kind
        with np.errstate(all="ignore"):
            if change := self.floats if kind in "fc" else self.integers if kind in "iub" else None:
                change(values, random)
            if self.nudge and kind in "fc":
                values *= 1 + np.finfo(values.dtype).eps * nudges.integers(-1, 2, values.shape, dtype=np.int8)


def _add_noise(values: np.ndarray, random: Random) -> None:
    """Keeps signs, and the range of an array that is not constant, so that most inputs stay valid."""
    if values.any():
        values *= random.uniform(0.6, 1.0, values.shape).astype(values.real.dtype)
    else:
        values += random.uniform(0.0, 1.0, values.shape).astype(values.dtype)


def _shuffle(values: np.ndarray, random: Random) -> None:
    values[...] = values[random.permutation(len(values))]


def _scramble(values: np.ndarray, random: Random) -> None:
    _shuffle(values, random)
    values *= random.choice(np.array([-3, -1, 0.125, 1, 3], values.dtype), values.shape)


def _repeat_and_zero(values: np.ndarray, random: Random) -> None:
    flat = values.ravel(order="K")
    flat[random.integers(0, flat.size, 1 + flat.size // 8)] = 0
    values[1::2] = values[:-1:2]


def _all_alike(values: np.ndarray, random: Random) -> None:
    """One class for a whole batch leaves one arm of a branch with no trips at all."""
    values[...] = values.flat[0]


def _sprinkle(values: np.ndarray, random: Random, specials: list[Any]) -> None:
    for special in specials:
        values[tuple(random.integers(0, values.shape))] = special


def _non_finite(values: np.ndarray, random: Random) -> None:
    _sprinkle(values, random, [np.inf, np.nan])


def _beyond_range(values: np.ndarray, random: Random) -> None:
    if values.dtype.kind != "b":
        above = min(int(values.max()) + 1, np.iinfo(values.dtype).max)
        _sprinkle(values, random, [above, 0, *([-1] if values.dtype.kind == "i" else [])])


def _huge(values: np.ndarray, random: Random) -> None:
    # Not 32 bits: an array of that length would fit the address space, and then fill the memory.
    if values.dtype.kind != "b" and values.itemsize != 4:
        _sprinkle(values, random, [np.iinfo(values.dtype).max] * 2)


AS_CAPTURED = Perturbation("as captured")
NON_FINITE = Perturbation("with a NaN and an infinity", floats=_non_finite, needs_checks=True)
PERTURBATIONS = (
    Perturbation("with other values", floats=_add_noise, integers=_shuffle),
    Perturbation("with other signs and sizes", floats=_scramble),
    Perturbation("with other scalars", scalars=0.875),
    Perturbation("with zeros and repeats", floats=_repeat_and_zero, integers=_repeat_and_zero),
    Perturbation("with integers that are all the same", integers=_all_alike, needs_checks=True),
    Perturbation("with arrays that are one and the same", floats=_add_noise, aliases=True),
    Perturbation("with integers out of range", integers=_beyond_range, needs_checks=True),
    Perturbation("with huge integers", integers=_huge, needs_checks=True),
    NON_FINITE,
    Perturbation("cut down to one element", shortening=Shortening("", 1), needs_checks=True),
    Perturbation("cut down to nothing", shortening=Shortening("", 0), needs_checks=True),
)


def shortened(perturbation: Perturbation, shortening: Shortening) -> Perturbation:
    if perturbation.shortening:
        return perturbation
    return replace(perturbation, name=f"{perturbation.name}, {shortening.name}", shortening=shortening)
