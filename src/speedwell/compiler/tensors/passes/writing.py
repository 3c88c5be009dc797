"""For the passes that add steps on tensors to a program."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from speedwell.compiler.ir.nodes import Alloc, Assign, Expr, Stmt, Var
from speedwell.compiler.ir.types import Array, List, Opaque, Scalar, Type
from speedwell.compiler.ir.walk import Names
from speedwell.compiler.tensors.nodes import (
    PLAIN_NUMBER,
    READ,
    ROWS,
    WRITE,
    Family,
    Op,
    Pick,
    TensorType,
    dtype_of,
    has_grad,
    rank_of,
)


def tensor_like(of: Type, rank: int | None = None) -> TensorType:
    """For the same numbers, in the same number of axes unless a rank is given."""
    rank = rank_of(of) if rank is None else rank
    return TensorType(dtype_of(of), rank, has_grad(of), sample=torch.zeros((1,) * rank, dtype=dtype_of(of)))


class Writer:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.block: list[Stmt] = []

    @contextmanager
    def nested(self) -> Iterator[list[Stmt]]:
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer

    def bind(self, value: Expr, stem: str = "") -> Var:
        self.block.append(Assign(var := self.names.fresh(value.type, stem), value))
        return var

    def new_list(self, item: Type, stem: str = "") -> Var:
        return self.bind(Alloc((), of=List(tensor_like(item) if isinstance(item, Array) else item)), stem)

    def stacked(self, items: Var) -> Var:
        return self.bind(Op(ROWS, (items,), family=Family.COLLECT, name="rows", of=tensor_like(items.type)))

    def read(self, base: Var, index: tuple[Expr, ...], of: Type) -> Var:
        """A view, or the number in it if `of` is a scalar."""
        picks = (Pick.AT,) * len(index) + (Pick.ALL,) * rank_of(of)
        view = Op(READ, (base, *index), family=Family.READ, detail=picks, aliases=True, of=tensor_like(of))
        return self.number(self.bind(view), of) if isinstance(of, Scalar) else self.bind(view)

    def number(self, tensor: Var, of: Scalar) -> Var:
        return self.bind(Op(PLAIN_NUMBER, (tensor,), family=Family.ITEM, of=of))

    def write(self, base: Var, index: tuple[Expr, ...], value: Expr, name: str) -> None:
        args, picks = (base, *index, value), (Pick.AT,) * len(index)
        self.bind(Op(WRITE, args, "effect", family=Family.WRITE, name=name, detail=picks, of=Opaque("")))
