import socket
import subprocess
import sys
import textwrap

import pytest

from speedwell.observe.effects import EffectWatcher, Hazard
from speedwell.observe.launch import Launcher
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import Program
from speedwell.observe.sampler import Profile, Sampler


def run(folder, source, *tools, **options):
    (folder / "main.py").write_text(textwrap.dedent(source))
    with Launcher() as launcher:
        return launcher.run(Program("main.py", ("-x", "y"), str(folder)), tools, **options)


def test_the_program_sees_what_python_would_show_it(tmp_path):
    source = """
        import atexit, sys, threading
        atexit.register(print, "bye")
        threading.Timer(0.1, print, ["late"]).start()
        print(sys.argv, sys.path, __file__, __name__, __package__, __spec__, sys.modules["__main__"].sys is sys)
        1 / 0
    """
    ours = run(tmp_path, source)
    plain = subprocess.run([sys.executable, "main.py", "-x", "y"], cwd=tmp_path, capture_output=True, text=True)
    assert (ours.status, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_the_overlay_reaches_spawned_workers(tmp_path):
    source = """
        import multiprocessing
        def answer():
            return "disk"
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(answer))
    """
    overlay = Overlay({str(tmp_path / "main.py"): textwrap.dedent(source).replace("disk", "overlay")})
    assert run(tmp_path, source, overlay=overlay).stdout == "overlay\n"


def test_the_sampler_sees_threads_libraries_and_imports(tmp_path):
    source = """\
        import statistics, threading, time
        import numpy
        def spin():
            end = time.time() + 0.2
            while time.time() < end:
                statistics.mean(range(5000))
        thread = threading.Thread(target=spin)
        thread.start()
        thread.join()
    """
    (profile,) = run(tmp_path, source, Sampler()).all(Profile)
    seen = {(s.activity, s.thread, s.frames[-1].line, s.library) for s in profile.stacks if s.frames}
    assert ("starting", "main", 2, "") in seen
    assert ("running", "other", 6, "statistics.mean") in seen
    assert ("waiting", "main", 9, "threading.Thread.join") in seen


@pytest.mark.parametrize(
    ("source", "hazards"),
    [
        ("open('old', 'a')", ["appended to old"]),
        ("import os; os.remove('old')", ["deleted old"]),
        ("import os; os.rename('old', 'new')", ["renamed old"]),
        ("open('old').read(); open('old', 'w')", ["read and then rewrote old"]),
        ("open('old', 'r+')", ["read and then rewrote old"]),
        ("import shutil; shutil.rmtree('folder')", ["deleted folder/inner", "deleted folder"]),
        ("open('old', 'w'); open('old').read(); open('new', 'w')", []),
        ("import os, tempfile; tempfile.NamedTemporaryFile().close(); open(os.devnull, 'a')", []),
        ("import multiprocessing; multiprocessing.Manager().list().append(1)", []),
    ],
)
def test_hazards(tmp_path, source, hazards):
    (tmp_path / "old").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/inner").touch()
    finished = run(tmp_path, source, EffectWatcher(str(tmp_path)))
    assert finished.status == 0 and [hazard.action for hazard in finished.all(Hazard)] == hazards


def test_a_connection_is_a_hazard(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"import socket; socket.create_connection({server.getsockname()})"
        (hazard,) = run(tmp_path, source, EffectWatcher(str(tmp_path))).all(Hazard)
    assert hazard.action.startswith("used the network")


def test_a_pytorch_checkpoint_that_is_resumed_is_a_hazard(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save(torch.zeros(1), tmp_path / "model.pt")
    source = "import torch; torch.save(torch.load('model.pt') + 1, 'model.pt')"
    assert run(tmp_path, source, EffectWatcher(str(tmp_path))).all(Hazard) == [Hazard("read and then rewrote model.pt")]
