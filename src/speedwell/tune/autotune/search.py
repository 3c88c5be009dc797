"""Spends the time budget on the operators that cost most."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from time import monotonic
from typing import Any

import tvm
from tvm import relax
from tvm.s_tir import Schedule

from speedwell.tune.autotune.measure import Measure, signature
from speedwell.tune.autotune.proposals import Source, choices, vary
from speedwell.tune.autotune.records import Records, identity, seconds_of
from speedwell.tune.autotune.rules import blocks
from speedwell.tune.results import Progress
from speedwell.tune.worker import one_line

BATCH = 4
# After this many proposals in a row that fail or were tried before, a rule has nothing more to offer.
PATIENCE = 25
FINALISTS, FINAL_ROUNDS, FINAL_SHARE = 4, 3, 0.1


@dataclass
class Task:
    """One fused operator, and the state of its search."""

    name: str
    calls: int
    module: Any
    target: Any
    records: Records
    sources: list[Source]
    misses: dict[str, int] = field(default_factory=dict)  # by source, once it has made its first guess
    problems: dict[str, str] = field(default_factory=dict)  # the last failure, by source
    new_trials: int = 0

    @property
    def open_sources(self) -> list[Source]:
        return [source for source in self.sources if self.misses.get(source.name, 0) < PATIENCE]

    @property
    def cost(self) -> float:
        return sum(self.calls * seconds_of(record) for record in self.records.best(1))

    def replay(self, trace: Any) -> Any:
        sch = Schedule(self.module)
        trace.apply_to_schedule(sch, remove_postproc=False)
        return sch

    def compile(self, module: Any) -> Any:
        return tvm.tirx.build(module, target=self.target)


def work(module: Any) -> int:
    """The iterations of an operator's loops that a schedule could rearrange. A reshape is a view, and has none."""
    if relax.analysis.has_reshape_pattern(module["main"]):
        return 0
    sch = Schedule(module)
    try:
        stages = blocks(sch).values()
    except tvm.s_tir.ScheduleError:  # Hand-written loops have no root block.
        return 0
    sizes = (prod(int(axis.dom.extent) for axis in sch.get(block).iter_vars) for block in stages)
    return sum(size for size in sizes if size > 1)


def next_proposal(task: Task, generator: random.Random) -> tuple[Source, list[int]]:
    for source in task.sources:
        if source.name not in task.misses:
            return source, []
    good = task.records.best(3)
    return generator.choice(task.open_sources), vary(choices(generator.choice(good).trace) if good else [], generator)


def run_trials(task: Task, count: int, measure: Measure, generator: random.Random, deadline: float) -> None:
    batch: dict[str, tuple[Source, Any, Any]] = {}
    while len(batch) < count and task.open_sources and monotonic() < deadline:
        source, picks = next_proposal(task, generator)
        task.misses[source.name] = task.misses.get(source.name, 0) + 1
        try:
            sch = source.propose(picks)
            if sch.trace not in task.records and identity(sch.trace) not in batch:
                batch[identity(sch.trace)] = source, sch.trace, task.compile(sch.mod)
        except Exception as error:  # A rule may fail in any way, for some choices or for all.
            task.problems[source.name] = one_line(error)
    timings = measure([kernel for _, _, kernel in batch.values()], signature(task.module["main"]))
    for (source, trace, _), timing in zip(batch.values(), timings, strict=True):
        if isinstance(timing, Exception):
            task.problems[source.name] = one_line(timing)
        else:
            task.records.add(trace, timing)
            task.misses[source.name] = 0
            task.new_trials += 1


def run_final(task: Task, measure: Measure) -> Any:
    """The record that wins when the best few run side by side: their own times come from moments of unequal load."""
    finalists = task.records.best(FINALISTS)
    kernels = [task.compile(task.replay(record.trace).mod) for record in finalists]
    timings = measure(kernels * FINAL_ROUNDS, signature(task.module["main"]))
    timed = [(timing, number) for number, timing in enumerate(timings) if not isinstance(timing, Exception)]
    if not timed:
        return finalists[0]
    seconds, number = min(timed)
    winner = finalists[number % len(finalists)]
    task.records.add(winner.trace, seconds)
    return winner


def search(
    tasks: Sequence[Task], budget: float, measure: Measure, report: Callable[[Progress], None]
) -> dict[str, Any]:
    """The best record of each task that has one, by name."""
    start, generator = monotonic(), random.Random(0)
    deadline = start + budget * (1 - FINAL_SHARE)

    def announce(task: Task) -> None:
        report(Progress(f"Trial {len(task.records) + 1} of {task.name}", (monotonic() - start) / budget))

    # A fallback is tens of times slower than any first guess, so every operator gets one before any gets more.
    for task in sorted(tasks, key=lambda task: -task.calls * work(task.module)):
        while task.open_sources and not task.records and monotonic() < start + budget:
            announce(task)
            run_trials(task, 1, measure, generator, start + budget)
    for task in tasks:
        if len(task.sources) > 1 and monotonic() < deadline:
            announce(task)
            run_trials(task, len(task.sources) - len(task.misses), measure, generator, deadline)

    while monotonic() < deadline and (unfinished := [task for task in tasks if task.open_sources]):
        # Each trial is less likely than the last to find something better.
        task = max(unfinished, key=lambda task: task.cost / (len(task.records) + BATCH))
        announce(task)
        run_trials(task, BATCH, measure, generator, deadline)

    chosen = {}
    for task in sorted((task for task in tasks if task.records), key=lambda task: -task.cost):
        if len(task.records) > 1 and monotonic() < start + budget:
            announce(task)
            chosen[task.name] = run_final(task, measure)
        else:
            chosen[task.name] = task.records.best(1)[0]
    return chosen
