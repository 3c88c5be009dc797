"""A finding, and the words for each kind of them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from speedwell.profiling.bursts import Place
from speedwell.profiling.samples import Sample, seconds_by

Key = TypeVar("Key")


@dataclass(frozen=True)
class Finding:
    kind: str
    title: str
    path: str
    function: str
    line: int
    seconds: float
    """At stake: what the code in question took, not what a remedy would save."""
    evidence: str
    cause: str
    remedy: str
    fixable: bool
    """Whether `fix` has a rewrite for this kind. It may still refuse the code at hand."""


_KINDS = {
    "loop": (
        "A loop that runs in the interpreter",
        "Each trip does very little arithmetic, so nearly all of its time is Python's own overhead.",
        "If its integers fit in 64 bits, compile the loop with Numba, or write it as operations on whole arrays.",
        True,
    ),
    "tensor-loop": (
        "A Python loop over tensors",
        "Each PyTorch operation costs microseconds however small its tensors are, and the loop makes very many.",
        "If the trips are independent, do them at once, on whole batches, with masks in place of branches.",
        True,
    ),
    "backward": (
        "backward() is slow because of a loop",
        "Every operation in the loop adds a node to the autograd graph, and backward() visits them one by one.",
        "Batch that loop, if its trips do not depend on each other. The graph then shrinks to a few nodes.",
        True,
    ),
    "tiny-arrays": (
        "Call overhead on tiny arrays",
        "Calling NumPy or Numba and allocating a result costs far more than the arithmetic on so few elements.",
        "Compile the whole loop, not only what it calls. Update an array in place if nothing needs its old values.",
        True,
    ),
    "item": (
        "Tensors read one element at a time",
        "Each .item() first makes a tensor of one element, and on a GPU waits for the device.",
        "Reduce on the whole tensor and call .item() once, or call .tolist() before a loop that leaves it unchanged.",
        True,
    ),
    "temporaries": (
        "Temporary arrays",
        "Each operation allocates a whole array, which the next reads once and throws away.",
        "Fuse the operations into one compiled loop, or reuse with out= the arrays that nothing else needs.",
        True,
    ),
    "copies": (
        "Copies and temporary arrays",
        "These calls copy a whole array only to move its elements, and each operation on the copies allocates another.",
        "Index the original array in one compiled loop, or use slices where neither array is written afterwards.",
        True,
    ),
    "growth": (
        "Quadratic growth",
        "Each trip goes over all that was collected so far, so twice the trips take four times as long.",
        "If the loop does not need the whole, collect the pieces in a list and join them once. "
        "Otherwise fill an array of full size. To search for hashable items, keep a set of them.",
        True,
    ),
    "workers": (
        "Workers that start again and again",
        "The loader starts and stops its worker processes on every pass, and they fetch and collate row by row.",
        "If the rows are in memory and need no transform, slice whole batches without workers. Otherwise set "
        "persistent_workers=True, unless the dataset changes between passes; the workers' random draws will differ.",
        True,
    ),
    "collation": (
        "Batches collated row by row",
        "The loader fetches each row with a Python call, and then stacks the rows into a batch.",
        "If the rows are in memory and need no transform, index whole batches from it.",
        True,
    ),
    "unguarded-workers": (
        "Workers without a __main__ guard",
        "On Windows and macOS each worker imports the script again, reaches this line, and fails.",
        'Move the code that starts workers under `if __name__ == "__main__":`.',
        False,
    ),
    "set-up": (
        "Set-up that is repeated",
        "The same thing is loaded or built again on every trip of a loop.",
        "If neither what it is made from nor the result changes meanwhile, do it once, before the loop.",
        True,
    ),
    "autograd": (
        "Autograd left on in evaluation",
        "PyTorch records a graph and keeps every activation for a backward pass that was never seen.",
        "If no gradient is taken from its result, run it under `with torch.no_grad():`. "
        "That saves the memory, and a part of this time.",
        False,
    ),
    "untuned-tvm": (
        "TVM is running untuned",
        "Without tuning, TVM's operators are plain loops that are neither tiled nor vectorised for this machine.",
        "Run `speedwell tune` on the ONNX model, and load the result with `speedwell.load`.",
        False,
    ),
    "blas": (
        "Already in BLAS: leave it",
        "This is large linear algebra in a tuned native library. No rewrite of the Python around it will help.",
        "Only less work helps, which changes the results: smaller matrices, float32, or another algorithm.",
        False,
    ),
    "native": (
        "Already in native code: leave it",
        "This is a large FFT, sort, filter or sparse solve. No rewrite of the Python around it will help.",
        "Only less work helps: fewer calls, smaller arrays, or another algorithm.",
        False,
    ),
}


def finding(kind: str, place: Place, seconds: float, evidence: str) -> Finding:
    title, cause, remedy, fixable = _KINDS[kind]
    path = os.path.relpath(place.path)
    return Finding(kind, title, path, place.function, place.line, seconds, evidence, cause, remedy, fixable)


def grouped(samples: Iterable[Sample], key: Callable[[Sample], Key | None]) -> dict[Key, list[Sample]]:
    """Samples whose key is None are left out."""
    groups = defaultdict(list)
    for sample in samples:
        if (found := key(sample)) is not None:
            groups[found].append(sample)
    return groups


def total(samples: Iterable[Sample]) -> float:
    return sum(sample.seconds for sample in samples)


def hottest(samples: Iterable[Sample]) -> Place:
    return next(iter(seconds_by(samples, lambda sample: sample.places[-1])))


def function_called(sample: Sample) -> str:
    """`roll` for `numpy.roll`."""
    return sample.library.rpartition(".")[2]


def about(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"


def duration(seconds: float) -> str:
    unit, name = next((pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if seconds >= pair[0]), (1e-9, "ns"))
    return f"{seconds / unit:.{2 if seconds < 10 * unit else 1 if seconds < 100 * unit else 0}f} {name}"


def size(count: float) -> str:
    unit, name = next((pair for pair in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= pair[0]), (1, "bytes"))
    return f"{count / unit:.3g} {name}"
