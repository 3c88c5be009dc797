"""Programs run for a fixed time in each part, so that the machine's speed decides nothing."""

import textwrap

import pytest

CLOCK = """\
import time
def awhile(seconds=0.6):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        yield
"""


@pytest.fixture
def findings(folder):
    def run(text):
        found = folder.profile(CLOCK + textwrap.dedent(text))["findings"]
        return {(one["kind"], folder.text.splitlines()[one["line"] - 1].strip()): one["evidence"] for one in found}

    return run


def test_causes_in_numpy(findings):
    found = findings("""
        import numpy as np
        def elements(values):
            total = 0.0
            for i in range(len(values)):
                total += values[i] * values[i]
        def orbit(position, speed):
            for step in range(2000):
                speed = speed - 0.01 * position
                position = position + 0.01 * speed
        def blend(a, b):
            return (a * b + a * 2) * (a - b) + (b * 3 - a / 2)
        def smooth(a):
            return np.roll(a, 1) + np.roll(a, -1)
        big = np.ones(200_000)
        for _ in awhile():
            elements(big[:20_000])
        for _ in awhile():
            orbit(np.ones(3), np.zeros(3))
        for _ in awhile():
            blend(big, big)
        for _ in awhile():
            smooth(big)
        log = np.zeros(0)
        for _ in awhile(1.3):  # growth takes two looks, which may be 0.6 s apart
            log = np.append(log, big[:100])
    """)
    assert set(found) == {
        ("loop", "for i in range(len(values)):"),
        ("tiny-arrays", "for step in range(2000):"),
        ("temporaries", "return (a * b + a * 2) * (a - b) + (b * 3 - a / 2)"),
        ("copies", "return np.roll(a, 1) + np.roll(a, -1)"),
        ("growth", "log = np.append(log, big[:100])"),
    }
    assert "arrays of 3 elements" in found["tiny-arrays", "for step in range(2000):"]
    assert "numpy.roll" in found["copies", "return np.roll(a, 1) + np.roll(a, -1)"]


def test_temporaries_are_counted_exactly(findings):
    (evidence,) = findings("""
        import numpy as np
        def steps(a):
            b = a + 1
            c = a * b
            d = b - c
            return c * d
        a = np.ones(250_000)
        for _ in awhile():
            steps(a)
    """).values()
    assert evidence == "Each call of steps makes 4 large arrays, 8 MB in all."


def test_an_efficient_program_is_only_told_to_leave_native_code_alone(findings):
    found = findings("""
        import numpy as np
        a = np.random.default_rng(0).random((400, 400))
        out = np.empty_like(a)
        for _ in awhile():
            product = a @ a
        for _ in awhile():
            ordered = np.sort(a)
        for _ in awhile():
            spectrum = np.fft.rfft(ordered)
        for _ in awhile():
            np.multiply(a, a, out=out)
            out += a
        for _ in awhile(0.3):
            time.sleep(0.001)
    """)
    assert sorted(found) == [
        ("blas", "product = a @ a"),
        ("native", "ordered = np.sort(a)"),
        ("native", "spectrum = np.fft.rfft(ordered)"),
    ]


def test_numba_kernels(findings, folder):
    pytest.importorskip("numba")
    found = findings("""
        import numba, numpy as np
        @numba.njit
        def wasteful(a):
            total = 0.0
            for _ in range(500):
                total += a.copy()[0]
            return total
        @numba.njit
        def tight(a):
            total = 0.0
            for i in range(500_000):
                total += a[i % 3]
            return total
        a = np.ones(3)
        wasteful(a), tight(a)
        for _ in awhile():
            tight(a)
        for _ in awhile():
            wasteful(a)
    """)
    assert list(found) == [("temporaries", "def wasteful(a):")]
    assert "500 allocations" in found["temporaries", "def wasteful(a):"]
    assert "tight (Numba)" in folder.screen.stdout
    assert "Numba compiling" in folder.screen.stdout


def test_set_up_is_repeated_only_if_its_arguments_are(findings):
    found = findings("""
        import numpy as np
        for n in range(50):
            np.savetxt(f"{n}.txt", np.ones(2000))
        def same(path):
            return np.loadtxt(path)
        def each(other):
            return np.loadtxt(other)
        for _ in awhile():
            same("0.txt")
        for n, _ in enumerate(awhile()):
            each(f"{n % 50}.txt")
    """)
    assert list(found) == [("set-up", "return np.loadtxt(path)")]


@pytest.mark.parametrize(("heading", "warned"), [("if True:", True), ("if __name__ == '__main__':", False)])
def test_workers_need_a_guard(findings, heading, warned):
    found = findings(f"""
        import multiprocessing
        {heading}
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.map(abs, [1])
    """)
    assert [kind for kind, _ in found] == ["unguarded-workers"] * warned


def test_causes_in_pytorch(findings):
    pytest.importorskip("torch")
    found = findings("""
        import torch
        from torch.utils.data import DataLoader, TensorDataset
        torch.set_num_threads(1)
        def loss_of(rows):
            loss = 0
            for row in rows:
                loss = loss + (row * row - row).sum()
            return loss
        def listed(values):
            total = 0
            for i in range(len(values)):
                total += values[i].item()
        rows = torch.ones(500, 4, requires_grad=True)
        for _ in awhile(1.8):
            loss = loss_of(rows)
            loss.backward()
        for _ in awhile(1):
            listed(torch.ones(2000))
        net, images = torch.nn.Linear(500, 500).eval(), torch.ones(500, 500)
        for _ in awhile(1):
            scores = net(images)
        table = TensorDataset(images)
        plain, forking = (DataLoader(table, batch_size=250, num_workers=n) for n in (0, 1))
        for _ in awhile(1):
            for batch in plain:
                pass
        if __name__ == "__main__":
            for epoch, _ in enumerate(awhile(60)):
                for batch in forking:
                    pass
                if epoch == 0:
                    end = time.perf_counter() + 1
                if epoch > 2 and time.perf_counter() > end:
                    break
    """)
    found.pop(("backward", "loss.backward()"), None)  # it may fall just under the least share
    assert set(found) == {
        ("tensor-loop", "for row in rows:"),
        ("item", "total += values[i].item()"),
        ("autograd", "scores = net(images)"),
        ("collation", "for batch in plain:"),
        ("workers", "for batch in forking:"),
    }


def test_backward_is_put_down_to_its_loop_and_sound_training_is_left_alone(findings):
    pytest.importorskip("torch")
    found = findings("""
        import torch
        torch.set_num_threads(1)
        rows = torch.ones(500, 4, requires_grad=True)
        for _ in awhile(1.2):
            loss = 0
            for row in rows:
                loss = loss + (row * row - row).sum()
            loss.backward()
        net, images = torch.nn.Linear(300, 300), torch.ones(300, 300)
        for _ in awhile():
            net(images).sum().backward()
        with torch.no_grad():
            net.eval()
            for _ in awhile():
                net(images)
    """)
    assert list(found) == [("tensor-loop", "for row in rows:"), ("backward", "loss.backward()")]


def test_untuned_tvm(findings):
    pytest.importorskip("tvm")
    found = findings("""
        import numpy as np, tvm
        from tvm import te
        a = te.placeholder((128, 128))
        k = te.reduce_axis((0, 128))
        b = te.compute((128, 128), lambda i, j: te.sum(a[i, k] * a[k, j], axis=k))
        square = tvm.compile(te.create_prim_func([a, b]), target="llvm")
        x, y = (tvm.runtime.tensor(np.ones((128, 128), "float32")) for _ in range(2))
        for _ in awhile(1):
            square(x, y)
    """)
    assert list(found) == [("untuned-tvm", "square(x, y)")]
