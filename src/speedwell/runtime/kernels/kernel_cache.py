"""Keeps what Numba makes of a kernel in a file, and runs that without importing Numba, which takes many times longer.

A kernel that has just been compiled is loaded from the same bytes, so its first run is like all later ones. This rests
on what Numba does not document. So a file serves only the very versions that made it, and anything unexpected leaves
the kernel to plain Numba.
"""

import contextlib
import ctypes
import functools
import hashlib
import io
import marshal
import os
import pickle
import sys
from typing import Any

from ..guards.environment import needs_numba
from ..guards.failures import SUPPORT, pass_on_interruption
from ..native.object_code import IS_USUAL_CPYTHON, LinkedCode, llvm_binding, machine_code, read_intact, write_intact
from .fingerprints import kernel_fingerprint
from .gates import GATE_TEXT, GateProbes
from .numba_extensions import numba_extension, numba_symbols
from .numba_on_demand import numba

KEPT_FOR_GOOD: list[Any] = []
"""What linked kernels need. An array or a callback may point into one long after the last call."""


class unless_unexpected(contextlib.AbstractContextManager[None]):
    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        if error is not None:
            pass_on_interruption(error)
        return isinstance(error, Exception)


def linked_kernel(kernel: Any, arguments: tuple[Any, ...], otherwise: Any) -> Any:
    """A function that runs the kernel on arguments of these types, and calls `otherwise` on others. It may be None."""
    path = data = None
    with unless_unexpected():
        if can_link(kernel, arguments):
            path = kernel_path(kernel, (probes := GateProbes(arguments)).types)
            data = read_intact(path)
    if path and data is None and can_write_in(os.path.dirname(path)):
        kernel.dispatcher.compile(signature := tuple(map(kernel.dispatcher.typeof_pyval, arguments)))
        data = b""  # Later runs then go straight to Numba and its own cache.
        with unless_unexpected():
            data = saved_kernel(kernel.dispatcher.overloads[signature])
        write_intact(path, data)
    with unless_unexpected():
        return loaded_kernel(data, probes, otherwise) if data else None
    return None


def can_link(kernel: Any, arguments: tuple[Any, ...]) -> bool:
    if "numba" in sys.modules and needs_numba.problem():  # type: ignore[attr-defined]
        return False
    code, is_usual = kernel.py_func.__code__, sys.platform == "linux" and IS_USUAL_CPYTHON
    is_plain_call = len(arguments) == code.co_argcount and not code.co_flags & 0x4  # CO_VARARGS
    return is_usual and is_plain_call and os.path.isfile(code.co_filename) and not os.path.exists(".numba_config.yaml")


def kernel_path(kernel: Any, types: Any) -> str:
    digest = hashlib.sha256(repr([kernel_fingerprint(kernel), types]).encode()).hexdigest()[:24]
    beside = os.path.join(os.path.dirname(kernel.py_func.__code__.co_filename), "__pycache__")
    return os.path.join(os.environ.get("NUMBA_CACHE_DIR") or beside, f"{kernel.__name__}.{digest}.kernel")


def can_write_in(folder: str) -> bool:
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


@functools.cache
def gate_code() -> bytes:
    return machine_code(GATE_TEXT, 1)


def saved_kernel(compiled: Any) -> bytes:
    """Raises unless loading will give each symbol the address that Numba gives it."""
    library, address_of = compiled.library, llvm_binding().address_of_symbol
    code, module = library.serialize_using_object_code()[2][0], library._final_module
    declared = {each.name for each in (*module.functions, *module.global_variables) if each.is_declaration}
    layer = numba.threading_layer() if "numba_parallel_for" in declared else ""
    offered = numba_symbols(layer)
    # LLVM drops some of the calls that are declared, and adds others, such as `pow`.
    used = [name for name in sorted({*declared, *offered}) if f"{name}\0".encode() in code]
    imports = [name for name in used if name in offered and offered[name] == address_of(name)]
    for name in declared.intersection(used).difference(imports):
        if ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value != address_of(name):
            raise LookupError(f"`{name}` would be another function")
    if library.has_dynamic_globals:
        raise LookupError("an address of this process is part of the code")
    used_environments = compiled.environment, *compiled._find_referenced_environments()
    environments = {each.env_name: pickle.dumps(each.consts) for each in used_environments}
    wrapper = compiled.fndesc.llvm_cpython_wrapper_name
    return marshal.dumps((code, gate_code(), wrapper, imports, layer, environments, SUPPORT))


class KernelConstants(dict[bytes, Any]):
    """The objects that a kernel raises or returns, by their pickles. Those have another name for the support code."""

    def __init__(self, support: str) -> None:
        self.support = support

    def __missing__(self, pickled: bytes) -> Any:
        support = self.support

        class Reader(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                is_ours = module.startswith(support)
                return super().find_class(SUPPORT + module.removeprefix(support) if is_ours else module, name)

        return self.setdefault(pickled, Reader(io.BytesIO(pickled)).load())


def loaded_kernel(data: bytes, probes: GateProbes, otherwise: Any) -> Any:
    code, gate, wrapper, imports, layer, environments, support = marshal.loads(data)
    offered, table = numba_symbols(layer), probes.table(constants := KernelConstants(support))
    addresses = {name: offered[name] for name in imports if name != "numba_unpickle"}
    addresses["gate_table"] = ctypes.addressof(table)
    linked = LinkedCode([code, gate], addresses, [wrapper, "new_gate", *environments])
    KEPT_FOR_GOOD.append((linked, table, constants))
    table[0] = linked[wrapper]
    for name, objects in environments.items():
        KEPT_FOR_GOOD.append(environment := numba_extension("_dynfunc").Environment({}))
        environment.consts[:] = constants[objects]
        ctypes.c_void_p.from_address(linked[name]).value = id(environment)
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(linked["new_gate"])(otherwise)
