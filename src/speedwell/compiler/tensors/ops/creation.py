"""`zeros`, `arange` and the like, whose sizes may differ from trip to trip."""

import operator
from dataclasses import replace

import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Callee, Library
from speedwell.compiler.ir.linear import minus
from speedwell.compiler.ir.nodes import Expr
from speedwell.compiler.ir.types import INT
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import PY_INT, Cell, Number, Static, Tuple, Value, as_number, number
from speedwell.compiler.tensors.nodes import Family
from speedwell.compiler.tensors.ops.indexing import plain
from speedwell.compiler.tensors.ops.spelling import spelled
from speedwell.compiler.tensors.ops.values import Tensor, converted


def _plain(s: Builder, value: Value) -> Value:
    found = contents(s, value) if isinstance(value, Tuple | Cell) else None
    return Tuple(tuple(plain(s, item) for item in found.items)) if found else plain(s, value)


def _filled(s: Builder, callee: Callee, shape: tuple[Expr, ...], *rest: Value, **keywords: Value) -> Tensor:
    sizes = tuple(number(extent, PY_INT) for extent in shape)
    made = spelled(s, callee, (*sizes,) if callee.name == "arange" else (Tuple(sizes), *rest), keywords, Family.FILL)
    assert isinstance(made, Tensor)
    return replace(made, extents=shape)


def created(s: Builder, callee: Callee, args: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
    s.prologue.require(f"torch.get_default_dtype() == {torch.get_default_dtype()}", "the default dtype has changed")
    name, args = callee.name, tuple(_plain(s, arg) for arg in args)
    sizes = args[0].items if args and isinstance(args[0], Tuple) else args
    are_integers = bool(sizes) and all((found := as_number(size)) and found.expr.type == INT for size in sizes)
    if name == "arange" and are_integers and len(args) <= 2 and set(keywords) <= {"dtype", "device"}:
        start, stop = (Static(0), *args)[-2:]
        dtype = s.static(keywords.pop("dtype", Static(None)), "a dtype") or torch.int64
        s.require(make.at_most(index_of(s, start), index_of(s, stop)), "`arange` counts backwards")
        steps = _filled(s, callee, (s.let(s.ranges.normal(minus(index_of(s, stop), index_of(s, start)))),), **keywords)
        moved = steps if start == Static(0) else apply(s, operator.add, steps, start)
        assert isinstance(moved, Tensor)
        return replace(converted(s, moved, dtype), extents=steps.shape)
    if name not in ("zeros", "ones", "full") or not are_integers:
        return spelled(s, callee, args, keywords, Family.OTHER, name=name)
    shape, rest = tuple(index_of(s, size) for size in sizes), args[1:] if name == "full" else ()
    made = _filled(s, callee, shape, *rest, **keywords)
    if (
        rest
        and isinstance(rest[0], Number)
        and (made.dtype.is_floating_point or (made.dtype == torch.int64 and rest[0].expr.type == INT))
    ):
        ones = _filled(s, Library("torch", "ones"), shape, **(keywords | {"dtype": Static(made.dtype)}))
        return apply(s, operator.mul, ones, rest[0])
    return made
