import numpy as np


def fall(position, velocity, steps):
    for _ in range(steps):
        velocity = 0.99 * velocity - 0.01 * position
        position = position + 0.01 * velocity
    return position


print(fall(np.array([1.0, 0.0, 2.0]), np.array([0.0, 1.0, 0.0]), 1000))
