import random
import time

import numpy as np
import pytest

import speedwell
from speedwell.comparison.result import Verdict, comparison_of
from speedwell.errors import UserError
from speedwell.report.comparison import Comparison


def compare(*functions, **options):
    return speedwell.compare(*functions, seconds=0.01, **options)


def double(a, times=2):
    a *= times


def test_each_call_gets_fresh_arguments_and_the_caller_keeps_its_own():
    seen = set()

    def watched(a, view, times):
        seen.add((a.sum(), np.shares_memory(a, view)))
        a *= times

    a = np.ones(4)
    result = compare(watched, watched, args=(a, a[1:]), kwargs={"times": 3})
    assert seen == {(4, True)}
    assert a.sum() == 4
    assert result.same
    assert [one.name for one in result.contestants] == ["watched #1", "watched #2"]


@pytest.mark.parametrize(
    ("rival", "difference"),
    [
        (lambda a: None, "the contents of args[0][0]: 2.0 became 1.0"),
        (lambda a: double(a) or 1, "the result"),
        (lambda a: double(a) or print("done"), "the printed text"),
        (lambda a: a[9], "it raised IndexError"),
    ],
)
def test_differences_are_named(rival, difference):
    result = compare(double, rival, args=(np.ones(3),))
    assert not result.same
    assert result.winner is None
    assert difference in result.contestants[1].difference
    assert difference in str(result)


def test_rounding_passes_unless_exact():
    functions, args = (lambda a: a / 3, lambda a: a * (1 / 3)), (np.random.default_rng(0).random(100),)
    assert "the same up to rounding" in str(compare(*functions, args=args))
    assert not compare(*functions, args=args, exact=True).same


def test_random_draws_are_replayed():
    assert compare(lambda: np.random.rand(3), lambda: np.random.random(3)).same


def test_gradients_count():
    torch = pytest.importorskip("torch")
    x = torch.ones(3, requires_grad=True)
    result = compare(lambda x: x * x, lambda x: x**2, lambda x: x * x.detach(), args=(x,))
    assert result.contestants[1].difference is None
    assert "the gradient of args[0]" in result.contestants[2].difference
    assert x.grad is None


def test_bad_input():
    for functions, options, complaint in [
        ([abs], {}, "two or more"),
        ([abs, abs], {"args": np.ones(2)}, r"args=\(x,\)"),
        ([sum, sum], {"args": (iter([1]),)}, "iterator"),
        ([time.perf_counter_ns, time.perf_counter_ns], {}, "does not agree with itself"),
    ]:
        with pytest.raises(UserError, match=complaint):
            compare(*functions, **options)
    with pytest.raises(ZeroDivisionError):
        compare(lambda: 1 / 0, lambda: 1)


def test_winners_among_noisy_times():
    noise = random.Random(0)

    def winner(slowness):
        raced = [[base * noise.lognormvariate(0, 0.1) for _ in range(20)] for base in (slowness, 1)]
        return comparison_of(["old", "new"], [Verdict(), Verdict()], raced).winner

    assert sum(winner(1) is not None for _ in range(100)) <= 10
    assert all(winner(1.2) == "new" for _ in range(20))


def test_the_table_in_text_and_in_a_notebook():
    result = Comparison(
        **vars(comparison_of(["<lambda>", "same", "slow"], [Verdict()] * 3, [[1, 1.1, 1], [1.1, 1, 1], [3, 3.3, 3]]))
    )
    assert "3.0x slower" in repr(result)
    assert "no measurable difference between <lambda> and same" in repr(result)
    assert "&lt;lambda&gt;" in result._repr_html_()
    assert "<lambda>" not in result._repr_html_()
