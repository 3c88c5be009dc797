"""Finds the position of a contiguous array's extreme, a vector of elements at a time."""

from typing import Any

import numpy as np

from .arithmetic import llvm_ir
from .compiling import intrinsic
from .numba_on_demand import numba


def across_lanes(code: Any, vector: Any, combine: Any) -> Any:
    """The same result in every lane."""
    ir, count = llvm_ir(), vector.type.count
    for shift in (1 << bit for bit in range(count.bit_length() - 1)):
        swap = ir.VectorType(ir.IntType(32), count)([lane ^ shift for lane in range(count)])
        vector = combine(vector, code.shuffle_vector(vector, vector, swap))
    return vector


def write_search(code: Any, first: Any, count: Any, width: int, beats: str) -> Any:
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
    with code.if_else(code.icmp_signed("!=", has_nan, places(0))) as (with_nan, without):
        with with_nan:
            code.store(first_where(lambda values: code.fcmp_unordered("uno", values, values)), place)
        with without:
            code.store(first_where(lambda values: code.fcmp_ordered("==", values, extreme)), place)
    return code.load(place)


class extreme_position(intrinsic):
    """NumPy's `argmin` or `argmax` of at least one float, and of fewer than 2**31."""

    def __init__(self, name: str, beats: str) -> None:
        def definition(context: Any, values: Any) -> Any:
            return numba.int64(values), self.write

        definition.__name__, self.beats = name, beats
        super().__init__(definition)

    def __call__(self, *arguments: Any) -> Any:
        return (np.argmin if self.beats == "<" else np.argmax)(*arguments)

    def write(self, context: Any, code: Any, signature: Any, given: Any) -> Any:
        array = context.make_array(signature.args[0])(context, code, given[0])
        place = numba.core.cgutils.alloca_once(code, array.nitems.type)
        with code.if_else(code.icmp_signed("<", array.nitems, array.nitems.type(8))) as arms:
            for arm, width in zip(arms, (1, 8), strict=True):
                with arm:
                    code.store(write_search(code, array.data, array.nitems, width, self.beats), place)
        return code.load(place)


lowest_position = extreme_position("lowest_position", "<")
highest_position = extreme_position("highest_position", ">")
