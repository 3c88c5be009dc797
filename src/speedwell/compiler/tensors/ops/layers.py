"""The user's tensors and modules, each under a guard. Their own `forward` is inlined, and a library layer is called."""

import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Method, Operand, Support
from speedwell.compiler.ir.printer import call_source
from speedwell.compiler.ir.types import Opaque
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import NEW_LIST
from speedwell.compiler.stage.functions import call
from speedwell.compiler.stage.guards import named
from speedwell.compiler.stage.outside import ADOPTERS, adopt, member_kind
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply
from speedwell.compiler.stage.values import Choice, Outside, Partial, Slice, Static, Tuple, Value
from speedwell.compiler.tensors.nodes import Family, TensorType
from speedwell.compiler.tensors.ops.indexing import plain
from speedwell.compiler.tensors.ops.losses import LOSS_LAYERS
from speedwell.compiler.tensors.ops.spelling import Spelling
from speedwell.compiler.tensors.ops.values import (
    Handle,
    Tensor,
    TensorNotes,
    device_of,
    operate,
    records_gradients,
    tensor_rule,
    when_active,
)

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
    s.prologue.expect("expect_tensors", (str(sample.dtype), str(sample.ndim)), named(name))
    if floats and not grad:
        s.prologue.expect("expect_no_gradients", (), named(name))
    is_another = s.notes(TensorNotes).first_device(f"{name}.device") != f"{name}.device" and sample.ndim
    s.prologue.expect("expect_on", (device_of(s).var.name,), named(name) if is_another else ())
    return Tensor(s.prologue.input(name, label, TensorType(sample.dtype, sample.ndim, grad, sample=sample.detach())))


ADOPTERS.insert(0, when_active(_adopt))


@tensor_rule(OTHER_FUNCTION, on=Static)
def _new_layer(s: Builder, cls: Static, /, *args: Value, **keywords: Value) -> Value | None:
    """One without state, as in `nn.MSELoss()(x, y)`, is made once by the prologue."""
    if not any(cls.value is layer for layer in _STATELESS):
        return None
    kind, spelling = cls.value.__name__, Spelling(s)
    formula = spelling.call(Library("torch.nn", kind), args, keywords)
    source = call_source(formula, *(_argument(s, each) for each in spelling.values))
    s.prologue.run(f"{(name := unused_name(kind.lower(), s.prologue.taken))} = {source}")
    return adopt(s, name, name)


def _argument(s: Builder, value: Value) -> str:
    if isinstance(value, Tensor) and not value.picks and value.base in s.prologue.inputs:
        return value.base.name
    return repr(s.static(value, "a setting of a layer"))


def _is_module(value: Outside) -> bool:
    return value.is_a(nn.Module)


def _inherits(s: Builder, module: Outside, method: str) -> bool:
    same = f"type({module.name}).{method} is torch.nn.Module.{method}"
    return bool(s.prologue.ask(same, f"`{module.name}` has another `{method}`"))


def _has_own_forward(s: Builder, module: Outside) -> bool:
    own = f"'forward' in vars({module.name}) or kind_of_member(type({module.name}), 'forward') == 'function'"
    return bool(s.prologue.ask(own, f"`{module.name}` has another `forward`"))


def _is_pure(s: Builder, module: Outside) -> bool:
    return s.prologue.passes("expect_pure_layers", (), named(module.name))


def _setting(s: Builder, module: Outside, name: str) -> Any:
    if name in ("inplace", "return_indices") and _is_pure(s, module):
        return False
    return s.prologue.ask(f"getattr({module.name}, {name!r}, None)", f"`{module.name}` has another `{name}`")


@tensor_rule(getattr, on=Outside)
def _attribute(s: Builder, owner: Outside, key: Static) -> Value | None:
    """A module finds its parameters through `__getattr__`, which is known to do nothing else."""
    if _is_module(owner) and s.prologue.passes("expect_parts", (owner.name,), (repr(key.value),)):
        return adopt(s, f"{owner.name}.{key.value}", key.value)
    if not _is_module(owner) or not _inherits(s, owner, "__getattr__"):
        return None
    name, changed = key.value, f"`{owner.name}.{key.value}` has changed"
    member = member_kind(s, f"type({owner.name})", name)
    if member == "property" or not s.prologue.ask(f"hasattr({owner.name}, {name!r})", changed):
        return None
    if member == "library function":
        if name == "forward" and not _has_own_forward(s, owner):
            return Partial(Static(_forward), (owner,))
        s.refuse(f"`.{name}()` of a module has no compiled form")
    s.refuse(f"`{name}` is computed by code")


@tensor_rule(setattr, on=Outside, raw=True)
def _set_attribute(s: Builder, owner: Outside, key: Value, value: Value) -> None:
    if _is_module(owner):
        s.refuse("it assigns an attribute of a module")


def _children(s: Builder, owner: Outside) -> Value | None:
    if owner.cls not in _CONTAINERS:
        return None
    count = s.prologue.ask(f"len({owner.name})", f"`{owner.name}` has other layers")
    listed = s.prologue.bind(f"list({owner.name})", f"{owner.name}_layers")
    return apply(s, NEW_LIST, Tuple(tuple(adopt(s, f"{listed}[{at}]", f"{owner.name}_{at}") for at in range(count))))


@tensor_rule(operator.getitem, on=Outside)
def _child(s: Builder, owner: Outside, key: Value) -> Value | None:
    """One that the data picks is a branch for each child, on the trips that pick it."""
    if not isinstance(children := _children(s, owner), Tuple):
        return None
    if isinstance(key, Static | Slice) or owner.cls is nn.ParameterList:
        return apply(s, operator.getitem, children, key)
    return Choice(children.items, position_in(s, index_of(s, plain(s, key)), make.const(len(children.items))))


for _function in (iter, len):
    tensor_rule(_function, on=Outside)(
        lambda s, owner, function=_function: (found := _children(s, owner)) and apply(s, function, found)
    )


@tensor_rule(operator.call, on=Outside)
def _call(s: Builder, module: Outside, /, *args: Value, **keywords: Value) -> Value | None:
    if not _is_module(module):
        return None
    if s.prologue.passes("expect_no_hooks", (), named(module.name)):
        return call(s, adopt(s, f"{module.name}.forward", "forward"), *args, **keywords)
    if _is_pure(s, module):
        return _layer(s, module, *args, **keywords)
    if not _inherits(s, module, "__call__"):
        return None
    if not s.prologue.ask(f"has_no_hooks({module.name})", f"`{module.name}` has hooks"):
        s.refuse(f"`{module.name}` has hooks, which would run less often")
    if _has_own_forward(s, module):
        return call(s, adopt(s, f"{module.name}.forward", "forward"), *args, **keywords)
    return _layer(s, module, *args, **keywords)


class _Forward:
    """Stands for the `forward` of a library's layer."""


_forward = _Forward()


@tensor_rule(_forward)
def _layer(s: Builder, module: Outside, /, *args: Value, **keywords: Value) -> Value | None:
    if module.cls is nn.Sequential and len(args) == 1 and isinstance(children := _children(s, module), Tuple):
        [result] = args
        for child in children.items:
            result = call(s, child, result)
        return result
    if not _is_pure(s, module) and not s.prologue.ask(
        f"is_pure_layer({module.name})", f"`{module.name}` has changed mode"
    ):
        kind = module.describe() + " in training mode" * _setting(s, module, "training")
        s.refuse(f"`{module.name}` is {kind}, which may draw random numbers or change its own state")
    first = args[0] if args else None
    if module.is_a(_IDLE):
        return first
    if module.cls in LOSS_LAYERS:
        function, settings = LOSS_LAYERS[module.cls]
        return apply(s, function, *args, **keywords, **{key: adopt(s, f"{module.name}.{key}", key) for key in settings})
    in_place = bool(_setting(s, module, "inplace"))
    if in_place:
        if not isinstance(first, Tensor) or not first.stored.owned or first.picks:
            s.refuse(f"`{module.name}` overwrites a tensor that others may hold")
    spelling = Spelling(s)
    layer = Handle(s.prologue.input(module.name, module.name, Opaque("layer")))
    *given, callee = map(spelling.of, (*args, layer))
    assert isinstance(callee, Operand)
    options = {name: spelling.of(value) for name, value in keywords.items()}
    if in_place:
        given[0] = Method("clone")(given[0])
    learns = records_gradients(s)
    formula = callee(*given, **options) if learns else Support("without_grad")(callee, *given, **options)
    family, axes = _family(s, module, first) if len(args) + len(keywords) == 1 else (Family.OTHER, ())
    detail = 1 if family == Family.ROWS else None
    result = operate(
        s, formula, spelling.values, family, name="layer", axes=axes, detail=detail, grad=learns, consumes=in_place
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
    if module.is_a(_ELEMENTWISE):
        return Family.ALONG, ()
    if module.is_a(nn.Linear):
        return Family.ALONG, (-1,)
    if module.is_a(nn.LayerNorm) and s.prologue.ask(
        f"len({module.name}.normalized_shape) == 1", "a norm has other axes"
    ):
        return Family.ALONG, (-1,)
    if module.is_a(nn.Embedding) and isinstance(first, Tensor):
        return Family.ALONG, ()
    rank, kind = first.rank if isinstance(first, Tensor) else 0, module.cls.__name__
    if spatial := re.fullmatch(r"(Conv|ConvTranspose|(Adaptive)?(Max|Avg)Pool)(\d)d", kind):
        if not _setting(s, module, "return_indices"):
            return Family.ROWS, (-rank,) if rank == int(spatial[4]) + 2 else ()
    for setting, suits in _BY_ROWS.get(kind.rstrip("123d") if "BatchNorm" in kind else kind, {}).items():
        if rank > 1 and suits(_setting(s, module, setting)):
            return Family.ROWS, (-rank,)
    return Family.OTHER, ()
