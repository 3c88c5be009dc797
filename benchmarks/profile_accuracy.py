"""How much time `speedwell profile` puts on a wrong line, on scripts whose lines are timed beforehand.

python benchmarks/profile_accuracy.py [MODE]

The mode is `sample` from Python 3.12 on, and `lines` before.
"""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np

SECONDS = 1.5
SET_UP = """\
import numpy as np
big, items, text, x = 7**9000, list(range(40_000)), "ab" * 400_000, 1.0001
a, b = np.ones(300_000), np.ones((150, 150))
def helper(n):
    return n * 2
"""


def chain(operations: int) -> str:
    return "y = x" + " * x" * operations


# Each is the body of a loop.
SCRIPTS = {
    "operators that hold the GIL": ["y = big * big", "y = -1 in items", "y = 1", "y = text + text", "y = big**3"],
    "NumPy": ["y = a * a + a", "y = np.sin(a)", "y = 1", "y = np.roll(a, 5)", "y = np.sort(b)"],
    "mixed": ["y = big * big", "y = sum(items)", "y = a + a", "y = -1 in items", "y = np.sqrt(a)", "y = helper(1)"],
    "a tight loop without calls": [chain(10), chain(60), chain(30)],
}


def script(lines: list[str], trips: int) -> str:
    body = textwrap.indent("\n".join(lines), " " * 8)
    return f"def main():\n{textwrap.indent(SET_UP, '    ')}    for _ in range({trips}):\n{body}\nmain()\n"


def true_seconds(lines: list[str]) -> list[float]:
    """The median time of each line in the same loop, with no profiler but a clock between the lines."""
    clocked = [part for line in ["pass", *lines] for part in (line, "stamps.append(clock())")]
    text = "from time import perf_counter as clock\nstamps = []\n" + script(["stamps.append(clock())", *clocked], 150)
    run = subprocess.run([sys.executable, "-c", text + "print(stamps)"], capture_output=True, check=True)
    trips = np.reshape(json.loads(run.stdout), (150, -1))
    nothing, *seconds = np.median(np.diff(trips), axis=0)
    return [max(part - nothing, 0) for part in seconds]


def wrong_share(lines: list[str], mode: str, folder: Path) -> float:
    truth = true_seconds(lines)
    (folder / "script.py").write_text(script(lines, int(SECONDS / sum(truth))))
    command = [sys.executable, "-m", "speedwell", "profile", "--mode", mode, "--json", "p.json", "script.py"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    found = Counter()
    for sample in json.loads((folder / "p.json").read_text())["samples"]:
        if sample["activity"] != "starting":
            found[sample["places"][-1][2]] += sample["seconds"]
    first = SET_UP.count("\n") + 3
    return 1 - sum(min(found[line] / found.total(), part / sum(truth)) for line, part in enumerate(truth, first))


if __name__ == "__main__":
    mode = sys.argv[1] if sys.argv[1:] else "sample" if sys.version_info >= (3, 12) else "lines"
    # Left to itself, glibc hands memory back in some runs and not in others, which moves the true shares.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**30))
    print(f"Python {sys.version.split()[0]}, --mode {mode}: time on a wrong line")
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in SCRIPTS.items():
            print(f"{wrong_share(lines, mode, Path(folder)):6.1%}  {name}")
