"""What a run of `tune` is asked to do, and what it finds. Plain data, which crosses between processes."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from speedwell.tune.runtimes import Entrant, Tensor


@dataclass(frozen=True)
class Tracker:
    """One of TVM's RPC trackers, and the key that its servers registered under."""

    host: str
    port: int
    key: str


@dataclass(frozen=True)
class Request:
    model: Path
    out: Path
    records: Path
    budget: float
    threads: int
    runtimes: tuple[str, ...]
    device: str = "cpu"
    shapes: dict[str, list[int]] = field(default_factory=dict)
    inputs: tuple[Path, ...] = ()
    tolerance: float | None = None
    rules: Path | None = None
    tracker: Tracker | None = None


@dataclass(frozen=True)
class Progress:
    doing: str
    fraction: float | None = None


class Status(StrEnum):
    TUNED = "tuned"
    NOTHING_TO_TUNE = "nothing to tune"
    FALLBACK = "left on a fallback"


@dataclass(frozen=True)
class Operator:
    """One fused operator in TVM's build."""

    name: str
    calls: int
    seconds: float | None  # for all its calls
    trials: int
    new_trials: int  # in this run
    status: Status
    rule: str | None  # that made the schedule in use
    code: str  # its loops before scheduling, for whoever writes a rule


@dataclass(frozen=True)
class Tuning:
    operators: list[Operator]
    notes: list[str]


@dataclass(frozen=True)
class Standing:
    """How one entrant did. It has times only if it ran and kept parity; otherwise it has a reason."""

    entrant: Entrant
    reason: str | None = None
    error: float | None = None
    load_seconds: float | None = None
    median_seconds: float | None = None
    p95_seconds: float | None = None
    runs: int = 0
    speedup: float | None = None  # over default ONNX Runtime


@dataclass(frozen=True)
class Outcome:
    cpu: str
    inputs: list[Tensor]
    samples: int
    standings: list[Standing]
    baseline: Entrant
    winner: Entrant
    busy_cores: float  # that other programs used during the race
    tuning: Tuning | None
