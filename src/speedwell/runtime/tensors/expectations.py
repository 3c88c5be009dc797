"""The assumptions that a fast path makes about tensors and modules."""

from typing import Any

import torch

from ..guards.failures import Fallback
from ..guards.library_objects import kind_of_member, member_of
from .inputs import has_no_hooks, is_pure_layer, is_tensor, is_tracked


def expect_tensors(dtype: torch.dtype, rank: int, /, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not is_tensor(tensor, dtype, rank):
            raise Fallback(f"`{name}` has another dtype or rank")


def expect_no_gradients(**tensors: torch.Tensor) -> None:
    for name, tensor in tensors.items():
        if is_tracked(tensor):
            raise Fallback(f"`{name}` now needs gradients")


def expect_on(device: torch.device, /, **tensors: torch.Tensor) -> None:
    """And that autocast is off there."""
    if torch.is_autocast_enabled(device.type):
        raise Fallback("autocast is on")
    for name, tensor in tensors.items():
        if tensor.device != device:
            raise Fallback(f"`{name}` is on another device")


def expect_parts(layer: Any, *names: str) -> None:
    """The module has these as parameters, layers, fields or the user's own methods, and reading them runs no code."""
    kind = type(layer)
    for name in names:
        member = member_of(kind, name)
        is_code = member is not None and (
            isinstance(member, property) or kind_of_member(kind, name) == "library function"
        )
        if is_code or kind.__getattr__ is not torch.nn.Module.__getattr__ or not hasattr(layer, name):
            raise Fallback(f"`.{name}` of a module has changed, or is computed by code")


def expect_no_hooks(**layers: Any) -> None:
    """A call goes straight to the `forward` that the user wrote."""
    for name, layer in layers.items():
        if not has_no_hooks(layer) or kind_of_member(type(layer), "forward") != "function":
            raise Fallback(f"`{name}` has hooks, or another `forward`")


def expect_pure_layers(**layers: Any) -> None:
    """PyTorch's own, without hooks, in a mode in which they only compute one new tensor."""
    for name, layer in layers.items():
        if not has_no_hooks(layer) or kind_of_member(type(layer), "forward") == "function":
            raise Fallback(f"`{name}` has hooks, or another `forward`")
        if not is_pure_layer(layer) or getattr(layer, "inplace", None) or getattr(layer, "return_indices", None):
            raise Fallback(f"`{name}` has changed mode")
