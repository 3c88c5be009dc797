"""A formula means the same when it is run as when it is printed."""

import random
import sys

import numpy as np
import pytest

from speedwell.compiler.ir.formulas import (
    EVERY,
    ITEM,
    Attribute,
    Builtin,
    Library,
    Method,
    Operator,
    Support,
    X,
    Y,
    Z,
    callees,
)
from speedwell.compiler.ir.interpreter import result_of
from speedwell.compiler.ir.printer import call_source

SUPPORT = {"given": lambda *args, **keywords: (args, keywords)}
OPERANDS = {"x": np.arange(6).reshape(2, 3), "y": 2, "z": np.negative}
given = Support("given")


@pytest.mark.parametrize(
    ("formula", "source"),
    [
        (Y, "y"),
        (given(X, (Y,), [Y], (), key=(1, None)), "given(x, (y,), [y], (), key=(1, None))"),
        (given("{0}'\n", -np.inf, np.nan, 1.0, True), """given("{0}'\\n", float('-inf'), float('nan'), 1.0, True)"""),
        (Library("numpy.linalg", "norm")(X, axis=-1), "np.linalg.norm(x, axis=-1)"),
        (Library("math", "sqrt")(Builtin("int")(Y)), "sys.modules['math'].sqrt(int(y))"),
        (Method("astype")(X, Library("numpy", "int8")), "x.astype(np.int8)"),
        (ITEM(Attribute("strides")(X), 1), "x.strides[1]"),
        (ITEM(X, EVERY, None, Y), "x[:, None, y]"),
        (Z(X), "z(x)"),
        (Method("sum")(Operator("sub")(X, Operator("add")(X, Y))), "(x - (x + y)).sum()"),
        (Operator("pow")(-3, Y), "(-3) ** y"),
        (Operator("invert")(X), "~x"),
    ],
)
def test_a_formula_gives_what_its_source_gives(formula, source):
    assert call_source(formula, *OPERANDS) == source
    expected = eval(source, {"np": np, "sys": sys, **SUPPORT, **OPERANDS})
    assert repr(result_of(formula, list(OPERANDS.values()), SUPPORT)) == repr(expected)


def test_nested_operators_keep_their_grouping():
    names = "add sub mul and or xor lt le gt ge eq ne".split()  # noqa: SIM905
    choose = random.Random(0).choice

    def nested(depth):
        if not depth:
            return choose([X, Y, -2, 3])
        if choose([True, False, False]):
            return Operator(choose(["neg", "pos"]))(nested(depth - 1))
        return Operator(choose(names))(nested(depth - 1), nested(choose(range(depth))))

    for formula in (nested(3) for _ in range(300)):
        assert eval(call_source(formula, "x", "y"), {"x": 7, "y": -5}) == result_of(formula, [7, -5], {})


def test_constants_that_python_takes_for_equal_make_different_formulas():
    assert len({given(value) for value in (0, 0.0, -0.0, False, float("nan"), float("nan"))}) == 5


def test_callees_are_found_at_any_depth_and_never_in_a_string():
    formula = given([Method("sum")(X)], "unique(", key=Library("numpy", "isnan")(Y))
    assert [callee.name for callee in callees(formula)] == ["given", "sum", "isnan"]
