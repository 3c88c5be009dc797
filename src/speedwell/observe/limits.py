"""Interrupts Python code that runs for too long."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class TimeUp(BaseException):
    """Not an `Exception`, so that the interrupted code's own handlers let it through."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `TimeUp` in the main thread after `seconds`, and again and again should it be swallowed."""
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    alarm = getattr(signal, "SIGALRM", signal.SIGTERM)
    done = threading.Event()
    main = threading.get_ident()

    def interrupt(*_: object) -> None:
        if not done.is_set():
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
