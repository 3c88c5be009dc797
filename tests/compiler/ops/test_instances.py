"""Objects of the user's own classes, made inside a region."""

import operator

import numpy as np
import pytest
from harness import check, load

CLASSES = """
from collections import namedtuple
from dataclasses import dataclass
Hit = namedtuple("Hit", "at size", defaults=[1.0])
@dataclass
class Tally:
    total: float
    count: int = 0
    def add(self, v):
        self.total += v
        self.count += 1
class Vec:
    __slots__ = ("x", "y")
    def __init__(self, x, y):
        self.x, self.y = x, y
    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y) if isinstance(other, Vec) else Vec(self.x + other, self.y)
    def __rmul__(self, k):
        return Vec(k * self.x, k * self.y)
    def __eq__(self, other):
        return (self.x, self.y) == (other.x, other.y)
    @property
    def size(self):
        return math.sqrt(self.x * self.x + self.y * self.y)
WIND = Vec(0.5, -1.0)
"""
X = np.random.default_rng(3).random(6)


def function(source):
    return load(CLASSES + "def f(x):\n" + "".join(f" {line}\n" for line in source.split("\n"))).f


@pytest.mark.parametrize(
    "source",
    [
        "p = Vec(0, 0)\nfor v in x:\n p += v * WIND + 1\nreturn p, p.size, type(p.y) is float",
        "p = WIND\nfor v in x:\n p = p + 2.0 * p\nreturn p",
        "t = Tally(0.0)\nfor v in x:\n if v > 0.3:\n  t.add(v)\nreturn t",
        "hits = [Hit(i, v) if i else Hit(i) for i, v in enumerate(x)]\nat, size = hits[-1]\nreturn hits, size, hits[0][1]",
    ],
)
def test_only_the_fields_are_computed(source):
    check(function(source), X)


def test_two_results_are_one_object_when_the_original_gives_one():
    run = check(
        function("p = best = Vec(0.0, 0.0)\nfor v in x:\n p = p + v\n if v > 0.5:\n  best = p\nreturn p, best"), X
    )
    assert [operator.is_(*run(np.array(x))) for x in ([0.1, 0.9], [0.9, 0.1])] == [True, False]
