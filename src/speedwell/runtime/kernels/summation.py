"""Sums in the order in which NumPy adds them, which gives the same bits.

NumPy hands its inner loop one *run* of terms at a time, and adds the runs' totals one after the other. A run is halved
until it is short, and a short one is added up in eight lanes. `needs_pairwise_sums` tests that picture on the NumPy
that is installed.
"""

import functools
import operator
from typing import Any

import numpy as np

from ..guards.environment import requirement
from .arithmetic import llvm_ir
from .compiling import intrinsic, njit
from .numba_on_demand import numba

BUFFERED_TERMS = 8192
"""The longest run of terms that NumPy has to copy before it can add them."""
ALL_TERMS = 1 << 62


def longest_run() -> int:
    """Before version 2.3, NumPy also cuts up what it need not copy."""
    terms = np.zeros(2 * BUFFERED_TERMS + 16)
    terms[[0, BUFFERED_TERMS + 16, -1]] = 2.0**53, 1.0, 1.0  # The ones are lost unless they meet each other first.
    return ALL_TERMS if terms.sum() > 2.0**53 else BUFFERED_TERMS


LONGEST_RUN = longest_run()


def moved_on(code: Any, operands: Any, distance: Any) -> list[Any]:
    """An operand is a pointer to a run of numbers, or one number that stands for them all."""
    return [code.gep(each, [distance]) if hasattr(each.type, "pointee") else each for each in operands]


def vector_of(code: Any, operand: Any, of: Any) -> Any:
    if hasattr(operand.type, "pointee"):
        return code.load(code.bitcast(operand, of.as_pointer()), align=1)
    index = llvm_ir().IntType(32)
    first = code.insert_element(of(None), operand, index(0))
    return code.shuffle_vector(first, first, llvm_ir().VectorType(index, of.count)(None))


def add_vectors(code: Any, start: Any, operands: Any, count: Any, limit: int) -> Any:
    """Writes the LLVM that adds vectors like `start` to it, until `count` numbers are used up. A loop is slower."""
    done, totals = code.append_basic_block(), []
    for position in range(0, limit, start.type.count):
        totals.append((start, code.block))
        code.cbranch(code.icmp_signed(">", count, count.type(position)), more := code.append_basic_block(), done)
        code.position_at_end(more)
        term, *other = (vector_of(code, each, start.type) for each in moved_on(code, operands, count.type(position)))
        start = code.fadd(start, code.fmul(gap := code.fsub(term, *other), gap) if other else term)
    totals.append((start, code.block))
    code.branch(done)
    code.position_at_end(done)
    total = code.phi(start.type)
    for value, block in totals:
        total.add_incoming(value, block)
    return total


def run_function(module: Any, types: list[Any], number: Any, parts: int) -> Any:
    """The LLVM function for a run's sum. A complex number has two parts, which the count and the lanes count apart."""
    ir = llvm_ir()
    name = f"sum_of_run_{number}_{parts}" + "".join("_run" if each == types[0] else "_number" for each in types[1:])
    if name in module.globals:
        return module.globals[name]
    word = ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(ir.VectorType(number, parts), [word, *types]), name)
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    code, (count, *operands) = ir.IRBuilder(function.append_basic_block()), function.args
    with code.if_then(code.icmp_signed(">", count, word(128))):
        half = code.and_(code.lshr(count, word(1)), word(-8))
        halves = [half, *operands], [code.sub(count, half), *moved_on(code, operands, half)]
        code.ret(code.fadd(*(code.call(function, arguments) for arguments in halves)))
    in_lanes = code.and_(count, word(-8))
    total = add_vectors(code, ir.VectorType(number, 8)([-0.0] * 8), operands, in_lanes, 128)
    while (width := total.type.count // 2) >= parts:
        mask = ir.VectorType(ir.IntType(32), width)
        sides = ([at for at in range(2 * width) if at // parts % 2 == side] for side in (0, 1))
        total = code.fadd(*(code.shuffle_vector(total, total, mask(side)) for side in sides))
    code.ret(add_vectors(code, total, moved_on(code, operands, in_lanes), code.sub(count, in_lanes), 8 - parts))
    return function


@intrinsic
def tree_sum(context: Any, count: Any, terms: Any, start: Any, others: Any, other_start: Any) -> Any:
    """Of one run in a contiguous array of any rank, from a position in C order.

    With `others`, a like array or a number, it is of the squared differences, as in a distance or a variance.
    """

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        ir, element = llvm_ir(), context.get_value_type(terms.dtype)
        numbers = getattr(element, "elements", [element])

        def operand(of: Any, value: Any, position: Any) -> Any:
            if not isinstance(of, numba.types.Array):
                return context.cast(builder, value, of, terms.dtype)
            first = builder.gep(context.make_array(of)(context, builder, value).data, [position])
            return builder.bitcast(first, numbers[0].as_pointer())

        operands = [operand(terms, *given[1:3]), *([] if others == numba.types.none else [operand(others, *given[3:])])]
        function = run_function(builder.module, [each.type for each in operands], numbers[0], len(numbers))
        total = builder.call(function, [builder.mul(given[0], given[0].type(len(numbers))), *operands])
        parts = [builder.extract_element(total, ir.IntType(32)(at)) for at in range(len(numbers))]
        if len(parts) == 1:
            return parts[0]
        return builder.insert_value(builder.insert_value(element(None), parts[0], 0), parts[1], 1)

    return terms.dtype(numba.int64, terms, numba.int64, others, numba.int64), generate


@njit(forceinline=True)
def plus_runs(
    total: Any, terms: Any, start: Any, count: Any, run: Any, others: Any = None, other_start: Any = 0
) -> Any:
    done = 0
    while True:
        total += tree_sum(min(count - done, run), terms, start + done, others, other_start + done)
        if count - done <= run:
            return total
        done += run


@njit
def plus_gathered(total: Any, terms: Any, steps: Any, run: Any, longest: Any) -> Any:
    """For a copy of terms that lay at these steps. NumPy gathers as many whole rows, or planes, as its buffer holds."""
    # A block is never cut. `blocks` of them lie at equal steps, and the last of those ends a run.
    shape, block, blocks, step = terms.shape, 1, 1, 0
    for axis in range(len(shape) - 1, -1, -1):
        if shape[axis] == 1:
            continue
        if blocks > 1 and steps[axis] != step * blocks:
            if block * blocks > BUFFERED_TERMS:
                break
            block, blocks = block * blocks, 1
        step, blocks = steps[axis] if blocks == 1 else step, blocks * shape[axis]
    period = block * blocks
    if longest != ALL_TERMS:
        period = terms.size
    elif block > 1:
        run = BUFFERED_TERMS // block * block
    for start in range(0, terms.size, max(period, 1)):
        total = plus_runs(total, terms, start, period, run)
    return total


@njit
def piece_count(count: Any, run: Any) -> Any:
    """Into how many pieces that fit the buffer a sum falls: NumPy's runs, or the halves of its only run's halves."""
    if run != ALL_TERMS:
        return (count + run - 1) // run
    pieces = min(count, 1)
    while count > pieces * (BUFFERED_TERMS // 4):
        pieces *= 2
    return pieces


@njit
def piece_start(piece: Any, pieces: Any, count: Any, run: Any, lanes: Any) -> Any:
    if run != ALL_TERMS or piece == pieces:
        return min(piece * run, count) if piece < pieces else count
    start = 0
    while pieces > 1:
        pieces, half = pieces // 2, count // (2 * lanes) * lanes
        start, count = (start + half, count - half) if piece & pieces else (start, half)
    return start


@njit
def plus_pieces(total: Any, sums: Any, run: Any) -> Any:
    """This overwrites the pieces' sums."""
    pieces = len(sums)
    while run == ALL_TERMS and pieces > 1:
        pieces //= 2
        for at in range(pieces):
            sums[at] = sums[2 * at] + sums[2 * at + 1]
    for at in range(pieces):
        total += sums[at]
    return total


def plain_tree_sum(terms: list[float]) -> float:
    """What `tree_sum` computes, without Numba."""
    if len(terms) > 128:
        half = len(terms) // 16 * 8
        return plain_tree_sum(terms[:half]) + plain_tree_sum(terms[half:])
    in_lanes = len(terms) // 8 * 8
    sums = [functools.reduce(operator.add, terms[lane:in_lanes:8], 0.0) for lane in range(8)]
    while len(sums) > 1:
        sums = list(map(operator.add, sums[::2], sums[1::2]))
    return functools.reduce(operator.add, terms[in_lanes:], sums[0])


@requirement
def needs_pairwise_sums() -> str:
    """NumPy documents its order only in outline, so another version may have another."""
    if np.getbufsize() != BUFFERED_TERMS:
        return "NumPy's buffer has another size, which changes how it adds up"
    terms = 1 / (np.arange(20_000) * 7919 % 1009 - 504.3)
    short = (terms[at : at + size] for size in (7, 8, 21, 128, 300) for at in range(0, 600, 100))
    rows = terms.reshape(-1, 100)[:, 1:]
    flat, run = rows.ravel(), BUFFERED_TERMS // 99 * 99 if LONGEST_RUN == ALL_TERMS else LONGEST_RUN
    runs = [flat[start : start + run].sum() for start in range(0, len(flat), run)]
    same = all(part.sum() == plain_tree_sum(part.tolist()) for part in short)
    return "" if same and rows.sum() == functools.reduce(operator.add, runs) else "NumPy adds up in another order"


def builtin_sum_style() -> str:
    """How this Python's `sum` treats the rounding error of a float, an int and a complex number."""
    kept = [sum([large, one, -large]) != 0 for large, one in ((2.0**53, 1.0), (2.0**53, 1), (2.0**53 + 0j, 1 + 0j))]
    return "plain" if not any(kept) else "compensated" if kept == [True, False, False] else "unknown"


@requirement
def needs_builtin_sum(style: str) -> str:
    return "" if builtin_sum_style() == style else "this Python's `sum` rounds in another way than the patch does"
