"""A profile as it is shown, and as it is kept: in speedwell's own JSON, or in speedscope's."""

import json
import os
import platform
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from speedwell.errors import UserError
from speedwell.profiling.bursts import Place
from speedwell.profiling.diagnose import diagnose
from speedwell.profiling.diagnose.finding import Finding
from speedwell.profiling.measurement import Measurement
from speedwell.profiling.samples import Sample

KIND, FORMAT = "speedwell profile", 1


@dataclass(frozen=True)
class Count:
    place: Place
    count: int


@dataclass(frozen=True)
class Report:
    program: str
    mode: str
    python: str
    status: int
    seconds: float
    """By the clock, start-up included."""
    findings: tuple[Finding, ...]
    samples: tuple[Sample, ...]
    counts: tuple[Count, ...]
    """Hits of lines in the mode `lines`, and calls of functions in the mode `calls`."""
    sources: dict[str, str]


def report_of(
    measured: Measurement, program: str, status: int, seconds: float, mode: str, counts: Mapping[Place, int]
) -> Report:
    """Paths become relative, so that profiles of two checkouts line up."""

    def short(place: Place) -> Place:
        return place._replace(path=os.path.relpath(place.path))

    samples = tuple(
        replace(sample, places=tuple(map(short, sample.places)), kernel=sample.kernel and short(sample.kernel))
        for sample in measured.samples
    )
    return Report(
        program=program,
        mode=mode,
        python=platform.python_version(),
        status=status,
        seconds=seconds,
        findings=diagnose(measured),
        samples=samples,
        counts=tuple(Count(short(place), count) for place, count in counts.items()),
        sources={os.path.relpath(path): source.text for path, source in sorted(measured.sources.items())},
    )


def as_json(report: Report) -> str:
    return json.dumps({"kind": KIND, "format": FORMAT, **asdict(report)}) + "\n"


def load(path: Path) -> Report:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or data.get("kind") != KIND:
        raise UserError(f"{path} is not a profile. `speedwell profile --json FILE` writes one.")
    if data.get("format") != FORMAT:
        raise UserError(f"{path} has format {data.get('format')}, and this version of speedwell reads format {FORMAT}")
    try:
        report: Report = _built(Report, data)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error.args[0]} is missing or out of place") from None
    return report


def _built(kind: Any, data: Any) -> Any:
    """A value of the annotated type, from what JSON made of it."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if data is None and NoneType in arguments else _built(arguments[0], data)
    if origin is Literal and data in arguments:
        return data
    if origin is tuple and isinstance(data, list):
        return tuple(_built(arguments[0], item) for item in data)
    if origin is dict and isinstance(data, dict):
        return {key: _built(arguments[1], item) for key, item in data.items()}
    if kind is Place and isinstance(data, list) and len(data) == len(Place._fields):
        return Place(*map(_built, get_type_hints(Place).values(), data))
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(data, dict):
        return kind(*(_built(field.type, data[field.name]) for field in fields(kind)))
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    raise TypeError(repr(data)[:40])


def as_speedscope(report: Report) -> str:
    """One sampled profile for the main thread, and one for all the others."""
    numbers: dict[tuple[str, str, int], int] = {}
    threads = defaultdict(list)
    for sample in report.samples:
        frames = [(f"{place.function}:{place.line}", place.path, place.line) for place in sample.places]
        frames += [(sample.library, "", 0)] if sample.library else []
        threads[sample.thread].append(([numbers.setdefault(frame, len(numbers)) for frame in frames], sample.seconds))
    profiles = [
        {
            "type": "sampled",
            "name": "main thread" if thread == "main" else "other threads",
            "unit": "seconds",
            "startValue": 0,
            "endValue": sum(seconds for _, seconds in stacks),
            "samples": [stack for stack, _ in stacks],
            "weights": [seconds for _, seconds in stacks],
        }
        for thread, stacks in sorted(threads.items())
    ]
    shared = [{"name": name, **({"file": path, "line": line} if path else {})} for name, path, line in numbers]
    schema = "https://www.speedscope.app/file-format-schema.json"
    return json.dumps({"$schema": schema, "name": report.program, "shared": {"frames": shared}, "profiles": profiles})
