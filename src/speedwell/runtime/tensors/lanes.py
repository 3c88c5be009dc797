"""Steps on tensors whose leading axes are lanes: one lane for each trip of the loops that were batched.

A value that is the same along a lane axis has extent 1 there.
"""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ..guards.failures import require

MOST_ELEMENTS = 2**26
_FEW_ELEMENTS = 2**12
"""Up to here, an operation costs about as much as calling it."""
_DENORMAL = 5e-324
"""It equals zero while the processor is set to flush such numbers."""
LEAVES_LANES_OUT = "leaves lanes out"


def require_room(elements: int) -> None:
    require(elements <= MOST_ELEMENTS, "one batch would take too much memory")


def within_memory(first: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    """The first, provided that what they all broadcast to is not too large."""
    shapes = [each.shape for each in (first, *others) if isinstance(each, torch.Tensor)]
    if math.prod(map(math.prod, shapes)) <= MOST_ELEMENTS:
        return first
    rank = max(map(len, shapes), default=0)
    require_room(math.prod(max(shape[-at] for shape in shapes if len(shape) >= at) for at in range(1, rank + 1)))
    return first


def require_trips(*counts: int) -> None:
    """For a loop, after those around it."""
    require(min(counts) > 0, "a loop has no trips")
    require_room(math.prod(counts))


def spread(value: Any, depth: int, dtype: torch.dtype, device: torch.device, rank: int = 0) -> Any:
    """One value for all lanes."""
    if isinstance(value, torch.Tensor):
        return value[(None,) * depth]
    return value if value is None else torch.full((1,) * (depth + rank), value, dtype=dtype, device=device)


def every_lane(value: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return value if value.shape[: len(shape)] == shape else value.expand(*shape, *value.shape[len(shape) :])


def lane_numbers(shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return torch.arange(math.prod(shape), device=device).view(shape)


def small_integers(values: torch.Tensor) -> torch.Tensor:
    """Python's integers never overflow, so only those that cannot here are let through."""
    lowest, highest = map(int, values.aminmax())
    require(lowest > -(2**31) and highest < 2**31, "an integer may need more than 64 bits")
    return values


def whole_numbers(values: torch.Tensor, limit: float) -> torch.Tensor:
    require((values.abs() < limit).all(), "a number does not fit an integer")
    return values


def leaves_lanes_out(picked: torch.Tensor) -> torch.Tensor:
    """Marks the step that has picked these lanes, views aside, as one that the loop's graph does not have."""
    node: Any = picked.grad_fn
    while node and node.name().startswith(("View", "Reshape", "UnsafeView")):
        node = node.next_functions[0][0]
    if node:
        node.metadata[LEAVES_LANES_OUT] = True
    return picked


def _fitted(first: Any, second: Any, depth: int, stretch: str) -> tuple[Any, Any]:
    """Two values with one shape for each lane. `stretch` says how: `pad`, `broadcast`, or not at all."""
    if first.shape[depth:] == second.shape[depth:]:
        return first, second
    require(stretch, "trips leave tensors of different shapes in one variable")
    own = tuple(map(max, first.shape[depth:], second.shape[depth:]))
    if stretch == "broadcast":
        return first.expand(*first.shape[:depth], *own), second.expand(*second.shape[:depth], *own)
    gaps = [[n for at in range(-1, -len(own) - 1, -1) for n in (0, own[at] - x.shape[at])] for x in (first, second)]
    return torch.nn.functional.pad(first, gaps[0]), torch.nn.functional.pad(second, gaps[1])


def choose(condition: torch.Tensor, then: Any, otherwise: Any, stretch: str = "") -> Any:
    """`torch.where` by lane. A value that no lane takes stays out of the graph, so its gradient stays None."""
    if then is None or otherwise is None:
        return otherwise if then is None else then
    if not isinstance(then, torch.Tensor):
        then = otherwise.new_full((1,) * otherwise.ndim, then)
    if not isinstance(otherwise, torch.Tensor):
        otherwise = then.new_full((1,) * then.ndim, otherwise)
    if then.requires_grad or otherwise.requires_grad:
        taken = int(condition.count_nonzero())
        if taken in (0, condition.numel()):
            return then if taken else otherwise
        condition = condition.clone()  # the backward pass reads it, and the loop's does not
    then, otherwise = _fitted(then, otherwise, condition.ndim, stretch)
    spare = then.ndim - condition.ndim
    return leaves_lanes_out(torch.where(condition[(..., *[None] * spare)] if spare else condition, then, otherwise))


@functools.lru_cache(64)
def _floats_at(number: float, dtype: torch.dtype) -> tuple[float, float]:
    """The one before it, and the nearest."""
    nearest = torch.tensor(number, dtype=dtype, device="cpu")
    return float(nearest.nextafter(torch.full_like(nearest, -math.inf))), float(nearest)


def at_least(values: torch.Tensor, bound: float, test: str) -> Any:
    """The bound where the values are `lt` or `le` it, or where they are not `gt` or `ge` it.

    `threshold` does that with vectors in both passes, where `where` branches on each element.
    """
    is_usual = values.dtype in (torch.float32, torch.float64) and abs(bound) < 1e30 and _DENORMAL > 0
    if is_usual:
        below, rounded = _floats_at(bound, values.dtype)
        if values.detach().max().item() > rounded:  # so there is no NaN, and some lane takes its value
            saved = values.clone() if values.requires_grad else values
            return leaves_lanes_out(torch.threshold(saved, below if test in ("lt", "ge") else rounded, bound))
    holds = getattr(values, test)(bound)
    return choose(holds, bound, values) if test in ("lt", "le") else choose(holds, values, bound)


def first_if_larger(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.maximum(first, second) if _is_clear(first) else torch.where(first > second, first, second)


def first_if_smaller(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.minimum(first, second) if _is_clear(first) else torch.where(first < second, first, second)


def _is_clear(values: torch.Tensor) -> bool:
    """Without NaN and zeros, the vectorised extremes choose as a comparison does."""
    return values.is_floating_point() and bool((values.abs() > 0).all())


def _with_axes(rows: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Even a view that changes nothing is a step for the backward pass."""
    return rows if len(shape) == 1 else rows.view(*shape, *rows.shape[1:])


class Subset:
    """The lanes in which a condition holds, in order, as one axis. Work on them never touches the others."""

    def __init__(self, condition: torch.Tensor, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.places = every_lane(condition, shape).reshape(-1).nonzero().view(-1)
        self.count = self.places.shape[0]
        self.is_all = self.count == math.prod(shape)
        self._places_in = {shape: self.places}

    def trips(self, axis: int) -> torch.Tensor:
        """Where each lane is along one of the axes."""
        lanes = (*[1] * axis, self.shape[axis], *[1] * (len(self.shape) - axis - 1))
        if lanes not in self._places_in:
            stride = math.prod(self.shape[axis + 1 :])
            outer = self.places.div(stride, rounding_mode="trunc") if stride > 1 else self.places
            self._places_in[lanes] = outer.fmod(self.shape[axis]) if axis else outer
        return self._places_in[lanes]

    def take(self, value: Any) -> Any:
        if value is None:
            return None
        lanes = tuple(value.shape[: len(self.shape)])
        rows = value.flatten(0, len(lanes) - 1)
        if rows.shape[0] == 1 or (self.is_all and lanes == self.shape):
            return rows
        if rows.shape[0] in lanes:
            self.trips(lanes.index(rows.shape[0]))
        if lanes not in self._places_in:
            numbers = lane_numbers(lanes, self.places.device).expand(self.shape)
            self._places_in[lanes] = numbers.reshape(-1).index_select(0, self.places)
        require_room(self.count * math.prod(rows.shape[1:]))
        return leaves_lanes_out(rows.index_select(0, self._places_in[lanes]))

    def put(self, old: Any, new: Any, stretch: str = "") -> Any:
        """`new` in these lanes and `old` in the others. None is a value that nothing will read."""
        if new is None:
            return old
        new = every_lane(new, (self.count,))
        if self.is_all:
            return _with_axes(new, self.shape)
        if not isinstance(old, torch.Tensor):
            rows = new.new_full((math.prod(self.shape), *new.shape[1:]), 0 if old is None else old)
        else:
            rows, new = _fitted(every_lane(old, self.shape).flatten(0, len(self.shape) - 1), new, 1, stretch)
        return _with_axes(leaves_lanes_out(rows.index_copy(0, self.places, new)), self.shape)

    def row_sums(self, new: torch.Tensor) -> torch.Tensor:
        """`self.put(0, new).sum(1)`, for numbers in lanes of two axes."""
        if self.is_all:
            return self.put(0, new).sum(1)
        sums = new.new_zeros(self.shape[0])
        return leaves_lanes_out(sums.scatter_add(0, self.trips(0), every_lane(new, (self.count,))))


class Winners:
    """At most one lane along the last lane axis, for each of the lanes before it. `exist` says where there is one."""

    def __init__(self, positions: torch.Tensor, exist: torch.Tensor, shape: tuple[int, ...]) -> None:
        self.exist, self.shape = exist, shape
        self.places = torch.add(positions, lane_numbers(shape[:-1], positions.device), alpha=shape[-1])

    def take(self, values: Any) -> Any:
        if values is None:
            return None
        return leaves_lanes_out(rows_at(every_lane(values, self.shape).flatten(0, len(self.shape) - 1), self.places))


def last_lanes(flags: torch.Tensor, shape: tuple[int, ...]) -> Winners:
    """The last whose flag is set."""
    positions = (every_lane(flags, shape) * torch.arange(shape[-1], device=flags.device)).amax(-1)
    return Winners(positions, flags.any(-1), shape)


def best_lanes(key: Any, entered: torch.Tensor, shape: tuple[int, ...], largest: bool, first_wins: bool) -> Winners:
    """The one with the best key among those that have entered."""
    key, entered = every_lane(key.detach(), shape), every_lane(entered, shape)
    if first_wins and key.is_floating_point():
        filled = torch.where(entered, key, -math.inf if largest else math.inf)
        best, positions = (filled.max if largest else filled.min)(-1)
        if math.isfinite(best.sum()):
            return Winners(positions, torch.ones_like(best, dtype=torch.bool), shape)
    require(not (entered & (key != key)).any(), "a running best meets a NaN")
    key = key.nan_to_num(0.0, math.inf, -math.inf) if key.is_floating_point() else key
    filled = torch.where(entered, key, key.min() if largest else key.max())
    tied = entered & (key == (filled.amax if largest else filled.amin)(-1, keepdim=True))
    return last_lanes(tied & (tied.cumsum(-1) == 1) if first_wins else tied, shape)


def flat_index(extents: tuple[int, ...], indices: tuple[torch.Tensor, ...]) -> torch.Tensor:
    index = indices[0]
    for extent, more in zip(extents[1:], indices[1:], strict=False):
        index = torch.add(more, index if index.shape == more.shape else within_memory(index, more), alpha=extent)
    return index


def rows_at(source: torch.Tensor, *indices: torch.Tensor) -> torch.Tensor:
    """`source[indices]` for indices that are in range. Its backward pass is several times faster."""
    shape, count = source.shape, len(indices)
    row = math.prod(shape[count:])
    if count > 1 and not source.requires_grad and row * _most_lanes(indices) <= _FEW_ELEMENTS:
        return source[indices].contiguous()
    index = flat_index(shape, indices)
    require_room(index.numel() * row)
    if count > 1:
        source = source.flatten(0, count - 1)
    elif source.requires_grad:
        index = index.clone()  # the program may change its own before the backward pass
    if index.ndim == 1:
        return source.index_select(0, index)
    return source.index_select(0, index.reshape(-1)).reshape((*index.shape, *shape[count:]))


def in_each_row(matrix: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`matrix[i, index]`, where `i` is the first lane axis."""
    count, (own, *others) = matrix.shape[0], index.shape
    require_room(count * math.prod(others))
    columns = index if len(others) == 1 else index.reshape(own, -1)
    found = matrix.gather(1, columns if own == count else columns.expand(count, -1))
    return found if len(others) == 1 else found.view(count, *others)


def _most_lanes(indices: tuple[torch.Tensor, ...]) -> int:
    """No fewer than they broadcast to."""
    return math.prod(map(math.prod, {index.shape for index in indices}))


def store_at(
    target: torch.Tensor,
    indices: tuple[torch.Tensor, ...],
    value: torch.Tensor,
    shape: tuple[int, ...],
    mode: str,
    valid: torch.Tensor | None = None,
) -> None:
    """`target[indices] = value` in each lane.

    The mode is `add`, `amax`, `amin`, `distinct`, or `ordered`, where the last one wins.
    """
    rest = target.shape[len(indices) :]
    points = torch.broadcast_tensors(every_lane(indices[0], shape), *indices[1:])
    require_room(points[0].numel() * math.prod(rest))
    value = value.expand((*points[0].shape, *rest))
    if valid is not None:
        valid = valid.expand(points[0].shape)
        points, value = [point[valid] for point in points], value[valid]
    if mode in ("amax", "amin"):
        places, slots = flat_index(target.shape, tuple(points)).reshape(-1).unique(return_inverse=True)
        points = list(torch.unravel_index(places, target.shape[: len(indices)]))
        value = value.reshape(len(slots), *rest)
        held, slots = target[tuple(points)], slots.view(-1, *[1] * len(rest)).expand(value.shape)
        value = _without_nans(held).scatter_reduce_(0, slots, _without_nans(value), mode)
    if mode == "ordered":
        place = flat_index(target.shape, tuple(points))
        order = lane_numbers(place.shape, place.device)
        latest = order.new_empty(math.prod(target.shape[: len(indices)]))
        latest.scatter_reduce_(0, place.reshape(-1), order.view(-1), "amax", include_self=False)
        if not (wins := latest[place] == order).all():
            points, value = [point[wins] for point in points], value[wins]
    if target.requires_grad or value.requires_grad:
        points = [point.clone() for point in points]  # as in `rows_at`
    target.index_put_(tuple(points), value, accumulate=mode == "add")


def _without_nans(values: torch.Tensor) -> torch.Tensor:
    require(not values.isnan().any(), "a running best meets a NaN")
    return values


def keep_extreme(view: torch.Tensor, value: Any, mode: str) -> None:
    value = _without_nans(torch.as_tensor(value, dtype=view.dtype, device=view.device))
    view.copy_((torch.maximum if mode == "amax" else torch.minimum)(_without_nans(view), value))


def require_unclaimed(earlier: torch.Tensor, mine: torch.Tensor) -> None:
    """Stores that overlap keep their order within a lane, but not between lanes."""
    require(((earlier < 0) | (earlier == mine)).all(), "different trips store to one place")


def each_lane(function: Callable[..., Any], depth: int, *operands: torch.Tensor) -> Any:
    shape = tuple(max(operand.shape[axis] for operand in operands) for axis in range(depth))
    require_room(math.prod(shape) * max(math.prod(operand.shape[depth:]) for operand in operands))
    with warnings.catch_warnings(action="ignore"):  # of operations for which `vmap` itself loops
        result = torch.vmap(function)(*(every_lane(operand, shape).flatten(0, depth - 1) for operand in operands))
    if isinstance(result, torch.Tensor):
        return result.unflatten(0, shape)
    return tuple(part.unflatten(0, shape) for part in result)


def as_rows(function: Callable[..., Any], depth: int, has_rows: bool, *operands: torch.Tensor) -> Any:
    """For an operation that takes a batch of rows already: the rows of all lanes make one larger batch."""
    shape = tuple(max(operand.shape[axis] for operand in operands) for axis in range(depth))
    require_room(math.prod(shape) * max(math.prod(operand.shape[depth:]) for operand in operands))
    result = function(*(every_lane(operand, shape).flatten(0, depth - 1 + has_rows) for operand in operands))
    return result.unflatten(0, (*shape, *operands[0].shape[depth : depth + has_rows]))


def lane_dot(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first * second).sum(-1) if first.shape == second.shape else torch.einsum("...i,...i->...", first, second)
