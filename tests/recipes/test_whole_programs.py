"""`speedwell fix` itself, on whole programs."""

import json
import os
import subprocess
import sys

import pytest

SETUP = """\
import time
import numpy as np

def fetch_settings(name):
    time.sleep(0.01)
    return {"gain": 2.0}

class Filter:
    def __init__(self, size):
        self.size = size

    def apply(self, signal):
        settings = fetch_settings("filter")
        count = len(signal)
        basis = np.zeros((count, self.size))
        for row in range(count):
            basis[row] = [np.cos(row * column / count) for column in range(self.size)]
        return settings["gain"] * signal @ basis

rng = np.random.default_rng(0)
smooth = Filter(120)
for step in range(10**6):
    smooth.apply(rng.normal(size=100 + 10 * (step % 2)))
"""

FEEDING = """\
import multiprocessing
import torch

class Squares(torch.utils.data.Dataset):
    def __init__(self, count):
        self.values = torch.arange(float(count))

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self.values[index] ** 2

def main():
    from torch.utils.data import DataLoader
    sizes = {"train": 2000, "test": 500}
    loaders = {name: DataLoader(Squares(size), 100, shuffle=True) for name, size in sizes.items()}
    for epoch in range(25):
        print([sum(float(batch[0]) for batch in loader) for loader in loaders.values()])

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    torch.manual_seed(0)
    main()
"""


def python(folder, *words, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1", **variables}
    done = subprocess.run([sys.executable, *words], cwd=folder, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def fix(folder, text, *options):
    (folder / "main.py").write_text(text)
    python(folder, "-m", "speedwell", "fix", "--apply", "--json", "result.json", *options, "main.py")
    return json.loads((folder / "result.json").read_text())


def test_pure_setup_is_remembered_and_the_rest_is_advice(tmp_path):
    result = fix(tmp_path, SETUP, "--budget", "3", "--only", "Filter")
    [change] = [change for change in result["changes"] if "cache" in change["change"]]
    assert change["last_line"] == 17
    assert "`self.size`" in change["change"]
    [advice] = [note for note in result["notes"] if note.startswith("Advice")]
    assert "main.py:13: `fetch_settings('filter')`" in advice
    assert "`sleep`" in advice
    assert "import torch" not in (tmp_path / "main_fast.py").read_text()


def test_loaders_built_in_a_comprehension(tmp_path):
    pytest.importorskip("torch")
    result = fix(tmp_path, FEEDING, "--ignore-startup")
    assert [change["first_line"] for change in result["changes"]] == [17]
    assert "2 hits, 0 fallbacks" in python(tmp_path, "main.py", SPEEDWELL="report").stderr
