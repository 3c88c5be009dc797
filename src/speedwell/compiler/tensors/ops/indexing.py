"""Subscripts of tensors: views, gathers, masks and stores."""

import operator
from dataclasses import replace
from itertools import pairwise

import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import EVERY, ITEM, Method, Operator, Support, X, Y, operands
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import Const, Expr, Var
from speedwell.compiler.ir.types import BOOL, FLOAT, INT, Opaque
from speedwell.compiler.ops.core.arithmetic import index_of
from speedwell.compiler.ops.core.indexing import sliced
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.evaluate import truth
from speedwell.compiler.stage.loops import integer
from speedwell.compiler.stage.rules import apply
from speedwell.compiler.stage.values import (
    NONE,
    PY_BOOL,
    PY_FLOAT,
    PY_INT,
    Indexed,
    Number,
    Slice,
    Static,
    Tuple,
    Value,
    as_number,
    number,
)
from speedwell.compiler.tensors.nodes import PLAIN_NUMBER, TRUE_PLACES, WRITE, Family, Op, TensorType
from speedwell.compiler.tensors.ops.values import (
    Listed,
    Picks,
    Span,
    Tensor,
    TensorNotes,
    bind,
    converted,
    definition,
    detached,
    encoded,
    materialised,
    operand,
    recipe,
    sample,
    surely,
    tensor_from,
    tensor_rule,
)

_IN_RANGE = Support("in_range")(X, Y)
_ALL = Slice(NONE, NONE, NONE)


def item_of(s: Builder, tensor: Tensor) -> Number:
    """The Python number in a tensor of one element."""
    for extent in tensor.shape:
        s.require(make.equal(extent, 1), "a tensor of several elements is used as a number")
    single = operand(s, viewed(s, tensor, [make.ZERO] * tensor.rank))
    kind = PY_FLOAT if tensor.dtype.is_floating_point else PY_BOOL if tensor.dtype == torch.bool else PY_INT
    op = Op(PLAIN_NUMBER, (single,), family=Family.ITEM, sample=sample(s, single).item(), of=kind.scalar)
    return number(bind(s, op), kind)


def plain(s: Builder, value: Value) -> Value:
    """A tensor as the number in it, for where Python wants one."""
    return item_of(s, value) if isinstance(value, Tensor) else value


def _position(s: Builder, index: Expr, extent: Expr) -> Expr:
    known = s.ranges.normal(index)
    if isinstance(known, Const) and known.value < 0:
        s.require(make.at_most(-known.value, extent), "an index is out of range")
        return s.let(s.ranges.normal(plus(extent, known)))
    from_start = s.assume(make.at_most(0, index))
    if from_start and s.assume(make.below(index, extent)):
        return known
    name = "bounded" if from_start else "wrap"
    op = Op(_IN_RANGE, (known, extent), family=Family.POSITION, name=name, sample=sample(s, index), of=INT)
    checked = bind(s, op)
    return known if from_start else checked


def viewed(s: Builder, tensor: Tensor, picks: list[Expr | Span | None]) -> Tensor:
    """A view of a view. The positions are known to be in range."""
    rest = iter(picks)
    composed: list[Expr | Span | Listed | None] = []
    for old in tensor.all_picks:
        new = None if isinstance(old, Expr) else next(rest, None)
        if isinstance(old, Span) and new:
            start = s.ranges.normal(plus(old.start, times(new.start if isinstance(new, Span) else new, old.step)))
            new = replace(new, start=start, step=old.step * new.step) if isinstance(new, Span) else start
        composed.append(new or old)
    return replace(tensor, picks=tuple(composed) if any(composed) else ())


def _spelled_out(s: Builder, tensor: Tensor, key: Value) -> list[Value]:
    parts = [part.ready(s) for part in (key.items if isinstance(key, Tuple) and not key.is_list else [key])]
    for at, part in enumerate(parts):
        if isinstance(part, Tensor) and part.dtype in (torch.int64, torch.int32) and not part.rank:
            parts[at] = item_of(s, part)
        elif isinstance(part, Slice):
            parts[at] = Slice(*(plain(s, end.ready(s)) for end in (part.start, part.stop, part.step)))
        elif not isinstance(part, Tensor | Static | Number):
            parts[at] = apply(s, torch.tensor, part)
        elif (found := as_number(part)) and found.expr.type in (BOOL, FLOAT):
            s.refuse("a tensor is indexed by a number that is no integer")
    used = sum(_axes_used(part) for part in parts)
    if used > tensor.rank:
        s.give_up("a tensor gets too many indices")
    dots = parts.index(Static(...)) if Static(...) in parts else len(parts)
    return [*parts[:dots], *[_ALL] * (tensor.rank - used), *parts[dots + 1 :]]


def _axes_used(part: Value) -> int:
    if isinstance(part, Tensor) and part.dtype == torch.bool:
        return part.rank
    return part not in (NONE, Static(...))


def _basic(s: Builder, tensor: Tensor, key: Value) -> tuple[Tensor, list[Value]]:
    """The view that the integers and slices give, and what is left of the key."""
    picks: list[Expr | Span | None] = []
    left: list[Value] = []
    for part in _spelled_out(s, tensor := surely(s, tensor), key):
        if isinstance(part, Tensor) or part in (NONE, _ALL):
            picks += [None] * _axes_used(part)
            left.append(part)
        elif isinstance(part, Slice):
            start, length, step = sliced(s, part, tensor.shape[len(picks)])
            picks.append(Span(start, length, step, sample(s, length)))
            left.append(_ALL)
            if step < 0:
                s.give_up("a tensor is sliced backwards")
        else:
            picks.append(_position(s, index_of(s, part), tensor.shape[len(picks)]))
    return viewed(s, tensor, picks), left


def _listed(s: Builder, view: Tensor, left: list[Value]) -> Tensor | None:
    """The view with one axis indexed by a 1-D tensor, if that is all that the key does."""
    given = [(at, part) for at, part in enumerate(left) if part != _ALL]
    if len(given) != 1 or not isinstance(index := given[0][1], Tensor) or index.rank != 1:
        return None
    at = given[0][0]
    if index.dtype == torch.bool:
        s.require(make.equal(index.shape[0], view.shape[at]), "a mask has the wrong length")
        mask = operand(s, index)
        full = [torch.ones_like(sample(s, mask))]
        positions = tensor_from(s, TRUE_PLACES, [mask], Family.PLACES, samples=full).base
    elif index.dtype in (torch.int64, torch.int32):
        wide = operand(s, converted(s, index, torch.int64))
        op = Op(_IN_RANGE, (wide, view.shape[at]), family=Family.POSITION, name="wrap", of=wide.type)
        positions = bind(s, op)
    else:
        return None
    axis = [axis for axis, pick in enumerate(view.all_picks) if not isinstance(pick, Expr)][at]
    if view.all_picks[axis]:
        view, axis = Tensor(materialised(s, view)), at
    picks: Picks = (*view.all_picks[:axis], Listed(positions), *view.all_picks[axis + 1 :])
    return replace(view, picks=picks)


@tensor_rule(operator.getitem, on=Tensor)
def subscript(s: Builder, tensor: Tensor, key: Value) -> Value:
    view, left = _basic(s, detached(s, tensor) if s.notes(TensorNotes).no_grad else tensor, key)
    if gathered := _listed(s, view, left):
        return Tensor(materialised(s, gathered), extents=gathered.shape)
    indices = [part for part in left if isinstance(part, Tensor)]
    if not indices:
        for axis in (at - len(left) for at, part in reversed(list(enumerate(left))) if part == NONE):
            view = tensor_from(s, Method("unsqueeze")(X, axis), [view], Family.ALONG, name="unsqueeze", axes=(axis,))
        return view
    if len(indices) == 1 and left[0] == indices[0] and indices[0].dtype == torch.bool and indices[0].rank > 1:
        for mine, theirs in zip(view.shape, indices[0].shape, strict=False):
            s.require(make.equal(mine, theirs), "a mask has the wrong shape")
        flat = (apply(s, ".flatten()", each, Static(0), Static(indices[0].rank - 1)) for each in (view, indices[0]))
        if NONE not in left:
            return apply(s, operator.getitem, *flat)
    given = iter(operands(len(left), 1))
    picks = (EVERY if part == _ALL else None if part == NONE else next(given) for part in left)
    return tensor_from(s, ITEM(X, *picks), [view, *indices], Family.OTHER)


def write(s: Builder, view: Tensor, value: Value, name: str = "set") -> None:
    if s.notes(TensorNotes).no_grad and view.stored.grad:
        s.refuse("a tensor with gradients is overwritten under `no_grad`")
    if isinstance(value, Tensor):
        while value.rank > view.rank:
            s.require(make.equal(value.shape[0], 1), "a value has too many axes for its place")
            value = viewed(s, value, [make.ZERO])
        if value.stored.grad and not s.notes(TensorNotes).no_grad and not view.stored.grad:
            _joins_the_graph(s, view)
    args, kinds = encoded(view)
    op = Op(WRITE, (*args, operand(s, value)), "effect", family=Family.WRITE, name=name, detail=kinds, of=Opaque(""))
    s.notes(TensorNotes).last_write = bind(s, op)


def _joins_the_graph(s: Builder, view: Tensor) -> None:
    """What was staged as free of gradients no longer is, so staging starts over without that belief."""
    if view.dtype.is_floating_point and ("all gradients", None) not in s.demands:
        s.demand(("all gradients", None), otherwise="a value with gradients is stored")


def _is_same_place(s: Builder, first: tuple[Expr, ...], view: Tensor, since: set[Var]) -> bool:
    """Whether these operands of a read pick this very view."""
    second = encoded(view)[0]
    recipes = [[recipe(s, arg, since) for arg in args[1:]] for args in (first, second)]
    return first[0] == second[0] and recipes[0] == recipes[1]


def _increment(s: Builder, view: Tensor, value: Value) -> Value | None:
    """`x`, if the value was just computed as `view + x`. Sums can be batched where other updates cannot."""
    op, operations = definition(s, value), s.notes(TensorNotes).operations
    if not op or op.callee != Operator("add") or not isinstance(value, Tensor) or value.dtype != view.dtype:
        return None
    earlier, amount = op.args
    read = operations.get(earlier)
    if not read or (read.family, read.detail) != (Family.READ, encoded(view)[1]) or not isinstance(earlier, Var):
        return None
    since, order = {earlier}, list(operations)
    if not _is_same_place(s, read.args, view, since):
        return None
    if (written := s.notes(TensorNotes).last_write) and order.index(written) > min(map(order.index, since)):
        return None
    return Tensor(amount) if isinstance(amount, Var) and isinstance(amount.type, TensorType) else number(amount)


def _is_view(s: Builder, value: Value, view: Tensor) -> bool:
    """As it is when `x[i] += y` stores what it has updated."""
    if not isinstance(value, Tensor) or encoded(value)[1] != encoded(view)[1]:
        return False
    return value == view or (
        value == s.notes(TensorNotes).last_update and _is_same_place(s, encoded(value)[0], view, set())
    )


@tensor_rule(operator.setitem, on=Tensor)
def _store(s: Builder, tensor: Tensor, key: Value, value: Value) -> Value | None:
    view, left = _basic(s, tensor, key)
    if not isinstance(value, Tensor) and not as_number(value):
        return None
    if all(part == _ALL for part in left):
        if amount := _increment(s, view, value):
            write(s, view, amount, "add")
        elif not _is_view(s, value, view):
            write(s, view, value)
        return NONE
    single = not isinstance(value, Tensor) or not value.rank
    mask = left[0]
    if single and isinstance(mask, Tensor) and mask.dtype == torch.bool and all(part == _ALL for part in left[1:]):
        for mine, theirs in zip(view.shape, mask.shape, strict=False):
            s.require(make.equal(mine, theirs), "a mask has the wrong shape")
        spread = subscript(s, mask, Tuple((Static(...), *[NONE] * (view.rank - mask.rank))))
        write(s, view, apply(s, ".masked_fill()", view, spread, value))
        return NONE
    scattered = _listed(s, view, left)
    if not scattered or scattered.base != view.base:
        return None
    write(s, scattered, value)
    return NONE


@tensor_rule(iter, ".unbind()", torch.unbind, on=Tensor)
def _rows(s: Builder, tensor: Tensor, dim: Value | None = None) -> Value | None:
    if not (tensor := surely(s, tensor)).rank:
        s.give_up("a tensor of rank 0 is iterated over")
    if s.notes(TensorNotes).no_grad:
        tensor = detached(s, tensor)
    axis = s.static(dim, "an axis") % tensor.rank if dim else 0
    return Indexed(tensor.shape[axis], lambda at: viewed(s, tensor, [*[None] * axis, at]))


@tensor_rule(".split()", torch.split, on=Tensor)
def _batches(s: Builder, tensor: Tensor, size: Value, dim: Value | None = None) -> Value | None:
    if not (tensor := surely(s, tensor)).rank:
        return None
    axis = s.static(dim, "an axis") % tensor.rank if dim else 0
    if found := contents(s, size):
        ends = [make.ZERO]
        for width in (index_of(s, plain(s, item)) for item in found.items):
            s.require(make.at_most(0, width), "a size is negative")
            ends.append(s.let(plus(ends[-1], width)))
        s.require(make.equal(ends[-1], tensor.shape[axis]), "the parts do not add up to the whole")
        keys = (Tuple((*[_ALL] * axis, Slice(integer(a), integer(b), NONE))) for a, b in pairwise(ends))
        return Tuple(tuple(subscript(s, tensor, key) for key in keys))
    if not as_number(size):
        return None
    rows, width = tensor.shape[axis], index_of(s, size)
    s.require(make.every([make.below(0, width), make.below(0, rows)]), "nothing is split, or into nothing")

    def batch(at: Expr) -> Value:
        start = s.let(times(at, width))
        length = s.let(make.apply("minimum", width, minus(rows, start)))
        return viewed(s, tensor, [*[None] * axis, Span(start, length, 1, min(sample(s, width), sample(s, rows)))])

    return Indexed(s.let(make.apply("floor_divide", plus(rows, width, -1), width)), batch)


@tensor_rule(".index_select()", torch.index_select, on=Tensor)
def _selected(s: Builder, tensor: Tensor, dim: Value, index: Value) -> Value | None:
    if not isinstance(index, Tensor) or index.rank != 1 or index.dtype != torch.int64 or not tensor.rank:
        return None
    never_negative = apply(s, ".all()", apply(s, operator.ge, index, Static(0)))
    s.check(truth(s, never_negative), "an index is out of range")
    return subscript(s, tensor, Tuple((*[_ALL] * (s.static(dim, "an axis") % tensor.rank), index)))


@tensor_rule(len, on=Tensor)
def _length(s: Builder, tensor: Tensor) -> Value:
    return integer(surely(s, tensor).shape[0]) if tensor.rank else s.give_up("a tensor of rank 0 has no length")


@tensor_rule(operator.getitem, among=Tensor)
def _indexed_by_tensor(s: Builder, container: Value, key: Value) -> Value | None:
    if isinstance(key, Tensor) and not key.rank and not key.dtype.is_floating_point and key.dtype != torch.bool:
        return (
            None
            if contents(s, key) or type(getattr(container, "sample", None)) is dict
            else apply(s, operator.getitem, container, item_of(s, key))
        )
    return None


@tensor_rule(operator.index, on=Tensor)
def _as_index(s: Builder, tensor: Tensor) -> Value | None:
    return item_of(s, tensor) if not tensor.rank and tensor.dtype in (torch.int64, torch.int32) else None
