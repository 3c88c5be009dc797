"""Optimises a translated kernel, keeps its machine code beside the fast module, and loads it."""

import contextlib
import ctypes
import functools
import hashlib
import linecache
import marshal
import os
import sys
from collections.abc import Mapping
from typing import Any

from ..guards.environment import release_of, requirement
from .bets import Bets, bets_spelled
from .statements import translated

OLDEST_LLVM = 20


@requirement
def needs_llvm() -> str:
    """The library knows how these Pythons lay out a few objects, and how they hash, sort and sum."""
    is_known = sys.implementation.name == "cpython" and (3, 11) <= sys.version_info < (3, 14)
    is_usual = sys.maxsize == 2**63 - 1 and sys.byteorder == "little" and object.__basicsize__ == 16
    if not is_known or not is_usual or sys.hash_info.cutoff:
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


@functools.cache
def llvm_binding() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding


def host_machine(level: int) -> Any:
    llvm = llvm_binding()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    features = llvm.get_host_cpu_features().flatten()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, level, "pic", "small", jit=True)


def machine_code(text: str, level: int) -> bytes:
    llvm, machine = llvm_binding(), host_machine(level)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def cache_path(spec: Any, is_recording: bool) -> str:
    llvm, source = llvm_binding(), spec.main.__code__.co_filename
    host = [sys.version, llvm.llvm_version_info, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()]
    digest = hashlib.sha256(repr([host, __name__, is_recording, *linecache.getlines(source)]).encode()).hexdigest()[:16]
    folder, name = os.path.split(source)
    return os.path.join(folder, "__pycache__", f"{name.removesuffix('.py')}.{spec.__name__}.{digest}.kernel")


def cached_kernel(spec: Any, library: Mapping[Any, Any], is_recording: bool, wider: Bets | None) -> Any:
    """The machine code, the Python objects that it needs, its sites and its bets. A damaged file is written afresh."""
    path = cache_path(spec, is_recording)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if not wider and file.read(32) == hashlib.sha256(data := file.read()).digest():
            return marshal.loads(data)
    bets = None if is_recording else wider or bets_spelled(spec.bets, spec.bet_tags)
    text, unit = translated(spec, library, bets)
    data = marshal.dumps((machine_code(text, 1 if is_recording else 2), unit.python_objects, unit.sites, bets))
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial := f"{path}.{os.getpid()}", "wb") as file:
            file.write(hashlib.sha256(data).digest() + data)
        os.replace(partial, path)
    return marshal.loads(data)


class Linked:
    """A kernel's machine code, ready to call. With `wider` bets, it replaces what is in the cache."""

    def __init__(self, spec: Any, library: Mapping[Any, Any], is_recording: bool, wider: Bets | None = None) -> None:
        llvm = llvm_binding()
        code, sources, self.sites, self.bets = cached_kernel(spec, library, is_recording, wider)
        # JITLink puts all of an object's sections close together, which the small code model needs.
        self.engine = llvm.create_lljit_compiler(host_machine(0), use_jit_link=True)
        linker = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in ("run", "python_objects", "tags_seen"):
            linker.export_symbol(name)
        self.symbols = linker.link(self.engine, "kernel")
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
