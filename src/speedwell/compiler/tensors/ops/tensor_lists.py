"""A long list of tensors that the user's program holds, read as the rows of one tensor."""

import operator
from dataclasses import dataclass
from typing import Any

import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Support, X
from speedwell.compiler.ir.nodes import Expr, Load, Var
from speedwell.compiler.ir.types import INT, Array, Opaque
from speedwell.compiler.ops.core.arithmetic import index_of, position_in
from speedwell.compiler.ops.core.sequences import has_items
from speedwell.compiler.ops.python.user_columns import CLAIMS, Cells
from speedwell.compiler.ops.python.user_contents import Member, Population, class_of, flat_position, give_way, samples
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.outside import ADOPTERS, outside
from speedwell.compiler.stage.values import Indexed, Slice, Value
from speedwell.compiler.tensors.nodes import Family
from speedwell.compiler.tensors.ops.indexing import plain, viewed
from speedwell.compiler.tensors.ops.values import (
    Span,
    Tensor,
    TensorNotes,
    device_of,
    tensor_from,
    tensor_rule,
    when_active,
)
from speedwell.runtime.tensors.inputs import are_alike

_SHORT = 8
"""A list of no more items is spelled out, as a tuple is."""


@dataclass(frozen=True)
class Pieces(Value):
    rows: Tensor
    lengths: Var | None
    """Of each piece's first axis, if they differ."""

    def item(self, s: Builder, position: Expr) -> Tensor:
        if not self.lengths:
            return viewed(s, self.rows, [position])
        length = s.bind(Load(self.lengths, (position,)))
        s.ranges.learn(make.at_most(0, length))
        return viewed(s, self.rows, [position, Span(make.ZERO, length, 1, self.rows.stored.sample.shape[1])])

    def describe(self) -> str:
        return "a list of tensors"


def _adopt(s: Builder, name: str, sample: Any, label: str) -> Value | None:
    found = _pieces(s, name, sample, label) if type(sample) in (list, tuple) and len(sample) > _SHORT else None
    if found:
        s.adopted.originals[found] = outside(s, name, label)
    return found


@dataclass(frozen=True)
class _Inside(Cells):
    """The tensors at one place in each of the user's tuples, dicts or objects."""

    population: Population
    pieces: Pieces

    def read(self, s: Builder, index: tuple[Expr, ...]) -> Value:
        return self.pieces.item(s, s.let(flat_position(s, Member(self.population, index))))


def _claim(s: Builder, population: Population) -> Cells | None:
    if not issubclass(class_of(s, population), torch.Tensor):
        return None
    found = _pieces(s, population.name, samples(s, population), population.name)
    return _Inside(population, found) if found else give_way(s, population, "holds tensors that are not alike")


def _pieces(s: Builder, name: str, sample: Any, label: str) -> Pieces | None:
    if not isinstance(first := sample[0], torch.Tensor) or not are_alike(sample, first.dtype, first.ndim):
        return None
    s.prologue.require(f"are_alike({name}, {first.dtype}, {first.ndim})", f"`{label}` holds other kinds of tensor")
    if not first.requires_grad:
        s.prologue.require(f"not is_tracked({name}[0])", f"`{label}` now needs gradients")
    s.notes(TensorNotes).first_device(f"{name}[0].device")
    device_of(s)
    lengths = None
    if len({each.shape for each in sample}) > 1:
        lengths = s.prologue.input(f"np.array(list(map(len, {name})))", f"{label}_lengths", Array(INT, 1), private=True)
    stack = Support("padded_stack") if lengths else Library("torch", "stack")
    with s.at_start():
        held = s.prologue.input(name, label, Opaque("tensors"))
        return Pieces(tensor_from(s, stack(X), [held], Family.OTHER, aliases=True, grad=first.requires_grad), lengths)


ADOPTERS.insert(0, when_active(_adopt))
CLAIMS.append(when_active(_claim))
tensor_rule(len, on=Pieces)(lambda s, pieces: integer(pieces.rows.shape[0]))
tensor_rule(bool, on=Pieces)(has_items)
tensor_rule(iter, on=Pieces)(lambda s, pieces: Indexed(pieces.rows.shape[0], lambda at: pieces.item(s, at)))


@tensor_rule(operator.getitem, on=Pieces)
def _piece(s: Builder, pieces: Pieces, key: Value) -> Value | None:
    if isinstance(key, Slice):
        return None
    return pieces.item(s, position_in(s, index_of(s, plain(s, key)), pieces.rows.shape[0]))
