"""All that a kernel's machine code depends on, but for its arguments: no path, file time or line number."""

import functools
import hashlib
import os
import re
import sys
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from ..guards.failures import SUPPORT
from ..native.object_code import host_description
from .numba_extensions import numba_folder

HARMLESS_SETTINGS = ("NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS")


def kernel_fingerprint(kernel: Any) -> list[Any]:
    """Raises a `TypeError` if the kernel reads something that has none."""
    settings = [
        each for each in os.environ.items() if each[0].startswith("NUMBA_") and each[0] not in HARMLESS_SETTINGS
    ]
    return [installed_versions(), sorted(settings), support_fingerprint("compiling"), value_fingerprint(kernel, [])]


@functools.cache
def installed_versions() -> list[Any]:
    with open(os.path.join(numba_folder(), "_version.py"), "rb") as file:
        return [host_description(), sys.modules["llvmlite"].__version__, np.__version__, file.read()]


@functools.cache
def support_fingerprint(module: str) -> str:
    """Of the text of a module in this folder, and of those that it imports."""
    with open(os.path.join(os.path.dirname(__file__), f"{module}.py"), encoding="utf-8") as file:
        text = re.sub(r"\A(#.*\n|\n)+", "", file.read())  # A project's copy has a header.
    imported = map(support_fingerprint, re.findall(r"\nfrom \.(\w+) import", text))
    return hashlib.sha256("".join([text, *imported]).encode()).hexdigest()


def value_fingerprint(value: Any, seen: list[Any]) -> Any:
    """`seen` has the functions that were met so far."""
    if value is None or value is ... or isinstance(value, int | float | complex | str | bytes | np.number | np.bool_):
        return type(value).__name__, np.array(value).tobytes() if isinstance(value, float | complex) else repr(value)
    if type(value) in (tuple, set, frozenset):
        parts = [value_fingerprint(part, seen) for part in value]
        return parts if type(value) is tuple else sorted(map(repr, parts))
    home = getattr(value, "__module__", None) or ""
    if home.startswith(f"{SUPPORT}kernels."):
        return support_fingerprint(home.rpartition(".")[2]), getattr(value, "__name__", None)
    if isinstance(value, ModuleType) and value.__name__ in ("cmath", "math", "numpy", "operator"):
        return value.__name__
    if home in ("builtins", "math", "numpy", f"{SUPPORT}guards.failures") and hasattr(value, "__name__"):
        return home.removeprefix(SUPPORT), value.__name__
    if not hasattr(value, "is_shorthand") or (function := value.py_func).__closure__:
        raise TypeError(f"a kernel reads a {type(value).__name__}")
    if value in seen:
        return seen.index(value)
    seen.append(value)
    settings = *value.targetoptions.items(), function.__defaults__, value.is_shorthand
    return [code_fingerprint(function.__code__, function.__globals__, seen), value_fingerprint(settings, seen)]


def code_fingerprint(code: CodeType, namespace: dict[str, Any], seen: list[Any]) -> list[Any]:
    constants = [
        code_fingerprint(each, namespace, seen) if isinstance(each, CodeType) else value_fingerprint(each, seen)
        for each in code.co_consts
    ]
    read = {name: value_fingerprint(namespace[name], seen) for name in code.co_names if name in namespace}
    return [code.co_code, code.co_exceptiontable, code.co_argcount, code.co_varnames, code.co_names, constants, read]
