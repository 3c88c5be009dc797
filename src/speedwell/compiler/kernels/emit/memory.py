"""Lines of the prologue that make memory ready for a kernel's sweeps."""

import re
from collections import Counter
from dataclasses import replace

from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.analysis.sizes import LARGE_ARRAY, cost, ranges_of
from speedwell.compiler.ir.nodes import Alloc, Dim, For, If, Load, Program, Store, Var
from speedwell.compiler.ir.types import Array
from speedwell.compiler.ir.walk import expressions, statements, subexpressions

_WORK_PER_ELEMENT, _LEAST_ELEMENTS = 15, 4000
_LARGEST_COPY = "2**28"
"""In bytes. Sliding windows and broadcast arrays can have far more elements than there is memory."""


def with_memory_kept(program: Program) -> Program:
    """For a kernel that makes a large array."""
    if not any(isinstance(part, Alloc) and part.large for part in expressions(program.body)):
        return program
    return replace(program, prologue=(*program.prologue, "keep_freed_memory()"))


def with_pages_present(program: Program) -> Program:
    """For a large input that is swept from end to end with masked stores."""
    large = [var for var in program.inputs if isinstance(var.type, Array) and var.type.contiguous]
    if not (large := [var for var in large if program.samples[var.name].size >= LARGE_ARRAY]):
        return program
    ranges = ranges_of(program)

    def is_masked(array: Var, sweep: For) -> bool:
        loops = [loop for loop in statements([sweep]) if isinstance(loop, For)]
        arms = (stmt.then for loop in loops for stmt in loop.body if isinstance(stmt, If))
        stores = any(isinstance(stmt, Store) and stmt.array == array for arm in arms for stmt in arm)
        return stores and _spans(sweep, array, ranges)

    sweeps = [stmt for stmt in statements(program.body) if isinstance(stmt, For) and stmt.any_order]
    lines = [f"map_pages({array.name})" for array in large if any(is_masked(array, each) for each in sweeps)]
    return replace(program, prologue=(*program.prologue, *lines))


def _spans(sweep: For, array: Var, ranges: Ranges) -> bool:
    """Whether the lengths of its loops follow from the array's, so that work on all of that pays at any size."""
    assert isinstance(array.type, Array)
    lengths = [ranges.normal(loop.stop) for loop in statements([sweep]) if isinstance(loop, For)]
    sizes = {ranges.normal(Dim(array, axis)) for axis in range(array.type.rank)}
    return sizes <= {part for length in lengths for part in subexpressions(length)}


def with_packed_inputs(program: Program) -> Program:
    """Copies a strided input that a costly sweep only reads. That can then vectorise, and serves every layout."""
    strided = [var for var in program.inputs if isinstance(var.type, Array) and not var.type.contiguous]
    if not strided:
        return program
    ranges, parts = ranges_of(program), list(expressions(program.body))
    other_uses = Counter(part for part in parts if isinstance(part, Var))
    other_uses -= Counter(part.array for part in parts if isinstance(part, Load | Dim))
    handed_back = re.findall(r"\w+", " ".join(program.epilogue))
    sweeps = [stmt for stmt in statements(program.body) if isinstance(stmt, For) and stmt.threads]

    def is_swept(array: Var, sweep: For) -> bool:
        is_read = any(isinstance(part, Load) and part.array == array for part in expressions([sweep]))
        least = _WORK_PER_ELEMENT * max(program.samples[array.name].size, _LEAST_ELEMENTS)
        return is_read and _spans(sweep, array, ranges) and cost(sweep, ranges) >= least

    lines = [
        f"{array.name} = np.ascontiguousarray({array.name}) if {array.name}.nbytes <= {_LARGEST_COPY} else {array.name}"
        for array in strided
        if not other_uses[array] and array.name not in handed_back and any(is_swept(array, each) for each in sweeps)
    ]
    return replace(program, prologue=(*program.prologue, *lines))
