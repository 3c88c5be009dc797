"""Our schedule rules for CPUs.

A rule is a function `rule(sch, choose)` that schedules one fused operator. Wherever it has a choice it calls
`choose(options)`, best guess first, and the search finds out which combination is really fastest.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod
from typing import Any, Protocol, TypeVar

from tvm import tirx

from speedwell.tune.autotune import winograd
from speedwell.tune.autotune.convolution import CONVOLUTION, PADDING
from speedwell.tune.autotune.target import Processor

Option = TypeVar("Option")


class Choose(Protocol):
    def __call__(self, options: Sequence[Option]) -> Option: ...


Rule = Callable[[Any, Choose], None]


def blocks(sch: Any) -> dict[str, Any]:
    """The operator's blocks by name, producers first."""
    return {sch.get(block).name_hint: block for block in sch.get_child_blocks(sch.get_sblock("root"))}


def extent(sch: Any, loop: Any) -> int:
    return int(sch.get(loop).extent)


def divisors(number: int, limit: int) -> list[int]:
    return [size for size in range(1, min(number, limit) + 1) if number % size == 0]


def nearest_first(options: Sequence[int], ideal: float) -> list[int]:
    return sorted(options, key=lambda option: max(option / ideal, ideal / option))


def is_reduction(sch: Any, block: Any) -> bool:
    return any(axis.iter_type == tirx.IterVar.CommReduce for axis in sch.get(block).iter_vars)


def elements(sch: Any, block: Any) -> int:
    return prod(int(size) for size in sch.get(block).writes[0].source.shape)


def channels(region: Any) -> int:
    return int(region.source.shape[-1])


def inline_element_wise(sch: Any, keep: Collection[str] = ()) -> None:
    """Leave the reductions, the outputs, the blocks named in `keep`, and those that a broadcast would repeat."""
    for name, block in blocks(sch).items():
        consumers = sch.get_consumers(block)
        if name in keep or is_reduction(sch, block) or not consumers:
            continue
        if name == PADDING or all(elements(sch, consumer) <= elements(sch, block) for consumer in consumers):
            sch.compute_inline(block)


def vectorise(sch: Any, loop: Any, lanes: int) -> list[Any]:
    """Vectorise by whole registers, and return the loops that replace `loop`. LLVM gets the sizes that do not fit."""
    size = sch.get(loop).extent
    if not isinstance(size, tirx.IntImm) or int(size) % lanes:
        return [loop]
    outer, inner = sch.split(loop, [None, lanes])
    sch.vectorize(inner)
    return [outer, inner]


def register_tiles(width: int, panels: int, registers: int) -> list[tuple[int, int]]:
    """The (pixels, vectors) of sums that fit in registers beside one weight per vector, best guess first."""
    tiles = [
        (pixels, vectors)
        for vectors in divisors(panels, 4)
        for pixels in divisors(width, 16)
        if (pixels + 1) * vectors <= registers
    ]
    # A weight comes from further away than an input value, so reusing it counts for more.
    tiles.sort(key=lambda tile: 2 / tile[0] + 1 / tile[1])
    most = max(map(prod, tiles))
    return [tile for tile in tiles if 3 * prod(tile) >= most]


def choose_band(choose: Choose, height: int, threads: int, ideal: int) -> int:
    """The rows that share one pass over the weights."""
    bands = [rows for rows in divisors(height, 32) if height // rows >= threads or rows == height]
    return choose(nearest_first(bands, ideal))


def store_tiles(sch: Any, block: Any, loop: Any, lanes: int) -> list[Any]:
    """Keep each tile of `block` in registers while the operators after it run. Return those left to schedule."""
    consumers = sch.get_consumers(block)
    if len(consumers) == 1 and elements(sch, consumers[0]) <= elements(sch, block):
        store = consumers[0]
        sch.set_scope(block, 0, "local")
    else:
        store = sch.cache_write(block, 0, "local")
    sch.reverse_compute_at(store, loop, preserve_unit_loops=True)
    *_, pixel, channel = sch.get_loops(store)
    # TVM unrolls a vector that has a bound to check into scalars, where LLVM would use a mask.
    whole = channels(sch.get(store).writes[0]) == channels(sch.get(block).writes[0])
    vectors = vectorise(sch, channel, lanes) if whole else []
    if len(vectors) > 1 and isinstance(sch.get(pixel).extent, tirx.IntImm):
        sch.unroll(pixel)
        sch.unroll(vectors[0])
    names = list(blocks(sch))
    return list(blocks(sch).values())[names.index(sch.get(store).name_hint) + 1 :]


def unroll_tile(sch: Any, *loops: Any) -> None:
    for loop in loops[:-1]:
        sch.unroll(loop)
    sch.vectorize(loops[-1])


def unroll_depth(sch: Any, choose: Choose, loop: Any) -> None:
    if (steps := choose(divisors(extent(sch, loop), 4))) > 1:
        sch.unroll(sch.split(loop, [None, steps])[1])


def convolution_rule(sch: Any, choose: Choose, processor: Processor) -> None:
    """Plain, 1x1, grouped and depthwise convolutions, as direct sums over tiles that stay in registers."""
    inline_element_wise(sch, keep=[PADDING])
    convolution, padding = sch.get_sblock(CONVOLUTION), blocks(sch).get(PADDING)
    facts = sch.get(convolution).annotations
    lanes, depthwise = int(facts["lanes"]), bool(facts["depthwise"])

    batch, y, x, channel, ky, kx, k = sch.get_loops(convolution)
    pixels, vectors = choose(register_tiles(extent(sch, x), extent(sch, channel) // lanes, processor.registers))
    # Large weights are read once, a panel at a time, while the input stays in cache; otherwise the other way round.
    heavy = extent(sch, channel) * extent(sch, ky) * extent(sch, kx) > extent(sch, y) * extent(sch, x)
    band, row = sch.split(y, [None, choose_band(choose, extent(sch, y), processor.threads, ideal=4)])
    run, pixel = sch.split(x, [None, pixels])
    panel, vector, lane = sch.split(channel, [None, vectors, lanes])
    by_band, by_pixel = [batch, band, panel, row, run], [batch, band, row, run, panel]
    by_panel = [batch, panel, band, row, run]
    if depthwise:
        outer = choose([by_pixel, by_band])
    else:
        outer = choose([by_panel, by_band, by_pixel] if heavy else [by_band, by_pixel, by_panel])
    sch.reorder(*outer, ky, kx, k, pixel, vector, lane)
    later = store_tiles(sch, convolution, outer[-1], lanes)

    place = None
    if padding is not None:
        # Whether each vector is either all data or all border.
        whole = not facts["channels_first"] and channels(sch.get(padding).reads[0]) == channels(
            sch.get(padding).writes[0]
        )
        place = choose(["inline"] * (depthwise and whole) + ["band"] * (outer is not by_panel) + ["apart"])
    if place == "inline":
        sch.compute_inline(padding)
    elif place:
        if place == "band":
            sch.compute_at(padding, band, preserve_unit_loops=True)
        else:
            sch.parallel(sch.fuse(*sch.get_loops(padding)[:3]))
        if whole:
            vectorise(sch, sch.get_loops(padding)[-1], lanes)

    sch.parallel(sch.fuse(*outer[: 2 if place == "band" else 3]))
    unroll_tile(sch, pixel, vector, lane)
    if extent(sch, k) <= 4:
        for loop in (k, kx, ky)[: choose([2, 3, 1] if extent(sch, ky) <= 3 else [1, 2])]:
            sch.unroll(loop)
    else:
        unroll_depth(sch, choose, k)
    sch.decompose_reduction(convolution, ky)
    for block in later:
        schedule_loops(sch, choose, processor, block)


def winograd_rule(sch: Any, choose: Choose, processor: Processor) -> None:
    """Transform the input, multiply, and transform back, for the whole image or one band of tiles at a time."""
    stages = [winograd.PATCHES, winograd.INPUT_ROWS, winograd.INPUT_TILES, winograd.OUTPUT_ROWS, winograd.OUTPUT_TILES]
    inline_element_wise(sch, keep=stages)
    patches, input_rows, input_tiles, output_rows, output_tiles = map(sch.get_sblock, stages)
    products, lanes = sch.get_sblock(CONVOLUTION), processor.lanes

    def keep_in_registers(block: Any, loop: Any) -> None:
        sch.compute_at(block, loop, preserve_unit_loops=True)
        sch.set_scope(block, 0, "local")
        unroll_tile(sch, *sch.get_loops(block)[-3:])

    batch, y, x, channel = sch.get_loops(output_tiles)
    down = extent(sch, y) // winograd.TILE
    banded = choose([True, False])
    rows = choose_band(choose, down, processor.threads, ideal=2) if banded else 1
    band, row, i = sch.split(y, [None, rows, winograd.TILE])
    column, j = sch.split(x, [None, winograd.TILE])
    panel, lane = sch.split(channel, [None, lanes])
    sch.reorder(band, row, column, panel, i, j, lane)
    later = store_tiles(sch, output_tiles, panel, lanes)
    keep_in_registers(output_rows, panel)
    unroll_tile(sch, i, j, lane)
    if banded:
        sch.compute_at(products, band, preserve_unit_loops=True)
        sch.compute_at(input_tiles, band, preserve_unit_loops=True)

    n, y, i, j, x, channel = sch.get_loops(input_tiles)[-6:]
    panel, lane = sch.split(channel, [None, lanes])
    sch.reorder(y, x, panel, i, j, lane)
    keep_in_registers(input_rows, panel)
    keep_in_registers(patches, panel)
    unroll_tile(sch, i, j, lane)
    if not banded:
        sch.parallel(sch.fuse(n, y, x))

    n, y, i, j, x, channel, k = sch.get_loops(products)[-7:]
    pixels, vectors = choose(register_tiles(extent(sch, x), extent(sch, channel) // lanes, processor.registers))
    run, pixel = sch.split(x, [None, pixels])
    panel, vector, lane = sch.split(channel, [None, vectors, lanes])
    outer = choose([[panel, y, run], [y, run, panel]])
    sch.reorder(i, j, *outer, k, pixel, vector, lane)
    store = sch.cache_write(products, 0, "local")
    sch.reverse_compute_at(store, outer[-1], preserve_unit_loops=True)
    *_, stored_pixel, stored_channel = sch.get_loops(store)
    unroll_tile(sch, stored_pixel, *sch.split(stored_channel, [None, lanes]))
    unroll_tile(sch, pixel, vector, lane)
    if not banded:
        sch.parallel(sch.fuse(n, i, j))
    sch.parallel(sch.fuse(batch, band))
    sch.decompose_reduction(products, k)
    unroll_depth(sch, choose, k)
    for block in later:
        schedule_loops(sch, choose, processor, block)


def schedule_loops(sch: Any, choose: Choose, processor: Processor, block: Any) -> None:
    """Threads share the block's outer axes, and vectors run along its last."""
    loops = sch.get_loops(block)
    kinds = [axis.iter_type for axis in sch.get(block).iter_vars]
    spatial = [loop for loop, kind in zip(loops, kinds, strict=False) if kind == tirx.IterVar.DataPar]
    reduced = [loop for loop in loops if loop not in spatial]
    if not spatial:
        return
    last = [loop for loop in spatial if extent(sch, loop) > 1 or loop == spatial[0]][-1]
    # A size of one leaves the vectorising to LLVM.
    size = choose([*divisors(extent(sch, last), 4 * processor.lanes)[:0:-1][:3], 1])
    tile, lane = sch.split(last, [None, size])
    outer = [*(loop for loop in spatial if loop != last), tile]
    sch.reorder(*outer, *reduced, lane)
    sch.vectorize(lane)
    if choose([True, False]):
        sch.parallel(sch.fuse(*outer))
    if reduced:
        sch.decompose_reduction(block, reduced[0])


def loops_rule(sch: Any, choose: Choose, processor: Processor) -> None:
    """Pools, means, copies and element-wise operators."""
    inline_element_wise(sch)
    for block in blocks(sch).values():
        schedule_loops(sch, choose, processor, block)


def our_rule(sch: Any, processor: Processor) -> Rule:
    names = blocks(sch)
    rule = winograd_rule if winograd.PATCHES in names else convolution_rule if CONVOLUTION in names else loops_rule
    return partial(rule, processor=processor)
