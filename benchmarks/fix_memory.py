"""The peak memory of `fix`, with all its processes together, beside the program's own. Linux only.

python benchmarks/fix_memory.py [NAME...]

It exits 1 if `fix` takes over three times what a program with a large array does, or makes no patch.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

HEAD = "import numpy as np\n\nN = 50_000_000\n\n\n"
READ = """
def level(x):
    mean = 0.0
    for i in range(0, len(x), 5):
        mean += 0.01 * (x[i] - mean)
    return mean

print(level(np.random.default_rng(0).random(N)))
"""
WRITTEN = """
def smooth(x):
    for i in range(5, len(x), 5):
        x[i] = 0.5 * (x[i] + x[i - 5])

x = np.random.default_rng(0).random(N)
smooth(x)
print(x[-5])
"""
RETURNED = """
def orbit(n, value):
    out = np.ones(n)
    for i in range(n):
        value = 0.999 * value + 0.5
        out[i] = value
    return out

print(orbit(N, 0.25)[-1])
"""
STATEMENTS = "".join(f"v{k} = {k} * 0.5\n" for k in range(5000))
STATEMENTS += "total = 0.0\nfor i in range(N // 4):\n    total = 0.5 * total + i * v7\nprint(total, v4999)\n"
PROGRAMS = {"read": READ, "written": WRITTEN, "returned": RETURNED, "statements": STATEMENTS}


def resident(root: int) -> int:
    """The bytes of a process and its descendants. A page that several of them share counts for each."""
    children, pages = defaultdict(list), {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            children[int(fields[1])].append(process := int(path.parent.name))
            pages[process] = int(fields[21])

    def total(process: int) -> int:
        return pages.get(process, 0) + sum(map(total, children[process]))

    return total(root) * os.sysconf("SC_PAGE_SIZE")


def cost(folder: str, *command: str) -> tuple[float, float]:
    """Megabytes and seconds."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *command], cwd=folder, stdout=sys.stderr) as child:
        while child.poll() is None:
            peak = max(peak, resident(child.pid))
            time.sleep(0.02)
    assert child.returncode == 0
    return peak / 2**20, time.perf_counter() - start


def main() -> bool:
    is_within = True
    for name in sys.argv[1:] or PROGRAMS:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.py").write_text(HEAD + PROGRAMS[name])
            own, _ = cost(folder, "main.py")
            peak, seconds = cost(folder, "-m", "speedwell", "fix", "main.py")
            patched = Path(folder, "speedwell.patch").exists()
        print(f"{name:12}program {own:4.0f} MB, fix {peak:4.0f} MB ({peak / own:.1f}x) in {seconds:.0f} s, {patched=}")
        is_within &= patched and (name == "statements" or peak <= 3 * own)
    return is_within


if __name__ == "__main__":
    sys.exit(not main())
