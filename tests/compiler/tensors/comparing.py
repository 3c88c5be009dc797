"""Batches a function's body, and compares the code with the function: values, dtypes, gradients and side effects."""

import copy

import harness
import pytest
import torch

from speedwell.candidate import Refusal
from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.tensors import propose as propose_batched
from speedwell.compiler.tensors import propose_plain
from speedwell.runtime.guards.failures import Fallback

HEADER = (
    "import itertools, math\nimport numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
)
DECLINED = object()


def load(source):
    return harness.load(source, HEADER)


def proposed(function, *args):
    return harness.propose(function, *copied(args), proposer=propose_batched)


def refusal(function, *args):
    result = proposed(function, *args)
    assert isinstance(result, Refusal), result[0].code
    return result.reason


def copied(args):
    return copy.deepcopy(list(args))


def tensors_in(value):
    if isinstance(value, torch.nn.Module):
        return [*value.parameters(), *value.buffers()]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _gradients(results, leaves):
    generator = torch.Generator().manual_seed(0)
    weights = [torch.rand(tensor.shape, generator=generator).to(tensor) + 0.5 for tensor in results]
    return torch.autograd.grad(results, leaves, weights, allow_unused=True) if results and leaves else ()


def gradients_one_by_one(function, args, most=6):
    """A backward pass for each of the last results in turn, without `retain_graph`, until one finds its graph gone."""
    args = copied(args)
    leaves = [tensor for tensor in tensors_in(args) if tensor.requires_grad]
    found = []
    for result in [tensor for tensor in tensors_in([function(*args), args]) if tensor.grad_fn][: -most - 1 : -1]:
        try:
            found.append(_gradients([result], leaves))
        except RuntimeError:
            break
    return found


def second_derivatives(function, args):
    """Of a penalty on the gradients. One that is constant may or may not have a graph, so None counts as zeros."""
    args = copied(args)
    leaves = [tensor for tensor in tensors_in(args) if tensor.requires_grad]
    total = sum((tensor**2).sum() for tensor in tensors_in(function(*args)) if tensor.grad_fn)
    if not torch.is_tensor(total):
        return ()
    slopes = torch.autograd.grad(total, leaves, create_graph=True, materialize_grads=True)
    return torch.autograd.grad(total + sum((slope**2).sum() for slope in slopes), leaves, materialize_grads=True)


def outcome(function, args):
    args = copied(args)
    leaves = [tensor for tensor in tensors_in(args) if tensor.requires_grad]
    result = function(*args)
    computed = [tensor for tensor in tensors_in([result, args]) if tensor.grad_fn]
    return result, tensors_in(args), [arg for arg in args if type(arg) is list], _gradients(computed, leaves)


def assert_same(want, got):
    assert type(want) is type(got), f"{want!r} became {got!r}"
    if isinstance(want, list | tuple):
        assert len(want) == len(got), f"{want!r} became {got!r}"
        for pair in zip(want, got, strict=True):
            assert_same(*pair)
    elif isinstance(want, torch.Tensor):
        assert want.requires_grad == got.requires_grad, f"requires_grad became {got.requires_grad}"
        tolerance = 1e-9 if want.dtype == torch.float64 else 1e-4 if want.is_floating_point() else 0
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        harness.assert_same(want, got, 1e-5)


class Fast:
    """One candidate, loaded from its text as a patch would be."""

    def __init__(self, candidate, function):
        self.candidate, self.function, self.code = candidate, function, candidate.code
        self.entry = harness.load(harness.support_for(self.code) + self.code, header="").entry

    def __call__(self, *args):
        try:
            return self.entry(self.function.__globals__, *args)[0]
        except Exception as error:
            self.reason = str(error)
            return DECLINED

    def agrees(self, *args):
        """Whether it ran. If it did it matched the function, and if not it changed nothing."""
        got = outcome(self, args)
        if got[0] is DECLINED:
            assert_same(outcome(lambda *_: None, args)[1:], got[1:])
            return False
        assert_same(outcome(self.function, args), got)
        if got[3]:
            want = gradients_one_by_one(self.function, args)
            assert_same(want, gradients_one_by_one(self, args)[: len(want)])
        return True


def check(function, *args, loops=0):
    """Every candidate agrees with the function. Gives the first, which has this many loops left."""
    result = proposed(function, *args)
    assert result and not isinstance(result, Refusal), result
    paths = [Fast(candidate, function) for candidate in result]
    for path in paths:
        assert path.agrees(*args), path.code
    left = sum(line.lstrip().startswith(("for ", "while ")) for line in paths[0].code.split("\n"))
    assert left == loops, paths[0].code
    return paths[0]


class Stopped(Exception):
    pass


def _require(condition, reason):
    if not condition:
        raise Stopped(reason)


class Plain:
    """The plain form. Only its prologue is given the support code."""

    def __init__(self, candidate, function):
        self.function, self.code = function, candidate.code
        self.namespace = {**runtime_namespace(), "require": _require}
        exec(self.code, self.namespace)

    def __call__(self, *args):
        return self.namespace["entry"](self.function.__globals__, *args)[0]

    def agrees(self, *args):
        """Whether it ran. It may stop at a check of its own, or raise where the function does, and at nothing else."""
        try:
            want = outcome(self.function, args)
        except Exception:
            with pytest.raises(Exception):  # noqa: B017
                outcome(self, args)
            return False
        try:
            got = outcome(self, args)
        except (Stopped, Fallback, AssertionError) as stop:
            self.reason = str(stop)
            return False
        assert_same(want, got)
        return True


def plain(function, *args):
    result = harness.propose(function, *copied(args), proposer=propose_plain)
    return result if isinstance(result, Refusal) else Plain(*result, function)
