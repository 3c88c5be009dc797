"""One run of `speedwell tune`, from the user's model to the published folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from speedwell.errors import UserError
from speedwell.tune import folder, machine, model
from speedwell.tune.race import Outputs, race, rank, reference_outputs
from speedwell.tune.results import Outcome, Progress, Request, Standing, Tuning
from speedwell.tune.runtimes import MODEL_FILE, Entrant, Feed, Tensor, installed_version, not_installed
from speedwell.tune.worker import Worker, WorkerFailed

Report = Callable[[Progress], None]


def line_up(request: Request) -> list[Entrant]:
    """Every entrant, starting with the baseline, which races whichever runtimes were asked for."""
    threads = request.threads
    ways = [("onnxruntime", level, threads) for level in ("default", "extended", "basic", "unoptimised")]
    if request.device == "cpu":
        ways += [("onnxruntime", "default", fewer) for fewer in sorted({1, threads // 2} - {0, threads})]
    ways.append(("openvino", "float32", threads))
    if request.tolerance is not None:
        ways += [("openvino", "bfloat16", threads), ("openvino", "float16", threads)]
    ways += [("tvm", "tuned", threads), ("tvm", "untuned", threads)]
    return [Entrant(*way, request.device) for way in ways if way == ways[0] or way[0] in request.runtimes]


def obstacle(entrant: Entrant) -> str | None:
    if installed_version(entrant.runtime) is None:
        return not_installed(entrant.runtime)
    if entrant.runtime == "openvino" and entrant.device != "cpu":
        return "OpenVINO does not run on CUDA"
    return None


def compiler(send: Report) -> Any:
    """Runs in the worker, so that TVM is never imported into the main process."""
    from speedwell.tune.autotune.build import Compiler

    return Compiler(send)


def build_with_tvm(
    request: Request, files: Path, inputs: list[Tensor], entrants: Sequence[Entrant], report: Report
) -> tuple[Tuning | None, dict[Entrant, str]]:
    """Write each entrant's library. Return what tuning found, and why any entrant could not be built."""
    tuning, failures = None, {}
    report(Progress("Importing the model into TVM"))
    with Worker(compiler, report) as worker:
        try:
            worker.call("read", request, files / MODEL_FILE, inputs)
        except WorkerFailed as failure:
            return None, dict.fromkeys(entrants, str(failure))
        # Untuned first: tuning runs users' rules and hundreds of fresh kernels, so it is the likelier to crash.
        for entrant in sorted(entrants, key=lambda entrant: entrant.variant == "tuned"):
            try:
                tuning = worker.call(f"build_{entrant.variant}", files / str(entrant.library))
            except WorkerFailed as failure:
                failures[entrant] = str(failure)
    return tuning, failures


def prepare(request: Request, files: Path) -> tuple[list[Tensor], list[str], list[Feed]]:
    """Copy the model into `files`. Return its inputs, the names of its outputs, and samples to run it on."""
    proto = model.read_model(request.model)
    archives = [model.read_arrays(path) for path in request.inputs]
    shapes = {name: list(array.shape) for archive in archives[:1] for name, array in archive.items()}
    inputs = model.settle_inputs(proto, shapes | request.shapes)
    given = [model.conform(archive, inputs, path) for archive, path in zip(archives, request.inputs, strict=True)]
    model.save_model(proto, files / MODEL_FILE)
    return inputs, [output.name for output in proto.graph.output], model.samples(inputs, given)


def run_reference(request: Request, files: Path, inputs: list[Tensor], samples: list[Feed]) -> list[Outputs]:
    try:
        return reference_outputs(files, inputs, samples, request.threads)
    except WorkerFailed as failure:
        raise UserError(
            f"ONNX Runtime cannot run {request.model}, so there is nothing to check against: {failure}\n"
            "If the model is sound, check --shape, or pass real inputs with --inputs FILE.npz."
        ) from None


def tune(request: Request, report: Report) -> Outcome:
    entrants = line_up(request)
    baseline = entrants[0]
    with folder.staging(request.out) as files:
        report(Progress("Running the reference"))
        inputs, output_names, samples = prepare(request, files)
        expected = run_reference(request, files, inputs, samples)

        skipped = {entrant: reason for entrant in entrants if (reason := obstacle(entrant))}
        tuning = None
        if compiled := [entrant for entrant in entrants if entrant.library and entrant not in skipped]:
            tuning, failures = build_with_tvm(request, files, inputs, compiled, report)
            skipped |= failures

        starters = [entrant for entrant in entrants if entrant not in skipped]
        standings, busy_cores = race(files, starters, inputs, samples, expected, request.tolerance, report)
        standings, winner = rank([*standings, *(Standing(*item) for item in skipped.items())], baseline)
        if winner is None:
            reasons = "".join(f"\n  {standing.entrant.label}: {standing.reason}" for standing in standings)
            raise UserError(f"No runtime ran the model and repeated the reference's results.{reasons}")

        for entrant in compiled:
            if entrant != winner:
                (files / str(entrant.library)).unlink(missing_ok=True)
        outputs = [
            Tensor(name, array.dtype.name, list(array.shape))
            for name, array in zip(output_names, expected[0], strict=True)
        ]
        version, digest = installed_version(winner.runtime), folder.library_digest(files, winner)
        folder.publish(files, folder.Manifest(files.name, winner, version, digest, machine.cpu(), inputs, outputs))
    folder.remove_earlier_runs(files)
    return Outcome(machine.cpu(), inputs, len(samples), standings, baseline, winner, busy_cores, tuning)
