"""The guards that a fast path puts on tensors and modules, and small steps that it takes on single tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..guards.failures import require
from .lanes import MOST_ELEMENTS

_LAYER_FAMILIES = (
    "activation", "batchnorm", "container", "conv", "distance", "dropout", "flatten", "fold", "instancenorm",
    "linear", "loss", "normalization", "padding", "pixelshuffle", "pooling", "rnn", "sparse", "upsampling",
)  # fmt: skip
_HOOK_TABLES = [
    (f"_{kind}_hooks", f"_global_{kind}_hooks") for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def is_tensor(value: Any, dtype: torch.dtype, rank: int) -> bool:
    plain = type(value) is torch.Tensor or type(value) is torch.nn.Parameter
    return plain and value.dtype == dtype and value.ndim == rank and value.layout == torch.strided


def is_tracked(tensor: torch.Tensor) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def has_no_hooks(layer: Any) -> bool:
    """PyTorch keeps them in private tables. One that is not where it was may hold anything."""
    shared = torch.nn.modules.module
    for own, everywhere in _HOOK_TABLES:
        if getattr(layer, own, True) or getattr(shared, everywhere, True):
            return False
    return "forward" not in vars(layer) and type(layer).__call__ is torch.nn.Module.__call__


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


def gives_single_items(loader: Any) -> bool:
    """Whether a pass over it gives `default_collate([dataset[i]])` for each `i` in turn, and does nothing else."""
    data = torch.utils.data
    if type(loader) is not data.DataLoader and type(loader).__name__ != "QuickLoader":
        return False
    batches, inner = loader.batch_sampler, loader.dataset
    while type(inner) is data.Subset:
        inner = inner.dataset
    return (
        type(batches) is data.BatchSampler
        and type(batches.sampler) is data.SequentialSampler
        and batches.sampler.data_source is loader.dataset
        and batches.batch_size == 1
        and loader.collate_fn is data.default_collate
        and not (loader.pin_memory or loader.persistent_workers or hasattr(inner, "__getitems__"))
        and (not loader.num_workers or (type(inner) is data.TensorDataset and not loader.worker_init_fn))
    )


def draw_loader_seeds(loader: Any, passes: int) -> None:
    """Each pass draws a seed for the workers, whether there are any or not."""
    for _ in range(passes):
        torch.empty((), dtype=torch.int64).random_(generator=loader.generator)


def may_overwrite(written: torch.Tensor, *others: torch.Tensor) -> bool:
    """Whether PyTorch allows a write to it, and no other tensor would see that."""
    if not hasattr(written, "_base"):  # it is private, and nothing else tells whose view this is
        return False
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
    if isinstance(array, torch.Tensor):
        return array
    usable = array.flags.writeable and min(array.strides) >= 0
    return torch.from_numpy(array if usable else array.copy())


def float_bits(value: Any) -> Any:
    return value.view(torch.int64) if isinstance(value, torch.Tensor) else int(np.float64(value).view(np.int64))


def log_words(log: Any, words: list[int]) -> bool:
    """Fills a log as `printing` keeps it, and tells whether there was room."""
    if len(words) < len(log):
        log[: 1 + len(words)] = [1 + len(words), *words]
    return len(words) < len(log)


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
