"""Calls that a kernel has Python make, and those that it makes through SciPy's C functions."""

from functools import partial

import numpy as np
import pytest
from harness import GAVE_UP, agrees, check, interpreted, load, propose, refusal, runnable, staged
from scipy import special

from speedwell.candidate import Grade
from speedwell.compiler.analysis.effects import is_host
from speedwell.compiler.ir.walk import statements

HEADER = """
import cmath, functools, math, statistics
import numpy as np
from scipy import fft, integrate, interpolate, linalg, ndimage, optimize, signal, sparse, spatial, special, stats
from scipy.sparse.linalg import LinearOperator, factorized, splu, spsolve
from scipy.stats import gamma
"""
OBJECTS = """
knots = np.linspace(-9, 9, 12)
spline, cubic = interpolate.CubicSpline(knots, np.sin(knots)), interpolate.interp1d(knots, knots**2, kind="cubic")
poly, series, frozen = np.poly1d([1.0, -2.0, 0.5]), np.polynomial.Chebyshev([1, 2, 3]), stats.gamma(2.0)
matrix = sparse.diags([1.0, 4.0, 1.5], [-1, 0, 1], (11, 11), format="csc")
factors, solve, dense = splu(matrix), factorized(matrix), linalg.lu_factor(matrix.toarray())
repeated = sparse.coo_array(([1.0, 2.0, 3.0], ([1, 0, 1], [0, 0, 0])))
centres, pair = np.zeros(3), stats.multivariate_normal(np.zeros(2))
spread = stats.laplace(loc=centres, scale=1.0)
tree = spatial.KDTree(np.random.default_rng(1).normal(size=(40, 2)))
"""
GRID = np.random.default_rng(0).normal(size=(4, 11))


def on_each_row(call, header=""):
    names = "n, m, x = (abs(r) * 3).astype(int), np.outer(r[:4], r[4:8]) + np.eye(4), r[0]\nk = int(n[0])"
    body = f"{names}\n{call}\nout.append(found)".replace("\n", "\n  ")
    return load(f"def f(a):\n out = []\n for r in a:\n  {body}\n return out", HEADER + header).f


def crossings(program):
    return sum(map(is_host, statements(program.body)))


@pytest.mark.parametrize(
    "call",
    [
        "found = special.dawsn(x), special.jv(k, r * r), special.eval_legendre(k, x), special.gamma(k + 1)",
        "found = special.erf(x), special.betainc(2, k + 0.5, special.expit(x)), special.gammaln(-abs(x))",
        "found = [*np.linalg.eigh(m.T), np.linalg.eigh(m + 1j * m.T).eigenvectors, np.linalg.eigvalsh(m[::-1, ::-1])]",
        "z = m + 1j; found = np.linalg.inv(z.T), np.linalg.det(z), np.linalg.solve(z, z[0]), np.linalg.solve(z, z[:, :2])",
        "w = np.outer(r, r) + np.eye(11); found = np.linalg.cholesky(w), linalg.solve_banded((2, 1), w[:4] + 1, r)",
        "found = linalg.solve_banded((1, 1), a[:3], r), linalg.solve_banded([1, 1], a[1:] + 1j, r + 0j)",
        "found = linalg.lu_solve(dense, r), stats.norm.cdf(x, 1, 3), stats.norm.sf(r), stats.norm.ppf(0.1, x, 2)",
        "np.random.seed(k); found = stats.norm.rvs(x, 2), stats.norm.rvs(size=3), stats.norm(x, 0.5).rvs()",
    ],
)
def test_a_librarys_own_c_function_gives_every_bit(call):
    function = on_each_row(call, OBJECTS)
    result = staged(function, GRID)
    assert crossings(result.program) == call.count("seed(")
    assert agrees(function, partial(interpreted_on, result, function), [GRID], rtol=0)


def interpreted_on(result, function, *args):
    return interpreted(result.program, result.parameters, function, args)


def test_c_functions_are_called_from_a_kernel():
    call = "found = special.dawsn(x), np.linalg.eigh(m)[1], linalg.solve_banded((1, 1), a[:3], r)"
    candidate = propose(function := on_each_row(call), GRID)[0]
    assert candidate.grade == Grade.IDENTICAL
    run = runnable(candidate.code, function)
    assert agrees(function, run, [GRID], rtol=0)
    assert run(GRID * 0) is GAVE_UP
    with special.errstate(singular="raise"):
        assert run(GRID) is GAVE_UP


@pytest.mark.parametrize(
    "call",
    [
        "found = special.wofz(x + 1j), special.erf(np.float32(x)), special.sici(x), special.j0(m), special.comb(9, k)",
        "found = linalg.expm(m), linalg.solve_banded((1, 1), np.array([r, r * 0 + 9, r]), r), linalg.toeplitz(r)",
        "w, v = linalg.eigh(m); found = w, v, np.linalg.svd(m).S, np.linalg.qr(m)[0], np.linalg.slogdet(m).sign",
        "found = np.linalg.eigvals(m - m.T), np.roots([1, x, 9]), np.linalg.lstsq(m, r[:4])[0]",
        "found = signal.lfilter([1, x], [1, 0.5], r), signal.savgol_filter(r, 5, 2), fft.dct(r), signal.hilbert(r)",
        "labels, count = ndimage.label(m > 0.5); found = labels, count, ndimage.center_of_mass(abs(m))",
        "found = np.trim_zeros(n).sum(), np.extract(r > 0, r), np.setxor1d(n, n[:2] + 1), np.hanning(k + 2)",
        "found = stats.t.cdf(x, 5), gamma.pdf(abs(x), 2.0), stats.rankdata(r), stats.spearmanr(r, n).correlation",
        "found = stats.ttest_1samp(r, 0.0).pvalue, stats.beta(2, k + 1).mean()",
        "found = integrate.simpson(r), np.polynomial.legendre.legval(x, r), optimize.linear_sum_assignment(m)[1]",
        "found = math.ulp(x), statistics.median_low([float(v) for v in r if v < 1]), statistics.harmonic_mean([k + 1, 7])",
        "found = r.compress(r > 0), np.add.reduceat(r, [0, 4]), np.apply_along_axis(np.ptp, 0, m)",
        "found = np.tanh(r + 1j), np.arcsin(x + 2j), np.pad(r, 2, mode='linear_ramp'), np.pad(r, 20, 'median')",
        "found = np.histogramdd([row for row in m[: 2 + k // 99]], 2)[0]",
        "best = 0\nfor v in r: best = best if v < 1 else v\nfound = np.polynomial.hermite.hermval(best, [1, 2, best])",
        "found = interpolate.CubicSpline(np.arange(11), r)(2.5) + 0, (sparse.csr_array(m) @ m.T).sum()",
        "p = m.copy(); near = spatial.cKDTree(p); p[0, 0] += 1e-9; found = near.query(r[:4])",
    ],
)
def test_any_function_that_only_computes(call, same):
    assert crossings(same(on_each_row(call), GRID))


@pytest.mark.parametrize(
    "call",
    [
        "found = spline(x), spline(r, 1), cubic(r), spline.integrate(0, x), poly(x), series(r), frozen.cdf(abs(x))",
        "found = matrix @ r, matrix.dot(r), matrix.T * r, r @ matrix, matrix.shape[0], matrix[1, 2], matrix.data[0]",
        "found = factors.solve(r), solve(r), linalg.lu_solve(dense, r, 1), spsolve(matrix * 2, r)",
        "found = tree.query(r[:2]), tree.query(r[:2], k=3)[1], tree.query_ball_point(r[:2], 1.0)",
        "total = matrix; total += matrix; p = poly; p *= x; found = total @ r, p(x), matrix @ r",
        "v = [e for e in r if e < 9]; s = sparse.coo_array((v, (n, n))); v[0] = 0.0; found = s.sum()",
        "found = interpolate.CubicSpline([0, 1, 2], [x, 2.0, 0.0])(0.5) + np.poly1d([x, 0])(2)",
    ],
)
def test_objects_that_the_program_made_earlier(call, same):
    assert crossings(same(on_each_row(call, OBJECTS), GRID))


def test_one_kernel_makes_the_calls_at_any_depth():
    function = on_each_row(
        """found = []
for j in range(3):
    if r[j] > -1:
        w, v = linalg.eigh(m * j)
        line = interpolate.PchipInterpolator(np.arange(4.0), w)
        found.append((matrix @ r)[j] + line(0.5) + v.T[0, 1] + special.erfinv(np.float32(0.5)) + np.array_equiv(w, v))
found.append(integrate.quad(lambda t: np.linalg.svd(m * t)[1][0], 1, 2)[0])""",
        OBJECTS,
    )
    assert check(function, GRID).code.count("def entry_kernel") == 1


def test_an_object_is_handed_back():
    function = load("def f(a):\n return interpolate.CubicSpline(np.arange(len(a)), a * 2)", HEADER).f
    assert runnable(check(function, GRID[0], numba=False), function)(GRID[0])(1.5) == function(GRID[0])(1.5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("np.save('never-written', r)", "a file"),
        ("np.seterr(all='ignore')", "a setting"),
        ("np.put_along_axis(r * 2, n[:1], 0.0, 0)", "changes an argument"),
        ("np.nan_to_num(m + 1j, copy=False)", "nan_to_num"),
        ("linalg.solve(m, r[:4], overwrite_a=True)", "overwrite_a"),
        ("special.j0(r, r)", "j0"),
        ("ndimage.distance_transform_edt(m, distances=m)", "read-only"),
        ("stats.gamma.rvs(2.0)", "random"),
        ("frozen.rvs()", "random"),
        ("stats.multivariate_normal.cdf(r[:4], np.zeros(4), np.eye(4) + 0.2)", "cdf"),
        ("matrix.setdiag(r)", "changes an argument"),
        ("matrix.data[0] = x; matrix @ r", "may change an array"),
        ("centres[0] = x; spread.pdf(0.0)", "may change an array"),
        ("spread.kwds['scale'] = 2.0; spread.pdf(0.0)", "a container"),
        ("frozen.args = (3.0,); frozen.pdf(x)", "assigns an attribute"),
        ("same = matrix; same *= 2", "in place"),
        ("own = matrix.tolil(); own += matrix", "in place"),
        ("p = [0.0, 1.0]; d = stats.laplace(p); p[0] = x; d.pdf(0.1)", "keeps a list"),
        ("p = [v for v in r if v < 9]; d = stats.laplace(loc=p); p[0] = x; d.pdf(0.1)", "keeps a list"),
        ("x = repeated.max() + repeated.data[0]", "may sort the entries"),
        ("sparse.linalg.expm(matrix)", "random"),
        ("stats.multivariate_normal.cdf(r[:2], np.zeros(2), np.eye(2))", "random"),
        ("pair.logcdf(r[:2])", "random"),
        ("noisy @ r", "Operator"),
        ("radial(x)", "program's own"),
        ("wrapped(x)", "program's own"),
        ("part = np.trim_zeros(r); part[0] = 1.0", "view"),
        ("part = np.real_if_close(m); m[0, 0] = 1.0; x = part[0, 0]", "view"),
        ("tree.data[0, 0] = 1.0", "view"),
        ("np.block([[v, v] for v in r if v > 0])", "block"),
        ("np.array2string(r)", "gives a str"),
    ],
)
def test_what_may_have_an_effect_is_refused(call, words):
    own = "noisy = LinearOperator((11, 11), print, dtype=float)\nradial = interpolate.Rbf(knots, knots, function=lambda r: r)\n"
    own += "wrapped = interpolate.Rbf(knots, knots)\nwrapped.norm = functools.partial(lambda u, v: abs(u - v)[0])\n"
    before = np.random.get_state()[1:3]
    assert words in refusal(on_each_row(f"{call}\nfound = x", OBJECTS + own), GRID.copy()).reason
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_a_class_of_the_programs_is_not_taken_for_a_librarys_of_the_same_name():
    own = "class NormalDist:\n def __mul__(self, x): return x + 1\nmine = NormalDist()\n"
    assert not crossings(staged(on_each_row("found = mine * x", own), GRID).program)


@pytest.fixture(scope="module")
def decomposing():
    source = """
        def f(stack, out):
            for i in range(len(stack)):
                out[i] = np.linalg.matrix_power(stack[i], 9 if i < 3 else 1).sum() + linalg.det(stack[i])
                out[i] += abs(np.linalg.eigvals(stack[i])[0])
    """
    function = load(source, HEADER).f
    stack = np.random.default_rng(0).random((3, 12, 12))
    stack += stack.transpose(0, 2, 1)
    return function, check(function, stack, np.zeros(3)), stack


@pytest.mark.parametrize("change", ["raises", "gives complex numbers", "gives a view"])
def test_a_call_that_goes_another_way_undoes_everything(decomposing, change):
    function, run, stack = decomposing
    stack = np.concatenate([stack, stack]) if change == "gives a view" else stack.copy()
    stack[2] = {"raises": np.nan, "gives complex numbers": np.triu(stack[2]) - np.tril(stack[2])}.get(change, stack[2])
    assert not agrees(function, run, [stack, np.zeros(len(stack))], may_give_up=True)


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_what_a_signal_raises_inside_a_call_is_passed_on(decomposing, monkeypatch, error):
    _, run, stack = decomposing
    calls, out = iter([np.asarray, np.asarray, None]), np.zeros(3)

    def interrupted(result, *details):
        if not next(calls):
            raise error
        return result

    monkeypatch.setitem(run.entry.__globals__, "expect_number", interrupted)
    with pytest.raises(error):
        run(stack, out)
    assert not out.any()
