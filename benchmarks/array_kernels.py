"""Whole-array NumPy kernels in many shapes, against the best candidate that the compiler makes of each.

python benchmarks/array_kernels.py [NAME ...]
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import agrees, fresh, propose, runnable


def jacobi_2d(u, f, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - f[1:-1, 1:-1])


def heat_3d(u, steps):
    for _ in range(steps):
        new = u.copy()
        middle = u[1:-1, 1:-1, 1:-1]
        new[1:-1, 1:-1, 1:-1] = middle + 0.1 * (
            u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * middle
        )  # fmt: skip
        u = new
    return u


def fdtd(ex, ey, hz, steps):
    for _ in range(steps):
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def ghost_cell_laplacian(u):
    ghost = np.pad(u, 1, mode="edge")
    return ghost[:-2, 1:-1] + ghost[2:, 1:-1] + ghost[1:-1, :-2] + ghost[1:-1, 2:] - 4 * u


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def pairwise_distances(a, b):
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=-1))


def n_body(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    cube = (np.sum(offset**2, axis=2) + 0.01) ** -1.5
    return (offset * (cube * mass)[:, :, None]).sum(axis=1)


def mandelbrot(c, steps):
    z, count, alive = np.zeros_like(c), np.zeros(c.shape, int), np.ones(c.shape, bool)
    for step in range(steps):
        z[alive] = z[alive] ** 2 + c[alive]
        alive &= np.abs(z) < 2
        count[alive] = step
    return count


def correlation(x, y):
    dx, dy = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    return (dx * dy).sum(axis=1) / np.sqrt((dx**2).sum(axis=1) * (dy**2).sum(axis=1))


def min_plus(distance):
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[None, k, :])
    return distance


def game_of_life(board, steps):
    for _ in range(steps):
        around = sum(np.roll(board, (i, j), axis=(0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        board = ((around == 3) | ((board == 1) & (around == 2))).astype(np.uint8)
    return board


def layer_norm(x, gain):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain


def upwind_burgers(u, steps):
    for _ in range(steps):
        flux = 0.5 * u**2
        u = u - 0.1 * np.where(u > 0, flux - np.roll(flux, 1), np.roll(flux, -1) - flux)
    return u


def kernel_density(points, samples):
    return np.exp(-0.5 * ((points[:, None] - samples) / 0.3) ** 2).mean(axis=1)


rng = np.random.default_rng(0)
KERNELS = {
    jacobi_2d: (rng.random((400, 400)), rng.random((400, 400)), 20),
    heat_3d: (rng.random((70, 70, 70)), 10),
    fdtd: (*(rng.random((300, 400)) for _ in range(3)), 20),
    ghost_cell_laplacian: (rng.random((700, 700)),),
    softmax: (rng.random((2000, 500)),),
    pairwise_distances: (rng.random((500, 16)), rng.random((400, 16))),
    n_body: (rng.random((700, 3)), rng.random(700)),
    mandelbrot: (np.add.outer(1j * np.linspace(-1.2, 1.2, 300), np.linspace(-2, 0.6, 300)), 40),
    correlation: (rng.random((2000, 400)), rng.random((2000, 400))),
    min_plus: (rng.random((250, 250)),),
    game_of_life: (rng.integers(0, 2, (500, 500), dtype=np.uint8), 20),
    layer_norm: (rng.random((2000, 512), dtype=np.float32), rng.random(512, dtype=np.float32)),
    upwind_burgers: (rng.random(100_000) - 0.5, 30),
    kernel_density: (rng.random(1000), rng.random(2000)),
}


def best_seconds(functions, args):
    """The least of seven interleaved runs of each."""
    times = [[] for _ in functions]
    for _ in range(7):
        for function, taken in zip(functions, times, strict=True):
            given = fresh(args)
            start = time.perf_counter()
            function(*given)
            taken.append(time.perf_counter() - start)
    return list(map(min, times))


def main():
    gains = []
    for kernel, args in KERNELS.items():
        if sys.argv[1:] and kernel.__name__ not in sys.argv[1:]:
            continue
        runs = {candidate.label: runnable(candidate.code, kernel) for candidate in propose(kernel, *fresh(args))}
        assert all(agrees(kernel, run, args) for run in runs.values())
        plain, *compiled = best_seconds([kernel, *runs.values()], args)
        gains.append(plain / min(compiled))
        each = ", ".join(f"{label} {plain / seconds:.1f}x" for label, seconds in zip(runs, compiled, strict=True))
        print(f"{kernel.__name__:22}{plain * 1e3:7.1f} ms{gains[-1]:7.1f}x   {each}", flush=True)
    print(f"geomean {statistics.geometric_mean(gains):.1f}x, least {min(gains):.1f}x")


if __name__ == "__main__":
    main()
