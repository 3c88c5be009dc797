"""Guards of one kind share a line, but never at the price of their order."""

from speedwell.compiler.stage.guards import Binding, Equals, Expect, named, pooled
from speedwell.compiler.stage.prologue import Prologue


def lines(*steps):
    return [step.line for step in pooled(steps)]


def a_float(name):
    return Expect("expect_type", ("float",), named(name))


def test_a_check_moves_up_to_its_kin_or_they_move_down_to_its_value():
    assert lines(a_float("a"), Equals("x", True, ""), a_float("b"))[0] == "expect_type(float, a=a, b=b)"
    assert lines(a_float("a"), Binding(("b",), ("f()",)), a_float("b")) == ["b = f()", "expect_type(float, a=a, b=b)"]


def test_a_check_stays_ahead_of_what_it_makes_safe():
    steps = a_float("a"), Binding(("b",), ("a.real",)), a_float("b")
    assert lines(*steps) == [step.line for step in steps]


def test_a_stronger_guard_stands_where_the_first_of_the_two_did():
    prologue = Prologue({}, {"a": 1.0})
    prologue.guard(stronger := Equals("a == 1", True, ""))
    prologue.guard(between := Equals("a < 9", True, ""))
    prologue.guard(weaker := Equals("a > 0", True, ""))
    prologue.guard_again(weaker, stronger)
    assert prologue.lines == [stronger.line, between.line]
