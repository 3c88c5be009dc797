"""Offers the `DataLoader` in each `DataLoader(...)`. Its cost lies elsewhere, in the passes over what it builds."""

import ast
import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speedwell.fixing.child.hot_regions import Offer
from speedwell.fixing.heat import LEAST_SHARE, Cover, Heat
from speedwell.observe.capture import Arrivals
from speedwell.observe.loaders import Site
from speedwell.observe.regions import Block, last_line
from speedwell.observe.sampler import Stack
from speedwell.recipes.feeding import FEW_PASSES
from speedwell.verify.outcome import Call
from speedwell.verify.replay import RESULT

_LOADER_MODULE = "torch.utils.data.dataloader."
_LEAST_SHARE_OF_FEEDING = 0.03


@dataclass(frozen=True)
class LoaderOffer:
    offer: Offer
    site: Site

    @property
    def groups(self) -> list[Arrivals]:
        feeds = self.site.feeds.items()
        return [Arrivals((key,), 0, feed.passes, checkpoints=[feed.checkpoint]) for key, feed in feeds]

    def exercise(self, call: Call) -> Call:
        """Build a loader with what the region gives, and take whole passes over it.

        A few passes are raced as they were. Many are raced by two that find the items stored by an earlier replay,
        and the candidate's `misses` account for the first.
        """
        passes = max(feed.passes for feed in self.site.feeds.values())

        def run(values: dict[str, Any]) -> Mapping[str, Any]:
            build = call(values)[RESULT]
            batches: list[list[Any]] = []
            arguments, options = list(values["arguments"]), dict(values["options"])
            holder: Any = arguments if arguments else options
            key = 0 if arguments else "dataset"
            holder[key] = copy.copy(holder[key]) if passes <= FEW_PASSES else holder[key]
            try:
                loader = build(*arguments, **options)
                for _ in range(passes if passes <= FEW_PASSES else 2):
                    batches.append([])
                    batches[-1].extend(loader)
            except Exception as error:
                return {"the batches": batches, "the loader's error": type(error).__name__}
            return {"the batches": batches}

        return run


def feeding_is_hot(heat: Heat) -> bool:
    """Whether the program spends enough in DataLoaders and datasets to be worth watching them."""
    stacks = enumerate(heat.stacks)
    return (
        heat.of(n for n, stack in stacks if _depth_of_pass(stack, ()) is not None)
        >= _LEAST_SHARE_OF_FEEDING * heat.total
    )


def loader_offers(sites: Sequence[Site], blocks: Sequence[Block], heat: Heat) -> Iterator[LoaderOffer]:
    sites = [site for site in sites if site.feeds]
    for site, cover in zip(sites, _covers(sites, heat), strict=True):
        if heat.of(cover) >= LEAST_SHARE * heat.total and (found := _call_at(site, blocks)):
            block, index, callee = found
            yield LoaderOffer(Offer(block, index, index + 1, block.expression(callee), cover), site)


def _call_at(site: Site, blocks: Sequence[Block]) -> tuple[Block, int, ast.expr] | None:
    """The innermost statement that holds the call, and the dotted name that it calls."""
    found = [
        (block, index, node.func)
        for block in blocks
        if block.scope.path == site.path
        for index, statement in enumerate(block.body)
        if statement.lineno <= site.end[0] <= last_line(statement) and not hasattr(statement, "decorator_list")
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == site.end
        if all(part.isidentifier() for part in ast.unparse(node.func).split("."))
    ]
    return max(found, key=lambda each: each[0].depth, default=None)


def _depth_of_pass(stack: Stack, collators: Sequence[str]) -> int | None:
    """The frame that waits for a batch, if there is one."""
    for depth, frame in enumerate(stack.frames[1:]):
        if frame.function.endswith(".__getitem__") or frame.function in collators:
            return depth
    return len(stack.frames) - 1 if stack.library.startswith(_LOADER_MODULE) and stack.frames else None


def _covers(sites: Sequence[Site], heat: Heat) -> list[Cover]:
    """Where one loop serves several loaders, its samples are shared out by the number of items that each gave."""
    functions = (feed.loader.collate_fn for site in sites for feed in site.feeds.values())
    collators = [f.__qualname__ if inspect.isfunction(f) else f"{type(f).__qualname__}.__call__" for f in functions]
    covers: list[Cover] = [{} for _ in sites]
    given: dict[object, list[float]] = {}
    for number in sorted(range(len(heat.stacks)), key=lambda number: -heat.seconds[number]):
        stack = heat.stacks[number]
        if not sites or (depth := _depth_of_pass(stack, collators)) is None:
            continue
        frame = stack.frames[depth]
        near = [
            [(abs(line - frame.line), line) for *where, line in site.items if where == [frame.path, frame.function]]
            for site in sites
        ]
        line = min((pair for pairs in near for pair in pairs), default=(0, 0))[1]
        place = frame.path, frame.function, line
        weights = [site.items[place] if line else site.items.total() for site in sites]
        seconds = given.setdefault(place, [0.0] * len(sites))
        takers = [at for at, weight in enumerate(weights) if weight]
        if takers and (line or stack.library.startswith(_LOADER_MODULE)):
            taker = min(takers, key=lambda at: (seconds[at] / weights[at], -weights[at]))
            seconds[taker] += heat.seconds[number]
            covers[taker][number] = depth
    return covers
