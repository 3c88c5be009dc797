"""How the time and memory of `fix` grow beside the program's own: with ten times the data, and with 100 files."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = """
import sys
import numpy as np
{imports}

def envelope(signal):
    level, out = 0.0, np.empty(len(signal))
    for i in range(len(signal)):
        level += (0.3 if abs(signal[i]) > level else 0.01) * (abs(signal[i]) - level)
        out[i] = level
    return out

signal = np.random.default_rng(0).normal(size=int(sys.argv[1]))
print([envelope(signal * gain).max() for gain in range(1, 9)])
"""
MODULE = (
    "".join(f"def step_{k}(x):\n    return [x * {k} + i for i in range(5)]\n\n\n" for k in range(40)) + "step_0(1)\n"
)
SIZE = 500_000


def cost(folder, *command):
    """Seconds, and the peak megabytes of the largest process."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *command], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure(size, files):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files - 1):
            Path(folder, f"part_{number}.py").write_text(MODULE)
        imports = "\n".join(f"import part_{number}" for number in range(files - 1))
        Path(folder, "main.py").write_text(PROGRAM.format(imports=imports))
        costs = *cost(folder, "main.py", str(size)), *cost(folder, "-m", "speedwell", "fix", "main.py", str(size))
        assert Path(folder, "speedwell.patch").exists()
        return costs


def main():
    print(f"{'':16}{'program':>34}{'fix':>34}")
    usual = None
    for label, size, files in (("usual", SIZE, 1), ("ten times", 10 * SIZE, 1), ("100 files", SIZE, 100)):
        costs = measure(size, files)
        usual = usual or costs
        cells = zip(costs, ("s", "MB") * 2, usual, strict=True)
        print(
            f"{label:16}" + "".join(f"{now:7.1f} {unit:2}{now / first:6.1f}x" for now, unit, first in cells), flush=True
        )


if __name__ == "__main__":
    main()
