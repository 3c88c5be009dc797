"""Tuning records: one MetaSchedule database per operator, appended to as trials finish.

MetaSchedule's look-ups ignore the target, so the folder's name carries all that a timing depends on.
"""

import re
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm.s_tir import meta_schedule as ms

from speedwell.errors import UserError
from speedwell.tune import machine
from speedwell.tune.autotune.target import Processor

FORMAT = 1


def machine_folder(root: Path, processor: Processor) -> Path:
    device = machine.cpu() if processor.is_cpu else tvm.cuda().device_name
    name = re.sub(r"[^\w.]+", "-", f"{device} {processor.threads} threads tvm {tvm.__version__}")
    folder = root / f"format-{FORMAT}" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot keep tuning records in {root}: {error.strerror}. Choose another --records.") from None
    return folder


def drop_torn_line(path: Path) -> None:
    """A kill in the middle of a write leaves a last line without its end."""
    if path.exists() and not (content := path.read_bytes()).endswith(b"\n"):
        path.write_bytes(content[: content.rfind(b"\n") + 1])


class Records:
    """The schedules tried for one operator, and their times."""

    def __init__(self, folder: Path, module: Any, target: Any) -> None:
        stem = f"{tvm_ffi.structural_hash(module) % 2**64:016x}"
        paths = [folder / f"{stem}.{kind}.json" for kind in ("workload", "trials")]
        for path in paths:
            drop_torn_line(path)
        try:
            self._database = ms.database.JSONDatabase(*map(str, paths))
        except Exception as error:  # TVM raises whichever type its parser met.
            raise UserError(f"The tuning records {folder / stem}.* are damaged. Delete them and run again.") from error
        self._workload, self._target = self._database.commit_workload(module), target
        self._fastest: dict[str, Any] = {}
        for record in self._database.get_all_tuning_records():
            self._remember(record)

    def __len__(self) -> int:
        return len(self._fastest)

    def __contains__(self, trace: Any) -> bool:
        return identity(trace) in self._fastest

    def add(self, trace: Any, seconds: float) -> None:
        record = ms.database.TuningRecord(trace, self._workload, [seconds], self._target)
        self._database.commit_tuning_record(record)
        self._remember(record)

    def best(self, count: int) -> list[Any]:
        return sorted(self._fastest.values(), key=seconds_of)[:count]

    def _remember(self, record: Any) -> None:
        key = identity(record.trace)
        self._fastest[key] = min(record, self._fastest.get(key, record), key=seconds_of)


def identity(trace: Any) -> str:
    return "\n".join(trace.as_python())


def seconds_of(record: Any) -> float:
    return float(record.run_secs[0])
