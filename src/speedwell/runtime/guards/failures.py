"""Tells a fast path's own errors, after which the original runs, from the program's, which must reach it."""

import itertools
import os
import signal
import sys
from collections.abc import Iterator
from traceback import walk_tb
from types import FrameType

CALLED_PACKAGES = ("llvmlite", "numba", "numpy", "pandas", "scipy", "torch")
RECORDS = "FAST_PATHS"
"""A global that every fast module has."""
SUPPORT = __name__.removesuffix("guards.failures")


class Fallback(Exception):
    """A fast path declines this call. It has changed nothing, so the original code can run."""


class Committed(Exception):
    """Its cause struck after the fast path began to hand over its results, so the original cannot start again."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Fallback(reason)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_called_library(module: object) -> bool:
    """Whether guards and rewritten operations call it. A user's own `wave.py` is not the standard library's."""
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return package in CALLED_PACKAGES
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.modules and (not path.endswith(".py") or path.startswith(os.path.dirname(os.__file__)))


def frames_of(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in walk_tb(error.__traceback__)]


def causes_of(error: BaseException | None, call: FrameType) -> Iterator[BaseException]:
    """The error, and those raised under `call` that led to it. Numba wraps whatever strikes while it works."""
    while error is not None and error.__traceback__:
        frame: FrameType | None = error.__traceback__.tb_frame
        while frame is not None and frame is not call:
            frame = frame.f_back
        if frame is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def is_interruption(error: BaseException) -> bool:
    """Whether a signal handler raised it. A handler is installed, or holds the frame that it interrupted."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    for interrupted, frame in itertools.pairwise(frames_of(error)):
        given = (each for value in frame.f_locals.values() for each in (value if type(value) is tuple else [value]))
        if frame.f_code in handlers or any(each is interrupted for each in given):
            return True
    return not isinstance(error, Exception)


def pass_on_interruption(error: BaseException) -> None:
    """For an `except` clause that is about to carry on in another way."""
    for cause in causes_of(error, sys._getframe(1)):
        if is_interruption(cause):
            raise cause


def is_users_frame(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    is_library = is_called_library(name := frame.f_globals.get("__name__")) or package_of(name) == "speedwell"
    is_ours = RECORDS in frame.f_globals or str(name).startswith(SUPPORT)
    return not (is_library or is_ours or path.startswith("<") or f"-packages{os.sep}" in path)


def pass_on_programs_error(error: BaseException) -> None:
    """Raises what a signal handler, another thread or the user's own code raised, if that is behind `error`."""
    for cause in causes_of(error, frames_of(error)[0]):
        if isinstance(cause, Fallback):
            return
        if isinstance(cause, Committed):
            raise cause.__cause__ or cause
        # A MemoryError can strike between two writes.
        is_foreign = not is_called_library(type(cause).__module__) or isinstance(cause, MemoryError)
        if is_foreign or is_interruption(cause) or any(map(is_users_frame, frames_of(cause))):
            raise cause
