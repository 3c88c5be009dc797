"""A `RandomState` keeps every second normal deviate. Reading it is slow, so only a kernel that may use it does."""

import numpy as np
import pytest
from harness import interpreted, load, staged


@pytest.mark.parametrize("draw", ["rand()", "randint(9)", "randn()", "gamma(2.0)", "seed(k)"])
def test_it_is_read_only_if_needed_and_never_lost(draw):
    function = load(f"def f():\n    return [np.random.{draw} for k in range(21)]").f
    result, outcomes = staged(function), []
    for run in (function, lambda: interpreted(result.program, result.parameters, function, ())):
        np.random.seed(3)
        outcomes.append((np.random.randn(), run(), np.random.randn()))
    assert outcomes[0] == outcomes[1]
    assert ("read_spare_of" in "".join(result.program.prologue)) == (draw not in ("rand()", "randint(9)"))
