"""Cells, and the collector that reuses them. Nothing moves, and any word that points into a cell keeps it.

The arena is cut into blocks. A *span* is one or more blocks, with cells of one size. A cell that the last collection
did not mark is free, and is handed out at most once before the next.
"""

from typing import Annotated, TypeAlias

from ..guards.failures import Fallback
from ..native.language import (
    Bytes,
    Items,
    Struct,
    Words,
    address_of,
    all_statics,
    allocator,
    assembly,
    bits_needed,
    c_function,
    inline,
    int32,
    is_within,
    kernel_has,
    likely,
    move_bytes,
    native,
    outlined,
    size_of,
    stack_pointer,
    static,
    zero_bytes,
)
from .cells import Cell
from .cpython import Py_DecRef
from .state import PROGRESS

BLOCK_BYTES, MARKS_IN_BLOCK = 1 << 15, 1 << 11
LEAST_BETWEEN_COLLECTIONS = 2 << 20
SMALL_HEAP_BYTES = 32 << 20
"""A larger heap may grow by as much as is alive. A smaller one is quick to mark, and grows by half."""
LARGE_CELL, GIVE_BACK_PAGES = 1 << 18, 4
"""The second is Linux's `MADV_DONTNEED`."""
LARGEST_CELL = 1 << 40
SIZE_CLASSES = 2 * 160


class BlockHead(Struct):
    span: int
    """The number of its span's first block, which has the other fields."""
    cell_bytes: int
    cells: int
    size_class: int
    following: int
    idle: int
    """For how many collections a large cell has been free."""


BlockHeads: TypeAlias = Items[BlockHead]


class SizeClass(Struct):
    """The odd ones are for cells that hold no addresses."""

    cursor: int
    limit: int
    first_span: int
    span: int
    cell: int
    """With `span`, how far the search for free cells has got."""


class Arena(Struct):
    cells: int
    blocks: int
    most_blocks: int
    heads: BlockHeads
    marks: Bytes
    unscanned: Words
    waiting: int
    most_waiting: int
    allowance: int
    alive: int
    highest_stack: int
    owners: Words
    """The cells that hold a reference to a Python object, which goes when they do."""
    owner_count: int
    classes: Annotated[Items[SizeClass], SIZE_CLASSES]


ARENA = static(Arena)


@native
def open_arena(start: int, size: int, highest_stack: int) -> None:
    """Block 0 is never used, so that 0 can stand for no span."""
    ARENA.most_blocks, ARENA.most_waiting = size * 3 // 4 // BLOCK_BYTES, size // 64
    ARENA.cells, ARENA.blocks = start, 1
    ARENA.marks = Bytes(start + ARENA.most_blocks * BLOCK_BYTES)
    ARENA.heads = BlockHeads(ARENA.marks + ARENA.most_blocks * MARKS_IN_BLOCK)
    ARENA.unscanned = Words(address_of(ARENA.heads) + ARENA.most_blocks * size_of(BlockHead))
    ARENA.allowance, ARENA.highest_stack = LEAST_BETWEEN_COLLECTIONS, highest_stack


@inline
def allocate(size: int, holds_addresses: bool = True) -> Bytes:
    """Zeroes. Up to 256 bytes there is a size for each 16, and from there on four for each doubling."""
    if not is_within(size, LARGEST_CELL):
        raise Fallback("the kernel is out of memory")
    number = grains = (size + 15) >> 4 or 1
    if grains > 16:
        shift = bits_needed(grains - 1) - 3
        steps = ((grains - 1) >> shift) + 1
        number, grains = 4 + 4 * shift + steps, steps << shift
    cell = fresh_cell(16 * grains, 2 * number + (not holds_addresses))
    if not likely(bool(cell)):
        raise Fallback("the kernel is out of memory")
    return cell


@allocator
def fresh_cell(size: int, number: int) -> Bytes:
    kind = ARENA.classes[number]
    if not likely(kind.cursor < kind.limit) and not found_free_cells(size, number):
        return Bytes(0)
    kind.cursor += size
    return Bytes(kind.cursor - size)


@outlined
def found_free_cells(size: int, number: int) -> bool:
    if ARENA.allowance < 0 and not collected():
        return False
    kind = ARENA.classes[number]
    while kind.span:
        head, marks = ARENA.heads[kind.span], ARENA.marks + kind.span * MARKS_IN_BLOCK
        first = kind.cell
        while first < head.cells and marks[first]:
            first += 1
        end = first
        while end < head.cells and not marks[end]:
            end += 8 if end + 8 <= head.cells and not Words(marks + end)[0] else 1
        if end > first:
            kind.cell, head.idle = end, 0
            hand_out(kind, kind.span * BLOCK_BYTES + first * size, (end - first) * size)
            return True
        kind.span, kind.cell = head.following, 0
    span, blocks = ARENA.blocks, (size + BLOCK_BYTES - 1) // BLOCK_BYTES
    if span + blocks > ARENA.most_blocks:
        return False
    ARENA.blocks += blocks
    for block in range(span, span + blocks):
        ARENA.heads[block].span = span
    head = ARENA.heads[span]
    head.cell_bytes, head.cells, head.size_class = size, blocks * BLOCK_BYTES // size, number
    head.following, kind.first_span, head.idle = kind.first_span, span, 0
    hand_out(kind, span * BLOCK_BYTES, head.cells * size)
    return True


@native
def hand_out(kind: SizeClass, offset: int, size: int) -> None:
    kind.cursor, kind.limit = ARENA.cells + offset, ARENA.cells + offset + size
    zero_bytes(Bytes(kind.cursor), size)
    ARENA.allowance -= size
    PROGRESS.work_left -= size >> 8


@assembly("call void @llvm.eh.unwind.init()")
def spill_registers() -> None: ...


@outlined
def collected() -> bool:
    spill_registers()
    for block in range(1, ARENA.blocks):
        if ARENA.heads[block].span == block:
            zero_bytes(ARENA.marks + block * MARKS_IN_BLOCK, ARENA.heads[block].cells)
    for number in range(SIZE_CLASSES):
        kind = ARENA.classes[number]
        kind.cursor = kind.limit = kind.cell = 0
        kind.span = kind.first_span
    ARENA.alive = 0
    statics, count = all_statics()
    mark_words(statics, count)
    mark_words(Words(stack_pointer()), (ARENA.highest_stack - stack_pointer()) // 8)
    while 0 < ARENA.waiting < ARENA.most_waiting:
        ARENA.waiting -= 2
        mark_words(Words(ARENA.unscanned[ARENA.waiting]), ARENA.unscanned[ARENA.waiting + 1])
    if ARENA.waiting:
        return False
    release_owners(False)
    if kernel_has("is_on_linux"):
        release_large_cells()
    work = ARENA.alive + ARENA.highest_stack - stack_pointer() + ARENA.blocks * BLOCK_BYTES // 16
    work >>= int(work < SMALL_HEAP_BYTES)
    ARENA.allowance = work if work > LEAST_BETWEEN_COLLECTIONS else LEAST_BETWEEN_COLLECTIONS
    return True


@c_function
def c_madvise(start: int, size: int, advice: int32) -> int32: ...


@native
def release_large_cells() -> None:
    """The rows that a list has outgrown are of sizes that may never be needed again. One that is lies idle first."""
    for block in range(1, ARENA.blocks):
        head = ARENA.heads[block]
        if head.span == block and head.cell_bytes >= LARGE_CELL:
            head.idle = 0 if ARENA.marks[block * MARKS_IN_BLOCK] else head.idle + 1
            if head.idle == 2:
                c_madvise(ARENA.cells + block * BLOCK_BYTES, head.cell_bytes, GIVE_BACK_PAGES)


@inline
def cell_around(address: int) -> tuple[int, int]:
    """Its span and its number in that, which may be past the last."""
    span = ARENA.heads[(address - ARENA.cells) >> 15].span
    return span, (address - ARENA.cells - span * BLOCK_BYTES) // ARENA.heads[span].cell_bytes


@assembly(
    "load <8 x i64>, ptr $0, align 8",
    "insertelement <2 x i64> poison, i64 $1, i64 0",
    "insertelement <2 x i64> $b, i64 $2, i64 1",
    "shufflevector <2 x i64> $c, <2 x i64> poison, <8 x i32> zeroinitializer",
    "shufflevector <2 x i64> $c, <2 x i64> poison, <8 x i32> splat (i32 1)",
    "sub <8 x i64> $a, $d",
    "icmp ult <8 x i64> $f, $e",
    "call i1 @llvm.vector.reduce.or.v8i1(<8 x i1> $g)",
)
def any_of_eight_within(words: Words, start: int, size: int) -> bool: ...


@outlined
def mark_words(words: Words, count: int) -> None:
    start, size = ARENA.cells + BLOCK_BYTES, (ARENA.blocks - 1) * BLOCK_BYTES
    at = -1
    while (at := at + 1) < count:
        if not at & 7 and at + 8 <= count and not any_of_eight_within(words + at, start, size):
            at += 7
        elif is_within(words[at] - start, size):
            span, number = cell_around(words[at])
            head, mark = ARENA.heads[span], ARENA.marks + (span * MARKS_IN_BLOCK + number)
            if number < head.cells and not mark[0]:
                mark[0] = 1
                ARENA.alive += head.cell_bytes
                if not head.size_class & 1 and ARENA.waiting < ARENA.most_waiting:
                    ARENA.unscanned[ARENA.waiting] = ARENA.cells + span * BLOCK_BYTES + number * head.cell_bytes
                    ARENA.unscanned[ARENA.waiting + 1] = head.cell_bytes // 8
                    ARENA.waiting += 2


@native
def add_owner(cell: Cell) -> None:
    """Its table doubles when the count is a power of two."""
    count = ARENA.owner_count
    if not count & (count - 1):
        larger = Words(allocate(16 * count + 16, False))
        move_bytes(larger, ARENA.owners, 8 * ARENA.owner_count)
        ARENA.owners = larger
    ARENA.owners[ARENA.owner_count] = address_of(cell)
    ARENA.owner_count += 1
    ARENA.allowance -= 256


@native
def release_owners(even_the_living: bool) -> None:
    kept = 0
    for at in range(ARENA.owner_count):
        span, number = cell_around(ARENA.owners[at])
        if even_the_living or not ARENA.marks[span * MARKS_IN_BLOCK + number]:
            Py_DecRef(Cell(ARENA.owners[at]).origin)
        else:
            ARENA.owners[kept] = ARENA.owners[at]
            kept += 1
    ARENA.owner_count = kept
