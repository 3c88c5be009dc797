"""A slow call is shortened until some variations of it fit."""

import contextlib
import time

import numpy as np
import pytest

from speedwell.candidate import Candidate, Grade
from speedwell.fixing.child import candidate_trials as bench
from speedwell.fixing.child.hot_regions import Offer
from speedwell.observe.capture import Arrivals
from speedwell.observe.checkpoint import Checkpoint
from speedwell.observe.regions import blocks_of


def examined(folder, seconds, inputs, rewrite="x.sum()"):
    block = blocks_of("p.py", f"def f(x, n):\n    time.sleep({seconds})\n    return x.sum() + 0 * n\n")[1]
    region = block.run(0, 2)
    code = f"def f_2(module, n, x):\n    return ({rewrite},)\n"
    group = Arrivals((), 1, 1, 1, [Checkpoint(inputs, {"time": time, "__builtins__": __builtins__})])
    offer = Offer(block, 0, 2, region, {})
    trials = bench.CandidateTrials(offer, [group], 10, lambda *_: contextlib.nullcontext(), folder, perturb=True)
    return trials.examine([Candidate(region, "f_2", code, "plain", "", Grade.IDENTICAL)])


@pytest.fixture(autouse=True)
def short_budget(monkeypatch):
    monkeypatch.setattr(bench, "_PERTURBATION_BUDGET", 1.0)


def test_a_call_that_is_still_slow_on_24_elements_is_cut_further(tmp_path):
    inputs = {"x": np.ones(100), "n": 0}
    assert "cut down to 4: the result" in examined(
        tmp_path, "0.7 * (len(x) > 10)", inputs, rewrite="x.sum() + (1 < len(x) < 10)"
    )


def test_a_rewrite_that_no_variation_reached_says_so(tmp_path):
    rewrite = "x.sum() if n == 2000 and len(x) == 100 and (x == 1).all() else 1 / 0"
    [verified] = examined(tmp_path, "0.3 * (n == 2000)", {"x": np.ones(100), "n": 2000}, rewrite)
    assert not verified.perturbed and "captured inputs only" in verified.candidate.caveats[0]


def test_a_rewrite_that_would_never_end_is_given_up_as_slow(tmp_path):
    endless = "next(None for _ in iter(int, 1) if _)"
    assert examined(tmp_path, "0.3", {"x": np.ones(3), "n": 0}, endless) == "its rewrite is no faster"
