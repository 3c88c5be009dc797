"""A `RandomState` keeps every second normal deviate. A kernel takes it over and hands it back."""

import numpy as np
import pytest
from harness import interpreted, load, staged


@pytest.mark.parametrize("draw", ["rand()", "randint(9)", "randn()", "gamma(2.0)", "seed(k)"])
def test_it_is_never_lost(draw):
    function = load(f"def f():\n    return [np.random.{draw} for k in range(21)]").f
    result, outcomes = staged(function), []
    for run in (function, lambda: interpreted(result.program, result.parameters, function, ())):
        np.random.seed(3)
        outcomes.append((np.random.randn(), run(), np.random.randn()))
    assert outcomes[0] == outcomes[1]
