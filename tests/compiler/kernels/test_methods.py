"""Windows, groups and selection: each spelling gets the better method, and keeps its results on awkward data."""

import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from harness import agrees, interpreted, load, staged

sys.path.append(str(Path(__file__).parents[1]))

from pass_examples import _without_numba

from speedwell.compiler.ir import checker
from speedwell.compiler.ir.printer import show
from speedwell.compiler.kernels.passes import tabulate
from speedwell.compiler.kernels.passes.pipeline import Schedule, passes
from speedwell.compiler.kernels.passes.scalarise import scalarise
from speedwell.runtime.kernels import cells, selection, small_algorithms, windows

SIZE = 130
HEADER = "import math, statistics\nimport numpy as np\nfrom numpy.lib.stride_tricks import sliding_window_view\n"
NO_INTRINSICS = (
    mock.patch.object(cells, "lowest_set_bit", lambda word: (int(word) & -int(word)).bit_length() - 1),
    mock.patch.object(small_algorithms, "running_minimum", min),
)


def series(rng, size=SIZE, odd=(np.nan, np.inf, -np.inf, 1e300)):
    """With ties, both zeros, and a few odd values."""
    values = rng.normal(size=size)
    values[rng.random(size) < 0.3] = rng.choice([0.0, -0.0, 1.0, -0.5])
    values[rng.random(size) < 0.1] = rng.choice([0.0, -0.0])
    for value in odd:
        if size and rng.random() < 0.4:
            values[rng.integers(size)] = value
    return values


def inputs(seed):
    rng = np.random.default_rng(seed)
    odd = {} if seed else {"odd": ()}
    return {
        "x": series(rng, **odd),
        "y": rng.normal(size=SIZE),
        "labels": rng.integers(-1, 14, SIZE) * [1, 1, 2**59][seed % 3],
        "image": rng.integers(0, 14, (12, 26)),
        "points": series(rng, 2 * SIZE, **odd).reshape(-1, 2),
        "edges": np.sort(series(rng, 15, **odd)),
        "w": [17, 60, 1][seed % 3],
    }


def method_of(body, exact=False):
    """The IR once the methods are chosen, after comparing it with the function on several inputs."""
    names = [name for name in inputs(0) if re.search(rf"\b{name}\b", body)]
    function = load(f"def f({', '.join(names)}):\n {body}", HEADER).f
    result = staged(function, *(inputs(0)[name] for name in names))
    program = result.program
    for step in passes(Schedule(exact=exact, cells=True)):
        if step is scalarise:
            break
        program = step(program)
    checker.check(program)
    for seed in range(3):
        args = [inputs(seed)[name] for name in names]

        def run(*given):
            return interpreted(program, result.parameters, function, given)

        with _without_numba(), NO_INTRINSICS[0], NO_INTRINSICS[1]:
            agrees(function, run, args, rtol=1e-13 if program.rounding else 0.0, may_give_up=seed > 0)
    return show(program), program.rounding


def each_window(value, start="w", stop="len(x)"):
    return f"out = np.zeros(len(x))\n for i in range({start}, {stop}):\n  {value}\n return out"


def each_label(value):
    return f"out, z = np.zeros(14), y.copy()\n for k in range(14):\n  {value}\n return out, z"


OWN_SUM = "t = 0.0\n  for j in range(i - w, i):\n   t += x[j]\n  "
EXACT = {
    "sliding_sums": [
        each_window("out[i] = x[i] - x[i - w : i].mean()"),
        each_window("out[i] = np.sum(x[max(0, i - w) : i + w] ** 2) > 40", "0"),
        each_window("out[i] = (x[i - w : i] * y[i - w : i]).sum()", "len(x) - 1", "w, -1"),
        "return sliding_window_view(x, w).mean(axis=1) * 2",
        "return sliding_window_view(np.stack((x, y)), 70, axis=1).sum(axis=2)",
    ],
    "sliding_folds": [
        each_window("out[i] = np.ptp(x[max(i - w, 0) : min(i + w + 1, len(x))])", "0"),
        each_window("out[i] = np.count_nonzero(x[i : i + w] > 0) + labels[i : i + w].sum()", "0", "len(x) - w, 2"),
        each_window("out[i] = np.copysign(1, max(x[i - w : i])) + min(x[i - w : i])"),
        each_window("out[i] = x[i - min(i, w) : i].min()", "1"),
        each_window("if i >= w:\n   out[i] = x[i - w : i].max()", "0"),
        each_window("out[i] = np.isnan(x[i : i + 64]).any()", "0"),
        each_window("m = -1.0\n  for j in range(max(i - w, 0), i):\n   if m < x[j]:\n    m = x[j]\n  out[i] = m", "0"),
        each_window("c = 0\n  for j in range(w - 1):\n   if x[i - j] > 0:\n    c += 1\n  out[i] = c"),
        "return [image[i : i + 5, j : j + 7].max() for i in range(8) for j in range(20)]",
        "data = x.tolist()\n return [max(data[i : i + w]) for i in range(len(data))]",
        "return [points[i : i + 64].min(axis=0) for i in range(60)]",
        "return sliding_window_view(image, (3, 9)).max(axis=(2, 3)) * 2",
    ],
    "window_rank": [
        each_window("out[i] = np.copysign(1, sorted(x[i - w : i])[w // 2]) + np.sort(x[i - w : i])[w // 3]"),
        "data = x.tolist()\n return [statistics.median(data[i : i + w]) for i in range(len(data))]",
    ],
    "value_of_rank": [
        each_label("out[k] = np.copysign(1, sorted(x * (k - 3), reverse=True)[60]) + sorted(labels)[60]")
    ],
    "stable_order": [
        "return sorted(zip(x, y), key=lambda pair: pair[0], reverse=True), sorted(x.tolist()), sorted(labels, key=abs)"
    ],
    "running_folds": [
        each_window("out[i] = x[i] / x[: i + 1].max() - x[i:].min()", "0"),
        each_window("out[i] = x[i] - sum(x[:i])", "0"),
    ],
    "window_median": [
        each_window("s = x[max(0, i - w) : i + w + 1]\n  out[i] = np.median(np.abs(s - np.median(s)))", "0"),
        each_window("if y[i] > -1:\n   out[i] = np.median(labels[i - w : i])"),
        each_window("out[i] = np.median(x[:i])", "1"),
        "return np.median(sliding_window_view(x, w), axis=-1) * 2",
    ],
    "window_quantile": [each_window("low, high = np.percentile(x[i - w : i], [10, 100])\n  out[i] = high - low")],
    "positions_within": [
        each_label("m = labels == k\n  if m.any():\n   out[k] = x[m].mean() + y[m].std() + x[m].max()"),
        each_label(
            "at = np.flatnonzero(k == labels)\n  at += 0\n  z[at] -= y[at].sum()\n  at[:] = 0\n  out[k] = y[labels == k].sum()"
        ),
        each_label("for i in range(len(x)):\n   if labels[i] < k or labels[i] > k + 1:\n    continue\n   z[k] += x[i]"),
        each_label("z[(labels == k) & (x > 0)] += k"),
        each_label("out[k] = points[labels == k].sum(axis=0)[1]"),
        each_label("out[k] = y[(x >= edges[k]) & (x < edges[k + 1])].sum()"),
        each_label("out[k] = np.sum((edges[k] < x) & (x <= edges[k] + 1) & (labels == k % 3))"),
        each_label("out[k] = y[(labels > k - 2) & (labels < k + 1)].sum()"),
        each_label("rows, columns = np.where(image.T == k)\n  out[k] = (rows * np.arange(len(rows)) + columns).sum()"),
        each_label("for i in range(k, len(x)):\n   if labels[i] != k:\n    continue\n   out[k] += x[i]"),
        each_label("for i in range(len(x)):\n   if labels[i] == k and x[i] > 0:\n    out[k] = i\n    break"),
        each_label(
            "for j in range(3):\n   m = (x >= k / 7 - 1) & (x < k / 7) & (y > j) & (y < j + 1)\n   z[j] += m.sum()"
        ),
        "z = y.copy()\n for u in np.unique(labels):\n  z[labels == u] -= y[labels == u].mean()\n return z",
    ],
    "reach_up": [
        each_label("d = np.linalg.norm(points - points[k], axis=1)\n  out[k] = d[d <= 0.5].sum()"),
        each_label("out[k] = y[np.abs(x - edges[k]) <= abs(edges[0])].sum()"),
        each_label(
            "for j in range(len(x)):\n   if math.sqrt((x[k] - x[j]) ** 2 + (y[k] - y[j]) ** 2) < 1:\n    z[j] += k"
        ),
    ],
    "order_at_ends": [
        each_label("out[k] = (y[np.argsort(np.abs(y - y[k]))[1:4]] * np.arange(3)).sum()"),
        each_label("out[k] = np.sort(y * k)[2] + np.argsort(labels + k, kind='stable')[-3]"),
        "return [np.argsort(np.tile(x, 4) * k)[::-1][:5] for k in range(3)]",
        each_label("for j in sorted(range(len(y)), key=lambda j: abs(y[j] - y[k]))[:3]:\n   z[j] += k"),
        "return np.argsort(np.abs(x[:, None] - y), axis=1)[:, :3] + 1",
    ],
    "sorted_at_ends": [
        each_label("out[k] = sum(sorted(np.abs(x - y[k]))[:5]) + sorted(x * k, reverse=True)[1]"),
        each_label("out[k] = np.sort(np.tile(x, 4) * k)[2] + np.sort(np.tile(x, 4))[-2]"),
    ],
}


@pytest.mark.parametrize(
    ("method", "body"),
    [pytest.param(method, body, id=f"{method}{at}") for method in EXACT for at, body in enumerate(EXACT[method])],
)
def test_the_method_keeps_every_bit(method, body):
    text, rounding = method_of(body)
    assert method in text
    assert not rounding


@pytest.mark.parametrize(
    "body",
    [
        each_window(OWN_SUM + "out[i] = t / w"),
        each_window("out[i] = x[:i].mean()", "1"),
        each_window(
            "t = 0.0\n  for j in range(i - w, i + w):\n   if 0 <= j < len(x):\n    t += x[j]\n  out[i] = t", "0"
        ),
    ],
)
def test_sums_in_another_order_say_so_and_have_an_exact_rival(body):
    assert method_of(body)[1]
    assert not method_of(body, exact=True)[1]


@pytest.mark.parametrize(
    "body",
    [
        each_window(OWN_SUM + "out[i] = t > 1"),
        each_window(OWN_SUM + "out[i] = x[i] - t"),
        each_window("x[i] = x[i - w : i].max() / 2"),
        each_window("x[i] = np.median(x[i - w : i])"),
        each_window("out[i] = (x[i - w : i] * y[i]).sum()"),
        each_window("out[i] = (x[i - w : i] * y[:w]).sum()"),
        each_window("m = 0.0\n  for j in range(i - w, i):\n   if x[j] > m:\n    m, out[i] = x[j], j"),
        each_label("labels[labels == k] = k + 1"),
        each_label("out[k] = y[(labels == k) | (x > 0)].sum()"),
        each_label("out[k] = np.where(labels == k, y, 0.0).sum()"),
        each_label("for i in range(len(x)):\n   if labels[i] == k:\n    out[k] += 1\n   else:\n    z[i] += 1"),
        each_label("t = 0\n  for i in range(len(x)):\n   t += 1\n   if labels[i] == k:\n    out[k] = t"),
        each_label("for i in range(len(x)):\n   if abs(x[i] - y[k]) > 0.1:\n    continue\n   out[k] += 1"),
        each_label("out[k] = y[(y - y[k]) ** 2 + x < 0.1].sum()"),
        each_label("order = np.argsort(y * (k + 1))\n  out[k] = order[0] + order[k * 9]"),
    ],
)
def test_near_misses_are_left_as_they_are(body):
    text = method_of(body)[0]
    assert not any(word in text for word in ("sliding_", "running_", "window_", "into_cells", "_at_ends"))


def test_a_sum_inside_a_window_keeps_its_order_if_it_decides(monkeypatch):
    monkeypatch.setattr(tabulate, "_LARGEST_TABLE", 0)
    count = "c = 0\n  for j in range(i - w, i):\n   c += y[j : j + 20] @ y[j : j + 20] > 20\n  out[i] = c"
    text = method_of(each_window(count, stop="len(y) - 20"))[0]
    assert "sliding_folds" in text
    assert "sliding_sums" not in text


def as_loops(body, *args):
    """A function of `x` and `w`, and what interprets it after all the passes."""
    function = load(f"def f(x, w):\n {body}").f
    result = staged(function, *args)
    program = result.program
    for step in passes(Schedule()):
        program = step(program)
    assert "sliding_" in show(program)
    return function, lambda *given: interpreted(program, result.parameters, function, given)


def test_a_table_of_wrapped_terms_stays_within_its_series():
    function, run = as_loops(each_window("out[i] = np.roll(x, -i)[:w].max()"), np.ones(SIZE), 20)
    with _without_numba():
        assert agrees(function, run, (np.arange(3.0), 20))


@pytest.mark.parametrize("window", ["x[max(0, i - w) : i + 1].min()", "x[i : i + w].max()"])
def test_a_width_far_beyond_the_series_makes_no_table(window, monkeypatch):
    function, run = as_loops(each_window(f"out[i] = {window}", "0"), np.ones(SIZE), 20)
    sizes = []
    monkeypatch.setattr(windows, "large_array", lambda size, dtype: sizes.append(size) or np.empty(size, dtype))
    with _without_numba():
        assert agrees(function, run, (np.arange(9.0), 10_000))
    assert max(sizes) < 100


@pytest.mark.parametrize("size", [3, 4])
def test_the_median_of_negative_zeros_is_numpys(size):
    zeros = np.full(size, -0.0)
    with _without_numba(), NO_INTRINSICS[1]:
        found = small_algorithms.median_in_place(zeros), windows.window_median(windows.ordered_window(zeros), 0, size)
    assert [*np.signbit(found)] == [np.signbit(np.median(zeros))] * 2


def test_sliding_sums_have_numpys_bits_at_every_width():
    terms = series(np.random.default_rng(0), 12_000, odd=()) * 10.0 ** np.random.default_rng(1).integers(-5, 5, 12_000)
    terms[3000], terms[100] = np.nan, 1e300
    for width in (0, 1, 7, 8, 9, 64, 127, 128, 129, 136, 263, 1000, 2049, 8200, 12_000, 12_001):
        got = windows.sliding_sums(terms, width, windows.LONGEST_SLIDING_RUN)
        assert len(got) == len(terms) - width + 1
        starts = range(0, len(got), 7)
        np.testing.assert_array_equal(got[starts], [terms[start : start + width].sum() for start in starts])


def test_a_window_may_move_in_any_way():
    rng = np.random.default_rng(0)
    values = series(rng, 3000, odd=[np.nan, np.inf, -np.inf] * 3)
    window, start, stop = windows.ordered_window(values), 0, 1
    with np.errstate(all="ignore"):
        for _ in range(1500):
            if rng.random() < 0.02:
                start, stop = (first := int(rng.integers(2000))), first + int(rng.integers(1, 40))
            stop += int(rng.integers(3))
            start = min(start + int(rng.integers(3)), stop - 1)
            part, centre = values[start:stop], rng.choice([0.0, 0.3, -7.0, 1.0] * 9 + [np.inf])
            np.testing.assert_equal(windows.window_median(window, start, stop) + 0.0, np.median(part) + 0.0)
            np.testing.assert_equal(windows.window_median(window, start, stop, centre), np.median(abs(part - centre)))


@pytest.mark.parametrize("count", [0, 1, 50, 5000])
def test_cells_find_what_a_mask_finds(count):
    rng = np.random.default_rng(count)
    for _ in range(20):
        keys = tuple(
            series(rng, count, odd=(np.nan, np.inf, -np.inf)) * rng.choice([1, 1, 1e-320, 1e307]) for _ in "xy"
        )
        found = cells.into_cells(keys)
        for _ in range(10):
            lows = tuple(rng.choice([*key[:20], -np.inf, 0.0]) for key in keys)
            highs = tuple(rng.choice([*key[:20], np.inf, low, low + 0.1]) for key, low in zip(keys, lows, strict=True))
            inside = (lows[0] <= keys[0]) & (keys[0] <= highs[0]) & (lows[1] <= keys[1]) & (keys[1] <= highs[1])
            np.testing.assert_array_equal(cells.positions_within(found, lows, highs), np.flatnonzero(inside))


def test_the_ends_are_those_of_a_stable_sort():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size, front, back = (int(each) for each in rng.integers(0, 30, 3))
        values = series(rng, size, odd=[np.nan, np.inf] * 4)
        got, want = selection.order_at_ends(values, front, back), np.argsort(values, kind="stable")
        assert (*got[:front], *got[::-1][:back]) == (*want[:front], *want[::-1][:back])
