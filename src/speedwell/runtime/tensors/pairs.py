"""Distances and products of pairs of rows, by a kernel that works out all pairs if enough of them are wanted."""

import functools
import math
from typing import Any

import torch

from ..guards.failures import require
from .lanes import MOST_ELEMENTS, lane_dot, require_room, rows_at, within_memory
from .slopes import DROPPED_LANES, SPARES_ITSELF
from .tables import distance_table

_FEW_ROWS = 2**9
"""The lists of pairs of so many are kept for the next call."""


@functools.lru_cache(4)
def _kept_pairs(count: int, device: torch.device) -> Any:
    with torch.inference_mode(False):
        return torch.triu_indices(count, count, 1, device=device).unbind()


def all_pairs(count: int, device: torch.device) -> Any:
    """The two lists of all `i < j < count`, in the order of `torch.pdist`. Nothing may write to them."""
    if type(count) is int and count <= _FEW_ROWS:
        return _kept_pairs(count, device)
    require_room(count * count)
    return torch.triu_indices(count, count, 1, device=device)


def finite_rows(matrix: torch.Tensor) -> torch.Tensor:
    """For work on all rows at once, which would give a NaN gradient even to a bad row that no pair has."""
    require(not matrix.requires_grad or math.isfinite(matrix.detach().sum()), "a row with gradients is not finite")
    return matrix


def _wants_table(first: torch.Tensor, i: torch.Tensor, second: torch.Tensor, j: torch.Tensor) -> bool:
    """Whether so many pairs of rows are wanted that working out all of them is the quicker way."""
    pairs = len(first) * len(second)
    if first.shape[1] != second.shape[1] or pairs > min(MOST_ELEMENTS, 16 * math.prod(map(max, i.shape, j.shape))):
        return False
    return math.isfinite(first.detach().sum()) and (first is second or math.isfinite(second.detach().sum()))


def _gathered_distances(first: torch.Tensor, i: torch.Tensor, second: torch.Tensor, j: torch.Tensor) -> Any:
    return torch.linalg.vector_norm(within_memory(rows_at(first, i), rows := rows_at(second, j)) - rows, dim=-1)


def _smooth_slopes(gradient: torch.Tensor, notes: Any, first: Any, i: Any, second: Any, j: Any) -> Any:
    """`pdist` and `cdist` have no second derivative, so under `create_graph` the gradient goes round them."""
    if (lanes := notes.get(DROPPED_LANES)) is not None:
        i, j, gradient = (each.expand(lanes.shape)[~lanes] for each in (i, j, gradient))
    first, second = (each[:] if each.requires_grad else each.detach().requires_grad_() for each in (first, second))
    total = (_gathered_distances(first, i, second, j) * gradient).sum()
    return torch.autograd.grad(total, (first, second), create_graph=True)


class TableDistances(torch.autograd.Function):  # type: ignore[misc]
    """Some entries of a table, as one step with `_smooth_slopes`."""

    @staticmethod
    def forward(ctx: Any, found: torch.Tensor, first: torch.Tensor, i: Any, second: torch.Tensor, j: Any) -> Any:
        ctx.save_for_backward(first, i, second, j)
        return found.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        if not torch.is_grad_enabled():
            return gradient, None, None, None, None
        found = _smooth_slopes(gradient, ctx.metadata, *ctx.saved_tensors)
        return None, found[0], None, found[1], None


def pair_distances(first: torch.Tensor, i: torch.Tensor, second: torch.Tensor, j: torch.Tensor) -> Any:
    """The Euclidean distance from `first[i]` to `second[j]`."""
    if not _wants_table(first, i, second, j):
        return _gathered_distances(first, i, second, j)
    if first.requires_grad or second.requires_grad:  # the kernels save the rows, and the loop only their differences
        first, second = (first.clone(),) * 2 if first is second else (first.clone(), second.clone())
    if first is not second or len(first) < 2:
        found = rows_at(distance_table(first, second), i, j)
    else:
        low, high = torch.minimum(i, j), torch.maximum(i, j)
        place = (low * (2 * len(first) - 3 - low) >> 1) + high
        found = rows_at(torch.nn.functional.pad(torch.pdist(first), (1, 0)), place * (low != high))
    if not found.requires_grad:
        return found
    found = TableDistances.apply(found, first, i.clone(), second, j.clone())
    found.grad_fn.metadata[SPARES_ITSELF] = True
    return found


def all_pair_distances(matrix: torch.Tensor, i: torch.Tensor, j: torch.Tensor) -> Any:
    """`torch.pdist(matrix)`, with second derivatives. `i` and `j` are `all_pairs` of its rows."""
    if not math.isfinite(matrix.detach().sum()):
        return _gathered_distances(matrix, i, matrix, j)
    rows = matrix.clone(memory_format=torch.contiguous_format)  # as in `pair_distances`
    found: Any = torch.pdist(rows)
    if step := found.grad_fn:
        notes = step.metadata
        notes[SPARES_ITSELF] = True

        def go_round(_: Any, arriving: Any) -> Any:
            if not torch.is_grad_enabled() or arriving[0] is None:
                return None
            return (torch.add(*_smooth_slopes(arriving[0], notes, rows, i, rows, j)),)

        step.register_hook(go_round)
    return found


def pair_products(first: torch.Tensor, i: torch.Tensor, second: torch.Tensor, j: torch.Tensor) -> Any:
    """The dot product of `first[i]` and `second[j]`."""
    if not _wants_table(first, i, second, j):
        return lane_dot(rows_at(first, i), rows_at(second, j))
    return rows_at(first @ second.T, i, j)
