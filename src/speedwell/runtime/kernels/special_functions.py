"""The C functions behind `scipy.special`'s ufuncs. `types` has `d` or `l` for each argument: a double or a long."""

import ctypes
import math
import re
import sys
from functools import cache
from importlib import import_module

import numpy as np

from ..guards.environment import requirement
from .c_calls import c_call, capsule_address, capsule_name

SPECIAL_POINTS = {"d": (0.3, 0.8, 0.05, 1.0, 2.0, 4.5, 7.0, 31.5, 0.0, -0.6, -3.0, math.nan), "l": (0, 1, 2, 5, 12, -1)}


@cache
def special_function(name: str, types: str) -> int:
    """Its address, or 0. It gives a double, and takes a last argument that is Cython's own, and 0."""
    listed = "".join({"d": "double, ", "l": "(long|Py_ssize_t), "}[letter] for letter in types)
    for exported, capsule in import_module("scipy.special.cython_special").__pyx_capi__.items():
        if exported.endswith(name) and re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", exported):
            if re.fullmatch(rf"double \({listed}int __pyx_skip_dispatch\)", capsule_name(capsule).decode()):
                return capsule_address(capsule) if ctypes.sizeof(ctypes.c_long) == 8 or "l" not in types else 0
    return 0


@requirement
def needs_special_function(name: str, types: str) -> str:
    """The C function is there, and gives every bit that the ufunc gives."""
    problem, chooser = f"this SciPy's `{name}` has another C interface", np.random.default_rng(0)
    if not (address := special_function(name, types)):
        return problem
    columns = [chooser.permutation(SPECIAL_POINTS[letter] * 8)[:48] for letter in types]
    found = [c_call(address, 0.0, (*(each.item() for each in point), 0)) for point in zip(*columns, strict=True)]
    with np.errstate(all="ignore"):
        expected = getattr(import_module("scipy.special"), name)(*columns)
    return "" if np.array_equal(found, expected, equal_nan=True) else problem


def special_errors_are_ignored() -> bool:
    settings = sys.modules["scipy.special"].geterr()
    settings.pop("memory", None)
    return set(settings.values()) == {"ignore"}
