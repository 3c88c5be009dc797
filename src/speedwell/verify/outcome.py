"""Everything that one call did: its results, output, exception, gradients and changes to what it could reach."""

import contextlib
import io
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from speedwell.observe.checkpoint import Checkpoint, collector_paused, is_instance
from speedwell.observe.copies import same_bytes
from speedwell.observe.limits import time_limit
from speedwell.verify.facts import Describer, Facts, numbers_of
from speedwell.verify.timing import Stopwatch

Call = Callable[[dict[str, Any]], Mapping[str, Any]]
"""Takes a checkpoint's values, and gives its results by name."""

GRADIENT = "the gradient of "
PRINTED = "the printed text"


@dataclass(frozen=True)
class Outcome:
    state: Facts
    """What it printed, and all that it could reach, afterwards."""
    results: Facts
    error: Exception | None
    seconds: float
    """Forward and backward."""
    printed: str

    @property
    def facts(self) -> Facts:
        return {"the exception": type(self.error).__name__ if self.error else "none", **self.results, **self.state}


def outcome_of(
    call: Call,
    checkpoint: Checkpoint,
    values: dict[str, Any],
    ignored: Collection[str] = (),
    limit: float | None = None,
) -> Outcome:
    """Make the call on `values`, fresh from `checkpoint.restore()`. Slots with `ignored` labels do not count.

    Raises `TimeUp` if the call takes longer than `limit` seconds.
    """
    error = None
    results: Mapping[str, Any] = {}
    with quiet() as printed, time_limit(limit):
        watch = Stopwatch()
        try:
            results = call(dict(values))
        except Exception as raised:
            error = raised.with_traceback(None)
        seconds = watch.read()

    describer = Describer(checkpoint.labels, checkpoint.buffers)
    describer.facts[PRINTED] = repr(printed.getvalue())
    with collector_paused():
        _describe_state(describer, checkpoint, values, ignored)
        state, describer.facts = describer.facts, {}
        for name, value in results.items():
            describer.add(name, value)
        describer.finish()
    if checkpoint.leaves:
        watch = Stopwatch()
        try:
            gradients = _gradients({**checkpoint.tensors(), **describer.tensors}, checkpoint.leaves)
        except AssertionError as raised:  # from a hook, which is how a rewrite checks its gradients
            gradients, error = {}, raised.with_traceback(None)
        seconds += watch.read()
        for name, gradient in gradients.items():
            describer.facts[GRADIENT + name] = gradient if isinstance(gradient, str) else numbers_of(gradient).copy()
    return Outcome(state, describer.facts, error, seconds, printed.getvalue())


def seconds_of(call: Call, checkpoint: Checkpoint) -> float:
    """The time of one call from the checkpoint, and of the backward pass through its results."""
    values = checkpoint.restore()
    with quiet():
        watch = Stopwatch()
        with contextlib.suppress(Exception):
            results = call(values)
            if checkpoint.leaves:
                _gradients(dict(_tensors_in("", dict(results))), checkpoint.leaves)
        return watch.read()


@contextlib.contextmanager
def quiet() -> Iterator[io.StringIO]:
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(action="ignore"):
        yield printed


def _describe_state(
    describer: Describer, checkpoint: Checkpoint, values: dict[str, Any], ignored: Collection[str]
) -> None:
    for name, value in values.items():
        describer.add(f"the input {name}", value)
    for number, buffer in enumerate(checkpoint.buffers):
        label = _unique(describer, f"the contents of {buffer.label}", number)
        if buffer.live.dtype.kind not in "OV" and same_bytes(buffer.live, buffer.saved):
            describer.facts[label] = buffer.saved  # spares a copy
        else:
            describer.add_numbers(label, buffer.live)
    for number, slot in enumerate(checkpoint.slots):
        if slot.label not in ignored:
            label = _unique(describer, slot.label, number)
            describer.add_items(label, slot.read()) if slot.holds else describer.add(label, slot.read())
    for number, crowd in enumerate(checkpoint.crowds.values()):
        describer.add_rows(_unique(describer, crowd.label, number), crowd.rows())
    for name, tensor in checkpoint.tensors().items():
        describer.facts[f"the kind of {name}"] = f"{tuple(tensor.shape)}, requires_grad={tensor.requires_grad}"


def _unique(describer: Describer, label: str, number: int) -> str:
    taken = any(prefix + label in describer.facts for prefix in ("", "the length of ", "the type of "))
    return f"{label} ({number})" if taken else label


def _tensors_in(label: str, value: Any) -> Iterator[tuple[str, Any]]:
    if is_instance(value, "torch", "Tensor"):
        yield label, value
    elif isinstance(value, list | tuple | dict):
        for number, item in enumerate(value.values() if isinstance(value, dict) else value):
            yield from _tensors_in(f"{label}[{number}]", item)


def _gradients(tensors: Mapping[str, Any], leaves: Mapping[str, Any]) -> dict[str, Any]:
    """At each leaf, the gradient of a fixed random weighting of every tensor that this call computed."""
    torch = sys.modules["torch"]
    computed = [
        tensor
        for _, tensor in sorted(tensors.items())
        if tensor.grad_fn is not None and type(tensor.grad_fn).__name__ != "CapturedBackward"
    ]
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    if not computed or not leaves:
        return {}
    generator = torch.Generator().manual_seed(0)
    weights = [(torch.rand(tensor.shape, generator=generator) + 0.5).to(tensor) for tensor in computed]
    try:
        found = torch.autograd.grad(computed, list(leaves.values()), weights, allow_unused=True)
    except RuntimeError:
        return dict.fromkeys(leaves, "an error")
    return {name: "None" if gradient is None else gradient for name, gradient in zip(leaves, found, strict=True)}
