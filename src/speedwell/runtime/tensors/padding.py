"""Steps on tensors whose length along some axis differs from lane to lane.

Such an axis is as long as the longest lane's, and what lies beyond a lane's own length means nothing.
Axes count from the end.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..guards.failures import require
from .lanes import each_lane, every_lane, lane_numbers, leaves_lanes_out, rows_at

Lengths = dict[int, torch.Tensor]


def trimmed(data: Any, axis: int, length: torch.Tensor) -> Any:
    longest = int(length.max())
    return data if data is None or data.shape[axis] == longest else data.narrow(axis, 0, longest)


def _along(places: torch.Tensor, axis: int) -> torch.Tensor:
    return places if axis == -1 else places.view(-1, *[1] * (-1 - axis))


def in_use(lengths: Lengths, rank: int) -> torch.Tensor:
    """Which elements of a tensor with this many axes of its own mean something."""
    masks = []
    for axis, length in lengths.items():
        places = torch.arange(int(length.max()), device=length.device)
        masks.append(_along(places, axis) < length[(..., *[None] * rank)])
    return functools.reduce(torch.logical_and, masks)


def padded(data: torch.Tensor, used: torch.Tensor, fill: float) -> torch.Tensor:
    """No gradient passes through the padding, whatever is computed from it."""
    if data.dtype == torch.bool:
        fill = fill > 0
    elif not data.is_floating_point():
        limits = torch.iinfo(data.dtype)
        fill = int(max(limits.min, min(fill, limits.max)))
    return torch.where(used, data, fill)


def true_places(mask: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Where each lane's mask is true, given in how many places it is."""
    used = in_use({-1: counts}, 1)
    return counts.new_zeros(used.shape).masked_scatter_(used, mask.nonzero()[:, -1])


def packed(data: torch.Tensor, keep: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Moves to the front, in each lane, the rows that are to be kept."""
    places = true_places(keep, counts := keep.sum(-1))
    lanes = data.shape[: counts.ndim]
    rows = rows_at(data.flatten(0, len(lanes) - 1), lane_numbers(lanes, data.device)[..., None], places)
    return leaves_lanes_out(rows), counts


def lanes_joined(shape: tuple[int, ...], *parts: tuple[Any, Any]) -> Any:
    """Joins rows in each lane. A part is its rows, and their number if that differs between lanes."""
    pieces = [(every_lane(rows, shape), count) for rows, count in parts if rows is not None]
    if not pieces:
        return None, parts[-1][1]
    data = torch.cat([rows for rows, _ in pieces], len(shape))
    if all(count is None for _, count in parts):
        return data, None
    everything = torch.ones((), dtype=torch.bool, device=data.device)
    masks = [
        (everything if count is None else in_use({-1: count}, 1)).expand(rows.shape[: len(shape) + 1])
        for rows, count in pieces
    ]
    return packed(data, torch.cat(masks, -1))


def chained(rows: Any, count: Any, shape: tuple[int, ...]) -> Any:
    """Joins the rows of all lanes along the last lane axis."""
    if rows is None:
        return None, count if count is None else count.sum(-1)
    data = every_lane(rows, shape).flatten(len(shape) - 1, len(shape))
    if count is None:
        return data, None
    keep = every_lane(in_use({-1: count}, 1), shape).flatten(-2)
    if len(shape) > 1:
        return packed(data, keep)
    total = int(keep.count_nonzero())
    return (data[:total] if keep[:total].all() else data[keep]), None


def for_each_row(length: torch.Tensor, rows: Any, count: Any, shape: tuple[int, ...]) -> Any:
    """A length of each lane, once for each row that `chained` takes from that lane."""
    return None if rows is None else chained(length[:, None].expand(-1, rows.shape[1]), count, shape)[0]


def ragged_topk(values: torch.Tensor, k: torch.Tensor, length: Any, axis: int, largest: bool) -> Any:
    """The best `k` of each lane, from values whose padding loses. Which of two equals wins is PyTorch's secret."""
    fewest, most = map(int, k.aminmax())
    require(fewest >= 0 and (k <= length).all(), "`topk` gets too few values")
    require(not (values.numel() and math.isnan(values.detach().max())), "`topk` gets a NaN")
    best, places = values.topk(min(most + 1, values.shape[axis]), axis, largest)
    if (pairs := best.shape[axis] - 1) > 0:
        ranked = best.detach()
        ties = ranked.narrow(axis, 0, pairs) == ranked.narrow(axis, 1, pairs)
        ends = _along(torch.arange(1, pairs + 1, device=k.device), axis)
        spare = (..., *[None] * (values.ndim - k.ndim))
        require(not (ties & (ends <= k[spare])).any(), "`topk` gets equal values")
    return best.narrow(axis, 0, most), places.narrow(axis, 0, most)


def each_length(function: Callable[..., Any], shape: tuple[int, ...], *operands: tuple[torch.Tensor, Lengths]) -> Any:
    """Calls a function that knows nothing of padding: once for all the lanes that have the same lengths."""
    depth = len(shape)
    columns = [every_lane(length, shape).reshape(-1) for _, lengths in operands for length in lengths.values()]
    sizes, groups = torch.stack(columns, 1).unique(dim=0, return_inverse=True)
    order = groups.argsort(stable=True)
    counts = groups.bincount().tolist()
    pieces = [every_lane(data, shape).flatten(0, depth - 1)[order].split(counts) for data, _ in operands]
    results = []
    for group, extents in enumerate(map(iter, sizes.tolist())):
        given = []
        for piece, (_, lengths) in zip(pieces, operands, strict=True):
            given.append(piece[group])
            for axis in lengths:
                given[-1] = given[-1].narrow(axis, 0, next(extents))
        results.append(each_lane(function, 1, *given))
    require(len({result.shape[1:] for result in results}) == 1, "trips give tensors of different shapes")
    return torch.cat(results)[order.argsort()].unflatten(0, shape)
