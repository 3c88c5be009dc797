"""Optimises a translated kernel, keeps its machine code beside the fast module, and loads it."""

import ctypes
import hashlib
import linecache
import marshal
import os
import sys
from collections.abc import Mapping
from typing import Any

from ..guards.environment import release_of, requirement
from .bets import Bets, bets_spelled
from .object_code import IS_USUAL_CPYTHON, LinkedCode, host_description, machine_code, read_intact, write_intact
from .statements import translated

OLDEST_LLVM = 20


@requirement
def needs_llvm() -> str:
    """The library knows how these Pythons lay out a few objects, and how they hash, sort and sum."""
    if not IS_USUAL_CPYTHON or not (3, 11) <= sys.version_info < (3, 14) or sys.hash_info.cutoff:
        return "this is not a usual 64-bit CPython from 3.11 to 3.13"
    try:
        from llvmlite import __version__, binding
    except (ImportError, OSError) as error:
        return (
            "llvmlite is not installed"
            if getattr(error, "name", "") == "llvmlite"
            else f"llvmlite does not load ({error})"
        )
    return "" if binding.llvm_version_info[0] >= OLDEST_LLVM else f"llvmlite {release_of(__version__)} is too old"


def cache_path(spec: Any, is_recording: bool) -> str:
    host, source = host_description(), spec.main.__code__.co_filename
    digest = hashlib.sha256(repr([host, __name__, is_recording, *linecache.getlines(source)]).encode()).hexdigest()[:16]
    folder, name = os.path.split(source)
    return os.path.join(folder, "__pycache__", f"{name.removesuffix('.py')}.{spec.__name__}.{digest}.kernel")


def cached_kernel(spec: Any, library: Mapping[Any, Any], is_recording: bool, wider: Bets | None) -> Any:
    """The machine code, the Python objects that it needs, its sites and its bets. A damaged file is written afresh."""
    path = cache_path(spec, is_recording)
    if not wider and (data := read_intact(path)):
        return marshal.loads(data)
    bets = None if is_recording else wider or bets_spelled(spec.bets, spec.bet_tags)
    text, unit = translated(spec, library, bets)
    data = marshal.dumps((machine_code(text, 1 if is_recording else 2), unit.python_objects, unit.sites, bets))
    write_intact(path, data)
    return marshal.loads(data)


class Linked:
    """A kernel's machine code, ready to call. With `wider` bets, it replaces what is in the cache."""

    def __init__(self, spec: Any, library: Mapping[Any, Any], is_recording: bool, wider: Bets | None = None) -> None:
        code, sources, self.sites, self.bets = cached_kernel(spec, library, is_recording, wider)
        self.symbols = LinkedCode([code], {}, ("run", "python_objects", "tags_seen"))
        self.objects = [
            eval(source, vars(sys.modules[home]) if home else spec.main.__globals__) for home, source in sources
        ]
        self.words("python_objects", len(sources))[:] = list(map(id, self.objects))
        word = ctypes.c_int64
        shape = ctypes.PYFUNCTYPE(word, word, ctypes.py_object, ctypes.py_object, word, word, word, word)
        self.run = shape(self.symbols["run"])

    def recorded(self) -> Bets:
        return dict(zip(self.sites, self.words("tags_seen", len(self.sites) + 1)[1:], strict=True))

    def words(self, name: str, count: int) -> Any:
        return (ctypes.c_uint64 * count).from_address(self.symbols[name])
