"""Interrupts Python code that runs for too long."""

import _thread
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_TIDYING_SECONDS = 30


class TimeUp(BaseException):
    """Not an `Exception`, so that the interrupted code's own handlers let it through."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `TimeUp` in the main thread after `seconds`, and again and again should it be swallowed.

    The block then ends in `TimeUp` whatever became of it. Numba's wrappers, for one, turn it into a `SystemError`.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    alarm = getattr(signal, "SIGALRM", signal.SIGTERM)
    done = threading.Event()
    main = threading.get_ident()

    raised_at: list[float] = []

    def interrupt(*_: object) -> None:
        is_tidying = raised_at and _is_unwinding() and time.monotonic() < raised_at[0] + _TIDYING_SECONDS
        if not (done.is_set() or is_tidying or _is_compiling()):
            raised_at.append(time.monotonic())
            raise TimeUp

    def ring() -> None:
        wait = seconds
        while not done.wait(wait):
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(main, alarm)
            else:
                _thread.interrupt_main(alarm)
            wait = 2.0

    previous = signal.signal(alarm, interrupt)
    clock = threading.Thread(target=ring, daemon=True)
    clock.start()
    try:
        yield
    finally:
        done.set()
        clock.join()
        signal.signal(alarm, previous)
        if raised_at and not isinstance(sys.exception(), KeyboardInterrupt):
            raise TimeUp


def _is_compiling() -> bool:
    """An exception could break Numba for good."""
    return any(frame.f_code.co_name == "_compile_for_args" for frame, _ in traceback.walk_stack(sys._getframe()))


def _is_unwinding() -> bool:
    """Whether a `finally` or an `__exit__` is running because time was up. It may be saving something."""
    error = sys.exception()
    while error and not isinstance(error, TimeUp):
        error = error.__context__
    return error is not None
