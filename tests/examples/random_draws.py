import numpy as np


def first_passage(rng, barrier):
    position, steps = 0.0, 0
    while abs(position) < barrier:
        position += rng.normal()
        steps += 1
    return steps


print(first_passage(np.random.default_rng(0), 30.0))
