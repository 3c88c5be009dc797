"""Tensors in the IR: their type, and the one node that carries every operation on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import torch

from speedwell.compiler.ir.formulas import EVERY, ITEM, Formula, Intrinsic, Method, Support, X
from speedwell.compiler.ir.nodes import Call, Const, Dim, Expr, Map, Var
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import Array, List, Scalar, Type


@dataclass(frozen=True)
class TensorType(Type):
    dtype: torch.dtype
    rank: int
    grad: bool = False
    """It may be part of an autograd graph."""
    owned: bool = False
    """The region made it, and it is no view."""
    sample: Any = field(default=None, compare=False, repr=False)
    """A plausible value, for asking the library what an operation gives."""

    @property
    def holds_floats(self) -> bool:
        return bool(self.dtype.is_floating_point or self.dtype.is_complex)


class Family(Enum):
    """How an operation is done for many trips at once. Its axes count from the end, so trips can go in front."""

    MAP = auto()
    """Element by element, with broadcasting. `detail` is the dtype that it computes in."""
    ALONG = auto()
    """Works along `axes` of its first operand, and treats any axes before them alike."""
    ROWS = auto()
    """Treats the rows of its first `detail` operands alike. If `axes` is empty they have no axis of rows yet."""
    JOIN = auto()
    """`cat` or `stack` of its operands."""
    CONTRACT = auto()
    """`detail` is its `einsum` equation."""
    RESHAPE = auto()
    READ = auto()
    """Operands: the tensor, and those of the `Pick`s in `detail`."""
    WRITE = auto()
    """As `READ`, and then the value. Its `name` is `set` or `add`."""
    POSITION = auto()
    """Checks an index against an extent. If its `name` is `wrap`, the index may be negative."""
    PLACES = auto()
    """Where a 1-D mask is true."""
    ITEM = auto()
    """From a tensor of rank 0 to a Python number."""
    HOLD = auto()
    """From a Python number to a tensor of rank 0, or to something that stands in for one."""
    FILL = auto()
    """A new tensor whose extents are its first operands. A longer one starts with the same values."""
    COLLECT = auto()
    """From a list to a tensor: `stack` or `cat`."""
    PAIRS = auto()
    """The two lists of all pairs `i < j`. Operands: the number of things, and that of pairs."""
    PART = auto()
    """One of several results."""
    OTHER = auto()
    """Any other pure call. `torch.vmap` batches it."""


READ, WRITE, ROWS = Intrinsic("read"), Intrinsic("write"), Intrinsic("rows")
"""The formulas of a `READ`, of a `WRITE`, and of a `COLLECT` that a pass has made."""
PLAIN_NUMBER = Support("plain_number")(X)
TRUE_PLACES = ITEM(Method("nonzero")(X), EVERY, 0)
AS_LEAF = Method("requires_grad_")(Method("detach")(X))

PICKED_FROM = "picked from"
"""The `detail` of a `COLLECT` that the original does not do: it takes one item of the list, as `max` does."""


class Pick(Enum):
    """How one axis is indexed. The value is the number of operands."""

    ALL = "", 0
    AT = "position", 1
    LISTED = "positions", 1
    SPAN = "start, length, step", 3


@dataclass(frozen=True)
class Op(Call):
    family: Family = Family.OTHER
    name: str = ""
    axes: tuple[int, ...] = ()
    detail: Any = None
    aliases: bool = False
    """The result may share memory with the first operand."""
    consumes: bool = False
    """The original overwrote its first operand, which is the same only if nothing else holds that."""
    sample: Any = field(default=None, compare=False, repr=False)
    place: tuple[str, int] = field(default=("", 0), compare=False, repr=False)


def moved_axis(axis: int, place: int) -> Formula:
    return Method("contiguous")(Method("movedim")(X, axis, place))


def picks_of(op: Op) -> list[tuple[Pick, tuple[Expr, ...]]]:
    rest = iter(op.args[1:])
    return [(pick, tuple(next(rest) for _ in range(pick.value[1]))) for pick in op.detail]


def dtype_of(of: Type) -> torch.dtype:
    if isinstance(of, List | Array):
        return dtype_of(of.element)
    found: torch.dtype = getattr(torch, of.name) if isinstance(of, Scalar) else of.dtype  # type: ignore[attr-defined]
    return found


def rank_of(of: Type) -> int:
    """A list counts as the stack of its items."""
    return 1 + rank_of(of.element) if isinstance(of, List) else of.rank if isinstance(of, TensorType | Array) else 0


def has_grad(of: Type) -> bool:
    return has_grad(of.element) if isinstance(of, List) else isinstance(of, TensorType) and of.grad


def sample_of(expr: Expr, definitions: Mapping[Var, Expr], inputs: Mapping[str, Any]) -> Any:
    """A plausible value. A number that nothing is known about is 1."""
    match expr:
        case Const(value):
            return value
        case Var(of=TensorType(sample=sample)):
            return sample
        case Var(name) if name in inputs:
            return inputs[name]
        case Var() if expr in definitions:
            return sample_of(definitions[expr], definitions, inputs)
        case Op(sample=sample) if sample is not None:
            return sample
        case Dim(array, axis) if isinstance(array.type, TensorType) or array.name in inputs:
            return sample_of(array, definitions, inputs).shape[axis]
        case Map(op, args):
            values = [arg.scalar.dtype.type(sample_of(arg, definitions, inputs)) for arg in args]
            try:
                with np.errstate(all="ignore"):
                    return np.asarray(PRIMITIVES[op].meaning(*values)).astype(expr.scalar.name).item()
            except (OverflowError, ValueError):
                pass
    return expr.scalar.dtype.type(1).item() if isinstance(expr.type, Scalar) else None
