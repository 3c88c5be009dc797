import os
import select
import threading

from speedwell.observe.launch import Launcher
from speedwell.observe.program import Program


def test_what_is_typed_after_the_program_ended_is_left_for_the_prompt(tmp_path, monkeypatch):
    (tmp_path / "main.py").write_text("")
    reading, typing = os.pipe()
    wait_for_input = select.select
    # With no time limit, the wait for input is sure to outlast the program.
    monkeypatch.setattr(select, "select", lambda *files: wait_for_input(*files[:3]))
    earlier_threads, own_input = set(threading.enumerate()), os.dup(0)
    os.dup2(reading, 0)
    try:
        with Launcher() as launcher:
            launcher.run(Program("main.py", (), str(tmp_path)))
            os.write(typing, b"n\n")
            os.close(typing)
            for thread in set(threading.enumerate()) - earlier_threads:
                thread.join(30)
            assert os.read(0, 10) == b"n\n"
    finally:
        os.dup2(own_input, 0)
        os.close(own_input)
        os.close(reading)
