"""Decides, on each call, between a fast path and the original code."""

import atexit
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any

from .failures import RECORDS, Fallback, frames_of, package_of, pass_on_programs_error
from .stamps import unguarded_source, warn_once

UNBOUND: Any = object()
"""Stands for a variable that has no value yet."""

FALLBACK_PATIENCE = 32


class PathRecord:
    """What became of the calls of one fast path."""

    def __init__(self, name: str, stamp: str) -> None:
        self.name, self.stamp = name, stamp
        self.hits = self.streak = self.rest = 0
        self.reasons: dict[str, int] = defaultdict(int)
        self.fresh_caller: CodeType | None = None
        self.callers: dict[int, tuple[CodeType, bool]] = {}

    def admits(self, caller: CodeType) -> bool:
        if id(caller) not in self.callers:
            source = unguarded_source(caller.co_filename)
            is_fresh = source.region_stamps(self.name) == {self.stamp} and not source.missed_names(self.name)
            self.callers[id(caller)] = caller, is_fresh
        if self.callers[id(caller)][1]:
            self.fresh_caller = caller
            return True
        place = f"{caller.co_name} in {os.path.basename(caller.co_filename)}"
        warn_once(f"{place} was edited, so the original code runs. Run `speedwell fix` again to make it fast.")
        self.count("the original code was edited")
        return False

    def fell_back(self, error: Exception) -> None:
        self.count(str(error) if isinstance(error, Fallback) else type(error).__name__)
        packages = (package_of(frame.f_globals.get("__name__")) for frame in frames_of(error))
        if not isinstance(error, Fallback) and "numba" in packages:
            warn_once(f"Numba cannot compile or load a kernel ({type(error).__name__}), so the original code runs.")
            self.streak = max(self.streak, 2 * FALLBACK_PATIENCE)
        self.streak += 1
        if self.streak >= FALLBACK_PATIENCE:
            # Ever longer rests cost next to nothing, and still notice a later phase that the path does suit.
            self.rest = 1 << (self.streak - FALLBACK_PATIENCE)

    def count(self, reason: str) -> None:
        if reason in self.reasons or len(self.reasons) < 20:
            self.reasons[reason] += 1

    def report(self) -> None:
        print(f"speedwell: {self.name}: {self.hits} hits, {sum(self.reasons.values())} fallbacks", file=sys.stderr)
        for reason, count in self.reasons.items():
            print(f"speedwell:   {count} x {reason}", file=sys.stderr)


def records_beside(entry: Any) -> dict[str, PathRecord]:
    """Those of the entry's fast module, by name."""
    return _fast_module_of(entry).setdefault(RECORDS, {})  # type: ignore[no-any-return]


def _fast_module_of(entry: Any) -> Any:
    return getattr(entry, "__wrapped__", entry).__globals__


def unknown_path(name: str) -> Callable[..., Any]:
    """A fast module's `__getattr__`. IPython's second `%run` still has the module from before a new patch."""
    if name == "trips_over":
        return lambda iterable: iterable
    if not name.rpartition("_")[2].isdigit():
        raise AttributeError(name)
    warn_once("the fast paths have changed since they were imported, so the original code runs. Restart Python.")
    return lambda *inputs: None


def fast_path(stamp: str, script_only: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an entry callable from a guard: it gives the entry's results, or None if the original must run.

    A `script_only` path leaves some global temporaries unassigned, which a module that imported them would miss.
    """

    def decorate(entry: Callable[..., Any]) -> Callable[..., Any]:
        _fast_module_of(entry)["__getattr__"] = unknown_path
        mode = os.environ.get("SPEEDWELL", "").lower()
        if mode == "off":
            return lambda *inputs: None
        record = records_beside(entry)[entry.__name__] = PathRecord(entry.__name__, stamp)
        if mode == "report":
            atexit.register(record.report)

        def guarded(*inputs: Any) -> Any:
            if record.rest:
                record.rest -= 1
                record.reasons["not tried, after many fallbacks in a row"] += 1
                return None
            caller = sys._getframe(1)
            if caller.f_code is not record.fresh_caller and not record.admits(caller.f_code):
                return None
            if script_only and caller.f_globals.get("__name__") not in ("__main__", "__mp_main__"):
                record.count("the script was imported")
                return None
            try:
                results = entry(caller.f_globals, *inputs)
            except Exception as error:
                pass_on_programs_error(error)
                record.fell_back(error)
                return None
            record.hits += 1
            record.streak = 0
            return results

        return guarded

    return decorate
