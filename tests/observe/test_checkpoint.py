import builtins
import dataclasses
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from speedwell.observe import capture
from speedwell.observe.capture import Probes
from speedwell.observe.checkpoint import Checkpoint, Store, Uncapturable
from speedwell.observe.overlay import Overlay
from speedwell.observe.regions import blocks_of

CALLS = 0


class Body:
    __slots__ = ("history", "position")

    def move(self):
        global CALLS
        CALLS += 1
        self.position += 1
        self.history.append(random.random())


def test_everything_reachable_goes_back_into_the_same_objects():
    grid, body, rng = np.zeros((4, 4)), Body(), np.random.default_rng(0)
    body.position, body.history = grid[1], []
    table = pd.DataFrame({"a": [1.0, 2.0]})
    checkpoint = Checkpoint({"things": {"body": body, "table": table}, "draw": rng.random})

    def run():
        body.move()
        table.loc[0, "a"] += rng.random()
        return CALLS, grid.sum(), list(body.history), table["a"].tolist()

    first = run()
    body.position = None
    assert checkpoint.restore()["things"]["body"] is body
    assert body.position.base is grid and not grid.any()
    assert run() == first


def test_a_frozen_object_can_be_varied_and_restored():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Spring:
        stiffness: float

    checkpoint = Checkpoint({"spring": (spring := Spring(2.0))})
    checkpoint.restore(lambda value: 3.0 if value is spring.stiffness else value)
    assert spring == Spring(3.0)
    assert checkpoint.restore()["spring"] == Spring(2.0)


def test_unchanged_buffers_are_stored_once_within_the_limit():
    data, store = np.zeros(100_000), Store(limit=2_000_000)
    kept = [Checkpoint({"data": data}, store=store) for _ in range(20)]
    assert kept[0].buffers[0].saved is kept[-1].buffers[0].saved
    with pytest.raises(Uncapturable, match="capture limit"):
        Checkpoint({"other": np.ones(100_000)}, store=store)
    kept.clear()
    assert store.used < 100_000


def test_a_writable_memory_map_is_never_replayed(tmp_path):
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=4)
    with pytest.raises(Uncapturable, match="memory map"):
        Checkpoint({"view": mapped[1:]})


def test_probes_keep_each_signature_and_both_ends_of_the_sizes(monkeypatch):
    text = "def f(a):\n    return a + 1\n"
    block = blocks_of("p.py", text)[-1]
    for name in ("__speedwell_due__", "__speedwell_arrive__"):
        monkeypatch.setattr(builtins, name, None, raising=False)
    probes, namespace = Probes([(block, 0)], 1e9), {}
    exec(compile(probes.insert("p.py", Overlay().tree_for("p.py", text)), "p.py", "exec"), namespace)
    namespace["f"](np.zeros(3, int))
    for _ in range(500):
        for power in range(8):
            namespace["f"](np.zeros(4**power))
    (point,) = probes.points.values()
    kept = {(a.dtype.kind, a.size) for g in point.groups.values() for c in g.checkpoints for a in [c.values["a"]]}
    assert {("i", 3), ("f", 1), ("f", 4**7)} <= kept and len(kept) <= 8
    assert 3800 < point.count <= 4001


def test_a_place_that_is_slow_to_save_is_not_saved_again_and_again(monkeypatch):
    text = "def f(a):\n    return a\n"
    for name in ("__speedwell_due__", "__speedwell_arrive__"):
        monkeypatch.setattr(builtins, name, None, raising=False)
    monkeypatch.setattr(capture, "time", SimpleNamespace(thread_time=itertools.count(0, 3).__next__))
    probes, namespace = Probes([(blocks_of("p.py", text)[-1], 0)], 1e9), {}
    exec(compile(probes.insert("p.py", Overlay().tree_for("p.py", text)), "p.py", "exec"), namespace)
    for power in range(5):
        namespace["f"]([0] * 4**power)
    (point,) = probes.points.values()
    assert [len(group.checkpoints) for group in point.groups.values()] == [1, 1, 0, 0, 0]


def test_a_solvers_workspace_is_copied_and_never_written_back():
    from scipy.integrate import odeint

    kept = []
    odeint(lambda y, t: kept.append((y.ctypes.data, Checkpoint({"y": y}))) or -y, np.ones(3), [0.0, 1.0])
    address, checkpoint = kept[0]
    assert all(buffer.live.ctypes.data != address for buffer in checkpoint.buffers)
    assert checkpoint.restore()["y"].tolist() == [1, 1, 1]
