"""Which of NumPy's functions a kernel may call, and by which way."""

from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from speedwell.compiler import pure_functions
from speedwell.runtime.guards.failures import package_of
from speedwell.runtime.heap.cells import ARRAY, NUMPY_BOOL, NUMPY_FLOAT, NUMPY_GENERATOR, NUMPY_INT, RANDOM_STATE
from speedwell.runtime.heap.links import is_numpys_own

NUMPY_BASE = "NumpyKernel"
"""Among a draft's `uses` once it has met anything of NumPy's."""

NUMPY_TAGS = (NUMPY_FLOAT, NUMPY_INT, NUMPY_BOOL, ARRAY, NUMPY_GENERATOR, RANDOM_STATE)

_QUIET_UFUNCS = """
arccos arcsin arctan arctan2 cbrt ceil cos cosh deg2rad degrees exp exp2 expm1 fabs floor hypot isfinite isinf isnan
log log10 log1p log2 maximum minimum rad2deg radians rint sign sin sinh square tan tanh trunc
"""
_OTHER_FUNCTIONS = """
argpartition array_equal copyto fill_diagonal intersect1d lexsort nanargmax nanargmin partition put put_along_axis
ravel_multi_index setdiff1d take_along_axis union1d unravel_index
"""


def is_numpys(thing: Any) -> bool:
    """One of its objects, classes or functions."""
    is_named = type(thing) in (type, BuiltinFunctionType, FunctionType, MethodType)
    return package_of((thing if is_named else type(thing)).__module__) == "numpy"


def has_quiet_loop(function: Any) -> bool:
    """Whether it is a ufunc that warns only if its result is not finite."""
    return is_numpys_own(function) and function.__name__ in _QUIET_UFUNCS.split()


def _listed() -> list[Any]:
    rows = pure_functions.listed(pure_functions.RECIPE)
    names = [(module, name) for module, effect, name in rows if effect in ("array", "view", "atom")]
    names += [("numpy", name) for name in _OTHER_FUNCTIONS.split()]
    wanted = (row for row in names if package_of(row[0]) == "numpy" and row[1] != "ndarray")
    return [function for row in wanted for _, function in pure_functions.loaded(*row)]


def changes_only_arrays(function: Any) -> bool:
    """Whether it does nothing but give a result, and perhaps write to the arrays that it is given."""
    ufunc = getattr(function, "__self__", function)
    return (type(ufunc) is np.ufunc and is_numpys_own(ufunc)) or any(function is each for each in _listed())


def generator_behind(path: str, function: Any) -> str:
    """The path of the generator whose method this is, if it is one."""
    if function is np.random.seed:
        return "numpy.random.mtrand:_rand"
    is_method = type(getattr(function, "__self__", None)) in (np.random.Generator, np.random.RandomState)
    return f"{path}.__self__" if is_method else ""
