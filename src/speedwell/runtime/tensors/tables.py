"""Sums over what two tensors broadcast to, without building that, and work done once for each value of an index."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..guards.failures import require
from .lanes import lane_numbers, leaves_lanes_out, require_room, rows_at, within_memory

_WORTH_AVOIDING = 2**15
"""A smaller broadcast is done before anything else is set up."""
_FEW_COORDINATES = 4
"""PyTorch sums so short an axis slowly, and from left to right."""
_CLOSE_SQUARE = 1e-7
"""Of the largest squared length. Above it, the error of float64 in a squared distance is far below that of float32."""


class Distinct:
    """The values that an index takes, as one axis of lanes, and `which` of them each of its own lanes has."""

    def __init__(self, index: torch.Tensor, extent: int) -> None:
        self._counts = index.reshape(-1).bincount(minlength=extent)
        is_taken = self._counts.bool()
        self.count = int(is_taken.count_nonzero())
        self.places = None if self.count == extent else is_taken.nonzero().view(-1)
        self.which = index if self.places is None else rows_at(is_taken.cumsum(0) - 1, index)

    def rows_of(self, source: torch.Tensor) -> torch.Tensor:
        return source if self.places is None else source.index_select(0, self.places)

    def by_lane(self, values: torch.Tensor) -> torch.Tensor:
        return leaves_lanes_out(rows_at(values, self.which))

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """`self.by_lane(values).sum(0)`."""
        return (values.movedim(0, -1) * self.rows_of(self._counts)).sum(-1)

    def summed_products(self, values: torch.Tensor, terms: torch.Tensor) -> Any:
        """`(self.by_lane(values) * terms).sum(0)`. The terms that share a factor are added up first."""
        has_lanes = terms.ndim == values.ndim and terms.shape[:1] == self.which.shape
        if not has_lanes or terms.element_size() < 4 or not math.isfinite(values.detach().sum() + terms.detach().sum()):
            return summed_products(self.by_lane(values), terms, -values.ndim)
        sums = terms.new_zeros(self.count, *terms.shape[1:]).index_add(0, self.which.clone(), terms)
        return summed_products(values, sums, -values.ndim)


def repeat_of(values: torch.Tensor, *counts: int) -> torch.Tensor:
    """`values.repeat` along its last axes, for a result that is only read. It is a view if it can be."""
    counts = (*[1] * (values.ndim - len(counts)), *counts)
    shape = [extent * count for extent, count in zip(values.shape, counts, strict=True)]
    if min(counts) > 0 and all(1 in pair for pair in zip(values.shape, counts, strict=True)):
        return values.clone().expand(shape)  # the program may change its own before the backward pass
    require_room(math.prod(shape))
    return values.repeat(counts)


def broadcast_extent(first: torch.Tensor, second: torch.Tensor, axis: int) -> int:
    extents = {each.shape[axis] for each in (first, second) if each.ndim >= -axis} - {1}
    require(len(extents) < 2, "the shapes of two tensors do not fit")
    return int(extents.pop()) if extents else 1


def sorted_start(values: torch.Tensor, count: int, **options: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """The first `count` values and indices of a sort along the last axis. Only rows with a tie in those are sorted."""
    plain = values.detach()
    if 4 * count < plain.shape[-1] and plain.dtype != torch.bool and not plain.isnan().any():
        best, places = plain.topk(count + 1, -1, options.get("descending", False))
        if (is_tied := (best[..., 1:] == best[..., :-1]).any(-1)).any():
            places[is_tied] = plain[is_tied].argsort(dim=-1, **options)[..., : count + 1]
    else:
        places = plain.argsort(dim=-1, **options)
    places = places[..., :count].contiguous()
    rows = lane_numbers(values.shape[:-1], values.device)[..., None]
    return rows_at(values.flatten(0, -2), rows, places), places


def _table_shape(first: torch.Tensor, second: torch.Tensor) -> tuple[int, ...]:
    """What they broadcast to, or nothing if that is too small to be worth avoiding."""
    if first.numel() * second.numel() < _WORTH_AVOIDING:
        return ()
    shape = torch.broadcast_tensors(first.detach(), second.detach())[0].shape
    return tuple(shape) if shape.numel() >= _WORTH_AVOIDING else ()


def _multiplies_exactly(values: torch.Tensor) -> bool:
    """A program may let matrix products round their operands, and has not allowed that for its own arithmetic."""
    if values.dtype != torch.float32:
        return bool(values.dtype == torch.float64)
    try:
        return bool(torch.get_float32_matmul_precision() == "highest")
    except RuntimeError:  # it was set for one back end
        return False


def summed_products(first: torch.Tensor, second: torch.Tensor, *axes: int) -> Any:
    """`(first * second).sum(axes)`, as a matrix product if each has an axis that the other lacks."""
    shape = _table_shape(first, second)
    if shape and math.prod(shape) >= 4 * max(first.numel(), second.numel()) and _multiplies_exactly(first):
        first, second = (each[(None,) * (len(shape) - each.ndim)] for each in (first, second))
        # A factor in front of the sum would treat infinities otherwise.
        if all(first.shape[axis] == second.shape[axis] for axis in axes):
            ends = tuple(range(-len(axes), 0))
            first, second = (each.movedim(axes, ends).flatten(ends[0]) for each in (first, second))
            require_room(math.prod(shape) // first.shape[-1])
            return torch.einsum("...i,...i->...", first, second).contiguous()
    return (within_memory(first, second) * second).sum(axes)


def _sum_of_squares(differences: torch.Tensor) -> torch.Tensor:
    return (differences**2).sum(-1)


def _euclidean_length(differences: torch.Tensor) -> Any:
    return torch.linalg.vector_norm(differences, dim=-1)


def _root_of_squares(differences: torch.Tensor) -> torch.Tensor:
    return _sum_of_squares(differences).sqrt()


_MEASURES = {"squares": _sum_of_squares, "root of squares": _root_of_squares, "norm": _euclidean_length}


def squared_distances(first: torch.Tensor, second: torch.Tensor, nearest: int = 0, any_order: bool = False) -> Any:
    """`((first - second) ** 2).sum(-1)`.

    With `nearest`, only so many of the least along the last axis are exact. With `any_order`, all may round otherwise.
    """
    shape = _table_shape(first, second)
    if shape and 0 < first.shape[-1] == second.shape[-1] <= _FEW_COORDINATES and first.element_size() >= 4:
        require_room(math.prod(shape[:-1]))
        squares = ((one - other) ** 2 for one, other in zip(first.unbind(-1), second.unbind(-1), strict=True))
        total: torch.Tensor = sum(squares, next(squares))
        return total.contiguous()
    return _measured(first, second, _sum_of_squares, nearest, any_order)


def euclidean_distances(first: torch.Tensor, second: torch.Tensor, nearest: int = 0, any_order: bool = False) -> Any:
    """The same for `(first - second).norm(dim=-1)`."""
    return _measured(first, second, _euclidean_length, nearest, any_order)


def _measured(first: Any, second: Any, measure: Callable[..., Any], nearest: int, any_order: bool) -> Any:
    shape = _table_shape(first, second)
    found = _screened(first, second, shape, nearest, measure)
    if found is None and any_order and len(shape) > 2 and (matrices := _as_matrices(first, second, shape)):
        found = _by_wide_product(matrices[0], matrices[1], measure)
    return measure(within_memory(first, second) - second) if found is None else found.view(shape[:-1])


def nearest_rows(first: torch.Tensor, second: torch.Tensor, measure: str) -> Any:
    """The least distance along the last but one axis, and the first place that has it. There are no gradients."""
    shape, measured = _table_shape(first, second), _MEASURES[measure]
    if (screen := _screen_of(first, second, shape, 1)) is None:
        if measure == "norm":
            return measured(within_memory(first, second) - second).min(-1)
        squares = squared_distances(first, second)
        return (squares if measure == "squares" else squares.sqrt_()).min(-1)
    points, centres, _, places, doubtful = screen
    places = places.view(-1)
    if len(doubtful):
        places[doubtful] = measured(within_memory(points[doubtful, None], centres) - centres).argmin(-1)
    return measured(points - centres.index_select(0, places)).view(shape[:-2]), places.view(shape[:-2])


def _as_matrices(first: torch.Tensor, second: torch.Tensor, shape: tuple[int, ...]) -> Any:
    """The points along the leading axes, and those along the last but one, if each operand has one set."""

    def is_same_along(values: torch.Tensor, axis: int) -> bool:
        is_stretched = values.ndim >= -axis and not values.stride(axis) and not values.requires_grad
        return values.ndim < -axis or values.shape[axis] == 1 or is_stretched

    for points, centres in ((first, second), (second, first)):
        if is_same_along(points, -2) and all(is_same_along(centres, axis) for axis in range(-len(shape), -2)):
            rows = torch.atleast_2d(points).select(-2, 0).expand(*shape[:-2], shape[-1])
            return rows.reshape(-1, shape[-1]), centres[(0,) * (centres.ndim - 2)].expand(shape[-2:])
    return None


def _squares_by_product(left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """All squared distances as `|a|^2 + |b|^2 - 2 a.b`, and for each row the size of the terms that cancel in it."""
    origin = right.detach()[:1]
    left, right = left - origin, right - origin
    down, across = (left * left).sum(1, keepdim=True), (right * right).sum(1)
    return torch.addmm(across, left, right.T, alpha=-2).add_(down), down + across.max()


def _screen_of(first: torch.Tensor, second: torch.Tensor, shape: tuple[int, ...], nearest: int) -> Any:
    """Ranks the pairs by a matrix product.

    Gives the two sets of points, the rough squares, the nearest in each row, and the rows in which two of those, or the
    last and the next, differ by too little for their order to be certain.
    """
    if len(shape) < 3 or not 0 < nearest <= shape[-2] // 4 or not _multiplies_exactly(first):
        return None
    if not (matrices := _as_matrices(first, second, shape)):
        return None
    require_room(math.prod(shape[:-1]))
    (points, centres), limits = matrices, torch.finfo(first.dtype)
    table, sizes = _squares_by_product(points.detach(), centres.detach())
    if not limits.tiny / limits.eps < sizes.min().item() <= sizes.max().item() < limits.max / 8:
        return None
    if nearest == 1:
        least, places = table.min(1, keepdim=True)
        gaps = table.scatter_(1, places, math.inf).amin(1, keepdim=True) - least
    else:
        least, places = table.topk(nearest + 1, 1, largest=False)
        gaps, places = least.diff().amin(1, keepdim=True), places[:, :-1]
    # Twice what the errors of the product and of the measure can come to, on both sides of a comparison.
    doubtful = (gaps <= sizes * (8 * (shape[-1] + 8) * limits.eps)).nonzero()[:, 0]
    return points, centres, table, places, doubtful


def _screened(
    first: torch.Tensor, second: torch.Tensor, shape: tuple[int, ...], nearest: int, measure: Callable[..., Any]
) -> Any:
    """The rough table, with the nearest of each row and the whole of each doubtful row measured."""
    if (screen := _screen_of(first, second, shape, nearest)) is None:
        return None
    points, centres, table, places, doubtful = screen
    table = table if measure is _sum_of_squares else table.sqrt_()
    rows = lane_numbers((len(points), 1), points.device)
    table.index_put_((rows, places), measure(points[:, None] - rows_at(centres, places)))
    return table.index_put_((doubtful,), measure(within_memory(points[doubtful, None], centres) - centres))


def _by_wide_product(points: torch.Tensor, centres: torch.Tensor, measure: Callable[..., Any]) -> Any:
    """For float32, a product in float64 is exact enough wherever two rows are not very close."""
    (count, width), others = points.shape, centres.shape[0]
    is_large = width > _FEW_COORDINATES and min(count, others) > 8 and count * others * width >= 8 * _WORTH_AVOIDING
    if not (is_large and points.is_cpu and points.dtype == torch.float32):
        return None
    require_room(count * others)
    squares, sizes = _squares_by_product(points.double(), centres.double())
    if not 1e-20 < (largest := sizes.max().item()) < 1e30:  # beyond, the squares leave the range of float32
        return None
    table = squares.float()
    i, j = (table <= largest * _CLOSE_SQUARE).nonzero(as_tuple=True)
    if len(i) * width > 4 * table.numel():
        return None
    if measure is _euclidean_length:
        table = table.index_put_((i, j), table.new_ones(())).sqrt()
    return table.index_put((i, j), measure(rows_at(points, i) - rows_at(centres, j)))


def distance_table(first: torch.Tensor, second: torch.Tensor) -> Any:
    """`torch.cdist`, as exact as the differences would give it."""
    found = _by_wide_product(first, second, _euclidean_length)
    return torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist") if found is None else found
