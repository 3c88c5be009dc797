"""The periodic Laplacian of the multigrid case on 128 cubed: NumPy, speedwell and a plain copy.

`--torch` adds torch.compile, which is slow to compile.
"""

import sys
from pathlib import Path

import numpy as np

sys.path[:0] = [str(Path(__file__).parents[1] / "tests"), str(Path(__file__).parent / "cases/core/multigrid")]

from array_kernels import best_seconds
from grids import Multigrid
from harness import agrees, propose, runnable


def edited_for_torch(u, g):
    """As written, torch.compile captures nothing. It needs `zeros_like`, and the small matrix passed in."""
    out = np.zeros_like(u)
    for p in range(3):
        for q in range(3):
            if p == q:
                second = np.roll(u, 1, axis=p) - 2 * u + np.roll(u, -1, axis=p)
            else:
                first = np.roll(u, -1, axis=p) - np.roll(u, 1, axis=p)
                second = (np.roll(first, -1, axis=q) - np.roll(first, 1, axis=q)) / 4
            out += g[p, q] * second
    return out


def torch_entrant(solver, u):
    import torch
    from torch._dynamo.utils import counters

    compiled = torch.compile(edited_for_torch, fullgraph=True)
    np.testing.assert_allclose(compiled(u, solver.metric(u.shape)), solver.laplacian(u), rtol=1e-9, atol=1e-6)
    assert counters["stats"]["unique_graphs"] == 1
    return lambda: compiled(u, solver.metric(u.shape))


def main():
    rng = np.random.default_rng(0)
    solver, u = Multigrid(np.eye(3) + 0.1 * rng.random((3, 3))), rng.random((128,) * 3)
    entrants = {"NumPy": lambda: solver.laplacian(u), "plain copy": u.copy}
    if "--torch" in sys.argv[1:]:
        entrants["torch.compile"] = torch_entrant(solver, u)
    yardsticks = list(entrants)
    for candidate in propose(Multigrid.laplacian, solver, u):
        run = runnable(candidate.code, Multigrid.laplacian)
        assert agrees(Multigrid.laplacian, run, (solver, u))
        entrants[f"speedwell, {candidate.label}"] = lambda run=run: run(solver, u)
    # One at a time, because each library's idle threads spin for a while on the cores that the next needs.
    times = {name: best_seconds([entrant], ())[0] for name, entrant in entrants.items()}
    for name, seconds in times.items():
        print(f"{name:22}{seconds * 1e3:8.2f} ms", *(f"{times[other] / seconds:7.2f}x {other}" for other in yardsticks))


if __name__ == "__main__":
    main()
