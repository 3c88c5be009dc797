"""Opens a model in ONNX Runtime, OpenVINO or TVM, behind one interface.

The race and `speedwell.load` both come through here, so what was checked and timed is what a user runs.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

MODEL_FILE = "model.onnx"
DISTRIBUTIONS = {
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
    "openvino": ("openvino",),
    "tvm": ("apache-tvm",),
}
EXTRAS = {"onnxruntime": "onnx", "openvino": "openvino", "tvm": "tvm"}

Feed = Mapping[str, NDArray[Any]]
Run = Callable[[Feed], list[NDArray[Any]]]


@dataclass(frozen=True)
class Tensor:
    """An input or output, with the shape that the model was tuned for."""

    name: str
    dtype: str
    shape: list[int]


@dataclass(frozen=True)
class Entrant:
    """One way to run the model."""

    runtime: str
    variant: str  # ONNX Runtime's optimisation level, OpenVINO's precision, or "tuned" or "untuned"
    threads: int
    device: str

    @property
    def label(self) -> str:
        return f"{self.runtime} {self.variant}"

    @property
    def library(self) -> str | None:
        """The file of native code that it needs beside the model."""
        return f"tvm-{self.variant}.so" if self.runtime == "tvm" else None


def installed_version(runtime: str) -> str | None:
    if find_spec(runtime) is None:
        return None
    for distribution in DISTRIBUTIONS[runtime]:
        try:
            return version(distribution)
        except PackageNotFoundError:
            continue
    return "unknown"


def not_installed(runtime: str) -> str:
    return f"{runtime} is not installed: pip install 'speedwell[{EXTRAS[runtime]}]'"


def switch_off_telemetry() -> None:
    """ONNX Runtime and OpenVINO both report usage by default, starting at import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    # Releases that ignore the variable use their own inert stub when this import fails.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


def configure_tvm_threads(threads: int) -> None:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    # TVM would otherwise pin the caller's own thread too, and stall whenever another process wants that core.
    os.environ.setdefault("TVM_BIND_THREADS", "0")


def onnxruntime_session(model: Path, entrant: Entrant, save_to: Path | None = None) -> Any:
    """With `save_to`, the optimised graph is written there as well."""
    switch_off_telemetry()
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    levels = onnxruntime.GraphOptimizationLevel
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = {
        "unoptimised": levels.ORT_DISABLE_ALL,
        "basic": levels.ORT_ENABLE_BASIC,
        "extended": levels.ORT_ENABLE_EXTENDED,
        "default": levels.ORT_ENABLE_ALL,
    }[entrant.variant]
    options.intra_op_num_threads = entrant.threads
    if save_to:
        options.optimized_model_filepath = str(save_to)
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", f"{save_to.name}.data"
        )
    if entrant.device == "cpu":
        return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    # Asked for a provider that it lacks or cannot start, ONNX Runtime quietly uses the CPU.
    cuda = "CUDAExecutionProvider"
    if cuda in onnxruntime.get_available_providers():
        session = onnxruntime.InferenceSession(str(model), options, providers=[(cuda, {"use_tf32": 0})])
        if cuda in session.get_providers():
            return session
    raise RuntimeError("ONNX Runtime cannot use CUDA here: it needs a GPU and the onnxruntime-gpu package")


def open_onnxruntime(files: Path, entrant: Entrant, inputs: list[Tensor]) -> Run:
    session = onnxruntime_session(files / MODEL_FILE, entrant)
    return lambda feed: list(session.run(None, feed))


def open_openvino(files: Path, entrant: Entrant, inputs: list[Tensor]) -> Run:
    switch_off_telemetry()
    import openvino

    core = openvino.Core()
    model = core.read_model(files / MODEL_FILE)
    # OpenVINO drops inputs that nothing reads.
    known = {name for port in model.inputs for name in port.get_names()}
    shapes = {tensor.name: openvino.PartialShape(tensor.shape) for tensor in inputs if tensor.name in known}
    model.reshape(shapes)
    # Left to itself it computes in bfloat16 wherever the CPU can, and still returns float32.
    precision = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}[entrant.variant]
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": entrant.threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(model, "CPU", settings)
    if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() != precision:
        raise RuntimeError(f"this CPU has no {entrant.variant} arithmetic")
    request, lock = compiled.create_infer_request(), threading.Lock()

    def run(feed: Feed) -> list[NDArray[Any]]:
        with lock:
            results = request.infer({name: feed[name] for name in shapes})
            return [results[port] for port in compiled.outputs]

    return run


def open_tvm(files: Path, entrant: Entrant, inputs: list[Tensor]) -> Run:
    configure_tvm_threads(entrant.threads)
    import tvm
    from tvm.runtime.vm import VirtualMachine

    device = tvm.runtime.device(entrant.device)
    main = VirtualMachine(tvm.runtime.load_module(str(files / str(entrant.library))), device)["main"]
    buffers = {tensor.name: tvm.runtime.empty(tensor.shape, tensor.dtype, device) for tensor in inputs}
    lock = threading.Lock()

    def run(feed: Feed) -> list[NDArray[Any]]:
        with lock:
            results = main(*(buffer.copyfrom(feed[name]) for name, buffer in buffers.items()))
            return [result.numpy() for result in ([results] if hasattr(results, "numpy") else results)]

    return run


def open_entrant(files: Path, entrant: Entrant, inputs: list[Tensor]) -> Run:
    """The function returned may be called from several threads, and its results belong to the caller."""
    opener = {"onnxruntime": open_onnxruntime, "openvino": open_openvino, "tvm": open_tvm}[entrant.runtime]
    return opener(files, entrant, inputs)
