"""`np.matrix` keeps its class and its two axes exactly where NumPy keeps them."""

import numpy as np
import pytest
from harness import check, load, refusal

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


def arguments():
    rng = np.random.default_rng(0)
    return np.matrix(rng.random((3, 3))), rng.random((3, 3)), np.array([0.5, 0.05, 0.9]), np.array([2, 0, 1]), 0.7


def function_of(body):
    return load(f"def f(M, A, v, k, x):\n {body}").f


@pytest.mark.parametrize(
    "body",
    [
        "return M * M, M @ v, A * M, M * A, v * M, v[0] * M, M * k[:, None], M / 2, A - M, M**2, M**-1, M.T * M.I",
        "return M[0, 1], M[0] + 1, M[:, 1] * 2, M[1, 1:] + 0, M[[0, 1], 1], M[1, [0, 1]], M[k, k], M[M > 0.5]",
        "return np.matrix([[1, x], [0, 1]]), np.matrix(v), np.matrix(x), np.matrix(A.T), np.asmatrix(v * 2).T",
        "return np.array(M), np.dot(v, M), M.A * 2, M.A1 + 0, np.ravel(M) + 0, M.flatten(), np.copy(M), M.tolist()",
        "return M.sum(), M.sum(0), np.mean(M, 1), np.trace(M), np.diag(M) + 0, np.linalg.norm(M), len(M), M.item(1)",
        "return np.multiply(M, M), (M * 1j).H, np.linalg.solve(M, v), np.linalg.solve(A, M), np.vstack((M, v))",
        "M[0, 1] = x; M[:, 0] = M[:, 1]; M[1] = v; M[k, k] = v; M[M > 0.7] = 0; M[:, 2] += M[:, 1]",
        "A[0] = M[0]; A += M; A *= M; M *= M; M **= 2; M -= A; x *= M; return x",
        "for e in v:\n  A = (M * A).T if e < 0.1 else A\n return A",
    ],
)
def test_operations(same, body):
    same(function_of(body), *arguments())


@pytest.mark.parametrize(
    "expression",
    ["np.cumsum(M)", "np.linalg.norm(M, axis=0)", "v[:, None] * M.argmax(0)", "np.concatenate((M, A), None)"],
)
def test_what_has_no_rule_is_not_taken_for_an_array(expression):
    assert "matrix" in refusal(function_of(f"return [{expression} for _ in v]"), *arguments()).reason


def test_a_filter_in_a_kernel():
    module = load("""
        def f(F, readings):
            state, doubt, H, track = np.matrix([[0.0], [1.0]]), np.matrix(np.eye(2)), np.matrix([1.0, 0.0]), []
            for reading in readings:
                state, doubt = F * state, F * doubt * F.T + 0.1 * np.eye(2)
                gain = doubt * H.T * (H * doubt * H.T + 1).I
                state, doubt = state + gain * (reading - H * state), (np.eye(2) - gain * H) * doubt
                track.append(state)
            return track, doubt
    """)
    check(module.f, np.matrix([[1, 0.1], [0, 1]]), np.linspace(0, 1, 6))
