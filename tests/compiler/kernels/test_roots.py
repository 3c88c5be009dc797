"""Square roots that are compared or searched by their operands decide as the roots themselves do."""

import numpy as np
import pytest
from harness import agrees, check, load

from speedwell.compiler.kernels.passes import roots

rng = np.random.default_rng(0)
ODD = [0.0, -0.0, -1.0, 5e-324, -5e-324, 1e-170, 1e200, 1.7e308, np.inf, -np.inf, np.nan]


def neighbours(x):
    return (np.float64(x).view(np.int64) + np.arange(-5, 6)).view(np.float64)


def test_each_comparison_at_the_very_bound(monkeypatch):
    def f(x, c):
        out = np.zeros((len(x), 4))
        for i in range(len(x)):
            r = np.sqrt(x[i])
            out[i, 0], out[i, 1], out[i, 2] = r < c, c >= r, r > c
            if r >= c:
                out[i, 3] = r
        return out

    monkeypatch.setattr(roots, "_LEAST_TESTS", 0)
    run = check(f, rng.random(9), 0.5)
    assert "square_limit" in run.code
    for c in (*ODD, 1.0, 2**0.5, *(rng.random(300) * 10.0 ** rng.integers(-165, 155, 300)).tolist()):
        assert agrees(f, run, (np.array([*ODD, *neighbours(c * c)]), c), rtol=0.0)


@pytest.mark.parametrize("then", ["c = r", "out[i] += r"])
def test_a_root_stays_if_its_bound_moves_or_it_is_always_used(then, monkeypatch):
    monkeypatch.setattr(roots, "_LEAST_TESTS", 0)
    loop = f"for i in range(len(x)):\n  r = np.sqrt(x[i])\n  out[i] = r < c\n  {then}"
    f = load(f"def f(x, c):\n out = np.zeros(len(x))\n {loop}\n return out").f
    assert "square_limit" not in check(f, rng.random(9), np.float64(0.5), numba=False)


def test_the_first_of_equal_roots_wins():
    def f(x):
        d = np.sqrt(x)
        return d.argmin(axis=1), d.min(axis=1)

    run = check(f, rng.random((100, 20)))
    assert "lowest_root_position" in run.code
    for pool in (ODD, ODD[:2], [-2.0, -1.0, 3.0], [np.inf], *map(neighbours, (1.0, 2.0, 3.9, 1e-308, 1e-320))):
        for length in (1, 5, 8, 21):
            assert agrees(f, run, (rng.choice(pool, (50, length)),), rtol=0.0)
