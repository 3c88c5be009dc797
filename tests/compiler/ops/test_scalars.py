"""Each scalar operation against Python and NumPy themselves, over kinds of number and edge values."""

import itertools
import math
import warnings

import numpy as np
import pytest
from harness import GAVE_UP, assert_same, check, interpreted, load, staged

from speedwell.compiler.kernels.passes.pipeline import Schedule
from speedwell.compiler.stage.builder import Unsupported
from speedwell.runtime.kernels.vector_math import vector_exp, vector_log, vector_tanh

FLOATS = [0.0, -0.0, 1.0, -2.5, 0.1, 2.675, 7.5, 1e300, -1e-300, math.inf, math.nan]
INTEGERS = [0, 1, -1, 7, -8, 200, 2**31, 2**53 + 1, -(2**63) + 1, 2**63 - 1]
VALUES = {
    "float": FLOATS,
    "int": INTEGERS,
    "bool": [False, True],
    "float64": list(map(np.float64, FLOATS)),
    "float32": list(map(np.float32, [0.0, 0.1, -2.5, 3e38, math.nan])),
    "int64": list(map(np.int64, INTEGERS)),
    "uint8": list(map(np.uint8, [0, 3, 200, 255])),
    "complex": [0j, 1.5 - 2j],
}
BINARY = [*(f"a {op} b" for op in ("+", "-", "*", "/", "//", "%", "**", "<", "==", "<<", ">>", "&")), "max(a, b)"]
UNARY = ["-a", "abs(a)", "int(a)", "round(a)", "round(a, 2)", "math.floor(a)", "not a", "a ** 2", "a ** -1", "a * 0.1"]
UNARY += [f"math.{name}(a)" for name in ("sqrt", "exp", "log", "sin", "acos", "tanh")]


def compare(function, run, args, rtol=0.0):
    """A fast path may give up, but it may never answer where the original raises, or answer differently."""
    got = run(*args)
    if got is GAVE_UP:
        return False
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        want = function(*args)
    assert_same(want, got, rtol, f"{args}")
    return True


def stage_for(function, kinds):
    # Large samples, so that no guard on small integers turns the edge values away.
    return staged(function, *(VALUES[kind][-1] for kind in kinds))


@pytest.mark.parametrize("expression", BINARY + UNARY)
def test_the_ir_means_what_python_means(expression):
    names = "a, b" if expression in BINARY else "a"
    function, answered = load(f"def f({names}):\n return {expression}").f, 0
    for kinds in itertools.product(VALUES, repeat=len(names.split())):
        try:
            result = stage_for(function, kinds)
        except Unsupported:
            continue
        for args in itertools.product(*(VALUES[kind] for kind in kinds)):
            rtol = 1e-14 if "complex" in kinds or "**" in expression else 0.0
            if "complex" in kinds and not all(abs(complex(arg)) < 1e9 for arg in args):
                continue
            run = lambda *given: interpreted(result.program, result.parameters, function, given)  # noqa: B023, E731
            answered += compare(function, run, args, rtol)
    assert answered >= 10


@pytest.mark.parametrize(
    ("kinds", "expressions"),
    [
        (("float", "float"), "a // b, a % b, a / b, max(a, b), round(a, 2)"),
        (("float64", "float64"), "a // b, a % b, a / b, min(a, b), a ** b"),
        (("int", "int"), "a // b, a % b, a + b, a - b, a < 0.5"),
        (("int", "int"), "a * b, a >> (b % 70), abs(a), (a % 5) ** (b % 9)"),
        (("int64", "int64"), "a // b, a % b, a + b, a * b, a << b, a >> b, -a, a + b < a"),
        (("uint8", "uint8"), "a - b, a + b, a * b, a // b, ~a, a << b, a / b, a ** 3, a - b < 16"),
        (("float32", "float"), "a * b, a + b, a > b, a // b, a % b, a ** 2"),
    ],
)
def test_numba_means_what_python_means(kinds, expressions):
    function = load(f"def f(a, b):\n return {expressions}").f
    start = {"float": 1.5, "int": 2**28 + 1}
    run = check(function, *(start.get(kind, VALUES[kind][2]) for kind in kinds), schedule=Schedule(exact=True))
    pairs = itertools.product(*(VALUES[kind] for kind in kinds))
    assert sum(compare(function, run, args, 1e-7 if "float32" in kinds else 0.0) for args in pairs) >= 12


@pytest.mark.parametrize(("ours", "theirs"), [(vector_exp, np.exp), (vector_log, np.log), (vector_tanh, np.tanh)])
def test_vector_functions_are_within_three_ulp(ours, theirs):
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(0, scale, 1500) for scale in (1e-9, 0.3, 5, 300)])
    points = np.concatenate([points, np.exp(points.clip(-744, 709)), [0, -0.0, 1, 5e-324, np.inf, -np.inf, np.nan]])
    with np.errstate(all="ignore"):
        want, got = theirs(points), np.array([ours(point) for point in points])
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    np.testing.assert_array_max_ulp(got[finite], want[finite], 3)
