"""Numba, which is imported only once something has to be compiled."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from ..guards.concurrency import signals_held
from ..guards.environment import needs_numba


class NumbaOnDemand:
    """Stands for the module, and is false where that cannot be used. Any use of it imports Numba."""

    def __init__(self) -> None:
        self._waiting: list[Callable[[], object]] = []
        self._module: Any = None
        self._lock = threading.RLock()

    def once_imported(self, action: Callable[[], object]) -> None:
        with self._lock:
            if self._module:
                action()
            else:
                self._waiting.append(action)

    def __bool__(self) -> bool:
        if not self._module or self._waiting:
            with signals_held(), self._lock:
                if not needs_numba.problem():  # type: ignore[attr-defined]
                    self._module = sys.modules["numba"]
                    while self._waiting:
                        self._waiting.pop()()
        return bool(self._module)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module's globals ask for these.
            raise AttributeError(name)
        if not self:
            needs_numba()
        found = vars(self)[name] = getattr(self._module, name)
        return found


numba: Any = NumbaOnDemand()
