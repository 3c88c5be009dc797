import random

import numpy as np
import pytest
from one_pass import fires, function_of

from speedwell.compiler.kernels.passes.per_element import iterate_per_element

START = """\
x, n = a.copy(), np.zeros(a.shape, int)
live, done = a > -1, np.zeros(a.shape, bool)
"""


def turns(body, rank=1):
    rng = np.random.default_rng(0)
    values = np.array([0.3, 1.9, np.nan, -2.0, 7.0, 0.01, np.inf, 1.1]).reshape((-1, 4)[2 - rank :] if rank > 1 else -1)
    small = [(values, 9), (values, 1), (values, 0), (values[:0], 3), (np.full_like(values, 1.5), 9)]
    return fires(iterate_per_element, function_of("a, trips", START + body), (rng.random((90,) * rank), 20), *small)


SETTLING = {
    "a mask that shrinks": "for t in range(trips):\n x[live] = x[live] ** 2 + a[live]\n live &= abs(x) < 2\n n[live] = t\nreturn n, x",
    "a fresh mask": "for t in range(trips):\n m = abs(x) < 2\n x[m] = x[m] * x[m] + 1\n n[m] = t\nreturn n",
    "a store of False": "for t in range(trips):\n x[live] *= 1.5\n live[x > 2] = False\nreturn x, live",
    "where": "for t in range(trips):\n m = x < 4\n x = np.where(m, x * x + a, x)\n n += m\nreturn x, n",
    "any": "for t in range(trips):\n m = x < 4\n if not m.any(): break\n x[m] += 1\n n[m] = t\nreturn x, n",
    "all": "for t in range(trips):\n x[~done] = x[~done] * x[~done] + a[~done]\n new = (x > 4) & ~done\n n[new] = t\n done |= new\n if done.all(): break\nreturn n",
    "a count": "for t in range(trips):\n live &= x < 4\n if live.sum() == 0: break\n x[live] += 1\nreturn x",
    "while": "while np.any((x > 1) & (x < 9)):\n m = (x > 1) & (x < 9)\n x[m] /= 2\n n[m] += 1\nreturn n",
    "while with a limit": "t = 0\nwhile t < trips and live.any():\n x[live] += 1\n live &= x < 4\n t += 1\n n[live] = t\nreturn n",
    "a limit and an operand": "t = 0\nwhile t < trips and (x < a + 4).any():\n x[x < a + 4] += 1\n t += 1\nreturn x",
    "a named selection": "for t in range(trips):\n d = (x[live] ** 2 - a[live]) / (2 * x[live])\n x[live] -= d\n live[live] = abs(d) > 1e-3\n if not live.any(): break\nreturn x",
    "only the time is kept": "n += trips\nfor t in range(trips):\n x = x * x + a\n out = x > 2\n n[out & (n == trips)] = t\n x[out] = 2\nreturn n",
    "the input itself": "for t in range(trips):\n a[a < 3] += 1",
    "a clock": "clock = 0.0\nfor t in range(trips):\n clock += 1 / (t - 5)\n live &= x < 4\n x[live] += clock\nreturn x, clock",
}  # fmt: skip
NEAR_MISSES = {
    "it can come back": "for t in range(trips):\n m = x < t\n x[m] += 2\nreturn x",
    "something else goes on": "for t in range(trips):\n m = x < 4\n x[m] += 1\n n += 1\nreturn x, n",
    "the end depends on others": "for t in range(trips):\n x = x / 2\n if not (x > 1).any(): break\nreturn x",
    "the first to finish ends it": "for t in range(trips):\n m = x < 4\n if m.any(): break\n x[m] += 1\nreturn x",
    "a neighbour": "for t in range(trips):\n live &= np.roll(x, 1) < 4\n x[live] += 1\nreturn x",
    "a mean": "for t in range(trips):\n live &= x < 4\n x[live] += x.mean()\nreturn x",
    "the last trip is wanted": "t = 0\nfor t in range(trips):\n live &= x < 4\n if not live.any(): break\n x[live] += 1\nreturn x, t",
    "a view of it": "y = x[::-1]\nfor t in range(trips):\n live &= y < 4\n x[live] += 1\nreturn x",
    "two selections": "for t in range(trips):\n live &= x < 4\n d = a[live]\n x[live[::-1]] += d\nreturn x",
    "a check after the last is done": "for t in range(trips):\n live &= x < 4\n if not live.any(): break\n x[live] += 1 / (t - 5)\nreturn x",
}  # fmt: skip


@pytest.mark.parametrize("name", SETTLING)
def test_spellings(name):
    assert turns(SETTLING[name], rank=1 + len(name) % 2)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert not turns(NEAR_MISSES[name])


def random_loop(seed):
    rng = random.Random(seed)
    mask = rng.choice(["live", "~done", "m"])
    tests = ["x < 4", "abs(x) < 3", "n < 3", "y < 5"]
    shrink = {
        "live": ["live &= {}", "live = live & ({})", "live[~({})] = False"],
        "~done": ["done |= ~({})"],
        "m": ["m = {}"],
    }
    masked = ["x[{m}] += 1.5", "x[{m}] = x[{m}] * x[{m}] + a[{m}]", "n[{m}] = t", "n += {m}", "y[{m}] = x[{m}]"]
    masked += ["x = np.where({m}, x + t, x)", "y = np.where({m}, x, y)", "d = x[{m}] * 2; y[{m}] += d"]
    masked += ["if not ({m}).any(): break", "if t > 3: break", "if t > 4 or np.sum({m}) == 0: break"]
    others = [
        "y = x",
        "y = y + 1",
        "x, y = y, x",
        "n[x > 3] = t",
        "live |= n == 2",
        "if ({m}).all(): break",
        "x = x * 1",
    ]
    lines = [rng.choice(shrink[mask]).format(rng.choice(tests)), *rng.sample(masked, rng.randint(1, 3))]
    lines += rng.sample(others, rng.random() < 0.5)
    rng.shuffle(lines)
    body = "".join(f" {line.format(m=mask)}\n" for line in lines)
    results = ", ".join(rng.sample(["x", "y", "n", "live", "m", "first"], rng.randint(1, 3)))
    return f"y, m, first = {rng.choice(['a', 'a * 2', 'x'])}, a < 9, x\nfor t in range(trips):\n{body}return {results}"


def test_random_loops():
    assert sum(turns(random_loop(seed)) for seed in range(20)) >= 5


def test_a_row_is_read_only_behind_its_test():
    body = """
        x, t, live = a.copy(), 0, a > -1
        while t < len(limits) and (live & (x < limits[t])).any():
            live &= x < limits[t]
            x[live] += 1
            t += 1
        return x
    """
    large, small = (np.zeros(100), np.ones((20, 100))), (np.zeros(4), np.full((3, 4), 50.0))
    assert not fires(iterate_per_element, function_of("a, limits", body), large, small)
