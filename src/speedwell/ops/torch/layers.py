"""The user's tensors and modules, each under a guard. Their own `forward` is inlined, and a library layer is called."""

import inspect
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from speedwell.ir import make
from speedwell.ir.types import Opaque
from speedwell.ops.arithmetic import index_of, position_in
from speedwell.ops.torch.indexing import plain
from speedwell.ops.torch.losses import LOSS_LAYERS
from speedwell.ops.torch.nodes import Family, TensorType
from speedwell.ops.torch.spelling import Spelling
from speedwell.ops.torch.values import (
    Handle,
    Tensor,
    device_of,
    operate,
    records_gradients,
    tensor_rule,
    when_active,
)
from speedwell.runtime.tensors import has_no_hooks, is_pure_layer
from speedwell.stage.builder import Builder
from speedwell.stage.evaluate import NEW_LIST
from speedwell.stage.functions import call
from speedwell.stage.outside import ADOPTERS, adopt, users_code
from speedwell.stage.prologue import unused_name
from speedwell.stage.rules import OTHER_FUNCTION, apply
from speedwell.stage.values import Choice, Outside, Partial, Slice, Static, Tuple, Value

_ELEMENTWISE = (
    nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.SiLU, nn.Mish, nn.Sigmoid, nn.Tanh,
    nn.Softplus, nn.LogSigmoid, nn.Hardtanh, nn.Hardswish, nn.RReLU,
)  # fmt: skip
_IDLE = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)
_BY_ROWS: dict[str, dict[str, Callable[[Any], bool]]] = {
    "BatchNorm": {"track_running_stats": bool},
    "GroupNorm": {"num_groups": bool},
    "Upsample": {"mode": bool},
    "Flatten": {"start_dim": lambda axis: axis > 0},
    **{kind: {"dim": lambda axis: axis not in (None, 0) and axis >= -1} for kind in ("Softmax", "LogSoftmax")},
}
"""Layers that treat the rows of a batch alike, provided that a setting passes a test."""
_STATELESS = (
    *_ELEMENTWISE, *LOSS_LAYERS, nn.Softmax, nn.LogSoftmax, nn.CosineSimilarity, nn.PairwiseDistance, nn.KLDivLoss,
    nn.TripletMarginLoss, nn.MarginRankingLoss, nn.CosineEmbeddingLoss, nn.Flatten, nn.MaxPool1d, nn.MaxPool2d,
    nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d,
)  # fmt: skip
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ParameterList)


def _adopt(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    if isinstance(sample, torch.dtype):
        s.prologue.require(f"{name} == {sample}", f"`{label}` has changed")
        return Static(sample)
    if isinstance(sample, torch.device):
        s.prologue.require(f"type({name}) is torch.device", f"`{label}` is no longer a device")
        return Handle(s.prologue.input(name, label, Opaque("device")))
    if type(sample) is torch.Size:
        s.prologue.require(f"type({name}) is torch.Size and len({name}) == {len(sample)}", f"`{label}` has changed")
        return Tuple(tuple(adopt(s, f"{name}[{at}]", f"{label}_{at}") for at in range(len(sample))))
    if not isinstance(sample, torch.Tensor):
        return None
    if type(sample) not in (torch.Tensor, nn.Parameter) or sample.layout != torch.strided or sample.is_complex():
        s.refuse(f"`{label}` is no plain tensor of real numbers")
    floats = sample.is_floating_point()
    grad = floats and torch.is_grad_enabled() and (sample.requires_grad or ("all gradients", None) in s.demands)
    s.prologue.require(f"is_tensor({name}, {sample.dtype}, {sample.ndim})", f"`{label}` has another dtype or rank")
    if floats and not grad:
        s.prologue.require(f"not is_tracked({name})", f"`{label}` now needs gradients")
    if s.memo.setdefault("device", f"{name}.device") != f"{name}.device" and sample.ndim:
        s.prologue.require(f"{name}.device == {device_of(s).var.name}", f"`{label}` is on another device")
    s.prologue.require(f"not torch.is_autocast_enabled({device_of(s).var.name}.type)", "autocast is on")
    return Tensor(s.prologue.input(name, label, TensorType(sample.dtype, sample.ndim, grad, sample=sample.detach())))


ADOPTERS.insert(0, when_active(_adopt))


@tensor_rule(OTHER_FUNCTION, on=Static)
def _new_layer(s: Builder, cls: Static, /, *args: Value, **keywords: Value) -> Value | None:
    """One without state, as in `nn.MSELoss()(x, y)`, is made once by the prologue."""
    if not any(cls.value is layer for layer in _STATELESS):
        return None
    kind, spelling = cls.value.__name__, Spelling(s)
    source = spelling.call(f"torch.nn.{kind}", args, keywords).format(*(_argument(s, each) for each in spelling.values))
    s.prologue.run(f"{(name := unused_name(kind.lower(), s.prologue.taken))} = {source}")
    return adopt(s, name, name)


def _argument(s: Builder, value: Value) -> str:
    if isinstance(value, Tensor) and not value.picks and value.base in s.prologue.inputs:
        return value.base.name
    return repr(s.static(value, "a setting of a layer"))


def _is_module(value: Outside) -> bool:
    return isinstance(value.sample, nn.Module)


@tensor_rule(getattr, on=Outside)
def _attribute(s: Builder, owner: Outside, key: Static) -> Value | None:
    """A module finds its parameters through `__getattr__`, which is known to do nothing else."""
    if not _is_module(owner) or type(owner.sample).__getattr__ is not nn.Module.__getattr__:
        return None
    name = key.value
    member = inspect.getattr_static(type(owner.sample), name, None)
    if isinstance(member, property) or not hasattr(owner.sample, name):
        return None
    if callable(member) and not users_code(getattr(member, "__func__", member)):
        if name == "forward":
            return Partial(Static(_forward), (owner,))
        s.refuse(f"`.{name}()` of a module is not supported")
    s.prologue.require(f"is_module_attribute({owner.name}, {name!r})", f"`{name}` is computed by code")
    return adopt(s, f"{owner.name}.{name}", name)


@tensor_rule(setattr, on=Outside, raw=True)
def _set_attribute(s: Builder, owner: Outside, key: Value, value: Value) -> None:
    if _is_module(owner):
        s.refuse("it assigns an attribute of a module")


def _children(s: Builder, owner: Outside) -> Value | None:
    if type(owner.sample) not in _CONTAINERS:
        return None
    kind, count = type(owner.sample).__name__, len(owner.sample)
    s.prologue.require(
        f"type({owner.name}) is torch.nn.{kind} and len({owner.name}) == {count}", f"a {kind} has changed"
    )
    listed = s.prologue.bind(f"list({owner.name})", f"{owner.name}_layers")
    return apply(s, NEW_LIST, Tuple(tuple(adopt(s, f"{listed}[{at}]", f"{owner.name}_{at}") for at in range(count))))


@tensor_rule(operator.getitem, on=Outside)
def _child(s: Builder, owner: Outside, key: Value) -> Value | None:
    """One that the data picks is a branch for each child, on the trips that pick it."""
    if not isinstance(children := _children(s, owner), Tuple):
        return None
    if isinstance(key, Static | Slice) or isinstance(owner.sample, nn.ParameterList):
        return apply(s, operator.getitem, children, key)
    return Choice(children.items, position_in(s, index_of(s, plain(s, key)), make.const(len(children.items))))


for _function in (iter, len):
    tensor_rule(_function, on=Outside)(
        lambda s, owner, function=_function: (found := _children(s, owner)) and apply(s, function, found)
    )


@tensor_rule(operator.call, on=Outside)
def _call(s: Builder, module: Outside, /, *args: Value, **keywords: Value) -> Value | None:
    if not _is_module(module) or type(module.sample).__call__ is not nn.Module.__call__:
        return None
    if not has_no_hooks(module.sample):
        s.refuse(f"`{module.name}` has hooks, which would run less often")
    s.prologue.require(f"has_no_hooks({module.name})", f"`{module.name}` has hooks")
    if users_code(getattr(module.sample.forward, "__func__", None)):
        return call(s, adopt(s, f"{module.name}.forward", "forward"), *args, **keywords)
    return _layer(s, module, *args, **keywords)


class _Forward:
    """Stands for the `forward` of a library's layer."""


_forward = _Forward()


@tensor_rule(_forward)
def _layer(s: Builder, module: Outside, /, *args: Value, **keywords: Value) -> Value | None:
    layer, kind = module.sample, type(module.sample).__name__
    if type(layer) is nn.Sequential and len(args) == 1 and isinstance(children := _children(s, module), Tuple):
        [result] = args
        for child in children.items:
            result = call(s, child, result)
        return result
    if not is_pure_layer(layer):
        mode = " in training mode" * layer.training
        s.refuse(f"`{module.name}` is a {kind}{mode}, which may draw random numbers or change its own state")
    s.prologue.require(
        f"type({module.name}) is torch.nn.{kind} and is_pure_layer({module.name})", f"`{module.name}` has changed mode"
    )
    first = args[0] if args else None
    if isinstance(layer, _IDLE):
        return first
    if type(layer) in LOSS_LAYERS:
        function, options = LOSS_LAYERS[type(layer)]
        return apply(s, function, *args, **keywords, **{key: adopt(s, f"{module.name}.{key}", key) for key in options})
    in_place = getattr(layer, "inplace", False)
    if hasattr(layer, "inplace"):
        s.prologue.require(f"{module.name}.inplace == {in_place}", f"`{module.name}` has changed")
    if in_place:
        if not isinstance(first, Tensor) or not first.stored.owned or first.picks:
            s.refuse(f"`{module.name}` overwrites a tensor that others may hold")
    spelling = Spelling(s)
    items = (*args, Handle(s.prologue.input(module.name, module.name, Opaque("layer"))))
    parts = [*map(spelling.of, items), *(f"{name}={spelling.of(value)}" for name, value in keywords.items())]
    callee = parts.pop(len(args))
    learns = records_gradients(s)
    source = f"{callee}({', '.join(parts)})" if learns else f"without_grad({callee}, {', '.join(parts)})"
    if in_place:
        source = source.replace("{0}", "{0}.clone()")
    family, axes = _family(s, module, first) if len(args) + len(keywords) == 1 else (Family.OTHER, ())
    detail = 1 if family == Family.ROWS else None
    result = operate(
        s, source, spelling.values, family, name="layer", axes=axes, detail=detail, grad=learns, consumes=in_place
    )
    if in_place:
        _replace_everywhere(s, first, result)
    return result


def _replace_everywhere(s: Builder, old: Value | None, new: Value) -> None:
    assert isinstance(old, Tensor)
    for slot, value in s.state.items():
        if value == old:
            s.state[slot] = new
        elif old in getattr(value, "items", ()) or getattr(value, "base", None) == old.base:
            s.refuse("a layer overwrites a tensor that others hold")


def _family(s: Builder, module: Outside, first: Value | None) -> tuple[Family, tuple[int, ...]]:
    """Layers that treat all leading axes alike need no `vmap`."""
    layer = module.sample
    if isinstance(layer, _ELEMENTWISE):
        return Family.ALONG, ()
    if isinstance(layer, nn.Linear):
        return Family.ALONG, (-1,)
    if isinstance(layer, nn.LayerNorm) and len(layer.normalized_shape) == 1:
        s.prologue.require(f"len({module.name}.normalized_shape) == 1", f"`{module.name}` has changed")
        return Family.ALONG, (-1,)
    if isinstance(layer, nn.Embedding) and isinstance(first, Tensor):
        return Family.ALONG, ()
    rank, kind = first.rank if isinstance(first, Tensor) else 0, type(layer).__name__
    if spatial := re.fullmatch(r"(Conv|ConvTranspose|(Adaptive)?(Max|Avg)Pool)(\d)d", kind):
        if not getattr(layer, "return_indices", False):
            return Family.ROWS, (-rank,) if rank == int(spatial[4]) + 2 else ()
    for setting, suits in _BY_ROWS.get(kind.rstrip("123d") if "BatchNorm" in kind else kind, {}).items():
        if rank > 1 and suits(getattr(layer, setting)):
            s.prologue.require(
                f"{module.name}.{setting} == {getattr(layer, setting)!r}", f"`{module.name}` has changed"
            )
            return Family.ROWS, (-rank,)
    return Family.OTHER, ()
