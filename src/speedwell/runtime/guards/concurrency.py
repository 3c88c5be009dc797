"""Who else could run while a kernel does: the program's other threads, and its signal handlers.

A kernel works on what was read when it started, though its polls let both of them run.
"""

import _signal
import _thread
import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

# Their threads and handlers draw bars, move messages or reap workers, and leave the program's data alone.
BYSTANDERS = (
    "IPython", "_pydev_bundle", "_pydevd_bundle", "debugpy", "execnet", "ipykernel", "multiprocessing.queues",
    "multiprocessing.resource_sharer", "pydevd", "pytest_timeout", "speedwell", "tensorboard", "tensorboardX", "torch",
    "tqdm", "wandb", "zmq",
)  # fmt: skip
SIGNAL_NAMES = "ALRM BREAK CHLD CONT HUP INT IO PIPE PROF QUIT TERM TSTP USR1 USR2 VTALRM WINCH XCPU"
WATCHED_SIGNALS = [int(getattr(signal, f"SIG{name}")) for name in SIGNAL_NAMES.split() if hasattr(signal, f"SIG{name}")]
MAIN_THREAD = threading.main_thread().ident
_HARMLESS_HANDLERS: list[object] = []


@functools.cache
def is_bystander(module: object) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in BYSTANDERS)


def starting_module(frame: FrameType | None) -> object:
    """The module whose code a thread was started with."""
    module = None
    while frame:
        if frame.f_globals.get("__name__") != "threading":
            module = frame.f_globals.get("__name__")
        frame = frame.f_back
    return module


def has_other_threads() -> bool:
    """By their frames, since `threading` does not know a thread that Qt or `_thread` started."""
    own = _thread.get_ident()
    if not _thread._count() and own == MAIN_THREAD:
        return False
    return not all(
        number == own or is_bystander(starting_module(frame)) for number, frame in sys._current_frames().items()
    )


def is_programs_handler(handler: object) -> bool:
    is_own = callable(handler) and handler is not signal.default_int_handler
    return is_own and not is_bystander(getattr(handler, "__module__", None))


def has_signal_handlers() -> bool:
    handlers = list(map(_signal.getsignal, WATCHED_SIGNALS))  # `signal.getsignal` takes 30 times as long
    if handlers == _HARMLESS_HANDLERS:
        return False
    if any(map(is_programs_handler, handlers)):
        return True
    _HARMLESS_HANDLERS[:] = handlers
    return False


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Numba's compiler would swallow what a handler raises, or be broken by it. So the program's run afterwards.

    Ctrl-C must not wait for that. Its handler runs at once, and what it raised is raised again if it got lost.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: _signal.getsignal(number) for number in WATCHED_SIGNALS if is_main}
    held = {number: handler for number, handler in handlers.items() if callable(handler)}
    arrived: list[int] = []
    raised: list[BaseException] = []

    def stand_in(number: int, frame: FrameType | None) -> None:
        if is_programs_handler(held[number]):
            return arrived.append(number)
        try:
            held[number](number, frame)
        except BaseException as error:
            raised.append(error)
            raise

    if any(getattr(handler, "__code__", None) is stand_in.__code__ for handler in held.values()):
        held.clear()  # One compilation has started another.
    try:
        for number in held:
            signal.signal(number, stand_in)
        yield
    finally:
        for number, handler in held.items():
            signal.signal(number, handler)
        for number in arrived:
            held[number](number, sys._getframe())
        if raised:
            raise raised[0]
