"""One graph for all trips must behave as the loop's many graphs do, or decline."""

import gc
import math
import weakref

import harness
import loops
import pytest
import torch
from comparing import DECLINED, Fast, assert_same, check, copied, load, proposed, refusal, tensors_in
from torch import nn
from torch.utils.checkpoint import checkpoint

from speedwell.candidate import Refusal
from speedwell.compiler.tensors import propose as propose_batched

LOSS = "((net(x[i]) - y[i]) ** 2).sum()"
LOSSES = f"def f(net, x, y):\n    return [{LOSS} for i in range(len(x))]"
SKIPPING = f"""
def f(net, x, y):
    total = 0
    for i in range(len(x)):
        loss = {LOSS}
        if torch.isnan(loss):
            continue
        total = total + loss
    return total
"""


def tracked(*shape):
    return torch.randn(*shape, requires_grad=True)


def samples(rows=12):
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), torch.randn(rows, 3), torch.randn(rows, 2)


def same_after(use, fast, *args):
    """The fast path runs, and `use` gives and leaves the same with its results as with the function's."""
    found = []
    for function in (fast.function, fast):
        given = copied(args)
        result = function(*given)
        assert result is not DECLINED, fast.reason
        found.append((use(result, *given), [each.grad for each in tensors_in(given)]))
    assert_same(*found)


def each_backward(losses, *_):
    for loss in losses:
        loss.backward()


def test_each_item_of_a_list_takes_a_backward_pass():
    fast = check(load(LOSSES).f, *samples())
    same_after(each_backward, fast, *samples(5))
    same_after(lambda losses, *_: each_backward([losses[0].mul_(3) + losses[2], losses[1]]), fast, *samples())


def test_a_long_list_that_is_used_item_by_item_goes_back_to_the_loop():
    fast = check(load(LOSSES).f, *samples())
    same_after(each_backward, fast, *samples(30))
    assert fast(*samples()) is DECLINED


@pytest.mark.parametrize("result", ["even, odd", "[even, odd]", "{'even': even, 'odd': odd}"])
def test_sums_over_different_trips_take_a_backward_pass_each(result):
    source = f"""
        def f(net, x, y):
            even = odd = 0
            for i in range(len(x)):
                loss = {LOSS}
                if i % 2:
                    odd = odd + loss
                else:
                    even = even + loss
            return {result}
    """
    fast = Fast(proposed(function := load(source).f, *samples())[0], function)
    same_after(lambda sums, *_: each_backward(sums.values() if type(sums) is dict else sums), fast, *samples())


def test_a_result_leaves_the_graph_of_an_input_that_it_does_not_use():
    source = "def f(a, b):\n    return sum(row.norm() for row in a), sum(row.norm() for row in b)"
    fast, x, y = check(load(source).f, tracked(5, 3), tracked(5, 3)), tracked(5, 3), tracked(5, 3)
    first, second = fast(x.exp(), y.exp())
    first.backward()
    assert y.grad is None
    second.backward()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_item_that_the_program_discards_spoils_nothing(bad):
    fast, (net, x, y) = check(load(LOSSES).f, *samples()), samples()
    y[5, 0] = bad
    assert fast(net, x, y) is DECLINED


def test_a_trip_that_is_skipped_for_its_nan_spoils_nothing():
    fast, (net, x, y) = check(load(SKIPPING).f, *samples()), samples()
    y[5, 0] = math.nan
    assert fast.agrees(net, x, y)
    x[7, 0] = math.nan
    assert not fast.agrees(net, x, y)


@pytest.mark.parametrize(
    "step",
    [
        "if d.item() > 0: total = total + d",
        "total = total + max(x.new_ones(()), d)",
        "if d > total: total = d",
        "total = d",
        "total = total + max(((w - v) ** 2).sum().sqrt() for v in x)",
        "if d > 50: break\n        if d > 0: total = total + d",
    ],
)
def test_an_infinite_slope_in_a_trip_that_is_left_out_spoils_nothing(step):
    source = f"def f(x, w):\n    total = x.new_zeros(())\n    for row in x:\n        d = ((row - w) ** 2).sum().sqrt()\n        {step}\n    return total"
    x, w = tracked(6, 3), tracked(3)
    fast = check(load(source).f, x, w)
    assert fast.agrees(x, x[2].detach().requires_grad_()), fast.reason


def test_a_nan_that_the_loop_gives_stays():
    source = """
        def f(x, w):
            total = 0
            for i, row in enumerate(x):
                d = ((row - w) ** 2).sum().sqrt()
                if i % 2 == 0:
                    total = total + torch.relu(d - 1)
            return total
    """
    x = tracked(6, 3)
    fast = check(load(source).f, x, tracked(3))
    assert fast.agrees(x, x[1].detach().requires_grad_())
    assert not fast.agrees(x, x[2].detach().requires_grad_())


CHOSEN_THEN_DISCARDED = """
def f(x, labels, rare):
    total = torch.zeros(())
    for row, label in zip(x, labels):
        value = row @ rare if label else row.sum()
        if row[0] > 0:
            total = total + value
    return total
"""


@pytest.mark.parametrize("needs_gradients", [True, False])
def test_a_parameter_whose_trips_are_all_discarded_never_gets_zeros(needs_gradients):
    x = torch.tensor([[1.0, 2], [-1, 3], [2, 5], [-4, 1]], requires_grad=needs_gradients)
    fast = check(load(CHOSEN_THEN_DISCARDED).f, x, torch.tensor([1, 1, 0, 0]), tracked(2))
    assert fast.agrees(x, torch.tensor([0, 0, 0, 0]), tracked(2))
    assert not fast.agrees(x, torch.tensor([0, 1, 0, 1]), tracked(2))


def test_items_that_use_different_parameters_are_left_to_the_loop():
    function = load("def f(x, labels, rare):\n    return [v @ rare if k else v.sum() for v, k in zip(x, labels)]").f
    assert "different parameters" in refusal(function, tracked(6, 2), torch.arange(6) % 2, tracked(2))


def test_a_tensor_of_a_list_that_the_loop_skips_keeps_its_own_graph():
    function = load("def f(pieces):\n    return sum(each.sum() ** 2 for each in pieces if each[0] < 50)").f
    leaves = [tracked(3) for _ in range(12)]
    fast = Fast(harness.propose(function, [each * 1 for each in leaves], proposer=propose_batched)[0], function)
    assert fast([each * 1 for each in leaves]) is not DECLINED
    assert fast([each + 99 * (at == 3) for at, each in enumerate(leaves)]) is DECLINED


def test_a_gradient_that_is_simply_zero_keeps_the_fast_path():
    x, labels = tracked(9, 4), torch.arange(9) % 3
    assert check(loops.nearest_rival, x, labels).agrees((x * 1000).detach().requires_grad_(), labels)


def penalised(result, *args):
    total = sum(tensors_in(result))
    slopes = torch.autograd.grad(total.sum(), [t for t in tensors_in(args) if t.requires_grad], create_graph=True)
    (total.sum() + sum((slope**2).sum() for slope in slopes)).backward()


@pytest.mark.parametrize("other", ["x[:i]", "y"])
def test_distances_of_pairs_have_a_second_derivative(other):
    function = load(
        f"def f(x, y):\n    return sum((x[i] - b).norm() * y[0, 0] for i in range(len(x)) for b in {other})"
    ).f
    fast = check(function, tracked(7, 3), tracked(7, 3))
    assert "pair_distances" in fast.code
    same_after(penalised, fast, tracked(7, 3), tracked(7, 3))


@pytest.mark.parametrize("source", [LOSSES, SKIPPING])
def test_second_derivatives_pass_through(source):
    same_after(penalised, check(load(source).f, *samples()), *samples())


def test_each_item_has_second_derivatives_of_its_own():
    fast = check(load(LOSSES).f, *samples())
    same_after(lambda losses, *args: [penalised(loss, *args) for loss in losses], fast, *samples(4))


def test_a_jacobian_can_be_vectorised():
    fast, (net, x, y) = check(load(SKIPPING).f, *samples()[:2], tracked(12, 2)), samples()
    found = [
        torch.autograd.functional.jacobian(lambda y, f=f: f(net, x, y), y, vectorize=True)
        for f in (fast.function, fast)
    ]
    assert_same(*found)


def test_hooks_on_parameters_run_once_for_each_pass():
    def use(total, net, *_):
        calls = []
        net[0].weight.register_hook(calls.append)
        total.backward()
        return calls

    same_after(use, check(load(SKIPPING).f, *samples()), *samples())


def test_a_result_stays_on_the_way_to_another():
    source = "def f(net, x):\n    h = net(x)\n    return h, sum(row.norm() for row in h if row.norm() > 0.1)"

    def use(results, *_):
        results[0].retain_grad()
        (results[1] + results[0].sum()).backward()
        return results[0].grad

    same_after(use, check(load(source).f, *samples()[:2]), *samples()[:2])


def test_a_sum_of_rows_takes_any_number_of_passes():
    fast = check(load("def f(x):\n    return [row.sum() for row in x]").f, tracked(5, 3))
    same_after(lambda sums, *_: each_backward([sums[0], sums[0]]), fast, tracked(5, 3))


def test_indices_may_change_before_the_backward_pass():
    source = "def f(w, labels, keep):\n    return sum((w[k] if keep[i] else w[0]).norm() for i, k in enumerate(labels))"

    def use(total, w, labels, keep):
        labels.zero_(), keep.zero_()
        total.backward()

    args = tracked(3, 2), torch.arange(9) % 3, torch.arange(9) % 2 == 0
    same_after(use, check(load(source).f, *args), *args)


@pytest.mark.parametrize("source", [LOSSES, SKIPPING])
def test_a_loss_that_is_kept_after_its_backward_pass_holds_no_data(source):
    fast, (net, x, y) = check(load(source).f, *samples()), samples()
    data, result = weakref.ref(x.untyped_storage()), tensors_in(fast(net, x, y))
    gc.disable()
    try:
        loss = result[0] * 1
        loss.backward(retain_graph=True)
        del x, result
        assert data() is not None
        loss.backward()
        assert data() is None
    finally:
        gc.enable()


def test_it_declines_under_checkpointing():
    fast, seen = check(load(SKIPPING).f, *samples()), []
    checkpoint(lambda *args: seen.append(fast(*args)), *samples(), use_reentrant=False)
    assert seen == [DECLINED]


@pytest.mark.parametrize(
    "body",
    [
        "return [x[i] for i in range(len(x)) if x[i].norm() > 1]",
        "h = x * 2\n    return [h[i : i + 2] for i in range(len(x) - 1) if h[i].norm() > 1]",
        "h = x * 2\n    return h, [h[i] for i in range(len(x)) if h[i].norm() > 1]",
        "one = torch.ones(3)\n    return [row * 2 if row.norm() > 1 else one for row in x]",
    ],
)
def test_items_that_share_memory_are_not_handed_back_as_copies(body):
    found = proposed(load(f"def f(x):\n    {body}").f, torch.randn(12, 3))
    assert isinstance(found, Refusal)
    assert "views" in found.reason


@pytest.mark.parametrize("distance", ["((a - b) ** 2).sum().sqrt()", "(a - b).norm()", "((a - b).abs() ** 1.5).sum()"])
def test_a_trip_that_is_left_out_spoils_no_second_derivative(distance):
    source = f"def f(x):\n    return sum(1 / d for a in x for b in x for d in [{distance}] if d > 0)"
    function = load(source).f
    for candidate in proposed(function, tracked(6, 3)):
        same_after(penalised, Fast(candidate, function), tracked(6, 3))


def test_a_trip_that_one_result_leaves_out_still_counts_for_another():
    source = """
        def f(x, w, scale):
            near = far = 0
            for row in x:
                d = ((row - w) ** 2).sum().sqrt()
                if d > 1.5:
                    far = far + d * scale
                elif d > 0:
                    near = near + d
            return near, far
    """
    x = torch.tensor([[0.0, 0], [1, 0], [3, 1], [0, 1], [2, 2]], requires_grad=True)
    fast = check(load(source).f, x, torch.full((2,), 0.1, requires_grad=True), tracked(1))
    assert fast.agrees(x, torch.zeros(2, requires_grad=True), tracked(1))


def test_work_that_every_trip_keeps_needs_no_trial():
    source = """
        def f(x, w):
            total = 0
            for row in x:
                length = row.sqrt().sum()
                for column in w:
                    total = total + length * column.sum()
            return total
    """
    x = torch.rand(5, 3, requires_grad=True)
    fast = check(load(source).f, x, tracked(4, 2))
    assert "SeparateGraph" not in fast.code
    assert fast(x, tracked(0, 2)) is DECLINED


def test_the_largest_of_values_with_a_nan_is_left_to_the_loop():
    fast, x = check(load("def f(x):\n    return sum(row.max() for row in x)").f, tracked(5, 3)), torch.randn(5, 3)
    x[2, 1] = math.nan
    assert not fast.agrees(x.requires_grad_())
