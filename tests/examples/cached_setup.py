import numpy as np


def spectrum(frame):
    n = len(frame)
    basis = np.cos(np.pi / n * np.outer(np.arange(n), np.arange(n) + 0.5))
    return basis @ frame


print([spectrum(frame)[0] for frame in np.arange(640.0).reshape(10, 64)])
