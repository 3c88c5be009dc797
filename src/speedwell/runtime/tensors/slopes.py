"""Keeps the lanes that a loop has left out from spoiling a gradient.

The loop never differentiates such a trip. The batch sends it a zero, and a slope that is not finite, such as that of
`sqrt` at 0, turns the zero into NaN. A zero that the loop computes too must still turn into NaN.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .lanes import LEAVES_LANES_OUT

DROPPED_LANES = "dropped lanes"
SPARES_ITSELF = "spares itself"
"""Marks a step that finds the dropped lanes in its `metadata`."""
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
    reached = _all_reached(leaving, arriving)
    return reached if SPARES_ITSELF in node.metadata else _spared(unreached[node], reached)


def _reach_by_rows(leaving: Any, arriving: Any) -> Any:
    if leaving[0] is None or leaving[0].shape[:-1] != arriving[0].shape:
        return _all_reached(leaving, arriving)
    return (arriving[0][..., None].expand_as(leaving[0]),)


def _is_norm_of_rows(node: Any) -> bool:
    """PyTorch gives the axis -1 without its sign."""
    return node.name().startswith("LinalgVectorNorm") and getattr(node, "_saved_dim", None) in ((-1,), (2**64 - 1,))


def _spared(unreached: torch.Tensor, gradients: Any, *_: Any) -> Any:
    fits = (each is not None and each.shape == unreached.shape for each in gradients)
    return tuple(each.masked_fill(unreached, 0) if fit else each for each, fit in zip(gradients, fits, strict=True))


def dropped_lanes(nodes: Iterable[Any], backward_of_nans: Callable[[], object]) -> dict[Any, torch.Tensor]:
    """For each element-wise step among these nodes, the lanes that the loop's graph lacks.

    A backward pass of NaNs reaches all other lanes. A step that is not listed above counts as reaching all.
    """
    unreached: dict[Any, Any] = {}
    with contextlib.ExitStack() as hooks:
        for node in nodes:
            step = node.name().partition("Backward")[0]
            if step in _ELEMENTWISE_STEPS or SPARES_ITSELF in node.metadata:
                hooks.enter_context(node.register_hook(functools.partial(_note_reach, unreached, node)))
            elif step not in _SHAPING_STEPS and LEAVES_LANES_OUT not in node.metadata:
                hooks.enter_context(node.register_hook(_reach_by_rows if _is_norm_of_rows(node) else _all_reached))
        backward_of_nans()
    return {node: lanes for node, lanes in unreached.items() if lanes.any()}


def spare_lanes(dropped: dict[Any, torch.Tensor], hooks: contextlib.ExitStack) -> None:
    """These steps give zeros in these lanes, until `hooks` closes: another result may well use them."""
    for node, lanes in dropped.items():
        if SPARES_ITSELF in node.metadata:
            node.metadata[DROPPED_LANES] = lanes
            hooks.callback(node.metadata.pop, DROPPED_LANES)
        else:
            spared = functools.partial(_spared, lanes)
            hooks.enter_context(node.register_hook(spared))
            hooks.enter_context(node.register_prehook(spared))  # a second derivative joins in midway
