"""Where the bounds of a loop's parts decide what may be done with it."""

import sys

import numpy as np
import pytest
from harness import agrees, interpreted, staged
from one_pass import function_of

from speedwell.compiler.analysis.effects import Aliases
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.loops import is_independent
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import For, Store, Var
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule


def test_a_counter_that_is_compared_with_the_largest_integer():
    function = function_of("a, limits", "return np.where(np.arange(len(a)) <= limits[0], np.sin(a) * np.cos(a), 0.0)")
    result = staged(function, np.ones(3000), np.array([100]))
    program = Optimiser(result.program).under(Schedule())
    for limit in (3, sys.maxsize):
        arguments = np.ones(9), np.array([limit])
        agrees(function, lambda *given: interpreted(program, result.parameters, function, given), arguments)


@pytest.mark.parametrize("is_shared", [False, True])
def test_blocks_that_fill_one_buffer_are_not_independent(is_shared):
    block, j, n = (Var(name, of=INT) for name in ("block.1", "j.2", "n"))
    start = times(block, 16)
    store = Store(Var("a", of=Array(INT, 1)), (minus(j, start) if is_shared else j,), j)
    loop = For(block, make.ZERO, n, 1, (For(j, start, make.apply("minimum", plus(start, 16), n), 1, (store,)),))
    assert is_independent(loop, Aliases((loop,)), Liveness((loop,)), Ranges({})) != is_shared
