"""Calls the installed SciPy's `quad` and root finders from a kernel, and declines where SciPy would warn or raise.

`work` holds a callback's point and value, the answer and its error, a root finder's report, and the settings: the two
ends, the absolute and the relative tolerance, and the limit on steps.
"""

import ctypes
import inspect
import math
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from ..guards.environment import requirement
from ..guards.failures import Fallback
from .c_calls import c_call, capsule_address, capsule_name
from .callbacks import python_call
from .compiling import njit

ANSWER, ERROR, REPORT, SETTINGS, WORK_SIZE = 2, 3, 4, 10, 15
BRACKETING = ("bisect", "brenth", "brentq", "ridder")

CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_void_p)
WORK_TYPE = ctypes.c_double * WORK_SIZE


def has_defaults(function: Any, **expected: float) -> bool:
    parameters = inspect.signature(function).parameters
    return all(name in parameters and parameters[name].default == value for name, value in expected.items())


def root_finder_capsule(method: str) -> Any:
    return import_module("scipy.optimize.cython_optimize._zeros").__pyx_capi__[method]


@cache
def root_finder(method: str) -> int:
    return capsule_address(root_finder_capsule(method))


def search_for_root(callback: Any, frame: Any, work: Any, finder: Any) -> None:
    low, high, absolute, relative, steps = work[SETTINGS:]
    # The report is SciPy's `zeros_full_output`, whose third int is the error.
    report = work[REPORT:SETTINGS].view(np.int32)
    arguments = callback, low, high, frame, absolute, relative, int(steps), np.int64(report.ctypes.data)
    work[ANSWER] = c_call(finder, 0.0, arguments)
    if report[2]:
        raise Fallback("a root is not bracketed, or the search does not converge")


search_callback = njit(search_for_root)


def search_callback_in_python(function: Callable[[float], float], work: Any, finder: int) -> None:
    errors: list[BaseException] = []

    def guarded(point: float, frame: int) -> float:
        try:
            return 0.0 if errors else function(point)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)
            return 0.0

    callback = CALLBACK_TYPE(guarded)
    try:
        search_for_root(ctypes.cast(callback, ctypes.c_void_p).value, 0, work, finder)
    finally:
        if errors:
            raise errors[0]


@requirement
def needs_root_finder(method: str) -> str:
    return "" if root_finder_is_as_known(method) else f"this SciPy's `{method}` has another C interface"


def root_finder_is_as_known(method: str) -> bool:
    """Whether the C function has the signature that it is called with, and does what its Python namesake does."""
    namesake, epsilon = getattr(import_module("scipy.optimize"), method), 2.0**-52
    result, _, listed = capsule_name(root_finder_capsule(method)).decode().partition(" (")
    callback, *middle, report = listed.split(", ")
    if [result, *middle] != ["double", "double", "double", "void *", "double", "double", "int"]:
        return False
    if not callback.endswith("callback_type") or not report.endswith("zeros_full_output *)"):
        return False
    work = np.zeros(WORK_SIZE)
    work[SETTINGS:] = 0.0, 3.0, 1e-4, 4 * epsilon, 100
    search_callback_in_python(math.cos, work, root_finder(method))
    if work[ANSWER] != namesake(math.cos, 0.0, 3.0, xtol=1e-4):
        return False
    try:
        search_callback_in_python(math.exp, work, root_finder(method))
    except Fallback:
        return has_defaults(namesake, xtol=2e-12, rtol=4 * epsilon, maxiter=100)
    return False


@requirement
def needs_plain_newton() -> str:
    newton, points = import_module("scipy.optimize").newton, []

    def height(x: float) -> float:
        points.append(x)
        return x * x - 2

    root, steps = newton(height, 7.0, lambda x: 2 * x, tol=0.01), [7.0]
    while len(steps) < 2 or abs(steps[-1] - steps[-2]) > 0.01:
        steps.append(steps[-1] - (steps[-1] * steps[-1] - 2) / (2 * steps[-1]))
    agrees = [*points, root] == steps and type(root) is np.float64 and has_defaults(newton, tol=1.48e-8, maxiter=50)
    return "" if agrees else "this SciPy's `newton` takes other steps"


@cache
def scipy_quad() -> Any:
    return import_module("scipy.integrate").quad


@cache
def bare_quad() -> Any:
    """The private C routine to which `quad` hands a finite range, which is quicker to call. None if it differs."""
    try:
        routine = import_module("scipy.integrate._quadpack")._qagse
        found, cut_short = (routine(math.sqrt, 0.0, 1.0, (), 0, 1e-7, 1e-9, limit) for limit in (50, 2))
        expected = scipy_quad()(math.sqrt, 0.0, 1.0, epsabs=1e-7, epsrel=1e-9)
        return routine if found == (*expected, 0) and cut_short[2] else None
    except (AttributeError, ImportError, LookupError, TypeError, ValueError):
        return None


def run_quad(function: Any, work: Any) -> Any:
    """Gives SciPy's complaint, or None. With its full output, `quad` returns that and does not warn."""
    low, high, absolute, relative, limit = work[SETTINGS:]
    if limit < 1 or not (absolute > 0 or relative > 2e-14):
        return "the settings are out of range"
    if -math.inf < low < high < math.inf and (routine := bare_quad()):
        work[ANSWER], work[ERROR], complaint = routine(function, low, high, (), 0, absolute, relative, int(limit))
        return complaint or None
    found = scipy_quad()(function, low, high, (), 1, absolute, relative, int(limit))
    work[ANSWER], work[ERROR] = found[:2]
    return found[3] if len(found) > 3 else None


@lru_cache(maxsize=64)
def quad_arguments(callback: int, frame: int, work: int) -> tuple[Any, Any]:
    function = import_module("scipy").LowLevelCallable(CALLBACK_TYPE(callback), ctypes.c_void_p(frame))
    return function, WORK_TYPE.from_address(work)


def quad_from_kernel(callback: int, frame: int, work: int) -> Any:
    return run_quad(*quad_arguments(callback, frame, work))


def quad_entry() -> Any:
    return np.array([id(quad_from_kernel)], np.int64)


@njit
def integrate_callback(callback: Any, frame: Any, work: Any, entry: Any) -> None:
    if not python_call(entry[0], (callback, frame, np.int64(work.ctypes.data))):
        raise Fallback("SciPy doubts an integral")


def integrate_callback_in_python(function: Callable[[float], float], work: Any, entry: Any) -> None:
    if run_quad(function, work):
        raise Fallback("SciPy doubts an integral")


@requirement
def needs_quad() -> str:
    """`quad` takes a C function and its frame, tells of trouble as it is asked to, and `dblquad` is a nest of it."""
    integrate, tolerances = import_module("scipy.integrate"), {"epsabs": 1.49e-8, "epsrel": 1.49e-8}
    callback = CALLBACK_TYPE(lambda x, frame: math.sqrt(x) * (frame or 0))
    address, work = ctypes.cast(callback, ctypes.c_void_p).value or 0, WORK_TYPE()

    def complaint(limit: int) -> Any:
        work[SETTINGS:] = [0.0, 1.0, 1.49e-8, 1.49e-8, limit]
        return quad_from_kernel(address, 8, ctypes.addressof(work))

    def wave(y: float, x: float) -> float:
        return math.cos(x + 2 * y)

    def slice_at(x: float) -> Any:
        return integrate.quad(wave, 0, x, x)[0]

    agrees = (
        complaint(2)
        and not complaint(50)
        and (work[ANSWER], work[ERROR]) == integrate.quad(lambda x: math.sqrt(x) * 8, 0, 1)
        and integrate.dblquad(wave, 0, 1, 0, abs)[0] == integrate.quad(slice_at, 0, 1)[0]
        and has_defaults(integrate.quad, limit=50, **tolerances)
        and all(has_defaults(nest, **tolerances) for nest in (integrate.dblquad, integrate.tplquad))
    )
    return "" if agrees else "this SciPy's `quad` is called in another way"
