"""Cheap summaries of the variables at an arrival, which tell whether code is run on the same inputs again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from speedwell.observe.checkpoint import ATOMS, is_instance, is_open

Glimpse = dict[tuple[str, ...], object]
"""By variable, by variable and attribute, and by either of these and `shape`."""

_SAMPLE = 16
_MOST_ATTRIBUTES = 40


def glimpse_of(variables: Mapping[str, Any]) -> Glimpse:
    glimpse: Glimpse = {}

    def add(trail: tuple[str, ...], value: Any) -> None:
        glimpse[trail] = _summary(value)
        glimpse[*trail, "shape"] = shape = _shape(value)
        for axis, extent in enumerate(shape):
            glimpse[*trail, "shape", str(axis)] = extent

    for name, value in variables.items():
        add((name,), value)
        if is_open(type(value)) and not isinstance(value, type) and not is_instance(value, "torch", "Tensor"):
            attributes = list(getattr(value, "__dict__", {}).items())
            for attribute, member in attributes[-_MOST_ATTRIBUTES:]:
                add((name, attribute), member)
    return glimpse


def _shape(value: Any) -> tuple[int, ...]:
    if type(value) is np.ndarray or is_instance(value, "torch", "Tensor"):
        return tuple(value.shape)
    return (len(value),) if type(value) in (list, tuple, dict) else ()


def _summary(value: Any, depth: int = 0) -> object:
    if type(value) in ATOMS:
        return repr(value) if type(value) is slice else hash(value) if type(value) in (str, bytes) else value
    if is_instance(value, "torch", "Tensor"):
        try:
            value = value.numpy(force=True)
        except (TypeError, RuntimeError):
            return id(value)
    if type(value) is np.ndarray:
        return value.shape, value.flat[:: (value.size // _SAMPLE) | 1].tobytes()
    if type(value) in (list, tuple, dict):
        items = () if depth else list(value.values()) if type(value) is dict and len(value) < _SAMPLE else value
        few = items[:: (len(items) // 4) | 1] if isinstance(items, list | tuple) else ()
        return len(value), *(_summary(item, depth + 1) for item in few)
    return id(value)
