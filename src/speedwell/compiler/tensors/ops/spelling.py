"""Writes a call of PyTorch as source, with its axes counted from the end."""

from dataclasses import replace
from typing import Any

import torch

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
    """Writes the source of a call, and collects the values that it mentions."""

    def __init__(self, s: Builder) -> None:
        self.s = s
        self.values: list[Value] = []

    def of(self, value: Value) -> str:
        s, value = self.s, value.ready(self.s)
        if isinstance(value, Number) and value.expr.type == BOOL:
            value = Static(s.static(value, "a flag"))
        if isinstance(value, Tensor | Number | Handle):
            self.values.append(surely(s, value) if isinstance(value, Tensor) else value)
            return f"{{{len(self.values) - 1}}}"
        if found := contents(s, value):
            items = "".join(f"{self.of(item)}, " for item in found.items)
            return f"[{items}]" if found.is_list else f"({items})"
        known = s.static(value, "an argument for PyTorch")
        if as_number(value):
            known = known.item() if hasattr(known, "item") else known
            return repr(known) if abs(known) < float("inf") else f"float('{known}')"
        if isinstance(known, torch.device):
            return f"torch.device({str(known)!r})"
        if not isinstance(known, str | torch.dtype | torch.memory_format | None):
            s.refuse(f"{value.describe()} is handed to PyTorch")
        return repr(known).replace("{", "{{").replace("}", "}}")

    def call(self, callee: str, args: tuple[Value, ...], keywords: dict[str, Value]) -> str:
        """A callee that starts with a dot is a method of the first argument."""
        parts = [*map(self.of, args), *(f"{name}={self.of(value)}" for name, value in keywords.items())]
        return f"{parts[0]}{callee}({', '.join(parts[1:])})" if callee[0] == "." else f"{callee}({', '.join(parts)})"


def spelled(
    s: Builder, callee: str, args: tuple[Value, ...], keywords: dict[str, Value], family: Family, **fields: Any
) -> Value:
    spelling = Spelling(s)
    source = spelling.call(callee, args, keywords)
    if family == Family.MAP:
        return mapped(s, source, spelling.values, fields["name"])
    return operate(s, source, spelling.values, family, **fields)


def mapped(s: Builder, source: str, values: list[Value], name: str, **fields: Any) -> Tensor:
    """An element-wise operation. It states its dtype, since an operand of rank 0 counts for more once batched."""
    args = [operand(s, value) for value in values]
    samples = [sample(s, arg) for arg in args if isinstance(arg.type, TensorType | Scalar)]
    common = torch.result_type(*samples[:2]) if name in _COMPARING and len(samples) > 1 else None
    grad = {"grad": False} if name.endswith("_like") else {}
    result = tensor_from(s, source, args, Family.MAP, name=name, detail=common, **grad, **fields)
    shapes = {tuple(map(s.ranges.normal, each.shape)) for each in values if isinstance(each, Tensor) and each.rank}
    return replace(result, extents=shapes.pop()) if len(shapes) == 1 else result


def axes_of(s: Builder, dim: Value, rank: int) -> tuple[int, ...]:
    given = s.static(dim, "an axis")
    axes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(type(axis) is int and -rank <= axis < rank for axis in axes):
        s.refuse(f"{given!r} is no axis of a {rank}-D tensor")
    return tuple(axis % rank - rank for axis in axes)
