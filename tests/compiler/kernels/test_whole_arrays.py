"""Masked stores, matrix-vector products, planes and stages: what they spare, and the corners where they must not."""

import re

import numpy as np
import pytest
from harness import agrees, check, in_longhand, interpreted, load, runnable, staged

from speedwell.compiler.ir.printer import show
from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes import rows
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.compiler.kernels.passes.schedules import rounding_reasons

rng = np.random.default_rng(5)
SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, 1.0, -1.0, 0.5]


def function_of(parameters, body):
    return load(f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in body.split(";"))).f


def kernel_of(function, *args):
    return check(function, *args, numba=False).partition("def entry(")[0]


def optimised(function, *args):
    """The final IR, as a function that the interpreter runs."""
    result = staged(function, *args)
    program = Optimiser(result.program).under(Schedule())
    return lambda *given: interpreted(program, result.parameters, function, given)


MASKED = {
    "a[a > 0] = 1 / a[a > 0]": True,
    "t = a * b;t[np.abs(t) > 0.2] = t[np.abs(t) > 0.2] * b[np.abs(t) > 0.2];return t": True,
    "at = np.where(a > b);a[at] = b[at] - a[at]": True,
    "c = np.zeros((*a.shape, 3));c[a > 0] = (1.0, 2.0, 3.0);return c": True,
    "c = np.stack([a, b]);m = a > b;c[0, m] = c[1, m];return c": True,
    "m = a[:, 0] > 0;a[m, :] = b[m, :] * 2": True,
    "a[a > 0] = a[::-1][a > 0]": True,
    "a[a > 0] = a[a[::-1] > 0]": False,
    "old = a[b > 0];b[:] = b[::-1];a[b > 0] = old": False,
    "old = a[b > 0, ...];a += 1;a[b > 0, ...] = old": False,
    "i, j = np.where(a[1:] > 0);a[i + 1, j] = b[i - 1, j]": False,
    "at = np.where(a > b);a[at] = b[at];return len(at[0])": False,
}


@pytest.mark.parametrize(("body", "is_dense"), MASKED.items())
def test_a_store_under_a_mask_needs_positions_only_where_they_matter(body, is_dense):
    function, args = function_of("a, b", body), (rng.normal(size=(5, 4)), rng.normal(size=(5, 4)))
    assert ("true_positions" not in kernel_of(function, *args)) == is_dense
    run = optimised(function, *args)
    for shape in [(1, 1), (3, 1), (2, 6), (0, 2)]:
        agrees(function, run, (rng.choice(SPECIAL, shape), rng.choice(SPECIAL, shape)), may_give_up=True)


def test_an_element_that_the_mask_spares_is_not_looked_up():
    function = function_of("a, at, table", "a[at < 3] = table[at[at < 3]]")
    check(function, np.zeros(4), np.array([0, 10**9, 2, 77]), rng.random(3), numba=False)


def test_only_an_array_that_is_overwritten_anyway_has_its_other_elements_stored():
    args = rng.random(9), rng.normal(size=9)
    assert " else a[" not in kernel_of(function_of("a, b", "a[b > 0] = 1"), *args)
    assert " else a[" in kernel_of(function_of("a, b", "a *= 2;a[b > 0] = 1"), *args)


def test_partial_updates_keep_the_sign_of_zero_and_grow_linearly():
    steps = ["t[1:] += a[:-1]", "t[:-1] -= a[1:]", "t[:, 1:] += a[:, :-1]", "t[:, :-1] -= a[:, 1:]"]
    function = function_of("a", ";".join(["t = a * 1", *steps, *steps, "return t"]))
    assert kernel_of(function, rng.random((5, 6))).count("for ") == 2
    run = optimised(function, rng.random((5, 6)))
    for grid in (rng.choice([0.0, -0.0], (4, 9)), np.full((2, 2), -0.0)):
        assert run(grid).tobytes() == function(grid).tobytes()


PAIRS = "d = x[:, None] - x;w = d * d + 1;"


@pytest.mark.parametrize(
    ("body", "columns"),
    [
        ("w[w > 1] = w[w > 1] ** -1.5;return (d * w) @ m, w @ m", (1,)),
        ("np.fill_diagonal(w, np.inf);return np.dot(d / w, m)", ()),
        ("w[np.diag_indices(len(x))] = 2;return (1 / w).dot(m)", (3,)),
        ("return m @ (d / w)", ()),
    ],
)
def test_all_pairs_need_no_square_array(body, columns):
    function, args = function_of("x, m", PAIRS + body), (rng.random(145), rng.random((145, *columns)))
    result = staged(function, *args)
    program = Optimiser(result.program).under(Schedule())
    from_python = "matmul" in repr(program.body)
    assert not from_python and not re.search(r"alloc\(\w\.shape\[0\], \w\.shape\[0\]\)", show(program))
    assert "BLAS adds up in its own way" in rounding_reasons(program)
    for n in (1, 2, 13):
        given = rng.integers(0, 9, n) / 3, rng.random((n, *columns))
        assert agrees(function, lambda *each: interpreted(program, result.parameters, function, each), given)


@pytest.mark.parametrize("ending", ["return (w @ m).argmin()", "return w @ m, w"])
def test_a_product_that_decides_or_whose_matrix_is_kept_stays_in_blas(ending):
    program = staged(function_of("x, m", PAIRS + ending), rng.random(145), rng.random(145)).program
    assert "matmul" in show(Optimiser(program).under(Schedule()))


@pytest.mark.parametrize("part", ["np.triu(w, 1)", "np.tril(w, -2)", "np.triu(w, -20)", "np.tril(w, 3)"])
def test_a_triangle_is_computed_alone(part):
    function = function_of("x", f"w = np.sqrt(x[:, None] + x) / (x[:, None] * x + 1);return {part}")
    assert " if " not in kernel_of(function, rng.random(24))
    run = optimised(function, rng.random(24))
    assert all(agrees(function, run, (rng.random(n),), rtol=0) for n in (1, 2, 5))


PLANES = {
    "for p in range(len(a)):; b += p * a[p]": True,
    "for p in range(len(a)):; a[p] *= b": True,
    "for p in range(len(a)):; b[:] = a[p] + np.roll(b, 1, 0)": False,
    "for p in range(len(a)):; b += a[p] * b[0, 0]": False,
    "for p in range(len(a)):; a[p, 1:] = b[1:]; b[1:] += a[p, :-1]": False,
}


@pytest.mark.parametrize(("body", "is_turned"), PLANES.items())
def test_planes_go_inside_rows_only_if_rows_are_independent(body, is_turned, monkeypatch):
    monkeypatch.setattr(rows, "LARGE_ARRAY", 10)
    kernel = kernel_of(function_of("a, b", body), rng.random((2, 9, 3)), rng.random((9, 3)))
    assert (not re.search(r"^    for p ", kernel, re.MULTILINE)) == is_turned


def test_a_costly_flux_is_stored_and_its_steps_are_not():
    body = (
        "left, right = u + v / 2, np.roll(u - v / 2, -1);mean = (left + right) / 2"
        ";speed = np.sqrt(left / v) + np.sqrt(right / v);flux = mean * mean - speed * (left - right) / mean"
        ";return u + flux - np.roll(flux, 1)"
    )
    kernel = kernel_of(function_of("u, v", body), 2 + rng.random(40), rng.random(40))
    assert kernel.count("np.empty") == 2 and kernel.count("np.sqrt") == 2


@pytest.mark.parametrize("shift", [0, 1, -3, 40])
def test_a_loop_is_cut_at_each_wrap(shift):
    function = function_of("u, s", "return np.roll(np.roll(u, s), 2)[::2] - 3 * np.roll(u, -1)[::2] + u[::-2]")
    code = check(function, np.ones(40), 500, numba=False)
    assert "between_wraps" in code
    run = runnable(in_longhand(code), function, standalone=False)
    ran = [agrees(function, run, (rng.random(n), shift), rtol=0, may_give_up=n < 3) for n in (1, 2, 3, 8, 31)]
    assert any(ran)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_limits_pass_nan_on_and_masks_need_no_branch(dtype):
    function = function_of("a", "return np.clip(a, -0.5, 1), np.maximum(0.5, a), (a > 0) & (a < 1) | (a == -1)")
    run = check(function, np.array(SPECIAL, dtype))
    assert not re.search("nan_m| and | or ", run.code.partition("def entry(")[0])


MIXED = "x, y = np.roll(a, 1, 0) - a, np.roll(a, 1, 1) - a;t = 2 * (np.roll(x, 1, 1) - x) + (np.roll(y, 1, 0) - y)"


@pytest.mark.parametrize(("ending", "is_shared"), [("return t", True), ("return t > 0", False)])
def test_mixed_differences_are_shared_unless_they_decide(ending, is_shared):
    function, grid = function_of("a", f"{MIXED};{ending}"), rng.random((6, 7))
    check(function, grid, numba=False)
    assert bool(rounding_reasons(Optimiser(staged(function, grid).program).under(Schedule()))) == is_shared
    run = optimised(function, grid)
    assert not run(np.full((3, 4), 0.1)).any() and agrees(function, run, (rng.choice(SPECIAL, (8, 8)),))


@pytest.mark.parametrize(("ending", "is_copied"), [("return t", True), ("return t, a[1:]", False), ("a += t", False)])
def test_a_strided_input_is_copied_if_it_is_only_read(ending, is_copied):
    function = function_of("a", f"t = np.sqrt(a) / (a + 1) + np.sqrt(a + 2) / 3;{ending}")
    assert ("ascontiguousarray" in check(function, rng.random((70, 140))[:, ::2], numba=False)) == is_copied


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("count", [8, 9, 16, 19])
def test_a_sum_over_a_few_directions_is_written_out_in_numpys_order(count, dtype):
    function = function_of("a, w", f"return (a[:, :{count}] * w[:{count}]).sum(axis=1)")
    a, w = (rng.normal(size=shape).astype(dtype) for shape in ((6, 20), 20))
    code = check(function, a, w, numba=False)
    assert "plus_runs" not in code and "needs_pairwise_sums()" in code
    run = optimised(function, a, w)
    for given in (a * 10 ** rng.uniform(-5, 5, a.shape).astype(dtype), -0.0 * np.sign(w) * abs(a)):
        assert run(given, w).tobytes() == function(given, w).tobytes()


@pytest.mark.parametrize(
    ("body", "is_mapped"),
    [("a[1:][a[:-1] > 1] += 1", True), ("a += 1", False), ("for i in range(9):;    if a[i] > 1: a[i] = 0", False)],
)
def test_pages_are_mapped_only_for_a_masked_sweep(body, is_mapped):
    function = function_of("a", body)
    result = staged(function, np.zeros(60_000))
    code = emit_function(Optimiser(result.program).under(Schedule()), "entry", result.parameters, result.taken)
    assert ("map_pages(a)" in code) == is_mapped
    assert agrees(function, runnable(in_longhand(code), function, standalone=False), (2 * rng.random(60_000),))


@pytest.mark.parametrize(("shape", "is_kept"), [((300, 300), True), ((30, 30), False)])
def test_freed_memory_is_kept_for_arrays_that_glibc_would_give_back(shape, is_kept):
    result = staged(function_of("a", "return 2 * a + 1"), np.zeros(shape))
    code = emit_function(Optimiser(result.program).under(Schedule()), "entry", result.parameters, result.taken)
    assert ("keep_freed_memory()" in code) == is_kept
