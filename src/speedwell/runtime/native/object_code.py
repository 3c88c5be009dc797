"""Machine code for this processor: making it from LLVM's text, keeping it in a file, and linking it."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

IS_USUAL_CPYTHON = (
    sys.implementation.name == "cpython"
    and sys.maxsize == 2**63 - 1
    and sys.byteorder == "little"
    and object.__basicsize__ == 16
)


@functools.cache
def llvm_binding() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding


def host_description() -> list[Any]:
    """Whatever machine code depends on."""
    llvm = llvm_binding()
    return [sys.version, llvm.llvm_version_info, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()]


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


def read_intact(path: str) -> bytes | None:
    """What `write_intact` wrote, unless the file is missing or damaged."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if file.read(32) == hashlib.sha256(data := file.read()).digest():
            return data
    return None


def write_intact(path: str, data: bytes) -> None:
    """If it can. Other processes and threads may be reading or writing the same file."""
    partial = f"{path}.{os.urandom(6).hex()}"
    try:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(partial, "wb") as file:
                file.write(hashlib.sha256(data).digest() + data)
            os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


class LinkedCode:
    """The addresses of the `exports`, which are valid while this lives. What `imports` lacks, the process supplies."""

    def __init__(self, codes: Iterable[bytes], imports: Mapping[str, int], exports: Iterable[str]) -> None:
        llvm = llvm_binding()
        # JITLink puts all of an object's sections close together, which the small code model needs.
        self.engine = llvm.create_lljit_compiler(host_machine(0), use_jit_link=True, suppress_errors=True)
        linker = llvm.JITLibraryBuilder()
        for code in codes:
            linker.add_object_img(code)
        for name, address in imports.items():
            linker.import_symbol(name, address)
        for name in exports:
            linker.export_symbol(name)
        self.library = linker.add_current_process().link(self.engine, "kernel")

    def __getitem__(self, name: str) -> int:
        return int(self.library[name])
