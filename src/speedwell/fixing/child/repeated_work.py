"""Finds code that is run again and again on the same inputs: to remember its result, or else to tell the user."""

import ast
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from speedwell.candidate import Region
from speedwell.fixing.child.hot_regions import Offer, probe_places
from speedwell.fixing.heat import Heat
from speedwell.observe.capture import Point
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.liveness import names_read
from speedwell.observe.regions import Block, expressions_in
from speedwell.recipes.reads import Impure
from speedwell.recipes.reuse import MOST_MISSES, RepeatedEntry, analyse
from speedwell.verify.constancy import only_gives_one_result
from speedwell.verify.replay import original_call

_LEAST_SHARE = 0.02
_LEAST_SHARE_FOR_ADVICE = 0.1
_LEAST_ARRIVALS = 3
_MOST_SECONDS = 20
"""For all analyses together. Each puts the captured data back first, which takes long if there is much of it."""
_LEAST_CALL_SECONDS = 25e-6
"""What a look-up in the cache costs, about twice over."""


@dataclass(frozen=True)
class Doubt:
    """A costly call on unchanging arguments, and why it cannot be shown to be pure."""

    offer: Offer
    point: Point
    reason: Impure


class Repeats:
    def __init__(
        self,
        heat: Heat,
        point_at: Callable[[Block, int], Point],
        entries_at: Callable[[Point, Region], list[RepeatedEntry]],
    ) -> None:
        self._heat, self._point_at, self._entries_at = heat, point_at, entries_at
        self.doubts: list[Doubt] = []
        self._spent = 0.0

    def depth_of(self, block: Block) -> tuple[int, int]:
        """Orders blocks from the outside in."""
        return min(self._heat.statements(block, block.body).values(), default=0), block.depth

    def offers(self, block: Block) -> Iterator[Offer]:
        """The longest runs that are pure and repeat, and in the other statements the largest such expressions."""
        done = 0
        for start in probe_places(block, self._heat):
            point = self._point_at(block, start)
            if start < done or not self._is_costly(
                self._heat.of(self._heat.statements(block, block.body[start:])), point
            ):
                continue
            if offer := self._longest_run(block, start, point):
                done = offer.stop
                yield offer
            elif not isinstance(block.body[start], ast.While | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                yield from self._expressions(block, start, block.body[start], point)

    def _is_costly(self, seconds: float, point: Point) -> bool:
        is_repeated = point.count >= _LEAST_ARRIVALS and len(point.glimpses) >= _LEAST_ARRIVALS
        return is_repeated and seconds >= max(_LEAST_SHARE * self._heat.total, point.count * _LEAST_CALL_SECONDS)

    def _repeats(self, region: Region, point: Point) -> bool:
        """Raises `Impure`."""
        entries, start = self._entries_at(point, region), time.perf_counter()
        try:
            return bool(entries) and self._spent < _MOST_SECONDS and analyse(region, entries).misses <= MOST_MISSES
        except Impure:
            raise
        except Exception:  # an odd object of the user's costs only this one offer
            return False
        finally:
            self._spent += time.perf_counter() - start

    def _longest_run(self, block: Block, start: int, point: Point) -> Offer | None:
        best = None
        for stop in range(start + 1, len(block.body) + 1):
            if not (region := block.run(start, stop)) or region.kind != "run":
                break
            try:
                if not self._repeats(region, point):
                    break
            except Impure:
                if region.outputs:
                    break
                continue
            cover = self._heat.region(block, region)
            # A later statement may cost little and yet leave less to hand over, so the longer run wins a tie.
            if self._is_costly(self._heat.of(cover), point) and (
                best is None or len(cover) > len(best.cover) or len(region.outputs) <= len(best.region.outputs)
            ):
                best = Offer(block, start, stop, region, cover)
        return best

    def _expressions(self, block: Block, index: int, node: ast.AST, point: Point) -> Iterator[Offer]:
        for expression in expressions_in(node):
            region = block.expression(expression)
            offer = Offer(block, index, index + 1, region, self._heat.region(block, region))
            if not self._is_costly(self._heat.of(offer.cover), point):
                continue
            try:
                if self._repeats(region, point):
                    yield offer
                    continue
            except Impure as reason:
                names = [(name,) for name in names_read([expression])]
                keys = {tuple(map(glimpse.get, names)) for glimpse in (*point.glimpses, *point.late_glimpses)}
                # A draw from one choice leaves its generator as it was, so a replay need not show what it is.
                is_constant = len(keys) == 1 and "random" not in f"{reason} {ast.unparse(expression)}"
                is_large = self._heat.of(offer.cover) >= _LEAST_SHARE_FOR_ADVICE * self._heat.total
                if is_large and isinstance(expression, ast.Call) and is_constant:
                    self.doubts.append(Doubt(offer, point, reason))
            yield from self._expressions(block, index, expression, point)


def advice_on(doubt: Doubt, checkpoints: list[Checkpoint], seconds: float, place: str) -> str:
    """Nothing unless the call was seen to do nothing but give one and the same result."""
    region = doubt.offer.region
    if len(checkpoints) < 2 or isinstance(doubt.offer.block.body[doubt.offer.start], ast.Expr):
        return ""
    if not only_gives_one_result(original_call(region, checkpoints[0].globals), checkpoints):
        return ""
    text = ast.unparse(region.body[0]).removeprefix("return ")
    return (
        f"Advice for {place}: `{text if len(text) < 70 else text[:66] + ' ...'}` took {seconds:.2g} s in "
        f"{doubt.point.count:,} calls with the same arguments. Replays gave the same result, and changed nothing that "
        f"speedwell can see. It was not patched, because {doubt.reason}. If nothing that it reads changes meanwhile, "
        "and nothing changes its result, call it once before the loop."
    )
