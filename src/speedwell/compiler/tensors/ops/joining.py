"""`stack` and `cat`, of short lists and of those that a loop has filled."""

from collections.abc import Sequence
from functools import reduce

import torch

from speedwell.compiler.ir.formulas import Library, X, operands
from speedwell.compiler.ir.nodes import Append, Expr, For, Stmt
from speedwell.compiler.ir.types import List
from speedwell.compiler.ir.walk import blocks, statements
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import GrowingList, Indexed, Static, Value
from speedwell.compiler.tensors.nodes import Family, TensorType, dtype_of, has_grad, moved_axis
from speedwell.compiler.tensors.ops.indexing import item_of
from speedwell.compiler.tensors.ops.spelling import axes_of
from speedwell.compiler.tensors.ops.values import (
    Tensor,
    TensorNotes,
    converted,
    operate,
    sample,
    surely,
    tensor_from,
)


def joined(s: Builder, name: str, tensors: Value, dim: Value | None = None, axis: Value | None = None) -> Value | None:
    """`stack` or `cat`."""
    dim = dim or axis or Static(0)
    if isinstance(tensors, Indexed):
        tensors = apply(s, list, tensors)
    if isinstance(tensors, GrowingList):
        return _collected(s, name, tensors, dim)
    found = contents(s, tensors)
    parts = (
        [surely(s, item) for item in (part.ready(s) for part in found.items) if isinstance(item, Tensor)]
        if found
        else []
    )
    if not found or not parts or len(parts) != len(found.items):
        return None
    rank = max(part.rank for part in parts)
    axes = axes_of(s, dim, rank + (name == "stack"))
    dtype = reduce(torch.promote_types, (part.dtype for part in parts))
    formula = Library("torch", name)(list(operands(len(parts))), axes[0])
    family = Family.JOIN if all(part.rank == rank for part in parts) else Family.OTHER
    return operate(s, formula, [converted(s, part, dtype) for part in parts], family, name=name, axes=axes)


def _collected(s: Builder, name: str, items: GrowingList, dim: Value) -> Value | None:
    if items.item_form is None:
        s.give_up("an empty list is joined")
    of = items.item_form.types()[0] if items.item_form.types() else None
    if not isinstance(of, TensorType) or len(items.columns) > 2:
        return None
    if len(items.columns) == 2:
        s.check(item_of(s, apply(s, ".all()", stacked(s, items.columns[1]))).expr, "a number is used as a tensor")  # type: ignore[arg-type]
    [axis] = axes_of(s, dim, of.rank + (name == "stack"))
    if name == "cat":
        return stacked(s, items.columns[0], name, axis)
    result = stacked(s, items.columns[0])
    if axis == -result.rank:
        return result
    formula = moved_axis(-result.rank, axis)
    return tensor_from(s, formula, [result], Family.ALONG, axes=tuple(range(-result.rank, 0)))


def _appended(s: Builder, block: Sequence[Stmt], column: Expr) -> int:
    """A plausible number of items for these statements to append."""
    count = 0
    for stmt in block:
        inner = max((_appended(s, part, column) for part in blocks(stmt)), default=0)
        if inner and isinstance(stmt, For):
            inner *= max(1, len(range(sample(s, stmt.start), sample(s, stmt.stop), stmt.step)))
        count += inner + (isinstance(stmt, Append) and stmt.list == column)
    return count


def _item_sample(s: Builder, column: Expr) -> torch.Tensor:
    of = column.type.element  # type: ignore[attr-defined]
    if not isinstance(of, List):
        found: torch.Tensor = of.sample if isinstance(of, TensorType) else torch.ones((), dtype=dtype_of(of))
        return found
    rows = [stmt.value for stmt in statements(s.block) if isinstance(stmt, Append) and stmt.list == column]
    if not rows:
        s.refuse("a list of lists is made into a tensor far from where it is filled")
    width = _appended(s, s.block, rows[0]) // _appended(s, s.block, column)
    return torch.stack([_item_sample(s, rows[0])] * (width or 2))


def stacked(s: Builder, column: Expr, name: str = "stack", axis: int = 0, detail: str | None = None) -> Tensor:
    """One column of a growing list, as a tensor."""
    example = [[_item_sample(s, column)] * (_appended(s, s.block, column) or 2)]
    grad = has_grad(column.type) and not s.notes(TensorNotes).no_grad
    formula = Library("torch", name)(X, axis)
    return tensor_from(
        s, formula, [column], Family.COLLECT, name=name, axes=(axis,), detail=detail, samples=example, grad=grad
    )
