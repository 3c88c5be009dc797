"""An object in a process of its own, so that a runtime's crash or hang costs one entrant and no more."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from speedwell.errors import UserError
from speedwell.tune.runtimes import switch_off_telemetry

SILENCE_SECONDS = 900


class WorkerFailed(Exception):
    """The call raised, or the process died. The message is one line, for the table."""


def one_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return " ".join(lines)[:300] or type(error).__name__


def serve(connection: Connection, log: Path, factory: Callable[[Callable[[Any], None]], Any]) -> None:
    # Ctrl-C is the parent's to handle. Should the parent be killed outright, this process follows it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, args=(log,), daemon=True).start()
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    switch_off_telemetry()
    served = factory(lambda event: connection.send(("event", event)))
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(("result", getattr(served, method)(*arguments)))
        except UserError as error:
            connection.send(("user error", str(error)))
        except Exception as error:
            connection.send(("failure", one_line(error)))


def exit_with_parent(log: Path) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        log.unlink(missing_ok=True)
        os._exit(1)


class Worker:
    """Calls methods of `factory(send)` in a new process. What that passes to `send` arrives at `on_event`."""

    def __init__(
        self, factory: Callable[[Callable[[Any], None]], Any], on_event: Callable[[Any], None] = lambda event: None
    ) -> None:
        context = multiprocessing.get_context("spawn")
        descriptor, name = tempfile.mkstemp(prefix="speedwell-", suffix=".log")
        os.close(descriptor)
        self._log, self._on_event = Path(name), on_event
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, self._log, factory), daemon=True)
        self._process.start()
        theirs.close()

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self._connection.send((method, arguments))
            while self._connection.poll(SILENCE_SECONDS):
                kind, value = self._connection.recv()
                if kind == "result":
                    return value
                if kind != "event":
                    raise UserError(value) if kind == "user error" else WorkerFailed(value)
                self._on_event(value)
        except (EOFError, ConnectionError):
            raise WorkerFailed(self._cause_of_death()) from None
        self._process.kill()
        raise WorkerFailed(f"it gave no answer for {SILENCE_SECONDS} seconds")

    def _cause_of_death(self) -> str:
        self._process.join()
        code = self._process.exitcode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"its process crashed ({cause}) {last_words[:200]}".strip()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()
        self._log.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
