"""Sums over broadcasts that are never built, work that is done once for each row, and appends in one step."""

import math

import pytest
import torch
from comparing import assert_same, check, copied, load, second_derivatives
from torch import nn

from speedwell.runtime.tensors import tables


def points(*shape, grad=False):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=grad)


def lattice(*shape):
    """Full of ties, and far from the origin."""
    return torch.randint(3, shape).double() * 0.1 + 1e4


WORDS = ("nearest=1", "nearest=3", "squared_distances(", "nearest_rows(", "summed_products(")
SEARCHES = {
    "d = ((v.unsqueeze(0).repeat(len(w), 1) - w) ** 2).sum(dim=1).sqrt(); r = d.argmin() + d.min()": "nearest_rows(",
    "d = (w - v).pow(2).sum(-1); k = d.argmin(); r = k + d[k]": "nearest_rows(",
    "e = v - w; low, k = torch.min((e * e).sum(1), 0); r = k + low": "nearest_rows(",
    "r = torch.norm(w - v[None], dim=1).argmin()": "nearest_rows(",
    "d = (w - v).norm(dim=1); r = d.argmin() + (d.min().exp().sum() if v[0] > 0 else v[1])": "nearest=1",
    "r = torch.square(v - w).sum(1).topk(3, largest=False).values.sum()": "nearest=3",
    "r = (((v - w) ** 2).sum(1).sqrt().argsort()[:3] * torch.arange(3)).sum()": "nearest=3",
    "d, at = (v - w).norm(dim=1).sort(); r = d[:3].sum() + at[:3].sum()": "nearest=3",
    "r = ((v - w) ** 2).sum(1).argsort(descending=True)[:3].sum()": "squared_distances(",
    "d = ((v - w) ** 2).sum(1); r = d.argmin() + d[0]": "squared_distances(",
    "d = ((v - w) ** 2).sum(1); r = d.argmin() + d.max()": "squared_distances(",
    "r = ((v - w) ** 2).sum(1).topk(3).values.sum()": "squared_distances(",
    "r = (v - w).mul(2).sum(1).min()": "",
    "r = (2 ** (v - w)).sum(1).min()": "",
    "r = (v * w).sum(1).tanh().sum()": "summed_products(",
    "r = (v * w).sum(1).argmax()": "",
}


@pytest.mark.parametrize("search", SEARCHES)
def test_a_sum_over_a_broadcast_is_not_built(search):
    function = load(
        f"def f(x, w):\n    out = []\n    for v in x:\n        {search}\n        out.append(r)\n    return torch.stack(out)"
    ).f
    fast = check(function, points(70, 12), points(50, 12))
    named = [word for word in WORDS if word in fast.code]
    assert [*named, ""][0] == SEARCHES[search], fast.code
    assert fast.agrees(lattice(70, 12), lattice(50, 12))
    assert fast.agrees(points(200, 3), points(90, 3))
    assert fast.agrees(points(3000, 12), points(4, 12))
    for bad in (math.nan, math.inf, 1e200):
        x = points(70, 12)
        x[3, 1] = bad
        assert fast.agrees(x, points(50, 12))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e-24, 1e-3, 1, 1e18])
def test_the_nearest_are_exact_to_the_bit(dtype, scale):
    centres = (torch.randn(20, 16) * scale).to(dtype).repeat(3, 1)
    centres[20:40] *= 1 + torch.finfo(dtype).eps
    x = torch.cat([centres, centres + 0.1 * scale * torch.randn(60, 16)])[:, None]
    want, got = ((x - centres) ** 2).sum(-1).sqrt(), tables.squared_distances(x, centres, nearest=1).sqrt()
    assert torch.equal(want.argmin(-1), got.argmin(-1))
    assert torch.equal(want.amin(-1), got.amin(-1))
    assert all(map(torch.equal, want.min(-1), tables.nearest_rows(x, centres, "root of squares")))


def test_the_nearest_have_gradients():
    function = load("def f(x, w):\n    return sum(((v - w) ** 2).sum(1).min() for v in x)").f
    args = points(70, 12, grad=True), points(50, 12, grad=True)
    fast = check(function, *args)
    assert "nearest=1" in fast.code
    assert_same(second_derivatives(function, args), second_derivatives(fast, args))


def test_a_table_of_distances_is_as_exact_as_float32():
    x = torch.randn(120, 32) + 100
    y = torch.cat([x[:30], x[:30] + 1e-4 * torch.randn(30, 32), torch.randn(60, 32) + 100])
    want = (x.double()[:, None] - y.double()).norm(dim=-1)
    torch.testing.assert_close(tables.distance_table(x, y).double(), want, rtol=3e-7, atol=0)


@pytest.mark.parametrize("distance", ["((v - w) ** 2).sum(1)", "(v - w).norm(dim=1)"])
def test_distances_that_decide_nothing_come_from_a_product(distance):
    function = load(f"def f(x, w):\n    return torch.stack([(-{distance} / 64).exp() for v in x])").f
    x = torch.randn(100, 32, requires_grad=True)
    fast = check(function, x, torch.cat([x[:20], x[:20] + 1e-5, torch.randn(50, 32)]).detach().requires_grad_())
    assert "any_order=True" in fast.code
    assert fast.agrees(x, torch.randn(90, 32).fill_diagonal_(math.inf))


@pytest.mark.parametrize(
    "term", ["h[i][:, None] * x[i][None, :]", "torch.outer(h[i], x[i])", "h[i].view(-1, 1) @ x[i][None]"]
)
def test_a_sum_of_outer_products_is_one_product(term):
    function = load(f"def f(h, x):\n    return sum({term} for i in range(len(x)))").f
    fast = check(function, points(90, 30, grad=True), points(90, 20, grad=True))
    assert ".sum(0)" not in fast.code
    h = points(90, 30)
    h[4, 2], h[5, 3], h[6, 3] = math.nan, math.inf, -math.inf
    assert fast.agrees(h, points(90, 20))
    assert fast.agrees(points(1, 30), points(1, 20))


def test_an_operand_that_changes_before_the_sum_is_not_read_again():
    source = """
        def f(x, w):
            out = torch.zeros(len(x), len(w), dtype=x.dtype)
            for i in range(len(x)):
                v = x[i].clone()
                e = v - w
                v[0] = 7
                out[i] = (e ** 2).sum(1) + v[0]
            return out
    """
    check(load(source).f, points(70, 12), points(50, 12))


ROW_WORK = [
    "total = total + (net(w[k]).tanh() * x[i, :3]).sum()",
    "total = total + (w - w[k]).abs().sum(1).sqrt().clamp(min=0.1)[i % 2] * x[i, 0]",
    "total = total + w[k].tanh()[:, None] * x[i]",
    "total = total + w[k].tanh()",
    "if x[i, 0] > 0: total = total + w[k].softmax(0) @ x[i]",
    "total = total + sum((w[k].sin() - w[m].cos()).norm() for m in labels[:9])",
]


@pytest.mark.parametrize("step", ROW_WORK)
def test_work_on_one_row_is_done_once_for_each_row(step):
    function = load(
        f"def f(net, x, w, labels):\n    total = 0\n    for i, k in enumerate(labels):\n        {step}\n    return total"
    ).f
    net, x, w = nn.Linear(16, 3).double(), points(40, 16, grad=True), points(5, 16, grad=True)
    fast = check(function, net, x, w.detach() if "sqrt" in step else w, torch.arange(40) % 5)
    assert "Distinct(" in fast.code
    [unused] = copied([w.detach()])
    unused[3] = 1e6 if "sqrt" in step else math.nan
    assert fast.agrees(net, x, unused.requires_grad_("sqrt" not in step), torch.arange(40) % 3 * 2 - 5), fast.reason


@pytest.mark.parametrize(
    ("inner", "at_once"),
    [
        ("for j in range(i):\n    if x[i, j] > 0:\n        out.append(x[i, j] * 2)", True),
        ("if x[i, 0] > 0:\n    for j in range(3):\n        out.append(x[i, 1] * 2)", True),
        ("h = x[i, 0]\nfor j in range(3):\n    h = (h + x[i, j]).tanh()\n    out.append(h)", False),
        ("out.append(x[i, 0] * 2)\nif x[i, 1] > 0:\n    out.append(x[i, 1] * 2)", False),
    ],
)
def test_items_come_in_the_order_of_their_trips(inner, at_once):
    body = inner.replace("\n", "\n        ")
    function = load(f"def f(x):\n    out = []\n    for i in range(len(x)):\n        {body}\n    return out").f
    fast = check(function, points(9, 9), loops="tanh" in inner)
    assert not at_once or "chained(" not in fast.code
    assert fast.agrees(-points(4, 9).abs())


@pytest.mark.parametrize(
    ("term", "is_tried"),
    [
        ("x[i].norm() * 2 + max(1 - x[i].norm(), 0.0)", False),
        ("max(2 * torch.relu(x[i]).sum(), 1.0) + x[i].sum()", False),
        ("x[i].sum() + max(1 - x[i].norm(), 0.0)", True),
        ("x[i].sum() + max(max(root[i, 0], 0.5) - 9, 0.0)", True),
    ],
)
def test_gradients_are_tried_only_if_a_slope_may_be_left_out(term, is_tried):
    function = load(f"def f(x):\n    root = x.abs().sqrt()\n    return sum({term} for i in range(len(x)))").f
    fast = check(function, points(9, 3, grad=True))
    assert ("SeparateGraph" in fast.code) == is_tried
    for bad in (0, math.nan, math.inf):
        x = points(9, 3)
        x[2] = bad
        assert fast.agrees(x.requires_grad_()) or is_tried


@pytest.mark.parametrize(
    ("term", "packs"),
    [
        ("row[same].max() - row[same].min() + row[~same].sum()", False),
        ("(row[same] / 2).exp().sum().log() + row[~same].mean() + (row[~same] - row[0]).logsumexp(0)", False),
        ("row[same].sort().values[0] + row[~same].topk(2).values.sum() + x[0][same].norm()", False),
        ("row[same].log().sum() if row[0] > 0 else row[1]", False),
        ("row[same].argmax() + row[~same].topk(1).indices.sum() + row[same].cumsum(0).sum()", True),
    ],
)
def test_masked_elements_are_reduced_where_they_are(term, packs):
    source = f"""
        def f(x, labels):
            total = 0
            for i, row in enumerate(x):
                same = labels == labels[i]
                same[i] = False
                total = total + ({term})
            return total
    """
    labels = torch.arange(9) % 3
    fast = check(load(source).f, points(9, 9).abs().requires_grad_(), labels)
    assert ("true_places(" in fast.code) == packs, fast.code
    assert fast.agrees(points(9, 9).abs().fill_diagonal_(0).requires_grad_(), labels)
    if "x[0]" not in term and "row[0]" not in term:
        fast.agrees(points(9, 9).fill_diagonal_(math.nan).requires_grad_(), labels)


@pytest.mark.parametrize("bound", [0.0, 0.3])
@pytest.mark.parametrize(
    "hinge", ["max(v, {0})", "max({0}, v)", "(v if v >= {0} else {0})", "({0} if v <= {0} else v)"]
)
def test_a_hinge_keeps_its_gradient_at_the_corner(hinge, bound):
    function = load(f"def f(x, w):\n    return w + sum({hinge.format(bound)} * w for v in x)").f
    w = torch.ones((), requires_grad=True)
    fast = check(function, torch.tensor([-1, bound, 2, -0.0, 1e-45, -1e-45], requires_grad=True), w)
    assert "at_least(" in fast.code
    for values in ([-1.0, -2], [bound, -1], [math.inf, 1], [1, math.nan, -1]):
        fast.agrees(torch.tensor(values, requires_grad=True), w)


@pytest.mark.parametrize(("pick", "name"), [("max", "first_if_larger("), ("min", "first_if_smaller(")])
def test_an_extreme_of_two_rows_keeps_pythons_nan_and_zero(pick, name):
    loops = "for i, a in enumerate(x):\n        for j, b in enumerate(y):"
    text = f"def f(x, y):\n    t = torch.zeros(len(x), len(y))\n    {loops}\n            t[i, j] = 1 / {pick}(a, b)"
    fast = check(load(f"{text}\n    return t").f, torch.tensor([1.0, -2, 3]), torch.tensor([2.0, -2]))
    assert name in fast.code
    odd, usual = torch.tensor([0.0, -0.0, math.nan, math.inf, 1]), torch.tensor([-1.0, 1, math.inf])
    assert all(fast.agrees(x, y) for x in (odd, usual) for y in (odd, usual))


@pytest.mark.parametrize(
    ("step", "is_screened"),
    [
        ("if d < best: best, at = d, k", True),
        ("if d.item() <= best: best, at = d.item(), k", True),
        ("if d > best - 200: best, at = d, k", False),
        ("if k % 3 and d < best: best, at = d, k", False),
        ("total = total + d\n            if d < best: best, at = d, k", False),
        ("total = d\n            if d < best: best, at = d, k", False),
    ],
)
def test_a_running_least_distance_is_screened(step, is_screened):
    function = load(f"""
def f(x, w):
    out = x.new_zeros(len(x), 3)
    for i in range(len(x)):
        best, at, total = {"math.inf" if "item" in step else "x.new_full((), 99.0)"}, -1, x.new_zeros(())
        for k in range(len(w)):
            d = ((x[i] - w[k]) ** 2).sum()
            {step}
        out[i, 0], out[i, 1], out[i, 2] = best, at, total
    return out
""").f
    fast = check(function, points(9, 40), points(8, 40), loops="200" in step)
    assert ("nearest=1" in fast.code) == is_screened, fast.code
    assert fast.agrees(lattice(30, 40), lattice(30, 40))


@pytest.mark.parametrize(
    "read",
    [
        "x[i : i + 3].mean(0) * x[i, 0]",
        "sum((x[i : i + 2, j : j + 3] * x[:2, :3]).sum() * j for j in range(0, x.shape[1] - 2, 2))",
        "sum(x[j : j + 2, i].flip(0) * j for j in range(1, len(x) - 1))",
        "sum(h[j] * x[j] for h in [x[i].softmax(0)] for j in range(1, 4))",
        "sum(h[1, j : j + 2] * h[j, 0] for h in [x * x[i]] for j in range(3))",
        "sum(h[k, j] * (k - j) for h in [x * x[i]] for j in range(3) for k in range(0, 4, 2))",
    ],
)
def test_windows_and_the_items_of_an_outer_trip_are_views(read):
    function = load(f"def f(x):\n    return torch.stack([{read} for i in range(len(x) - 2)])").f
    fast = check(function, points(7, 8, grad=True))
    assert "rows_at(" not in fast.code, fast.code
    assert fast.agrees(points(5, 6, grad=True))


def test_a_convolution_written_out_is_one_product():
    source = """
        def f(image, filters):
            out = image.new_zeros(len(filters), image.shape[1] - 2, image.shape[2] - 2)
            for k in range(len(filters)):
                for i in range(image.shape[1] - 2):
                    for j in range(image.shape[2] - 2):
                        out[k, i, j] = (image[:, i : i + 3, j : j + 3] * filters[k]).sum()
            return out
    """
    fast = check(load(source).f, points(16, 8, 9, grad=True), points(6, 16, 3, 3, grad=True))
    assert "summed_products(" in fast.code
    assert fast.agrees(points(16, 8, 9), points(6, 1, 3, 3))


def test_equal_rows_share_the_gradient_of_the_largest_product():
    function = load("def f(x, w):\n    return torch.stack([(v * w).sum(1).max() for v in x])").f
    fast = check(function, torch.randn(67, 37), torch.randn(17, 37).repeat(3, 1).requires_grad_())
    assert "summed_products(" not in fast.code


@pytest.mark.parametrize(
    "term",
    [
        "x[i, at[i], 1] * x[i + 1, 0, at[0] + 0 * at[i]]",
        "sum(x[i, 2, at[j]] * x[2 * i, at[i + j], 0] for j in range(x.shape[1]))",
        "sum(x[i, at[k], 0] * j for j in range(x.shape[1]) for k in range(x.shape[2]))",
    ],
)
def test_an_element_of_each_row_is_one_step(term):
    function = load(f"def f(x, at):\n    return torch.stack([{term} for i in range(len(x) // 2)])").f
    fast = check(function, points(8, 4, 4), torch.randint(-4, 4, (9,)))
    assert "in_each_row(" in fast.code
    assert fast.agrees(points(2, 4, 4), torch.randint(4, (9,)))
    assert not fast.agrees(points(8, 4, 4), torch.full((9,), 4))


def test_an_inner_sum_of_uneven_length_is_not_padded():
    source = (
        "def f(x, n):\n    return sum(sum((x[i, t].sqrt() for t in range(n[i])), x[i, 0]) ** 2 for i in range(len(x)))"
    )
    fast = check(load(source).f, points(4, 3).abs().requires_grad_(), torch.tensor([3, 1, 2, 2]))
    assert "row_sums(" in fast.code
    for lengths in ([3, 3, 3, 3], [0, 2, 0, 1], [0, 0, 0, 0]):
        assert fast.agrees(points(4, 3).abs().index_fill(1, torch.tensor(2), 0).requires_grad_(), torch.tensor(lengths))
