"""Compares what whole runs printed and wrote, leaving out whatever the original does not repeat."""

import codecs
import contextlib
import filecmp
import re
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedwell.observe.child import Tool
from speedwell.observe.copies import copy_to_keep
from speedwell.observe.journal import Journal
from speedwell.verify.facts import Facts, Tolerance, difference, facts_of

_TOKEN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\S")
_TIME_OF_DAY = re.compile(r"(\d{4}-\d\d-\d\d[ T_])?\b\d\d?:\d\d:\d\d([.,]\d+)?")
# Warnings carry line numbers, which a patch moves, and compiled code gives none. Progress bars redraw at will.
_NOISE = re.compile(r"^.*Warning: .*\n(?:  .*\n)?|^speedwell: .*\n|^.*\r(?!\n).*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Output:
    status: int
    stdout: str
    stderr: str
    files: Mapping[str, Path | None]
    """A copy of each file that the run wrote, or None for one that it removed."""


class FastClocks(Tool):
    """Makes the program's stopwatches run fast, so that no timing it prints can equal another run's by chance."""

    def start(self, journal: Journal) -> None:
        def hurried(clock: Callable[[], float]) -> Callable[[], float]:
            origin = clock()
            return lambda: origin + (clock() - origin) * 11

        for name in ("time", "perf_counter", "process_time"):
            for variant in (name, f"{name}_ns"):
                setattr(time, variant, hurried(getattr(time, variant)))


def output_difference(originals: Sequence[Output], other: Output, tolerance: Tolerance | None = None) -> str | None:
    """The first way in which `other` departs from something that all the original runs agree on."""
    if other.status != originals[0].status:
        last = (other.stderr.strip().splitlines() or [""])[-1]
        return f"exit status {originals[0].status} became {other.status} {last}".strip()
    if problem := text_difference([run.stdout for run in originals], other.stdout, tolerance):
        return f"output {problem}"
    errors = [_NOISE.sub("", run.stderr) for run in (*originals, other)]
    if problem := text_difference(errors[:-1], errors[-1], tolerance):
        return f"error output {problem}"
    names = [set(run.files) for run in originals]
    if all(written == names[0] for written in names) and names[0] != set(other.files):
        return f"only one of the runs wrote {min(names[0] ^ set(other.files))}"
    for name in sorted(set.intersection(*names)):
        if problem := _file_difference(name, [run.files[name] for run in originals], other.files.get(name), tolerance):
            return f"{name}: {problem}"
    return None


def text_difference(originals: Sequence[str], other: str, tolerance: Tolerance | None) -> str | None:
    if other in originals:
        return None
    *wanted, gotten = (_TIME_OF_DAY.sub("TIME", text).splitlines() for text in (*originals, other))
    same_length = len(set(map(len, wanted))) == 1
    for number, (got, *wants) in enumerate(zip(gotten, *wanted, strict=False), 1):
        if not same_length and len(set(wants)) > 1:
            return None  # from here on the originals' lines do not pair up
        if got not in wants and not _same_line(wants, got, tolerance):
            return f"line {number}: {wants[0].strip()[:100]!r} became {got.strip()[:100]!r}"
    return f"of {len(wanted[0])} lines became {len(gotten)}" if same_length and len(gotten) != len(wanted[0]) else None


def _same_line(wants: Sequence[str], got: str, tolerance: Tolerance | None) -> bool:
    *wanted, gotten = map(_TOKEN.findall, (*wants, got))
    if len(set(map(len, wanted))) > 1:
        return True
    return len(gotten) == len(wanted[0]) and all(
        len(set(tokens)) > 1 or _same_token(tokens[0], token, tolerance)
        for token, *tokens in zip(gotten, *wanted, strict=True)
    )


def _same_token(want: str, got: str, tolerance: Tolerance | None) -> bool:
    if want == got or tolerance is None or any(token.lstrip("+-").isdigit() for token in (want, got)):
        return want == got
    try:
        first, second = float(want), float(got)
    except ValueError:
        return False
    relative = tolerance.relative(np.dtype(float))
    # The absolute part is for a printed error or residual, which is itself only rounding.
    return abs(first - second) <= relative * abs(first) + (1e-13 if tolerance.precision >= 8 else 1e-7)


def _file_difference(
    name: str, originals: Sequence[Path | None], other: Path | None, tolerance: Tolerance | None
) -> str | None:
    wanted = [path for path in originals if path]
    filecmp.clear_cache()
    if other and any(filecmp.cmp(path, other, shallow=False) for path in wanted):
        return None
    if len(wanted) < len(originals):
        return None if other is None or wanted else "it was not removed"
    if other is None:
        return "it was not written"
    if all(map(_starts_as_text, (*wanted, other))):
        with contextlib.suppress(UnicodeDecodeError):
            *texts, text = (path.read_bytes().decode() for path in (*wanted, other))
            return text_difference(texts, text, tolerance)
    *tables, table = (_contents(name, path) for path in (*wanted, other))
    steady = [label for label in tables[0] if not any(_differ(tables[0], again, label) for again in tables[1:])]
    return difference(
        {label: tables[0][label] for label in steady},
        {label: table.get(label, "absent") for label in steady},
        tolerance,
    )


def _starts_as_text(path: Path) -> bool:
    """Spares reading a large file of numbers whole."""
    with path.open("rb") as file, contextlib.suppress(UnicodeDecodeError):
        codecs.getincrementaldecoder("utf-8")().decode(file.read(2**16))
        return True
    return False


def _differ(first: Facts, second: Facts, label: str) -> bool:
    return difference({label: first[label]}, {label: second.get(label, "absent")}) is not None


def _contents(name: str, path: Path) -> Facts:
    """The numbers in a file of a known format, or else its bytes. No pickle is ever run."""
    try:
        if name.endswith(".npy"):
            return facts_of(np.load(path), "np.load(...)")
        if name.endswith(".npz"):
            with np.load(path) as arrays:
                return facts_of(dict(arrays), "np.load(...)")
        if name.endswith((".pt", ".pth", ".ckpt")) and zipfile.is_zipfile(path):
            import torch

            return facts_of(torch.load(path, map_location="cpu", weights_only=True), "torch.load(...)")
    except Exception:  # whatever the library objects to, the bytes can still be compared
        pass
    return {"the bytes": copy_to_keep(np.fromfile(path, np.uint8))}
