import inspect

import loops
import mixed_loops
import pytest
import torch
from comparing import check
from torch import nn


def tracked(*shape):
    return torch.randn(*shape, requires_grad=True)


ARGUMENTS = {
    "x": lambda n: tracked(n, 4),
    "y": lambda n: tracked(n, 4),
    "w": lambda n: tracked(4, 4),
    "plain": lambda n: torch.randn(n, 4),
    "labels": lambda n: torch.randperm(n) % 3,
    "sequences": lambda n: tracked(n, 6, 4),
    "lengths": lambda n: torch.randint(1, 7, (n,)),
    "tags": lambda n: torch.randint(4, (n, 6)),
    "edges": lambda n: torch.randint(n, (3 * n, 2)),
    "images": lambda n: tracked(n, 2, 4, 5),
    "numbers": lambda n: torch.rand(n).tolist(),
    "pieces": lambda n: [torch.randn(1 + at % 4, 4) for at in range(n)],
    "examples": lambda n: [(torch.randn(4), at % 3) for at in range(n)],
    "scenes": lambda n: [{"boxes": torch.rand(1 + at % 3, 4), "kinds": torch.arange(1 + at % 3)} for at in range(n)],
    "dataset": lambda n: torch.utils.data.TensorDataset(torch.randn(n, 4), torch.arange(n) % 3),
    "sentences": lambda n: [[(at + k) % 4 for k in range(1 + at % 5)] for at in range(n)],
    "array": lambda n: torch.randn(n, 4).double().numpy(),
    "layer": lambda n: nn.Sequential(nn.Linear(4, 3), nn.ReLU(inplace=True), nn.LayerNorm(3)),
    "network": lambda n: nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(18, 3)).eval(),
    "mixture": lambda n: loops.Mixture(),
}
RECURRENCES = {
    "recurrence_inside", "recurrence_outside", "discounted", "smoothed", "records_broken", "sum_of_running_bests",
    "best_by_a_margin",
}  # fmt: skip
FUNCTIONS = [
    each
    for module in (loops, mixed_loops)
    for each in vars(module).values()
    if inspect.isfunction(each) and each.__module__ == module.__name__
]


def arguments(function, size):
    return [ARGUMENTS[name](size) for name in inspect.signature(function).parameters]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_it_is_batched_and_holds_for_other_sizes(function):
    fast = check(function, *arguments(function, 11), loops=function.__name__ in RECURRENCES)
    assert fast.agrees(*arguments(function, 14)), fast.code
    fast.agrees(*arguments(function, 2))
    fast.agrees(*arguments(function, 1))
