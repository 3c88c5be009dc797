"""The command and `load`, with the runtimes that need no compiling."""

import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from tune.networks import Network, assert_agrees, classifier, classifier_feed, onnx

import speedwell
from speedwell.errors import UserError
from speedwell.tune import FallbackWarning, pipeline
from speedwell.tune.race import rank
from speedwell.tune.results import Standing
from speedwell.tune.runtimes import Entrant, installed_version
from speedwell.tune.worker import Worker, WorkerFailed

pytestmark = pytest.mark.filterwarnings("error::speedwell.tune.FallbackWarning")
needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """One race, on a model with external weights that is deleted afterwards."""
    root = tmp_path_factory.mktemp("raced")
    onnx.save(classifier(), root / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.savez(root / "real.npz", **classifier_feed())
    command = "tune model.onnx --inputs real.npz --threads 1 --runtimes onnxruntime,openvino --tolerance 1e-4"
    subprocess.run([sys.executable, "-m", "speedwell", *command.split(), "--json", "race.json"], cwd=root, check=True)
    (root / "model.onnx").unlink()
    (root / "weights").unlink()
    return root


@pytest.fixture
def folder(raced, tmp_path):
    return shutil.copytree(raced / "model.tuned", tmp_path / "moved")


def edit_manifest(folder, **changes):
    path = folder / "speedwell.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def standings(path):
    rows = json.loads(path.read_text())["standings"]
    return {(row["entrant"]["runtime"], row["entrant"]["variant"]): row for row in rows}


def test_every_optimisation_level_is_checked_and_timed(raced):
    rows = standings(raced / "race.json")
    for level in ("unoptimised", "basic", "extended", "default"):
        row = rows["onnxruntime", level]
        assert row["error"] < 1e-5 and row["load_seconds"] > 0 and 0 < row["median_seconds"] <= row["p95_seconds"]
    assert rows["onnxruntime", "default"]["speedup"] == 1


@needs_openvino
def test_openvino_runs_in_true_float32_and_lower_precision_must_meet_the_tolerance(raced):
    rows = standings(raced / "race.json")
    assert rows["openvino", "float32"]["error"] < 1e-5 and rows["openvino", "float32"]["runs"] > 0
    lower = rows["openvino", "bfloat16"]
    assert lower["median_seconds"] is None
    assert "no bfloat16" in lower["reason"] or "results differ" in lower["reason"]


@pytest.mark.parametrize(
    ("runtime", "variant"), [("onnxruntime", "basic"), pytest.param("openvino", "float32", marks=needs_openvino)]
)
def test_load_runs_the_winner_and_falls_back_on_another_shape(folder, runtime, variant):
    winner = {"runtime": runtime, "variant": variant, "threads": 1, "device": "cpu"}
    edit_manifest(folder, winner=winner, runtime_version=installed_version(runtime))
    session, feed = speedwell.load(folder), classifier_feed()
    assert session.runtime == runtime
    first = session.run(None, feed)
    session.run(None, feed | {"image": -feed["image"]})
    assert_agrees(first, classifier(), feed)
    assert np.array_equal(session.run(["label"], feed), [first[1]])
    with pytest.raises(ValueError, match="no output 'other'"):
        session.run(["other"], feed)

    larger = classifier_feed(batch=3, side=20)
    with pytest.warns(FallbackWarning, match="tuned for"):
        assert_agrees(session.run(None, larger), classifier(), larger)


def test_another_cpu_falls_back(folder):
    edit_manifest(
        folder, cpu="Another 1234", winner={"runtime": "tvm", "variant": "tuned", "threads": 1, "device": "cpu"}
    )
    with pytest.warns(FallbackWarning, match="another CPU"):
        session = speedwell.load(folder)
    assert session.runtime == "onnxruntime"
    assert_agrees(session.run(None, classifier_feed()), classifier(), classifier_feed())


def test_unreadable_folders_are_refused(folder, tmp_path):
    with pytest.raises(UserError, match=r"has no speedwell\.json"):
        speedwell.load(tmp_path)
    edit_manifest(folder, format=99)
    with pytest.raises(UserError, match="format 99"):
        speedwell.load(folder)
    (folder / "speedwell.json").write_text("{")
    with pytest.raises(UserError, match="damaged"):
        speedwell.load(folder)


def test_a_failed_run_keeps_the_folder_and_a_good_one_replaces_it(tune, folder, monkeypatch):
    monkeypatch.setattr(pipeline, "installed_version", lambda name: None if name != "onnxruntime" else "1")
    before = sorted(folder.rglob("*"))
    net = Network()
    onnx.save(net.model(net.op("RandomUniformLike", net.input("x", [64]))), "random.onnx")
    assert "results differ" in tune("random.onnx", "--out", folder, "--runtimes", "tvm").output
    assert sorted(folder.rglob("*")) == before

    net = Network()
    onnx.save(net.model(net.op("Neg", net.input("x", [2]))), "negate.onnx")
    result = tune("negate.onnx", "--out", folder, "--runtimes", "openvino,tvm")
    assert "Left out tvm tuned: tvm is not installed: pip install 'speedwell[tvm]'" in result.output
    assert "bfloat16" not in result.output
    assert speedwell.load(folder).run(None, {"x": np.float32([1, -2])})[0].tolist() == [-1, 2]
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(("seconds", "wins"), [(0.9, True), (0.99, False), (1.2, False), (None, False)])
def test_the_default_stays_unless_clearly_beaten(seconds, wins):
    default, other = Entrant("onnxruntime", "default", 1, "cpu"), Entrant("tvm", "tuned", 1, "cpu")
    _, winner = rank([Standing(default, median_seconds=1.0), Standing(other, median_seconds=seconds)], default)
    assert winner == (other if wins else default)


def test_a_crash_is_reported_and_telemetry_is_off_in_workers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT")
    from tune.probe import Probe

    with Worker(Probe) as worker:
        assert worker.call("telemetry_switches") == ("1", "1", None)
        os.kill(worker.call("pid"), signal.SIGKILL)
        with pytest.raises(WorkerFailed, match=r"crashed \(Killed"):
            worker.call("pid")
