"""What `import speedwell` offers, apart from `tune`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from speedwell.comparison.functions import compare_functions
from speedwell.report.comparison import Comparison


def compare(
    *functions: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    seconds: float = 2.0,
    exact: bool = False,
) -> Comparison:
    """Check that functions do the same as the first one, and race them for about `seconds`.

    Every call gets the arguments and the random generators as they are now, and so does the caller afterwards.
    Results, changes to the arguments, printed text and gradients must agree: up to rounding, or in every bit if
    `exact`. An exception in the first function is raised; one in another counts as a difference.
    """
    return Comparison(**vars(compare_functions(functions, args, kwargs, seconds, exact)))
