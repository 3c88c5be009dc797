"""Times rivals in turn, so that a machine which speeds up or slows down treats them all alike."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Timer = Callable[[], float]
"""Does the work once and gives its seconds, so that it can leave its own set-up out."""

# Student's t for a two-sided 95% interval, by degrees of freedom.
_T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)
_SCHEDULER = Path("/proc/thread-self/schedstat")


class Stopwatch:
    """Starts when it is made. On Linux it stands still while other programs keep this thread from a core."""

    def __init__(self) -> None:
        self._queued = _seconds_queued()
        self._start = _now()

    def read(self) -> float:
        seconds = _now() - self._start
        return rest if (rest := seconds - (_seconds_queued() - self._queued)) > 0 else seconds


def _seconds_queued() -> float:
    try:
        return int(_SCHEDULER.read_bytes().split()[1]) / 1e9
    except OSError:
        return 0.0


def _now() -> float:
    """The clock, once the GPU has done what it was given: a CUDA call returns long before that."""
    cuda = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized():
        cuda.synchronize()
    return time.perf_counter()


@dataclass(frozen=True)
class Ratio:
    """How many times faster something is, with a 95% confidence interval."""

    estimate: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 1 or self.high < 1


def race(
    timers: Sequence[Timer],
    seconds: float,
    rounds: range = range(3, 50),
    settled: Callable[[list[list[float]]], bool] = lambda times: False,
) -> list[list[float]]:
    """Each timer's times, for at least `rounds.start` rounds, until the time is up or the result is `settled`."""
    times: list[list[float]] = [[] for _ in timers]
    deadline = time.perf_counter() + seconds
    for done in range(rounds.stop):
        if done >= rounds.start and (time.perf_counter() > deadline or settled(times)):
            break
        for turn in range(len(timers)):
            index = (done + turn) % len(timers)  # nobody always goes first
            times[index].append(timers[index]())
    return times


def speedup(before: Sequence[float], after: Sequence[float]) -> Ratio:
    """From paired times: the geometric mean of their ratios."""
    logs = [math.log(max(old, 1e-9) / max(new, 1e-9)) for old, new in zip(before, after, strict=True)]
    mean = statistics.fmean(logs)
    if len(logs) < 2:
        return Ratio(math.exp(mean), 0.0, math.inf)
    freedom = len(logs) - 1
    quantile = _T_95[freedom - 1] if freedom <= len(_T_95) else 1.96 + 2.6 / freedom
    margin = quantile * statistics.stdev(logs) / math.sqrt(len(logs))
    return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
