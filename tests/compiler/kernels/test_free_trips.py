import random

import numpy as np
import pytest
from harness import staged
from one_pass import fires, function_of

from speedwell.compiler.analysis.sizes import ranges_of, work
from speedwell.compiler.ir.printer import show
from speedwell.compiler.kernels.passes import free_trips as module
from speedwell.compiler.kernels.passes.free_trips import free_trips
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule

GROW = " x = a[i]\n while x < 50:\n  x = x * x + 0.5\n"
EACH = f"for i in range(len(a)):\n{GROW}"


def frees(body):
    values = np.array([0.3, 1.9, 60.0, -2.0, 7.0, 0.01, np.nan])
    function = function_of("a", "rng = np.random.default_rng(1)\n" * ("rng" in body) + body)
    return fires(free_trips, function, (np.linspace(0, 1, 900),), *[(values[:count],) for count in (7, 6, 1, 0)])


@pytest.fixture(autouse=True)
def short_strips(monkeypatch):
    monkeypatch.setattr(module, "_STRIP", 4)


FREED = {
    "append": f"out = []\n{EACH} out.append(x)\nreturn out",
    "append some": f"out = []\n{EACH} if x > 99: out.append((i, x))\nreturn out",
    "sum": f"s = 0.0\n{EACH} s += x\nreturn s",
    "best": f"best, at = 0.0, -1\n{EACH} if x > best: best, at = x, i\nreturn best, at",
    "histogram": f"h = np.zeros(3)\n{EACH} h[int(x) % 3] += 1\nreturn h",
    "draws": "for i in range(len(a)):\n x = rng.random()\n while x < 50:\n  x = x * x + 0.5\n a[i] = x\nreturn rng.random()",
    "a count inside": f"c = 5\n{EACH}  c += 1\nreturn c",
    "for and else": "c = 0\nfor i in range(2, len(a)):\n for d in range(2, i):\n  if i % d == 0: break\n else:\n  c += 1\nreturn c",
    "return from a loop": "def g(x):\n for k in range(99):\n  if x > 50: return k\n  x = x * x + 0.5\n return -1\nfor i in range(len(a)):\n a[i] = g(a[i])",
    "a nest": "c = 0\nfor j in range(len(a)):\n for i in range(len(a)):\n  x = a[i] + j\n  while x < 50:\n   x = x * x + 0.5\n  c += x > 99\nreturn c",
}  # fmt: skip
NEAR_MISSES = {
    "the sum is used": "s = 0.0\nfor i in range(len(a)):\n x = s\n while x < 50:\n  x = x * x + 0.5\n s += a[i] / x\nreturn s",
    "the next trip reads it": f"for i in range(len(a) - 1):\n{GROW} a[i + 1] = 1 / x",
    "through a view": f"b = a[::-1]\n{EACH} b[i] = 1 / x",
    "it stops": f"s = 0.0\n{EACH} s += x\n if s > 999: break\nreturn s",
    "a float added inside": f"s = 0.0\n{EACH}  s += x\nreturn s",
    "the count is read": f"c = 0\n{EACH}  c += 1\n  x += c\n a[i] = x\nreturn c",
    "the count is reset": f"c = 0\n{EACH}  c = c + 1 if x > 2 else 0\nreturn c",
    "draws inside": f"s = 0.0\n{EACH}  x += rng.random()\n s += x\nreturn s",
    "an earlier trip's value": f"y = 0.0\n{EACH}  if x > 40: y = x\n a[i] = y",
}  # fmt: skip


@pytest.mark.parametrize("name", FREED)
def test_spellings(name):
    assert frees(FREED[name])


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert not frees(NEAR_MISSES[name])


def random_loop(seed):
    rng = random.Random(seed)
    before = [
        "x += rng.random()",
        "y = rng.random()",
        "y = x / 2",
        "c += 1",
        "x += s / 999",
        "s += x",
        "x += b[0]",
        "b[i] = x",
    ]
    inside = ["c += 1", "if x > 9: c -= 2", "y = x", "if x > 20: break", "b[i] += x", "x += b[i] % 2"]
    after = [
        "s += x",
        "out.append(x + y)",
        "c += x > 99",
        "b[i] = y",
        "b[0] = x % 2",
        "s = max(s, b[i])",
        "y = rng.random()",
    ]
    after += ["a[i] = x", "if x > 99: continue", "s += c", "out.append(1 / (i - 6))"]
    parts = (rng.sample(lines, rng.randint(least, 2)) for lines, least in ((before, 0), (inside, 0), (after, 1)))
    head, middle, tail = (
        "".join(f"{indent}{line}\n" for line in part) for indent, part in zip((" ", "  ", " "), parts, strict=True)
    )
    loop = f"for i in range({rng.choice('01')}, len(a)):\n x = a[i]\n{head} while x < 50:\n  x = x * x + 0.5\n{middle}{tail}"
    return f"s, c, y, out, b = 0.0, 3, 0.0, [0.5], np.zeros(len(a))\n{loop}return s, c, out, b, {rng.choice(['y', 'rng.random()'])}"


def test_random_loops():
    assert sum(frees(random_loop(seed)) for seed in range(15)) >= 4


@pytest.mark.parametrize("name", ["append some", "histogram", "sum"])
def test_a_loop_that_needs_no_memory_for_each_trip_still_needs_none(name):
    function = function_of("a", FREED[name])
    assert "strip" in show(Optimiser(staged(function, np.linspace(0, 1, 900)).program).under(Schedule()))


def test_one_short_strip_counts_as_work():
    program = Optimiser(staged(function_of("a", FREED["sum"]), np.ones(900)).program).under(Schedule())
    assert work(program.body, ranges_of(program)) > 900
