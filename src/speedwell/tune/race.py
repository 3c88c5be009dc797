"""Checks each entrant against the reference, then times those that agree in interleaved rounds."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from speedwell.tune import parity
from speedwell.tune.results import Progress, Standing
from speedwell.tune.runtimes import Entrant, Feed, Tensor, open_entrant
from speedwell.tune.worker import Worker, WorkerFailed

ROUNDS = 15
TURN_SECONDS, TURN_RUNS = 0.15, 50
# An entrant this many times slower than the leader cannot win, and leaves; at first it takes a wider gap.
HOPELESS, HOPELESS_AT_ONCE, FEW_ROUNDS = 5, 50, 3
# A smaller gain is within the noise, and not worth leaving the default for.
MARGIN = 1.03

Outputs = list[NDArray[Any]]


class Runner:
    """Holds one entrant, inside its worker."""

    def __init__(self, send: Callable[[Any], None]) -> None:
        self.samples: Sequence[Feed] = ()

    def load(self, files: Path, entrant: Entrant, inputs: list[Tensor]) -> float:
        start = time.perf_counter()
        self.run = open_entrant(files, entrant, inputs)
        return time.perf_counter() - start

    def outputs(self, samples: Sequence[Feed]) -> list[Outputs]:
        self.samples = samples
        return [self.run(sample) for sample in samples]

    def take_turn(self) -> list[float]:
        """Times of single calls. The first only warms the caches, unless it fills many turns by itself."""
        times = [self.timed(0)]
        while times[0] < 5 * TURN_SECONDS and len(times) <= TURN_RUNS and sum(times[1:]) < TURN_SECONDS:
            times.append(self.timed(len(times)))
        wait_until_idle()
        return times[1:] or times

    def timed(self, number: int) -> float:
        start = time.perf_counter()
        self.run(self.samples[number % len(self.samples)])
        return time.perf_counter() - start


def wait_until_idle() -> None:
    """Thread pools spin for a while after their last job, which would take cores from the next entrant."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def reference_outputs(files: Path, inputs: list[Tensor], samples: Sequence[Feed], threads: int) -> list[Outputs]:
    with Worker(Runner) as worker:
        worker.call("load", files, Entrant("onnxruntime", "unoptimised", threads, "cpu"), inputs)
        return list(worker.call("outputs", samples))


def check(standing: Standing, actual: list[Outputs], expected: list[Outputs], tolerance: float | None) -> Standing:
    verdicts = [parity.compare(got, wanted, tolerance) for got, wanted in zip(actual, expected, strict=True)]
    agrees = all(within for _, within in verdicts)
    reason = None if agrees else "its results differ from unoptimised ONNX Runtime's"
    return replace(standing, error=max(error for error, _ in verdicts), reason=reason)


def cpu_seconds_of_others() -> float:
    """A clock that advances as processes other than ours use the machine."""
    machine, this = psutil.cpu_times(), psutil.Process()
    ours = 0.0
    for process in (this, *this.children()):
        with suppress(psutil.Error):
            ours += process.cpu_times().user + process.cpu_times().system
    return float(machine.user + machine.system + getattr(machine, "nice", 0) - ours)


def race(
    files: Path,
    entrants: Sequence[Entrant],
    inputs: list[Tensor],
    samples: Sequence[Feed],
    expected: list[Outputs],
    tolerance: float | None,
    report: Callable[[Progress], None],
) -> tuple[list[Standing], float]:
    """The standings, and how many cores other programs kept busy meanwhile."""
    standings: dict[Entrant, Standing] = {}
    workers: dict[Entrant, Worker] = {}
    with ExitStack() as stack:
        for entrant in entrants:
            report(Progress(f"Checking {entrant.label}"))
            worker = stack.enter_context(Worker(Runner))
            try:
                loaded = Standing(entrant, load_seconds=worker.call("load", files, entrant, inputs))
                standings[entrant] = check(loaded, worker.call("outputs", samples), expected, tolerance)
            except WorkerFailed as failure:
                standings[entrant] = Standing(entrant, str(failure))
            if standings[entrant].reason is None:
                workers[entrant] = worker

        times: dict[Entrant, list[float]] = {entrant: [] for entrant in workers}
        generator = np.random.default_rng(0)
        start, others = time.monotonic(), cpu_seconds_of_others()
        for number in range(ROUNDS):
            report(Progress("Racing", number / ROUNDS))
            running = contenders(times, HOPELESS_AT_ONCE if number < FEW_ROUNDS else HOPELESS)
            for position in generator.permutation(len(running)):
                entrant = running[position]
                try:
                    times[entrant] += workers[entrant].call("take_turn")
                except WorkerFailed as failure:
                    standings[entrant] = replace(standings[entrant], reason=str(failure))
                    del times[entrant]
        busy_cores = max(0, cpu_seconds_of_others() - others) / (time.monotonic() - start)

    for entrant, seconds in times.items():
        median, p95 = map(float, np.percentile(seconds, [50, 95]))
        standings[entrant] = replace(standings[entrant], median_seconds=median, p95_seconds=p95, runs=len(seconds))
    return list(standings.values()), busy_cores


def contenders(times: dict[Entrant, list[float]], gap: float) -> list[Entrant]:
    fastest = {entrant: min(seconds, default=0) for entrant, seconds in times.items()}
    return [entrant for entrant, seconds in fastest.items() if seconds <= gap * min(fastest.values())]


def rank(standings: Sequence[Standing], baseline: Entrant) -> tuple[list[Standing], Entrant | None]:
    """The standings, fastest first and with their ratios to the baseline, and the winner if any finished."""
    medians = {standing.entrant: standing.median_seconds for standing in standings if standing.median_seconds}
    speedups = {entrant: medians[baseline] / median for entrant, median in medians.items() if baseline in medians}
    ranked = [replace(standing, speedup=speedups.get(standing.entrant)) for standing in standings]
    ranked.sort(key=lambda standing: standing.median_seconds or np.inf)
    if not medians:
        return ranked, None
    fastest = ranked[0].entrant
    return ranked, fastest if speedups.get(fastest, MARGIN) >= MARGIN else baseline
