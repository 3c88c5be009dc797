"""The methods of ufuncs, and the like, against the libraries."""

import numpy as np
import pytest
from harness import GAVE_UP, agrees, interpreted, load, staged

import speedwell.compiler.ops  # noqa: F401
from speedwell.compiler.analysis.effects import is_host
from speedwell.compiler.ir.walk import statements

HEADER = "import numpy as np\nfrom scipy import ndimage\n"
CALLS = [
    "np.add.accumulate(x)",
    "np.add.accumulate(small)",
    "np.add.accumulate(x > 0)",
    "np.multiply.accumulate(table, axis=1)",
    "np.maximum.accumulate(table, axis=-1)",
    "np.fmin.accumulate(x)",
    "np.subtract.accumulate(table)",
    "np.logical_or.accumulate(at)",
    "np.bitwise_xor.accumulate(small)",
    "np.add.reduceat(x, at)",
    "np.add.reduceat(x.astype(np.float32), [0, 20])",
    "np.add.reduceat(small, at)",
    "np.maximum.reduceat(x, at)",
    "np.logical_and.reduceat(x > -1, at)",
    "np.add.at(x, at, 0.1)",
    "np.add.at(single, at, 0.1)",
    "np.add.at(single, at, x[:9])",
    "np.add.at(small, at, 100)",
    "np.add.at(x, at, x[::-1][:9])",
    "np.add.at(x, at.reshape(3, 3), table[:, :3])",
    "np.subtract.at(table, (at % 3, at % 4), x[:9])",
    "np.multiply.at(table, at % 3, table[0])",
    "np.minimum.at(x, [1, 1, -1], 0)",
    "np.bitwise_or.at(at, at % 9, at)",
    "(max(x), min(x[3:]), max(small))",
    "ndimage.binary_erosion(table > -1)",
    "ndimage.binary_erosion(at)",
    "ndimage.binary_dilation(x.reshape(2, 4, 5) > 1)",
]


def inputs(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=40)
    x[rng.integers(0, 5, seed)] = np.nan
    small, at = rng.integers(0, 256, 40).astype(np.uint8), rng.integers(0, 40, 9) * (rng.random(9) < 0.8)
    return x, rng.normal(size=40).astype(np.float32), rng.normal(size=(3, 4)), small, at


@pytest.mark.parametrize("call", CALLS)
def test_a_rule_gives_what_the_library_does(call):
    if "ndimage" in call:
        pytest.importorskip("scipy")
    source = f"def f(x, single, table, small, at):\n    return [{call} for _ in range(len(table))]"
    function = load(source, HEADER if "ndimage" in call else "import numpy as np\n").f
    result = staged(function, *inputs(0))
    assert not any(map(is_host, statements(result.program.body)))
    for seed in range(3):
        agrees(
            function, lambda *given: interpreted(result.program, result.parameters, function, given), inputs(seed), 0
        )


def test_a_part_of_negative_zeros_adds_up_as_in_numpy():
    function = load("def f(x):\n    return [np.add.reduceat(x, [0, 3, 5]) for _ in range(len(x))]").f
    result, x = staged(function, np.ones(7)), np.array([-0.0, -0.0, -0.0, -0.0, 0.0, -1.0, 1.0])
    assert (np.signbit(interpreted(result.program, result.parameters, function, (x,))) == np.signbit(function(x))).all()


def test_scipy_erodes_no_complex_image():
    pytest.importorskip("scipy")
    function = load("def f(x):\n    return ndimage.binary_erosion(x) if x[0] == 0 else x.real > 0", HEADER).f
    result = staged(function, np.ones(7, complex))
    assert interpreted(result.program, result.parameters, function, (np.zeros(7, complex),)) is GAVE_UP
