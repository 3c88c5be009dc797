"""The C libraries inside Numba that its machine code calls. They load in a moment, without the rest of Numba."""

import builtins
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from .numba_on_demand import numba

POOL_MODULES = {"tbb": "np.ufunc.tbbpool", "omp": "np.ufunc.omppool", "workqueue": "np.ufunc.workqueue"}


@functools.cache
def numba_folder() -> str:
    spec = importlib.util.find_spec("numba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name="numba")
    return os.path.dirname(spec.origin)


@functools.cache
def numba_extension(name: str) -> Any:
    """Python initialises it only once, so it has the same state for a Numba that is imported before or afterwards."""
    if (whole := f"numba.{name}") in sys.modules:
        return sys.modules[whole]
    spec = importlib.machinery.PathFinder.find_spec(whole, [os.path.join(numba_folder(), *name.split(".")[:-1])])
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(name=whole)
    try:
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    finally:
        sys.modules.pop(whole, None)  # Or a later import would not make it an attribute of its package.
    return module


def numba_symbols(layer: str) -> dict[str, int]:
    """Addresses under the names that machine code may know them by. `layer` names the thread pool, if there is one."""
    memory = numba_extension("core.runtime._nrt_python")
    memory.memsys_use_cpython_allocator()
    helpers = numba_extension("_helperlib").c_helpers | numba_extension("_dynfunc").c_helpers | memory.c_helpers
    if layer:
        helpers |= {name: value for name, value in vars(running_pool(layer)).items() if type(value) is int}
    symbols = {prefix + name: address for name, address in helpers.items() for prefix in ("", "numba_", "NRT_")}
    errors = {f"PyExc_{name}": id(value) for name, value in vars(builtins).items() if isinstance(value, type)}
    return symbols | errors | {"_Py_NoneStruct": id(None)}


@functools.cache
def default_thread_count() -> int:
    """Numba's own, which its pool has too."""
    asked = os.environ.get("NUMBA_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_pool(start: Callable[[], Any], is_tbb: bool) -> Any:
    """OpenMP's sets the thread count of the thread that starts it, and PyTorch goes by that count. So another does.

    TBB's must be started by the thread that may fork.
    """
    if is_tbb:
        return start()
    errors: list[Exception] = []

    def run() -> None:
        try:
            start()
        except Exception as error:
            errors.append(error)

    (starter := threading.Thread(target=run)).start()
    starter.join()
    if errors:
        raise errors[0]
    return None


def numba_prefers_tbb() -> bool:
    choice = str(numba.config.THREADING_LAYER).lower()
    if (numba.config.THREADING_LAYER_PRIORITY[0] if choice == "default" else choice) in ("omp", "workqueue"):
        return False
    try:
        return bool(numba_extension(POOL_MODULES["tbb"]))
    except ImportError:
        return False


@functools.cache
def start_numbas_pool() -> None:
    """Numba also settles multiprocessing's start method, which the program may still want to choose."""
    import multiprocessing

    method = multiprocessing.get_start_method(allow_none=True)
    start_pool(numba.get_num_threads, numba_prefers_tbb())
    multiprocessing.set_start_method(method, force=True)


@functools.cache
def running_pool(layer: str) -> Any:
    if "numba" in sys.modules:
        start_numbas_pool()
        if numba.threading_layer() != layer:
            raise LookupError("Numba has chosen another thread pool")
        return numba_extension(POOL_MODULES[layer])
    pool = numba_extension(POOL_MODULES[layer])
    launch = ctypes.CFUNCTYPE(None, ctypes.c_int)(pool.launch_threads)
    start_pool(lambda: launch(default_thread_count()), layer == "tbb")
    return pool
