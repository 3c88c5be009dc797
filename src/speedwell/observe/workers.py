"""Keeps the work of process pools in the program's own process, where it can be sampled and captured."""

import concurrent.futures
import multiprocessing.context
import multiprocessing.pool
from typing import Any

from speedwell.observe.child import Tool
from speedwell.observe.journal import Journal


class InlinePools(Tool):
    """Gives each pool one thread instead of its processes. No output of such a run is ever trusted."""

    def start(self, journal: Journal) -> None:
        def pool(processes: Any = None, initializer: Any = None, initargs: Any = (), *_: Any, **__: Any) -> Any:
            return multiprocessing.pool.ThreadPool(1, initializer, initargs)

        def executor(
            max_workers: Any = None, mp_context: Any = None, initializer: Any = None, initargs: Any = (), **_: Any
        ) -> Any:
            return concurrent.futures.ThreadPoolExecutor(1, initializer=initializer, initargs=initargs)

        multiprocessing.context.BaseContext.Pool = staticmethod(pool)  # type: ignore[assignment, method-assign]
        vars(multiprocessing)["Pool"] = pool
        vars(concurrent.futures)["ProcessPoolExecutor"] = executor
