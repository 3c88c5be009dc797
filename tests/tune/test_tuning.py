"""Real, small tunings with TVM."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from tune.networks import Network, assert_agrees, classifier, classifier_feed, onnx

import speedwell
from speedwell.errors import UserError
from speedwell.tune import FallbackWarning, folder, machine
from speedwell.tune.model import settle_inputs
from speedwell.tune.results import Request, Status, Tracker
from speedwell.tune.runtimes import Entrant, Tensor, installed_version

tvm = pytest.importorskip("tvm")
psutil = pytest.importorskip("psutil")

from speedwell.tune.autotune import measure, search  # noqa: E402
from speedwell.tune.autotune.build import Compiler  # noqa: E402
from speedwell.tune.autotune.records import machine_folder  # noqa: E402

EXAMPLE_RULES = Path(__file__).parents[2] / "examples" / "tune" / "rules.py"
INPUTS = settle_inputs(classifier(), {"image": [2, 3, 16, 16]})


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def one_layer():
    net = Network()
    return net.model(net.op("MatMul", net.input("x", [8, 16]), net.random(16, 32)))


def compiler_for(model, root, inputs=None, **changes):
    onnx.save(model, root / "model.onnx")
    request = Request(root / "model.onnx", root / "out", root / "records", budget=0, threads=1, runtimes=("tvm",))
    compiler = Compiler(lambda progress: None)
    compiler.read(replace(request, **changes), request.model, inputs or settle_inputs(model, {}))
    return compiler


def test_kill_resume_and_reload(tmp_path):
    onnx.save(classifier(), tmp_path / "model.onnx")
    arguments = "tune model.onnx --shape image=2x3x16x16 --threads 1 --runtimes tvm --records records --json run.json"
    command = [sys.executable, "-m", "speedwell", *arguments.split(), "--rules", str(EXAMPLE_RULES), "--budget"]

    def trials():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.trials.json") if path.stat().st_size}

    with subprocess.Popen([*command, "600"], cwd=tmp_path) as process:
        try:
            wait_for(lambda: len(trials()) >= 3)
            workers = psutil.Process(process.pid).children()
        finally:
            process.send_signal(signal.SIGKILL)

    def alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_for(lambda: not any(map(alive, workers)))
    assert not (tmp_path / "model.tuned" / "speedwell.json").exists()
    kept = {path: content[: content.rfind(b"\n") + 1] for path, content in trials().items()}
    with next(iter(kept)).open("ab") as torn:
        torn.write(b'[0,[[[["GetSBl')

    # On a loaded machine one short budget may not reach every operator; each run goes on from the last.
    for _ in range(4):
        shown = subprocess.run([*command, "8"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
        if "left on a fallback" not in shown:
            break
    results = json.loads((tmp_path / "run.json").read_text())
    operators = results["tuning"]["operators"]
    assert all(trials()[path].startswith(content) for path, content in kept.items())
    assert sum(op["trials"] - op["new_trials"] for op in operators) >= 2
    assert all(op["status"] != Status.FALLBACK for op in operators)
    assert not any("batch_norm" in op["code"] or "sqrt" in op["name"] for op in operators)
    assert results["tuning"]["notes"] == []
    for row in results["standings"]:
        assert row["reason"] is None and row["error"] < 1e-5, row
    assert {row["entrant"]["variant"] for row in results["standings"]} == {"default", "tuned", "untuned"}
    assert len(list((tmp_path / "model.tuned").iterdir())) == 2
    feed = classifier_feed()
    assert_agrees(speedwell.load(tmp_path / "model.tuned").run(None, feed), classifier(), feed)


def test_fallbacks_are_named_and_a_tvm_winner_loads(tmp_path):
    winner = Entrant("tvm", "tuned", 1, "cpu")
    with folder.staging(tmp_path / "out") as files:
        tuning = compiler_for(classifier(), files, INPUTS, records=tmp_path).build_tuned(files / winner.library)
        outputs = [Tensor("scores", "float32", [2, 5]), Tensor("label", "int64", [2])]
        versions = installed_version("tvm"), folder.library_digest(files, winner)
        folder.publish(files, folder.Manifest(files.name, winner, *versions, machine.cpu(), INPUTS, outputs))
    convolutions = [op for op in tuning.operators if "3x3" in op.name]
    assert [(op.status, op.trials, op.seconds > 0) for op in convolutions] == [(Status.FALLBACK, 0, True)] * 2
    assert "budget ran out" in tuning.notes[0]

    session, feed = speedwell.load(tmp_path / "out"), classifier_feed()
    assert session.runtime == "tvm"
    feed["image"] = feed["image"][..., ::-1]
    first = session.run(None, feed)
    session.run(None, classifier_feed())
    assert_agrees(first, classifier(), feed)

    damaged = tmp_path / "cut.so"
    damaged.write_bytes((files / winner.library).read_bytes()[:5000])
    damaged.replace(files / winner.library)
    with pytest.warns(FallbackWarning, match="damaged"):
        assert_agrees(speedwell.load(tmp_path / "out").run(None, feed), classifier(), feed)


def test_a_reshape_has_nothing_to_tune(tmp_path):
    net = Network()
    model = net.model(net.op("Flatten", net.input("x", [2, 3, 4])))
    tuning = compiler_for(model, tmp_path, budget=5).build_tuned(tmp_path / "model.so")
    assert [op.status for op in tuning.operators] == [Status.NOTHING_TO_TUNE]


def test_a_users_rule_is_used_and_its_faults_are_told(tmp_path, monkeypatch):
    monkeypatch.setattr("speedwell.tune.autotune.proposals.our_rule", lambda *_: lambda sch, choose: 1 / 0)
    monkeypatch.setattr("speedwell.tune.autotune.proposals.is_reduction", lambda *_: False)
    path = tmp_path / "rules.py"
    path.write_text(
        EXAMPLE_RULES.read_text() + "RULES |= {'pool': lambda sch, choose: sch.get_sblock('typo'), 'lstm': print}"
    )
    net = Network()
    model = net.model(net.op("MaxPool", net.conv(net.input("x", [1, 3, 8, 8]), 3, 32, 1), kernel_shape=[2, 2]))
    tuning = compiler_for(model, tmp_path, budget=100, rules=path).build_tuned(tmp_path / "model.so")
    (pool,) = (op for op in tuning.operators if "max_pool2d" in op.name)
    assert pool.rule == "your rule max_pool2d" and 1 < pool.trials <= 6
    notes = "\n".join(tuning.notes)
    assert "'lstm' matches no operator" in notes and "failed (your rule pool)" in notes and "division by zero" in notes

    for text, advice in [("rules = 1", "must define RULES"), ("def f(:", "SyntaxError")]:
        path.write_text(text)
        with pytest.raises(UserError, match=advice):
            compiler_for(model, tmp_path, rules=path)


def test_the_costliest_operator_gets_the_trials(tmp_path, monkeypatch):
    net = Network()
    x = net.conv(net.conv(net.input("x", [1, 16, 16, 16]), 16, 32, 1), 32, 64, 1)
    compiler = compiler_for(net.model(x), tmp_path, budget=22)
    now = [0]

    def timings(kernels, parameters):
        now[0] += len(kernels)
        return [1.0 if parameters[-1][0][-1] == 64 else 0.01] * len(kernels)

    monkeypatch.setattr(search, "monotonic", lambda: now[0])
    compiler.measure = timings
    trials = {op.name: op.trials for op in compiler.build_tuned(tmp_path / "model.so").operators if "conv" in op.name}
    assert [count > 15 if "32to64" in name else count == 1 for name, count in trials.items()] == [True, True], trials


def test_records_are_kept_apart_by_cpu_threads_and_version(tmp_path, monkeypatch):
    processor = compiler_for(one_layer(), tmp_path).processor
    folders = {machine_folder(tmp_path, processor), machine_folder(tmp_path, replace(processor, threads=8))}
    monkeypatch.setattr(machine, "cpu", lambda: "Another 1234")
    folders.add(machine_folder(tmp_path, processor))
    monkeypatch.setattr(tvm, "__version__", "99")
    assert len(folders | {machine_folder(tmp_path, processor)}) == 4


def test_a_missing_compiler_is_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(RuntimeError, match="no C compiler"):
        compiler_for(one_layer(), tmp_path)


def test_an_unsupported_operator_loses_only_tvm(tune):
    net = Network()
    onnx.save(net.model(net.op("Det", net.input("x", [3, 3]))), "model.onnx")
    result = tune("model.onnx", "--runtimes", "tvm")
    assert result.exit_code == 0
    assert "Det" in next(line for line in result.output.splitlines() if line.startswith("Left out tvm tuned"))


def test_trials_run_on_both_servers_of_a_real_tracker(tmp_path, monkeypatch):
    from tvm.rpc.tracker import Tracker as TrackerServer

    monkeypatch.setenv("TVM_NUM_THREADS", "1")
    monkeypatch.setattr(measure, "locally", None)
    ports = set()
    connect = tvm.rpc.client.connect
    monkeypatch.setattr(
        tvm.rpc.client,
        "connect",
        lambda host, port, *rest, **more: ports.add(port) or connect(host, port, *rest, **more),
    )
    with ExitStack() as stack:
        tracker = TrackerServer(host="127.0.0.1", port=19190, port_end=19290, silent=True)
        stack.callback(tracker.terminate)
        address = Tracker("127.0.0.1", tracker.port, "bench")
        with pytest.raises(UserError, match="no server with the key 'bench'"):
            compiler_for(one_layer(), tmp_path, tracker=address)

        servers = []
        for _ in range(2):
            where = {"host": "127.0.0.1", "port": 19290, "port_end": 19390, "tracker_addr": ("127.0.0.1", tracker.port)}
            servers.append(tvm.rpc.Server(**where, key="bench", silent=True))
            stack.callback(servers[-1].terminate)
        client = tvm.rpc.connect_tracker("127.0.0.1", tracker.port)
        wait_for(lambda: len(client.summary()["server_info"]) == 2)

        monkeypatch.setattr(search, "monotonic", lambda: 1000 * (len(ports) == 2))
        tuning = compiler_for(one_layer(), tmp_path, budget=100, tracker=address).build_tuned(tmp_path / "model.so")
    assert [op.status for op in tuning.operators] == [Status.TUNED]
    assert ports == {server.port for server in servers}
    with pytest.raises(UserError, match="Cannot reach"):
        compiler_for(one_layer(), tmp_path, tracker=address)
