"""Where Python meets tensors: operators, builtins and attributes."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import torch

from speedwell.compiler.ir import formulas, make
from speedwell.compiler.ir.formulas import Builtin, Operator, Support, X, Y
from speedwell.compiler.ir.nodes import Var
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import FORMAT, boolean, truth
from speedwell.compiler.stage.forms import NumberForm
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.outside import adopt
from speedwell.compiler.stage.rules import ENTER, apply
from speedwell.compiler.stage.values import (
    NONE,
    GrowingList,
    Indexed,
    Maybe,
    Method,
    Static,
    Stream,
    Tuple,
    Value,
    as_number,
)
from speedwell.compiler.tensors.nodes import PICKED_FROM, Family, dtype_of
from speedwell.compiler.tensors.ops.calls import library_call, product
from speedwell.compiler.tensors.ops.indexing import item_of, plain, viewed, write
from speedwell.compiler.tensors.ops.joining import stacked
from speedwell.compiler.tensors.ops.spelling import mapped
from speedwell.compiler.tensors.ops.values import (
    Fields,
    Handle,
    Tensor,
    TensorForm,
    TensorNotes,
    as_leaf,
    converted,
    detached,
    device_of,
    surely,
    tensor_from,
    tensor_rule,
)

_BINARY = "add sub mul truediv floordiv mod pow and or xor lt le gt ge eq ne".split()  # noqa: SIM905
_OPERATORS = {
    **{name: Operator(name)(X, Y) for name in _BINARY},
    **{name: Operator(name)(X) for name in ("neg", "pos", "invert")},
    "abs": Builtin("abs")(X),
}
_WANT_NUMBERS = (range, *(f for f in vars(math).values() if callable(f) and f not in (math.prod, math.fsum, math.dist)))


def _operator(name: str, s: Builder, /, *values: Value, consumes: bool = False) -> Value | None:
    if not all(isinstance(value, Tensor) or as_number(value) for value in values):
        return Static(name == "ne") if name in ("eq", "ne") and NONE in values else None
    tensors = [value for value in values if isinstance(value, Tensor)]
    real = s.let(make.some(tensor.real for tensor in tensors))
    if real != make.TRUE and name in ("truediv", "floordiv", "mod"):
        divisor = truth(s, values[1])
        s.check(make.some([real, divisor]), "a division by zero")
    elif real != make.TRUE and name in ("pow", "and", "or", "xor", "invert"):
        whole = isinstance(values[-1], Static) and values[-1].value in (2, 3, 4)
        s.check(make.TRUE if whole and name == "pow" else real, "a number is used as a tensor")
    result = mapped(s, _OPERATORS[name], list(values), name, consumes=consumes)
    for tensor in (tensor for tensor in tensors if tensor.real != make.TRUE):
        # A number would give way to the other operand's dtype and rank.
        others = [other for other in tensors if other is not tensor]
        if (
            any((other.dtype, other.rank) != (result.dtype, result.rank) for other in others)
            and result.dtype != torch.bool
        ):
            if any(
                (other.dtype.is_floating_point and other.dtype != result.dtype) or other.rank != result.rank
                for other in others
            ):
                surely(s, tensor)
    return replace(result, real=real)


def _holders(s: Builder, base: Var) -> int:
    def count(value: Value) -> int:
        if isinstance(value, Tuple):
            return sum(map(count, value.items))
        return count(value.value) if isinstance(value, Maybe) else isinstance(value, Tensor) and value.base == base

    return sum(map(count, s.state.values()))


def _update(name: str, s: Builder, left: Tensor, right: Value) -> Value | None:
    """`left += right`. If nothing else can see `left`, a new tensor serves, and is easier to batch."""
    if not isinstance(right, Tensor) and not as_number(right):
        return None
    if left.stored.owned and not left.picks and _holders(s, left.base) <= 1:
        if isinstance(right, Tensor) and left.real == make.TRUE:
            if right.rank > left.rank or not torch.can_cast(right.dtype, left.dtype):
                s.give_up("an update in place does not fit its tensor")
            right = converted(s, right, left.dtype) if name in ("add", "sub") else right
        result = _operator(name, s, left, right, consumes=True)
        assert isinstance(result, Tensor)
        if result.dtype != left.dtype and not torch.can_cast(result.dtype, left.dtype):
            s.refuse("an update in place changes a tensor's dtype")
        return converted(s, result, left.dtype)
    left = surely(s, left)
    result = apply(s, getattr(operator, f"__{name}__"), left, right) if name not in ("add", "sub") else right
    given = result.dtype if isinstance(result, Tensor) else dtype_of(as_number(result).expr.type)  # type: ignore[union-attr]
    if not torch.can_cast(given, left.dtype):
        s.give_up("an update in place does not fit its tensor")
    write(s, left, apply(s, operator.neg, result) if name == "sub" else result, "add" if result is right else "set")
    s.notes(TensorNotes).last_update = left
    return left


for _name in _OPERATORS:
    tensor_rule(getattr(operator, f"__{_name}__"), among=Tensor)(partial(_operator, _name))
    if hasattr(operator, f"__i{_name}__"):
        tensor_rule(getattr(operator, f"__i{_name}__"), on=Tensor)(partial(_update, _name))
tensor_rule(abs, on=Tensor)(partial(_operator, "abs"))
tensor_rule(pow, among=Tensor)(lambda s, base, power: _operator("pow", s, base, power))
tensor_rule(operator.matmul, on=Tensor)(product)


def _on_numbers(function: Callable[..., Any], s: Builder, /, *values: Value) -> Value:
    return apply(s, function, *(plain(s, value) for value in values))


for _function in (bool, int, float, *_WANT_NUMBERS):
    tensor_rule(_function, among=Tensor)(partial(_on_numbers, _function))


def _extreme(name: str, s: Builder, items: Value) -> Value | None:
    """Python's `max` of many tensors: the first of the best, which alone gets the gradient."""
    if not isinstance(items, Tensor | GrowingList):
        site = s.site
        items = apply(s, list, items)
        s.site = site
    if found := contents(s, items):
        return (
            apply(s, {"max": max, "min": min}[name], *(found.items * (1 + (len(found.items) == 1))))
            if found.items
            else None
        )
    if isinstance(items, Tensor):
        columns = [surely(s, items)]
    elif isinstance(items, GrowingList) and items.item_form is None:
        s.give_up(f"`{name}` gets nothing")
    elif isinstance(items, GrowingList) and isinstance(items.item_form, TensorForm | NumberForm):
        columns = [stacked(s, column, detail=PICKED_FROM) for column in items.columns]
    else:
        return None
    if columns[0].rank != 1:
        return None
    first = Support(f"first_{name}")(X)
    best = tensor_from(s, first, columns[:1], Family.ALONG, name=f"arg{name}", axes=(-1,), detail=())
    chosen = [viewed(s, column, [item_of(s, best).expr]) for column in columns]
    if isinstance(items, Tensor):
        return chosen[0]
    if isinstance(items.item_form, TensorForm):
        return replace(chosen[0], real=item_of(s, chosen[1]).expr) if chosen[1:] else chosen[0]
    assert items.item_form
    return items.item_form.value(iter([item_of(s, each).expr for each in chosen]))


for _function in (max, min):
    tensor_rule(_function, on=(Tensor, GrowingList, Stream))(partial(_extreme, _function.__name__))


@tensor_rule(operator.contains, on=Tensor)
def _contains(s: Builder, tensor: Tensor, wanted: Value) -> Value:
    return apply(s, bool, apply(s, ".any()", apply(s, operator.eq, tensor, wanted)))


@tensor_rule(getattr, on=(Tensor, Fields))
def _attribute(s: Builder, owner: Tensor | Fields, key: Static) -> Value | None:
    if isinstance(owner, Fields):
        return owner.items[owner.names.index(key.value)] if key.value in owner.names else None
    return Method(owner, key.value) if callable(getattr(torch.Tensor, key.value, None)) else None


@tensor_rule(".shape", ".size()", on=Tensor)
def _shape(s: Builder, tensor: Tensor, dim: Value = NONE) -> Value:
    shape = Fields(tuple(map(integer, surely(s, tensor).shape)))
    return shape if dim == NONE else apply(s, operator.getitem, shape, dim)


@tensor_rule(".numel()", ".nelement()", torch.numel, on=Tensor)
def _count(s: Builder, tensor: Tensor) -> Value:
    return integer(s.let(reduce(partial(make.apply, "multiply"), surely(s, tensor).shape, make.ONE)))


tensor_rule(".ndim", ".dim()", on=Tensor)(lambda s, tensor: Static(surely(s, tensor).rank))
tensor_rule(".dtype", on=Tensor)(lambda s, tensor: Static(surely(s, tensor).dtype))
tensor_rule(".device", on=Tensor)(lambda s, tensor: device_of(s))
tensor_rule(".T", on=Tensor)(lambda s, tensor: apply(s, ".t()", tensor))
tensor_rule(".data", ".detach()", torch.detach, on=Tensor)(lambda s, tensor: detached(s, surely(s, tensor)))
tensor_rule(torch.is_tensor)(lambda s, x: boolean(x.real) if isinstance(x, Tensor) else as_number(x) and Static(False))
tensor_rule(torch.device)(
    lambda s, name: name if isinstance(name, Handle) else Static(torch.device(s.static(name, "a device")))
)


def _known(s: Builder, source: str) -> Value:
    return Static(s.static(adopt(s, source, "on_gpu"), f"`{source}`"))


@tensor_rule(".is_cuda", on=Tensor)
def _is_on_gpu(s: Builder, tensor: Tensor) -> Value | None:
    """Only of an input, since a region may move what it makes."""
    return _known(s, f"{tensor.base.name}.is_cuda") if tensor.base in s.prologue.inputs else None


tensor_rule(torch.cuda.is_available)(lambda s: _known(s, "torch.cuda.is_available()"))


@tensor_rule(FORMAT, on=Tensor, raw=True)
def _formatted(s: Builder, tensor: Tensor, conversion: Value, spec: Value) -> Value | None:
    """A plain tensor of rank 0 is formatted as its number, and a parameter is not."""
    if tensor.rank or conversion != Static(-1) or (tensor.base in s.prologue.inputs and not tensor.picks):
        return None
    return apply(s, FORMAT, item_of(s, surely(s, tensor)), conversion, spec)


@tensor_rule(isinstance, on=Tensor)
def _is_instance(s: Builder, tensor: Tensor, classes: Value) -> Value | None:
    return boolean(tensor.real) if classes == Static(torch.Tensor) else None


@tensor_rule(".tolist()", on=Tensor)
def _as_list(s: Builder, tensor: Tensor) -> Value:
    if not (tensor := surely(s, tensor)).rank:
        return item_of(s, tensor)
    return apply(s, list, Indexed(tensor.shape[0], lambda at: _as_list(s, viewed(s, tensor, [at]))))


@tensor_rule(torch.autograd.Variable, on=Tensor)
def _variable(s: Builder, tensor: Tensor, requires_grad: Value | None = None) -> Value | None:
    tensor = surely(s, tensor)
    return as_leaf(s, tensor) if requires_grad and s.static(requires_grad, "a flag") else detached(s, tensor)


class _NoGrad(Value):
    pass


tensor_rule(torch.no_grad)(lambda s: _NoGrad())


@tensor_rule(ENTER, on=_NoGrad)
def _without_gradients(s: Builder, manager: Value, body: Static) -> Value:
    before, s.notes(TensorNotes).no_grad = s.notes(TensorNotes).no_grad, True
    try:
        body.value()
    finally:
        s.notes(TensorNotes).no_grad = before
    return NONE


def _method(name: str, s: Builder, /, *args: Value, **keywords: Value) -> Value:
    found = library_call(s, formulas.Method(name), *args, **keywords)
    return found or s.refuse(f"`.{name}()` of a tensor has no batched form here")


# Last, so that the rules above come first, and by name, so that NumPy's rules for the same names never see a tensor.
for _name in dir(torch.Tensor):
    if not _name.startswith("_") and callable(getattr(torch.Tensor, _name)):
        tensor_rule(f".{_name}()", on=Tensor)(partial(_method, _name))
