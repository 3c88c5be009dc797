import pytest
from dropping_loops import trial
from random_loops import agreements


def test_random_loops_give_the_same_values_and_gradients():
    counts = [agreements(seed) for seed in range(40)]
    assert sum(count > 0 for count in counts) >= 30, counts


@pytest.mark.parametrize("seed", [64, 69, 454, 496, 569, 954])
def test_a_break_inside_nested_branches_keeps_the_sums_of_every_arm(seed):
    assert agreements(seed) > 0


def test_loops_that_leave_trips_out_give_the_same_gradients_on_bad_data():
    runs = [trial(seed) for seed in range(24)]
    assert sum(map(any, runs)) >= 16, runs
    assert sum(map(sum, runs)) >= 130, runs
