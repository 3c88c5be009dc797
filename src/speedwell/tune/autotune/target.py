"""The processor that TVM compiles for."""

from dataclasses import dataclass

import tvm
from tvm.target import Target, codegen


@dataclass(frozen=True)
class Processor:
    """A TVM target, with the facts that the schedule rules size their tiles by."""

    target: Target
    cpu_model: str  # as LLVM names it
    threads: int
    lanes: int  # float32 values in one vector register
    registers: int

    @property
    def is_cpu(self) -> bool:
        return bool(self.target.kind.name == "llvm")


def this_processor(threads: int, device: str) -> Processor:
    model = str(codegen.llvm_get_system_cpu())
    host = Target({"kind": "llvm", "mcpu": model, "num-cores": threads})
    if device == "cuda":
        if not tvm.cuda().exist:
            raise RuntimeError("TVM finds no CUDA device")
        return Processor(Target(Target.from_device(tvm.cuda()), host=host), model, threads, lanes=1, registers=0)
    if not codegen.llvm_get_system_triple().startswith("x86"):
        lanes, registers = 4, 32
    elif codegen.target_has_features("avx512f", host):
        lanes, registers = 16, 32
    else:
        lanes, registers = 8 if codegen.target_has_features("avx", host) else 4, 16
    return Processor(host, model, threads, lanes, registers)
