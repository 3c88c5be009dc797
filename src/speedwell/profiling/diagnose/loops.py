"""Loops whose time goes on overhead: of the interpreter, of calls on tiny arrays, and of the graph that they build."""

import ast
import os
from collections.abc import Iterator, Sequence

from speedwell.observe.regions import last_line
from speedwell.profiling.bursts import Place
from speedwell.profiling.diagnose.finding import Finding, about, duration, finding, grouped, hottest, total
from speedwell.profiling.measurement import Measurement
from speedwell.profiling.operands import MOST_GRAPH_NODES
from speedwell.profiling.samples import Sample, seconds_by

# An operation that takes longer than this is doing real work.
_OVERHEAD_SECONDS, _TENSOR_OVERHEAD_SECONDS = 8e-6, 30e-6
_TINY_ELEMENTS = 100
_LEAST_TRIPS, _LEAST_GRAPH_NODES = 1000, 500
_FRAMEWORK = ("torch.nn.modules", "torch.optim", "torch.utils.data")


def is_backward(sample: Sample) -> bool:
    return sample.inside.startswith(
        ("torch._tensor.Tensor.backward", "torch.autograd.backward", "torch.autograd.grad ")
    )


def loop_around(sample: Sample, measured: Measurement) -> Place | None:
    """The header of the innermost loop, be it in a caller."""
    for place in reversed(sample.places):
        if loop := measured.sources[place.path].loop_at(place.line):
            function = place.function.removesuffix(".<listcomp>").removesuffix(".<genexpr>")
            return Place(place.path, function.removesuffix(".<locals>"), loop.lineno)
    return None


def _is_overhead(sample: Sample, measured: Measurement) -> bool:
    place = sample.places[-1]
    facts = measured.facts(place)
    if sample.activity != "running" or sample.inside.startswith(_FRAMEWORK) or is_backward(sample):
        return False
    if facts.seconds_per_hit is None or facts.arrays.count:
        return False
    limit = _TENSOR_OVERHEAD_SECONDS if facts.holds("tensor", "table") else _OVERHEAD_SECONDS
    return facts.seconds_per_hit < limit * max(measured.sources[place.path].operations(place.line), 1)


def _nests(measured: Measurement) -> dict[Place, list[Sample]]:
    """Overhead by loop, hottest first. What an outer loop does itself goes with the hotter loop inside it."""
    overhead = (sample for sample in measured.working if _is_overhead(sample, measured))
    loops = grouped(overhead, lambda sample: loop_around(sample, measured))
    nests: dict[Place, list[Sample]] = {}
    for header in sorted(loops, key=lambda header: -total(loops[header])):
        loop = measured.sources[header.path].loop_at(header.line)
        span = range(header.line, last_line(loop) + 1 if loop else 0)
        inner = next((other for other in nests if other.path == header.path and other.line in span), header)
        nests.setdefault(inner, []).extend(loops[header])
    return nests


def interpreted_loops(measured: Measurement) -> Iterator[Finding]:
    backward = [sample for sample in measured.working if is_backward(sample)]
    for header, samples in _nests(measured).items():
        seconds, place = total(samples), hottest(samples)
        lines = seconds_by(samples, lambda sample: sample.places[-1])
        facts = [measured.facts(line) for line in lines]
        trip = sum((one.seconds_per_hit or 0) * one.hits for one in facts) / measured.facts(place).hits
        trips = seconds / trip
        if trips < _LEAST_TRIPS:
            continue
        evidence = f"Roughly {about(trips)} trips of {duration(trip)} each"
        tensors = [tensor for one in facts for tensor in one.holds("tensor")]
        if not tensors:
            yield from _over_numbers(header, samples, evidence, measured)
            continue
        reading = total(sample for sample in samples if _reads_element(sample.places[-1], measured))
        if reading > seconds / 2:
            reader = hottest(sample for sample in samples if _reads_element(sample.places[-1], measured))
            yield finding("item", reader, seconds, f"{evidence}; {duration(reading)} on lines that call .item().")
            continue
        evidence += f"; line {place.line} is the hottest."
        nodes = measured.facts(hottest(backward)).graph_nodes if backward else 0
        if nodes >= _LEAST_GRAPH_NODES and any(tensor.records_graph for tensor in tensors):
            walked, backward, caller = total(backward), [], hottest(backward)
            count = f"{'over ' if nodes >= MOST_GRAPH_NODES else ''}{nodes:,}"
            where = f"{os.path.basename(header.path)}:{header.line}"
            yield finding("backward", caller, walked, f"The graph has {count} nodes, built by the loop at {where}.")
            seconds += walked
            evidence += f" Its graph costs {duration(walked)} more in backward()."
        yield finding("tensor-loop", header, seconds, evidence)


def _reads_element(place: Place, measured: Measurement) -> bool:
    return any(getattr(node, "attr", "") == "item" for node in measured.sources[place.path].nodes(place.line))


def _over_numbers(header: Place, samples: Sequence[Sample], evidence: str, measured: Measurement) -> Iterator[Finding]:
    seconds = total(samples)
    lines = seconds_by(samples, lambda sample: sample.places[-1])
    tiny = {place: [array.size for array in measured.facts(place).holds("array") if array.whole] for place in lines}
    tiny = {place: sizes for place, sizes in tiny.items() if sizes and min(sizes) <= _TINY_ELEMENTS}
    if sum(lines[place] for place in tiny) > seconds / 2:
        evidence += f", on arrays of {min(next(iter(tiny.values())))} elements."
        for sample in [sample for sample in samples if sample.kernel][:1]:
            if (made := measured.facts(sample.places[-1]).kernel).count:
                evidence += f" {sample.library} makes {about(made.count / made.runs)} allocations in each call."
        yield finding("tiny-arrays", header, seconds, evidence)
        return
    arrays = {
        name: None
        for place in lines
        for name, operand in measured.facts(place).operands.items()
        if operand.kind in ("array", "table")
    }
    nodes = (node for place in lines for node in measured.sources[place.path].nodes(place.line))
    # A loop that only parses text or fills dictionaries is not for a numerical compiler.
    if arrays or any(isinstance(node, ast.BinOp | ast.AugAssign) for node in nodes):
        over = f", over {', '.join(f'`{name}`' for name in list(arrays)[:3])}" if arrays else ""
        yield finding("loop", header, seconds, f"{evidence}{over}; line {next(iter(lines)).line} is the hottest.")
