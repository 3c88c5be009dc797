"""What the batched code looks like, and the nests that do and do not become one loop over pairs."""

import ast
import re

import pytest
import torch
from comparing import check, load
from test_hashing import WAYS
from test_loops import tracked

from speedwell.compiler.tensors.emit.code import Code
from speedwell.compiler.tensors.emit.tidy import finished


def test_a_loss_reads_as_the_user_wrote_it():
    module = load(WAYS["enumerate"])
    module.MARGIN = 3.0
    code = check(module.loss, tracked(9, 5), torch.randint(3, (9,))).code
    body = code[code.index("pairwise = ") :]
    assert len(body.splitlines()) <= 20, body
    assert not re.search(r"\w_\d+ =|= \w+$|spread\(|Subset\(|SeparateGraph", body, re.MULTILINE), body
    assert "distance = all_pair_distances(codes, i, j)" in body
    assert re.search(r"similar = .*  # line \d+", body), body


def test_values_that_are_alive_together_keep_different_names():
    code = Code(["n"])
    low, high = code.let("0", "level", shared=False), code.let("1", "level", shared=False)
    with code.within(code.open("for _ in range(n):")):
        earlier = code.let(low, "level", shared=False)
        code.line(f"{low} = {high}")
        code.line(f"{high} = {earlier} + {high}")
    code.line(f"result.extend([{low}, {high}])")
    exec(compile(ast.parse("\n".join(finished(code, (), False))), "", "exec"), found := {"n": 6, "result": []})
    assert found["result"] == [8, 13]


NESTS = {
    "upper": (True, "range(len(x))", "range(i + 1, len(x))", "total = total + x[i] @ y[j]", "pass"),
    "one row less": (True, "range(len(x) - 1)", "range(i + 1, len(x))", "total = total + x[i] @ y[j]", "pass"),
    "lower": (True, "range(1, len(x))", "range(i)", "total = total - x[i] @ y[j] * j", "total = total + x[i, 0]"),
    "by distance": (True, "range(len(x))", "range(len(x) - i - 1)", "total = total + x[i] @ y[j] * j", "pass"),
    "stores": (True, "range(len(x))", "range(i + 1, len(x))", "out[j] += x[i] @ y[j]", "pass"),
    "with the diagonal": (True, "range(len(x))", "range(i, len(x))", "total = total + x[i] @ y[j]", "pass"),
    "two rows less": (False, "range(len(x) - 2)", "range(i + 1, len(x))", "total = total + x[i] @ y[j]", "pass"),
    "a sum per row": (False, "range(len(x))", "range(i)", "own = own + x[i] @ y[j]", "total = total + own**2"),
    "a row that is dropped": (False, "range(len(x))", "range(i)", "kept = kept + x[i] @ y[j]", "if i % 2: total = kept"),
    "a row that is scaled": (False, "range(len(x))", "range(i)", "out[i] += x[i] @ y[j]", "out[i] = out[i] * 2"),
}  # fmt: skip


@pytest.mark.parametrize("nest", NESTS)
def test_a_triangle_becomes_one_axis_of_pairs_if_only_sums_leave_it(nest):
    over_pairs, outer, inner, step, afterwards = NESTS[nest]
    source = f"""
        def f(x, y):
            total, out = torch.zeros(()), torch.zeros(len(x))
            for i in {outer}:
                own, kept = torch.zeros(()), total
                for j in {inner}:
                    {step}
                {afterwards}
            return total + out @ x[:, 0]
    """
    fast = check(load(source).f, tracked(7, 3), tracked(7, 3))
    assert ("all_pairs(" in fast.code) == over_pairs, fast.code
    assert fast.agrees(tracked(4, 3), tracked(4, 3))
    fast.agrees(tracked(1, 3), tracked(1, 3))
