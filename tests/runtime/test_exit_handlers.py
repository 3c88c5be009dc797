"""Fast paths also serve the functions that a program has registered with `atexit`."""

import subprocess
import sys

PROGRAM = """
import atexit

@atexit.register
def last():
    generators = [first, *(np.random.default_rng(seed) for seed in (2, 3))]
    states = list(map(mirrored_state_of, generators))
    print([random_fraction(state) for state in states] == [each.random() for each in generators])

import numpy as np
from speedwell.runtime.kernels.random_bits import mirrored_state_of, random_fraction

mirrored_state_of(first := np.random.default_rng(1))
"""


def test_each_generator_keeps_a_copy_of_its_own():
    assert subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stdout == "True\n"
