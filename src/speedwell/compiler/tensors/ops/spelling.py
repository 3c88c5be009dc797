"""Makes a formula of a call of PyTorch, with its axes counted from the end."""

from dataclasses import replace
from typing import Any

import torch

from speedwell.compiler.ir.formulas import Callee, Constant, Formula, Items, Library, Operand
from speedwell.compiler.ir.types import BOOL, Scalar
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.values import Number, Static, Value, as_number
from speedwell.compiler.tensors.nodes import Family, TensorType
from speedwell.compiler.tensors.ops.values import (
    Handle,
    Tensor,
    operand,
    operate,
    sample,
    surely,
    tensor_from,
)

_COMPARING = frozenset("eq ne lt le gt ge isclose".split())  # noqa: SIM905


class Spelling:
    """Makes the formula of a call, and collects the values that are its operands."""

    def __init__(self, s: Builder) -> None:
        self.s = s
        self.values: list[Value] = []

    def of(self, value: Value) -> Formula:
        s, value = self.s, value.ready(self.s)
        if isinstance(value, Number) and value.expr.type == BOOL:
            value = Static(s.static(value, "a flag"))
        if isinstance(value, Tensor | Number | Handle):
            self.values.append(surely(s, value) if isinstance(value, Tensor) else value)
            return Operand(len(self.values) - 1)
        if found := contents(s, value):
            return Items(tuple(map(self.of, found.items)), found.is_list)
        known = s.static(value, "an argument for PyTorch")
        if as_number(value):
            return Constant(known.item() if hasattr(known, "item") else known)
        if isinstance(known, torch.device):
            return Library("torch", "device")(str(known))
        if not isinstance(known, str | torch.dtype | torch.memory_format | None):
            s.refuse(f"{value.describe()} is handed to PyTorch")
        return Constant(known)

    def call(self, callee: Callee, args: tuple[Value, ...], keywords: dict[str, Value]) -> Formula:
        """The operands are numbered in order, those of the keywords last."""
        positional = [self.of(arg) for arg in args]
        return callee(*positional, **{name: self.of(value) for name, value in keywords.items()})


def spelled(
    s: Builder, callee: Callee, args: tuple[Value, ...], keywords: dict[str, Value], family: Family, **fields: Any
) -> Value:
    spelling = Spelling(s)
    formula = spelling.call(callee, args, keywords)
    if family == Family.MAP:
        return mapped(s, formula, spelling.values, fields["name"])
    return operate(s, formula, spelling.values, family, **fields)


def mapped(s: Builder, formula: Formula, values: list[Value], name: str, **fields: Any) -> Tensor:
    """An element-wise operation. It states its dtype, since an operand of rank 0 counts for more once batched."""
    args = [operand(s, value) for value in values]
    samples = [sample(s, arg) for arg in args if isinstance(arg.type, TensorType | Scalar)]
    common = torch.result_type(*samples[:2]) if name in _COMPARING and len(samples) > 1 else None
    grad = {"grad": False} if name.endswith("_like") else {}
    result = tensor_from(s, formula, args, Family.MAP, name=name, detail=common, **grad, **fields)
    shapes = {tuple(map(s.ranges.normal, each.shape)) for each in values if isinstance(each, Tensor) and each.rank}
    return replace(result, extents=shapes.pop()) if len(shapes) == 1 else result


def axes_of(s: Builder, dim: Value, rank: int) -> tuple[int, ...]:
    given = s.static(dim, "an axis")
    axes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(type(axis) is int and -rank <= axis < rank for axis in axes):
        s.refuse(f"{given!r} is no axis of a {rank}-D tensor")
    return tuple(axis % rank - rank for axis in axes)
