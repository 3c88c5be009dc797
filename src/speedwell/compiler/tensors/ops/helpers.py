"""PyTorch's functions and distributions that are simplest to define by others, in plain Python."""

import math
from typing import Any

import torch
from torch.nn import functional

from speedwell.compiler.ops.core.prelude import bundle
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.functions import defined_as, inline_prelude
from speedwell.compiler.stage.values import NONE, Static, Value
from speedwell.compiler.tensors.ops.values import Tensor, tensor_rule


def _along(x: Any, dim: Any, key: Any) -> Any:
    assert -x.ndim <= dim < x.ndim
    return x[(*[slice(None)] * (dim % x.ndim), key)]


@defined_as(torch.select, ".select()", on=Tensor)
def _select(input: Any, dim: Any, index: Any) -> Any:
    return _along(input, dim, index)


@defined_as(torch.narrow, ".narrow()", on=Tensor)
def _narrow(input: Any, dim: Any, start: Any, length: Any) -> Any:
    assert start >= 0 and length >= 0 and start + length <= input.shape[dim]
    return _along(input, dim, slice(start, start + length))


@defined_as(torch.chunk, ".chunk()", on=Tensor)
def _chunks(input: Any, chunks: Any, dim: Any = 0) -> Any:
    assert chunks > 0
    return input.split((input.shape[dim] + chunks - 1) // chunks, dim)


@defined_as(torch.outer, torch.ger, ".outer()", ".ger()", on=Tensor)
def _outer(input: Any, vec2: Any) -> Any:
    assert input.ndim == vec2.ndim == 1
    return input[:, None] * vec2[None]


@defined_as(torch.masked_select, ".masked_select()", on=Tensor)
def _masked(input: Any, mask: Any) -> Any:
    assert mask.dtype == torch.bool and mask.ndim == input.ndim > 0
    return input[mask]


@tensor_rule(torch.vstack, torch.row_stack)
def _vstack(s: Builder, tensors: Value) -> Value:
    return inline_prelude(s, _rows_joined, tensors)


def _rows_joined(tensors: Any) -> Any:
    return torch.stack(tensors) if tensors[0].ndim == 1 else torch.cat(tensors)


@tensor_rule(torch.hstack)
def _hstack(s: Builder, tensors: Value) -> Value:
    return inline_prelude(s, _columns_joined, tensors)


def _columns_joined(tensors: Any) -> Any:
    return torch.cat(tensors, int(tensors[0].ndim > 1)) if tensors[0].ndim else torch.stack(tensors)


@tensor_rule(functional.pad, on=Tensor)
def _pad(s: Builder, input: Tensor, pad: Value, mode: Value | None = None, value: Value = NONE) -> Value | None:
    """PyTorch's own serves where the amounts are constants."""
    amounts = contents(s, pad)
    if mode not in (None, Static("constant")) or not amounts or all(isinstance(each, Static) for each in amounts.items):
        return None
    for at, amount in enumerate(amounts.items):
        if amount != Static(0):
            input = inline_prelude(s, _padded, input, Static(-1 - at // 2), amount, Static(at % 2), value)  # type: ignore[assignment]
    return input


def _padded(x: Any, axis: Any, amount: Any, at_end: Any, value: Any) -> Any:
    shape = (*x.shape[:axis], amount, *x.shape[x.ndim + axis + 1 :])
    margin = x.new_full(shape, 0 if value is None else value)
    return torch.cat([x, margin] if at_end else [margin, x], axis)


@defined_as(torch.distributions.Categorical, among=Tensor)
def _categorical(probs: Any = None, logits: Any = None) -> Any:
    assert (probs is None) != (logits is None)
    if probs is None:
        logits = logits - logits.logsumexp(-1, keepdim=True)
        probs = logits.softmax(-1)
    else:
        probs = probs / probs.sum(-1, keepdim=True)
        least = {torch.float32: 2.0**-23, torch.float64: 2.0**-52}[probs.dtype]
        logits = probs.clamp(least, 1 - least).log()
    assert (probs >= 0).all()
    fields = {
        "probs": probs,
        "logits": logits,
        "log_prob": lambda value: _picked(logits, value),
        "entropy": lambda: -(logits.clamp(min=-3e38) * probs).sum(-1),
    }
    return bundle(None, fields)


def _picked(logits: Any, value: Any) -> Any:
    assert value.dtype == torch.int64 and (value >= 0).all()
    if logits.ndim == 1:
        return logits[value]
    assert value.ndim == logits.ndim - 1 and value.shape == logits.shape[:-1]
    return logits.gather(-1, value.unsqueeze(-1)).squeeze(-1)


@defined_as(torch.distributions.Normal, on=Tensor)
def _normal(loc: Any, scale: Any) -> Any:
    scale = torch.zeros_like(loc) + scale
    assert (scale > 0).all() and (loc == loc).all()

    def log_prob(value: Any) -> Any:
        assert (value == value).all()
        return -((value - loc) ** 2) / (2 * scale**2) - scale.log() - math.log(math.sqrt(2 * math.pi))

    return bundle(None, {"log_prob": log_prob, "entropy": lambda: 0.5 + 0.5 * math.log(2 * math.pi) + scale.log()})
