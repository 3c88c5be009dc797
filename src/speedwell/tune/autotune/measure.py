"""Times compiled operators, in this process or on the servers of one of TVM's RPC trackers."""

import socket
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm.s_tir import meta_schedule as ms

from speedwell.errors import UserError
from speedwell.tune.autotune.target import Processor
from speedwell.tune.results import Tracker

SECONDS_PER_TIMING = 0.04
CONNECT_SECONDS, SESSION_SECONDS = 10, 120

Signature = tuple[tuple[tuple[int, ...], str], ...]
# Gives each kernel's seconds, or the exception that it met.
Measure = Callable[[Sequence[Any], Signature], list[float | Exception]]


def signature(function: Any) -> Signature:
    arguments = ms.arg_info.ArgInfo.from_prim_func(function)
    return tuple((tuple(map(int, argument.shape)), str(argument.dtype)) for argument in arguments)


@lru_cache(maxsize=2)
def arguments(parameters: Signature) -> list[NDArray[Any]]:
    """Integers are ones, which are safe both as divisors and, but for an axis of one, as indices."""
    generator = np.random.default_rng(0)
    return [
        np.asarray(generator.random(shape, np.float32), dtype) if "float" in dtype else np.ones(shape, dtype)
        for shape, dtype in parameters
    ]


def fastest_run(kernel: Any, device: Any, parameters: Signature) -> float:
    """The minimum, since other work on the machine only ever adds time."""
    tensors = [tvm.runtime.tensor(array, device) for array in arguments(parameters)]
    first = float(kernel.time_evaluator("main", device, number=1, repeat=1)(*tensors).min)
    repeat = min(200, int(SECONDS_PER_TIMING / max(first, 1e-9)))
    if first > 10 * SECONDS_PER_TIMING:
        return first
    return min(first, float(kernel.time_evaluator("main", device, number=1, repeat=max(repeat, 3))(*tensors).min))


def attempt(timing: Callable[[Any, Signature], float], kernel: Any, parameters: Signature) -> float | Exception:
    try:
        return timing(kernel, parameters)
    except UserError:
        raise
    except Exception as error:  # One bad trial must not end the search.
        return error


def locally(device: str) -> Measure:
    def timing(kernel: Any, parameters: Signature) -> float:
        return fastest_run(kernel, tvm.runtime.device(device), parameters)

    return lambda kernels, parameters: [attempt(timing, kernel, parameters) for kernel in kernels]


def remotely(tracker: Tracker, device: str, processor: Processor) -> Measure:
    """As many trials run at once as the tracker has servers."""
    config = ms.runner.RPCConfig(tracker.host, tracker.port, tracker.key, session_timeout_sec=SESSION_SECONDS)
    address = f"{tracker.host}:{tracker.port}"

    def count_servers() -> int:
        try:
            # TVM would retry a refused connection for a minute.
            socket.create_connection((tracker.host, tracker.port), CONNECT_SECONDS).close()
            servers = tvm.rpc.connect_tracker(tracker.host, tracker.port).summary()["server_info"]
        except (OSError, RuntimeError) as error:
            raise UserError(f"Cannot reach a TVM RPC tracker at {address}: {error}") from None
        keys: list[str] = [server["key"] for server in servers]
        if not (count := keys.count(f"server:{tracker.key}")):
            raise UserError(f"The tracker at {address} has no server with the key {tracker.key!r}. Start one.")
        return count

    def timing(library: Path, parameters: Signature) -> float:
        session = config.connect_server()
        # The records are filed under this CPU, and the kernels use its instructions.
        theirs, ours = session.get_function("target.llvm_get_system_cpu")(), processor.cpu_model
        if theirs != ours:
            raise UserError(f"An RPC server's CPU is {theirs}. Use servers with this machine's CPU, {ours}.")
        session.upload(str(library))
        return fastest_run(session.load_module(library.name), session.device(device), parameters)

    def measure(kernels: Sequence[Any], parameters: Signature) -> list[float | Exception]:
        # Counted each time: with no server left, a request would wait for ever.
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(count_servers()) as pool:
            futures = []
            for number, kernel in enumerate(kernels):
                library = Path(folder, f"trial{number}.so")
                kernel.export_library(str(library))
                futures.append(pool.submit(attempt, timing, library, parameters))
            return [future.result() for future in futures]

    count_servers()
    return measure
