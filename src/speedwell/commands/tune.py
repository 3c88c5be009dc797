"""`speedwell tune`."""

import math
import os
import re
from importlib.util import find_spec
from pathlib import Path

import click

from speedwell.commands import options
from speedwell.errors import UserError

RUNTIMES = ("onnxruntime", "openvino", "tvm")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def parse_shapes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+)=([1-9]\d*(?:x[1-9]\d*)*)", text)):
            raise click.BadParameter(f"{text!r} should look like image=1x3x768x768.")
        shapes[match[1]] = [int(size) for size in match[2].split("x")]
    return shapes


def parse_runtimes(context: click.Context, option: click.Parameter, text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    for name in names:
        if name not in RUNTIMES:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(RUNTIMES)}.")
    return names


def parse_address(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(.+):(\d+)", text)) or not 0 < int(match[2]) < 65536:
        raise click.BadParameter(f"{text!r} should look like 127.0.0.1:9190.")
    return match[1], int(match[2])


def finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"{value} should be a finite number, 0 or more.")
    return value


def default_records() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "speedwell" / "tune"


@click.command()
@click.argument("model", type=FILE)
@click.option("--out", type=FOLDER, help="Folder for the winner.  [default: MODEL's name with .tuned]")
@click.option(
    "--budget",
    type=float,
    default=120,
    show_default=True,
    callback=finite,
    metavar="SECONDS",
    help="Time for TVM's search. 0 builds from earlier records alone.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=parse_shapes,
    metavar="NAME=1x3x768x768",
    help="Shape of a dynamic input. Repeatable.",
)
@click.option("--inputs", multiple=True, type=FILE, metavar="FILE.npz", help="Real inputs, by name. Repeatable.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="Threads per entrant.  [default: physical cores]")
@click.option(
    "--runtimes",
    default=",".join(RUNTIMES),
    show_default=True,
    callback=parse_runtimes,
    metavar="NAMES",
    help="Runtimes to race against default ONNX Runtime.",
)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option(
    "--tolerance",
    type=float,
    callback=finite,
    metavar="ERROR",
    help="Relative error to accept. Lets lower precision enter.",
)
@click.option("--rules", type=FILE, metavar="FILE.py", help="Your own TVM schedule rules.")
@click.option("--records", type=FOLDER, help="Folder of tuning records.  [default: ~/.cache/speedwell/tune]")
@click.option("--rpc", callback=parse_address, metavar="HOST:PORT", help="Run trials through this TVM RPC tracker.")
@click.option("--rpc-key", metavar="KEY", help="The key that the tracker's servers registered under.")
@click.option("--json", "json_file", type=options.FILE, help="Write the results here too.")
def tune(
    model: Path,
    out: Path | None,
    budget: float,
    shapes: dict[str, list[int]],
    inputs: tuple[Path, ...],
    threads: int | None,
    runtimes: tuple[str, ...],
    device: str,
    tolerance: float | None,
    rules: Path | None,
    records: Path | None,
    rpc: tuple[str, int] | None,
    rpc_key: str | None,
    json_file: Path | None,
) -> None:
    """Find the fastest verified way to run an ONNX model on this machine."""
    if (rpc is None) != (rpc_key is None):
        raise click.UsageError("--rpc and --rpc-key go together.")
    if (rpc or rules) and "tvm" not in runtimes:
        raise click.UsageError("--rpc and --rules are for TVM, which --runtimes leaves out.")
    options.check_destinations({"--json": json_file})
    if not all(map(find_spec, ("onnx", "onnxruntime", "psutil"))):
        raise UserError("speedwell tune needs ONNX Runtime: pip install 'speedwell[onnx]'")

    from rich.console import Console

    from speedwell.tune import machine, pipeline, report
    from speedwell.tune.results import Request, Tracker

    request = Request(
        model=model,
        out=out or Path(f"{model.stem}.tuned"),
        records=records or default_records(),
        budget=budget,
        threads=threads or machine.usable_cores(),
        runtimes=runtimes,
        device=device,
        shapes=shapes,
        inputs=inputs,
        tolerance=tolerance,
        rules=rules,
        tracker=Tracker(*rpc, rpc_key) if rpc and rpc_key is not None else None,
    )
    try:
        with report.progress_bar(Console(stderr=True)) as progress:
            outcome = pipeline.tune(request, progress)
    except KeyboardInterrupt:
        click.echo("Interrupted. Finished trials are kept: run the same command to resume.", err=True)
        raise SystemExit(130) from None
    report.show(outcome, request.out, Console())
    if json_file:
        options.write(json_file, report.as_json(outcome))
