"""Keeps the lanes that a loop has left out from spoiling a gradient.

The loop never differentiates such a trip. The batch sends it a zero, and a slope that is not finite, such as that of
`sqrt` at 0, turns the zero into NaN. A zero that the loop computes too must still turn into NaN.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from speedwell.runtime.tensor_lanes import LEAVES_LANES_OUT

_ELEMENTWISE_STEPS = frozenset(
    "Add Sub Rsub Neg Mul Div Reciprocal Pow Sqrt Rsqrt Exp Expm1 Log Log1P Log2 Log10 Asin Acos Acosh Atanh Logit "  # noqa: SIM905
    "Tanh Sigmoid Sin Cos Abs Relu Clamp ClampMin ClampMax ToCopy".split()
)
_SHAPING_STEPS = frozenset(
    "Sum Mean View UnsafeView ReshapeAlias Expand Unsqueeze Squeeze Stack Cat Clone Alias".split()  # noqa: SIM905
)
"""They hand a gradient of NaN on to every element that has gone into their result."""


def _all_reached(leaving: Any, arriving: Any) -> Any:
    return tuple(each if each is None else torch.full_like(each, math.nan) for each in leaving)


def _note_reach(unreached: dict[Any, Any], node: Any, leaving: Any, arriving: Any) -> Any:
    """Only what arrives counts, for this step's own slope can make a NaN or stop one."""
    if arriving[0] is None:
        return None
    unreached[node] = arriving[0] == 0
    return _spared(unreached[node], _all_reached(leaving, arriving), arriving)


def _spared(unreached: torch.Tensor, leaving: Any, arriving: Any) -> Any:
    fits = (each is not None and each.shape == unreached.shape for each in leaving)
    return tuple(each.masked_fill(unreached, 0) if fit else each for each, fit in zip(leaving, fits, strict=True))


def spare_dropped_lanes(nodes: Iterable[Any], backward_of_nans: Callable[[], object]) -> None:
    """From now on, the element-wise steps among these nodes give zeros in the lanes that the loop's graph lacks.

    A backward pass of NaNs reaches all other lanes. A step that is not listed above counts as reaching all.
    """
    unreached: dict[Any, Any] = {}
    hooks = []
    for node in nodes:
        step = node.name().partition("Backward")[0]
        if step in _ELEMENTWISE_STEPS:
            hooks.append(node.register_hook(functools.partial(_note_reach, unreached, node)))
        elif step not in _SHAPING_STEPS and LEAVES_LANES_OUT not in node.metadata:
            hooks.append(node.register_hook(_all_reached))
    try:
        backward_of_nans()
    finally:
        for hook in hooks:
            hook.remove()
    for node, lanes in unreached.items():
        if lanes.any():
            node.register_hook(functools.partial(_spared, lanes))
