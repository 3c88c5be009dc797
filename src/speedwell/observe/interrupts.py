"""Ctrl-C and polite kills: holding them back, and passing each on to the program exactly once."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

POLITE = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
_held: list[int] = []

# It is started with the signals blocked. Asked about one, it says whether that is pending, and clears it.
_WITNESS = """\
import signal, sys
for number in map(int, sys.stdin):
    print(int(number in signal.sigpending() and signal.sigwait([number]) > 0), flush=True)
"""


def _hold(number: int, _: object) -> None:
    _held.append(number)


@contextlib.contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Hold the signals back until the outermost such block ends. The list has those that have come so far."""
    if threading.current_thread() is not threading.main_thread():
        yield []
        return
    numbers = [number for number in POLITE if signal.getsignal(number) not in (signal.SIG_IGN, _hold)]
    previous = {number: signal.signal(number, _hold) for number in numbers}
    try:
        yield _held
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if previous and _held:
            first = _held[0]
            _held.clear()
            signal.raise_signal(first)


def pass_on(child: subprocess.Popen[bytes], number: int) -> None:
    """To a child that leads a process group. As from a terminal, all but `kill`'s own signal reach its workers too."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if not hasattr(os, "killpg"):
            pass  # the console has told it already
        elif number == signal.SIGTERM:
            child.send_signal(number)
        else:
            os.killpg(child.pid, number)


def kill_group(child: subprocess.Popen[bytes], patience: float) -> None:
    """Whatever is left of the child's process group after so many seconds."""
    deadline = time.monotonic() + patience
    with contextlib.suppress(ProcessLookupError, PermissionError):
        while hasattr(os, "killpg") and time.monotonic() < deadline:
            os.killpg(child.pid, 0)
            time.sleep(0.02)
        os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
    child.wait()


@contextlib.contextmanager
def group_witness() -> Iterator[Callable[[int], bool]]:
    """Tells whether a signal that came here went to this whole process group. Only another member can know."""
    if not hasattr(signal, "pthread_sigmask"):
        yield lambda number: number == signal.SIGINT
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, POLITE)
    try:
        command = [sys.executable, "-I", "-S", "-c", _WITNESS]
        witness = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def saw(number: int) -> bool:
        assert witness.stdin and witness.stdout
        witness.stdin.write(b"%d\n" % number)
        return witness.stdout.readline() == b"1\n"

    with witness:
        yield saw
