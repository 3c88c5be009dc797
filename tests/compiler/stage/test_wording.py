"""A refusal points at the user's own expression, and names it as the user spelled it."""

import linecache

import numpy as np
import pytest
from harness import load, refusal

HEADER = "import os as system\nimport numpy as np\nfrom fractions import Fraction\nthird = Fraction(1, 3)\n"


@pytest.mark.parametrize(
    ("statement", "construct", "reason"),
    [
        ("t += system.nice(0) + x", "system.nice(0)", "this call of `system.nice` has no compiled form"),
        ("t += np.zeros(third)[0]", "np.zeros(third)", "a Fraction"),
        ("t += 1 + (same(x) <= third)", "same(x) <= third", "`<=` has no compiled form for a number and a Fraction"),
        ("t -= third", "t -= third", "`-=` has no compiled form for a number and a Fraction"),
        ("t += 1 + (x & x)", "x & x", "`&` has no compiled form for float64"),
        ("third[same(0)] = x", "third[same(0)]", "this assignment has no compiled form for a Fraction and a number"),
        ("t += sum([y for y in third])", "third", "a loop over a Fraction has no compiled form"),
        ("t += 2 * helper(x)", "system.nice(v)", "this call of `system.nice` has no compiled form"),
        ("class Local:\n            pass", "class Local:", "this kind of statement has no compiled form"),
    ],
)
def test_the_construct_is_the_users(statement, construct, reason):
    helpers = "def same(v):\n    return v\ndef helper(v):\n    return 1 + system.nice(v)\n"
    module = load(f"{helpers}def f(a):\n    t = 0.0\n    for x in a:\n        {statement}\n    return t", HEADER)
    found = refusal(module.f, np.ones(40))
    line, column, _, end = found.span
    assert linecache.getline(found.path, line).rstrip()[column:end] == construct
    assert reason in found.reason


def test_a_result_that_cannot_be_handed_back_is_no_fault_of_the_last_expression():
    found = refusal(load("def f(a):\n    return (x for x in a), a[0] + 1").f, np.ones(40))
    assert "hand back" in found.reason and found.span is None
