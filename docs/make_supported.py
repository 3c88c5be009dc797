"""Writes supported.md from the op table. A test fails if the two differ."""

import textwrap
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from speedwell.compiler.ops.scipy.integrals import INTEGRALS
from speedwell.compiler.ops.scipy.per_item_calls import DEFINITIONS
from speedwell.compiler.ops.scipy.roots import ROOT_FINDERS
from speedwell.compiler.pure_packages import PACKAGES
from speedwell.compiler.stage.outside import library_path
from speedwell.compiler.stage.rules import TABLE

HOMES = (
    "builtins",
    "math",
    "cmath",
    "itertools",
    "functools",
    "collections",
    "heapq",
    "bisect",
    "operator",
    "copy",
    "statistics",
    "numpy",
    "numpy.linalg",
    "numpy.lib.stride_tricks",
)

INTRODUCTION = """\
# What compiles with Numba

`python docs/make_supported.py` writes this page from the compiler's table of operations. A listed function may still be
refused for an unusual argument or type, and `fix` then names the line and the reason. What Numba cannot take, such as
recursion and linked structures, may get a [heap kernel](objects.md). [PyTorch](pytorch.md) has its own page too.

| | compiles | does not |
| --- | --- | --- |
| Statements | assignment, `if`, `for`, `while`, `break`, `continue`, `return`, `assert`, `raise`, `try`, nested functions, `del`, `import` of a loaded module | `with` (but for `np.errstate`), `match`, `async`; but [a trip that meets one runs in Python](loops.md) |
| Functions | helpers, methods, properties, lambdas, closures, generators, `@njit` functions on 64-bit types | recursion, functions without source |
| Numbers | `bool`, `int`, `float`, `complex`, and NumPy's scalars | ints beyond 64 bits, `float16`, `Decimal`, `Fraction` |
| Arrays | any rank and layout; slices, masks, gathers and scatters | arrays of strings or objects; writing one field of records while using another; subclasses other than `np.matrix` |
| Random draws | the distributions among the methods below, from `random`, `np.random`, a `RandomState` or a `Generator`, with the same stream | draws inside `@njit` code; bit generators that are not NumPy's own |
| SciPy's solvers | `quad` and its nests, and the root finders below, [with a compiled function](libraries.md). Outside a kernel, [`odeint`, `solve_ivp`, `minimize`, `curve_fit`, `fsolve` and their kin](libraries.md#solvers) | `newton` without `fprime`: only the function that it calls can be patched |
| pandas | row loops over numeric and string columns, with `iterrows`, `itertuples`, `apply`, `.loc`, `.iloc` and `.at`; masks and sums over columns inside a loop; times and their differences | `groupby`, `merge`, and arithmetic on rows with different labels |
| Containers | tuples, lists, comprehensions, dicts, sets, deques, enumerations and objects, made in the loop or before it; comparisons of lists; dicts and sets that grow | linked structures, such as trees of objects; a loop over a set; removing from a dict or a set |
| Types | a variable that holds a number, a list, an array or None, depending on the data | a lambda that is chosen by the data |
| Strings | one of a few known strings; the digits of an integer, as in `format(n, "04b")` | a string that a loop builds |
"""


def _listing(title: str, names: set[str]) -> str:
    return f"\n## {title}\n\n" + textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120) + "\n"


def page() -> str:
    for home in HOMES:
        import_module(home)
    functions: dict[str, set[str]] = defaultdict(set)
    for key in TABLE:
        if (path := library_path(key)) and not path[1].startswith("_"):
            functions[path[0].lstrip("_")].add(path[1])  # `heappush` is defined in `_heapq`
    members = {key for key in TABLE if isinstance(key, str) and key.startswith(".") and not key.startswith("._")}
    sections = [_listing(f"`{home}`", functions[home]) for home in HOMES if functions[home]]
    integrals = (f"scipy.integrate.{n}" for n in INTEGRALS)
    sections += [
        _listing("SciPy", {*DEFINITIONS, *integrals, *ROOT_FINDERS}),
        _listing("Methods and attributes", members),
        _listing("Packages whose other functions a kernel calls through Python", set(PACKAGES)),
    ]
    return INTRODUCTION + "".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("supported.md").write_text(page())
