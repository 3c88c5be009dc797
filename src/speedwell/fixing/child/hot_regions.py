"""The regions worth asking about in a hot block, and the smaller ones to try when one of them comes to nothing."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from speedwell.candidate import Refusal, Region
from speedwell.fixing.heat import LEAST_SHARE, Cover, Heat
from speedwell.observe.liveness import names_read
from speedwell.observe.regions import Block, expressions_in, last_line
from speedwell.observe.trip_regions import Loop, trips_of
from speedwell.runtime.guards.stamps import names_bound

_WARM_SHARE = 0.001
_LOOP_SHARE = 0.01
_MOST_LEAD_IN = 8


@dataclass(frozen=True, eq=False)
class Offer:
    block: Block
    start: int
    stop: int
    region: Region
    cover: Cover

    @property
    def entry(self) -> str:
        """The name of its fast path: `train_29`. No leading underscores, which a class would mangle."""
        function = re.sub(r"^<module>$", "line", self.region.scope.rpartition(".")[2]).strip("_")
        name = f"{function if function.isidentifier() else 'line'}_{self.region.first_line}"
        return f"{name}_{self.region.first_column}" if self.region.kind == "expression" else name


def probe_places(block: Block, heat: Heat) -> list[int]:
    """The statements at which a region of this block may start."""
    hot = _warm(block, range(len(block.body)), heat)
    heading = len(list(takewhile(_must_come_first, block.body)))
    return sorted({index for at in hot for index in range(max(heading, at - _MOST_LEAD_IN), at + 1)})


def trips_offers(block: Block, heat: Heat) -> Iterator[Offer]:
    for index, node in enumerate(block.body):
        if isinstance(node, Loop) and heat.of(cover := heat.statements(block, [node])) >= _LOOP_SHARE * heat.total:
            if region := trips_of(block, index):
                yield Offer(block, index, index + 1, region, cover)


def _must_come_first(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")


def first_offers(block: Block, heat: Heat) -> Iterator[Offer]:
    return _spans(block, 0, len(block.body), heat)


def offers_around(offer: Offer, refused: int | None, heat: Heat) -> Iterator[Offer]:
    """What is left of an offer without its statement number `refused`; or, if none is to blame, its parts."""
    block, start, stop = offer.block, offer.start, offer.stop
    if offer.region.kind == "trips":
        return
    if offer.region.kind == "expression":
        yield from _expressions(block, start, next(ast.iter_child_nodes(offer.region.body[0])), heat)
    elif stop - start == 1:
        yield from _expressions(block, start, block.body[start], heat)
    elif refused is not None:
        yield from _spans(block, start, start + refused, heat)
        yield from _spans(block, start + refused + 1, stop, heat)
        # Alone it may do: it can have been refused for a value that an earlier statement made.
        yield from _spans(block, start + refused, start + refused + 1, heat)
    else:
        for index in range(start, stop):
            yield from _spans(block, index, index + 1, heat)


def recursion_in(offer: Offer, heat: Heat) -> Refusal | None:
    """What the samples show at once, and staging would find only after inlining all that comes before it."""
    for number, depth in offer.cover.items():
        frames = heat.stacks[number].frames[depth:]
        places = [(frame.path, frame.function) for frame in frames]
        for at, frame in enumerate(frames):
            if "<" not in frame.function and places[at] in places[at + 1 :]:
                statement = sum(last_line(node) < frames[0].line for node in offer.region.body)
                span = frame.line, frame.column, frame.end_line, frame.end_column
                return Refusal(frame.path, frame.line, f"`{frame.function}` is recursive", statement, span)
    return None


def _warm(block: Block, indices: range, heat: Heat) -> list[int]:
    if (
        not indices
        or heat.of(heat.statements(block, block.body[indices.start : indices.stop])) < LEAST_SHARE * heat.total
    ):
        return []
    return [i for i in indices if heat.of(heat.statements(block, [block.body[i]])) >= _WARM_SHARE * heat.total]


def _spans(block: Block, low: int, high: int, heat: Heat) -> Iterator[Offer]:
    """The widest useful regions among `body[low:high]`."""
    hot = _warm(block, range(low, high), heat)
    if not hot:
        return
    start, stop = _with_lead_in(block, low, hot[0], hot[-1] + 1), hot[-1] + 1
    ends = [stop, high]
    if stop + 1 == high and isinstance(block.body[stop], ast.Return):
        ends.reverse()  # a result that is only returned need not be an output
    for end in ends:
        if not any(map(_is_main_guard, block.body[start:end])) and (region := block.run(start, end)):
            yield Offer(block, start, end, region, heat.region(block, region))
            return
    stuck = next((i for i in range(start, stop) if _is_main_guard(block.body[i]) or not block.run(i, i + 1)), stop - 1)
    yield from _spans(block, low, stuck, heat)
    yield from _spans(block, stuck + 1, high, heat)
    if stuck in hot:
        if not _is_main_guard(block.body[stuck]) and (region := block.run(stuck, high)):
            yield Offer(block, stuck, high, region, heat.region(block, region))
        yield from _expressions(block, stuck, block.body[stuck], heat)


def _with_lead_in(block: Block, low: int, start: int, stop: int) -> int:
    """Take in the assignments just before that make what the hot code writes, which then needs no backup, or that
    only name sizes and constants for it. Other set-up, such as making a random generator, stays the user's.
    """
    written = _written_in(block.body[start:stop])
    for index in reversed(range(max(low, start - _MOST_LEAD_IN), start)):
        node = block.body[index]
        if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) or not block.can_guard(index):
            break
        calls = {ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}
        is_size = calls <= {"len"} and not isinstance(node.value, ast.Name)
        if names_bound([node]) & (names_read(block.body[start:stop]) if is_size else written):
            start = index
    return start


def _written_in(body: Sequence[ast.stmt]) -> set[str]:
    stores = (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Subscript))
    return names_bound(body) | {ast.unparse(node.value) for node in stores if isinstance(node.ctx, ast.Store)}


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in names_read([node.test])


def _expressions(block: Block, index: int, node: ast.AST, heat: Heat) -> Iterator[Offer]:
    if isinstance(node, ast.While | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return  # a loop's test is not evaluated on what arrived at the statement, and a definition is not run
    for expression in expressions_in(node):
        region = block.expression(expression)
        cover = heat.region(block, region)
        if heat.of(cover) >= LEAST_SHARE * heat.total:
            yield Offer(block, index, index + 1, region, cover)
