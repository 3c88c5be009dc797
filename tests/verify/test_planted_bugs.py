"""Each rewrite is what a careless translation to Numba would compute. Verification must reject every one."""

import math
import random
import types

import numpy as np
import pandas as pd
import pytest

from speedwell.candidate import Grade
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.limits import TimeUp
from speedwell.verify.perturb import AS_CAPTURED, PERTURBATIONS
from speedwell.verify.trial import Trial

RATE = 0.25
FLOATS = np.random.default_rng(0).uniform(1, 2, 40)
COUNTS = np.random.default_rng(0).integers(1, 9, 40)


def problem(original, rewrite, *arguments, grade=Grade.ROUNDING):
    checkpoint = Checkpoint({"original": original, "arguments": arguments})

    def call_of(function):
        return lambda values: {"the result": function(*values["arguments"])}

    try:
        for perturbation in (AS_CAPTURED, *PERTURBATIONS):
            if (
                wrong := Trial(call_of(original), checkpoint, perturbation, limit=5)
                .judge(call_of(rewrite), grade)
                .wrong
            ):
                return wrong
    finally:
        checkpoint.restore()
    return None


def shift_add(a):
    a[1:] += a[:-1]


def running_sum(a):
    for i in range(1, len(a)):
        a[i] += a[i - 1]


def stencil(out, a):
    out[1:] = a[1:] + a[:-1]


def stencil_loop(out, a):
    for i in range(1, len(a)):
        out[i] = a[i] + a[i - 1]


def last_negative(a):
    for x in a:
        if x < 0:
            found = x
    return found


def spoil_then_decline(a):
    a[0] = 0
    raise ValueError


def draw_one_more(rng):
    return rng.random(), rng.random()


def scale_in_place(a):
    a *= 2
    return a


SILENT_DIFFERENCES = {
    "integers wrap": (lambda n: [int(k) * 3 for k in n], lambda n: (n * 3).tolist(), COUNTS),
    "a negative power is 0": (
        lambda n: [2 ** int(k) for k in n[n < 60]],
        lambda n: [int(2.0**k) for k in n[n < 60]],
        COUNTS,
    ),
    "float32 widens": (lambda a: a * 0.1, lambda a: a * np.float64(0.1), FLOATS.astype("f4")),
    "uint8 widens": (lambda a: [int(x + 100) for x in a], lambda a: [int(x) + 100 for x in a], COUNTS.astype("u1")),
    "max joins int and float": (lambda a: max(3, float(a[0])), lambda a: max(3.0, float(a[0])), FLOATS),
    "division by zero is inf": (lambda a: [1 / float(x) for x in a], lambda a: (1 / a).tolist(), FLOATS),
    "sqrt stops raising": (lambda a: [math.sqrt(x) for x in a], lambda a: np.sqrt(a).tolist(), FLOATS),
    "no bounds checks": (lambda a, i: a[i], lambda a, i: a.take(i, mode="wrap"), FLOATS[: COUNTS.max() + 1], COUNTS),
    "a float32 sum drifts": (lambda a: a.sum(), lambda a: a.cumsum()[-1], np.full(1_000_000, 0.1, "f4")),
    "overlap becomes a running sum": (shift_add, running_sum, FLOATS),
    "arguments alias": (stencil, stencil_loop, np.zeros(40), FLOATS),
    "argsort ties": (lambda a: a.argsort(stable=True), lambda a: len(a) - 1 - a[::-1].argsort(stable=True), FLOATS),
    "round": (lambda x: round(x, 2), lambda x: float(np.round(x, 2)), 2.675),
    "globals freeze": (lambda a: a * RATE, lambda a: a * 0.25, FLOATS),
    "an unbound local reads as 0": (last_negative, lambda a: [np.float64(0), *a[a < 0]][-1], FLOATS - 1.9),
    "prange swallows a zero division": (lambda n: sum(7 // int(k) for k in n), lambda n: int((7 // n).sum()), COUNTS),
}
OTHER_BUGS = {
    "a NumPy scalar for a float": (lambda a: float(a[0]), lambda a: a[0], FLOATS),
    "a copy for a view": (lambda a: a[::2], lambda a: a[::2].copy(), FLOATS),
    "a view for a copy": (lambda a: a.copy(), lambda a: a[:], FLOATS),
    "one array for two": (lambda a: (a + 1, a + 1), lambda a: (b := a + 1, b[:]), FLOATS),
    "layout": (lambda a: a + 1, lambda a: np.ascontiguousarray(a + 1), FLOATS.reshape(5, 8).T),
    "a lost mutation": (scale_in_place, lambda a: a * 2, FLOATS),
    "a lost attribute": (lambda s: setattr(s, "t", s.t + 1), lambda s: None, types.SimpleNamespace(t=1.0)),
    "a lost append": (lambda log: log.append(1), lambda log: None, [0]),
    "a lost print": (lambda a: print(len(a)), lambda a: None, FLOATS),
    "a lost column": (lambda t: t.insert(1, "b", 1.0), lambda t: None, pd.DataFrame({"a": FLOATS})),
    "an untidy fallback": (lambda a: 1, spoil_then_decline, FLOATS),
    "a generator's state": (lambda r: r.random(), lambda r: draw_one_more(r)[0], np.random.default_rng(0)),
    "the legacy random state": (lambda: np.random.random(), lambda: draw_one_more(np.random)[0]),
    "Python's random state": (lambda: random.random(), lambda: draw_one_more(random)[0]),
    "NaN in max": (lambda a: max(a), lambda a: a.max(), FLOATS),
    "an error beyond rounding": (lambda a: a * 2, lambda a: a * 2.00000001, FLOATS),
}


@pytest.mark.parametrize("name", [*SILENT_DIFFERENCES, *OTHER_BUGS])
def test_a_planted_bug_is_rejected_and_the_original_is_not(name):
    original, rewrite, *arguments = (SILENT_DIFFERENCES | OTHER_BUGS)[name]
    assert problem(original, rewrite, *arguments)
    assert problem(original, original, *arguments, grade=Grade.IDENTICAL) is None


def test_a_reordered_sum_is_rounding_and_not_identical():
    sums = lambda a: a.sum(), lambda a: a[::-1].cumsum()[-1] if len(a) else a.sum()
    assert problem(*sums, FLOATS) is None
    assert problem(*sums, FLOATS, grade=Grade.IDENTICAL)


def test_a_residual_is_judged_by_what_cancelled_in_it():
    total = FLOATS.sum() + np.zeros(1) + 1e-9
    assert problem(lambda a, b: b - a.sum(), lambda a, b: b - a[::2].sum() - a[1::2].sum(), FLOATS, total) is None


def test_rounding_that_chaos_amplifies_is_rejected():
    def iterate(step):
        def run(x):
            for _ in range(60):
                x = step(x)
            return x

        return run

    assert problem(iterate(lambda x: 3.9 * x * (1 - x)), iterate(lambda x: 3.9 * (x - x * x)), FLOATS / 3)


def test_a_replay_that_never_ends_is_cut_short():
    def for_ever(values):
        while True:
            pass

    with pytest.raises(TimeUp):
        Trial(for_ever, Checkpoint({}), limit=0.05)


def test_gradients_and_tensors_inside_a_graph():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 3)
    hidden = layer(torch.rand(6, 3, generator=torch.Generator().manual_seed(0)))

    layer(hidden).sum().backward()

    def loop(layer, rows):
        return sum((layer(row).square().sum() for row in rows), torch.zeros(()))

    def doubled(layer, rows):
        rows *= 2
        return rows.sum()

    def batched(layer, rows):
        return layer(rows).square().sum() if len(rows) else torch.zeros(())

    assert problem(loop, batched, layer, hidden) is None
    assert problem(doubled, doubled, layer, hidden, grade=Grade.IDENTICAL) is None
    assert "gradient" in problem(loop, lambda layer, rows: layer(rows.detach()).square().sum(), layer, hidden)
    assert "requires_grad" in problem(loop, lambda layer, rows: loop(layer, rows).detach(), layer, hidden)
    unused = problem(lambda _, rows: rows.sum(), lambda layer, rows: rows.sum() + 0 * layer.bias.sum(), layer, hidden)
    assert "None became" in unused


def test_a_printed_float_may_round_differently_and_no_more():
    def printing(factor):
        return lambda values: print("total", values.sum() * factor)

    assert problem(printing(1), printing(1 + 4e-16), FLOATS) is None
    assert "printed" in problem(printing(1), printing(1 + 4e-16), FLOATS, grade=Grade.IDENTICAL)
    assert "printed" in problem(printing(1), printing(1 + 1e-8), FLOATS)
