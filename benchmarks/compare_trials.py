"""How often `speedwell.compare` names a winner between equals, and how often it finds a true difference of 20%.

python benchmarks/compare_trials.py [SECONDS_PER_TRIAL]
"""

import sys

import numpy as np

import speedwell


def in_python(rounds: int):
    def work(values):
        total = 0
        for number in range(200 * rounds):
            total += number & 1

    return work


def in_numpy(rounds: int):
    def work(values):
        for _ in range(rounds):
            np.sqrt(values)

    return work


if __name__ == "__main__":
    options = {"args": (np.ones(5000),), "seconds": float(sys.argv[1]) if sys.argv[1:] else 0.12}
    for make in (in_python, in_numpy):
        function = make(10)
        false = sum(speedwell.compare(function, function, **options).winner is not None for _ in range(100))
        found = sum(speedwell.compare(make(12), function, **options).winner == "work #2" for _ in range(20))
        print(f"{make.__name__}: a winner between equals in {false} of 100 trials; 20% found in {found} of 20")
