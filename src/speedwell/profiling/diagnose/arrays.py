"""Work on large arrays: what is wasted on moving memory, and what cannot be bettered."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from speedwell.profiling.bursts import Place
from speedwell.profiling.diagnose.finding import (
    Finding,
    about,
    duration,
    finding,
    function_called,
    grouped,
    hottest,
    size,
    total,
)
from speedwell.profiling.inspector import MATRIX_PRODUCT
from speedwell.profiling.measurement import Measurement
from speedwell.profiling.samples import Sample, seconds_by
from speedwell.profiling.source import dotted

_JOINING = {"append", "concatenate", "concat", "cat", "vstack", "hstack", "dstack", "column_stack", "insert"}
_COPYING = _JOINING | {"roll", "pad", "tile", "repeat", "stack", "copy", "astype", "flatten", "array", "delete", "take"}
_COPYING |= {"ascontiguousarray", "clone", "contiguous"}
_BLAS = re.compile(
    rf"{MATRIX_PRODUCT}|(numpy|torch|)\.(dot|vdot|matmul|mm|bmm|addmm|tensordot|inner)"
    r"|(numpy|scipy|torch)\.linalg\.(?!\w*norm).*"
)
_LINEAR_ALGEBRA = "BLAS or LAPACK"
_TUNED = {
    _LINEAR_ALGEBRA: _BLAS,
    "an FFT": re.compile(
        r"(numpy|scipy|torch)\.fft(pack)?\.(i?[rh]?fft[2n]?|i?d[cs]tn?)|scipy\.signal\.(fft|oa)convolve"
    ),
    "a native sort": re.compile(r"(numpy|torch)\.((arg|lex)?sort|(arg)?partition|unique|median|percentile|quantile)"),
    "a native filter": re.compile(
        r"(numpy|scipy\.(signal|ndimage))\.((convolve|correlate)(\dd)?|lfilter|sosfilt|(?!generic)\w+_filter(1d)?)"
    ),
    "a sparse solver": re.compile(r"scipy\.sparse\.linalg\.(spsolve|splu|spilu|eigsh?|svds)"),
}
# Their time goes on arithmetic, which fusing would not spare.
_COMPUTING = re.compile(
    r"scipy\..*|.*\.(fft|random)\..*|.*\.((arg)?(sort|partition)|unique|median|percentile|quantile|searchsorted|einsum"
    r"|convolve|correlate|interp|histogram\w*|exp|log\w*|(arc)?(sin|cos|tan)h?|(standard_)?normal|random|uniform|integers)"
)
_LEAST_TEMPORARIES = 3
_CACHED_BYTES = 1e6
"""Less than this stays in the cache, so it is worth naming only if it is much of the program."""
_LEAST_TUNED_SECONDS = 50e-6
_LEAST_TUNED_ELEMENTS = 2000


def _grown(place: Place, measured: Measurement) -> str | None:
    """The collection that a line rebuilds or searches whole, if it was seen to get longer."""
    names = []
    for node in measured.sources[place.path].nodes(place.line):
        match node:
            case ast.Assign([target], ast.Call(ast.Attribute(attr=name) | ast.Name(name))) if name in _JOINING:
                names.append(dotted(target))
            case ast.Assign([target], ast.BinOp(op=ast.Add(), right=ast.List())):
                names.append(dotted(target))
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[collection]):
                names.append(dotted(collection))
    operands = measured.facts(place).operands
    return next((n for n in names if n in operands and operands[n].size > 1.2 * operands[n].first_size + 100), None)


def growth(measured: Measurement) -> Iterator[Finding]:
    for place, seconds in seconds_by(measured.working, lambda sample: sample.places[-1]).items():
        if name := _grown(place, measured):
            operand = measured.facts(place).operands[name]
            evidence = f"`{name}` was seen to grow from {operand.first_size:,} to {operand.size:,} elements."
            yield finding("growth", place, seconds, evidence)


def _moves_memory(sample: Sample, measured: Measurement) -> bool:
    place = sample.places[-1]
    facts = measured.facts(place)
    if sample.kernel or _BLAS.fullmatch(sample.library) or _COMPUTING.fullmatch(sample.library):
        return False
    if sample.inside and not sample.inside.startswith(("numpy.", "torch._tensor.")):
        return False
    # tracemalloc does not see PyTorch's memory.
    copies_tensor = function_called(sample) in _COPYING and any(t.size > 10_000 for t in facts.holds("tensor"))
    return bool(facts.arrays.count or copies_tensor) and not _grown(place, measured)


def temporaries(measured: Measurement) -> Iterator[Finding]:
    moving = (sample for sample in measured.working if _moves_memory(sample, measured))
    for function, samples in grouped(moving, lambda sample: sample.places[-1][:2]).items():
        tallies, unit = [measured.inspection.calls.get(function)], f"Each call of {function[1]}"
        if not (tallies[0] and tallies[0].count):
            tallies = [measured.facts(place).arrays for place in {sample.places[-1] for sample in samples}]
            unit = "Each pass over these lines"
        count = sum(tally.count / max(tally.runs, 1) for tally in tallies if tally)
        allocated = sum(tally.bytes / max(tally.runs, 1) for tally in tallies if tally)
        made = f"{unit} makes {about(count)} large array{'s' * (count >= 1.5)}, {size(allocated)} in all."
        copies = [sample for sample in samples if function_called(sample) in _COPYING]
        if total(copies) > total(samples) / 4:
            names = ", ".join(list(seconds_by(copies, lambda sample: sample.library))[:2])
            evidence = f"{duration(total(copies))} in {names}. {made if count else ''}"
            yield finding("copies", hottest(copies), total(samples), evidence.strip())
        elif round(count) >= _LEAST_TEMPORARIES and (
            allocated >= _CACHED_BYTES or total(samples) > measured.seconds / 3
        ):
            yield finding("temporaries", hottest(samples), total(samples), made)


def kernel_temporaries(measured: Measurement) -> Iterator[Finding]:
    for kernel, samples in grouped(measured.working, lambda sample: sample.kernel).items():
        facts = measured.facts(hottest(samples))
        count = facts.kernel.count / max(facts.kernel.runs, 1)
        # A few buffers in a long call are no waste, unless they are so large that filling them is its work.
        explained = 100e-9 * count + 0.1e-9 * facts.kernel.bytes
        if count >= _LEAST_TEMPORARIES and explained > (facts.seconds_per_hit or 1) / 30:
            held = f", and holds up to {size(facts.kernel.bytes)} at once" if facts.kernel.bytes else ""
            evidence = f"Each call of {kernel.function} makes {about(count)} allocations inside Numba{held}."
            definition = measured.sources[kernel.path].definition_line(kernel.line) or kernel.line
            yield finding("temporaries", kernel._replace(line=definition), total(samples), evidence)


@dataclass(frozen=True)
class TunedCall:
    """A line's calls of one kind of native routine, each long enough for Python's part in it not to count."""

    place: Place
    where: str
    names: tuple[str, ...]
    seconds: float
    elements: int


def tuned_calls(measured: Measurement) -> Iterator[TunedCall]:
    lines = seconds_by(measured.working, lambda sample: sample.places[-1])
    for where, pattern in _TUNED.items():
        calls = (sample for sample in measured.working if pattern.fullmatch(sample.library))
        for place, samples in grouped(calls, lambda sample: sample.places[-1]).items():
            facts = measured.facts(place)
            elements = max((operand.size for operand in facts.holds("array", "tensor")), default=0)
            each = (facts.seconds_per_hit or 1) * total(samples) / lines[place]
            # A comprehension makes many calls in one hit of its line.
            is_large = elements >= _LEAST_TUNED_ELEMENTS or not (elements or _repeats_within(place, measured))
            if is_large and each >= _LEAST_TUNED_SECONDS:
                names = tuple(seconds_by(samples, lambda sample: sample.library))
                yield TunedCall(place, where, names, total(samples), elements)


def _repeats_within(place: Place, measured: Measurement) -> bool:
    return isinstance(measured.sources[place.path].loop_at(place.line), ast.expr)


def tuned(measured: Measurement) -> Iterator[Finding]:
    for call in tuned_calls(measured):
        sizes = f", on up to {call.elements:,} elements" if call.elements else ""
        evidence = f"{duration(call.seconds)} in {call.names[0]}{sizes}."
        yield finding("blas" if call.where == _LINEAR_ALGEBRA else "native", call.place, call.seconds, evidence)
