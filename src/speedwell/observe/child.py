"""The child process: it starts the tools that it was given, and runs the program as `python` would."""

import builtins
import os
import pickle
import runpy
import signal
import sys
import threading
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import ModuleType

from speedwell.observe.journal import Journal
from speedwell.observe.limits import TimeUp, time_limit
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import Program
from speedwell.runtime.guards.nesting import room_to_recurse

JOB_VARIABLE = "SPEEDWELL_JOB"
_OWN_FRAMES = 10


class Tool:
    """Something that rides along in the program's process. It is pickled there, and reports through the journal."""

    def start(self, journal: Journal) -> None:
        """Called before the program starts."""

    def start_in_worker(self, journal: Journal) -> None:
        """Called in each Python process that the program starts afresh."""

    def finish(self, journal: Journal) -> None:
        """Called once the program has ended, however it did."""


@dataclass(frozen=True)
class Job:
    program: Program
    journal: Journal
    overlay: Overlay
    tools: tuple[Tool, ...]
    budget: float | None


@dataclass(frozen=True)
class Stopped:
    """The event of a program that was cut short by its budget."""


def cancellation_of(journal: Journal) -> str:
    """A file that appears when the run is no longer wanted, so that the tools need not finish."""
    return f"{journal.path}-cancelled"


def _load_job() -> Job:
    with open(os.environ[JOB_VARIABLE], "rb") as file:
        job: Job = pickle.load(file)
    job.overlay.install()
    return job


def enter_worker() -> None:
    job = _load_job()
    for tool in job.tools:
        tool.start_in_worker(job.journal)


def main(path_for_workers: str) -> None:
    job = _load_job()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [path_for_workers, os.environ.get("PYTHONPATH")]))
    process = os.getpid()
    stopped = False
    with room_to_recurse():
        for tool in job.tools:
            tool.start(job.journal)
    try:
        with time_limit(job.budget):
            _run(job.program, job.overlay)
            _await_threads()
    except TimeUp:
        stopped = True
        job.journal.write(Stopped())
    except (Exception, KeyboardInterrupt) as error:
        _print_as_python_would(error)
        sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)
    finally:
        if os.getpid() == process and not os.path.exists(cancellation_of(job.journal)):
            with room_to_recurse():
                for tool in reversed(job.tools):
                    tool.finish(job.journal)
    if stopped:
        sys.stdout.flush()
        os._exit(0)  # its threads and workers would carry on


def _await_threads() -> None:
    """As the interpreter does on exit, except that the tools may still import whatever they like."""
    vars(threading)["_shutdown"]()
    vars(threading)["_SHUTTING_DOWN"] = False


def _print_as_python_would(error: BaseException) -> None:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)


def _run(program: Program, overlay: Overlay) -> None:
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    sys.argv = [program.target, *program.arguments]
    if program.is_module:
        sys.path.insert(0, os.getcwd())
        vars(runpy)["_run_module_as_main"](program.target)
        return
    filename = os.path.abspath(program.target)
    sys.path.insert(0, os.path.dirname(os.path.realpath(filename)))
    loader = SourceFileLoader("__main__", filename)
    vars(module).update(__file__=filename, __cached__=None, __loader__=loader)
    with room_to_recurse(_OWN_FRAMES):
        code = overlay.code_for(filename) or loader.source_to_code(loader.get_data(filename), filename)
    exec(code, vars(module))
