"""Tensors made from numbers, lists and NumPy arrays, and NumPy arrays made from tensors."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Support, X
from speedwell.compiler.ir.nodes import Expr, Stride
from speedwell.compiler.ir.types import SCALAR_NAMES, Array, Scalar
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.ops.python.user_contents import Member
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import truth
from speedwell.compiler.stage.forms import ListForm, NumberForm
from speedwell.compiler.stage.loops import indexed
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import (
    NONE,
    PY_FLOAT,
    GrowingList,
    Kind,
    NdArray,
    Number,
    Outside,
    Range,
    Static,
    Tuple,
    Value,
    as_number,
    number,
    whole,
)
from speedwell.compiler.tensors.nodes import Family, Op, dtype_of
from speedwell.compiler.tensors.ops.indexing import item_of, viewed
from speedwell.compiler.tensors.ops.joining import joined, stacked
from speedwell.compiler.tensors.ops.values import (
    Fields,
    Span,
    Tensor,
    TensorForm,
    TensorNotes,
    as_leaf,
    bind,
    converted,
    detached,
    device_of,
    operand,
    sample,
    surely,
    tensor_from,
    tensor_rule,
)

_LEGACY = ("FloatTensor", "DoubleTensor", "LongTensor", "IntTensor", "BoolTensor", "ByteTensor")

_TENSOR = Library("torch", "tensor")


@tensor_rule(".numpy()", on=Tensor)
def _as_array(s: Builder, tensor: Tensor) -> NdArray | Number | None:
    name, tensor = str(tensor.dtype).removeprefix("torch."), surely(s, tensor)
    if name not in SCALAR_NAMES:
        return None
    if (tensor := detached(s, tensor) if s.notes(TensorNotes).no_grad else tensor).stored.grad:
        s.refuse("a tensor that needs gradients is made into an array")
    s.prologue.require(f"{device_of(s).var.name}.type == 'cpu'", "tensors that become arrays are not on the CPU")
    if not tensor.rank:
        return number(make.cast(item_of(s, tensor).expr, Scalar(name)), Kind(Scalar(name), zero_dimensional=True))
    of = Array(Scalar(name), tensor.rank, contiguous=False)
    return whole(bind(s, Op(X, (operand(s, tensor),), family=Family.MAP, aliases=True, of=of)), tensor.shape)


def _from_array(s: Builder, array: NdArray) -> Tensor | None:
    walked = [pick for pick in array.picks if isinstance(pick, Stride)]
    if [pick.axis for pick in walked] != list(range(array.rank)) or any(pick.step < 0 for pick in walked):
        return None
    example = s.prologue.samples.get(array.base.name)
    if example is None:
        example = np.ones([max(1, sample(s, extent)) for extent in array.base_shape], array.scalar.name)
    base = tensor_from(s, Support("array_as_tensor")(X), [array.base], Family.MAP, aliases=True, samples=[example])
    base = replace(base, extents=array.base_shape)
    picks: list[Expr | Span | None] = [
        Span(pick.start, array.shape[pick.axis], pick.step, sample(s, array.shape[pick.axis]))
        if isinstance(pick, Stride)
        else pick
        for pick in array.picks
    ]
    return viewed(s, base, picks)


def _gathered(s: Builder, data: Value) -> tuple[Tensor, bool] | None:
    """Numbers, or nested lists of them, at full precision. Also whether they are Python's own floats."""
    if isinstance(data, Outside | Member | Range):
        data = apply(s, list, indexed(s, data))
    if found := as_number(data):
        formula = _TENSOR(X, dtype=dtype_of(found.expr.type))
        return tensor_from(s, formula, [found], Family.HOLD), PY_FLOAT in found.kinds
    if isinstance(data, Tensor):
        return detached(s, data), False
    if isinstance(data, NdArray):
        return (tensor, False) if (tensor := _from_array(s, data)) else None
    if isinstance(data, GrowingList):
        form = data.item_form
        while isinstance(form, ListForm) and len(data.columns) == 1:
            form = form.item
        if not isinstance(form, NumberForm | TensorForm) or (isinstance(form, TensorForm) and form.type.rank):
            return None
        return detached(s, stacked(s, data.columns[0])), isinstance(form, NumberForm) and PY_FLOAT in form.kinds
    if (items := contents(s, data)) is None:
        return None
    if not items.items:
        return tensor_from(s, Library("torch", "zeros")(0), [], Family.OTHER), True
    given = [item.ready(s) for item in items.items]
    parts = [_gathered(s, item_of(s, x) if isinstance(x, Tensor) and x.rank else x) for x in given]
    if not all(parts):
        return None
    result = joined(s, "stack", Tuple(tuple(replace(part[0], real=make.TRUE) for part in parts if part)))
    assert isinstance(result, Tensor)
    return result, all(
        part[1] or part[0].dtype != torch.float64 for part in parts if part
    ) and result.dtype == torch.float64


@tensor_rule(torch.tensor)
def _tensor(
    s: Builder, data: Value, dtype: Value = NONE, device: Value = NONE, requires_grad: Value = NONE
) -> Value | None:
    if s.static(requires_grad, "a flag"):
        made = _tensor(s, data, dtype, device)
        return as_leaf(s, made) if isinstance(made, Tensor) else None
    if not (found := _gathered(s, data)):
        return None
    tensor, weak = found
    s.prologue.require(f"torch.get_default_dtype() == {torch.get_default_dtype()}", "the default dtype has changed")
    wanted = s.static(dtype, "a dtype") or (torch.get_default_dtype() if weak else tensor.dtype)
    if dtype == NONE and isinstance(data, GrowingList) and len(data.columns) > 1:
        _require_one_dtype(s, data)
    if number := as_number(data):
        tensor = tensor_from(s, _TENSOR(X, dtype=wanted), [number], Family.HOLD)
    fresh = wanted != tensor.dtype or (tensor.stored.owned and not tensor.picks and not isinstance(data, Tensor))
    result = converted(s, surely(s, tensor), wanted) if fresh else apply(s, ".clone()", tensor)
    return result if device == NONE else apply(s, ".clone()", apply(s, ".to()", result, device))


def _require_one_dtype(s: Builder, items: GrowingList) -> None:
    """Items of several classes give the widest one's dtype, provided that it is among them."""
    marks = stacked(s, items.columns[1])
    if isinstance(items.item_form, NumberForm):
        [*_, widest] = sorted(items.item_form.kinds, key=lambda kind: (kind.scalar.is_float, not kind.weak, kind.code))
        marks = apply(s, operator.eq, marks, Static(widest.code))  # type: ignore[assignment]
    s.check(truth(s, apply(s, ".any()", marks)), "a list holds other classes of number")


@tensor_rule(torch.as_tensor, torch.from_numpy)
def _shared(s: Builder, data: Value, dtype: Value = NONE, device: Value = NONE) -> Value | None:
    tensor = _from_array(s, data) if isinstance(data, NdArray) else data
    if not isinstance(tensor, Tensor):
        return tensor and _tensor(s, data, dtype, device)
    wanted = [value for value in (dtype, device) if value != NONE]
    return apply(s, ".to()", tensor, *wanted) if wanted else tensor


def _legacy(dtype: torch.dtype | None, s: Builder, /, *args: Value) -> Value | None:
    wanted = Static(dtype or torch.get_default_dtype())
    if all(map(as_number, args)) or isinstance(args[0], Fields):
        return apply(s, torch.zeros, *(args or [Static(0)]), dtype=wanted)
    return _tensor(s, args[0], wanted) if len(args) == 1 and not isinstance(args[0], Tensor) else None


for _name in _LEGACY:
    tensor_rule(getattr(torch, _name))(partial(_legacy, getattr(torch, _name).dtype))
tensor_rule(torch.Tensor)(partial(_legacy, None))
