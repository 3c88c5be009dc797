"""What the original leaves as one object comes back as one object, and what it leaves apart stays apart."""

import copy

import numpy as np
import pytest
from fuzzing import sharing
from harness import assert_same, interpreted, load, propose, refusal, runnable, staged

GROWN = "state = []\n    for k in range(1 + i % 3): state.append(x)"
BODIES = [
    f"if i % every == 0:\n    {GROWN}\nhistory.append(state)",
    "if i % every == 0:\n    state = [x]\nhistory.append(state)",
    "state = [x]\nhistory.append(state)\nif i % every: history.append(state)",
    "state = [x]\nfor k in range(every): history.append(state)",
    "if i % every == 0:\n    state = [x]\nhistory.append((i, state))",
    "if i % every == 0:\n    state = [x]\nhistory.append({'state': state})",
    "state = [x]\nif i % every == 0: best = state",
    "best, state = state, [0.0]",
    "history.append([x])\nhistory[i] = history[i // every]",
    "if i % every == 0:\n    vector = vector + x\nhistory.append(vector)",
    "vector = vector + x\nhistory.append(vector)",
    "vector = vector + x\nif i % every == 0: kept = vector",
]


def chain(body):
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    return load(
        "def f(n, every, given):\n    history, state, best, vector, x = [], [0.0], [0.0], np.zeros(2), 0.5\n"
        f"    kept = vector\n    for i in range(n):\n        x += 1\n{lines}    return history, state, best, vector, kept"
    ).f


def assert_shares_alike(function, run):
    for every in (1, 2, 3):
        mine, theirs = copy.deepcopy(given := [[1.0], [2.0]]), given
        want, got = function(7, every, mine), run(7, every, theirs)
        assert_same(want, got)
        assert sharing([mine, want], {}) == sharing([theirs, got], {})


@pytest.mark.parametrize("body", BODIES)
def test_sharing_is_kept(body):
    function = chain(body)
    result = staged(function, 7, 1, [[1.0], [2.0]])
    assert_shares_alike(function, lambda *args: interpreted(result.program, result.parameters, function, args))


@pytest.mark.parametrize("body", [BODIES[0], BODIES[9]])
def test_sharing_is_kept_by_a_kernel(body):
    function = chain(body)
    assert_shares_alike(function, runnable(propose(function, 7, 1, [])[0].code, function))


def test_lists_that_cannot_be_shared_are_not_numbered():
    function = load("def f(n):\n    return [[i * j for j in range(n)] for i in range(n)]").f
    assert "setdefault" not in "".join(staged(function, 20).program.epilogue)


@pytest.mark.parametrize("empty", ["{i: x}", "collections.deque([x])"])
def test_another_container_that_may_be_shared_is_refused(empty):
    function = load(f"""
        import collections
        def f(n, x):
            for i in range(n):
                latest = {empty}
                if i % 2 == 0:
                    best = latest
            return best, latest
    """).f
    assert "several places" in refusal(function, 5, np.float64(1)).reason
