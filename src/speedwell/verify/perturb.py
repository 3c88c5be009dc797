"""Variations on a captured input, meant to reach what the real run never did. All are seeded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speedwell.observe.checkpoint import Checkpoint, is_instance, is_table

Random = np.random.Generator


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
    extent: int | None = None
    """What the long axes and large counts are cut down to."""
    needs_checks: bool = False
    """Whether it could crash the user's own compiled code, which checks no bounds and may assume finite numbers."""
    nudge: int = 0
    """Unless it is 0, a seed with which every float then moves by about its last bit."""

    def apply(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Like `checkpoint.restore()`, but varied."""
        first_alike: dict[object, Any] = {}

        def swap(value: Any) -> Any:
            if isinstance(value, float | np.floating) and self.scalars != 1:
                return type(value)(value * self.scalars)
            if self.extent is not None:
                value = _shrunk(value, self.extent)
            if self.aliases and type(value) is np.ndarray:
                return first_alike.setdefault((value.shape, value.dtype, value.strides), value)
            return value

        swaps = self.scalars != 1 or self.aliases or self.extent is not None
        values = checkpoint.restore(swap if swaps else None)
        random, nudges = np.random.default_rng(0), np.random.default_rng(self.nudge)
        for buffer in checkpoint.buffers:
            live = buffer.live
            if live.size and live.ndim and live.flags.writeable:
                change = self.floats if live.dtype.kind in "fc" else self.integers if live.dtype.kind in "iub" else None
                with np.errstate(all="ignore"):
                    if change:
                        change(live, random)
                    if self.nudge and live.dtype.kind in "fc":
                        live *= 1 + np.finfo(live.dtype).eps * nudges.integers(-1, 2, live.shape, dtype=np.int8)
        return values


def _shrunk(value: Any, extent: int) -> Any:
    """Arrays stay views, so that they go on sharing memory and later changes to their buffers show."""
    if type(value) is int:
        return min(value, extent)
    if type(value) is list and len(value) > extent:
        return value[:extent]
    is_tensor = is_instance(value, "torch", "Tensor") and not is_instance(value, "torch.nn", "Parameter")
    if (type(value) is np.ndarray or is_tensor) and value.ndim and len(value) > extent:
        return value[:extent]
    if is_table(value):
        return value.iloc[:extent].copy()
    return value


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
    Perturbation("cut down to one element", extent=1, needs_checks=True),
    Perturbation("cut down to nothing", extent=0, needs_checks=True),
)


def shortened(perturbation: Perturbation, extent: int) -> Perturbation:
    if perturbation.extent is not None:
        return perturbation
    return replace(perturbation, name=f"{perturbation.name}, cut down to {extent}", extent=extent)
