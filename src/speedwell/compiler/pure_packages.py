"""The libraries whose functions and methods only compute, and the exceptions to that.

A kernel may have Python make any such call, and may be run twice. `ops/core/library_trials.py` is a second line of
defence: it refuses a call that changes an operand, draws from NumPy's generator, or does not repeat its result.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

PACKAGES = frozenset({
    "cmath", "math", "statistics", "numpy", "numpy.fft", "numpy.lib.scimath", "numpy.linalg", "numpy.polynomial",
    "scipy.cluster.hierarchy", "scipy.cluster.vq", "scipy.constants", "scipy.fft", "scipy.fftpack", "scipy.integrate",
    "scipy.interpolate", "scipy.linalg", "scipy.ndimage", "scipy.optimize", "scipy.signal", "scipy.signal.windows",
    "scipy.sparse", "scipy.sparse.csgraph", "scipy.sparse.linalg", "scipy.spatial", "scipy.spatial.distance",
    "scipy.spatial.transform", "scipy.special", "scipy.stats",
})  # fmt: skip
_HOMES_OF_OBJECTS = re.compile(r"(numpy\.polynomial|scipy\.(interpolate|signal|sparse|spatial|stats))\b")
_OTHER_CLASSES = frozenset({("numpy", "poly1d"), ("statistics", "NormalDist"), ("builtins", "SuperLU")})

_EXCEPTIONS = {
    "reads or writes a file or a screen": r"""
        (save|load|show|dump).* fromfile fromregex genfromtxt memmap tofile info test dendrogram .*_plot_2d fmin fmin_.*
    """,
    "reads or changes a setting": r"""
        set_.* [gs]et(err|errcall|bufsize) get_workers errstate .*options .*_backend use_solver
    """,
    "changes an argument": r"""
        at byteswap copyto fill fill_diagonal itemset place put put_along_axis putmask setdiag setfield
        setflags sort_indices sum_duplicates eliminate_zeros prune add_points add_xi extend close pop popitem
        setdefault update clear clean_up check_format sort_vertices.*
    """,
    "draws random numbers": r"""
        q?rvs rand random.* integers reset fast_forward kmeans2? eigs eigsh svds lobpcg onenormest expm_multiply logm
        fractional_matrix_power qmc_quad quadratic_assignment
    """,
    "depends on where an array lies in memory": r"""
        empty empty_like ndarray frombuffer from_dlpack shares_memory may_share_memory isfortran require view getfield
    """,
}
_IN_PLACE_METHODS = frozenset({"partition", "resize", "sort"})
_KEYWORDS_WITH_EFFECTS = re.compile(r"out|output|overwrite_.*|in_?place|disp|verbose|show|plot|printmessg|measure")
_KEYWORDS_OF_DRAWS = frozenset({"rng", "random_state", "seed"})
_DRAWS_IF_LARGE = re.compile(r"scipy\.(sparse\..*\.expm|stats\._multivariate\.(log)?cdf)")
"""By module and name, since others of the same name never draw. A trial on small operands would not show it."""


def is_pure_package(module: str) -> bool:
    return module in PACKAGES or module.startswith("numpy.polynomial.")


def is_pure_class(cls: type) -> bool:
    """Whether its objects are made once and then only asked, as a spline or a sparse matrix is."""
    if issubclass(cls, tuple | BaseException) or any(base.__name__ == "LinearOperator" for base in cls.__mro__):
        return False
    return bool(_HOMES_OF_OBJECTS.match(cls.__module__)) or (cls.__module__, cls.__name__) in _OTHER_CLASSES


def effect_of_name(name: str, is_method: bool) -> str | None:
    """What keeps a function of one of these packages out of kernels, as the end of a sentence about it."""
    if is_method and name in _IN_PLACE_METHODS:
        return "changes an argument"
    found = (effect for effect, names in _EXCEPTIONS.items() if re.fullmatch("|".join(names.split()), name))
    return next(found, None)


def effect_of_arguments(
    function: Any, args: tuple[Any, ...], keywords: dict[str, Any], is_off: Callable[[Any], bool]
) -> str | None:
    """The same for one way of calling it. `is_off` tells whether an argument is known to be None or False."""
    if _DRAWS_IF_LARGE.fullmatch(f"{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}"):
        return "draws random numbers"
    try:
        signature = inspect.signature(function)
        keywords = keywords | signature.bind_partial(*args).arguments
        if _KEYWORDS_OF_DRAWS & set(signature.parameters):
            return "draws random numbers"
    except (TypeError, ValueError):
        pass
    names = (name for name, value in keywords.items() if _KEYWORDS_WITH_EFFECTS.fullmatch(name) and not is_off(value))
    return next((f"does more than give a result, with `{name}=`" for name in names), None)
