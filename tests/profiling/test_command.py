import json
import os
import pstats
import re
import signal
import subprocess
import sys
from collections import Counter

import pytest

from speedwell.errors import UserError
from speedwell.report.saved import as_json, load

SPIN = """
import sys, time
def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
"""
COUNTED = """
import threading
def twin(n):
    return n + 1
def other(n):
    return n + 1
def work():
    for n in range(300):
        twin(n)
    other(0)
thread = threading.Thread(target=work)
thread.start()
thread.join()
work()
"""


def seconds_by(profile, key):
    seconds = Counter()
    for sample in profile["samples"]:
        seconds[key(sample)] += sample["seconds"]
    return seconds


def functions(profile):
    return {place[1] for sample in profile["samples"] for place in sample["places"]}


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit(7)", 7), ("raise KeyError('lost')", 1)])
def test_any_ending_gives_the_profile_and_its_status(folder, ending, status):
    profile = folder.profile(f"{SPIN}spin(0.1)\n{ending}", status=status)
    assert "spin" in functions(profile)
    assert profile["status"] == status
    assert "speedwell" not in folder.screen.stderr
    assert ("KeyError: 'lost'" in folder.screen.stderr) == (status == 1)


def test_ctrl_c_gives_the_profile_so_far(folder):
    folder.write(f"{SPIN}spin(0.1)\nprint('ready', flush=True)\nspin(100)")
    command = [sys.executable, "-m", "speedwell", "profile", "main.py"]
    with subprocess.Popen(command, cwd=folder.path, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        assert run.stdout.readline() == "ready\n"
        os.killpg(run.pid, signal.SIGINT)
        assert "spin" in run.communicate(timeout=60)[0]
    assert run.returncode == 130


def test_a_module_gets_its_arguments_and_input(folder):
    folder.write("import sys\nprint(sys.argv[1:], input())", "tool.py")
    assert folder.speedwell("profile", "-m", "tool", "--top", "x", input="hi\n").stdout.startswith(
        "['--top', 'x'] hi\n"
    )


def test_libraries_imports_and_threads(folder):
    profile = folder.profile(
        SPIN + "import threading, numpy as np\na = np.ones(2_000_000)\n"
        "for _ in range(40):\n    np.roll(a, 1)\n"
        "worker = threading.Thread(target=spin, args=(0.2,))\nworker.start()\nworker.join()"
    )
    found = seconds_by(profile, lambda s: (s["activity"], s["thread"], s["library"], *(p[2] for p in s["places"][-1:])))
    assert found["starting", "main", "imports", folder.line("import threading")]
    assert found["running", "main", "numpy.roll", folder.line("np.roll")]
    assert found["waiting", "main", "threading.Thread.join", folder.line("join")]
    assert any(key[:2] == ("running", "other") for key in found)


@pytest.mark.parametrize("mode", ["lines", *["sample"] * (sys.version_info >= (3, 12))])
def test_an_operator_that_holds_the_gil_keeps_its_time(folder, mode):
    profile = folder.profile(
        "def work(n):\n    y = n ** 900_000\n    y = 0\n    abs(n)\nwork(7)\nabs(1)", "--mode", mode
    )
    assert seconds_by(profile, lambda sample: sample["places"][-1][2]).most_common(1)[0][0] == 2


def test_looking_at_variables_does_not_keep_them_alive(folder):
    folder.profile(
        """
        import time, weakref
        class Thing:
            size = 10 ** 5000
        def main():
            end, kept, huge = time.perf_counter() + 0.4, 0, Thing.size
            while time.perf_counter() < end:
                thing = Thing()
                alive = weakref.ref(thing, None if huge else print)
                del thing
                kept += alive() is not None
            print("kept", kept)
        main()
        """
    )
    assert folder.screen.stdout.startswith("kept 0\n")


def test_lines_are_counted_exactly(folder):
    hits = {one["place"][2]: one["count"] for one in folder.profile(COUNTED, "--mode", "lines")["counts"]}
    assert [hits[line] for line in (3, 5, 7, 8, 9, 13)] == [600, 2, 602, 600, 2, 1]


def test_lines_mode_runs_numba(folder):
    pytest.importorskip("numba")
    text = "import numba\n" + "".join(f"@numba.njit\ndef {name}(n):\n    return n + 1\n" for name in "fg")
    folder.profile(text + "print(f(g(1)))", "--mode", "lines")
    assert folder.screen.stdout.startswith("3\n")


def test_calls_are_counted_exactly(folder):
    profile = folder.profile(COUNTED, "--mode", "calls", "--pstats", "stats", "--sort", "calls", "--top", "1")
    calls = {one["place"][1]: one["count"] for one in profile["counts"]}
    assert calls == {"twin": 600, "other": 2, "work": 2, "<module>": 1}
    assert pstats.Stats(str(folder / "stats")).get_stats_profile().func_profiles["twin"].ncalls == "600"


def test_saved_profiles(folder):
    profile = folder.profile(f"{SPIN}spin(0.1)", "--speedscope", "scope.json")
    assert folder.speedwell("show", "p.json").stdout.strip() == folder.screen.stdout.strip()
    assert json.loads(as_json(load(folder / "p.json"))) == profile

    scope = json.loads((folder / "scope.json").read_text())
    (thread,) = scope["profiles"]
    assert sum(thread["weights"]) == pytest.approx(sum(sample["seconds"] for sample in profile["samples"]))
    assert any(scope["shared"]["frames"][stack[-1]]["name"].startswith("spin:") for stack in thread["samples"])

    for name, seconds in (("a.json", 3.0), ("b.json", 1.0)):
        sample = {**profile["samples"][0], "places": [["main.py", "spin", 4]], "seconds": seconds}
        (folder / name).write_text(json.dumps({**profile, "samples": [sample], "findings": []}))
    assert re.search(r"3.00 s +1.00 s +-2.00 s .* spin", folder.speedwell("show", "a.json", "b.json").stdout)

    for change, complaint in [
        ({"format": 2}, "format 2"),
        ({"samples": [3]}, "damaged"),
        ({"kind": 1}, "not a profile"),
    ]:
        (folder / "bad.json").write_text(json.dumps({**profile, **change}))
        with pytest.raises(UserError, match=complaint):
            load(folder / "bad.json")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("profile missing.py", "cannot read missing.py"),
        ("profile --pstats out main.py", "needs --mode calls"),
        ("profile --html main.py main.py", "will not write over"),
        ("profile --html out --json out main.py", "both name"),
        ("show main.py", "not a profile"),
    ],
)
def test_bad_input(folder, words, complaint):
    folder.write("print('ran')")
    run = folder.speedwell(*words.split(), status=1)
    assert complaint in run.stderr
    assert "Traceback" not in run.stderr
    assert not run.stdout
