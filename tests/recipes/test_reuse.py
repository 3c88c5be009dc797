import os
import sys
import time
from unittest import mock

import numpy as np
import pytest

from speedwell.candidate import Refusal
from speedwell.recipes.reuse import share_of_new
from speedwell.runtime.guards.failures import Fallback
from speedwell.runtime.recipes import memo
from speedwell.verify.facts import difference, facts_of

HEAD = """\
import math, os, time
import numpy as np
from numpy.linalg import inv as invert
SCALE = 2.0
LOG = []

class Grid:
    def __init__(self):
        self.n, self.shake, self.rng = 4, 0.0, np.random.default_rng(0)
        self.matrix, self.options = np.eye(4) + 0.1, {"power": 2, "calls": LOG}
    @property
    def spacing(self):
        return SCALE / self.n
    def points(self):
        points = np.arange(self.n) * self.spacing
        if self.shake:
            points += self.rng.normal(0, self.shake, self.n)
        return points

def power_of(k):
    return lambda x: x**k

square = power_of(2)

def example():
    return Grid(), np.ones(4)

def step(grid, x):
"""


def program(setup):
    return HEAD + "".join(f"    {line}\n" for line in [*setup.split("\n"), "return made"])


def cache_of(fast):
    return fast.fast.step_1_memo


def history(module, change):
    grid, x = module.example()
    results = []
    for call in range(6):
        if call == 3:
            change(module, grid)
        made = module.step(grid, x + call)
        results.append(made.copy(order="K"))
        made *= 0
    return facts_of([results, grid.rng.random(), grid.matrix])


CHANGES = {
    "nothing": lambda module, grid: None,
    "an attribute": lambda module, grid: setattr(grid, "n", 5),
    "a global": lambda module, grid: setattr(module, "SCALE", 2),
    "an element": lambda module, grid: grid.matrix.__setitem__((1, 2), 0.5),
    "a setting": lambda module, grid: grid.options.update(power=3),
    "a flag": lambda module, grid: setattr(grid, "shake", 0.5),
    "a closure": lambda module, grid: setattr(module, "square", module.power_of(3)),
    "a callee": lambda module, grid: setattr(module, "invert", np.exp),
    "a method": lambda module, grid: setattr(grid, "points", lambda: grid.rng.random(4)),
    "a builtin": lambda module, grid: setattr(module, "range", lambda n: [0]),
}


@pytest.mark.parametrize(
    "setup",
    [
        "made = invert(grid.matrix).T",
        "made = np.random.default_rng(grid.n).normal(size=4) * np.mgrid[:2, :4][1]",
        "made = square(grid.points()) ** grid.options['power']",
        "made = np.zeros(len(x))\nfor i in range(x.shape[0]):\n    made[i] += math.sin(i * grid.spacing)",
        "rows = []\nwhile len(rows) < grid.n:\n    rows.append([j * SCALE for j in range(2)])\nmade = np.array(rows)",
    ],
)
def test_every_change_is_noticed(programs, setup):
    for name, change in CHANGES.items():
        plain, fast = programs.reuse(program(setup))
        assert not isinstance(fast, Refusal), fast
        assert difference(history(plain, change), history(fast, change)) is None, name
        assert cache_of(fast).hits >= (5 if name == "nothing" else 2)


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("made = grid.rng.random(3)", "random"),
        ("made = np.random.default_rng().random(3)", "fixed seed"),
        ("made = np.full(3, time.time())", "`time`"),
        ("LOG.append(1)\nmade = np.ones(3)", "did not make"),
        ("made = grid.matrix.reshape(-1)\nmade[0] += 1", "did not make"),
        ("made = np.add(x, 1, out=x)", "`out=`"),
        ("made = np.clip(x, 0, 1, x) + 1", "`out=`"),
        ("made = np.nan_to_num(x, copy=False) + 1", "`copy=`"),
        ("made = np.ones(1)\nfor i in range(grid.n):\n    made[0] = 2\n    made = x", "did not make"),
        ("made = np.array(sorted(x, key=lambda v: np.random.rand()))", "rand"),
        ("made = np.load(str(x.sum()))", "not known beforehand"),
        ("made = grid.matrix", "nothing of its own"),
    ],
)
def test_refusals(programs, setup, reason):
    assert reason in programs.reuse(program(setup))[1].reason


def test_a_view_of_an_input_stays_a_view(programs):
    _, fast = programs.reuse(program("made = np.asarray(grid.matrix)[1:]"))
    grid, x = fast.example()
    assert all(np.shares_memory(fast.step(grid, x), grid.matrix) for _ in range(3))


def test_an_error_is_raised_on_every_call(programs):
    _, fast = programs.reuse(program("made = invert(grid.matrix)"))
    grid, x = fast.example()
    grid.matrix[:] = 0
    for _ in range(2):
        with pytest.raises(np.linalg.LinAlgError):
            fast.step(grid, x)


def settled(path):
    os.utime(path, (time.time() - 10,) * 2)
    return str(path)


def test_a_file_is_read_again_when_it_changes(programs, tmp_path):
    np.save(path := tmp_path / "table.npy", [1.0])
    _, fast = programs.reuse(program("made = np.load(os.path.join(x, f'{grid}.npy'))"), "table", str(tmp_path))
    for value in (1.0, 2.0):
        np.save(path, [value])
        assert fast.step("table", str(tmp_path)) == value
        settled(path)
        assert [fast.step("table", str(tmp_path)) for _ in range(2)] == [value] * 2
    assert cache_of(fast).hits >= 2


def test_the_cache_is_bounded_and_gives_up(monkeypatch):
    monkeypatch.setattr(memo, "MEMO_BYTES", 10_000)
    cache = memo.CallMemo()
    for number in range(memo.MEMO_ENTRIES + 1):
        cache.get((number,), lambda: (np.zeros(100),))
    assert len(cache.entries) == 12
    with pytest.raises(Fallback):
        cache.get((-1,), tuple)


def test_equal_numbers_of_other_types_are_other_keys():
    cache = memo.CallMemo()
    values = [1, 1.0, True, 0.0, -0.0, np.float32(1), [1], [True], (1,)]
    assert [cache.get((value,), lambda value=value: (repr(value),))[0] for value in values] == list(map(repr, values))


def test_share_of_new():
    assert share_of_new([1, 2, 3] * 4, 300) == 0.01
    assert share_of_new(list(range(12)), 300) == 1


def test_tensors(programs):
    torch = pytest.importorskip("torch")
    text = "import torch\n" + program("made = torch.arange(x.size(1)) * grid.weight / 3")
    layer, x = torch.nn.LayerNorm(1), torch.ones(2, 5, requires_grad=True)
    with torch.no_grad():
        _, fast = programs.reuse(text, layer, x)
        assert [fast.step(layer, x + call).sum() for call in range(3)] == [pytest.approx(10 / 3)] * 3
        layer.weight.data *= 3
        assert fast.step(layer, x).sum() == 10
    assert cache_of(fast).hits == 2
    assert fast.step(layer, x).requires_grad


def model_of(operator):
    helper = pytest.importorskip("onnx").helper
    x, y = (helper.make_tensor_value_info(name, 1, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "one", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8).SerializeToString()


SESSIONS = {
    "onnxruntime": """\
import onnxruntime as ort
def step(path, x):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return session.run(None, {name: x})[0]
""",
    "openvino": """\
import openvino as ov
core = ov.Core()
def step(path, x):
    compiled = core.compile_model(core.read_model(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    port = compiled.output(0)
    return compiled(x)[port]
""",
    "tvm": """\
import onnx, tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
def step(path, x):
    machine = relax.VirtualMachine(tvm.compile(from_onnx(onnx.load(path)), "llvm"), tvm.cpu())
    return machine["main"](tvm.runtime.tensor(x)).numpy()
""",
}


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)


@pytest.mark.parametrize("runtime", SESSIONS)
def test_a_model_is_prepared_once_for_each_file(programs, tmp_path, offline, runtime):
    pytest.importorskip(runtime)
    path, x = tmp_path / "model.onnx", np.array([-1, 2], np.float32)
    path.write_bytes(model_of("Abs"))
    _, fast = programs.reuse(SESSIONS[runtime], str(path), x)
    assert not isinstance(fast, Refusal), fast
    for operator, expected in (("Abs", [1, 2]), ("Neg", [1, -2])):
        path.write_bytes(model_of(operator))
        settled(path)
        assert [fast.step(str(path), x).tolist() for _ in range(3)] == [expected] * 3
    assert (cache_of(fast).misses, cache_of(fast).hits) == (2, 4)


def test_a_model_that_draws_numbers_is_not_shared(programs, offline):
    pytest.importorskip("onnxruntime")
    x = np.zeros(2, np.float32)
    _, fast = programs.reuse(SESSIONS["onnxruntime"], model_of("Abs"), x)
    for _ in range(2):
        fast.step(model_of("RandomUniformLike"), x)
    assert not cache_of(fast).entries


@pytest.mark.parametrize(("name", "stand_in"), [("math.pi", 3.0), ("numpy.cos", np.sin), ("builtins.round", int)])
def test_a_replaced_library_function_is_seen(programs, name, stand_in):
    plain, patched = programs.reuse(program("made = np.cos(x * math.pi) + round(SCALE + 0.7)"))
    before = patched.step(*plain.example())
    with mock.patch(name, stand_in):
        wanted, got = plain.step(*plain.example()), patched.step(*plain.example())
    assert np.array_equal(wanted, got) and not np.array_equal(before, got)
