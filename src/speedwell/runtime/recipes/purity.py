"""Checks that pure code still reads what it was analysed with: the same callees, and plain data with known contents."""

import enum
import functools
import os
import sys
import time
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

import numpy as np

from ..guards.failures import Fallback

EXACT_ATOMS = frozenset({int, bool, str, type(None), type(...), range})
FIXED_HANDLES = frozenset({"ConstOutput", "Device", "Executable", "Function", "Module", "Target", "VMExecutable"})
"""The objects of inference libraries that cannot be changed."""
_STATEFUL_OPERATORS = (b"RandomNormal", b"RandomUniform", b"Multinomial", b"Bernoulli", b"ReadValue")
_STATELESS_MODELS: list[object] = []


def library_object(module: str, name: str = "") -> Any:
    """What a library that is already loaded has under this name."""
    return getattr(sys.modules[module], name) if name else sys.modules[module]


def is_library_type(value: object, module: str, *names: str) -> bool:
    return any(type(value) is getattr(sys.modules.get(module), name, None) for name in names)


def has_no_hook(owner: object, name: str) -> bool:
    """Whether reading this attribute runs no code of the user's."""
    kind = type(owner)
    hook = getattr(kind, "__getattr__", None)
    if type(kind.__getattribute__) is FunctionType or (hook and hook.__module__ != "torch.nn.modules.module"):
        return False
    member = type(getattr(kind, name, None))
    return not hasattr(member, "__get__") or member.__name__ in ("member_descriptor", "_tuplegetter")


def family_of(value: Any) -> str:
    """`array` (of numbers), `atom` (immutable), `table`, `handle` or `other`: what indexing and `+=` do to it."""
    kind: Any = type(value)
    return ("other" if value.dtype.hasobject else "array") if kind is np.ndarray else _family_of_type(kind)


@functools.lru_cache(256)
def _family_of_type(kind: type) -> str:
    def is_one_of(module: str, *names: str) -> bool:
        return any(kind is getattr(sys.modules.get(module), name, None) for name in names)

    if kind in EXACT_ATOMS or issubclass(kind, float | complex | bytes | np.number | np.bool_ | PurePath):
        return "atom"
    if is_one_of("torch", "Tensor") or is_one_of("torch.nn", "Parameter"):
        return "array"
    if kind.__module__.partition(".")[0] in ("onnxruntime", "openvino", "tvm", "tvm_ffi"):
        return "handle"
    return "table" if is_one_of("pandas", "DataFrame", "Series") else "other"


def plain_truth(value: object) -> bool | None:
    """None for an object that would run code to answer."""
    kind = type(value)
    is_plain = kind in (list, tuple, dict, set) or not (hasattr(kind, "__bool__") or hasattr(kind, "__len__"))
    return bool(value) if is_plain else None


def families_of(values: tuple[Any, ...]) -> str:
    return " ".join(map(family_of, values))


def library_modes() -> tuple[object, ...]:
    """The global switches that change what array code computes, or whether it raises."""
    modes: tuple[object, ...] = tuple(np.geterr().values())
    if (pytorch := sys.modules.get("torch")) is None:
        return modes
    casting = pytorch.is_autocast_enabled("cpu") and pytorch.get_autocast_dtype("cpu")
    return *modes, casting, pytorch.get_default_dtype(), pytorch.empty(0).device


def graph_modes() -> tuple[bool, ...]:
    pytorch = sys.modules.get("torch")
    return (pytorch.is_grad_enabled(), pytorch.is_inference_mode_enabled()) if pytorch else ()


class Fingerprint:
    """The types and contents of plain data. Anything else, which might run code or hide state, raises `Fallback`."""

    def __init__(self, value: object) -> None:
        self.arrays: list[np.ndarray] = []
        """The live arrays that were met."""
        self.blobs: list[bytes] = []
        self.key = self._describe(value)
        """Quick to hash, because it holds only a sample of each blob."""

    def matches(self, other: "Fingerprint") -> bool:
        return self.key == other.key and self.blobs == other.blobs

    def _blob(self, data: bytes) -> bytes:
        self.blobs.append(data)
        return data[:: (len(data) // 128) | 1]

    def _items(self, items: Any) -> object:
        kinds = set(map(type, items))
        if len(kinds) == 1 and kinds <= EXACT_ATOMS:  # one type only, since 1 == True
            return kinds.pop(), tuple(items)
        if kinds == {float}:
            return float, self._blob(np.array(items).tobytes())
        return tuple(map(self._describe, items))

    def _describe(self, value: Any) -> object:
        kind = type(value)
        if kind in EXACT_ATOMS:
            return kind, value
        if kind in (float, complex):
            return kind, repr(value)
        if kind is np.ndarray:
            self.arrays.append(value)
            contents = self._items(value.ravel().tolist()) if value.dtype.hasobject else self._blob(value.tobytes())
            return value.dtype, value.shape, value.strides, contents
        if kind in (list, tuple, set, frozenset) or is_library_type(value, "torch", "Size"):
            return kind, self._items(list(value))
        if kind is dict or is_library_type(value, "collections", "OrderedDict", "Counter"):
            return kind, self._items(list(value)), self._items(list(value.values()))
        if kind is bytes:
            return kind, self._blob(value)
        if kind is slice:
            return kind, self._items([value.start, value.stop, value.step])
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return value.dtype, value.tobytes()
        return self._describe_library(value)

    def _describe_library(self, value: Any) -> object:
        kind, family = type(value), family_of(value)
        if family == "array":
            if not value.is_cpu or (value.requires_grad and sys.modules["torch"].is_grad_enabled()):
                raise Fallback("a tensor needs a gradient, or is on another device")
            return kind, self._describe(value.numpy(force=True))
        if family == "table":
            blocks = [np.asarray(block.values) for block in value._mgr.blocks]
            return kind, block_layout(value), self._items([*map(np.asarray, value.axes), *blocks])
        if isinstance(value, np.dtype | PurePath) or is_library_type(value, "torch", "dtype", "device"):
            return kind, value
        if isinstance(value, enum.Enum) and type(value.value) in EXACT_ATOMS:
            return kind, value.name
        if is_library_type(value, "scipy.sparse", "csr_matrix", "csc_matrix", "csr_array", "csc_array"):
            return kind, value.shape, self._items([value.data, value.indices, value.indptr])
        if is_library_type(value, "onnxruntime", "SessionOptions") and not value.enable_profiling:
            settings = [name for name in dir(kind) if isinstance(getattr(kind, name), property)]
            return value, tuple(repr(getattr(value, name)) for name in settings)
        if is_library_type(value, "openvino", "Core") or (family == "handle" and kind.__name__ in FIXED_HANDLES):
            return value
        if family == "handle" and hasattr(kind, "__members__"):  # an enumeration from C++
            return kind, repr(value)
        if is_library_type(value, "tvm", "IRModule"):
            return kind, sys.modules["tvm_ffi"].structural_hash(value)
        if is_library_type(value, "onnx", "ModelProto"):
            return kind, self._blob(value.SerializeToString())
        raise Fallback(f"a {kind.__name__} is not plain data")


def block_layout(table: Any) -> tuple[object, ...]:
    """Which columns each of a pandas table's blocks holds. The public route to its arrays costs ten times as much."""
    blocks = tuple((block.dtype, block.mgr_locs.as_array.tobytes()) for block in table._mgr.blocks)
    return table.shape, table.name if table.ndim == 1 else None, blocks


def file_identity(path: Any) -> tuple[object, ...]:
    """Changes whenever the file does, or one beside it with the same stem, which is where models keep weights."""
    named = Path(os.path.abspath(path))
    beside = sorted(entry.path for entry in os.scandir(named.parent) if entry.name.startswith(named.stem + "."))
    identity: list[object] = [str(named)]
    for status in map(os.stat, [str(named), *beside]):
        # A file that was written within the last tick of its clock could be written again under the same time.
        tick = 2e9 if status.st_mtime_ns % 10**9 == 0 else 2e7
        if abs(time.time_ns() - status.st_mtime_ns) < tick:
            raise Fallback("a file has only just been written")
        identity += [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return tuple(identity)


def model_identity(model: Any) -> object:
    """For a model as bytes or in a file. One that draws numbers or keeps state starts afresh in each new session."""
    identity = model if type(model) is bytes else file_identity(model)
    if identity not in _STATELESS_MODELS:
        data = model if type(model) is bytes else Path(model).read_bytes()
        if any(operator in data for operator in _STATEFUL_OPERATORS):
            raise Fallback("the model draws random numbers or keeps state")
    if not any(known is identity for known in _STATELESS_MODELS[:1]):  # first, it is found without being read
        _STATELESS_MODELS[:] = [identity, *(known for known in _STATELESS_MODELS[:7] if known != identity)]
    return identity
