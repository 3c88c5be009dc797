"""What must be refused, what must fall back, and the corners of autograd."""

import re
import subprocess
import sys

import loops
import pytest
import torch
from comparing import DECLINED, Fast, check, load, proposed, refusal
from torch import nn

from speedwell.candidate import Refusal
from speedwell.compiler.tensors.emit import control

SCORING = "def f(model, x):\n    return torch.stack([model(row[None]).sum() for row in x])"


def tracked(*shape):
    return torch.randn(*shape, requires_grad=True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("for row in x: h = torch.tanh(h + row)", "each trip needs `h`"),
        ("for i in range(1, len(x)): x[i] = x[i - 1] * 2", "may read what another has stored"),
        ("for row in x: h = h + torch.randn(3)", "randn"),
        ("for row in x: h = h + F.dropout(row, 0.5)", "random"),
        ("for row in x: h = h + torch.bernoulli(row.sigmoid())", "random"),
        ("for row in x: print(row)", "print"),
        ("h = h * 1; seen = []\n    for row in x: h += row; seen.append(h)\n    h = torch.stack(seen)", "in place"),
        ("for row in x:\n        h = h + row\n        if h.sum() > 1: break", "earlier trips|each trip needs"),
    ],
)
def test_dependent_trips_are_refused(body, reason):
    function = load(f"def f(x, h):\n    {body}\n    return h").f
    assert any(part in refusal(function, torch.randn(5, 3), torch.zeros(3)) for part in reason.split("|"))


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(2), nn.Dropout(0.5), nn.RReLU()])
def test_a_layer_with_state_or_draws_is_batched_only_in_eval_mode(layer):
    function, model, x = load(SCORING).f, nn.Sequential(nn.Conv1d(2, 2, 1), layer), torch.randn(5, 2, 3)
    assert "training mode" in refusal(function, model.train(), x)
    fast = check(function, model.eval(), x)
    assert fast(model.train(), x) is DECLINED


def test_hooks_are_never_skipped():
    function, model, x = load(SCORING).f, nn.Sequential(nn.Linear(3, 2)), torch.randn(5, 3)
    fast = check(function, model, x)
    model[0].register_forward_hook(lambda *_: None)
    assert "hooks" in refusal(function, model, x)
    assert fast(model, x) is DECLINED


def test_a_parameter_that_no_trip_touches_has_no_gradient():
    source = """
        def f(x, labels, common, rare):
            total = 0
            for row, label in zip(x, labels):
                total = total + (row @ rare if label else row @ common) + max(row[0], rare.sum() - 100)
            return total
    """
    x, common, rare = tracked(4, 3), tracked(3), tracked(3)
    fast = check(load(source).f, x, torch.tensor([0, 1, 0, 1]), common, rare)
    fast(x, torch.zeros(4, dtype=torch.long), common, rare).backward()
    assert common.grad is not None
    assert rare.grad is None


def test_ties_send_the_whole_gradient_to_the_first():
    source = "def f(x):\n    return sum(max(x.new_zeros(()), max(v for v in row) - 1) for row in x)"
    fast = check(load(source).f, tracked(4, 3))
    assert fast.agrees(torch.tensor([[2.0, 2, 0], [1, 1, 1], [0, 3, 3]], requires_grad=True))


def test_lanes_that_never_ran_may_hold_anything():
    source = """
        def f(x, index):
            total = 0.0
            for i in range(len(index)):
                if index[i] >= 0 and x[index[i]] > 0:
                    total = total + x[index[i]].log() + 7 // index[i]
            return total
    """
    x = torch.tensor([0.0, 2, -1, 3], requires_grad=True)
    fast = check(load(source).f, x, torch.tensor([1, -100, 0, 2, 3]))
    assert fast(x, torch.tensor([1, 4])) is DECLINED
    assert fast(x, torch.tensor([-100])) is DECLINED, "the original gives the Python number 0.0"


def test_giving_up_leaves_the_inputs_as_they_were():
    function = load("def f(out, index):\n    for i in range(len(out)):\n        out[i, 0] = 1; out[i, index[i]] += 2").f
    fast = check(function, torch.zeros(3, 2), torch.tensor([0, 1, -1]))
    assert not fast.agrees(torch.zeros(3, 2), torch.tensor([0, 1, 2]))
    shared = torch.zeros(3, 2)
    assert fast(shared, shared.view(torch.int64)[:, 0]) is DECLINED


def test_it_falls_back_before_it_runs_out_of_memory(monkeypatch):
    fast = check(loops.symmetric_distances, tracked(5, 4))
    for module in ("lanes", "pairs"):
        monkeypatch.setattr(f"speedwell.runtime.tensors.{module}.MOST_ELEMENTS", 1000)
    assert fast.agrees(tracked(5, 4))
    assert not fast.agrees(tracked(30, 4))


def test_a_large_loop_runs_in_chunks(monkeypatch):
    monkeypatch.setattr(control, "CHUNK_ELEMENTS", 200)
    for function, arguments in ((loops.symmetric_distances, []), (loops.ranking, [torch.arange(13) % 3])):
        check(function, tracked(13, 4), *arguments, loops=1)


def test_growth_round_a_call_that_stays_in_its_loop_is_joined_once():
    source = """
        def f(x, w):
            states, h = torch.zeros(0, 3), torch.zeros(3)
            for row in x:
                h = torch.tanh(w @ h + row)
                states = torch.cat((states, h[None]))
            return states
    """
    assert "torch.cat(" not in check(load(source).f, tracked(6, 3), tracked(3, 3), loops=1).code


def test_code_without_tensors_is_left_to_others():
    assert proposed(load("def f(n):\n    return sum(i * i for i in range(n))").f, 10) == []


def test_a_numpy_program_never_imports_pytorch():
    code = "import sys, speedwell.compiler.kernels.propose, speedwell.compiler.tensors as b; print(b.propose(0, [], ''), 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[] False\n"


def test_prints_come_out_in_the_order_of_the_trips(capsys):
    source = """
        def f(labels):
            for i, label in enumerate(labels):
                if label > 0:
                    print("row", i, "has", label.item())
                print(f"{i / 3:.2f}")
            print("done")
    """
    function, labels = load(source).f, torch.tensor([0, 2, 1, 0, 0, 5, 1, 0, 3, 3, 0, 1])
    fast = check(function, labels)
    capsys.readouterr()
    function(labels)
    want = capsys.readouterr().out
    assert fast(labels) is None
    assert capsys.readouterr().out == want


@pytest.mark.parametrize(
    ("table", "result"), [("[[0] * 3] * 3", "table"), ("[row, [0] * 3, [0] * 3]", "row[1], table[0][1]")]
)
def test_a_row_with_two_names_is_updated_under_both(table, result):
    source = f"""
        def f(pairs):
            row = [0] * 3
            table = {table}
            for a, b in pairs:
                table[a][b] += 1
            return {result}
    """
    function, pairs = load(source).f, torch.cartesian_prod(torch.arange(3), torch.arange(3)).repeat(2, 1)
    found = proposed(function, pairs)
    assert isinstance(found, Refusal) or all(Fast(each, function).agrees(pairs) for each in found)


def test_a_count_that_outgrows_64_bits_is_left_to_python():
    source = """
        def f(labels, amounts):
            totals = [0] * 3
            for label, amount in zip(labels, amounts):
                totals[label] += amount.item()
            return totals
    """
    labels = torch.arange(12) % 3
    fast = check(load(source).f, labels, torch.arange(12))
    assert fast(labels, torch.full((12,), 2**62)) is DECLINED


def test_a_loader_of_single_rows_leaves_the_random_stream_as_it_would():
    function = load("def f(loader):\n    return sum((row.argmax(1) == label).item() for row, label in loader)").f
    rows = torch.utils.data.TensorDataset(torch.randn(15, 3), torch.arange(15) % 3)
    loader = torch.utils.data.DataLoader(rows)
    fast = check(function, loader)
    after = []
    for each in (function, fast):
        torch.manual_seed(1)
        after.append((each(loader), torch.rand(1).item()))
    assert after[0] == after[1]
    assert fast(torch.utils.data.DataLoader(rows, shuffle=True)) is DECLINED


def test_a_running_best_declines_a_nan_that_would_stick():
    x = tracked(9, 4)
    fast = check(loops.best_that_starts_as_none, x)
    with torch.no_grad():
        x[4] = float("nan")
    assert not fast.agrees(x)


def test_the_last_batch_may_be_short_though_the_captured_one_was_full():
    body = "torch.cat([x[i : i + size].exp() / x[i : i + size].sum() for i in range(0, len(x), size)])"
    function = load(f"def f(x, size):\n    return {body}").f
    assert check(function, torch.rand(40, 3), 4).agrees(torch.rand(42, 3), 4)
    function = load("def f(x, y, i, j):\n    return sum(a @ b for a, b in zip(x[i:j], y[i:j]))").f
    assert check(function, tracked(40, 3), tracked(40, 3), 0, 16).agrees(tracked(40, 3), tracked(40, 3), 32, 48)


def test_a_view_of_all_the_data_does_not_count_against_each_trip():
    function = load("def f(x):\n    return [torch.FloatTensor(x[i]).sum().item() for i in range(len(x))]").f
    check(function, torch.rand(3000, 20).numpy(), loops=0)


EXTREMES = """
def f(x, labels):
    top = torch.zeros(3, 2)
    for v, k in zip(x, labels):
        {}
    return top
"""


@pytest.mark.parametrize(
    "step",
    [
        "top[k] = torch.max(v, top[k])",
        "top[k, 0] = max(v[0], top[k, 0])",
        "top[k, 0] = min(top[k, 0].item(), v[1].item())",
        "top[k, 1] = top[k, 1] if top[k, 1] < v[0] else v[0]",
        "if top[k, 0] >= v[0]: top[k, 0] = v[0]",
    ],
)
def test_a_store_that_keeps_an_extreme_is_batched_but_for_nans(step):
    x, labels = torch.randn(20, 2), torch.arange(20) % 3
    fast = check(load(EXTREMES.format(step)).f, x, labels)
    x[5] = float("nan")
    assert not fast.agrees(x, labels)


@pytest.mark.parametrize(
    "step",
    [
        "top[k] = torch.max(v, top[k - 1])",
        "top[k] = torch.max(v, top[k]) * 0.5",
        "top[k] = torch.max(v, top[k] * 0.5)",
        "if v[0] > top[k, 0]: top[k, 0] = v[1]",
        "if v[0] > top[k, 0]: top[k, 1] = v[0]",
        "if v[0] > top[k, 0]: top[k] = v",
        "if v[0] != top[k, 0]: top[k, 0] = v[0]",
        "top[k] = torch.max(v, top[k]); top[k] = torch.min(-v, top[k])",
        "m = torch.max(v, top[k]); top[k] += 1; top[k] = m",
    ],
)
def test_what_only_looks_like_an_extreme_keeps_its_order(step):
    function, x, labels = load(EXTREMES.format(step)).f, torch.randn(20, 2), torch.arange(20) % 3
    found = proposed(function, x, labels)
    assert isinstance(found, Refusal) or all(Fast(each, function).agrees(x, labels) for each in found)


def test_a_pytorch_that_keeps_hooks_elsewhere_is_refused(monkeypatch):
    function, model, x = load(SCORING).f, nn.Sequential(nn.Linear(3, 2)), torch.randn(5, 3)
    fast = check(function, model, x)
    monkeypatch.delattr(torch.nn.modules.module, "_global_backward_pre_hooks")
    assert "hooks" in refusal(function, model, x)
    assert fast(model, x) is DECLINED
    assert "hooks" in fast.reason


def test_the_line_that_could_flip_is_named():
    source = """
    def f(x, w):
        hits = 0
        for i in range(len(x)):
            score = (x[i] * w).sum()
            if score > 1:
                hits += 1
        return hits
    """
    [caveat] = proposed(load(source).f, torch.rand(20, 4), torch.rand(4))[0].caveats
    place, source_line = map(int, re.findall(r"\.py:(\d+)", caveat))
    assert place == source_line + 1 and "could decide the other way" in caveat


def test_the_search_for_a_break_leaves_a_running_best_as_it_was():
    source = """
        def f(x, y, order):
            best, prize = x.new_full((), 9.0), x.new_zeros(3)
            for i in range(len(x)):
                d = x[i].sum()
                if d < best:
                    best, prize = d, y[order[i]] * 2
                if d > 50:
                    break
            return best, prize
    """
    x = torch.randn(8, 3)
    x[5] += 99
    check(load(source).f, x, torch.randn(8, 3), torch.randperm(8))


def test_a_list_gets_what_is_appended_under_another_name():
    source = """
        def f(x, flag):
            a, b = [], []
            chosen = a if flag > 0 else b
            for v in x:
                chosen.append(v * 2)
            for v in x:
                a.append(v * 3)
            return torch.stack(a)
    """
    assert check(load(source).f, torch.rand(4, 2), 1).agrees(torch.rand(4, 2), 0)


@pytest.mark.parametrize(
    "step",
    [
        "a, b = a + v, b + v",
        "a, b = v * 2, v * 2",
        "if v[0] < 2: a, b = v * 2, v * 2",
        "a, b = a + v.sum(), b + v.sum()",
    ],
)
@pytest.mark.parametrize("start", ["0, 0", "torch.ones(2), torch.ones(2)"])
def test_equal_results_are_tensors_of_their_own(step, start):
    function = load(f"def f(x):\n    a, b = {start}\n    for v in x:\n        {step}\n    return a, b").f
    first, second = check(function, torch.rand(4, 2))(torch.rand(4, 2))
    assert first.data_ptr() != second.data_ptr()


@pytest.mark.parametrize("step", ["a = b = v * 2", "if v[0] < 2: a = b = v * 2"])
def test_two_names_for_the_last_value_hold_one_tensor(step):
    function = load(f"def f(x):\n    a = b = x[0] * 1\n    for v in x:\n        {step}\n    return a, b").f
    first, second = check(function, torch.rand(4, 2))(torch.rand(4, 2))
    assert first is second


def test_padding_leaves_integers_exact():
    function = load("def f(x):\n    return torch.stack([v[v > 0].sum() + v[v < 0].prod() for v in x])").f
    check(function, torch.tensor([[2**40 + 1, -3, 1], [-5, -7, 2]]))


@pytest.mark.parametrize("others", ["x[i + 1 :]", "x", "y"])
def test_rows_may_change_between_their_distances_and_the_backward_pass(others):
    function = load(f"def f(x, y):\n    return sum((x[i] - b).norm() for i in range(len(x)) for b in {others})").f
    x, y = torch.rand(7, 3, requires_grad=True), torch.rand(7, 3)
    slopes = []
    for each in (function, check(function, x, y)):
        total = each(first := x * 1, second := y * 1)
        first.zero_(), second.zero_()
        slopes += torch.autograd.grad(total, x)
    torch.testing.assert_close(*slopes)
