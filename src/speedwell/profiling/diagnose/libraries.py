"""Libraries that are used in a slow way: loaders, set-up calls, autograd and TVM."""

import re
from collections import Counter
from collections.abc import Iterator

from speedwell.profiling.bursts import Place
from speedwell.profiling.diagnose.finding import Finding, duration, finding, grouped, hottest, total
from speedwell.profiling.diagnose.loops import is_backward, loop_around
from speedwell.profiling.measurement import Measurement
from speedwell.profiling.samples import Sample

_SET_UP = re.compile(
    r"(?!json\.loads).*\.(InferenceSession|VirtualMachine|Pool|ProcessPoolExecutor|c?KDTree|load|load_model|loadtxt|loadmat"
    r"|genfromtxt|read_(csv|parquet|excel|json|table)|from_pretrained|compile|compile_model|build|script)(\.__init__)?"
)
_TVM_BUILD = re.compile(r"\b(tvm|relax|relay)\.(compile|build)\(")
_TVM_TUNING = re.compile(r"meta_?schedule|auto_?scheduler|autotvm|dlight|tuning|\bSchedule\(", re.IGNORECASE)
_LEAST_RESTARTS = 3


def _loader_line(sample: Sample, measured: Measurement) -> Place | None:
    if sample.inside.startswith("torch.utils.data"):
        return sample.places[-1]
    for caller, callee in zip(sample.places, sample.places[1:], strict=False):
        if callee.function.endswith("__getitem__") and measured.facts(caller).holds("loader"):
            return caller
    return None


def loaders(measured: Measurement) -> Iterator[Finding]:
    for place, samples in grouped(measured.working, lambda sample: _loader_line(sample, measured)).items():
        seconds = total(samples)
        rows = max((loader.size for loader in measured.facts(place).holds("loader")), default=0)
        batches = f"batches of {rows:,} rows" if rows else "batches"
        started = sum(count for places, count in measured.inspection.forks.items() if places[-1:] == (place,))
        starting = total(sample for sample in samples if "DataLoader.__iter__" in sample.inside)
        waiting = total(sample for sample in samples if sample.activity == "waiting")
        if started >= _LEAST_RESTARTS and starting > seconds / 20:
            evidence = (
                f"{started:,} worker processes were started, in {duration(starting)}. "
                f"{duration(seconds - starting)} more went on waiting for their {batches} and stopping them."
            )
            yield finding("workers", place, seconds, evidence)
        elif waiting > seconds / 2:
            yield finding("collation", place, seconds, f"{duration(waiting)} waiting for workers to make {batches}.")
        else:
            yield finding("collation", place, seconds, f"{duration(seconds)} fetching and collating {batches}.")


def unguarded_workers(measured: Measurement) -> Iterator[Finding]:
    started: Counter[Place] = Counter()
    for places, count in measured.inspection.forks.items():
        in_script = places and places[0].function == "<module>"
        if in_script and not any(measured.sources[place.path].is_guarded(place.line) for place in places):
            started[places[0]] += count
    for place, count in list(started.items())[:1]:
        evidence = f"This line led to {count:,} worker process{'es' * (count > 1)}, and it runs on import."
        yield finding("unguarded-workers", place, 0.0, evidence)


def repeated_set_up(measured: Measurement) -> Iterator[Finding]:
    calls = (sample for sample in measured.working if _SET_UP.fullmatch(sample.library))
    for place, samples in grouped(calls, lambda sample: sample.places[-1]).items():
        facts, loop = measured.facts(place), loop_around(samples[0], measured)
        same = facts.operands and all(operand.identity is not None for operand in facts.operands.values())
        if loop and same and min(facts.hits, facts.looks) >= 2:
            evidence = (
                f"{duration(total(samples))} in {samples[0].library}, under the loop at line {loop.line}. "
                "Its arguments were the same each time that they were looked at."
            )
            yield finding("set-up", place, total(samples), evidence)


def autograd_in_evaluation(measured: Measurement) -> Iterator[Finding]:
    backward = [sample for sample in measured.working if is_backward(sample)]

    def needless_forward(sample: Sample) -> Place | None:
        for depth, place in enumerate(sample.places):
            if networks := [network for network in measured.facts(place).holds("network") if network.records_graph]:
                # Gradients may be wanted of a network in eval mode too, so look for a backward pass in its loop.
                loop = loop_around(Sample(sample.places[: depth + 1], 0), measured)
                if not backward or (networks[0].evaluating and loop not in training_loops):
                    return place
                return None
        return None

    training_loops = {
        loop_around(Sample(sample.places[: depth + 1], 0), measured)
        for sample in backward
        for depth in range(len(sample.places))
    }
    forward = (sample for sample in measured.working if "torch" in sample.library or len(sample.places) > 1)
    for place, samples in grouped(forward, needless_forward).items():
        if any(sample.inside.startswith("torch.nn.modules.module.Module._wrapped_call") for sample in samples):
            evidence = f"{duration(total(samples))} in forward passes with gradients on, and no backward() after them."
            yield finding("autograd", place, total(samples), evidence)


def untuned_tvm(measured: Measurement) -> Iterator[Finding]:
    text = re.sub("#.*", "", "\n".join(source.text for source in measured.sources.values()))
    if not _TVM_BUILD.search(text) or _TVM_TUNING.search(text):
        return
    running = [
        sample
        for sample in measured.working
        if measured.facts(sample.places[-1]).holds("tvm")
        and not _SET_UP.fullmatch(sample.library)
        and (not sample.inside or sample.inside.startswith(("tvm.runtime", "tvm_ffi")))
    ]
    if running:
        evidence = f"{duration(total(running))} in a module that the program builds with no tuning step or database."
        yield finding("untuned-tvm", hottest(running), total(running), evidence)
