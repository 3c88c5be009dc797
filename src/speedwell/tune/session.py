"""`speedwell.load`: the winner of a race, behind ONNX Runtime's interface."""

import os
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speedwell.errors import UserError
from speedwell.tune import machine
from speedwell.tune.folder import Manifest, library_digest, read_manifest
from speedwell.tune.runtimes import (
    MODEL_FILE,
    Entrant,
    Feed,
    Run,
    Tensor,
    installed_version,
    not_installed,
    open_entrant,
)


class FallbackWarning(UserWarning):
    """The tuned winner does not apply, so ONNX Runtime runs the model instead."""


class Session:
    """Runs the winner on what it was tuned for, and ONNX Runtime on anything else."""

    def __init__(self, files: Path, manifest: Manifest, winner: Run | None) -> None:
        self._files, self._manifest, self._winner = files, manifest, winner
        self._positions = {tensor.name: position for position, tensor in enumerate(manifest.outputs)}
        self._tuned_for = {tensor.name: (np.dtype(tensor.dtype), tuple(tensor.shape)) for tensor in manifest.inputs}
        self._warned = False

    @property
    def runtime(self) -> str:
        """What runs inputs of the tuned shapes: "onnxruntime", "openvino" or "tvm"."""
        return self._manifest.winner.runtime if self._winner else "onnxruntime"

    def get_inputs(self) -> list[Tensor]:
        return list(self._manifest.inputs)

    def get_outputs(self) -> list[Tensor]:
        return list(self._manifest.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Feed) -> list[NDArray[Any]]:
        """The named outputs, or all of them for None."""
        for name in output_names or ():
            if name not in self._positions:
                raise ValueError(f"The model has no output {name!r}. Its outputs are {list(self._positions)}.")
        given = {
            name: (array.dtype, array.shape) if isinstance(array, np.ndarray) else None
            for name, array in input_feed.items()
        }
        if self._winner and given == self._tuned_for:
            outputs = self._winner(input_feed)
        else:
            # Input that the model cannot take at all gets ONNX Runtime's own error, and no warning.
            outputs = self._fallback(input_feed)
            if self._winner and not self._warned:
                self._warned = True
                shapes = ", ".join(f"{name} {shape}" for name, (_, shape) in self._tuned_for.items())
                message = f"The model was tuned for arrays {shapes}. Other inputs run on ONNX Runtime."
                warnings.warn(message, FallbackWarning, stacklevel=2)
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    @cached_property
    def _fallback(self) -> Run:
        if self._winner and self.runtime == "onnxruntime":
            return self._winner
        if installed_version("onnxruntime") is None:
            raise UserError(not_installed("onnxruntime"))
        threads = self._manifest.winner.threads if self._winner else 0  # 0 lets ONNX Runtime choose
        return open_entrant(self._files, Entrant("onnxruntime", "default", threads, "cpu"), self._manifest.inputs)


def open_winner(files: Path, manifest: Manifest) -> Run:
    """Raises wherever the race's verdict may not hold. Foreign or damaged native code would crash the process."""
    winner = manifest.winner
    if manifest.cpu != machine.cpu():
        raise RuntimeError(f"it was tuned on another CPU ({manifest.cpu}; this is {machine.cpu()})")
    if (version := installed_version(winner.runtime)) is None:
        raise RuntimeError(not_installed(winner.runtime))
    if version != manifest.runtime_version and winner.runtime != "onnxruntime":
        raise RuntimeError(f"it was checked with {winner.runtime} {manifest.runtime_version}, and this is {version}")
    if library_digest(files, winner) != manifest.library_digest:
        raise RuntimeError(f"{winner.library} is damaged")
    return open_entrant(files, winner, manifest.inputs)


def load(folder: str | os.PathLike[str]) -> Session:
    """Open a folder written by `speedwell tune`. It may hold native code, so it must come from someone you trust."""
    manifest = read_manifest(Path(folder))
    files = Path(folder).resolve() / manifest.files
    if not (files / MODEL_FILE).is_file():
        raise UserError(f"{files / MODEL_FILE} is missing. Copy the whole folder, or run `speedwell tune` again.")
    try:
        winner = open_winner(files, manifest)
    except Exception as error:  # Each runtime has its own exception types.
        winner = None
        warnings.warn(f"{folder} falls back to ONNX Runtime: {error}", FallbackWarning, stacklevel=2)
    return Session(files, manifest, winner)
