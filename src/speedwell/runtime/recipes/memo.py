"""Remembers the results of pure code, by the contents of all that it reads."""

import copy
import operator
import os
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from ..guards.failures import Fallback, pass_on_interruption
from .purity import (
    FIXED_HANDLES,
    Fingerprint,
    family_of,
    graph_modes,
    is_library_type,
    library_modes,
)

MEMO_ENTRIES = 256
MEMO_MODELS = 8
MEMO_BYTES = 256 * 2**20


def run_in(module: dict[str, Any], function: Any, *inputs: Any) -> Any:
    """Call a copy of the user's statements, with the user's globals."""
    try:
        return FunctionType(function.__code__, module)(*inputs)
    except Exception as error:  # They are pure, so the original can raise it again, from the user's own lines.
        pass_on_interruption(error)
        raise Fallback(f"the code raises {type(error).__name__}") from None


def private_copy(value: Any) -> Any:
    """Of plain data. Arrays keep their order in memory, on which the rounding of later sums depends."""
    kind, family = type(value), family_of(value)
    if family == "atom":
        return value
    if family == "array":
        return value.copy(order="K") if kind is np.ndarray else value.clone()
    if kind in (list, tuple):
        return kind(map(private_copy, value))
    return {key: private_copy(item) for key, item in value.items()} if kind is dict else copy.deepcopy(value)


def containers_in(value: Any) -> list[int]:
    """The `id` of each list, set or dict in plain data, as often as it occurs."""
    if not isinstance(value, list | tuple | set | dict):
        return []
    inner = [found for item in (value.values() if isinstance(value, dict) else value) for found in containers_in(item)]
    return inner if isinstance(value, tuple) else [id(value), *inner]


def copies_faithfully(results: object, made: Fingerprint, reads: object, read: Fingerprint) -> bool:
    """Whether nothing could tell a copy from the results: they share no memory, with each other or with the inputs."""
    containers = containers_in(results)
    if len(set(containers) - set(containers_in(reads))) < len(containers):
        return False
    spans = sorted(
        (*np.lib.array_utils.byte_bounds(array), is_result)
        for is_result, arrays in enumerate([read.arrays, made.arrays])
        for array in arrays
        if array.size
    )
    ends = [0, 0]
    for start, end, is_result in spans:
        if start < ends[True] or (is_result and start < ends[False]):
            return False
        ends[is_result] = max(ends[is_result], end)
    return True


def handed_out(result: Any) -> Any:
    """A result as if it were new. A prepared model gets a wrapper of its own, around the part that is costly."""
    if family_of(result) != "handle":
        return private_copy(result)
    if is_library_type(result, "onnxruntime", "InferenceSession"):
        return copy.copy(result)
    if is_library_type(result, "openvino", "CompiledModel"):
        return type(result)(result)
    if is_library_type(result, "openvino", "Model"):
        return result.clone()
    if type(result).__name__ in FIXED_HANDLES or is_library_type(result, "tvm.relax", "VirtualMachine"):
        return result
    raise Fallback(f"a {type(result).__name__} cannot be shared")


class CallMemo:
    """Each caller gets its own copy of the results, which it may change."""

    def __init__(self) -> None:
        self.entries: dict[object, tuple[list[bytes], tuple[Any, ...], int]] = {}
        self.size = self.hits = self.misses = 0
        self.lock = threading.Lock()
        self.latest: tuple[tuple[Any, ...], Fingerprint] | None = None

    def get(self, reads: tuple[Any, ...], compute: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        if self.misses > MEMO_ENTRIES + 4 * self.hits:
            raise Fallback("its inputs do not repeat")
        read = self._fingerprint(reads)
        # A prepared model's threads do not survive a fork, and a virtual machine serves one thread at a time.
        key = read.key, library_modes(), graph_modes(), os.getpid(), threading.get_ident()
        entry = self.entries.get(key)
        if entry is not None and entry[0] == read.blobs:
            self.hits += 1
            entry[0][:] = read.blobs  # if the very same bytes come again, comparing them is then free
            return tuple(map(handed_out, entry[1]))
        self.misses += 1
        results = compute()
        try:
            data = [result for result in results if family_of(result) != "handle"]
            made = Fingerprint(data)
            if read.matches(Fingerprint(reads)) and copies_faithfully(data, made, reads, read):
                has_model = len(data) < len(results)
                size = MEMO_BYTES // MEMO_MODELS if has_model else sum(map(len, read.blobs + made.blobs))
                self._keep(key, (read.blobs, tuple(map(handed_out, results)), size))
        except Exception as error:  # the work is done, so a result that cannot be kept is only handed over
            pass_on_interruption(error)
        return results

    def _fingerprint(self, reads: tuple[Any, ...]) -> Fingerprint:
        """Immutable objects that came last time too, such as the bytes of a model, are not read again."""
        latest = self.latest
        if latest and len(latest[0]) == len(reads) and all(map(operator.is_, latest[0], reads)):
            return latest[1]
        read = Fingerprint(reads)
        self.latest = (reads, read) if all(family_of(each) == "atom" for each in reads) else None
        return read

    def _keep(self, key: object, entry: tuple[list[bytes], tuple[Any, ...], int]) -> None:
        with self.lock:
            self.size += entry[2] - self.entries.pop(key, (0, 0, 0))[2]
            self.entries[key] = entry
            while self.size > MEMO_BYTES or len(self.entries) > MEMO_ENTRIES:
                self.size -= self.entries.pop(next(iter(self.entries)))[2]
