"""The plain form is refused, or stops at a check of its own, or agrees with the loops."""

import re

import dropping_loops
import pytest
import torch
from comparing import Plain, load, plain
from test_hashing import WAYS
from test_loops import FUNCTIONS, arguments, tracked

from speedwell.runtime.tensors import graphs, lanes, lists, padding, pairs

SUPPORT = {
    name
    for module in (graphs, lanes, lists, padding, pairs)
    for name, value in vars(module).items()
    if getattr(value, "__module__", None) == module.__name__
}


@pytest.mark.filterwarnings("ignore:std")
def test_the_table_of_loops():
    agreed = 0
    for function in FUNCTIONS:
        if isinstance(form := plain(function, *arguments(function, 11)), Plain):
            assert not SUPPORT & set(re.findall(r"(?<![.\w])\w+(?=\()", form.code)), form.code
            agreed += all([form.agrees(*arguments(function, size)) for size in (14, 2, 1)])
    assert agreed >= 60


def test_loops_that_leave_trips_out_on_bad_data():
    runs = []
    for seed in range(14):
        source = re.sub(r"(return \w+).*", r"\1", dropping_loops.source(seed))  # several results are refused
        form = plain(load(source).loops, *dropping_loops.arguments(0, 6))
        if isinstance(form, Plain):
            runs += [form.agrees(*dropping_loops.arguments(at, 1 + at % 6)) for at in range(10)]
    assert sum(runs) >= 30


def test_a_loss_over_pairs_is_a_few_lines_around_pdist():
    module = load(WAYS["enumerate"])
    module.MARGIN = 3.0
    form = plain(module.loss, tracked(9, 5), torch.randint(3, (9,)))
    assert "torch.pdist(" in form.code
    assert "for " not in form.code
    for size in (0, 1, 2, 17):
        assert form.agrees(tracked(size, 5), torch.randint(3, (size,)))
    assert form.agrees(torch.zeros(4, 5, requires_grad=True), torch.arange(4) % 2)


ROOTS = """
    def f(x):
        total = torch.zeros(())
        for row in x:
            root = row.sum().sqrt()
            total = total + (root if root > 0 else row.sum())
        return total
"""


def test_a_bad_slope_in_a_trip_that_is_left_out_stops_the_backward_pass():
    x = torch.rand(5, 3)
    form = plain(load(ROOTS).f, x.clone().requires_grad_())
    assert form.agrees(x.clone().requires_grad_())
    x[2] = 0
    assert not form.agrees(x.requires_grad_())
    assert "finite" in form.reason


def test_what_no_trip_takes_keeps_the_gradient_none():
    source = """
        def f(x, y, labels):
            out = torch.zeros(len(x), 3)
            for i in range(len(x)):
                out[i] = x[i] if labels[i] else y[i]
            return out
    """
    form = plain(load(source).f, tracked(4, 3), tracked(4, 3), torch.arange(4) % 2)
    for labels in (torch.arange(4) % 2, torch.zeros(4).long(), torch.ones(4).long()):
        assert form.agrees(tracked(4, 3), tracked(4, 3), labels)


def test_an_index_out_of_range_still_raises_and_a_negative_one_still_wraps():
    source = """
        def f(x, tags):
            total = torch.zeros(())
            for i in range(len(x)):
                total = total + x[i, tags[i]] + x[i, 1:][tags[i]]
            return total
    """
    form = plain(load(source).f, tracked(3, 4), torch.tensor([0, 1, 2]))
    assert form.agrees(tracked(3, 4), torch.tensor([-1, -3, 2]))
    for bad in (3, 4, -4):
        assert not form.agrees(tracked(3, 4), torch.tensor([0, bad, 2]))


def test_no_trips_leave_a_number_as_it_was():
    source = """
        def f(x):
            total, mean = 0, 0
            for row in x:
                total, mean = total + row.sum(), mean + row.mean().item()
            return total, mean
    """
    form = plain(load(source).f, torch.rand(4, 3))
    assert form.agrees(torch.rand(0, 3))
    assert form.agrees(torch.rand(1, 3))


@pytest.mark.parametrize(
    ("step", "result", "reason"),
    [
        ("items.append(layer(row).sum())", "items", "several tensors with gradients"),
        ("loss = layer(row).sum() ** 2; total = total + (loss if loss < 1 else layer(row).sum())", "total", "NaN"),
        ("print(row.sum().item())", "total", "print"),
    ],
)
def test_a_refusal_says_what_stands_in_the_way(step, result, reason):
    source = f"""
        def f(x, layer):
            total, items = torch.zeros(()), []
            for row in x:
                {step}
            return {result}
    """
    assert reason in plain(load(source).f, torch.rand(4, 3), torch.nn.Linear(3, 2)).reason
