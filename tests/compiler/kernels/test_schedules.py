"""Which kernels are offered for a race, and which choices are made without one."""

import numba
import numpy as np
import pytest
from harness import propose

from speedwell.candidate import Grade


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)


def filtered(x, head):
    scaled = np.sqrt(np.abs(head)) / (1.0 + head * head) / 3.0
    level = 0.0
    for i in range(len(x)):
        level = 0.5 * level + x[i]
    return level, scaled


@pytest.mark.parametrize(("length", "label"), [(100, "threaded"), (20_000_000, "compiled")])
def test_threads_are_used_where_much_of_the_work_can_be_shared(length, label):
    assert [each.label for each in propose(filtered, np.zeros(length), np.ones(100_000))] == [label]


def rounds_once(x, rate):
    keep, level = np.exp(-rate), 0.0
    for i in range(len(x)):
        level = keep * level + x[i]
    return level


def rounds_throughout(x, rate):
    level = 0.0
    for i in range(len(x)):
        level = np.exp(-rate * level) + x[i]
    return level


@pytest.mark.parametrize(
    ("function", "grades"), [(rounds_once, [Grade.IDENTICAL]), (rounds_throughout, [Grade.ROUNDING, Grade.IDENTICAL])]
)
def test_rounding_is_offered_only_where_it_could_gain_something(function, grades):
    assert [each.grade for each in propose(function, np.zeros(10_000), 0.5)] == grades
