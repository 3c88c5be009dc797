"""Builds the two TVM entrants: the model as TVM compiles it unaided, and the tuned one."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
import tvm
from tvm import relax
from tvm.s_tir import meta_schedule as ms
from tvm.support import cc

from speedwell.tune import model
from speedwell.tune.autotune import graph, measure, proposals
from speedwell.tune.autotune.records import Records, machine_folder, seconds_of
from speedwell.tune.autotune.search import Task, search, work
from speedwell.tune.autotune.target import this_processor
from speedwell.tune.results import Operator, Progress, Request, Status, Tuning
from speedwell.tune.runtimes import Entrant, Tensor, configure_tvm_threads, onnxruntime_session


def simplified(path: Path, inputs: list[Tensor]) -> Any:
    """The model with static shapes, and with constants and BatchNorm folded by ONNX Runtime's portable rewrites."""
    proto = onnx.load(path)
    model.pin_inputs(proto, inputs)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        pinned, folded = Path(folder, "pinned.onnx"), Path(folder, "folded.onnx")
        model.save_model(proto, pinned)
        onnxruntime_session(pinned, Entrant("onnxruntime", "basic", 1, "cpu"), save_to=folded)
        return onnx.load(folded)


class Compiler:
    """Lives in a worker. `read` comes first."""

    def __init__(self, report: Callable[[Progress], None]) -> None:
        self.report = report

    def read(self, request: Request, path: Path, inputs: list[Tensor]) -> None:
        configure_tvm_threads(request.threads)
        self.request = request
        self.user_rules = proposals.read_rules(request.rules) if request.rules else {}
        if cc.get_cc() is None:
            raise RuntimeError("no C compiler was found to link with: install gcc or clang")
        self.processor = this_processor(request.threads, request.device)
        self.records = machine_folder(request.records, self.processor)
        if request.tracker:
            self.measure = measure.remotely(request.tracker, request.device, self.processor)
        else:
            self.measure = measure.locally(request.device)
        self.module = graph.import_model(simplified(path, inputs))

    def build_untuned(self, library: Path) -> None:
        self.report(Progress("Compiling the model untuned"))
        self.export(graph.fuse(self.module, self.processor), library)

    def build_tuned(self, library: Path) -> Tuning:
        self.report(Progress("Finding the operators to tune"))
        module = graph.fuse(graph.channels_last(self.module, self.processor), self.processor)
        tasks = [self.task(found) for found in ms.relax_integration.extract_tasks(module, self.processor.target)]
        chosen = search(tasks, self.request.budget, self.measure, self.report)

        self.report(Progress("Compiling the tuned model"))
        database = ms.database.MemoryDatabase()
        for record in chosen.values():
            database.commit_workload(record.workload.mod)
            database.commit_tuning_record(record)
        with self.processor.target, database, tvm.transform.PassContext(opt_level=3):
            module = relax.transform.MetaScheduleApplyDatabase()(module)
        self.export(module, library)
        # Read from the module that was built: TVM says nothing when it finds no record for an operator.
        scheduled = {task.name for task in tasks if module[task.name].attrs.get("tirx.is_scheduled")}
        operators = [self.describe(task, chosen[task.name] if task.name in scheduled else None) for task in tasks]
        return Tuning(operators, list(self.notes(tasks, operators)))

    def task(self, found: Any) -> Task:
        name, module, target = str(found.task_name), found.dispatched[0], self.processor.target
        sources = proposals.sources(name, module, self.processor, self.user_rules) if work(module) else []
        return Task(name, int(found.weight), module, target, Records(self.records, module, target), sources)

    def export(self, module: Any, library: Path) -> None:
        tvm.compile(module, self.processor.target).export_library(str(library))

    def describe(self, task: Task, record: Any | None) -> Operator:
        status, seconds, rule = Status.NOTHING_TO_TUNE, None, None
        if record is not None:
            status, seconds, rule = Status.TUNED, seconds_of(record), proposals.author(task.replay(record.trace))
        elif task.sources:
            status, seconds = Status.FALLBACK, self.time_fallback(task)
        total, code = seconds and seconds * task.calls, task.module["main"].script()
        return Operator(task.name, task.calls, total, len(task.records), task.new_trials, status, rule, code)

    def time_fallback(self, task: Task) -> float | None:
        if not self.processor.is_cpu:  # A GPU's fallback schedule is added only when the whole model is built.
            return None
        self.report(Progress(f"Timing the fallback of {task.name}"))
        (timing,) = self.measure([task.compile(task.module)], measure.signature(task.module["main"]))
        return None if isinstance(timing, Exception) else timing

    def notes(self, tasks: list[Task], operators: list[Operator]) -> Iterator[str]:
        for key in self.user_rules:
            if not any(key in task.name and task.sources for task in tasks):
                yield f"Your rule {key!r} matches no operator that can be tuned."
        for task, operator in zip(tasks, operators, strict=True):
            for source, problem in task.problems.items():
                if operator.status is Status.FALLBACK or source.startswith(proposals.USER):
                    yield f"A trial of {task.name} failed ({source}): {problem}"
        if any(op.status is Status.FALLBACK and task.open_sources for task, op in zip(tasks, operators, strict=True)):
            yield "The budget ran out before every operator had a schedule. Run again to go on, or raise --budget."
