"""Kernels are short and plain to read, and their long form means the same."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import Arrival, agrees, check, executed, in_longhand, load, region_of, runnable

from speedwell.compiler.ir import make
from speedwell.compiler.ir.types import FLOAT
from speedwell.compiler.kernels.emit.expressions import source
from speedwell.compiler.kernels.propose import propose
from speedwell.runtime.guards.failures import Fallback

rng = np.random.default_rng(7)
HEAD = "import numpy as np\nfrom speedwell.runtime.kernels.compiling import numba_kernel\n"


def kernel_of(code):
    return code.partition("def entry(")[0]


def test_one_text_serves_the_usual_size_and_all_others():
    function = load("""
        def f(rows, w):
            for row in rows:
                w = w + 0.1 * (1 - (w * row).max()) * row
            return w
    """).f
    run = check(function, rng.random((2000, 3)), np.ones(3))
    assert re.search(r"tuned_for\(\w+ == 3, in_registers=\(w,\)\)", run.code) and "untouched" not in run.code
    assert all(agrees(function, run, (rng.random((9, size)), np.ones(size)), rtol=0) for size in (1, 3, 17))


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 30])
def test_the_edges_and_the_middle_make_each_trip_once(size):
    function = load("def f(u, out):\n out += np.roll(u, 1) - 3 * np.roll(u, -1)").f
    code = check(function, np.ones(40), np.ones(40), numba=False)
    assert "between_wraps" in code
    run = runnable(in_longhand(code), function, standalone=False)
    assert agrees(function, run, (rng.random(size), rng.random(size)), rtol=0)


def test_assignments_on_one_line_stay_simultaneous():
    assert executed("@numba_kernel\ndef f(x, y):\n    x, y = y, x + y\n    return x, y\n")["f"](1, 2) == (2, 3)


def test_a_kernel_whose_file_has_changed_is_not_compiled():
    module = load("@numba_kernel\ndef f(x):\n    return x + 1\n", header=HEAD)
    path = Path(module.__file__)
    path.write_text(path.read_text().replace("x + 1", "x + 100"))
    with pytest.raises(Fallback, match="has changed"):
        module.f(1)


def test_values_have_names_and_lines():
    function = load("""
        def f(a, limit):
            count = 0
            for i in range(1, len(a)):
                gap = math.exp(-a[i]) / max(a[i - 1], limit)
                if gap > 1:
                    count += 1
            return count
    """).f
    kernel = kernel_of(check(function, rng.random(9), np.float64(0.5), numba=False))
    assert "max(a[i - 1], limit)" in kernel and "exp_a = math.exp(-a[i])" in kernel
    assert re.search(r"for i in .*:  # line 6\n", kernel) and not re.search(r"\b(t|temporary|total)_\d", kernel)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.25, "0.25"),
        (49 / 48, "49 / 48"),
        (-np.pi, "-np.pi"),
        (3 * np.pi / 4, "3 * np.pi / 4"),
        (2.0**63, "2.0 ** 63"),
    ],
)
def test_a_constant_shows_its_origin(value, text):
    assert source(make.const(value, FLOAT)) == text and eval(text) == value


def variants_for(function, *calls):
    """The code for these inputs, each with its share of the work."""
    region, entries = region_of(function), []
    for array, share in calls:
        entries.append(entry := Arrival(function.__globals__, {"u": array}))
        entry.share = share
    return propose(region, entries, "entry")[0].code


def test_another_layout_or_a_trifle_needs_no_variant():
    function = load("def f(u):\n return 2 * u + np.roll(u, 1, -1)").f
    packed, strided, flat = rng.random((30, 40)), rng.random((20, 60))[:, ::2], rng.random(20)
    assert "variant" in variants_for(function, (packed, 0.9), (flat, 0.1))
    assert "variant" not in variants_for(function, (packed, 1.0), (flat, 1e-6))
    code = variants_for(function, (packed, 0.5), (strided, 0.5))
    run = runnable(in_longhand(code), function, standalone=False)
    assert "variant" not in code and all(agrees(function, run, (u,), rtol=0) for u in (packed, strided))


def test_a_branch_that_rebinds_gets_a_block_for_the_other_way():
    code = "@numba_kernel\ndef f(a, b, n):\n for i in range(n):\n  if i == 3:\n   a = b * b[i - 3]\n return a\n"
    assert "else:" in in_longhand(code)
    assert [executed(code)["f"](np.zeros(1), np.ones(1), n)[0] for n in (3, 4)] == [0, 1]
