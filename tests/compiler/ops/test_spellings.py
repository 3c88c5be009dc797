"""The less usual ways in which programs spell array operations. Each stays in the kernel, and agrees with NumPy."""

import numpy as np
import pytest
from harness import GAVE_UP, check, interpreted, load, refusal, staged

from speedwell.compiler.analysis.effects import is_host
from speedwell.compiler.ir.walk import statements

rng = np.random.default_rng(0)
ARGUMENTS = rng.random(4), rng.random((4, 4)), np.array([2, 0, 3, 1]), [0.5, 1.5, 2.5, 3.5], 0.7, 3


def in_a_loop(body, start="pass"):
    return load(f"def f(v, A, k, L, x, n):\n {start}\n for i in range(n):\n  {body}\n return r").f


@pytest.mark.parametrize(
    "expression",
    [
        "[x, i] / np.linalg.norm([x, i]), (x, i) + v[0], v[0] < L, L - k[i]",
        "np.cross(v[:2], v[2:]) * 2" if np.lib.NumpyVersion(np.__version__) < "2.5.0" else "v * 2",
        "np.dot(x, v), np.dot(x, x), np.dot(2, k), np.dot(A, n), np.dot(x, v.astype(np.float32)), np.inner(v, A)",
        "np.linalg.norm(A, 1), np.linalg.norm(A, np.inf), np.linalg.multi_dot([A, A, v]), np.kron(v, k)",
        "np.linalg.matrix_power(A, 2 * i), np.linalg.matrix_power(A, 11)",
        "np.transpose([v, v]), np.reshape(L, (2, 2)), np.flip(L), np.squeeze([v]), np.expand_dims(L, 0)",
        "A.flatten('F'), A.flatten(order='C'), A.reshape(2, 8, order='F') + 1, A.ravel(order='F') * 2",
        "np.array([x, i], ndmin=2).T, np.array(x, ndmin=2), np.ndarray((2, i)).shape, np.size(A[1:], 0)",
        "v[i].copy(), v[i].T, v[i].shape, v[i].reshape(1), (v[i] > 1).any(), k[i].mean(), (v[i] > 0).sum()",
        "np.zeros_like(x), np.ones_like(i), np.int64(v * 3), np.float64([x, i]), np.multiply(k, 2, dtype=float)",
        "np.linspace(0, x, 5, retstep=True), np.arange(1, stop=n), np.mgrid[0:1:3j, 0:x:0.2]",
        "np.cumsum(1j * v), np.trapezoid(1j * v, v)",
        "np.round(v * 1000, -2), np.average(A, axis=0), np.argsort(A, axis=1), np.argsort(A, 0)",
        "np.delete(v, np.where(v > 0.1)), np.delete(A, i, 1), np.delete(A, k[:2], axis=0), np.delete(v, v > 0.1)",
        "np.concatenate((A, v), axis=None), np.block([[x, v], [v, i]]), np.diag(v, -1), np.diag(L, i)",
        "v == None, np.isreal(v * 1j), np.setdiff1d(k, [1]), np.isin(k, [1, 2], invert=True)",
        "A[np.diag_indices(4)], np.take(v, i + 3, mode='wrap'), v.take([-1, 7], mode='clip')",
        "A.item(1, 2), A.item(-5), A.T.flat[3], sum(A.flat), np.ravel_multi_index((k, k), A.shape)",
        "np.split(v, [1])[1] + 1, np.array_split(A, n, axis=1)[1] * 2, np.r_[v, [x]]",
        "A[np.triu_indices(4, 1)], np.tril_indices(n, -i), np.atleast_2d(x), v[[j for j in range(i)]]",
        "(-1) ** (i - 1), 2 ** -i, 10 ** -n",
    ],
)  # fmt: skip
def test_expressions(same, expression):
    program = same(in_a_loop(f"r = {expression}"), *ARGUMENTS)
    assert not any(map(is_host, statements(program.body)))


@pytest.mark.parametrize("start", ["[0.0] * 4", "L", "(0, 0, 0, 0)"])
def test_adding_an_array_to_a_list_in_place_makes_an_array(same, start):
    same(in_a_loop("r += v", f"r = {start}"), *ARGUMENTS)


def test_a_definition_that_cannot_apply_leaves_the_call_to_numpy(same):
    same(in_a_loop("r = np.delete(A, i)"), *ARGUMENTS)


def test_a_number_that_turns_out_to_be_pythons_has_no_methods():
    function = in_a_loop("r = r + v[i] if v[i] < x else r; shape = r.shape", "r = 0.0")
    result = staged(function, *ARGUMENTS)
    assert interpreted(result.program, result.parameters, function, (*ARGUMENTS[:4], 0.0, 3)) is GAVE_UP


@pytest.mark.parametrize(
    "body",
    [
        "r.append(np.imag(c[1:])); c += 1j",
        "d = c.imag; d[i] = 5; r = c",
        "c.imag = c.real[::-1]; r = c",
        "d = c.real; d[:] = abs(c[::-1]); r = c",
    ],
)
def test_the_parts_of_a_complex_array_are_views(same, body):
    same(in_a_loop(body, "r, c = [], v * 1j + 2"), *ARGUMENTS)


def test_a_kernel_hands_back_a_part_in_the_memory_of_the_whole():
    module = load("""
        def f(wave, n):
            frames = [wave.real]
            for _ in range(n):
                wave = wave * 1j
                frames.append(wave.real)
            return frames, wave
    """)
    given = ARGUMENTS[0] + 1j
    frames, wave = check(module.f, given, 3)(given, 3)
    assert np.shares_memory(frames[0], given)
    assert np.shares_memory(frames[-1], wave)


@pytest.mark.parametrize(
    ("start", "body"),
    [
        ("t, r = 0, []", "r.append((np.array([t, 1]), np.full(2, t), np.clip(t, 0, 1), round(t, 2))); t += x"),
        ("r = []", "r.append(np.array([max(0, v[i] - 0.1), 0]) * 2 + np.linalg.norm([max(0, x - i), 1]))"),
        ("r = []", "r.append((np.sum([j for j in range(i)]), np.sum([0 if e < 0.5 else e for e in v[:i]])))"),
        ("r = []", "r.append(np.sum([row for row in A if row[0] > i], axis=0))"),
        ("r = v * 2", "r = np.vstack((r, v)) if v[i] < 0.1 else r"),
        ("pass", "r = v * v[k == i]"),
    ],
)
def test_a_dtype_or_a_rank_that_depends_on_the_data(same, start, body):
    same(in_a_loop(body, start), *ARGUMENTS)


def test_only_a_check_that_fails_gives_way_to_a_call_of_numpy(same):
    function = in_a_loop("r = np.argsort(k // n), np.argsort(v)\n  s = np.argsort(k)\n  r = r, s")
    calls = [sum(map(is_host, statements(same(function, *ARGUMENTS[:5], n).body))) for n in (1, 2)]
    assert calls == [0, 2]


def test_a_flattened_array_is_kept_only_where_numpy_copies_it(same):
    function = in_a_loop("r = A[:, :n].ravel()")
    same(function, *ARGUMENTS)
    result = staged(function, *ARGUMENTS)
    assert interpreted(result.program, result.parameters, function, (*ARGUMENTS[:5], 4)) is GAVE_UP


def test_a_real_array_takes_the_real_part_of_numpys_complex_numbers(same):
    same(in_a_loop("v[i] = (v + 1j)[0] ** 2; A[i] = np.exp(1j * v); r = 0"), *ARGUMENTS)


def test_an_array_of_rank_zero_is_an_input(same):
    function = load("def f(v, scale):\n return [e * scale for e in v], scale, np.isscalar(scale)").f
    same(function, ARGUMENTS[0].astype(np.float32), np.array(0.1))


def test_the_fields_of_records():
    module = load("""
        def total(samples, n):
            found = 0.0
            for step in range(n):
                found += samples["x"][step % samples.size] @ samples[-1]["x"] * samples["y"][0]
            for sample in samples:
                found += sample["y"]
            return found

        def moved(samples):
            for at in range(len(samples)):
                samples[at]["x"] += samples[at]["y"]
    """)
    samples = np.array([((1, 2), 3), ((4, 5), 6)], [("x", float, 2), ("y", int)])
    result = staged(module.total, samples, 5)
    assert interpreted(result.program, result.parameters, module.total, (samples, 5)) == module.total(samples, 5)
    assert "overlaps" in refusal(module.moved, samples).reason


def test_a_complex_tanh_does_not_overflow():
    check(load("def f(z):\n return [np.tanh(each) for each in z]").f, np.array([800 + 1j, 0.5j]))
