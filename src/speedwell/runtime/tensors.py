"""The guards that a fast path puts on tensors and modules, and small steps that it takes on single tensors."""

from collections.abc import Callable
from typing import Any

import torch

from speedwell.runtime.inputs import require
from speedwell.runtime.tensor_lanes import MOST_ELEMENTS

_LAYER_FAMILIES = (
    "activation", "batchnorm", "container", "conv", "distance", "dropout", "flatten", "fold", "instancenorm",
    "linear", "loss", "normalization", "padding", "pixelshuffle", "pooling", "rnn", "sparse", "upsampling",
)  # fmt: skip


def is_tensor(value: Any, dtype: torch.dtype, rank: int) -> bool:
    plain = type(value) is torch.Tensor or type(value) is torch.nn.Parameter
    return plain and value.dtype == dtype and value.ndim == rank and value.layout == torch.strided


def is_tracked(tensor: torch.Tensor) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def has_no_hooks(layer: Any) -> bool:
    shared = torch.nn.modules.module
    return (
        not (
            layer._forward_hooks
            or layer._forward_pre_hooks
            or layer._backward_hooks
            or layer._backward_pre_hooks
            or shared._global_forward_hooks
            or shared._global_forward_pre_hooks
            or shared._global_backward_hooks
            or shared._global_backward_pre_hooks
            or "forward" in vars(layer)
        )
        and type(layer).__call__ is torch.nn.Module.__call__
    )


def is_module_attribute(layer: Any, name: str) -> bool:
    """Whether reading it runs none of the user's code."""
    return type(layer).__getattr__ is torch.nn.Module.__getattr__ and not isinstance(
        getattr(type(layer), name, None), property
    )


def is_pure_layer(layer: Any) -> bool:
    """Whether it is one of PyTorch's own layers, in a mode in which it draws nothing and changes no state."""
    home, _, family = type(layer).__module__.rpartition(".")
    if home != "torch.nn.modules" or family not in _LAYER_FAMILIES or "Lazy" in type(layer).__name__:
        return False
    if "Fractional" in type(layer).__name__ or vars(layer).get("max_norm") is not None or vars(layer).get("sparse"):
        return False
    if family == "batchnorm" and layer.running_mean is None:
        return False
    draws = family == "dropout" or vars(layer).get("dropout") or isinstance(layer, torch.nn.RReLU)
    return not (layer.training and (draws or vars(layer).get("track_running_stats") or family == "batchnorm"))


def may_overwrite(written: torch.Tensor, *others: torch.Tensor) -> bool:
    """Whether PyTorch allows a write to it, and no other tensor would see that."""
    base = written._base if written._base is not None else written
    if (is_tracked(base) and base.is_leaf) or (written.is_inference() and not torch.is_inference_mode_enabled()):
        return False
    storage = written.untyped_storage()
    start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    spans = [(other.untyped_storage().data_ptr(), other.untyped_storage().nbytes()) for other in others]
    return 0 not in written.stride() and not any(start < at + size and at < end for at, size in spans)


def are_alike(pieces: Any, dtype: torch.dtype, rank: int) -> bool:
    """Whether these tensors can be rows of one. A leaf cannot, for one that is skipped must get no gradient."""
    if type(pieces) not in (list, tuple) or not pieces or not all(is_tensor(each, dtype, rank) for each in pieces):
        return False
    kinds = {(each.shape[1:], each.device, each.requires_grad, each.is_leaf and is_tracked(each)) for each in pieces}
    return len(kinds) == 1 and not kinds.pop()[-1]


def padded_stack(pieces: Any) -> torch.Tensor:
    longest = max(map(len, pieces))
    require(
        len(pieces) * longest * pieces[0].shape[1:].numel() <= MOST_ELEMENTS, "one batch would take too much memory"
    )
    joined = torch.cat(tuple(pieces))
    used = torch.arange(longest) < torch.tensor([len(each) for each in pieces])[:, None]
    return joined.new_zeros(len(pieces), longest, *joined.shape[1:]).index_put((used.to(joined.device),), joined)


def expect_tensor(result: Any, dtype: torch.dtype, rank: int) -> Any:
    require(result.dtype == dtype and result.ndim == rank, "PyTorch gave another kind of tensor")
    return result


def surely_tensor(value: Any, is_one: bool) -> Any:
    require(is_one, "the result would be a Python number")
    return value


def plain_number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def without_graph(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


def without_grad(layer: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    with torch.no_grad():
        return layer(*args, **keywords)


def array_as_tensor(array: Any) -> torch.Tensor:
    usable = array.flags.writeable and min(array.strides) >= 0
    return torch.from_numpy(array if usable else array.copy())


def in_range(index: Any, extent: Any) -> Any:
    """The index, or each of them, counted from the start."""
    if isinstance(index, torch.Tensor) and not isinstance(extent, torch.Tensor) and index.numel():
        lowest, highest = map(int, index.aminmax())
        require(-extent <= lowest and highest < extent, "an index is out of range")
        return index if lowest >= 0 else index % extent
    fits = (-extent <= index) & (index < extent)
    require(fits.all() if isinstance(fits, torch.Tensor) else fits, "an index is out of range")
    return index % extent


def first_max(values: torch.Tensor) -> torch.Tensor:
    """Where Python's `max` stops, along the last axis."""
    require(not values.isnan().any(), "`max` gets a NaN")
    return values.argmax(-1)


def first_min(values: torch.Tensor) -> torch.Tensor:
    require(not values.isnan().any(), "`min` gets a NaN")
    return values.argmin(-1)


def unit_length(vectors: torch.Tensor, axis: int, least: float) -> torch.Tensor:
    """One side of `cosine_similarity`, which keeps the clamp out of the gradient."""
    length = torch.linalg.vector_norm(vectors, dim=axis, keepdim=True).clone()
    with torch.no_grad():
        length.clamp_(min=least)
    unit: torch.Tensor = vectors / length
    return unit


class BlockList:
    """A list that also takes many items at once, as the rows of one tensor, and takes them apart only if it must."""

    def __init__(self, dtype: torch.dtype, device: torch.device, of_numbers: bool) -> None:
        self.dtype, self.device, self.of_numbers = dtype, device, of_numbers
        self.blocks: list[Any] = []
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, position: int) -> Any:
        return self.tolist()[position]

    def __setitem__(self, position: int, item: Any) -> None:
        self.tolist()[position] = item

    def append(self, item: Any) -> None:
        if not self.blocks or type(self.blocks[-1]) is not list:
            self.blocks.append([])
        self.blocks[-1].append(item)
        self.length += 1

    def extend(self, rows: torch.Tensor | None) -> None:
        if rows is not None:
            self.blocks.append(rows)
            self.length += len(rows)

    def tolist(self) -> list[Any]:
        if len(self.blocks) != 1 or type(self.blocks[0]) is not list:
            self.blocks = [[item for block in self.blocks for item in self._items(block)]]
        items: list[Any] = self.blocks[0]
        return items

    def _items(self, block: Any) -> Any:
        if type(block) is list:
            return block
        return block.tolist() if self.of_numbers else [row.clone() for row in block]

    def _stacked(self, items: list[Any]) -> torch.Tensor:
        if self.of_numbers:
            return torch.tensor(items, dtype=self.dtype, device=self.device)
        made = [x if isinstance(x, torch.Tensor) else torch.tensor(x, dtype=self.dtype).to(self.device) for x in items]
        return torch.stack(made)

    def stack(self) -> torch.Tensor:
        return torch.cat([self._stacked(block) if type(block) is list else block for block in self.blocks])

    def cat(self, axis: int) -> torch.Tensor:
        """`axis` counts from the end."""
        parts: list[torch.Tensor] = []
        for block in self.blocks:
            parts += block if type(block) is list else [block.movedim(0, axis - 1).flatten(axis - 1, axis)]
        return torch.cat(parts, axis)
