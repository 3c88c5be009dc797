from random_loops import agreements


def test_random_loops_give_the_same_values_and_gradients():
    counts = [agreements(seed) for seed in range(40)]
    assert sum(count > 0 for count in counts) >= 30, counts
