"""Ctrl-C and kills reach the program once, and no version of a file that may be the good one is lost."""

import os
import pty
import signal
import subprocess
import sys
import time

import pytest

SAVES_ON_EXIT = """
import os, time
with open("state.json", "w") as file:
    try:
        os.mkdir(os.path.join(os.environ["TMPDIR"], "ready"))
        time.sleep(100)
    finally:
        time.sleep(0.3)
        file.write("new")
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def signalled(project, program, words, *numbers):
    """What is then in the state file, and in the copies that were set aside."""
    project.write("main.py", program)
    project.write("state.json", "old")
    with project.start_speedwell(*words) as process:
        wait_for((project.temporary / "ready").exists)
        for number in numbers:
            process.send_signal(number)
            time.sleep(0.1)
        said = process.communicate(timeout=60)[1]
    assert process.returncode and "Traceback" not in said
    wait_for(lambda: not list(project.temporary.glob("speedwell-*")))
    kept = list(project.temporary.rglob("state.json"))
    assert signal.SIGKILL in numbers or all(str(project.temporary) in said for _ in kept)
    return (project / "state.json").read_text(), [path.read_text() for path in kept]


@pytest.mark.parametrize(
    ("words", "number", "left"),
    [
        (["fix", "main.py"], signal.SIGINT, ("new", ["old"])),
        (["compare", "main.py", "main.py"], signal.SIGINT, ("new", ["old"])),
        (["fix", "main.py"], signal.SIGTERM, ("old", [])),
        (["fix", "main.py"], signal.SIGKILL, ("old", ["new"])),
    ],
)
def test_an_interrupted_first_run_loses_nothing(project, words, number, left):
    assert signalled(project, SAVES_ON_EXIT, words, number) == left


def test_a_file_that_the_interrupt_left_empty_is_put_back(project):
    program = SAVES_ON_EXIT.replace('file.write("new")', "pass")
    assert signalled(project, program, ["fix", "main.py"], signal.SIGINT) == ("old", [])


def test_a_second_interrupt_kills_a_program_that_ignores_the_first(project):
    program = "import signal\nsignal.signal(2, signal.SIG_IGN)" + SAVES_ON_EXIT
    assert signalled(project, program, ["fix", "main.py"], signal.SIGINT, signal.SIGINT) == ("old", [])


COUNTS = """
import os, signal, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: got.append(number))
open("ready", "w").close()
for _ in range(600):
    time.sleep(0.05 * (not got))
time.sleep(0.6)
open("got", "w").write(str(got))
"""
TAKES_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY); from speedwell.cli import main; main()"


@pytest.mark.parametrize(("send", "number"), [(os.kill, 2), (os.killpg, 2), (os.killpg, 15)])
def test_a_profiled_program_on_a_terminal_gets_each_signal_once(project, send, number):
    project.write("main.py", COUNTS)
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-c", TAKES_TERMINAL, "profile", "main.py"]
    with subprocess.Popen(command, cwd=project.folder, stdin=terminal, start_new_session=True) as process:
        wait_for((project / "ready").exists)
        send(process.pid, number)
    os.close(keyboard)
    os.close(terminal)
    assert (project / "got").read_text() == f"[{number}]"
