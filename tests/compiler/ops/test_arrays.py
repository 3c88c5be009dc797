"""Array operations against NumPy itself."""

import numpy as np
import pytest
from harness import agrees, check, load, refusal

from speedwell.compiler.ir.types import Scalar
from speedwell.compiler.ops.core.ufuncs import UFUNCS, loop_types
from speedwell.compiler.stage.values import Kind

rng = np.random.default_rng(0)
A, B, V = rng.random((5, 6)) - 0.3, rng.random((5, 6)), rng.random(6)
EDGES = {
    "float64": [0.0, -0.0, 1.0, -2.5, 0.3, 7.0, 1e300, np.inf, -np.inf, np.nan],
    "float32": [0.0, 1.0, -2.5, 0.3, 7.0, np.inf, np.nan],
    "int64": [0, 1, -1, 7, -8, 64, 2**62],
    "uint8": [0, 1, 3, 9, 200, 255],
    "bool": [False, True],
    "complex128": [1 + 2j, -0.5j, 3.0],
}


@pytest.mark.parametrize("dtype", EDGES)
def test_every_ufunc_on_edge_values(dtype):
    values = np.array(EDGES[dtype], dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    usable = [f for f in UFUNCS if loop_types(f, (Kind(Scalar(dtype)),) * f.nin) and f not in (np.reciprocal, np.fmod)]
    if values.dtype.kind != "f":  # NumPy computes these in floats, which the other dtypes cover.
        usable = [f for f in usable if not loop_types(f, (Kind(Scalar(dtype)),) * f.nin)[1].is_float or f is np.divide]
    calls = [f"np.{f.__name__}({'a, b' if f.nin == 2 else 'a'})" for f in usable if f is not np.power]
    function = load(f"def f(a, b):\n return {', '.join(calls)}, np.power(a, 3)").f
    run = check(function, a, b)
    with np.errstate(all="ignore"):
        for call, want, got in zip(calls, function(a, b), run(a, b), strict=False):
            np.testing.assert_allclose(got, want, rtol=2e-6 if dtype == "float32" else 1e-14, err_msg=call)


@pytest.mark.parametrize(
    "expression",
    [
        "a.mean(axis=0), a.var(axis=-1, ddof=1, keepdims=True), np.std(a), a.sum(axis=(0, 1)), np.ptp(a, axis=0)",
        "np.linalg.norm(a), np.linalg.norm(a, axis=1), np.linalg.norm(v, 1), np.linalg.norm(v, np.inf)",
        "a @ v, v @ a.T, a.dot(b.T), np.outer(v, v), np.einsum('ij,kj->ik', a, b), np.vdot(a, b), np.trace(a)",
        "np.cross(a[0, :3], b[1, 3:]), np.cross(a[:, :3], v[:3])",
        "np.meshgrid(v, a[:, 0]), np.mgrid[0:3, 1:5] * 2, np.indices((2, 3)), np.ogrid[0:2, 0:3][1]",
        "np.arange(2, len(v)), np.arange(0.5, 2.0, 0.3), np.linspace(v[0], 2, 7), np.eye(3), np.full((2, 2), v[1])",
        "np.vstack([a, v]), np.hstack([v, v[0]]), np.column_stack([v, v]), np.append(v, 1), np.array([v, v * 2])",
        "np.moveaxis(a[None], 0, -1).copy(), np.swapaxes(a, 0, 1) + 1, np.squeeze(a[:1], 0) * 2, np.triu(a), np.diag(v)",
        "a[np.s_[1:, ::2]], a[..., None][2, 1], a[[0, 2], 1:], a[:, v > 0.5], a[a[:, 0] > 0].mean(axis=0)",
        "np.nonzero(a > 0), np.count_nonzero(a > 0), np.unravel_index(a.argmax(), a.shape), np.take(v, [1, -1])",
        "np.round(a, 2), np.nan_to_num(a), np.sinc(a), np.angle(a + 1j * b), abs(a + 1j).real * 2, (a * 9).astype(int)",
        "np.roll(a, (1, -2), axis=(0, 1)), np.pad(a, ((1, 0), (2, 2)), mode='wrap'), np.diff(a, 2, axis=0)",
        "np.fft.fft(a * 2).real + b, np.linalg.inv(a[:, :5] + np.eye(5)) * 2, np.linalg.eigh(a @ a.T)[0] + 1",
        "np.r_[0, v, 1.5], np.c_[v, v * 2]",
        "a.tolist(), [float(x) for x in v], a[a > 0].max(), a[a > 0].mean()",
    ],
)
def test_operations(expression):
    check(load(f"def f(a, b, v):\n return {expression}").f, A, B, V, numba=False)


def test_a_kernel_has_python_make_library_calls():
    module = load("""
        def f(a, steps):
            for step in range(steps):
                a = np.fft.ifft(np.fft.fft(a * 0.5 + 1) * 0.9).real + a
                if a[0, 0] > 4.0:
                    break
            return a.astype(np.float32).sum(), step
    """)
    assert "np.fft.fft(" in check(module.f, A, 9).code.partition("def entry_kernel(")[0]


def test_views_come_back_as_views():
    run = check(load("def f(a):\n a[0] += 1\n return a[::-2, 1:].T, a[:, None, 2], a, a[1].reshape(2, 3)").f, A)
    mine = A.copy()
    strided, column, same, reshaped = run(mine)
    assert same is mine and all(np.shares_memory(view, mine) for view in (strided, column, reshaped))


def test_a_result_has_numpys_layout():
    fortran = np.asfortranarray(A)
    assert check(load("def f(a):\n return a * 2 + 1").f, fortran)(fortran).flags.f_contiguous


def test_overlapping_store_reads_before_it_writes():
    function = load("def f(a, b):\n a[1:] += a[:-1]\n b[1:] = a[:-1] * 2").f
    run, shared = check(function, V, V.copy()), V.copy()
    assert not agrees(function, run, (shared, shared), may_give_up=True)


def test_a_repeated_index_counts_once():
    check(load("def f(a, at):\n a[at] += 1\n np.add.at(a, at, 2.0)").f, V, np.array([1, 1, -1, 5]))


def test_a_long_single_precision_sum_does_not_drift():
    function = load("def f(a):\n return np.sum(a * a + 1)").f
    assert agrees(function, check(function, V.astype("f")), (rng.random(3_000_000, "f"),))


def test_growth_by_append_is_linear_and_right():
    module = load("""
        def f(a):
            rows, kept = np.empty((0, a.shape[1])), np.array([])
            for row in a:
                if row[0] > 0:
                    before = kept
                    rows, kept = np.vstack((rows, row * 2)), np.append(kept, row.max())
            return rows, kept
    """)
    assert "with_room" in check(module.f, A).code


def test_a_copied_view_that_could_be_told_apart_is_refused():
    function = load("def f(z):\n part = np.diag(z)\n z += 1\n return part * 2").f
    assert "view" in refusal(function, A).reason
