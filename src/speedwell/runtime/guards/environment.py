"""What a patch needs of the Python and the libraries that it runs under.

A requirement is a function that gives what is wrong, or "" if nothing is. Generated code and support code call it with
literal arguments only, so that `speedwell check` can find the call in a fast module and make it too:

    @requirement
    def needs_plain_sum(compensated: bool) -> str:
        return "" if ... else "this Python's `sum` rounds differently"
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from .failures import Fallback, pass_on_interruption
from .stamps import warn_once

OLDEST_NUMBA = (0, 62)


def requirement(find_problem: Callable[..., str]) -> Callable[..., None]:
    """The result is worked out once. Where it is not met, a call warns once and declines."""

    @functools.cache
    def problem(*arguments: Any) -> str:
        try:
            return find_problem(*arguments)
        except (ArithmeticError, AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
            pass_on_interruption(error)
            return f"a library has changed ({type(error).__name__}: {error})"

    @functools.wraps(find_problem)
    def insist(*arguments: Any) -> None:
        if found := problem(*arguments):
            warn_once(f"{found}, so the original code runs.")
            raise Fallback(found)

    insist.problem = problem  # type: ignore[attr-defined]
    return insist


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


@requirement
def needs_numba() -> str:
    try:
        import numba
    except (ImportError, OSError) as error:
        return "Numba is not installed" if getattr(error, "name", "") == "numba" else f"Numba does not load ({error})"
    if release_of(numba.__version__) < OLDEST_NUMBA:
        return f"Numba {numba.__version__} is older than {'.'.join(map(str, OLDEST_NUMBA))}"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else ""
