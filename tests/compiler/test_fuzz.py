import pytest
from fuzzing import LEAST_SHARE, outcome


@pytest.mark.parametrize(
    ("kind", "interpreted", "compiled"), [("worlds", 60, 6), ("arrays", 120, 8), ("scalars", 30, 5), ("loops", 50, 4)]
)
def test_random_programs_in_a_changing_world(kind, interpreted, compiled):
    results = [outcome(kind, seed, numba=seed >= interpreted) for seed in range(interpreted + compiled)]
    assert results.count("same") >= LEAST_SHARE * len(results)
    assert results[interpreted:].count("same") >= compiled / 2


def test_random_programs_on_graphs_of_objects():
    results = [outcome("graphs", seed, numba=False) for seed in range(100)]
    assert results.count("same") >= LEAST_SHARE * len(results)
