"""Programs that write, read their input, print timings, run for ever or get killed."""

import os
import pty
import signal
import time

import pytest


def test_a_program_that_appends_runs_once_unless_allowed(project):
    project.script("print(work(), file=open('log.txt', 'a'))")
    project.write("log.txt", "earlier\n")
    error = project.speedwell("fix", "main.py", status=1).stderr
    assert "appended to log.txt" in error and "--yes" in error
    assert len((project / "log.txt").read_text().splitlines()) == 2
    assert project.fix("--yes", "main.py")["changes"]
    assert len((project / "log.txt").read_text().splitlines()) == 3


def test_a_terminal_is_asked(project):
    project.script("print(work(rounds=8), file=open('log.txt', 'a'))")
    keyboard, terminal = pty.openpty()
    with project.start_speedwell("fix", "main.py", stdin=terminal) as process:
        while "appended to log.txt" not in (line := process.stderr.readline()):
            assert line
        os.write(keyboard, b"n\n")
        try:
            assert "stopped after one run" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    os.close(keyboard)
    os.close(terminal)


def test_what_stays_on_disk_is_the_first_runs_output(project):
    project.script("""
        import os, sys
        os.mkdir("out")
        result = work(int(sys.stdin.read()))
        np.save("out/result.npy", [result])
        open(f"out/run-{os.getpid()}.txt", "w").write("done")
        print(repr(float(result)))
    """)
    report = project.fix("main.py", input="7", REWRITES="rounding")
    assert [change["grade"] for change in report["changes"]] == ["rounding"]
    assert len(list((project / "out").iterdir())) == 2
    kept = (project / "out/result.npy").read_bytes()
    (project / "out").rename(project / "old")
    project.python("main.py", input="7")
    assert kept == (project / "out/result.npy").read_bytes()


def test_a_file_that_differs_blocks_the_patch_even_if_a_subprocess_wrote_it(project):
    project.script("""
        import os
        work()
        os.system(f"echo {[energy(np.linspace(0, k, 999)).hex() for k in range(9)]} > bits.txt")
    """)
    report = project.fix("main.py", REWRITES="rounding")
    assert not report["changes"] and "bits.txt" in report["notes"][0]
    assert "changed the output" in report["left_alone"][0]["reason"]
    left = (project / "bits.txt").read_text()
    project.python("main.py")
    assert left == (project / "bits.txt").read_text()


def test_timings_and_unseeded_numbers_do_not_block_a_patch(project):
    project.script("""
        import datetime, time
        start = time.time()
        print(datetime.datetime.now(), "result", work(None), f"took {time.time() - start:.0f} s")
    """)
    report = project.fix("main.py")
    assert report["changes"] and "differs from run to run" in report["notes"][0]


def test_a_budget_stops_an_endless_run_and_keeps_its_checkpoint(project):
    project.script("while True:\n    open('state.txt', 'w').write(str(work(rounds=2)))")
    project.write("state.txt", "precious")
    report = project.fix("--budget", "1.5", "main.py")
    assert report["changes"] and report["timing"] is None and "no whole run was compared" in report["notes"][0]
    assert (project / "state.txt").read_text() == "precious"


def test_data_over_the_capture_limit_is_refused(project):
    project.script("print(work(rounds=8))")
    report = project.fix("--capture-limit", "1", "main.py")
    assert not report["changes"] and "capture limit of 1 MB" in report["left_alone"][0]["reason"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        with open(f"/proc/{process}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_kill_leaves_no_process_and_no_captured_data(project, number):
    project.script("""
        import os, time
        marker, pids = (os.path.join(os.environ["TMPDIR"], name) for name in ("ran", "pids"))
        if os.path.exists(marker):
            if helper := os.fork():
                os.symlink(f"{os.getpid()} {helper}", pids)
            time.sleep(100)
        open(marker, "w").close()
        print(work(rounds=8), file=open("result.txt", "w"))
    """)
    source = (project / "main.py").read_bytes()
    with project.start_speedwell("fix", "--apply", "main.py") as process:
        wait_for((project.temporary / "pids").is_symlink)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1] and process.returncode
    wait_for(lambda: not any(map(is_running, os.readlink(project.temporary / "pids").split())))
    wait_for(lambda: not list(project.temporary.glob("speedwell-*")))
    assert (project / "main.py").read_bytes() == source
    assert float((project / "result.txt").read_text()) > 0


WATCHER = """
import os, sys
log = os.open(os.environ["SOCKET_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
os.write(log, b"started ")
sys.addaudithook(lambda event, _: event.startswith("socket.") and os.write(log, event.encode() + b" "))
"""


def test_nothing_uses_the_network(project):
    site = project.temporary.parent
    (site / "sitecustomize.py").write_text(WATCHER)
    project.script()
    path = os.pathsep.join([str(site), os.path.dirname(__file__)])
    assert project.fix("main.py", PYTHONPATH=path, SOCKET_LOG=str(site / "log"))["changes"]
    events = (site / "log").read_text().split()
    assert len(events) > 1 and set(events) <= {"started", "socket.gethostname"}
