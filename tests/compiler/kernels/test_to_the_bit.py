"""Where every quick kernel rounds otherwise than NumPy, there is one that calls NumPy's own loops and BLAS."""

import numpy as np
from harness import agrees, load, propose, runnable

from speedwell.candidate import Grade
from speedwell.compiler.ir.primitives import INNER_LOOPS
from speedwell.runtime.kernels import numpy_loops

rng = np.random.default_rng(0)


def identical(function, *args):
    [candidate] = [each for each in propose(function, *args) if each.grade is Grade.IDENTICAL]
    return runnable(candidate.code, function)


def test_a_chaotic_network_keeps_every_bit():
    function = load("""
        def f(weights, state, steps):
            for _ in range(steps):
                state = np.tanh(weights @ state) + 9 * np.sin(np.dot(state, weights)) / np.linalg.norm(state)
                state = state * np.exp(-abs(state) ** 1.5 / 9) + np.arctan2(state, state.dot(weights[:, 1]))
                weights = weights + 1e-4 * np.dot(weights.T, weights[:, :] * 0.01) - 1e-4 * np.log(1 + weights**2)
                state = state + np.linalg.solve(weights[:2, :2] + 9 * np.eye(2), state[:2])[0]
            return state, weights
    """).f
    args = rng.normal(size=(7, 7)) * 2, rng.normal(size=7), 300
    assert abs(function(args[0], np.nextafter(args[1], 0), 300)[0] - function(*args)[0]).max() > 1e-3
    run = identical(function, *args)
    for size in (2, 7, 19):
        assert agrees(function, run, (rng.normal(size=(size, size)) * 2, rng.normal(size=size), 300), rtol=0)


def test_products_of_every_shape_keep_every_bit():
    function = load("""
        def f(a, b, n):
            return [(a @ b, np.dot(a, b), np.dot(b.T, a.T), np.dot(a, b[:, 0]), np.dot(a[0], b)) for _ in range(n)]
    """).f
    run = identical(function, rng.random((3, 5)), rng.random((5, 4)), 2)
    for rows, inner, columns in np.ndindex(3, 4, 3):
        a, b = (rng.normal(size=shape) for shape in ((4**rows, 4**inner - 1), (4**inner - 1, 4**columns)))
        assert agrees(function, run, (a, b, 2), rtol=0)


def test_each_inner_loop_is_found_and_checked(monkeypatch):
    assert not any(map(numpy_loops.needs_same_loop.problem, (*INNER_LOOPS, "matmul")))
    words = numpy_loops.loop_words("cos")
    monkeypatch.setattr(numpy_loops, "loop_words", lambda name: words)
    assert "another inner loop" in numpy_loops.needs_same_loop.problem.__wrapped__("sin")
