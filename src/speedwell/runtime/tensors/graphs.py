"""Makes one graph for all trips behave as the loop's many graphs do.

The batch is computed from stand-ins for the tensors that want gradients, so its graph is apart from the program's. It
can then be tried before it is handed back, and a backward pass through one result does not use up that of another.
"""

import contextlib
import functools
import itertools
import math
import sys
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import torch

from ..guards.failures import require
from .lists import BlockList
from .slopes import dropped_lanes, spare_lanes

_ONE: Any = object()
"""The seed of a lone number, which PyTorch makes by itself."""
_MOST_PASSES = 8
_USED_ITEM_BY_ITEM: dict[int, CodeType] = {}
"""The fast paths whose lists have met more backward passes than that. Each pass works through the whole batch."""


class Handed(NamedTuple):
    """A result: a tensor, or a list of them."""

    value: Any
    drops: bool = False
    """Its graph may hold trips that the loop's does not."""
    doubted: tuple[str, ...] = ()
    """The inputs that may be in no other trips."""


class DetachedInput(NamedTuple):
    inner: torch.Tensor
    outer: torch.Tensor
    """Where its gradient goes, in the program's graph."""
    owner: tuple[str, int]
    """The input that it belongs to, and which item of it, if that is a list."""


class GraphPart(NamedTuple):
    tensor: torch.Tensor
    by_rows: bool = False
    """Each row is handed back as a tensor of its own."""


def _edge(tensor: torch.Tensor) -> Any:
    return (tensor.grad_fn, tensor.output_nr) if tensor.grad_fn else id(tensor)


def _upstream(parts: Sequence[GraphPart], ends: Any) -> tuple[set[Any], list[Any]]:
    """The nodes from which these are computed, as far as the `ends`, and which of those it meets."""
    nodes: set[Any] = {part.tensor.grad_fn for part in parts}
    met: dict[Any, None] = {}
    pending = list(nodes)
    while pending:
        for edge in pending.pop().next_functions:
            if (node := edge[0]) is None:
                continue
            if edge in ends or not node.next_functions:
                met[edge if edge in ends else id(node.variable)] = None
            elif node not in nodes:
                nodes.add(node)
                pending.append(node)
    return nodes, list(met)


def _parts_of(value: Any) -> list[GraphPart]:
    """Those with a history. The items of a list that are rows of one tensor stay together."""
    if not isinstance(value, BlockList):
        return [GraphPart(value)] if isinstance(value, torch.Tensor) and value.grad_fn else []
    found = []
    if not value.depth:  # one tensor may be several blocks, and a result too
        value.blocks = [block if type(block) is list else block[:] for block in value.blocks]
    for block in [value.items()] if value.depth else value.blocks:
        if isinstance(block, list):
            found += [part for item in block for part in _parts_of(item)]
        elif block.grad_fn:
            found.append(GraphPart(block, by_rows=True))
    return found


def _exchanged(value: Any, outer: dict[int, Any]) -> Any:
    if not isinstance(value, BlockList):
        return outer.get(id(value), value)
    value.blocks = [
        [_exchanged(item, outer) for item in block] if type(block) is list else outer.get(id(block), block)
        for block in value.blocks
    ]
    return value


def _without_slot(slot: int, gradients: Any) -> Any:
    return tuple(None if at == slot else each for at, each in enumerate(gradients))


class Bundle:
    """Results that are computed from the same stand-ins. To the program they are one step of its graph."""

    def __init__(self, graph: "SeparateGraph", parts: list[GraphPart], sources: list[DetachedInput]) -> None:
        self.graph, self.parts, self.sources = graph, parts, sources
        self.passes = 0
        self.may_drop = False
        """Its graph may have lanes that the loop leaves out, other than those in `dropped`."""
        self.dropped: dict[Any, torch.Tensor] = {}
        self.slopes: Sequence[Any] = ()
        """The gradients of a lone number, if a trial has worked them out already."""

    def backward(self, seeds: Sequence[Any], create_graph: bool = False) -> Sequence[Any]:
        """With a seed or None for each part. It stops at a source that is itself a result."""
        pairs = [(part.tensor, seed) for part, seed in zip(self.parts, seeds, strict=True) if seed is not None]
        if not pairs:
            return [None] * len(self.sources)
        roots, seeds = zip(*pairs, strict=True)
        ends = [source.inner for source in self.sources]
        with torch.enable_grad(), contextlib.ExitStack() as hooks:
            spare_lanes(self.dropped, hooks)
            for end in (end for end in ends if end.grad_fn):
                hooks.enter_context(end.grad_fn.register_prehook(functools.partial(_without_slot, end.output_nr)))
            total = roots[0] if seeds[0] is _ONE else Seeding.apply(seeds, *roots)
            found: Sequence[Any] = torch.autograd.grad(
                total, ends, retain_graph=True, create_graph=create_graph, allow_unused=True
            )
        return found

    def try_out(self, doubted: Sequence[str]) -> None:
        """Declines unless all slopes are finite, which makes a zero as good as a trip left out."""
        tensors, self.may_drop = [part.tensor for part in self.parts], True
        is_number = [each.numel() for each in tensors] == [1]
        seeds = [_ONE] if is_number else [_uneven_ones(each) for each in tensors]
        if not math.isfinite(sum(sizes := list(map(_largest, found := self.backward(seeds))))):
            self._spare()
            sizes = list(map(_largest, found := self.backward(seeds)))
            require(math.isfinite(sum(sizes)), "a gradient is not finite, perhaps in a trip that the loop leaves out")
        owners = [source.owner for source in self.sources]
        reached = {owner for owner, size in zip(owners, sizes, strict=True) if size}
        unsure = (owner for owner in owners if doubted and owner[0] in (*doubted, ""))
        require(reached.issuperset(unsure), "a gradient is zero, and the loop's may be None")
        if is_number and tensors[0].dtype in (torch.float32, torch.float64):
            self.slopes = found

    def _spare(self) -> None:
        if self.may_drop:
            nodes, leaves = _upstream(self.parts, ())
            whole = Bundle(self.graph, self.parts, [self.graph.stand_ins[leaf] for leaf in leaves])
            with torch.no_grad(), torch.autograd.set_detect_anomaly(False):
                nans = [torch.full_like(part.tensor, math.nan) for part in self.parts]
                self.dropped, self.may_drop = dropped_lanes(nodes, lambda: whole.backward(nans)), False

    def gradients(self, arriving: Sequence[Any]) -> Sequence[Any]:
        """For a backward pass of the program's, which has a gradient or None for each tensor that it was given."""
        if torch.is_grad_enabled():
            return self._differentiable(arriving)
        if self.slopes and arriving[0] is not None and _is_plain_factor(factor := arriving[0].reshape(())):
            return [each if each is None else each * factor for each in self.slopes]
        return self.backward(self._seeds(arriving))

    def _seeds(self, arriving: Sequence[Any]) -> list[Any]:
        seeds, rest = [], iter(arriving)
        for tensor, by_rows in self.parts:
            seeds.append(_rows_or_zeros(list(itertools.islice(rest, len(tensor))), tensor) if by_rows else next(rest))
        self.passes += any(part.by_rows for part in self.parts) and any(each is None for each in arriving)
        if self.passes > _MOST_PASSES:
            _USED_ITEM_BY_ITEM[id(self.graph.maker)] = self.graph.maker
        return seeds

    def _differentiable(self, arriving: Sequence[Any]) -> list[Any]:
        """Under `create_graph` the gradients are results in their turn."""
        self._spare()  # a second derivative can be infinite where the first is not
        graph = self.graph.continued()
        found = self.backward([graph.stand_in(seed, ("", 0)) for seed in self._seeds(arriving)], create_graph=True)
        outer: dict[int, Any] = dict(graph.originals)
        for parts in filter(None, map(_parts_of, found)):
            sources = [graph.stand_ins[end] for end in _upstream(parts, ())[1]]
            bundle = Bundle(graph, parts, sources)
            bundle.dropped = self.dropped
            outer |= bundle.joined()
        return [_exchanged(each, outer) for each in found]

    def joined(self) -> dict[int, Any]:
        """The program's tensor for each part, or its list of rows, by the part's `id`."""
        in_use = [self] * self.graph.lasts
        made = JoinGraphs.apply(self, in_use, *(source.outer for source in self.sources))
        # A product with this 1 saves it, and nothing else holds the bundle between passes. So it is freed, with all
        # that its graph has saved, when each result is gone or has had its last backward pass: as in the loop.
        holder, weak = torch.ones((), device="cpu"), weakref.ref(self)
        vars(holder)["bundle"] = self

        def hold(_: Any) -> None:
            if not in_use and (bundle := weak()):
                in_use.append(bundle)

        def result(value: torch.Tensor) -> torch.Tensor:
            if self.graph.lasts:
                return value.clone()
            product: Any = value * holder
            product.grad_fn.register_prehook(hold)
            return product

        held = map(result, made)
        return {
            id(tensor): list(itertools.islice(held, len(tensor))) if by_rows else next(held)
            for tensor, by_rows in self.parts
        }


class JoinGraphs(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, bundle: Bundle, in_use: list[Bundle], *sources: torch.Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.in_use = in_use
        values = [(tensor.detach(), by_rows) for tensor, by_rows in bundle.parts]
        return tuple(each for tensor, by_rows in values for each in (tensor.unbind() if by_rows else (tensor,)))

    @staticmethod
    def backward(ctx: Any, *arriving: Any) -> Any:
        bundle = ctx.in_use[0] if ctx.in_use[0].graph.lasts else ctx.in_use.pop()
        return None, None, *bundle.gradients(arriving)


class Seeding(torch.autograd.Function):  # type: ignore[misc]
    """A number whose gradients are the seeds. Handing them to `autograd.grad` would import SymPy, which takes long."""

    @staticmethod
    def forward(ctx: Any, seeds: Sequence[torch.Tensor], *roots: torch.Tensor) -> Any:
        ctx.seeds = seeds
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> Any:
        return None, *ctx.seeds


class PresentHistory(torch.autograd.Function):  # type: ignore[misc]
    """The same tensor, with the history that it has now, whatever is done to it in place later."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> Any:
        ctx.set_materialize_grads(False)
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient


def _uneven_ones(like: torch.Tensor) -> torch.Tensor:
    """Equal weights would cancel in a `softmax`."""
    return torch.linspace(1, 2, like.numel(), dtype=like.dtype, device=like.device).view(like.shape)


def _largest(gradient: Any) -> float:
    return 0.0 if gradient is None or not gradient.numel() else float(gradient.abs().max())


def _is_plain_factor(factor: torch.Tensor) -> bool:
    try:
        return math.isfinite(factor)
    except RuntimeError:  # under `is_grads_batched` it is many numbers
        return False


def _rows_or_zeros(rows: list[Any], like: torch.Tensor) -> Any:
    given = [at for at, row in enumerate(rows) if row is not None]
    if not given:
        return None
    stacked = torch.stack([rows[at] for at in given])
    if len(given) == len(rows):
        return stacked
    return torch.zeros_like(like).index_copy(0, torch.tensor(given, device=like.device), stacked)


class SeparateGraph:
    """For one call of a fast path. Its inputs `enter`, and its results `leave`.

    It `lasts` if the loop's graph saves no tensors, and so takes any number of backward passes.
    """

    def __init__(self, lasts: bool = False, maker: CodeType | None = None) -> None:
        self.lasts, self.maker = lasts, maker or sys._getframe(1).f_code
        self.stand_ins: dict[int, DetachedInput] = {}
        self.originals: dict[int, torch.Tensor] = {}
        if torch.is_grad_enabled() and not maker:
            require(id(self.maker) not in _USED_ITEM_BY_ITEM, "its results get one backward pass each")
            require(not torch.jit.is_tracing(), "the program is being traced")
            with torch.autograd.graph.disable_saved_tensors_hooks("saved tensors have hooks"):
                pass  # it raises under `checkpoint`, which would take a trial for the backward pass

    def continued(self) -> "SeparateGraph":
        graph = SeparateGraph(self.lasts, self.maker)
        graph.stand_ins, graph.originals = dict(self.stand_ins), dict(self.originals)
        return graph

    def enter(self, value: Any, name: str) -> Any:
        """A tensor, a list of them or one of PyTorch's layers, with stand-ins for all that wants gradients."""
        if not torch.is_grad_enabled():
            return value
        if isinstance(value, list | tuple):
            return [self.stand_in(item, (name, at)) for at, item in enumerate(value)]
        return self.stand_in(value, (name, 0))

    def stand_in(self, value: Any, owner: tuple[str, int]) -> Any:
        if isinstance(value, torch.nn.Module):
            layer = object.__new__(type(value))
            vars(layer).update(self.stand_in(vars(value), owner))
            return layer
        if isinstance(value, dict) and value:
            return {key: self.stand_in(item, owner) for key, item in value.items()}
        if not isinstance(value, torch.Tensor) or not value.requires_grad:
            return value
        require(torch.autograd.forward_ad.unpack_dual(value).tangent is None, "a tensor is dual")
        inner = value.detach().requires_grad_()
        self.stand_ins[id(inner)] = DetachedInput(inner, value if value.is_leaf else PresentHistory.apply(value), owner)
        self.originals[id(inner)] = value
        return inner

    def leave(self, *results: Handed) -> list[Any]:
        """The same values, as part of the program's graph."""
        outer: dict[int, Any] = dict(self.originals)
        known: dict[Any, DetachedInput] = dict(self.stand_ins)
        waiting = _once_each(results)
        self._require_own_memory([part for _, parts in waiting for part in parts])
        # A result that another is computed from stays on that one's way, for the sake of hooks and `autograd.grad`.
        ends = {_edge(tensor) for _, parts in waiting for tensor, by_rows in parts if not by_rows}
        traced = [(result, parts, _upstream(parts, ends)[1]) for result, parts in waiting]
        while traced:
            groups: dict[Any, list[Any]] = {}
            for each in traced:
                if all(end in known for end in each[2]):
                    groups.setdefault(id(each) if each[0].doubted else frozenset(each[2]), []).append(each)
            require(groups, "the items of a list are computed from each other")
            traced = [each for each in traced if not all(end in known for end in each[2])]
            for group in groups.values():
                handed, lists, met = zip(*group, strict=True)
                bundle = Bundle(self, [part for parts in lists for part in parts], [known[end] for end in met[0]])
                if any(result.drops or result.doubted for result in handed):
                    self._try_out(bundle, handed[0])
                outer |= bundle.joined()
                whole = (tensor for tensor, by_rows in bundle.parts if not by_rows)
                known |= {_edge(tensor): DetachedInput(tensor, outer[id(tensor)], ("", id(tensor))) for tensor in whole}
        return [_exchanged(result.value, outer) for result in results]

    def _try_out(self, bundle: Bundle, result: Handed) -> None:
        is_uneven = result.doubted and any(source.owner[0] in (*result.doubted, "") for source in bundle.sources)
        require(
            not (is_uneven and isinstance(result.value, BlockList)), "the items of a list may use different parameters"
        )
        with torch.autograd.set_detect_anomaly(False):
            bundle.try_out(result.doubted)

    def _require_own_memory(self, parts: list[GraphPart]) -> None:
        """Each is handed back as a copy."""
        homes = [tensor.untyped_storage().data_ptr() for tensor, by_rows in parts if not by_rows and tensor.numel()]
        taken = {each.inner.untyped_storage().data_ptr() for each in self.stand_ins.values()}
        require(len(set(homes) - taken) == len(homes), "a result is a view of another tensor")


def _once_each(results: Sequence[Handed]) -> list[tuple[Handed, list[GraphPart]]]:
    """One tensor may be in several results, or several times in a list."""
    seen: set[int] = set()
    found = []
    by_value = {id(result.value): result for result in sorted(results, key=lambda each: (each.doubted, each.drops))}
    for result in by_value.values():
        parts = {id(part.tensor): part for part in _parts_of(result.value)}
        if fresh := [part for key, part in parts.items() if key not in seen]:
            found.append((result, fresh))
        seen.update(parts)
    return found
