"""Judges cases, runs the originals under PyPy, and prints the manual's table for plain Python.

python benchmarks/plain_python.py PYPY CASES...

PyPy's warm gain is over the original's whole run, which flatters it a little.
Memory is the peak of the process. The ratio leaves out what the patch adds on a tiny input, which is its start-up.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import judge
from table import times

WITH_BYTECODE = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
PEAK = """
import re, runpy, sys
sys.argv = sys.argv[1:]
runpy.run_path("program.py", run_name="__main__")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def measured(python, folder, *arguments):
    """What it printed, or None if it failed, and its seconds."""
    start = time.perf_counter()
    done = subprocess.run([python, *arguments], cwd=folder, capture_output=True, text=True, env=WITH_BYTECODE)
    return None if done.returncode else done.stdout, time.perf_counter() - start


def megabytes(folder, arguments):
    return int(measured(sys.executable, folder, "-c", PEAK, "program.py", *arguments)[0].split()[-1]) / 1024


def row_for(case, scratch, pypy):
    """The table's cells, and how far ahead of PyPy the patch is when warm and as a whole process."""
    spec = tomllib.loads((case / "case.toml").read_text())
    row = judge.judge(case, scratch, use_expert=False, timed=True, flags=[])
    if row.verdict != "patched":
        return [row.case, row.verdict], None
    before, after, command = scratch / "before", scratch / "after", ["program.py", *spec["time"]]
    megabytes(after, spec["check"][0])  # which leaves the fast module's bytecode
    original, patched = megabytes(before, spec["time"]), megabytes(after, spec["time"])
    start_up, seconds = megabytes(after, spec["check"][0]) - megabytes(before, spec["check"][0]), row.original_s
    memory = f"{original:.0f} MB | {patched:.0f} MB | {(patched - start_up) / original:.1f}x"
    printed, whole = measured(pypy, before, *command)
    if printed is None:
        return [row.case, times(row.warm), "cannot run it", times(row.whole), "", memory], None
    warm = seconds / float(measured(pypy, before, "-c", judge.WARM, *spec["time"])[0])
    cells = [row.case, times(row.warm), times(warm), times(row.whole), times(seconds / whole), memory]
    return cells, (row.warm / warm, row.whole / (seconds / whole))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pypy")
    parser.add_argument("paths", nargs="+", type=Path)
    options, leads = parser.parse_args(), []
    print("| case | warm | PyPy | whole | PyPy | memory | patched | ratio |\n| --- |" + " ---: |" * 7)
    for case in (found.parent.resolve() for path in options.paths for found in sorted(path.rglob("case.toml"))):
        with tempfile.TemporaryDirectory() as scratch:
            cells, lead = row_for(case, Path(scratch), options.pypy)
        leads += [lead] * bool(lead)
        print(f"| {' | '.join(cells)} |", flush=True)
    for name, ratios in zip(("warm", "whole"), zip(*leads, strict=True), strict=False):
        print(f"{name}: {statistics.geometric_mean(ratios):.1f}x ahead of PyPy on {len(ratios)} cases")


if __name__ == "__main__":
    main()
