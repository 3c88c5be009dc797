"""Finds the position of a contiguous array's extreme, and the number at which a root passes a bound."""

from typing import Any

import numpy as np

from .arithmetic import llvm_ir
from .compiling import intrinsic, njit
from .numba_on_demand import numba


def across_lanes(code: Any, vector: Any, combine: Any) -> Any:
    """The same result in every lane."""
    ir, count = llvm_ir(), vector.type.count
    for shift in (1 << bit for bit in range(count.bit_length() - 1)):
        swap = ir.VectorType(ir.IntType(32), count)([lane ^ shift for lane in range(count)])
        vector = combine(vector, code.shuffle_vector(vector, vector, swap))
    return vector


def write_search(code: Any, first: Any, count: Any, width: int, beats: str, of_roots: bool) -> Any:
    """One pass finds the extreme, and one the first element that has it. Neither branches on the data."""
    ir, tools, word = llvm_ir(), numba.core.cgutils, count.type
    numbers, places, last = ir.VectorType(first.type.pointee, width), ir.IntType(32), code.sub(count, word(width))

    def vector_at(step: Any) -> tuple[Any, Any]:
        at = code.select(code.icmp_signed("<", step, last), step, last)  # The last overlaps the one before it.
        return at, code.load(code.bitcast(code.gep(first, [at]), numbers.as_pointer()), align=1)

    def better(one: Any, other: Any) -> Any:
        return code.select(code.fcmp_ordered(beats, one, other), one, other)

    def earlier(one: Any, other: Any) -> Any:
        return code.select(code.icmp_signed("<", one, other), one, other)

    def first_where(is_wanted: Any) -> Any:
        lanes = ir.VectorType(places, width)
        found = tools.alloca_once_value(code, nowhere := lanes([2**31 - 1] * width))
        with tools.for_range_slice(code, word(0), count, word(width)) as (step, _):
            at, values = vector_at(step)
            start = code.insert_element(lanes(None), code.trunc(at, places), places(0))
            here = code.add(code.shuffle_vector(start, start, lanes(None)), lanes(list(range(width))))
            code.store(earlier(code.load(found), code.select(is_wanted(values), here, nowhere)), found)
        return code.zext(code.extract_element(across_lanes(code, code.load(found), earlier), places(0)), word)

    best = tools.alloca_once_value(code, vector_at(word(0))[1])
    nans = tools.alloca_once_value(code, ir.VectorType(places, width)(None))
    with tools.for_range_slice(code, word(0), count, word(width)) as (step, _):
        values = vector_at(step)[1]
        code.store(better(code.load(best), values), best)
        is_nan = code.sext(code.fcmp_unordered("uno", values, values), nans.type.pointee)
        code.store(code.or_(code.load(nans), is_nan), nans)
    has_nan = code.extract_element(across_lanes(code, code.load(nans), code.or_), places(0))
    place, extreme = tools.alloca_once(code, word), across_lanes(code, code.load(best), better)
    is_usual, highest = code.icmp_signed("==", has_nan, places(0)), extreme
    if of_roots:  # A number just above the lowest may have the same root.
        lowest = code.extract_element(extreme, places(0))
        is_usual = code.and_(is_usual, code.fcmp_ordered(">=", lowest, lowest.type(0)))
        highest = code.fmul(extreme, numbers([1 + 2.0**-48] * width))

    def is_wanted_after_all(values: Any) -> Any:
        """A NaN if there is one, and otherwise a number with the lowest root."""
        if not of_roots:
            return code.fcmp_unordered("uno", values, values)
        name = f"llvm.sqrt.v{width}f64"
        root = code.module.globals.get(name) or ir.Function(code.module, ir.FunctionType(numbers, [numbers]), name)
        is_nan = code.fcmp_unordered("<", values, numbers(None))
        return code.select(
            is_usual, code.fcmp_ordered("==", *(code.call(root, [v]) for v in (values, extreme))), is_nan
        )

    found = first_where(lambda values: code.fcmp_ordered(f"{beats}=", values, highest))
    code.store(found, place)
    is_settled = is_usual
    if of_roots:
        at_hand = code.load(code.gep(first, [code.select(is_usual, found, word(0))]))
        is_settled = code.and_(is_usual, code.fcmp_ordered("==", at_hand, lowest))
    with code.if_then(code.not_(is_settled), likely=False):
        code.store(first_where(is_wanted_after_all), place)
    return code.load(place)


class extreme_position(intrinsic):
    """NumPy's `argmin` or `argmax` of at least one float, and of fewer than 2**31, or of their square roots."""

    def __init__(self, name: str, beats: str, of_roots: bool = False) -> None:
        def definition(context: Any, values: Any) -> Any:
            return numba.int64(values), self.write

        definition.__name__, self.beats, self.of_roots = name, beats, of_roots
        super().__init__(definition)

    def __call__(self, *arguments: Any) -> Any:
        return (np.argmin if self.beats == "<" else np.argmax)(np.sqrt(*arguments) if self.of_roots else arguments[0])

    def write(self, context: Any, code: Any, signature: Any, given: Any) -> Any:
        array = context.make_array(signature.args[0])(context, code, given[0])
        place = numba.core.cgutils.alloca_once(code, array.nitems.type)
        with code.if_else(code.icmp_signed("<", array.nitems, array.nitems.type(8))) as arms:
            for arm, width in zip(arms, (1, 8), strict=True):
                with arm:
                    code.store(write_search(code, array.data, array.nitems, width, self.beats, self.of_roots), place)
        return code.load(place)


lowest_position = extreme_position("lowest_position", "<")
highest_position = extreme_position("highest_position", ">")
lowest_root_position = extreme_position("lowest_root_position", "<", of_roots=True)


@njit
def last_with_root_within(bound: Any, inclusive: Any) -> Any:
    """The largest float whose root is below the bound, or at it too. Failing that, the one just below zero."""
    if np.isnan(bound):
        return bound
    if bound < 0 or (bound == 0 and not inclusive):
        return -5e-324
    last = bound * bound
    for _ in range(4):
        last = np.nextafter(last, np.inf)
    while np.sqrt(last) > bound or (np.sqrt(last) == bound and not inclusive):
        last = np.nextafter(last, 0.0)
    return last
