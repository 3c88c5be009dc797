"""The functions of `torch.nn.functional` that take a batch of rows: losses, convolutions and the like."""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import NONE, Static, Value
from speedwell.compiler.tensors.nodes import Family
from speedwell.compiler.tensors.ops.spelling import spelled
from speedwell.compiler.tensors.ops.values import Tensor, tensor_rule

LOSS_LAYERS: dict[type, tuple[Callable[..., Any], tuple[str, ...]]] = {
    nn.CrossEntropyLoss: (functional.cross_entropy, ("weight", "ignore_index", "reduction", "label_smoothing")),
    nn.NLLLoss: (functional.nll_loss, ("weight", "ignore_index", "reduction")),
    nn.MSELoss: (functional.mse_loss, ("reduction",)),
    nn.L1Loss: (functional.l1_loss, ("reduction",)),
    nn.SmoothL1Loss: (functional.smooth_l1_loss, ("reduction", "beta")),
    nn.HuberLoss: (functional.huber_loss, ("reduction", "delta")),
    nn.BCELoss: (functional.binary_cross_entropy, ("weight", "reduction")),
    nn.BCEWithLogitsLoss: (functional.binary_cross_entropy_with_logits, ("weight", "pos_weight", "reduction")),
}
"""The function that each calls, and the attributes that it passes on."""
_functional = partial(Library, "torch.nn.functional")
_BY_CLASS = (functional.cross_entropy, functional.nll_loss)


def _loss(function: Callable[..., Any], s: Builder, /, *args: Value, **keywords: Value) -> Value | None:
    """The loss of each row, and then the reduction, which is what has to know of lanes."""
    options = dict(zip(inspect.signature(function).parameters, args, strict=False)) | keywords
    options = {name: value for name, value in options.items() if value != NONE}
    x, target = options.pop("input", None), options.pop("target", None)
    reduction = s.static(options.pop("reduction", Static("mean")), "a reduction")
    if not isinstance(x, Tensor) or not isinstance(target, Tensor) or {"size_average", "reduce"} & set(options):
        return None
    by_class = function in _BY_CLASS
    weight = options.get("weight")
    if by_class and (target.dtype != torch.int64 or target.rank != x.rank - 1 or not isinstance(weight, Tensor | None)):
        return None
    if not by_class and (x.rank != target.rank or any(isinstance(value, Tensor) for value in options.values())):
        return None
    for mine, theirs in zip(x.shape, target.shape[: 1 if by_class else None], strict=False):
        s.require(make.equal(mine, theirs), "a loss gets tensors of different shapes")
    each = spelled(
        s, _functional(function.__name__), (x, target), options | {"reduction": Static("none")},
        Family.ROWS, name="rows" if by_class else "elementwise", axes=(-x.rank,) * (by_class and x.rank > 1), detail=2,
    )  # fmt: skip
    if reduction == "none" or not by_class or reduction == "sum":
        return each if reduction == "none" else apply(s, f".{reduction}()", each)
    counted = apply(s, operator.ne, target, options.get("ignore_index", Static(-100)))
    if weight:
        classes = apply(s, ".flatten()", apply(s, operator.mul, target, counted))
        counted = apply(s, operator.mul, apply(s, operator.getitem, weight, classes), apply(s, ".flatten()", counted))
    return apply(s, operator.truediv, apply(s, ".sum()", each), apply(s, ".sum()", counted))


for _function, _ in LOSS_LAYERS.values():
    tensor_rule(_function, among=Tensor)(partial(_loss, _function))


def _spatial(name: str, axes: int, s: Builder, x: Tensor, /, *args: Value, **keywords: Value) -> Value | None:
    if "return_indices" in keywords or len(args) > 5:
        return None
    rows = (-x.rank,) * (x.rank == axes + 2)
    return spelled(s, _functional(name), (x, *args), keywords, Family.ROWS, axes=rows, detail=1)


for _stem in ("conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_avg_pool"):
    for _axes in (1, 2, 3):
        tensor_rule(getattr(functional, f"{_stem}{_axes}d"), on=Tensor)(partial(_spatial, f"{_stem}{_axes}d", _axes))


@tensor_rule(functional.one_hot, on=Tensor)
def _one_hot(s: Builder, tensor: Tensor, num_classes: Value) -> Value | None:
    if isinstance(num_classes, Tensor):
        return None
    # With -1 the number of classes would come from the data of all lanes.
    s.require(make.below(0, index_of(s, num_classes)), "`one_hot` counts the classes itself")
    return spelled(s, _functional("one_hot"), (tensor, num_classes), {}, Family.ALONG)


@tensor_rule(functional.pairwise_distance, on=Tensor)
def _distance(s: Builder, x1: Tensor, x2: Value, p: Value = NONE, eps: Value = NONE, keepdim: Value = NONE) -> Value:
    gap = apply(s, operator.add, apply(s, operator.sub, x1, x2), Static(1e-6) if eps == NONE else eps)
    return apply(s, ".norm()", gap, p, Static(-1), Static(False) if keepdim == NONE else keepdim)
