"""The peak memory of a patched program's second run in one process, with its fast paths on and off.

python benchmarks/peak_memory.py SCRIPT [ARGS...]

tracemalloc sees NumPy's arrays and Numba's, and the first run has taken the imports out of the count.
"""

import os
import subprocess
import sys

MEASURE = """
import contextlib, io, os, runpy, sys, tracemalloc
sys.argv = sys.argv[1:]
sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
with contextlib.redirect_stdout(io.StringIO()):
    runpy.run_path(sys.argv[0], run_name="__main__")
    tracemalloc.start()
    runpy.run_path(sys.argv[0], run_name="__main__")
print(tracemalloc.get_traced_memory()[1])
"""


def peak(mode: str) -> int:
    command = [sys.executable, "-c", MEASURE, *sys.argv[1:]]
    return int(subprocess.check_output(command, env={**os.environ, "SPEEDWELL": mode}))


if __name__ == "__main__":
    original, patched = peak("off"), peak("on")
    print(f"original {original / 2**20:.0f} MiB, patched {patched / 2**20:.0f} MiB, {patched / original:.2f} of it")
