import itertools
import math

import numpy as np
import pytest
from harness import GAVE_UP, agrees, executed, load, runnable, staged
from one_pass import function_of

from speedwell.compiler.kernels.emit.entry import emit_function
from speedwell.compiler.kernels.passes.pipeline import Optimiser, Schedule
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.kernels import lane_shorthand

FLOATS = [0.0, -0.0, 1.0, -2.5, 0.1, 3.5, 1e-320, 1e200, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 7, -12, 2**31, 2**52 + 1, -(2**62), 2**63 - 1, -(2**63)]
ON_FLOATS = """
    x + y; x - y; x * y; x / y; -x; abs(x); x ** 2; x < y; x <= y; x == y; x != y; min(x, y); max(x, y, 0.1);
    np.sqrt(x); np.floor(x); np.ceil(x); np.trunc(x); np.rint(x); np.copysign(1.0, y * 0.0) if y == y else 0.0;
    np.isnan(x); np.isinf(x); np.isfinite(x); nan_minimum(x, y); nan_maximum(x, y); np.sign(x); np.minimum(x, y);
    libm_pow(x, 2.0); libm_pow(x, y); math.log10(x); floor_remainder(x, y); np.float32(x) * np.float32(0.1);
    np.int64(x) if abs(x) < 9.0 else 0; np.bool_(x); sum((x, y)); compare_abs(complex(x, y), 3.5) < 0.0;
    (complex(x, y) * complex(y, 2.0) - complex(1.0, x)).imag; (complex(x, y) ** 2).real; abs(complex(x, y));
    np.divide(complex(x, 1.0), complex(y, x)).real; (-complex(x, y)).imag; not x < y < 2.0 or x > 3.0
"""
ON_INTEGERS = """
    wrapping_add(x, y); wrapping_subtract(x, y); wrapping_multiply(x, y); x & y; x | y; x ^ y; ~x; x < y; x >= y;
    min(x, y); abs(x // 2); x // 8; x % 8; x // 3; x % y if y > 0 else 0; x >> (y & 63); x << (y & 7); np.int32(x);
    np.uint8(np.uint8(x) + np.uint8(y)); np.uint64(x) < np.uint64(y); np.int64(np.uint64(x) >> np.uint64(3));
    np.int64(x < y); min(x < y, x < 7); np.int64(np.float64(np.int16(x)) / 2.0); np.int64(np.uint32(y))
"""


def kernels_for(expressions):
    """Without lanes and with them."""
    lines = "".join(f"        out[{row}, i] = {text.strip()}\n" for row, text in enumerate(expressions))
    text = "@numba_kernel\ndef kernel(a, b, out):\n    for i in {}:\n        x, y = a[i], b[i]\n" + lines
    spans = ("range(len(a))", "in_lanes(range(len(a)), 8)")
    return [executed(text.format(span))["kernel"] for span in spans]


@pytest.fixture(autouse=True)
def never_one_by_one(monkeypatch):
    strips = lane_shorthand.LaneSpeller.strips

    def strictly(self, loop):
        try:
            return strips(self, loop)
        except NotImplementedError as error:
            raise AssertionError(error) from None

    monkeypatch.setattr(lane_shorthand.LaneSpeller, "strips", strictly)


@pytest.mark.parametrize(
    ("values", "texts"), [(FLOATS, ON_FLOATS), (INTEGERS, ON_INTEGERS)], ids=["floats", "integers"]
)
def test_operations_keep_their_bits(values, texts):
    a, b = np.array(list(itertools.product(values, values))).T.copy()
    alone, together = outs = np.zeros((2, len(expressions := texts.split(";")), len(a)), a.dtype)
    for kernel, out in zip(kernels_for(expressions), outs, strict=True):
        kernel(a, b, out)
    for text, want, got in zip(expressions, alone, together, strict=True):
        assert list(map(repr, got)) == list(map(repr, want)), text


def test_only_a_lane_that_takes_part_gives_up():
    steps = ["checked_add(x, y)", "checked_subtract(x, y)", "checked_multiply(x, y)", "checked_multiply(x, 3)"]
    steps += ["np.int64(exact_float(x))", "checked_truncate(np.float64(y), 2.0 ** 53)"]
    kernels = kernels_for([f"{step} if i == {row} else 0" for row, step in enumerate(steps)])
    for row, x, y in itertools.product(range(len(steps)), INTEGERS, INTEGERS):
        (a, b), results = np.ones((2, 7), int), []
        a[[row, 6]], b[[row, 6]] = (x, -(2**63)), (y, 2**63 - 1)
        for kernel in kernels:
            try:
                kernel(a, b, out := np.zeros((len(steps), 7), int))
                results.append(out.tolist())
            except Fallback:
                results.append(None)
        assert results[0] == results[1], (steps[row], x, y)


def test_vector_functions_are_close_for_any_operand():
    rng = np.random.default_rng(0)
    odd = np.array(list(itertools.product([*FLOATS, -2.0, 1e9, 1e22], repeat=2))).T
    a = np.r_[odd[0], rng.normal(0, 3, 9000), 10 ** rng.uniform(-12, 12, 9000), np.arange(900) * np.pi / 2]
    b = np.r_[odd[1], rng.uniform(-33, 33, 9000), rng.normal(0, 2, 9900)]
    kernels_for(["vector_sin(x)", "vector_cos(x)", "vector_power(x, y)"])[1](a, b, out := np.zeros((3, len(a))))
    with np.errstate(all="ignore"):
        wide = a.astype(np.longdouble)
        for got, exact in zip(out, (np.sin(wide), np.cos(wide), wide**b), strict=True):
            is_usual = np.isfinite(want := exact.astype(float)) & (want != 0)
            assert list(map(repr, got[~is_usual])) == list(map(repr, want[~is_usual]))
            assert (abs(got - exact) / np.spacing(abs(want)))[is_usual].max() <= 2
    assert np.nanmax(abs(out[:2])) == 1


def code_for(function, *args, schedule=Schedule()):  # noqa: B008
    result = staged(function, *args)
    return emit_function(Optimiser(result.program).under(schedule), "entry", result.parameters, result.taken)


def test_searches_with_branches_and_checks():
    function = load("""
        def root(x):
            y = 1.0
            for step in range(60):
                new = (y + x / y) / 2 + 1e-3 * math.sqrt(y)
                if abs(new - y) < 1e-9:
                    return new + step
                y = new
            return -1.0

        def f(a, small):
            for i in range(len(a)):
                a[i] = a[i] / 2 if small[i] else root(a[i])
    """).f
    a = np.random.default_rng(0).uniform(0.1, 90, 300)
    run = runnable(code_for(function, a, a < 9, schedule=Schedule(threads=True)), function, standalone=False)
    assert "in_lanes" in run.code
    for count in (300, 17, 1, 0):
        agrees(function, run, (a[:count].copy(), a[:count] < 9), rtol=0)
    a[[5, 200]] = -30.0
    agrees(function, run, (a, a < 9), rtol=0)
    assert not agrees(function, run, (a, a < -99), may_give_up=True)


def test_sequences_with_an_array_each():
    body = """
        out = np.zeros(len(a), np.float32)
        for q in range(len(a)):
            row = np.zeros(a.shape[1] + 1)
            for i in range(lengths[q]):
                for j in range(a.shape[1]):
                    row[j + 1] = (row[j] * 0.5 + min(row[j + 1], i)) / 3 + a[q, j]
            out[q] = row[lengths[q]]
        return out
    """
    rng, function = np.random.default_rng(0), function_of("a, lengths", body)
    a, lengths = rng.random((70, 40), np.float32)[:, ::2], rng.integers(0, 21, 70)
    run = runnable(code_for(function, a, lengths), function, standalone=False)
    assert "in_lanes" in run.code
    agrees(function, run, (a, lengths), rtol=0)
    lengths[69] = 21
    assert run(a, lengths) is GAVE_UP


def test_an_escape_time_picture_in_a_patch_of_its_own():
    body = """
        z, count, alive = np.zeros_like(c), np.zeros(c.shape, int), np.ones(c.shape, bool)
        for step in range(40):
            z[alive] = z[alive] ** 2 + c[alive]
            alive &= np.abs(z) < 2
            count[alive] = step
        return count, alive
    """
    c, function = np.linspace(-2, 1, 75) + 1j * np.linspace(-1, 1, 9)[:, None], function_of("c", body)
    run = runnable(code_for(function, c), function)
    assert "in_lanes" in run.code
    agrees(function, run, (c,), rtol=0)


@pytest.mark.parametrize(
    ("body", "has_lanes"),
    [
        ("return np.sin(a)", True),
        ("return np.sin(a) > 0.5", False),
        ("return np.exp(a) + 1", False),
        ("for i in range(1, len(a)):\n x = a[i - 1]\n while x < 50: x = x * x + 0.5\n a[i] = x", False),
        ("for i in range(len(a)):\n d = 2\n while (i + 2) % d: d += 1\n a[i] = d", False),
    ],
    ids=["a sine", "a sine that decides", "LLVM manages", "not independent", "only calls"],
)
def test_which_loops_get_lanes(body, has_lanes):
    assert ("in_lanes" in code_for(function_of("a", body), np.linspace(0, 1, 3000))) == has_lanes


@pytest.mark.parametrize(("size", "has_lanes"), [(500, True), (10**8, False)])
def test_lanes_do_not_multiply_large_arrays(size, has_lanes):
    body = """
        for i in range(len(a)):
            row = np.full(size, a[i])
            for j in range(1, size):
                row[j] = row[j - 1] / (2 + row[j])
            a[i] = row[size - 1]
    """
    assert ("in_lanes" in code_for(function_of("a, size", body), np.ones(200), size)) == has_lanes
