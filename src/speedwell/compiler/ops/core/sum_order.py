"""In which order NumPy adds up an array, which follows from how the array lies in memory."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import ITEM, Attribute, X
from speedwell.compiler.ir.linear import product, times
from speedwell.compiler.ir.nodes import Call, Expr, Pairwise, Stride
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ops.core.arrays import has_doubtful_layout
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.control import branch
from speedwell.compiler.stage.values import Demand, NdArray, Value

ANY_ORDER: Demand = ("any order", "each sum")
"""For a proposer that reorders sums whatever the stager says."""


def with_run_axes(
    s: Builder, array: NdArray, folded: Sequence[int], stage: Callable[[list[int]], Value], ones: Sequence[int] = ()
) -> Value:
    """Stages a sum, given the folded axes that make up its runs: the last in memory, up to one that is kept.

    An axis of extent 1 does not count, so the sums down the columns of a table change their order if it has only one.
    """
    walked = [a for a in reversed(array.order) if a in folded or not (a in ones or _is_one(s, array.shape[a]))]
    inner = list(takewhile(folded.__contains__, walked))
    if len(inner) == len(folded):
        return stage(inner[::-1])
    between = list(takewhile(lambda axis: axis not in folded, walked[len(inner) :]))
    plural = (make.at_most(2, array.shape[axis]) for axis in between)
    if s.assume(make.some(plural)):
        return stage(inner[::-1])
    return branch(
        s,
        make.every(make.equal(array.shape[axis], 1) for axis in between),
        lambda: with_run_axes(s, array, folded, stage, (*ones, *between)),
        lambda: stage(inner[::-1]),
    )


def _is_one(s: Builder, extent: Expr) -> bool:
    return s.ranges.normal(extent) == make.ONE


def pairwise(s: Builder, array: NdArray, inner: Sequence[int], converted: bool) -> Pairwise:
    if len(inner) == 1:
        return Pairwise(1, make.TRUE, (), converted)
    steps = tuple(_step(s, array, axis) for axis in inner)
    spans = (s.ranges.normal(times(step, array.shape[axis])) for step, axis in zip(steps[1:], inner[1:], strict=True))
    even = list(steps[:-1]) == list(spans)
    return Pairwise(len(inner), make.TRUE, () if even else steps, converted)


def _step(s: Builder, array: NdArray, axis: int) -> Expr:
    """How far one moves in memory along an axis, in a unit that all axes of this array share."""
    assert isinstance(array.base.type, Array)
    for at, pick in enumerate(array.picks):
        if isinstance(pick, Stride) and pick.axis == axis:
            if array.base.type.contiguous:
                return s.ranges.normal(times(product(array.base_shape[at + 1 :]), pick.step))
            stride = Call(ITEM(Attribute("strides")(X), at), (array.base,), fails=False, of=INT)
            return times(s.bind(stride), pick.step)
    return make.ZERO


def has_plain_layout(s: Builder, array: NdArray) -> bool:
    """Whether NumPy walks its axes in the stager's order. It has other rules for an input that is broadcast."""
    if has_doubtful_layout(s, array):
        return False
    sample = s.prologue.samples.get(array.base.name)
    if sample is None or sample.ndim == 1 or sample.flags.c_contiguous:
        return True
    if plain := 0 not in sample.strides:
        s.prologue.require(f"0 not in {array.base.name}.strides", f"`{array.base.name}` is now a broadcast view")
    return plain
