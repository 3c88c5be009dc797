"""The class that a patch derives a heap kernel from if that meets NumPy. No other patch carries any of this."""

import warnings
from typing import Any

import numpy as np

from ..guards.failures import Fallback, require
from ..native.language import outlined
from ..native.linking import Linked
from .array_objects import OBJECT_EXTENSIONS
from .arrays import put_bytes_back
from .cells import Py
from .elementwise import OPERATOR_EXTENSIONS
from .entry import HeapKernel
from .giving import GIVING
from .indexing import CONTAINER_EXTENSIONS
from .numpy_api import needs_known_numpy
from .numpy_draws import DRAW_EXTENSIONS
from .numpy_scalars import SCALAR_EXTENSIONS
from .running import take_run_and_give

EVERY_WARNING_RAISES = ("error", None, Warning, None, 0)


@outlined
def run_or_put_back(errand: Py) -> None:
    """A trial, too, hands nothing back."""
    try:
        take_run_and_give(errand)
    except Fallback:
        if not GIVING.has_begun:
            put_bytes_back()
        raise
    if not GIVING.has_begun:
        put_bytes_back()


class NumpyKernel(HeapKernel):
    extensions = (
        DRAW_EXTENSIONS, OBJECT_EXTENSIONS, SCALAR_EXTENSIONS, OPERATOR_EXTENSIONS, CONTAINER_EXTENSIONS,
        {take_run_and_give: run_or_put_back},
    )  # fmt: skip

    def check_links(self, module: dict[str, Any]) -> None:
        """NumPy imports `np.random`, which a link may name, only when `needs_known_numpy` asks for it."""
        needs_known_numpy()
        modes = np.geterr()
        is_usual = modes["under"] == "ignore" and {"ignore", "warn", "raise"}.issuperset(modes.values())
        require(is_usual, "NumPy is set to report underflow, or to hand its errors to the program")
        super().check_links(module)

    def linked(self, is_recording: bool) -> Linked:
        needs_known_numpy()
        return super().linked(is_recording)

    def enter(self, linked: Linked, *arguments: Any) -> None:
        """Where NumPy warns, the kernel gives up. `catch_warnings` would make Python repeat its earlier warnings."""
        filters: Any = warnings.filters
        filters.insert(0, EVERY_WARNING_RAISES)
        try:
            linked.run(*arguments)
        finally:
            filters.remove(EVERY_WARNING_RAISES)
