"""Who else could run while a kernel does: the program's other threads, and its signal handlers.

A kernel works on what was read when it started, and lets neither of them in until it ends.
"""

import _signal
import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

# Their threads and handlers draw bars, move messages or reap workers, and leave the program's data alone.
BYSTANDERS = (
    "IPython", "_pydev", "debugpy", "ipykernel", "multiprocessing.queues", "multiprocessing.resource_sharer", "pydevd",
    "pytest_timeout", "speedwell.", "tensorboard", "torch.", "tqdm", "wandb", "zmq",
)  # fmt: skip
SIGNAL_NAMES = "ALRM BREAK CHLD CONT HUP INT IO PIPE PROF QUIT TERM TSTP USR1 USR2 VTALRM WINCH XCPU"
WATCHED_SIGNALS = [int(number) for name in SIGNAL_NAMES.split() if (number := getattr(signal, f"SIG{name}", 0))]
_HARMLESS_HANDLERS: list[object] = []


def is_bystander(code: object) -> bool:
    return str(getattr(code, "__module__", None)).startswith(BYSTANDERS)


def has_other_threads() -> bool:
    if not _thread._count():
        return False
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return not all(is_bystander(thread) or is_bystander(getattr(thread, "_target", None)) for thread in others)


def has_signal_handlers() -> bool:
    handlers = list(map(_signal.getsignal, WATCHED_SIGNALS))  # `signal.getsignal` takes 30 times as long
    if handlers == _HARMLESS_HANDLERS:
        return False
    if any(callable(each) and each is not signal.default_int_handler and not is_bystander(each) for each in handlers):
        return True
    _HARMLESS_HANDLERS[:] = handlers
    return False


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """The program's handlers run afterwards. Numba's compiler would swallow what they raise, or be broken by it."""
    is_needed = threading.current_thread() is threading.main_thread() and has_signal_handlers()
    handlers = {number: signal.getsignal(number) for number in WATCHED_SIGNALS if is_needed}
    held = {number: handler for number, handler in handlers.items() if callable(handler)}
    arrived: list[int] = []
    try:
        for number in held:
            signal.signal(number, lambda number, frame: arrived.append(number))
        yield
    finally:
        for number, handler in held.items():
            signal.signal(number, handler)
        for number in arrived:
            held[number](number, sys._getframe())
